//! Makes and checks `test-vectors/`. To write it anew: `UPDATE_VECTORS=1 cargo test -p mcp-receipt-core`.
#![allow(clippy::unwrap_used, clippy::panic)]

mod cases;
mod excerpts;
mod forge;
mod histories;
mod tampering;
mod verdicts;

use std::{collections::BTreeMap, env, fs, io::Cursor, path::Path};

use mcp_receipt_core::{Held, Proof, ReadError, ReadOptions, Trust, bundle, verify};
use serde_json::json;

#[test]
fn each_vector_gets_its_verdict() {
    for case in cases::all().into_iter().chain(excerpts::all()) {
        let name = case.name;
        let trust = case.signer.map_or(Trust::Known(Vec::new()), |key| {
            Trust::Only(vec![key.vkey().parse().unwrap()])
        });
        let held = case
            .checkpoint
            .iter()
            .map(|note| Held::Given(note.parse().unwrap()))
            .collect();
        let witnesses = case
            .witness
            .then(|| excerpts::WITNESS.witness_vkey().parse().unwrap());
        let options = ReadOptions {
            held,
            witnesses: Vec::from_iter(witnesses),
            every_signature: case.every_signature,
            ..ReadOptions::default()
        };
        let mut visited = 0;
        let report = match case.extension {
            "bundle" => bundle::verify(
                Cursor::new(&case.log),
                &trust,
                &options,
                Some(&mut |_, _| visited += 1),
            ),
            "tlog-proof" => {
                Proof::verify(str::from_utf8(&case.log).unwrap(), &trust, &options, |_| {
                    visited += 1
                })
            }
            _ => verify(case.log.as_slice(), &trust, &options, |_| visited += 1),
        };
        let report = match report {
            Err(ReadError::Version(2)) if case.exit == 2 => continue,
            report => report.unwrap(),
        };
        let found = (
            report.verdict().exit_code(),
            report.entries,
            visited,
            report.problem.as_ref().map(|problem| problem.seq),
        );
        assert_eq!(
            found,
            (
                case.exit,
                case.entries,
                case.entries,
                case.problem.map(|(seq, _)| seq)
            ),
            "{name}: {:?}",
            report.problem
        );
        if let Some((problem, (_, words))) = report.problem.zip(case.problem) {
            assert!(
                problem.fault.to_string().contains(words),
                "{name}: {problem}"
            );
        }
    }
}

#[test]
fn the_files_are_what_the_generator_makes() {
    let mut files = BTreeMap::new();
    let mut manifest = Vec::new();
    for case in cases::all().into_iter().chain(excerpts::all()) {
        let (file, note) = (
            format!("{}.{}", case.name, case.extension),
            format!("{}.note", case.name),
        );
        let status = match (case.exit, case.name) {
            (2, _) => None,
            (1, _) => Some("damaged"),
            (4, _) | (_, "torn-after-drift") => Some("incomplete"),
            _ => Some("intact"),
        };
        manifest.push(json!({
            "file": file,
            "signer": case.signer.map(forge::Key::vkey),
            "checkpoint": case.checkpoint.as_ref().map(|_| &note),
            "every_signature": case.every_signature,
            "witness": case.witness.then(|| excerpts::WITNESS.witness_vkey()),
            "exit": case.exit,
            "status": status,
            "entries": status.map(|_| case.entries),
            "problem_seq": case.problem.map(|(seq, _)| seq),
        }));
        files.extend(case.checkpoint.map(|text| (note, text.into_bytes())));
        assert!(files.insert(file, case.log).is_none(), "{}", case.name);
    }
    files.insert(
        "manifest.json".into(),
        format!("{:#}\n", json!(manifest)).into_bytes(),
    );

    compare_with_folder("generated", files);
    compare_with_folder("verdicts", verdicts::files());
}

fn compare_with_folder(name: &str, files: BTreeMap<String, Vec<u8>>) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../test-vectors")
        .join(name);
    if env::var_os("UPDATE_VECTORS").is_some() {
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder).unwrap();
        files
            .iter()
            .for_each(|(name, bytes)| fs::write(folder.join(name), bytes).unwrap());
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), files.len());
    for (name, bytes) in files {
        assert!(
            fs::read(folder.join(&name)).unwrap() == bytes,
            "{name} differs"
        );
    }
}

#[test]
fn no_flipped_bit_leaves_a_bundle_or_proof_intact() {
    let trust = Trust::Only(vec![forge::Key(1).vkey().parse().unwrap()]);
    for case in excerpts::all()
        .into_iter()
        .filter(|case| ["range-disclosed", "proof"].contains(&case.name))
    {
        let verdict = |bytes: &[u8]| match str::from_utf8(bytes) {
            Ok(text) => Proof::verify(text, &trust, &ReadOptions::default(), |_| {}),
            Err(_) => bundle::verify(Cursor::new(bytes), &trust, &ReadOptions::default(), None),
        };
        let sound = verdict(&case.log).unwrap();
        for at in 0..case.log.len() {
            let mut bytes = case.log.clone();
            bytes[at] ^= 1 << (at % 8);
            // The range isn't signed: a bundle may claim less than it holds.
            let is_caught = |report: mcp_receipt_core::Report| {
                report.problem.is_some() || report.form != sound.form
            };
            assert!(
                verdict(&bytes).map_or(true, is_caught),
                "{} at {at}",
                case.name
            );
        }
    }
}

#[test]
fn the_worked_example_in_the_specification_is_the_call_in_the_basic_vector() {
    let specification =
        fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../spec/log.md"))
            .unwrap();
    let listing = specification
        .split("```hex\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let digits: String = listing
        .lines()
        .flat_map(|line| line.split('#').next().unwrap().split_whitespace())
        .collect();
    let entry = &cases::basic().entries[2];
    assert_eq!(digits, hex::encode(entry));
    for hash in [
        forge::sha256(&[&entry[..entry.len() - 66]]),
        forge::sha256(&[&[0], entry]),
    ] {
        assert!(specification.contains(&hex::encode(hash)));
    }
}
