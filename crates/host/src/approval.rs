//! Records that someone accepts what the log has seen of a server.

use std::collections::{BTreeMap, BTreeSet};

use mcp_receipt_core::{
    Hash, Value,
    body::{Approval, Body, Definition, Variance},
    drift::{Class, Drift, Finding, Server},
};
use mcp_receipt_ledger::Page;

use crate::{Error, Log};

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
}

/// What [`Log::approve`] accepted.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Approved {
    /// The changes.
    pub findings: Vec<Finding>,
    /// The changes that go on past the approval's reach, and so are accepted only in part.
    pub in_part: Vec<Finding>,
    /// The code that was first seen under the name, unless it had been approved before.
    pub baselines: Vec<Hash>,
    /// The code among the changes that later code has replaced. It may run again all the same.
    pub passed_over: Vec<Hash>,
    /// The items that may now vary, with all their pointers.
    pub variances: Vec<Variance>,
}

impl Log {
    /// Accepts all that the log saw of the server `name`, up to the entry `through` or else up
    /// to now, its first code included. If none of that awaits approval, nothing is written.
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
                varies: Vec::new(),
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
        let through = self.write(|page| Ok(reach(page, name, options.through)))??;
        let mut variances = self.variances(name, through, &options.varies)?;
        for variance in &mut variances {
            variance.by = Some(by.to_owned());
            variance.reason.clone_from(&options.reason);
        }
        let approved = self.write(|page| {
            let approved = taken_in(page.drift(), name, through);
            if !(approved.findings.is_empty()
                && approved.in_part.is_empty()
                && approved.baselines.is_empty())
            {
                let reason = options.reason.clone();
                page.push(&Approval {
                    name: name.to_owned(),
                    through,
                    by: by.to_owned(),
                    reason,
                })?;
            }
            for variance in &variances {
                page.push(variance)?;
            }
            Ok(Approved {
                variances,
                ..approved
            })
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
            .read(self.path().ok_or_else(not_a_file)?)?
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
    Ok(through)
}

/// All that an approval through this entry accepts, and that none did before.
fn taken_in(drift: &Drift, name: &str, through: u64) -> Approved {
    let mut approved = Approved::default();
    let Some(server) = drift.servers().get(name) else {
        return approved;
    };
    for (digest, code) in &server.codes {
        if code.replaced.is_none() && code.seq <= through && !server.has_approved(code) {
            approved.baselines.push(*digest);
        }
    }
    for mut finding in drift.findings() {
        if finding.server != name || finding.approved || finding.seq > through {
            continue;
        }
        if finding.through > through {
            approved.in_part.push(finding);
            continue;
        }
        if matches!(finding.class, Class::Code | Class::Endpoint) && finding.to != server.current {
            approved.passed_over.push(finding.to);
        }
        finding.approved = true;
        approved.findings.push(finding);
    }
    approved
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
