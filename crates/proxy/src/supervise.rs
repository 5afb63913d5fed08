//! The life of a session: start the server, carry messages, and wind down.

use std::{
    io::{self, Read, Write},
    process::{ExitStatus, Stdio},
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use mcp_receipt_host::{Session, Side};

use crate::{
    Error,
    announce::announce,
    blocking_io::BlockingIo,
    detached::Detached,
    event::{Event, Stop},
    outlet::Outlet,
    pump::pump,
    say, spawn,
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

/// Between two looks while the session winds down, and while it runs.
const TICK: Duration = Duration::from_millis(200);
const IDLE_TICK: Duration = Duration::from_secs(2);
const QUEUED_REPLIES: usize = 1024;

/// Starts the session's server and relays its messages until it has exited, leaving none of its processes.
/// Returns its exit status, with the session closed.
pub fn run(session: Session) -> Result<ExitStatus, Error> {
    serve_stdio(session, Detached::Killed)
}

/// As [`run`], but spares the processes that have left the server's process group.
pub fn run_keeping_detached(session: Session) -> Result<ExitStatus, Error> {
    serve_stdio(session, Detached::Kept)
}

/// As [`run`], for a host that writes to `input` and reads from `output`.
/// The server's standard error goes to `errors`.
pub fn run_for(
    session: Session,
    input: impl Read + Send + 'static,
    output: impl Write + Send + 'static,
    errors: Stdio,
) -> Result<ExitStatus, Error> {
    serve(session, (input, output), || false, Detached::Killed, errors)
}

fn serve_stdio(session: Session, detached: Detached) -> Result<ExitStatus, Error> {
    let host = (BlockingIo(io::stdin()), BlockingIo(io::stdout()));
    serve(
        session,
        host,
        system::host_hung_up,
        detached,
        Stdio::inherit(),
    )
}

fn serve(
    session: Session,
    host: (impl Read + Send + 'static, impl Write + Send + 'static),
    has_hung_up: fn() -> bool,
    detached: Detached,
    errors: Stdio,
) -> Result<ExitStatus, Error> {
    let session = Arc::new(session);
    let ended = relay(&session, host, has_hung_up, detached, errors);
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
    spawn(move || _ = closing.send(session.close(&reason).map_err(Box::new)))?;
    let why = match closed.recv_timeout(CLOSE_LIMIT) {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "the log stays locked".to_owned(),
    };
    say(&format!(
        "mcp-receipt: couldn't record the end of the session: {why}"
    ));
    Ok(())
}

fn relay(
    session: &Arc<Session>,
    host: (impl Read + Send + 'static, impl Write + Send + 'static),
    has_hung_up: fn() -> bool,
    detached: Detached,
    errors: Stdio,
) -> Result<ExitStatus, Error> {
    let (events, inbox) = mpsc::channel();
    let (server, input, output) =
        Server::start(session.command()?, detached, errors, events.clone())?;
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
    let to_host = Arc::new(Outlet::new(to_host));
    let to_server = Arc::new(Outlet::new(input));

    // A server that is blocked on its output reads no input, so its reader must not write to it.
    let (replies, queued) = mpsc::sync_channel(QUEUED_REPLIES);
    let outlet = Arc::clone(&to_server);
    spawn(move || {
        for reply in queued {
            outlet.send_message(reply);
        }
    })?;

    let recorded = Arc::clone(session);
    let outlet = Arc::clone(&to_host);
    let done = events.clone();
    spawn(move || {
        let stop = pump(Side::Server, output, &recorded, &outlet, |reply| {
            _ = replies.try_send(reply)
        });
        let _ = done.send(Event::Stopped(Side::Server, stop));
    })?;

    let recorded = Arc::clone(session);
    let outlet = Arc::clone(&to_server);
    let back = Arc::clone(&to_host);
    spawn(move || {
        let stop = pump(Side::Host, from_host, &recorded, &outlet, |reply| {
            back.send_message(reply)
        });
        let _ = events.send(Event::Stopped(Side::Host, stop));
    })?;

    let announcing = Arc::downgrade(session);
    let outlet = Arc::clone(&to_host);
    spawn(move || announce(&announcing, &outlet))?;

    Ok((to_host, to_server))
}

struct Supervisor<'a> {
    server: Server,
    session: &'a Session,
    to_host: Arc<Outlet>,
    to_server: Arc<Outlet>,
    has_hung_up: fn() -> bool,
}

/// How far the end of a session has come.
#[derive(Default)]
struct Shutdown {
    status: Option<ExitStatus>,
    failure: Option<Error>,
    input_ended: bool,
    /// The server's output has been read to its end.
    drained: bool,
    interrupted: bool,
    signalled: Option<Instant>,
}

/// When the server last had a reason to go on, with the calls that it owed then.
struct Progress {
    at: Instant,
    owed: usize,
}

impl Supervisor<'_> {
    fn watch(&self, inbox: &mpsc::Receiver<Event>) -> Result<ExitStatus, Error> {
        let mut shutdown = Shutdown::default();
        // None until the session winds down.
        let mut progress = None;
        loop {
            let is_ending = progress.is_some() || shutdown.signalled.is_some();
            if let Ok(event) = inbox.recv_timeout(if is_ending { TICK } else { IDLE_TICK }) {
                shutdown.apply(event)?;
            }
            let overdue = shutdown
                .signalled
                .is_some_and(|since| since.elapsed() > SIGNAL_GRACE);
            // The last responses wait for a slow host or log, unless that host has asked us to stop.
            let abandoned = overdue && (shutdown.interrupted || !self.to_host.is_busy());
            if let Some(status) = shutdown.status
                && (shutdown.drained || abandoned)
            {
                return shutdown.failure.map_or(Ok(status), Err);
            }
            if shutdown.input_ended || self.to_host.is_closed() {
                self.to_server.try_close();
            }

            self.update_progress(&shutdown, &mut progress);
            if shutdown.is_time_to_signal(progress.as_ref()) {
                shutdown.signalled = Some(Instant::now());
                self.server.terminate();
            } else if overdue {
                self.server.kill();
            }
        }
    }

    fn update_progress(&self, shutdown: &Shutdown, progress: &mut Option<Progress>) {
        let winding_down =
            shutdown.input_ended || self.to_server.is_closed() || (self.has_hung_up)();
        if !winding_down {
            return;
        }
        let owed = self.session.in_flight();
        let has_moved = progress.as_ref().is_none_or(|last| owed != last.owed);
        if has_moved || (owed > 0 && self.to_host.is_busy()) {
            *progress = Some(Progress {
                at: Instant::now(),
                owed,
            });
        }
    }
}

impl Shutdown {
    fn apply(&mut self, event: Event) -> io::Result<()> {
        match event {
            Event::Exited(exit) => self.status = Some(exit?),
            Event::Interrupted => {
                self.interrupted = true;
                self.signalled.get_or_insert_with(Instant::now);
            }
            Event::Stopped(side, stop) => {
                self.input_ended = true;
                self.drained |= side == Side::Server;
                if let Stop::TooLong = stop {
                    self.failure = Some(Error::too_long(side));
                }
            }
        }
        Ok(())
    }

    fn is_time_to_signal(&self, progress: Option<&Progress>) -> bool {
        let is_overdue = progress.is_some_and(|progress| {
            let is_busy = progress.owed > 0 && !self.drained;
            progress.at.elapsed() > if is_busy { BUSY_GRACE } else { IDLE_GRACE }
        });
        self.signalled.is_none() && (self.status.is_some() || self.failure.is_some() || is_overdue)
    }
}
