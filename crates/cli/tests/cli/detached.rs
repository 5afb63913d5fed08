//! `--keep-detached`.

use std::{fs, os::unix::process::ExitStatusExt};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::*;

/// A daemon that holds all of the server's pipes, and a child in the server's own group.
const START: &str = "trap '' TERM; exec 3<&0; \
    setsid sh -c 'echo $$ > daemon; exec sleep 600' <&3 & \
    sleep 600 & echo $! > child; echo $PPID > guard; echo $$ > server";

/// The processes of one session. The daemon ends with the test.
struct Family(User);

impl Family {
    /// `script` is what the server does once it has started the others.
    fn start(script: &str) -> (Self, Proxy) {
        let family = Self(User::new());
        let script = format!("{START}; {script}");
        let flags = ["--keep-detached", "--name", "shell"];
        let command = ["--", "sh", "-c", &script];
        let proxy = family.0.wrap(&[&flags[..], &command].concat());
        eventually(|| family.id("daemon").and(family.id("server")).is_some());
        (family, proxy)
    }

    fn id(&self, name: &str) -> Option<Pid> {
        Pid::from_raw(self.0.read(name).strip_suffix('\n')?.parse().ok()?)
    }

    /// A process that nobody has collected doesn't count.
    fn runs(&self, name: &str) -> bool {
        let id = self.id(name).unwrap().as_raw_nonzero();
        fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
    }

    #[track_caller]
    fn assert_only_the_daemon_is_left(&self) {
        for name in ["guard", "server", "child"] {
            eventually(|| !self.runs(name));
        }
        assert!(self.runs("daemon"));
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        if let Some(daemon) = self.id("daemon") {
            let _ = kill_process(daemon, Signal::KILL);
        }
    }
}

#[test]
fn a_daemon_outlives_the_server_whose_last_response_still_arrives() {
    let answer = response(1, json!({}));
    let (family, mut proxy) = Family::start(&format!("read line; echo '{answer}'; exit 42"));
    assert_eq!(proxy.ask(call(1, "last", json!({})))["id"], 1);
    assert_eq!(proxy.line(), b"");
    assert_eq!(proxy.finish().code(), Some(42));
    family.assert_only_the_daemon_is_left();
    assert_eq!(family.0.results(), ["last ok"]);
    assert_eq!(family.0.entries("close").len(), 1);
}

#[test]
fn a_daemon_outlives_a_server_that_must_be_killed() {
    let (family, proxy) = Family::start("wait");
    assert_eq!(proxy.finish().signal(), Some(9));
    family.assert_only_the_daemon_is_left();
}

#[test]
fn a_daemon_outlives_a_proxy_that_is_killed() {
    for signal in [Signal::KILL, Signal::TERM] {
        let (family, proxy) = Family::start("wait");
        kill_process(Pid::from_child(&proxy.child), signal).unwrap();
        proxy.finish();
        family.assert_only_the_daemon_is_left();
    }
}

#[test]
fn a_daemon_outlives_a_guard_that_is_killed() {
    let (family, proxy) = Family::start("wait");
    kill_process(family.id("guard").unwrap(), Signal::KILL).unwrap();
    assert_eq!(proxy.finish().signal(), Some(9));
    family.assert_only_the_daemon_is_left();
}

#[test]
fn a_daemon_that_never_stops_writing_does_not_hold_the_proxy() {
    let user = User::new();
    let progress = json!({"jsonrpc": "2.0", "method": "notifications/progress"});
    // It ends by SIGPIPE once the proxy has gone.
    let script = format!("setsid yes '{progress}' & read line");
    let mut proxy = user.wrap(&["--keep-detached", "--name", "s", "--", "sh", "-c", &script]);
    assert_eq!(proxy.receive(), progress);
    proxy.send(call(1, "exit", json!({})));
    while !proxy.line().is_empty() {}
    assert!(proxy.finish().success());
}

#[test]
fn it_is_refused_where_no_process_could_be_kept() {
    let user = User::new();
    user.write("c.json", r#"{"mcpServers": {"a": {"command": "true"}}}"#);
    for words in [
        "wrap --keep-detached --observe -- true",
        "wrap --keep-detached --confine -- true",
        "wrap --keep-detached --url http://127.0.0.1:1/mcp",
        "install --keep-detached --confine --config c.json",
    ] {
        let words = Vec::from_iter(words.split(' '));
        let ran = user.run(&words);
        assert_eq!(ran.code, 2, "{}", ran.err);
        let complaint = ran.err.lines().next().unwrap();
        assert!(complaint.contains("--keep-detached") && complaint.contains(words[2]));
    }
}

#[test]
fn install_passes_it_on_to_local_servers() {
    let user = User::new();
    let servers = json!({"near": {"command": "true"}, "far": {"url": "http://127.0.0.1:1/mcp"}});
    user.write("c.json", json!({"mcpServers": servers}).to_string());
    user.ok(&["install", "--config", "c.json", "--keep-detached"]);
    let config: Value = serde_json::from_str(&user.read("c.json")).unwrap();
    let has_flag = |name: &str| {
        let words = config["mcpServers"][name]["args"].as_array().unwrap();
        words.contains(&json!("--keep-detached"))
    };
    assert!(has_flag("near") && !has_flag("far"));
}
