//! The vectors of `spec/evidence.md`: bundles, proofs and cosignatures, with none of the library's code.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{
    cases::{Case, case},
    forge::*,
};

pub(crate) const WITNESS: Key = Key(9);
const SALT: [u8; 32] = [5; 32];
const REQUEST: &[u8] =
    br#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"search"}}"#;
/// In `sample`: the second session's call, its checkpoint, and the range between them.
const CALL: usize = 6;
const RANGE: (usize, usize) = (4, 7);

/// Two sessions, each followed by a checkpoint: the second runs `code`.
fn sample(code: u8) -> Log {
    let request = ("request", bytes(&sha256(&[&SALT, &sha256(&[REQUEST])])));
    let first = Log::empty()
        .genesis(&[])
        .session(0xaa)
        .receipt("call", &[])
        .receipt("result", &[]);
    sealed(first)
        .session(code)
        .receipt(
            "call",
            &[
                ("session", uint(5)),
                ("server", bytes(&[code; 32])),
                request,
            ],
        )
        .receipt("result", &[("call", uint(6))])
}

/// With a checkpoint that states its context.
pub(crate) fn sealed(log: Log) -> Log {
    let context = running_hash(log.entries.iter().filter(|entry| is_context(entry)));
    let body = map(&[("note", text(&log.note())), ("context", bytes(&context))]);
    log.entry("checkpoint", &body)
}

fn running_hash<'a>(entries: impl Iterator<Item = &'a Vec<u8>>) -> [u8; 32] {
    entries.fold([0; 32], |running, entry| {
        sha256(&[
            b"mcp-receipt/v1 context\0",
            &running,
            &sha256(&[&[0], entry]),
        ])
    })
}

pub(crate) fn is_context(entry: &[u8]) -> bool {
    // The kind follows the array's head, `seq`, `prev` and `time`.
    let kind = &entry[if entry[1] < 24 { 45 } else { 46 }..];
    let others = [
        "call",
        "result",
        "refusal",
        "notice",
        "checkpoint",
        "cosignature",
        "erasure",
        "tape",
    ];
    !others.iter().any(|other| kind.starts_with(&text(other)))
}

fn item(sort: u64, content: &[u8]) -> Vec<u8> {
    [head(4, 2), uint(sort), bytes(content)].concat()
}

fn subtree(entries: &[Vec<u8>]) -> Vec<u8> {
    item(
        2,
        &[&[entries.len().ilog2() as u8], &root(entries)[..]].concat(),
    )
}

#[derive(Clone)]
pub(crate) struct Bundle {
    note: String,
    range: Option<(usize, usize)>,
    /// At first one for each entry of the log.
    items: Vec<Vec<u8>>,
}

impl Bundle {
    pub(crate) fn of(log: &Log, range: Option<(usize, usize)>, included: &[usize]) -> Self {
        let is_in = |seq| {
            included.contains(&seq)
                || range.is_some_and(|(first, last)| (first..=last).contains(&seq))
        };
        let item = |(seq, entry): (usize, &Vec<u8>)| match is_in(seq) {
            true => item(1, entry),
            false => subtree(std::slice::from_ref(entry)),
        };
        Self {
            note: log.note(),
            range,
            items: log.entries.iter().enumerate().map(item).collect(),
        }
    }

    fn edit(mut self, change: impl FnOnce(&mut Vec<Vec<u8>>)) -> Self {
        change(&mut self.items);
        self
    }

    fn disclosing(self, message: &[u8]) -> Self {
        self.edit(|items| items.insert(CALL, item(3, &[&SALT, message].concat())))
    }

    pub(crate) fn encode(&self, version: u64) -> Vec<u8> {
        let mut fields = vec![("version", uint(version)), ("note", text(&self.note))];
        fields.extend(self.range.map(|(first, last)| {
            (
                "range",
                [head(4, 2), uint(first as u64), uint(last as u64)].concat(),
            )
        }));
        [
            text("mcp-receipt/bundle"),
            item(0, &map(&fields)),
            self.items.concat(),
        ]
        .concat()
    }

    fn case(&self, name: &'static str, exit: u8, entries: u64) -> Case {
        Case {
            extension: "bundle",
            log: self.encode(1),
            ..case(name, Log::empty(), exit, entries)
        }
    }

    fn fails(&self, name: &'static str, seq: u64, reason: &'static str) -> Case {
        Case {
            problem: Some((seq, reason)),
            ..self.case(name, 1, 0)
        }
    }
}

fn path(entries: &[Vec<u8>], index: usize) -> Vec<[u8; 32]> {
    if entries.len() == 1 {
        return Vec::new();
    }
    let (left, right) = entries.split_at(entries.len().next_power_of_two() / 2);
    match index.checked_sub(left.len()) {
        None => [path(left, index), vec![root(right)]].concat(),
        Some(index) => [path(right, index), vec![root(left)]].concat(),
    }
}

fn proof(name: &'static str, entry: &[u8], index: usize, hashes: &[[u8; 32]], note: &str) -> Case {
    let hashes: String = hashes
        .iter()
        .map(|hash| BASE64_STANDARD.encode(hash) + "\n")
        .collect();
    let text = format!(
        "c2sp.org/tlog-proof@v1\nextra {}\nindex {index}\n{hashes}\n{note}",
        BASE64_STANDARD.encode(entry)
    );
    Case {
        extension: "tlog-proof",
        log: text.into_bytes(),
        ..case(name, Log::empty(), 0, 1)
    }
}

fn failing(case: Case, seq: usize, reason: &'static str) -> Case {
    Case {
        exit: 1,
        entries: 0,
        problem: Some((seq as u64, reason)),
        ..case
    }
}

pub(crate) fn all() -> Vec<Case> {
    [bundles(), sieved(), rotations(), proofs(), cosignatures()]
        .into_iter()
        .flatten()
        .collect()
}

/// Of three equal sessions the third is a repeat. A fourth with other code follows, and then a checkpoint.
fn sieved() -> Vec<Case> {
    let log = [0xaa, 0xaa, 0xaa, 0xab]
        .into_iter()
        .fold(Log::empty().genesis(&[]), Log::session);
    let news = running_hash([0, 1, 2, 4].iter().map(|seq| &log.entries[*seq]));
    let body = map(&[("note", text(&log.note())), ("news", bytes(&news))]);
    let call = [("session", uint(4)), ("server", bytes(&[0xab; 32]))];
    let log = log.entry("checkpoint", &body).receipt("call", &call);
    let range = |included: &[usize]| Bundle::of(&log, Some((5, 6)), included);
    let with_repeat =
        |seq: usize| range(&[0, 1, 2, 4]).edit(|items| items[seq] = item(4, &log.entries[seq]));
    let sieved = |bundle: Bundle, case: fn(&Bundle) -> Case| Case {
        log: bundle.encode(3),
        ..case(&bundle)
    };
    vec![
        sieved(range(&[0, 1, 2, 4]), |own| own.case("sieved", 3, 6)),
        sieved(with_repeat(3), |own| own.case("sieved-with-a-repeat", 3, 7)),
        sieved(range(&[0, 4]), |own| {
            own.fails("sieved-hides-baseline", 5, "leaves out earlier")
        }),
        sieved(with_repeat(1), |own| {
            own.fails("sieved-calls-news-a-repeat", 5, "leaves out earlier")
        }),
        sieved(with_repeat(6), |own| {
            own.fails("sieved-repeat-in-range", 6, "order of items")
        }),
        with_repeat(3).fails("range-with-a-repeat", 3, "order of items"),
    ]
}

fn bundles() -> Vec<Case> {
    let (log, changed) = (sample(0xaa), sample(0xab));
    let range = Bundle::of(&log, Some(RANGE), &[0, 1]);
    let selection = Bundle::of(&changed, None, &[0, 5, CALL]);
    let prefix = |log: &Log, size| Some(log.clone().edit(|entries| entries.truncate(size)).note());
    let merged = range
        .clone()
        .edit(|items| drop(items.splice(2..4, [subtree(&log.entries[2..4])])));
    let mut edited = changed.entries[CALL].clone();
    edited[44] ^= 1;
    vec![
        range.case("range", 0, 6),
        merged.case("range-with-a-subtree", 0, 6),
        range
            .clone()
            .disclosing(REQUEST)
            .case("range-disclosed", 0, 6),
        Bundle::of(&changed, Some(RANGE), &[0, 1]).case("range-drift", 3, 6),
        selection.case("selection", 0, 3),
        Case {
            signer: None,
            ..range.case("range-untrusted", 5, 6)
        },
        Case {
            checkpoint: prefix(&log, 4),
            ..range.case("range-held", 0, 6)
        },
        Case {
            log: range.encode(2),
            ..range.case("bundle-version-2", 2, 0)
        },
        range
            .clone()
            .disclosing(b"{}")
            .fails("bundle-changed-payload", 6, "not the one that"),
        range
            .clone()
            .edit(|items| items[CALL] = subtree(&log.entries[CALL..=CALL]))
            .fails("range-gap", 6, "gap"),
        range
            .clone()
            .edit(|items| drop(items.remove(CALL)))
            .fails("range-dropped", 6, "dropped"),
        Bundle::of(&changed, Some(RANGE), &[0]).fails(
            "range-hides-baseline",
            4,
            "leaves out earlier",
        ),
        Bundle::of(&log, Some((5, 7)), &[0, 1]).fails("range-starts-anywhere", 5, "range"),
        Bundle::of(&log, Some((3, 1)), &[0, 1]).fails("range-backwards", 0, "head"),
        Bundle::of(&log, None, &[5, CALL]).fails("bundle-no-genesis", 0, "genesis"),
        range
            .clone()
            .edit(|items| items.push(items[2].clone()))
            .fails("bundle-padded", 8, "wrong number"),
        range.clone().edit(|items| items.swap(2, 3)).fails(
            "bundle-hashes-swapped",
            4,
            "wrong root",
        ),
        selection
            .clone()
            .edit(|items| items[1] = subtree(&log.entries[..2]))
            .fails("bundle-misplaced", 1, "placed"),
        selection
            .clone()
            .edit(|items| items[CALL] = item(1, &edited))
            .fails("bundle-edited", 8, "lead to the root"),
        selection
            .clone()
            .edit(|items| drop(items.pop()))
            .fails("bundle-short", 7, "cut short"),
        Case {
            checkpoint: prefix(&changed, 7),
            ..range.fails("bundle-fork", 8, "rewritten")
        },
        Case {
            checkpoint: Some(sealed(log.clone()).note()),
            ..range.fails("bundle-cut", 8, "a cut")
        },
        Case {
            checkpoint: prefix(&log, 3),
            ..merged.fails("bundle-skips-held", 8, "skips it")
        },
    ]
}

/// Key 1 is trusted and hands over to key 2. Key 3 is a forger's.
fn rotations() -> Vec<Case> {
    let real = Log::empty()
        .genesis(&[])
        .session(0xaa)
        .rotate(Key(2), Key(2))
        .receipt("call", &[]);
    let forged = real
        .clone()
        .edit(|entries| entries.truncate(3))
        .signer(Key(3))
        .receipt("call", &[]);
    let own = Log::empty().signer(Key(3)).genesis(&[]).session(0xaa);
    let spliced = own
        .edit(|entries| entries.push(real.entries[2].clone()))
        .receipt("call", &[]);
    vec![
        Bundle::of(&real, None, &[0, 2, 3]).case("bundle-rotated", 0, 3),
        Bundle::of(&real, None, &[0, 3]).fails("bundle-hides-rotation", 4, "wrong signature"),
        Bundle::of(&forged, None, &[0, 2, 3]).fails("bundle-borrows-history", 4, "wrong signature"),
        Bundle::of(&spliced, None, &[0, 2, 3]).fails(
            "bundle-borrows-rotation",
            2,
            "signed by another key",
        ),
    ]
}

fn proofs() -> Vec<Case> {
    let log = sample(0xaa);
    let (entry, hashes, note) = (&log.entries[CALL], path(&log.entries, CALL), log.note());
    let sound = |name| proof(name, entry, CALL, &hashes, &note);
    let other = Key(3).note(ORIGIN, 8, root(&log.entries));
    let padded = [hashes.clone(), vec![[0; 32]]].concat();
    vec![
        sound("proof"),
        Case {
            signer: None,
            exit: 5,
            ..sound("proof-untrusted")
        },
        failing(
            proof("proof-padded", entry, CALL, &padded, &note),
            CALL,
            "wrong number",
        ),
        failing(
            proof("proof-misplaced", entry, 7, &hashes, &note),
            7,
            "lead to the root",
        ),
        failing(
            proof("proof-other-entry", &log.entries[2], CALL, &hashes, &note),
            CALL,
            "lead to the root",
        ),
        failing(
            proof(
                "proof-resized",
                entry,
                CALL,
                &hashes,
                &note.replace("\n8\n", "\n9\n"),
            ),
            CALL,
            "wrong number",
        ),
        failing(
            proof(
                "proof-size-with-a-leading-zero",
                entry,
                CALL,
                &hashes,
                &note.replace("\n8\n", "\n08\n"),
            ),
            0,
            "size",
        ),
        Case {
            entries: 1,
            ..failing(
                proof("proof-re-signed", entry, CALL, &hashes, &other),
                0,
                "none of the given",
            )
        },
        Case {
            checkpoint: Some(sample(0xab).note()),
            ..failing(sound("proof-fork"), CALL, "rewritten")
        },
        Case {
            witness: true,
            ..proof(
                "proof-cosigned",
                entry,
                CALL,
                &hashes,
                &WITNESS.cosign(&note),
            )
        },
        Case {
            witness: true,
            entries: 1,
            ..failing(sound("proof-not-cosigned"), 0, "cosigned no")
        },
    ]
}

fn cosignatures() -> Vec<Case> {
    let (log, other) = (sample(0xaa), sample(0xab));
    let entered = |note: &str| {
        let body = map(&[("witness", text(KEY_NAME)), ("note", text(note))]);
        sealed(log.clone()).entry("cosignature", &body)
    };
    let witnessed = |name, log: Log| Case {
        witness: true,
        ..case(name, log.clone(), 0, log.entries.len() as u64)
    };
    let fails = |case: Case, seq, reason| Case {
        entries: case.entries,
        ..failing(case, seq, reason)
    };
    let cosigned = WITNESS.cosign(&log.note());
    let cut = log.clone().edit(|entries| entries.truncate(5));
    vec![
        witnessed("cosigned", entered(&cosigned)),
        Case {
            checkpoint: Some(cosigned.clone()),
            ..witnessed("cosigned-held", log.clone())
        },
        fails(
            witnessed("cosigned-by-another", entered(&Key(8).cosign(&log.note()))),
            0,
            "cosigned no",
        ),
        fails(
            witnessed("cosigned-fork", entered(&WITNESS.cosign(&other.note()))),
            0,
            "rewritten",
        ),
        fails(witnessed("cosigned-cut", cut.clone()), 0, "cosigned no"),
        Case {
            checkpoint: Some(cosigned),
            ..fails(witnessed("cosigned-cut-held", cut), 5, "was cut")
        },
    ]
}
