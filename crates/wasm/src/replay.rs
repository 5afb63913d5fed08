//! Gives a guest what a tape says that it got, and notes what it answers.

use std::{
    collections::{HashMap, VecDeque},
    fmt::Display,
    mem,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use mcp_receipt_grant::Reach;
use parking_lot::Mutex;
use serde_json::json;
use tokio::runtime;

use crate::{
    Guest, instance,
    streams::{Channel, Input, SharedWorld, TooMuchOutput, World},
    tape::{Event, Label, Start, error_for, responses, settle},
};

/// A tape is as untrusted as the guest, so these hold whatever it says.
const MAX_MEMORY_BYTES: usize = 4095 << 20;
const MAX_OUTPUT_BYTES: usize = 256 << 20;
const MAX_SILENCE: Duration = Duration::from_secs(600);

/// What a log has of one session.
#[derive(Debug, Default)]
pub struct Transcript {
    /// The parts of its tape.
    pub tape: Vec<Vec<u8>>,
    /// All that the host sent.
    pub sent: Vec<Vec<u8>>,
    /// All that it got back.
    pub responses: Vec<Recorded>,
}

/// A response in a log.
#[derive(Debug)]
pub struct Recorded {
    /// Its entry.
    pub seq: u64,
    /// Its request's place among the host's messages.
    pub request: usize,
    /// How many of those the log has before it. It can't depend on a later one.
    pub after: usize,
    /// Its bytes.
    pub message: Vec<u8>,
}

/// What a tape says and a replay can't confirm.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Claims {
    /// How many responses are errors for a guest that was stopped.
    pub stopped: usize,
    /// How often the guest was started anew, and so lost its memory.
    pub restarts: usize,
    /// Its arguments.
    pub arguments: Vec<String>,
}

#[derive(Clone)]
enum Response {
    Computed {
        message: Vec<u8>,
        /// The latest of the host's messages that the guest had taken.
        latest: usize,
    },
    Stopped(Vec<u8>),
}

/// Why a session was not reproduced.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mismatch {
    /// This guest doesn't do what the tape says that it did.
    #[error("{0}")]
    Diverged(String),
    /// There is no telling.
    #[error("{0}")]
    Unrepeatable(String),
}

struct Replay {
    tape: VecDeque<Event>,
    messages: Vec<Vec<u8>>,
    /// The places of the messages that a label may yet stand for.
    places: HashMap<String, VecDeque<usize>>,
    is_taken: Vec<bool>,
    greetings: HashMap<String, usize>,
    /// Its open calls by id, each with its message's place; none for a repeated greeting.
    open: HashMap<String, Option<usize>>,
    responses: Vec<Option<Response>>,
    mismatch: Option<Mismatch>,
    latest: usize,
    is_waiting: bool,
    written: usize,
    progressed: Instant,
}

pub(crate) fn check(guest: &Guest, transcript: &Transcript) -> Result<Claims, Mismatch> {
    let tape = read_tape(&transcript.tape)?;
    let starts = starts_of(&tape)?;
    let uses_timers = uses_timers(&tape);
    let compared = run(guest, tape, &transcript.sent)
        .and_then(|computed| compare(&transcript.responses, &computed, &starts));
    match compared {
        // The tape doesn't say whether a timer ran out just as input came.
        Err(Mismatch::Diverged(why)) if uses_timers => Err(Mismatch::Unrepeatable(format!(
            "it waits for timers and input at once, and {why}"
        ))),
        other => other,
    }
}

fn read_tape(parts: &[Vec<u8>]) -> Result<VecDeque<Event>, Mismatch> {
    let mut tape = VecDeque::new();
    for part in parts {
        let events: Vec<Event> = serde_json::from_slice(part).map_err(unreadable)?;
        tape.extend(events);
    }
    for event in &tape {
        if let Event::Unrepeatable(why) = event {
            return Err(Mismatch::Unrepeatable(why.clone()));
        }
    }
    Ok(tape)
}

/// Fails unless the starts differ only in their seeds.
fn starts_of(tape: &VecDeque<Event>) -> Result<Vec<Start>, Mismatch> {
    let mut starts: Vec<Start> = Vec::new();
    for event in tape {
        let Event::Start(start) = event else {
            continue;
        };
        if let Some(first) = starts.first()
            && (first.arguments != start.arguments || first.memory != start.memory)
        {
            return Err(Mismatch::Diverged(
                "its tape changes the guest's arguments midway".to_owned(),
            ));
        }
        starts.push(start.clone());
    }
    Ok(starts)
}

fn uses_timers(tape: &VecDeque<Event>) -> bool {
    let mut pairs = tape.iter().zip(tape.iter().skip(1));
    pairs.any(|(event, next)| *event == Event::Waited(false) && !matches!(next, Event::Stop(_)))
}

fn compare(
    responses: &[Recorded],
    computed: &[Option<Response>],
    starts: &[Start],
) -> Result<Claims, Mismatch> {
    let mut stopped = 0;
    for recorded in responses {
        match computed.get(recorded.request) {
            Some(Some(Response::Computed { message, latest }))
                if *message == recorded.message && *latest < recorded.after => {}
            Some(Some(Response::Stopped(message))) if *message == recorded.message => stopped += 1,
            _ => {
                return Err(Mismatch::Diverged(format!(
                    "the response at entry {} is not what the module gives",
                    recorded.seq
                )));
            }
        }
    }
    match starts.first() {
        Some(first) if stopped < responses.len() => Ok(Claims {
            stopped,
            restarts: starts.len() - 1,
            arguments: first.arguments.clone(),
        }),
        _ => Err(Mismatch::Unrepeatable(
            "the guest gave no response to compare".to_owned(),
        )),
    }
}

fn unreadable(error: impl Display) -> Mismatch {
    Mismatch::Unrepeatable(format!("its tape can't be played: {error}"))
}

/// Returns the response to each of `messages`, if it got one.
fn run(
    guest: &Guest,
    tape: VecDeque<Event>,
    messages: &[Vec<u8>],
) -> Result<Vec<Option<Response>>, Mismatch> {
    let shared = Arc::new(Mutex::new(Replay::new(tape, messages)));
    // Its timers fire as soon as it waits for nothing else.
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .start_paused(true)
        .build()
        .map_err(unreadable)?;
    let world: SharedWorld = shared.clone();
    let mut reason = String::new();
    loop {
        let mut replay = shared.lock();
        if let Some(mismatch) = replay.mismatch.take() {
            return Err(mismatch);
        }
        match replay.tape.pop_front() {
            None => return Ok(mem::take(&mut replay.responses)),
            Some(Event::Start(mut start)) => {
                start.memory = start.memory.min(MAX_MEMORY_BYTES);
                drop(replay);
                runtime.block_on(instance::run(guest, &start, &Reach::default(), &world));
            }
            Some(Event::Stop(why)) => {
                reason = why;
                for (id, at) in mem::take(&mut replay.open) {
                    replay.stopped(at, &id, &reason);
                }
            }
            Some(Event::Dropped(label)) => {
                let at = replay.claim(&label);
                replay.stopped(at, &label.request_id().unwrap_or_default(), &reason);
            }
            Some(_) => {
                return Err(Mismatch::Diverged(
                    "the guest ends where its tape goes on".to_owned(),
                ));
            }
        }
    }
}

fn key(label: &Label) -> String {
    json!(label).to_string()
}

fn places_by_label(messages: &[Vec<u8>]) -> HashMap<String, VecDeque<usize>> {
    let mut places: HashMap<String, VecDeque<usize>> = HashMap::new();
    for (at, message) in messages.iter().enumerate() {
        places
            .entry(key(&Label::of(message)))
            .or_default()
            .push_back(at);
        if Label::may_be_empty_for(message) {
            places
                .entry(key(&Label::default()))
                .or_default()
                .push_back(at);
        }
    }
    places
}

impl Replay {
    fn new(tape: VecDeque<Event>, messages: &[Vec<u8>]) -> Self {
        Self {
            tape,
            messages: messages.to_vec(),
            places: places_by_label(messages),
            is_taken: vec![false; messages.len()],
            greetings: HashMap::new(),
            open: HashMap::new(),
            responses: vec![None; messages.len()],
            mismatch: None,
            latest: 0,
            is_waiting: false,
            written: 0,
            progressed: Instant::now(),
        }
    }

    fn is_over(&self) -> bool {
        self.mismatch.is_some() || matches!(self.tape.front(), None | Some(Event::Stop(_)))
    }

    /// The next event, if it is one that `what` can lead to.
    fn expect(&mut self, what: &str, fits: fn(&Event) -> bool) -> Option<Event> {
        if self.is_over() {
            return None;
        }
        self.progressed = Instant::now();
        let event = self.tape.pop_front()?;
        if fits(&event) {
            return Some(event);
        }
        self.mismatch = Some(Mismatch::Diverged(format!(
            "the guest {what} where its tape says otherwise"
        )));
        None
    }

    fn stopped(&mut self, at: Option<usize>, id: &str, reason: &str) {
        if let Some(at) = at {
            self.responses[at] = Some(Response::Stopped(error_for(id, reason)));
        }
    }

    /// The place of the first message with this label that the guest has not taken.
    fn claim(&mut self, label: &Label) -> Option<usize> {
        if let Some(places) = self.places.get_mut(&key(label)) {
            while let Some(at) = places.pop_front() {
                if !self.is_taken[at] {
                    self.is_taken[at] = true;
                    return Some(at);
                }
            }
        }
        self.mismatch = Some(Mismatch::Unrepeatable(
            "the guest took a message that is not at hand".to_owned(),
        ));
        None
    }
}

impl World for Replay {
    fn clock(&mut self, _: u64) -> u64 {
        match self.expect("reads the clock", |event| matches!(event, Event::Clock(_))) {
            Some(Event::Clock(time)) => time,
            _ => 0,
        }
    }

    fn poll_input(&mut self, _: &mut Context<'_>) -> Poll<()> {
        if self.is_waiting {
            return Poll::Pending;
        }
        self.is_waiting = true;
        match self.expect("waits for input", |event| matches!(event, Event::Waited(_))) {
            Some(Event::Waited(true)) => Poll::Ready(()),
            _ => Poll::Pending,
        }
    }

    fn waited(&mut self, _: bool) {
        self.is_waiting = false;
    }

    fn take(&mut self) -> Input {
        let fits = |event: &Event| {
            matches!(
                event,
                Event::Took(_) | Event::Retook(_) | Event::Idle | Event::Ended
            )
        };
        let event = self.expect("reads input", fits);
        let (label, at) = match &event {
            Some(Event::Took(label)) => (label, self.claim(label)),
            Some(Event::Retook(label)) => (label, self.greetings.get(&key(label)).copied()),
            Some(Event::Idle) => return Input::Idle,
            _ => return Input::Ended,
        };
        let Some(at) = at else { return Input::Ended };
        if label.is_greeting() {
            self.greetings.insert(key(label), at);
        }
        if let Some(id) = label.request_id() {
            let is_new = matches!(event, Some(Event::Took(_)));
            self.open.insert(id, is_new.then_some(at));
        }
        self.written = 0;
        self.latest = self.latest.max(at);
        Input::Message(self.messages[at].clone())
    }

    fn spend_output(&mut self, bytes: usize, held: usize) -> Result<(), TooMuchOutput> {
        self.written = self.written.saturating_add(bytes);
        if self.written.max(held) > MAX_OUTPUT_BYTES {
            return Err(TooMuchOutput);
        }
        Ok(())
    }

    fn line(&mut self, line: &[u8], channel: Channel) {
        if channel == Channel::Stderr {
            return;
        }
        let wrote = self.expect("writes", |event| *event == Event::Wrote);
        if wrote.is_none() {
            return;
        }
        for (id, response) in responses(line) {
            if let Some(Some(at)) = settle(&mut self.open, &id) {
                self.responses[at] = Some(Response::Computed {
                    message: response.to_vec(),
                    latest: self.latest,
                });
            }
        }
    }

    fn reason_to_stop(&mut self) -> Option<String> {
        if self.progressed.elapsed() > MAX_SILENCE {
            self.mismatch = Some(Mismatch::Unrepeatable(
                "the guest was silent for 10 minutes".to_owned(),
            ));
        }
        self.is_over().then(String::new)
    }
}
