//! `export`: only what verified, and only as text.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn only_verified_entries_are_exported() {
    let user = User::new();
    user.session(&["first", "second"]);
    let export = |more: &[&str]| {
        let ran = user.run(&[&["export", "--format", "jsonl"], more].concat());
        (
            ran.code,
            ran.out
                .lines()
                .map(|line| serde_json::from_str(line).unwrap())
                .collect::<Vec<Value>>(),
        )
    };
    let ((code, all), report) = (export(&[]), user.verify(&[]).1);
    assert_eq!(
        (code, json!(all.len()), &all[0]["origin"]),
        (0, report["entries"].clone(), &report["origin"])
    );
    assert_eq!(
        export(&["--tool", "second", "--outcome", "ok"]).1[0]["digest"],
        report["servers"][0]["digest"]
    );

    let mut bytes = std::fs::read(user.log()).unwrap();
    let at = bytes
        .windows(6)
        .position(|window| window == b"second")
        .unwrap();
    bytes[at] = b'S';
    user.write("edited", bytes);
    let before = all
        .iter()
        .take_while(|row| row["name"] != "second")
        .cloned()
        .collect();
    assert_eq!(export(&["edited"]), (1, before));
    assert_eq!(
        export(&["--signer", User::new().ok(&["key", "show"]).trim()]),
        (1, Vec::new())
    );
    assert_eq!(
        User::new()
            .run(&["export", user.log().to_str().unwrap(), "--format", "csv"])
            .code,
        5
    );
}

#[test]
fn a_name_stays_one_inert_cell() {
    let user = User::new();
    user.session(&["=HYPERLINK(\"x\")", "a,\"b\"\r\n@c\u{1b}[2J"]);
    let exported = user.ok(&["export", "--format", "csv", "--outcome", "ok"]);
    let mut sheet = csv::Reader::from_reader(exported.as_bytes());
    let name = sheet
        .headers()
        .unwrap()
        .iter()
        .position(|column| column == "name")
        .unwrap();
    let names: Vec<String> = sheet
        .records()
        .map(|row| row.unwrap()[name].to_owned())
        .collect();
    assert_eq!(names, ["'=HYPERLINK(\"x\")", r#"a,"b"\r\n@c\u{1b}[2J"#]);
}
