//! The rules for releases that need a history of their own, and those for signed approvals.

use std::sync::Arc;

use super::*;
use crate::{
    Approvers, Period, Statement,
    body::{Release, Step},
};

/// Its signature of a statement is that statement's digest.
#[derive(Debug)]
struct Ana;

impl Approvers for Ana {
    fn signer(&self, statement: &str, signature: &str, _: u64) -> Option<String> {
        (signature == Hash::of(statement.as_bytes()).to_string()).then(|| "ana".to_owned())
    }
}

fn code(number: u8) -> Hash {
    Hash([number; 32])
}

/// Code 1 with the tool `a` is its baseline.
fn under_ana() -> Log {
    let mut log = Log::default();
    log.drift.require(Arc::new(Ana));
    log.start(1).tools(&["tool:a"]);
    log
}

fn signed(number: u8, tools: &[&str]) -> Release {
    let mut statement = Statement::default();
    statement.servers.insert(code(number));
    let meaning = Definition::meaning_of_json("{}");
    statement.items = tools
        .iter()
        .map(|tool| (tool.to_string(), meaning))
        .collect();
    entry_of(&statement, number)
}

fn entry_of(statement: &Statement, number: u8) -> Release {
    let text = statement.to_string();
    let mut release = Release::new("s", code(number), Step::Signed);
    release.signature = Some(Hash::of(text.as_bytes()).to_string());
    release.statement = Some(text);
    release
}

impl Log {
    fn release(&mut self, release: Release) -> &mut Self {
        self.add(&Record::Release(Box::new(release))).unwrap();
        self
    }

    fn step(&mut self, number: u8, step: Step) -> &mut Self {
        self.release(Release::new("s", code(number), step))
    }

    fn is_clear(&self) -> bool {
        let served = self.drift.served();
        let bears = |finding: &Finding| self.drift.bears_on(finding, Period::default(), &served);
        !self
            .drift
            .findings()
            .iter()
            .any(|own| !own.approved && bears(own))
    }
}

#[test]
fn a_signature_accepts_code_and_tools_before_they_are_seen_or_after() {
    let tools = ["tool:b"];
    assert!(
        under_ana()
            .release(signed(2, &tools))
            .start(2)
            .tools(&tools)
            .is_clear()
    );
    let mut log = under_ana();
    assert!(log.start(2).tools(&tools).has_changed("tool:b"));
    assert!(log.release(signed(2, &tools)).is_clear() && !log.has_changed("tool:b"));
}

#[test]
fn a_signature_accepts_no_tool_and_no_absence_that_it_does_not_state() {
    for shown in [&["tool:a", "tool:b"][..], &["tool:a={\"x\":1}"], &[]] {
        assert!(
            !under_ana()
                .release(signed(2, &["tool:a"]))
                .start(2)
                .tools(shown)
                .is_clear()
        );
        assert!(
            !under_ana()
                .start(2)
                .tools(shown)
                .release(signed(2, &["tool:a"]))
                .is_clear()
        );
    }
}

#[test]
fn under_approvers_the_logs_key_accepts_no_code() {
    let mut derived = Release::new("s", code(2), Step::Derived);
    derived.from = Some(code(3));
    let mut moved = signed(3, &[]);
    moved.server = code(2);
    let mut forged = signed(2, &[]);
    forged.signature = signed(3, &[]).signature;
    for release in [
        Release::new("s", code(2), Step::Approved),
        derived,
        moved,
        forged,
    ] {
        let mut log = under_ana();
        log.release(signed(3, &[]))
            .release(release)
            .start(2)
            .approve();
        assert!(!log.is_clear());
        assert!(!log.successor().start(2).is_clear());
    }
}

#[test]
fn under_approvers_the_logs_key_accepts_no_definition() {
    let changed = r#"{"x":1}"#;
    let mut unlisted = Release::new("s", code(1), Step::Approved);
    unlisted.unlisted = true;
    let mut log = under_ana();
    log.release(signed(1, &["tool:a"]))
        .release(unlisted)
        .vary("tool:a", changed, "/x");
    assert!(
        !log.start(1)
            .tools(&[&format!("tool:a={changed}")])
            .approve()
            .is_clear()
    );
}

#[test]
fn under_approvers_a_stated_baseline_is_none() {
    let baseline = Baseline {
        name: "s".into(),
        server: code(2),
        ..Baseline::default()
    };
    let mut log = Log::default();
    log.drift.require(Arc::new(Ana));
    log.add(&Record::Baseline(Box::new(baseline.into())))
        .unwrap();
    assert!(!log.start(2).is_clear());
    assert!(log.release(signed(2, &[])).is_clear());
    assert!(!log.tools(&["tool:a"]).is_clear());
}

#[test]
fn a_signature_outlasts_its_log_and_undoes_no_rejection() {
    let mut log = under_ana();
    assert!(log.release(signed(2, &[])).successor().start(2).is_clear());
    log.step(2, Step::Rejected).release(signed(2, &[]));
    assert!(log.drift.rejects(&code(2)));
    assert!(log.step(2, Step::Approved).drift.approves(&code(2)));
}

#[test]
fn without_approvers_a_signature_accepts_nothing() {
    assert!(
        !Log::default()
            .start(1)
            .start(2)
            .release(signed(2, &[]))
            .is_clear()
    );
}

#[test]
fn rejected_code_counts_if_a_process_that_loaded_it_served_under_another_digest() {
    let mut log = Log::default();
    log.start(1).start(2).step(2, Step::Rejected);
    assert!(log.is_clear());
    log.call(log.session, code(1)).unwrap();
    assert!(!log.is_clear());
}

#[test]
fn a_successor_gives_no_new_baseline_to_a_server_whose_code_was_all_rejected() {
    let mut log = Log::default();
    log.start(1).step(1, Step::Rejected);
    assert!(!log.successor().start(2).is_clear());
}

#[test]
fn a_signed_variance_goes_only_for_the_code_that_it_was_signed_with() {
    let pointers = vec!["/x".to_owned()];
    let mut statement = Statement::default();
    statement.servers.insert(code(2));
    statement.variances.push(Variance {
        item: "tool:a".into(),
        templates: Vec::from_iter(Variance::template(r#"{"x":1}"#, &pointers)),
        pointers,
        ..Variance::default()
    });
    let mut log = under_ana();
    log.release(entry_of(&statement, 2));
    assert!(log.start(2).tools(&[r#"tool:a={"x":2}"#]).is_clear());
    assert!(!log.start(1).tools(&[r#"tool:a={"x":3}"#]).is_clear());
}

#[test]
fn code_that_a_session_had_on_the_way_is_present_at_its_later_calls() {
    let mut log = Log::default();
    log.start(1);
    for number in [2, 3] {
        log.call(log.session, code(number)).unwrap();
    }
    for own in log
        .drift
        .servers
        .values_mut()
        .flat_map(|own| own.codes.values_mut())
    {
        own.presence.ran = None;
    }
    log.call(log.session, code(1)).unwrap();
    let mut codes = log.drift.servers["s"].codes.values();
    assert!(codes.all(|own| own.presence.ran.is_some()));
}
