//! Every vector, with the verdict that the specification gives it.

use crate::forge::*;

pub(crate) struct Case {
    pub(crate) name: &'static str,
    pub(crate) extension: &'static str,
    pub(crate) log: Vec<u8>,
    pub(crate) exit: u8,
    /// How many entries verify.
    pub(crate) entries: u64,
    /// The first entry that can't be trusted, and words that our reason must hold.
    pub(crate) problem: Option<(u64, &'static str)>,
    pub(crate) signer: Option<Key>,
    pub(crate) checkpoint: Option<String>,
    pub(crate) every_signature: bool,
    /// Whether the one witness must have cosigned.
    pub(crate) witness: bool,
}

pub(crate) fn case(name: &'static str, log: Log, exit: u8, entries: u64) -> Case {
    let log = log.entries.concat();
    Case {
        name,
        log,
        exit,
        entries,
        problem: None,
        signer: Some(Key(1)),
        checkpoint: None,
        every_signature: false,
        extension: "cbor",
        witness: false,
    }
}

fn valid(name: &'static str, log: Log) -> Case {
    let entries = log.entries.len() as u64;
    case(name, log, 0, entries)
}

fn damaged(name: &'static str, log: Log, seq: u64, reason: &'static str) -> Case {
    Case {
        problem: Some((seq, reason)),
        ..case(name, log, 1, seq)
    }
}

fn start() -> Log {
    Log::empty().genesis(&[])
}

/// Five entries: a session with one answered call, and a checkpoint.
pub(crate) fn basic() -> Log {
    start()
        .session(0xaa)
        .receipt("call", &[])
        .receipt("result", &[])
        .checkpoint()
}

pub(crate) fn rotated() -> Log {
    basic()
        .rotate(Key(2), Key(2))
        .checkpoint()
        .receipt("call", &[])
}

/// Arrays within a body, which is itself two deep.
fn nested(depth: usize) -> Vec<u8> {
    [vec![0x81; depth - 3], vec![0x80]].concat()
}

fn with_value(value: &[u8]) -> Log {
    start().entry("x", &[b"\xa1\x61a", value].concat())
}

fn with_tail(tail: Vec<u8>) -> Log {
    basic().edit(|entries| entries.push(tail))
}

fn next_entry() -> Vec<u8> {
    basic().receipt("call", &[]).entries.remove(5)
}

pub(crate) fn all() -> Vec<Case> {
    [
        sound(),
        encodings(),
        chains(),
        bodies(),
        notes(),
        tails(),
        trust(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn sound() -> Vec<Case> {
    let extremes = [
        &b"\x86\x1b"[..],
        &[0xff; 8],
        b"\x3b",
        &[0xff; 8],
        b"\xf4\xf5\xf6\x40",
    ]
    .concat();
    let approval = |through| {
        map(&[
            ("name", text("files")),
            ("through", uint(through)),
            ("by", text("operator")),
        ])
    };
    let follows = [("follows", text(&Key(9).note("example.com/old", 7, [7; 32])))];
    vec![
        valid("genesis-only", start()),
        valid("basic", basic()),
        valid("rotated", rotated()),
        valid("successor", Log::empty().genesis(&follows)),
        valid(
            "refusal",
            basic().receipt("refusal", &[("reason", text("no")), ("name", vec![])]),
        ),
        valid("unknown-kind", basic().entry("from-the-future", &map(&[]))),
        valid(
            "unknown-fields",
            basic().receipt(
                "result",
                &[("outcome", text("new")), ("task", uint(1)), ("z", map(&[]))],
            ),
        ),
        case(
            "unreadable-session",
            basic().entry("session", &map(&[("name", uint(1))])),
            3,
            6,
        ),
        valid(
            "unreadable-erasure",
            basic().entry("erasure", &map(&[("by", uint(1))])),
        ),
        valid("every-type", with_value(&extremes)),
        valid("deepest-nesting", with_value(&nested(16))),
        valid(
            "time-steps-back",
            basic().entry_with("x", &map(&[]), |fields| fields[3] = uint(0)),
        ),
        case("drift", basic().session(0xab), 3, 6),
        case(
            "drift-within-a-session",
            basic().receipt("call", &[("server", bytes(&[0xab; 32]))]),
            3,
            6,
        ),
        valid(
            "drift-approved",
            basic()
                .session(0xab)
                .entry("approval", &approval(5))
                .session(0xaa),
        ),
        case(
            "drift-after-approval",
            basic().entry("approval", &approval(999)).session(0xab),
            3,
            7,
        ),
    ]
}

fn encodings() -> Vec<Case> {
    let envelope =
        |at: usize, field: Vec<u8>| start().entry_with("x", &map(&[]), |fields| fields[at] = field);
    vec![
        damaged("long-integer", with_value(b"\x18\x17"), 1, "shortest"),
        damaged("long-length", with_value(b"\x78\x01a"), 1, "shortest"),
        damaged(
            "long-seq",
            envelope(1, b"\x19\x00\x01".to_vec()),
            1,
            "shortest",
        ),
        damaged("indefinite-length", with_value(b"\x9f\xff"), 1, "0x9f"),
        damaged("float", with_value(b"\xf9\x3c\x00"), 1, "0xf9"),
        damaged("tag", with_value(b"\xc1\x00"), 1, "0xc1"),
        damaged("undefined", with_value(b"\xf7"), 1, "0xf7"),
        damaged("invalid-utf8", with_value(b"\x62\xc0\x80"), 1, "UTF-8"),
        damaged(
            "unsorted-keys",
            with_value(b"\xa2\x62aa\x00\x61b\x00"),
            1,
            "out of order",
        ),
        damaged(
            "repeated-key",
            with_value(b"\xa2\x61a\x00\x61a\x00"),
            1,
            "repeated",
        ),
        damaged("number-as-key", with_value(b"\xa1\x01\x00"), 1, "text key"),
        damaged("too-deep", with_value(&nested(17)), 1, "16 deep"),
        damaged("too-large", with_value(&head(2, 1 << 20)), 1, "1 MiB"),
        damaged("seven-items", envelope(0, head(4, 7)), 1, "six items"),
        damaged("short-prev", envelope(2, bytes(&[0; 31])), 1, "prev"),
        damaged("negative-time", envelope(3, head(1, 0)), 1, "time"),
        damaged("body-not-a-map", envelope(5, head(4, 0)), 1, "map"),
    ]
}

fn chains() -> Vec<Case> {
    let inner_forgery = || {
        start()
            .signer(Key(9))
            .session(0xaa)
            .signer(Key(1))
            .checkpoint()
    };
    // S + L verifies under a lax check too.
    let malleated = basic().edit(|entries| {
        let order = hex::decode("edd3f55c1a631258d69cf7a2def9de1400000000000000000000000000000010")
            .unwrap();
        let mut carry = 0;
        for (byte, add) in entries[4]
            .last_chunk_mut::<32>()
            .unwrap()
            .iter_mut()
            .zip(order)
        {
            carry = (carry >> 8) + u16::from(*byte) + u16::from(add);
            *byte = carry as u8;
        }
    });
    vec![
        damaged("empty", Log::empty(), 0, "genesis"),
        damaged(
            "not-a-log",
            Log::empty().edit(|entries| entries.push(b"hello\n".to_vec())),
            0,
            "genesis",
        ),
        damaged("no-genesis", Log::empty().session(0xaa), 0, "genesis"),
        damaged(
            "torn-genesis",
            start().edit(|entries| entries[0].truncate(100)),
            0,
            "genesis",
        ),
        damaged("second-genesis", basic().genesis(&[]), 5, "second genesis"),
        damaged(
            "edited",
            basic().edit(|entries| entries[2][60] ^= 1),
            2,
            "signature",
        ),
        damaged(
            "edited-and-rechained",
            start().signer(Key(9)).session(0xab).receipt("call", &[]),
            1,
            "signature",
        ),
        damaged(
            "dropped",
            basic().edit(|entries| drop(entries.remove(2))),
            2,
            "number 3",
        ),
        damaged(
            "repeated",
            basic().edit(|entries| entries.insert(2, entries[2].clone())),
            3,
            "number 2",
        ),
        damaged(
            "swapped",
            basic().edit(|entries| entries.swap(2, 3)),
            2,
            "number 3",
        ),
        damaged(
            "wrong-prev",
            basic().entry_with("x", &map(&[]), |fields| fields[2] = bytes(&[0; 32])),
            5,
            "continue",
        ),
        damaged(
            "wrong-last-signature",
            basic().signer(Key(9)).receipt("call", &[]),
            5,
            "signature",
        ),
        damaged("malleated-signature", malleated, 4, "signature"),
        valid("wrong-inner-signature", inner_forgery()),
        Case {
            every_signature: true,
            ..damaged(
                "wrong-inner-signature-checked",
                inner_forgery(),
                1,
                "signature",
            )
        },
        damaged(
            "rotation-without-proof",
            basic().rotate(Key(2), Key(1)),
            5,
            "new key",
        ),
        damaged(
            "rotation-by-a-stranger",
            basic().signer(Key(9)).rotate(Key(2), Key(2)),
            5,
            "signature",
        ),
        damaged(
            "old-key-after-rotation",
            rotated().signer(Key(1)).receipt("call", &[]),
            8,
            "signature",
        ),
    ]
}

fn bodies() -> Vec<Case> {
    let genesis = |field, value| Log::empty().genesis(&[(field, value)]);
    let mut identity = [0; 32];
    identity[0] = 1;
    // The neutral point as key and as R, with S = 0, passes a lax check for every message.
    let weak = genesis("key", text(&vkey(&identity))).edit(|entries| {
        *entries[0].last_chunk_mut::<64>().unwrap() =
            [identity, [0; 32]].concat().try_into().unwrap();
    });
    vec![
        case("unknown-version", genesis("version", uint(2)), 2, 0),
        damaged("no-version", genesis("version", vec![]), 0, "`version`"),
        damaged(
            "origin-with-a-space",
            genesis("origin", text("a b")),
            0,
            "origin",
        ),
        damaged(
            "origin-too-long",
            genesis("origin", text(&"a".repeat(256))),
            0,
            "origin",
        ),
        damaged(
            "wrong-key-id",
            genesis("key", text(&format!("x{}", Key(1).vkey()))),
            0,
            "ID",
        ),
        damaged("weak-key", weak, 0, "sound"),
        damaged(
            "genesis-by-a-stranger",
            genesis("key", text(&Key(9).vkey())),
            0,
            "signature",
        ),
        damaged(
            "follows-no-note",
            genesis("follows", text("soon")),
            0,
            "note",
        ),
        damaged(
            "call-without-request",
            basic().receipt("call", &[("request", vec![])]),
            5,
            "`request`",
        ),
        damaged(
            "call-with-short-digest",
            basic().receipt("call", &[("server", bytes(&[0; 31]))]),
            5,
            "`server`",
        ),
        damaged(
            "call-with-null-name",
            basic().receipt("call", &[("name", vec![0xf6])]),
            5,
            "`name`",
        ),
        damaged(
            "refusal-without-reason",
            basic().receipt("refusal", &[]),
            5,
            "`reason`",
        ),
        damaged(
            "result-without-outcome",
            basic().receipt("result", &[("outcome", vec![])]),
            5,
            "`outcome`",
        ),
        damaged(
            "rotation-without-key",
            basic().entry("rotate", &map(&[])),
            5,
            "`key`",
        ),
    ]
}

fn notes() -> Vec<Case> {
    let (top, good) = (root(&basic().entries), basic().note());
    let with = |note: String| basic().checkpoint_with(&note);
    vec![
        damaged(
            "note-with-wrong-origin",
            with(Key(1).note("other", 5, top)),
            5,
            "origin",
        ),
        damaged(
            "note-with-wrong-size",
            with(Key(1).note(ORIGIN, 4, root(&basic().entries[..4]))),
            5,
            "size",
        ),
        damaged(
            "note-with-huge-size",
            with(good.replace("\n5\n", "\n18446744073709551616\n")),
            5,
            "size",
        ),
        damaged(
            "note-with-wrong-root",
            with(Key(1).note(ORIGIN, 5, [0; 32])),
            5,
            "root",
        ),
        damaged(
            "note-by-a-stranger",
            with(Key(9).note(ORIGIN, 5, top)),
            5,
            "signature",
        ),
        damaged(
            "note-with-two-signatures",
            with(format!("{good}\u{2014} witness AAAAAAAA\n")),
            5,
            "three lines",
        ),
        damaged(
            "note-with-crlf",
            with(good.replace('\n', "\r\n")),
            5,
            "three lines",
        ),
    ]
}

fn tails() -> Vec<Case> {
    let torn =
        |kept: usize, zeros: usize| with_tail([&next_entry()[..kept], &vec![0; zeros]].concat());
    // One bit more in a length, and an entry takes in all that follow.
    let swallow = |log: Log, seq: usize| {
        log.edit(|entries| {
            let at = entries[seq].len() - 66 - if seq == 5 { 66 } else { 34 };
            entries[seq][at] = 0x59;
        })
    };
    vec![
        case("torn", torn(100, 0), 4, 5),
        case("torn-after-one-byte", torn(1, 0), 4, 5),
        case("torn-into-zeros", torn(next_entry().len() - 20, 600), 4, 5),
        case("zeros", torn(0, 512), 4, 5),
        case(
            "torn-after-drift",
            basic()
                .session(0xab)
                .edit(|entries| entries.push(vec![0x86])),
            3,
            6,
        ),
        damaged(
            "trailing-newline",
            with_tail(b"\n".to_vec()),
            5,
            "six items",
        ),
        damaged(
            "hole",
            with_tail([vec![0; 512], next_entry()].concat()),
            5,
            "six items",
        ),
        damaged(
            "length-swallows-entries",
            swallow(basic(), 3),
            3,
            "ends early",
        ),
        damaged(
            "length-swallows-a-rotation",
            swallow(rotated(), 5),
            5,
            "ends early",
        ),
    ]
}

fn trust() -> Vec<Case> {
    let held = |case: Case, note: String| Case {
        checkpoint: Some(note),
        ..case
    };
    let at_odds = |name, log: Log, note, seq, reason| {
        held(
            Case {
                problem: Some((seq, reason)),
                exit: 1,
                ..valid(name, log)
            },
            note,
        )
    };
    let cut = || basic().edit(|entries| entries.truncate(3));
    let forked = start()
        .session(0xaa)
        .receipt("call", &[("name", text("other"))])
        .receipt("result", &[])
        .checkpoint();
    let top = root(&basic().entries);
    vec![
        Case {
            signer: None,
            exit: 5,
            ..valid("no-trusted-key", basic())
        },
        Case {
            signer: Some(Key(2)),
            ..valid("trusted-by-its-later-key", rotated())
        },
        Case {
            problem: Some((0, "none of")),
            exit: 1,
            ..valid("re-signed", Log::empty().signer(Key(9)).genesis(&[]))
        },
        valid("cut-unnoticed", cut()),
        held(valid("held-checkpoint", rotated()), basic().note()),
        at_odds(
            "cut-below-a-checkpoint",
            cut(),
            basic().note(),
            3,
            "was cut",
        ),
        at_odds(
            "forked-below-a-checkpoint",
            forked,
            basic().note(),
            0,
            "rewritten",
        ),
        at_odds(
            "checkpoint-of-another-log",
            basic(),
            Key(1).note("other", 5, top),
            0,
            "another log",
        ),
        at_odds(
            "checkpoint-by-a-stranger",
            basic(),
            Key(9).note(ORIGIN, 5, top),
            0,
            "none of this log's keys",
        ),
    ]
}
