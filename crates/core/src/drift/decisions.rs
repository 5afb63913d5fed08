//! Takes in the entries by which someone accepts or refuses something.
//!
//! Under approvers, the log's key alone accepts nothing: only what one of them signed counts.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Decision, Drift, Server, server::Heritage};
use crate::{
    Approvers, Hash,
    body::{Approval, ApprovalOfCodes, Baseline, Release, Session, Shown, Step, Variance},
    entry::Place,
    flaw::Flaw,
    legacy::Inherited,
};

/// In microseconds. A statement's time has whole ones.
const SECOND: u64 = 1_000_000;

/// An `approval` entry. Whoever holds the log's key can write one, so its `by` is only a claim.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ApprovalEvent {
    /// Its place in the log.
    pub seq: u64,
    /// Its time, in microseconds since 1970.
    pub time: u64,
    /// What it says.
    pub approval: Approval,
    /// Whether it was given in an earlier log.
    #[serde(
        default,
        skip_serializing_if = "std::ops::Not::not",
        rename = "restated"
    )]
    pub is_restated: bool,
}

impl ApprovalEvent {
    fn decision(&self) -> Decision {
        Decision {
            seq: (!self.is_restated).then_some(self.seq),
            time: self.time,
            by: Some(self.approval.by.clone()),
            reason: self.approval.reason.clone(),
            proved: false,
            lock: None,
        }
    }
}

impl Drift {
    /// The approval that this code has under the name `name`, if it has one.
    pub fn approval_of(&self, name: &str, digest: &Hash) -> Option<Decision> {
        let server = self.servers.get(name)?;
        let code = server
            .codes
            .get(digest)
            .filter(|code| server.has_approved(code))?;
        let under_any_name = self.releases.approval_of(digest).cloned();
        under_any_name
            .or_else(|| Some(self.approvals.get(code.approval?)?.decision()))
            .or_else(|| code.approved_later.as_deref().cloned())
    }

    /// Code may be approved before it runs under some name, as by a lock. A new name must not shed the
    /// protection that it has under another. If it has no other, this first session's counts.
    pub(super) fn protect_approved_code(&mut self, session: &Session) {
        let is_unprotected = |own: &Server| own.protection.approved.is_none();
        if !self.approves(&session.server)
            || !self.servers.get(&session.name).is_some_and(is_unprotected)
        {
            return;
        }
        let others = self
            .servers
            .values()
            .filter(|own| own.codes.contains_key(&session.server));
        let elsewhere = others
            .filter_map(|own| own.protection.approved.clone())
            .next();
        if let Some(server) = self.servers.get_mut(&session.name) {
            match elsewhere {
                Some(protection) => server.protection.set_approved(protection),
                None => server.protection.approve(None),
            }
        }
    }

    /// Whether only signed approvals count here.
    pub fn has_approvers(&self) -> bool {
        self.releases.approvers.is_some()
    }

    /// It must not have taken in any approval yet.
    pub(crate) fn require(&mut self, approvers: Arc<dyn Approvers>) {
        self.releases.approvers = Some(approvers);
    }

    pub(super) fn approval(&mut self, place: Place, entry: &ApprovalOfCodes) -> Result<(), Flaw> {
        let ApprovalOfCodes {
            approval,
            codes,
            earlier,
        } = entry;
        if earlier.is_some() && self.has_read_predecessor {
            return Ok(());
        }
        let counts = !self.has_approvers();
        let server = self
            .servers
            .get_mut(&approval.name)
            .ok_or(Flaw::UnknownServer)?;
        server.surface.first_sight.end();
        self.last_approval = Some(place.seq);
        let event = ApprovalEvent {
            seq: place.seq,
            time: earlier.unwrap_or(place.time),
            approval: approval.clone(),
            is_restated: earlier.is_some(),
        };
        let decision = event.decision();
        self.approvals.push(event);
        if !counts {
            return Ok(());
        }
        // Nobody can approve what the log has not seen yet.
        let through = approval.through.min(place.seq);
        server.approve(through, self.approvals.len() - 1);
        server.protection.approve(Some(u64::MAX));
        for digest in codes {
            self.releases.approve_plainly(*digest, &decision);
        }
        self.apply_rulings();
        Ok(())
    }

    pub(super) fn release(&mut self, place: Place, release: &Release) {
        if release.earlier.is_some() && self.has_read_predecessor {
            return;
        }
        let proved = self.releases.observe(place, release);
        let is_approval = matches!(release.step, Step::Approved | Step::Signed);
        if let Some(server) = self.servers.get_mut(&release.name) {
            if is_approval {
                server.surface.first_sight.end();
                self.last_approval = Some(place.seq);
            }
            if release.step == Step::PassedOver
                && let Some(code) = server.codes.get_mut(&release.server)
            {
                code.needs = None;
                code.approval = None;
            }
        }
        for variance in proved.iter().flat_map(|statement| &statement.variances) {
            // Past the limit, no definition gets its template, and so it accepts none.
            let _ = self.definitions.add_pointers(&variance.pointers);
        }
        self.apply_rulings();
        if proved.is_some() || (release.step == Step::Approved && !self.has_approvers()) {
            self.accept_reviewed_items(release.server);
            if let Some(server) = self.servers.get_mut(&release.name) {
                let signed = proved.map_or(u64::MAX, |statement| {
                    statement.time.saturating_add(1).saturating_mul(SECOND) - 1
                });
                server
                    .protection
                    .approve(release.lock.is_none().then_some(signed));
            }
        }
    }

    /// What a release showed before it was approved is accepted along with it, too.
    fn accept_reviewed_items(&mut self, approved: Hash) {
        let Some(reviewed) = self.releases.reviewed(&approved) else {
            return;
        };
        let is_that_release = |digest: &Hash| self.releases.is_one_release(*digest, approved);
        for server in self.servers.values_mut() {
            if server.codes.keys().any(is_that_release) {
                let runs_it = is_that_release(&server.current);
                // Absences count only if the server runs it now.
                let accepts = |item: &str, state: Option<Hash>| {
                    (runs_it || state.is_some()) && reviewed.accepts(item, state, &self.definitions)
                };
                server.surface.accept(accepts, &self.definitions);
            }
        }
    }

    pub(super) fn apply_rulings(&mut self) {
        for server in self.servers.values_mut() {
            server.apply(&self.releases);
        }
    }

    pub(super) fn variance(&mut self, place: Place, variance: &Variance) -> Result<(), Flaw> {
        let counts = !self.has_approvers();
        let server = self
            .servers
            .get_mut(&variance.name)
            .ok_or(Flaw::UnknownServer)?;
        let is_carried_over = server.sessions == 0 && variance.by.is_none();
        if is_carried_over && server.heritage == Heritage::Checked {
            return Ok(());
        }
        self.definitions.add_pointers(&variance.pointers)?;
        server.surface.first_sight.end();
        if counts {
            server.surface.vary(variance);
        }
        self.last_approval = Some(place.seq);
        Ok(())
    }

    pub(super) fn baseline(&mut self, place: Place, inherited: &Inherited) -> Result<(), Flaw> {
        let name = &inherited.baseline.name;
        let counts = !self.has_approvers();
        let Some(server) = self.heir(name)? else {
            return Ok(());
        };
        if counts {
            self.inherit(inherited, place);
        } else {
            server.surface.first_sight.end();
            let mut no_code = Inherited::from(Baseline::of_no_code(name));
            no_code.past.commands.clone_from(&inherited.past.commands);
            no_code
                .past
                .protection
                .clone_from(&inherited.past.protection);
            self.inherit(&no_code, place);
        }
        self.apply_rulings();
        Ok(())
    }

    pub(super) fn shown(&mut self, shown: &Shown) -> Result<(), Flaw> {
        if !self.servers.contains_key(&shown.name) {
            return Err(Flaw::UnknownServer);
        }
        let counts = !self.has_approvers();
        if let Some(server) = self.heir(&shown.name)?
            && counts
        {
            server.surface.inherit_view(shown);
        }
        Ok(())
    }

    /// The server of which an entry says what an earlier log had. None if that log itself was read.
    fn heir(&mut self, name: &str) -> Result<Option<&mut Server>, Flaw> {
        let server = self.servers.entry(name.to_owned()).or_default();
        // It would be an approval in disguise.
        if server.sessions > 0 {
            return Err(Flaw::LateBaseline);
        }
        Ok((server.heritage != Heritage::Checked).then_some(server))
    }
}
