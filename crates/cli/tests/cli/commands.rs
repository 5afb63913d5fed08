//! The commands around `wrap` and `verify`, and how all of them print.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn show_filters_by_server_tool_outcome_and_time() {
    let user = User::new();
    user.session(&["read", "write"]);
    let mut other = user.wrap(&["--name", "other", "--", &puppet()]);
    other.ask(call(1, "read", json!({"result": {"isError": true}})));
    other.ask(r#"{"id":2,"method":"tools/call","params":{"name":"x","name":"y"}}"#);
    other.finish();
    let shown = |filters: &[&str]| -> Vec<String> {
        let rows = user.ok(&[&["show", "--json"], filters].concat());
        let row = |line| serde_json::from_str::<Value>(line).unwrap();
        rows.lines()
            .map(row)
            .map(|row| {
                format!("{} {} {}", row["kind"], row["server"], row["name"]).replace('"', "")
            })
            .collect()
    };
    assert_eq!(
        shown(&["--server", "puppet", "--tool", "read"]),
        ["call puppet read", "result puppet read"]
    );
    assert_eq!(
        shown(&["--outcome", "tool-error", "--outcome", "refused"]),
        ["result other read", "refusal other y"]
    );
    assert_eq!(
        shown(&["--tool", "write", "--since", "1h", "--until", "2999-01-01"]).len(),
        2
    );
    assert_eq!(
        [
            shown(&["--since", "2999-01-01"]).len(),
            shown(&["--until", "1h"]).len()
        ],
        [0, 0]
    );
    assert_eq!(user.run(&["show", "--since", "last week"]).code, 2);
}

#[test]
fn show_follows_a_live_log() {
    let user = User::new();
    user.session(&["first"]);
    let mut follower =
        user.start(user.program(BINARY, &["show", "--follow", "--json", "--outcome", "ok"]));
    assert_eq!(follower.receive()["name"], "first");
    for tool in ["second", "third"] {
        user.session(&[tool]);
        assert_eq!(follower.receive()["name"], tool);
    }
    user.write("home/log.cbor", "");
    assert_eq!(follower.line(), b"");
    assert!(user.read("stderr").contains("cut or replaced"));
}

#[test]
fn a_rotation_reaches_a_running_session() {
    let user = User::new();
    let mut proxy = user.wrap_puppet();
    proxy.ask(call(1, "before", json!({})));
    let new = user.ok(&["key", "rotate"]);
    proxy.ask(call(2, "after", json!({})));
    let (code, report) = user.verify(&["--signer", new.trim(), "--every-signature"]);
    assert_eq!((code, &report["signer"]["key"]), (0, &json!(new.trim())));
    assert_eq!(user.results(), ["before ok", "after ok"]);
}

#[test]
fn nothing_from_a_peer_reaches_the_terminal_as_a_control_character() {
    let user = User::new();
    let hostile = "\u{1b}]0;x\u{7}\u{9b}2J\u{202e}\r";
    let mut proxy = user.wrap(&["--keep-payloads", "--name", hostile, "--", &puppet()]);
    let info = json!({"_meta": {"io.modelcontextprotocol/serverInfo": {"version": hostile}}});
    proxy.ask(call(1, hostile, json!({"result": info})));
    proxy.finish();
    for command in [
        &["show"][..],
        &["show", "--json"],
        &["verify"],
        &["verify", "--json"],
        &["approve", "x"],
        &["verify", "--since", "1h"],
        &["replay"],
        &["replay", "--json"],
        &["export", "--format", "jsonl"],
        &["export", "--format", "ocsf"],
        &["grant", "suggest", "x"],
    ] {
        let ran = user.run(command);
        let printed = ran.out + &ran.err;
        assert!(
            printed.contains("2J")
                && printed
                    .chars()
                    .all(|c| c == '\n' || (' '..='~').contains(&c) || c == '\u{2014}'),
            "{printed:?}"
        );
    }
    assert_eq!(user.entries("call")[0]["name"], hostile);
}

#[test]
fn a_closed_pipe_is_no_error_and_hides_no_verdict() {
    let user = User::new();
    user.session(&["a"]);
    let damaged = vectors().join("generated/edited.cbor");
    for (command, code) in [
        (&["show"][..], 0),
        (&["checkpoint"], 0),
        (&["completions", "zsh"], 0),
        (&["export", "--format", "csv"], 0),
        (&["replay", damaged.to_str().unwrap()], 1),
        (&["verify", damaged.to_str().unwrap()], 1),
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = user
            .program(BINARY, command)
            .stdout(writer)
            .output()
            .unwrap();
        assert_eq!(
            (output.status.code(), output.stderr),
            (Some(code), Vec::new()),
            "{command:?}"
        );
    }
}

/// The commands on a page of `--help`, each with the heading that it stands under.
fn listed(help: &str) -> Vec<(&str, &str)> {
    let blocks = help
        .split("\n\n")
        .filter_map(|block| block.split_once(":\n"));
    let lists = blocks.take_while(|(heading, _)| !["Arguments", "Options"].contains(heading));
    let rows = lists.flat_map(|(heading, rows)| rows.lines().map(move |row| (heading, row)));
    rows.map(|(heading, row)| (heading, row.split_whitespace().next().unwrap()))
        .filter(|(_, command)| *command != "help")
        .collect()
}

#[test]
fn each_command_is_in_a_group_has_examples_and_completes() {
    let user = User::new();
    let help = user.ok(&["--help"]);
    let script = user.ok(&["completions", "bash"]);
    assert_eq!(listed(&help).len(), 34);
    for (group, command) in listed(&help) {
        assert_eq!(group == "Other", command == "completions");
        assert!(script.contains(command));
        let own = user.ok(&[command, "--help"]);
        assert!(own.contains(&format!("  mcp-receipt {command}")), "{own}");
        for (_, action) in listed(&own) {
            let own = user.ok(&[command, action, "--help"]);
            let example = format!("  mcp-receipt {command} {action}");
            assert!(own.contains(&example), "{own}");
        }
    }
}
