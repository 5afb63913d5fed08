//! The life of a session: start the server, carry messages, and wind down.

use std::{
    io::{self, Read, Write},
    process::ExitStatus,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use mcp_receipt_host::{Session, Side};

use crate::{
    Error,
    patient::Patient,
    pump::{Outlet, Stop, pump},
    say,
    system::{self, Server},
};

/// How long a server gets to exit by itself once its input is closed.
const IDLE_GRACE: Duration = Duration::from_secs(5);
/// The same while it owes responses. Each response starts this anew.
const BUSY_GRACE: Duration = Duration::from_secs(10);
/// How long it gets after a signal to stop.
const SIGNAL_GRACE: Duration = Duration::from_secs(3);

/// How long the end of a session waits for the log.
pub(crate) const CLOSE_LIMIT: Duration = Duration::from_secs(15);

const TICK: Duration = Duration::from_millis(200);
const QUEUED_REPLIES: usize = 1024;

pub(crate) enum Event {
    Stopped(Side, Stop),
    /// The server was sent a signal that asks it to end.
    #[cfg_attr(windows, expect(dead_code))]
    Interrupted,
    Exited(io::Result<ExitStatus>),
}

/// Starts the session's server and relays its messages until it has exited, leaving none of its processes.
/// Returns its exit status, with the session closed.
pub fn run(session: Session) -> Result<ExitStatus, Error> {
    serve(
        session,
        (Patient(io::stdin()), Patient(io::stdout())),
        system::host_hung_up,
    )
}

/// As [`run`], for a host that writes to `input` and reads from `output`.
pub fn run_for(
    session: Session,
    input: impl Read + Send + 'static,
    output: impl Write + Send + 'static,
) -> Result<ExitStatus, Error> {
    serve(session, (input, output), || false)
}

fn serve(
    session: Session,
    host: (impl Read + Send + 'static, impl Write + Send + 'static),
    has_hung_up: fn() -> bool,
) -> Result<ExitStatus, Error> {
    let session = Arc::new(session);
    let ended = relay(&session, host, has_hung_up);
    let reason = match &ended {
        Ok(status) => format!("the server ended with {status}"),
        Err(error) => error.to_string(),
    };
    close(session, reason)?;
    ended
}

pub(crate) fn close(session: Arc<Session>, reason: String) -> io::Result<()> {
    // In a thread, since a suspended process may hold the log's lock, and we must still end.
    let (closing, closed) = mpsc::channel();
    spawn(move || _ = closing.send(session.close(&reason).map_err(|error| error.to_string())))?;
    if let Err(error) = closed
        .recv_timeout(CLOSE_LIMIT)
        .unwrap_or_else(|_| Err("the log stays locked".to_owned()))
    {
        say(&format!(
            "mcp-receipt: couldn't record the end of the session: {error}"
        ));
    }
    Ok(())
}

fn relay(
    session: &Arc<Session>,
    host: (impl Read + Send + 'static, impl Write + Send + 'static),
    has_hung_up: fn() -> bool,
) -> Result<ExitStatus, Error> {
    let (events, inbox) = mpsc::channel();
    let (server, input, output) = Server::start(session.command()?, events.clone())?;
    let (to_host, to_server) = carry(session, host, (output, input), events)?;
    let supervisor = Supervisor {
        server,
        session,
        to_host,
        to_server,
        has_hung_up,
    };
    let ended = supervisor.watch(&inbox);
    supervisor.to_host.try_close();
    ended
}

/// Starts the threads that carry each side's lines, and returns the host's outlet and the server's.
pub(crate) fn carry(
    session: &Arc<Session>,
    (from_host, to_host): (impl Read + Send + 'static, impl Write + Send + 'static),
    (output, input): (impl Read + Send + 'static, impl Write + Send + 'static),
    events: mpsc::Sender<Event>,
) -> io::Result<(Arc<Outlet>, Arc<Outlet>)> {
    let (to_host, to_server) = (Arc::new(Outlet::new(to_host)), Arc::new(Outlet::new(input)));

    // A server that is blocked on its output reads no input, so its reader must not write to it.
    let (replies, queued) = mpsc::sync_channel(QUEUED_REPLIES);
    let outlet = Arc::clone(&to_server);
    spawn(move || {
        queued
            .into_iter()
            .for_each(|reply| outlet.send_message(reply))
    })?;

    let (recorded, outlet, done) = (Arc::clone(session), Arc::clone(&to_host), events.clone());
    spawn(move || {
        let stop = pump(Side::Server, output, &recorded, &outlet, |reply| {
            _ = replies.try_send(reply)
        });
        let _ = done.send(Event::Stopped(Side::Server, stop));
    })?;

    let (recorded, outlet, back) = (
        Arc::clone(session),
        Arc::clone(&to_server),
        Arc::clone(&to_host),
    );
    spawn(move || {
        let stop = pump(Side::Host, from_host, &recorded, &outlet, |reply| {
            back.send_message(reply)
        });
        let _ = events.send(Event::Stopped(Side::Host, stop));
    })?;

    Ok((to_host, to_server))
}

pub(crate) fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().spawn(work).map(drop)
}

struct Supervisor<'a> {
    server: Server,
    session: &'a Session,
    to_host: Arc<Outlet>,
    to_server: Arc<Outlet>,
    has_hung_up: fn() -> bool,
}

impl Supervisor<'_> {
    fn watch(&self, inbox: &mpsc::Receiver<Event>) -> Result<ExitStatus, Error> {
        let (mut status, mut failure) = (None, None);
        let (mut input_ended, mut drained, mut interrupted) = (false, false, false);
        // When the server last had a reason to go on, with the calls that it owed then.
        let mut progress = (Instant::now(), 0);
        let mut signalled: Option<Instant> = None;
        loop {
            match inbox.recv_timeout(TICK) {
                Ok(Event::Exited(exit)) => status = Some(exit?),
                Ok(Event::Interrupted) => {
                    interrupted = true;
                    signalled.get_or_insert_with(Instant::now);
                }
                Ok(Event::Stopped(side, stop)) => {
                    input_ended = true;
                    drained |= side == Side::Server;
                    if let Stop::TooLong = stop {
                        failure = Some(Error::too_long(side));
                    }
                }
                Err(_) => {}
            }
            let overdue = signalled.is_some_and(|since| since.elapsed() > SIGNAL_GRACE);
            // The last responses wait for a slow host or log, unless that host has asked us to stop.
            let abandoned = overdue && (interrupted || !self.to_host.is_busy());
            if let Some(status) = status.filter(|_| drained || abandoned) {
                return failure.map_or(Ok(status), Err);
            }
            if input_ended || self.to_host.is_closed() {
                self.to_server.try_close();
            }

            let winding_down = input_ended || self.to_server.is_closed() || (self.has_hung_up)();
            let owed = if winding_down {
                self.session.in_flight()
            } else {
                0
            };
            if !winding_down || owed != progress.1 || (owed > 0 && self.to_host.is_busy()) {
                progress = (Instant::now(), owed);
            }
            let grace = if owed > 0 && !drained {
                BUSY_GRACE
            } else {
                IDLE_GRACE
            };
            if signalled.is_none()
                && (status.is_some() || failure.is_some() || progress.0.elapsed() > grace)
            {
                signalled = Some(Instant::now());
                self.server.terminate();
            } else if overdue {
                self.server.kill();
            }
        }
    }
}
