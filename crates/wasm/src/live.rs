//! Serves a host: feeds the guest, keeps it within its limits, and makes the tape.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    future::poll_fn,
    io::{self, BufRead},
    mem,
    sync::Arc,
    task::{Context, Poll, ready},
    thread,
    time::{Duration, Instant},
};

use mcp_receipt_core::Hash;
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    runtime,
    sync::mpsc::{self, error::TryRecvError},
};

use crate::{
    Guest, Port, Setup, instance,
    streams::{Channel, Input, SharedWorld, TooMuchOutput, World},
    tape::{Event, Label, Start, cancelled_id, error_for, responses, settle},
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
    let (sender, arriving) = mpsc::channel(1);
    let listener_port = Arc::clone(&port);
    thread::Builder::new().spawn(move || listen(input, &sender, &*listener_port))?;
    let live = Live {
        port,
        setup: setup.clone(),
        arriving,
        next: None,
        has_ended: false,
        greetings: Vec::new(),
        tape: setup.is_taped.then(Vec::new),
        run: Run::default(),
    };
    let live = Arc::new(Mutex::new(live));
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let served = runtime.block_on(run_instances(guest, setup, &live));
    // A guest may have left a thread stuck on a file.
    runtime.shutdown_background();
    served
}

/// Runs one instance after another, until the input ends.
async fn run_instances(guest: &Guest, setup: &Setup, live: &Arc<Mutex<Live>>) -> io::Result<()> {
    let world: SharedWorld = live.clone();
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
}

fn listen(input: impl BufRead, guest: &mpsc::Sender<Vec<u8>>, port: &dyn Port) {
    for mut message in input.split(b'\n').map_while(Result::ok) {
        message.pop_if(|last| *last == b'\r');
        let label = Label::of(&message);
        if label.is("ping") {
            let pong = json!({"jsonrpc": "2.0", "id": label.id, "result": {}});
            port.send(pong.to_string().as_bytes());
        } else if !UNLOGGED.iter().any(|method| label.is(method))
            && guest.blocking_send(message).is_err()
        {
            return;
        }
    }
}

fn postpone(deadline: &mut Option<Instant>, pause: Duration) {
    *deadline = deadline.and_then(|own| own.checked_add(pause));
}

impl Run {
    /// A slow host or log must not use up the guest's time.
    fn postpone_all(&mut self, pause: Duration) {
        for deadline in self.open.values_mut() {
            postpone(deadline, pause);
        }
        postpone(&mut self.busy_until, pause);
    }

    fn first_deadline(&self) -> Option<Instant> {
        let calls = self.open.values().flatten().copied();
        if self.waiting_since.is_none() {
            calls.chain(self.busy_until).min()
        } else if self.asking.is_empty() {
            calls.min()
        } else {
            None
        }
    }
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
        let start = Start {
            seed,
            arguments: self.setup.arguments.clone(),
            memory: self.setup.memory,
        };
        let reach = &self.setup.reach;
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
        let run = mem::take(&mut self.run);
        let mut unanswered = Vec::from_iter(run.open.into_keys());
        if !run.has_taken
            && let Some(message) = self.next.take()
        {
            let label = Label::of(&message);
            unanswered.extend(label.request_id());
            self.note(Event::Dropped(label));
        }
        self.flush();
        if !(self.has_ended && unanswered.is_empty()) {
            self.port.say(&format!(
                "mcp-receipt: the guest has ended, and starts anew for the next message: {end}"
            ));
        }
        for id in &unanswered {
            self.port.send(&error_for(id, end));
        }
    }

    fn hand_over(&mut self, message: &[u8]) {
        let label = Label::of(message);
        let deadline = self.deadline();
        if label.is_greeting() {
            // Only the last attempt counts.
            self.greetings
                .truncate(usize::from(label.request_id().is_none()));
            self.greetings.push(message.to_vec());
        }
        if let Some(id) = label.request_id() {
            let is_subscription = label.is("subscriptions/listen");
            self.run
                .open
                .insert(id, if is_subscription { None } else { deadline });
        } else if label.is("notifications/cancelled") {
            if let Some(id) = cancelled_id(message) {
                self.run.open.remove(&id);
            }
        } else if let Some(id) = label.response_id() {
            self.run.asking.remove(&id);
        } else if label.method.is_none() {
            for id in Label::of_batch(message).filter_map(|member| member.request_id()) {
                self.run.open.insert(id, deadline);
            }
            self.stop_taping("its host sent a batch".to_owned());
        }
        self.run.has_taken = true;
        self.note(Event::Took(label));
    }

    fn deadline(&self) -> Option<Instant> {
        Instant::now().checked_add(self.setup.time)
    }

    fn note(&mut self, event: Event) {
        let Some(tape) = &mut self.tape else {
            return;
        };
        tape.push(event);
        if tape.len() > MAX_EVENTS {
            self.stop_taping(
                "it read the clock or polled over a million times for one response".to_owned(),
            );
        }
    }

    fn stop_taping(&mut self, why: String) {
        if let Some(tape) = &mut self.tape {
            *tape = vec![Event::Unrepeatable(why)];
        }
        self.flush();
        self.tape = None;
    }

    fn flush(&mut self) {
        if let Some(tape) = &mut self.tape
            && !tape.is_empty()
        {
            let events = mem::take(tape);
            self.port.keep(json!(events).to_string().as_bytes());
        }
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
            self.next = ready!(self.arriving.poll_recv(context));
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
        if self.run.asking.is_empty() {
            postpone(&mut self.run.busy_until, pause);
        } else {
            // The time that the host takes to answer is not the guest's.
            self.run.postpone_all(pause);
        }
        self.note(Event::Waited(until_input));
    }

    fn take(&mut self) -> Input {
        if let Some(greeting) = self.run.to_repeat.pop_front() {
            let label = Label::of(&greeting);
            self.run.repeated = self.run.repeated.take().or(label.request_id());
            self.note(Event::Retook(label));
            return Input::Message(greeting);
        }
        let arrived = match self.next.take() {
            Some(message) => Ok(message),
            None => self.arriving.try_recv(),
        };
        match arrived {
            Ok(message) => {
                self.run.busy_until = self.deadline();
                self.run.written = 0;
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

    fn spend_output(&mut self, bytes: usize, held: usize) -> Result<(), TooMuchOutput> {
        self.run.written = self.run.written.saturating_add(bytes);
        if self.run.written.max(held) > self.setup.output {
            return Err(TooMuchOutput);
        }
        Ok(())
    }

    fn line(&mut self, line: &[u8], channel: Channel) {
        if channel == Channel::Stderr {
            self.port.say(&String::from_utf8_lossy(line));
            return;
        }
        let began = Instant::now();
        let label = Label::of(line);
        self.note(Event::Wrote);
        if let Some(id) = label.request_id() {
            self.run.asking.insert(id);
        }
        if label.is("notifications/cancelled")
            && let Some(id) = cancelled_id(line)
        {
            self.run.asking.remove(&id);
        }
        if self.run.repeated.is_some() && self.run.repeated == label.response_id() {
            self.run.repeated = None;
            return;
        }
        for (id, _) in responses(line) {
            settle(&mut self.run.open, &id);
        }
        self.flush();
        self.port.send(line);
        self.run.postpone_all(began.elapsed());
    }

    fn reason_to_stop(&mut self) -> Option<String> {
        let deadline = self.run.first_deadline()?;
        if Instant::now() <= deadline {
            return None;
        }
        Some(format!(
            "it took longer than its limit of {:?} (see --timeout)",
            self.setup.time
        ))
    }
}
