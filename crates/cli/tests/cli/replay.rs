//! Deciding again: honest sessions are confirmed, and a key holder's false receipts are not.

use mcp_receipt_core::{
    Hash,
    body::{Call, Refusal, Revocation, Session},
};
use mcp_receipt_ledger::{Payloads, Secret};
use serde_json::{Value, json};

use crate::{scribe::Scribe, support::*};

/// The exit code, and each check with its tool.
pub(crate) fn replay(user: &User, file: &str) -> (i32, Vec<String>) {
    let ran = user.run(&["replay", file, "--json"]);
    let replayed: Value = serde_json::from_str(&ran.out).unwrap();
    let check = |row: &Value| {
        Some(format!(
            "{} {}",
            row["name"].as_str()?,
            row["check"].as_str()?
        ))
    };
    (
        ran.code,
        replayed["entries"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(check)
            .collect(),
    )
}

#[test]
fn honest_decisions_are_confirmed_or_undecidable_but_never_contradicted() {
    let user = User::new();
    user.offer("1", &[taking("read", &["path"]), tool("free", "")]);
    user.issue(
        "g",
        "--tool read --tool free --arg-under read:path=/data --calls 2",
    );
    let mut proxy = user.wrap(&["--keep-payloads", "--grant", "g", "--", &puppet()]);
    for (tool, path) in [
        ("read", "/data/a"),
        ("read", "/etc"),
        ("shell", ""),
        ("free", ""),
        ("free", ""),
    ] {
        proxy.ask(call(1, tool, json!({"path": path})));
    }
    user.ok(&["grant", "revoke", "g"]);
    proxy.ask(call(1, "free", json!({})));
    proxy.finish();
    let expect = |file, words: [&str; 6]| {
        let tools = ["read", "read", "shell", "free", "free", "free"]
            .iter()
            .zip(words);
        assert_eq!(
            replay(&user, file),
            (
                0,
                tools.map(|(tool, word)| format!("{tool} {word}")).collect()
            )
        );
    };
    let (yes, maybe) = ("confirmed", "undecidable");
    expect("home/log.cbor", [yes; 6]);
    user.ok(&["bundle", "--disclose", "--out", "b"]);
    expect("b", [yes; 6]);
    assert!(user.ok(&["replay", "b"]).contains(r#"request: {"id":1"#));
    user.ok(&["bundle", "--out", "b"]);
    expect("b", [maybe, maybe, yes, yes, yes, yes]);
    user.ok(&["bundle", "--tool", "free", "--out", "b"]);
    assert_eq!(
        replay(&user, "b").1,
        ["free undecidable", "free undecidable", "free confirmed"]
    );

    let stranger = User::new().ok(&["key", "show"]);
    let ran = user.run(&["replay", "--signer", stranger.trim()]);
    assert!(
        ran.code == 1 && !ran.out.contains("tools/call"),
        "{}",
        ran.out
    );
}

#[test]
fn a_receipt_that_its_grant_contradicts_fails_though_the_log_verifies() {
    let mut log = Scribe::new();
    log.session(1, &[&["tool", "ok*"], &["calls", "3"]])
        .call("ok")
        .call("shell");
    let refused = Call {
        name: Some("ok-refused".into()),
        ..log.template.clone()
    };
    log.push(&Refusal {
        call: refused,
        reason: String::new(),
        denied: Some("tools".into()),
        response: None,
    });
    let sampling = log.open_call("ok-samples");
    log.answer(sampling, &["sampling/createMessage"])
        .call("ok-too-many");
    log.session(1, &[&["tool", "*"], &["expires", "1772400000000000"]])
        .call("ok")
        .day(2)
        .call("late");
    log.push(&Revocation {
        grant: Hash::default(),
        by: None,
        reason: None,
    });
    let user = log
        .session(1, &[&["tool", "*"]])
        .call("revoked")
        .hand_over();

    assert_eq!(user.verify(&["log"]).0, 0);
    let (code, checks) = replay(&user, "log");
    let contradicted = checks
        .iter()
        .filter_map(|check| check.strip_suffix(" contradicted"));
    assert_eq!(
        contradicted.collect::<Vec<_>>(),
        [
            "shell",
            "ok-refused",
            "ok-samples",
            "ok-too-many",
            "late",
            "revoked"
        ]
    );
    assert_eq!((code, checks.len()), (1, 9));
    let ran = user.run(&["replay", "log", "--tool", "none"]);
    assert!(
        ran.code == 1
            && ran
                .out
                .contains("the call went on, but the grant has expired"),
        "{}",
        ran.out
    );
}

/// Replays a call of `search` with the outcome `ok`, whose receipts commit to these messages.
fn replay_kept(request: Value, response: Value) -> Ran {
    let (mut log, secret) = (Scribe::new(), [7; 32]);
    let server = log.session(1, &[]).template.server;
    let session = log.push(&Session {
        kept: true,
        server,
        ..Session::default()
    });
    let kept = [(session + 1, request), (session + 2, response)].map(|(seq, message)| {
        let message = message.to_string().into_bytes();
        (
            seq,
            Secret::new(&secret).commitment("scribe/log", seq, &Hash::of(&message)),
            message,
        )
    });
    (log.template.session, log.template.request, log.response) =
        (session, kept[0].1, Some(kept[1].1));
    let user = log.call("search").hand_over();
    let salt = Hash(secret).to_string();
    mcp_receipt_ledger::save_private(&user.path("home/salt.key"), salt.as_bytes()).unwrap();
    for (seq, commitment, message) in kept {
        Payloads::at(&user.path("home"), "scribe/log")
            .keep(seq, &commitment, &message)
            .unwrap();
    }
    user.run(&["replay", "log"])
}

#[test]
fn a_receipt_that_misstates_its_message_fails() {
    let answer = |is_error| json!({"jsonrpc": "2.0", "id": 1, "result": {"isError": is_error}});
    assert_eq!(
        replay_kept(call(1, "search", json!({})), answer(false)).code,
        0
    );
    for (tool, is_error, why) in [
        ("shell", false, "name"),
        ("search", true, "its outcome is not"),
    ] {
        let ran = replay_kept(call(1, tool, json!({})), answer(is_error));
        assert!(ran.code == 1 && ran.out.contains(why), "{}", ran.out);
    }
}
