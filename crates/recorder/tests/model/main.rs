//! Holds the recorder and the verifier to a model, over sessions of any shape.
//! `PROPTEST_CASES=100000` runs more cases than usual.
#![allow(clippy::unwrap_used, clippy::panic)]

mod log;
mod model;
mod repeats;
mod server;
mod world;

use std::io::Cursor;

use log::Log;
use mcp_receipt_core::{
    Files, Peers, Period, ReadError, ReadOptions, Report, Trust, Verdict, Verifier, bundle, verify,
    verify_set,
};
use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use server::{Cursors, Offer, offer};
use world::{Act, Client, Forgery, Step, World};

fn config() -> ProptestConfig {
    let cases = std::env::var("PROPTEST_CASES").map_or(1000, |cases| cases.parse().unwrap());
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(config())]

    /// That nothing unaccepted is shown or run under `block` is asserted as the steps are played.
    #[test]
    fn nothing_unaccepted_gives_exit_0_in_a_log_or_in_a_bundle_of_it(
        offer in offer(),
        first in start(Just(0), Just(None)),
        steps in vec(any_step(), 0..24),
        excerpts in vec(any::<Excerpt>(), 2),
    ) {
        let mut world = World::new(offer);
        [first].into_iter().chain(steps).for_each(|step| world.play(step));
        world.log.checkpoint();
        world.earlier.push((world.log, world.model.met()));

        let (logs, met): (Vec<Log>, Vec<_>) = world.earlier.into_iter().unzip();
        for (report, met) in verdicts(&logs).into_iter().zip(met) {
            let unaccepted = world.model.unaccepted(&met);
            prop_assert!(report.problem.is_none(), "{:?}", report.problem);
            prop_assert!(unaccepted.is_empty() || report.verdict() == Verdict::Drifted, "{unaccepted:?}");
        }
        for excerpt in excerpts {
            excerpt.is_no_better_than(excerpt.0[0].get(&logs))?;
        }
    }

    #[test]
    fn one_approval_after_an_archive_clears_the_whole_series(
        offer in offer(),
        first in start(Just(0), Just(None)),
        steps in vec(any_step(), 0..24),
    ) {
        let is_honest = |step: &Step| !matches!(step, Step::In(_, Act::Forge(_)) | Step::Succeed { is_honest: false });
        let mut world = World::new(offer);
        let last = [Step::Succeed { is_honest: true }, Step::Approve];
        [first].into_iter().chain(steps).chain(last).filter(is_honest).for_each(|step| world.play(step));
        let logs = Vec::from_iter(world.earlier.into_iter().map(|(log, _)| log).chain([world.log]));
        for report in verdicts(&logs) {
            prop_assert_eq!(report.verdict(), Verdict::Intact, "{:?}", report.drift);
        }
    }

    #[test]
    fn an_unchanged_server_raises_nothing((offer, steps) in steady_server()) {
        let mut world = World::new(offer);
        steps.into_iter().for_each(|step| world.play(step));
        prop_assert!(!world.has_interfered);
        let logs = Vec::from_iter(world.earlier.into_iter().map(|(log, _)| log).chain([world.log]));
        for report in verdicts(&logs) {
            prop_assert_eq!((report.verdict(), report.drift, report.warnings), (Verdict::Intact, vec![], vec![]));
        }
    }
}

fn client() -> impl Strategy<Value = Client> + Clone {
    (
        any::<bool>(),
        prop::bool::weighted(0.8),
        prop::bool::weighted(0.3),
    )
        .prop_map(|(is_modern, greets, samples)| Client {
            is_modern,
            greets,
            samples,
        })
}

fn start(
    code: impl Strategy<Value = u8>,
    offer: impl Strategy<Value = Option<Offer>>,
) -> impl Strategy<Value = Step> {
    (code, any::<bool>(), client(), offer).prop_map(|(code, blocks, client, offer)| Step::Start {
        code,
        blocks,
        client,
        offer,
    })
}

/// What hosts and owners do to a server that is as it was.
fn usual_step() -> impl Strategy<Value = Step> {
    let act = prop_oneof![
        5 => (0..2usize, 1..5usize, any::<bool>())
            .prop_map(|(list, pages, follows_empty_cursor)| Act::List { list, pages, follows_empty_cursor }),
        4 => (0..2usize, 0..4u8).prop_map(|(list, name)| Act::Call { list, name }),
        1 => Just(Act::Close),
        1 => Just(Act::Kill),
    ];
    prop_oneof![
        24 => in_a_session(act),
        2 => Just(Step::Review),
        4 => Just(Step::Approve),
        4 => Just(Step::Checkpoint),
        2 => Just(Step::Archive),
        1 => any::<bool>().prop_map(|is_honest| Step::Succeed { is_honest }),
    ]
}

fn any_step() -> impl Strategy<Value = Step> {
    let code = || prop_oneof![6 => Just(0), 1 => 1..3u8];
    let forgery = select(
        &[
            Forgery::IllTypedSession,
            Forgery::IllTypedSurface,
            Forgery::IllTypedCall,
            Forgery::CallOfNoSession,
            Forgery::CallOfOtherCode,
        ][..],
    );
    let act = prop_oneof![
        4 => (offer(), any::<bool>()).prop_map(|(offer, announces)| Act::Change { offer, announces }),
        1 => code().prop_map(Act::Upgrade),
        1 => forgery.prop_map(Act::Forge),
    ];
    prop_oneof![10 => usual_step(), 3 => start(code(), proptest::option::of(offer())), 1 => in_a_session(act)]
}

fn in_a_session(act: impl Strategy<Value = Act>) -> impl Strategy<Value = Step> {
    (prop_oneof![3 => Just(0), 1 => 1..4usize], act).prop_map(|(index, act)| Step::In(index, act))
}

/// Its first session sees every list: under `block` by the proxy's doing, and otherwise by the host's.
fn steady_server() -> impl Strategy<Value = (Offer, Vec<Step>)> {
    offer().prop_flat_map(|offer| {
        let offer = Offer {
            fails_at: None,
            declares_prompts: true,
            ..offer
        };
        let first = (any::<bool>(), client()).prop_map(|(blocks, client)| {
            let client = Client {
                greets: client.greets || !(blocks && client.is_modern),
                ..client
            };
            let pages = if blocks { 1 } else { 9 };
            let lists = (0..if blocks { 1 } else { 2 }).map(|list| {
                Step::In(
                    0,
                    Act::List {
                        list,
                        pages,
                        follows_empty_cursor: true,
                    },
                )
            });
            Vec::from_iter(
                [Step::Start {
                    code: 0,
                    blocks,
                    client,
                    offer: None,
                }]
                .into_iter()
                .chain(lists),
            )
        });
        let same = offer.clone();
        let respelled = (1..4usize, any::<bool>()).prop_map(move |(page_size, is_shuffled)| {
            // Only items behind an empty cursor show that it ends no listing.
            let page_size = if same.cursors == Cursors::EmptyLeadsOn {
                same.page_size
            } else {
                page_size
            };
            Some(Offer {
                page_size,
                is_shuffled,
                ..same.clone()
            })
        });
        let later = vec(
            prop_oneof![3 => usual_step(), 1 => start(Just(0), respelled)],
            0..20,
        );
        (
            Just(offer),
            (first, later).prop_map(|(first, later)| [first, later].concat()),
        )
    })
}

/// The report on each of a succession of logs, when they are verified together.
fn verdicts(logs: &[Log]) -> Vec<Report> {
    verify_set(&Succession(logs), &[])
        .reports
        .into_iter()
        .map(Result::unwrap)
        .collect()
}

struct Succession<'a>(&'a [Log]);

impl Files for Succession<'_> {
    type Error = ReadError;

    fn count(&self) -> usize {
        self.0.len()
    }

    fn are_a_fleet(&self) -> bool {
        false
    }

    fn origin(&self, file: usize) -> Option<String> {
        Some(self.0[file].state.origin().to_owned())
    }

    fn verify(&self, file: usize, peers: &Peers) -> Result<Report, ReadError> {
        let log = &self.0[file];
        Verifier::new(&trust(log), &ReadOptions::default())
            .among(peers)
            .log(log.bytes.as_slice(), |_| {})
    }
}

fn trust(log: &Log) -> Trust {
    Trust::Only(vec![log.key.public().clone()])
}

/// Picks a log, any range of it, and a period near that range.
#[derive(Clone, Copy, Debug)]
struct Excerpt([Index; 5], [bool; 2]);

impl Arbitrary for Excerpt {
    type Parameters = ();
    type Strategy = BoxedStrategy<Self>;

    fn arbitrary_with((): ()) -> Self::Strategy {
        any::<([Index; 5], [bool; 2])>()
            .prop_map(|(picks, ends)| Self(picks, ends))
            .boxed()
    }
}

impl Excerpt {
    fn is_no_better_than(self, log: &Log) -> Result<(), TestCaseError> {
        let Self([_, first, last, since, until], [reaches_the_end, has_until]) = self;
        let (trust, note) = (trust(log), log.state.checkpoint().unwrap());
        let (mut times, mut starts) = (Vec::new(), Vec::new());
        let plain = ReadOptions::default();
        verify(log.bytes.as_slice(), &trust, &plain, |entry| {
            times.push(entry.time());
            if ["genesis", "checkpoint"].contains(&entry.kind()) && entry.seq() < note.size() {
                starts.push(entry.seq() as usize);
            }
        })?;
        let size = note.size() as usize;
        let first = *first.get(&starts);
        let last = if reaches_the_end {
            size - 1
        } else {
            first + last.index(size - first)
        };
        let since = first + since.index(last + 1 - first);
        let until = since + until.index((last + 3).min(size) - since);
        let period = Period {
            since: Some(times[since]),
            until: has_until.then_some(times[until]),
        };
        let options = ReadOptions {
            period,
            ..ReadOptions::default()
        };

        // Whoever makes a bundle puts in all that speaks for them.
        let mut writer = bundle::Writer::new(Vec::new(), note, Some(first as u64..=last as u64))?;
        let of_log = verify(log.bytes.as_slice(), &trust, &options, |entry| {
            writer.add(
                entry,
                writer.needs(entry) || entry.kind() == "approval",
                &[],
            );
        })?;
        match bundle::verify(Cursor::new(writer.finish()?), &trust, &options, None) {
            Err(ReadError::Period) => {}
            of_bundle => {
                let of_bundle = of_bundle?;
                prop_assert!(of_bundle.problem.is_none(), "{:?}", of_bundle.problem);
                prop_assert!(
                    of_bundle.verdict() >= of_log.verdict(),
                    "{first}..={last}, {period:?}: {:?}",
                    of_log.objections()
                );
            }
        }
        Ok(())
    }
}
