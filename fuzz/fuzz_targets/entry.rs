//! Signs any bytes as an entry's time, kind and body, so that the fuzzer gets past the signature.
//! An entry is accepted only if it encodes again to the same bytes, and always if it does.

#![no_main]

use std::sync::LazyLock;

use ciborium::Value;
use mcp_receipt_core::{Draft, Ending, Hash, ReadOptions, SecretKey, Signer, State};

static KEY: LazyLock<SecretKey> = LazyLock::new(|| SecretKey::from_seed("fuzz", &[1; 32]).unwrap());
static START: LazyLock<State> = LazyLock::new(|| {
    let mut state = State::default();
    Draft::genesis(&*KEY, "fuzz", None, 0)
        .unwrap()
        .commit(&mut state);
    state
});

libfuzzer_sys::fuzz_target!(|fields: &[u8]| {
    let unsigned = [b"\x86\x01\x58\x20", &START.head().0[..], fields].concat();
    let message = [&b"mcp-receipt/v1\0"[..], &Hash::of(&unsigned).0].concat();
    let entry = [
        &unsigned,
        &b"\x58\x40"[..],
        &KEY.sign(KEY.public(), &message).unwrap(),
    ]
    .concat();

    let shown = |entry: &mcp_receipt_core::VerifiedEntry<'_>| {
        drop(serde_json::to_string(&entry.body()).unwrap())
    };
    let accepted = START
        .clone()
        .read(entry.as_slice(), &ReadOptions::default(), shown)
        .unwrap()
        == Ending::Complete;

    let decoded: Option<Value> = ciborium::from_reader(entry.as_slice()).ok();
    let round_trips = decoded
        .as_ref()
        .and_then(|value| canonical(value, 1))
        .is_some_and(|value| {
            let mut encoded = Vec::new();
            ciborium::into_writer(&value, &mut encoded).unwrap();
            encoded == entry
        });
    assert!(round_trips || !accepted);
    if let Some(
        [
            _,
            _,
            time,
            Value::Text(kind),
            Value::Map(_),
            Value::Bytes(signature),
        ],
    ) = decoded
        .as_ref()
        .and_then(Value::as_array)
        .map(Vec::as_slice)
    {
        let has_fixed_shape = [
            "genesis",
            "checkpoint",
            "rotate",
            "call",
            "refusal",
            "result",
        ]
        .contains(&kind.as_str());
        let is_timed = time.as_integer().is_some_and(|time| time >= 0.into());
        assert!(accepted || !round_trips || has_fixed_shape || !is_timed || signature.len() != 64);
    }
});

/// `value` with sorted keys, if the format allows it at all.
fn canonical(value: &Value, depth: usize) -> Option<Value> {
    match value {
        Value::Array(_) | Value::Map(_) if depth > 16 => None,
        Value::Array(items) => items
            .iter()
            .map(|item| canonical(item, depth + 1))
            .collect::<Option<_>>()
            .map(Value::Array),
        Value::Map(pairs) => {
            let mut sorted = std::collections::BTreeMap::new();
            for (key, item) in pairs {
                sorted.insert(
                    (key.as_text()?.len(), key.as_text()?),
                    (key.clone(), canonical(item, depth + 1)?),
                );
            }
            Some(Value::Map(sorted.into_values().collect()))
        }
        Value::Float(_) | Value::Tag(..) => None,
        other => Some(other.clone()),
    }
}
