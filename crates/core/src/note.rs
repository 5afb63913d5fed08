//! C2SP checkpoints: an origin, a size and a root, in a signed note.

use std::{fmt, str::FromStr};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::{Hash, SignError, Signer, VerifierKey, key::is_key_name};

/// C2SP asks verifiers to take at least 16.
const MAX_SIGNATURES: usize = 100;

/// Why text is not a checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NoteError {
    /// The lines are not those of a checkpoint.
    #[error("a checkpoint is three lines, an empty line, and a line for each signature")]
    Form,
    /// The first line is wrong.
    #[error("an origin is 1 to 255 printable ASCII characters, without space or `+`")]
    Origin,
    /// The second line is wrong.
    #[error("the size is not a plain decimal number")]
    Size,
    /// The third line is wrong.
    #[error("the root is not 32 bytes in base64")]
    Root,
    /// A signature line is wrong.
    #[error("a signature line reads `\u{2014} NAME BASE64`")]
    Signature,
    /// There are too many signatures.
    #[error("it has more than {MAX_SIGNATURES} signatures")]
    TooManySignatures,
}

/// A signed statement that the first `size` entries of a log have a certain Merkle root.
///
/// Parsing checks the form alone, and printing gives back the same text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Checkpoint {
    origin: String,
    size: u64,
    root: Hash,
    signatures: Vec<NoteSignature>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct NoteSignature {
    name: String,
    /// The key's ID, then the signature.
    bytes: Vec<u8>,
}

impl Checkpoint {
    /// The log that it speaks of.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// How many entries it covers.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The root over those entries.
    pub fn root(&self) -> Hash {
        self.root
    }

    /// Whether `key` signed it. One bad signature in that key's name spoils the note.
    pub fn is_signed_by(&self, key: &VerifierKey) -> bool {
        let text = self.text();
        let mut own = self.signatures_of(key.name(), key.id()).peekable();
        own.peek().is_some() && own.all(|signature| key.verifies(text.as_bytes(), signature))
    }

    /// Adds the wanted signature lines of `other`, by their names and bytes, if the two say the same.
    pub(crate) fn adopt_lines(&mut self, other: &Self, is_wanted: impl Fn(&str, &[u8]) -> bool) {
        if self.text() != other.text() {
            return;
        }
        for line in &other.signatures {
            let has_room = self.signatures.len() < MAX_SIGNATURES;
            if has_room && is_wanted(&line.name, &line.bytes) && !self.signatures.contains(line) {
                self.signatures.push(line.clone());
            }
        }
    }

    /// `key` under the name of the origin, and the note with its signature under that name too.
    /// A signature doesn't cover its key's name, and some witnesses know a log by no other.
    pub fn with_alias(&self, key: &VerifierKey) -> Option<(VerifierKey, Self)> {
        let alias = VerifierKey::new(&self.origin, key.as_bytes()).ok()?;
        let signature = self.signatures_of(key.name(), key.id()).next()?;
        let mut note = self.clone();
        if alias != *key {
            note.signatures.push(NoteSignature {
                name: self.origin.clone(),
                bytes: [&alias.id(), signature].concat(),
            });
        }
        Some((alias, note))
    }

    pub(crate) fn signatures_of(&self, name: &str, id: [u8; 4]) -> impl Iterator<Item = &[u8]> {
        let named = self
            .signatures
            .iter()
            .filter(move |signature| signature.name == name);
        named.filter_map(move |signature| signature.bytes.strip_prefix(&id))
    }

    pub(crate) fn sign(
        origin: &str,
        size: u64,
        root: Hash,
        key: &VerifierKey,
        signer: &dyn Signer,
    ) -> Result<Self, SignError> {
        let mut note = Self {
            origin: origin.to_owned(),
            size,
            root,
            signatures: Vec::new(),
        };
        let bytes = [
            key.id().as_slice(),
            &signer.sign(key, note.text().as_bytes())?,
        ]
        .concat();
        note.signatures.push(NoteSignature {
            name: key.name().to_owned(),
            bytes,
        });
        Ok(note)
    }

    /// Parses a note as a log holds it: with one signature.
    pub(crate) fn parse_own(text: &str) -> Result<Self, NoteError> {
        let note: Self = text.parse()?;
        if note.signatures.len() == 1 {
            Ok(note)
        } else {
            Err(NoteError::Form)
        }
    }

    pub(crate) fn text(&self) -> String {
        format!(
            "{}\n{}\n{}\n",
            self.origin,
            self.size,
            self.root.to_base64()
        )
    }
}

impl FromStr for Checkpoint {
    type Err = NoteError;

    fn from_str(text: &str) -> Result<Self, NoteError> {
        let mut lines = text.strip_suffix('\n').ok_or(NoteError::Form)?.split('\n');
        let [Some(origin), Some(size), Some(root), Some("")] = [(); 4].map(|()| lines.next())
        else {
            return Err(NoteError::Form);
        };
        check_origin(origin)?;
        let size = decimal(size).ok_or(NoteError::Size)?;
        let root = BASE64_STANDARD
            .decode(root)
            .ok()
            .and_then(|bytes| Hash::from_slice(&bytes));
        let root = root.ok_or(NoteError::Root)?;
        let signatures: Option<Vec<_>> = lines
            .take(MAX_SIGNATURES + 1)
            .map(parse_signature)
            .collect();
        let signatures = signatures.ok_or(NoteError::Signature)?;
        match signatures.len() {
            0 => Err(NoteError::Form),
            1..=MAX_SIGNATURES => Ok(Self {
                origin: origin.to_owned(),
                size,
                root,
                signatures,
            }),
            _ => Err(NoteError::TooManySignatures),
        }
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.text())?;
        self.signatures
            .iter()
            .try_for_each(|NoteSignature { name, bytes }| {
                writeln!(f, "\u{2014} {name} {}", BASE64_STANDARD.encode(bytes))
            })
    }
}

impl TryFrom<String> for Checkpoint {
    type Error = NoteError;

    fn try_from(text: String) -> Result<Self, NoteError> {
        text.parse()
    }
}

impl From<Checkpoint> for String {
    fn from(checkpoint: Checkpoint) -> Self {
        checkpoint.to_string()
    }
}

pub(crate) fn check_origin(origin: &str) -> Result<(), NoteError> {
    let printable = origin
        .bytes()
        .all(|byte| byte.is_ascii_graphic() && byte != b'+');
    if printable && (1..=255).contains(&origin.len()) {
        Ok(())
    } else {
        Err(NoteError::Origin)
    }
}

/// A number in its one spelling.
pub(crate) fn decimal(text: &str) -> Option<u64> {
    text.parse()
        .ok()
        .filter(|number: &u64| number.to_string() == text)
}

fn parse_signature(line: &str) -> Option<NoteSignature> {
    let (name, encoded) = line.strip_prefix("\u{2014} ")?.split_once(' ')?;
    let bytes = BASE64_STANDARD.decode(encoded).ok()?;
    (is_key_name(name) && bytes.len() > 4).then(|| NoteSignature {
        name: name.to_owned(),
        bytes,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SecretKey;

    fn sample() -> (SecretKey, String) {
        let key = SecretKey::from_seed("k", &[1; 32]).unwrap();
        let note = Checkpoint::sign("log", 12, Hash::of(b""), key.public(), &key).unwrap();
        (key, note.to_string())
    }

    #[test]
    fn other_signatures_are_kept_and_ignored() {
        let (key, text) = sample();
        let cosigned = format!("{text}\u{2014} witness AAAAAAAA\n");
        let note: Checkpoint = cosigned.parse().unwrap();
        assert_eq!(note.to_string(), cosigned);
        assert!(note.is_signed_by(key.public()));
        assert!(!note.is_signed_by(SecretKey::from_seed("k", &[2; 32]).unwrap().public()));
        assert_eq!(Checkpoint::parse_own(&cosigned), Err(NoteError::Form));
    }

    #[test]
    fn a_changed_size_breaks_the_signature() {
        let (key, text) = sample();
        let note: Checkpoint = text.replace("\n12\n", "\n11\n").parse().unwrap();
        assert!(!note.is_signed_by(key.public()));
    }

    #[test]
    fn only_one_spelling_parses() {
        let (_, text) = sample();
        for (from, to, error) in [
            ("\n12\n", "\n012\n", NoteError::Size),
            ("\n12\n", "\n+12\n", NoteError::Size),
            ("U=\n\n", "V=\n\n", NoteError::Root),
            ("=\n\n", "=\nextension\n\n", NoteError::Form),
            ("log\n", "l g\n", NoteError::Origin),
            ("\u{2014}", "-", NoteError::Signature),
        ] {
            assert_eq!(
                text.replacen(from, to, 1).parse::<Checkpoint>(),
                Err(error),
                "{to:?}"
            );
        }
    }
}
