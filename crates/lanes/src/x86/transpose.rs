//! Moves words between a layout by lane and a layout by word, eight by eight.
//!
//! Left to itself, the compiler does this word by word or with slow gathers.

use std::arch::x86_64::*;

use super::rounds::Words;
use super::sha256::{Block, State};

/// The side of the square that is transposed at once. The number of lanes is a multiple of it.
const TILE: usize = 8;

type Row = [u32; TILE];

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn states_to_words<const N: usize>(states: &[State; N]) -> [Words<N>; 8] {
    const { assert!(N.is_multiple_of(TILE)) };
    let mut words = [[0; N]; 8];
    for (tile, states) in states.as_chunks::<TILE>().0.iter().enumerate() {
        transpose(
            |lane| load(&states[lane]),
            |word, column| store(&mut words[word].as_chunks_mut().0[tile], column),
        );
    }
    words
}

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn words_to_states<const N: usize>(words: &[Words<N>; 8], states: &mut [State; N]) {
    for (tile, states) in states.as_chunks_mut::<TILE>().0.iter_mut().enumerate() {
        transpose(
            |word| load(&words[word].as_chunks().0[tile]),
            |lane, column| store(&mut states[lane], column),
        );
    }
}

/// Fills the first sixteen words of each lane's schedule.
#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn blocks_to_words<const N: usize>(blocks: [&Block; N], schedule: &mut [Words<N>; 64]) {
    for (tile, blocks) in blocks.as_chunks::<TILE>().0.iter().enumerate() {
        for (half, words) in schedule[..16].chunks_exact_mut(TILE).enumerate() {
            transpose(
                |lane| load_big_endian(&blocks[lane].as_chunks().0[half]),
                |word, column| store(&mut words[word].as_chunks_mut().0[tile], column),
            );
        }
    }
}

/// Swaps the rows and columns of a square, whose rows come from `row` and whose columns go to
/// `column`.
#[inline]
#[target_feature(enable = "avx2")]
fn transpose(row: impl Fn(usize) -> __m256i, mut column: impl FnMut(usize, __m256i)) {
    let upper = transpose_halves([row(0), row(1), row(2), row(3)]);
    let lower = transpose_halves([row(4), row(5), row(6), row(7)]);
    for i in 0..4 {
        column(i, _mm256_permute2x128_si256::<0x20>(upper[i], lower[i]));
        column(i + 4, _mm256_permute2x128_si256::<0x31>(upper[i], lower[i]));
    }
}

/// Transposes the left and the right four-by-four square of four rows, each in its place.
#[inline]
#[target_feature(enable = "avx2")]
fn transpose_halves([a, b, c, d]: [__m256i; 4]) -> [__m256i; 4] {
    let ab_low = _mm256_unpacklo_epi32(a, b);
    let ab_high = _mm256_unpackhi_epi32(a, b);
    let cd_low = _mm256_unpacklo_epi32(c, d);
    let cd_high = _mm256_unpackhi_epi32(c, d);
    [
        _mm256_unpacklo_epi64(ab_low, cd_low),
        _mm256_unpackhi_epi64(ab_low, cd_low),
        _mm256_unpacklo_epi64(ab_high, cd_high),
        _mm256_unpackhi_epi64(ab_high, cd_high),
    ]
}

#[inline]
#[target_feature(enable = "avx2")]
#[allow(unsafe_code)]
fn load_big_endian(bytes: &[u8; 32]) -> __m256i {
    // SAFETY: `bytes` is 32 bytes long, and the load needs no alignment.
    let words = unsafe { _mm256_loadu_si256(bytes.as_ptr().cast()) };
    let byte_swap = _mm_setr_epi8(3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12);
    _mm256_shuffle_epi8(words, _mm256_broadcastsi128_si256(byte_swap))
}

#[inline]
#[target_feature(enable = "avx2")]
#[allow(unsafe_code)]
fn load(row: &Row) -> __m256i {
    // SAFETY: `row` is 32 bytes long, and the load needs no alignment.
    unsafe { _mm256_loadu_si256(row.as_ptr().cast()) }
}

#[inline]
#[target_feature(enable = "avx2")]
#[allow(unsafe_code)]
fn store(row: &mut Row, words: __m256i) {
    // SAFETY: `row` is 32 bytes long, and the store needs no alignment.
    unsafe { _mm256_storeu_si256(row.as_mut_ptr().cast(), words) }
}
