//! Turns a prefix and a message into padded blocks.

use super::sha256::{BLOCK_LEN, Block};

/// How many blocks are copied at a time. Most log entries fit in one go.
const WINDOW_BLOCKS: usize = 8;
const WINDOW_LEN: usize = WINDOW_BLOCKS * BLOCK_LEN;

/// Padding is this byte, then zeros, then the message's length in bits.
const END_MARKER: u8 = 0x80;
const LENGTH_LEN: usize = size_of::<u64>();

/// A window that slides over the padded message.
///
/// Copying costs little beside hashing, and lets a kernel treat the first and last blocks like
/// any other.
#[repr(C, align(64))]
pub(super) struct PaddedMessage<'a> {
    /// The extra block takes padding that spills over.
    window: [Block; WINDOW_BLOCKS + 1],
    /// The blocks `next..end` of the window are still to be compressed.
    next: usize,
    end: usize,
    /// What follows the window, or `None` once the padding is written.
    unread: Option<&'a [u8]>,
    bit_len: u64,
}

impl<'a> PaddedMessage<'a> {
    pub(super) const EMPTY: Self = Self {
        window: [[0; BLOCK_LEN]; WINDOW_BLOCKS + 1],
        next: 0,
        end: 0,
        unread: None,
        bit_len: 0,
    };

    #[inline]
    pub(super) fn start(&mut self, prefix: u8, message: &'a [u8]) {
        self.bit_len = (message.len() as u64 + 1).wrapping_mul(8);
        self.window[0][0] = prefix;
        self.fill(1, message);
    }

    /// The next blocks to compress. There are none only when the message has ended.
    #[inline]
    pub(super) fn blocks(&self) -> &[Block] {
        &self.window[self.next..self.end]
    }

    /// Moves past the first `count` of [`Self::blocks`].
    #[inline]
    pub(super) fn advance(&mut self, count: usize) {
        self.next += count;
        if self.next == self.end
            && let Some(unread) = self.unread
        {
            self.fill(0, unread);
        }
    }

    /// Hands all remaining blocks to `compress`, the bulk of a long message without copying it.
    pub(super) fn drain(&mut self, mut compress: impl FnMut(&[Block])) {
        compress(self.blocks());
        if let Some(unread) = self.unread {
            let (whole_blocks, tail) = unread.as_chunks();
            compress(whole_blocks);
            self.fill(0, tail);
            compress(self.blocks());
        }
        self.next = self.end;
    }

    #[inline]
    fn fill(&mut self, offset: usize, bytes: &'a [u8]) {
        let room = &mut self.window.as_flattened_mut()[offset..WINDOW_LEN];
        self.next = 0;
        if let Some((head, unread)) = bytes.split_at_checked(room.len()) {
            room.copy_from_slice(head);
            self.end = WINDOW_BLOCKS;
            self.unread = Some(unread);
        } else {
            room[..bytes.len()].copy_from_slice(bytes);
            self.pad(offset + bytes.len());
        }
    }

    #[inline]
    fn pad(&mut self, filled: usize) {
        self.end = (filled + 1 + LENGTH_LEN).div_ceil(BLOCK_LEN);
        self.unread = None;
        let bytes = self.window.as_flattened_mut();
        bytes[filled] = END_MARKER;
        // A whole block of zeros is always enough, and a fixed length needs no call to `memset`.
        bytes[filled + 1..][..BLOCK_LEN].fill(0);
        bytes[self.end * BLOCK_LEN - LENGTH_LEN..][..LENGTH_LEN]
            .copy_from_slice(&self.bit_len.to_be_bytes());
    }
}
