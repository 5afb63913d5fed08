//! Writes whole lines to one side.

use std::{
    io::Write,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use parking_lot::{Condvar, Mutex, MutexGuard};

/// One side's input, which several threads write whole lines to.
pub(crate) struct Outlet {
    sink: Mutex<Option<Box<dyn Write + Send>>>,
    closed: AtomicBool,
    /// Lines that have been read are on their way here.
    busy: AtomicBool,
    turn: Mutex<()>,
    /// A line has gone out since that was last asked.
    has_sent: Mutex<bool>,
    sent: Condvar,
}

impl Outlet {
    pub(crate) fn new(sink: impl Write + Send + 'static) -> Self {
        Self {
            sink: Mutex::new(Some(Box::new(sink))),
            closed: false.into(),
            busy: false.into(),
            turn: Mutex::default(),
            has_sent: Mutex::default(),
            sent: Condvar::new(),
        }
    }

    /// Held from recording a message to sending it, so that an announcement overtakes nothing,
    /// such as the acknowledgment of its subscription.
    pub(crate) fn take_turn(&self) -> MutexGuard<'_, ()> {
        self.turn.lock()
    }

    /// A failure closes the outlet.
    pub(crate) fn send(&self, framed: &[u8]) {
        let mut sink = self.sink.lock();
        if sink
            .as_mut()
            .is_none_or(|sink| sink.write_all(framed).and_then(|()| sink.flush()).is_err())
        {
            self.closed.store(true, Ordering::Release);
        }
        *self.has_sent.lock() = true;
        self.sent.notify_one();
    }

    /// Waits until a line has gone out since the last call, but no longer than `limit`.
    pub(crate) fn await_line(&self, limit: Duration) {
        let mut has_sent = self.has_sent.lock();
        self.sent
            .wait_while_for(&mut has_sent, |has_sent| !*has_sent, limit);
        *has_sent = false;
    }

    pub(crate) fn send_message(&self, mut message: Vec<u8>) {
        message.push(b'\n');
        self.send(&message);
    }

    /// Does nothing while a write is under way, since that may never end.
    pub(crate) fn try_close(&self) {
        if let Some(mut sink) = self.sink.try_lock() {
            *sink = None;
            self.closed.store(true, Ordering::Release);
        }
    }

    pub(crate) fn close(&self) {
        *self.sink.lock() = None;
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Acquire)
    }

    pub(crate) fn mark_busy(&self) {
        self.busy.store(true, Ordering::Release);
    }

    pub(crate) fn mark_idle(&self) {
        self.busy.store(false, Ordering::Release);
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.busy.load(Ordering::Acquire)
    }
}
