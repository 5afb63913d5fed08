//! What each release stored must open in this one. The files in `test-vectors/released` never change.

use std::{fs, path::Path};

use serde_json::json;

use crate::support::*;

/// Git keeps no modes, and keys must be private.
fn copy(from: &Path, to: &Path) {
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        match entry.path().is_dir() {
            true => copy(&entry.path(), &target),
            false => mcp_receipt_host::save_private(&target, fs::File::open(entry.path()).unwrap())
                .unwrap(),
        }
    }
}

#[test]
fn each_releases_files_open_and_its_log_goes_on() {
    let releases =
        Vec::from_iter(fs::read_dir(vectors().join("released")).unwrap().map(Result::unwrap));
    assert!(!releases.is_empty());
    for release in releases {
        let (owner, auditor) = (User::new(), User::new());
        copy(&release.path(), &owner.path(""));
        for file in ["home/log.cbor", "call.tlog-proof", "range.bundle", "store"] {
            let [file, key, note] = [file, "owner.vkey", "last.note"]
                .map(|name| owner.path(name).to_str().unwrap().to_owned());
            let (code, report) = auditor.verify(&[&file, "--signer", &key, "--checkpoint", &note]);
            assert_eq!((code, &report["warning_count"]), (0, &json!(0)), "{file}: {report}");
        }
        for file in ["home/log.cbor", "range.bundle"] {
            assert!(owner.ok(&["replay", file]).contains("kept in 0.1"), "{file}");
        }
        assert_eq!(owner.ok(&["key", "show"]), owner.read("owner.vkey"));
        let mut proxy =
            owner.wrap(&["--name", "later", "--grant", "narrow.grant", "--", &puppet()]);
        let answers = ["search", "delete"]
            .map(|tool| proxy.ask(call(1, tool, json!({})))["result"].is_object());
        assert!(proxy.finish().success() && answers == [true, false]);
        assert!(owner.run(&["grant", "inspect", "revoked.grant"]).out.contains("was revoked"));
        owner.ok(&["push", "store"]);
        assert_eq!((owner.verify(&[]).0, owner.verify(&["store"]).0), (0, 0));
    }
}
