//! Python's compiler, as a process of ours.

use std::{
    ffi::OsStr,
    io::{self, Read, Write},
    path::Path,
    process::{Child, Command, Stdio},
};

const SCRIPT: &str = include_str!("compile.py");

pub(super) struct Compiler(Child);

/// What a `.pyc` file has before and after the fields that describe its source.
pub(super) struct Compiled {
    pub(super) magic: [u8; 4],
    pub(super) code: Vec<u8>,
}

impl Compiler {
    pub(super) fn command(interpreter: &Path) -> Command {
        let mut python = Command::new(interpreter);
        // With these flags it loads only the standard library: no `.pth` file, and nothing of the server's.
        python
            .args(["-I", "-S", "-B", "-c", SCRIPT])
            .current_dir("/");
        python
    }

    pub(super) fn spawn(mut command: Command) -> io::Result<Self> {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .map(Self)
    }

    /// None if `text` doesn't compile, or this Python would not look for it under `cache_name`.
    pub(super) fn compile(
        &mut self,
        source: &Path,
        cache_name: &OsStr,
        text: &[u8],
    ) -> io::Result<Option<Compiled>> {
        let (Some(input), Some(output)) = (&mut self.0.stdin, &mut self.0.stdout) else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let path = source.as_os_str().as_encoded_bytes();
        let name = cache_name.as_encoded_bytes();
        let lengths = format!("{} {} {}\n", path.len(), name.len(), text.len());
        input.write_all(&[lengths.as_bytes(), path, name, text].concat())?;

        let mut length = [0; 4];
        output.read_exact(&mut length)?;
        let mut answer = vec![0; u32::from_le_bytes(length) as usize];
        output.read_exact(&mut answer)?;
        Ok(answer.split_first_chunk().map(|(magic, code)| Compiled {
            magic: *magic,
            code: code.to_vec(),
        }))
    }
}

impl Drop for Compiler {
    fn drop(&mut self) {
        // Waiting closes its stdin first, which ends it.
        let _ = self.0.wait();
    }
}
