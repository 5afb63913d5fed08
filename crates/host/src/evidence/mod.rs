//! Goes through a log, a bundle or a proof that has been verified.

mod erase;
mod excerpt;
mod plan;
mod replay;

use std::{collections::BTreeSet, fs::File, io::Read, path::Path};

use mcp_receipt_core::{
    Disclosure, Form, Hash, Peers, ReadError, Report, Trust, VerifiedEntry, Verifier,
    body::{Body, Close, Erasure, Session},
    bundle, verify,
};
use mcp_receipt_ledger::{Payloads, Secret};
use mcp_receipt_text::saved::{self, Excerpt};

use crate::{Error, Home, Row, Rows, Source, VerifyOptions, reading::read_options};

pub use erase::PendingErasure;
pub use excerpt::Choice;
pub use replay::{Check, Replay, Replayed};

/// A file that was verified, and can be read as far as it holds.
#[derive(Debug)]
pub struct Evidence {
    home: Home,
    path: Source,
    report: Report,
    /// How many bytes of a log verified.
    length: u64,
    /// The time of the last entry that is no checkpoint.
    last_news: Option<u64>,
    /// The runs of entries whose messages were erased, sorted, with the entry that says so.
    erased: Vec<(u64, u64, u64)>,
    store: Option<Payloads>,
    secret: Option<Secret>,
}

/// One verified entry, with the way to its messages.
#[derive(Debug)]
#[non_exhaustive]
pub struct Exhibit<'a> {
    /// The entry.
    pub entry: VerifiedEntry<'a>,
    /// The same, with its server and call.
    pub row: Row<'a>,
    evidence: &'a Evidence,
    disclosed: &'a [Disclosure],
    was_never_kept: bool,
}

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

impl Home {
    /// Verifies a log, a bundle or a proof, in order to go through it afterwards.
    /// A file must be a regular one.
    pub fn examine(
        &self,
        path: impl Into<Source>,
        options: &VerifyOptions,
    ) -> Result<Evidence, Error> {
        let path = &path.into();
        if !path.is_stored() && path.exists() && !path.is_file() {
            return Err(Error::file(
                path,
                "it is read twice, so it must be a regular file",
            ));
        }
        let (mut length, mut last_news, mut erased) = (0, None, Vec::new());
        let mut note = |entry: &VerifiedEntry<'_>| {
            length = entry.offset() + entry.bytes().len() as u64;
            last_news = Some(entry.time())
                .filter(|_| entry.kind() != "checkpoint")
                .or(last_news);
            let erasure = (entry.kind() == Erasure::KIND).then(|| entry.body().decode::<Erasure>());
            let runs = erasure
                .flatten()
                .into_iter()
                .flat_map(|erasure| erasure.entries);
            erased.extend(runs.map(|(first, last)| (first, last.min(entry.seq()), entry.seq())));
        };
        let alone = Peers::default();
        let report =
            match self.verify_excerpt(path, options, &alone, Some(&mut |entry, _| note(entry)))? {
                Some(report) => report,
                None => self.verify_log(path, options, &alone, note)?,
            };
        // Trimmed so that none overlaps another.
        erased.sort_unstable();
        let mut next = 0;
        erased.retain_mut(|(first, last, _)| {
            *first = next.max(*first);
            next = next.max(*last + 1);
            first <= last
        });
        let store = report
            .origin
            .as_deref()
            .map(|origin| Payloads::at(self.folder(), origin));
        let is_ours = !path.is_stored() && self.has_written(path)?;
        Ok(Evidence {
            home: self.clone(),
            path: path.clone(),
            // What a bundle discloses must not depend on where it is read.
            store: store.filter(|store| report.form == Form::Log && (is_ours || store.exists())),
            secret: Secret::existing(self.folder())?,
            report,
            length,
            last_news,
            erased,
        })
    }

    /// Whether the file is to be read as a bundle or a proof, and not as a log.
    pub fn is_excerpt(&self, path: &Path) -> bool {
        self.excerpt(path).is_some()
    }

    /// Where a log is remembered, only a log will do.
    fn excerpt(&self, path: &Path) -> Option<Excerpt> {
        let excerpt = saved::excerpt(path)?;
        matches!(self.has_written(path), Ok(false)).then_some(excerpt)
    }

    /// Verifies the file if it is a bundle or a proof.
    pub(crate) fn verify_excerpt(
        &self,
        path: &Path,
        options: &VerifyOptions,
        peers: &Peers,
        visit: Option<bundle::Visitor<'_>>,
    ) -> Result<Option<Report>, Error> {
        let Some(excerpt) = self.excerpt(path) else {
            return Ok(None);
        };
        let trust = self.trust_of(options)?;
        let verifier = Verifier::new(&trust, &read_options(options)).among(peers);
        let report = match (excerpt, visit) {
            (Excerpt::Bundle, visit) => File::open(path)
                .map_err(ReadError::Io)
                .and_then(|file| verifier.bundle(file, visit)),
            (Excerpt::Proof(text), visit) => verifier.proof(&text, |entry| {
                visit.into_iter().for_each(|visit| visit(entry, &[]));
            }),
        };
        report.map(Some).map_err(|error| Error::file(path, error))
    }
}

impl Evidence {
    /// The verdict.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// Reads the file again, and passes on each entry that the report stands behind.
    /// A log is synced first, since its entries hold notes.
    pub fn walk<E: From<Error>>(
        &self,
        mut visit: impl FnMut(&Exhibit<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.report.entries == 0
            || self
                .report
                .problem
                .as_ref()
                .is_some_and(|problem| problem.seq == 0)
        {
            return Ok(());
        }
        let (mut rows, mut unkept, mut outcome) = (Rows::default(), BTreeSet::new(), Ok(()));
        let root = self.reread(&mut |entry, disclosed| {
            let row = rows.next(entry);
            match (entry.kind(), row.session) {
                (Session::KIND, Some(seq)) if entry.body().get("kept").is_none() => {
                    _ = unkept.insert(seq)
                }
                (Close::KIND, Some(seq)) => _ = unkept.remove(&seq),
                _ => {}
            }
            let was_never_kept = row.session.is_some_and(|session| unkept.contains(&session));
            if outcome.is_ok() {
                outcome = visit(&Exhibit {
                    entry: *entry,
                    row,
                    evidence: self,
                    disclosed,
                    was_never_kept,
                });
            }
        })?;
        if root != Some(self.report.root) {
            return Err(Error::file(&self.path, "it changed while it was being read").into());
        }
        outcome
    }

    fn reread(&self, visit: bundle::Visitor<'_>) -> Result<Option<Hash>, Error> {
        let (path, options) = (&self.path, VerifyOptions::default());
        if self.report.form != Form::Log {
            return Ok(self
                .home
                .verify_excerpt(path, &options, &Peers::default(), Some(visit))?
                .map(|report| report.root));
        }
        let snapshot;
        let source: Box<dyn Read> = match &path.stored {
            Some(stored) => Box::new(stored.bytes()),
            None => {
                snapshot = self
                    .home
                    .locate(path)?
                    .snapshot()
                    .map_err(Error::in_log(path))?;
                snapshot.make_durable().map_err(Error::in_log(path))?;
                Box::new(
                    snapshot
                        .read_from(0)
                        .map_err(|error| Error::file(path, error))?,
                )
            }
        };
        let (trust, options) = (Trust::Known(Vec::new()), read_options(&options));
        let report = verify(source.take(self.length), &trust, &options, |entry| {
            visit(entry, &[])
        });
        Ok(Some(report.map_err(|error| Error::file(path, error))?.root))
    }

    fn erasure_of(&self, seq: u64) -> Option<u64> {
        let (first, _, by) = self
            .erased
            .get(self.erased.partition_point(|(_, last, _)| *last < seq))?;
        (*first <= seq).then_some(*by)
    }
}

impl Exhibit<'_> {
    /// What is known of the message behind one of the entry's [commitments](VerifiedEntry::commitments).
    pub fn payload(&self, commitment: &Hash) -> Result<Payload, Error> {
        let (evidence, seq) = (self.evidence, self.entry.seq());
        if let Some(disclosure) = self
            .disclosed
            .iter()
            .find(|own| own.commitment() == *commitment)
        {
            return Ok(Payload::Disclosed(disclosure.clone()));
        }
        Ok(match (&evidence.store, evidence.erasure_of(seq)) {
            _ if self.was_never_kept => Payload::NeverKept,
            (_, Some(by)) => Payload::Erased(by),
            (None, _) => Payload::Withheld,
            (Some(store), _) => store
                .get(seq, commitment)?
                .map_or(Payload::Missing, |message| {
                    let salt = self.open(commitment, &message, None);
                    salt.map_or(Payload::Altered, |salt| {
                        Payload::Disclosed(Disclosure { salt, message })
                    })
                }),
        })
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
        self.disclosed
            .iter()
            .any(|own| own.commitment() == *commitment)
            || is_own_log()
    }

    /// The salt under which `commitment` is to `message`, if that is the one `given`, one that
    /// the bundle discloses, or the one that this home derives.
    pub fn open(
        &self,
        commitment: &Hash,
        message: &[u8],
        given: Option<[u8; 32]>,
    ) -> Option<[u8; 32]> {
        let (digest, Evidence { secret, report, .. }) = (Hash::of(message), self.evidence);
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
