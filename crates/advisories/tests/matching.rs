//! Records as databases and people write them, against versions as registries have them.
#![allow(clippy::unwrap_used)]

use std::{
    fs,
    io::{Cursor, Write},
    path::Path,
};

use mcp_receipt_advisories::{
    Database,
    Ecosystem::{self, Npm, PyPi},
    Error, Package, Problem,
};
use serde_json::{Value, json};
use tempfile::TempDir;
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

const MAIL: Package<'static> = Package {
    ecosystem: Npm,
    name: "mail",
    version: "1.0.0",
};

fn record(id: &str, ecosystem: Ecosystem, name: &str, mut affected: Value) -> Value {
    affected["package"] = json!({"ecosystem": ecosystem, "name": name});
    json!({"id": id, "modified": "2026-01-01T00:00:00Z", "affected": [affected]})
}

fn of_mail(id: &str) -> Value {
    record(id, Npm, "mail", json!({"versions": ["1.0.0"]}))
}

/// `events` is such as `introduced=0 fixed=1.2.0`.
fn range(kind: &str, events: &str) -> Value {
    let events = events.split(' ').map(|event| {
        let (name, version) = event.split_once('=').unwrap();
        json!({name: version})
    });
    json!({"ranges": [{"type": kind, "events": Vec::from_iter(events)}]})
}

fn folder(files: &[(&str, Vec<u8>)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    folder
}

fn bytes(record: &Value) -> Vec<u8> {
    serde_json::to_vec_pretty(record).unwrap()
}

fn zipped(method: CompressionMethod, files: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in files {
        let options = SimpleFileOptions::default().compression_method(method);
        writer.start_file(*name, options).unwrap();
        writer.write_all(bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

fn ids(path: &Path, package: Package<'_>) -> Vec<String> {
    let database = Database::load(path, [package]).unwrap();
    let matches = database.matches(package).into_iter();
    matches.map(|found| found.advisory.id.clone()).collect()
}

/// Each version in `expected` follows `+` if it is affected, `-` if it is not, and `?` if that is undecided.
#[track_caller]
fn check(ecosystem: Ecosystem, affected: Value, expected: &str) {
    let folder = folder(&[("a.json", bytes(&record("A", ecosystem, "mail", affected)))]);
    let package = |version| Package {
        ecosystem,
        version,
        ..MAIL
    };
    let database = Database::load(folder.path(), [package("")]).unwrap();
    let answers = expected.split(' ').map(|word| {
        let sign = match database.matches(package(&word[1..])).first() {
            None => '-',
            Some(found) if found.undecided.is_some() => '?',
            Some(_) => '+',
        };
        format!("{sign}{}", &word[1..])
    });
    assert_eq!(Vec::from_iter(answers).join(" "), expected);
}

#[test]
fn npm_versions_follow_semver() {
    for kind in ["SEMVER", "ECOSYSTEM"] {
        check(
            Npm,
            range(kind, "introduced=1.2.0 fixed=1.10.0"),
            "-1.1.9 -1.2.0-rc.1 +1.2.0 +v1.9.0 +1.10.0-rc.2 -1.10.0 -1.10.0+build ?next ?",
        );
    }
    check(
        Npm,
        range("SEMVER", "introduced=1.0.0-rc.2 last_affected=1.0.0-rc.10"),
        "-1.0.0-rc.1 +1.0.0-rc.9 +1.0.0-rc.10+build -1.0.0-rc.11 -1.0.0",
    );
    check(
        Npm,
        range("SEMVER", "introduced=0 fixed=2.1"),
        "+0.0.0-alpha +2.0.9 -2.1.0",
    );
}

#[test]
fn pypi_versions_follow_pep_440() {
    check(
        PyPi,
        range("ECOSYSTEM", "introduced=1.0a1 fixed=1.10"),
        "-1.0.dev1 +1.0a1 +1.9.post1 +1.10rc1 +1.10.dev0 -1.10.0 -1.10+cpu -1!0.5 ?2004d",
    );
    check(
        PyPi,
        range("ECOSYSTEM", "introduced=0 last_affected=2.0"),
        "+0.dev0 +2.0.0 +2.0+cpu -2.0.post1",
    );
    check(
        PyPi,
        range("SEMVER", "introduced=0 fixed=2.0.0"),
        "+1.9.0 +2.0rc1 +1.2.3.4 -2.0",
    );
}

#[test]
fn events_count_in_any_order() {
    let cases = [
        (
            "fixed=3.2.5 introduced=3.0.0 fixed=1.0.2 introduced=0",
            "+1.0.1 -1.0.2 -2.0.0 +3.0.0 -3.2.5",
        ),
        (
            "introduced=2.0.0 fixed=3.0.0 introduced=1.0.0 fixed=2.0.0",
            "+1.5.0 +2.0.0 +2.5.0 -3.0.0",
        ),
        (
            "introduced=2.0.0 last_affected=3.0.0 last_affected=2.0.0 introduced=1.0.0",
            "+2.0.0 +2.5.0 +3.0.0 -3.0.1",
        ),
        (
            "last_affected=2.0.0 introduced=2.0.0",
            "-1.9.0 +2.0.0 -2.0.1",
        ),
        ("fixed=2.0.0 introduced=2.0.0", "-2.0.0 -2.0.1"),
    ];
    for (events, expected) in cases {
        check(Npm, range("SEMVER", events), expected);
    }
}

#[test]
fn any_one_limit_admits_a_version() {
    let check = |events, expected| check(Npm, range("SEMVER", events), expected);
    check("introduced=0 limit=2.0.0", "+1.9.0 -2.0.0");
    check("introduced=0 limit=2.0.0 limit=3.0.0", "+2.0.0 -3.0.0");
    check("introduced=1.0.0 limit=2.0.0 limit=*", "-0.9.0 +9.0.0");
}

#[test]
fn a_listed_version_matches_in_any_spelling_and_outside_the_ranges() {
    let mut affected = range("ECOSYSTEM", "introduced=2 fixed=3");
    affected["versions"] = json!(["1.0", "2004d"]);
    check(PyPi, affected, "+1.0.0 +1.0+cpu +2004d -1.0.1 +2.5 ?2005e");
    let affected = json!({"versions": ["1.0.16"], "ranges": null});
    check(Npm, affected, "-1.0.15 +1.0.16 -1.0.17");
}

#[test]
fn what_cannot_be_evaluated_is_undecided() {
    for affected in [
        json!({}),
        range("GIT", "introduced=0 fixed=a94a8fe5"),
        range("SEMVER", "introduced=0 fixed=soon"),
        range("SEMVER", "fixed=2.0.0"),
        range("SEMVER", "introduced=0 patched=0.1.0"),
        range("CALENDAR", "introduced=0 fixed=0.1.0"),
    ] {
        check(Npm, affected, "?1.0.0");
    }
    check(Npm, range("SEMVER", "introduced=0"), "+1.0.0 +next ?");
    let mut affected = range("GIT", "introduced=0");
    affected["versions"] = json!(["1.0.0"]);
    check(Npm, affected, "+1.0.0 -2.0.0");
}

#[test]
fn names_are_those_of_their_ecosystem() {
    let all = || range("ECOSYSTEM", "introduced=0");
    let folder = folder(&[
        (
            "a.json",
            bytes(&record("A", PyPi, "Zope.Inter_face", all())),
        ),
        ("b.json", bytes(&record("B", Npm, "JSONStream", all()))),
        ("c.json", bytes(&record("C", Npm, "@a/mail", all()))),
    ]);
    for (ecosystem, name, expected) in [
        (PyPi, "zope-inter-face", "A"),
        (Npm, "zope-inter-face", ""),
        (Npm, "JSONStream", "B"),
        (Npm, "jsonstream", ""),
        (Npm, "@a/mail", "C"),
        (Npm, "mail", ""),
    ] {
        let package = Package {
            ecosystem,
            name,
            ..MAIL
        };
        assert_eq!(ids(folder.path(), package).concat(), expected, "{name}");
    }
}

#[test]
fn the_latest_copy_of_a_record_says_whether_it_is_withdrawn() {
    let dated = |id, modified: &str, withdrawn: Value| {
        let mut record = of_mail(id);
        record["modified"] = format!("{modified}-01-01T00:00:00Z").into();
        record["withdrawn"] = withdrawn;
        bytes(&record)
    };
    let past = || json!("2020-01-01T00:00:00Z");
    let folder = folder(&[
        ("1.json", dated("withdrawn", "2020", past())),
        ("2.json", dated("withdrawn", "2019", Value::Null)),
        ("3.json", dated("restored", "2020", past())),
        ("4.json", dated("restored", "2021", Value::Null)),
        ("5.json", dated("restored", "2021", Value::Null)),
        (
            "6.json",
            dated("later", "2020", json!("2999-01-01T00:00:00Z")),
        ),
        ("7.json", dated("blank", "2020", json!(""))),
    ]);
    assert_eq!(ids(folder.path(), MAIL), ["blank", "later", "restored"]);
}

#[test]
fn records_are_found_at_any_depth_in_archives_and_as_editors_save_them() {
    let text = |id| String::from_utf8(bytes(&of_mail(id))).unwrap();
    let marked = |id| format!("\u{feff}{}", text(id).replace('\n', "\r\n"));
    let wide = marked("C")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let archive = zipped(
        CompressionMethod::Deflated,
        &[
            ("D.json", bytes(&of_mail("D"))),
            ("deep/E.json", marked("E").into()),
            ("__MACOSX/._D.json", vec![0]),
        ],
    );
    let folder = folder(&[
        (
            "a/.b/c/A.JSON",
            text("A").replace("mail", "m\\u0061il").into(),
        ),
        ("B.json", marked("B").into()),
        ("C.json", wide),
        ("npm/all.zip", archive),
        ("README.md", b"No record".into()),
        (".github/workflows/ci.yml", b"on: push".into()),
    ]);
    let database = Database::load(folder.path(), [MAIL]).unwrap();
    assert_eq!((database.records, database.unreadable.len()), (5, 0));
    assert_eq!(ids(folder.path(), MAIL), ["A", "B", "C", "D", "E"]);
    assert_eq!(ids(&folder.path().join("npm/all.zip"), MAIL), ["D", "E"]);
    assert_eq!(ids(&folder.path().join("B.json"), MAIL), ["B"]);
}

#[test]
fn each_file_that_gives_no_record_is_named_and_hides_no_other() {
    let good = bytes(&of_mail("A"));
    let mut altered = zipped(CompressionMethod::Stored, &[("Z.json", good.clone())]);
    let at = altered
        .windows(5)
        .position(|part| part == b"1.0.0")
        .unwrap();
    altered[at] = b'2';
    let huge = vec![b' '; (32 << 20) + 1];
    let bad = [
        ("altered.zip", altered),
        ("array.json", b"[\"B\", []]".into()),
        ("cut.json", good[..40].into()),
        ("cut.zip", b"PK\x03\x04".into()),
        (
            "deep.json",
            format!("{{\"a\":{}", "[".repeat(99_999)).into(),
        ),
        (
            "huge.zip",
            zipped(CompressionMethod::Stored, &[("H.json", huge)]),
        ),
        ("other.json", b"{\"vulns\": []}".into()),
        (
            "typed.json",
            bytes(&record("T", Npm, "mail", json!({"versions": [1]}))),
        ),
        ("written.yaml", b"id: PYSEC-1".into()),
    ];
    let folder = folder(&[&bad[..], &[("good.json", good)]].concat());
    let database = Database::load(folder.path(), [MAIL]).unwrap();
    assert_eq!(database.matches(MAIL).len(), 1);
    assert_eq!(database.unreadable.len(), bad.len());
    for (unreadable, (name, _)) in database.unreadable.iter().zip(&bad) {
        assert!(unreadable.path.starts_with(folder.path().join(name)));
    }
    assert!(matches!(database.unreadable[5].problem, Problem::TooLong));
}

#[test]
fn a_place_without_a_record_is_an_error() {
    let load = |path: &Path| Database::load(path, [MAIL]).unwrap_err();
    let empty = folder(&[
        ("README.md", Vec::new()),
        ("all.zip", zipped(CompressionMethod::Stored, &[])),
    ]);
    assert!(matches!(load(empty.path()), Error::Empty(_)));
    assert!(matches!(
        load(&empty.path().join("absent")),
        Error::Unreadable(_)
    ));
    let broken = folder(&[("a.json", Vec::new())]);
    assert!(matches!(load(broken.path()), Error::Unreadable(_)));
}
