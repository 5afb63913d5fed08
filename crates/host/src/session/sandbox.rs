//! Runs a session's server in a sandbox, and records what that sees.

use std::{path::PathBuf, process::Command, sync::Arc};

use mcp_receipt_core::{
    Hash,
    body::{Act, Observation, Tape},
};
use mcp_receipt_grant::Reach;
use mcp_receipt_identity::Identity;
use mcp_receipt_sandbox::{Attempt, Plan, Remedy, TemporaryFolder};

use super::{
    Sandbox, Session, Shared,
    attempts::{Needs, Recorded},
    open::Open,
    reach,
    refusals::Refusals,
};
use crate::Error;

impl Session {
    /// For [`Sandbox::Own`]: what the grant lets the server itself touch; nothing without one.
    /// Each folder is there by its real path, and as the grant spells it.
    pub fn reach(&self) -> Reach {
        reach::with_spellings(self.shared.setup.grant.as_ref())
    }

    /// Commits to the next part of a WebAssembly guest's tape, and keeps it as a message is kept.
    /// "Tapes" in `spec/entries.md` has the format.
    pub fn keep_tape(&self, tape: &[u8]) -> Result<(), Error> {
        let keep = |open: &mut Open| {
            open.write(|commit, _| {
                let message = commit.commit_to(&Hash::of(tape), tape)?;
                commit.page.push(&Tape {
                    session: commit.session,
                    message,
                })
            })
        };
        self.shared.with_open(keep).transpose().map(drop)
    }
}

impl Shared {
    /// Adds to `kept` what must last as long as the server.
    pub(super) fn enclose(
        self: &Arc<Self>,
        command: Command,
        server: &Identity,
        kept: &mut Vec<TemporaryFolder>,
    ) -> Result<Command, Error> {
        let (reach, decoy) = match &self.setup.options.sandbox {
            None | Some(Sandbox::Own(_)) => return Ok(command),
            Some(Sandbox::Observe) => (None, None),
            Some(Sandbox::Confine) => (Some(reach::of(self.setup.grant.as_ref())), None),
            Some(Sandbox::Audit(decoy, reach)) => (Some(reach.clone()), Some(Arc::clone(decoy))),
        };
        let plan = Plan {
            code: server
                .coverage()
                .iter()
                .flat_map(reach::own_paths)
                .collect(),
            scratch: server.bytecode().map(PathBuf::from),
            python_files: server
                .coverage()
                .iter()
                .flat_map(reach::python_files)
                .collect(),
            follows_tmpdir: !self.setup.settings.names_tmp,
            copy: server.tree().map(PathBuf::from),
            protected: reach::protected(&self.setup.log).collect(),
            reach,
            decoy,
        };
        let shared = Arc::downgrade(self);
        let refusals = Refusals::of(&self.setup.name, &self.setup.options);
        let witness = move |attempt: Attempt| {
            if let Some(refusals) = &refusals {
                refusals.tell_of(&attempt);
            }
            let needs = Needs {
                optional: attempt.is_optional,
                in_home: matches!(attempt.remedy, Remedy::UsersFolder),
            };
            shared
                .upgrade()
                .is_some_and(|shared| shared.observe(attempt.seen, needs))
        };
        let enclosed = mcp_receipt_sandbox::enclose(&command, &plan, Box::new(witness))?;
        kept.extend(enclosed.temporary);
        Ok(enclosed.command)
    }

    /// Before a server's message is recorded, so that the call which it answers is still in flight.
    pub(super) fn look_for_canaries(&self, message: &[u8]) {
        let Some(Sandbox::Audit(decoy, _)) = &self.setup.options.sandbox else {
            return;
        };
        for (place, value) in decoy.canaries() {
            if memchr::memmem::find(message, value.as_bytes()).is_some() {
                let leak = Observation {
                    secret: true,
                    ..Observation::of(Act::Leak, place)
                };
                self.observe(leak, Needs::default());
            }
        }
    }

    /// Returns whether the log has the attempt.
    fn observe(&self, attempt: Observation, needs: Needs) -> bool {
        let record = |open: &mut Open| {
            let recorded =
                open.attempts
                    .as_mut()?
                    .record(attempt, needs, &mut open.seat, &mut open.recorder);
            open.has_news |= recorded == Recorded::Now;
            Some(recorded)
        };
        matches!(
            self.with_open(record).flatten(),
            Some(Recorded::Before | Recorded::Now)
        )
    }
}
