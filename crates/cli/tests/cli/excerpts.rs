//! Proofs and bundles of real sessions.

use std::fs;

use serde_json::json;

use crate::{
    payloads::{kept, request, state},
    support::*,
};

fn as_mailed(text: &str) -> String {
    format!("\u{feff}{}\r\n\r\n", text.replace('\n', " \r\n"))
}

#[test]
fn every_entry_has_a_proof_that_verifies_from_mailed_files() {
    let (user, auditor) = (User::new(), User::new());
    let mut live = user.wrap_puppet();
    live.ask(call(1, "a", json!({})));
    let entries = user.verify(&[]).1["entries"].as_u64().unwrap();
    auditor.write("key", as_mailed(&user.ok(&["key", "show"])));
    for seq in 0..entries {
        user.ok(&["prove", "--entry", &seq.to_string(), "--out", "p"]);
        auditor.write("p", as_mailed(&user.read("p")));
        auditor.write("note", as_mailed(&user.ok(&["checkpoint"])));
        let (code, report) = auditor.verify(&["p", "--signer", "key", "--checkpoint", "note"]);
        assert_eq!(
            (code, &report["size"], &report["form"]["kind"]),
            (0, &json!(entries), &json!("proof"))
        );
        assert_eq!(
            auditor.ok(&["show", "p"]).split_whitespace().next(),
            Some(seq.to_string().as_str())
        );
    }
    assert_eq!(auditor.verify(&["p"]).0, 5);
    assert!(
        user.run(&["prove", "--entry", "99", "--out", "p"])
            .err
            .contains("cover only entries 0 to")
    );
}

#[test]
fn a_selection_discloses_the_chosen_call_alone_and_either_key_verifies_it() {
    let (user, auditor) = (User::new(), User::new());
    let old = user.ok(&["key", "show"]);
    let seq = &kept(&user, "s", &["private", "chosen"])[1];
    let new = user.ok(&["key", "rotate"]);
    kept(&user, "elsewhere", &["private"]);
    user.ok(&[
        "bundle",
        "--entry",
        seq,
        "--disclose",
        "--out",
        auditor.path("b").to_str().unwrap(),
    ]);
    assert!(!auditor.read("b").contains("private") && !auditor.read("b").contains("elsewhere"));
    for key in [old, new] {
        let (code, report) = auditor.verify(&["b", "--signer", key.trim(), "--every-signature"]);
        assert_eq!(
            (code, &report["kinds"]["result"], &report["drift_evaluated"]),
            (0, &json!(1), &json!(false))
        );
    }
    assert_eq!(
        auditor
            .ok(&["show", "b", "--entry", seq, "--payload"])
            .trim(),
        request("chosen").to_string()
    );
    assert!(
        user.run(&["bundle", "--tool", "absent", "--out", "b"])
            .err
            .contains("no call matches")
    );
    assert!(!auditor.path("home").exists());
}

#[test]
fn a_range_discloses_nothing_from_outside_its_period() {
    let user = User::new();
    let early = &kept(&user, "s", &["early"])[0];
    let mut proxy = user.wrap(&["--keep-payloads", "--", &puppet()]);
    ["before", "inside"]
        .iter()
        .for_each(|tool| drop(proxy.ask(request(tool))));
    let [_, before, inside] = &user.entries("call")[..] else {
        panic!()
    };
    let since = jiff::Timestamp::from_microsecond(inside["time"].as_i64().unwrap()).unwrap();
    user.ok(&[
        "bundle",
        "--since",
        &since.to_string(),
        "--disclose",
        "--out",
        "b",
    ]);
    assert_eq!(
        [before, inside].map(|row| state(&user, "b", &row["seq"].to_string())),
        ["withheld", "disclosed"]
    );
    assert_eq!(
        user.run(&["show", "b", "--entry", early, "--payload"]).code,
        2
    );
}

#[test]
fn a_bundle_agrees_with_any_checkpoint_of_its_log_and_with_none_of_a_fork() {
    let user = User::new();
    let mut notes = Vec::new();
    let mut grow = |tools: &[&str]| {
        user.session(tools);
        notes.push(format!("note{}", notes.len()));
        user.write(notes.last().unwrap(), user.ok(&["checkpoint"]));
    };
    grow(&["a"]);
    user.write("fork", fs::read(user.log()).unwrap());
    grow(&["b", "b", "b"]);
    grow(&["c"]);
    user.ok(&["bundle", "--tool", "c", "--out", "b"]);
    notes
        .iter()
        .for_each(|note| assert_eq!(user.verify(&["b", "--checkpoint", note]).0, 0));

    user.wrap(&["--log", "fork", "--", &puppet()]).finish();
    user.write("forked", user.ok(&["checkpoint", "fork"]));
    user.session(&["d"]);
    user.write("later", user.ok(&["checkpoint"]));
    for (note, why) in [("forked", "rewrit"), ("later", "a cut")] {
        let (code, report) = user.verify(&["b", "--checkpoint", note]);
        assert!(
            code == 1 && report["problem"]["reason"].as_str().unwrap().contains(why),
            "{report}"
        );
    }
}

#[test]
fn no_output_replaces_another_sort_of_file_and_no_bundle_passes_for_the_log() {
    let user = User::new();
    user.session(&["a"]);
    for command in [&["bundle"][..], &["prove", "--entry", "1"], &["report"]] {
        for file in ["home/log.cbor", "home/signing.key", "home"] {
            let ran = user.run(&[command, &["--out", file]].concat());
            assert!(
                ran.code == 2 && ran.err.contains("name another file"),
                "{}",
                ran.err
            );
        }
        (0..2).for_each(|_| drop(user.ok(&[command, &["--out", command[0]]].concat())));
    }
    fs::rename(user.path("bundle"), user.log()).unwrap();
    assert_eq!(user.verify(&[]).0, 1);
}
