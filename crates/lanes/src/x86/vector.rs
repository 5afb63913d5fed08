//! The kernel for AVX2 and AVX-512: each element of a vector belongs to another message.

use super::rounds::{self, Words};
use super::sha256::{Block, State};
use super::{scheduler, transpose};

#[target_feature(enable = "avx512f")]
pub(super) fn hash_each_avx512(prefix: u8, messages: &[&[u8]], digests: &mut [[u8; 32]]) {
    scheduler::hash_each::<16>(prefix, messages, digests, |states, runs| {
        compress_runs(states, runs, |state, schedule| {
            rounds::compress(state, schedule)
        });
    });
}

/// Eight lanes fill a vector. With sixteen, tests run the AVX-512 kernel's code on any AVX2 CPU.
#[target_feature(enable = "avx2")]
pub(super) fn hash_each_avx2<const N: usize>(
    prefix: u8,
    messages: &[&[u8]],
    digests: &mut [[u8; 32]],
) {
    scheduler::hash_each::<N>(prefix, messages, digests, |states, runs| {
        compress_runs(states, runs, |state, schedule| {
            rounds::compress(state, schedule)
        });
    });
}

/// `compress` is a closure because a closure has the target features of the function it is
/// written in, and those decide how wide the vectors are.
#[inline]
#[target_feature(enable = "avx2")]
fn compress_runs<const N: usize>(
    states: &mut [State; N],
    runs: [&[Block]; N],
    compress: impl Fn(&mut [Words<N>; 8], &mut [Words<N>; 64]),
) {
    let mut state = transpose::states_to_words(states);
    let mut schedule = [[0; N]; 64];
    for index in 0..runs[0].len() {
        transpose::blocks_to_words(runs.map(|run| &run[index]), &mut schedule);
        compress(&mut state, &mut schedule);
    }
    transpose::words_to_states(&state, states);
}
