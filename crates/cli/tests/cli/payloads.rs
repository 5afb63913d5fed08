//! Keeping, showing, matching and erasing messages.

use std::{fs, path::PathBuf};

use serde_json::{Value, json};

use crate::support::*;

/// One session that calls these tools with a secret, and the `seq` of each call.
pub(crate) fn kept(user: &User, server: &str, tools: &[&str]) -> Vec<String> {
    let mut proxy = user.wrap(&["--keep-payloads", "--name", server, "--", &puppet()]);
    tools.iter().for_each(|tool| drop(proxy.ask(request(tool))));
    proxy.finish();
    let calls = user.entries("call");
    calls[calls.len() - tools.len()..]
        .iter()
        .map(|row| row["seq"].to_string())
        .collect()
}

pub(crate) fn request(tool: &str) -> Value {
    call(1, tool, json!({"secret": format!("{tool}-hunter2")}))
}

pub(crate) fn files(user: &User) -> Vec<PathBuf> {
    let list = |folder: PathBuf| {
        fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path())
    };
    let mut files: Vec<_> = list(user.path("home/payloads"))
        .flat_map(list)
        .flat_map(list)
        .collect();
    files.sort();
    files
}

pub(crate) fn state(user: &User, file: &str, seq: &str) -> String {
    let ran = user.run(&["show", file, "--entry", seq, "--payload", "--json"]);
    let state = serde_json::from_str::<Value>(&ran.out).unwrap()["payload"]["state"].take();
    assert_eq!(ran.code, i32::from(state != "disclosed"));
    state.as_str().unwrap().to_owned()
}

#[test]
fn kept_messages_come_back_byte_for_byte_and_stay_out_of_the_log() {
    let user = User::new();
    let odd = "{ \"id\" : 1.0, \"method\":\"tools/call\",\"params\":{\"name\":\"\\u0061\",\"x\":\"hunter2\u{9b}\"}}";
    user.wrap(&["--keep-payloads", "--", &puppet()])
        .ask(format!("{odd}\r"));
    let [call, result] = ["call", "result"].map(|kind| user.entries(kind)[0]["seq"].to_string());
    assert_eq!(
        user.ok(&["show", "--entry", &call, "--payload"]),
        format!("{odd}\n")
    );
    assert!(
        user.ok(&["show", "--entry", &result, "--payload"])
            .contains(r#""result":{}"#)
    );
    assert!(!user.read("home/log.cbor").contains("hunter2"));
    #[cfg(unix)]
    for file in files(&user) {
        use std::os::unix::fs::PermissionsExt;
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    for (entry, why) in [("0", "commits to no message"), ("999", "has no entry 999")] {
        let ran = user.run(&["show", "--entry", entry, "--payload"]);
        assert!(ran.code == 2 && ran.err.contains(why), "{}", ran.err);
    }
}

#[test]
fn a_message_that_cannot_be_kept_is_not_passed_on() {
    let user = User::new();
    user.write("home/payloads", "in the way");
    let answer = user
        .wrap(&["--keep-payloads", "--", &puppet()])
        .ask(request("a"));
    assert!(
        answer["error"]["message"]
            .as_str()
            .unwrap()
            .contains("payloads"),
        "{answer}"
    );
    assert_eq!(
        (user.read("received"), user.entries("call").len()),
        (String::new(), 0)
    );
}

#[test]
fn a_message_kept_elsewhere_is_matched_by_the_owner_and_with_its_salt_by_anyone() {
    let (user, auditor) = (User::new(), User::new());
    let mut proxy = user.wrap_puppet();
    proxy.ask(request("a"));
    proxy.finish();
    let (seq, text) = (
        user.entries("call")[0]["seq"].to_string(),
        request("a").to_string(),
    );
    let matches = |who: &User, contents: &[u8], more: &[&str]| {
        who.write("message", contents);
        let log = user.log();
        who.run(
            &[
                &[
                    "show",
                    log.to_str().unwrap(),
                    "--entry",
                    &seq,
                    "--match",
                    "message",
                    "--json",
                ],
                more,
            ]
            .concat(),
        )
    };
    let utf16: Vec<u8> = format!("\u{feff}{text}\r\n")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for saved in [
        text.as_bytes(),
        format!("\u{feff}{text} \r\n\r\n").as_bytes(),
        &utf16,
    ] {
        assert_eq!(matches(&user, saved, &[]).code, 0);
    }
    let other = text.replace("hunter2", "hunter3");
    assert_eq!(matches(&user, other.as_bytes(), &[]).code, 1);

    let found: Value = serde_json::from_str(&matches(&user, text.as_bytes(), &[]).out).unwrap();
    let salt = ["--salt", found["salt"].as_str().unwrap()];
    assert_eq!(matches(&auditor, text.as_bytes(), &[]).code, 1);
    assert_eq!(matches(&auditor, text.as_bytes(), &salt).code, 0);
    assert_eq!(matches(&auditor, other.as_bytes(), &salt).code, 1);
    assert!(!auditor.path("home").exists());
}

#[test]
fn erased_withheld_never_kept_and_missing_are_told_apart() {
    let (user, auditor) = (User::new(), User::new());
    user.session(&["unkept"]);
    let unkept = user.entries("call")[0]["seq"].to_string();
    let [erased, shown, lost] = &kept(&user, "s", &["erased", "shown", "lost"])[..] else {
        panic!()
    };
    assert!(
        user.ok(&["erase", "--entry", erased, "--reason", "a password"])
            .contains("Erased 2 messages")
    );
    let holding = |word: &str| {
        files(&user)
            .into_iter()
            .find(|file| fs::read_to_string(file).unwrap().contains(word))
    };
    assert_eq!(holding("erased-hunter2"), None);
    fs::remove_file(holding("lost-hunter2").unwrap()).unwrap();

    let states =
        |who: &User, file: &str| [&unkept, erased, shown, lost].map(|seq| state(who, file, seq));
    assert_eq!(
        states(&user, "home/log.cbor"),
        ["never kept", "erased", "disclosed", "missing"]
    );
    let out = auditor.path("b");
    for (flags, shown) in [(&["--disclose"][..], "disclosed"), (&[], "withheld")] {
        user.ok(&[&["bundle", "--out", out.to_str().unwrap()], flags].concat());
        assert_eq!(
            states(&auditor, "b"),
            ["never kept", "erased", shown, "withheld"]
        );
    }
    assert_eq!(user.entries("erasure")[0]["body"]["reason"], "a password");
    assert_eq!(user.verify(&[]).0, 0);
}

#[test]
fn erasing_goes_by_server_or_age_and_finishes_what_was_interrupted() {
    let user = User::new();
    let mut other = user.wrap(&["--keep-payloads", "--name", "other", "--", &puppet()]);
    for _ in 0..2 {
        kept(&user, "mail", &["a"]);
        other.ask(request("b"));
    }
    let before: Vec<_> = files(&user)
        .into_iter()
        .map(|file| (fs::read(&file).unwrap(), file))
        .collect();
    assert_eq!(user.run(&["erase"]).code, 2);
    assert!(
        user.ok(&["erase", "--server", "mail", "--dry-run"])
            .contains("4 messages")
    );
    assert!(
        user.ok(&["erase", "--older-than", "1h"])
            .contains("No kept message")
    );
    assert_eq!((files(&user).len(), user.entries("erasure").len()), (8, 0));

    user.ok(&["erase", "--server", "mail"]);
    let states = user
        .entries("call")
        .into_iter()
        .map(|row| state(&user, "home/log.cbor", &row["seq"].to_string()));
    assert_eq!(
        states.collect::<Vec<_>>(),
        ["erased", "disclosed", "erased", "disclosed"]
    );
    before
        .iter()
        .for_each(|(bytes, file)| fs::write(file, bytes).unwrap());
    user.ok(&["erase", "--server", "mail"]);
    assert_eq!((files(&user).len(), user.entries("erasure").len()), (4, 1));
    user.ok(&["erase", "--older-than", "0s"]);
    assert_eq!((files(&user).len(), user.entries("erasure").len()), (0, 2));
}

#[test]
fn an_erasure_takes_a_calls_cancellation_spares_copies_and_stays_out_of_other_bundles() {
    let user = User::new();
    let other = &kept(&user, "s", &["other"])[0];
    let mut proxy = user.wrap(&["--keep-payloads", "--", &puppet()]);
    proxy.send(say(1, "slow", &[]));
    eventually(|| user.entries("call").len() == 2);
    assert!(
        user.run(&["erase", "--tool", "slow", "--dry-run"])
            .err
            .contains("has no result yet")
    );
    proxy.send(
        json!({"method": "notifications/cancelled", "params": {"requestId": 1, "reason": "why"}}),
    );
    proxy.finish();

    user.write("copy", fs::read(user.log()).unwrap());
    assert!(
        user.run(&["erase", "copy", "--all"])
            .err
            .contains("not a copy")
    );
    user.ok(&["erase", "--tool", "slow", "--reason", "a diagnosis"]);
    assert_eq!(files(&user).len(), 2);
    user.ok(&["bundle", "--entry", other, "--out", "b"]);
    assert!(!user.read("b").contains("diagnosis"));

    fs::remove_dir_all(user.path("home/payloads")).unwrap();
    assert_eq!(state(&user, "home/log.cbor", other), "missing");
}

#[test]
fn a_changed_message_fails_wherever_it_is_read() {
    let user = User::new();
    let seq = &kept(&user, "s", &["a"])[0];
    user.ok(&["bundle", "--disclose", "--out", "b"]);
    let mut bundle = fs::read(user.path("b")).unwrap();
    let at = bundle
        .windows(7)
        .position(|window| window == b"hunter2")
        .unwrap();
    bundle[at] = b'p';
    user.write("b", bundle);
    for command in ["verify", "replay", "show"] {
        let ran = user.run(&[command, "b"]);
        let printed = ran.out + &ran.err;
        assert!(
            ran.code == 1 && printed.contains("not the one that") && !printed.contains("punter2"),
            "{printed}"
        );
    }

    fs::write(&files(&user)[0], request("b").to_string()).unwrap();
    assert_eq!(state(&user, "home/log.cbor", seq), "altered");
    let ran = user.run(&["replay"]);
    assert!(
        ran.code == 1 && ran.out.contains("CONTRADICTED: the kept request"),
        "{}",
        ran.out
    );
    assert!(
        user.run(&["bundle", "--disclose", "--out", "c"])
            .err
            .contains("erase --entry")
    );
    assert!(!user.path("c").exists());
}

#[test]
fn erasing_for_a_misspelt_server_fails() {
    let user = User::new();
    kept(&user, "files", &["a"]);
    let ran = user.run(&["erase", "--server", "flies"]);
    assert!(
        ran.code == 2 && ran.err.contains("it knows: files"),
        "{}",
        ran.err
    );
}
