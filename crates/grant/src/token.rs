//! The Biscuit that carries a grant: signed by its issuer, and open to narrowing by anyone.

use std::{fmt, str::FromStr};

use biscuit_auth::{
    Algorithm, Biscuit, BlockBuilder, KeyPair, PublicKey, UnverifiedBiscuit,
    builder::{fact, string},
    datalog::SymbolTable,
    format::schema::{self, public_key, term::Content},
};
use mcp_receipt_core::{
    Hash, SecretKey, SignError, Signer, VerifierKey,
    body::{GrantBlock, GrantRecord},
};
use prost::Message;

use crate::{Error, Policy, Term, policy::MAX_BLOCKS};

const PREFIX: &str = "biscuit:";
const ISSUER: &str = "issuer";
const MAX_TEXT_BYTES: usize = 256 << 10;

/// A token whose signatures hold under the key that it names as its issuer. Whether that key
/// deserves trust is for the caller to say.
///
/// It is a bearer secret: whoever has its text can use it.
#[derive(Clone)]
pub struct Grant {
    biscuit: Biscuit,
    text: String,
    issuer: VerifierKey,
    policy: Policy,
}

impl Grant {
    /// A grant of what `terms` name, and of nothing else.
    pub fn issue(key: &SecretKey, terms: &[Term]) -> Result<Self, Error> {
        Self::issue_with(key, terms)
    }

    /// The same, with a key that is kept elsewhere.
    pub fn issue_with(signer: &dyn Signer, terms: &[Term]) -> Result<Self, Error> {
        let unsigned = |error: SignError| Error::Unsigned(error.to_string());
        let key = signer.key().map_err(unsigned)?;
        let issuer = vec![ISSUER.to_owned(), key.to_string()];
        let block = block([issuer].into_iter().chain(terms.iter().map(Term::to_fact)))?;

        // The library signs only with a secret of its own, so that signature is replaced.
        let draft = Biscuit::builder().merge(block).build(&KeyPair::new());
        let bytes = draft.and_then(|draft| draft.to_vec()).map_err(malformed)?;
        let mut token = schema::Biscuit::decode(bytes.as_slice()).map_err(malformed)?;
        let signature = signer.sign(&key, &signed_part(&token.authority));
        token.authority.signature = signature.map_err(unsigned)?.to_vec();

        let signed = UnverifiedBiscuit::from(token.encode_to_vec());
        signed
            .and_then(|own| own.to_base64())
            .map_err(malformed)?
            .parse()
    }

    /// A grant of what both this one and `terms` allow. Kinds that `terms` don't mention stay as they are.
    pub fn narrow(&self, terms: &[Term]) -> Result<Self, Error> {
        if self.biscuit.container().proof.is_sealed() {
            return Err(Error::Sealed);
        }
        Self::reread(
            &self
                .biscuit
                .append(block(terms.iter().map(Term::to_fact))?)
                .map_err(malformed)?,
        )
    }

    /// The key that issued it.
    pub fn issuer(&self) -> &VerifierKey {
        &self.issuer
    }

    /// What it allows.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// The token as text, which `parse` reads back.
    pub fn expose(&self) -> &str {
        &self.text
    }

    /// So that no grant is made that couldn't be read.
    fn reread(biscuit: &Biscuit) -> Result<Self, Error> {
        biscuit.to_base64().map_err(malformed)?.parse()
    }
}

impl FromStr for Grant {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let encoded = text.trim().strip_prefix(PREFIX).unwrap_or(text.trim());
        if encoded.len() > MAX_TEXT_BYTES {
            return Err(Error::TooLarge);
        }
        let unverified = UnverifiedBiscuit::from_base64(encoded).map_err(malformed)?;
        if unverified.block_count() > MAX_BLOCKS {
            return Err(Error::TooLarge);
        }
        let bytes = unverified.to_vec().map_err(malformed)?;
        let token = schema::Biscuit::decode(bytes.as_slice()).map_err(malformed)?;

        // Only the issuer is read before the signatures are checked, so that any edit reads "altered".
        let mut symbols = SymbolTable::new();
        let mut first = read(&token.authority, &mut symbols).map_err(|_| Error::Altered)?;
        let issuer = take_issuer(&mut first).ok_or(Error::Malformed)?;
        let root =
            PublicKey::from_bytes(issuer.as_bytes(), Algorithm::Ed25519).map_err(malformed)?;
        let biscuit = unverified.verify(root).map_err(|_| Error::Altered)?;

        let mut blocks = vec![first];
        for block in &token.blocks {
            blocks.push(read(block, &mut symbols)?);
        }
        let policy = Policy::from_record(GrantRecord {
            issuer: issuer.to_string(),
            blocks,
        })?;
        Ok(Self {
            biscuit,
            text: format!("{PREFIX}{encoded}"),
            issuer,
            policy,
        })
    }
}

impl fmt::Debug for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grant")
            .field("policy", &self.policy)
            .finish_non_exhaustive()
    }
}

fn block(facts: impl Iterator<Item = Vec<String>>) -> Result<BlockBuilder, Error> {
    facts
        .into_iter()
        .try_fold(BlockBuilder::new(), |block, words| {
            let values: Vec<_> = words[1..].iter().map(|value| string(value)).collect();
            block.fact(fact(&words[0], &values)).map_err(malformed)
        })
}

/// What the first block's signature signs, in Biscuit's version 0, which plain facts get.
fn signed_part(first: &schema::SignedBlock) -> Vec<u8> {
    let next = &first.next_key;
    [&first.block[..], &next.algorithm.to_le_bytes(), &next.key].concat()
}

/// Removes the fact that names the issuer, which is no term, and returns its key.
fn take_issuer(first: &mut GrantBlock) -> Option<VerifierKey> {
    let at = first
        .facts
        .iter()
        .position(|fact| fact.len() == 2 && fact[0] == ISSUER)?;
    first.facts.remove(at).pop()?.parse().ok()
}

/// Refuses all but plain facts: to skip a check would widen the grant.
fn read(signed: &schema::SignedBlock, symbols: &mut SymbolTable) -> Result<GrantBlock, Error> {
    let block = schema::Block::decode(signed.block.as_slice()).map_err(malformed)?;
    // An ECDSA signature has a second form, under which a revoked block would get a new ID.
    if signed.next_key.algorithm != public_key::Algorithm::Ed25519 as i32
        || signed.external_signature.is_some()
    {
        return Err(Error::Unknown(
            "a third party's block, or a key other than Ed25519".to_owned(),
        ));
    }
    if !(block.rules.is_empty() && block.checks.is_empty() && block.scope.is_empty()) {
        return Err(Error::Unknown("a Datalog rule or check".to_owned()));
    }
    symbols
        .extend(&SymbolTable::from(block.symbols).map_err(malformed)?)
        .map_err(malformed)?;
    Ok(GrantBlock {
        id: Hash::of(&signed.signature),
        facts: spell_out(&block.facts, symbols)?,
    })
}

/// Each fact as its name and then its values.
fn spell_out(facts: &[schema::Fact], symbols: &SymbolTable) -> Result<Vec<Vec<String>>, Error> {
    let symbol = |index: u64| {
        symbols
            .get_symbol(index)
            .map(str::to_owned)
            .ok_or(Error::Malformed)
    };
    let value = |term: &schema::Term| match term.content {
        Some(Content::String(index)) => symbol(index),
        _ => Err(Error::Unknown("a value that is not a string".to_owned())),
    };
    // Facts share their strings, so a small token could spell out to any size.
    let mut room = MAX_TEXT_BYTES;
    let mut spelled = Vec::new();
    for schema::Fact { predicate } in facts {
        let mut words = Vec::new();
        let values = predicate.terms.iter().map(value);
        for word in [symbol(predicate.name)].into_iter().chain(values) {
            let word = word?;
            room = room.checked_sub(word.len()).ok_or(Error::TooLarge)?;
            words.push(word);
        }
        spelled.push(words);
    }
    Ok(spelled)
}

fn malformed(_: impl std::error::Error) -> Error {
    Error::Malformed
}
