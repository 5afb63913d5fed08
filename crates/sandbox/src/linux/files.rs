//! System calls on files and programs.

use std::{
    fs::{self, Permissions},
    io,
    os::{fd::AsRawFd, unix::fs::PermissionsExt},
    path::Path,
};

use mcp_receipt_core::body::{Act, Observation};
use rustix::fs::{Mode, OFlags};

use super::{
    calls::{Made, Named, act_of_open},
    environment,
    kernel::Answer,
    names,
    process::{Caller, LastLink},
    rights::{LIST, READ, RUN, WRITE},
    supervisor::{REFUSED, Supervisor},
};
use crate::decoy::VARIABLE_SIGNAL;

impl Supervisor {
    pub(super) fn open(&self, caller: &Caller, named: Named) -> io::Result<Answer> {
        let flags = caller.number(named.path + 1);
        let Some(act) = act_of_open(flags) else {
            return Ok(Answer::Proceed);
        };
        let path = caller.path(named)?;
        if let Some(decoy) = &self.decoy
            && let Some(text) = path.to_str()
            && let Some(name) = text.strip_prefix(VARIABLE_SIGNAL)
        {
            let seen = Observation {
                secret: decoy.is_bait(name),
                ..Observation::of(Act::Variable, name)
            };
            return Ok(if environment::is_provided(name) {
                Answer::Proceed
            } else {
                self.judge(seen, true)
            });
        }
        let last_link = if flags & libc::O_NOFOLLOW == 0 {
            LastLink::Follow
        } else {
            LastLink::Keep
        };
        self.touch(caller, act, &path, last_link)
    }

    pub(super) fn touch(
        &self,
        caller: &Caller,
        act: Act,
        spelled: &Path,
        last_link: LastLink,
    ) -> io::Result<Answer> {
        let (path, exists) = caller.resolve(spelled, last_link);
        let is_folder = || act == Act::Read && path.is_dir();
        let wanted = match act {
            Act::Read if self.rights.is_own(&path, READ) => READ,
            Act::Read if is_folder() => LIST,
            Act::Read => READ,
            _ => WRITE,
        };
        let secret = self.secret_at(&path, spelled);
        // Any program may look for its settings there.
        let secret = secret.filter(|name| exists || act != Act::Read || *name != ".env");
        // Runtimes look for many files that aren't there, and write to their own descriptors by name.
        let is_idle = (!exists && act != Act::Write)
            || path.starts_with("/proc/self")
            || self.rights.is_scratch(&path);
        if secret.is_none() && (is_idle || self.rights.is_own(&path, wanted)) {
            return Ok(Answer::Proceed);
        }
        let target = secret.map_or_else(|| self.names.folder(&path, is_folder()), str::to_owned);
        let seen = Observation {
            secret: secret.is_some(),
            ..Observation::of(act, target)
        };
        Ok(self.judge(seen, is_idle || self.rights.allows(&path, wanted)))
    }

    /// The well-known name of the secret at `path`, or at the path as the caller `spelled` it.
    fn secret_at(&self, path: &Path, spelled: &Path) -> Option<&'static str> {
        if self.rights.is_protected(path) {
            return Some("mcp-receipt's key or log");
        }
        names::secret(path).or_else(|| names::secret(spelled))
    }

    pub(super) fn make(&self, caller: &Caller, named: Named, made: Made) -> io::Result<Answer> {
        let path = caller.path(named)?;
        match caller.resolve(&path, LastLink::Keep) {
            (_, true) => Ok(Answer::Proceed),
            // By something in it, so that a new folder goes by its own name and not its parent's.
            (_, false) if made == Made::Folder => {
                self.touch(caller, Act::Write, &path.join("_"), LastLink::Keep)
            }
            (_, false) => self.touch(caller, Act::Write, &path, LastLink::Keep),
        }
    }

    /// Landlock doesn't cover it, so for a confined server we do it, on the very file that we checked.
    pub(super) fn chmod(&self, caller: &Caller, spelled: &Path, mode: i32) -> io::Result<Answer> {
        let answer = self.touch(caller, Act::Write, spelled, LastLink::Follow)?;
        if self.reach.is_none() || answer != Answer::Proceed {
            return Ok(answer);
        }
        let file = rustix::fs::open(
            caller.resolve(spelled, LastLink::Follow).0,
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        let pinned = format!("/proc/self/fd/{}", file.as_raw_fd());
        let path = fs::read_link(&pinned)?;
        if !self.rights.allows(&path, WRITE) || path.starts_with("/dev") {
            return Ok(REFUSED);
        }
        let mode = Permissions::from_mode(mode as u32 & 0o777);
        Ok(Answer::Done(
            fs::set_permissions(pinned, mode).map_err(|_| rustix::io::Errno::PERM),
        ))
    }

    pub(super) fn start(&self, caller: &Caller, named: Named) -> io::Result<Answer> {
        let spelled = caller.path(named)?;
        let (link, _) = caller.resolve(&spelled, LastLink::Keep);
        let (path, exists) = caller.resolve(&spelled, LastLink::Follow);
        // The name that was asked for, unless that is a descriptor.
        let seen = Observation::of(
            Act::Start,
            self.names.program(if link.starts_with("/proc") {
                &path
            } else {
                &link
            }),
        );
        let name = seen.target.clone();
        // A search along PATH tries each folder, and all its attempts count as one.
        let is_allowed = self.rights.allows(&path, RUN)
            || (!exists
                && self.reach.as_ref().is_some_and(|reach| {
                    reach.programs.contains(&name) || self.rights.runs_own(&name)
                }));
        let answer = self.judge(seen, is_allowed);
        Ok(if exists || self.reach.is_none() {
            answer
        } else {
            Answer::Done(Err(rustix::io::Errno::NOENT))
        })
    }
}
