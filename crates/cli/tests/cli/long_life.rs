//! What a log meets in years of use: a suspended writer, a wrong clock, and thousands of starts.

use std::fs::{self, File};

use mcp_receipt_core::{Hash, body::Surface};
use serde_json::json;

use crate::{scribe::Scribe, support::*};

#[test]
fn a_writer_that_keeps_the_lock_is_named_and_calls_go_on_once_it_lets_go() {
    let user = User::new();
    let mut proxy = user.wrap_puppet();
    assert!(proxy.ask(call(1, "a", json!({})))["result"].is_object());
    let lock = File::open(user.path("home/log.cbor.lock")).unwrap();
    lock.lock().unwrap();

    let holder = if cfg!(target_os = "linux") {
        format!("locked by process {}", std::process::id())
    } else {
        "locked by another process".to_owned()
    };
    proxy.send(call(2, "a", json!({})));
    let status = user.run(&["status"]);
    assert!(
        status.code == 2 && status.out.contains(&holder),
        "{}",
        status.out
    );
    for refusal in [proxy.receive(), proxy.ask(call(3, "a", json!({})))] {
        assert!(refusal["error"].to_string().contains(&holder), "{refusal}");
    }
    drop(lock);
    assert!(proxy.ask(call(4, "a", json!({})))["result"].is_object());
    assert!(proxy.finish().success());
    assert_eq!((user.verify(&[]).0, user.entries("call").len()), (0, 2));
}

#[test]
fn one_wrong_clock_is_reported_and_moves_no_end_of_a_log_or_a_bundle() {
    let march = |wrong_day: Option<u64>| {
        let mut log = Scribe::new();
        log.session(1, &[]);
        for day in 2..=20 {
            let is_wrong = day == 5 || day == 17;
            log.day(wrong_day.filter(|_| is_wrong).unwrap_or(day))
                .call("a");
        }
        log.hand_over()
    };
    let period = ["--since=2026-03-10", "--until=2026-03-12"];
    let ends = |user: &User| {
        user.ok(&[&["bundle", "log", "--out", "b"], &period[..]].concat());
        let (code, bundle) = user.verify(&[&["b"], &period[..]].concat());
        assert_eq!((code, &bundle["served"][0]["calls"]), (0, &json!(3)));
        let status = user.ok(&["status", "--log", "log"]);
        assert!(
            status.contains("the last entry is from 2026-03-20"),
            "{status}"
        );
        bundle["entries"].as_u64().unwrap()
    };
    let right = ends(&march(None));
    for wrong_day in [1, 4000] {
        let user = march(Some(wrong_day));
        assert_eq!(ends(&user), right);
        assert!(user.ok(&["verify", "log"]).contains("a clock was wrong"));
        assert!(
            user.ok(&["status", "--log", "log"])
                .contains("a clock was wrong")
        );
        assert_eq!(user.verify(&["log", "--until=2026-04-01"]).0, 3);
    }
}

/// Twenty starts a day for so many days, each with a listing of 50 tools, and a new release on day 5.
fn starts(days: u64) -> Scribe {
    let mut log = Scribe::new();
    let items = Vec::from_iter((0..50).map(|n| (format!("tool:{n}"), Hash([n; 32]))));
    for day in 2..=days {
        for _ in 0..20 {
            let session = log
                .day(day)
                .session(1 + u8::from(day >= 5), &[])
                .template
                .session;
            log.push(&Surface {
                session,
                list: Some("tools/list".into()),
                page: Some(0),
                last: true,
                items: items.clone(),
                ..Surface::default()
            });
            log.call("0");
        }
    }
    log
}

#[test]
fn a_bundle_leaves_out_the_sessions_that_say_nothing_new_and_no_other() {
    let user = starts(30).hand_over();
    let since = "--since=2026-03-30";
    assert_eq!(user.run(&["bundle", "log", "--out=b", since]).err, "");
    let bundle = fs::read(user.path("b")).unwrap();
    assert!(bundle.len() * 10 < fs::read(user.path("log")).unwrap().len());
    let [(of_log, log), (of_bundle, part)] = ["log", "b"].map(|file| user.verify(&[file, since]));
    assert_eq!((of_log, of_bundle, &part["served"]), (3, 3, &log["served"]));
    assert_eq!(part["drift"][0]["seq"], log["drift"][0]["seq"]);

    // An item's sort is its second byte. The first session is news, and here claims to be a repeat.
    let session = bundle
        .windows(8)
        .position(|kind| kind == b"gsession")
        .unwrap();
    let item = bundle[..session]
        .windows(2)
        .rposition(|head| head == [0x82, 1])
        .unwrap();
    let mut forged = bundle;
    forged[item + 1] = 4;
    user.write("b", forged);
    let (code, report) = user.verify(&["b", since]);
    assert!(
        code == 1
            && report["problem"]
                .to_string()
                .contains("leaves out earlier entries")
    );
}

#[test]
fn a_bundle_from_a_checkpoint_of_the_first_release_says_why_it_is_not_small() {
    let mut log = starts(10);
    log.checkpoint_without_news().day(12).call("0");
    let user = log.hand_over();
    let made = user.run(&["bundle", "log", "--out=b", "--since=2026-03-11"]);
    assert!(
        made.code == 0 && made.err.contains("it can't be small"),
        "{}",
        made.err
    );
}
