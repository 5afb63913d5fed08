use super::{faults::Failure, *};

/// Creates keys and a log, writes, mends a tail, and rotates. Returns what was acknowledged.
fn eventful_run(bench: &Bench) -> Vec<String> {
    let mut acknowledged = Vec::new();
    for round in 0..2 {
        if let Ok(ledger) = bench.open() {
            for label in [format!("{round}a"), format!("{round}b")] {
                if add(&ledger, &label).and_then(|_| ledger.settle()).is_ok() {
                    acknowledged.push(label);
                }
            }
            let _ = ledger.checkpoint();
            drop(ledger);
            bench.edit(|bytes| bytes.extend(if round == 0 { &b"\x86\x18"[..] } else { b"" }));
        }
    }
    let _ = rotate(bench);
    acknowledged
}

pub(super) fn rotate(bench: &Bench) -> Result<(), Error> {
    let rotation = KeyRing::at(&bench.home()).begin_rotation()?;
    bench.open()?.rotate(&rotation.new)?;
    rotation.finish()
}

#[test]
fn an_error_at_any_file_operation_loses_no_acknowledged_entry() {
    for failure in [Failure::Refused, Failure::Persisted, Failure::Killed] {
        for operation in 0.. {
            let bench = Bench::new();
            bench.plan.lock().strike = Some((operation, None, failure));
            let acknowledged = eventful_run(&bench);
            let plan = std::mem::take(&mut *bench.plan.lock());
            if !plan.struck {
                assert!(operation > 200 && acknowledged.len() == 4, "{operation}");
                break;
            }
            let context = format!("{failure:?} at {:?}", plan.operations[operation]);

            if bench.open().is_err() {
                assert_eq!(
                    plan.operations[operation].0, "sync",
                    "only a failed sync stops a log: {context}"
                );
                assert!(
                    matches!(
                        bench.recover(),
                        Ok(Recovered::Mended {
                            rewritten: true,
                            ..
                        })
                    ),
                    "{context}"
                );
            }
            add(&bench.open().expect(&context), "after").expect(&context);
            bench.intact();
            let labels = bench.labels();
            assert!(
                acknowledged.iter().all(|label| labels.contains(label)),
                "{context}: {labels:?}"
            );
        }
    }
}

#[test]
fn a_power_cut_at_any_file_operation_loses_no_acknowledged_entry() {
    for operation in 0.. {
        let bench = Bench::new();
        drop(bench.open().unwrap());
        bench.plan.lock().strike = Some((operation, None, Failure::Killed));
        let mut acknowledged = Vec::new();
        if let Ok(ledger) = bench.open() {
            for label in ["a", "b", "c"] {
                if add(&ledger, label).and_then(|_| ledger.settle()).is_ok() {
                    acknowledged.push(label.to_owned());
                }
                let _ = add(&ledger, "unsettled").and_then(|_| ledger.checkpoint());
            }
        }
        let plan = std::mem::take(&mut *bench.plan.lock());
        if !plan.struck {
            assert_eq!(acknowledged.len(), 3);
            break;
        }
        bench.edit(|bytes| bytes[plan.durable as usize..].fill(0));
        drop(bench.open().unwrap());
        bench.intact();
        assert!(
            acknowledged
                .iter()
                .all(|label| bench.labels().contains(label)),
            "{operation}"
        );
    }
}

#[test]
fn an_error_at_any_step_of_recovery_destroys_nothing_and_keeps_the_baseline() {
    for operation in 0.. {
        let bench = Bench::new();
        start(&bench.open().unwrap(), "v1").unwrap();
        bench.edit(|bytes| bytes[400] ^= 1);
        let damaged = fs::read(bench.log()).unwrap();
        bench.plan.lock().strike = Some((operation, None, Failure::Killed));
        let _ = bench.recover();
        if !std::mem::take(&mut *bench.plan.lock()).struck {
            assert!(operation > 30);
            break;
        }
        bench.recover().unwrap();
        start(&bench.open().unwrap(), "v2").unwrap();
        assert_eq!(bench.intact().drift.len(), 1, "{operation}");
        let kept = Bench::files(bench.folder.path(), "aside");
        assert!(
            kept.iter().any(|path| fs::read(path).unwrap() == damaged),
            "{operation}"
        );
    }
}

#[test]
fn a_failed_sync_stops_every_writer_until_recover() {
    let bench = Bench::new();
    let first = bench.open().unwrap();
    let second = bench.open().unwrap();
    bench.plan.lock().strike = Some((0, Some("sync"), Failure::Refused));
    add(&first, "doubtful").unwrap();
    assert_refused(first.settle(), "may not be on the disk");
    assert_refused(first.settle(), "a sync of the log failed");
    assert_refused(add(&second, "x"), "a sync of the log failed");
    assert_refused(bench.open(), "a sync of the log failed");
    assert_refused(
        bench.file().unwrap().snapshot().unwrap().make_durable(),
        "a sync of the log failed",
    );

    assert_eq!(
        bench.recover().unwrap(),
        Recovered::Mended {
            moved: 0,
            rewritten: true
        }
    );
    add(&bench.open().unwrap(), "after").unwrap();
    assert_eq!(bench.labels(), ["doubtful", "after"]);
}

#[test]
fn without_syncing_a_note_is_still_synced_before_it_is_remembered() {
    let bench = Bench::new();
    let ledger = bench.open_in(SyncMode::Never).unwrap();
    drop(ledger);
    let ledger = bench.open_in(SyncMode::Never).unwrap();
    bench.plan.lock().operations.clear();
    add(&ledger, "a").and_then(|_| ledger.settle()).unwrap();
    let verbs = || {
        bench
            .plan
            .lock()
            .operations
            .iter()
            .map(|(verb, _)| *verb)
            .collect::<Vec<_>>()
    };
    assert!(!verbs().contains(&"sync"));

    ledger.checkpoint().unwrap();
    let order: Vec<_> = verbs()
        .into_iter()
        .filter(|verb| ["append to", "sync", "replace"].contains(verb))
        .collect();
    assert_eq!(order[..4], ["append to", "append to", "sync", "replace"]);
}

#[test]
fn one_sync_serves_all_that_was_written_and_unsettled_entries_are_synced_unasked() {
    let bench = Bench::new();
    let ledger = bench.open().unwrap();
    add(&ledger, "a").unwrap();
    let length = fs::metadata(bench.log()).unwrap().len();
    while bench.plan.lock().durable < length {
        std::thread::yield_now();
    }
    assert_eq!(
        bench.intact().count("checkpoint"),
        1,
        "the sync came with a checkpoint, so not by itself"
    );
    bench.plan.lock().operations.clear();
    ledger.settle().unwrap();
    assert!(
        bench
            .plan
            .lock()
            .operations
            .iter()
            .all(|(verb, _)| *verb != "sync")
    );
}

#[test]
fn after_a_checkpoint_no_file_is_touched() {
    let bench = Bench::new();
    for mode in [SyncMode::Always, SyncMode::Never].repeat(25) {
        let ledger = bench.open_in(mode).unwrap();
        add(&ledger, "a").and_then(|_| ledger.checkpoint()).unwrap();
        bench.plan.lock().operations.clear();
        // This runs all upkeep that is under way or scheduled.
        drop(ledger);
        assert_eq!(bench.plan.lock().operations, []);
    }
}
