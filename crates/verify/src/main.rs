//! `mcp-receipt-verify`: the verdict of `mcp-receipt verify`, from as little code as can give it.
//! It reads the files that it is given, and writes nothing but its report.

#![forbid(unsafe_code)]

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use lexopt::{Arg, ValueExt};
use mcp_receipt_core::{
    Checkpoint, Files, Peers, ReadError, ReadOptions, Report, Trust, Verifier, verify_set,
};
use mcp_receipt_text::{
    report_json,
    saved::{self, Excerpt},
    visible, visible_json,
};
use mcp_receipt_verify::{
    report_text::{self, Asked},
    style, time,
};
use serde_json::json;

const HELP: &str = "\
Checks that logs, bundles or proofs are intact, who signed them, and what code served the calls.

Usage: mcp-receipt-verify FILE... --signer VKEY|FILE [OPTIONS]

  --signer VKEY|FILE    Trust this key, or the keys in this file; may be repeated
  --checkpoint FILE     A checkpoint that was saved earlier; may be repeated
  --witness VKEY|FILE   This witness must have cosigned; may be repeated
  --since TIME          From this date, time or age
  --until TIME          Up to this time; a date takes in that whole day
  --expect DIGEST...    No other code may have served a call
  --strict              Every call must have run what was approved beforehand, with no gap
  --every-signature     Check each entry's signature, not only those that vouch for the rest
  --json                Print one JSON object a file

It exits as `mcp-receipt verify` does, and with 0 only if all is well. It has no home folder,
so it trusts no key but those that you give.
";

/// The exit code for bad usage.
const TROUBLE: u8 = 2;

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("{0}; see --help")]
    Usage(#[from] lexopt::Error),
    #[error(transparent)]
    Saved(#[from] saved::Error),
    #[error("can't write the output: {0}")]
    Output(#[from] io::Error),
}

struct Question {
    files: Vec<PathBuf>,
    trust: Trust,
    checkpoints: Vec<Checkpoint>,
    options: ReadOptions,
    is_strict: bool,
    json: bool,
}

fn main() -> ExitCode {
    let answered = Question::from_arguments().and_then(|question| match question {
        Some(question) => question.answer(),
        None => print(HELP).map(|()| 0),
    });
    ExitCode::from(answered.unwrap_or_else(|failure| {
        warn(&failure.to_string());
        TROUBLE
    }))
}

impl Question {
    /// None if help is asked for.
    fn from_arguments() -> Result<Option<Self>, Failure> {
        let mut files = Vec::new();
        let mut signers = Vec::new();
        let mut checkpoints = Vec::new();
        let mut options = ReadOptions::default();
        let mut is_strict = false;
        let mut json = false;
        let mut parser = lexopt::Parser::from_env();
        while let Some(argument) = parser.next()? {
            match argument {
                Arg::Value(file) => files.push(file.into()),
                Arg::Long("signer") => {
                    signers.extend(saved::keys_or_files(&[parser.value()?.string()?])?)
                }
                Arg::Long("witness") => options
                    .witnesses
                    .extend(saved::keys_or_files(&[parser.value()?.string()?])?),
                Arg::Long("checkpoint") => {
                    checkpoints.push(saved::checkpoint(parser.value()?.as_ref())?)
                }
                Arg::Long("since") => {
                    options.period.since = Some(parser.value()?.parse_with(time::parse_start)?)
                }
                Arg::Long("until") => {
                    options.period.until = Some(parser.value()?.parse_with(time::parse_end)?)
                }
                Arg::Long("expect") => {
                    for digest in parser.values()? {
                        options.expected.push(digest.parse()?);
                    }
                }
                Arg::Long("every-signature") => options.every_signature = true,
                Arg::Long("strict") => is_strict = true,
                Arg::Long("json") => json = true,
                Arg::Long("help") | Arg::Short('h') => return Ok(None),
                other => return Err(other.unexpected().into()),
            }
        }
        if files.is_empty() {
            return Err(lexopt::Error::from("name a log, a bundle or a proof").into());
        }
        time::check_order(options.period).map_err(lexopt::Error::from)?;
        let trust = if signers.is_empty() {
            Trust::Known(signers)
        } else {
            Trust::Only(signers)
        };
        Ok(Some(Self {
            files,
            trust,
            checkpoints,
            options,
            is_strict,
            json,
        }))
    }

    /// Prints the reports, and returns the exit code.
    fn answer(&self) -> Result<u8, Failure> {
        let set = verify_set(self, &self.checkpoints);
        let mut separator = "";
        for (file, report) in self.files.iter().zip(&set.reports) {
            let fields = match report {
                Ok(report) if self.json => report_json(file, report),
                Ok(report) => {
                    print(std::mem::replace(&mut separator, "\n"))?;
                    print(&style::strip(&report_text::of(file, report, self.asked())))?;
                    continue;
                }
                Err(error) => {
                    let why = format!("can't use {}: {error}", file.display());
                    warn(&why);
                    json!({"file": file.to_string_lossy(), "error": why})
                }
            };
            if self.json {
                print(&format!("{}\n", visible_json(&fields.to_string())))?;
            }
        }
        Ok(set.exit_code())
    }

    fn asked(&self) -> Asked {
        Asked {
            has_signers: matches!(self.trust, Trust::Only(_)),
            has_expected: !self.options.expected.is_empty(),
            every_signature: self.options.every_signature,
            has_retired_key: false,
        }
    }
}

impl Files for Question {
    type Error = ReadError;

    fn count(&self) -> usize {
        self.files.len()
    }

    fn are_a_fleet(&self) -> bool {
        false
    }

    fn origin(&self, file: usize) -> Option<String> {
        let verifier = Verifier::new(&self.trust, &ReadOptions::default());
        // A pipe can be read only once.
        let path = Some(&self.files[file]).filter(|path| path.is_file())?;
        verify(path, &verifier).ok()?.origin
    }

    fn check_rereadable(&self, file: usize) -> Result<(), ReadError> {
        if self.files[file].is_file() {
            Ok(())
        } else {
            Err(ReadError::Pipe)
        }
    }

    fn verify(&self, file: usize, peers: &Peers) -> Result<Report, ReadError> {
        let mut verifier = Verifier::new(&self.trust, &self.options).among(peers);
        if self.is_strict {
            verifier = verifier.strict();
        }
        verify(&self.files[file], &verifier)
    }
}

fn verify(path: &Path, verifier: &Verifier<'_>) -> Result<Report, ReadError> {
    match saved::excerpt(path) {
        Some(Excerpt::Bundle) => verifier.bundle(File::open(path)?, None),
        Some(Excerpt::Proof(text)) => verifier.proof(&text, |_| {}),
        None => verifier.log(File::open(path)?, |_| {}),
    }
}

/// A closed pipe must not hide the verdict.
fn print(text: &str) -> Result<(), Failure> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn warn(message: &str) {
    // There is nowhere left to report a failure of stderr.
    let _ = writeln!(io::stderr(), "mcp-receipt-verify: {}", visible(message));
}
