use mcp_receipt_core::body::Side;
use mcp_receipt_recorder::{Action, Packet};

/// One JSON-RPC message or batch, without its framing. Bytes and text convert into one.
///
/// ```
/// let message = mcp_receipt_host::Message::from("{}").principal("alice").trace("4bf92f35");
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Message<'a> {
    pub(super) bytes: &'a [u8],
    principal: Option<&'a str>,
    trace: Option<&'a str>,
    scope: u64,
    is_own: bool,
    is_misrouted: bool,
}

/// How far [`Session::advance`](super::Session::advance) got.
#[derive(Debug)]
#[must_use]
pub enum Progress {
    /// Send this request to the server, and call again with the same messages.
    Ask(Vec<u8>),
    /// The actions for the first messages, at least one. Call again with the rest.
    Done(Vec<Action>),
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Message<'a> {
    fn from(bytes: &'a T) -> Self {
        Self {
            bytes: bytes.as_ref(),
            principal: None,
            trace: None,
            scope: 0,
            is_own: false,
            is_misrouted: false,
        }
    }
}

impl<'a> Message<'a> {
    /// Whom it is sent for. Its receipt has that in the clear.
    pub fn principal(self, principal: impl Into<Option<&'a str>>) -> Self {
        Self {
            principal: principal.into(),
            ..self
        }
    }

    /// The trace that it belongs to. Its receipt has that in the clear.
    pub fn trace(self, trace: impl Into<Option<&'a str>>) -> Self {
        Self {
            trace: trace.into(),
            ..self
        }
    }

    /// For clients that share a session and each number their own requests: a request and what
    /// answers or cancels it must have the same scope.
    pub fn scope(self, scope: u64) -> Self {
        Self { scope, ..self }
    }

    /// The proxy sends it for itself, so its receipt says so and its response goes no further.
    pub fn own(self) -> Self {
        Self {
            is_own: true,
            ..self
        }
    }

    /// Its HTTP headers name another method or tool than it does, so it is refused.
    pub fn misrouted(self) -> Self {
        Self {
            is_misrouted: true,
            ..self
        }
    }

    /// `principal` is the session's own.
    pub(super) fn parse(&self, from: Side, principal: Option<&str>) -> Packet<'a> {
        let principal = match from {
            Side::Host => self.principal.or(principal),
            Side::Server => self.principal,
        };
        let mut packet = Packet::parse(from, self.bytes).labelled(principal, self.trace);
        packet.scope = self.scope;
        packet.is_own = self.is_own;
        packet.is_misrouted = self.is_misrouted;
        packet
    }
}
