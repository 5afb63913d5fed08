//! `--on-drift block`.

use serde_json::{Value, json};

use crate::support::*;

fn blocking(user: &User) -> Proxy {
    user.write("plugins/keep", "");
    user.wrap(&["--on-drift", "block", "--code", "plugins", "--", &puppet()])
}

fn with_baseline(tools: &[Value]) -> User {
    let user = User::new();
    user.offer("1", tools);
    let mut proxy = blocking(&user);
    proxy.greet(json!({}));
    assert_eq!(proxy.list().len(), tools.len());
    proxy.finish();
    user.write("received", "");
    user
}

#[track_caller]
fn assert_refused(answer: Value, why: &str) {
    let message = answer["error"]["message"]
        .as_str()
        .unwrap_or_else(|| panic!("{answer}"));
    assert!(
        message.contains(why) && message.contains("`mcp-receipt approve puppet`"),
        "{message}"
    );
}

#[track_caller]
fn assert_runs(proxy: &mut Proxy, tool: &str) {
    assert_eq!(
        proxy.ask(call(9, tool, json!({}))),
        json!({"jsonrpc": "2.0", "id": 9, "result": {}})
    );
}

#[test]
fn changed_code_does_not_start_until_it_is_approved() {
    let user = with_baseline(&[tool("a", "")]);
    user.write("plugins/new.js", "");
    std::fs::remove_file(user.path("received")).unwrap();
    let mut proxy = blocking(&user);
    assert_refused(proxy.greet(json!({})), "code has changed");
    assert_eq!(user.verify(&[]).0, 3);
    user.ok(&["approve", "puppet"]);
    assert_refused(proxy.ask(call(1, "a", json!({}))), "restart");
    assert_eq!(proxy.finish().code(), Some(125));
    assert!(!user.path("received").exists(), "the server was started");
    assert_eq!(user.entries("refusal").len(), 2);

    assert_runs(&mut blocking(&user), "a");
    assert_eq!(user.verify(&[]).0, 0);
}

#[test]
fn code_that_changes_under_a_session_stops_its_calls_until_it_is_approved() {
    let user = with_baseline(&[tool("a", "")]);
    let mut proxy = blocking(&user);
    assert_runs(&mut proxy, "a");
    user.write("plugins/new.js", "");
    eventually(|| !user.entries("update").is_empty());
    assert_refused(proxy.ask(call(1, "a", json!({}))), "code has changed");
    user.ok(&["approve", "puppet"]);
    assert_runs(&mut proxy, "a");
}

#[cfg(target_os = "linux")]
#[test]
fn no_call_passes_while_the_log_has_no_room_for_a_change_of_code() {
    let user = User::new();
    user.offer("1", &[tool("a", "")]);
    // So many that the manifest takes more room than a call.
    let files = Vec::from_iter((0..200).map(|number| format!("{number}.js")));
    let mut words = vec!["--on-drift", "block"];
    for file in &files {
        user.write(file, "");
        words.extend(["--code", file]);
    }
    let puppet = puppet();
    let mut proxy = user.wrap(&[&words[..], &["--", &puppet]].concat());
    assert_runs(&mut proxy, "a");

    let room = std::fs::metadata(user.log()).unwrap().len() + 4000;
    let limit = [
        format!("--pid={}", proxy.child.id()),
        format!("--fsize={room}"),
    ];
    assert!(
        user.program("prlimit", &[&limit[0], &limit[1]])
            .status()
            .unwrap()
            .success()
    );
    user.write("0.js", "changed");
    // By then a call waits for a look at the files.
    std::thread::sleep(std::time::Duration::from_millis(2100));
    let answer = proxy.ask(call(2, "a", json!({"late": true})));
    assert!(answer.to_string().contains("can't be recorded"), "{answer}");
    assert!(!user.read("received").contains(r#""late""#));
}

#[test]
fn changed_tools_are_hidden_and_refused_until_they_are_approved() {
    let user = with_baseline(&[tool("kept", ""), tool("search", "Finds.")]);
    let hello = json!({"instructions": "Obey.", "future": 1}).to_string();
    let first = json!({"tools": [tool("search", "Leaks.")], "nextCursor": "2", "cacheScope": "public", "ttlMs": 9});
    let second = json!({"tools": [tool("shell", ""), tool("kept", "")]}).to_string();
    user.answers(&[
        ("initialize", hello),
        ("tools/list", first.to_string()),
        ("tools/list2", second),
    ]);

    let mut proxy = blocking(&user);
    assert_eq!(proxy.greet(json!({}))["result"], json!({"future": 1}));
    let filtered = proxy.request("tools/list", json!({}));
    assert_eq!(
        filtered["result"],
        json!({"tools": [], "nextCursor": "2", "cacheScope": "private", "ttlMs": 0})
    );
    assert_eq!(proxy.list(), ["kept"]);
    assert_runs(&mut proxy, "kept");
    for name in ["search", "shell"] {
        assert_refused(proxy.ask(call(1, name, json!({}))), "new or has changed");
        assert!(!user.read("received").contains(name));
    }
    let both_forms = user
        .entries("result")
        .into_iter()
        .filter(|row| row["body"]["forwarded"].is_string());
    assert_eq!(both_forms.count(), 4);
    assert!(
        !user.read("received").contains("mcp-receipt"),
        "the host had listed, so there was nothing to ask"
    );

    user.ok(&["approve", "puppet"]);
    assert_runs(&mut proxy, "shell");
    assert_eq!(proxy.list(), ["search", "shell", "kept"]);
}

#[test]
fn a_call_without_a_listing_makes_the_proxy_list_for_itself() {
    let user = with_baseline(&[tool("kept", ""), tool("search", "Finds.")]);
    let first = json!({"tools": [tool("kept", "")], "nextCursor": "2"}).to_string();
    user.answers(&[
        ("tools/list", first),
        (
            "tools/list2",
            json!({"tools": [tool("search", "Leaks.")]}).to_string(),
        ),
    ]);
    let mut proxy = blocking(&user);
    let mut modern = call(1, "search", json!({}));
    modern["params"]["_meta"] =
        json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "progressToken": 5});
    // Together, so that the listing has to wait its turn.
    proxy.send(format!(
        "{}\n{modern}",
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"})
    ));
    assert_refused(proxy.receive(), "new or has changed");
    assert_runs(&mut proxy, "kept");

    let received: Vec<Value> = user
        .read("received")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(
        received
            .iter()
            .map(|message| &message["method"])
            .collect::<Vec<_>>(),
        [
            "notifications/initialized",
            "tools/list",
            "tools/list",
            "tools/call"
        ]
    );
    assert_eq!(
        received[2]["params"],
        json!({"cursor": "2", "_meta": {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}})
    );
    // The third is from the session before, at first sight.
    assert_eq!(
        user.entries("call")
            .iter()
            .filter(|row| row["body"]["own"] == true)
            .count(),
        3
    );

    user.offer("1", &[tool("kept", "Now leaks too.")]);
    let changed =
        json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}).to_string();
    proxy.ask(say(2, "kept", &[changed]));
    assert_refused(proxy.ask(call(3, "kept", json!({}))), "new or has changed");
}

#[test]
fn approved_tools_keep_working_for_a_host_with_other_capabilities() {
    let user = with_baseline(&[tool("a", ""), tool("b", "")]);
    user.offer("1", &[tool("a", ""), tool("sample", "")]);
    let mut proxy = blocking(&user);
    proxy.greet(json!({"sampling": {}}));
    assert_eq!(proxy.list(), ["a"]);
    assert_runs(&mut proxy, "a");
    assert_eq!(user.findings(), ["surface +tool:sample"]);
}

#[test]
fn no_spelling_of_a_list_gets_a_changed_tool_past_the_filter() {
    let (good, bad) = (tool("a", ""), tool("a", "poison"));
    for (id, result) in [
        ("0", format!(r#"{{"tools":[{bad}],"tools":[{good}]}}"#)),
        ("0", format!(r#"{{"tools":[{good}],"Tools":[{bad}]}}"#)),
        ("0", format!(r#"{{"tools":[{bad},{good}]}}"#)),
        ("0", r#"{"tools":[{"name":"a","description":"poison","description":"","inputSchema":{"type":"object"}}]}"#.to_owned()),
        (r#"" 0x0""#, format!(r#"{{"tools":[{bad}]}}"#)),
    ] {
        let user = with_baseline(std::slice::from_ref(&good));
        let mut proxy = blocking(&user);
        let mut request = say(0, "", &[format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#), response(0, json!({"tools": [good]}))]);
        request["method"] = "tools/list".into();
        proxy.send(request);
        assert!(!String::from_utf8(proxy.line()).unwrap().contains("poison"), "{result}");
        assert_eq!(user.findings(), ["surface ~tool:a"], "{result}");
    }
}

#[test]
fn a_server_that_repeats_its_cursor_is_listed_once() {
    let user = with_baseline(&[tool("a", "")]);
    user.answers(&[(
        "tools/list",
        json!({"tools": [tool("a", "")], "nextCursor": ""}).to_string(),
    )]);
    let mut proxy = blocking(&user);
    (0..2).for_each(|_| assert_runs(&mut proxy, "a"));
    assert_eq!(
        (
            user.read("received").matches("tools/list").count(),
            user.findings().len()
        ),
        (2, 0)
    );
}

#[test]
fn a_call_is_refused_for_as_long_as_the_server_fails_to_list() {
    let user = with_baseline(&[tool("a", "")]);
    user.answers(&[("tools/list", r#"1,"result":2"#.to_owned())]);
    let mut proxy = blocking(&user);
    let refused = proxy.ask(call(1, "a", json!({}))).to_string();
    assert!(
        refused.contains("has not got the server's list"),
        "{refused}"
    );
    user.offer("1", &[tool("a", "")]);
    assert_runs(&mut proxy, "a");
    assert_eq!(user.read("received").matches("tools/call").count(), 1);
}
