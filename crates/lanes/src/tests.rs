//! The comparison with `sha2` that every kernel must pass.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sha2::{Digest, Sha256};

const UNTOUCHED: [u8; 32] = [0xaa; 32];

pub(crate) trait HashEach: Fn(u8, &[&[u8]], &mut [[u8; 32]]) {}

impl<F: Fn(u8, &[&[u8]], &mut [[u8; 32]])> HashEach for F {}

#[test]
fn hash_each_agrees_with_sha2() {
    check(crate::hash_each);
}

pub(crate) fn check(hash_each: impl HashEach) {
    check_every_length(&hash_each);
    check_every_count(&hash_each);
    check_long_among_short(&hash_each);
    check_unequal_slices(&hash_each);
    check_mixed_lengths(&hash_each);
}

/// Crosses every block border in the first two windows of a lane, and the border of each window.
fn check_every_length(hash_each: &impl HashEach) {
    let lengths: Vec<usize> = (0..1100).collect();
    compare(hash_each, 0, &lengths);
    // A message that outlasts the others is finished outside the lanes.
    for length in lengths {
        compare(hash_each, 1, &[0, length, 0]);
    }
}

fn check_every_count(hash_each: &impl HashEach) {
    for count in 0..=40 {
        for length in [0, 54, 55, 63, 64, 216] {
            compare(hash_each, 1, &vec![length; count]);
        }
    }
}

fn check_long_among_short(hash_each: &impl HashEach) {
    let mut lengths = [216; 20];
    lengths[5] = 1 << 20;
    compare(hash_each, 0, &lengths);
    compare(hash_each, 0, &[9000; 3]);
}

fn check_unequal_slices(hash_each: &impl HashEach) {
    let message: &[u8] = b"entry";
    for (message_count, digest_count) in [(0, 20), (20, 0), (1, 20), (20, 1), (19, 30), (30, 19)] {
        let mut expected = vec![reference(0, message); message_count];
        expected.resize(digest_count, UNTOUCHED);
        let mut digests = vec![UNTOUCHED; digest_count];
        hash_each(0, &vec![message; message_count], &mut digests);
        assert_eq!(digests, expected);
    }
}

fn check_mixed_lengths(hash_each: &impl HashEach) {
    let config = ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        ..ProptestConfig::default()
    };
    let length = prop_oneof![2 => 0..130usize, 4 => 170..260usize, 1 => 400..5000usize];
    proptest!(config, |(prefix: u8, lengths in vec(length, 0..60))| {
        compare(hash_each, prefix, &lengths);
    });
}

fn compare(hash_each: &impl HashEach, prefix: u8, lengths: &[usize]) {
    let owned: Vec<Vec<u8>> = lengths
        .iter()
        .zip(0..)
        .map(|(&length, seed)| noise(seed, length))
        .collect();
    let messages: Vec<&[u8]> = owned.iter().map(Vec::as_slice).collect();
    let mut digests = vec![UNTOUCHED; messages.len()];
    hash_each(prefix, &messages, &mut digests);
    for (index, message) in messages.iter().enumerate() {
        assert_eq!(
            digests[index],
            reference(prefix, message),
            "message {index} of {lengths:?}"
        );
    }
}

/// Bytes that differ by message and by position, so that a mix-up of lanes or blocks shows.
fn noise(mut seed: u32, length: usize) -> Vec<u8> {
    let next_byte = |_| {
        seed = seed.wrapping_mul(0x9e37_79b1).wrapping_add(0x7f4a_7c15);
        (seed >> 24) as u8
    };
    (0..length).map(next_byte).collect()
}

fn reference(prefix: u8, message: &[u8]) -> [u8; 32] {
    Sha256::digest([&[prefix], message].concat()).into()
}
