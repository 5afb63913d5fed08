use std::io::{self, BufRead, Read, Write};

use crate::system;

/// Waits where a standard stream would not: some hosts hand over non-blocking pipes.
pub(crate) struct BlockingIo<T>(pub(crate) T);

impl BlockingIo<io::Stdin> {
    /// False at the end. What has come stays in the buffer that all readers of stdin share.
    pub(crate) fn wait_for_input(&self) -> io::Result<bool> {
        retry(
            || Ok(!self.0.lock().fill_buf()?.is_empty()),
            system::wait_for_stdin,
        )
    }
}

impl Read for BlockingIo<io::Stdin> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        retry(|| self.0.read(buffer), system::wait_for_stdin)
    }
}

impl Write for BlockingIo<io::Stdout> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        retry(|| self.0.write(bytes), system::wait_for_stdout)
    }

    fn flush(&mut self) -> io::Result<()> {
        retry(|| self.0.flush(), system::wait_for_stdout)
    }
}

fn retry<T>(mut attempt: impl FnMut() -> io::Result<T>, wait: fn()) -> io::Result<T> {
    loop {
        match attempt() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => wait(),
            done => return done,
        }
    }
}
