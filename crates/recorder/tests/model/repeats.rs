//! A bundle that leaves out repeats gives its log's verdict, whichever of them its maker puts in.

use std::{collections::BTreeSet, io::Cursor};

use mcp_receipt_core::{
    Period, ReadOptions, Report, Value, VerifiedEntry,
    bundle::{self, Sieve, Writer},
    verify,
};
use proptest::{collection::vec, prelude::*, strategy::ValueTree, test_runner::TestRunner};

use super::{
    client, config,
    log::Log,
    server::offer,
    trust,
    world::{Act, Step, World},
};

/// Starts that are much alike, so that many say nothing new.
fn alike_sessions() -> impl Strategy<Value = Vec<Step>> {
    let lists = |list| Act::List {
        list,
        pages: 9,
        follows_empty_cursor: true,
    };
    let afterwards = prop_oneof![
        8 => Just(Step::In(0, Act::Kill)),
        8 => Just(Step::In(0, Act::Close)),
        3 => Just(Step::Approve),
        1 => Just(Step::In(0, Act::Upgrade(1))),
        1 => Just(Step::In(1, lists(0))),
        2 => Just(Step::In(1, Act::Call { list: 0, name: 0 })),
    ];
    let seldom = || prop_oneof![5 => Just(0), 1 => Just(1usize)];
    let session = (seldom(), seldom(), seldom(), seldom(), afterwards);
    (vec(offer(), 2), vec(client(), 2), vec(session, 8..30)).prop_map(
        move |(offers, clients, all)| {
            let steps = all
                .into_iter()
                .flat_map(|(code, offer, client, list, afterwards)| {
                    let start = Step::Start {
                        code: code as u8,
                        blocks: false,
                        client: clients[client],
                        offer: Some(offers[offer].clone()),
                    };
                    let call = Step::In(0, Act::Call { list: 0, name: 1 });
                    [
                        Step::Checkpoint,
                        start,
                        Step::In(0, lists(list)),
                        call,
                        afterwards,
                    ]
                });
            steps.collect()
        },
    )
}

/// The reports on the log's last `back` checkpoints' entries: from the log, and from a bundle that
/// has the repeats which `keeps` picks. It is told whether their session has news or goes on.
fn both(log: &Log, back: usize, mut keeps: impl FnMut(bool) -> bool) -> [Report; 2] {
    let (trust, note) = (trust(log), log.state.checkpoint().unwrap());
    let mut starts = Vec::new();
    let read = |options: &ReadOptions, visit: &mut dyn FnMut(&VerifiedEntry<'_>)| {
        verify(log.bytes.as_slice(), &trust, options, visit).unwrap()
    };
    read(&ReadOptions::default(), &mut |entry| {
        if entry.kind() == "checkpoint" {
            starts.push((entry.seq(), entry.time()));
        }
    });
    let (first, time) = starts[starts.len() - 1 - back];

    let session_of = |entry: &VerifiedEntry<'_>| match entry.kind() {
        "session" => Some(entry.seq()),
        _ => entry.body().get("session").and_then(Value::uint),
    };
    let (mut sieve, mut needed) = (Sieve::default(), BTreeSet::new());
    read(&ReadOptions::default(), &mut |entry| {
        if (sieve.add(entry) && entry.kind() != "session") || entry.seq() > first {
            needed.extend(session_of(entry));
        }
        assert!(entry.seq() != first || sieve.is_confirmed_by(entry));
    });

    let period = Period {
        since: Some(time + 1),
        until: None,
    };
    let options = ReadOptions {
        period,
        ..ReadOptions::default()
    };
    let mut writer =
        Writer::without_repeats(Vec::new(), note, first..=note.size() - 1, sieve).unwrap();
    let of_log = read(&options, &mut |entry| {
        let is_needed = session_of(entry).is_some_and(|session| needed.contains(&session));
        let may_be_repeat = ["session", "surface", "close"].contains(&entry.kind());
        writer.add(
            entry,
            writer.needs(entry) || (may_be_repeat && keeps(is_needed)),
            &[],
        );
    });
    let bundle = Cursor::new(writer.finish().unwrap());
    [
        of_log,
        bundle::verify(bundle, &trust, &options, None).unwrap(),
    ]
}

/// The entries that show a change, and whether that is approved.
fn findings(report: &Report) -> Vec<(u64, u64, bool)> {
    let each = report.drift.iter();
    each.map(|own| (own.seq, own.through, own.approved))
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: config().cases / 4, ..config() })]

    #[test]
    fn a_bundle_without_repeats_is_as_good_as_its_log_and_never_better(
        offer in offer(),
        steps in alike_sessions(),
        back in 1..4usize,
        mut whims: u64,
    ) {
        let mut world = World::new(offer);
        steps.into_iter().chain([Step::Checkpoint]).for_each(|step| world.play(step));

        let [of_log, honest] = both(&world.log, back, |is_needed| is_needed);
        prop_assert_eq!((&honest.problem, &honest.warnings), (&None, &of_log.warnings));
        prop_assert_eq!(findings(&honest), findings(&of_log));
        prop_assert_eq!((honest.verdict(), &honest.served), (of_log.verdict(), &of_log.served));

        let [_, crafted] = both(&world.log, back, |is_needed| {
            whims = whims.rotate_left(1);
            is_needed != (whims & 7 == 0)
        });
        prop_assert!(crafted.problem.is_none() && crafted.verdict() >= of_log.verdict());
    }
}

#[test]
fn most_of_those_histories_have_sessions_to_leave_out() {
    let mut runner = TestRunner::deterministic();
    let has_some = |_: &usize| {
        let history = (offer(), alike_sessions()).new_tree(&mut runner);
        let (offer, steps) = history.unwrap().current();
        let mut world = World::new(offer);
        for step in steps.into_iter().chain([Step::Checkpoint]) {
            world.play(step);
        }
        let [of_log, honest] = both(&world.log, 1, |is_needed| is_needed);
        honest.count("session") < of_log.count("session")
    };
    assert!((0..20).filter(has_some).count() > 10);
}
