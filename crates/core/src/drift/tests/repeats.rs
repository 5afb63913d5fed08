//! Sparing the comparison of a page that was seen before changes nothing.

use proptest::{prelude::*, test_runner::RngSeed};

use super::{At, Log, PROMPTS, TOOLS};
use crate::{
    Hash,
    body::{Release, Step},
    cbor,
    record::Record,
};

const LISTINGS: [&[&str]; 5] = [
    &["tool:a", "tool:b"],
    &["tool:a"],
    &[r#"tool:a={"n":1}"#, "tool:b"],
    &[r#"tool:a={"n":2}"#, "tool:a"],
    &[],
];

/// Mostly the same few pages, since only those are ever spared.
fn take(log: &mut Log, (sort, choice): (u8, usize)) {
    let listing = LISTINGS[choice.saturating_sub(5)];
    match sort {
        0..12 => _ = log.tools(listing),
        12 => _ = log.show(PROMPTS, At::Last(0), listing),
        13 => _ = log.show(TOOLS, At::Page(0), listing),
        14 => _ = log.show(TOOLS, At::Unplaced, listing),
        15 => log.client = choice as u8 % 2,
        16 | 17 => _ = log.start(choice as u8 % 2),
        18 => _ = log.approve(),
        19 => _ = log.vary("tool:a", r#"{"n":1}"#, "/n"),
        _ => {
            let release = Release {
                unlisted: choice < 5,
                ..Release::new("s", Hash([choice as u8 % 2; 32]), Step::Approved)
            };
            log.add(&Record::Release(Box::new(release))).unwrap();
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_reader_that_knows_a_page_again_concludes_as_one_that_does_not(
        steps in prop::collection::vec((0..21u8, 0..10usize), 40),
    ) {
        let mut sparing = Log { pages: Some(Vec::new()), ..Log::default() };
        let mut comparing = Log::default();
        sparing.start(0);
        comparing.start(0);
        for step in steps {
            take(&mut sparing, step);
            take(&mut comparing, step);
            prop_assert_eq!(cbor::encode(&sparing.drift).unwrap(), cbor::encode(&comparing.drift).unwrap());
        }
    }
}
