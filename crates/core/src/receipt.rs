//! The fields of calls, results and refusals. Most entries are these, so each is checked and read
//! in place, in one pass, by whichever thread scans it.

use crate::{
    Fault, Value,
    body::{Body, Call, CallResult, Refusal, TOOL_CALL},
    entry::Entry,
};

/// What the log's followers need to know of every receipt.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Receipt<'a> {
    Call {
        session: u64,
        server: &'a [u8; 32],
        purpose: Purpose,
        /// Said of its optional fields. The fixed ones are sound all the same, so the call still counts.
        is_well_typed: bool,
    },
    Result {
        is_lost: bool,
        starts_task: bool,
    },
    Refusal,
}

/// What a call is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Tool,
    /// A handshake, a ping or a listing.
    Housekeeping,
    Other,
}

impl Purpose {
    fn of(method: &str) -> Self {
        match method {
            TOOL_CALL => Self::Tool,
            "initialize" | "server/discover" | "ping" => Self::Housekeeping,
            _ if method.ends_with("/list") => Self::Housekeeping,
            _ => Self::Other,
        }
    }
}

impl<'a> Receipt<'a> {
    /// None for other kinds. A fixed field that is missing or of the wrong type is damage.
    #[inline]
    pub(crate) fn read(entry: &Entry<'a>) -> Result<Option<Self>, Fault> {
        match entry.kind {
            Call::KIND => Self::call(entry.body).map(Some),
            CallResult::KIND => Self::result(entry.body).map(Some),
            Refusal::KIND => Self::refusal(entry.body).map(Some),
            _ => Ok(None),
        }
    }

    fn call(body: Value<'a>) -> Result<Self, Fault> {
        let mut session = None;
        let mut server = None;
        let mut method = None;
        let mut has_request = false;
        let mut is_name_text = true;
        let mut is_well_typed = true;
        for (key, value) in body.fields() {
            match key {
                b"session" => session = value.uint(),
                b"server" => server = value.hash_bytes(),
                b"method" => method = value.text(),
                b"name" => is_name_text = value.is_text(),
                b"request" => has_request = value.hash_bytes().is_some(),
                b"from" => is_well_typed &= value.is("server") || value.is("host"),
                b"own" => is_well_typed &= value.boolean().is_some(),
                b"continues" => is_well_typed &= value.uint().is_some(),
                b"task" => is_well_typed &= value.hash_bytes().is_some(),
                b"principal" | b"trace" => is_well_typed &= value.is_text(),
                _ => {}
            }
        }
        let session = session.ok_or(Fault::Field("session"))?;
        let server = server.ok_or(Fault::Field("server"))?;
        let purpose = Purpose::of(method.ok_or(Fault::Field("method"))?);
        need("name", is_name_text)?;
        need("request", has_request)?;
        Ok(Self::Call {
            session,
            server,
            purpose,
            is_well_typed,
        })
    }

    fn result(body: Value<'a>) -> Result<Self, Fault> {
        let mut has_call = false;
        let mut outcome = None;
        let mut is_response_hash = true;
        let mut starts_task = false;
        for (key, value) in body.fields() {
            match key {
                b"call" => has_call = value.uint().is_some(),
                b"outcome" => outcome = Some(value),
                b"response" => is_response_hash = value.hash_bytes().is_some(),
                b"task" => starts_task = true,
                _ => {}
            }
        }
        need("call", has_call)?;
        need("outcome", outcome.is_some_and(Value::is_text))?;
        need("response", is_response_hash)?;
        Ok(Self::Result {
            is_lost: outcome.is_some_and(|outcome| outcome.is("lost")),
            starts_task,
        })
    }

    /// It has the fixed fields of a call, and a reason.
    fn refusal(body: Value<'a>) -> Result<Self, Fault> {
        Self::call(body)?;
        need("reason", body.get("reason").is_some_and(Value::is_text))?;
        Ok(Self::Refusal)
    }
}

fn need(field: &'static str, is_sound: bool) -> Result<(), Fault> {
    if is_sound {
        Ok(())
    } else {
        Err(Fault::Field(field))
    }
}
