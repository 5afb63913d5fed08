//! The entries that verify are exactly the file's first bytes, and all of them if it is intact.

#![no_main]

use mcp_receipt_core::{ReadOptions, Status, Trust, verify};

libfuzzer_sys::fuzz_target!(|log: &[u8]| {
    let (trust, options) = (Trust::Known(Vec::new()), ReadOptions::default());
    let mut verified = Vec::new();
    let Ok(report) = verify(log, &trust, &options, |entry| {
        verified.extend(entry.bytes())
    }) else {
        return;
    };
    assert!(log.starts_with(&verified));
    match report.problem {
        Some(problem) => assert_eq!(problem.offset, verified.len() as u64),
        None => assert_eq!(
            verified.len() as u64 + report.unfinished_bytes,
            log.len() as u64
        ),
    }
    if !verified.is_empty() && verified != log {
        let prefix = verify(verified.as_slice(), &trust, &options, |_| {}).unwrap();
        assert_eq!(
            (prefix.status, prefix.root, prefix.drift),
            (Status::Intact, report.root, report.drift)
        );
    }
});
