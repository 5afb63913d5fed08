//! Records that someone accepts what the log has seen of a server.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use mcp_receipt_core::{
    Hash, Manifest, Value,
    body::{Approval, Body, Definition, NarrowApproval, Release, Step, Variance},
    drift::{Drift, Finding, Safeguard, Server},
};
use mcp_receipt_ledger::{Error as LedgerError, Page};

use crate::{
    Error, Log,
    holding::{Keeper, Subject, finish_elsewhere},
};

/// So many digests fit an entry. Any more are approved under their own name alone.
const MAX_CODES: usize = 10_000;

/// How far an approval reaches, and why it is given.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ApproveOptions {
    /// The last entry that is accepted; by default the log's last.
    pub through: Option<u64>,
    /// Why, for the record.
    pub reason: Option<String>,
    /// Items such as `tool:search`, each with an RFC 6901 pointer into its definition.
    /// From now on, any value there is accepted.
    pub varies: Vec<(String, String)>,
    /// The release to approve, by its version or the start of its server digest; by default the one
    /// that waits. Only so can one be approved that was rejected, or rolled back from.
    pub release: Option<String>,
    /// An SSH key, with which `ssh-keygen` is to sign the server's code and definitions as they are
    /// afterwards, even if nothing awaited approval.
    pub sign_with: Option<PathBuf>,
}

/// What [`Log::approve`] accepted. It serializes as `mcp-receipt approve --json` prints it.
#[derive(Debug, Default, serde::Serialize)]
#[non_exhaustive]
pub struct Approved {
    /// The changes.
    #[serde(rename = "approved")]
    pub findings: Vec<Finding>,
    /// The changes that go on past the approval's reach, and so are accepted only in part.
    pub in_part: Vec<Finding>,
    /// The code that was first seen under the name, unless it had been approved before.
    pub baselines: Vec<Hash>,
    /// The items that were only a baseline, though their code had been approved.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<String>,
    /// What the server's latest session had less of than an earlier one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub less_protection: Vec<Safeguard>,
    /// What it had more of than when the server was last approved.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub more_protection: Vec<Safeguard>,
    /// The code that was blocked, and in whose place later code was approved. It stays unapproved.
    pub passed_over: Vec<Hash>,
    /// The entry that approves a staged release, or the one that was named.
    pub release: Option<Release>,
    /// The items that may now vary, with all their pointers.
    pub variances: Vec<Variance>,
    /// The entry with the signed statement.
    pub signed: Option<Release>,
    /// The variances that this leaves out, since [`ApproveOptions::varies`] doesn't name all their pointers.
    #[serde(skip)]
    pub left_unsigned: Vec<Variance>,
}

impl Log {
    /// Accepts all that the log saw of the server `name`, up to the entry `through` or else up
    /// to now, its first code included. If none of that awaits approval, nothing is written.
    ///
    /// A release that waits is approved too, and installed. Code that was rejected is left out, and
    /// so is code that was blocked before the latest.
    pub fn approve(
        &self,
        name: &str,
        through: Option<u64>,
        by: &str,
        reason: Option<&str>,
    ) -> Result<Approved, Error> {
        let reason = reason.map(str::to_owned);
        self.approve_with(
            name,
            by,
            &ApproveOptions {
                through,
                reason,
                ..ApproveOptions::default()
            },
        )
    }

    /// As [`approve`](Self::approve), and lets parts of definitions vary. That needs a log in a file.
    pub fn approve_with(
        &self,
        name: &str,
        by: &str,
        options: &ApproveOptions,
    ) -> Result<Approved, Error> {
        let Some(key) = &options.sign_with else {
            return self.approve_plainly(name, by, options);
        };
        key.metadata().map_err(|error| Error::file(key, error))?;
        // Afterwards, since install scripts may give the code another digest.
        let mut approved = self.approve_plainly(name, by, options)?;
        let release = approved.release.as_ref().map(|release| release.server);
        let (signed, left_out) = self.sign_approval(name, by, options, release, key)?;
        approved.signed = Some(signed);
        approved.left_unsigned = left_out;
        Ok(approved)
    }

    fn approve_plainly(
        &self,
        name: &str,
        by: &str,
        options: &ApproveOptions,
    ) -> Result<Approved, Error> {
        let mut keeper = Keeper::existing(self, name)?;
        let work = keeper
            .as_mut()
            .map(|keeper| keeper.begin_work(|| {}))
            .transpose()?;
        let subject = self.release_to_approve(keeper.as_mut(), name, options)?;
        let release = match (&subject, &keeper) {
            (Some(Subject::Copy(copy)), Some(keeper)) => Some(keeper.approval_of(copy)?),
            (Some(subject), _) => Some(subject.entry(self, name, Step::Approved)?),
            (None, _) => None,
        };
        let mut chosen = release.as_ref().map(|release| release.server);
        if let (None, Some(keeper)) = (chosen, &keeper) {
            chosen = keeper.code_to_approve()?;
        }
        let approved = self.record_approval(name, by, options, release, chosen)?;
        if let (Some(Subject::Copy(copy)), Some(keeper)) = (subject, &mut keeper) {
            let digest = copy.fetched();
            keeper.finish_approval(*copy)?;
            drop(work);
            finish_elsewhere(keeper, digest)?;
        }
        Ok(approved)
    }

    fn release_to_approve(
        &self,
        keeper: Option<&mut Keeper<'_>>,
        name: &str,
        options: &ApproveOptions,
    ) -> Result<Option<Subject>, Error> {
        if let Some(release) = &options.release {
            return Subject::named(self, keeper.as_deref(), name, release).map(Some);
        }
        let Some(keeper) = keeper else {
            return Ok(None);
        };
        // Whoever names an entry or a definition means what a session met, not what a timer staged.
        let is_about_sessions = options.through.is_some() || !options.varies.is_empty();
        // Nor does a user who follows a refusal's advice mean a release that nobody has read.
        let has_other_drift = self.inspect(|page| has_drift_that_ran(page.drift(), name))?;
        let waiting = if is_about_sessions || (has_other_drift && !keeper.has_reviewed()) {
            keeper.blocked_copy(options.through)?
        } else {
            keeper.waiting_copy()?
        };
        let Some(copy) = waiting else {
            return Ok(None);
        };
        keeper.check_was_reviewed(&copy)?;
        Ok(Some(Subject::Copy(Box::new(copy))))
    }

    /// Writes all the entries at once.
    fn record_approval(
        &self,
        name: &str,
        by: &str,
        options: &ApproveOptions,
        mut release: Option<Release>,
        chosen: Option<Hash>,
    ) -> Result<Approved, Error> {
        let (origin, through) =
            self.inspect(|page| (page.origin().to_owned(), reach(page, name, options.through)))?;
        let through = through?;
        let mut variances = self.variances(name, through, &options.varies)?;
        for variance in &mut variances {
            variance.by = Some(by.to_owned());
            variance.reason.clone_from(&options.reason);
        }
        if let Some(release) = &mut release {
            release.by = Some(by.to_owned());
            release.reason.clone_from(&options.reason);
        }
        let approval = Approval {
            name: name.to_owned(),
            through,
            by: by.to_owned(),
            reason: options.reason.clone(),
        };
        let approved = self.write_in(&origin, |page| {
            let approved = Approved {
                variances,
                release,
                ..taken_in(page.drift(), name, through, chosen)
            };
            push_entries(page, approval, &approved)?;
            Ok(approved)
        })?;
        self.checkpoint()?;
        Ok(approved)
    }

    /// The entries that let these items vary. Their accepted definitions are read from the log.
    fn variances(
        &self,
        name: &str,
        through: u64,
        varies: &[(String, String)],
    ) -> Result<Vec<Variance>, Error> {
        let mut by_item = BTreeMap::<&str, Vec<&String>>::new();
        for (item, pointer) in varies {
            by_item.entry(item).or_default().push(pointer);
        }

        let mut variances = Vec::new();
        for (item, asked) in by_item {
            let history = |server: &Server| {
                (
                    server.varying(item).to_vec(),
                    server.definitions_through(item, through),
                )
            };
            let (earlier, digests) = self
                .write(|page| Ok(page.drift().servers().get(name).map(history)))?
                .unwrap_or_default();
            let texts = self.texts(&digests)?;
            asked
                .iter()
                .try_for_each(|pointer| check_pointer(item, pointer, &texts))?;

            let mut variance = Variance::default();
            variance.name = name.to_owned();
            variance.item = item.to_owned();
            let pointers = BTreeSet::from_iter(earlier.iter().chain(asked).cloned());
            variance.pointers = Vec::from_iter(pointers);
            let templates = texts
                .iter()
                .filter_map(|text| Variance::template(text, &variance.pointers));
            variance.templates = Vec::from_iter(BTreeSet::from_iter(templates));
            variances.push(variance);
        }
        Ok(variances)
    }

    /// The definitions with these digests, as far as the log holds them.
    fn texts(&self, digests: &[Hash]) -> Result<Vec<String>, Error> {
        let not_a_file =
            || Error::Request("only in a log that is a file can a definition vary".to_owned());
        let wanted = BTreeSet::from_iter(digests);
        let mut texts = Vec::new();
        self.home()
            .read_series(self.path().ok_or_else(not_a_file)?)?
            .poll(|entry| {
                if entry.kind() == Definition::KIND
                    && let Some(text) = entry.body().get("json").and_then(Value::text)
                    && wanted.contains(&Definition::digest_of_json(text.as_bytes()))
                {
                    texts.push(text.to_owned());
                }
            })?;
        Ok(texts)
    }
}

/// The last entry that an approval of `name` accepts.
fn reach(page: &Page<'_, '_>, name: &str, through: Option<u64>) -> Result<u64, Error> {
    let last = page.next_seq() - 1;
    let through = through.unwrap_or(last);
    if through > last {
        return Err(Error::Request(format!(
            "the log ends at entry {last}, so it can't be approved through {through}"
        )));
    }
    if !page.drift().servers().contains_key(name) {
        return Err(Error::unknown_server(name, page.drift()));
    }
    if through < last && may_be_of_an_archive(page, name, through) {
        return Err(Error::Request(format!(
            "no change of {name} ends at entry {through}, so that number may be from before the log \
             was archived; `mcp-receipt drift` prints the command anew"
        )));
    }
    Ok(through)
}

/// Each log numbers its entries from 0, so a command that was printed for an archive would here reach
/// changes that nobody has read.
fn may_be_of_an_archive(page: &Page<'_, '_>, name: &str, through: u64) -> bool {
    if page.follows().is_none_or(|end| through >= end.size()) {
        return false;
    }
    let mut reached = page.drift().findings();
    reached.retain(|finding| finding.server == name && finding.seq <= through);
    reached.iter().any(|finding| !finding.approved)
        && reached.iter().all(|finding| finding.through != through)
}

fn push_entries(
    page: &mut Page<'_, '_>,
    approval: Approval,
    approved: &Approved,
) -> Result<(), LedgerError> {
    let server = page.drift().servers().get(&approval.name);
    let has_declined = server.is_some_and(|server| {
        server
            .codes
            .values()
            .any(|code| server.declined(code).is_some())
    });
    for digest in &approved.passed_over {
        let mut passed_over = Release::new(&approval.name, *digest, Step::PassedOver);
        passed_over.label = page.drift().manifest(digest).and_then(Manifest::label);
        passed_over.by = Some(approval.by.clone());
        page.push(&passed_over)?;
    }
    if !(approved.findings.is_empty()
        && approved.in_part.is_empty()
        && approved.baselines.is_empty()
        && approved.items.is_empty()
        && approved.less_protection.is_empty()
        && approved.more_protection.is_empty())
    {
        let changes = approved
            .findings
            .iter()
            .filter(|finding| finding.is_about_code());
        let codes = changes
            .map(|finding| finding.to)
            .chain(approved.baselines.iter().copied());
        let approval = approval.of_codes(codes.take(MAX_CODES).collect());
        if has_declined || !approved.passed_over.is_empty() {
            page.push(&NarrowApproval(approval))?;
        } else {
            page.push(&approval)?;
        }
    }
    for variance in &approved.variances {
        page.push(variance)?;
    }
    if let Some(release) = &approved.release {
        page.push(release)?;
    }
    Ok(())
}

/// All that an approval through this entry accepts, and that none did before.
/// Of the code that was blocked it takes only `chosen`, or else the latest.
fn taken_in(drift: &Drift, name: &str, through: u64, chosen: Option<Hash>) -> Approved {
    let mut approved = Approved::default();
    let Some(server) = drift.servers().get(name) else {
        return approved;
    };
    for (digest, code) in &server.codes {
        let is_code = *digest != Manifest::default().digest();
        if is_code
            && code.replaced.is_none()
            && code.seq <= through
            && server.accepts(code)
            && !server.has_approved(code)
        {
            approved.baselines.push(*digest);
        }
    }
    if approved.baselines.is_empty() {
        approved.items = drift.unapproved_items(name);
    }
    approved.less_protection = server.lost_protection();
    approved.more_protection = server.gained_protection();
    let mut findings = drift.findings();
    findings.retain(|finding| finding.server == name && finding.seq <= through);
    let codes = findings
        .iter()
        .filter(|finding| finding.is_about_code() && finding.through <= through);
    let latest = codes.max_by_key(|finding| {
        let is_current = finding.awaits_decision() && finding.to == server.current;
        (is_current, finding.through)
    });
    let chosen = chosen.or(latest.map(|finding| finding.to));
    let pending = findings.into_iter().filter(Finding::awaits_decision);
    for mut finding in pending {
        if finding.through > through {
            approved.in_part.push(finding);
        } else if was_only_blocked(server, &finding) && Some(finding.to) != chosen {
            approved.passed_over.push(finding.to);
        } else {
            finding.approved = true;
            approved.findings.push(finding);
        }
    }
    approved
}

/// Whether more of the server awaits a decision than code that was kept from running.
fn has_drift_that_ran(drift: &Drift, name: &str) -> bool {
    let Some(server) = drift.servers().get(name) else {
        return false;
    };
    drift.findings().iter().any(|finding| {
        finding.server == name && finding.awaits_decision() && !was_only_blocked(server, finding)
    })
}

fn was_only_blocked(server: &Server, finding: &Finding) -> bool {
    let code = server.codes.get(&finding.to);
    finding.is_about_code() && code.is_some_and(|code| code.met_blocking && code.calls == 0)
}

/// A pointer that leads nowhere is a typo, and would accept nothing.
fn check_pointer(item: &str, pointer: &str, definitions: &[String]) -> Result<(), Error> {
    let pointers = [pointer.to_owned()];
    let why = if definitions.is_empty() {
        format!(
            "the log has no definition of `{item}` to accept; `mcp-receipt drift` names the items, such as `tool:search`"
        )
    } else if definitions
        .iter()
        .all(|text| Variance::template(text, &pointers).is_none())
    {
        format!(
            "`{item}` has no value at `{pointer}`; write a JSON pointer, such as /inputSchema/properties/path/default"
        )
    } else {
        return Ok(());
    };
    Err(Error::Request(why))
}
