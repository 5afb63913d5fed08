use std::{collections::BTreeSet, path::PathBuf};

use clap::{Args, ValueEnum};
use mcp_receipt_advisories::Database;
use mcp_receipt_core::{SetReport, Verdict};
use mcp_receipt_host::{Error, Home};
use mcp_receipt_verify::words::{clip, known_servers};

use super::{
    filter::When,
    sources::{Sources, graver},
    together,
    trust::Trust,
};
use crate::{
    inventory::{Component, Doubt, DoubtKind, Exposure, Inventory, Query},
    output::{self, Failure, TROUBLE},
    render::{cyclonedx, inventory::Answer},
};

const MATCHED: u8 = 3;
const INCOMPLETE: u8 = 4;

/// List the packages that ran, and match them against advisories
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt inventory
  mcp-receipt inventory --package postmark-mcp@1.0.16
  mcp-receipt inventory s3://evidence/laptops --signer fleet.vkeys --advisories osv
  mcp-receipt inventory --since 30d --format cyclonedx > servers.cdx.json

Exit codes; the first that applies:
  2  bad usage, a log that can't be read, or no advisory that can
  1  a log is damaged, as for `verify`
  5  no trusted key signed a log
  3  an advisory matches a package that ran
  4  the answer is incomplete, and says why
  0  otherwise")]
pub(crate) struct Arguments {
    /// The logs or bundles; a folder or s3://BUCKET/PREFIX for all logs beneath it [default: log.cbor in the home folder]
    #[arg(value_name = "LOG")]
    logs: Vec<PathBuf>,
    /// Only this package, in any version or in this one; may be repeated
    #[arg(long = "package", value_name = "NAME[@VERSION]")]
    packages: Vec<Query>,
    /// Only the server with this name; may be repeated
    #[arg(long = "server", value_name = "NAME")]
    servers: Vec<String>,
    /// Match against the OSV records in this folder or zip file
    #[arg(long, value_name = "DIR")]
    advisories: Option<PathBuf>,
    #[command(flatten)]
    trust: Trust,
    #[command(flatten)]
    when: When,
    /// Print a bill of materials
    #[arg(long, conflicts_with = "json")]
    format: Option<Format>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// CycloneDX 1.6, in JSON
    Cyclonedx,
}

pub(crate) fn run(arguments: &Arguments) -> Result<u8, Failure> {
    let mut inventory = arguments.take_stock()?;
    let other_versions = arguments.other_versions(&inventory);
    inventory.narrow(&arguments.packages);
    let database = arguments.load_advisories(&inventory)?;
    let exposure = database
        .as_ref()
        .map(|database| Exposure::of(&inventory, database));

    let mut doubts = Vec::from_iter(inventory.doubts.iter().cloned().chain(other_versions));
    if let Some(exposure) = &exposure {
        doubts.extend(exposure.doubts(&inventory));
    }
    doubts.sort();
    doubts.dedup();
    let answer = Answer {
        inventory: &inventory,
        queries: &arguments.packages,
        period: arguments.when.period(),
        exposure,
        doubts,
    };
    arguments.print(&answer)?;
    Ok(exit_code(&answer))
}

impl Arguments {
    fn take_stock(&self) -> Result<Inventory, Failure> {
        self.when.check()?;
        let home = Home::from_env()?;
        let mut options = self.trust.options()?;
        options.period = self.when.period();
        let sources = Sources::of(&home, &self.logs)?;
        let mut set = together::check(&home, &sources, &options);
        // With nothing read, even an empty list would say too much.
        if let [Err(_)] = set.reports[..]
            && let Some(Err(error)) = set.reports.pop()
        {
            return Err(error.into());
        }
        self.check_servers(&set)?;

        let mut inventory = Inventory::default();
        let is_wanted =
            |name: &str| self.servers.is_empty() || self.servers.iter().any(|own| own == name);
        for (log, report) in sources.logs.iter().zip(&set.reports) {
            match report {
                Ok(report) => inventory.add(log, report, is_wanted),
                Err(error) => inventory
                    .doubts
                    .push(Doubt::new(DoubtKind::Unreadable, error)),
            }
        }
        inventory.doubts.extend(absent_logs(&sources, &set));
        Ok(inventory)
    }

    /// A misspelt name must not get the answer that nothing ran.
    fn check_servers(&self, set: &SetReport<Error>) -> Result<(), Failure> {
        let reports = set.reports.iter().flatten();
        let names = reports.flat_map(|report| report.servers.servers().keys());
        let known = BTreeSet::from_iter(names);
        match self.servers.iter().find(|name| !known.contains(name)) {
            Some(name) => Err(Failure::Usage(format!(
                "no log has seen a server named `{name}`; {}",
                known_servers(known.into_iter().map(String::as_str))
            ))),
            None => Ok(()),
        }
    }

    /// For each version that was asked for and didn't run, those that did.
    fn other_versions(&self, inventory: &Inventory) -> Vec<Doubt> {
        let mut notes = Vec::new();
        for query in self.packages.iter().filter(|query| !inventory.has(query)) {
            let named = inventory.ran.keys().filter(|other| query.names(other));
            let versions = Vec::from_iter(named.map(|other| other.version.as_str()));
            if !versions.is_empty() {
                let versions = versions.join(", ");
                let reason = format!("other versions than {query} did run: {}", clip(&versions));
                notes.push(Doubt::new(DoubtKind::Note, reason));
            }
        }
        notes
    }

    fn load_advisories(&self, inventory: &Inventory) -> Result<Option<Database>, Failure> {
        let Some(path) = &self.advisories else {
            return Ok(None);
        };
        let components = inventory.ran.keys().chain(inventory.blocked.keys());
        let packages = components.flat_map(Component::candidates);
        Ok(Some(Database::load(path, packages)?))
    }

    fn print(&self, answer: &Answer<'_>) -> Result<(), Failure> {
        match self.format {
            Some(Format::Cyclonedx) => {
                answer.doubt_lines().iter().for_each(output::warn);
                output::print(&output::json(&cyclonedx::document(answer))?)
            }
            None if self.json => output::print(&output::json(&answer.json())?),
            None => output::print(&answer.text()),
        }
    }
}

fn absent_logs(sources: &Sources, set: &SetReport<Error>) -> Vec<Doubt> {
    let mut doubts = Vec::from_iter(set.missing.iter().map(|checkpoint| {
        let origin = checkpoint.origin();
        let reason = format!("{origin} is MISSING, though a checkpoint of it is held");
        Doubt::new(DoubtKind::Damaged, reason)
    }));
    if sources.code != 0 {
        let reason = "a folder or bucket that was named gave no logs";
        doubts.push(Doubt::new(DoubtKind::Unreadable, reason));
    }
    doubts
}

fn exit_code(answer: &Answer<'_>) -> u8 {
    let code_of = |doubt: &Doubt| match doubt.kind {
        DoubtKind::Unreadable => TROUBLE,
        DoubtKind::Damaged => Verdict::Damaged.exit_code(),
        DoubtKind::Untrusted => Verdict::Untrusted.exit_code(),
        // What is listed did run, whatever else may have.
        DoubtKind::UnknownCode if !answer.is_negative() => 0,
        DoubtKind::UnknownCode
        | DoubtKind::Uncovered
        | DoubtKind::UnreadableAdvisory
        | DoubtKind::UndecidedAdvisory => INCOMPLETE,
        DoubtKind::Note => 0,
    };
    let matched = if answer.has_match() { MATCHED } else { 0 };
    answer.doubts.iter().map(code_of).fold(matched, graver)
}
