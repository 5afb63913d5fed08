//! Ties each response to its call, and records it.

use std::borrow::Cow;

use mcp_receipt_core::{
    Hash,
    body::{CallResult, Notice, Outcome, Side},
};
use mcp_receipt_json::Json;

use super::{Ended, OpenCall, Recorder, Ruling, Slot, unanswered};
use crate::{
    Journal,
    envelope::{Id, Invocation, Message},
    mcp::{self, Answer},
    reply::{self, INTERNAL_ERROR},
    surface::{Asked, PageEnd, TOO_MANY_ITEMS},
};

/// MCP has three such methods.
const MAX_RECORDED_ASKS: usize = 8;

impl Recorder {
    pub(super) fn response<'a>(
        &mut self,
        from: Side,
        message: &Message<'a>,
        result: Option<Json<'a>>,
        error: Option<Json<'a>>,
        journal: &mut impl Journal,
    ) -> Ruling<'a> {
        let asks = if from == Side::Server {
            mcp::asks(result, error)
        } else {
            Vec::new()
        };
        if let Some(refused) = self.deny_asks(message, &asks, journal) {
            return self.answer_instead(from, message.id, refused, journal);
        }
        let slot = self.answered_slot(from, message.id);
        if result.is_some_and(|result| self.is_too_long(from, slot, message.id, result)) {
            let text = format!("refused a response: {TOO_MANY_ITEMS}");
            let error = message
                .id
                .map(|id| reply::error(Some(id), INTERNAL_ERROR, &text));
            let refused = self.refuse(
                from,
                message,
                &Invocation::default(),
                TOO_MANY_ITEMS,
                error,
                journal,
            );
            return self.answer_instead(from, message.id, refused, journal);
        }
        let open = slot.and_then(|slot| self.open.remove_entry(&slot));
        let Some((slot, call)) = open else {
            return self.unasked(from, message, result, journal);
        };
        let Some(seq) = call.seq else {
            return Ruling::pass(message);
        };
        self.ended.insert(
            slot,
            Ended {
                call: seq,
                asked: call.asked,
                was_answered: true,
            },
        );
        let recorded = self.result(from, (seq, &call), message, result, asks, journal);
        if call.is_own {
            if call.is_inquiry() {
                self.inquiry_answered(result.filter(|_| recorded.is_ok()));
            }
            return Ruling::default();
        }
        match recorded {
            Ok(filtered) => Ruling {
                forward: Some(filtered.map_or(message.raw.into(), Cow::Owned)),
                ..Ruling::default()
            },
            Err(reason) => {
                let text = self.unrecorded(reply::withheld(&reason));
                let forward = Some(reply::error(message.id, INTERNAL_ERROR, &text).into());
                // It stays open, to be `lost` if the log recovers before the session ends.
                self.open.insert(slot, call);
                Ruling {
                    forward,
                    complaint: Some(text),
                    ..Ruling::default()
                }
            }
        }
    }

    /// Returns the message to pass on instead, if something in it had to be hidden.
    fn result(
        &mut self,
        from: Side,
        (seq, call): (u64, &OpenCall),
        message: &Message<'_>,
        result: Option<Json<'_>>,
        mut asks: Vec<String>,
        journal: &mut impl Journal,
    ) -> Result<Option<Vec<u8>>, String> {
        let Answer {
            outcome,
            task,
            round,
            version,
        } = Answer::read(&call.method, result);
        if from == Side::Server && result.is_some() {
            self.surfaces
                .record_version(self.session, version, journal)?;
            // By now the server has said what version it is, if it ever will.
            self.may_have_drifted |= !std::mem::replace(&mut self.has_answered, true);
        }
        match (call.asked, result) {
            (Some(asked), Some(result)) => self.advertised(asked, result, journal)?,
            (Some(asked), None) => self.surfaces.record_failure(self.session, asked, journal)?,
            (None, _) => {}
        }
        let is_page = from == Side::Server && !call.is_own && mcp::list_key(&call.method).is_some();
        let filtered = match result.filter(|_| is_page && self.rules.filters()) {
            Some(page) => journal
                .consult(|view| self.hide(&call.method, page, view))?
                .map(|filtered| page.replaced_in(message.raw, &filtered)),
            None => None,
        };
        asks.truncate(MAX_RECORDED_ASKS);
        journal.append(|view| CallResult {
            call: seq,
            outcome,
            response: Some(view.commit_to(message.raw, &message.digest)),
            forwarded: filtered
                .as_ref()
                .map(|filtered| view.commit_to(filtered, &Hash::of(filtered))),
            task: task.map(|task| view.tag(&task)),
            session: task.filter(|_| from == Side::Server).map(|_| self.session),
            asks,
        })?;
        task.into_iter()
            .for_each(|task| self.tasks.insert(task, seq));
        round
            .into_iter()
            .for_each(|round| self.rounds.insert(round, seq));
        Ok(filtered)
    }

    /// A response to no open call. Its receiver may still take it, by matching ids loosely or
    /// having dropped an earlier one, so under a grant or blocking a server's result goes no further.
    fn unasked<'a>(
        &mut self,
        from: Side,
        message: &Message<'a>,
        result: Option<Json<'_>>,
        journal: &mut impl Journal,
    ) -> Ruling<'a> {
        let ended = self.ended_call(from, message.id);
        let result = result.filter(|_| from == Side::Server);
        let withheld = result.is_some() && self.rules.filters();
        let recorded = result
            .map_or(Ok(()), |result| {
                let lists = self.mistakable_lists(ended, result);
                lists
                    .into_iter()
                    .try_for_each(|asked| self.advertised(asked, result, journal))
            })
            .and_then(|()| {
                journal.append(|view| Notice {
                    call: ended.map(|ended| ended.call),
                    again: ended.is_some_and(|ended| ended.was_answered),
                    withheld,
                    ..self.notice(from, view.commit_to(message.raw, &message.digest))
                })
            });
        match recorded {
            Ok(_) if withheld => Ruling::default(),
            Ok(_) => Ruling::pass(message),
            Err(reason) => Ruling {
                complaint: Some(self.unrecorded(format!("couldn't record a response: {reason}"))),
                ..Ruling::default()
            },
        }
    }

    /// The call that a response from `from` comes too late for.
    fn ended_call(&self, from: Side, id: Option<Id<'_>>) -> Option<Ended> {
        let key = id?.key;
        [key, key.retyped()]
            .iter()
            .find_map(|key| self.ended.get(&self.slot(from.peer(), *key)))
    }

    /// The lists that a client could take a result for, though it answers no open call.
    fn mistakable_lists(&self, ended: Option<Ended>, result: Json<'_>) -> Vec<Asked> {
        let mut awaited: Vec<Asked> = match ended {
            Some(ended) => Vec::from_iter(ended.asked),
            None => self.open.values().filter_map(|call| call.asked).collect(),
        };
        awaited.sort_by_key(|asked| asked.list.method);
        awaited.dedup_by_key(|asked| asked.list.method);
        awaited
            .into_iter()
            .filter_map(|asked| asked.mistaken_for(result))
            .collect()
    }

    /// Whether `result` would be recorded as a page that takes its list past the limit.
    fn is_too_long(
        &self,
        from: Side,
        slot: Option<Slot>,
        id: Option<Id<'_>>,
        result: Json<'_>,
    ) -> bool {
        let lists = match slot.and_then(|slot| self.open.get(&slot)) {
            Some(call) => Vec::from_iter(call.asked),
            None if from == Side::Server => {
                self.mistakable_lists(self.ended_call(from, id), result)
            }
            None => Vec::new(),
        };
        lists
            .into_iter()
            .any(|asked| self.surfaces.is_too_long(asked, result))
    }

    fn advertised(
        &mut self,
        asked: Asked,
        result: Json<'_>,
        journal: &mut impl Journal,
    ) -> Result<(), String> {
        // The changes on several pages are told together.
        match self
            .surfaces
            .record_page(self.session, asked, result, journal)?
        {
            PageEnd::Last | PageEnd::EmptyCursor => self.may_have_drifted = true,
            PageEnd::Cursor => self.has_untold_page = true,
        }
        self.check_bounds(result);
        Ok(())
    }

    /// The open call that a response from `from` answers.
    fn answered_slot(&self, from: Side, id: Option<Id<'_>>) -> Option<Slot> {
        let exact = self.slot(from.peer(), id?.key);
        // The official clients take "1" as the answer to 1, so the log must too.
        let retyped = Some((exact.0, exact.1.retyped())).filter(|_| {
            self.ended
                .get(&exact)
                .is_none_or(|ended| ended.was_answered)
        });
        [Some(exact), retyped]
            .into_iter()
            .flatten()
            .find(|slot| self.open.contains_key(slot))
    }

    /// Sends the error for a refused response on to whoever waits for that response.
    pub(super) fn answer_instead<'a>(
        &mut self,
        from: Side,
        id: Option<Id<'_>>,
        refused: Ruling<'a>,
        journal: &mut impl Journal,
    ) -> Ruling<'a> {
        let waiting = self
            .answered_slot(from, id)
            .and_then(|slot| self.open.remove(&slot));
        if waiting.as_ref().is_some_and(OpenCall::is_inquiry) {
            self.inquiry_answered(None);
        }
        if let Some(call) = waiting.as_ref().and_then(|call| call.seq)
            && journal.append(|_| unanswered(call, Outcome::Lost)).is_err()
        {
            self.count("unrecorded");
        }
        Ruling {
            forward: waiting
                .filter(|call| !call.is_own)
                .and(refused.reply)
                .map(Cow::Owned),
            reply: None,
            ..refused
        }
    }
}
