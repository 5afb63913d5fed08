//! A log that was pushed to a store, in segments. `spec/evidence.md` is the normative text.

use std::{io::Read, ops::Range};

use crate::{
    Fault, Problem, ReadError, Report, VerifiedEntry, Verifier,
    verdict::{Reading, judge},
};

impl Verifier<'_> {
    /// Verifies the segments in `folder`, whose bytes lie at `extents` in the log, in order.
    /// `source` gives those that [join](count_joined).
    pub fn segments(
        &self,
        source: impl Read,
        folder: &str,
        extents: &[Range<u64>],
        visit: impl FnMut(&VerifiedEntry<'_>),
    ) -> Result<Report, ReadError> {
        let mut reading = self.read_log(source, visit)?;
        // With no first segment there were no bytes, and so nothing else to find fault with.
        if reading.problem.is_none() || count_joined(extents) == 0 {
            reading.problem = fault_of_store(&reading, folder, extents).or(reading.problem);
            reading.unfinished_bytes = 0;
        }
        judge(reading, self)
    }
}

/// How many segments follow each other from the log's start, with no gap or overlap.
pub fn count_joined(extents: &[Range<u64>]) -> usize {
    let mut end = 0;
    for (count, extent) in extents.iter().enumerate() {
        if extent.start != end || extent.is_empty() {
            return count;
        }
        end = extent.end;
    }
    extents.len()
}

/// The folder of the log with this origin, in characters that every store and system takes.
pub fn folder_of(origin: &str) -> String {
    let part = |part: &str| -> String {
        let is_plain = |at: usize, byte: u8| {
            byte.is_ascii_alphanumeric()
                || b"-_".contains(&byte)
                || (byte == b'.' && at > 0 && at + 1 < part.len())
        };
        let spelled = part.bytes().enumerate().map(|(at, byte)| {
            if is_plain(at, byte) {
                char::from(byte).to_string()
            } else {
                format!("!{byte:02x}")
            }
        });
        spelled
            .chain(part.is_empty().then(|| "!".to_owned()))
            .collect()
    };
    origin.split('/').map(part).collect::<Vec<_>>().join("/")
}

/// What only a store can get wrong. No crash explains any of it, since segments are made whole.
fn fault_of_store(reading: &Reading<'_>, folder: &str, extents: &[Range<u64>]) -> Option<Problem> {
    let is_named_for = |origin| format!("/{folder}").ends_with(&format!("/{}", folder_of(origin)));
    if !reading.tree.origin.as_deref().is_none_or(is_named_for) {
        return Some(Problem::new(0, 0, Fault::Misplaced));
    }
    let joined = &extents[..count_joined(extents)];
    let ends_whole = reading.unfinished_bytes == 0 && reading.tree.last_checkpoint().is_some();
    if joined.len() == extents.len() && ends_whole {
        return None;
    }
    let end = joined.last().map_or(0, |last| last.end);
    let offset = end.saturating_sub(reading.unfinished_bytes);
    Some(Problem::new(reading.tree.size, offset, Fault::Segment))
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_origin_leaves_its_prefix() {
        assert_eq!(super::folder_of("example.com/a-b"), "example.com/a-b");
        assert_eq!(super::folder_of(r"/../a\b!./"), "!/!2e!2e/a!5cb!21!2e/!");
    }
}
