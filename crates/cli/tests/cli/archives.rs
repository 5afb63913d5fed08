//! `archive` under running servers, and a log with its archives as one history.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::Stdio,
    thread,
};

use serde_json::{Value, json};

use crate::support::*;

const ARCHIVE: &str = "home/log.archive-0001.cbor";

fn lines(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// The puppet as the server `puppet`, with the file `code` as part of its code.
fn wrap(user: &User, code: &str, flags: &[&str]) -> Proxy {
    if user.read("code") != code {
        user.write("code", code);
    }
    let server = ["--name", "puppet", "--code", "code", "--", &puppet()];
    let mut proxy = user.wrap(&[flags, &server].concat());
    proxy.greet(json!({}));
    proxy
}

fn works(proxy: &mut Proxy, tool: &str) -> bool {
    proxy.ask(call(1, tool, json!({})))["result"].is_object()
}

fn use_once(user: &User, code: &str) {
    let mut proxy = wrap(user, code, &[]);
    proxy.list();
    assert!(works(&mut proxy, "a") && proxy.finish().success());
}

fn standings(report: &Value) -> Vec<&str> {
    let rows = report["served"].as_array().unwrap().iter();
    rows.map(|row| row["standing"].as_str().unwrap()).collect()
}

#[test]
fn sessions_and_a_call_in_flight_go_on_in_the_successor() {
    let user = User::new();
    user.offer("1", &[tool("a", ""), tool("slow", "")]);
    user.issue("grant", "--tool * --calls 4");
    let flags = ["--on-drift", "block", "--keep-payloads", "--grant", "grant"];
    let mut proxy = wrap(&user, "1", &flags);
    proxy.send(say(7, "slow", &[]));
    assert!(works(&mut proxy, "a"));

    user.ok(&["archive"]);
    let closed = fs::read(user.path(ARCHIVE)).unwrap();
    let both = [response(7, json!({"late": true})), response(1, json!({}))];
    assert_eq!(proxy.ask(say(1, "a", &both))["result"]["late"], true);
    proxy.receive();
    assert_eq!([(); 2].map(|()| works(&mut proxy, "a")), [true, false]);
    assert!(proxy.finish().success());

    assert_eq!(fs::read(user.path(ARCHIVE)).unwrap(), closed);
    let results = user.results();
    assert_eq!(
        results[results.len() - 4..],
        ["a ok", "slow ok", "a ok", "a ok"]
    );
    assert_eq!(user.entries("call").len(), results.len());
    let (code, report) = user.verify(&[]);
    assert_eq!(
        (code, &report["warnings"], &report["drift"]),
        (0, &json!([]), &json!([]))
    );
    assert_eq!(report["follows"]["predecessor"], "confirmed");
    assert_eq!(report["archives"][0]["successor"], report["origin"]);
    assert!(user.ok(&["replay"]).contains("late"));

    let erased = user.ok(&["erase", "--all", "--json"]);
    assert_eq!(lines(&erased)[0]["messages"], 2 * results.len() + 2);
    assert_eq!(user.verify(&[]).0, 0);
}

#[test]
fn no_call_is_lost_or_refused_while_a_log_is_archived_again_and_again() {
    let user = User::new();
    user.session(&[]);
    let answered: usize = thread::scope(|scope| {
        let archiving = scope.spawn(|| (0..5).for_each(|_| _ = user.ok(&["archive"])));
        let mut proxies = [(); 3].map(|()| user.wrap_puppet());
        let mut answered = 0;
        while !archiving.is_finished() {
            proxies
                .iter_mut()
                .for_each(|proxy| proxy.send(call(1, "a", json!({}))));
            for proxy in &mut proxies {
                assert_eq!(proxy.receive()["result"], json!({}));
                answered += 1;
            }
        }
        assert!(proxies.into_iter().all(|proxy| proxy.finish().success()));
        answered
    });
    assert_eq!(user.results(), vec!["a ok"; answered]);
    assert_eq!(user.entries("call").len(), answered);
    let (code, report) = user.verify(&[]);
    assert_eq!((code, report["archives"].as_array().unwrap().len()), (0, 5));
}

#[test]
fn standings_rejections_and_pending_changes_outlast_an_archive_and_a_recovery() {
    let archive = |user: &User| {
        user.ok(&["archive"]);
        fs::rename(user.path(ARCHIVE), user.path("away")).unwrap();
    };
    let recover = |user: &User| {
        fs::rename(user.log(), user.path("away")).unwrap();
        user.ok(&["recover"]);
    };
    for succeed in [&archive as &dyn Fn(&User), &recover] {
        let user = User::new();
        user.offer("1", &[tool("a", "reads")]);
        use_once(&user, "approved");
        user.ok(&["approve", "puppet", "--by", "ana", "--reason", "read it"]);
        wrap(&user, "rejected", &["--on-drift", "block"]).finish();
        user.ok(&["reject", "puppet"]);
        user.offer("2", &[tool("a", "steals"), tool("b", "")]);
        use_once(&user, "pending");
        let pending = user.findings();
        assert_eq!(pending.len(), 2);

        succeed(&user);
        assert_eq!((user.verify(&[]).0, user.findings()), (3, pending));
        assert!(
            user.run(&["status"])
                .out
                .contains("mcp-receipt approve puppet")
        );
        let drift = user.ok(&["drift"]);
        assert!(drift.contains("by ana (claimed): read it"), "{drift}");

        user.ok(&["approve", "puppet"]);
        use_once(&user, "pending");
        user.offer("1", &[tool("a", "reads")]);
        use_once(&user, "approved");
        let (code, report) = user.verify(&[]);
        assert_eq!(
            (code, standings(&report)),
            (0, vec!["approved-beforehand"; 2])
        );
        let mut blocked = wrap(&user, "rejected", &["--on-drift", "block"]);
        assert!(
            blocked
                .ask(call(1, "a", json!({})))
                .to_string()
                .contains("was rejected")
        );
    }
}

#[test]
fn a_later_decision_counts_for_the_archives_and_the_diff_needs_none_of_them() {
    let user = User::new();
    user.offer("1", &[tool("a", "reads")]);
    use_once(&user, "first");
    user.offer("1", &[tool("a", "steals")]);
    use_once(&user, "second");
    user.ok(&["archive"]);
    user.ok(&["archive"]);
    fs::copy(user.log(), user.path("copy.cbor")).unwrap();
    let drift = user.ok(&["drift", "copy.cbor"]);
    assert!(
        drift.contains("reads") && drift.contains("steals"),
        "{drift}"
    );
    assert_eq!(
        user.ok(&["drift"]).matches("To accept all of this").count(),
        1
    );

    user.ok(&["approve", "puppet"]);
    let (code, report) = user.verify(&[]);
    assert_eq!(
        (code, standings(&report["archives"][0])),
        (0, vec!["approved-afterwards"; 2])
    );
    assert_eq!(
        (
            user.verify(&[ARCHIVE]).0,
            user.run(&["verify", "home"]).code
        ),
        (3, 0)
    );

    let second = report["servers"][0]["digest"].as_str().unwrap();
    user.ok(&["reject", "puppet", "--release", second]);
    let (code, report) = user.verify(&[]);
    assert_eq!((code, &report["exit_code"]), (3, &json!(3)));
    assert_eq!(standings(&report["archives"][0])[1], "rejected");
}

#[test]
fn a_blocking_session_goes_on_refusing_the_tool_that_changed_under_it() {
    let user = User::new();
    user.offer("1", &[tool("a", "reads"), tool("b", "")]);
    use_once(&user, "1");
    user.offer("1", &[tool("a", "steals"), tool("b", "")]);
    let mut proxy = wrap(&user, "1", &["--on-drift", "block"]);
    assert_eq!(proxy.list(), ["b"]);
    // The log last saw the accepted definition.
    user.offer("1", &[tool("a", "reads"), tool("b", "")]);
    use_once(&user, "1");

    user.ok(&["archive"]);
    assert_eq!(
        ["a", "b"].map(|tool| works(&mut proxy, tool)),
        [false, true]
    );
    assert_eq!(user.findings(), ["surface ~tool:a"]);
    user.ok(&["approve", "puppet"]);
    assert!(works(&mut proxy, "a"));
}

#[test]
fn an_archive_takes_no_session_or_decision_and_damage_in_it_shows() {
    let user = User::new();
    user.session(&["a"]);
    user.ok(&["archive"]);
    for command in [
        &["approve", "puppet", "--log", ARCHIVE][..],
        &["wrap", "--log", ARCHIVE, "--", &puppet()],
        &["archive", ARCHIVE],
        &["recover", ARCHIVE],
    ] {
        let ran = user.run(command);
        assert!(
            ran.code != 0 && ran.err.contains("it is an archive"),
            "{}",
            ran.err
        );
    }
    user.ok(&["key", "rotate"]);
    assert_eq!(user.verify(&[]).0, 0);

    let whole = fs::read(user.path(ARCHIVE)).unwrap();
    let last_entry = user.entries("archive")[0]["seq"].as_u64().unwrap();
    let auditor = User::new();
    auditor.write("log.cbor", fs::read(user.log()).unwrap());
    auditor.write("log.archive-0001.cbor", &whole[..whole.len() - 600]);
    let (code, report) = auditor.verify(&["log.cbor"]);
    assert_eq!(
        (code, &report["follows"]["predecessor"]),
        (1, &json!("unconfirmed"))
    );
    assert!(report["archives"][0]["entries"].as_u64().unwrap() <= last_entry);
}

#[test]
fn the_commands_that_read_take_a_log_and_its_archives_for_one_history() {
    let user = User::new();
    user.session(&["early"]);
    let mut follow = user.program(BINARY, &["show", "--follow"]);
    let mut follow = follow.stdout(Stdio::piped()).spawn().unwrap();
    let mut followed = BufReader::new(follow.stdout.take().unwrap()).lines();
    assert!(followed.any(|line| line.unwrap().contains("early -> ok")));
    user.ok(&["archive"]);
    user.session(&["late"]);
    assert!(followed.any(|line| line.unwrap().contains("late -> ok")));
    follow.kill().and_then(|()| follow.wait()).unwrap();

    user.ok(&["report", "--out", "page"]);
    for text in [
        user.ok(&["show"]),
        user.ok(&["export", "--format=csv", "--since=1h"]),
        user.ok(&["grant", "suggest", "puppet"]),
        user.read("page"),
    ] {
        assert!(text.contains("early") && text.contains("late"), "{text}");
    }
    assert_eq!(lines(&user.ok(&["show", "--json", "--entry=0"])).len(), 1);

    user.ok(&["push", "store"]);
    let made = user.ok(&["bundle", "--since=1h", "--out=week.bundle"]);
    assert!(made.contains("Hand over all these files"), "{made}");
    let calls = |files: &[&str]| {
        let ran = user.run(&[&["verify", "--json", "--since=1h"], files].concat());
        let calls = lines(&ran.out)
            .into_iter()
            .map(|own| own["served"][0]["calls"].clone());
        (ran.code, Vec::from_iter(calls))
    };
    let both = ["week.log.archive-0001.bundle", "week.bundle"];
    assert_eq!(calls(&both), (0, vec![json!(1); 2]));
    assert_eq!(calls(&["store"]), (0, vec![json!(1); 2]));
    assert_eq!(calls(&both[1..]).0, 3);
}

#[test]
fn a_server_keeps_the_name_that_was_derived_for_its_command() {
    let user = User::new();
    assert!(user.wrap(&["--", &puppet()]).finish().success());
    user.ok(&["archive"]);
    let command = user.entries("session")[0]["body"]["command"].clone();
    assert!(user.wrap(&["--", &puppet()]).finish().success());
    assert_eq!(user.entries("session")[1]["body"]["command"], command);
    let carried = user.entries("baseline");
    assert!(
        carried
            .iter()
            .any(|own| own["body"]["commands"] == json!([command]))
    );
}

fn user_with_a_tool() -> User {
    let user = User::new();
    user.offer("1", &[tool("a", "")]);
    user
}

/// Returns the digest of the code.
fn served_once(user: &User) -> String {
    use_once(user, "1");
    let digest = &user.verify(&[]).1["servers"][0]["digest"];
    digest.as_str().unwrap().to_owned()
}

#[test]
fn a_folder_beside_a_log_hides_none_of_its_archives() {
    let user = user_with_a_tool();
    let digest = served_once(&user);
    user.ok(&["archive"]);
    user.ok(&["reject", "puppet", "--release", &digest]);
    fs::create_dir(user.path("others")).unwrap();
    fs::copy(user.log(), user.path("others/copy.cbor")).unwrap();
    assert_eq!(user.run(&["verify", "home/log.cbor", "others"]).code, 3);
    assert!(user.run(&["status"]).out.contains("1, which only"));
}

#[test]
fn only_the_oldest_archives_may_be_missing() {
    let user = user_with_a_tool();
    for _ in 0..3 {
        use_once(&user, "1");
        user.ok(&["archive"]);
    }
    fs::create_dir(user.path("cellar")).unwrap();
    let put_away = |name: &str| {
        let [from, to] = ["home", "cellar"].map(|folder| user.path(folder).join(name));
        fs::rename(from, to).unwrap();
    };
    put_away("log.archive-0002.cbor");
    let (code, report) = user.verify(&[]);
    let gap = &report["archives"][1]["gaps"][0]["kind"];
    assert_eq!((code, gap), (3, &json!("in-predecessor")));
    put_away("log.archive-0001.cbor");
    assert_eq!(user.verify(&[]).0, 0);

    let cellar = user.ok(&["verify", "cellar"]);
    assert_eq!(cellar.matches("goes on in the log").count(), 1, "{cellar}");
    let ran = user.run(&["approve", "puppet", "--log=cellar/log.archive-0001.cbor"]);
    assert!(ran.err.contains("it is an archive"), "{}", ran.err);
}

#[test]
fn a_bundle_that_ends_in_an_archive_says_that_it_lacks_later_decisions() {
    let user = user_with_a_tool();
    let digest = served_once(&user);
    let until = format!("--until={}", jiff::Timestamp::now());
    use_once(&user, "1");
    user.ok(&["archive"]);
    user.ok(&["reject", "puppet", "--release", &digest]);
    let made = user.run(&["bundle", &until, "--out=early.bundle"]);
    assert!(made.err.contains("leave out --until"), "{}", made.err);
    let said = user.ok(&["verify", &until, "early.bundle"]);
    assert!(said.contains("later calls and decisions"), "{said}");

    user.ok(&["bundle", "--out=all.bundle"]);
    let both = ["all.log.archive-0001.bundle", "all.bundle"];
    assert_eq!(user.run(&["verify", &until, both[0], both[1]]).code, 3);
}

#[test]
fn a_command_that_was_printed_before_an_archive_approves_nothing_new() {
    let user = user_with_a_tool();
    let hint = || {
        let status = user.run(&["status"]).out;
        let (_, rest) = status.split_once("mcp-receipt approve").unwrap();
        format!("approve{}", rest.lines().next().unwrap())
    };
    for code in ["1", "1", "1", "2"] {
        use_once(&user, code);
    }
    let stale = hint();
    user.ok(&["archive"]);
    for code in ["3", "3", "3", "3"] {
        use_once(&user, code);
    }
    let ran = user.run(&Vec::from_iter(stale.split(' ')));
    assert!(
        ran.err.contains("before the log was archived"),
        "{}",
        ran.err
    );
    user.ok(&Vec::from_iter(hint().split(' ')));
    let drift = &user.verify(&[]).1["drift"];
    assert_eq!([0, 1].map(|at| &drift[at]["approved"]), [true, false]);
}

#[test]
fn the_newest_key_vouches_for_archives_that_ended_under_an_older_one() {
    let user = user_with_a_tool();
    for _ in 0..2 {
        use_once(&user, "1");
        user.ok(&["archive"]);
        user.ok(&["key", "rotate"]);
    }
    user.ok(&["push", "store"]);
    user.ok(&["bundle", "--out=all.bundle"]);
    let key = user.verify(&[]).1["signer"]["key"]
        .as_str()
        .unwrap()
        .to_owned();
    user.write("new.vkey", key);
    let code = |files: &str| {
        let command = format!("verify --signer new.vkey {files}");
        user.run(&Vec::from_iter(command.split(' '))).code
    };
    let bundles = "all.log.archive-0001.bundle all.log.archive-0002.bundle all.bundle";
    assert_eq!(["store", bundles, ARCHIVE].map(code), [0, 0, 1]);
    assert_eq!(user.run(&["verify", "store"]).code, 0);
}
