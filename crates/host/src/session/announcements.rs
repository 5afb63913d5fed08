//! What a session tells the host unasked.

use super::{Session, open::Open};

impl Session {
    /// The `list_changed` notifications to send the host, because something that was hidden from it
    /// has been approved since. Each is recorded already, and is returned once.
    ///
    /// Call it a few times a second while you can reach the host, in turn with passing on the
    /// server's messages, so that a notification overtakes none of those. `scope` is 0 unless you
    /// give messages a [scope](crate::Message::scope), and then that of the host's `initialize` or
    /// `subscriptions/listen`.
    ///
    /// It returns only what the host's revision of MCP allows. It waits for the log only while
    /// something is hidden; if the log fails, a later call tries again.
    ///
    /// ```
    /// fn tick(session: &mcp_receipt_host::Session, to_host: impl Fn(&[u8])) {
    ///     for notification in session.announcements(0) {
    ///         to_host(&notification);
    ///     }
    /// }
    /// ```
    #[must_use]
    pub fn announcements(&self, scope: u64) -> Vec<Vec<u8>> {
        if !self.shared.setup.options.block {
            return Vec::new();
        }
        self.shared
            .with_open(|open| open.announce(scope))
            .unwrap_or_default()
    }

    /// Whether something is hidden that an approval would bring. While nothing is,
    /// [`announcements`](Self::announcements) has none before the session's next message.
    #[must_use]
    pub fn may_announce(&self, scope: u64) -> bool {
        let would_announce = |open: &mut Open| open.recorder.would_announce(scope);
        self.shared.setup.options.block && self.shared.with_open(would_announce) == Some(true)
    }
}

impl Open {
    fn announce(&mut self, scope: u64) -> Vec<Vec<u8>> {
        let recorder = &mut self.recorder;
        if !recorder.would_announce(scope) {
            return Vec::new();
        }
        let written = self.seat.write(recorder, |commit, recorder| {
            let size = commit.page.next_seq();
            let step = commit.look(|view| recorder.announce(scope, size, view));
            commit.add(step.entries, &step.payloads)?;
            Ok(step.payloads)
        });
        let Ok(notifications) = written else {
            return Vec::new();
        };
        recorder.announced(scope);
        notifications
            .into_iter()
            .map(|payload| payload.bytes.into_owned())
            .collect()
    }
}
