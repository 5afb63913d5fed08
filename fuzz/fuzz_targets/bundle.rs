//! Whatever is done to a bundle or a proof, one that holds shows only entries that are really in
//! the log of its checkpoint, and only messages that those commit to.

#![no_main]

use std::{collections::HashMap, io::Cursor, sync::Mutex};

use mcp_receipt_core::{Hash, Proof, ReadOptions, Trust, bundle};

/// The leaf that was seen at each place under each root.
static SEEN: Mutex<Option<HashMap<(Hash, u64), Hash>>> = Mutex::new(None);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (trust, options, mut leaves) =
        (Trust::Known(Vec::new()), ReadOptions::default(), Vec::new());
    let report = match str::from_utf8(bytes) {
        Ok(text) => {
            text.parse::<Proof>()
                .iter()
                .for_each(|proof| assert_eq!(proof.to_string(), text));
            Proof::verify(text, &trust, &options, |entry| {
                leaves.push((entry.seq(), entry.leaf_hash()))
            })
        }
        Err(_) => bundle::verify(
            Cursor::new(bytes),
            &trust,
            &options,
            Some(&mut |entry, disclosed| {
                let commitments: Vec<Hash> = entry.commitments().map(|(_, hash)| hash).collect();
                assert!(
                    disclosed
                        .iter()
                        .all(|message| commitments.contains(&message.commitment()))
                );
                leaves.push((entry.seq(), entry.leaf_hash()));
            }),
        ),
    };
    let Ok(report) = report else { return };
    assert_eq!(leaves.len() as u64, report.entries);
    assert!(report.problem.is_none() || leaves.is_empty());
    let mut seen = SEEN.lock().unwrap();
    for (seq, leaf) in leaves {
        assert_eq!(
            *seen
                .get_or_insert_default()
                .entry((report.root, seq))
                .or_insert(leaf),
            leaf
        );
    }
});
