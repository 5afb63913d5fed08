//! What `page/worker.js` gives to WebAssembly, and what it calls.

#![allow(unsafe_code, reason = "this is the foreign interface")]

use std::io::{self, BufReader, Read, Seek, SeekFrom};

/// Each read is a call to the browser.
const READ_BYTES: usize = 1 << 20;

#[link(wasm_import_module = "page")]
unsafe extern "C" {
    /// Fills at most `length` bytes from `offset` of a file. Returns how many, or -1.
    fn read_file(file: usize, offset: f64, buffer: *mut u8, length: usize) -> isize;
    fn take_answer(bytes: *const u8, length: usize);
}

/// File 0 is the request, and the dropped ones follow.
pub(crate) struct File {
    number: usize,
    offset: u64,
}

pub(crate) fn open(number: usize) -> BufReader<File> {
    BufReader::with_capacity(READ_BYTES, File { number, offset: 0 })
}

pub(crate) fn answer(bytes: &[u8]) {
    // SAFETY: the page only reads those bytes, before it returns.
    unsafe { take_answer(bytes.as_ptr(), bytes.len()) }
}

impl Read for File {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // SAFETY: the page writes only within the buffer, before it returns.
        let read = unsafe {
            read_file(
                self.number,
                self.offset as f64,
                buffer.as_mut_ptr(),
                buffer.len(),
            )
        };
        let unreadable =
            |_| io::Error::other("the browser can't read it; if it has changed, choose it again");
        let read = usize::try_from(read).map_err(unreadable)?;
        self.offset += read as u64;
        Ok(read)
    }
}

/// A bundle is rewound, and no more.
impl Seek for File {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let SeekFrom::Start(offset) = to else {
            return Err(io::ErrorKind::Unsupported.into());
        };
        self.offset = offset;
        Ok(offset)
    }
}
