//! Each line is a message, from host and server in turn. Whatever passes and that `serde_json`
//! reads as a request has a receipt with that method and name, committed to those very bytes.
//! Under a grant of one tool, no call of another passes.

#![no_main]

use mcp_receipt_core::{
    Hash, State,
    body::{Definition, GrantBlock, GrantRecord, Side},
};
use mcp_receipt_grant::{Policy, Term};
use mcp_receipt_recorder::{Entry, Forward, Packet, Recorder, Rules, View};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|lines: &[u8]| {
    let block = GrantBlock {
        id: Hash::default(),
        facts: vec![Term::Tool("a".into()).to_fact()],
    };
    let policy = Policy::from_record(GrantRecord {
        issuer: String::new(),
        blocks: vec![block],
    });
    for grant in [None, Some((policy.unwrap(), String::new()))] {
        let mut rules = Rules::default();
        rules.grant = grant;
        converse(lines, rules);
    }
});

fn converse(lines: &[u8], rules: Rules) {
    let has_grant = rules.grant.is_some();
    let mut recorder = Recorder::new(0, Hash::default(), rules);
    for (line, from) in lines
        .split(|&byte| byte == b'\n')
        .zip([Side::Host, Side::Server].into_iter().cycle())
    {
        let mut calls = Vec::new();
        let passed = match record(&mut recorder, &Packet::parse(from, line), &mut calls) {
            Forward::Unchanged => line.to_vec(),
            Forward::Replaced(other) => other,
            Forward::Nothing | Forward::Stray => continue,
        };
        let Ok(parsed) = serde_json::from_slice::<Value>(&passed) else {
            continue;
        };
        let messages = parsed
            .as_array()
            .cloned()
            .unwrap_or_else(|| vec![parsed.clone()]);
        for message in messages
            .iter()
            .filter(|message| has_grant && message["method"] == "tools/call")
        {
            assert_eq!(message["params"]["name"], "a");
        }
        let is_request = |message: &&Value| {
            !message["id"].is_null() && !message["method"].is_null() && message["method"] != "ping"
        };
        let requests: Vec<&Value> = messages.iter().filter(is_request).collect();
        assert_eq!(requests.len(), calls.len());
        for (request, call) in requests.into_iter().zip(&calls) {
            let is_recorded_as = |sent: &Value, recorded: &Value| {
                sent == recorded || recorded.as_str().unwrap().starts_with("sha256:")
            };
            assert!(is_recorded_as(&request["method"], &call["method"]));
            assert!(
                request["method"] != "tools/call"
                    || is_recorded_as(&request["params"]["name"], &call["name"])
            );
            assert!(parsed.is_array() || call["request"] == Hash::of(line).to_string());
        }
    }
}

fn record(recorder: &mut Recorder, packet: &Packet<'_>, calls: &mut Vec<Value>) -> Forward {
    let log = State::default();
    let view = View {
        time: 0,
        drift: log.drift(),
        grants: log.grants(),
        tag: &|value| *value,
    };
    let mut turn = recorder.begin(packet);
    while let Some(message) = recorder.next(&mut turn) {
        let step = recorder.step(&message, &view);
        for entry in &step.entries {
            match entry {
                Entry::Call(call) => calls.push(serde_json::to_value(call).unwrap()),
                Entry::Definition(Definition::Json(json)) => {
                    assert!(
                        !mcp_receipt_json::fields(json).is_empty(),
                        "a canonical definition is JSON"
                    );
                }
                _ => {}
            }
        }
        recorder.committed(&mut turn, step, calls.len() as u64);
    }
    turn.action().forward
}
