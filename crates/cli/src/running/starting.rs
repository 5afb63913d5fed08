//! Tries to start a session for as long as the host asks, and chooses the exit code.

use std::{
    io::{self, IsTerminal},
    sync::Arc,
    time::{Duration, Instant},
};

use mcp_receipt_host::{Error, IdentityError};
use mcp_receipt_proxy::{exit_as, refuse_one, wait_for_host};

use super::{ending::Ended, notify::Notifier, opening::SessionSettings};
use crate::output::{Failure, warn};

/// As `env` and `timeout` have them, apart from the codes that servers use.
const OWN_FAILURE: u8 = 125;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// A launcher may take long to fail, so messages that were waiting for that get no further try.
const LAUNCHER_REST: Duration = Duration::from_secs(1);

/// How the host reaches us.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum HostTransport {
    Stdio,
    Http,
}

/// Returns the exit code. While there is no session, a host on stdio is told why.
///
/// An error of `serve` is from before there was a session, and has not reached the host yet.
pub(crate) fn stand_between(
    settings: &SessionSettings,
    transport: HostTransport,
    serve: impl Fn(Arc<Notifier>) -> Result<Ended, Failure>,
) -> u8 {
    let mut last_reason = String::new();
    loop {
        let notifier = Arc::new(Notifier::new(settings.notify.clone()));
        let served = serve(Arc::clone(&notifier));
        notifier.finish();
        let failure = match served {
            Ok(Ended::Exited(status)) => exit_as(status),
            Ok(Ended::Finished) => return 0,
            Ok(Ended::Failed(failure)) => {
                warn(&failure);
                return OWN_FAILURE;
            }
            Err(failure) => failure,
        };
        let is_retry = !last_reason.is_empty();
        let reason = failure.to_string();
        if reason != last_reason {
            warn(&format!("the server was not started: {reason}"));
            last_reason = reason;
        }
        if let Some(code) = code_to_give_up_with(&failure, transport) {
            return code;
        }
        if !await_next_try(&failure, is_retry) {
            return OWN_FAILURE;
        }
    }
}

/// None if the host may ask for another try.
fn code_to_give_up_with(failure: &Failure, transport: HostTransport) -> Option<u8> {
    match failure {
        // The host sees what it would see without us: a command that doesn't start.
        Failure::Host(Error::Identity(IdentityError::NotFound(_))) => Some(NOT_FOUND),
        Failure::Host(Error::Identity(IdentityError::NotExecutable(_))) => Some(NOT_EXECUTABLE),
        // Someone at a terminal has read the reason already.
        _ if transport == HostTransport::Http || io::stdin().is_terminal() => Some(OWN_FAILURE),
        _ => None,
    }
}

/// Refuses the host's messages until one is worth another start. False once the host has left.
///
/// A disk may have been freed or a log recovered meanwhile, so each message gets a try of its own.
fn await_next_try(failure: &Failure, is_retry: bool) -> bool {
    let reason = format!("{failure} (once that is mended, try again or restart the server)");
    let launcher_failed = matches!(
        failure,
        Failure::Host(Error::Identity(_) | Error::Release(_))
    );
    let failed_at = Instant::now();
    if is_retry {
        refuse_one(&reason);
    }
    while wait_for_host() {
        if !launcher_failed || failed_at.elapsed() > LAUNCHER_REST {
            return true;
        }
        refuse_one(&reason);
    }
    false
}
