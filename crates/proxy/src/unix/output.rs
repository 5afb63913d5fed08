//! Reads a server's output, though a process that outlives the server may hold the pipe open.

use std::{
    io::{self, PipeReader, Read, Take},
    process::ChildStdout,
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    io::ioctl_fionread,
};

pub(crate) struct Output {
    pipe: Take<ChildStdout>,
    /// Its other end is closed when the server has exited. None if there is no more to watch for.
    exit: Option<PipeReader>,
}

impl Output {
    /// Ends when every process has closed the pipe.
    pub(super) fn until_closed(pipe: ChildStdout) -> Self {
        Self {
            pipe: pipe.take(u64::MAX),
            exit: None,
        }
    }

    /// Ends sooner if `exit` does, after what the pipe holds by then.
    pub(super) fn until_exit(pipe: ChildStdout, exit: PipeReader) -> Self {
        Self {
            exit: Some(exit),
            ..Self::until_closed(pipe)
        }
    }

    /// Waits for output or for the exit. Returns whether the server has exited.
    fn wait(&self, exit: &PipeReader) -> io::Result<bool> {
        let mut watched = [
            PollFd::new(exit, PollFlags::IN),
            PollFd::new(self.pipe.get_ref(), PollFlags::IN),
        ];
        poll(&mut watched, None)?;
        Ok(!watched[0].revents().is_empty())
    }
}

impl Read for Output {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(exit) = &self.exit
            && self.wait(exit)?
        {
            let unread = ioctl_fionread(self.pipe.get_ref())?;
            self.pipe.set_limit(unread);
            self.exit = None;
        }
        self.pipe.read(buffer)
    }
}
