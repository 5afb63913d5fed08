//! `install`, `uninstall` and `status`, on each host's config.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use crate::support::*;

const PLAIN: &str = r#"{
  "theme": "dark",
  "LIST": {
    "db": {
      "command": "PUPPET",
      "args": ["--key", "${env:KEY}"],
      "env": { "KEY": "${input:key}" }
    },
    "bare": { "command": "PUPPET" },
    "inline": { "command": "PUPPET --read-only 'two words'" },
    "far": { REMOTE, "headers": { "X-Key": "Bearer ${KEY:-none}" } }
  },
  "zoom": 1.50
}
"#;
const COMMENTED: &str = r#"// my servers
{
	"LIST": {
		/* the database */
		"db": {
			"command": "PUPPET", // pinned
			"args": [
				"--key", // from the vault
				"${env:KEY}",
			],
		},
		"bare": { "command": { "path": "PUPPET", "args": [] } },
		"inline": { "command": "\"PUPPET\" --read-only", "args": [] },
		"far": {
			REMOTE, // the tracker
			"headers": { "X-Key": "Bearer ${KEY:-none}" },
		},
	},
}"#;
const CODEX: &str = r#"# my servers
model = "o"

[mcp_servers.db]
command = 'PUPPET' # pinned
args = [
  "--key", # from the vault
  "${env:KEY}",
]

[mcp_servers.db.env]
KEY = "k"

[mcp_servers]
bare = { command = "PUPPET" }
inline.command = "PUPPET --read-only"

[mcp_servers.far]
url = "URL" # the tracker
http_headers = { X-Key = "Bearer ${KEY:-none}" }
bearer_token_env_var = "RECEIVED"
"#;
const URL: &str = "http://127.0.0.1:PORT/mcp";

/// Each host's file, where its servers are, its text, and how it gives a URL.
const HOSTS: [(&str, &str, &str, &str); 9] = [
    (
        ".config/Claude/claude_desktop_config.json",
        "mcpServers",
        PLAIN,
        r#""url": "URL""#,
    ),
    (
        ".claude.json",
        "mcpServers",
        PLAIN,
        r#""type": "http", "url": "URL""#,
    ),
    (
        ".mcp.json",
        "mcpServers",
        PLAIN,
        r#""type": "http", "url": "URL""#,
    ),
    (".cursor/mcp.json", "mcpServers", PLAIN, r#""url": "URL""#),
    (
        ".vscode/mcp.json",
        "servers",
        COMMENTED,
        r#""type": "http", "url": "URL""#,
    ),
    (
        ".codeium/windsurf/mcp_config.json",
        "mcpServers",
        PLAIN,
        r#""serverUrl": "URL""#,
    ),
    (".codex/config.toml", "mcp_servers", CODEX, ""),
    (
        ".gemini/settings.json",
        "mcpServers",
        PLAIN,
        r#""httpUrl": "URL""#,
    ),
    (
        ".config/zed/settings.json",
        "context_servers",
        COMMENTED,
        r#""url": "URL""#,
    ),
];

fn fill((_, list, text, remote): (&str, &str, &str, &str), port: u16) -> String {
    let url = URL.replace("PORT", &port.to_string());
    text.replace("REMOTE", remote)
        .replace("LIST", list)
        .replace("URL", &url)
        .replace("PUPPET", &puppet())
}

fn as_people_save(text: &str) -> [String; 3] {
    [
        text.to_owned(),
        format!("\u{feff}{}", text.replace('\n', "\r\n")),
        text.replace('\n', "  \n").trim_end().to_owned(),
    ]
}

pub(crate) fn parse(file: &str, text: &str) -> Value {
    fn toml(item: &toml_edit::Item) -> Value {
        match (item.as_table_like(), item.as_array()) {
            (Some(table), _) => table.iter().map(|(key, item)| (key, toml(item))).collect(),
            (_, Some(array)) => array.iter().map(|item| item.as_str()).collect(),
            _ => item.as_str().into(),
        }
    }
    let text = text.trim_start_matches('\u{feff}');
    match file.ends_with(".toml") {
        true => toml(text.parse::<toml_edit::DocumentMut>().unwrap().as_item()),
        false => jsonc_parser::cst::CstRootNode::parse(text, &Default::default())
            .unwrap()
            .to_serde_value()
            .unwrap(),
    }
}

/// As a host does, with none of the user's own environment.
fn start(user: &User, entry: &Value) -> Proxy {
    let launch = if entry["command"].is_object() {
        &entry["command"]
    } else {
        entry
    };
    let args: Vec<&str> = launch["args"]
        .as_array()
        .unwrap()
        .iter()
        .map(|word| word.as_str().unwrap())
        .collect();
    let mut command = user.program(
        launch["command"]
            .as_str()
            .or(launch["path"].as_str())
            .unwrap(),
        &args,
    );
    let variables = entry["env"].as_object().into_iter().flatten();
    command
        .env_remove("MCP_RECEIPT_HOME")
        .envs(variables.map(|(name, value)| (name, value.as_str().unwrap())));
    user.start(command)
}

/// Runs with the user's folder as both the project and `~`.
fn at_home(user: &User, arguments: &[&str]) -> (i32, String) {
    let mut command = user.program(BINARY, arguments);
    command.env("HOME", user.path(""));
    for moved in ["XDG_CONFIG_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR"] {
        command.env_remove(moved);
    }
    let output = command.output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

#[test]
fn each_config_is_wrapped_once_keeps_its_form_and_comes_back_byte_for_byte() {
    for host @ (file, ..) in HOSTS {
        for text in as_people_save(&fill(host, 1)) {
            let user = User::new();
            user.write(file, &text);
            user.ok(&["install", "--config", file, "--dry-run"]);
            assert_eq!(user.read(file), text);
            user.ok(&["install", "--config", file]);
            let once = user.read(file);
            assert_eq!(once.matches(BINARY).count(), 4, "{once}");
            for kept in [
                "\u{feff}",
                "my servers",
                "the database",
                "pinned",
                "from the vault",
                "the tracker",
                "${",
                "1.50",
            ] {
                assert_eq!(
                    once.matches(kept).count(),
                    text.matches(kept).count(),
                    "{kept} in {once}"
                );
            }
            assert_eq!(
                once.replace("\r\n", "").contains('\n'),
                !text.contains('\r'),
                "{once:?}"
            );
            assert!(
                user.ok(&["install", "--config", file])
                    .contains("wrapped already")
            );
            assert_eq!(user.read(file), once);
            user.ok(&["uninstall", "--config", file]);
            assert_eq!(user.read(file), text);
        }
    }
}

#[test]
fn edits_made_since_survive_an_uninstall() {
    let edited = |text: &str| {
        text.replace("--key", "--token")
            .replace("Bearer", "Basic")
            .replace("/mcp\"", "/v2\"")
            + "\n"
    };
    for host @ (file, ..) in HOSTS {
        for text in as_people_save(&fill(host, 1)) {
            let user = User::new();
            user.write(file, &text);
            user.ok(&["install", "--config", file]);
            user.write(file, edited(&user.read(file)));
            user.ok(&["uninstall", "--config", file]);
            let (restored, expected) = (user.read(file), edited(&text));
            assert_eq!(parse(file, &restored), parse(file, &expected), "{restored}");
            for comment in [
                "my servers",
                "the database",
                "pinned",
                "from the vault",
                "the tracker",
            ] {
                assert_eq!(
                    restored.contains(comment),
                    text.contains(comment),
                    "{comment} in {restored}"
                );
            }
        }
    }
}

#[cfg(feature = "net")]
#[test]
fn each_rewritten_command_starts_and_records() {
    use std::io::{BufRead, BufReader, Read, Write};

    for host @ (file, list, ..) in HOSTS {
        let (user, socket) = (
            User::new(),
            std::net::TcpListener::bind("127.0.0.1:0").unwrap(),
        );
        user.write(
            file,
            &as_people_save(&fill(host, socket.local_addr().unwrap().port()))[1],
        );
        user.ok(&["install", "--config", file, "--keep-payloads"]);
        let servers = parse(file, &user.read(file))[list].take();
        for name in ["db", "bare", "inline", "far"] {
            let mut proxy = start(&user, &servers[name]);
            proxy.send(call(1, name, json!({})));
            if name == "far" {
                let mut stream = BufReader::new(socket.accept().unwrap().0);
                let head: Vec<String> = stream
                    .by_ref()
                    .lines()
                    .map(Result::unwrap)
                    .take_while(|line| !line.is_empty())
                    .collect();
                assert!(
                    head.contains(&"x-key: Bearer ${KEY:-none}".to_owned()),
                    "{head:?}"
                );
                stream
                    .read_exact(&mut call(1, name, json!({})).to_string().into_bytes())
                    .unwrap();
                write!(
                    stream.get_mut(),
                    "HTTP/1.1 200 OK\r\n\r\n{}",
                    response(1, json!({}))
                )
                .unwrap();
            }
            assert_eq!(proxy.receive()["result"], json!({}), "{file}");
            assert!(proxy.finish().success());
        }
        assert_eq!(user.results(), ["db ok", "bare ok", "inline ok", "far ok"]);
        assert!(
            user.entries("session")
                .iter()
                .all(|row| row["body"]["kept"] == true)
        );
    }
}

#[test]
fn all_configs_are_found_and_a_broken_one_is_left_alone_with_its_line_named() {
    let user = User::new();
    HOSTS
        .iter()
        .for_each(|host| user.write(host.0, fill(*host, 1)));
    let broken = [
        (".zed/settings.json", "{\n\"a\": 1\n\"b\": 2}", "line 2"),
        (".codex/config.toml", "a = 1\nb = 2\nc =", "line 3"),
    ];
    broken
        .iter()
        .for_each(|(file, text, _)| user.write(file, text));
    assert!(
        at_home(&user, &["status"])
            .1
            .contains("can wrap 32 more servers")
    );
    let (code, said) = at_home(&user, &["install"]);
    assert!(
        code == 2 && said.contains("add --yes") && !user.read(".mcp.json").contains(BINARY),
        "{said}"
    );

    let (code, said) = at_home(&user, &["install", "--yes"]);
    assert_eq!((code, said.matches("Wrote ").count()), (2, 8), "{said}");
    for (file, text, line) in broken {
        assert!(
            said.lines()
                .any(|one| one.contains(file) && one.contains(line)),
            "{said}"
        );
        assert_eq!(user.read(file), text);
    }
    assert!(!at_home(&user, &["status"]).1.contains("unwrapped"));
}

#[test]
fn two_projects_servers_get_different_names_and_keep_them() {
    let (user, db) = (
        User::new(),
        json!({"mcpServers": {"db": {"command": "db-server"}}}),
    );
    user.write("shop/.mcp.json", db.to_string());
    user.write("blog/.cursor/mcp.json", db.to_string());
    user.write(
        "all.json",
        json!({"projects": {"/old/blog": db, "/wiki": db}}).to_string(),
    );
    let configs = [
        "--config",
        "shop/.mcp.json",
        "--config",
        "blog/.cursor/mcp.json",
        "--config",
        "all.json",
    ];
    for _ in 0..2 {
        let said: Value =
            serde_json::from_str(&user.ok(&[&["install", "--json"], &configs[..]].concat()))
                .unwrap();
        let servers = said["configs"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|config| config["servers"].as_array().unwrap());
        assert_eq!(
            servers.map(|server| &server["name"]).collect::<Vec<_>>(),
            ["db", "db@blog", "db@blog-2", "db@wiki"]
        );
        user.ok(&[&["uninstall"], &configs[..]].concat());
        user.write(
            "shop/.mcp.json",
            user.read("shop/.mcp.json")
                .replace("db-server", "db-server@2"),
        );
    }
}

#[test]
fn what_cannot_be_wrapped_is_skipped_with_the_reason() {
    let user = User::new();
    let servers = json!({
        "socket": {"url": "wss://a.test/x"},
        "own": {"url": "https://a.test/mcp", "oauth": {}},
        "extension": {"settings": {}},
        "odd": {"command": "a", "args": [1]},
        "mine": {"command": "mcp-receipt", "args": ["wrap", "--home", user.path("home"), "--", "a"]},
    });
    let text = json!({"mcpServers": servers}).to_string();
    user.write("c.json", &text);
    let said = user.ok(&["install", "--config", "c.json"])
        + &user.ok(&["uninstall", "--config", "c.json"]);
    for why in [
        "not HTTP",
        "way of its own",
        "no command or URL",
        "list of strings",
        "wrapped already",
        "by hand",
    ] {
        assert!(said.contains(why), "{why} in {said}");
    }
    assert_eq!(user.read("c.json"), text);
}

#[test]
fn a_link_and_its_mode_stay_and_the_backup_is_private() {
    let (user, text) = (User::new(), fill(HOSTS[0], 1));
    user.write("dotfiles/c.json", &text);
    fs::set_permissions(
        user.path("dotfiles/c.json"),
        fs::Permissions::from_mode(0o640),
    )
    .unwrap();
    std::os::unix::fs::symlink("dotfiles/c.json", user.path("c.json")).unwrap();
    let said: Value = serde_json::from_str(
        &user.ok(&["install", "--config", "c.json", "--server", "db", "--json"]),
    )
    .unwrap();
    let backup = said["configs"][0]["backup"].as_str().unwrap();
    let mode = |file: &str| user.path(file).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(
        (user.read(backup), mode(backup), mode("c.json")),
        (text.clone(), 0o600, 0o640)
    );
    assert!(user.path("c.json").is_symlink() && user.read("c.json").matches(BINARY).count() == 1);
    user.ok(&["install", "--config", "c.json"]);
    user.ok(&["uninstall", "--config", "c.json"]);
    assert_eq!(user.read("c.json"), text);
}

#[test]
fn status_shows_what_awaits_approval_and_exits_as_verify_does() {
    let user = User::new();
    assert_eq!(at_home(&user, &["status"]).0, 0);
    for description in ["old", "new"] {
        user.offer("1", &[tool("a", description)]);
        let mut proxy = user.wrap_puppet();
        proxy.list();
        proxy.finish();
    }
    let (code, said) = at_home(&user, &["status"]);
    assert!(
        code == 3 && said.contains("mcp-receipt approve puppet"),
        "{said}"
    );
    user.ok(&["approve", "puppet"]);
    assert_eq!(at_home(&user, &["status"]).0, 0);
    user.write("home/log.cbor", "damaged");
    assert_eq!(at_home(&user, &["status"]).0, 1);
}

#[test]
fn what_stays_otherwise_than_was_asked_is_said_and_fails() {
    let user = User::new();
    user.write("c.json", fill(HOSTS[0], 1));
    user.ok(&["install", "--config", "c.json", "--log", "other.cbor"]);
    assert!(
        user.ok(&["status", "--config", "c.json"])
            .contains("other.cbor, was NOT CHECKED")
    );
    let with_proxy = r#""HTTPS_PROXY": "secret", "MCP_RECEIPT_HEADER_1":"#;
    user.write(
        "c.json",
        user.read("c.json")
            .replace(r#""MCP_RECEIPT_HEADER_1":"#, with_proxy),
    );
    assert_eq!(user.run(&["uninstall", "--config", "c.json"]).code, 2);
    assert!(!user.read("c.json").contains("headers"));
}

#[test]
fn a_grant_that_wrap_would_refuse_is_not_installed() {
    let (user, config) = (User::new(), r#"{"mcpServers": {"a": {"command": "true"}}}"#);
    user.write("c.json", config);
    user.ok(&[
        "grant", "issue", "--tool", "a", "--env", "KEY", "--out", "g",
    ]);
    let ran = user.run(&["install", "--config", "c.json", "--grant", "g"]);
    assert!(ran.code == 2 && ran.err.contains("--confine") && user.read("c.json") == config);
    user.ok(&["install", "--config", "c.json", "--grant", "g", "--confine"]);
}

#[test]
fn a_guest_that_is_served_is_recorded_already() {
    let config =
        r#"{"mcpServers": {"a": {"command": "mcp-receipt", "args": ["serve", "a.wasm"]}}}"#;
    let user = User::new();
    user.write("c.json", config);
    assert!(
        user.run(&["install", "--config", "c.json", "--keep-payloads"])
            .out
            .contains("`serve` records it")
    );
    assert_eq!(user.read("c.json"), config);
}
