//! Why a request to the server came to nothing.

use std::time::Duration;

use mcp_receipt_host::Ticket;
use mcp_receipt_text::looks_like_key;
use reqwest::StatusCode;

use super::network;

const QUOTED_BYTES: usize = 300;

/// Each message completes a sentence that starts with "mcp-receipt".
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    /// The request was never sent.
    #[error("can't reach the server: {0}")]
    Unreachable(String),
    #[error("has no secure connection to the server: {0}")]
    Insecure(String),
    #[error(
        "got HTTP 407 from a proxy; put its user and password in HTTP_PROXY, or add the server to NO_PROXY"
    )]
    ProxyUnauthorized,
    #[error("got no answer from the server: {0}; the call may have run")]
    NoAnswer(String),
    #[error("lost the connection to the server: {0}; the call may have run")]
    ConnectionLost(String),
    #[error(
        "gave up on the server, which was silent for {0:?}; the call may have run (see --timeout)"
    )]
    Silent(Duration),
    #[error("got no response: the server closed the stream first; the call may have run")]
    ClosedEarly,
    #[error("refused an answer of over {} MiB", .max_bytes >> 20)]
    TooLong { max_bytes: usize },
    #[error("got HTTP {status} from the server, and no response to this request{detail}")]
    Unanswered { status: StatusCode, detail: String },
    #[error("got no list within 10 s")]
    ListingTimedOut,
    #[error("couldn't resume a stream that broke, since it {0}; the call may have run")]
    NotResumed(Box<Failure>),
    #[error("found that the server wants other headers for this tool")]
    HeaderMismatch,
    #[error(
        "didn't call this tool, since the x-mcp-header marks in its schema are invalid; the server must mend them"
    )]
    InvalidHeaderAnnotation,

    #[error(
        "can't use this server: it speaks only the old HTTP+SSE transport; drop `--transport http`"
    )]
    OldTransport,
    #[error(
        "got HTTP {0} and no `endpoint` event from the server; if it speaks Streamable HTTP, drop `--transport sse`"
    )]
    NoEndpoint(StatusCode),
    #[error(
        "refused the server's `endpoint` event, which names another origin; if that is the server, use its URL"
    )]
    ForeignEndpoint,
    #[error("got no random bytes from the system: {0}")]
    NoRandomness(getrandom::Error),

    #[error(
        "got HTTP 401 from the server; run `mcp-receipt login {quoted_name}`, or check the --header-env values"
    )]
    Unauthorized { quoted_name: String },
    #[error(
        "got HTTP 403 from the server, which wants the scope `{scope}`; run `mcp-receipt login {quoted_name}` to add it"
    )]
    InsufficientScope { scope: String, quoted_name: String },
    #[error(
        "got HTTP 401 from {endpoint}, where credentials don't follow a redirect; if that is the server now, use its URL"
    )]
    UnauthorizedAfterRedirect { endpoint: String },
    #[error("got no token: {0}; try again, or run `mcp-receipt login`")]
    NoToken(String),
    #[error("got no token: the authorization server is silent")]
    TokenTimedOut,

    #[error("didn't follow a redirect that is malformed or drops TLS")]
    UnsafeRedirect,
    #[error("didn't follow a redirect: {0}")]
    UnrecordedRedirect(Box<mcp_receipt_host::Error>),
    #[error("gave up after {0} redirects")]
    TooManyRedirects(usize),

    #[error("found that the server's session had expired")]
    SessionExpired,
    #[error("found that the server's session had expired, and then {0}")]
    RenewalFailed(Box<Failure>),
    #[error("had no greeting to repeat")]
    NoGreeting,
    #[error("couldn't record a new one")]
    UnrecordedGreeting,
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        if !error.is_connect() {
            Self::NoAnswer(network::explain(error))
        } else if network::tls_error(&error).is_some() {
            Self::Insecure(network::explain(error))
        } else {
            Self::Unreachable(network::explain(error))
        }
    }
}

impl Failure {
    /// As [`unanswered`](Self::unanswered), but it quotes nothing that may be untrusted content.
    pub(super) fn unanswered_for(ticket: &Ticket, status: StatusCode, body: &[u8]) -> Self {
        Self::unanswered(status, if ticket.may_taint() { b"" } else { body })
    }

    /// Why a request has no response, given what came instead.
    pub(super) fn unanswered(status: StatusCode, body: &[u8]) -> Self {
        let start = String::from_utf8_lossy(&body[..body.len().min(QUOTED_BYTES)]);
        let is_in_word = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        // Part of a secret would not be known again.
        let start = start.trim_end_matches(|c| body.len() > QUOTED_BYTES && is_in_word(c));
        // A page may echo a token or a cookie.
        let keys = start
            .split(|c| !is_in_word(c))
            .filter(|word| looks_like_key(word));
        let start = keys.fold(start.to_owned(), |text, key| text.replace(key, "*"));
        let detail = format!(": {}", start.trim())
            .trim_end_matches([':', ' '])
            .to_owned();
        Self::Unanswered { status, detail }
    }
}
