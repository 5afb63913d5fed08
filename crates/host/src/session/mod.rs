mod begin;
mod message;
mod remote;
mod sandbox;

use std::{
    collections::HashSet,
    path::PathBuf,
    process::Command,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use mcp_receipt_core::{
    Hash, Manifest, Part, PartKind,
    body::{Definition, Side, Update},
    drift::Finding,
};
use mcp_receipt_grant::Policy;
use mcp_receipt_identity::Identity;
use mcp_receipt_ledger::Payloads;
use mcp_receipt_recorder::{Action, Inquiry, Journal, Packet, Recorder, Step, View};
pub use message::{Message, Progress};
use parking_lot::{Condvar, Mutex, MutexGuard};
pub use sandbox::Sandbox;

use crate::{
    Error, Log,
    journal::{Pages, define},
    watch::Watch,
};

const CLOSED: &str = "the session has ended";

/// How long a server gets to answer a listing of our own.
const INQUIRY_LIMIT: Duration = Duration::from_secs(10);
/// Files that are being replaced are given this long to come to rest, this many times.
const SETTLE_PAUSE: Duration = Duration::from_millis(300);
const SETTLE_TRIES: u32 = 20;

/// What a session does beyond recording.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct SessionOptions {
    /// The name by which the server is followed; by default the [`Identity::name`] that its command first had.
    pub name: Option<String>,
    /// Start no changed code, and hide and refuse changed tools, until someone approves.
    pub block: bool,
    /// What this grant doesn't allow is hidden and refused. If it is unreadable, altered, foreign,
    /// expired or revoked, that is the session's [`obstacle`](Session::obstacle).
    pub grant: Option<GrantSource>,
    /// Observe or confine the server that [`Session::command`] starts.
    pub sandbox: Option<Sandbox>,
    /// Keep each message in the home folder, so that it can be shown, disclosed or erased later.
    pub keep_payloads: bool,
    /// Whom the host's requests are made for, unless a [`Message`] names another.
    pub principal: Option<String>,
    /// The session sees messages that were parsed and encoded anew, not the bytes on the wire.
    pub reencoded: bool,
    /// Told once of each unapproved change that the session meets. It must not block for long.
    pub on_drift: Option<DriftListener>,
}

/// The code that a session's receipts name.
#[derive(Debug)]
#[non_exhaustive]
pub enum Server {
    /// It was found and hashed here, and is watched for changes.
    Identified(Box<Identity>),
    /// The host states its digest. The session needs a name.
    Asserted(Hash),
    /// It is remote, at this URL without credentials or a query. The session needs a name.
    Endpoint(String),
    /// It is the WebAssembly module with this SHA-256, which the host runs itself. The session needs a name.
    Module(Hash),
}

impl Server {
    /// The server digest.
    pub fn digest(&self) -> Hash {
        match self {
            Self::Asserted(digest) => *digest,
            other => other
                .code()
                .map(|(manifest, _)| manifest.digest())
                .unwrap_or_default(),
        }
    }

    /// What the digest stands for, and why that is partial.
    fn code(&self) -> Option<(Manifest, Vec<String>)> {
        match self {
            Self::Identified(identity) => Some((identity.manifest().clone(), identity.partial())),
            Self::Asserted(_) => None,
            Self::Endpoint(url) => {
                Some((remote::manifest(url), vec![remote::UNKNOWN_CODE.to_owned()]))
            }
            Self::Module(digest) => {
                let part = Part {
                    name: "module.wasm".to_owned(),
                    version: String::new(),
                    digest: *digest,
                    kind: PartKind::File,
                };
                Some((
                    Manifest {
                        main: part.item(),
                        entry: String::new(),
                        parts: vec![part],
                    },
                    Vec::new(),
                ))
            }
        }
    }
}

impl From<Identity> for Server {
    fn from(identity: Identity) -> Self {
        Self::Identified(Box::new(identity))
    }
}

/// Where a session's grant comes from.
#[derive(Clone)]
#[non_exhaustive]
pub enum GrantSource {
    /// The token itself.
    Text(String),
    /// A file that holds it.
    File(PathBuf),
}

/// See [`SessionOptions::on_drift`].
pub type DriftListener = Arc<dyn Fn(&Finding) + Send + Sync>;

/// One run of a server. Threads may share it; dropping it closes it.
pub struct Session {
    shared: Arc<Shared>,
    obstacle: Option<String>,
    /// The thread that watches the files ends when this is dropped.
    _watching: mpsc::Sender<()>,
}

struct Shared {
    log: Log,
    seq: u64,
    name: String,
    blocks: bool,
    /// For a remote server: its URL, and where redirects have led.
    endpoint: Mutex<Option<Manifest>>,
    doubted: Mutex<Instant>,
    grant: Option<Policy>,
    sandbox: Option<Sandbox>,
    seen: Mutex<sandbox::Seen>,
    payloads: Option<Payloads>,
    principal: Option<String>,
    recorder: Mutex<Option<Recorder>>,
    server_spoke: Condvar,
    /// With the digest that the log has for it.
    watch: Mutex<Option<(Watch, Hash)>>,
    on_drift: Option<DriftListener>,
    /// The findings that were passed on, by their first and last entry.
    announced: Mutex<HashSet<(u64, u64)>>,
}

impl Session {
    pub(crate) fn begin(log: &Log, server: Server, options: SessionOptions) -> Result<Self, Error> {
        let (digest, code) = (server.digest(), server.code());
        let endpoint = code
            .as_ref()
            .map(|(manifest, _)| manifest.clone())
            .filter(Manifest::is_remote);
        let identity = if let Server::Identified(identity) = server {
            Some(*identity)
        } else {
            None
        };
        let (seq, name, rules) = begin::begin(log, (digest, code), identity.as_ref(), &options)?;
        let obstacle = rules
            .barred
            .as_ref()
            .map(|objection| objection.reason().to_owned());
        let store = || log.write(|page| Ok(Payloads::at(log.home().folder(), page.origin())));
        let payloads = options.keep_payloads.then(store).transpose()?;
        let is_blocked = obstacle.is_some();
        let shared = Arc::new(Shared {
            log: log.clone(),
            seq,
            name,
            blocks: options.block,
            endpoint: Mutex::new(endpoint),
            doubted: Mutex::new(Instant::now()),
            grant: rules.grant.as_ref().map(|(policy, _)| policy.clone()),
            sandbox: options.sandbox,
            seen: Mutex::default(),
            payloads,
            principal: options.principal,
            recorder: Mutex::new(Some(Recorder::new(seq, digest, rules))),
            server_spoke: Condvar::new(),
            watch: Mutex::new(
                identity
                    .filter(|_| !is_blocked)
                    .map(|server| (Watch::new(server), digest)),
            ),
            on_drift: options.on_drift,
            announced: Mutex::default(),
        });
        let (watching, ended) = mpsc::channel();
        let session = Self {
            shared: Arc::clone(&shared),
            obstacle,
            _watching: watching,
        };
        if is_blocked {
            shared.announce();
        }
        shared.start_watching(ended)?;
        Ok(session)
    }

    /// Why the server must not start, if it mustn't: its code awaits approval, or the grant can't
    /// be used. Every request is then refused, and receipted.
    pub fn obstacle(&self) -> Option<&str> {
        self.obstacle.as_deref()
    }

    /// The command that starts the code which this session's receipts name.
    pub fn command(&self) -> Result<Command, Error> {
        let mut watch = self.shared.watch.lock();
        let (watch, _) = watch.as_mut().ok_or_else(|| {
            Error::Request(
                self.obstacle()
                    .unwrap_or(
                        "there is no command: the session has ended, or its server is not a local one",
                    )
                    .to_owned(),
            )
        })?;
        let command = watch
            .identity
            .command(&self.shared.log.home().bytecode_cache())?;
        self.shared.enclose(command, &watch.identity)
    }

    /// Records one JSON-RPC message or batch, without its framing, and says what to do with it.
    ///
    /// It blocks until a request's receipt is durable. If the log fails, the action refuses the
    /// message and tells the peers why. A tool that the session has not listed is refused if drift
    /// is blocked or a grant bounds its arguments; [`advance`](Self::advance) asks the server instead.
    pub fn record<'a>(&self, from: Side, message: impl Into<Message<'a>>) -> Action {
        let packet = self.shared.parse(from, message.into());
        self.shared.record(from, &[packet]).swap_remove(0)
    }

    /// As [`record`](Self::record), for messages that arrived together and so can share a sync.
    ///
    /// A host may call a tool without listing first. If the session must see the tool's definition,
    /// to block drift or to check a grant's bounds, it has a request sent to the server. The next
    /// call then waits, for up to 10 s, while another thread records the server's messages.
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
        let shared = &*self.shared;
        if from == Side::Host {
            self.doubt_old_lists();
        }
        let mut packets = messages
            .into_iter()
            .map(|message| shared.parse(from, message));
        let inquires = |packet: &Packet<'_>| {
            shared
                .recorder
                .lock()
                .as_ref()
                .is_some_and(|recorder| recorder.would_inquire(packet))
        };
        let first = packets.next();
        if let Some(request) = first
            .iter()
            .filter(|first| inquires(first))
            .find_map(|first| shared.inquire(first))
        {
            return Progress::Ask(request);
        }
        // The server must have had all before a message by the time that we ask it something.
        let group: Vec<Packet<'_>> = first
            .into_iter()
            .chain(packets.take_while(|next| !inquires(next)))
            .collect();
        Progress::Done(shared.record(from, &group))
    }

    /// How many of the host's requests await a response. If another thread is stuck on the log,
    /// that counts as one.
    pub fn in_flight(&self) -> usize {
        let recorder = self.shared.recorder.try_lock_for(SETTLE_PAUSE);
        recorder.map_or(1, |recorder| {
            recorder.as_ref().map_or(0, Recorder::in_flight)
        })
    }

    /// Gives each open call a `lost` result, and ends with a synced checkpoint.
    /// Later messages are refused without touching the log. Only the first call waits for all this.
    pub fn close(&self, reason: &str) -> Result<(), Error> {
        let shared = &*self.shared;
        shared.watch_files(|_| true);
        let _launchers = shared.watch.lock().take();
        let Some(recorder) = shared.recorder.lock().take() else {
            return Ok(());
        };
        shared.server_spoke.notify_all();
        shared.tell(shared.pending());
        recorder
            .close(reason, &mut shared.pages())
            .map_err(Error::Request)?;
        shared.log.checkpoint()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // Whoever wants to hear of a failure calls `close`.
        let _ = self.close("the session was dropped");
    }
}

impl Shared {
    fn pages(&self) -> Pages<'_> {
        Pages {
            log: &self.log,
            payloads: self.payloads.as_ref(),
            failure: None,
        }
    }

    /// Does `work` unless the session has ended, and keeps it from ending meanwhile.
    fn while_open<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        self.recorder.lock().as_ref().map(|_| work())
    }

    fn parse<'a>(&self, from: Side, message: Message<'a>) -> Packet<'a> {
        if from == Side::Server {
            self.look_for_canaries(message.bytes);
        }
        message.parse(from, self.principal.as_deref())
    }

    fn record(&self, from: Side, packets: &[Packet<'_>]) -> Vec<Action> {
        if from == Side::Host {
            self.watch_files(Watch::is_due);
        }
        let note = |grant| self.while_open(|| self.log.note_revocation(grant));
        // A call must not be judged by a log that misses a revocation.
        let failure = self.grant.as_ref().and_then(note).and_then(Result::err);
        let mut pages = Pages {
            failure: failure.map(|error| error.to_string()),
            ..self.pages()
        };
        let mut has_news = false;
        let step = |packet| {
            let mut recorder = self.recorder.lock();
            let step = recorder.as_mut()?.step(packet, &mut pages);
            has_news |= recorder.as_mut()?.take_news();
            Some(step)
        };
        let steps: Vec<Option<Step>> = packets.iter().map(step).collect();
        self.server_spoke.notify_all();
        self.note_tool_call();
        if has_news {
            self.announce();
        }
        let failure = if steps.iter().flatten().any(Step::needs_sync) {
            self.log.settle().err()
        } else {
            None
        };

        let conclude = |(packet, step): (&Packet<'_>, Option<Step>)| match (step, &failure) {
            (Some(step), Some(error)) if step.needs_sync() => {
                self.recorder
                    .lock()
                    .iter_mut()
                    .for_each(|recorder| recorder.withdraw(&step));
                Action::refusing(packet, &error.to_string())
            }
            (Some(step), _) => step.action,
            (None, _) => Action::refusing(packet, CLOSED),
        };
        packets.iter().zip(steps).map(conclude).collect()
    }

    /// The next request of our own, once the last one is answered.
    fn inquire(&self, packet: &Packet<'_>) -> Option<Vec<u8>> {
        let deadline = Instant::now() + INQUIRY_LIMIT;
        let mut recorder = self.recorder.lock();
        loop {
            match recorder.as_mut()?.inquire(packet, &mut self.pages()) {
                Inquiry::Done => return None,
                Inquiry::Send(request) => {
                    match MutexGuard::unlocked(&mut recorder, || self.log.settle()) {
                        Ok(()) => return Some(request),
                        Err(_) => break,
                    }
                }
                Inquiry::Waiting if Instant::now() > deadline => break,
                Inquiry::Waiting => _ = self.server_spoke.wait_until(&mut recorder, deadline),
            }
        }
        recorder.as_mut()?.abandon_inquiry();
        None
    }

    /// Starts the thread that looks at the files between calls, until `ended` is disconnected.
    fn start_watching(self: &Arc<Self>, ended: mpsc::Receiver<()>) -> Result<(), Error> {
        let shared = Arc::downgrade(self);
        let watch = move || {
            let mut pause = Some(SETTLE_PAUSE);
            while pause.is_some_and(|pause| {
                ended.recv_timeout(pause) == Err(mpsc::RecvTimeoutError::Timeout)
            }) {
                pause = shared
                    .upgrade()
                    .and_then(|shared| shared.watch_while_idle());
            }
        };
        let started = thread::Builder::new()
            .name("receipt-watch".into())
            .spawn(watch);
        started.map(drop).map_err(Error::no_thread)
    }

    /// Looks at the files if `is_due`, and records what is there if it is new.
    fn watch_files(&self, is_due: impl Fn(&Watch) -> bool) {
        let mut guard = self.watch.lock();
        let Some((watch, recorded)) = guard.as_mut() else {
            return;
        };
        if is_due(watch) {
            watch.look();
        }
        if watch.digest() == *recorded {
            return;
        }
        let (manifest, partial) = watch.on_disk();
        // If the log failed, it is tried again before the next call.
        if self.update(manifest, partial).is_ok() {
            *recorded = watch.digest();
            drop(guard);
            self.announce();
        }
    }

    /// Later receipts name this code.
    fn update(&self, manifest: Manifest, partial: Vec<String>) -> Result<(), Error> {
        // Under the recorder's lock, so that no call with the old digest follows the entry.
        let (server, mut recorder) = (manifest.digest(), self.recorder.lock());
        recorder
            .as_mut()
            .ok_or_else(|| Error::Request(CLOSED.to_owned()))?
            .set_server(server);
        self.log.write(|page| {
            define(page, &server, &Definition::Code(manifest))?;
            page.push(&Update {
                session: self.seq,
                server,
                partial,
            })
            .map(drop)
        })
    }

    /// Returns how long to pause, or `None` when there is nothing more to watch.
    fn watch_while_idle(&self) -> Option<Duration> {
        for _ in 0..SETTLE_TRIES {
            if !self.watch.lock().as_mut()?.0.look() {
                break;
            }
            thread::sleep(SETTLE_PAUSE);
        }
        self.watch_files(|_| false);
        Some(self.watch.lock().as_ref()?.0.idle_pause())
    }

    fn announce(&self) {
        self.tell(self.while_open(|| self.pending()).unwrap_or_default());
    }

    /// The unapproved findings, if anyone listens. If the log fails, the peers hear of that instead.
    fn pending(&self) -> Vec<Finding> {
        let ask = |view: &dyn View| {
            view.drift()
                .standing(self.seq)
                .map(|standing| standing.pending())
        };
        self.on_drift
            .as_ref()
            .and_then(|_| self.pages().consult(ask).ok()?)
            .unwrap_or_default()
    }

    fn tell(&self, mut news: Vec<Finding>) {
        let Some(on_drift) = &self.on_drift else {
            return;
        };
        news.retain(|finding| self.announced.lock().insert((finding.seq, finding.through)));
        news.iter().for_each(|finding| on_drift(finding));
    }
}
