use std::{path::PathBuf, time::Duration};

use clap::Args;
use mcp_receipt_core::{Report, drift::Finding};
use mcp_receipt_host::{Error, Home, Log};
use mcp_receipt_releases::{Copy, compare::compare};
use mcp_receipt_text::{review_command, server_command};
use mcp_receipt_verify::{finding, time, words::known_servers};
use serde_json::json;

use super::ServerInLog;
use crate::{
    held::{self, Held},
    output::{self, Failure},
    render::review::{Depth, Review, advisories::Advisories, tools},
    trial::listing::{self, Started},
};

/// Show what is new in the release that waits, gravest first
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt review mail | less -R
  mcp-receipt review mail --package zod
  mcp-receipt review mail --advisories osv

On Linux it starts the release in the sandbox, with no network, secrets or writes, to list its tools.
Nothing else of the release runs.")]
pub(crate) struct Arguments {
    #[command(flatten)]
    server: ServerInLog,
    /// Show only this package, with nothing cut short
    #[arg(long, value_name = "NAME")]
    package: Option<String>,
    /// Show which of the OSV records in this folder or zip file the release brings, keeps and fixes
    #[arg(long, value_name = "DIR")]
    advisories: Option<PathBuf>,
    /// Cut nothing short, and fold only binary files
    #[arg(long)]
    all: bool,
    /// Leave the diff out
    #[arg(long)]
    no_diff: bool,
    /// Don't start the release; its approval then accepts its first listing
    #[arg(long)]
    no_start: bool,
    /// How long to wait for each response of the release
    #[arg(long, value_name = "SPAN", value_parser = time::parse_duration, default_value = "60s")]
    timeout: Duration,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Failure> {
    let (home, log) = arguments.server.open()?;
    let name = &arguments.server.name;
    let held = held_as_asked(&home, &log, name)?;
    let report = home.verify(
        log.path().unwrap_or(&home.default_log()),
        &Default::default(),
        |_| {},
    )?;
    let staged = held
        .as_ref()
        .map(|held| held::store(&home).open(&held.holding.staged));
    match (held, staged.transpose()?.flatten()) {
        (Some(held), Some(staged)) => arguments.review(&home, &report, &held, &staged),
        _ => arguments.say_that_nothing_is_staged(&log, &report),
    }
}

/// If its config asks for a version that is not staged yet, that is staged first.
fn held_as_asked(home: &Home, log: &Log, name: &str) -> Result<Option<Held>, Failure> {
    let held = held::named(home, log.path(), name)?;
    if !held.as_ref().is_some_and(|held| held.holding.is_asking()) {
        return Ok(held);
    }
    log.update(name, &Default::default(), |step| output::warn(&step))?;
    held::named(home, log.path(), name)
}

impl Arguments {
    fn review(
        &self,
        home: &Home,
        report: &Report,
        held: &Held,
        staged: &Copy,
    ) -> Result<(), Failure> {
        let store = held::store(home);
        let holding = &held.holding;
        let manifest = staged.check_every_file(&holding.order)?;
        let running = store.open(&holding.running)?;
        let mut packages = compare(running.as_ref(), staged, &holding.order)?;
        let advisories = self
            .advisories
            .as_ref()
            .map(|path| Advisories::compare(path, running.as_ref(), staged))
            .transpose()?;
        let mut started = None;
        if let Some(wanted) = &self.package {
            packages.retain(|package| package.name == *wanted);
            if packages.is_empty() {
                return Err(Failure::Usage(format!(
                    "no package `{wanted}` differs in {}",
                    staged.label()
                )));
            }
        } else {
            started = Some(self.start(held, staged)?);
        }
        let tools = match &started {
            Some(started) => {
                tools::changes(home, held, report, running.as_ref(), &started.listing)?
            }
            None => Vec::new(),
        };
        let review = Review {
            held,
            report,
            running: running.as_ref(),
            staged,
            manifest,
            packages,
            advisories,
            started,
            tools,
            pending: pending(report, &holding.name)
                .filter(|finding| finding.to != staged.fetched())
                .collect(),
        };
        if !report.servers.rejects(&staged.fetched()) {
            let place = store.place(&holding.owner, &holding.name);
            place.change(holding, |holding| holding.reviewed = Some(staged.fetched()))?;
        }
        let depth = if self.all || self.package.is_some() {
            Depth::Whole
        } else {
            Depth::Short
        };
        if self.json {
            return output::print(&output::json(&review.json())?);
        }
        output::print(&review.summary(depth))?;
        if !self.no_diff {
            output::print(&review.diff(depth))?;
        }
        Ok(())
    }

    /// What it lists is kept, since that is what its approval accepts.
    fn start(&self, held: &Held, staged: &Copy) -> Result<Started, Failure> {
        let started = if self.no_start {
            Started::not("it was not started, as --no-start asks")
        } else {
            output::warn(&format!(
                "starting {} in the sandbox, to list its tools",
                staged.label()
            ));
            listing::of(staged, &held.holding.order, self.timeout)
        };
        staged.keep_listing(&started.listing)?;
        Ok(started)
    }

    fn say_that_nothing_is_staged(&self, log: &Log, report: &Report) -> Result<(), Failure> {
        let name = &self.server.name;
        let servers = report.servers.servers();
        if !servers.contains_key(name) {
            let known = known_servers(servers.keys().map(String::as_str));
            return Err(Error::Request(format!(
                "the log has seen no server named `{name}`; {known}"
            ))
            .into());
        }
        let pending = Vec::from_iter(pending(report, name));
        let mut lines = vec![format!("No release of {name} is staged.")];
        lines.extend(
            pending
                .iter()
                .map(|drift| format!("  {}: {}", finding::change(drift), finding::gist(drift))),
        );
        lines.push(if pending.is_empty() {
            format!(
                "For a held server, `{}` looks for one.",
                server_command("update", name, log.unless_default())
            )
        } else {
            format!(
                "`{}` shows these changes.",
                review_command(log.unless_default())
            )
        });
        let fields = json!({"name": name, "staged": null, "pending": pending});
        output::print_either(self.json, &fields, &output::lines(&lines))
    }
}

fn pending<'a>(report: &'a Report, name: &str) -> impl Iterator<Item = &'a Finding> {
    let findings = report.drift.iter();
    findings.filter(move |finding| finding.server == name && finding.awaits_decision())
}
