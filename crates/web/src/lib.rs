//! The verifier in a web page. It reads the files that were dropped there, and answers with the
//! working paper. Every rule is `core`'s, and every word the command line's.

mod browser;
mod request;

use std::io;

use mcp_receipt_core::{
    Files, Peers, ReadError, ReadOptions, Report, VerifiedEntry, Verifier, verify_set,
};
use mcp_receipt_render::html::{self, Chapter, Fingerprint};
use mcp_receipt_text::{saved::Excerpt, visible};
use request::{Form, Mistake, Request};
use serde_json::{Value, json};

/// The exit code for bad usage.
const TROUBLE: u8 = 2;

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Mistake(#[from] Mistake),
    #[error("can't use {0}: {1}")]
    File(String, ReadError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Answers with a JSON object: the `exit_code` of `mcp-receipt verify`, and the `paper` or an `error`.
#[allow(unsafe_code, reason = "the page calls it by this name")]
#[unsafe(no_mangle)]
pub extern "C" fn run() {
    let failed =
        |failure: Failure| json!({"exit_code": TROUBLE, "error": visible(&failure.to_string())});
    browser::answer(answer().unwrap_or_else(failed).to_string().as_bytes());
}

fn answer() -> Result<Value, Failure> {
    let form: Form = serde_json::from_reader(browser::open(0)).map_err(io::Error::from)?;
    let request = form.into_request()?;
    let set = verify_set(&request, request.checkpoint.as_slice());
    let exit_code = set.exit_code();
    let unusable = |file: usize| {
        let name = request.files[file].display().to_string();
        move |error| Failure::File(name, error)
    };
    let reports = set.reports.into_iter().enumerate();
    let reports = reports.map(|(file, report)| report.map_err(unusable(file)));
    let reports = reports.collect::<Result<Vec<_>, _>>()?;
    let mut chapters = Vec::new();
    for (file, report) in reports.iter().enumerate() {
        chapters.push(request.chapter(file, report).map_err(unusable(file))?);
    }
    // They are dropped in any order.
    chapters.sort_by_key(|chapter| chapter.report.times.map(|(_, last)| last));
    Ok(json!({"exit_code": exit_code, "paper": html::page(&request.question, &chapters)?}))
}

impl Request {
    fn chapter<'a>(&'a self, file: usize, report: &'a Report) -> Result<Chapter<'a>, ReadError> {
        let mut chapter = Chapter::new(&self.files[file], report, self.question.asked());
        let mut add = |entry: &VerifiedEntry<'_>| chapter.add(entry);
        let alone = Verifier::new(&self.trust, &ReadOptions::default());
        // A browser refuses to read a file that has changed, so these are the entries that were verified.
        match Excerpt::of(open(file)) {
            Some(Excerpt::Bundle) => {
                _ = alone.bundle(open(file), Some(&mut |entry, _| add(entry)))?
            }
            Some(Excerpt::Proof(text)) => _ = alone.proof(&text, add)?,
            None => _ = report.reread(open(file), 1, add)?,
        }
        chapter.fingerprint = Some(Fingerprint::of(open(file))?);
        Ok(chapter)
    }
}

impl Files for Request {
    type Error = ReadError;

    fn count(&self) -> usize {
        self.files.len()
    }

    fn are_a_fleet(&self) -> bool {
        false
    }

    fn origin(&self, file: usize) -> Option<String> {
        verify(file, &Verifier::new(&self.trust, &ReadOptions::default()))
            .ok()?
            .origin
    }

    fn verify(&self, file: usize, peers: &Peers) -> Result<Report, ReadError> {
        let mut verifier = Verifier::new(&self.trust, &self.options).among(peers);
        if self.question.is_strict {
            verifier = verifier.strict();
        }
        verify(file, &verifier)
    }
}

fn verify(file: usize, verifier: &Verifier<'_>) -> Result<Report, ReadError> {
    match Excerpt::of(open(file)) {
        Some(Excerpt::Bundle) => verifier.bundle(open(file), None),
        Some(Excerpt::Proof(text)) => verifier.proof(&text, |_| {}),
        None => verifier.log(open(file), |_| {}),
    }
}

fn open(file: usize) -> io::BufReader<browser::File> {
    browser::open(file + 1)
}
