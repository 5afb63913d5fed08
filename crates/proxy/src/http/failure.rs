//! Why a request to the server came to nothing.

use std::time::Duration;

use reqwest::StatusCode;
use rmcp::transport::AuthError;

const QUOTED_BYTES: usize = 300;

/// Each message completes a sentence that starts with "mcp-receipt".
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("got no answer from the server: {0}")]
    NoAnswer(String),
    #[error("lost the connection to the server: {0}")]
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
    #[error(
        "can't use this server: it speaks only the old HTTP+SSE transport; give its Streamable HTTP URL, which often ends in /mcp"
    )]
    OldTransport,

    #[error(
        "got HTTP 401 from the server; run `mcp-receipt login {quoted_name}`, or check the --header-env values"
    )]
    Unauthorized { quoted_name: String },
    #[error(
        "got HTTP 401 from {endpoint}, where credentials don't follow a redirect; if that is the server now, use its URL"
    )]
    UnauthorizedAfterRedirect { endpoint: String },
    #[error("got no token: {0}; try again, or run `mcp-receipt login`")]
    NoToken(AuthError),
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

impl Failure {
    /// Why a request has no response, given what came instead.
    pub(super) fn unanswered(status: StatusCode, body: &[u8]) -> Self {
        let start = String::from_utf8_lossy(&body[..body.len().min(QUOTED_BYTES)]);
        let detail = format!(": {}", start.trim())
            .trim_end_matches([':', ' '])
            .to_owned();
        Self::Unanswered { status, detail }
    }
}
