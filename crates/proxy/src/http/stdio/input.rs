//! The host's messages in their order, except that a response need not wait for those before it.

use std::{collections::VecDeque, io, time::Duration};

use bytes::Bytes;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

use super::BUSY_GRACE;
use crate::{
    Error,
    blocking_io::BlockingIo,
    http::mirror::Outline,
    lines::{Arrival, Lines},
    spawn, system,
};

/// How many messages a response can overtake.
const MAX_HELD: usize = 64;
/// Between looks at whether the host has hung up.
const PAUSE: Duration = Duration::from_secs(1);

type Message = Result<Outline, Error>;

pub(super) struct Input {
    messages: mpsc::Receiver<Message>,
    held: VecDeque<Message>,
}

impl Input {
    pub(super) fn from_stdin() -> io::Result<Self> {
        let (sender, messages) = mpsc::channel(1);
        spawn(move || {
            let mut lines = Lines::new(BlockingIo(io::stdin()));
            loop {
                match lines.next() {
                    Arrival::Lines(lines) => {
                        for line in lines {
                            let message = Outline::of(&Bytes::copy_from_slice(line.message));
                            drop(sender.blocking_send(Ok(message)));
                        }
                    }
                    Arrival::TooLong => {
                        return drop(sender.blocking_send(Err(Error::TooLong("host"))));
                    }
                    Arrival::End => return,
                }
            }
        })?;
        Ok(Self {
            messages,
            held: VecDeque::new(),
        })
    }

    pub(super) async fn next(&mut self) -> Option<Message> {
        match self.held.pop_front() {
            Some(message) => Some(message),
            None => self.messages.recv().await,
        }
    }

    /// Hands out responses while an earlier message holds up the rest. Returns once the host has
    /// hung up, and that message has had as long as any response gets.
    pub(super) async fn read_ahead(&mut self, mut respond: impl FnMut(Outline)) {
        while self.held.len() < MAX_HELD {
            match timeout(PAUSE, self.messages.recv()).await {
                Ok(Some(Ok(message))) if message.is_response() => respond(message),
                Ok(Some(message)) => self.held.push_back(message),
                Ok(None) => break,
                Err(_) if system::host_hung_up() => break,
                Err(_) => {}
            }
        }
        while !(self.messages.is_closed() || system::host_hung_up()) {
            sleep(PAUSE).await;
        }
        sleep(BUSY_GRACE).await;
    }
}
