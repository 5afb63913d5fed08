//! A guest's standard streams and clocks, all of which go through its [`World`].

use std::{
    future::poll_fn,
    mem,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant, SystemTime},
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use wasmtime_wasi::{
    HostMonotonicClock, HostWallClock, async_trait,
    cli::{IsTerminal, StdinStream, StdoutStream},
    p2::{InputStream, OutputStream, Pollable, StreamError, StreamResult},
};

/// What a line on stdout counts for besides its length, since each may take a file to keep.
const LINE_BYTES: usize = 4096;
const WRITE_BYTES: usize = 1 << 20;

/// All that is outside a guest: the real thing, or a tape of it.
pub(crate) trait World: Send {
    fn clock(&mut self, real: u64) -> u64;
    /// Ready when there is input, or its end.
    fn poll_input(&mut self, context: &mut Context<'_>) -> Poll<()>;
    fn waited(&mut self, until_input: bool);
    fn take(&mut self) -> Input;
    /// `held` is what it has written of the current line before.
    fn spend_output(&mut self, bytes: usize, held: usize) -> Result<(), TooMuchOutput>;
    fn line(&mut self, line: &[u8], channel: Channel);
    /// Why the guest must stop now, if it must.
    fn reason_to_stop(&mut self) -> Option<String>;
}

pub(crate) enum Input {
    Message(Vec<u8>),
    Idle,
    Ended,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Channel {
    Stdout,
    Stderr,
}

#[derive(Debug, thiserror::Error)]
#[error("it wrote more than its limit (see --output)")]
pub(crate) struct TooMuchOutput;

pub(crate) type SharedWorld = Arc<Mutex<dyn World>>;

#[derive(Clone)]
pub(crate) struct Stdin {
    world: SharedWorld,
    /// What is left of the current line, which clones share.
    rest: Arc<Mutex<Bytes>>,
}

#[derive(Clone)]
pub(crate) struct Output {
    world: SharedWorld,
    line: Arc<Mutex<Vec<u8>>>,
    channel: Channel,
}

pub(crate) struct Clock {
    world: SharedWorld,
    started: Instant,
}

/// Tells the world how a wait ended, even if that is by being dropped.
struct Wait<'a> {
    world: &'a SharedWorld,
    until_input: bool,
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.world.lock().waited(self.until_input);
    }
}

impl Stdin {
    pub(crate) fn new(world: &SharedWorld) -> Self {
        Self {
            world: Arc::clone(world),
            rest: Arc::default(),
        }
    }
}

#[async_trait]
impl Pollable for Stdin {
    async fn ready(&mut self) {
        if self.rest.lock().is_empty() {
            let mut wait = Wait {
                world: &self.world,
                until_input: false,
            };
            poll_fn(|context| self.world.lock().poll_input(context)).await;
            wait.until_input = true;
            drop(wait);
        }
    }
}

impl InputStream for Stdin {
    fn read(&mut self, size: usize) -> StreamResult<Bytes> {
        let mut rest = self.rest.lock();
        if rest.is_empty() && size > 0 {
            match self.world.lock().take() {
                Input::Message(message) => *rest = [&message[..], b"\n"].concat().into(),
                Input::Idle => {}
                Input::Ended => return Err(StreamError::Closed),
            }
        }
        let size = size.min(rest.len());
        Ok(rest.split_to(size))
    }
}

impl StdinStream for Stdin {
    fn p2_stream(&self) -> Box<dyn InputStream> {
        Box::new(self.clone())
    }

    /// Only WASI 0.3 would use it.
    fn async_stream(&self) -> Box<dyn AsyncRead + Send + Sync> {
        Box::new(tokio::io::empty())
    }
}

impl Output {
    pub(crate) fn new(world: &SharedWorld, channel: Channel) -> Self {
        Self {
            world: Arc::clone(world),
            line: Arc::default(),
            channel,
        }
    }
}

#[async_trait]
impl Pollable for Output {
    async fn ready(&mut self) {}
}

impl OutputStream for Output {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        let mut line = self.line.lock();
        let mut world = self.world.lock();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let surcharge = if piece.ends_with(b"\n") && self.channel == Channel::Stdout {
                LINE_BYTES
            } else {
                0
            };
            world
                .spend_output(piece.len() + surcharge, line.len())
                .map_err(|error| StreamError::trap(&error.to_string()))?;
            line.extend(piece);
            if line.pop_if(|last| *last == b'\n').is_some() {
                let whole = mem::take(&mut *line);
                world.line(whole.strip_suffix(b"\r").unwrap_or(&whole), self.channel);
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(WRITE_BYTES)
    }
}

impl StdoutStream for Output {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}

impl IsTerminal for Stdin {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl IsTerminal for Output {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl Clock {
    pub(crate) fn new(world: &SharedWorld) -> Self {
        Self {
            world: Arc::clone(world),
            started: Instant::now(),
        }
    }
}

impl HostWallClock for Clock {
    fn resolution(&self) -> Duration {
        Duration::from_nanos(1)
    }

    fn now(&self) -> Duration {
        let mut world = self.world.lock();
        let real = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Duration::from_nanos(world.clock(real.as_nanos() as u64))
    }
}

impl HostMonotonicClock for Clock {
    fn resolution(&self) -> u64 {
        1
    }

    fn now(&self) -> u64 {
        self.world
            .lock()
            .clock(self.started.elapsed().as_nanos() as u64)
    }
}
