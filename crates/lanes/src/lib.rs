//! SHA-256 of several independent messages at once.
//!
//! Each round of SHA-256 waits for the one before, so a single message leaves much of a CPU idle.
//! On x86-64 this crate gives each of several messages a lane, and compresses all lanes together
//! with the SHA instructions, AVX-512 or AVX2. Elsewhere `sha2` hashes the messages one by one.
//!
//! The flags that keep `sha2` from using the SHA instructions, `--cfg sha2_backend="soft"` and
//! `--cfg sha2_256_backend="soft"`, do the same here. The vector lanes stay in use.

mod serial;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x86;

/// Sets `digests[i]` to the SHA-256 of `prefix` followed by `messages[i]`.
///
/// If the slices differ in length, the surplus of the longer one is left alone, as with `zip`.
/// This function neither panics nor allocates.
///
/// ```
/// let entries: [&[u8]; 2] = [b"", b"an entry"];
/// let mut leaves = [[0; 32]; 2];
/// mcp_receipt_lanes::hash_each(0x00, &entries, &mut leaves);
/// assert_eq!(leaves[0][..4], [0x6e, 0x34, 0x0b, 0x9c]);
/// ```
pub fn hash_each(prefix: u8, messages: &[&[u8]], digests: &mut [[u8; 32]]) {
    #[cfg(target_arch = "x86_64")]
    if let Some(kernel) = x86::Kernel::best_for(messages.len().min(digests.len())) {
        return kernel.hash_each(prefix, messages, digests);
    }
    serial::hash_each(prefix, messages, digests);
}
