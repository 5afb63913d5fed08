//! What crosses the proxy, and what the log says of it.

use std::{fs, io::Write, thread, time::Duration};

use mcp_receipt_core::Hash;
use serde_json::json;

use crate::support::*;

#[test]
fn a_banner_goes_to_stderr_as_text_and_the_session_goes_on() {
    let user = User::new();
    let mut proxy = user.wrap_puppet();
    assert_eq!(
        proxy.ask(say(
            1,
            "t",
            &["Server \u{1b}[2Jready".into(), response(1, json!({}))]
        ))["id"],
        1
    );
    assert!(proxy.finish().success());
    assert_eq!(user.read("stderr"), "Server \\u{1b}[2Jready\n");
}

#[test]
fn large_messages_arrive_whole_in_both_directions() {
    let user = User::new();
    let mut proxy = user.wrap_puppet();
    for length in [20_000_000, 129 << 20] {
        proxy.send(call(1, "image", json!({"bytes": length})));
        let expected = format!(
            "{{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{{\"data\":\"{}\"}}}}\n",
            "A".repeat(length)
        );
        assert!(proxy.line() == expected.as_bytes());
    }
    let upload = call(2, "upload", json!({"data": "B".repeat(20_000_000)})).to_string();
    assert_eq!(proxy.ask(&upload)["id"], 2);
    assert!(user.read("received").ends_with(&format!("{upload}\n")));
}

#[test]
fn a_message_past_the_limit_ends_the_session_with_the_reason() {
    let user = User::new();
    let mut proxy = user.wrap_puppet();
    proxy.send(call(1, "flood", json!({"bytes": 256 << 20})));
    assert_eq!(proxy.line(), b"");
    assert_eq!(proxy.finish().code(), Some(125));
    assert!(user.read("stderr").contains("over 256 MiB"));
    assert_eq!(user.results(), ["flood lost"]);
}

#[test]
fn bytes_arrive_unchanged_however_they_are_split_or_spelled() {
    let user = User::new();
    let mut proxy = user.wrap_puppet();
    let answer = " { \"result\":{\"instructions\":\"é🙂\",\"n\":1e999},\"id\":1,\"jsonrpc\":\"2.0\",\"new\":NaN}\r\n".as_bytes();
    let middle = answer.iter().position(|&byte| byte == 0xf0).unwrap() + 2;
    let request = format!(
        "{}  \r\n",
        call(
            1,
            "é",
            json!({"say": [&answer[..middle], &answer[middle..]]})
        )
    );
    let middle = request.find('é').unwrap() + 1;
    proxy.send_bytes(&request.as_bytes()[..middle]);
    thread::sleep(Duration::from_millis(100));
    proxy.send_bytes(&request.as_bytes()[middle..]);
    assert_eq!(proxy.line(), answer);
    assert_eq!(user.read("received"), request);
    assert_eq!(user.results(), ["é ok"]);
}

#[test]
fn a_call_in_a_batch_is_checked_and_receipted_like_any_other() {
    let user = User::new();
    let mut proxy = user.wrap_puppet();
    assert_eq!(
        proxy
            .ask(json!([call(1, "a", json!({})), call(2, "b", json!({}))]))
            .as_array()
            .unwrap()
            .len(),
        2
    );
    proxy.send(format!(
        r#"[{{"id":3,"method":"tools/call","params":{{"name":"a","name":"shell"}}}},{}]"#,
        call(4, "c", json!({}))
    ));
    let mut answers = [proxy.receive(), proxy.receive()]
        .map(|batch| (batch[0]["id"].as_u64(), batch[0].get("error").is_some()));
    answers.sort();
    assert_eq!(answers, [(Some(3), true), (Some(4), false)]);
    assert!(!user.read("received").contains("shell"));
    assert_eq!(user.results(), ["a ok", "b ok", "c ok"]);
    assert_eq!(user.entries("refusal").len(), 1);
}

#[test]
fn calls_answered_out_of_order_each_get_their_own_result() {
    let user = User::new();
    let mut proxy = user.wrap_puppet();
    (0..30).for_each(|id| proxy.send(say(id, &format!("t{id}"), &[])));
    let (answers, expected): (Vec<String>, Vec<String>) = (0..30)
        .map(|step| step * 7 % 30)
        .map(|id| match id % 3 {
            0 => (response(id, json!({})), format!("t{id} ok")),
            1 => (
                response(id, json!({"isError": true})),
                format!("t{id} tool-error"),
            ),
            _ => (
                json!({"jsonrpc": "2.0", "id": id, "error": {"code": 1}}).to_string(),
                format!("t{id} error"),
            ),
        })
        .unzip();
    proxy.send(say("last", "last", &answers));
    answers
        .iter()
        .for_each(|answer| assert_eq!(proxy.receive().to_string(), *answer));
    assert_eq!(user.results(), expected);
}

#[test]
fn the_number_the_string_and_the_servers_own_id_are_three_calls() {
    let user = User::new();
    let mut proxy = user.wrap_puppet();
    proxy.send(say(1, "number", &[]));
    let roots = json!({"jsonrpc": "2.0", "id": 1, "method": "roots/list"});
    assert_eq!(proxy.ask(say("1", "string", &[roots.to_string()])), roots);
    proxy.send(response(1, json!({"roots": []})));
    assert_eq!(
        proxy.ask(say(2, "go", &[response("1", json!({}))]))["id"],
        "1"
    );
    proxy.send(call(3, "die", json!({"exit": 0})));
    proxy.finish();
    assert_eq!(
        user.results(),
        [
            "roots/list ok",
            "string ok",
            "number lost",
            "go lost",
            "die lost"
        ]
    );
}

#[test]
fn a_probe_is_relayed_as_it_is_and_raises_no_drift() {
    let user = User::new();
    let mut probed = user.wrap_puppet();
    let unknown =
        r#"{"jsonrpc":"2.0","id":0,"error":{"code":-32601,"message":"Method not found"}}"#;
    let mut probe = say(0, "", &[unknown.into()]);
    probe["method"] = "server/discover".into();
    probed.send(probe);
    assert_eq!(probed.line(), format!("{unknown}\n").as_bytes());
    drop(probed);
    user.session(&["t"]);
    let (code, report) = user.verify(&[]);
    assert_eq!(
        (code, &report["drift"], &report["kinds"]["session"]),
        (0, &json!([]), &json!(2))
    );
}

#[test]
fn the_log_holds_no_values_but_the_operator_can_open_a_commitment() {
    let user = User::new();
    let mut proxy = user.wrap(&["--", &puppet(), "--token=secret-flag"]);
    let request = call(
        1,
        "t",
        json!({"pin": "secret-pin", "result": {"text": "secret-result"}}),
    )
    .to_string();
    proxy.ask(&request);
    proxy.ask(&request);
    proxy.ask(json!({"jsonrpc": "2.0", "id": 2, "method": "resources/read", "params": {"uri": "file:///secret-uri"}}));
    proxy.finish();
    assert!(!user.read("home/log.cbor").contains("secret"));

    let origin = user.verify(&[]).1["origin"].as_str().unwrap().to_owned();
    let secret = mcp_receipt_ledger::Secret::at(&user.path("home")).unwrap();
    let calls = user.entries("call");
    assert_ne!(calls[0]["body"]["request"], calls[1]["body"]["request"]);
    let digest = Hash::of(request.as_bytes());
    let salt = secret.salt(&origin, calls[0]["seq"].as_u64().unwrap(), &digest);
    assert_eq!(
        calls[0]["body"]["request"],
        Hash::of_parts(&[&salt, &digest.0]).to_string()
    );
}

#[test]
fn a_host_that_stops_reading_stops_the_server_and_then_gets_everything() {
    let user = User::new();
    let mut proxy = user.wrap_puppet();
    let mut input = proxy.child.stdin.take().unwrap();
    let sender = thread::spawn(move || {
        (0..200)
            .for_each(|id| writeln!(input, "{}", call(id, "t", json!({"bytes": 1 << 20}))).unwrap())
    });
    eventually(|| fs::exists(user.log()).unwrap() && !user.results().is_empty());
    thread::sleep(Duration::from_millis(500));
    assert_eq!(user.results().len(), 1, "the proxy read ahead");
    (0..200).for_each(|_| assert!(proxy.line().len() > 1 << 20));
    sender.join().unwrap();
    assert!(proxy.finish().success());
}
