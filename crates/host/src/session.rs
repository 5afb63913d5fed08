use mcp_receipt_core::{
    Hash,
    body::{Body, Side},
    drift::Finding,
};
use mcp_receipt_ledger::Page;
use mcp_receipt_recorder::{Action, Journal, Packet, Recorder, Seal, Step};
use parking_lot::Mutex;

use crate::{Error, Log};

const CLOSED: &str = "the session has ended";

/// One run of a server. Threads may share it; dropping it closes it.
pub struct Session {
    log: Log,
    recorder: Mutex<Option<Recorder>>,
    drift: Option<Finding>,
}

impl Session {
    pub(crate) fn new(log: Log, seq: u64, server: Hash, drift: Option<Finding>) -> Self {
        Self { log, recorder: Mutex::new(Some(Recorder::new(seq, server))), drift }
    }

    /// The unapproved change of code that this session runs, if any.
    pub fn drift(&self) -> Option<&Finding> {
        self.drift.as_ref()
    }

    /// Records one JSON-RPC message or batch, without its framing, and says what to do with it.
    ///
    /// It blocks until a request's receipt is durable. If the log fails, the action refuses the
    /// message and tells the peers why.
    pub fn record(&self, from: Side, message: &[u8]) -> Action {
        self.record_all(from, &[message]).swap_remove(0)
    }

    /// As [`record`](Self::record), for messages that arrived together and so can share a sync.
    pub fn record_all(&self, from: Side, messages: &[&[u8]]) -> Vec<Action> {
        let packets: Vec<Packet<'_>> =
            messages.iter().map(|message| Packet::parse(from, message)).collect();
        let step = |packet| {
            self.recorder
                .lock()
                .as_mut()
                .map(|recorder| recorder.step(packet, &mut Pages(&self.log)))
        };
        let steps: Vec<Option<Step>> = packets.iter().map(step).collect();
        let failure = if steps.iter().flatten().any(Step::needs_sync) {
            self.log.settle().err()
        } else {
            None
        };

        let conclude = |(packet, step): (&Packet<'_>, Option<Step>)| match (step, &failure) {
            (Some(step), Some(error)) if step.needs_sync() => {
                self.recorder.lock().iter_mut().for_each(|recorder| recorder.withdraw(&step));
                Action::refusing(packet, &error.to_string())
            }
            (Some(step), _) => step.action,
            (None, _) => Action::refusing(packet, CLOSED),
        };
        packets.iter().zip(steps).map(conclude).collect()
    }

    /// How many of the host's requests await a response.
    pub fn in_flight(&self) -> usize {
        self.recorder.lock().as_ref().map_or(0, Recorder::in_flight)
    }

    /// Gives each open call a `lost` result, and ends with a synced checkpoint.
    /// Later messages are refused.
    pub fn close(&self, reason: &str) -> Result<(), Error> {
        let Some(recorder) = self.recorder.lock().take() else { return Ok(()) };
        recorder.close(reason, &mut Pages(&self.log)).map_err(Error::Request)?;
        self.log.checkpoint()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // Whoever wants to hear of a failure calls `close`.
        let _ = self.close("the session was dropped");
    }
}

/// The action for a message from the host when no session could be started, for `reason`.
pub fn refuse_all(message: &[u8], reason: &str) -> Action {
    Action::refusing(&Packet::parse(Side::Host, message), reason)
}

/// Gives each entry a write of its own.
struct Pages<'a>(&'a Log);

impl Journal for Pages<'_> {
    fn append<B: Body>(&mut self, body: impl FnOnce(&dyn Seal) -> B) -> Result<u64, String> {
        self.0.write(|page| page.push(&body(&PageSeal(page)))).map_err(|error| error.to_string())
    }
}

struct PageSeal<'p, 'a, 's>(&'p Page<'a, 's>);

impl Seal for PageSeal<'_, '_, '_> {
    fn commit_to(&self, message: &Hash) -> Hash {
        self.0.commit_to(message)
    }

    fn tag(&self, value: &Hash) -> Hash {
        self.0.tag(value)
    }
}
