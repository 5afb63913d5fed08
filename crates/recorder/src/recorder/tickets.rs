//! Ends calls whose responses can't come any more, as when their HTTP exchange broke.

use mcp_receipt_core::body::Outcome;

use super::Recorder;
use crate::{
    Entry, Ticket,
    envelope::Slot,
    reply::{self, INTERNAL_ERROR},
};

impl Recorder {
    /// Whether one of the ticket's requests has no response yet.
    pub fn awaits(&self, ticket: &Ticket) -> bool {
        ticket
            .requests
            .iter()
            .any(|(slot, _)| self.is_open(slot, ticket))
    }

    /// Ends those that have none with `outcome`. Returns their results, and the errors that tell
    /// their sender `reason`.
    pub fn give_up(
        &mut self,
        ticket: &Ticket,
        outcome: Outcome,
        reason: &str,
    ) -> (Vec<Entry>, Option<Vec<u8>>) {
        let mut results = Vec::new();
        let mut errors = Vec::new();
        for (slot, id) in &ticket.requests {
            if self.is_open(slot, ticket) {
                results.extend(self.result_without_response(*slot, outcome));
                errors.push(reply::error_for(Some(id), INTERNAL_ERROR, reason));
            }
        }
        (results, reply::join(ticket.is_batch, &errors))
    }

    /// The same for the recorder's own listing.
    pub fn give_up_inquiry(&mut self) -> Vec<Entry> {
        let Some((&slot, _)) = self.open.iter().find(|(_, call)| call.is_inquiry()) else {
            return Vec::new();
        };
        self.inquiry_answered(None);
        self.inquirer.stop_reading_ahead();
        Vec::from_iter(self.result_without_response(slot, Outcome::Lost))
    }

    fn is_open(&self, slot: &Slot, ticket: &Ticket) -> bool {
        self.open
            .get(slot)
            .is_some_and(|call| call.packet == ticket.packet)
    }

    fn result_without_response(&mut self, slot: Slot, outcome: Outcome) -> Option<Entry> {
        Some(Entry::unanswered(self.end_call(slot)?.seq?, outcome))
    }
}
