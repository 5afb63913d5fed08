//! Chooses a kernel for the CPU at hand.

// The cfg flags are `sha2`'s, and a crate that inherits the workspace's lints cannot declare them.
#![allow(unexpected_cfgs)]

mod padding;
mod rounds;
mod scheduler;
mod sha256;
mod sha_ni;
#[cfg(test)]
mod tests;
mod transpose;
mod vector;

use std::arch::is_x86_feature_detected;

/// Whether this build has told `sha2` to leave the SHA instructions alone.
const SHA_NI_DISABLED: bool = cfg!(any(sha2_backend = "soft", sha2_256_backend = "soft"));

/// A way to compress several blocks at once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kernel {
    ShaNi,
    Avx512,
    Avx2,
}

impl Kernel {
    /// The kernel for `count` messages, or `None` if `sha2` would be as fast.
    pub(crate) fn best_for(count: usize) -> Option<Self> {
        if count < scheduler::MIN_BUSY {
            return None;
        }
        if !SHA_NI_DISABLED && Self::ShaNi.is_supported() {
            return Some(Self::ShaNi);
        }
        [Self::Avx512, Self::Avx2]
            .into_iter()
            .find(|kernel| kernel.is_supported())
    }

    pub(crate) fn is_supported(self) -> bool {
        match self {
            Self::ShaNi => is_x86_feature_detected!("sha") && is_x86_feature_detected!("sse4.1"),
            Self::Avx512 => is_x86_feature_detected!("avx512f") && Self::Avx2.is_supported(),
            Self::Avx2 => is_x86_feature_detected!("avx2"),
        }
    }

    /// Leaves the work to `sha2` if the CPU lacks this kernel's instructions.
    #[allow(unsafe_code)]
    pub(crate) fn hash_each(self, prefix: u8, messages: &[&[u8]], digests: &mut [[u8; 32]]) {
        if !self.is_supported() {
            return crate::serial::hash_each(prefix, messages, digests);
        }
        match self {
            // SAFETY: `is_supported` found SHA and SSE4.1.
            Self::ShaNi => unsafe { sha_ni::hash_each(prefix, messages, digests) },
            // SAFETY: `is_supported` found AVX-512F.
            Self::Avx512 => unsafe { vector::hash_each_avx512(prefix, messages, digests) },
            // SAFETY: `is_supported` found AVX2.
            Self::Avx2 => unsafe { vector::hash_each_avx2::<8>(prefix, messages, digests) },
        }
    }
}
