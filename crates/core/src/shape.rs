//! The fixed fields of receipts, checked in place.

use crate::{
    Fault, Value,
    body::{Body, Call, CallResult, Refusal},
};

type Field = (&'static str, Presence, fn(Value<'_>) -> bool);

#[derive(PartialEq)]
enum Presence {
    Required,
    Optional,
}

/// The shapes of `refusal`, and without the last field, of `call`.
const REFUSAL_FIELDS: [Field; 6] = [
    ("session", Presence::Required, |value| value.uint().is_some()),
    ("server", Presence::Required, |value| value.hash().is_some()),
    ("method", Presence::Required, |value| value.is_text()),
    ("name", Presence::Optional, |value| value.is_text()),
    ("request", Presence::Required, |value| value.hash().is_some()),
    ("reason", Presence::Required, |value| value.is_text()),
];

const RESULT_FIELDS: [Field; 3] = [
    ("call", Presence::Required, |value| value.uint().is_some()),
    ("outcome", Presence::Required, |value| value.is_text()),
    ("response", Presence::Optional, |value| value.hash().is_some()),
];

/// Checks the fixed fields of a receipt. Other kinds and other fields pass.
pub(crate) fn check_receipt(kind: &str, body: Value<'_>) -> Result<(), Fault> {
    let fields: &[Field] = match kind {
        Call::KIND => &REFUSAL_FIELDS[..5],
        Refusal::KIND => &REFUSAL_FIELDS,
        CallResult::KIND => &RESULT_FIELDS,
        _ => return Ok(()),
    };
    let mut found = [None; REFUSAL_FIELDS.len()];
    for (key, value) in body.fields() {
        if let Some(at) = fields.iter().position(|(name, ..)| name.as_bytes() == key) {
            found[at] = Some(value);
        }
    }
    for ((name, presence, fits), value) in fields.iter().zip(found) {
        if !value.map_or(*presence == Presence::Optional, fits) {
            return Err(Fault::Field(name));
        }
    }
    Ok(())
}
