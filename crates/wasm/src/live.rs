//! Serves a host: feeds the guest, keeps it within its limits, and makes the tape.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    future::poll_fn,
    io::{self, BufRead},
    sync::Arc,
    task::{Context, Poll},
    thread,
    time::{Duration, Instant},
};

use mcp_receipt_core::Hash;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc::{self, error::TryRecvError};

use crate::{
    Guest, Port, Setup, instance,
    streams::{Input, SharedWorld, World},
    tape::{Event, Label, Start, error_for, responses, settle},
};

/// Between two lines of output. A guest that spins on the clock has more.
const MAX_EVENTS: usize = 1_000_000;
/// The log only counts these, so a replay couldn't give them to the guest.
const UNLOGGED: [&str; 2] = ["notifications/progress", "notifications/message"];

struct Live {
    port: Arc<dyn Port>,
    setup: Setup,
    arriving: mpsc::Receiver<Vec<u8>>,
    next: Option<Vec<u8>>,
    has_ended: bool,
    /// What the host said once, and each instance must hear.
    greetings: Vec<Vec<u8>>,
    /// None once there is no point in it.
    tape: Option<Vec<Event>>,
    run: Run,
}

/// What belongs to one instance.
#[derive(Default)]
struct Run {
    to_repeat: VecDeque<Vec<u8>>,
    /// The id of the repeated greeting, whose response the host has had.
    repeated: Option<String>,
    has_taken: bool,
    /// The calls that it has taken, by id, with their deadlines. A subscription has none.
    open: HashMap<String, Option<Instant>>,
    /// Its own requests that the host has yet to answer.
    asking: HashSet<String>,
    /// By when it must have taken another message, waits for one aside.
    busy_until: Option<Instant>,
    waiting_since: Option<Instant>,
    written: usize,
}

pub(crate) fn serve(
    guest: &Guest,
    setup: &Setup,
    input: impl BufRead + Send + 'static,
    port: Arc<dyn Port>,
) -> io::Result<()> {
    let ((sender, arriving), own) = (mpsc::channel(1), Arc::clone(&port));
    thread::Builder::new().spawn(move || listen(input, &sender, &*own))?;
    let (tape, run) = (setup.is_taped.then(Vec::new), Run::default());
    let live = Live {
        port,
        setup: setup.clone(),
        arriving,
        next: None,
        has_ended: false,
        greetings: Vec::new(),
        tape,
        run,
    };
    let live = Arc::new(Mutex::new(live));
    let (world, runtime): (SharedWorld, _) = (
        live.clone(),
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?,
    );
    let served = runtime.block_on(async {
        loop {
            // Only for a message, so that one which fails at once isn't started over and over.
            poll_fn(|context| live.lock().poll_input(context)).await;
            if live.lock().next.is_none() {
                return Ok(());
            }
            let start = live.lock().begin()?;
            let end = instance::run(guest, &start, &setup.reach, &world).await;
            live.lock().conclude(&end);
        }
    });
    // A guest may have left a thread stuck on a file.
    runtime.shutdown_background();
    served
}

fn listen(input: impl BufRead, guest: &mpsc::Sender<Vec<u8>>, port: &dyn Port) {
    for mut message in input.split(b'\n').map_while(Result::ok) {
        message.pop_if(|last| *last == b'\r');
        let label = Label::of(&message);
        if label.is("ping") {
            port.send(
                json!({"jsonrpc": "2.0", "id": label.id, "result": {}})
                    .to_string()
                    .as_bytes(),
            );
        } else if !UNLOGGED.iter().any(|method| label.is(method))
            && guest.blocking_send(message).is_err()
        {
            return;
        }
    }
}

/// The id of the request that a cancellation names.
fn cancelled(message: &[u8]) -> String {
    serde_json::from_slice::<Value>(message).unwrap_or_default()["params"]["requestId"].to_string()
}

impl Live {
    fn begin(&mut self) -> io::Result<Start> {
        let mut seed = Hash::default();
        getrandom::fill(&mut seed.0).map_err(|error| io::Error::other(error.to_string()))?;
        self.run = Run {
            to_repeat: self.greetings.clone().into(),
            busy_until: self.deadline(),
            ..Run::default()
        };
        let (start, reach) = (
            Start {
                seed,
                arguments: self.setup.arguments.clone(),
                memory: self.setup.memory,
            },
            &self.setup.reach,
        );
        let given = [
            ("files", reach.folders.is_empty()),
            ("the network", reach.hosts.is_empty()),
            ("variables", reach.variables.is_empty()),
        ];
        match given.iter().find(|(_, is_empty)| !is_empty) {
            Some((what, _)) => self.stop_taping(format!("its grant lets it use {what}")),
            None => self.note(Event::Start(start.clone())),
        }
        Ok(start)
    }

    fn conclude(&mut self, end: &str) {
        self.note(Event::Stop(end.to_owned()));
        let run = std::mem::take(&mut self.run);
        let mut unanswered = Vec::from_iter(run.open.into_keys());
        if let Some(label) = self
            .next
            .take_if(|_| !run.has_taken)
            .map(|message| Label::of(&message))
        {
            unanswered.extend(label.asks());
            self.note(Event::Dropped(label));
        }
        self.flush();
        if !(self.has_ended && unanswered.is_empty()) {
            self.port.say(&format!(
                "mcp-receipt: the guest has ended, and starts anew for the next message: {end}"
            ));
        }
        unanswered
            .iter()
            .for_each(|id| self.port.send(&error_for(id, end)));
    }

    fn hand_over(&mut self, message: &[u8]) {
        let (label, deadline) = (Label::of(message), self.deadline());
        if label.is_greeting() {
            // Only the last attempt counts.
            self.greetings.truncate(usize::from(label.asks().is_none()));
            self.greetings.push(message.to_vec());
        }
        if let Some(id) = label.asks() {
            self.run
                .open
                .insert(id, deadline.filter(|_| !label.is("subscriptions/listen")));
        } else if label.is("notifications/cancelled") {
            self.run.open.remove(&cancelled(message));
        } else if let Some(id) = label.answers() {
            self.run.asking.remove(&id);
        } else if label.method.is_none() {
            let members: Vec<Label> = serde_json::from_slice(message).unwrap_or_default();
            self.run.open.extend(
                members
                    .iter()
                    .filter_map(|member| Some((member.asks()?, deadline))),
            );
            self.stop_taping("its host sent a batch".to_owned());
        }
        self.run.has_taken = true;
        self.note(Event::Took(label));
    }

    fn deadline(&self) -> Option<Instant> {
        Instant::now().checked_add(self.setup.time)
    }

    fn note(&mut self, event: Event) {
        if self.tape.as_mut().is_some_and(|tape| {
            tape.push(event);
            tape.len() > MAX_EVENTS
        }) {
            self.stop_taping(
                "it read the clock or polled over a million times for one response".to_owned(),
            );
        }
    }

    fn stop_taping(&mut self, why: String) {
        self.tape
            .iter_mut()
            .for_each(|tape| *tape = vec![Event::Unrepeatable(why.clone())]);
        self.flush();
        self.tape = None;
    }

    fn flush(&mut self) {
        let events = self
            .tape
            .as_mut()
            .map(std::mem::take)
            .filter(|events| !events.is_empty());
        events.inspect(|events| self.port.keep(json!(events).to_string().as_bytes()));
    }

    /// A slow host or log must not use up the guest's time.
    fn forgive(&mut self, pause: Duration, calls_too: bool) {
        let deadlines = self
            .run
            .open
            .values_mut()
            .filter(|_| calls_too)
            .chain([&mut self.run.busy_until]);
        deadlines.for_each(|deadline| *deadline = deadline.and_then(|own| own.checked_add(pause)));
    }
}

impl World for Live {
    fn clock(&mut self, real: u64) -> u64 {
        self.note(Event::Clock(real));
        real
    }

    fn poll_input(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if self.next.is_none() && self.run.to_repeat.is_empty() && !self.has_ended {
            self.run.waiting_since.get_or_insert_with(Instant::now);
            self.next = std::task::ready!(self.arriving.poll_recv(context));
            self.has_ended = self.next.is_none();
        }
        Poll::Ready(())
    }

    fn waited(&mut self, until_input: bool) {
        let pause = self
            .run
            .waiting_since
            .take()
            .map_or(Duration::ZERO, |since| since.elapsed());
        // The time that the host takes to answer is not the guest's.
        self.forgive(pause, !self.run.asking.is_empty());
        self.note(Event::Waited(until_input));
    }

    fn take(&mut self) -> Input {
        if let Some(greeting) = self.run.to_repeat.pop_front() {
            let label = Label::of(&greeting);
            self.run.repeated = self.run.repeated.take().or(label.asks());
            self.note(Event::Retook(label));
            return Input::Message(greeting);
        }
        match self
            .next
            .take()
            .map_or_else(|| self.arriving.try_recv(), Ok)
        {
            Ok(message) => {
                (self.run.busy_until, self.run.written) = (self.deadline(), 0);
                self.hand_over(&message);
                Input::Message(message)
            }
            Err(TryRecvError::Empty) => {
                self.note(Event::Idle);
                Input::Idle
            }
            Err(TryRecvError::Disconnected) => {
                self.has_ended = true;
                self.note(Event::Ended);
                Input::Ended
            }
        }
    }

    fn spend_output(&mut self, bytes: usize, held: usize) -> Result<(), String> {
        self.run.written = self.run.written.saturating_add(bytes);
        (self.run.written.max(held) <= self.setup.output)
            .then_some(())
            .ok_or_else(|| "it wrote more than its limit (see --output)".to_owned())
    }

    fn line(&mut self, line: &[u8], is_stderr: bool) {
        if is_stderr {
            return self.port.say(&String::from_utf8_lossy(line));
        }
        let (began, label) = (Instant::now(), Label::of(line));
        self.note(Event::Wrote);
        self.run.asking.extend(label.asks());
        if label.is("notifications/cancelled") {
            self.run.asking.remove(&cancelled(line));
        }
        if label.answers().is_some() && self.run.repeated == label.answers() {
            return self.run.repeated = None;
        }
        responses(line)
            .iter()
            .for_each(|(id, _)| _ = settle(&mut self.run.open, id));
        self.flush();
        self.port.send(line);
        self.forgive(began.elapsed(), true);
    }

    fn verdict(&mut self) -> Option<String> {
        let is_busy = self.run.waiting_since.is_none();
        let calls = self
            .run
            .open
            .values()
            .filter(|_| is_busy || self.run.asking.is_empty());
        let first = calls
            .chain(is_busy.then_some(&self.run.busy_until))
            .flatten()
            .min()?;
        (Instant::now() > *first).then(|| {
            format!(
                "it took longer than its limit of {:?} (see --timeout)",
                self.setup.time
            )
        })
    }
}
