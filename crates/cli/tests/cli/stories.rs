//! What `show --entry`, `export` and `report` say of who approved a call.

use serde_json::{Value, json};

use crate::support::*;

/// A call before an approval and one after it, under a grant. Returns their entries too.
fn two_calls() -> (User, [String; 2]) {
    let user = User::new();
    user.offer("1", &[tool("read", "")]);
    user.issue("read.grant", "--tool read");
    let mut proxy = user.wrap_under("read.grant");
    proxy.list();
    proxy.ask(call(1, "read", json!({})));
    user.ok(&[
        "approve",
        "puppet",
        "--by",
        "=ana",
        "--reason",
        "<b>read</b>\u{1b}[2J",
    ]);
    proxy.ask(call(2, "read", json!({})));
    proxy.finish();
    let calls = user.entries("call");
    (user, [1, 2].map(|at| calls[at]["seq"].to_string()))
}

fn story(user: &User, arguments: &[&str]) -> Value {
    let row: Value =
        serde_json::from_str(&user.ok(&[&["show", "--json"], arguments].concat())).unwrap();
    row["story"].clone()
}

#[test]
fn a_call_has_its_standing_at_that_moment_with_the_approver_the_grant_and_the_result() {
    let (user, [early, late]) = two_calls();
    for (entry, standing) in [
        (&early, "approved-afterwards"),
        (&late, "approved-beforehand"),
    ] {
        let story = story(&user, &["--entry", entry]);
        let facts = [
            &story["standing"],
            &story["approval"]["by"],
            &story["result"]["outcome"],
        ];
        assert_eq!(facts, [standing, "=ana", "ok"]);
        assert_eq!(
            story["exceptions"].as_array().unwrap().len(),
            usize::from(*entry == early)
        );
    }
    let said = user.ok(&["show", "--entry", &late]);
    for part in [
        "approved beforehand",
        "by =ana (claimed)",
        "<b>read</b>",
        "allows: tool read",
        "ok after",
    ] {
        assert!(said.contains(part) && !said.contains('\u{1b}'), "{said}");
    }
}

#[test]
fn the_approver_is_known_from_a_bundle_and_after_an_archive_and_a_selection_does_not_guess() {
    let (user, [_, late]) = two_calls();
    user.write("owner.vkey", user.ok(&["key", "show"]));
    user.ok(&["bundle", "--out", "range"]);
    user.ok(&["bundle", "--entry", &late, "--out", "chosen"]);
    let told = story(
        &user,
        &["range", "--entry", &late, "--signer", "owner.vkey"],
    );
    assert_eq!(told["approval"]["by"], "=ana");
    let told = story(&user, &["chosen", "--entry", &late]);
    assert_eq!(
        [&told["standing"], &told["approval"]],
        [&json!("not-evaluated"), &Value::Null]
    );
    let stranger = User::new().ok(&["key", "show"]);
    let ran = user.run(&[
        "show",
        "range",
        "--entry",
        &late,
        "--signer",
        stranger.trim(),
    ]);
    assert_eq!((ran.code, ran.out.as_str()), (2, ""));

    user.ok(&["archive"]);
    user.wrap_under("read.grant")
        .ask(call(1, "read", json!({})));
    let entry = user.entries("call").pop().unwrap()["seq"].to_string();
    let told = story(&user, &["--entry", &entry]);
    assert_eq!(
        [&told["standing"], &told["approval"]["by"]],
        ["approved-beforehand", "=ana"]
    );
}

#[test]
fn each_export_has_the_standing_and_the_approver_of_a_call() {
    let (user, [_, late]) = two_calls();
    let export = |format| user.ok(&["export", "--format", format, "--entry", &late]);
    assert!(export("csv").ends_with(",approved-beforehand,'=ana\r\n"));
    let line: Value = serde_json::from_str(&export("jsonl")).unwrap();
    let event: Value = serde_json::from_str(&export("ocsf")).unwrap();
    for fields in [&line, &event["unmapped"]] {
        assert_eq!(
            [&fields["standing"], &fields["approver"]],
            ["approved-beforehand", "=ana"]
        );
    }
}

#[test]
fn match_finds_the_entry_and_counts_tell_tool_calls_from_listings() {
    let (user, [_, late]) = two_calls();
    user.write("sent", call(2, "read", json!({})).to_string());
    user.write("other", call(3, "read", json!({})).to_string());
    user.ok(&["bundle", "--out", "range"]);
    let search = |user: &User, arguments: &[&str]| {
        let ran = user.run(&[&["show", "--json", "--match"], arguments].concat());
        let found: Value = serde_json::from_str(&ran.out).unwrap();
        (
            ran.code,
            found["matches"].clone(),
            found["seq"].to_string(),
            found["salt"].clone(),
        )
    };
    let (exit, matches, entry, salt) = search(&user, &["sent"]);
    assert_eq!((exit, matches, &entry), (0, json!(true), &late));
    assert_eq!(
        search(&user, &["other"]),
        (1, json!(false), "null".to_owned(), Value::Null)
    );

    let auditor = User::new();
    let files = ["sent", "range"].map(|file| user.path(file).to_string_lossy().into_owned());
    assert_eq!(search(&auditor, &[&files[0], &files[1]]).1, Value::Null);
    assert_eq!(
        search(
            &auditor,
            &[&files[0], &files[1], "--salt", salt.as_str().unwrap()]
        )
        .2,
        late
    );

    let report = user.verify(&[]).1;
    assert_eq!([&report["tool_calls"], &report["housekeeping"]], [2, 1]);
}
