//! Verifies all that a command's arguments stand for, with a progress bar.

use std::sync::atomic::{AtomicU64, Ordering};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use mcp_receipt_core::{Report, SetReport};
use mcp_receipt_host::{Error, Home, Source, VerifyOptions};

use super::sources::{Sources, go_on, graver};
use crate::output::Failure;

/// The bar moves by this much at a time, so a short log shows none.
const PROGRESS_STEP_BYTES: u64 = 8 << 20;

/// The reports are in the order of `sources`.
pub(super) fn check(home: &Home, sources: &Sources, options: &VerifyOptions) -> SetReport<Error> {
    let bar = match &sources.logs[..] {
        [log] if !log.is_stored() => Some(Progress::of(log)),
        // Several at once would garble each other.
        _ => None,
    };
    home.verify_set(&sources.logs, sources.is_fleet(), options, |offset| {
        if let Some(bar) = &bar {
            bar.show(offset);
        }
    })
}

/// Hands each report to `take`, which gives an exit code. Returns the gravest.
pub(super) fn each(
    home: &Home,
    sources: &Sources,
    options: &VerifyOptions,
    mut take: impl FnMut(&Source, Result<Report, Error>) -> Result<u8, Failure>,
) -> Result<u8, Failure> {
    let reports = check(home, sources, options).reports;
    let mut code = sources.code;
    for (log, report) in sources.logs.iter().zip(reports) {
        code = graver(code, go_on(take(log, report))?);
    }
    Ok(code)
}

pub(super) fn verify_with_progress(home: &Home, log: &Source) -> Result<Report, Error> {
    let bar = Progress::of(log);
    home.verify(log, &VerifyOptions::default(), |offset| bar.show(offset))
}

/// It draws only if stderr is a terminal.
struct Progress {
    bar: ProgressBar,
    shown: AtomicU64,
}

impl Progress {
    fn of(log: &Source) -> Self {
        let length = log.metadata().map_or(0, |metadata| metadata.len());
        let bar = ProgressBar::new(length).with_finish(ProgressFinish::AndClear);
        if let Ok(style) =
            ProgressStyle::with_template("verifying {wide_bar} {bytes}/{total_bytes}")
        {
            bar.set_style(style);
        }
        Self {
            bar,
            shown: AtomicU64::new(0),
        }
    }

    fn show(&self, offset: u64) {
        if offset.abs_diff(self.shown.load(Ordering::Relaxed)) >= PROGRESS_STEP_BYTES {
            self.bar.set_position(offset);
            self.shown.store(offset, Ordering::Relaxed);
        }
    }
}
