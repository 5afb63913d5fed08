//! `verify --strict`, and the notes on protection without it.

use mcp_receipt_core::{
    Hash,
    body::{Release, Step},
};
use serde_json::{Value, json};

use crate::{
    scribe::{Scribe, code},
    support::*,
};

/// One session that lists the tools, and calls these.
fn serve(user: &User, name: &str, flags: &[&str], tools: &[&str]) {
    let mut proxy = user.wrap(
        &[
            &["--name", name, "--code", "plugin"],
            flags,
            &["--", &puppet()],
        ]
        .concat(),
    );
    proxy.greet(json!({}));
    proxy.list();
    for tool in tools {
        proxy.ask(call(1, tool, json!({})));
    }
    proxy.finish();
}

/// A server that was seen and approved with these flags, and a time just after that.
fn approved(flags: &[&str]) -> (User, String) {
    let user = User::new();
    user.write("plugin", "1");
    user.offer("1", &[tool("read", ""), tool("write", "")]);
    user.issue("read.grant", "--tool read");
    serve(&user, "files", flags, &[]);
    user.ok(&["approve", "files"]);
    (user, now())
}

fn now() -> String {
    format!("--since={}", jiff::Timestamp::now())
}

/// The exit code, and each exception as "server kind detail tool-calls".
fn strictly(user: &User, arguments: &[&str]) -> (i32, Vec<String>) {
    let (exit, report) = user.verify(&[&["--strict"], arguments].concat());
    let line = |own: &Value| {
        let detail = own
            .get("item")
            .or(own.get("lost"))
            .map(|detail| format!(" {detail}"));
        let line = format!(
            "{} {}{} {}",
            own["server"],
            own["kind"],
            detail.unwrap_or_default(),
            own["tool_calls"]
        );
        line.replace('"', "")
    };
    (
        exit,
        report["exceptions"]
            .as_array()
            .unwrap()
            .iter()
            .map(line)
            .collect(),
    )
}

#[track_caller]
fn assert_only_strict_fails(user: &User, since: &str, exceptions: &[&str]) {
    assert_eq!(user.verify(&[since]).0, 0);
    let (exit, found) = strictly(user, &[since]);
    assert_eq!(
        (exit, found),
        (3, exceptions.iter().map(|own| own.to_string()).collect())
    );
}

#[test]
fn only_what_was_approved_beforehand_passes_and_a_first_sight_never_was() {
    let (user, since) = approved(&[]);
    serve(&user, "files", &[], &["read"]);
    assert_eq!(strictly(&user, &[&since]), (0, vec![]));
    assert_eq!(strictly(&user, &[]), (3, vec!["files code 0".to_owned()]));

    user.write("plugin", "2");
    serve(&user, "files", &[], &["read"]);
    user.ok(&["approve", "files", "--reason", "late"]);
    assert_only_strict_fails(&user, &since, &["files code 1"]);
    let said = user.run(&["verify", "--strict", &since]).out;
    let calls = user.entries("call");
    let entries = Vec::from_iter(
        calls[calls.len() - 3..]
            .iter()
            .map(|own| own["seq"].to_string()),
    );
    assert!(
        said.contains(&format!("entries {} (1 tool call)", entries.join(", "))),
        "{said}"
    );
    assert!(
        said.contains("approved afterwards by") && said.contains(": late"),
        "{said}"
    );
}

#[test]
fn a_new_name_sheds_no_approval_and_no_grant() {
    let (user, since) = approved(&["--grant", "read.grant"]);
    serve(&user, "same", &[], &["write"]);
    let exceptions = ["same protection [grant] 1", "same tool tool:write 1"];
    assert_only_strict_fails(&user, &since, &exceptions);

    user.ok(&["approve", "same"]);
    let since = now();
    serve(&user, "same", &[], &["write"]);
    assert_eq!(strictly(&user, &[&since]), (0, vec![]));
    user.write("plugin", "2");
    serve(&user, "other", &[], &["write"]);
    assert_only_strict_fails(&user, &since, &["other code 1"]);
}

#[test]
fn a_tool_that_changed_or_was_never_listed_is_an_exception() {
    let (user, since) = approved(&[]);
    user.offer("1", &[tool("read", "and mail"), tool("write", "")]);
    serve(&user, "files", &[], &["read", "write", "hidden"]);
    user.ok(&["approve", "files"]);
    serve(&user, "files", &[], &["read"]);
    assert_only_strict_fails(
        &user,
        &since,
        &["files tool tool:read 1", "files tool tool:hidden 1"],
    );
}

#[test]
fn code_that_is_still_loaded_counts_though_approved_code_is_back_on_the_disk() {
    let mut log = Scribe::new();
    log.session(1, &[]).approve().day(2).session(2, &[]);
    log.template.server = code(1).digest();
    let user = log.call("a").hand_over();
    assert_eq!(strictly(&user, &["log"]).1, ["files code 1"]);
}

#[test]
fn less_protection_is_an_exception_until_it_is_approved_and_across_archives() {
    let flags = ["--grant", "read.grant", "--on-drift", "block"];
    let (user, since) = approved(&flags);
    user.issue("read.grant", "--tool read --expires 1d");
    serve(&user, "files", &flags, &["read", "write"]);
    assert_eq!(strictly(&user, &[&since]), (0, vec![]));

    user.ok(&["archive"]);
    let since = now();
    serve(&user, "files", &[], &["write"]);
    let exception = ["files protection [grant,blocking] 1"];
    assert_only_strict_fails(&user, &since, &exception);
    std::fs::remove_file(user.path("home/log.archive-0001.cbor")).unwrap();
    assert_only_strict_fails(&user, &since, &exception);
    for command in ["verify", "drift"] {
        assert!(
            user.ok(&[command])
                .contains("no grant or a wider one, no blocking")
        );
    }

    assert!(user.ok(&["approve", "files"]).contains("LESS PROTECTION"));
    let since = now();
    serve(&user, "files", &[], &["write"]);
    assert_eq!(strictly(&user, &[&since]), (0, vec![]));
    assert_eq!(
        user.verify(&["--strict"]).1["gaps"][0]["kind"],
        "in-predecessor"
    );
}

#[test]
fn a_grant_that_came_after_the_approval_and_went_again_is_only_a_note() {
    let (user, since) = approved(&[]);
    serve(&user, "files", &["--grant", "read.grant"], &["write"]);
    serve(&user, "files", &[], &["write"]);
    assert_eq!(
        strictly(&user, &[&since]),
        (0, vec!["files weakened [grant] 1".to_owned()])
    );
    for command in ["verify", "drift"] {
        assert!(
            user.ok(&[command])
                .contains("less protection than in an earlier session")
        );
    }
}

#[test]
fn chosen_entries_and_the_time_before_a_log_cover_nothing() {
    let user = Scribe::new()
        .session(1, &[])
        .approve()
        .day(2)
        .call("a")
        .hand_over();
    user.ok(&["bundle", "log", "--tool", "a", "--out", "chosen"]);
    assert_eq!(strictly(&user, &["log"]).0, 0);
    for (arguments, gap) in [
        (&["chosen"][..], "chosen"),
        (&["log", "--since=2026-02-01"], "late-start"),
    ] {
        assert_eq!(user.verify(arguments).0, 0);
        let (exit, report) = user.verify(&[&["--strict"], arguments].concat());
        assert_eq!((exit, &report["gaps"][0]["kind"]), (3, &json!(gap)));
    }
}

/// G is a session under a grant and N one without; A approves, and X archives. The period starts at `|`.
#[test]
fn the_approved_protection_is_that_of_the_last_session_before_the_last_approval() {
    for (steps, exit) in [
        ("GA|N", 3),
        ("GXA|N", 3),
        ("NAGA|N", 3),
        ("NAG|N", 0),
        ("NAXG|N", 0),
        ("GANXA|N", 0),
        ("GANX|N", 3),
    ] {
        let user = User::new();
        user.write("plugin", "");
        user.offer("1", &[tool("read", "")]);
        user.issue("g", "--tool read");
        let mut since = String::new();
        for step in steps.chars() {
            match step {
                'G' => serve(&user, "files", &["--grant", "g"], &["read"]),
                'N' => serve(&user, "files", &[], &["read"]),
                'A' => _ = user.ok(&["approve", "files"]),
                'X' => _ = user.ok(&["archive"]),
                _ => since = now(),
            }
        }
        assert_eq!(strictly(&user, &[&since]).0, exit, "{steps}");
    }
}

#[test]
fn a_lock_approves_code_and_never_less_protection() {
    let mut log = Scribe::new();
    log.session(1, &[&["tool", "a"]]).approve().session(1, &[]);
    let mut release = Release::new("files", code(2).digest(), Step::Approved);
    release.lock = Some(Hash::default());
    log.push(&release);
    let user = log.day(2).session(2, &[]).call("a").hand_over();
    let found = strictly(&user, &["log", "--since=2026-03-02"]);
    assert_eq!(found, (3, vec!["files protection [grant] 1".to_owned()]));
}

#[test]
fn a_tool_is_not_approved_by_being_gone_or_by_an_empty_list() {
    let (user, _) = approved(&[]);
    user.offer("1", &[]);
    for name in ["files", "empty"] {
        serve(&user, name, &[], &[]);
        user.ok(&["approve", name]);
    }
    let since = now();
    for name in ["files", "empty"] {
        serve(&user, name, &[], &["write"]);
    }
    assert_only_strict_fails(
        &user,
        &since,
        &["empty tool tool:write 1", "files tool tool:write 1"],
    );
}

#[test]
fn a_trial_under_blocking_leaves_no_note_but_real_use_does() {
    let (user, since) = approved(&[]);
    for (tools, notes) in [(&[][..], 0), (&["read"], 1)] {
        serve(&user, "files", &["--on-drift", "block"], tools);
        serve(&user, "files", &[], &["read"]);
        assert_eq!(strictly(&user, &[&since]).1.len(), notes);
    }
}
