//! Gives a guest what a tape says that it got, and notes what it answers.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use mcp_receipt_grant::Reach;
use parking_lot::Mutex;

use crate::{
    Guest, instance,
    streams::{Input, SharedWorld, World},
    tape::{Event, Label, error_for, responses, settle},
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
    /// With the latest of the host's messages that it had taken.
    Computed(Vec<u8>, usize),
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
    /// The places of the messages that the guest has not taken, by label.
    untaken: HashMap<String, VecDeque<usize>>,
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
    let parts = transcript
        .tape
        .iter()
        .map(|part| serde_json::from_slice::<Vec<Event>>(part));
    let tape: VecDeque<Event> = parts
        .collect::<Result<Vec<_>, _>>()
        .map_err(|error| unreadable(&error))?
        .into_iter()
        .flatten()
        .collect();
    if let Some(Event::Unrepeatable(why)) = tape
        .iter()
        .find(|event| matches!(event, Event::Unrepeatable(_)))
    {
        return Err(Mismatch::Unrepeatable(why.clone()));
    }
    let starts = Vec::from_iter(tape.iter().filter_map(|event| {
        if let Event::Start(start) = event {
            Some(start.clone())
        } else {
            None
        }
    }));
    if starts
        .windows(2)
        .any(|pair| (&pair[0].arguments, pair[0].memory) != (&pair[1].arguments, pair[1].memory))
    {
        return Err(Mismatch::Diverged(
            "its tape changes the guest's arguments midway".to_owned(),
        ));
    }
    let mut pairs = tape.iter().zip(tape.iter().skip(1));
    let uses_timers = pairs
        .any(|(event, next)| *event == Event::Waited(false) && !matches!(next, Event::Stop(_)));
    let compared = run(guest, tape, &transcript.sent).and_then(|computed| {
        let compare = |Recorded {
                           seq,
                           request,
                           after,
                           message,
                       }: &Recorded| match computed.get(*request) {
            Some(Some(Response::Computed(own, latest))) if own == message && latest < after => {
                Ok(0)
            }
            Some(Some(Response::Stopped(own))) if own == message => Ok(1),
            _ => Err(Mismatch::Diverged(format!(
                "the response at entry {seq} is not what the module gives"
            ))),
        };
        let stopped = transcript
            .responses
            .iter()
            .map(compare)
            .sum::<Result<_, _>>()?;
        let first = starts
            .first()
            .filter(|_| stopped < transcript.responses.len());
        let first = first.ok_or(Mismatch::Unrepeatable(
            "the guest gave no response to compare".to_owned(),
        ))?;
        Ok(Claims {
            stopped,
            restarts: starts.len() - 1,
            arguments: first.arguments.clone(),
        })
    });
    // The tape doesn't say whether a timer ran out just as input came.
    compared.map_err(|mismatch| match mismatch {
        Mismatch::Diverged(why) if uses_timers => {
            Mismatch::Unrepeatable(format!("it waits for timers and input at once, and {why}"))
        }
        other => other,
    })
}

fn unreadable(error: &dyn std::fmt::Display) -> Mismatch {
    Mismatch::Unrepeatable(format!("its tape can't be played: {error}"))
}

fn run(
    guest: &Guest,
    tape: VecDeque<Event>,
    messages: &[Vec<u8>],
) -> Result<Vec<Option<Response>>, Mismatch> {
    let mut untaken: HashMap<String, VecDeque<usize>> = HashMap::new();
    messages.iter().enumerate().for_each(|(at, message)| {
        untaken
            .entry(key(&Label::of(message)))
            .or_default()
            .push_back(at)
    });
    let replay = Arc::new(Mutex::new(Replay {
        tape,
        messages: messages.to_vec(),
        untaken,
        greetings: HashMap::new(),
        open: HashMap::new(),
        responses: vec![None; messages.len()],
        mismatch: None,
        latest: 0,
        is_waiting: false,
        written: 0,
        progressed: Instant::now(),
    }));
    // Its timers fire as soon as it waits for nothing else.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .start_paused(true)
        .build();
    let (runtime, world): (_, SharedWorld) =
        (runtime.map_err(|error| unreadable(&error))?, replay.clone());
    let mut reason = String::new();
    loop {
        let mut own = replay.lock();
        own.mismatch.take().map_or(Ok(()), Err)?;
        match own.tape.pop_front() {
            None => return Ok(std::mem::take(&mut own.responses)),
            Some(Event::Start(mut start)) => {
                start.memory = start.memory.min(MAX_MEMORY_BYTES);
                drop(own);
                runtime.block_on(instance::run(guest, &start, &Reach::default(), &world));
            }
            Some(Event::Stop(why)) => {
                reason = why;
                std::mem::take(&mut own.open)
                    .into_iter()
                    .for_each(|(id, at)| own.stopped(at, &id, &reason));
            }
            Some(Event::Dropped(label)) => {
                let at = own.claim(&label);
                own.stopped(at, &label.asks().unwrap_or_default(), &reason);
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
    serde_json::json!(label).to_string()
}

impl Replay {
    fn is_over(&self) -> bool {
        self.mismatch.is_some() || matches!(self.tape.front(), None | Some(Event::Stop(_)))
    }

    /// The next event, if it is one that `what` can lead to.
    fn expect(&mut self, what: &str, fits: fn(&Event) -> bool) -> Option<Event> {
        if self.is_over() {
            return None;
        }
        self.progressed = Instant::now();
        let event = self.tape.pop_front().filter(fits);
        self.mismatch = event
            .is_none()
            .then(|| Mismatch::Diverged(format!("the guest {what} where its tape says otherwise")));
        event
    }

    fn stopped(&mut self, at: Option<usize>, id: &str, reason: &str) {
        at.into_iter()
            .for_each(|at| self.responses[at] = Some(Response::Stopped(error_for(id, reason))));
    }

    fn claim(&mut self, label: &Label) -> Option<usize> {
        let found = self
            .untaken
            .get_mut(&key(label))
            .and_then(VecDeque::pop_front);
        self.mismatch = found.is_none().then(|| {
            Mismatch::Unrepeatable("the guest took a message that is not at hand".to_owned())
        });
        found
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
        let is_new = !std::mem::replace(&mut self.is_waiting, true);
        match is_new
            .then(|| self.expect("waits for input", |event| matches!(event, Event::Waited(_))))
        {
            Some(Some(Event::Waited(true))) => Poll::Ready(()),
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
        let (label, at, is_new) = match self.expect("reads input", fits) {
            Some(Event::Took(label)) => (label.clone(), self.claim(&label), true),
            Some(Event::Retook(label)) => (
                label.clone(),
                self.greetings.get(&key(&label)).copied(),
                false,
            ),
            Some(Event::Idle) => return Input::Idle,
            _ => return Input::Ended,
        };
        let Some(at) = at else { return Input::Ended };
        if label.is_greeting() {
            self.greetings.insert(key(&label), at);
        }
        self.open
            .extend(label.asks().map(|id| (id, is_new.then_some(at))));
        (self.written, self.latest) = (0, self.latest.max(at));
        Input::Message(self.messages[at].clone())
    }

    fn spend_output(&mut self, bytes: usize, held: usize) -> Result<(), String> {
        self.written = self.written.saturating_add(bytes);
        (self.written.max(held) <= MAX_OUTPUT_BYTES)
            .then_some(())
            .ok_or_else(String::new)
    }

    fn line(&mut self, line: &[u8], is_stderr: bool) {
        if is_stderr
            || self
                .expect("writes", |event| *event == Event::Wrote)
                .is_none()
        {
            return;
        }
        for (id, response) in responses(line) {
            if let Some(Some(at)) = settle(&mut self.open, &id) {
                self.responses[at] = Some(Response::Computed(response.to_vec(), self.latest));
            }
        }
    }

    fn verdict(&mut self) -> Option<String> {
        if self.progressed.elapsed() > MAX_SILENCE {
            self.mismatch = Some(Mismatch::Unrepeatable(
                "the guest was silent for 10 minutes".to_owned(),
            ));
        }
        self.is_over().then(String::new)
    }
}
