//! What each release stored must open in this one. The files in `test-vectors/released` never change.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn each_releases_files_open_and_its_log_goes_on() {
    let releases = Vec::from_iter(
        fs::read_dir(vectors().join("released"))
            .unwrap()
            .map(Result::unwrap),
    );
    assert!(!releases.is_empty());
    for release in releases {
        let (owner, auditor) = (User::new(), User::new());
        copy_folder(&release.path(), &owner.path(""));
        for file in ["home/log.cbor", "call.tlog-proof", "range.bundle", "store"] {
            let [file, key, note] = [file, "owner.vkey", "last.note"]
                .map(|name| owner.path(name).to_str().unwrap().to_owned());
            let (code, report) = auditor.verify(&[&file, "--signer", &key, "--checkpoint", &note]);
            assert_eq!(
                (code, &report["warning_count"]),
                (0, &json!(0)),
                "{file}: {report}"
            );
        }
        for file in ["home/log.cbor", "range.bundle"] {
            assert!(
                owner.ok(&["replay", file]).contains("kept in 0.1"),
                "{file}"
            );
        }
        assert_eq!(owner.ok(&["key", "show"]), owner.read("owner.vkey"));
        let mut proxy = owner.wrap(&[
            "--name",
            "later",
            "--grant",
            "narrow.grant",
            "--",
            &puppet(),
        ]);
        let answers = ["search", "delete"]
            .map(|tool| proxy.ask(call(1, tool, json!({})))["result"].is_object());
        assert!(proxy.finish().success() && answers == [true, false]);
        assert!(
            owner
                .run(&["grant", "inspect", "revoked.grant"])
                .out
                .contains("was revoked")
        );
        owner.ok(&["push", "store"]);
        assert_eq!((owner.verify(&[]).0, owner.verify(&["store"]).0), (0, 0));
    }
}

#[test]
fn each_releases_histories_get_its_verdicts_unless_those_were_wrong() {
    for release in fs::read_dir(vectors().join("released"))
        .unwrap()
        .map(Result::unwrap)
    {
        let owner = User::new();
        copy_folder(&release.path().join("histories"), &owner.path(""));
        let cases: Vec<Value> = serde_json::from_str(&owner.read("verdicts.json")).unwrap();
        for case in cases {
            let words = case["verify"]
                .as_array()
                .unwrap()
                .iter()
                .map(|word| word.as_str().unwrap());
            let ran = owner.run(&Vec::from_iter(
                ["verify", "--signer", "owner.vkey"]
                    .into_iter()
                    .chain(words),
            ));
            assert_eq!(
                &json!(ran.code),
                case.get("corrected").unwrap_or(&case["exit"]),
                "{case}: {}",
                ran.out
            );
        }
        // What awaited approval in its home still does, and the log goes on.
        assert_eq!(owner.findings().len(), 3);
        let said = owner.ok(&["approve", "notes"]);
        let [change, protection] = Vec::from_iter(said.lines())[..] else {
            panic!("{said}");
        };
        assert!(change.contains("code changed") && protection.ends_with("no blocking"));
        owner.session(&["a"]);
        owner.ok(&["verify", "home/log.cbor", "first.bundle"]);
    }
}
