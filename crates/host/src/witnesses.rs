//! Has checkpoints cosigned, by the C2SP tlog-witness protocol. The caller does the HTTP.

use std::{
    collections::HashMap,
    fs::{self, File},
    path::{Path, PathBuf},
    thread,
};

use mcp_receipt_core::{
    Checkpoint, Hash, WitnessKey,
    body::{Body, Cosignature},
    tree::Prover,
};
use mcp_receipt_ledger::save_private;
use mcp_receipt_text::saved;

use crate::{Error, Evidence, Exhibit, Home, SyncMode};

const FOLDER: &str = "witnesses";
const EXTENSION: &str = "witness";
/// A witness that knows another size says which, once.
const TRIES: usize = 2;

/// A service that cosigns a log's checkpoints as long as each extends the last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Witness {
    /// Its submission prefix, to which `/add-checkpoint` is added.
    pub url: String,
    /// Its key.
    pub key: WitnessKey,
}

/// Posts a body to a URL, and returns the status and the body of the answer, or why there is none.
pub type Post<'a> = &'a (dyn Fn(&str, &str) -> Result<(u16, String), String> + Sync);

/// What came of asking one witness: the checkpoint with its cosignature, or why there is none.
pub type Submission = (Witness, Result<Checkpoint, Error>);

impl Home {
    /// The witnesses that this home's logs are submitted to.
    pub fn witnesses(&self) -> Result<Vec<Witness>, Error> {
        self.shelf(FOLDER, EXTENSION)?
            .iter()
            .map(|path| {
                saved::witness(path)
                    .map(|(key, url)| Witness { key, url })
                    .map_err(Error::from)
            })
            .collect()
    }

    /// Adds a witness, or replaces the one of that name.
    pub fn add_witness(&self, Witness { url, key }: &Witness) -> Result<(), Error> {
        Ok(save_private(
            &self.witness_file(key.name()),
            format!("{key}\n{url}\n").as_bytes(),
        )?)
    }

    /// Stops submitting to the witness with this name. Its cosignatures stay in the logs.
    pub fn remove_witness(&self, name: &str) -> Result<(), Error> {
        fs::remove_file(self.witness_file(name)).map_err(|error| {
            Error::Request(format!(
                "can't remove the witness `{name}`: {error}; see `mcp-receipt witness list`"
            ))
        })
    }

    /// Has each witness cosign all that is new in `log`, and enters the cosignatures there.
    /// No lock on the log is held while a witness is waited for.
    pub fn submit(&self, log: &Path, post: Post<'_>) -> Result<Vec<Submission>, Error> {
        let witnesses = self.witnesses()?;
        if witnesses.is_empty() {
            return Ok(Vec::new());
        }
        self.insist_on_own(log)?;
        // One at a time, or a checkpoint that arrives late would look like a cut.
        let _turn = self.take_turn()?;

        let (evidence, latest) = self.sealed(log, None)?;
        let history = CosignatureHistory::of(&evidence)?;
        side_by_side(&witnesses, |witness| {
            let earlier = history.last_by(witness);
            if let Some(note) = earlier
                && note.size() > history.last_news
            {
                return Ok(note.clone());
            }
            let old = earlier.map_or(0, Checkpoint::size);
            let note = witness.ask(&evidence, old, &latest, post)?;
            self.record_cosignature(log, witness, &note)?;
            Ok(note)
        })
    }

    /// Waits for other submissions to end. The turn lasts until the file is dropped.
    fn take_turn(&self) -> Result<File, Error> {
        let lock = self.folder().join(FOLDER).join("lock");
        File::create(&lock)
            .and_then(|file| file.lock().map(|()| file))
            .map_err(|error| Error::file(&lock, error))
    }

    fn record_cosignature(
        &self,
        log: &Path,
        witness: &Witness,
        note: &Checkpoint,
    ) -> Result<(), Error> {
        let cosignature = Cosignature {
            witness: witness.key.name().to_owned(),
            note: note.clone(),
        };
        let log = self.open(log, SyncMode::Always)?;
        log.write(|page| page.push(&cosignature))?;
        log.checkpoint()
    }

    fn witness_file(&self, name: &str) -> PathBuf {
        self.folder()
            .join(FOLDER)
            .join(Hash::of(name.as_bytes()).short())
            .with_extension(EXTENSION)
    }
}

/// What witnesses have cosigned of a log so far.
#[derive(Default)]
struct CosignatureHistory {
    /// The last checkpoint of each witness, by its name.
    notes: HashMap<String, Checkpoint>,
    /// The last entry that is neither a checkpoint nor a cosignature.
    last_news: u64,
}

impl CosignatureHistory {
    fn of(evidence: &Evidence) -> Result<Self, Error> {
        let mut history = Self::default();
        evidence.walk(|Exhibit { row, .. }| {
            match row.kind {
                Cosignature::KIND => {
                    if let Some(Cosignature { witness, note }) = row.body.decode() {
                        history.notes.insert(witness, note);
                    }
                }
                "checkpoint" => {}
                _ => history.last_news = row.seq,
            }
            Ok::<(), Error>(())
        })?;
        Ok(history)
    }

    /// None if the last one under its name is not by its present key.
    fn last_by(&self, witness: &Witness) -> Option<&Checkpoint> {
        let note = self.notes.get(witness.key.name())?;
        witness.key.cosigned(note).map(|_| note)
    }
}

/// Each witness gets a thread, so that one that hangs holds up no other.
fn side_by_side(
    witnesses: &[Witness],
    submit: impl Fn(&Witness) -> Result<Checkpoint, Error> + Sync,
) -> Result<Vec<Submission>, Error> {
    let submit = &submit;
    let mut outcomes = Vec::from_iter(witnesses.iter().map(|_| None));
    thread::scope(|scope| {
        for (witness, outcome) in witnesses.iter().zip(&mut outcomes) {
            let work = move || *outcome = Some((witness.clone(), submit(witness)));
            thread::Builder::new()
                .spawn_scoped(scope, work)
                .map_err(Error::no_thread)?;
        }
        Ok::<(), Error>(())
    })?;
    Ok(outcomes.into_iter().flatten().collect())
}

impl Witness {
    fn ask(
        &self,
        evidence: &Evidence,
        mut old: u64,
        note: &Checkpoint,
        post: Post<'_>,
    ) -> Result<Checkpoint, Error> {
        let failed = |why: &str| Error::Request(format!("the witness {} {why}", self.key.name()));
        let url = format!("{}/add-checkpoint", self.url.trim_end_matches('/'));
        let aliased = evidence
            .report()
            .keys
            .iter()
            .rev()
            .find_map(|key| note.with_alias(key));
        let (alias, offered) =
            aliased.ok_or_else(|| failed("can't be shown an unsigned checkpoint"))?;
        for _ in 0..TRIES {
            let proof = evidence.hashes(Prover::consistency(old, note.size()), |_| {})?;
            let lines: String = proof.iter().map(|hash| hash.to_base64() + "\n").collect();
            let answer = post(&url, &format!("old {old}\n{lines}\n{offered}"));
            let (status, body) =
                answer.map_err(|why| failed(&format!("can't be reached: {why}")))?;
            let why = match (status, body.trim().parse()) {
                (200, _) => {
                    return self
                        .cosigned(note, &body)
                        .ok_or_else(|| failed("gave no valid cosignature; check its key"));
                }
                (409, Ok(size)) if size <= note.size() => {
                    old = size;
                    continue;
                }
                (409, Ok(size)) => format!(
                    "has seen {size} entries of this log, which now has fewer: the log was cut"
                ),
                (422, _) => "has seen another history of this log: \
                             the log was rewritten, or a copy of it was written to"
                    .to_owned(),
                (403 | 404, _) => format!(
                    "doesn't know this log or its key (HTTP {status}); \
                     give its operator the origin {} and the key {alias}",
                    note.origin()
                ),
                _ => format!("answered with HTTP {status}"),
            };
            return Err(failed(&why));
        }
        Err(failed("keeps naming another size; try again"))
    }

    /// `note` with this witness's line from `answer`, and no stranger's.
    fn cosigned(&self, note: &Checkpoint, answer: &str) -> Option<Checkpoint> {
        let mut cosigned = note.clone();
        cosigned.adopt(&format!("{note}{answer}").parse().ok()?, Some(&self.key));
        self.key.cosigned(&cosigned).map(|_| cosigned)
    }
}
