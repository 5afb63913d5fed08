//! Which code served calls when: in a log, in a bundle of it, and along a succession.

use mcp_receipt_core::body::Call;
use serde_json::{Value, json};

use crate::{
    scribe::{Scribe, code},
    support::*,
};

/// Version 1 from the 1st; 2 from the 4th, approved on the 6th; 3 from the 12th.
fn march() -> User {
    let mut log = Scribe::new();
    log.session(1, &[]).call("a").day(3).call("a");
    log.day(4)
        .session(2, &[])
        .call("a")
        .call("a")
        .day(6)
        .approve()
        .day(8)
        .call("a");
    log.day(12)
        .session(3, &[])
        .call("a")
        .day(14)
        .call("a")
        .hand_over()
}

fn days(since: u8, until: u8) -> [String; 2] {
    [
        format!("--since=2026-03-{since:02}"),
        format!("--until=2026-03-{until:02}"),
    ]
}

/// The exit code, and each row as "version standing calls".
fn served(
    user: &User,
    file: &str,
    [since, until]: &[String; 2],
    more: &[&str],
) -> (i32, Vec<String>) {
    let (exit, report) = user.verify(&[&[file, since, until], more].concat());
    let row = |row: &Value| {
        let version = (1..4).find(|version| row["digest"] == json!(code(*version).digest()));
        format!(
            "{} {} {}",
            version.unwrap_or(0),
            row["standing"].as_str().unwrap(),
            row["calls"]
        )
    };
    (
        exit,
        report["served"]
            .as_array()
            .into_iter()
            .flatten()
            .map(row)
            .collect(),
    )
}

#[test]
fn a_log_and_a_range_of_it_give_the_same_table_for_every_period() {
    let user = march();
    let rows = [
        "1 approved-afterwards 1",
        "2 approved-afterwards 2",
        "2 approved-beforehand 1",
    ];
    assert_eq!(
        served(&user, "log", &days(3, 9), &[]),
        (0, rows.map(str::to_owned).into())
    );
    assert_eq!(
        served(&user, "log", &days(13, 20), &[]),
        (3, vec!["3 unapproved 1".to_owned()])
    );
    assert_eq!(served(&user, "log", &days(9, 11), &[]), (0, vec![]));
    for since in [1, 2, 4, 7, 9, 13, 14] {
        for until in [1, 3, 5, 9, 12, 25]
            .into_iter()
            .filter(|until| *until >= since)
        {
            let period = days(since, until);
            user.ok(&["bundle", "log", &period[0], &period[1], "--out", "b"]);
            assert_eq!(
                served(&user, "b", &period, &[]),
                served(&user, "log", &period, &[]),
                "{period:?}"
            );
            assert_eq!(user.verify(&["b"]).1["warning_count"], 0, "{period:?}");
        }
    }
    assert_eq!(
        user.run(&["verify", "log", &days(9, 3)[0], &days(9, 3)[1]])
            .code,
        2
    );
}

#[test]
fn expected_digests_pass_and_any_other_exits_3() {
    let user = march();
    let [one, two] = [1, 2].map(|version| code(version).digest().to_string());
    assert_eq!(
        served(&user, "log", &days(3, 9), &["--expect", &one, &two]).0,
        0
    );
    assert_eq!(served(&user, "log", &days(5, 9), &["--expect", &two]).0, 0);
    let ran = user.run(&["verify", "log", "--until=2026-03-09", "--expect", &two]);
    assert!(
        ran.code == 3 && ran.out.contains(&format!("{one}  files 1, NOT EXPECTED")),
        "{}",
        ran.out
    );
}

#[test]
fn a_baseline_and_code_that_the_log_does_not_define_are_named_so() {
    let mut log = Scribe::new();
    log.session(1, &[]).call("a").day(2);
    log.push(&Call {
        session: 99,
        server: code(2).digest(),
        ..log.template.clone()
    });
    log.push(&Call {
        server: code(3).digest(),
        ..log.template.clone()
    });
    let rows = ["2 unknown-code 1", "1 baseline 1", "3 unknown-code 1"];
    assert_eq!(served(&log.hand_over(), "log", &days(1, 9), &[]).1, rows);

    let user = User::new();
    user.session(&["a"]);
    assert!(user.ok(&["approve", "puppet"]).contains("its first code"));
    assert!(user.ok(&["approve", "puppet"]).contains("Nothing"));
    user.session(&["a"]);
    let served = user.verify(&[]).1["served"].take();
    assert_eq!(
        [&served[0]["standing"], &served[1]["standing"]],
        ["approved-afterwards", "approved-beforehand"]
    );
}

#[test]
fn part_of_a_log_does_not_answer_for_a_period_that_it_lacks() {
    let user = march();
    user.ok(&[
        "bundle",
        "log",
        "--since=2026-03-06",
        "--until=2026-03-09",
        "--out",
        "range",
    ]);
    user.ok(&["bundle", "log", "--tool", "a", "--out", "selection"]);
    user.ok(&["prove", "log", "--entry", "3", "--out", "proof"]);
    for (file, [since, until]) in [
        ("range", days(3, 9)),
        ("range", days(6, 12)),
        ("selection", days(6, 9)),
        ("proof", days(1, 2)),
    ] {
        let ran = user.run(&["verify", file, &since, &until]);
        assert!(
            ran.code == 2 && ran.err.contains("doesn't hold all the entries"),
            "{file} {since}"
        );
        for command in [&["replay"][..], &["export", "--format=csv"]] {
            assert_eq!(
                user.run(&[command, &[file, &since, &until]].concat()).code,
                2
            );
        }
    }
    for file in ["selection", "proof"] {
        assert_eq!(
            user.run(&["verify", file, "--expect", &code(1).digest().to_string()])
                .code,
            2
        );
    }
    user.ok(&["bundle", "log", "--out", "all"]);
    assert_eq!(
        served(&user, "all", &days(15, 20), &[]).0,
        2,
        "last month's bundle says nothing of this month"
    );
    for file in ["log", "all"] {
        assert!(
            user.run(&["verify", file, "--until=2026-03-20"])
                .out
                .contains("BEFORE THE PERIOD DOES")
        );
    }
    let ran = user.run(&["verify", "selection"]);
    assert!(
        ran.code == 0
            && ran.out.contains("(a selection from a log)")
            && ran.out.contains("Drift    not evaluated")
    );
    assert_eq!(user.run(&["drift", "selection"]).code, 2);
}

#[test]
fn a_range_takes_in_a_clock_that_steps_back_and_calls_that_straddle_its_ends() {
    let mut log = Scribe::new();
    let early = log.session(1, &[]).open_call("early");
    log.day(2)
        .call("outside")
        .day(5)
        .answer(early, &[])
        .day(20)
        .call("between")
        .day(6);
    let late = log.open_call("late");
    let user = log
        .day(21)
        .call("boundary")
        .call("outside")
        .day(22)
        .answer(late, &[])
        .hand_over();
    user.ok(&[
        "bundle",
        "log",
        "--since=2026-03-04",
        "--until=2026-03-09",
        "--out",
        "b",
    ]);
    let results = user.ok(&["show", "b", "--outcome", "ok", "--json"]);
    let name = |line| serde_json::from_str::<Value>(line).unwrap()["name"].take();
    assert_eq!(
        results.lines().map(name).collect::<Vec<_>>(),
        ["early", "between", "boundary", "late"]
    );
    assert_eq!(served(&user, "b", &days(4, 9), &[]).1, ["1 baseline 1"]);
}

#[test]
fn the_owners_bundle_holds_a_period_in_which_nothing_happened() {
    let user = User::new();
    user.session(&["a"]);
    let period = ["since", "until"].map(|flag| format!("--{flag}={}", jiff::Timestamp::now()));
    user.ok(&["bundle", &period[0], &period[1], "--out", "b"]);
    let (code, report) = user.verify(&["b", &period[0], &period[1]]);
    assert_eq!(
        (code, &report["served"], &report["ends_early"]),
        (0, &json!([]), &Value::Null)
    );
}

#[test]
fn logs_are_checked_along_their_succession() {
    let user = User::new();
    user.session(&["a"]);
    user.write("cut", std::fs::read(user.log()).unwrap());
    user.session(&["b"]);
    std::fs::rename(user.log(), user.path("old")).unwrap();
    user.ok(&["recover"]);
    let link = |more: &[&str]| {
        let ran = user.run(&[&["verify", "--json", "home/log.cbor"], more].concat());
        let first: Value = serde_json::from_str(ran.out.lines().next().unwrap()).unwrap();
        (
            ran.code,
            first["follows"]["predecessor"].as_str().unwrap().to_owned(),
        )
    };
    assert_eq!(link(&["old"]), (0, "confirmed".to_owned()));
    assert_eq!(link(&[]), (0, "missing".to_owned()));
    assert!(user.ok(&["verify"]).contains("MISSING"));
    assert_eq!(user.verify(&["cut"]).0, 0);
    assert_eq!(link(&["cut"]), (1, "unconfirmed".to_owned()));
    assert!(
        user.run(&["verify", "cut", "home/log.cbor"])
            .out
            .contains("the log was cut")
    );
}
