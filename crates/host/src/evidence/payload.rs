//! Finds the messages that an entry commits to, and checks them against it.

use mcp_receipt_core::{Disclosure, Hash};

use super::{Evidence, Exhibit};
use crate::Error;

/// What is known of a message that an entry commits to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Payload {
    /// Here it is, checked against the commitment.
    Disclosed(Disclosure),
    /// The entry with this `seq` says that it was destroyed.
    Erased(u64),
    /// It may have been kept, but was not handed over.
    Withheld,
    /// Its session kept no messages.
    NeverKept,
    /// It was kept in this home and is gone, though nobody recorded an erasure.
    Missing,
    /// What this home has for it is not the message that was committed to.
    Altered,
}

impl Exhibit<'_> {
    /// What is known of the message behind one of the entry's [commitments](mcp_receipt_core::VerifiedEntry::commitments).
    pub fn payload(&self, commitment: &Hash) -> Result<Payload, Error> {
        let seq = self.entry.seq();
        if let Some(disclosure) = self.disclosure_of(commitment) {
            return Ok(Payload::Disclosed(disclosure.clone()));
        }
        if self.was_never_kept {
            return Ok(Payload::NeverKept);
        }
        if let Some(by) = self.evidence.erasure_of(seq) {
            return Ok(Payload::Erased(by));
        }
        let Some(store) = &self.evidence.store else {
            return Ok(Payload::Withheld);
        };
        let Some(message) = store.get(seq, commitment)? else {
            return Ok(Payload::Missing);
        };
        Ok(match self.open(commitment, &message, None) {
            Some(salt) => Payload::Disclosed(Disclosure { salt, message }),
            None => Payload::Altered,
        })
    }

    fn disclosure_of(&self, commitment: &Hash) -> Option<&Disclosure> {
        self.disclosed
            .iter()
            .find(|own| own.commitment() == *commitment)
    }

    /// Whether [`open`](Self::open) knows this commitment's salt without being given it.
    /// If not, that it finds none says nothing about the message.
    pub fn has_salt(&self, commitment: &Hash) -> bool {
        let Evidence {
            home,
            secret,
            report,
            ..
        } = self.evidence;
        let is_own_log = || secret.is_some() && report.keys.iter().any(|key| home.has_held(key));
        self.disclosure_of(commitment).is_some() || is_own_log()
    }

    /// The salt under which `commitment` is to `message`, if that is the one `given`, one that
    /// the bundle discloses, or the one that this home derives.
    pub fn open(
        &self,
        commitment: &Hash,
        message: &[u8],
        given: Option<[u8; 32]>,
    ) -> Option<[u8; 32]> {
        self.open_by_digest(commitment, Hash::of(message), given)
    }

    /// The same from the message's SHA-256, so that many entries can be tried quickly.
    pub fn open_by_digest(
        &self,
        commitment: &Hash,
        digest: Hash,
        given: Option<[u8; 32]>,
    ) -> Option<[u8; 32]> {
        let Evidence { secret, report, .. } = self.evidence;
        let own = secret.as_ref().zip(report.origin.as_deref());
        let derived = own.map(|(secret, origin)| secret.salt(origin, self.entry.seq(), &digest));
        let disclosed = self.disclosed.iter().map(|disclosure| disclosure.salt);
        given
            .into_iter()
            .chain(disclosed)
            .chain(derived)
            .find(|salt| digest.salted(salt) == *commitment)
    }
}
