//! A server that is a thread of this process.

use std::{
    io::{self, PipeReader, PipeWriter},
    sync::{Arc, mpsc},
};

use mcp_receipt_host::{Session, Side};

use crate::{
    Error,
    blocking_io::BlockingIo,
    event::{Event, Stop},
    spawn,
    supervise::{carry, close},
    system,
};

/// Relays between stdio and `serve`, which reads the host's lines and writes its own, until that
/// has returned or a signal asks to stop. The session is then closed.
pub fn run_inside(
    session: Session,
    serve: impl FnOnce(Arc<Session>, PipeReader, PipeWriter) -> Result<(), String> + Send + 'static,
) -> Result<(), Error> {
    let session = Arc::new(session);
    let (events, inbox) = mpsc::channel();
    let (ending, end) = mpsc::channel();
    let (from_host, input) = io::pipe()?;
    let (output, to_host) = io::pipe()?;
    let own = Arc::clone(&session);
    spawn(move || _ = ending.send(serve(own, from_host, to_host)))?;
    system::report_interrupts(events.clone())?;
    let (_, to_server) = carry(
        &session,
        (BlockingIo(io::stdin()), BlockingIo(io::stdout())),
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
    let reason = match &ended {
        Ok(()) => "the host has left".to_owned(),
        Err(error) => error.to_string(),
    };
    close(session, reason)?;
    ended
}
