//! No alarm without a cause, and no silence where a command can't know.

use std::fs;

use serde_json::{Value, json};

use crate::{scribe::Scribe, support::*};

/// A blocking session that is offered one tool with this schema. Returns whether the tool ran.
fn runs(user: &User, schema: Value) -> bool {
    user.offer("1", &[json!({"name": "search", "inputSchema": schema})]);
    let mut proxy = user.wrap(&["--on-drift", "block", "--", &puppet()]);
    let is_shown = proxy.list() == ["search"];
    assert_eq!(
        proxy.ask(call(1, "search", json!({})))["result"].is_object(),
        is_shown
    );
    proxy.finish();
    is_shown
}

#[test]
fn a_schema_that_is_built_from_a_set_does_not_drift() {
    let user = User::new();
    for required in [["a", "b", "c"], ["c", "a", "b"], ["b", "c", "a"]] {
        assert!(runs(
            &user,
            json!({"required": required, "properties": {"a": {"enum": required}}})
        ));
    }
    assert_eq!(user.findings(), [""; 0]);
    assert!(!runs(
        &user,
        json!({"required": ["a", "b"], "properties": {"a": {"enum": ["a", "b", "c"]}}})
    ));
}

#[test]
fn a_value_that_varies_can_be_approved_once() {
    const VARIES: &str = "tool:search:/inputSchema/properties/fields/default";
    let user = User::new();
    let schema = |default: u8, title: &str| json!({"title": title, "properties": {"fields": {"default": default}}});
    assert!(runs(&user, schema(1, "old")) && !runs(&user, schema(2, "old")));
    for (wrong, why) in [
        ("tool:serch:/a", "no definition of `tool:serch`"),
        ("tool:search:/a", "no value at `/a`"),
        ("search", "ITEM:POINTER"),
    ] {
        let ran = user.run(&["approve", "puppet", "--varies", wrong]);
        assert!(
            ran.code == 2 && ran.err.contains(why) && user.entries("approval").is_empty(),
            "{}",
            ran.err
        );
    }

    let out = user.ok(&["approve", "puppet", "--varies", VARIES, "--by", "owner"]);
    assert!(
        out.contains("tool:search may have any value at /inputSchema/properties/fields/default"),
        "{out}"
    );
    assert_eq!(user.entries("variance")[0]["body"]["by"], "owner");
    assert!(runs(&user, schema(3, "old")) && user.verify(&[]).0 == 0);

    assert!(!runs(&user, schema(4, "new")) && user.verify(&[]).0 == 3);
    user.ok(&["approve", "puppet"]);
    user.ok(&["bundle", "--out", "b"]);
    assert!(runs(&user, schema(5, "new")) && user.verify(&["b"]).0 == 0);

    fs::rename(user.log(), user.path("old")).unwrap();
    user.ok(&["recover"]);
    assert!(runs(&user, schema(6, "new")));
    user.ok(&["verify", "old", "home/log.cbor"]);
}

#[test]
fn status_says_when_no_call_can_be_recorded() {
    type Harm = fn(&User);
    let harms: [(Harm, &str); 3] = [
        (
            |user| fs::remove_file(user.path("home/signing.key")).unwrap(),
            "signing.key is missing",
        ),
        (|user| user.write("home/salt.key", "ruined"), "salt.key"),
        (
            |user| user.write("home/log.cbor.lock", "x"),
            "a sync of the log failed",
        ),
    ];
    for (harm, cause) in harms {
        let user = User::new();
        user.session(&["a"]);
        user.write("config.json", "{}");
        harm(&user);
        let ran = user.run(&["status", "--config", "config.json"]);
        assert!(
            ran.code == 2 && ran.out.contains("EVERY CALL IS REFUSED") && ran.out.contains(cause),
            "{}",
            ran.out
        );
        assert!(
            ran.out.contains("restore it") || ran.out.contains("mcp-receipt recover"),
            "{}",
            ran.out
        );
    }
}

#[test]
fn a_file_that_is_no_log_is_called_so() {
    let user = User::new();
    user.write("srv.py", "print('hello')\n");
    let ran = user.run(&["verify", "srv.py"]);
    assert!(
        ran.code == 1 && ran.out.starts_with("srv.py: NOT A LOG") && !ran.out.contains("DAMAGED"),
        "{}",
        ran.out
    );
}

#[test]
fn without_the_salt_a_message_cannot_be_checked() {
    let (owner, auditor) = (User::new(), User::new());
    owner.session(&["a"]);
    auditor.session(&[]);
    owner.ok(&["bundle", "--out", auditor.path("b").to_str().unwrap()]);
    let seq = owner.entries("call")[0]["seq"].to_string();
    auditor.write("right", call(1, "a", json!({})).to_string());
    let words = ["show", "b", "--entry", &seq, "--match", "right"];
    let ran = auditor.run(&words);
    assert!(
        ran.code == 1 && ran.out.contains("can't check") && !ran.out.contains("NOT match"),
        "{}",
        ran.out
    );
    let fields: Value =
        serde_json::from_str(&auditor.run(&[&words[..], &["--json"]].concat()).out).unwrap();
    assert!(fields["matches"].is_null() && fields["why"].as_str().unwrap().contains("can't check"));

    owner.write("wrong", "{}");
    assert!(
        owner
            .run(&["show", "--entry", &seq, "--match", "wrong"])
            .out
            .contains("does NOT match")
    );
}

#[test]
fn part_of_a_log_says_that_it_cannot_know_the_rest() {
    let mut log = Scribe::new();
    let user = log
        .session(1, &[])
        .day(2)
        .call("a")
        .day(4)
        .day(5)
        .call("b")
        .day(9)
        .call("c")
        .day(10)
        .call("d")
        .hand_over();
    user.ok(&[
        "bundle",
        "log",
        "--since=2026-03-05",
        "--until=2026-03-06",
        "--out",
        "range",
    ]);
    user.ok(&["bundle", "log", "--tool", "b", "--out", "selection"]);
    for [file, filter] in [
        ["range", "--since=2026-03-10"],
        ["range", "--entry=4"],
        ["selection", "--tool=a"],
    ] {
        let ran = user.run(&["show", file, filter]);
        assert!(
            ran.code == 2 && ran.err.contains("can't know"),
            "{file} {filter}: {}{}",
            ran.out,
            ran.err
        );
    }
    assert!(
        user.run(&["show", "range", "--since=2026-03-02"])
            .err
            .contains("can't know")
    );
    let quiet = user.run(&["show", "range", "--since=2026-03-06", "--until=2026-03-06"]);
    assert_eq!((quiet.code, quiet.out + &quiet.err), (0, String::new()));

    for (file, knows) in [("selection", false), ("range", true)] {
        user.ok(&["report", file, "--out", "r.html"]);
        let page = user.read("r.html");
        assert_eq!(
            (
                page.contains("Nothing was refused."),
                page.contains("can't know")
            ),
            (knows, !knows)
        );
    }
}

#[test]
fn a_misspelt_server_is_answered_with_the_names() {
    let user = User::new();
    user.session(&["a"]);
    assert_eq!(user.run(&["show", "--server", "pupet"]).code, 2);
    for command in [
        &["show"][..],
        &["drift"],
        &["replay"],
        &["export", "--format=csv"],
    ] {
        let ran = user.run(&[command, &["--server", "pupet"]].concat());
        assert!(
            (ran.out + &ran.err).contains("it knows: puppet"),
            "{command:?}"
        );
    }
}

#[cfg(unix)]
#[test]
fn a_response_that_cannot_be_recorded_after_a_revocation_is_an_error_and_not_silence() {
    let user = User::new();
    user.issue("g", "--tool t");
    let script = format!(
        "head -n 1 > asked; until [ -e go ]; do sleep 0.05; done; echo '{}'",
        response(1, json!({}))
    );
    let mut proxy = user.wrap(&["--grant", "g", "--", "sh", "-c", &script]);
    proxy.send(call(1, "t", json!({})));
    eventually(|| !user.read("asked").is_empty());
    user.ok(&["grant", "revoke", "g"]);
    user.write("home/log.cbor", "ruined");
    user.write("go", "");
    let answer = String::from_utf8(proxy.line()).unwrap();
    assert!(
        answer.contains(r#""id":1"#) && answer.contains("can't be recorded"),
        "{answer}"
    );
}

#[test]
fn a_list_of_too_many_items_is_refused_before_it_fills_the_log() {
    let user = User::new();
    let tools = |range: std::ops::Range<u32>| {
        Vec::from_iter(range.map(|number| json!({"name": number.to_string()})))
    };
    user.offer("1", &tools(0..60_000));
    let mut proxy = user.wrap_puppet();
    let refused = proxy.request("tools/list", json!({}));
    assert!(
        refused["error"]["message"]
            .as_str()
            .is_some_and(|why| why.contains("at most 10,000 items"))
    );
    assert!(fs::metadata(user.log()).unwrap().len() < 10_000);

    // The limit is a listing's, and not a page's.
    let first = json!({"tools": tools(0..2), "nextCursor": "2"});
    user.answers(&[
        ("tools/list", first.to_string()),
        (
            "tools/list2",
            json!({"tools": tools(2..10_001)}).to_string(),
        ),
    ]);
    assert!(proxy.request("tools/list", json!({}))["result"].is_object());
    assert!(proxy.request("tools/list", json!({"cursor": "2"}))["error"].is_object());
    assert!(proxy.ask(call(1, "0", json!({})))["result"].is_object());
}

#[test]
fn a_proxy_that_could_not_start_goes_on_once_the_cause_is_gone() {
    let user = User::new();
    user.write("disk", "a file where the log's folder should be");
    let mut proxy = user.wrap(&["--log", "disk/log.cbor", "--", &puppet()]);
    (0..2).for_each(|id| {
        assert_eq!(
            proxy.ask(call(id, "early", json!({})))["error"]["code"],
            -32603
        )
    });
    fs::remove_file(user.path("disk")).unwrap();
    // Together, so that one waits in a buffer while the other starts the server.
    proxy.send(format!(
        "{}\n{}",
        call(2, "a", json!({})),
        call(3, "b", json!({}))
    ));
    assert_eq!(
        [proxy.receive(), proxy.receive()].map(|answer| answer["result"].is_object()),
        [true; 2]
    );
    assert!(proxy.finish().success() && !user.read("received").contains("early"));
}
