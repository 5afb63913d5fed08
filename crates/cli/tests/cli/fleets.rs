//! `push` to a folder, and reading all the logs in one.

use std::{fs, path::PathBuf};

use serde_json::Value;

use crate::{
    scribe::{Scribe, code},
    support::*,
};

fn push(user: &User, store: &User) -> Value {
    serde_json::from_str(&user.ok(&["push", "--json", store.path("store").to_str().unwrap()]))
        .unwrap()
}

fn segments(pushed: &Value) -> Vec<PathBuf> {
    let mut files = Vec::from_iter(
        fs::read_dir(pushed["location"].as_str().unwrap())
            .unwrap()
            .map(|file| file.unwrap().path()),
    );
    files.sort();
    files
}

/// With four segments in the auditor's `store`, and its key trusted there.
fn member(auditor: &User) -> (User, Vec<PathBuf>) {
    let user = User::new();
    let pushes = [0, 1, 2].map(|_| {
        user.session(&["a"]);
        push(&user, auditor)
    });
    auditor.ok(&["key", "trust", user.ok(&["key", "show"]).trim()]);
    (user, segments(&pushes[0]))
}

#[test]
fn the_segments_joined_are_the_log_up_to_its_last_checkpoint() {
    let auditor = User::new();
    let (user, files) = member(&auditor);
    let (log, mut proxy) = (fs::read(user.log()).unwrap(), user.wrap_puppet());
    proxy.ask(call(1, "later", Value::Null));
    let again = push(&user, &auditor);
    assert_eq!(
        (files.len(), &again["segments"], &again["waiting"]),
        (4, &0.into(), &3.into())
    );
    assert_eq!(
        files
            .iter()
            .flat_map(|file| fs::read(file).unwrap())
            .collect::<Vec<u8>>(),
        log
    );
    assert_eq!(auditor.verify(&["store"]).0, 0);
    assert_eq!(auditor.verify(&[again["location"].as_str().unwrap()]).0, 0);
}

#[test]
fn a_segment_that_is_missing_altered_or_misplaced_is_damage() {
    let auditor = User::new();
    let (_, files) = member(&auditor);
    for (at, file) in files.iter().enumerate() {
        let good = fs::read(file).unwrap();
        let mut flipped = good.clone();
        flipped[good.len() / 2] ^= 1;
        // Without a checkpoint from elsewhere, nothing can show that the last one is gone.
        let gone = (at + 1 < files.len()).then_some(None);
        let changed = [
            flipped,
            good[..good.len() - 1].to_vec(),
            [&good[..], &[0]].concat(),
            Vec::new(),
        ];
        for bytes in changed.into_iter().map(Some).chain(gone) {
            bytes
                .as_ref()
                .map_or_else(|| fs::remove_file(file), |bytes| fs::write(file, bytes))
                .unwrap();
            let (code, report) = auditor.verify(&["store"]);
            assert_eq!(
                (code, &report["status"]),
                (1, &"damaged".into()),
                "{at} {:?}",
                bytes.map(|own| own.len())
            );
        }
        fs::write(file, good).unwrap();
    }
    fs::rename(files[0].parent().unwrap(), auditor.path("store/another")).unwrap();
    assert!(
        auditor
            .run(&["verify", "store"])
            .out
            .contains("another log than their folder")
    );
}

#[test]
fn another_history_fails_loudly_and_overwrites_nothing() {
    let auditor = User::new();
    let (user, files) = member(&auditor);
    let stored = || Vec::from_iter(files.iter().map(|file| fs::read(file).unwrap()));
    let (before, store) = (stored(), auditor.path("store"));
    user.write("old.cbor", before[..3].concat());
    for why in ["more entries", "is another"] {
        let ran = user.run(&["push", "old.cbor", store.to_str().unwrap()]);
        assert!(
            ran.code == 1 && ran.err.contains("DIFFERENT HISTORY") && ran.err.contains(why),
            "{}",
            ran.err
        );
        user.wrap(&["--log", "old.cbor", "--", &puppet()]).finish();
    }
    assert_eq!(
        (
            stored(),
            fs::read_dir(files[0].parent().unwrap()).unwrap().count()
        ),
        (before, 4)
    );
}

#[test]
fn one_bad_log_does_not_hide_the_others_and_the_gravest_code_counts() {
    let auditor = User::new();
    let [(_, bad), _] = [0, 1].map(|_| member(&auditor));
    let stranger = User::new();
    stranger.session(&["a"]);
    auditor.write("store/plain/log.cbor", fs::read(stranger.log()).unwrap());
    assert_eq!(auditor.run(&["verify", "store"]).code, 5);
    fs::remove_file(&bad[2]).unwrap();
    for (words, mark, count) in [
        (&["verify"][..], "1 of 3 logs intact", 1),
        (&["drift"], "in 3 logs", 1),
        (
            &["show", "--tool", "a", "--outcome", "ok", "--json"],
            r#""file":"#,
            5,
        ),
        (&["export", "--format", "csv"], "seq,time", 1),
        (&["export", "--format", "jsonl"], r#""kind":"call""#, 5),
        (&["report", "--out", "r.html"], "Wrote", 1),
    ] {
        let ran = auditor.run(&[words, &["store"]].concat());
        assert_eq!(
            (ran.code, ran.out.matches(mark).count()),
            (1, count),
            "{words:?}: {}{}",
            ran.out,
            ran.err
        );
    }
    assert!(auditor.read("r.html").contains("2 of 3 logs need a look"));
}

#[test]
fn drift_says_who_ran_a_digest() {
    let (auditor, bad) = (User::new(), code(2).digest().short());
    for (name, versions) in [("before", &[1][..]), ("once", &[1, 2, 3]), ("only", &[2])] {
        let mut log = Scribe::with_origin(name);
        for version in versions {
            log.session(*version, &[]).call("a");
        }
        auditor.write(
            &format!("store/{name}.cbor"),
            fs::read(log.hand_over().path("log")).unwrap(),
        );
    }
    let out = auditor.ok(&["drift", "store", "--digest", &bad.to_uppercase()]);
    assert!(
        out.contains("once.cbor: 1 call") && out.contains("only.cbor: 1 call"),
        "{out}"
    );
    assert!(
        !out.contains("before.cbor: ") && out.matches("  code ").count() == 1,
        "{out}"
    );
    assert!(
        auditor
            .ok(&["drift", "store/before.cbor", "--digest", &bad])
            .contains("None of what")
    );
    assert_eq!(
        auditor.run(&["drift", "store", "--digest", "sha256:"]).code,
        2
    );
}

/// Each command that sums up a fleet.
fn codes(auditor: &User) -> [i32; 3] {
    [&["verify"][..], &["drift"], &["report", "--out", "r.html"]]
        .map(|words| auditor.run(&[words, &["store"]].concat()).code)
}

#[test]
fn a_successor_exposes_the_lost_end_of_its_predecessor() {
    let auditor = User::new();
    let (user, files) = member(&auditor);
    fs::rename(user.log(), user.path("old.cbor")).unwrap();
    user.ok(&["recover"]);
    push(&user, &auditor);
    assert_eq!(codes(&auditor), [0; 3]);
    fs::remove_file(&files[3]).unwrap();
    assert_eq!(codes(&auditor), [1; 3]);
    user.ok(&["push", "old.cbor", auditor.path("store").to_str().unwrap()]);
    assert_eq!(codes(&auditor), [0; 3]);
}

#[test]
fn an_older_copy_is_no_alarm_and_a_fork_is() {
    let auditor = User::new();
    let (user, files) = member(&auditor);
    let start = files[..2]
        .iter()
        .flat_map(|file| fs::read(file).unwrap())
        .collect::<Vec<u8>>();
    auditor.write("store/copy.cbor", &start);
    assert_eq!(codes(&auditor), [0; 3]);
    user.write("fork.cbor", &start);
    user.wrap(&["--log", "fork.cbor", "--", &puppet()]).finish();
    auditor.write("store/copy.cbor", fs::read(user.path("fork.cbor")).unwrap());
    assert_eq!(codes(&auditor), [1; 3]);
    assert!(auditor.run(&["verify", "store"]).out.contains("rewritten"));
}

#[test]
fn a_checkpoint_of_a_lost_log_condemns_no_other() {
    let auditor = User::new();
    let [(lost, files), ..] = [0, 1, 2].map(|_| member(&auditor));
    auditor.write("note", lost.ok(&["checkpoint"]));
    auditor.ok(&["verify", "store", "--checkpoint", "note"]);
    fs::remove_dir_all(files[0].parent().unwrap()).unwrap();
    let ran = auditor.run(&["verify", "store", "--checkpoint", "note"]);
    assert!(ran.code == 1 && ran.out.contains("MISSING") && ran.out.contains("2 of 3 logs"));
}

#[test]
#[cfg(unix)]
fn what_cannot_be_listed_is_named_and_hides_nothing() {
    let auditor = User::new();
    member(&auditor);
    std::os::unix::fs::symlink("nowhere", auditor.path("store/unmounted")).unwrap();
    let ran = auditor.run(&["verify", "store"]);
    assert!(
        ran.code == 2 && ran.err.contains("unmounted"),
        "{}",
        ran.err
    );
    assert!(ran.out.contains("1 of 2 logs intact"), "{}", ran.out);
}

#[test]
fn a_mistyped_bucket_is_not_taken_for_a_folder() {
    let user = User::new();
    user.session(&["a"]);
    assert!(user.run(&["push", "s3:/evidence"]).code == 2 && !user.path("s3:").exists());
}
