//! Verifies several logs, and holds them against each other.

use std::collections::HashMap;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use mcp_receipt_core::{Checkpoint, Form, Report};
use mcp_receipt_host::{Error, Home, Source, VerifyOptions};

use super::sources::{Sources, go_on, graver};
use crate::{output::Failure, render::report_text::Predecessor};

/// The bar moves by this much at a time, so a short log shows none.
const PROGRESS_STEP_BYTES: u64 = 8 << 20;

pub(super) struct Checked {
    pub(super) log: Source,
    pub(super) options: VerifyOptions,
    pub(super) report: Result<Report, Error>,
    pub(super) predecessor: Predecessor,
}

/// In the order of `sources`.
pub(super) fn check(
    home: &Home,
    sources: &Sources,
    options_for: impl Fn(&Source) -> VerifyOptions + Sync,
) -> Result<Vec<Checked>, Failure> {
    let check = |log: &Source| {
        let options = options_for(log);
        // Several bars at once would garble each other.
        let report = if sources.logs.len() > 1 || log.is_stored() {
            home.verify(log, &options, |_| {})
        } else {
            verify_with_progress(home, log, &options)
        };
        Checked { log: log.clone(), options, report, predecessor: Predecessor::Missing }
    };
    let mut all = Vec::new();
    sources.each(check, |_, checked| {
        all.push(checked);
        Ok(0)
    })?;
    check_copies(home, &mut all);
    (0..all.len()).for_each(|at| check_succession(home, &mut all, at));
    Ok(all)
}

/// Hands each report to `take`, which gives an exit code. Returns the gravest.
pub(super) fn each(
    home: &Home,
    sources: &Sources,
    options: &VerifyOptions,
    mut take: impl FnMut(&Source, Result<Report, Error>) -> Result<u8, Failure>,
) -> Result<u8, Failure> {
    let mut all = check(home, sources, |_| options.clone())?.into_iter();
    all.try_fold(sources.code, |code, one| Ok(graver(code, go_on(take(&one.log, one.report))?)))
}

/// Holds each log against the last checkpoints of its shorter copies, which exposes a fork.
fn check_copies(home: &Home, all: &mut [Checked]) {
    let mut notes = HashMap::<String, Vec<Checkpoint>>::new();
    for note in all.iter().filter_map(|one| one.report.as_ref().ok()?.checkpoint.as_ref()) {
        notes.entry(note.origin().to_owned()).or_default().push(note.clone());
    }
    for one in all {
        let Ok(report @ Report { form: Form::Log, problem: None, .. }) = &one.report else {
            continue;
        };
        let copies = report.origin.as_ref().and_then(|origin| notes.get(origin));
        let mut options = one.options.clone();
        let bears_on_it = |note: &&Checkpoint| {
            report.checkpoint.as_ref() != Some(note)
                && note.size() <= report.size
                && is_own(note, report)
        };
        options.checkpoints.extend(copies.into_iter().flatten().filter(bears_on_it).cloned());
        if options.checkpoints.len() > one.options.checkpoints.len() {
            let again = home.verify(&one.log, &options, |_| {});
            // A copy that agrees vouches for nothing, since it may have come by the same route.
            if !again.as_ref().is_ok_and(agrees) {
                (one.report, one.options) = (again, options);
            }
        }
    }
}

/// Holds the log that the one at `at` succeeds against the checkpoint which that one names.
fn check_succession(home: &Home, all: &mut [Checked], at: usize) {
    let Ok(Report { follows: Some(note), trusted, .. }) = &all[at].report else { return };
    let (note, is_trusted, mut found) = (note.clone(), *trusted, Predecessor::Missing);
    for earlier in all.iter_mut() {
        let Ok(report) = &earlier.report else { continue };
        if report.origin.as_deref() != Some(note.origin()) {
            continue;
        }
        // A part of a log proves no cut.
        let can_tell = (is_trusted || is_own(&note, report))
            && (report.form == Form::Log || report.size >= note.size());
        if can_tell {
            earlier.options.checkpoints.push(note.clone());
            earlier.report = verify_with_progress(home, &earlier.log, &earlier.options);
        }
        found = found.max(match can_tell && earlier.report.as_ref().is_ok_and(agrees) {
            true => Predecessor::Confirmed,
            false => Predecessor::Unconfirmed,
        });
    }
    all[at].predecessor = found;
}

/// A stranger's log must not be able to make a good one look cut or forked.
fn is_own(note: &Checkpoint, report: &Report) -> bool {
    report.keys.iter().any(|key| note.is_signed_by(key))
}

fn agrees(report: &Report) -> bool {
    report.problem.is_none()
}

pub(super) fn verify_with_progress(
    home: &Home,
    log: &Source,
    options: &VerifyOptions,
) -> Result<Report, Error> {
    // It draws only if stderr is a terminal.
    let bar = ProgressBar::new(log.metadata().map_or(0, |metadata| metadata.len()))
        .with_finish(ProgressFinish::AndClear);
    bar.set_style(
        ProgressStyle::with_template("verifying {wide_bar} {bytes}/{total_bytes}")
            .unwrap_or_else(|_| bar.style()),
    );
    let mut shown = 0;
    home.verify(log, options, |offset| {
        if offset.abs_diff(shown) >= PROGRESS_STEP_BYTES {
            bar.set_position(offset);
            shown = offset;
        }
    })
}
