//! Carries lines one way, through the session.

use std::io::{self, Read};

use mcp_receipt_host::{Action, Forward, Message, Session, Side};
use mcp_receipt_recorder::Packet;

use crate::{
    blocking_io::BlockingIo,
    event::Stop,
    lines::{Arrival, Line, Lines},
    outlet::Outlet,
    say,
};

/// A stray line may be half of a huge message.
const MAX_STRAY_BYTES: usize = 16 << 10;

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
        receiver.mark_idle();
        let arrived = match lines.next() {
            Arrival::Lines(arrived) => arrived,
            Arrival::TooLong => return Stop::TooLong,
            Arrival::End => return Stop::End,
        };
        receiver.mark_busy();
        let _turn = receiver.take_turn();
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
    let mut lines = Lines::new(BlockingIo(io::stdin()));
    let host = Outlet::new(BlockingIo(io::stdout()));
    while let Arrival::Lines(arrived) = lines.next() {
        for line in arrived {
            if let Some(reply) = decide(line.message).reply {
                host.send_message(reply);
            }
        }
    }
}

/// Waits until the host has sent something, and takes none of it. False if stdin has ended.
pub fn wait_for_host() -> bool {
    BlockingIo(io::stdin()).wait_for_input().unwrap_or(false)
}

/// Refuses the host's next message for `reason`, and leaves all that follows for whoever reads stdin next.
pub fn refuse_one(reason: &str) {
    // Standard input has a buffer of its own, so a byte at a time costs no system call each.
    let mut lines = Lines::unbuffered(BlockingIo(io::stdin()));
    let Arrival::Lines(arrived) = lines.next() else {
        return;
    };
    for line in arrived {
        if let Some(reply) =
            Action::refusing(&Packet::parse(Side::Host, line.message), reason).reply
        {
            Outlet::new(BlockingIo(io::stdout())).send_message(reply);
        }
    }
}
