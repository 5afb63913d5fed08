//! Notices when a running server's files change.

use std::time::{Duration, Instant};

use mcp_receipt_core::{Hash, Manifest};
use mcp_receipt_identity::Identity;

/// A look takes at most this share of the time between calls, and of idle time.
const CALL_SHARE: u32 = 20;
const IDLE_SHARE: u32 = 200;
const LONGEST_REST: Duration = Duration::from_secs(2);
const SHORTEST_IDLE: Duration = Duration::from_secs(1);

pub(super) struct Watch {
    pub(super) identity: Identity,
    /// The files could not be read at the last look.
    is_blind: bool,
    digest: Hash,
    /// The digest that the log has.
    recorded: Hash,
    looked: Instant,
    cost: Duration,
}

impl Watch {
    pub(super) fn new(identity: Identity) -> Self {
        let digest = identity.manifest().digest();
        Self {
            digest,
            recorded: digest,
            identity,
            is_blind: false,
            looked: Instant::now(),
            cost: Duration::ZERO,
        }
    }

    /// Whether a call should wait for another look.
    pub(super) fn is_due(&self) -> bool {
        self.looked.elapsed() >= LONGEST_REST.min(self.cost * CALL_SHARE)
    }

    pub(super) fn idle_pause(&self) -> Duration {
        SHORTEST_IDLE.max(self.cost.min(LONGEST_REST) * IDLE_SHARE)
    }

    /// Returns whether anything was touched since the last look.
    pub(super) fn look(&mut self) -> bool {
        let start = Instant::now();
        let before = self.digest;
        let is_stale = self.is_blind || self.identity.is_stale();
        if is_stale {
            self.is_blind = self.identity.refresh().is_err();
            self.digest = self.on_disk().0.digest();
        }
        self.looked = Instant::now();
        // A server that writes data at every call must not slow each one. A real change buys no rest.
        if self.digest == before {
            self.cost = self.looked - start;
        }
        is_stale
    }

    /// What the last look found, unless the log has that.
    pub(super) fn unrecorded(&self) -> Option<(Manifest, Vec<String>)> {
        (self.digest != self.recorded).then(|| self.on_disk())
    }

    pub(super) fn note_recorded(&mut self) {
        self.recorded = self.digest;
    }

    /// The manifest, and why it is partial.
    fn on_disk(&self) -> (Manifest, Vec<String>) {
        if self.is_blind {
            return (
                Manifest::default(),
                vec!["the server's files can't be read any more".to_owned()],
            );
        }
        (self.identity.manifest().clone(), self.identity.partial())
    }
}
