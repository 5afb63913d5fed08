use mcp_receipt_core::{
    Fault,
    body::{Approval, Recovery},
};

use super::*;

fn filled(labels: usize) -> Bench {
    let bench = Bench::new();
    let ledger = bench.open().unwrap();
    start(&ledger, "v1").unwrap();
    for n in 0..labels {
        add(&ledger, &n.to_string()).unwrap();
    }
    drop(ledger);
    bench
}

/// Adds entries as a writer that is killed would leave them: with no checkpoint. Returns their bytes.
fn unremembered_entries(bench: &Bench, count: usize) -> Vec<u8> {
    let memos: Vec<_> = Bench::files(&bench.home().join("logs"), "")
        .into_iter()
        .map(|path| (fs::read(&path).unwrap(), path))
        .collect();
    let before = fs::read(bench.log()).unwrap();
    let ledger = bench.open().unwrap();
    for _ in 0..count {
        add(&ledger, "late").unwrap();
    }
    let added = fs::read(bench.log()).unwrap()[before.len()..].to_vec();
    drop(ledger);
    fs::write(bench.log(), before).unwrap();
    for (bytes, path) in &memos {
        fs::write(path, bytes).unwrap();
    }
    added
}

#[track_caller]
fn assert_moved_aside(bench: &Bench, expected: &[u8]) {
    drop(bench.open().unwrap());
    let mut recorded: Vec<Recovery> = Vec::new();
    let report = bench.verify_with(|entry| recorded.extend(entry.body().decode()));
    assert_eq!(report.status, Status::Intact);
    let [recovery] = &recorded[..] else {
        panic!("{recorded:?}")
    };
    assert_eq!(
        (recovery.length, recovery.digest),
        (expected.len() as u64, Hash::of(expected))
    );
    assert_eq!(
        fs::read(bench.folder.path().join(&recovery.file)).unwrap(),
        expected
    );
}

#[test]
fn an_unfinished_tail_moves_aside_and_is_recorded() {
    for (kept, zeros) in [(1, 0), (100, 0), (100, 4096), (0, 512)] {
        let bench = filled(2);
        let tail = [&unremembered_entries(&bench, 1)[..kept], &vec![0; zeros]].concat();
        bench.edit(|bytes| bytes.extend(&tail));
        assert_moved_aside(&bench, &tail);
    }
}

#[test]
fn a_tail_that_was_moved_but_not_recorded_is_recorded_by_the_next_writer() {
    let bench = filled(2);
    bench.edit(|bytes| bytes.extend(b"\x86\x07"));
    bench.plan.lock().strike = Some((0, Some("append to"), faults::Failure::Refused));
    assert!(bench.open().is_err());
    assert_moved_aside(&bench, b"\x86\x07");
}

#[test]
fn a_hole_past_the_remembered_checkpoint_moves_aside_with_all_after_it() {
    let bench = filled(2);
    let mut added = unremembered_entries(&bench, 8);
    let entry = added.len() / 8;
    added[entry + 50..entry + 562].fill(0);
    bench.edit(|bytes| bytes.extend(&added));
    assert_eq!(bench.verify_with(|_| {}).status, Status::Damaged);
    assert_moved_aside(&bench, &added[entry..]);
    assert_eq!(bench.labels(), ["0", "1", "late"]);
}

#[test]
fn a_wrong_log_is_refused_untouched_and_its_successor_keeps_the_baseline() {
    type Harm = fn(&Bench);
    let harms: [(&str, Harm); 9] = [
        ("format version 3", |bench| {
            bench.edit(|bytes| {
                let at = bytes
                    .windows(7)
                    .position(|field| field == b"version")
                    .unwrap();
                bytes[at + 7] = 3;
            })
        }),
        ("damaged at entry", |bench| {
            bench.edit(|bytes| bytes[900] ^= 1)
        }),
        ("damaged at entry 0", |bench| {
            bench.edit(|bytes| bytes[0] ^= 1)
        }),
        ("damaged at entry", |bench| {
            bench.edit(|bytes| bytes[900..1412].fill(0))
        }),
        ("was cut", |bench| bench.edit(|bytes| bytes.truncate(1200))),
        ("missing", |bench| fs::remove_file(bench.log()).unwrap()),
        ("missing", |bench| bench.edit(Vec::clear)),
        ("another log", |bench| {
            _ = fs::copy(filled(9).log(), bench.log()).unwrap()
        }),
        ("not ours", |bench| {
            fs::remove_file(bench.home().join("signing.key")).unwrap()
        }),
    ];
    for (why, harm) in harms {
        let bench = filled(8);
        let remembered = bench.file().unwrap().remembered().unwrap();
        harm(&bench);
        let harmed = fs::read(bench.log()).ok();
        assert_refused(bench.open(), why);
        assert_eq!(fs::read(bench.log()).ok(), harmed);

        let Recovered::Succeeded {
            set_aside,
            baselines: 1,
            ..
        } = bench.recover().unwrap()
        else {
            panic!("{why}")
        };
        assert_eq!(set_aside.map(|path| fs::read(path).unwrap()), harmed);
        let ledger = bench.open().unwrap();
        start(&ledger, "v2")
            .and_then(|_| start(&ledger, "v1"))
            .unwrap();
        let report = bench.intact();
        assert_eq!(report.follows, remembered);
        assert_eq!(
            report
                .drift
                .iter()
                .map(|finding| finding.to)
                .collect::<Vec<_>>(),
            [Hash::of(b"v2")]
        );
    }
}

#[test]
fn a_successor_accepts_what_was_approved_and_nothing_else() {
    let bench = filled(0);
    let ledger = bench.open().unwrap();
    let through = start(&ledger, "approved").unwrap();
    start(&ledger, "unapproved").unwrap();
    ledger
        .write(|page| {
            page.push(&Approval {
                name: "files".into(),
                through,
                by: "me".into(),
                reason: None,
            })
        })
        .unwrap();
    drop(ledger);
    fs::remove_file(bench.log()).unwrap();
    bench.recover().unwrap();

    let ledger = bench.open().unwrap();
    for code in ["approved", "unapproved"] {
        start(&ledger, code).unwrap();
    }
    let drift = bench.intact().drift;
    assert_eq!(
        drift
            .iter()
            .map(|finding| (finding.to, finding.approved))
            .collect::<Vec<_>>(),
        [(Hash::of(b"unapproved"), false)]
    );
}

#[test]
fn recover_leaves_a_healthy_log_and_a_stranger_file_alone() {
    let bench = filled(2);
    let before = fs::read(bench.log()).unwrap();
    assert_eq!(bench.recover().unwrap(), Recovered::Healthy);
    assert_eq!(fs::read(bench.log()).unwrap(), before);

    let bench = Bench::new();
    assert!(
        bench
            .recover()
            .unwrap_err()
            .to_string()
            .contains("log.cbor")
    );
    fs::write(bench.log(), "my notes").unwrap();
    assert!(
        bench
            .recover()
            .unwrap_err()
            .to_string()
            .contains("is not a log")
    );
    assert_eq!(fs::read(bench.log()).unwrap(), b"my notes");
}

#[test]
fn a_long_log_opens_from_its_summary_and_old_damage_stays_visible() {
    let bench = filled(200);
    let mut ends = Vec::new();
    bench.verify_with(|entry| ends.push(entry.offset() as usize + entry.bytes().len()));
    bench.edit(|bytes| bytes[ends[5] - 10] ^= 1);
    add(&bench.open().unwrap(), "on top").unwrap();
    assert_eq!(
        bench.verify_with(|_| {}).problem.unwrap().fault,
        Fault::Signature
    );
    // The writer signed the chain that it had verified, not the changed bytes.
    bench.edit(|bytes| bytes[ends[5] - 10] ^= 1);
    bench.intact();
}

#[test]
fn a_wrong_summary_is_not_believed_and_is_rebuilt() {
    let other = filled(200);
    let summary_of = |bench: &Bench| Bench::files(&bench.home().join("logs"), ".summary").remove(0);
    let foreign = fs::read(summary_of(&other)).unwrap();
    let bench = filled(200);
    let good = fs::read(summary_of(&bench)).unwrap();
    let mut forged = good.clone();
    forged[good.len() / 2] ^= 1;
    for wrong in [foreign, forged, Vec::new()] {
        fs::write(summary_of(&bench), wrong).unwrap();
        bench.edit(|bytes| bytes[900] ^= 1);
        assert_refused(bench.open(), "damaged");
        bench.edit(|bytes| bytes[900] ^= 1);
        drop(bench.open().unwrap());
        assert_eq!(fs::read(summary_of(&bench)).unwrap(), good);
    }
}

#[cfg(unix)]
#[test]
fn a_log_replaced_by_a_link_to_another_is_a_swap() {
    let bench = filled(1);
    let other = filled(1);
    fs::remove_file(bench.log()).unwrap();
    std::os::unix::fs::symlink(other.log(), bench.log()).unwrap();
    assert_refused(bench.open(), "another log");
}

#[cfg(unix)]
#[test]
fn a_log_that_is_written_through_a_link_is_remembered_under_both_names() {
    let bench = Bench::new();
    let target = bench.folder.path().join("target.cbor");
    std::os::unix::fs::symlink(&target, bench.log()).unwrap();
    add(&bench.open().unwrap(), "kept").unwrap();
    let older = fs::read(&target).unwrap();
    add(&bench.open().unwrap(), "cut").unwrap();
    let real = LogFile::locate(&target, &bench.home().join("logs")).unwrap();
    assert_eq!(real.remembered().unwrap(), bench.intact().checkpoint);

    fs::write(&target, &older).unwrap();
    real.recover(
        Arc::new(KeyRing::at(&bench.home())),
        Secret::at(&bench.home()).unwrap(),
    )
    .unwrap();
    let older = fs::read(&target).unwrap();
    add(&bench.open().unwrap(), "in the successor").unwrap();

    fs::remove_file(bench.log())
        .and_then(|()| fs::write(bench.log(), older))
        .unwrap();
    assert_refused(bench.open(), "was cut");
}
