//! The small verifier gives each test vector the verdict that its manifest states.
#![allow(clippy::unwrap_used)]

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};

/// Each case of the folder's manifest, with the exit code and the last report.
fn verify_each(folder: &str) -> Vec<(Value, i32, Value)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../test-vectors")
        .join(folder);
    let manifest = fs::read(folder.join("manifest.json")).unwrap();
    let cases: Vec<Value> = serde_json::from_slice(&manifest).unwrap();
    assert!(cases.len() > 40);
    let verify = |case: Value| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_mcp-receipt-verify"));
        let output = command
            .args(arguments(&case))
            .current_dir(&folder)
            .output()
            .unwrap();
        let lines = String::from_utf8(output.stdout).unwrap();
        let report = serde_json::from_str(lines.lines().last().unwrap()).unwrap();
        (case, output.status.code().unwrap(), report)
    };
    cases.into_iter().map(verify).collect()
}

fn arguments(case: &Value) -> Vec<String> {
    let mut words = vec!["--json".to_owned()];
    let files = case["files"]
        .as_array()
        .into_iter()
        .flatten()
        .chain([&case["file"]]);
    words.extend(files.filter_map(Value::as_str).map(str::to_owned));
    for flag in ["signer", "witness", "checkpoint"] {
        words.extend(case[flag].as_str().map(|value| format!("--{flag}={value}")));
    }
    for flag in ["since", "until"] {
        if let Some(time) = case[flag].as_i64() {
            words.push(format!(
                "--{flag}={}",
                jiff::Timestamp::from_microsecond(time).unwrap()
            ));
        }
    }
    if case["every_signature"] == true {
        words.push("--every-signature".to_owned());
    }
    words
}

#[test]
fn each_log_bundle_and_proof_gets_its_status() {
    for (case, code, report) in verify_each("generated") {
        assert_eq!(
            json!([
                code,
                report["status"],
                report["entries"],
                report["problem"]["seq"]
            ]),
            json!([
                case["exit"],
                case["status"],
                case["entries"],
                case["problem_seq"]
            ]),
            "{case}"
        );
    }
}

#[test]
fn each_history_gets_its_exit_code_and_its_findings() {
    let count = |object: &Value| object["drift"].as_array().map_or(0, Vec::len);
    for (case, code, report) in verify_each("verdicts") {
        assert_eq!(
            json!([code, count(&report)]),
            json!([case["exit"], count(&case)]),
            "{case}"
        );
    }
}
