//! A host that links this crate gives each file in `test-vectors/` its verdict.
#![allow(clippy::unwrap_used)]

use std::{fs, path::Path};

use mcp_receipt_host::{Home, VerifyOptions};
use mcp_receipt_text::{report_json, saved};
use serde_json::{Value, json};

#[test]
fn every_vector_gets_its_verdict() {
    let (empty, vectors) = (
        tempfile::tempdir().unwrap(),
        Path::new("../../test-vectors/generated"),
    );
    let mut cases: Vec<Value> =
        serde_json::from_slice(&fs::read(vectors.join("manifest.json")).unwrap()).unwrap();
    cases.push(json!({
        "file": "../recorded/filesystem.cbor", "checkpoint": "../recorded/filesystem.note",
        "signer": vectors.join("../recorded/filesystem.vkey"), "exit": 0, "status": "intact", "entries": 30,
    }));
    for case in cases {
        let (given, file) = (
            |key| Vec::from_iter(case[key].as_str()),
            vectors.join(case["file"].as_str().unwrap()),
        );
        let mut options = VerifyOptions::default();
        options.signers = saved::keys_or_files(&given("signer")).unwrap();
        options.witnesses = saved::keys_or_files(&given("witness")).unwrap();
        options.checkpoints.extend(
            given("checkpoint")
                .iter()
                .map(|note| saved::checkpoint(&vectors.join(note)).unwrap()),
        );
        options.every_signature = case["every_signature"] == true;
        let report = Home::at(empty.path()).verify(&file, &options, |_| {});
        let found = report.map_or(json!({"exit_code": 2}), |report| {
            report_json(&file, &report)
        });
        assert_eq!(
            [
                &found["exit_code"],
                &found["status"],
                &found["entries"],
                &found["problem"]["seq"]
            ],
            [
                &case["exit"],
                &case["status"],
                &case["entries"],
                &case["problem_seq"]
            ],
            "{case}"
        );
    }
}
