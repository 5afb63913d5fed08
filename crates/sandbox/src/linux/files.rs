//! System calls on files and programs.

use std::{
    fs::{self, Permissions},
    io,
    os::{fd::AsRawFd, unix::fs::PermissionsExt},
    path::{Path, PathBuf},
};

use mcp_receipt_core::body::{Act, Observation};
use rustix::fs::{Mode, OFlags};

use super::{
    beside,
    calls::{Made, Named, act_of_open},
    environment,
    kernel::Answer,
    names, optional,
    process::{Caller, LastLink},
    procfs,
    rights::{LIST, READ, RUN, WRITE},
    supervisor::{REFUSED, Supervisor},
};
use crate::{Attempt, Remedy, decoy::VARIABLE_SIGNAL};

/// An attempt on a file or a folder.
struct Access<'a> {
    act: Act,
    /// As the caller spelled it.
    spelled: &'a Path,
    /// Where that leads.
    path: PathBuf,
    exists: bool,
    need: Need,
}

/// What it means to a confined server to be refused.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    Required,
    /// It does without.
    Optional,
    /// The same, and the refusal is not worth an entry.
    Upkeep,
}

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
        if self.tend_cache(act, &path) {
            return Ok(Answer::Proceed);
        }
        let last_link = if flags & libc::O_NOFOLLOW == 0 {
            LastLink::Follow
        } else {
            LastLink::Keep
        };
        let mut access = self.access(caller, act, &path, last_link);
        if self.reach.is_some()
            && act == Act::Read
            && let Some(name) = procfs::own_file(&access.path)
        {
            return procfs::open_own(caller, name, flags);
        }
        let mode = caller.number(named.path + 2);
        if self.makes_temporary_file(&access, flags, mode) {
            access.need = Need::Optional;
        }
        let wanted = if act == Act::Read { READ } else { WRITE };
        match self.judge_access(&access) {
            Answer::Proceed if self.rights.is_beside_protected(&access.path, wanted) => {
                beside::open(caller, &access.path, flags, mode)
            }
            answer => Ok(answer),
        }
    }

    pub(super) fn remove(&self, caller: &Caller, named: Named) -> io::Result<Answer> {
        let spelled = caller.path(named)?;
        let access = self.access(caller, Act::Remove, &spelled, LastLink::Keep);
        Ok(match self.judge_access(&access) {
            Answer::Proceed => beside::remove(&self.rights, &access.path),
            refused => refused,
        })
    }

    pub(super) fn rename(
        &self,
        caller: &Caller,
        from: Named,
        to: Named,
        flags: i32,
    ) -> io::Result<Answer> {
        Ok(match self.judge_move(caller, from, to)? {
            Some([from, to]) => beside::rename(&self.rights, &from, &to, flags),
            None => REFUSED,
        })
    }

    pub(super) fn link(&self, caller: &Caller, from: Named, to: Named) -> io::Result<Answer> {
        let allowed = self.judge_move(caller, from, to)?;
        Ok(allowed.map_or(REFUSED, |_| Answer::Proceed))
    }

    /// Where both paths lead, if the call may go on.
    fn judge_move(
        &self,
        caller: &Caller,
        from: Named,
        to: Named,
    ) -> io::Result<Option<[PathBuf; 2]>> {
        let from = caller.path(from)?;
        let to = caller.path(to)?;
        let from = self.access(caller, Act::Rename, &from, LastLink::Keep);
        let to = self.access(caller, Act::Write, &to, LastLink::Keep);
        let is_allowed = self.judge_access(&from).proceeds() && self.judge_access(&to).proceeds();
        Ok(is_allowed.then_some([from.path, to.path]))
    }

    fn makes_temporary_file(&self, access: &Access<'_>, flags: i32, mode: i32) -> bool {
        if flags & libc::O_TMPFILE == libc::O_TMPFILE {
            return self.temporary_files.is_shared_folder(&access.path);
        }
        let is_new = flags & libc::O_EXCL != 0 && !access.exists;
        is_new && self.temporary_files.claim(&access.path, mode)
    }

    /// Returns whether `path` is in a bytecode cache that we fill. The kernel refuses a write there.
    fn tend_cache(&self, act: Act, path: &Path) -> bool {
        let Some(mut cache) = self.cache.as_ref().map(|cache| cache.lock()) else {
            return false;
        };
        if !cache.holds(path) {
            return false;
        }
        match act {
            Act::Read => cache.supply(path, &self.rights),
            _ => cache.renew(path, &self.rights),
        }
        true
    }

    pub(super) fn touch(
        &self,
        caller: &Caller,
        act: Act,
        spelled: &Path,
        last_link: LastLink,
    ) -> io::Result<Answer> {
        Ok(self.judge_access(&self.access(caller, act, spelled, last_link)))
    }

    fn access<'a>(
        &self,
        caller: &Caller,
        act: Act,
        spelled: &'a Path,
        last_link: LastLink,
    ) -> Access<'a> {
        let (path, exists) = caller.resolve(spelled, last_link);
        let need = if self.temporary_files.holds(&path) || optional::is_terminal(&path) {
            Need::Optional
        } else if act != Act::Read && optional::is_index_refresh(caller, &path) {
            Need::Upkeep
        } else {
            Need::Required
        };
        Access {
            act,
            spelled,
            path,
            exists,
            need,
        }
    }

    fn judge_access(&self, access: &Access<'_>) -> Answer {
        let Access {
            act,
            spelled,
            ref path,
            exists,
            need,
        } = *access;
        let is_folder = || act == Act::Read && path.is_dir();
        let wanted = match act {
            Act::Read if self.rights.is_own(path, READ) => READ,
            Act::Read if is_folder() => LIST,
            Act::Read => READ,
            _ => WRITE,
        };
        let secret = self.secret_at(path, spelled);
        // Any program may look for its settings there.
        let secret = secret.filter(|name| exists || act != Act::Read || *name != ".env");
        // Runtimes look for many files that aren't there, and write to their own descriptors by name.
        let is_idle = (!exists && act != Act::Write)
            || path.starts_with("/proc/self")
            || self.rights.is_scratch(path);
        if secret.is_none() && (is_idle || self.rights.is_own(path, wanted)) {
            return Answer::Proceed;
        }
        let is_allowed = is_idle || self.rights.allows(path, wanted);
        if need == Need::Upkeep && self.reach.is_some() && !is_allowed && secret.is_none() {
            return REFUSED;
        }
        let target = secret.map_or_else(|| self.names.folder(path, is_folder()), str::to_owned);
        let seen = Observation {
            secret: secret.is_some(),
            ..Observation::of(act, target)
        };
        let attempt = Attempt {
            remedy: self.remedy(access, seen.secret),
            seen,
            is_optional: need != Need::Required,
        };
        self.judge_attempt(attempt, is_allowed)
    }

    fn remedy(&self, access: &Access<'_>, is_secret: bool) -> Remedy {
        let path = &access.path;
        let folder = path.parent().unwrap_or(path);
        let changes_folder =
            access.act != Act::Read && (access.act != Act::Write || !access.exists);
        if self.rights.is_protected(path)
            || (access.act != Act::Read && self.rights.holds_protected(path))
            || (is_secret && path.starts_with("/proc"))
        {
            Remedy::None
        } else if !is_secret
            && changes_folder
            && self.names.is_users_folder(folder)
            && !path.is_dir()
        {
            Remedy::UsersFolder
        } else if !is_secret && self.rights.is_beside_protected(folder, WRITE) {
            // A new folder there needs a rule of its own, whatever is granted above it.
            Remedy::Path(folder.to_owned())
        } else if !is_secret {
            Remedy::Target
        } else if access.exists && !changes_folder {
            Remedy::Path(path.clone())
        } else {
            Remedy::Path(folder.to_owned())
        }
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
            (folder, false) if made == Made::Folder => {
                self.temporary_files
                    .claim(&folder, caller.number(named.path + 1));
                self.touch(caller, Act::Write, &path.join("_"), LastLink::Keep)
            }
            (_, false) => self.touch(caller, Act::Write, &path, LastLink::Keep),
        }
    }

    /// Landlock doesn't cover it, so for a confined server we do it, on the very file that we checked.
    pub(super) fn chmod(&self, caller: &Caller, spelled: &Path, mode: i32) -> io::Result<Answer> {
        let answer = self.touch(caller, Act::Write, spelled, LastLink::Follow)?;
        if self.reach.is_none() || !answer.proceeds() {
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
