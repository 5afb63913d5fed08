use std::{
    collections::HashSet,
    process::Command,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use mcp_receipt_core::{
    Hash,
    body::{self, Circumstances, Definition, Side, Update},
    drift::Finding,
};
use mcp_receipt_identity::Identity;
use mcp_receipt_ledger::Page;
use mcp_receipt_recorder::{Action, Inquiry, Journal, Packet, Recorder, Step};
use parking_lot::{Condvar, Mutex};

use crate::{
    Error, Log, SyncMode,
    journal::{Pages, define},
    watch::Watch,
};

const CLOSED: &str = "the session has ended";
const MAX_NAME_BYTES: usize = 1024;
const MAX_VARIABLES: usize = 1000;

/// How long a server gets to answer a listing of our own.
const INQUIRY_LIMIT: Duration = Duration::from_secs(10);
/// Files that are being replaced are given this long to come to rest, this many times.
const SETTLE_PAUSE: Duration = Duration::from_millis(300);
const SETTLE_TRIES: u32 = 20;

/// What a session does about drift, beyond recording it.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct SessionOptions {
    /// The name by which the server is followed; by default the [`Identity::name`] that its command first had.
    pub name: Option<String>,
    /// Start no changed code, and hide and refuse changed tools, until someone approves.
    pub block: bool,
    /// Told once of each unapproved change that the session meets. It must not block for long.
    pub on_drift: Option<DriftListener>,
}

/// See [`SessionOptions::on_drift`].
pub type DriftListener = Arc<dyn Fn(&Finding) + Send + Sync>;

/// One run of a server. Threads may share it; dropping it closes it.
pub struct Session {
    shared: Arc<Shared>,
    is_blocked: bool,
    /// The thread that watches the files ends when this is dropped.
    _watching: mpsc::Sender<()>,
}

struct Shared {
    log: Log,
    seq: u64,
    recorder: Mutex<Option<Recorder>>,
    server_spoke: Condvar,
    /// With the digest that the log has for it.
    watch: Mutex<Option<(Watch, Hash)>>,
    on_drift: Option<DriftListener>,
    /// The findings that were passed on, by their first and last entry.
    announced: Mutex<HashSet<(u64, u64)>>,
}

impl Session {
    pub(crate) fn begin(
        log: &Log,
        server: Identity,
        options: SessionOptions,
    ) -> Result<Self, Error> {
        let (command, derived) = log.write(|page| {
            let command = page.tag(&server.circumstances().command);
            Ok((command, page.drift().derived_name(&command).map(str::to_owned)))
        })?;
        let command = options.name.is_none().then_some(command);
        let name = options.name.or(derived).unwrap_or_else(|| server.name());
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(Error::Request(format!("a server's name has 1 to {MAX_NAME_BYTES} bytes")));
        }
        let digest = server.manifest().digest();
        let seq = log.write(|page| {
            define(page, &digest, &Definition::Code(server.manifest().clone()))?;
            let (unsynced, blocking) = (log.mode() == SyncMode::Never, options.block);
            page.push(&body::Session {
                name: name.clone(),
                server: digest,
                partial: server.partial(),
                unsynced,
                blocking,
                command,
                started: started(&server, page),
            })
        })?;
        let mut recorder = Recorder::new(seq, digest);
        let is_blocked = options.block
            && !log.write(|page| {
                Ok(page.drift().standing(seq).is_some_and(|standing| standing.accepts_code()))
            })?;
        if options.block {
            let (review, approve) = (log.review_command(), log.approve_command(&name, None));
            let advice = format!(
                "The user can review the change with `{review}`, \
                 accept it with `{approve}`, and then restart the server."
            );
            recorder.block(&advice, is_blocked);
        }
        let shared = Arc::new(Shared {
            log: log.clone(),
            seq,
            recorder: Mutex::new(Some(recorder)),
            server_spoke: Condvar::new(),
            watch: Mutex::new((!is_blocked).then(|| (Watch::new(server), digest))),
            on_drift: options.on_drift,
            announced: Mutex::default(),
        });
        let (watching, ended) = mpsc::channel();
        let session = Self { shared: Arc::clone(&shared), is_blocked, _watching: watching };
        if is_blocked {
            shared.announce();
        }
        shared.start_watching(ended)?;
        Ok(session)
    }

    /// Whether the server's code awaits approval and must not start. Every request is then refused.
    pub fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    /// The command that starts the code which this session's receipts name.
    pub fn command(&self) -> Result<Command, Error> {
        let mut watch = self.shared.watch.lock();
        let (watch, _) = watch
            .as_mut()
            .ok_or_else(|| Error::Request("the session is blocked or has ended".to_owned()))?;
        Ok(watch.identity.command(self.shared.log.bytecode_cache())?)
    }

    /// Records one JSON-RPC message or batch, without its framing, and says what to do with it.
    ///
    /// It blocks until a request's receipt is durable. If the log fails, the action refuses the
    /// message and tells the peers why.
    pub fn record(&self, from: Side, message: &[u8]) -> Action {
        self.record_all(from, &[message]).swap_remove(0)
    }

    /// As [`record`](Self::record), for messages that arrived together and so can share a sync.
    pub fn record_all(&self, from: Side, messages: &[&[u8]]) -> Vec<Action> {
        let shared = &*self.shared;
        if from == Side::Host {
            shared.watch_files(Watch::is_due);
        }
        let packets: Vec<Packet<'_>> =
            messages.iter().map(|message| Packet::parse(from, message)).collect();
        let mut has_news = false;
        let step = |packet| {
            let mut recorder = shared.recorder.lock();
            let step = recorder.as_mut()?.step(packet, &mut Pages(&shared.log));
            has_news |= recorder.as_mut()?.take_news();
            Some(step)
        };
        let steps: Vec<Option<Step>> = packets.iter().map(step).collect();
        shared.server_spoke.notify_all();
        if has_news {
            shared.announce();
        }
        let failure = if steps.iter().flatten().any(Step::needs_sync) {
            shared.log.settle().err()
        } else {
            None
        };

        let conclude = |(packet, step): (&Packet<'_>, Option<Step>)| match (step, &failure) {
            (Some(step), Some(error)) if step.needs_sync() => {
                shared.recorder.lock().iter_mut().for_each(|recorder| recorder.withdraw(&step));
                Action::refusing(packet, &error.to_string())
            }
            (Some(step), _) => step.action,
            (None, _) => Action::refusing(packet, CLOSED),
        };
        packets.iter().zip(steps).map(conclude).collect()
    }

    /// Whether [`inquire`](Self::inquire) has anything to do for this message of the host's.
    pub fn would_inquire(&self, message: &[u8]) -> bool {
        let is_blocking = self.shared.recorder.lock().as_ref().is_some_and(Recorder::is_blocking);
        let packet = is_blocking.then(|| Packet::parse(Side::Host, message));
        packet.is_some_and(|packet| {
            self.shared
                .recorder
                .lock()
                .as_ref()
                .is_some_and(|recorder| recorder.would_inquire(&packet))
        })
    }

    /// Call it before recording a message of the host's, if the session blocks drift.
    ///
    /// A host may call a tool without listing first. This then asks the server for the list,
    /// through `send`, and waits while another thread records the server's messages. Without it,
    /// such a call is judged by the definition that the log saw last.
    pub fn inquire(&self, message: &[u8], mut send: impl FnMut(Vec<u8>)) {
        let (shared, packet) = (&*self.shared, Packet::parse(Side::Host, message));
        let deadline = Instant::now() + INQUIRY_LIMIT;
        let mut recorder = shared.recorder.lock();
        while let Some(inquiry) =
            recorder.as_mut().map(|recorder| recorder.inquire(&packet, &mut Pages(&shared.log)))
        {
            let goes_on = match inquiry {
                Inquiry::Done => return,
                Inquiry::Send(request) => parking_lot::MutexGuard::unlocked(&mut recorder, || {
                    shared.log.settle().map(|()| send(request)).is_ok()
                }),
                Inquiry::Waiting => {
                    !shared.server_spoke.wait_until(&mut recorder, deadline).timed_out()
                }
            };
            if !goes_on || Instant::now() > deadline {
                return recorder.iter_mut().for_each(Recorder::abandon_inquiry);
            }
        }
    }

    /// How many of the host's requests await a response. If another thread is stuck on the log,
    /// that counts as one.
    pub fn in_flight(&self) -> usize {
        let recorder = self.shared.recorder.try_lock_for(SETTLE_PAUSE);
        recorder.map_or(1, |recorder| recorder.as_ref().map_or(0, Recorder::in_flight))
    }

    /// Gives each open call a `lost` result, and ends with a synced checkpoint.
    /// Later messages are refused.
    pub fn close(&self, reason: &str) -> Result<(), Error> {
        let shared = &*self.shared;
        shared.watch_files(|_| true);
        let _launchers = shared.watch.lock().take();
        let Some(recorder) = shared.recorder.lock().take() else { return Ok(()) };
        shared.server_spoke.notify_all();
        shared.announce();
        recorder.close(reason, &mut Pages(&shared.log)).map_err(Error::Request)?;
        shared.log.checkpoint()
    }
}

/// How `server` is started, with what may be secret replaced by tags.
fn started(server: &Identity, page: &Page<'_, '_>) -> Circumstances {
    let (circumstances, adjusted) = (server.circumstances(), server.options());
    Circumstances {
        runtime: circumstances.runtime.clone(),
        interpreter: circumstances.interpreter.map(|interpreter| page.tag(&interpreter)),
        arguments: Some(page.tag(&circumstances.arguments)),
        variables: circumstances.variables.iter().take(MAX_VARIABLES).cloned().collect(),
        code: adjusted
            .code
            .iter()
            .map(|path| path.file_name().unwrap_or(".".as_ref()).display().to_string())
            .collect(),
        exclude: adjusted.exclude.clone(),
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // Whoever wants to hear of a failure calls `close`.
        let _ = self.close("the session was dropped");
    }
}

impl Shared {
    /// Starts the thread that looks at the files between calls, until `ended` is disconnected.
    fn start_watching(self: &Arc<Self>, ended: mpsc::Receiver<()>) -> Result<(), Error> {
        let shared = Arc::downgrade(self);
        let watch = move || {
            let mut pause = Some(SETTLE_PAUSE);
            while pause.is_some_and(|pause| {
                ended.recv_timeout(pause) == Err(mpsc::RecvTimeoutError::Timeout)
            }) {
                pause = shared.upgrade().and_then(|shared| shared.watch_while_idle());
            }
        };
        let started = thread::Builder::new().name("receipt-watch".into()).spawn(watch);
        started.map(drop).map_err(|error| Error::Request(format!("can't start a thread: {error}")))
    }

    /// Looks at the files if `is_due`, and records what is there if it is new.
    fn watch_files(&self, is_due: impl Fn(&Watch) -> bool) {
        let mut guard = self.watch.lock();
        let Some((watch, recorded)) = guard.as_mut() else { return };
        if is_due(watch) {
            watch.look();
        }
        if watch.digest() == *recorded {
            return;
        }
        let (server, (manifest, partial)) = (watch.digest(), watch.on_disk());
        // Under the recorder's lock, so that no call with the old digest follows the entry.
        let mut recorder = self.recorder.lock();
        recorder.iter_mut().for_each(|recorder| recorder.set_server(server));
        let written = self.log.write(|page| {
            define(page, &server, &Definition::Code(manifest))?;
            page.push(&Update { session: self.seq, server, partial })
        });
        drop(recorder);
        // If the log failed, it is tried again before the next call.
        if written.is_ok() {
            *recorded = server;
            drop(guard);
            self.announce();
        }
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
        let Some(on_drift) = &self.on_drift else { return };
        // If the log fails, the peers hear of that instead.
        let pending = Pages(&self.log)
            .consult(|drift| drift.standing(self.seq).map(|standing| standing.pending()));
        let mut news = pending.ok().flatten().unwrap_or_default();
        news.retain(|finding| self.announced.lock().insert((finding.seq, finding.through)));
        news.iter().for_each(|finding| on_drift(finding));
    }
}

/// The action for a message from the host when no session could be started, for `reason`.
pub fn refuse_all(message: &[u8], reason: &str) -> Action {
    Action::refusing(&Packet::parse(Side::Host, message), reason)
}
