//! Ends calls whose responses can't come any more, as when their HTTP exchange broke.

use mcp_receipt_core::body::Outcome;

use super::{Ended, Recorder, Slot, unanswered};
use crate::{
    Journal,
    reply::{self, INTERNAL_ERROR},
};

/// Stands for the requests that one packet passed on, even if their ids are used again later.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ticket {
    pub(super) packet: u64,
    pub(super) is_batch: bool,
    /// With each id as it was spelled.
    pub(super) requests: Vec<(Slot, Vec<u8>)>,
}

impl Ticket {
    /// Whether the packet held no request that went on.
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }
}

impl Recorder {
    /// Whether one of those requests has no response yet.
    pub fn awaits(&self, ticket: &Ticket) -> bool {
        ticket
            .requests
            .iter()
            .any(|(slot, _)| self.is_open(slot, ticket))
    }

    /// Ends those that have none with `outcome`, and returns the errors that tell their sender `reason`.
    pub fn give_up(
        &mut self,
        ticket: &Ticket,
        outcome: Outcome,
        reason: &str,
        journal: &mut impl Journal,
    ) -> Option<Vec<u8>> {
        let mut errors = Vec::new();
        for (slot, id) in &ticket.requests {
            if self.is_open(slot, ticket) {
                self.end(*slot, outcome, journal);
                errors.push(reply::error_for(Some(id), INTERNAL_ERROR, reason));
            }
        }
        reply::join(ticket.is_batch, &errors)
    }

    /// The same for the recorder's own listing.
    pub fn give_up_inquiry(&mut self, journal: &mut impl Journal) {
        let own = self.open.iter().find(|(_, call)| call.is_inquiry());
        if let Some((&slot, _)) = own {
            self.end(slot, Outcome::Lost, journal);
            self.inquiry_answered(None);
            self.inquirer.give_up_first_sight();
        }
    }

    fn is_open(&self, slot: &Slot, ticket: &Ticket) -> bool {
        self.open
            .get(slot)
            .is_some_and(|call| call.packet == ticket.packet)
    }

    fn end(&mut self, slot: Slot, outcome: Outcome, journal: &mut impl Journal) {
        let Some((call, asked)) = self
            .open
            .remove(&slot)
            .and_then(|open| Some((open.seq?, open.asked)))
        else {
            return;
        };
        self.ended.insert(
            slot,
            Ended {
                call,
                asked,
                was_answered: false,
            },
        );
        if journal.append(|_| unanswered(call, outcome)).is_err() {
            self.count("unrecorded");
        }
    }
}
