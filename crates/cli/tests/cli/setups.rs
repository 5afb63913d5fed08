//! Set-ups that work bare must work after `install`, or be left alone and named.

use std::{fs, os::unix::fs::symlink, path::Path, process::Command};

use serde_json::{Value, json};

use crate::{install::parse, support::*};

const CLAUDE: &str = ".claude.json";
const CURSOR: &str = ".cursor/mcp.json";
const CODEX: &str = ".codex/config.toml";
const CODE: &str = ".config/Code/User/mcp.json";
const GEMINI: &str = ".gemini/settings.json";

/// A shell in the folder `project`, with the user's folder as `~` and only these variables.
pub(crate) struct Shell {
    pub(crate) user: User,
    binary: String,
    variables: Vec<(String, String)>,
}

impl Shell {
    pub(crate) fn new() -> Self {
        let user = User::new();
        user.write("project/.keep", "");
        // Found, and never run.
        user.write("bin/.keep", "");
        for launcher in ["npx", "npm", "uvx", "uv"] {
            symlink("/bin/false", user.path("bin").join(launcher)).unwrap();
        }
        let path = format!("{}:/usr/bin:/bin", user.path("bin").display());
        let home = user.path("").display().to_string();
        let shell = Self {
            user,
            binary: BINARY.to_owned(),
            variables: Vec::new(),
        };
        shell.with("HOME", &home).with("PATH", &path)
    }

    pub(crate) fn with(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .envs(self.variables.iter().cloned())
            .current_dir(self.user.path("project"));
        command
    }

    /// `words` are parted by spaces. Returns all that it printed.
    #[track_caller]
    pub(crate) fn expect(&self, code: i32, words: &str) -> String {
        let output = self
            .command(&self.binary)
            .args(words.split(' '))
            .output()
            .unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(code), "{said}");
        said
    }

    #[track_caller]
    pub(crate) fn install(&self, flags: &str) -> String {
        self.expect(0, format!("install --yes {flags}").trim())
    }

    pub(crate) fn configure(&self, file: &str, servers: Value) {
        let list = if file.contains("ode") {
            "servers"
        } else {
            "mcpServers"
        };
        self.user
            .write(file, format!("{:#}", json!({list: servers})));
    }

    fn entry(&self, file: &str, key: &str) -> Value {
        let config = parse(file, &self.user.read(file));
        let lists = ["mcpServers", "servers", "mcp_servers"].map(|list| &config[list]);
        lists
            .into_iter()
            .chain([&config])
            .find_map(|list| list.get(key))
            .unwrap()
            .clone()
    }

    fn args(&self, file: &str, key: &str) -> String {
        let args: Vec<String> =
            serde_json::from_value(self.entry(file, key)["args"].take()).unwrap();
        args.join(" ")
    }

    fn name(&self, file: &str, key: &str) -> String {
        let args = self.args(file, key);
        args.strip_prefix("wrap --name ")
            .unwrap()
            .split(' ')
            .next()
            .unwrap()
            .to_owned()
    }

    /// As a host that passes on nothing but HOME and PATH.
    fn start(&self, file: &str, key: &str) -> Proxy {
        let entry = self.entry(file, key);
        let mut command = self.command(entry["command"].as_str().unwrap());
        let args = entry["args"].as_array().unwrap().iter();
        command
            .args(args.map(|word| word.as_str().unwrap()))
            .env_remove("XDG_DATA_HOME");
        self.user.start(command)
    }
}

fn run(command: &str) -> Value {
    let (program, args) = command.split_once(' ').unwrap_or((command, ""));
    json!({"command": program, "args": Vec::from_iter(args.split_whitespace())})
}

#[test]
fn one_server_has_one_name_however_hosts_spell_it_and_two_never_share_one() {
    let shell = Shell::new();
    for script in ["project/notes.js", "other/notes.js"] {
        shell.user.write(script, "");
    }
    let node = |script: &str| run(&format!("node {}", shell.user.path(script).display()));
    symlink("/bin/false", shell.user.path("bin/node")).unwrap();
    shell.configure(
        CLAUDE,
        json!({
            "mail": run("npx -y mail"),
            "time": run("uvx mcp-server-time"),
            "notes": node("project/notes.js"),
            "far": {"url": "https://a.test/${KEY}/mcp"},
            "bridge": run("npx mcp-remote https://a.test/mcp"),
            "work": run("npx github"),
            "private": run("npx github"),
        }),
    );
    let full_npx = format!(
        "{} --yes mail@1.0.16 --verbose",
        shell.user.path("bin/npx").display()
    );
    shell.configure(
        CURSOR,
        json!({
            "mail": run(&full_npx),
            "clock": run("uvx mcp_server_time@latest"),
            "notes": node("other/notes.js"),
            "far": {"url": "https://a.test/${env:KEY}/mcp/?a"},
            "bridge": run("npx mcp-remote https://b.test/mcp"),
            "private": run("npx github"),
        }),
    );
    shell.configure("project/.mcp.json", json!({"mail": run("npx mail@latest"), "notes": run("node notes.js"), "time": run("npx time")}));
    shell.install("");
    let names = |file, keys: &str| {
        Vec::from_iter(keys.split(' ').map(|key| shell.name(file, key))).join(" ")
    };
    assert_eq!(
        names(CLAUDE, "mail time notes far bridge work private"),
        "mail time notes far bridge work private"
    );
    assert_eq!(
        names(CURSOR, "mail clock notes far bridge private"),
        "mail time notes-2 far bridge-2 private"
    );
    assert_eq!(
        names("project/.mcp.json", "mail notes time"),
        "mail notes time@project"
    );
}

#[test]
fn a_query_or_a_neighbour_tells_servers_apart_and_a_module_is_one_server() {
    let shell = Shell::new();
    let url = |project: &str| json!({"url": format!("https://a.test/mcp?project={project}")});
    shell.configure(
        CLAUDE,
        json!({"prod": url("prod"), "mail": run("npx mail"), "pg": run("sh -m pg")}),
    );
    shell.configure(
        CURSOR,
        json!({"dev": url("dev"), "live": url("prod"), "post": run("npx mail")}),
    );
    shell.configure(
        GEMINI,
        json!({"post": run("npx mail"), "mail": run("npx mail")}),
    );
    shell.configure(
        "project/.mcp.json",
        json!({"pg": run("/usr/bin/sh -m pg --ro")}),
    );
    for _ in ["first", "again"] {
        shell.install("");
        let entries = [
            (CURSOR, "dev"),
            (CURSOR, "live"),
            (CURSOR, "post"),
            (GEMINI, "post"),
            (GEMINI, "mail"),
            ("project/.mcp.json", "pg"),
        ];
        assert_eq!(
            entries.map(|(file, key)| shell.name(file, key)),
            ["dev", "prod", "mail", "post", "mail", "pg"]
        );
    }
}

#[test]
fn installing_again_keeps_the_variables_that_a_remote_entry_has_got() {
    let mut shell = Shell::new().with("NODE_EXTRA_CA_CERTS", "/ca.pem");
    shell.configure(GEMINI, json!({"far": {"url": "https://a.test/mcp"}}));
    shell
        .user
        .write(CODEX, "[mcp_servers.far]\nurl = 'https://a.test/mcp'\n");
    shell.install("");
    shell.user.write(
        CODEX,
        shell
            .user
            .read(CODEX)
            .replace("env_vars = [", "env_vars = [\"MINE\", "),
    );
    shell.variables.pop();
    shell.install("--keep-payloads");
    assert_eq!(
        shell.entry(GEMINI, "far")["env"]["NODE_EXTRA_CA_CERTS"],
        "/ca.pem"
    );
    assert!(shell.user.read(CODEX).contains("MINE"));
}

#[test]
fn an_entry_that_was_renamed_or_made_remote_by_hand_is_never_garbled() {
    let shell = Shell::new();
    shell.configure(CLAUDE, json!({"db": run("db --port 1"), "far": run("far")}));
    shell.install("");
    let remote = run(&format!("{BINARY} wrap --url https://a.test/mcp"));
    shell.configure(
        CLAUDE,
        json!({"store": shell.entry(CLAUDE, "db"), "far": remote}),
    );
    shell.install("");
    assert!(
        shell
            .expect(2, "uninstall --yes")
            .contains("name it with --server")
    );
    shell.expect(0, "uninstall --yes --server store");
    assert_eq!(
        [shell.entry(CLAUDE, "store"), shell.entry(CLAUDE, "far")],
        [run("db --port 1"), remote]
    );
}

#[test]
fn a_repository_of_dotfiles_is_no_project_and_a_cwd_would_lose_a_shared_grant() {
    let shell = Shell::new();
    symlink(BINARY, shell.user.path("bin/mcp-receipt")).unwrap();
    shell.user.write(".git/HEAD", "");
    shell.configure(".other/mcp.json", json!({"db": run("db")}));
    shell.install("--config ../.other/mcp.json");
    assert!(shell.args(".other/mcp.json", "db").contains("--home"));

    shell.user.write("project/.git/HEAD", "");
    shell.configure(
        "project/.mcp.json",
        json!({"db": {"command": "db", "cwd": "/tmp"}}),
    );
    shell.expect(0, "grant issue --tool a --out g");
    assert!(
        shell
            .expect(2, "install --yes --grant g")
            .contains("from its `cwd`")
    );
}

#[test]
fn code_that_is_blocked_in_one_host_is_blocked_in_the_other() {
    let shell = Shell::new();
    let server = shell.user.path("bin/mail");
    fs::copy(puppet(), &server).unwrap();
    shell.configure(CLAUDE, json!({"mail": run("mail")}));
    shell.configure(
        CURSOR,
        json!({"mail": run(&format!("{} --quiet", server.display()))}),
    );
    shell.install("--on-drift block");
    let mut first = shell.start(CLAUDE, "mail");
    assert!(first.greet(json!({}))["result"].is_object() && first.finish().success());
    fs::write(&server, [fs::read(&server).unwrap(), vec![0]].concat()).unwrap();
    assert!(shell.start(CURSOR, "mail").greet(json!({}))["error"].is_object());
}

#[test]
fn a_config_that_git_shares_gets_no_path_of_this_machine() {
    let (shell, file) = (Shell::new(), "project/.mcp.json");
    shell.configure(file, json!({"db": run(&puppet())}));
    let original = shell.user.read(file);
    assert!(
        shell
            .command("git")
            .args(["init", "-q"])
            .status()
            .unwrap()
            .success()
    );
    assert!(
        shell
            .install("")
            .contains("on your PATH, or have git ignore")
    );
    assert_eq!(shell.user.read(file), original);

    symlink(BINARY, shell.user.path("bin/mcp-receipt")).unwrap();
    for flag in ["--log other.cbor", "--notify /bin/true"] {
        assert!(
            shell
                .expect(2, &format!("install --yes {flag}"))
                .contains("could not be committed")
        );
    }
    assert!(
        shell
            .install("--on-drift block")
            .contains("whoever shares this file needs")
    );
    assert_eq!(shell.entry(file, "db")["command"], "mcp-receipt");
    assert_eq!(
        shell.args(file, "db"),
        format!("wrap --name db --on-drift block -- {}", puppet())
    );
    assert!(shell.start(file, "db").greet(json!({}))["result"].is_object());
    assert!(shell.expect(0, "show").contains("db: initialize"));

    shell.user.write("project/.gitignore", ".mcp.json\n");
    shell.install("");
    assert!(Path::new(shell.entry(file, "db")["command"].as_str().unwrap()).is_absolute());
    shell.expect(0, "uninstall --yes");
    assert_eq!(shell.user.read(file), original);
}

#[test]
fn receipts_reach_the_shells_log_though_the_host_withholds_its_variables() {
    let shell = Shell::new();
    let data = shell.user.path("data").display().to_string();
    let shell = shell.with("XDG_DATA_HOME", &data);
    shell.configure(CLAUDE, json!({"db": run(&puppet())}));
    shell.install("");
    shell.start(CLAUDE, "db").greet(json!({}));
    assert!(shell.expect(0, "show").contains("db: initialize"));
}

#[test]
fn installing_again_changes_the_flags_that_are_given_and_the_plan_is_a_line_a_server() {
    let shell = Shell::new();
    shell.configure(
        CLAUDE,
        json!({"db": run("db --port 1"), "far": {"url": "https://a.test/mcp"}}),
    );
    let original = shell.user.read(CLAUDE);
    assert_eq!(shell.install("--dry-run").lines().count(), 5);
    assert!(shell.install("--dry-run --diff").contains("+"));
    let flags = |key| {
        let args = shell.args(CLAUDE, key).replace(
            &shell
                .user
                .path(".local/share/mcp-receipt")
                .display()
                .to_string(),
            "H",
        );
        args.replace(&format!("wrap --name {key} "), "")
    };
    shell.install("--on-drift block --keep-detached");
    assert!(
        shell
            .expect(2, "install --dry-run --observe")
            .contains("add --reset")
    );
    let said = shell.install("--reset --on-drift hold --keep-payloads --observe");
    let change = "db: wrapped; updated, gets --on-drift hold --keep-payloads --observe, loses --on-drift block --keep-detached";
    assert!(said.contains(change), "{said}");
    assert_eq!(
        flags("db"),
        "--home H --on-drift hold --keep-payloads --observe -- db --port 1"
    );
    assert_eq!(
        flags("far"),
        "--home H --on-drift hold --keep-payloads --url https://a.test/mcp"
    );
    assert!(shell.install("").contains("Nothing was written"));
    shell.install("--reset --server db");
    assert_eq!(flags("db"), "--home H -- db --port 1");
    shell.expect(0, "uninstall --yes");
    assert_eq!(shell.user.read(CLAUDE), original);

    shell.configure(
        CLAUDE,
        json!({"mine": run("mcp-receipt wrap --code=a --sync never -- db --sync b")}),
    );
    shell.install("--sync always");
    assert_eq!(
        shell.args(CLAUDE, "mine"),
        "wrap --code a --sync always -- db --sync b"
    );
}

#[test]
fn a_grant_is_not_installed_on_a_server_that_it_would_bar() {
    let shell = Shell::new();
    shell.configure(CLAUDE, json!({"db": run("db"), "mail": run("mail")}));
    shell.expect(0, "grant issue --server db --tool a --out g");
    assert!(
        shell
            .expect(2, "install --yes --grant g")
            .contains("another server than `mail`")
    );
    assert_eq!(
        (shell.name(CLAUDE, "db"), shell.entry(CLAUDE, "mail")),
        ("db".into(), run("mail"))
    );
}

#[test]
fn an_upgrade_behind_a_link_breaks_nothing_and_a_lost_binary_is_named_and_mended() {
    let mut shell = Shell::new();
    let link = shell.user.path("bin/mcp-receipt");
    let release = |user: &User, version: &str| {
        let _ = fs::remove_dir_all(user.path("cellar")).and(fs::remove_file(&link));
        let binary = user.path(&format!("cellar/{version}/mcp-receipt"));
        fs::create_dir_all(binary.parent().unwrap()).unwrap();
        fs::hard_link(BINARY, &binary)
            .or_else(|_| fs::copy(BINARY, &binary).map(drop))
            .unwrap();
        symlink(&binary, &link).unwrap();
        binary.display().to_string()
    };
    shell.binary = release(&shell.user, "1");
    shell.configure(CLAUDE, json!({"db": run(&puppet())}));
    shell.install("");
    release(&shell.user, "2");
    assert!(shell.start(CLAUDE, "db").greet(json!({}))["result"].is_object());

    fs::remove_file(&link).unwrap();
    shell.binary = BINARY.to_owned();
    assert!(shell.expect(0, "status").contains("CAN'T START"));
    assert!(
        shell
            .expect(1, "doctor")
            .contains("run `mcp-receipt install` again")
    );
    shell.install("");
    shell.expect(0, "doctor");
}

#[test]
fn an_entry_that_starts_wrap_through_a_launcher_is_not_wrapped_again() {
    let shell = Shell::new();
    let entry = run("npx -y mcp-receipt@0.1.0 wrap -- db");
    shell.configure(CLAUDE, json!({"db": entry}));
    assert!(shell.install("").contains("through a launcher"));
    assert_eq!(shell.entry(CLAUDE, "db"), entry);
}

#[test]
fn what_only_its_host_can_run_is_left_alone_and_named() {
    let shell = Shell::new();
    shell.configure(
        CODE,
        json!({
            "debugged": {"command": "node", "dev": {"debug": {"type": "node"}}},
            "boxed": {"command": "node", "sandboxEnabled": true},
            "socket": {"url": "unix:///tmp/a.sock#/mcp"},
            "web": {"type": "ws", "url": "https://a.test"},
            "placeholder": {"type": "http", "url": ""},
        }),
    );
    shell.user.write(CODEX, "[mcp_servers.a]\nurl = 'https://a.test'\nhttp_headers_helper = 'a'\n[mcp_servers.b]\ncommand = 'b'\nexperimental_environment = 'remote'\n");
    let said = shell.install("");
    for why in [
        "debugger",
        "sandboxEnabled",
        "not HTTP",
        "way of its own",
        "another machine",
        "Nothing was written",
    ] {
        assert!(said.contains(why), "{why} in {said}");
    }
}

#[test]
fn the_old_transport_is_wrapped_as_each_host_would_try_it() {
    let shell = Shell::new();
    let old = json!({"old": {"type": "sse", "url": "https://a.test/sse"}});
    for file in [CLAUDE, CODE] {
        shell.configure(file, old.clone());
    }
    shell.configure(GEMINI, json!({"old": {"url": "https://a.test/sse"}}));
    shell.install("");
    let forces =
        [CLAUDE, CODE, GEMINI].map(|file| shell.args(file, "old").contains("--transport sse"));
    assert_eq!(forces, [true, false, false]);
}

#[test]
fn plugins_insiders_and_copilot_are_found() {
    let shell = Shell::new();
    let plugin = ".claude/plugins/cache/market/notes/2.0/.mcp.json";
    let bare =
        json!({"notes": run("node ${CLAUDE_PLUGIN_ROOT}/a.js"), "about": {"text": "no server"}});
    shell.user.write(plugin, bare.to_string());
    let others = [
        ".config/Code - Insiders/User/mcp.json",
        ".copilot/mcp-config.json",
        "project/.github/mcp.json",
        ".gemini/extensions/a/gemini-extension.json",
    ];
    for file in others {
        shell.configure(file, json!({"db": run("npx db")}));
    }
    assert!(
        shell
            .expect(0, "status")
            .contains("can wrap 5 more servers")
    );
    shell.install("");
    assert!(others.iter().all(|file| shell.name(file, "db") == "db"));

    // An update is a new folder, and the same server.
    let updated = plugin.replace("2.0", "3.0");
    shell.user.write(&updated, bare.to_string());
    let list =
        json!({"plugins": {"notes@market": [{"installPath": shell.user.path(&updated).parent()}]}});
    shell
        .user
        .write(".claude/plugins/installed_plugins.json", list.to_string());
    assert!(shell.expect(0, "status").contains("can wrap 1 more server"));
    shell.install("");
    assert_eq!(
        [plugin, &updated].map(|file| shell.name(file, "notes")),
        ["notes", "notes"]
    );
}

#[test]
fn no_secret_of_a_url_is_in_a_command_line_and_each_goes_back_after_an_edit() {
    let shell = Shell::new().with("NODE_EXTRA_CA_CERTS", "/ca.pem");
    let url =
        "https://me:hunter2@a.test/${API_KEY}/9f86d081884c7d659a2feaa0c55ad015/mcp?key=hunter2";
    for file in [CLAUDE, GEMINI] {
        shell.configure(
            file,
            json!({"a": {"url": url}, "b": {"url": url, "headers": {"X": "y"}}}),
        );
    }
    shell.install("");
    for file in [CLAUDE, GEMINI] {
        let args = shell.args(file, "a") + &shell.args(file, "b");
        assert!(
            !["hunter2", "API_KEY", "9f86"]
                .iter()
                .any(|secret| args.contains(secret)),
            "{args}"
        );
        assert_eq!(
            shell.entry(file, "b")["env"]["NODE_EXTRA_CA_CERTS"].is_string(),
            file == GEMINI
        );
        shell
            .user
            .write(file, shell.user.read(file).replace("hunter2", "hunter3"));
    }
    shell.expect(0, "uninstall --yes");
    let url = url.replace("hunter2", "hunter3");
    for file in [CLAUDE, GEMINI] {
        assert_eq!(shell.entry(file, "a"), json!({"url": url}));
        assert_eq!(
            shell.entry(file, "b"),
            json!({"url": url, "headers": {"X": "y"}})
        );
    }
}

#[test]
fn status_names_an_entry_whose_command_line_shows_a_query() {
    let shell = Shell::new();
    shell.configure(
        CLAUDE,
        json!({"old": run(&format!("{BINARY} wrap --url https://a.test/mcp?key=1"))}),
    );
    assert!(shell.expect(0, "status").contains("may hold a secret"));
}

#[test]
fn what_the_first_release_installed_is_mended_and_can_be_uninstalled() {
    let files = [
        (CLAUDE, "claude.json"),
        (CODE, "code.json"),
        (CODEX, "codex.toml"),
    ];
    let read = |file: String| {
        fs::read_to_string(vectors().join("released/0.1/installed").join(file)).unwrap()
    };
    for mends in [true, false] {
        let shell = Shell::new();
        let home = shell.user.path(".local/share/mcp-receipt");
        let remember = |key: &str, name: &str| {
            let record = read(format!("records/{name}.json"));
            mcp_receipt_ledger::save_private(
                &mcp_receipt_ledger::private_file(&home, "installs", key),
                record.as_bytes(),
            )
            .unwrap();
        };
        remember("", "names");
        for (file, name) in files {
            shell.user.write(file, read(format!("after/{name}")));
            remember(shell.user.path(file).to_str().unwrap(), name);
        }
        if mends {
            assert_eq!(shell.name(CODE, "mail"), "mail-2");
            assert!(
                shell
                    .expect(2, "install --yes")
                    .contains("runs WITHOUT --on-drift block")
            );
            assert_eq!(shell.name(CODE, "mail"), "mail");
            assert_eq!(shell.entry(CLAUDE, "mail")["command"], BINARY);
            assert!(shell.args(CLAUDE, "mail").contains("--on-drift block"));
            assert!(!shell.args(CLAUDE, "search").contains("SEARCH_KEY"));
            assert!(
                shell
                    .args(CODEX, "tracker")
                    .contains("--header-env-if-set X-Team=TEAM")
            );
            assert!(
                shell.entry(CODEX, "tracker")["env_vars"]
                    .as_array()
                    .unwrap()
                    .contains(&json!("HTTP_PROXY"))
            );
            assert_eq!(shell.entry(CODE, "mine")["command"], "node");
            assert!(shell.entry(CODEX, "vault")["url"].is_string());
        }
        shell.expect(0, "uninstall --yes");
        for (file, name) in files {
            assert_eq!(
                parse(file, &shell.user.read(file)),
                parse(file, &read(format!("before/{name}")))
            );
        }
    }
}
