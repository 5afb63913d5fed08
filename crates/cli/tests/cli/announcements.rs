//! After an approval, a running host is told that its lists changed.
//!
//! That a notification does not come is shown by another, which must come and would follow it.

use std::io::Read;

use serde_json::{Value, json};

use crate::support::*;

/// Each list's method, and the member of its result that holds the items.
const LISTS: [(&str, &str); 3] = [
    ("tools/list", "tools"),
    ("prompts/list", "prompts"),
    ("resources/templates/list", "resourceTemplates"),
];
const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";

/// Has the puppet offer one item on each list, with these descriptions, and declare `listChanged`
/// for the capabilities in `declared`.
fn offer(user: &User, descriptions: [&str; 3], declared: &[&str]) {
    let capabilities: Value = ["tools", "prompts", "resources"]
        .into_iter()
        .map(|name| (name, json!({"listChanged": declared.contains(&name)})))
        .collect();
    let hello = json!({"capabilities": capabilities});
    let mut answers = vec![
        ("initialize", hello.to_string()),
        ("subscriptions/listen", "never".to_owned()),
    ];
    for ((method, key), description) in LISTS.into_iter().zip(descriptions) {
        answers.push((method, json!({key: [tool("a", description)]}).to_string()));
    }
    user.answers(&answers);
}

fn blocking(user: &User, flags: &[&str]) -> Proxy {
    user.write("plugins/keep", "");
    let usual = ["--on-drift", "block", "--code", "plugins", "--", &puppet()];
    user.wrap(&[flags, &usual].concat())
}

fn with_baseline() -> User {
    let user = User::new();
    offer(&user, ["old"; 3], &[]);
    let mut proxy = blocking(&user, &[]);
    proxy.greet(json!({}));
    assert_eq!(list_all(&mut proxy), [1, 1, 1]);
    proxy.finish();
    user
}

/// How many items the host is shown of each list.
fn list_all(proxy: &mut Proxy) -> [usize; 3] {
    LISTS.map(|(method, key)| {
        let answer = proxy.request(method, json!({}));
        let items = answer["result"][key].as_array();
        items.unwrap_or_else(|| panic!("{answer}")).len()
    })
}

fn changed(capability: &str) -> Value {
    json!({"jsonrpc": "2.0", "method": format!("notifications/{capability}/list_changed")})
}

fn changed_on(subscription: impl Into<Value>, capability: &str) -> Value {
    let mut notification = changed(capability);
    notification["params"] = json!({"_meta": {SUBSCRIPTION_ID: subscription.into()}});
    notification
}

fn subscribe(proxy: &mut Proxy, id: impl Into<Value>, filter: &Value) {
    let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28"});
    let params = json!({"_meta": meta, "notifications": filter});
    proxy.send(
        json!({"jsonrpc": "2.0", "id": id.into(), "method": "subscriptions/listen", "params": params}),
    );
}

fn acknowledge(proxy: &mut Proxy, id: impl Into<Value>, filter: &Value) {
    let params = json!({"_meta": {SUBSCRIPTION_ID: id.into()}, "notifications": filter});
    let method = "notifications/subscriptions/acknowledged";
    let acknowledgment = json!({"jsonrpc": "2.0", "method": method, "params": params});
    let arguments = json!({"say": [format!("{acknowledgment}\n")]});
    let order = json!({"jsonrpc": "2.0", "method": "obey", "params": {"arguments": arguments}});
    assert_eq!(proxy.ask(order), acknowledgment);
}

fn own_notices(user: &User) -> Vec<Value> {
    let mut notices = user.entries("notice");
    notices.retain(|notice| notice["body"]["own"] == true);
    notices
}

#[track_caller]
fn assert_nothing_follows(mut proxy: Proxy) {
    drop(proxy.child.stdin.take());
    let mut rest = String::new();
    proxy.output.read_to_string(&mut rest).unwrap();
    assert_eq!(rest, "");
    assert!(proxy.finish().success());
}

#[test]
fn a_host_is_told_once_of_each_list_that_an_approval_changes() {
    let user = with_baseline();
    let declared = ["tools", "prompts", "resources"];
    offer(&user, ["new", "old", "old"], &declared);
    let mut proxy = blocking(&user, &["--keep-payloads"]);
    proxy.greet(json!({}));
    assert_eq!(list_all(&mut proxy), [0, 1, 1]);
    user.ok(&["approve", "puppet"]);
    assert_eq!(proxy.receive(), changed("tools"));

    let [notice] = own_notices(&user).try_into().unwrap();
    assert_eq!(notice["method"], changed("tools")["method"]);
    assert_eq!(notice["body"]["from"], "server");
    let shown = user.ok(&["show"]);
    assert!(shown.contains("tools/list_changed (sent by the proxy)"));

    offer(&user, ["new"; 3], &declared);
    assert_eq!(list_all(&mut proxy), [1, 0, 0]);
    user.ok(&["approve", "puppet"]);
    assert_eq!(proxy.receive(), changed("prompts"));
    assert_eq!(proxy.receive(), changed("resources"));
    assert_eq!(list_all(&mut proxy), [1, 1, 1]);
    assert_nothing_follows(proxy);
    assert_eq!(own_notices(&user).len(), 3);
    assert_eq!(user.verify(&[]).0, 0);
}

#[test]
fn a_list_without_list_changed_is_not_announced() {
    let user = with_baseline();
    offer(&user, ["new"; 3], &["resources"]);
    let mut proxy = blocking(&user, &[]);
    proxy.greet(json!({}));
    assert_eq!(list_all(&mut proxy), [0, 0, 0]);
    user.ok(&["approve", "puppet"]);
    assert_eq!(proxy.receive(), changed("resources"));
    assert_nothing_follows(proxy);
}

#[test]
fn what_the_grant_hides_too_is_not_announced() {
    let user = with_baseline();
    user.issue("g", "--tool other --prompt a");
    offer(&user, ["new", "new", "old"], &["tools", "prompts"]);
    let mut proxy = blocking(&user, &["--grant", "g"]);
    proxy.greet(json!({}));
    assert!(proxy.list().is_empty());
    let prompts = proxy.request("prompts/list", json!({}));
    assert_eq!(prompts["result"]["prompts"], json!([]));
    user.ok(&["approve", "puppet"]);
    assert_eq!(proxy.receive(), changed("prompts"));
    assert_nothing_follows(proxy);
}

#[test]
fn an_approval_of_one_list_leaves_the_other_for_later() {
    let user = with_baseline();
    let declared = ["tools", "prompts"];
    offer(&user, ["old", "new", "old"], &declared);
    let mut proxy = blocking(&user, &[]);
    proxy.greet(json!({}));
    assert_eq!(list_all(&mut proxy), [1, 0, 1]);
    let through = user.entries("result").pop().unwrap()["seq"].to_string();
    offer(&user, ["new", "new", "old"], &declared);
    assert_eq!(list_all(&mut proxy), [0, 0, 1]);

    user.ok(&["approve", "puppet", "--through", &through]);
    assert_eq!(proxy.receive(), changed("prompts"));
    assert_eq!(list_all(&mut proxy), [0, 1, 1]);
    user.ok(&["approve", "puppet"]);
    assert_eq!(proxy.receive(), changed("tools"));
    assert_nothing_follows(proxy);
}

#[test]
fn each_open_subscription_is_told_what_it_asked_for_and_the_server_agreed_to() {
    let user = with_baseline();
    offer(&user, ["new"; 3], &[]);
    let mut proxy = blocking(&user, &[]);
    assert_eq!(list_all(&mut proxy), [0, 0, 0]);
    let tools = json!({"toolsListChanged": true});
    let both = json!({"toolsListChanged": true, "promptsListChanged": true});
    subscribe(&mut proxy, "narrowed", &both);
    acknowledge(&mut proxy, "narrowed", &tools);
    subscribe(&mut proxy, 7, &tools);
    acknowledge(&mut proxy, 7, &both);
    subscribe(&mut proxy, "cancelled", &both);
    acknowledge(&mut proxy, "cancelled", &both);
    let params = json!({"requestId": "cancelled"});
    proxy.send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}));
    subscribe(&mut proxy, "late", &both);
    assert_eq!(list_all(&mut proxy), [0, 0, 0]);

    user.ok(&["approve", "puppet"]);
    let told = [proxy.receive(), proxy.receive()];
    assert!(told.contains(&changed_on("narrowed", "tools")), "{told:?}");
    assert!(told.contains(&changed_on(7, "tools")), "{told:?}");

    // Nobody has heard of the prompts yet.
    acknowledge(&mut proxy, "late", &both);
    assert_eq!(proxy.receive(), changed_on("late", "prompts"));
    assert_nothing_follows(proxy);
}
