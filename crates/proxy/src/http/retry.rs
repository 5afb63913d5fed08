//! Which failures pass, and how long to wait for that.

use std::time::{Duration, Instant};

use reqwest::{
    StatusCode,
    header::{HeaderMap, RETRY_AFTER},
};
use tokio::time::sleep;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const MAX_RETRIES: u32 = 4;
/// No retry starts later than this after the first failure, since a host waits.
const RETRY_LIMIT: Duration = Duration::from_secs(15);

/// Pauses that double.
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
        let pause = self.next_pause().max(asked.unwrap_or_default());
        if self.failures > MAX_RETRIES || pause > RETRY_LIMIT.saturating_sub(spent) {
            return false;
        }
        sleep(pause).await;
        true
    }

    /// Counts a failure.
    pub(super) fn next_pause(&mut self) -> Duration {
        let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(self.failures));
        self.failures = self.failures.saturating_add(1);
        pause.min(LONGEST_PAUSE)
    }
}

/// Whether the server, or a gateway before it, says that it can't answer just now.
pub(super) fn is_passing(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 429 | 502..=504)
}

pub(super) fn asked_pause(headers: &HeaderMap) -> Option<Duration> {
    let seconds = headers.get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds))
}
