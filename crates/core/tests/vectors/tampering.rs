//! Changes that must never pass, tried at every place.

use mcp_receipt_core::{Draft, ReadOptions, Report, SecretKey, Status, Trust, body::Call, verify};
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

use crate::{cases::*, forge::*};

fn try_check(log: &[u8], threads: usize) -> Option<Report> {
    let trust = Trust::Only(vec![Key(1).vkey().parse().unwrap()]);
    verify(
        log,
        &trust,
        &ReadOptions {
            threads,
            ..ReadOptions::default()
        },
        |_| {},
    )
    .ok()
}

fn check(log: &[u8]) -> Report {
    try_check(log, 1).unwrap()
}

fn place(report: Report) -> Option<(u64, u64)> {
    report.problem.map(|problem| (problem.seq, problem.offset))
}

fn start_of(entries: &[Vec<u8>], seq: usize) -> Option<(u64, u64)> {
    Some((seq as u64, entries[..seq].concat().len() as u64))
}

#[test]
fn every_flipped_bit_is_caught_at_its_entry() {
    let entries = rotated().entries;
    let mut unknown_versions = 0;
    for (seq, entry) in entries.iter().enumerate() {
        for bit in 0..entry.len() * 8 {
            let mut changed = entries.clone();
            changed[seq][bit / 8] ^= 1 << (bit % 8);
            let Some(report) = try_check(&changed.concat(), 1) else {
                unknown_versions += 1;
                continue;
            };
            assert_eq!(report.entries, seq as u64, "bit {bit}");
            // A longer length in the last entry is just what a torn write looks like.
            if (report.status, seq) != (Status::Incomplete, entries.len() - 1) {
                assert_eq!(place(report), start_of(&entries, seq), "bit {bit}");
            }
        }
    }
    // Version 1 becomes 0, 3, 5, 9 or 17.
    assert_eq!(unknown_versions, 5);
}

#[test]
fn every_dropped_repeated_or_swapped_entry_is_caught_at_its_place() {
    let entries = rotated().entries;
    let after =
        |change: &dyn Fn(&mut Vec<Vec<u8>>)| place(check(&rotated().edit(change).entries.concat()));
    for first in 0..entries.len() {
        assert_eq!(
            after(&|log| log.insert(first, log[first].clone())),
            start_of(&entries, first + 1)
        );
        for second in first + 1..entries.len() {
            assert_eq!(
                after(&|log| drop(log.drain(first..second))),
                start_of(&entries, first)
            );
            assert_eq!(
                after(&|log| log.swap(first, second)),
                start_of(&entries, first)
            );
        }
    }
}

#[test]
fn no_torn_write_is_a_false_alarm() {
    let entries = rotated().entries;
    for (seq, entry) in entries.iter().enumerate().skip(1) {
        let written = entry.iter().rposition(|&byte| byte != 0).unwrap();
        for (kept, zeros) in (1..=written).flat_map(|kept| [(kept, 0), (kept, 700)]) {
            let report =
                check(&[&entries[..seq].concat(), &entry[..kept], &vec![0; zeros]].concat());
            let found = (report.status, report.entries, report.unfinished_bytes);
            assert_eq!(
                found,
                (Status::Incomplete, seq as u64, (kept + zeros) as u64),
                "{kept}"
            );
        }
    }
}

#[test]
fn a_tail_is_judged_to_its_end_however_long() {
    let mut log = [basic().entries.concat(), vec![0; 5 << 20]].concat();
    assert_eq!(check(&log).unfinished_bytes, 5 << 20);
    log.push(1);
    assert_eq!(check(&log).status, Status::Damaged);
}

#[test]
fn an_entry_may_be_one_mebibyte_and_no_more() {
    let sized = |length: usize| basic().entry("x", &map(&[("a", bytes(&vec![1; length]))]));
    let overhead = sized(1 << 16).entries[5].len() - (1 << 16);
    assert_eq!(
        check(&sized((1 << 20) - overhead).entries.concat()).entries,
        6
    );
    assert_eq!(
        check(&sized((1 << 20) - overhead + 1).entries.concat()).status,
        Status::Damaged
    );
}

#[test]
fn the_library_writes_the_bytes_that_the_specification_asks_for() {
    let key = SecretKey::from_seed(KEY_NAME, &[1; 32]).unwrap();
    let mut draft = Draft::genesis(&key, ORIGIN, None, TIME).unwrap();
    draft
        .push(&Call {
            method: "m".into(),
            ..Call::default()
        })
        .unwrap();
    let zero = || bytes(&[0; 32]);
    let call = map(&[
        ("session", uint(0)),
        ("server", zero()),
        ("method", text("m")),
        ("request", zero()),
    ]);
    let expected = Log::empty()
        .genesis(&[])
        .entry_with("call", &call, |fields| fields[3] = uint(TIME));
    assert_eq!(draft.bytes(), expected.entries.concat());
}

/// Several chunks long, with whole entries inside byte strings to mislead the splitting.
fn long_log() -> &'static [Vec<u8>] {
    static ENTRIES: std::sync::LazyLock<Vec<Vec<u8>>> = std::sync::LazyLock::new(|| {
        let decoys = map(&[("a", bytes(&basic().entries.concat().repeat(3)))]);
        (0..1300)
            .fold(basic(), |log, _| {
                log.entry("x", &decoys).receipt("call", &[])
            })
            .entries
    });
    &ENTRIES
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(3), ..ProptestConfig::default() })]

    #[test]
    fn a_long_log_gets_the_same_report_on_any_number_of_threads(at: Index, bit in 0..8u8, threads in 2..9usize) {
        let mut entries = long_log().to_vec();
        prop_assert_eq!(try_check(&entries.concat(), threads).unwrap().root.0, root(&entries));
        let seq = at.index(entries.len() - 1);
        *at.get_mut(&mut entries[seq]) ^= 1u8 << bit;
        let (alone, shared) = (check(&entries.concat()), try_check(&entries.concat(), threads).unwrap());
        prop_assert_eq!(format!("{alone:?}"), format!("{shared:?}"));
        prop_assert_eq!(place(shared), start_of(&entries, seq));
    }
}
