//! `verify`: its exit codes, its JSON and its plain report.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

fn vector(name: &str) -> String {
    vectors()
        .join("generated")
        .join(name)
        .to_str()
        .unwrap()
        .to_owned()
}

#[test]
fn every_vector_gets_the_verdict_in_the_manifest() {
    let user = User::new();
    let manifest: Vec<Value> =
        serde_json::from_slice(&fs::read(vector("manifest.json")).unwrap()).unwrap();
    assert!(manifest.len() > 80);
    for case in manifest {
        let mut arguments = vec![vector(case["file"].as_str().unwrap())];
        arguments.extend(case["signer"].as_str().map(|key| format!("--signer={key}")));
        arguments.extend(
            case["checkpoint"]
                .as_str()
                .map(|note| format!("--checkpoint={}", vector(note))),
        );
        arguments.extend(
            case["witness"]
                .as_str()
                .map(|key| format!("--witness={key}")),
        );
        arguments.extend((case["every_signature"] == true).then(|| "--every-signature".into()));
        let (code, report) = user.verify(&arguments.iter().map(String::as_str).collect::<Vec<_>>());
        let found = json!([
            code,
            report["status"],
            report["entries"],
            report["problem"]["seq"]
        ]);
        assert_eq!(
            found,
            json!([
                case["exit"],
                case["status"],
                case["entries"],
                case["problem_seq"]
            ]),
            "{case}"
        );
    }
    assert!(!user.path("home").exists(), "verify wrote something");
}

#[test]
fn every_vector_of_drift_and_periods_gets_its_findings_and_standings() {
    let user = User::new();
    copy_folder(&vectors().join("verdicts"), &user.path(""));
    let manifest: Vec<Value> = serde_json::from_str(&user.read("manifest.json")).unwrap();
    assert!(manifest.len() > 40);
    for case in manifest {
        let mut words = vec!["verify".to_owned(), "--json".to_owned()];
        words.extend(
            case["files"]
                .as_array()
                .unwrap()
                .iter()
                .map(|file| file.as_str().unwrap().to_owned()),
        );
        for flag in ["signer", "witness", "checkpoint"] {
            words.extend(case[flag].as_str().map(|value| format!("--{flag}={value}")));
        }
        for flag in ["since", "until"] {
            let time = case[flag]
                .as_i64()
                .map(|time| jiff::Timestamp::from_microsecond(time).unwrap());
            words.extend(time.map(|time| format!("--{flag}={time}")));
        }
        let ran = user.run(&Vec::from_iter(words.iter().map(String::as_str)));
        let last: Value = serde_json::from_str(ran.out.lines().last().unwrap()).unwrap();
        let pick = |list: &str, fields: &[&str]| {
            let row = |row: &Value| {
                Value::from_iter(fields.iter().map(|field| (*field, row[field].clone())))
            };
            Value::from_iter(last[list].as_array().into_iter().flatten().map(row))
        };
        let drift = pick(
            "drift",
            &["class", "approved", "added", "removed", "changed"],
        );
        let found = json!([ran.code, drift, pick("served", &["standing", "calls"])]);
        assert_eq!(
            found,
            json!([case["exit"], case["drift"], case["served"]]),
            "{}",
            case["files"]
        );
    }
}

#[test]
fn the_gravest_of_several_logs_gives_the_exit_code_and_each_gets_its_object() {
    let user = User::new();
    let key = user.verify(&[&vector("basic.cbor")]).1["signer"]["key"]
        .as_str()
        .unwrap()
        .to_owned();
    user.ok(&["key", "trust", &key]);
    let mut logs = Vec::new();
    for (name, code) in [
        ("basic", 0),
        ("torn", 4),
        ("drift", 3),
        ("re-signed", 5),
        ("edited", 1),
        ("absent", 2),
    ] {
        logs.insert(logs.len() / 2, vector(&format!("{name}.cbor")));
        let ran = user.run(
            &[
                vec!["verify", "--json"],
                logs.iter().map(String::as_str).collect(),
            ]
            .concat(),
        );
        assert_eq!((ran.code, ran.out.lines().count()), (code, logs.len()));
    }
}

#[test]
fn every_cut_at_the_end_is_caught_against_the_remembered_checkpoint() {
    let user = User::new();
    user.session(&["a"]);
    let whole = fs::read(user.log()).unwrap();
    let key = user.ok(&["key", "show"]).trim().parse().unwrap();
    let mut offsets = Vec::new();
    let trust = mcp_receipt_core::Trust::Only(vec![key]);
    mcp_receipt_core::verify(&whole[..], &trust, &Default::default(), |entry| {
        offsets.push(entry.offset())
    })
    .unwrap();
    for (seq, &offset) in offsets.iter().enumerate() {
        fs::write(user.log(), &whole[..offset as usize]).unwrap();
        let (code, report) = user.verify(&[]);
        assert_eq!((code, &report["problem"]["seq"]), (1, &json!(seq)));
    }
    // Under another path nothing is remembered, and the report says so.
    fs::copy(user.log(), user.path("copy.cbor")).unwrap();
    assert!(
        user.ok(&["verify", "copy.cbor"])
            .contains("can't be ruled out")
    );
    fs::remove_file(user.log()).unwrap();
    assert!(user.run(&["verify"]).err.contains("had at least"));
}

#[test]
fn keys_and_checkpoints_load_as_people_save_them() {
    let (owner, auditor) = (User::new(), User::new());
    owner.session(&["a"]);
    fs::copy(owner.log(), auditor.path("log.cbor")).unwrap();
    let mailed = |text: String| {
        format!(
            "\u{feff}# from the laptop\r\n\r\n{}\r\n\r\n",
            text.replace('\n', " \r\n")
        )
    };
    let utf16 = |text: String| {
        mailed(text)
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<u8>>()
    };
    let forms: [&dyn Fn(String) -> Vec<u8>; 3] = [&|text| mailed(text).into(), &utf16, &|text| {
        text.trim().into()
    }];
    for form in forms {
        auditor.write("key", form(owner.ok(&["key", "show"])));
        auditor.write("note", form(owner.ok(&["checkpoint"])));
        let (code, report) =
            auditor.verify(&["log.cbor", "--signer", "key", "--checkpoint", "note"]);
        assert_eq!((code, &report["anchor"]["source"]), (0, &json!("given")));
    }
    let secret = auditor.run(&[
        "verify",
        "log.cbor",
        "--signer",
        owner.path("home/signing.key").to_str().unwrap(),
    ]);
    assert!(
        secret.code == 2 && secret.err.contains("secret key") && !secret.err.contains("PRIVATE")
    );
}

#[test]
fn a_checkpoint_goes_to_the_log_that_it_is_for() {
    let user = User::new();
    user.session(&["a"]);
    user.ok(&["wrap", "--log", "second.cbor", "--", &puppet()]);
    user.write("note", user.ok(&["checkpoint", "second.cbor"]));
    assert_eq!(
        user.run(&[
            "verify",
            "home/log.cbor",
            "second.cbor",
            "--checkpoint",
            "note"
        ])
        .code,
        0
    );
    assert_eq!(
        user.run(&["verify", "home/log.cbor", "--checkpoint", "note"])
            .code,
        1
    );

    user.write("own", user.ok(&["checkpoint"]));
    user.write("second.cbor", "ruined");
    let both = user.run(&[
        "verify",
        "home/log.cbor",
        "second.cbor",
        "--checkpoint",
        "note",
        "--checkpoint",
        "own",
    ]);
    assert!(both.code == 1 && both.out.starts_with("home/log.cbor: intact"));
}

#[test]
fn a_retired_key_is_trusted_only_as_far_as_a_remembered_checkpoint() {
    let (user, thief) = (User::new(), User::new());
    user.session(&["a"]);
    user.ok(&["wrap", "--log", "away.cbor", "--", &puppet()]);
    fs::create_dir(thief.path("home")).unwrap();
    fs::copy(
        user.path("home/signing.key"),
        thief.path("home/signing.key"),
    )
    .unwrap();
    fs::rename(user.path("away.cbor"), thief.log()).unwrap();
    let old = user.ok(&["key", "show"]);

    let rotated = user.run(&["key", "rotate"]);
    assert!(
        rotated.out != old
            && rotated.out == user.ok(&["key", "show"])
            && rotated.err.contains("away.cbor with the old key")
    );
    assert_eq!(
        [user.verify(&[]).0, user.verify(&["--signer", old.trim()]).0],
        [0, 0]
    );

    fs::copy(thief.log(), user.path("away.cbor")).unwrap();
    assert_eq!(user.verify(&["away.cbor"]).0, 0);
    thief.session(&["forged"]);
    fs::copy(thief.log(), user.path("away.cbor")).unwrap();
    let stolen = user.run(&["verify", "away.cbor"]);
    assert!(
        stolen.code == 5 && stolen.out.contains("retired") && !stolen.out.contains("key trust")
    );
    assert_eq!(
        user.run(&["wrap", "--log", "away.cbor", "--", &puppet()])
            .code,
        125
    );
}

#[test]
fn changed_code_is_drift_until_it_is_approved() {
    let user = User::new();
    let server = user.path("server.exe");
    let wrap = || {
        user.run(&[
            "wrap",
            "--name",
            "server.exe",
            "--",
            server.to_str().unwrap(),
        ])
    };
    // Copied by another process: a file that this one has had open for writing may not run yet.
    let install = |source: &str| {
        if cfg!(windows) {
            fs::copy(user.path(source), &server).unwrap();
            return;
        }
        assert!(
            user.program("cp", &[source, "server.exe"])
                .status()
                .unwrap()
                .success()
        )
    };
    install(&puppet());
    assert_eq!([wrap().err, wrap().err], ["", ""]);
    user.write("next", [fs::read(&server).unwrap(), vec![0]].concat());
    install("next");
    assert!(wrap().err.contains("mcp-receipt approve server.exe"));

    let (code, report) = user.verify(&[]);
    let drift = &report["drift"][0];
    let found = json!([
        code,
        drift["server"],
        drift["class"],
        drift["changed"],
        drift["approved"],
        drift["seq"]
    ]);
    assert_eq!(
        found,
        json!([
            3,
            "server.exe",
            "code",
            ["file:server.exe"],
            false,
            user.entries("session")[2]["seq"]
        ])
    );

    assert!(
        user.ok(&["approve", "server.exe", "--through", "3"])
            .contains("its first code")
    );
    assert_eq!(
        [
            user.run(&["approve", "server.exe", "--through", "999"])
                .code,
            user.run(&["approve", "other"]).code
        ],
        [2, 2]
    );
    user.ok(&[
        "approve",
        "server.exe",
        "--by",
        "ops",
        "--reason",
        "rebuilt",
    ]);
    assert_eq!((user.verify(&[]).0, wrap().err.as_str()), (0, ""));
    assert_eq!(user.entries("approval")[1]["body"]["reason"], "rebuilt");
}

#[test]
fn the_readme_shows_the_report_on_the_recorded_log() {
    let root = vectors().join("..");
    let readme = fs::read_to_string(root.join("README.md")).unwrap();
    let command = readme
        .lines()
        .find_map(|line| line.strip_prefix("cargo run -q -- "))
        .unwrap();
    let user = User::new();
    let output = user
        .program(BINARY, &command.split(' ').collect::<Vec<_>>())
        .current_dir(root)
        .output()
        .unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(
        output.status.success() && report.contains("code changed") && report.lines().count() <= 24
    );
    assert!(readme.contains(&report), "{report}");
}

#[test]
fn a_rotation_strands_neither_an_archived_log_nor_the_log_of_a_moved_home() {
    let (before, user) = (User::new(), User::new());
    before.session(&["a"]);
    fs::rename(before.log(), user.path("archive.cbor")).unwrap();
    before.ok(&["recover"]);
    fs::rename(before.path("home"), user.path("home")).unwrap();
    user.ok(&["key", "rotate"]);
    user.session(&["b"]);
    assert_eq!(
        [user.verify(&[]).0, user.verify(&["archive.cbor"]).0],
        [0, 0]
    );
}
