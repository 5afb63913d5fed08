//! Signals, exit status, and what is left when a session ends.

use std::{fs, os::unix::process::ExitStatusExt};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::*;

/// A server that ignores its input and SIGTERM, with a child that has left its group and its parent.
const STUBBORN: &str = "trap '' TERM; (setsid sh -c 'echo $$ >> pids; exec sleep 600' &); \
    sleep 600 & echo $! >> pids; echo $$ >> pids; wait";

fn shell(user: &User, script: &str) -> Proxy {
    user.wrap(&["--name", "shell", "--", "sh", "-c", script])
}

fn stubborn(user: &User) -> Proxy {
    let proxy = shell(user, STUBBORN);
    eventually(|| user.read("pids").lines().count() == 3);
    assert_eq!(survivors(user), 3);
    proxy
}

fn survivors(user: &User) -> usize {
    user.read("pids")
        .lines()
        .filter(|pid| fs::exists(format!("/proc/{pid}")).unwrap())
        .count()
}

fn signal(proxy: &Proxy, signal: Signal) {
    kill_process(Pid::from_child(&proxy.child), signal).unwrap();
}

#[test]
fn closing_stdin_leaves_no_process() {
    let user = User::new();
    assert_eq!(stubborn(&user).finish().signal(), Some(9));
    assert_eq!(survivors(&user), 0);
    assert_eq!(user.entries("close").len(), 1);
}

#[test]
fn killing_the_proxy_leaves_no_process() {
    for sent in [Signal::KILL, Signal::TERM] {
        let user = User::new();
        let proxy = stubborn(&user);
        signal(&proxy, sent);
        eventually(|| survivors(&user) == 0);
    }
}

#[test]
fn a_server_that_exits_takes_its_children_along_and_its_status_and_stderr_pass_through() {
    let user = User::new();
    let mut proxy = shell(
        &user,
        "sleep 600 & echo $! > pids; printf 'bye \\033[0m' >&2; exit 42",
    );
    assert_eq!(proxy.line(), b"");
    assert_eq!((proxy.finish().code(), survivors(&user)), (Some(42), 0));
    assert_eq!(user.read("stderr"), "bye \u{1b}[0m");
}

#[test]
fn a_server_that_dies_of_a_signal_ends_the_proxy_the_same_way_and_its_calls_are_lost() {
    let user = User::new();
    let mut proxy = shell(&user, "read line; kill -SEGV $$");
    proxy.send(call(1, "crash", json!({})));
    assert_eq!(proxy.line(), b"");
    assert_eq!(proxy.finish().signal(), Some(11));
    assert_eq!(user.results(), ["crash lost"]);
    assert_eq!(user.verify(&[]).0, 0);
}

#[test]
fn signals_reach_the_server() {
    let user = User::new();
    let script = "trap 'echo usr1 >> seen' USR1; trap 'echo hup >> seen' HUP; trap 'exit 7' INT; \
        echo ready > seen; while :; do sleep 0.05; done";
    let mut proxy = shell(&user, script);
    for (seen, next) in [
        ("ready", Signal::USR1),
        ("usr1", Signal::HUP),
        ("hup", Signal::INT),
    ] {
        eventually(|| user.read("seen").contains(seen));
        signal(&proxy, next);
    }
    assert_eq!(proxy.line(), b"");
    assert_eq!(proxy.finish().code(), Some(7));
}

#[test]
fn a_call_in_flight_is_still_answered_after_stdin_closes() {
    let user = User::new();
    let mut proxy = shell(
        &user,
        &format!("read line; sleep 6; echo '{}'", response(1, json!({}))),
    );
    proxy.send(call(1, "slow", json!({})));
    drop(proxy.child.stdin.take());
    assert_eq!(proxy.receive()["id"], 1);
    assert!(proxy.finish().success());
}

#[test]
fn a_session_that_stays_open_gets_its_checkpoint_unasked() {
    let user = User::new();
    let mut proxy = user.wrap(&["--sync", "never", "--", &puppet()]);
    proxy.ask(call(1, "t", json!({})));
    let result = user.entries("result")[0]["seq"].as_u64().unwrap();
    eventually(|| user.verify(&[]).1["anchor"]["size"].as_u64().unwrap() > result);
}

#[test]
fn a_program_that_is_not_there_is_named() {
    let ran = User::new().run(&["wrap", "--", "no-such-server"]);
    assert_eq!(ran.code, 127);
    assert!(ran.err.contains("no-such-server"));
}
