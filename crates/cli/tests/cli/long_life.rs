//! What a log meets in years of use: a suspended writer, and a wrong clock.

use std::fs::File;

use serde_json::json;

use crate::{scribe::Scribe, support::*};

#[test]
fn a_writer_that_keeps_the_lock_is_named_and_calls_go_on_once_it_lets_go() {
    let user = User::new();
    let mut proxy = user.wrap_puppet();
    assert!(proxy.ask(call(1, "a", json!({})))["result"].is_object());
    let lock = File::open(user.path("home/log.cbor.lock")).unwrap();
    lock.lock().unwrap();

    let holder = format!("locked by process {}", std::process::id());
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
