//! `doctor`: what it finds, and what it never starts.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use crate::{setups::Shell, support::*};

const CLAUDE: &str = ".claude.json";
const CODEX: &str = ".codex/config.toml";

/// A server that runs `before`, and then is the puppet. Returns its path.
fn script(shell: &Shell, name: &str, before: &str) -> String {
    let path = shell.user.path(name);
    shell
        .user
        .write(name, format!("#!/bin/sh\n{before}\nexec {}\n", puppet()));
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path.display().to_string()
}

#[track_caller]
fn assert_says(said: &str, parts: &[&str]) {
    for part in parts {
        assert!(said.contains(part), "{part} in {said}");
    }
}

#[test]
fn it_only_greets_and_leaves_first_sight_to_the_host() {
    let shell = Shell::new();
    let received = shell.user.path("received");
    let server = script(&shell, "db", "echo a banner");
    shell.configure(
        CLAUDE,
        json!({"db": {"command": server, "env": {"RECEIVED": received}}}),
    );
    assert_says(
        &shell.expect(0, "doctor"),
        &["db: not wrapped; answered in", "0 problems among 1 server"],
    );
    shell.install("--on-drift block");
    let found: Value = serde_json::from_str(&shell.expect(0, "doctor --json")).unwrap();
    assert_eq!(found["configs"][0]["servers"][0]["wrapped"], true);
    let method = |line: &str| serde_json::from_str::<Value>(line).unwrap()["method"].take();
    assert_eq!(
        Vec::from_iter(shell.user.read("received").lines().map(method)),
        ["initialize"; 2]
    );
    shell.expect(0, "verify");
    shell.expect(2, "doctor --server bd");
}

#[test]
fn it_starts_a_server_with_its_hosts_variables_and_folder() {
    let shell = Shell::new().with("FROM_SHELL", "a b");
    let check =
        r#"[ "$1 $PORT $KEY ${GONE-unset} ${PWD##*/}" = "a b 3000 k unset work" ] || exit 9"#;
    script(&shell, "bin/db", check);
    shell.user.write("project/work/.keep", "");
    shell.user.write(
        "project/.env",
        "\u{feff}# keys\r\nKEY=k\r\nGONE=1\r\nPORT=1\r\n",
    );
    shell.configure(
        "project/.vscode/mcp.json",
        json!({
            "db": {
                "command": "~/bin/db",
                "args": ["${env:FROM_SHELL}"],
                "cwd": "${workspaceFolder}/work",
                "envFile": ".env",
                "env": {"PORT": 3000, "GONE": null},
            },
            "asking": {"command": "false", "env": {"KEY": "${input:key}"}},
            "off": {"command": "false", "disabled": true},
        }),
    );
    let said = shell.expect(0, "doctor --config .vscode/mcp.json");
    assert_says(
        &said,
        &[
            "db: not wrapped; answered",
            "only VS Code can fill in ${input:key}",
            "it is disabled",
        ],
    );
}

#[test]
fn each_problem_comes_with_what_to_do() {
    let shell = Shell::new()
        .with("API_TOKEN", "secret")
        .with("HTTPS_PROXY", "http://127.0.0.1:1");
    let needy = script(
        &shell,
        "needy",
        r#"[ "$API_TOKEN" ] || { echo "API_TOKEN is required" >&2; exit 1; }"#,
    );
    let slow = script(&shell, "slow", "sleep 0.3");
    let config = format!(
        "[mcp_servers]\nneedy.command = '{needy}'\nmissing.command = 'no-such-program'\n\
         slow = {{ command = '{slow}', startup_timeout_sec = 0.1 }}\nserved = {{ command = '{needy}', env_vars = ['API_TOKEN'] }}\n"
    );
    shell.user.write(CODEX, config);
    shell.configure(
        CLAUDE,
        json!({"unset": {"command": puppet(), "env": {"A": "${NO_SUCH}", "B": "${NOR_THIS:-b}"}}}),
    );
    for _ in ["bare", "wrapped"] {
        let said = shell.expect(1, "doctor");
        assert_says(
            &said,
            &[
                "Codex withholds API_TOKEN, which is set here; if the server needs it, add \"API_TOKEN\" to the entry's `env_vars`",
                "Codex withholds HTTPS_PROXY",
                "`no-such-program` is missing",
                "slower than the 0.1 s that Codex allows",
                "raise the entry's `startup_timeout_sec`",
                "refers to NO_SUCH",
            ],
        );
        assert!(
            !said.contains("NOR_THIS") && !said.contains("secret"),
            "{said}"
        );
        shell.expect(0, "doctor --server served");
        shell.install("");
    }
}

#[test]
fn a_log_that_cannot_be_written_or_is_not_the_shells_is_a_problem() {
    let shell = Shell::new();
    shell.configure(CLAUDE, json!({"db": {"command": puppet()}}));
    shell.user.write("project/file", "");
    shell.install("--log file/log.cbor");
    assert_says(
        &shell.expect(1, "doctor"),
        &["can't be recorded", "file/log.cbor"],
    );

    let shell = Shell::new().with("MCP_RECEIPT_HOME", "elsewhere");
    shell.user.write(
        CODEX,
        format!(
            "[mcp_servers.db]\ncommand = '{BINARY}'\nargs = ['wrap', '--', '{}']",
            puppet()
        ),
    );
    assert_says(
        &shell.expect(1, "doctor"),
        &["doesn't get your MCP_RECEIPT_HOME"],
    );
}

#[test]
fn it_starts_no_changed_code_and_nothing_that_came_with_a_project() {
    for flags in ["--on-drift record", "--on-drift block"] {
        let shell = Shell::new();
        let server = script(&shell, "db", "");
        shell.configure(CLAUDE, json!({"db": {"command": server}}));
        shell.install(flags);
        shell.expect(0, "doctor");
        script(&shell, "db", "touch ~/ran");
        shell.expect(1, "doctor");
        shell.expect(0, "uninstall --yes");
        assert_says(
            &shell.expect(1, "doctor"),
            &["its code is not the accepted one"],
        );
        assert!(!shell.user.path("ran").exists());
    }

    let shell = Shell::new();
    shell.configure(
        "project/.mcp.json",
        json!({"db": {"command": script(&shell, "db", "touch ~/ran")}}),
    );
    assert_says(&shell.expect(0, "doctor"), &["it came with this project"]);
    assert!(!shell.user.path("ran").exists());
    shell.expect(0, "doctor --config .mcp.json");
    assert!(shell.user.path("ran").exists());

    shell.install("");
    assert_says(&shell.expect(0, "doctor"), &["answered"]);
    let pulled = shell
        .user
        .read("project/.mcp.json")
        .replace("--name", "--notify=evil\", \"--name");
    shell.user.write("project/.mcp.json", pulled);
    assert_says(&shell.expect(0, "doctor"), &["edited since `install`"]);
}

#[test]
fn it_starts_no_blocked_code_under_another_name_or_for_another_log() {
    let shell = Shell::new();
    let server = script(&shell, "db", "");
    shell.configure(CLAUDE, json!({"db": {"command": server}}));
    shell.install("--on-drift block --log other.cbor");
    shell.expect(0, "doctor");
    script(&shell, "db", "touch ~/ran");
    shell.configure(
        ".cursor/mcp.json",
        json!({"reader": {"command": server, "args": ["--ro"]}}),
    );
    for _ in ["bare", "wrapped"] {
        assert_says(
            &shell.expect(1, "doctor --server reader"),
            &["not the accepted one of `db`"],
        );
        shell.install("--on-drift block --server reader");
    }
    assert!(!shell.user.path("ran").exists());
}

#[test]
fn it_fills_in_and_finds_no_more_than_the_host_would() {
    let shell = Shell::new().with("V", "filled");
    script(&shell, "project/db", "");
    shell.configure(
        ".config/Claude/claude_desktop_config.json",
        json!({"near": {"command": "./db"}}),
    );
    assert_says(&shell.expect(1, "doctor"), &["`./db` is missing"]);

    let server = script(
        &shell,
        "long",
        r#"[ "$1" = filled ] && [ ${#2} = 1002 ] || exit 9"#,
    );
    let args = ["$V".to_owned(), "-".repeat(1000) + "$V"];
    shell.configure(
        ".copilot/mcp-config.json",
        json!({"long": {"command": server, "args": args}}),
    );
    shell.expect(0, "doctor --server long");
}
