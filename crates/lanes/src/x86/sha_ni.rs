//! The kernel for the SHA instructions: one lane's rounds run while another's wait for a result.

use std::arch::x86_64::*;

use super::scheduler;
use super::sha256::{Block, ROUND_CONSTANTS, State};

/// Three or four lanes gain little on equal lengths, and lose on mixed ones.
const LANES: usize = 2;

#[target_feature(enable = "sha,sse4.1")]
pub(super) fn hash_each(prefix: u8, messages: &[&[u8]], digests: &mut [[u8; 32]]) {
    scheduler::hash_each(prefix, messages, digests, |states, runs| {
        compress(states, runs)
    });
}

#[inline]
#[target_feature(enable = "sha,sse4.1")]
fn compress(states: &mut [State; LANES], runs: [&[Block]; LANES]) {
    let mut packed = states.map(|state| PackedState::pack(&state));
    for index in 0..runs[0].len() {
        compress_block(&mut packed, runs.map(|run| &run[index]));
    }
    *states = packed.map(|state| state.unpack());
}

#[inline]
#[target_feature(enable = "sha,sse4.1")]
fn compress_block(states: &mut [PackedState; LANES], blocks: [&Block; LANES]) {
    let before = *states;
    let mut schedules = [[_mm_setzero_si128(); 4]; LANES];
    let (constants, _) = ROUND_CONSTANTS.as_chunks();
    for (quad, &constants) in constants[..4].iter().enumerate() {
        for lane in 0..LANES {
            schedules[lane][quad] = load_words(&blocks[lane].as_chunks().0[quad]);
            states[lane].four_rounds(schedules[lane][quad], constants);
        }
    }
    for &constants in &constants[4..] {
        for lane in 0..LANES {
            let words = extend_schedule(&mut schedules[lane]);
            states[lane].four_rounds(words, constants);
        }
    }
    for lane in 0..LANES {
        states[lane].add(before[lane]);
    }
}

/// Reads four big-endian words.
#[inline]
#[target_feature(enable = "sha,sse4.1")]
fn load_words(bytes: &[u8; 16]) -> __m128i {
    let bits = u128::from_le_bytes(*bytes);
    let words = _mm_set_epi64x((bits >> 64) as i64, bits as i64);
    let byte_swap = _mm_setr_epi8(3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12);
    _mm_shuffle_epi8(words, byte_swap)
}

/// Derives four words from the latest sixteen, in which they replace the oldest four.
#[inline]
#[target_feature(enable = "sha,sse4.1")]
fn extend_schedule(schedule: &mut [__m128i; 4]) -> __m128i {
    let [back_16, back_12, back_8, back_4] = *schedule;
    let back_7 = _mm_alignr_epi8::<4>(back_4, back_8);
    let partial = _mm_add_epi32(_mm_sha256msg1_epu32(back_16, back_12), back_7);
    let words = _mm_sha256msg2_epu32(partial, back_4);
    *schedule = [back_12, back_8, back_4, words];
    words
}

/// A state in the order that `sha256rnds2` takes, highest word first.
#[derive(Clone, Copy)]
struct PackedState {
    abef: __m128i,
    cdgh: __m128i,
}

impl PackedState {
    #[inline]
    #[target_feature(enable = "sha,sse4.1")]
    fn pack(state: &State) -> Self {
        let [a, b, c, d, e, f, g, h] = state.map(u32::cast_signed);
        Self {
            abef: _mm_set_epi32(a, b, e, f),
            cdgh: _mm_set_epi32(c, d, g, h),
        }
    }

    #[inline]
    #[target_feature(enable = "sha,sse4.1")]
    fn unpack(self) -> State {
        [
            _mm_extract_epi32::<3>(self.abef),
            _mm_extract_epi32::<2>(self.abef),
            _mm_extract_epi32::<3>(self.cdgh),
            _mm_extract_epi32::<2>(self.cdgh),
            _mm_extract_epi32::<1>(self.abef),
            _mm_extract_epi32::<0>(self.abef),
            _mm_extract_epi32::<1>(self.cdgh),
            _mm_extract_epi32::<0>(self.cdgh),
        ]
        .map(i32::cast_unsigned)
    }

    #[inline]
    #[target_feature(enable = "sha,sse4.1")]
    fn four_rounds(&mut self, words: __m128i, constants: [u32; 4]) {
        let [k0, k1, k2, k3] = constants.map(u32::cast_signed);
        let first_pair = _mm_add_epi32(words, _mm_setr_epi32(k0, k1, k2, k3));
        let second_pair = _mm_shuffle_epi32::<0b1110>(first_pair);
        // Two rounds turn the old `abef` into the new `cdgh`, so the halves swap roles and back.
        self.cdgh = _mm_sha256rnds2_epu32(self.cdgh, self.abef, first_pair);
        self.abef = _mm_sha256rnds2_epu32(self.abef, self.cdgh, second_pair);
    }

    #[inline]
    #[target_feature(enable = "sha,sse4.1")]
    fn add(&mut self, other: Self) {
        self.abef = _mm_add_epi32(self.abef, other.abef);
        self.cdgh = _mm_add_epi32(self.cdgh, other.cdgh);
    }
}
