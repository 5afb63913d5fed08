use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args};
use mcp_receipt_host::{
    Disagreement, Home, Lock, LockChange, LockDifference, LockOutcome, SyncMode,
};
use mcp_receipt_verify::words::{clip, count, word};
use serde_json::json;

use super::{home_and_log, trust::ApproverFiles};
use crate::output::{self, Failure};

/// As `verify` has it for what nobody approved.
const DIFFERS: u8 = 3;
const ITEMS_NAMED: usize = 5;

/// Write the approved code into a file for your team, or check against one
#[derive(Args)]
#[command(
    group(ArgGroup::new("action").required(true).args(["out", "check"])),
    after_help = "\
Examples:
  mcp-receipt lock --out mcp.lock
  mcp-receipt lock --out mcp.lock --server mail
  mcp-receipt lock --check mcp.lock --approver allowed_signers

It exits with 3 if a server was left out, or if this home doesn't run what the lock names."
)]
pub(crate) struct Arguments {
    /// Write this lock, or bring it up to date
    #[arg(long, value_name = "FILE", conflicts_with = "files")]
    out: Option<PathBuf>,
    /// Check that this home runs what this lock names
    #[arg(long, value_name = "FILE")]
    check: Option<PathBuf>,
    /// Only the server with this name; may be repeated
    #[arg(long = "server", value_name = "NAME")]
    servers: Vec<String>,
    #[command(flatten)]
    approvers: ApproverFiles,
    /// The log [default: log.cbor in the home folder]
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<u8, Failure> {
    let (home, log) = home_and_log(arguments.log.as_deref())?;
    let is_clear = match (&arguments.out, &arguments.check) {
        (Some(file), _) => arguments.write(&home, &log, file)?,
        (None, file) => arguments.check(&home, &log, file.as_deref().unwrap_or(Path::new("")))?,
    };
    Ok(if is_clear { 0 } else { DIFFERS })
}

impl Arguments {
    /// Returns whether each server is in the lock now.
    fn write(&self, home: &Home, log: &Path, file: &Path) -> Result<bool, Failure> {
        if !log.exists() {
            return Err(Failure::Usage(format!(
                "there is no log at {}; start each server once under `--on-drift hold`",
                log.display()
            )));
        }
        let progress = |name: &str| output::warn(&format!("{}: trying its tree out", clip(name)));
        let outcomes =
            home.open(log, SyncMode::Always)?
                .write_lock(file, &self.servers, progress)?;
        let lines = Vec::from_iter(outcomes.iter().flat_map(describe_outcome));
        let fields = json!({"file": file.to_string_lossy(), "servers": outcomes});
        output::print_either(self.json, &fields, &output::lines(&lines))?;
        Ok(outcomes.iter().all(|own| own.change != LockChange::LeftOut))
    }

    /// Returns whether the home runs what the lock names.
    fn check(&self, home: &Home, log: &Path, file: &Path) -> Result<bool, Failure> {
        let lock = Lock::read(file)?;
        let approvers = self.approvers.read()?;
        let differences = home.check_lock(log, &lock, &self.servers, approvers.as_ref())?;
        let verdict = match (differences.is_empty(), &approvers) {
            (false, _) => "this home DOES NOT RUN what it names",
            (true, None) => "this home runs what it names",
            (true, Some(_)) => {
                "this home runs what it names, and approvers have signed all of that"
            }
        };
        let mut lines = vec![format!("{}: {verdict}", file.display())];
        lines.extend(differences.iter().map(describe_difference));
        let fields = json!({"file": file.to_string_lossy(), "digest": lock.digest(), "differences": differences});
        output::print_either(self.json, &fields, &output::lines(&lines))?;
        Ok(differences.is_empty())
    }
}

fn describe_outcome(outcome: &LockOutcome) -> Vec<String> {
    let name = clip(&outcome.name);
    let mut lines = vec![match outcome.change {
        LockChange::LeftOut => format!("{name}: LEFT OUT"),
        change => format!(
            "{name}: {}; {}, {}, {}",
            word(&change),
            clip(outcome.release.as_deref().unwrap_or("by its digest")),
            count(outcome.definitions as u64, "definition"),
            count(outcome.signatures as u64, "signature")
        ),
    }];
    lines.extend(outcome.notes.iter().map(|note| format!("  {note}")));
    lines
}

fn describe_difference(difference: &LockDifference) -> String {
    let named = difference.items.iter().take(ITEMS_NAMED);
    let mut items = Vec::from_iter(named.map(|item| clip(item))).join(", ");
    if difference.items.len() > ITEMS_NAMED {
        items += ", and more";
    }
    let how = match difference.kind {
        Disagreement::NotLocked => "the lock lacks it; add it with --out, or name the others with --server".to_owned(),
        Disagreement::NeverStarted => "it was never started here; start it with `wrap --lock`".to_owned(),
        Disagreement::OtherDefinitions => format!("the lock doesn't name what it showed of {items}"),
        Disagreement::Unsigned if items.is_empty() => "no approver has signed its code".to_owned(),
        Disagreement::Unsigned => format!("no approver has signed {items}"),
        _ => "the locked code is not what is installed here, or it is rejected; start it with `wrap --lock`, or lock it anew".to_owned(),
    };
    format!("  {}: {how}", clip(&difference.name))
}
