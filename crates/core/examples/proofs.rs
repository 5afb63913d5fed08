//! Prints a log's entries, its checkpoints, and proofs between them, as JSON.
//!
//! `cargo run -p mcp-receipt-core --example proofs -- test-vectors/generated/rotated.cbor`

use std::{env, error::Error, fs::File};

use base64::prelude::{BASE64_STANDARD, Engine};
use mcp_receipt_core::{
    Checkpoint, Hash, ReadOptions, Trust, Value,
    tree::{ProofError, Prover},
    verify,
};
use serde_json::json;

fn main() -> Result<(), Box<dyn Error>> {
    let log = File::open(env::args_os().nth(1).ok_or("name a log")?)?;
    let (mut entries, mut leaves, mut notes) = (Vec::new(), Vec::new(), Vec::<Checkpoint>::new());
    let report = verify(
        log,
        &Trust::Known(Vec::new()),
        &ReadOptions::default(),
        |entry| {
            entries.push(BASE64_STANDARD.encode(entry.bytes()));
            leaves.push(entry.leaf_hash());
            notes.extend(
                entry
                    .body()
                    .get("note")
                    .and_then(Value::text)
                    .and_then(|note| note.parse().ok()),
            );
        },
    )?;
    if let Some(problem) = report.problem {
        return Err(problem.into());
    }
    let prove = |mut prover: Prover| -> Result<Vec<String>, ProofError> {
        leaves.iter().for_each(|leaf| prover.push(*leaf));
        Ok(prover.finish()?.iter().map(Hash::to_base64).collect())
    };
    let mut checkpoints = Vec::new();
    for note in &notes {
        let size = note.size();
        let inclusion: Result<Vec<_>, _> = (0..size)
            .map(|seq| prove(Prover::inclusion(seq, size)?))
            .collect();
        let consistency: Result<Vec<_>, _> = (1..=size)
            .map(|old| prove(Prover::consistency(old, size)?))
            .collect();
        checkpoints
            .push(json!({"note": note, "inclusion": inclusion?, "consistency": consistency?}));
    }
    println!(
        "{}",
        json!({"keys": report.keys, "entries": entries, "checkpoints": checkpoints})
    );
    Ok(())
}
