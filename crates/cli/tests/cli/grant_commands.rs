//! A grant's life: issuing, narrowing, trusting, revoking and suggesting.

use base64::{Engine, prelude::BASE64_URL_SAFE};
use serde_json::{Value, json};

use crate::{
    grants::{assert_denied, assert_runs},
    support::*,
};

fn inspect(user: &User, grant: &str) -> (i32, Value) {
    let ran = user.run(&["grant", "inspect", grant, "--json"]);
    (ran.code, serde_json::from_str(&ran.out).unwrap())
}

/// The server never starts, and the host and the log are both told `why`.
#[track_caller]
fn assert_barred(user: &User, grant: &str, why: &str) {
    let _ = std::fs::remove_file(user.path("received"));
    let mut proxy = user.wrap_under(grant);
    assert_denied(proxy.greet(json!({})), why);
    assert_eq!(proxy.finish().code(), Some(125));
    assert!(!user.path("received").exists(), "the server was started");
    let refusal = user.entries("refusal").pop().unwrap();
    assert!(refusal["body"]["reason"].as_str().unwrap().contains(why));
}

#[test]
fn an_unusable_grant_fails_closed_and_says_why() {
    let (user, stranger) = (User::new(), User::new());
    user.issue("expired", "--tool a --expires 2020-01-01");
    user.issue("revoked", "--tool a");
    user.ok(&["grant", "revoke", "revoked"]);
    stranger.issue("g", "--tool a");
    user.write("foreign", stranger.read("g"));
    user.issue("altered", "--tool a");
    let mut text = user.read("altered").into_bytes();
    let at = text.len() - 80;
    text[at] = if text[at] == b'A' { b'B' } else { b'A' };
    user.write("altered", text);
    for why in ["expired", "revoked", "foreign", "altered"] {
        assert_barred(&user, why, why);
        let (code, report) = inspect(&user, why);
        assert!(
            code == 1 && report["problem"].as_str().unwrap().contains(why),
            "{report}"
        );
    }
    user.write("empty", "");
    assert_barred(&user, "empty", "no grant at all");
    user.issue("other", "--tool a --server other");
    assert_barred(&user, "other", "only for the server named `other`");
    for flag in [
        "--read /data",
        "--write /data",
        "--host example.com",
        "--env PATH",
    ] {
        user.issue("boxed", &format!("--tool a {flag}"));
        assert_barred(&user, "boxed", "only a sandbox can enforce");
    }
    assert_barred(&user, "missing", "file can't be read");

    user.ok(&["key", "trust", stranger.ok(&["key", "show"]).trim()]);
    assert_runs(&mut user.wrap_under("foreign"), "a", json!({}));
    assert_eq!(user.verify(&[]).0, 0);
}

#[test]
fn a_grant_expires_under_a_running_session() {
    let user = User::new();
    user.issue("g", "--tool a --expires 2s");
    let mut proxy = user.wrap_under("g");
    eventually(|| proxy.ask(call(1, "a", json!({})))["error"].is_object());
    assert_denied(proxy.ask(call(1, "a", json!({}))), "expired");
    let end = inspect(&user, "g").1["expires"].as_u64();
    assert!(
        user.entries("call")
            .iter()
            .all(|row| row["time"].as_u64() < end)
    );
    assert!(
        user.entries("refusal")
            .iter()
            .all(|row| row["time"].as_u64() >= end)
    );
}

#[test]
fn narrowing_needs_no_key_and_adds_nothing() {
    let (user, holder) = (User::new(), User::new());
    user.issue("g", "--tool read_*");
    holder.write("g", user.read("g"));
    let ran = holder.run(&[
        "grant",
        "narrow",
        "g",
        "--tool=read_a",
        "--tool=shell",
        "--out=less",
    ]);
    assert!(
        ran.code == 0 && ran.err.contains("narrowing can't add that"),
        "{}",
        ran.err
    );
    assert!(!holder.path("home").exists());

    user.write("less", holder.read("less"));
    let mut proxy = user.wrap_under("less");
    assert_runs(&mut proxy, "read_a", json!({}));
    for tool in ["read_b", "shell"] {
        assert_denied(
            proxy.ask(call(1, tool, json!({}))),
            "`mcp-receipt grant inspect FILE`",
        );
    }
}

#[test]
fn a_revocation_reaches_running_sessions_copies_and_other_logs_but_no_parent() {
    let user = User::new();
    user.issue("parent", "--tool a");
    user.ok(&["grant", "narrow", "parent", "--calls", "9", "--out", "g"]);
    user.ok(&["grant", "narrow", "g", "--calls", "8", "--out", "copy"]);
    let elsewhere = user.wrap(&["--log", "other.cbor", "--grant", "copy", "--", &puppet()]);
    let mut proxies = [user.wrap_under("g"), user.wrap_under("copy"), elsewhere];
    proxies
        .iter_mut()
        .for_each(|proxy| assert_runs(proxy, "a", json!({})));

    let id = inspect(&user, "g").1["id"].take();
    user.ok(&[
        "grant",
        "revoke",
        id.as_str().unwrap(),
        "--reason",
        "lost laptop",
    ]);
    for proxy in &mut proxies {
        assert_denied(proxy.ask(call(1, "a", json!({}))), "revoked");
        assert!(proxy.request("ping", json!({}))["result"].is_object());
    }
    assert_runs(&mut user.wrap_under("parent"), "a", json!({}));
    assert_eq!(
        user.entries("revocation")[0]["body"]["reason"],
        "lost laptop"
    );
    assert_eq!(user.verify(&["other.cbor"]).1["kinds"]["revocation"], 1);
}

#[test]
fn a_successor_log_keeps_revocations_and_counts() {
    let user = User::new();
    user.issue("g", "--tool a --calls 2");
    user.issue("revoked", "--tool a");
    user.ok(&["grant", "revoke", "revoked"]);
    let mut proxy = user.wrap_under("g");
    assert_runs(&mut proxy, "a", json!({}));
    proxy.finish();
    std::fs::remove_dir_all(user.path("home/revoked")).unwrap();
    std::fs::remove_file(user.log()).unwrap();
    user.ok(&["recover"]);

    assert_barred(&user, "revoked", "revoked");
    let mut proxy = user.wrap_under("g");
    assert_runs(&mut proxy, "a", json!({}));
    assert_denied(proxy.ask(call(1, "a", json!({}))), "used up");
}

#[test]
fn own_grants_outlast_a_rotation_but_the_retired_key_can_issue_no_more() {
    let (user, thief) = (User::new(), User::new());
    user.issue("g", "--tool a");
    std::fs::create_dir(thief.path("home")).unwrap();
    std::fs::copy(
        user.path("home/signing.key"),
        thief.path("home/signing.key"),
    )
    .unwrap();
    user.ok(&["key", "rotate"]);
    thief.issue("g", "--tool *");
    user.write("late", thief.read("g"));
    assert_runs(&mut user.wrap_under("g"), "a", json!({}));
    assert_barred(&user, "late", "retired");
}

#[test]
fn the_log_holds_the_terms_and_no_part_of_the_token() {
    let user = User::new();
    user.issue("g", "--tool a --calls 5");
    user.wrap_under("g").finish();
    let blocks = inspect(&user, "g").1["blocks"].take();
    assert_eq!(blocks[0]["facts"], json!([["tool", "a"], ["calls", "5"]]));
    assert_eq!(
        user.entries("session")[0]["body"]["grant"]["blocks"],
        blocks
    );

    // It ends in the issuer's signature and the secret that goes with it.
    let text = user.read("g");
    let token = BASE64_URL_SAFE
        .decode(text.trim().strip_prefix("biscuit:").unwrap())
        .unwrap();
    let log = std::fs::read(user.log()).unwrap();
    for piece in token[token.len() - 96..]
        .chunks(16)
        .chain(text.as_bytes().chunks_exact(16))
    {
        assert!(!log.windows(16).any(|window| window == piece));
    }
}

#[test]
fn a_grant_that_went_through_mail_still_works_and_out_replaces_nothing_else() {
    let user = User::new();
    user.issue("g", "--tool a");
    let text = user.read("g");
    let (head, tail) = text.trim().split_at(70);
    user.write(
        "mailed",
        format!("\u{feff}# for the docs server\r\n{head} \r\n{tail}\r\n\r\n"),
    );
    assert_runs(&mut user.wrap_under("mailed"), "a", json!({}));
    for file in ["home/log.cbor", "home/signing.key"] {
        let ran = user.run(&["grant", "issue", "--tool", "a", "--out", file]);
        assert!(
            ran.code == 2 && ran.err.contains("is no grant"),
            "{}",
            ran.err
        );
    }
}

#[test]
fn terms_that_would_not_do_what_they_seem_to_are_caught() {
    let user = User::new();
    let issue = |flag| user.run(&["grant", "issue", "--tool=read", flag, "--out=g"]);
    for (flag, code, why) in [
        ("--arg=raed:a=b", 2, "check its spelling"),
        ("--arg=read,write:a=b", 2, "write {one,other}"),
        ("--arg-under=a=~bob/b", 2, "spell out"),
        ("--resource=demo://{id}", 0, "read as a glob"),
        ("--expires=2020-01-01", 0, "expired already"),
    ] {
        let ran = issue(flag);
        assert!(
            ran.code == code && ran.err.contains(why),
            "{flag}: {}",
            ran.err
        );
    }
    assert!(
        !issue("--calls=2").err.contains("grant revoke"),
        "the one before has expired"
    );
    let old = inspect(&user, "g").1["id"].take();
    assert!(
        issue("--calls=1")
            .err
            .contains(&format!("grant revoke {}", old.as_str().unwrap()))
    );
}

#[test]
fn the_suggested_grant_covers_what_was_used_and_no_more() {
    let user = User::new();
    let mut proxy = user.wrap_puppet();
    let tools = ["read", "a*", "-x", "it's"];
    tools
        .iter()
        .for_each(|tool| assert_runs(&mut proxy, tool, json!({})));
    proxy.request("prompts/get", json!({"name": "hello"}));
    proxy.send(json!({"jsonrpc": "2.0", "method": "acme/hello"}));
    proxy.request("tools/list", json!({}));
    proxy.finish();
    assert_runs(
        &mut user.wrap(&["--name", "other", "--", &puppet()]),
        "shell",
        json!({}),
    );

    let quoted = if cfg!(windows) {
        r#"--tool "a[*]" --tool "it's""#
    } else {
        r"--tool 'a[*]' --tool 'it'\''s'"
    };
    assert_eq!(
        user.ok(&["grant", "suggest", "puppet"]),
        format!(
            "mcp-receipt grant issue --server puppet --tool=-x {quoted} \
             --tool read --prompt hello --method acme/hello --out puppet.grant\n"
        )
    );
    let suggestion = user.ok(&["grant", "suggest", "puppet", "--json"]);
    let suggestion: Value = serde_json::from_str(&suggestion).unwrap();
    let words = suggestion["arguments"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(Value::as_str);
    user.ok(&words.collect::<Vec<_>>());
    let mut proxy = user.wrap_under("puppet.grant");
    tools
        .iter()
        .for_each(|tool| assert_runs(&mut proxy, tool, json!({})));
    for tool in ["ab", "shell"] {
        assert_denied(proxy.ask(call(1, tool, json!({}))), "doesn't allow");
    }
    assert!(
        user.run(&["grant", "suggest", "nobody"])
            .err
            .contains("other, puppet")
    );
}
