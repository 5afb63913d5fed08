//! Keeps a kernel's lanes busy: a lane takes the next message as soon as its own has ended.

use std::array;

use sha2::block_api::compress256;

use super::padding::PaddedMessage;
use super::sha256::{Block, INITIAL_STATE, State};

/// `sha2` is faster for a single message, and every kernel for two.
pub(super) const MIN_BUSY: usize = 2;

/// Hashes the messages in `N` lanes, and leaves one that outlasts the others to `sha2`.
///
/// `compress` gets a run of blocks for each lane's state. The runs are equally long.
#[inline(always)]
pub(super) fn hash_each<const N: usize>(
    prefix: u8,
    messages: &[&[u8]],
    digests: &mut [[u8; 32]],
    compress: impl Fn(&mut [State; N], [&[Block]; N]),
) {
    let mut queue = messages.iter().zip(digests);
    let mut lanes = [const { Lane::IDLE }; N];
    let mut states = [INITIAL_STATE; N];
    loop {
        for (lane, state) in lanes.iter_mut().zip(&mut states) {
            if !lane.is_busy()
                && let Some((message, digest)) = queue.next()
            {
                lane.message.start(prefix, message);
                lane.digest = Some(digest);
                *state = INITIAL_STATE;
            }
        }
        let Some(shortest) = shortest_run(&lanes) else {
            break;
        };
        let count = shortest.len();
        compress(&mut states, array::from_fn(|i| lanes[i].run_like(shortest)));
        for (lane, state) in lanes.iter_mut().zip(&states) {
            lane.advance(count, state);
        }
    }
    for (lane, state) in lanes.iter_mut().zip(&mut states) {
        lane.finish_alone(state);
    }
}

/// The blocks of the lane that has fewest ready, or `None` if too few lanes are busy.
#[inline]
fn shortest_run<'a, const N: usize>(lanes: &'a [Lane; N]) -> Option<&'a [Block]> {
    let busy = lanes.iter().filter(|lane| lane.is_busy());
    if busy.clone().count() < MIN_BUSY {
        return None;
    }
    busy.map(|lane| lane.message.blocks())
        .min_by_key(|run| run.len())
}

struct Lane<'a> {
    message: PaddedMessage<'a>,
    /// Where the result goes, or `None` while the lane is idle.
    digest: Option<&'a mut [u8; 32]>,
}

impl Lane<'_> {
    const IDLE: Self = Self {
        message: PaddedMessage::EMPTY,
        digest: None,
    };

    #[inline]
    fn is_busy(&self) -> bool {
        self.digest.is_some()
    }

    /// As many blocks as `shortest` has. An idle lane repeats those, and nothing reads its state.
    #[inline]
    fn run_like<'a>(&'a self, shortest: &'a [Block]) -> &'a [Block] {
        self.message
            .blocks()
            .get(..shortest.len())
            .unwrap_or(shortest)
    }

    #[inline]
    fn advance(&mut self, count: usize, state: &State) {
        if !self.is_busy() {
            return;
        }
        self.message.advance(count);
        if self.message.blocks().is_empty() {
            self.write_digest(state);
        }
    }

    #[inline]
    fn finish_alone(&mut self, state: &mut State) {
        if self.is_busy() {
            self.message.drain(|blocks| compress256(state, blocks));
            self.write_digest(state);
        }
    }

    #[inline]
    fn write_digest(&mut self, state: &State) {
        if let Some(digest) = self.digest.take() {
            digest.copy_from_slice(state.map(u32::to_be_bytes).as_flattened());
        }
    }
}
