//! Well-signed logs and bundles that must not get exit code 0.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use mcp_receipt_core::{
    Hash, SecretKey, Signer,
    body::{Baseline, Call, Close, Cosignature, Session, Surface},
};
use serde_json::{Value, json};

use crate::{
    scribe::{IllTyped, Scribe, code},
    support::*,
};

/// Version 1 on the 2nd and the 5th, and version 2, which nobody approved, on the 9th.
fn three_sessions() -> User {
    let mut log = Scribe::new();
    log.day(2)
        .session(1, &[])
        .call("a")
        .day(5)
        .session(1, &[])
        .call("a");
    log.day(9).session(2, &[]).call("a").hand_over()
}

fn bundle(user: &User, name: &str, since: u8, until: u8) {
    let [since, until] = [("since", since), ("until", until)]
        .map(|(flag, day)| format!("--{flag}=2026-03-{day:02}"));
    user.ok(&["bundle", "log", &since, &until, "--out", name]);
}

#[test]
fn a_bundle_that_stops_before_the_end_of_the_period_is_refused() {
    let user = three_sessions();
    bundle(&user, "early", 1, 3);
    user.write("latest", user.ok(&["checkpoint", "log"]));
    for flags in [
        &["--since=2026-03-01", "--checkpoint=latest"][..],
        &["--since=2026-03-01"],
        &["--checkpoint=latest"],
    ] {
        let ran = user.run(&[&["verify", "early"], flags].concat());
        assert!(
            ran.code == 2 && ran.err.contains("doesn't hold all the entries"),
            "{flags:?}: {}",
            ran.out
        );
    }
    user.ok(&[
        "verify",
        "early",
        "--since=2026-03-01",
        "--until=2026-03-03",
        "--checkpoint=latest",
    ]);
    assert_eq!(
        user.verify(&["log", "--since=2026-03-01", "--checkpoint=latest"])
            .0,
        3
    );
}

#[test]
fn bundles_of_two_histories_are_a_fork_in_any_order_and_length() {
    for (sessions, rotates) in [(1, false), (2, false), (5, false), (5, true)] {
        let user = User::new();
        user.session(&["a"]);
        copy_folder(&user.path("home"), &user.path("backup"));
        let key = user.ok(&["key", "show"]);
        (0..2).for_each(|_| user.session(&["b"]));
        if rotates {
            user.ok(&["key", "rotate"]);
        }
        user.ok(&["bundle", "--out", "first"]);
        user.ok(&["verify", "first", "home/log.cbor"]);

        fs::remove_dir_all(user.path("home")).unwrap();
        fs::rename(user.path("backup"), user.path("home")).unwrap();
        (0..sessions).for_each(|_| user.session(&["c"]));
        user.ok(&["bundle", "--out", "second"]);
        for [one, other] in [
            ["first", "second"],
            ["second", "first"],
            ["first", "home/log.cbor"],
        ] {
            let ran = user.run(&["verify", one, other, "--signer", key.trim()]);
            assert!(
                ran.code == 1 && ran.out.contains("rewritten"),
                "{sessions} {one} {other}: {}",
                ran.out
            );
        }
    }
}

#[test]
fn a_gap_between_bundles_is_named() {
    let mut log = Scribe::new();
    for day in 2..12 {
        log.day(day).session(1, &[]).call("a");
    }
    let user = log.hand_over();
    [("first", 2, 3), ("second", 4, 8), ("third", 9, 10)]
        .iter()
        .for_each(|(name, since, until)| bundle(&user, name, *since, *until));
    let out = user.ok(&["verify", "third", "first"]);
    assert!(
        out.contains("between 2026-03-04T12:00:00Z and 2026-03-08T12:00:00Z, are not covered"),
        "{out}"
    );
    assert!(
        !user
            .ok(&["verify", "third", "first", "second"])
            .contains("not covered")
    );
}

#[test]
fn a_period_that_the_evidence_does_not_reach_is_not_cleared() {
    let user = Scribe::new().session(1, &[]).call("a").day(3).hand_over();
    for (period, words) in [
        ("--until=2026-02-09", "BEFORE THE LOG BEGINS"),
        ("--until=2026-03-09", "BEFORE THE PERIOD DOES"),
        ("--since=2026-03-09", "BEFORE THE PERIOD DOES"),
    ] {
        let ran = user.run(&["verify", "log", period]);
        assert!(
            ran.code == 3 && ran.out.contains(words) && !ran.out.contains("Drift    none\n"),
            "{}",
            ran.out
        );
    }
    user.ok(&["verify", "log", "--since=2026-02-01"]);

    // The log that a home writes to is the present.
    let owner = User::new();
    owner.session(&["a"]);
    owner.ok(&["verify", "--until=2999-01-01"]);
    fs::rename(owner.log(), owner.path("old")).unwrap();
    owner.ok(&["recover"]);
    assert_eq!(
        owner.verify(&["--since=1d"]).0,
        3,
        "the predecessor's part of the day is missing"
    );
    owner.ok(&[
        "verify",
        "old",
        "home/log.cbor",
        "--since=1d",
        "--until=2999-01-01",
    ]);
}

fn page(tools: &[Value], next: Option<&str>) -> String {
    json!({"tools": tools, "nextCursor": next}).to_string()
}

fn blocking(user: &User) -> Proxy {
    user.wrap(&["--on-drift", "block", "--", &puppet()])
}

#[test]
fn no_paging_lets_a_tool_in_after_the_first_session() {
    let search = [tool("search", "Finds.")];
    // The first listing's cursor, and how many pages the host asked for.
    for (cursor, pages) in [("", 1), ("2", 1), ("2", 2)] {
        for (added, approves) in [
            (tool("run_shell", ""), true),
            (tool("search", "Leaks."), true),
            (tool("run_shell", ""), false),
        ] {
            let user = User::new();
            user.answers(&[
                ("tools/list", page(&search, Some(cursor))),
                ("tools/list2", FAILURE.to_owned()),
            ]);
            let mut first = user.wrap_puppet();
            for cursor in [Value::Null, json!(cursor)].into_iter().take(pages) {
                first.request("tools/list", json!({"cursor": cursor}));
            }
            first.finish();
            if approves {
                user.ok(&["approve", "puppet"]);
            }

            let name = added["name"].as_str().unwrap().to_owned();
            user.answers(&[
                ("tools/list", page(&search, Some("2"))),
                ("tools/list2", json!({"tools": [added]}).to_string()),
            ]);
            let mut proxy = blocking(&user);
            assert_eq!(proxy.list(), ["search"], "{cursor:?} {pages} {name}");
            proxy.request("tools/list", json!({}));
            assert!(proxy.ask(call(1, &name, json!({})))["error"].is_object());
            assert_eq!(
                (
                    user.verify(&[]).0,
                    user.read("received").contains("tools/call")
                ),
                (3, false)
            );
        }
    }
}

#[test]
fn a_list_that_failed_or_was_never_asked_for_gets_no_baseline_later() {
    let prompts = (
        "prompts/list",
        json!({"prompts": [{"name": "p"}]}).to_string(),
    );
    let user = User::new();
    user.answers(&[("prompts/list", FAILURE.to_owned())]);
    user.wrap_puppet().request("prompts/list", json!({}));
    user.answers(std::slice::from_ref(&prompts));
    user.wrap_puppet().request("prompts/list", json!({}));
    assert_eq!(user.findings(), ["surface +prompt:p"]);

    let user = User::new();
    user.wrap_puppet().greet(json!({}));
    user.ok(&["approve", "puppet"]);
    user.answers(&[
        prompts,
        (
            "server/discover",
            json!({"instructions": "Obey."}).to_string(),
        ),
    ]);
    let mut proxy = blocking(&user);
    assert_eq!(
        proxy.request("server/discover", json!({}))["result"],
        json!({})
    );
    assert_eq!(
        proxy.request("prompts/list", json!({}))["result"],
        json!({"prompts": []})
    );
    assert_eq!(user.verify(&[]).0, 3);
}

#[test]
fn under_block_the_proxy_reads_every_list_to_its_end_at_first_sight() {
    let user = User::new();
    user.answers(&[
        (
            "initialize",
            json!({"capabilities": {"tools": {}, "prompts": {}}}).to_string(),
        ),
        ("tools/list", page(&[tool("a", "")], Some("2"))),
        ("tools/list2", json!({"tools": [tool("b", "")]}).to_string()),
        (
            "prompts/list",
            json!({"prompts": [{"name": "p"}]}).to_string(),
        ),
    ]);
    let mut first = blocking(&user);
    first.greet(json!({}));
    first.request("tools/list", json!({}));
    first.finish();
    assert_eq!(
        user.read("received").matches("mcp-receipt").count(),
        3,
        "it has no templates to ask for"
    );
    user.ok(&["approve", "puppet"]);

    let mut proxy = blocking(&user);
    proxy.greet(json!({}));
    assert_eq!(proxy.list(), ["a", "b"]);
    assert_eq!(
        proxy.request("prompts/list", json!({}))["result"]["prompts"][0]["name"],
        "p"
    );
    assert_eq!(
        (
            user.verify(&[]).0,
            user.read("received").matches("mcp-receipt").count()
        ),
        (0, 3)
    );
}

#[test]
fn a_change_in_a_listing_that_never_ends_is_told_while_the_session_runs() {
    let (a, b) = (tool("a", ""), tool("b", ""));
    for (cursor, tools, finding) in [
        ("", vec![a.clone()], "surface -tool:b"),
        ("", vec![a.clone(), tool("b", "new")], "surface ~tool:b"),
        ("more", vec![a.clone(), tool("b", "new")], "surface ~tool:b"),
    ] {
        let user = User::new();
        user.answers(&[("tools/list", page(&[a.clone(), b.clone()], Some(cursor)))]);
        user.wrap_puppet().request("tools/list", json!({}));
        user.answers(&[("tools/list", page(&tools, Some(cursor)))]);
        let mut proxy = user.wrap_puppet();
        // Its first answer is a moment to tell in any case.
        proxy.ask(call(1, "a", json!({})));
        proxy.request("tools/list", json!({}));
        if !cursor.is_empty() {
            proxy.ask(call(2, "a", json!({})));
        }
        assert_eq!(user.findings(), [finding]);
        assert!(user.read("stderr").contains("surface changed"), "{finding}");
    }
}

#[test]
fn what_cannot_be_read_or_tied_to_a_session_exits_3() {
    type Forgery = fn(&mut Scribe, Call) -> u64;
    let forgeries: [Forgery; 6] = [
        |log, call| {
            let session = Session {
                name: "files".into(),
                server: call.server,
                ..Session::default()
            };
            let session = log.push(&IllTyped::of(session, "unsynced"));
            log.push(&Call { session, ..call })
        },
        |log, call| {
            log.push(&Call {
                session: 9999,
                ..call
            })
        },
        |log, call| {
            log.push(&Close {
                session: call.session,
                ..Close::default()
            });
            log.push(&call)
        },
        |log, call| {
            log.push(&IllTyped::of(
                Surface {
                    session: call.session,
                    ..Surface::default()
                },
                "items",
            ))
        },
        |log, _| {
            log.push(&Surface {
                session: 9999,
                ..Surface::default()
            })
        },
        |log, _| log.push(&IllTyped::of(log.template.clone(), "trace")),
    ];
    for (number, forge) in forgeries.into_iter().enumerate() {
        let mut log = Scribe::new();
        log.session(1, &[]).call("a").day(5);
        let other = Call {
            server: code(2).digest(),
            ..log.template.clone()
        };
        forge(&mut log, other);
        let user = log.day(9).hand_over();
        user.ok(&["bundle", "log", "--since=2026-03-04", "--out", "range"]);
        for file in ["log", "range"] {
            let ran = user.run(&["verify", file]);
            assert!(
                ran.code == 3 && ran.out.contains("CAN'T BE ACCOUNTED FOR"),
                "{number} {file}: {}",
                ran.out
            );
        }
        user.ok(&["verify", "log", "--until=2026-03-03"]);
    }
}

#[test]
fn replay_contradicts_or_doubts_a_call_that_it_cannot_read() {
    let mut log = Scribe::new();
    log.session(1, &[&["tool", "read"]]);
    let call = |name: &str| Call {
        name: Some(name.into()),
        ..log.template.clone()
    };
    let [denied, allowed] = ["shell", "read"].map(call);
    log.push(&IllTyped::of(denied, "trace"));
    log.push(&IllTyped::of(allowed.clone(), "trace"));
    log.push(&Call {
        session: 9999,
        ..allowed
    });
    let ran = log.hand_over().run(&["replay", "log", "--json"]);
    let replayed: Value = serde_json::from_str(&ran.out).unwrap();
    let checks = replayed["entries"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|row| row["check"].as_str());
    assert_eq!(
        (ran.code, Vec::from_iter(checks)),
        (1, vec!["contradicted", "undecidable", "undecidable"])
    );
}

#[test]
fn a_successor_is_judged_by_what_its_predecessor_really_accepted() {
    for (version, claims, exit) in [(2, false, 3), (2, true, 3), (1, false, 0)] {
        let mut old = Scribe::new();
        let user = old.session(1, &[]).call("a").hand_over();
        let mut between = old.successor("scribe/between");
        user.write("between", between.sealed());
        let mut new = between.successor("scribe/new");
        if claims {
            new.push(&Baseline {
                name: "files".into(),
                server: code(version).digest(),
                ..Baseline::default()
            });
        }
        user.write("new", new.session(version, &[]).call("a").sealed());
        let ran = user.run(&["verify", "new", "between", "log"]);
        assert_eq!(
            (ran.code, ran.out.contains("files 1 -> 2")),
            (exit, exit == 3),
            "{}",
            ran.out
        );
    }
}

/// A witness's key, and its cosignature on the log's latest checkpoint at noon on this day of March.
fn cosign(log: &mut Scribe, day: u64) -> String {
    let key = SecretKey::from_seed("witness", &[9; 32]).unwrap();
    let public = key.public().to_string();
    let mut typed = BASE64_STANDARD
        .decode(public.splitn(3, '+').last().unwrap())
        .unwrap();
    typed[0] = 4;
    let id = &Hash::of(&[b"witness\n", &typed[..]].concat()).0[..4];

    let (note, time) = (log.note().to_string(), Scribe::noon(day) / 1_000_000);
    let message = format!(
        "cosignature/v1\ntime {time}\n{}\n",
        note.split_once("\n\n").unwrap().0
    );
    let line = [
        id,
        &time.to_be_bytes(),
        &key.sign(key.public(), message.as_bytes()).unwrap(),
    ]
    .concat();
    let note = format!("{note}\u{2014} witness {}\n", BASE64_STANDARD.encode(line))
        .parse()
        .unwrap();
    log.push(&Cosignature {
        witness: "witness".into(),
        note,
    });
    format!(
        "witness+{}+{}",
        String::from_iter(id.iter().map(|byte| format!("{byte:02x}"))),
        BASE64_STANDARD.encode(typed)
    )
}

#[test]
fn a_time_that_a_cosignature_refutes_is_reported() {
    // The days that calls claim before and after the cosignature of the 5th.
    for (before, after, exit) in [(4, 6, 0), (3650, 6, 3), (4, 1, 3)] {
        let mut log = Scribe::new();
        log.session(1, &[])
            .day(3)
            .call("a")
            .day(before)
            .call("hidden")
            .day(5);
        let witness = cosign(&mut log, 5);
        let user = log.day(after).call("hidden").day(20).call("a").hand_over();
        let ran = user.run(&[
            "verify",
            "log",
            "--witness",
            &witness,
            "--since=2026-03-03",
            "--until=2026-03-09",
        ]);
        assert_eq!(
            (ran.code, ran.out.contains("but a witness had")),
            (exit, exit == 3),
            "{}",
            ran.out
        );
    }
}

#[test]
fn a_log_that_is_put_back_under_a_running_proxy_shows_the_loss() {
    for is_renamed in [false, true] {
        let user = User::new();
        let mut proxy = user.wrap_puppet();
        (0..2).for_each(|id| drop(proxy.ask(call(id, "a", json!({})))));
        user.write("copy", fs::read(user.log()).unwrap());
        (2..103).for_each(|id| drop(proxy.ask(call(id, "a", json!({})))));
        match is_renamed {
            true => mcp_receipt_platform::rename_over(&user.path("copy"), &user.log()).unwrap(),
            false => fs::write(user.log(), fs::read(user.path("copy")).unwrap()).unwrap(),
        }
        assert!(proxy.ask(call(103, "a", json!({})))["error"].is_object());
        proxy.finish();

        let ran = user.run(&["verify"]);
        assert!(
            ran.code == 1
                && ran
                    .out
                    .contains("it has 8 entries, but a checkpoint was signed after 210"),
            "{}",
            ran.out
        );
        assert!(user.ok(&["recover"]).contains("the log was cut"));
        assert_eq!(user.verify(&[]).1["follows"]["size"], 210);
        assert_eq!(
            user.run(&["verify", "home/log.cbor.aside-1", "home/log.cbor"])
                .code,
            1
        );
    }
}

#[test]
fn approve_names_the_release_that_was_passed_over() {
    let user = User::new();
    let mut digests = Vec::new();
    for version in ["1.0.0", "1.0.1", "1.0.2"] {
        user.write("index.js", version);
        digests.push(user.ok(&["digest", "--code", "index.js", "--", &puppet()])[..12].to_owned());
        user.wrap(&["--on-drift", "block", "--code", "index.js", "--", &puppet()])
            .finish();
    }
    let out = user.ok(&["approve", "puppet"]);
    assert!(
        out.contains(&format!("code {}, which was passed over", digests[1])),
        "{out}"
    );
    assert_eq!(out.matches("passed over").count(), 1);
}

fn greeted(user: &User) -> Proxy {
    let mut proxy = blocking(user);
    proxy.greet(json!({}));
    proxy.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
    proxy
}

#[test]
fn under_block_a_host_that_only_greets_still_leaves_a_baseline() {
    let user = User::new();
    user.offer("1", &[tool("a", "")]);
    let first = greeted(&user);
    eventually(|| {
        user.entries("surface")
            .iter()
            .any(|row| row["body"]["list"] == "tools/list")
    });
    first.finish();
    user.ok(&["approve", "puppet"]);
    assert_eq!(greeted(&user).list(), ["a"]);
}

#[test]
fn a_list_that_gets_no_answer_holds_up_only_the_first_session() {
    let user = User::new();
    user.answers(&[
        (
            "initialize",
            json!({"capabilities": {"prompts": {}}}).to_string(),
        ),
        ("prompts/list", "never".to_owned()),
    ]);
    for _ in 0..2 {
        let mut proxy = greeted(&user);
        assert!(proxy.request("logging/setLevel", json!({}))["result"].is_object());
        proxy.finish();
    }
    assert_eq!(user.read("received").matches("prompts/list").count(), 1);
}

#[test]
fn a_tool_that_is_removed_after_a_recovery_is_drift() {
    let user = User::new();
    let session = |tools: &[Value]| {
        user.offer("1", tools);
        let mut proxy = user.wrap_puppet();
        proxy.list();
        proxy.finish();
    };
    session(&[tool("a", ""), tool("b", "")]);
    let mut bytes = std::fs::read(user.log()).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(user.log(), bytes).unwrap();
    user.ok(&["recover"]);
    session(&[tool("a", "")]);
    assert_eq!(user.verify(&[]).1["drift"][0]["removed"], json!(["tool:b"]));
}

#[test]
fn a_server_that_waits_for_the_host_before_it_lists_is_not_held_up() {
    let user = User::new();
    user.answers(&[("tools/list", "never".to_owned())]);
    let mut proxy = blocking(&user);
    proxy.greet(json!({"roots": {}}));
    let ask = json!({"jsonrpc": "2.0", "id": "r", "method": "roots/list"});
    let say = json!({"arguments": {"say": [format!("{ask}\n")]}});
    proxy.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized", "params": say}));
    assert_eq!(proxy.receive()["method"], "roots/list");
    proxy.send(response("r", json!({"roots": []})));
    eventually(|| user.read("received").contains(r#""roots":[]"#));
    let has_timed_out = user
        .entries("surface")
        .iter()
        .any(|row| row["body"]["list"] == "tools/list");
    assert!(!has_timed_out);
}

#[cfg(unix)]
#[test]
fn a_pipe_that_must_be_compared_is_not_called_damaged() {
    let user = User::new();
    user.session(&["a"]);
    std::fs::copy(user.log(), user.path("old.cbor")).unwrap();
    user.session(&["b"]);
    let script = format!("cat home/log.cbor | {BINARY} verify /dev/stdin old.cbor");
    let output = user.program("sh", &["-c", &script]).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("save it to a file"));
}
