//! A server that is a thread of this process.

use std::{
    io::{self, PipeReader, PipeWriter},
    sync::{Arc, mpsc},
};

use mcp_receipt_host::{Session, Side};

use crate::{
    Error,
    patient::Patient,
    pump::Stop,
    supervise::{Event, carry, close, spawn},
    system,
};

/// Relays between stdio and `serve`, which reads the host's lines and writes its own, until that
/// has returned or a signal asks to stop. The session is then closed.
pub fn run_inside(
    session: Session,
    serve: impl FnOnce(Arc<Session>, PipeReader, PipeWriter) -> Result<(), String> + Send + 'static,
) -> Result<(), Error> {
    let (session, (events, inbox), (ending, end)) =
        (Arc::new(session), mpsc::channel(), mpsc::channel());
    let ((from_host, input), (output, to_host), own) =
        (io::pipe()?, io::pipe()?, Arc::clone(&session));
    spawn(move || _ = ending.send(serve(own, from_host, to_host)))?;
    system::report_interrupts(events.clone())?;
    let (_, to_server) = carry(
        &session,
        (Patient(io::stdin()), Patient(io::stdout())),
        (output, input),
        events,
    )?;
    let ended = loop {
        match inbox.recv() {
            Ok(Event::Stopped(Side::Host, Stop::End)) => to_server.close(),
            Ok(Event::Stopped(Side::Server, Stop::End)) => {
                break end
                    .recv()
                    .unwrap_or(Err("its thread failed".to_owned()))
                    .map_err(|why| io::Error::other(why).into());
            }
            Ok(Event::Stopped(side, Stop::TooLong)) => break Err(Error::too_long(side)),
            _ => break Ok(()),
        }
    };
    close(
        session,
        ended
            .as_ref()
            .map_or_else(ToString::to_string, |()| "the host has left".to_owned()),
    )?;
    ended
}
