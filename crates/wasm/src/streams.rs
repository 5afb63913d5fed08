//! A guest's standard streams and clocks, all of which go through its [`World`].

use std::{
    future::poll_fn,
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
    fn spend_output(&mut self, bytes: usize, held: usize) -> Result<(), String>;
    fn line(&mut self, line: &[u8], is_stderr: bool);
    /// Why the guest must stop now, if it must.
    fn verdict(&mut self) -> Option<String>;
}

pub(crate) enum Input {
    Message(Vec<u8>),
    Idle,
    Ended,
}

pub(crate) type SharedWorld = Arc<Mutex<dyn World>>;

/// Clones share what is left of the current line.
#[derive(Clone)]
pub(crate) struct Stdin(SharedWorld, Arc<Mutex<Bytes>>);

#[derive(Clone)]
pub(crate) struct Output {
    world: SharedWorld,
    line: Arc<Mutex<Vec<u8>>>,
    is_stderr: bool,
}

pub(crate) struct Clock(SharedWorld, Instant);

/// Tells the world how a wait ended, even if that is by being dropped.
struct Wait<'a>(&'a SharedWorld, bool);

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.0.lock().waited(self.1);
    }
}

impl Stdin {
    pub(crate) fn new(world: &SharedWorld) -> Self {
        Self(Arc::clone(world), Arc::default())
    }
}

#[async_trait]
impl Pollable for Stdin {
    async fn ready(&mut self) {
        if self.1.lock().is_empty() {
            let mut wait = Wait(&self.0, false);
            poll_fn(|context| self.0.lock().poll_input(context)).await;
            wait.1 = true;
            drop(wait);
        }
    }
}

impl InputStream for Stdin {
    fn read(&mut self, size: usize) -> StreamResult<Bytes> {
        let mut rest = self.1.lock();
        if rest.is_empty() && size > 0 {
            match self.0.lock().take() {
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
    pub(crate) fn new(world: &SharedWorld, is_stderr: bool) -> Self {
        Self {
            world: Arc::clone(world),
            line: Arc::default(),
            is_stderr,
        }
    }
}

#[async_trait]
impl Pollable for Output {
    async fn ready(&mut self) {}
}

impl OutputStream for Output {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        let (mut line, mut world) = (self.line.lock(), self.world.lock());
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let surcharge = if piece.ends_with(b"\n") && !self.is_stderr {
                LINE_BYTES
            } else {
                0
            };
            world
                .spend_output(piece.len() + surcharge, line.len())
                .map_err(|why| StreamError::trap(&why))?;
            line.extend(piece);
            if line.pop_if(|last| *last == b'\n').is_some() {
                let whole = std::mem::take(&mut *line);
                world.line(whole.strip_suffix(b"\r").unwrap_or(&whole), self.is_stderr);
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
        Self(Arc::clone(world), Instant::now())
    }
}

impl HostWallClock for Clock {
    fn resolution(&self) -> Duration {
        Duration::from_nanos(1)
    }

    fn now(&self) -> Duration {
        Duration::from_nanos(
            self.0.lock().clock(
                SystemTime::UNIX_EPOCH
                    .elapsed()
                    .unwrap_or_default()
                    .as_nanos() as u64,
            ),
        )
    }
}

impl HostMonotonicClock for Clock {
    fn resolution(&self) -> u64 {
        1
    }

    fn now(&self) -> u64 {
        self.0.lock().clock(self.1.elapsed().as_nanos() as u64)
    }
}
