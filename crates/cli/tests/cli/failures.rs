//! Kills, full disks and damaged logs under running proxies.

use std::{
    collections::HashSet,
    fs,
    io::{BufRead, Write},
    thread,
    time::Duration,
};

use serde_json::json;

use crate::support::*;

/// Calls until the proxy is killed, `lifetime` after its start. Returns the tools that were answered.
fn call_until_killed(user: &User, label: &str, sync: &str, lifetime: Duration) -> Vec<String> {
    let mut proxy = user.wrap(&["--name", "puppet", "--sync", sync, "--", &puppet()]);
    let Proxy { child, output } = &mut proxy;
    let mut input = child.stdin.take().unwrap();
    let mut answered = Vec::new();
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(lifetime);
            child.kill().unwrap();
        });
        loop {
            let tool = format!("{label}-{}", answered.len());
            let sent = writeln!(input, "{}", call(1, &tool, json!({})));
            let mut line = String::new();
            output.read_line(&mut line).unwrap();
            if sent.is_err() || line.is_empty() {
                break;
            }
            assert!(line.contains("result"), "{line}");
            answered.push(tool);
        }
    });
    answered
}

#[test]
fn eight_proxies_that_are_killed_at_random_lose_no_answered_call() {
    let user = User::new();
    let answered: Vec<String> = thread::scope(|scope| {
        let lives = |worker: u64| {
            let mut answered = Vec::new();
            let mut random = worker + 1;
            for round in 0.. {
                if round >= 8 && answered.len() >= 200 {
                    break;
                }
                random = random
                    .wrapping_mul(6364136223846793005)
                    .wrapping_add(1442695040888963407);
                let lifetime = Duration::from_millis((random >> 33) % (900 + 100 * round));
                answered.extend(call_until_killed(
                    &user,
                    &format!("{worker}-{round}"),
                    ["always", "never"][worker as usize % 2],
                    lifetime,
                ));
            }
            answered
        };
        let workers: Vec<_> = (0..8)
            .map(|worker| scope.spawn(move || lives(worker)))
            .collect();
        workers
            .into_iter()
            .flat_map(|worker| worker.join().unwrap())
            .collect()
    });
    user.session(&[]);

    let (code, report) = user.verify(&["--every-signature"]);
    assert_eq!(
        (
            code,
            report["signer"]["succession"].as_array().unwrap().len()
        ),
        (0, 1),
        "{report}"
    );
    let results: HashSet<String> = user.results().into_iter().collect();
    assert!(
        answered
            .iter()
            .all(|tool| results.contains(&format!("{tool} ok")))
    );
    let called: HashSet<String> = user
        .entries("call")
        .iter()
        .map(|row| row["name"].to_string())
        .collect();
    for line in user.read("received").lines() {
        let request: serde_json::Value = serde_json::from_str(line).unwrap();
        assert!(
            called.contains(&request["params"]["name"].to_string()),
            "ran without a receipt: {line}"
        );
    }
}

#[cfg(unix)]
#[test]
fn when_the_log_cannot_grow_the_call_is_refused_and_never_reaches_the_server() {
    let user = User::new();
    let script = "ulimit -f 16; exec \"$0\" wrap -- \"$1\"";
    let mut proxy = user.start(user.program("sh", &["-c", script, BINARY, &puppet()]));
    let answered = (0..)
        .take_while(|&id| {
            proxy
                .ask(call(id, "early", json!({})))
                .get("result")
                .is_some()
        })
        .count();
    assert!(answered > 3);

    let refusal = proxy.ask(call("late", &"late".repeat(100), json!({})));
    let message = refusal["error"]["message"].as_str().unwrap();
    assert!(
        message.contains("can't be recorded")
            && message.contains("log.cbor")
            && message.contains("too large"),
        "{message}"
    );
    proxy.finish();
    assert!(!user.read("received").contains("late"));
    assert_eq!(user.verify(&[]).0, 0);
    assert_eq!(
        user.results()
            .iter()
            .filter(|result| *result == "early ok")
            .count(),
        answered
    );
}

#[test]
fn a_damaged_log_starts_no_server_and_the_host_reads_how_to_recover() {
    let user = User::new();
    user.session(&["a"]);
    let mut damaged = fs::read(user.log()).unwrap();
    damaged[800] ^= 1;
    fs::write(user.log(), &damaged).unwrap();
    fs::remove_file(user.path("received")).unwrap();

    let mut proxy = user.wrap_puppet();
    let refusal = proxy.ask(json!({"jsonrpc": "2.0", "id": 0, "method": "initialize"}));
    assert!(
        refusal["error"]["message"]
            .as_str()
            .unwrap()
            .contains("run `mcp-receipt recover ")
    );
    assert_eq!(proxy.finish().code(), Some(125));
    assert!(!user.path("received").exists());
    assert_eq!(
        [user.run(&["checkpoint"]).code, user.run(&["show"]).code],
        [1, 1]
    );

    assert!(user.ok(&["recover"]).contains("log.cbor.aside-1"));
    assert_eq!(
        fs::read(user.path("home/log.cbor.aside-1")).unwrap(),
        damaged
    );
    user.session(&["b"]);
    assert!(user.ok(&["verify"]).contains("succeeds the log"));
}

#[cfg(unix)]
#[test]
fn responses_wait_for_a_locked_log_even_after_the_server_has_exited() {
    let user = User::new();
    let answers: String = (0..20)
        .map(|id| format!("echo '{}'; sleep 0.02; ", response(id, json!({}))))
        .collect();
    let script = format!("head -n 20 > asked; until [ -e go ]; do sleep 0.05; done; {answers}");
    let mut proxy = user.wrap(&["--", "sh", "-c", &script]);
    (0..20).for_each(|id| proxy.send(call(id, "t", json!({}))));
    eventually(|| user.read("asked").lines().count() == 20);
    let lock = fs::File::open(user.path("home/log.cbor.lock")).unwrap();
    lock.lock().unwrap();
    user.write("go", "");
    thread::sleep(Duration::from_secs(5));
    lock.unlock().unwrap();
    (0..20).for_each(|id| assert_eq!(proxy.receive()["id"], id));
}

#[cfg(unix)]
#[test]
fn non_blocking_standard_streams_lose_nothing() {
    use std::os::{fd::OwnedFd, unix::net::UnixStream};
    let user = User::new();
    let (mut host, theirs) = UnixStream::pair().unwrap();
    theirs.set_nonblocking(true).unwrap();
    let mut command = user.program(BINARY, &["wrap", "--", &puppet()]);
    let mut proxy = command
        .stdin(OwnedFd::from(theirs.try_clone().unwrap()))
        .stdout(OwnedFd::from(theirs))
        .spawn()
        .unwrap();
    drop(command);
    eventually(|| user.log().exists() && !user.entries("session").is_empty());
    thread::sleep(Duration::from_millis(300));
    writeln!(host, "{}", call(1, "t", json!({"bytes": 5_000_000}))).unwrap();
    thread::sleep(Duration::from_millis(300));
    assert!(
        std::io::BufReader::new(host)
            .lines()
            .next()
            .unwrap()
            .unwrap()
            .len()
            > 5_000_000
    );
    assert!(proxy.wait().unwrap().success());
}
