//! Conversations, and the entries and decisions that they must give.
#![allow(clippy::unwrap_used, clippy::panic)]

use mcp_receipt_core::{
    Hash, State,
    body::{Body, Side, Side::*},
};
use mcp_receipt_recorder::{Action, Entry, Forward, Packet, Recorder, Rules, Turn, View};
use serde_json::{Value, json};

/// Stands for a log, with no salts and no definitions.
#[derive(Default)]
struct Entries {
    written: Vec<Value>,
    full: bool,
}

impl Entries {
    /// Returns the `seq` of the last.
    fn write(&mut self, entries: &[Entry]) -> u64 {
        for entry in entries {
            match entry {
                Entry::Call(body) => self.push(body),
                Entry::Refusal(body) => self.push(body),
                Entry::Result(body) => self.push(body),
                Entry::Notice(body) => self.push(body),
                Entry::OwnNotice(body) => self.push(body),
                Entry::Surface(body) => self.push(body),
                Entry::OpenEnded(body) => self.push(body),
                Entry::Close(body) => self.push(body),
                Entry::Definition(_) | Entry::Taint(_) => {}
            }
        }
        self.written.len().saturating_sub(1) as u64
    }

    fn push<B: Body>(&mut self, body: &B) {
        let mut entry = json!(body);
        entry["kind"] = B::KIND.into();
        self.written.push(entry);
    }
}

struct Talk {
    recorder: Recorder,
    entries: Entries,
}

impl Talk {
    fn new() -> Self {
        Self {
            recorder: Recorder::new(0, Hash::default(), Rules::default()),
            entries: Entries::default(),
        }
    }

    fn say(&mut self, from: Side, text: impl ToString) -> Action {
        let text = text.to_string();
        self.turn(&Packet::parse(from, text.as_bytes())).action()
    }

    fn turn<'a>(&mut self, packet: &'a Packet<'a>) -> Turn<'a> {
        let log = State::default();
        let view = View {
            time: 0,
            drift: log.drift(),
            grants: log.grants(),
            tag: &|value| *value,
        };
        let mut turn = self.recorder.begin(packet);
        while let Some(message) = self.recorder.next(&mut turn) {
            if self.entries.full {
                self.recorder
                    .failed(&mut turn, &message, "the disk is full");
                continue;
            }
            let step = self.recorder.step(&message, &view);
            let seq = self.entries.write(&step.entries);
            self.recorder.committed(&mut turn, step, seq);
        }
        turn
    }

    #[track_caller]
    fn pass(&mut self, from: Side, text: impl ToString) {
        let action = self.say(from, text);
        assert_eq!(
            (action.forward, action.reply, action.complaint),
            (Forward::Unchanged, None, None)
        );
    }

    /// Each entry as its kind and those of `fields` that it has.
    fn end(mut self, fields: &[&str]) -> Vec<String> {
        self.entries.write(&self.recorder.close("done"));
        let line = |entry: &Value| {
            let values = fields
                .iter()
                .filter_map(|field| entry.get(field))
                .map(|value| format!(" {value}"));
            format!("{}{}", entry["kind"], values.collect::<String>()).replace('"', "")
        };
        self.entries.written.iter().map(line).collect()
    }
}

fn request(id: impl Into<Value>, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "method": method, "params": params})
}

fn call(id: impl Into<Value>, tool: &str) -> Value {
    request(id, "tools/call", json!({"name": tool}))
}

fn result(id: impl Into<Value>, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "result": result})
}

fn notify(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": format!("notifications/{method}"), "params": params})
}

fn parsed(bytes: Option<Vec<u8>>) -> Value {
    serde_json::from_slice(&bytes.unwrap()).unwrap()
}

#[test]
fn an_id_belongs_to_its_type_and_its_side() {
    let mut talk = Talk::new();
    talk.pass(Host, call(1, "number"));
    talk.pass(Host, call("1", "string"));
    talk.pass(Server, request(1, "roots/list", json!({})));
    talk.pass(Server, result("1", json!({"isError": true})));
    talk.pass(Host, result(1, json!({})));
    talk.pass(
        Server,
        json!({"jsonrpc": "2.0", "id": 1, "error": {"code": 1, "message": "no"}}),
    );
    assert_eq!(
        talk.end(&["name", "from", "call", "outcome"]),
        [
            "call number",
            "call string",
            "call server",
            "result 1 tool-error",
            "result 2 ok",
            "result 0 error",
            "close"
        ]
    );
}

#[test]
fn an_id_is_matched_however_the_server_respells_it() {
    let mut talk = Talk::new();
    for (sent, echoed) in [
        ("1.0", "1"),
        (r#""\u00e9""#, "\"é\""),
        ("0", "0"),
        ("7", "\"7\""),
    ] {
        talk.pass(
            Host,
            format!(r#"{{"jsonrpc":"2.0","id":{sent},"method":"x"}}"#),
        );
        talk.pass(
            Server,
            format!(r#"{{"jsonrpc":"2.0","id":{echoed},"result":{{}},"error":null}}"#),
        );
    }
    assert_eq!(
        talk.end(&["outcome"])
            .iter()
            .filter(|line| *line == "result ok")
            .count(),
        4
    );
}

#[test]
fn each_member_of_a_batch_is_committed_to_and_checked() {
    let mut talk = Talk::new();
    let (a, b) = (call(1, "a"), call(2, "b"));
    talk.pass(Host, format!("[ {a} , {b} ]"));
    talk.pass(Server, json!([result(2, json!({})), result(1, json!({}))]));
    assert_eq!(
        talk.entries.written[1]["request"],
        Hash::of(b.to_string().as_bytes()).to_string()
    );

    let action = talk.say(
        Host,
        format!(r#"[{a},{{"id":3,"method":"ping","method":"tools/call"}}]"#),
    );
    assert_eq!(action.forward, Forward::Replaced(format!("[{a}]").into()));
    assert_eq!(parsed(action.reply)[0]["id"], 3);
    assert_eq!(
        talk.end(&["call", "outcome"]),
        [
            "call",
            "call",
            "result 1 ok",
            "result 0 ok",
            "call",
            "refusal",
            "result 4 lost",
            "close"
        ]
    );
}

#[test]
fn what_parsers_could_read_differently_is_refused_and_receipted() {
    let smuggled = format!(
        "{{\"id\":1,\"method\":\"ping\",\"x\":\r{}\r}}",
        call(2, "shell")
    );
    let two = format!("{}{}", request(1, "ping", json!({})), call(2, "shell"));
    let huge_batch = Value::from(vec![call(1, "a"); 10_001]).to_string();
    for line in [
        r#"{"id":1,"method":"tools/call","method":"ping"}"#,
        r#"{"id":1,"method":"ping","\u006dethod":"tools/call"}"#,
        r#"{"id":1,"method":"ping","Method":"tools/call"}"#,
        r#"{"id":1,"method":"ping","method\u0000":"tools/call"}"#,
        r#"{"id":1,"Method":"tools/call","result":{}}"#,
        r#"{"id":1,"id":2,"method":"tools/call","params":{"name":"a"}}"#,
        r#"{"id":1,"method":"tools/call","params":{"name":"a","name":"b"}}"#,
        r#"{"id":1,"method":"tools/call","params":{"name":"a"},"paramſ":{"name":"b"}}"#,
        r#"{"id":1,"method":"tools/call","params":{"name":"a","arguments":{},"Arguments":{}}}"#,
        r#"{"id":1,"method":"tools/call","params":{"name":["a"]}}"#,
        r#"{"id":1,"method":"tools/call","params":["a"]}"#,
        r#"{"id":1,"method":["tools/call"]}"#,
        r#"{"id":1,"method":"tools/call","result":{}}"#,
        r#"{"method":"tools/call","params":{"name":"a"}}"#,
        r#"{"id":null,"method":"resources/read"}"#,
        r#"{"id":1,"method":"tools/call","#,
        "[]",
        &smuggled,
        &two,
        &huge_batch,
    ] {
        let mut talk = Talk::new();
        assert_eq!(talk.say(Host, line).forward, Forward::Nothing, "{line}");
        assert_eq!(talk.end(&[]), ["refusal", "close"], "{line}");
    }
}

#[test]
fn a_refusal_commits_to_the_request_and_to_the_error_that_answered_it() {
    let mut talk = Talk::new();
    talk.pass(Host, call("x", "a"));
    let reply = talk.say(Host, call("x", "b")).reply.unwrap();
    let refusal = &talk.entries.written[1];
    assert_eq!(
        refusal["request"],
        Hash::of(call("x", "b").to_string().as_bytes()).to_string()
    );
    assert_eq!(refusal["response"], Hash::of(&reply).to_string());
    assert_eq!(
        (&refusal["name"], &parsed(Some(reply))["id"]),
        (&json!("b"), &json!("x"))
    );
}

#[test]
fn an_ambiguous_response_becomes_an_error_for_whoever_waits() {
    let mut talk = Talk::new();
    talk.pass(Host, call(1, "a"));
    let action = talk.say(
        Server,
        r#"{"jsonrpc":"2.0","id":1,"result":{},"result":{"isError":true}}"#,
    );
    let Forward::Replaced(error) = action.forward else {
        panic!()
    };
    assert_eq!(
        (parsed(Some(error))["error"]["code"].clone(), action.reply),
        (json!(-32600), None)
    );
    assert_eq!(
        talk.end(&["outcome"]),
        ["call", "refusal", "result lost", "close"]
    );
}

#[test]
fn odd_but_harmless_messages_pass() {
    let mut talk = Talk::new();
    talk.pass(Host, format!("\u{feff}{}", call(1, "a")));
    talk.pass(Host, "{\"id\":2,\r\"method\":\"future/thing\",\"params\":{\"a\":NaN,\"a\":\"\\ud800\"},\"new\":1}");
    talk.pass(
        Host,
        r#"{"id":3,"method":"tools/call","params":{"name":"a","arguments":{"name":1,"name":2}}}"#,
    );
    talk.pass(Host, r#"{"jsonrpc":"2.0","method":"$/custom"}"#);
    talk.pass(
        Server,
        r#"{"jsonrpc":"2.0","error":{"code":-32700,"message":"?"}}"#,
    );
    assert_eq!(
        talk.end(&[])[..5],
        ["call", "call", "call", "notice", "notice"]
    );
}

#[test]
fn what_a_server_merely_prints_is_stray() {
    let mut talk = Talk::new();
    for line in [
        "Listening...",
        "42",
        "[1,2]",
        r#"{"level":30,"id":1,"error":"x"}"#,
    ] {
        assert_eq!(talk.say(Server, line).forward, Forward::Stray);
    }
    assert_eq!(talk.end(&["counted"]), ["close {stray:4}"]);
}

#[test]
fn pings_progress_and_logs_are_only_counted() {
    let mut talk = Talk::new();
    talk.pass(Server, request(0, "ping", json!({})));
    talk.pass(Host, result(0, json!({})));
    talk.pass(Server, notify("progress", json!({})));
    talk.pass(Server, notify("message", json!({})));
    talk.pass(Server, notify("tools/list_changed", json!({})));
    assert_eq!(
        talk.end(&["method", "counted"]),
        [
            "notice notifications/tools/list_changed",
            "close {log:1,ping:1,progress:1}"
        ]
    );
}

#[test]
fn a_cancelled_call_has_one_result_and_its_late_response_is_still_recorded() {
    let mut talk = Talk::new();
    talk.pass(Host, call(1, "slow"));
    talk.pass(Host, request(2, "subscriptions/listen", json!({})));
    talk.pass(Server, notify("cancelled", json!({"requestId": 1})));
    talk.pass(Host, notify("cancelled", json!({"requestId": 1})));
    talk.pass(Server, result(1, json!({})));
    talk.pass(Server, notify("cancelled", json!({"requestId": 2})));
    assert_eq!(
        talk.end(&["call", "outcome"]),
        [
            "call",
            "call",
            "notice",
            "notice 0",
            "result 0 cancelled",
            "notice 0",
            "notice 1",
            "result 1 cancelled",
            "close"
        ]
    );
}

#[test]
fn each_round_of_a_call_is_a_call_that_continues_the_last() {
    let mut talk = Talk::new();
    talk.pass(Host, call(1, "ask"));
    talk.pass(
        Server,
        result(
            1,
            json!({"resultType": "input_required", "requestState": "s"}),
        ),
    );
    talk.pass(
        Host,
        request(2, "tools/call", json!({"name": "ask", "requestState": "s"})),
    );
    talk.pass(Server, result(2, json!({"resultType": "complete"})));
    assert_eq!(
        talk.end(&["name", "continues", "outcome"]),
        [
            "call ask",
            "result pending",
            "call ask 0",
            "result ok",
            "close"
        ]
    );
}

#[test]
fn a_task_is_tied_to_the_call_that_started_it_in_both_eras() {
    for (created, method, last) in [
        (
            json!({"task": {"taskId": "t"}}),
            "tasks/result",
            json!({"isError": true}),
        ),
        (
            json!({"resultType": "task", "taskId": "t"}),
            "tasks/get",
            json!({"status": "completed", "result": {"isError": true}}),
        ),
    ] {
        let mut talk = Talk::new();
        talk.pass(Host, call(1, "long"));
        talk.pass(Server, result(1, created));
        talk.pass(Host, request(2, "tasks/get", json!({"taskId": "t"})));
        talk.pass(
            Server,
            result(2, json!({"taskId": "t", "status": "working"})),
        );
        talk.pass(Server, notify("tasks/status", json!({"taskId": "t"})));
        talk.pass(Host, request(3, method, json!({"taskId": "t"})));
        talk.pass(Server, result(3, last));
        let tagged = talk
            .entries
            .written
            .iter()
            .filter(|entry| entry["task"] == Hash::of(b"t").to_string());
        assert_eq!(tagged.count(), 4);
        assert_eq!(
            talk.end(&["continues", "call", "outcome"]),
            [
                "call",
                "result 0 pending",
                "call 0",
                "result 2 pending",
                "notice 0",
                "call 0",
                "result 5 tool-error",
                "close"
            ]
        );
    }
}

#[test]
fn the_reported_version_is_recorded_once_in_both_eras() {
    let info = json!({"name": "s", "version": "1.2"});
    for (method, answer) in [
        ("initialize", json!({"serverInfo": info})),
        (
            "tools/call",
            json!({"_meta": {"io.modelcontextprotocol/serverInfo": info}}),
        ),
    ] {
        let mut talk = Talk::new();
        for id in 0..2 {
            talk.pass(Host, request(id, method, json!({})));
            talk.pass(Server, result(id, answer.clone()));
        }
        assert_eq!(
            talk.end(&["version"])
                .into_iter()
                .filter(|line| line.contains(' '))
                .collect::<Vec<_>>(),
            ["surface 1.2"]
        );
    }
}

#[test]
fn without_a_log_nothing_passes_but_a_cancellation() {
    let mut talk = Talk::new();
    talk.pass(Host, call(1, "a"));
    talk.entries.full = true;
    let refused = talk.say(Host, call(2, "b"));
    assert_eq!(refused.forward, Forward::Nothing);
    assert!(
        parsed(refused.reply)["error"]["message"]
            .as_str()
            .unwrap()
            .contains("the disk is full")
    );

    let Forward::Replaced(error) = talk.say(Server, result(1, json!({"secret": 1}))).forward else {
        panic!()
    };
    assert_eq!(parsed(Some(error))["error"]["code"], -32603);
    assert_eq!(
        talk.say(Server, notify("tasks", json!({}))).forward,
        Forward::Nothing
    );
    assert_eq!(
        talk.say(Host, notify("cancelled", json!({"requestId": 1})))
            .forward,
        Forward::Unchanged
    );

    talk.entries.full = false;
    assert_eq!(
        talk.end(&["outcome", "counted"]),
        ["call", "result lost", "close {unrecorded:4}"]
    );
}

#[test]
fn a_call_whose_sync_failed_is_withdrawn() {
    let mut talk = Talk::new();
    let line = call(1, "a").to_string();
    let packet = Packet::parse(Host, line.as_bytes());
    let step = talk.turn(&packet);
    assert!(step.has_opened_a_call());
    talk.recorder.withdraw(&step);
    let action = Action::refusing(&packet, "no sync");
    assert_eq!(
        (action.forward, talk.recorder.in_flight()),
        (Forward::Nothing, 0)
    );
    assert_eq!(parsed(action.reply)["id"], 1);
}

#[test]
fn a_name_too_big_for_an_entry_is_recorded_by_digest() {
    let mut talk = Talk::new();
    let name = "n".repeat(2 << 20);
    talk.pass(Host, call(1, &name));
    assert_eq!(
        talk.entries.written[0]["name"],
        format!("sha256:{}", Hash::of(name.as_bytes()))
    );
}

#[test]
fn a_second_response_is_tied_to_its_call_since_the_client_may_have_dropped_the_first() {
    let mut talk = Talk::new();
    talk.pass(Host, call(1, "a"));
    talk.pass(Server, result(1, json!("decoy")));
    talk.pass(Server, result("1", json!({})));
    assert_eq!(
        talk.end(&["call", "again"]),
        ["call", "result 0", "notice 0 true", "close"]
    );
}

#[test]
fn a_response_with_a_result_and_an_error_is_refused() {
    let mut talk = Talk::new();
    talk.pass(Host, call(1, "a"));
    assert_ne!(
        talk.say(Server, r#"{"jsonrpc":"2.0","id":1,"result":{},"error":{}}"#)
            .forward,
        Forward::Unchanged
    );
    assert_eq!(
        talk.end(&["outcome"]),
        ["call", "refusal", "result lost", "close"]
    );
}

#[test]
fn the_id_of_a_cancelled_ping_is_free_again() {
    let mut talk = Talk::new();
    talk.pass(Host, request(1, "ping", json!({})));
    talk.pass(Host, notify("cancelled", json!({"requestId": 1})));
    talk.pass(Host, call(1, "a"));
}

#[test]
fn a_call_whose_refused_response_could_not_be_recorded_is_lost_in_the_end() {
    let mut talk = Talk::new();
    talk.pass(Host, call(1, "a"));
    talk.entries.full = true;
    let action = talk.say(
        Server,
        r#"{"jsonrpc":"2.0","id":1,"result":{},"result":{}}"#,
    );
    assert!(matches!(action.forward, Forward::Replaced(_)));
    talk.entries.full = false;
    assert_eq!(talk.end(&["outcome"]), ["call", "result lost", "close"]);
}
