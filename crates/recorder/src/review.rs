//! Looks at a receipt again, long after the session.

use mcp_receipt_core::body::{Call, Outcome, Side};
use mcp_receipt_grant::{Decision, Policy, Situation};
use mcp_receipt_json::Json;

use crate::{
    envelope::{Packet, Shape},
    mcp,
    permission::{Judge, Params, Request},
};

/// What `policy` says to the request with this `receipt`, by the function that decided it at the
/// time. Without its `message`, that may be undecidable.
pub fn decide_again(
    policy: &Policy,
    now: Situation<'_>,
    receipt: &Call,
    message: Option<&[u8]>,
) -> Decision {
    let params = message.and_then(|message| params_of(receipt, message));
    Judge {
        policy,
        now,
        principal: receipt.principal.as_deref(),
        tag: None,
    }
    .request(&Request {
        from: receipt.from,
        method: &receipt.method,
        name: receipt.name.as_deref(),
        task: receipt.task,
        params: params.map_or(Params::Undisclosed, Params::Known),
    })
}

/// Whether `message` is one unambiguous request, with the method and name that `receipt` gives it.
pub fn describes(receipt: &Call, message: &[u8]) -> bool {
    params_of(receipt, message).is_some()
}

/// How a call of `method` ended, if `message` is one unambiguous response.
pub fn outcome_of(method: &str, message: &[u8]) -> Option<Outcome> {
    let Shape::Response { result, .. } = Packet::parse(Side::Server, message).messages.pop()?.shape
    else {
        return None;
    };
    Some(mcp::Answer::read(method, result).outcome)
}

fn params_of<'a>(receipt: &Call, message: &'a [u8]) -> Option<Option<Json<'a>>> {
    let mut packet = Packet::parse(receipt.from, message);
    let Shape::Call(invocation) = packet.messages.pop()?.shape else {
        return None;
    };
    let is_same = mcp::recordable(&invocation.method) == receipt.method
        && invocation.name.as_deref().map(mcp::recordable) == receipt.name;
    (is_same && !packet.is_batch).then_some(invocation.params)
}
