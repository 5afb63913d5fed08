//! `review`: facts about a staged release, gravest first, and then its diff.

pub(crate) mod advisories;
mod facts;
mod layout;
mod source;
pub(crate) mod tools;

use advisories::Advisories;
pub(crate) use layout::Depth;
use layout::Lines;
use mcp_receipt_core::{Manifest, Report, body::Step, drift::Finding};
use mcp_receipt_releases::{Copy, Listing, compare::PackageChange};
use mcp_receipt_text::command_about;
use mcp_receipt_verify::{
    finding, time,
    words::{clip, sections},
};
use serde_json::{Value, json};
use tools::ItemChange;

use crate::{held::Held, output, trial::listing::Started};

pub(crate) struct Review<'a> {
    pub(crate) held: &'a Held,
    pub(crate) report: &'a Report,
    pub(crate) running: Option<&'a Copy>,
    pub(crate) staged: &'a Copy,
    pub(crate) manifest: Manifest,
    pub(crate) packages: Vec<PackageChange>,
    /// None unless they were asked for.
    pub(crate) advisories: Option<Advisories>,
    /// None if only one package is reviewed.
    pub(crate) started: Option<Started>,
    pub(crate) tools: Vec<ItemChange>,
    /// The server's other changes, which an approval would take in too.
    pub(crate) pending: Vec<&'a Finding>,
}

impl Review<'_> {
    /// An approval takes in the first code too, though that is no change.
    fn unapproved_baseline(&self) -> Option<String> {
        let running = self.running?;
        let server = self.report.servers.servers().get(&self.held.holding.name)?;
        let code = server.codes.get(&running.digest())?;
        (server.accepts(code) && !server.has_approved(code)).then(|| {
            format!(
                "its first code, {}, which has run without an approval",
                clip(running.label())
            )
        })
    }

    pub(crate) fn summary(&self, depth: Depth) -> String {
        let packages = &self.packages;
        let pending = self
            .pending
            .iter()
            .map(|drift| format!("{}: {}", finding::change(drift), finding::gist(drift)))
            .chain(self.unapproved_baseline());
        let advisories = self.advisories.as_ref().map(Advisories::lines);
        let mut parts: Vec<(&str, Lines)> = vec![
            ("Rejected", self.seen_in_rejected().into()),
            ("Advisories", advisories.unwrap_or_default().into()),
            ("Runs itself", facts::hooks(packages)),
            ("Packages", facts::new_packages(packages)),
            ("Added lines", facts::signals(packages, depth)),
        ];
        if let Some(started) = &self.started {
            parts.push(("Tools", facts::tools(&started.listing, &self.tools)));
            parts.push(("Tried", facts::attempts(&started.attempts)));
        }
        parts.push(("Versions", facts::versions(packages)));
        parts.push(("Pending too", Vec::from_iter(pending).into()));
        let mut parts = Vec::from_iter(
            parts
                .into_iter()
                .map(|(label, lines)| (label, lines.at(depth))),
        );
        parts.push(("Next", self.next_commands()));
        output::lines(&[self.headline()]) + &sections(&parts)
    }

    pub(crate) fn diff(&self, depth: Depth) -> String {
        let mut text = source::of_tools(&self.tools);
        text += &source::of_packages(&self.packages, depth);
        text + "\n" + &output::lines(&self.next_commands())
    }

    /// Programs rely on these fields.
    pub(crate) fn json(&self) -> Value {
        let copy = |copy: &Copy| json!({"label": copy.label(), "digest": copy.fetched(), "folder": copy.tree().to_string_lossy()});
        let unlisted = match self.started.as_ref().map(|started| &started.listing) {
            Some(Listing::Failed(why)) => Some(why),
            _ => None,
        };
        json!({
            "name": self.held.holding.name,
            "running": self.running.map(copy),
            "staged": copy(self.staged),
            "rejected": self.is_rejected(),
            "seen_in_rejected": self.seen_in_rejected(),
            "packages": self.packages,
            "advisories": self.advisories,
            "tools": self.tools,
            "unlisted": unlisted,
            "attempts": self.started.as_ref().map(|started| &started.attempts),
            "pending": self.pending,
        })
    }

    fn is_rejected(&self) -> bool {
        self.report.servers.rejects(&self.staged.fetched())
    }

    fn headline(&self) -> String {
        let before = self.running.map_or("no copy to compare with", Copy::label);
        format!(
            "{}: {} -> {}, code {}, staged {}{}",
            clip(&self.held.holding.name),
            clip(before),
            clip(self.staged.label()),
            self.staged.fetched().short(),
            time::ago(self.staged.time()),
            if self.is_rejected() {
                ", and REJECTED"
            } else {
                ""
            }
        )
    }

    /// A rejected release has another digest once one of its dependencies moves.
    fn seen_in_rejected(&self) -> Vec<String> {
        let drift = &self.report.servers;
        let rejections = drift.releases().iter().map(|event| &event.release);
        let rejections = rejections.filter(|release| {
            release.step == Step::Rejected
                && release.server != self.staged.fetched()
                && drift.rejects(&release.server)
        });
        let differs = |name: &str| self.packages.iter().any(|package| package.name == name);
        let mut lines = Vec::new();
        for rejection in rejections {
            let parts = drift
                .manifest(&rejection.server)
                .into_iter()
                .flat_map(|manifest| &manifest.parts);
            let shared =
                parts.filter(|part| differs(&part.name) && self.manifest.parts.contains(part));
            let shared =
                Vec::from_iter(shared.map(|part| format!("{} {}", part.name, part.version)));
            if !shared.is_empty() {
                lines.push(format!("it brings {}, as did", clip(&shared.join(", "))));
                lines.push(format!(
                    "  {}",
                    mcp_receipt_verify::releases::step(rejection)
                ));
            }
        }
        lines
    }

    fn next_commands(&self) -> Vec<String> {
        let flags = format!(" --release {}", self.staged.fetched().short());
        let command =
            |verb| command_about(verb, &self.held.holding.name, self.held.named_log(), &flags);
        let mut commands = vec![command("approve")];
        if !self.is_rejected() {
            commands.push(command("reject"));
        }
        commands
    }
}
