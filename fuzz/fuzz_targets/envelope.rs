//! Each line is a message, from host and server in turn. Whatever passes and that `serde_json`
//! reads as a request has a receipt with that method and name, committed to those very bytes.

#![no_main]

use mcp_receipt_core::{
    Hash,
    body::{Body, Definition, Side},
    drift::Drift,
};
use mcp_receipt_recorder::{Forward, Journal, Packet, Recorder, Seal};
use serde_json::Value;

#[derive(Default)]
struct Calls(Vec<Value>);

struct Unsalted;

impl Seal for Unsalted {
    fn commit_to(&self, message: &Hash) -> Hash {
        *message
    }

    fn tag(&self, value: &Hash) -> Hash {
        *value
    }
}

impl Journal for Calls {
    fn define(&mut self, _: &Hash, definition: &Definition) -> Result<(), String> {
        if let Definition::Json(json) = definition {
            assert!(
                !mcp_receipt_recorder::fields(json).is_empty(),
                "a canonical definition is JSON"
            );
        }
        Ok(())
    }

    fn consult<T>(&mut self, question: impl FnOnce(&Drift) -> T) -> Result<T, String> {
        Ok(question(&Drift::default()))
    }

    fn append<B: Body>(&mut self, body: impl FnOnce(&dyn Seal) -> B) -> Result<u64, String> {
        let body = serde_json::to_value(body(&Unsalted)).unwrap();
        self.0.extend((B::KIND == "call").then_some(body));
        Ok(self.0.len() as u64)
    }
}

libfuzzer_sys::fuzz_target!(|lines: &[u8]| {
    let mut recorder = Recorder::new(0, Hash::default());
    for (line, from) in
        lines.split(|&byte| byte == b'\n').zip([Side::Host, Side::Server].into_iter().cycle())
    {
        let mut calls = Calls::default();
        let passed = match recorder.step(&Packet::parse(from, line), &mut calls).action.forward {
            Forward::Unchanged => line.to_vec(),
            Forward::Replaced(other) => other,
            Forward::Nothing | Forward::Stray => continue,
        };
        let Ok(parsed) = serde_json::from_slice::<Value>(&passed) else { continue };
        let messages = parsed.as_array().cloned().unwrap_or_else(|| vec![parsed.clone()]);
        let is_request = |message: &&Value| {
            !message["id"].is_null() && !message["method"].is_null() && message["method"] != "ping"
        };
        let requests: Vec<&Value> = messages.iter().filter(is_request).collect();
        assert_eq!(requests.len(), calls.0.len());
        for (request, call) in requests.into_iter().zip(&calls.0) {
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
});
