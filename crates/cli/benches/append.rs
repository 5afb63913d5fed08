//! Prints the seconds that one unsynced append takes, and one bare signature: `append FOLDER`.
//! They take turns in rounds that each hold a checkpoint, and the median round counts.

use std::{env, error::Error, hint::black_box, path::PathBuf, sync::Arc, time::Instant};

use mcp_receipt_core::{
    Hash, SecretKey, Signer,
    body::{Call, CallResult, Outcome, Session},
};
use mcp_receipt_ledger::{KeyRing, Ledger, LogFile, Secret, SyncMode};

const ROUNDS: usize = 31;
const ENTRIES_A_ROUND: u32 = 4096;

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(env::args_os().nth(1).ok_or("name a scratch folder")?);
    let store = LogFile::locate(&folder.join("log.cbor"), &folder.join("logs"))?.store()?;
    let ledger = Ledger::open(
        store,
        Arc::new(KeyRing::at(&folder)),
        Secret::at(&folder)?,
        SyncMode::Never,
    )?;
    let session = ledger.write(|page| {
        page.push(&Session {
            name: "files".into(),
            ..Session::default()
        })
    })?;
    let (key, digest) = (
        SecretKey::from_seed("bare", &[1; 32])?,
        Hash::of(b"message"),
    );
    let mut call = Call {
        session,
        method: "tools/call".into(),
        name: Some("read_file".into()),
        ..Call::default()
    };

    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let start = Instant::now();
        for _ in 0..ENTRIES_A_ROUND / 2 {
            let seq = ledger.write(|page| {
                call.request = page.commit_to(&digest);
                page.push(&call)
            })?;
            ledger.write(|page| {
                let response = Some(page.commit_to(&digest));
                page.push(&CallResult {
                    call: seq,
                    outcome: Outcome::Ok,
                    response,
                    forwarded: None,
                    task: None,
                    session: None,
                    asks: Vec::new(),
                })
            })?;
        }
        let (appended, start) = (start.elapsed(), Instant::now());
        for _ in 0..ENTRIES_A_ROUND {
            black_box(key.sign(key.public(), black_box(&[0; 47]))?);
        }
        rounds.push([appended, start.elapsed()].map(|time| (time / ENTRIES_A_ROUND).as_secs_f64()));
    }
    rounds.sort_by(|a, b| (a[0] / a[1]).total_cmp(&(b[0] / b[1])));
    println!("{} {}", rounds[ROUNDS / 2][0], rounds[ROUNDS / 2][1]);
    Ok(())
}
