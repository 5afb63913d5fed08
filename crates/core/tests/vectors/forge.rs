//! Writes logs straight from the specification, right or wrong, with none of the library's code.

use base64::prelude::{BASE64_STANDARD, Engine};
use ed25519_dalek::{Signer, SigningKey};
use sha2::{Digest, Sha256};

pub(crate) const ORIGIN: &str = "example.com/log";
pub(crate) const TIME: u64 = 1_772_496_000_000_000;

pub(crate) fn sha256(parts: &[&[u8]]) -> [u8; 32] {
    Sha256::digest(parts.concat()).into()
}

pub(crate) fn head(major: u8, argument: u64) -> Vec<u8> {
    let (info, width) = match argument {
        0..24 => (argument as u8, 0),
        24..0x100 => (24, 1),
        0x100..0x1_0000 => (25, 2),
        0x1_0000..0x1_0000_0000 => (26, 4),
        _ => (27, 8),
    };
    [&[major << 5 | info], &argument.to_be_bytes()[8 - width..]].concat()
}

pub(crate) fn uint(number: u64) -> Vec<u8> {
    head(0, number)
}

pub(crate) fn bytes(content: &[u8]) -> Vec<u8> {
    [&head(2, content.len() as u64), content].concat()
}

pub(crate) fn text(content: &str) -> Vec<u8> {
    [&head(3, content.len() as u64), content.as_bytes()].concat()
}

pub(crate) fn array(items: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let items = Vec::from_iter(items);
    [head(4, items.len() as u64), items.concat()].concat()
}

pub(crate) fn map(pairs: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut encoded: Vec<Vec<u8>> = pairs
        .iter()
        .map(|(key, value)| [text(key), value.clone()].concat())
        .collect();
    encoded.sort();
    [head(5, pairs.len() as u64), encoded.concat()].concat()
}

/// The key with 32 bytes of this value as its seed.
#[derive(Clone, Copy)]
pub(crate) struct Key(pub(crate) u8);

pub(crate) const KEY_NAME: &str = "example.com/key";

pub(crate) fn vkey(public: &[u8; 32]) -> String {
    format!(
        "{KEY_NAME}+{}+{}",
        hex::encode(key_id(public)),
        BASE64_STANDARD.encode([&[1], &public[..]].concat())
    )
}

fn key_id(public: &[u8; 32]) -> Vec<u8> {
    sha256(&[KEY_NAME.as_bytes(), b"\n\x01", public])[..4].to_vec()
}

impl Key {
    pub(crate) fn vkey(self) -> String {
        vkey(&self.public())
    }

    pub(crate) fn sign(self, message: &[u8]) -> [u8; 64] {
        SigningKey::from_bytes(&[self.0; 32])
            .sign(message)
            .to_bytes()
    }

    pub(crate) fn note(self, origin: &str, size: usize, root: [u8; 32]) -> String {
        let text = format!("{origin}\n{size}\n{}\n", BASE64_STANDARD.encode(root));
        let signature = [key_id(&self.public()), self.sign(text.as_bytes()).to_vec()].concat();
        format!(
            "{text}\n\u{2014} {KEY_NAME} {}\n",
            BASE64_STANDARD.encode(signature)
        )
    }

    /// `note` with this key's line as a witness.
    pub(crate) fn cosign(self, note: &str) -> String {
        let (time, text) = (TIME / 1_000_000 + 60, note.split_once("\n\n").unwrap().0);
        let signature = self.sign(format!("cosignature/v1\ntime {time}\n{text}\n").as_bytes());
        let line = [&self.witness_id()[..], &time.to_be_bytes(), &signature].concat();
        format!(
            "{note}\u{2014} {KEY_NAME} {}\n",
            BASE64_STANDARD.encode(line)
        )
    }

    pub(crate) fn witness_vkey(self) -> String {
        let typed = BASE64_STANDARD.encode([&[4], &self.public()[..]].concat());
        format!("{KEY_NAME}+{}+{typed}", hex::encode(self.witness_id()))
    }

    fn witness_id(self) -> Vec<u8> {
        sha256(&[KEY_NAME.as_bytes(), b"\n\x04", &self.public()])[..4].to_vec()
    }

    fn public(self) -> [u8; 32] {
        SigningKey::from_bytes(&[self.0; 32])
            .verifying_key()
            .to_bytes()
    }
}

#[derive(Clone)]
pub(crate) struct Log {
    pub(crate) entries: Vec<Vec<u8>>,
    pub(crate) key: Key,
    pub(crate) origin: &'static str,
    /// An entry is dated as many microseconds after this as its `seq`.
    pub(crate) time: u64,
}

impl Log {
    pub(crate) fn empty() -> Self {
        Self {
            entries: Vec::new(),
            key: Key(1),
            origin: ORIGIN,
            time: TIME,
        }
    }

    /// A genesis whose fields may be replaced, or removed by an empty value.
    pub(crate) fn genesis(self, changes: &[(&str, Vec<u8>)]) -> Self {
        let fields = [
            ("version", uint(1)),
            ("origin", text(self.origin)),
            ("key", text(&self.key.vkey())),
        ];
        self.entry("genesis", &changed(&fields, changes))
    }

    pub(crate) fn session(self, code: u8) -> Self {
        self.entry(
            "session",
            &map(&[("name", text("files")), ("server", bytes(&[code; 32]))]),
        )
    }

    pub(crate) fn receipt(self, kind: &str, changes: &[(&str, Vec<u8>)]) -> Self {
        let fields = match kind {
            "result" => {
                vec![
                    ("call", uint(2)),
                    ("outcome", text("ok")),
                    ("response", bytes(&[0xcc; 32])),
                ]
            }
            _ => vec![
                ("session", uint(1)),
                ("server", bytes(&[0xaa; 32])),
                ("method", text("tools/call")),
                ("name", text("search")),
                ("request", bytes(&[0xbb; 32])),
            ],
        };
        self.entry(kind, &changed(&fields, changes))
    }

    pub(crate) fn checkpoint(self) -> Self {
        let note = self.note();
        self.checkpoint_with(&note)
    }

    pub(crate) fn checkpoint_with(self, note: &str) -> Self {
        self.entry("checkpoint", &map(&[("note", text(note))]))
    }

    pub(crate) fn rotate(self, new: Key, prover: Key) -> Self {
        let keys = format!("{}\n{}", self.key.vkey(), new.vkey());
        let proof = prover.sign(
            &[
                b"mcp-receipt/v1 rotate\0",
                &self.prev()[..],
                keys.as_bytes(),
            ]
            .concat(),
        );
        self.entry(
            "rotate",
            &map(&[("key", text(&new.vkey())), ("proof", bytes(&proof))]),
        )
        .signer(new)
    }

    pub(crate) fn signer(self, key: Key) -> Self {
        Self { key, ..self }
    }

    pub(crate) fn entry(self, kind: &str, body: &[u8]) -> Self {
        self.entry_with(kind, body, |_| {})
    }

    /// `change` gets the encoded head, seq, prev, time, kind and body before they are signed.
    pub(crate) fn entry_with(
        mut self,
        kind: &str,
        body: &[u8],
        change: impl FnOnce(&mut [Vec<u8>; 6]),
    ) -> Self {
        let seq = self.entries.len() as u64;
        let mut fields = [
            head(4, 6),
            uint(seq),
            bytes(&self.prev()),
            uint(self.time + seq),
            text(kind),
            body.to_vec(),
        ];
        change(&mut fields);
        let unsigned = fields.concat();
        let signature = self
            .key
            .sign(&[b"mcp-receipt/v1\0", &sha256(&[&unsigned])[..]].concat());
        self.entries.push([unsigned, bytes(&signature)].concat());
        self
    }

    pub(crate) fn edit(mut self, change: impl FnOnce(&mut Vec<Vec<u8>>)) -> Self {
        change(&mut self.entries);
        self
    }

    /// The checkpoint over all entries so far.
    pub(crate) fn note(&self) -> String {
        self.key
            .note(self.origin, self.entries.len(), root(&self.entries))
    }

    pub(crate) fn prev(&self) -> [u8; 32] {
        self.entries
            .last()
            .map_or([0; 32], |last| sha256(&[&[0], last]))
    }
}

pub(crate) fn root(entries: &[Vec<u8>]) -> [u8; 32] {
    match entries {
        [] => sha256(&[]),
        [entry] => sha256(&[&[0], entry]),
        _ => {
            let (left, right) = entries.split_at(entries.len().next_power_of_two() / 2);
            sha256(&[&[1], &root(left), &root(right)])
        }
    }
}

fn changed(fields: &[(&str, Vec<u8>)], changes: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let kept = fields
        .iter()
        .filter(|(key, _)| changes.iter().all(|(changed, _)| changed != key));
    map(&kept
        .chain(changes)
        .filter(|(_, value)| !value.is_empty())
        .cloned()
        .collect::<Vec<_>>())
}
