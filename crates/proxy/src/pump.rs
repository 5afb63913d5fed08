//! Carries lines one way, through the session.

use std::{
    io::{self, Read, Write},
    sync::atomic::{AtomicBool, Ordering},
};

use mcp_receipt_host::{Action, Forward, Message, Session, Side};
use mcp_receipt_recorder::Packet;
use parking_lot::Mutex;

use crate::{
    lines::{Arrival, Line, Lines},
    patient::Patient,
    say,
};

/// A stray line may be half of a huge message.
const MAX_STRAY_BYTES: usize = 16 << 10;

/// One side's input, which several threads write whole lines to.
pub(crate) struct Outlet {
    sink: Mutex<Option<Box<dyn Write + Send>>>,
    closed: AtomicBool,
    /// Lines that have been read are on their way here.
    busy: AtomicBool,
}

impl Outlet {
    pub(crate) fn new(sink: impl Write + Send + 'static) -> Self {
        Self {
            sink: Mutex::new(Some(Box::new(sink))),
            closed: false.into(),
            busy: false.into(),
        }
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

    pub(crate) fn is_busy(&self) -> bool {
        self.busy.load(Ordering::Acquire)
    }
}

pub(crate) enum Stop {
    End,
    TooLong,
}

/// Runs until `source` ends.
pub(crate) fn pump(
    from: Side,
    source: impl Read,
    session: &Session,
    receiver: &Outlet,
    reply: impl Fn(Vec<u8>),
) -> Stop {
    let mut lines = Lines::new(source);
    let mut last_complaint = None;
    loop {
        receiver.busy.store(false, Ordering::Release);
        let arrived = match lines.next() {
            Arrival::Lines(arrived) => arrived,
            Arrival::TooLong => return Stop::TooLong,
            Arrival::End => return Stop::End,
        };
        receiver.busy.store(true, Ordering::Release);
        let messages = Vec::from_iter(arrived.iter().map(|line| Message::from(line.message)));
        let ask = |request| {
            receiver.send_message(request);
            !receiver.is_closed()
        };
        session.relay(from, &messages, ask, |index, action| {
            if let Some(complaint) = action
                .complaint
                .filter(|new| Some(new) != last_complaint.as_ref())
            {
                say(&format!("mcp-receipt: {complaint}"));
                last_complaint = Some(complaint);
            }
            forward(&arrived[index], action.forward, receiver);
            if let Some(message) = action.reply {
                reply(message);
            }
        });
        if from == Side::Host {
            session.ask_ahead(ask);
        }
    }
}

fn forward(line: &Line<'_>, forward: Forward, receiver: &Outlet) {
    match forward {
        Forward::Unchanged => receiver.send(line.framed),
        Forward::Replaced(message) => receiver.send_message(message),
        Forward::Nothing => {}
        Forward::Stray => say(&String::from_utf8_lossy(
            &line.message[..line.message.len().min(MAX_STRAY_BYTES)],
        )),
    }
}

/// Sends the host the reply that `decide` has for each of its messages, until stdin ends.
///
/// Hosts show their users errors, but bury stderr and exit codes.
pub fn answer_without_server(decide: impl Fn(&[u8]) -> Action) {
    let (mut lines, host) = (
        Lines::new(Patient(io::stdin())),
        Outlet::new(Patient(io::stdout())),
    );
    while let Arrival::Lines(arrived) = lines.next() {
        arrived
            .iter()
            .filter_map(|line| decide(line.message).reply)
            .for_each(|reply| host.send_message(reply));
    }
}

/// Waits until the host has sent something, and takes none of it. False if stdin has ended.
pub fn wait_for_host() -> bool {
    Patient(io::stdin()).wait_for_input().unwrap_or(false)
}

/// Refuses the host's next message for `reason`, and leaves all that follows for whoever reads stdin next.
pub fn refuse_one(reason: &str) {
    // Standard input has a buffer of its own, so a byte at a time costs no system call each.
    let mut lines = Lines::unbuffered(Patient(io::stdin()));
    let Arrival::Lines(arrived) = lines.next() else {
        return;
    };
    for line in arrived {
        if let Some(reply) =
            Action::refusing(&Packet::parse(Side::Host, line.message), reason).reply
        {
            Outlet::new(Patient(io::stdout())).send_message(reply);
        }
    }
}
