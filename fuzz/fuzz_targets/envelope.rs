//! Each line is a message, from host and server in turn. Whatever passes and that `serde_json`
//! reads as a request has a receipt with that method and name, committed to those very bytes.
//! Under a grant of one tool, no call of another passes.

#![no_main]

use mcp_receipt_core::{
    GrantUse, Hash, State,
    body::{Body, Definition, GrantBlock, GrantRecord, Side},
    drift::Drift,
};
use mcp_receipt_grant::{Policy, Term};
use mcp_receipt_recorder::{Forward, Journal, Packet, Recorder, Rules, View};
use serde_json::Value;

#[derive(Default)]
struct Calls(Vec<Value>);

#[derive(Default)]
struct Unsalted(State);

impl View for Unsalted {
    fn time(&self) -> u64 {
        0
    }

    fn drift(&self) -> &Drift {
        self.0.drift()
    }

    fn grants(&self) -> &GrantUse {
        self.0.grants()
    }

    fn commit_to(&self, _: &[u8], message: &Hash) -> Hash {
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

    fn consult<T>(&mut self, question: impl FnOnce(&dyn View) -> T) -> Result<T, String> {
        Ok(question(&Unsalted::default()))
    }

    fn append_either<A: Body, B: Body>(
        &mut self,
        body: impl FnOnce(&dyn View) -> Result<A, B>,
    ) -> Result<u64, String> {
        let call = body(&Unsalted::default())
            .ok()
            .filter(|_| A::KIND == "call");
        self.0
            .extend(call.map(|call| serde_json::to_value(call).unwrap()));
        Ok(self.0.len() as u64)
    }
}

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
        let mut calls = Calls::default();
        let passed = match recorder
            .step(&Packet::parse(from, line), &mut calls)
            .action
            .forward
        {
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
}
