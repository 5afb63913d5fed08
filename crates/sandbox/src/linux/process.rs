//! The thread that waits in a system call: its memory, its folders and its descriptors.

use std::{
    ffi::OsString,
    fs::{self, File},
    io,
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStringExt, fs::FileExt},
    },
    path::{Path, PathBuf},
};

use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::calls::Named;

/// As the kernel has them.
const MAX_LINKS: u32 = 40;
const MAX_PATH_BYTES: usize = 4096;
const USUAL_PATH_BYTES: usize = 256;

/// What a call does where its path ends in a symbolic link.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LastLink {
    Follow,
    Keep,
}

pub(super) struct Caller {
    pub(super) id: u64,
    pub(super) arguments: [u64; 6],
    thread: u32,
}

impl Caller {
    pub(super) fn of(call: &libc::seccomp_notif) -> Self {
        Self {
            id: call.id,
            arguments: call.data.args,
            thread: call.pid,
        }
    }

    pub(super) fn number(&self, argument: usize) -> i32 {
        self.arguments[argument] as i32
    }

    /// Up to `most` bytes; fewer where its memory ends.
    pub(super) fn read(&self, address: u64, most: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; most];
        let length = File::open(self.own("mem"))?.read_at(&mut bytes, address)?;
        bytes.truncate(length);
        Ok(bytes)
    }

    /// The path as it was spelled, from the root.
    pub(super) fn path(&self, named: Named) -> io::Result<PathBuf> {
        for most in [USUAL_PATH_BYTES, MAX_PATH_BYTES] {
            let mut bytes = self.read(self.arguments[named.path], most)?;
            if let Some(end) = bytes.iter().position(|byte| *byte == 0) {
                bytes.truncate(end);
                let start = match named.folder.map(|argument| self.number(argument)) {
                    None | Some(libc::AT_FDCWD) => self.own("cwd"),
                    Some(folder) => self.own(&format!("fd/{folder}")),
                };
                return Ok(start.join(OsString::from_vec(bytes)));
            }
        }
        Err(io::ErrorKind::InvalidFilename.into())
    }

    /// Follows links as the caller would, and says whether something is there.
    /// Its own part of `/proc` comes out as `/proc/self`.
    pub(super) fn resolve(&self, path: &Path, last_link: LastLink) -> (PathBuf, bool) {
        let follows_last = last_link == LastLink::Follow;
        let steps = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let mut place = PathBuf::new();
        let mut rest = steps(path);
        let mut links = 0;
        let mut exists = true;
        while let Some(step) = rest.pop() {
            match step.as_encoded_bytes() {
                b"." => continue,
                b".." => _ = place.pop(),
                b"self" | b"thread-self" if place == Path::new("/proc") => place = self.own(""),
                _ => place.push(step),
            }
            match fs::read_link(&place) {
                Ok(target) if links < MAX_LINKS && (follows_last || !rest.is_empty()) => {
                    links += 1;
                    place.pop();
                    rest.extend(steps(&target));
                }
                Err(error) => {
                    exists = !matches!(
                        error.kind(),
                        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                    )
                }
                Ok(_) => exists = true,
            }
        }
        let mut names = place.strip_prefix("/proc").into_iter().flatten();
        if names
            .next()
            .is_some_and(|process| self.own("task").join(process).exists())
        {
            place = Path::new("/proc/self").iter().chain(names).collect();
        }
        (place, exists)
    }

    /// The process that the thread is part of.
    pub(super) fn process(&self) -> io::Result<Pid> {
        self.status("Tgid:", |text| Pid::from_raw(text.parse().ok()?))
    }

    pub(super) fn umask(&self) -> io::Result<u32> {
        self.status("Umask:", |text| u32::from_str_radix(text, 8).ok())
    }

    fn status<T>(&self, label: &str, parse: impl Fn(&str) -> Option<T>) -> io::Result<T> {
        let status = fs::read(self.own("status"))?;
        String::from_utf8_lossy(&status)
            .lines()
            .find_map(|line| parse(line.strip_prefix(label)?.trim()))
            .ok_or(io::ErrorKind::NotFound.into())
    }

    /// A copy of the descriptor in this argument.
    pub(super) fn descriptor(&self, argument: usize) -> io::Result<OwnedFd> {
        let process = pidfd_open(self.process()?, PidfdFlags::empty())?;
        Ok(pidfd_getfd(
            process,
            self.number(argument),
            PidfdGetfdFlags::empty(),
        )?)
    }

    pub(super) fn own(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.thread).into()
    }
}
