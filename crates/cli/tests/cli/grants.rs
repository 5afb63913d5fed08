//! `wrap --grant`: what reaches the server, and what the host is shown.

use serde_json::{Value, json};

use crate::support::*;

#[track_caller]
pub(crate) fn assert_denied(answer: Value, why: &str) {
    let message = answer["error"]["message"]
        .as_str()
        .unwrap_or_else(|| panic!("{answer}"));
    assert!(
        answer["error"]["code"] == -31001 && message.contains(why),
        "{answer}"
    );
}

#[track_caller]
pub(crate) fn assert_runs(proxy: &mut Proxy, tool: &str, arguments: Value) {
    let answer = proxy.ask(call(9, tool, arguments));
    assert!(answer["result"].is_object(), "{answer}");
}

fn under(flags: &str) -> (User, Proxy) {
    let user = User::new();
    user.issue("g", flags);
    let proxy = user.wrap_under("g");
    (user, proxy)
}

fn denials(user: &User) -> Vec<String> {
    let code = |row: &Value| row["body"]["denied"].as_str().unwrap_or("-").to_owned();
    user.entries("refusal").iter().map(code).collect()
}

#[test]
fn no_spelling_reaches_an_ungranted_tool() {
    let (user, mut proxy) = under("--tool search");
    let request = |rest: &str| format!(r#"{{"jsonrpc":"2.0","id":1,{rest}}}"#);
    let calling = |params: &str| request(&format!(r#""method":"tools/call","params":{params}"#));
    let plain = calling(r#"{"name":"shell"}"#);
    let spellings = [
        plain.clone(),
        format!("[{plain}]"),
        format!("[[{plain}]]"),
        format!("\u{feff}{plain}"),
        format!("{plain},"),
        format!("{}{plain}", calling(r#"{"name":"search"}"#)),
        calling(&format!("{{\"name\":\"search\",\"x\":\r{plain}\r}}")),
        r#"{"jsonrpc":"2.0","method":"tools/call","params":{"name":"shell"}}"#.to_owned(),
        r#"{"jsonrpc":"2.0","id":null,"method":"tools/call","params":{"name":"shell"}}"#.to_owned(),
        r#"{"jsonrpc":"2.0","method":"shell"}"#.to_owned(),
        "{'id':1,'method':'tools/call','params':{'name':'shell'}}".to_owned(),
        calling(r#"{"name":"search","name":"shell"}"#),
        calling(r#"{"name":"shell","name":"search"}"#),
        calling(r#"{"name":"search","n\u0061me":"shell"}"#),
        calling(r#"{"name":"search","Name":"shell"}"#),
        calling(r#"{"NAME":"shell"}"#),
        calling(r#"{"name":"\u0073hell"}"#),
        calling(r#"{"name":"Search"}"#),
        calling(r#"{"name":"search\u0000shell"}"#),
        calling(r#"{"name":["search","shell"]}"#),
        calling(r#"["shell"]"#),
        calling(r#"{"name":"search"},"params":{"name":"shell"}"#),
        calling(r#"{"name":"search"},"param\u017f":{"name":"shell"}"#),
        calling(r#"{"name":"shell","requestState":"x","inputResponses":{}}"#),
        calling(r#"{"name":"shell","task":{}}"#),
        request(r#""method":"tools\/call","params":{"name":"shell"}"#),
        request(r#""method":"Tools/Call","params":{"name":"shell"}"#),
        request(r#""method":"ping","method":"tools/call","params":{"name":"shell"}"#),
        request(r#""method":"ping","Method":"tools/call","params":{"name":"shell"}"#),
        request(r#""result":{},"method":"tools/call","params":{"name":"shell"}"#),
        request(r#""method":"shell""#),
        request(r#""method":"tasks/result","params":{"taskId":"shell"}"#),
    ];
    spellings.iter().for_each(|spelling| proxy.send(spelling));
    proxy.send(call("last", "search", json!({})));
    while proxy.receive()["id"] != "last" {}
    assert_eq!(
        user.read("received"),
        format!("{}\n", call("last", "search", json!({})))
    );
    assert_eq!(user.entries("refusal").len(), spellings.len());

    let granted = call(2, "search", json!({}));
    proxy.send(json!([call(3, "shell", json!({})), granted]));
    let ids = [proxy.receive(), proxy.receive()].map(|batch| batch[0]["id"].as_u64().unwrap());
    assert!(ids.contains(&2) && ids.contains(&3));
    assert!(user.read("received").ends_with(&format!("[{granted}]\n")));
}

#[test]
fn each_round_of_a_call_is_decided_anew() {
    let (user, mut proxy) = under("--tool search --arg q=a");
    user.offer("1", &[taking("search", &["q"])]);
    let more = json!({"resultType": "input_required", "requestState": "s"});
    assert_runs(&mut proxy, "search", json!({"q": "a", "result": more}));
    for (tool, q, why) in [
        ("shell", "a", "doesn't allow"),
        ("search", "b", "`q` must be `a`"),
    ] {
        let mut again = call(2, tool, json!({"q": q}));
        again["params"]["requestState"] = "s".into();
        assert_denied(proxy.ask(again), why);
    }
}

#[test]
fn only_tasks_started_under_the_grant_can_be_followed() {
    let user = User::new();
    let task = |id: &str| json!({"result": {"task": {"taskId": id}}});
    assert_runs(&mut user.wrap_puppet(), "shell", task("theirs"));
    user.issue("g", "--tool search");
    assert_runs(&mut user.wrap_under("g"), "search", task("ours"));

    let listed = json!({"tasks": [{"taskId": "theirs"}, {"taskId": "ours"}]});
    user.answers(&[("tasks/list", listed.to_string())]);
    let mut proxy = user.wrap_under("g");
    assert_eq!(
        proxy.request("tasks/list", json!({}))["result"]["tasks"],
        json!([{"taskId": "ours"}])
    );
    for method in ["tasks/get", "tasks/result", "tasks/update", "tasks/cancel"] {
        assert_denied(
            proxy.request(method, json!({"taskId": "theirs"})),
            "not started under",
        );
        assert!(proxy.request(method, json!({"taskId": "ours"}))["result"].is_object());
    }
    user.ok(&["grant", "revoke", "g"]);
    assert_denied(
        proxy.request("tasks/result", json!({"taskId": "ours"})),
        "revoked",
    );
    assert!(proxy.request("tasks/cancel", json!({"taskId": "ours"}))["result"].is_object());
}

#[test]
fn every_page_of_every_list_is_filtered_and_marked_private() {
    let (user, mut proxy) = under("--tool read_* --prompt hello --resource file:///a/*");
    let first = json!({"tools": [tool("shell", "")], "nextCursor": "2"});
    let whole = json!({"tools": [tool("read_a", "")], "cacheScope": "public", "ttlMs": 9});
    let uris = ["file:///a/b", "file:///a/../c", "file:///c"].map(|uri| json!({"uri": uri}));
    user.answers(&[
        ("tools/list", first.to_string()),
        ("tools/list2", whole.to_string()),
        (
            "prompts/list",
            json!({"prompts": [{"name": "other"}, {"name": "hello"}]}).to_string(),
        ),
        ("resources/list", json!({"resources": uris}).to_string()),
    ]);
    assert_eq!(proxy.list(), ["read_a"]);
    let page = proxy.request("tools/list", json!({"cursor": "2"}))["result"].take();
    assert_eq!(
        (&page["cacheScope"], &page["ttlMs"]),
        (&json!("private"), &json!(0))
    );
    let mut list = |method| proxy.request(method, json!({}))["result"].take();
    assert_eq!(
        list("prompts/list"),
        json!({"prompts": [{"name": "hello"}]})
    );
    assert_eq!(list("resources/list"), json!({"resources": [uris[0]]}));
    assert!(
        user.ok(&["show"]).contains("shell"),
        "what is hidden is still recorded"
    );

    let completing = |name| json!({"ref": {"type": "ref/prompt", "name": name}});
    let watching = |uri| json!({"notifications": {"resourceSubscriptions": [uri]}});
    for (method, granted, denied) in [
        (
            "prompts/get",
            json!({"name": "hello"}),
            json!({"name": "other"}),
        ),
        ("resources/read", uris[0].clone(), uris[1].clone()),
        ("resources/subscribe", uris[0].clone(), uris[2].clone()),
        (
            "completion/complete",
            completing("hello"),
            completing("other"),
        ),
        (
            "subscriptions/listen",
            watching("file:///a/b"),
            watching("file:///c"),
        ),
    ] {
        assert!(
            proxy.request(method, granted)["result"].is_object(),
            "{method}"
        );
        assert_denied(proxy.request(method, denied), "doesn't allow");
    }
}

#[test]
fn housekeeping_works_under_a_grant_of_nothing() {
    let (user, mut proxy) = under("--expires 1h");
    proxy.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
    for method in [
        "initialize",
        "server/discover",
        "ping",
        "logging/setLevel",
        "tools/list",
    ] {
        assert!(
            proxy.request(method, json!({}))["result"].is_object(),
            "{method}"
        );
    }
    assert_eq!(
        (user.read("received").lines().count(), denials(&user).len()),
        (6, 0)
    );
}

#[test]
fn a_server_may_sample_or_ask_only_if_that_is_granted() {
    let (user, mut proxy) = under("--tool a --elicitation");
    let asking = |method| json!({"jsonrpc": "2.0", "id": "s", "method": method}).to_string();
    let lines = [
        asking("sampling/createMessage"),
        asking("elicitation/create"),
    ];
    assert_eq!(
        proxy.ask(say(1, "a", &lines))["method"],
        "elicitation/create"
    );
    eventually(|| user.read("received").contains("-31001"));

    let round = |method| json!({"result": {"resultType": "input_required", "inputRequests": {"x": {"method": method}}}});
    assert_runs(&mut proxy, "a", round("elicitation/create"));
    assert_denied(
        proxy.ask(call(2, "a", round("sampling/createMessage"))),
        "sampling",
    );
    assert_eq!(denials(&user), ["sampling", "sampling"]);
    assert_eq!(user.results(), ["a pending", "a lost"]);
}

#[test]
fn arguments_are_bounded_however_they_are_spelled() {
    let flags = "--tool * --arg q{,x}:mode=fast --arg q{,x}:mode=7 --arg-host get:url=example.com";
    let (user, mut proxy) = under(flags);
    user.offer("1", &[taking("q", &["mode"]), taking("get", &["url"])]);
    for mode in [json!("fast"), json!(7), json!(["fast", "7"])] {
        assert_runs(&mut proxy, "q", json!({"mode": mode, "other": "free"}));
    }
    assert_runs(&mut proxy, "get", json!({"url": "https://example.com/a"}));
    assert_runs(&mut proxy, "other", json!({"mode": "slow"}));
    user.write("received", "");
    for (tool, arguments) in [
        ("q", r#"{"mode":"slow"}"#),
        ("Q", r#"{"mode":"slow"}"#),
        ("q", "{}"),
        ("q", r#"{"mode":null}"#),
        ("q", r#"{"mode":[]}"#),
        ("q", r#"{"mode":["fast","slow"]}"#),
        ("q", r#"{"mode":{"fast":1}}"#),
        ("q", r#"{"mode":"fast","mode":"slow"}"#),
        ("q", r#"{"mode":"fast","Mode":"slow"}"#),
        ("q", r#""{\"mode\":\"fast\"}""#),
        ("get", r#"{"url":"https://example.com@other.test/"}"#),
    ] {
        let params = format!(r#"{{"name":"{tool}","arguments":{arguments}}}"#);
        let request = format!(r#"{{"id":1,"method":"tools/call","params":{params}}}"#);
        assert_denied(proxy.ask(request), "must be");
    }
    assert_eq!(user.read("received"), "");
    assert!(
        !user.ok(&["show", "--json"]).contains("slow"),
        "a reason quotes no argument"
    );
}

#[test]
fn a_bound_counts_only_for_an_argument_that_the_tool_was_listed_with() {
    let (user, mut proxy) = under("--tool * --arg-under path,paths=/data");
    user.offer(
        "1",
        &[
            taking("read", &["path"]),
            taking("move", &["source"]),
            tool("vague", ""),
        ],
    );
    let decoy = json!({"path": "/data/a", "source": "/etc/a"});
    for name in ["move", "vague", "unlisted"] {
        assert_denied(
            proxy.ask(call(1, name, decoy.clone())),
            "might check nothing",
        );
    }
    // The server would take its own default for `path`.
    assert_denied(
        proxy.ask(call(1, "read", json!({"paths": ["/data"]}))),
        "might check nothing",
    );
    assert_runs(&mut proxy, "read", json!({"path": "/data/a"}));
    assert_eq!(proxy.list(), ["read"]);
    assert_eq!(denials(&user), ["schema"; 4]);

    user.answers(&[("tools/list", "null".to_owned())]);
    assert_denied(
        user.wrap_under("g").ask(call(1, "read", decoy)),
        "might check nothing",
    );
}

#[test]
fn the_limit_of_calls_holds_across_busy_processes_and_narrowed_copies() {
    let user = User::new();
    user.issue("g", "--tool a --calls 300");
    user.ok(&["grant", "narrow", "g", "--calls", "1000", "--out", "copy"]);
    let allowed: usize = std::thread::scope(|scope| {
        let user = &user;
        let run = |grant| {
            scope.spawn(move || {
                let mut proxy = user.wrap_under(grant);
                (0..50).for_each(|id| proxy.send(call(id, "a", json!({}))));
                (0..50)
                    .filter(|_| proxy.receive()["result"].is_object())
                    .count()
            })
        };
        let runs: Vec<_> = ["g", "copy"].repeat(4).into_iter().map(run).collect();
        runs.into_iter().map(|run| run.join().unwrap()).sum()
    });
    assert_eq!(
        (allowed, denials(&user)),
        (300, vec!["calls".to_owned(); 100])
    );
}

#[test]
fn a_grant_for_one_digest_lapses_when_the_code_changes() {
    let user = User::new();
    user.write("plugins/a.js", "");
    let command = ["--code", "plugins", "--", &puppet()];
    let digest = user.ok(&[&["digest"], &command[..]].concat());
    user.issue("g", &format!("--tool a --digest {}", &digest[..64]));
    let mut proxy = user.wrap(&[&["--grant", "g"], &command[..]].concat());
    assert_runs(&mut proxy, "a", json!({}));
    user.write("plugins/b.js", "");
    eventually(|| !user.entries("update").is_empty());
    assert_denied(proxy.ask(call(1, "a", json!({}))), "another digest");
}

#[test]
fn a_bound_and_a_mark_hold_under_the_alias_that_fastmcp_gives_a_tool() {
    let user = User::new();
    user.issue(
        "g",
        "--tool * --arg send:to=ana --taints fetch --clean-only shell",
    );
    let mut proxy = user.wrap_under("g");
    for tool in ["send", "fetch", "shell"] {
        proxy.ask(call(
            1,
            &format!("__ca83f6b6e1cb_{tool}"),
            json!({"to": "bo"}),
        ));
    }
    proxy.finish();
    let refusals = user.entries("refusal");
    let denied = Vec::from_iter(refusals.iter().map(|row| &row["body"]["denied"]));
    assert_eq!(denied, ["argument", "taint"]);
}
