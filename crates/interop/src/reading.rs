//! Verifies a file, and lists its entries.

use std::{
    path::{Path, PathBuf},
    sync::mpsc,
};

use mcp_receipt_host::{
    Approvers, Error, Home, VerifyOptions,
    format::{Hash, Period},
};
use mcp_receipt_text::{report_json, saved};
use parking_lot::Mutex;
use serde::Deserialize;

use crate::parse::{home_at, parse, spawn};

const ROWS_A_BATCH: usize = 256;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Questions {
    home: Option<PathBuf>,
    signers: Option<Vec<String>>,
    checkpoints: Vec<PathBuf>,
    witnesses: Vec<String>,
    approvers: Option<Vec<PathBuf>>,
    expect: Vec<Hash>,
    since: Option<u64>,
    until: Option<u64>,
    #[serde(alias = "everySignature")]
    every_signature: bool,
    strict: bool,
}

/// The object of `verify --json`.
pub fn verify(file: Option<PathBuf>, questions: &str) -> Result<String, Error> {
    let (home, file, options) = parse::<Questions>(questions)?.about(file)?;
    Ok(report_json(&file, &home.verify(&file, &options, |_| {})?).to_string())
}

/// The rows of `show --json`, read ahead by a thread of their own.
pub struct Entries(Mutex<mpsc::Receiver<Result<String, Error>>>);

impl Entries {
    /// Starts to read `file`, or else the default log.
    pub fn open(file: Option<PathBuf>, questions: &str) -> Result<Self, Error> {
        let (home, file, options) = parse::<Questions>(questions)?.about(file)?;
        let (sender, batches) = mpsc::sync_channel(1);
        spawn("receipt-entries", move || {
            if let Err(error) = read(&home, &file, &options, |batch| {
                sender.send(Ok(batch)).is_ok()
            }) {
                // Nobody may be listening any more.
                let _ = sender.send(Err(error));
            }
        })?;
        Ok(Self(Mutex::new(batches)))
    }

    /// The next array of rows; none at the end. Damage is an error, after the rows before it.
    pub fn next_batch(&self) -> Result<Option<String>, Error> {
        self.0.lock().recv().ok().transpose()
    }
}

fn read(
    home: &Home,
    file: &Path,
    options: &VerifyOptions,
    send: impl Fn(String) -> bool,
) -> Result<(), Error> {
    let evidence = home.examine(file, options)?;
    let unusable = |reason: String| Error::File {
        path: file.to_owned(),
        reason,
    };
    let flush = |rows: &mut Vec<String>| {
        let is_heard = send(format!("[{}]", std::mem::take(rows).join(",")));
        if is_heard {
            Ok(())
        } else {
            Err(unusable("nobody reads on".to_owned()))
        }
    };
    let mut rows = Vec::new();
    evidence.walk(|exhibit| {
        rows.push(
            serde_json::to_string(&exhibit.row).map_err(|error| unusable(error.to_string()))?,
        );
        if rows.len() < ROWS_A_BATCH {
            Ok(())
        } else {
            flush(&mut rows)
        }
    })?;
    flush(&mut rows)?;
    let problem = evidence.report().problem.clone();
    problem.map_or(Ok(()), |problem| {
        Err(Error::Damaged {
            log: file.to_owned(),
            problem,
        })
    })
}

impl Questions {
    fn about(self, file: Option<PathBuf>) -> Result<(Home, PathBuf, VerifyOptions), Error> {
        if self.signers.as_ref().is_some_and(Vec::is_empty) {
            return Err(Error::Request(
                "`signers` is empty; name a key, or leave it out to trust the home's".to_owned(),
            ));
        }
        let home = home_at(self.home)?;
        let mut options = VerifyOptions::default();
        options.signers = saved::keys_or_files(&self.signers.unwrap_or_default())?;
        options.witnesses = saved::keys_or_files(&self.witnesses)?;
        for file in &self.checkpoints {
            options.checkpoints.push(saved::checkpoint(file)?);
        }
        options.every_signature = self.every_signature;
        options.strict = self.strict;
        options.period = Period {
            since: self.since,
            until: self.until,
        };
        options.expected = self.expect;
        options.approvers = self.approvers.as_deref().map(Approvers::read).transpose()?;
        let file = file.unwrap_or_else(|| home.default_log());
        Ok((home, file, options))
    }
}
