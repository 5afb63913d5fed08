//! Notices when a running server's files change.

use std::time::{Duration, Instant};

use mcp_receipt_core::{Hash, Manifest};
use mcp_receipt_identity::Identity;

/// A look takes at most this share of the time between calls, and of idle time.
const CALL_SHARE: u32 = 20;
const IDLE_SHARE: u32 = 200;
const LONGEST_REST: Duration = Duration::from_secs(2);
const SHORTEST_IDLE: Duration = Duration::from_secs(1);

pub(crate) struct Watch {
    pub(crate) identity: Identity,
    /// The files could not be read at the last look.
    is_blind: bool,
    digest: Hash,
    looked: Instant,
    cost: Duration,
}

impl Watch {
    pub(crate) fn new(identity: Identity) -> Self {
        Self {
            digest: identity.manifest().digest(),
            identity,
            is_blind: false,
            looked: Instant::now(),
            cost: Duration::ZERO,
        }
    }

    /// Whether a call should wait for another look.
    pub(crate) fn is_due(&self) -> bool {
        self.looked.elapsed() >= LONGEST_REST.min(self.cost * CALL_SHARE)
    }

    pub(crate) fn idle_pause(&self) -> Duration {
        SHORTEST_IDLE.max(self.cost.min(LONGEST_REST) * IDLE_SHARE)
    }

    /// Returns whether anything was touched since the last look.
    pub(crate) fn look(&mut self) -> bool {
        let (start, before) = (Instant::now(), self.digest);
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

    pub(crate) fn digest(&self) -> Hash {
        self.digest
    }

    /// The manifest, and why it is partial.
    pub(crate) fn on_disk(&self) -> (Manifest, Vec<String>) {
        if self.is_blind {
            return (
                Manifest::default(),
                vec!["the server's files can't be read any more".to_owned()],
            );
        }
        (self.identity.manifest().clone(), self.identity.partial())
    }
}
