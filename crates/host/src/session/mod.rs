//! One run of a server: one state, open or closed, behind one lock.
//!
//! A message is parsed outside that lock. Under it, [`Open::record`] has the recorder decide and
//! writes the entries. The sync comes after, outside again, so that calls can share one.

mod announcements;
mod attempts;
mod barring;
mod begin;
mod commit;
mod endpoint;
mod message;
mod open;
mod options;
mod reach;
mod refusals;
mod remote;
mod sandbox;
mod seat;
mod settings;
mod watch;

use std::{
    process::Command,
    sync::{
        Arc, Weak,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use mcp_receipt_core::{body::Side, drift::Finding};
use mcp_receipt_recorder::{Action, Inquiry, Packet, Recorder, Turn};
pub use message::{Message, Progress};
use open::{Open, Setup};
pub use options::{DriftListener, GrantSource, Sandbox, Server, SessionOptions};
use parking_lot::{Condvar, Mutex};
pub(crate) use refusals::term_to_allow;
pub(crate) use settings::is_implied;

use crate::{Error, Log};

const CLOSED: &str = "the session has ended";

/// How long a server gets to answer a listing of our own.
const INQUIRY_LIMIT: Duration = Duration::from_secs(10);
/// Files that are being replaced are given this long to come to rest, this many times.
const SETTLE_PAUSE: Duration = Duration::from_millis(300);
const SETTLE_TRIES: u32 = 20;

/// One run of a server. Threads may share it; dropping it closes it.
pub struct Session {
    shared: Arc<Shared>,
    obstacle: Option<String>,
    /// The thread that watches the files ends when this is dropped.
    _watching: mpsc::Sender<()>,
}

/// What the watching thread and the sandbox reach too.
struct Shared {
    setup: Arc<Setup>,
    state: Mutex<State>,
    /// Wakes whoever waits for the answer to a listing of our own.
    server_spoke: Condvar,
}

enum State {
    Open(Box<Open>),
    Closed,
}

impl Log {
    /// Records the start of a run of `server`. Start it with [`Session::command`].
    pub fn session(
        &self,
        server: impl Into<Server>,
        options: SessionOptions,
    ) -> Result<Session, Error> {
        let (open, obstacle) = begin::begin(self, server.into(), options)?;
        let has_files = open.watch.is_some();
        let shared = Arc::new(Shared {
            setup: Arc::clone(&open.setup),
            state: Mutex::new(State::Open(Box::new(open))),
            server_spoke: Condvar::new(),
        });
        // This tells the listener why a blocked server is blocked.
        shared.with_open(|_| ());

        let (watching, ended) = mpsc::channel();
        let watched = Arc::downgrade(&shared);
        let session = Session {
            shared,
            obstacle,
            _watching: watching,
        };
        if has_files {
            let watcher = thread::Builder::new().name("receipt-watch".into());
            watcher
                .spawn(move || watch_between_calls(&watched, &ended))
                .map_err(Error::no_thread)?;
        }
        Ok(session)
    }
}

impl Session {
    /// Why the server must not start, if it mustn't: its code awaits approval, or the grant can't
    /// be used. Every request is then refused, and receipted.
    pub fn obstacle(&self) -> Option<&str> {
        self.obstacle.as_deref()
    }

    /// The command that starts the code which this session's receipts name.
    pub fn command(&self) -> Result<Command, Error> {
        let command = |open: &mut Open| {
            let identity = &mut open.watch.as_mut()?.identity;
            let command = identity.command(&open.setup.log.home().bytecode_cache());
            let kept = &mut open.temporary_folders;
            Some(
                command
                    .map_err(Error::from)
                    .and_then(|command| self.shared.enclose(command, identity, kept)),
            )
        };
        self.shared.with_open(command).flatten().unwrap_or_else(|| {
            let none =
                "there is no command: the session has ended, or its server is not a local one";
            Err(Error::Request(self.obstacle().unwrap_or(none).to_owned()))
        })
    }

    /// Records one JSON-RPC message or batch, without its framing, and says what to do with it.
    ///
    /// It blocks until a request's receipt is durable. If the log fails, the action refuses the
    /// message and tells the peers why. A tool that the session has not listed is refused if drift
    /// is blocked or a grant bounds its arguments; [`relay`](Self::relay) asks the server instead.
    pub fn record<'a>(&self, from: Side, message: impl Into<Message<'a>>) -> Action {
        let packet = self.shared.parse(from, message.into());
        self.shared.record(from, &[packet]).swap_remove(0)
    }

    /// Records messages that arrived together, and so can share a sync. `act` gets each one's index
    /// and action, in order.
    ///
    /// The session may need a list from the server first: to see it whole at first sight, to block
    /// drift, or to check a grant's bounds. `ask` must then send that request to the server, and
    /// return whether it did. The session waits up to 10 s for each page, while another thread records the
    /// server's messages.
    ///
    /// ```
    /// use mcp_receipt_host::{Forward, Session, Side};
    ///
    /// fn carry(session: &Session, line: &[u8], to_server: impl Fn(&[u8]) -> bool, to_host: impl Fn(&[u8])) {
    ///     session.relay(Side::Host, &[line.into()], |request| to_server(&request), |_, action| {
    ///         match action.forward {
    ///             Forward::Unchanged => _ = to_server(line),
    ///             Forward::Replaced(other) => _ = to_server(&other),
    ///             Forward::Nothing | Forward::Stray => {}
    ///         }
    ///         if let Some(reply) = action.reply {
    ///             to_host(&reply);
    ///         }
    ///     });
    /// }
    /// ```
    pub fn relay(
        &self,
        from: Side,
        messages: &[Message<'_>],
        mut ask: impl FnMut(Vec<u8>) -> bool,
        mut act: impl FnMut(usize, Action),
    ) {
        let packets = Vec::from_iter(
            messages
                .iter()
                .map(|message| self.shared.parse(from, *message)),
        );
        let mut done = 0;
        while let Some(next) = packets.get(done) {
            if from == Side::Host {
                self.ask_until_known(Some(next), &mut ask);
            }
            for action in self.shared.record(from, &packets[done..]) {
                act(done, action);
                done += 1;
            }
        }
    }

    /// Reads the server's lists at first sight as soon as the host has greeted it, through `ask` as
    /// in [`relay`](Self::relay). Call it once the host's messages have gone on. Without it, that
    /// waits for the host's first request.
    pub fn ask_ahead(&self, mut ask: impl FnMut(Vec<u8>) -> bool) {
        self.ask_until_known(None, &mut ask);
    }

    /// One round of [`relay`](Self::relay), for a caller who would rather run that loop itself.
    ///
    /// ```
    /// use mcp_receipt_host::{Action, Progress, Session, Side};
    ///
    /// fn admit(session: &Session, message: &[u8], send: impl Fn(&[u8]) -> bool) -> Vec<Action> {
    ///     loop {
    ///         match session.advance(Side::Host, [message.into()]) {
    ///             Progress::Done(actions) => return actions,
    ///             Progress::Ask(request) if send(&request) => {}
    ///             Progress::Ask(_) => session.give_up_asking(),
    ///         }
    ///     }
    /// }
    /// ```
    pub fn advance<'a>(
        &self,
        from: Side,
        messages: impl IntoIterator<Item = Message<'a>>,
    ) -> Progress {
        let packets = Vec::from_iter(
            messages
                .into_iter()
                .map(|message| self.shared.parse(from, message)),
        );
        match packets
            .first()
            .and_then(|next| self.shared.inquire(Some(next)))
        {
            Some(request) => Progress::Ask(request),
            None => Progress::Done(self.shared.record(from, &packets)),
        }
    }

    /// Says that no answer will come to the session's own last request, unless one has.
    pub fn give_up_asking(&self) {
        let give_up = |recorder: &mut Recorder| (recorder.give_up_inquiry(), ());
        self.shared.with_open(|open| open.end_calls(give_up));
        self.shared.server_spoke.notify_all();
    }

    /// How many of the host's requests await a response. If another thread is stuck on the log,
    /// that counts as one.
    pub fn in_flight(&self) -> usize {
        match self.shared.state.try_lock_for(SETTLE_PAUSE).as_deref() {
            Some(State::Open(open)) => open.recorder.in_flight(),
            Some(State::Closed) => 0,
            None => 1,
        }
    }

    /// Gives each open call a `lost` result, and ends with a synced checkpoint.
    /// Later messages are refused without touching the log.
    pub fn close(&self, reason: &str) -> Result<(), Error> {
        let mut state = self.shared.state.lock();
        let State::Open(mut open) = std::mem::replace(&mut *state, State::Closed) else {
            return Ok(());
        };
        self.shared.server_spoke.notify_all();
        open.look_at_files();
        // If the log fails, so does the close.
        let _ = open.record_changed_files();
        open.has_news = true;
        let news = open.take_news();
        let closed = open.close(reason);
        drop(state);
        self.shared.tell(&news);
        closed
    }

    fn ask_until_known(&self, next: Option<&Packet<'_>>, ask: &mut impl FnMut(Vec<u8>) -> bool) {
        while let Some(request) = self.shared.inquire(next) {
            if !ask(request) {
                self.give_up_asking();
            }
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // Whoever wants to hear of a failure calls `close`.
        let _ = self.close("the session was dropped");
    }
}

impl Shared {
    /// Does `work` under the lock, unless the session has ended. Then tells the listener of any drift.
    fn with_open<T>(&self, work: impl FnOnce(&mut Open) -> T) -> Option<T> {
        let mut state = self.state.lock();
        let State::Open(open) = &mut *state else {
            return None;
        };
        let done = work(open);
        let news = open.take_news();
        drop(state);
        self.tell(&news);
        Some(done)
    }

    /// Outside the lock, since a listener may use the session.
    fn tell(&self, news: &[Finding]) {
        if let Some(listener) = &self.setup.options.on_drift {
            for finding in news {
                listener(finding);
            }
        }
    }

    fn parse<'a>(&self, from: Side, message: Message<'a>) -> Packet<'a> {
        if from == Side::Server {
            self.look_for_canaries(message.bytes);
        }
        message.parse(from, self.setup.options.principal.as_deref())
    }

    /// The actions for the first of `packets`, and for those after it that need no list.
    fn record<'a>(&self, from: Side, packets: &'a [Packet<'a>]) -> Vec<Action> {
        let recorded = self.with_open(|open| {
            // The server must have had all before a message by the time that we ask it something.
            let later = packets.iter().skip(1);
            let ready = 1 + later
                .take_while(|packet| !open.recorder.would_inquire(Some(packet)))
                .count();
            open.record(from, &packets[..ready.min(packets.len())])
        });
        let Some(turns) = recorded else {
            return packets
                .iter()
                .map(|packet| Action::refusing(packet, CLOSED))
                .collect();
        };
        self.server_spoke.notify_all();

        let failure = if turns.iter().any(Turn::has_tainted) {
            self.setup.log.checkpoint().err()
        } else if turns.iter().any(Turn::has_opened_a_call) {
            self.setup.log.settle().err()
        } else {
            None
        };
        let action = |(turn, packet): (&Turn<'_>, &Packet<'_>)| match &failure {
            Some(error) if turn.has_opened_a_call() || turn.has_tainted() => {
                self.with_open(|open| open.recorder.withdraw(turn));
                Action::refusing(packet, &error.to_string())
            }
            _ => turn.action(),
        };
        turns.iter().zip(packets).map(action).collect()
    }

    /// The next request of our own, synced, once the last one is answered.
    fn inquire(&self, next: Option<&Packet<'_>>) -> Option<Vec<u8>> {
        let deadline = Instant::now() + INQUIRY_LIMIT;
        let mut state = self.state.lock();
        let request = loop {
            let State::Open(open) = &mut *state else {
                return None;
            };
            match open.inquire(next) {
                Inquiry::Done => return None,
                Inquiry::Send(request) => break request,
                Inquiry::Waiting if Instant::now() > deadline => {
                    open.time_out_inquiry();
                    return None;
                }
                Inquiry::Waiting => _ = self.server_spoke.wait_until(&mut state, deadline),
            }
        };
        drop(state);
        if self.setup.log.settle().is_err() {
            self.with_open(|open| open.recorder.abandon_inquiry());
            return None;
        }
        Some(request)
    }

    /// Records any change of the files, once they have come to rest. Returns how long to pause, or
    /// none when the session has ended.
    fn watch_while_idle(&self) -> Option<Duration> {
        for _ in 0..SETTLE_TRIES {
            if !self.with_open(Open::look_at_files)? {
                break;
            }
            thread::sleep(SETTLE_PAUSE);
        }
        self.with_open(|open| {
            // If the log fails, the next call tries again.
            let _ = open.record_changed_files();
            Some(open.watch.as_ref()?.idle_pause())
        })?
    }
}

fn watch_between_calls(session: &Weak<Shared>, ended: &mpsc::Receiver<()>) {
    let mut pause = SETTLE_PAUSE;
    while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
        match session
            .upgrade()
            .and_then(|session| session.watch_while_idle())
        {
            Some(next) => pause = next,
            None => return,
        }
    }
}
