//! Passes on what a session tells the host unasked.

use std::{sync::Weak, thread, time::Duration};

use mcp_receipt_host::Session;

use crate::outlet::Outlet;

/// Between two looks for an approval, which another process writes.
pub(crate) const PAUSE: Duration = Duration::from_millis(250);

/// Runs until the session or the host has gone.
pub(crate) fn announce(session: &Weak<Session>, host: &Outlet) {
    while !host.is_closed() {
        thread::sleep(PAUSE);
        let Some(session) = session.upgrade() else {
            return;
        };
        let _turn = host.take_turn();
        for notification in session.announcements(0) {
            host.send_message(notification);
        }
    }
}
