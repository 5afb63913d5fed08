//! The input is read as a token, and as facts: a line each, with tabs between their fields.
//! Facts that make a policy make the same one once they are issued as a token and read back.

#![no_main]

use mcp_receipt_core::{
    Hash, SecretKey,
    body::{GrantBlock, GrantRecord},
};
use mcp_receipt_grant::{Grant, Policy};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(text) = str::from_utf8(bytes) else {
        return;
    };
    if let Ok(grant) = text.parse::<Grant>() {
        let again: Grant = grant.expose().parse().unwrap();
        assert_eq!(again.policy().id(), grant.policy().id());
    }
    if let Ok(policy) = Policy::from_record(record_of(text)) {
        issue_and_read_back(&policy);
    }
});

fn record_of(text: &str) -> GrantRecord {
    let facts = text
        .lines()
        .map(|line| line.split('\t').map(str::to_owned).collect());
    let block = GrantBlock {
        id: Hash::default(),
        facts: facts.collect(),
    };
    GrantRecord {
        issuer: String::new(),
        blocks: vec![block],
    }
}

fn issue_and_read_back(policy: &Policy) {
    let (_, terms) = policy.blocks().next().unwrap();
    let key = SecretKey::from_seed("fuzz", &[1; 32]).unwrap();
    let Ok(issued) = Grant::issue(&key, terms) else {
        return;
    };
    let read: Grant = issued.expose().parse().unwrap();
    let (_, read_terms) = read.policy().blocks().next().unwrap();
    assert!(terms.iter().all(|term| read_terms.contains(term)));
    assert!(read_terms.iter().all(|term| terms.contains(term)));
}
