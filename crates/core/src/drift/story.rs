//! All that a log says of one call: what served it, on whose word, and within which bounds.

use std::sync::Arc;

use serde::Serialize;

use super::{Acceptance, Decision, Drift, Ground, Protection};
use crate::{
    Report, VerifiedEntry,
    record::{Record, Repeated},
};

/// How things stood at one call.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Story {
    /// On whose word its code ran.
    pub standing: Acceptance,
    /// The approval that its code had at that moment, or else the one that it got later.
    pub approval: Option<Decision>,
    /// The rejection of that code, whenever it came.
    pub rejection: Option<Decision>,
    /// Why the call is an exception, if it is one.
    pub exceptions: Vec<Ground>,
    /// What bounded its session, if that is known.
    pub protection: Option<Arc<Protection>>,
}

/// Follows a verified file once more, to tell each call's [`Story`].
pub struct Stories<'a> {
    report: &'a Report,
    /// As it was at the latest entry.
    drift: Drift,
    repeated: Repeated,
}

impl Report {
    /// Give the result every entry of the file that this is about, in order, as [`reread`](Self::reread) passes them on.
    ///
    /// ```
    /// use mcp_receipt_core::{Draft, ReadOptions, SecretKey, Trust, body, drift::Acceptance, verify};
    ///
    /// let key = SecretKey::from_seed("example.com/gateway", &[7; 32])?;
    /// let mut log = Draft::genesis(&key, "example.com/gateway/1", None, 100)?;
    /// let session = log.push(&body::Session { asserted: true, ..Default::default() })?;
    /// log.push(&body::Call { session, ..Default::default() })?;
    ///
    /// let report = verify(log.bytes(), &Trust::Known(Vec::new()), &ReadOptions::default(), |_| {})?;
    /// let mut stories = report.stories();
    /// let mut told = Vec::new();
    /// assert!(report.reread(log.bytes(), 1, |entry| told.extend(stories.next(entry)))?);
    /// assert_eq!(told[0].standing, Acceptance::Baseline);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn stories(&self) -> Stories<'_> {
        let mut drift = self.start.clone();
        drift.scope.has_exceptions = false;
        Stories {
            report: self,
            drift,
            repeated: Repeated::default(),
        }
    }
}

impl Stories<'_> {
    /// None for an entry that is no call.
    pub fn next(&mut self, entry: &VerifiedEntry<'_>) -> Option<Story> {
        let record = Record::read_with(&entry.entry, &mut self.repeated);
        // The report has each flaw already.
        let _ = self.drift.observe(entry.entry.place(), &record);
        let Record::Call(call) = &record else {
            return None;
        };
        let open = self.drift.sessions.get(call.session);
        let mut story = Story {
            standing: Acceptance::NotEvaluated,
            approval: None,
            rejection: None,
            exceptions: Vec::new(),
            protection: open.map(|open| Arc::clone(&open.protection)),
        };
        if !self.report.form.shows_drift() {
            return Some(story);
        }
        story.standing = Acceptance::UnknownCode;
        if let Some(open) = open {
            let at_the_end = &self.report.servers;
            let beforehand = self.drift.approval_of(&open.name, &call.server);
            story.standing = at_the_end.acceptance(&open.name, &call.server, beforehand.is_some());
            story.approval =
                beforehand.or_else(|| at_the_end.approval_of(&open.name, &call.server));
            story.rejection = at_the_end.releases.rejection_of(&call.server).cloned();
            story.exceptions = self.drift.grounds(call.session, Some(call));
        }
        Some(story)
    }
}
