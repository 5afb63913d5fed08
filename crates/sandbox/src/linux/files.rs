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
    calls::{Named, act_of_open},
    environment,
    kernel::Answer,
    names,
    process::Caller,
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
        if let Some((decoy, name)) = self.decoy.as_ref().zip(
            path.to_str()
                .and_then(|path| path.strip_prefix(VARIABLE_SIGNAL)),
        ) {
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
        self.touch(caller, act, &path, flags & libc::O_NOFOLLOW == 0)
    }

    pub(super) fn touch(
        &self,
        caller: &Caller,
        act: Act,
        spelled: &Path,
        follows: bool,
    ) -> io::Result<Answer> {
        let (path, exists) = caller.resolve(spelled, follows);
        let is_folder = || act == Act::Read && path.is_dir();
        let wanted = match act {
            Act::Read if self.rights.is_own(&path, READ) => READ,
            Act::Read if is_folder() => LIST,
            Act::Read => READ,
            _ => WRITE,
        };
        let ours = self
            .rights
            .is_protected(&path)
            .then_some("mcp-receipt's key or log");
        let secret = ours
            .or_else(|| names::secret(&path))
            .or_else(|| names::secret(spelled));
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

    pub(super) fn make(
        &self,
        caller: &Caller,
        named: Named,
        is_folder: bool,
    ) -> io::Result<Answer> {
        let path = caller.path(named)?;
        match caller.resolve(&path, false) {
            (_, true) => Ok(Answer::Proceed),
            // By something in it, so that a new folder goes by its own name and not its parent's.
            (_, false) if is_folder => self.touch(caller, Act::Write, &path.join("_"), false),
            (_, false) => self.touch(caller, Act::Write, &path, false),
        }
    }

    /// Landlock doesn't cover it, so for a confined server we do it, on the very file that we checked.
    pub(super) fn chmod(&self, caller: &Caller, spelled: &Path, mode: i32) -> io::Result<Answer> {
        let answer = self.touch(caller, Act::Write, spelled, true)?;
        if self.reach.is_none() || answer != Answer::Proceed {
            return Ok(answer);
        }
        let file = rustix::fs::open(
            caller.resolve(spelled, true).0,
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
        let ((link, _), (path, exists)) = (
            caller.resolve(&spelled, false),
            caller.resolve(&spelled, true),
        );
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
