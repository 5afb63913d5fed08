//! Takes each filtered system call, reports it, and lets it go on or not.

use std::{collections::HashSet, io, process::Command, sync::Arc};

use mcp_receipt_core::body::{Act, Observation};
use mcp_receipt_grant::Reach;
use parking_lot::Mutex;
use rustix::io::Errno;

use super::{
    bytecode::Cache,
    calls::{self, Call},
    dns::Directory,
    kernel::{Answer, Listener},
    names::Names,
    optional::TemporaryFiles,
    process::{Caller, LastLink},
    rights::Rights,
    temporary,
};
use crate::{Attempt, Decoy, Plan, Remedy, Witness};

pub(super) const REFUSED: Answer = Answer::Done(Err(Errno::ACCESS));

pub(super) struct Supervisor {
    pub(super) rights: Rights,
    pub(super) names: Names,
    pub(super) directory: Directory,
    /// None if the server is only observed.
    pub(super) reach: Option<Reach>,
    pub(super) decoy: Option<Arc<Decoy>>,
    /// Where it listens itself.
    pub(super) ports: Mutex<HashSet<u16>>,
    /// The bytecode cache, if we fill that for it.
    pub(super) cache: Option<Mutex<Cache>>,
    pub(super) temporary_files: TemporaryFiles,
    witness: Witness,
}

impl Supervisor {
    pub(super) fn new(
        server: &Command,
        plan: &Plan,
        rights: Rights,
        cache: Option<Cache>,
        witness: Witness,
    ) -> Self {
        let would_move = plan.reach.is_none() && plan.follows_tmpdir;
        let shared = would_move.then(|| temporary::shared_folder(server));
        Self {
            rights,
            names: Names::of(server, plan),
            directory: Directory::new(),
            reach: plan.reach.clone(),
            decoy: plan.decoy.clone(),
            ports: Mutex::default(),
            cache: cache.map(Mutex::new),
            temporary_files: TemporaryFiles::within(shared.flatten()),
            witness,
        }
    }

    pub(super) fn run(self, listener: Listener) {
        let supervisor = Arc::new(self);
        let listener = Arc::new(listener);
        let mut has_begun = false;
        while let Some(notice) = listener.next() {
            let caller = Caller::of(&notice);
            let call =
                calls::all().find(|(number, _)| *number == libc::c_long::from(notice.data.nr));
            let call = call.map_or(Call::Absent, |(_, call)| call);
            // The first start is the server's own.
            let is_own_start = !has_begun && matches!(call, Call::Start(_));
            has_begun = true;
            if is_own_start {
                listener.answer(caller.id, Answer::Proceed);
            } else if matches!(call, Call::Connect) && supervisor.reach.is_some() {
                // A connection may take long, and all else must not wait for it.
                supervisor.settle_on_thread(&listener, caller, call);
            } else {
                supervisor.settle(&listener, &caller, call);
            }
        }
    }

    /// Reports an attempt, which a confined server is refused unless it `is_allowed`.
    pub(super) fn judge(&self, seen: Observation, is_allowed: bool) -> Answer {
        let attempt = Attempt {
            seen,
            is_optional: false,
            remedy: Remedy::Target,
        };
        self.judge_attempt(attempt, is_allowed)
    }

    pub(super) fn judge_attempt(&self, mut attempt: Attempt, is_allowed: bool) -> Answer {
        let refused = self.reach.is_some() && !is_allowed;
        attempt.seen.refused = refused;
        if (self.witness)(attempt) && !refused {
            Answer::Proceed
        } else {
            REFUSED
        }
    }

    fn settle_on_thread(self: &Arc<Self>, listener: &Arc<Listener>, caller: Caller, call: Call) {
        let id = caller.id;
        let supervisor = Arc::clone(self);
        let own_listener = Arc::clone(listener);
        let settle = move || supervisor.settle(&own_listener, &caller, call);
        if std::thread::Builder::new().spawn(settle).is_err() {
            listener.answer(id, Answer::Done(Err(Errno::AGAIN)));
        }
    }

    fn settle(self: &Arc<Self>, listener: &Listener, caller: &Caller, call: Call) {
        let answer = match self.examine(caller, call) {
            Ok(answer) => answer,
            Err(_) if !listener.is_waiting(caller.id) => return,
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                self.judge(Observation::of(Act::System, "hidden memory"), false)
            }
            // What we can't make sense of doesn't go on, and the kernel would refuse most of it too.
            Err(error) => Answer::Done(Err(Errno::from_io_error(&error)
                .filter(|own| *own != Errno::IO)
                .unwrap_or(Errno::FAULT))),
        };
        listener.answer(caller.id, answer);
    }

    fn examine(self: &Arc<Self>, caller: &Caller, call: Call) -> io::Result<Answer> {
        match call {
            Call::Open(named) => self.open(caller, named),
            Call::Write(named) => {
                self.touch(caller, Act::Write, &caller.path(named)?, LastLink::Follow)
            }
            Call::Make(named, made) => self.make(caller, named, made),
            Call::Remove(named) => self.remove(caller, named),
            Call::Rename(from, to, flags) => {
                self.rename(caller, from, to, flags.map_or(0, |at| caller.number(at)))
            }
            Call::Link(from, to) => self.link(caller, from, to),
            Call::Chmod(named) => {
                self.chmod(caller, &caller.path(named)?, caller.number(named.path + 1))
            }
            Call::ChmodOpen => self.chmod(
                caller,
                &caller.own(&format!("fd/{}", caller.number(0))),
                caller.number(1),
            ),
            Call::Relabel(named) => Ok(
                match self.touch(caller, Act::Write, &caller.path(named)?, LastLink::Follow)? {
                    _ if self.reach.is_some() => Answer::Done(Err(Errno::PERM)),
                    answer => answer,
                },
            ),
            Call::Start(named) => self.start(caller, named),
            Call::Socket => Ok(self.socket(caller)),
            Call::Connect => self.connect(caller),
            Call::Listen => self.listen(caller),
            Call::SendTo => self.send(caller, caller.arguments[4], caller.number(5)),
            Call::SendMessage(flags) => {
                self.send_messages(caller, if flags == 3 { caller.number(2) } else { 1 })
            }
            Call::ReceiveFrom => self.overhear(caller),
            Call::Special(name) => Ok(self.judge(Observation::of(Act::System, name), false)),
            Call::Absent | Call::RelabelOpen => Ok(Answer::Done(Err(Errno::NOSYS))),
        }
    }
}
