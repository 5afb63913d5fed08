//! Has checkpoints cosigned, by the C2SP tlog-witness protocol. The caller does the HTTP.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    thread,
};

use mcp_receipt_core::{
    Bookmark, Checkpoint, Growth, Hash, VerifierKey, WitnessKey, body::Cosignature,
};
use mcp_receipt_ledger::{LogFile, private_file, save_private};
use mcp_receipt_text::saved;
use serde::{Deserialize, Serialize};

use crate::{Error, Home};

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

        let writer = self.open_to_annotate(log)?;
        writer.checkpoint()?;
        let latest = writer.inspect(|page| page.latest_checkpoint())?;
        let (note, key) = latest.ok_or_else(|| Error::file(log, "it has no checkpoint yet"))?;
        let offer = Offer {
            file: self.locate(log)?,
            note,
            key,
        };
        side_by_side(&witnesses, |witness| {
            let memo = self.progress_file(witness, &offer.note);
            let (old, growth) = match Progress::load(&memo, witness, &offer)? {
                Some((note, growth)) if !growth.has_news => return Ok(note),
                Some((note, growth)) => (note.size(), growth),
                None => (0, offer.growth_from(0)?),
            };
            let progress = witness.ask(&offer, old, growth, post)?;
            let cosignature = Cosignature {
                witness: witness.key.name().to_owned(),
                note: progress.note.clone(),
            };
            writer.write_in(offer.note.origin(), |page| page.push(&cosignature))?;
            writer.checkpoint()?;
            progress.save(&memo)?;
            Ok(progress.note)
        })
    }

    /// Waits for other submissions to end. The turn lasts until the file is dropped.
    fn take_turn(&self) -> Result<File, Error> {
        let lock = self.folder().join(FOLDER).join("lock");
        File::create(&lock)
            .and_then(|file| file.lock().map(|()| file))
            .map_err(|error| Error::file(&lock, error))
    }

    fn progress_file(&self, witness: &Witness, note: &Checkpoint) -> PathBuf {
        let key = format!("{}\n{}", witness.key, note.origin());
        private_file(self.folder(), FOLDER, &key)
    }

    fn witness_file(&self, name: &str) -> PathBuf {
        self.folder()
            .join(FOLDER)
            .join(Hash::of(name.as_bytes()).short())
            .with_extension(EXTENSION)
    }
}

/// A log's latest checkpoint, and the key that signed it.
struct Offer {
    file: LogFile,
    note: Checkpoint,
    key: VerifierKey,
}

impl Offer {
    /// It reads the whole log.
    fn growth_from(&self, old: u64) -> Result<Growth, Error> {
        let changed = || Error::file(self.file.path(), "it is damaged; see `mcp-receipt verify`");
        self.growth(Bookmark::default(), old)?.ok_or_else(changed)
    }

    fn growth(&self, start: Bookmark, old: u64) -> Result<Option<Growth>, Error> {
        let log = self.file.path();
        let snapshot = self.file.snapshot().map_err(Error::in_log(log))?;
        snapshot.make_durable().map_err(Error::in_log(log))?;
        snapshot
            .read_from(start.offset())
            .and_then(|source| start.growth(source, old, &self.note))
            .map_err(|error| Error::file(log, error))
    }
}

/// What a witness has last cosigned of a log, so that the next round reads only what is new.
#[derive(Serialize, Deserialize)]
struct Progress {
    note: Checkpoint,
    end: Bookmark,
}

impl Progress {
    /// That note, and the log's growth since. None if the memo is lost or doesn't fit: the witness knows too.
    fn load(
        memo: &Path,
        witness: &Witness,
        offer: &Offer,
    ) -> Result<Option<(Checkpoint, Growth)>, Error> {
        let text = fs::read(memo).unwrap_or_default();
        match serde_json::from_slice(&text) {
            Ok(Self { note, end }) if witness.key.cosigned(&note).is_some() => {
                Ok(offer.growth(end, note.size())?.map(|growth| (note, growth)))
            }
            _ => Ok(None),
        }
    }

    fn save(&self, memo: &Path) -> Result<(), Error> {
        let text = serde_json::to_vec(self).map_err(|error| Error::file(memo, error))?;
        Ok(save_private(memo, text.as_slice())?)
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
    /// `growth` is from the `old` size, which the witness is taken to know.
    fn ask(
        &self,
        offer: &Offer,
        mut old: u64,
        mut growth: Growth,
        post: Post<'_>,
    ) -> Result<Progress, Error> {
        let note = &offer.note;
        let failed = |why: &str| Error::Request(format!("the witness {} {why}", self.key.name()));
        let url = format!("{}/add-checkpoint", self.url.trim_end_matches('/'));
        let aliased = note.with_alias(&offer.key);
        let (alias, offered) =
            aliased.ok_or_else(|| failed("can't be shown an unsigned checkpoint"))?;
        for _ in 0..TRIES {
            let lines: String = growth
                .proof
                .iter()
                .map(|hash| hash.to_base64() + "\n")
                .collect();
            let answer = post(&url, &format!("old {old}\n{lines}\n{offered}"));
            let (status, body) =
                answer.map_err(|why| failed(&format!("can't be reached: {why}")))?;
            let why = match (status, body.trim().parse()) {
                (200, _) => {
                    let note = self
                        .cosigned(note, &body)
                        .ok_or_else(|| failed("gave no valid cosignature; check its key"))?;
                    return Ok(Progress {
                        note,
                        end: growth.end,
                    });
                }
                (409, Ok(size)) if size <= note.size() => {
                    old = size;
                    growth = offer.growth_from(old)?;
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
