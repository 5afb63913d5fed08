//! The compression function for any number of lanes.
//!
//! It is plain arithmetic in loops over the lanes. The compiler vectorises those loops with the
//! features of the function they are inlined into, which is why every step is `inline(always)`.

use std::array;

use super::sha256::{ROUND_CONSTANTS, State};

/// The same word of every lane.
pub(super) type Words<const N: usize> = [u32; N];

/// Compresses the blocks in the first sixteen words of `schedule`, and overwrites the rest.
#[inline(always)]
pub(super) fn compress<const N: usize>(state: &mut [Words<N>; 8], schedule: &mut [Words<N>; 64]) {
    let mut working = *state;
    // Extending the schedule between rounds gives the CPU work while a round waits for the last.
    for t in 0..48 {
        extend_schedule(schedule, t + 16);
        round_in_each_lane(&mut working, &schedule[t], ROUND_CONSTANTS[t]);
    }
    for t in 48..64 {
        round_in_each_lane(&mut working, &schedule[t], ROUND_CONSTANTS[t]);
    }
    for (word, addend) in state
        .as_flattened_mut()
        .iter_mut()
        .zip(working.as_flattened())
    {
        *word = word.wrapping_add(*addend);
    }
}

#[inline(always)]
fn extend_schedule<const N: usize>(schedule: &mut [Words<N>; 64], t: usize) {
    let mut words = schedule[t - 16];
    for (lane, word) in words.iter_mut().enumerate() {
        *word = word
            .wrapping_add(small_sigma0(schedule[t - 15][lane]))
            .wrapping_add(schedule[t - 7][lane])
            .wrapping_add(small_sigma1(schedule[t - 2][lane]));
    }
    schedule[t] = words;
}

#[inline(always)]
fn round_in_each_lane<const N: usize>(state: &mut [Words<N>; 8], words: &Words<N>, constant: u32) {
    for (lane, word) in words.iter().enumerate() {
        let before = array::from_fn(|i| state[i][lane]);
        let after = round(before, word.wrapping_add(constant));
        for i in 0..8 {
            state[i][lane] = after[i];
        }
    }
}

#[inline(always)]
fn round([a, b, c, d, e, f, g, h]: State, input: u32) -> State {
    let choice = g ^ (e & (f ^ g));
    let majority = (a & b) | (c & (a | b));
    let t1 = h
        .wrapping_add(input)
        .wrapping_add(choice)
        .wrapping_add(big_sigma1(e));
    let t2 = big_sigma0(a).wrapping_add(majority);
    [t1.wrapping_add(t2), a, b, c, d.wrapping_add(t1), e, f, g]
}

#[inline(always)]
fn big_sigma0(x: u32) -> u32 {
    x.rotate_right(2) ^ x.rotate_right(13) ^ x.rotate_right(22)
}

#[inline(always)]
fn big_sigma1(x: u32) -> u32 {
    x.rotate_right(6) ^ x.rotate_right(11) ^ x.rotate_right(25)
}

#[inline(always)]
fn small_sigma0(x: u32) -> u32 {
    x.rotate_right(7) ^ x.rotate_right(18) ^ (x >> 3)
}

#[inline(always)]
fn small_sigma1(x: u32) -> u32 {
    x.rotate_right(17) ^ x.rotate_right(19) ^ (x >> 10)
}
