use std::thread;

use mcp_receipt_core::{body::Update, drift::Drift};

use super::*;

#[test]
fn writers_that_start_at_once_share_one_key_and_one_chain_and_readers_see_no_torn_entry() {
    let bench = Bench::new();
    thread::scope(|scope| {
        let writers: Vec<_> = (0..8)
            .map(|_| {
                scope.spawn(|| {
                    let ledger = bench.open().unwrap();
                    for n in 0..40 {
                        add(&ledger, &"x".repeat(n * 500)).unwrap();
                        if n % 10 == 0 {
                            ledger.checkpoint().unwrap();
                        }
                    }
                })
            })
            .collect();
        while !writers.iter().all(|writer| writer.is_finished()) {
            if bench.log().exists() {
                bench.intact();
            }
        }
    });
    let report = bench.intact();
    assert_eq!((report.count("notice"), report.keys.len()), (320, 1));
    assert_eq!(
        report.anchor.unwrap().checkpoint().size() + 1,
        report.entries
    );
}

#[test]
fn checkpoints_are_at_most_4096_entries_apart() {
    let bench = Bench::new();
    let ledger = bench.open_in(SyncMode::Never).unwrap();
    ledger
        .write(|page| (0..9000).try_for_each(|_| page.push(&Notice::default()).map(drop)))
        .unwrap();
    let mut checkpoints = Vec::new();
    bench.verify_with(|entry| {
        checkpoints.extend((entry.kind() == "checkpoint").then_some(entry.seq()))
    });
    assert_eq!(checkpoints, [1, 4097, 8193]);
}

#[test]
fn a_running_writer_signs_over_no_tampering() {
    type Harm = fn(&Bench, usize);
    let harms: [(&str, Harm); 4] = [
        ("damaged", |bench, known| {
            bench.edit(|bytes| bytes[known + 60] ^= 1)
        }),
        ("cut or overwritten", |bench, known| {
            bench.edit(|bytes| bytes[known - 1] ^= 1)
        }),
        ("cut or overwritten", |bench, known| {
            bench.edit(|bytes| bytes.truncate(known - 1))
        }),
        // Exactly what this writer last saw, but another has remembered more.
        ("was cut", |bench, known| {
            bench.edit(|bytes| bytes.truncate(known))
        }),
    ];
    for (why, harm) in harms {
        let bench = Bench::new();
        let idle = bench.open().unwrap();
        let known = fs::read(bench.log()).unwrap().len();
        add(&bench.open().unwrap(), "by another").unwrap();
        harm(&bench, known);
        let harmed = fs::read(bench.log()).unwrap();
        assert_refused(add(&idle, "x"), why);
        assert_refused(idle.checkpoint(), why);
        assert_eq!(fs::read(bench.log()).unwrap(), harmed);
    }
}

#[cfg(unix)]
#[test]
fn a_running_writer_notices_a_replaced_log_and_outlives_a_deleted_lock() {
    let bench = Bench::new();
    let ledger = bench.open().unwrap();
    let lock = bench.folder.path().join("log.cbor.lock");
    fs::remove_file(&lock).unwrap();
    add(&ledger, "a").unwrap();
    assert!(lock.exists());

    let copy = bench.folder.path().join("copy");
    fs::copy(bench.log(), &copy)
        .and_then(|_| mcp_receipt_platform::rename_over(&copy, &bench.log()))
        .unwrap();
    assert!(
        add(&ledger, "b")
            .unwrap_err()
            .to_string()
            .contains("moved or replaced")
    );
}

#[test]
fn an_oversized_entry_is_an_error_that_leaves_the_log_usable() {
    let bench = Bench::new();
    let ledger = bench.open().unwrap();
    assert!(
        add(&ledger, &"x".repeat(1 << 20))
            .unwrap_err()
            .to_string()
            .contains("over 1 MiB")
    );
    add(&ledger, "small").unwrap();
    assert_eq!(bench.labels(), ["small"]);
}

#[test]
fn a_writer_forgets_idle_sessions_and_reads_the_log_anew_when_one_wakes() {
    let bench = Bench::new();
    let old = bench.open_in(SyncMode::Never).unwrap();
    let idle = start(&old, "v1").unwrap();
    for _ in 0..600 {
        start(&old, "v1").unwrap();
    }
    old.checkpoint().unwrap();
    let new = bench.open().unwrap();
    let knows = |ledger: &Ledger| {
        let ask = |drift: &Drift| (drift.standing(idle).is_some(), drift.findings().len());
        ledger.write(|page| Ok(ask(page.drift()))).unwrap()
    };
    assert_eq!([knows(&old), knows(&new)], [(true, 0), (false, 0)]);

    let update = Update {
        session: idle,
        server: Hash::of(b"v2"),
        partial: Vec::new(),
    };
    old.write(|page| page.push(&update)).unwrap();
    assert_eq!([knows(&new), knows(&bench.open().unwrap())], [(true, 1); 2]);
}

#[test]
fn a_writer_gives_up_only_on_a_holder_that_shows_no_work() {
    let bench = Bench::new();
    let ledger = bench.open_in(SyncMode::Never).unwrap();
    let holder = bench.file().unwrap().store().unwrap();
    holder.lock().unwrap();
    assert!(
        add(&ledger, "refused")
            .unwrap_err()
            .to_string()
            .contains("stays locked")
    );
    thread::scope(|scope| {
        holder.read_at(0, &mut vec![0; 1 << 20]).unwrap();
        let waiting = scope.spawn(|| add(&ledger, "waited"));
        for _ in 0..50 {
            holder.read_at(0, &mut vec![0; 1 << 20]).unwrap();
            thread::sleep(std::time::Duration::from_millis(50));
        }
        holder.unlock();
        waiting.join().unwrap().unwrap();
    });
    assert_eq!(bench.labels(), ["waited"]);
}
