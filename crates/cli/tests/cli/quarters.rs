//! Several bundles of one log, read as one history.

use mcp_receipt_core::body::{Release, Step};
use serde_json::{Value, json};

use crate::{
    scribe::{Scribe, code},
    support::*,
};

const WHOLE: [&str; 2] = ["--since=2026-03-02", "--until=2026-03-19"];

fn march() -> Scribe {
    let mut log = Scribe::new();
    log.session(1, &[]).approve();
    for day in 2..=21 {
        log.day(day).call("a");
    }
    log
}

fn bundle(user: &User, name: &str, since: u8, until: u8) {
    let since = format!("--since=2026-03-{since:02}");
    let until = format!("--until=2026-03-{until:02}");
    user.ok(&["bundle", "log", &since, &until, "--out", name]);
}

fn together(user: &User, arguments: &[&str]) -> (i32, Vec<Value>) {
    let ran = user.run(&[&["verify", "--json"], arguments].concat());
    let reports = ran
        .out
        .lines()
        .map(|line| serde_json::from_str(line).unwrap());
    (ran.code, reports.collect())
}

#[test]
fn they_answer_for_a_period_that_only_both_hold_and_a_gap_in_it_is_named() {
    let user = march().hand_over();
    bundle(&user, "first", 2, 10);
    bundle(&user, "second", 11, 19);
    bundle(&user, "late", 15, 19);
    for files in [["first", "second"], ["second", "first"]] {
        let (exit, reports) = together(&user, &[&files[..], &WHOLE, &["--strict"]].concat());
        let calls: u64 = reports
            .iter()
            .map(|own| own["served"][0]["calls"].as_u64().unwrap())
            .sum();
        assert!(exit == 0 && calls >= 18, "{reports:?}");
    }
    assert!(
        user.ok(&["verify", "first", "second"])
            .contains("2 files of one history")
    );

    let with_gap = |more: &[&str]| together(&user, &[&["first", "late"], more].concat());
    assert_eq!(
        [
            with_gap(&[]).0,
            with_gap(&["--strict"]).0,
            with_gap(&WHOLE).0
        ],
        [0, 3, 3]
    );
    assert_eq!(
        with_gap(&["--strict", "--since=2026-03-16", "--until=2026-03-18"]).0,
        0
    );
    let late = &with_gap(&WHOLE).1[1];
    assert_eq!(
        (&late["gaps"][0]["kind"], &late["together"]["gaps"]),
        (&json!("between-ranges"), &json!(1))
    );
}

#[test]
fn an_end_that_none_of_them_has_gets_no_verdict() {
    let user = march().hand_over();
    bundle(&user, "first", 5, 10);
    bundle(&user, "second", 11, 15);
    for period in [
        &["--since=2026-03-03", "--until=2026-03-12"][..],
        &["--since=2026-03-06", "--until=2026-03-18"],
        &["--since=2026-03-06"],
        &["--until=2026-03-12"],
    ] {
        for files in [["first", "second"], ["first", "first"]] {
            assert_eq!(
                together(&user, &[&files, period].concat()).0,
                2,
                "{files:?} {period:?}"
            );
        }
    }
}

#[test]
fn an_earlier_range_under_a_later_checkpoint_does_not_make_a_short_copy_reach_further() {
    let mut log = march();
    let short = log.sealed().to_vec();
    let user = log.day(28).call("a").day(30).hand_over();
    user.write("short", short);
    bundle(&user, "first", 2, 10);
    let period = ["--since=2026-03-02", "--until=2026-03-29"];
    assert_eq!(
        together(&user, &[&["first", "short"][..], &period].concat()).0,
        3
    );
}

#[test]
fn a_decision_in_the_later_one_counts_for_the_earlier() {
    let mut log = march();
    let user = log.hand_over();
    bundle(&user, "first", 2, 19);
    log.day(22)
        .push(&Release::new("files", code(1).digest(), Step::Rejected));
    log.session(2, &[]).approve().day(24).call("a").day(28);
    user.write("log", log.sealed());
    bundle(&user, "second", 24, 25);
    assert_eq!(
        [user.verify(&["first"]).0, user.verify(&["second"]).0],
        [0, 0]
    );
    let (exit, reports) = together(&user, &["first", "second"]);
    assert_eq!(
        (exit, &reports[0]["served"][0]["standing"]),
        (3, &json!("rejected"))
    );
}

#[test]
fn a_bundle_serves_as_a_checkpoint_and_exposes_another_history() {
    let mut log = march();
    let user = log.call("b").hand_over();
    user.ok(&["bundle", "log", "--out", "first"]);
    assert_eq!(
        user.ok(&["checkpoint", "first"]),
        user.ok(&["checkpoint", "log"])
    );
    let mut other = march();
    other.call("c");
    for (mut history, exit) in [(log, 0), (other, 1)] {
        user.write("log", history.call("b").day(24).call("a").sealed());
        user.ok(&["bundle", "log", "--since=2026-03-24", "--out", "second"]);
        assert_eq!(user.verify(&["second", "--checkpoint", "first"]).0, exit);
    }
    let mut bytes = std::fs::read(user.path("first")).unwrap();
    bytes.pop();
    user.write("first", bytes);
    let ran = user.run(&["checkpoint", "first"]);
    assert!(ran.code == 2 && ran.err.contains("damaged"), "{}", ran.err);
}

#[test]
fn a_key_that_was_rotated_since_is_named_with_what_to_pass() {
    let user = User::new();
    user.session(&["a"]);
    user.ok(&["bundle", "--out", "first"]);
    let old = user.ok(&["key", "show"]);
    user.ok(&["key", "rotate"]);
    user.ok(&["bundle", "--out", "second"]);
    user.write("new.vkey", user.ok(&["key", "show"]));
    let advice = |said: String| {
        said.replace('\'', "")
            .contains(&format!("--signer {}", old.trim()))
    };

    let both = ["verify", "first", "second", "--signer", "new.vkey"];
    assert!(advice(user.run(&both).out) && advice(user.run(&["verify", "first"]).out));
    assert!(
        user.run(&["verify", "first", "--signer", "new.vkey"])
            .out
            .contains("rotated")
    );
    assert!(advice(user.run(&[&both[..], &["--since=1d"]].concat()).out));
    user.ok(&[&both[..], &["--signer", old.trim()]].concat());
}
