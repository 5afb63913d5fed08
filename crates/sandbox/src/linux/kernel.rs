//! The system calls that no library wraps.

#![allow(unsafe_code, reason = "system calls")]

use std::{
    io, mem,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    ptr,
};

use libc::{seccomp_notif, seccomp_notif_resp, sock_filter, sock_fprog};
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
};

const LANDLOCK_CREATE_RULESET_VERSION: u32 = 1;
/// From Linux 6.6: switch straight to the other side, on the same core.
const SYNC_WAKE_UP: u64 = 1;

/// Where the filtered system calls arrive.
pub(super) struct Listener(OwnedFd);

#[derive(Debug)]
pub(super) enum Answer {
    /// The kernel goes on with it.
    Proceed,
    /// It returns this.
    Done(Result<(), Errno>),
    /// It returns a descriptor of this file, with these flags.
    Opened { file: OwnedFd, flags: u32 },
}

impl Answer {
    /// For an `open` with these `flags`.
    pub(super) fn opened(file: impl Into<OwnedFd>, flags: i32) -> Self {
        Self::Opened {
            file: file.into(),
            flags: (flags & libc::O_CLOEXEC) as u32,
        }
    }

    pub(super) fn proceeds(&self) -> bool {
        matches!(self, Self::Proceed)
    }
}

/// Filters the calling thread and all that it starts, for good.
pub(super) fn install(filter: &[sock_filter]) -> io::Result<OwnedFd> {
    rustix::thread::set_no_new_privs(true)?;
    let program = sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_ptr().cast_mut(),
    };
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: the kernel only reads `program` and `filter`, and returns a descriptor that is ours alone.
    unsafe {
        match libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &raw const program,
        ) {
            ..0 => Err(io::Error::last_os_error()),
            listener => Ok(OwnedFd::from_raw_fd(listener as i32)),
        }
    }
}

/// 0 if there is none.
pub(super) fn landlock_version() -> u32 {
    // SAFETY: with this flag it reads no memory.
    let version = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            ptr::null::<u8>(),
            0usize,
            LANDLOCK_CREATE_RULESET_VERSION,
        )
    };
    version.try_into().unwrap_or(0)
}

impl Listener {
    pub(super) fn new(descriptor: OwnedFd) -> Self {
        // SAFETY: its argument is a number. An older kernel refuses it, and is only slower.
        unsafe {
            libc::ioctl(
                descriptor.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS,
                SYNC_WAKE_UP,
            )
        };
        Self(descriptor)
    }

    /// None once no process is left.
    pub(super) fn next(&self) -> Option<seccomp_notif> {
        loop {
            let mut watched = [PollFd::new(&self.0, PollFlags::IN)];
            match poll(&mut watched, None) {
                Err(Errno::INTR) => continue,
                Ok(_) if watched[0].revents().contains(PollFlags::IN) => {}
                _ => return None,
            }
            // SAFETY: it is plain numbers, which the kernel wants zeroed and then fills.
            unsafe {
                let mut call: seccomp_notif = mem::zeroed();
                // It fails if the caller was interrupted meanwhile.
                if libc::ioctl(
                    self.0.as_raw_fd(),
                    libc::SECCOMP_IOCTL_NOTIF_RECV,
                    &raw mut call,
                ) == 0
                {
                    return Some(call);
                }
            }
        }
    }

    /// Whether its caller still waits, so that what was read under that process id was its own.
    pub(super) fn is_waiting(&self, id: u64) -> bool {
        // SAFETY: the kernel only reads `id`.
        unsafe {
            libc::ioctl(
                self.0.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_ID_VALID,
                &raw const id,
            ) == 0
        }
    }

    pub(super) fn answer(&self, id: u64, answer: Answer) {
        let (error, flags) = match answer {
            Answer::Proceed => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Answer::Done(outcome) => (outcome.err().map_or(0, |error| -error.raw_os_error()), 0),
            Answer::Opened { file, flags } => match self.hand_over(id, &file, flags) {
                Ok(()) => return,
                Err(error) => (-error.raw_os_error().unwrap_or(libc::EACCES), 0),
            },
        };
        let response = seccomp_notif_resp {
            id,
            val: 0,
            error,
            flags,
        };
        // SAFETY: the kernel only reads `response`. It fails only if the caller was killed.
        unsafe {
            libc::ioctl(
                self.0.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_SEND,
                &raw const response,
            )
        };
    }

    /// Answers the call with a copy of `file`.
    fn hand_over(&self, id: u64, file: &OwnedFd, flags: u32) -> io::Result<()> {
        let request = libc::seccomp_notif_addfd {
            id,
            flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: file.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: flags,
        };
        // SAFETY: the kernel only reads `request`.
        let outcome = unsafe {
            libc::ioctl(
                self.0.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_ADDFD,
                &raw const request,
            )
        };
        match outcome {
            ..0 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }
}
