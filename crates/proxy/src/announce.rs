//! Passes on what a session tells the host unasked.

use std::{sync::Weak, thread, time::Duration};

use mcp_receipt_host::Session;

use crate::outlet::Outlet;

/// Between two looks for an approval, which another process writes.
pub(crate) const PAUSE: Duration = Duration::from_millis(250);
/// Between two looks for the end of a quiet session.
const QUIET_PAUSE: Duration = Duration::from_secs(60);

/// Runs until the session or the host has gone.
pub(crate) fn announce(session: &Weak<Session>, host: &Outlet) {
    let mut may_announce = false;
    while !host.is_closed() {
        if !may_announce {
            host.await_line(QUIET_PAUSE);
        }
        thread::sleep(PAUSE);
        let Some(session) = session.upgrade() else {
            return;
        };
        let _turn = host.take_turn();
        for notification in session.announcements(0) {
            host.send_message(notification);
        }
        may_announce = session.may_announce(0);
    }
}
