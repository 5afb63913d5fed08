//! The fixed fields of receipts, checked in place.

use crate::{
    Fault, Value,
    body::{Body, Call, CallResult, Refusal},
};

/// Checks the fixed fields of a receipt. Other kinds and other fields pass.
pub(crate) fn check_receipt(kind: &str, body: Value<'_>) -> Result<(), Fault> {
    let need = |name, fits: bool| {
        if fits {
            Ok(())
        } else {
            Err(Fault::Field(name))
        }
    };
    let is_uint = |value: Value<'_>| value.uint().is_some();
    let is_hash = |value: Value<'_>| value.hash().is_some();
    match kind {
        Call::KIND | Refusal::KIND => {
            let [session, server, method, name, request, reason] =
                body.pick(["session", "server", "method", "name", "request", "reason"]);
            need("session", session.is_some_and(is_uint))?;
            need("server", server.is_some_and(is_hash))?;
            need("method", method.is_some_and(Value::is_text))?;
            need("name", name.is_none_or(Value::is_text))?;
            need("request", request.is_some_and(is_hash))?;
            need(
                "reason",
                kind == Call::KIND || reason.is_some_and(Value::is_text),
            )
        }
        CallResult::KIND => {
            let [call, outcome, response] = body.pick(["call", "outcome", "response"]);
            need("call", call.is_some_and(is_uint))?;
            need("outcome", outcome.is_some_and(Value::is_text))?;
            need("response", response.is_none_or(is_hash))
        }
        _ => Ok(()),
    }
}
