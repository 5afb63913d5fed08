//! Which failures pass, and how long to wait for that.

use std::time::{Duration, Instant};

use reqwest::{
    StatusCode,
    header::{HeaderMap, RETRY_AFTER},
};
use tokio::time::sleep;

use super::answer::Answer;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const MAX_RETRIES: u32 = 4;
/// No retry starts later than this after the first failure, since a host waits.
const RETRY_LIMIT: Duration = Duration::from_secs(15);

/// The retries of one request.
#[derive(Default)]
pub(super) struct Backoff {
    failures: u32,
    first_failure: Option<Instant>,
}

impl Backoff {
    /// Waits for the next try, at least as long as the server `asked`. False if it is time to give up.
    pub(super) async fn wait(&mut self, asked: Option<Duration>) -> bool {
        let spent = self
            .first_failure
            .get_or_insert_with(Instant::now)
            .elapsed();
        self.failures += 1;
        let pause = pause_after(self.failures).max(asked.unwrap_or_default());
        if self.failures > MAX_RETRIES || pause > RETRY_LIMIT.saturating_sub(spent) {
            return false;
        }
        sleep(pause).await;
        true
    }
}

/// It doubles with each failure in a row.
pub(super) fn pause_after(failures: u32) -> Duration {
    let Some(doublings) = failures.checked_sub(1) else {
        return Duration::ZERO;
    };
    let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(doublings));
    pause.min(LONGEST_PAUSE)
}

/// Whether asking again may bring another answer. A 500 with a JSON-RPC error is the server's last word.
pub(super) async fn is_passing(answer: &mut Answer) -> bool {
    if answer.status == StatusCode::INTERNAL_SERVER_ERROR {
        return !matches!(answer.error_code().await, Ok(Some(_)));
    }
    is_busy(answer.status)
}

/// Whether the server, or a gateway before it, says that it can't answer just now.
pub(super) fn is_busy(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 429 | 502..=504)
}

pub(super) fn asked_pause(headers: &HeaderMap) -> Option<Duration> {
    let seconds = headers.get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds))
}
