//! The flags that say how to record, which `wrap`, `serve` and `install` share.

use std::path::PathBuf;

use clap::{Args, ValueEnum, builder::NonEmptyStringValueParser};
use mcp_receipt_host::{Sandbox, SyncMode, grant::Policy};

use super::{grant, trust::ApproverFiles};
use crate::{configs, output::Failure, running::SessionSettings};

/// The flags that `serve` has too.
#[derive(Args)]
pub(super) struct Common {
    /// The name by which the server is followed [default: its package's, project's, file's or host's name]
    #[arg(long, allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// The home folder [default: $MCP_RECEIPT_HOME, or else in the platform's data folder]
    #[arg(long, value_name = "DIR")]
    home: Option<PathBuf>,
    #[command(flatten)]
    recording: Recording,
}

/// The flags that `install` passes on.
#[derive(Args)]
pub(super) struct Recording {
    /// The log to append to [default: log.cbor in the home folder]
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Hide and refuse what this grant doesn't allow
    #[arg(long, value_name = "FILE")]
    grant: Option<PathBuf>,
    /// What to do about a change that nobody approved [default: record; with --approver, block]
    #[arg(long, value_name = "ACTION")]
    on_drift: Option<OnDrift>,
    /// Hold exactly what this team's lock names, and start nothing else
    #[arg(long, value_name = "FILE")]
    pub(super) lock: Option<PathBuf>,
    #[command(flatten)]
    approvers: ApproverFiles,
    /// Run this shell command for each such change, with the finding as JSON on its stdin
    #[arg(long, value_name = "COMMAND")]
    notify: Option<String>,
    /// Keep each message in the home folder, to show, disclose or erase later
    #[arg(long)]
    keep_payloads: bool,
    /// Record the folders, programs and hosts that the server goes for (Linux)
    #[arg(long)]
    observe: bool,
    /// Observe, and give it nothing but its own code, its runtime and what the grant names (Linux)
    #[arg(long)]
    confine: bool,
    /// Spare daemons that the server detaches; not in a sandbox, which ends with the session
    #[arg(long, conflicts_with_all = ["observe", "confine"])]
    keep_detached: bool,
    /// Whether a call waits until its receipt is on the disk [default: always]
    #[arg(long, value_name = "WHEN")]
    sync: Option<SyncChoice>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum OnDrift {
    /// Warn, and go on
    Record,
    /// Start no changed code, and hide and refuse changed tools
    Block,
    /// Keep running the approved copy of a package or an image, and block all else
    Hold,
}

#[derive(Clone, Copy, ValueEnum)]
enum SyncChoice {
    /// Receipts survive a power cut
    Always,
    /// Faster; receipts survive a killed process, but perhaps not a power cut
    Never,
}

impl Common {
    pub(super) fn settings(&self) -> SessionSettings {
        let recording = &self.recording;
        SessionSettings {
            name: self.name.clone(),
            home: self.home.clone(),
            log: recording.log.clone(),
            grant: recording.grant.clone(),
            block: recording.on_drift() != OnDrift::Record,
            hold: recording.on_drift() == OnDrift::Hold,
            lock: recording.lock.clone(),
            approvers: recording.approvers.files.clone(),
            notify: recording.notify.clone(),
            keep_payloads: recording.keep_payloads,
            keep_detached: recording.keep_detached,
            sandbox: recording.sandbox(),
            sync: match recording.sync {
                Some(SyncChoice::Always) | None => SyncMode::Always,
                Some(SyncChoice::Never) => SyncMode::Never,
            },
        }
    }
}

impl Recording {
    fn on_drift(&self) -> OnDrift {
        match self.on_drift {
            _ if self.lock.is_some() => OnDrift::Hold,
            Some(action) => action,
            None if self.approvers.files.is_empty() => OnDrift::Record,
            None => OnDrift::Block,
        }
    }

    fn sandbox(&self) -> Option<Sandbox> {
        if self.confine {
            Some(Sandbox::Confine)
        } else if self.observe {
            Some(Sandbox::Observe)
        } else {
            None
        }
    }

    /// These flags as they go into a host's config.
    pub(super) fn words(&self) -> Result<Vec<String>, Failure> {
        let mut words = Vec::new();
        if let Some(log) = &self.log {
            words.extend(["--log".to_owned(), configs::absolute(log)?]);
        }
        if let Some(grant) = &self.grant {
            words.extend(["--grant".to_owned(), configs::absolute(grant)?]);
        }
        if let Some(command) = &self.notify {
            words.extend(["--notify".to_owned(), command.clone()]);
        }
        if let Some(lock) = &self.lock {
            words.extend(["--lock".to_owned(), configs::absolute(lock)?]);
        }
        self.approvers.read()?;
        for file in &self.approvers.files {
            words.extend(["--approver".to_owned(), configs::absolute(file)?]);
        }
        let choices = [
            (
                "--on-drift",
                self.on_drift.and_then(|own| own.to_possible_value()),
            ),
            ("--sync", self.sync.and_then(|own| own.to_possible_value())),
        ];
        for (flag, choice) in choices {
            if let Some(choice) = choice {
                words.extend([flag, choice.get_name()].map(str::to_owned));
            }
        }
        if self.keep_payloads {
            words.push("--keep-payloads".to_owned());
        }
        if self.keep_detached {
            words.push("--keep-detached".to_owned());
        }
        if self.observe {
            words.push("--observe".to_owned());
        }
        if self.confine {
            words.push("--confine".to_owned());
        }
        Ok(words)
    }

    /// The grant that the flags name. It is an error if `wrap` would refuse it under them.
    pub(super) fn enforceable_grant(&self) -> Result<Option<Policy>, Failure> {
        let Some(path) = &self.grant else {
            return Ok(None);
        };
        let grant = grant::load(path)?;
        if !self.confine && !grant.policy().sandboxed().is_empty() {
            return Err(Failure::Usage(
                "nothing was written, since only a sandbox can enforce that grant; add --confine"
                    .to_owned(),
            ));
        }
        Ok(Some(grant.policy().clone()))
    }
}
