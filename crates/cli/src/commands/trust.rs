//! The flags that say whom and what to trust.

use std::path::{Path, PathBuf};

use clap::Args;
use mcp_receipt_core::{Report, Verdict};
use mcp_receipt_host::{Approvers, Home, VerifyOptions};
use mcp_receipt_text::{saved, shell_word};
use mcp_receipt_verify::{doubts, report_text::Asked};

use super::{filter::When, sources::Sources};
use crate::output::{Failure, warn};

#[derive(Args)]
pub(super) struct Signers {
    /// Trust only this key, or the keys in this file; may be repeated
    #[arg(long = "signer", value_name = "VKEY|FILE")]
    signers: Vec<String>,
}

#[derive(Args)]
pub(super) struct Trust {
    #[command(flatten)]
    signers: Signers,
    /// A checkpoint that was saved earlier, or an earlier bundle, to catch a cut or a rewrite; may be repeated
    #[arg(long = "checkpoint", value_name = "FILE")]
    checkpoints: Vec<PathBuf>,
    /// This witness, or each in this file, must have cosigned; may be repeated
    #[arg(long = "witness", value_name = "VKEY|FILE")]
    witnesses: Vec<String>,
    #[command(flatten)]
    approvers: ApproverFiles,
    /// Check each entry's signature, not only those that vouch for the rest
    #[arg(long)]
    every_signature: bool,
}

#[derive(Args)]
pub(super) struct ApproverFiles {
    /// Count only the approvals that this SSH key, or one in this allowed_signers file, has signed; may be repeated
    #[arg(long = "approver", value_name = "SSHKEY.pub|ALLOWED_SIGNERS")]
    pub(super) files: Vec<PathBuf>,
}

impl ApproverFiles {
    pub(super) fn read(&self) -> Result<Option<Approvers>, Failure> {
        let is_given = !self.files.is_empty();
        Ok(is_given.then(|| Approvers::read(&self.files)).transpose()?)
    }
}

impl Signers {
    pub(super) fn options(&self) -> Result<VerifyOptions, Failure> {
        let mut options = VerifyOptions::default();
        options.signers = saved::keys_or_files(&self.signers)?;
        Ok(options)
    }
}

impl Trust {
    pub(super) fn options(&self) -> Result<VerifyOptions, Failure> {
        let mut options = self.signers.options()?;
        options.every_signature = self.every_signature;
        for path in &self.checkpoints {
            options.checkpoints.push(saved::checkpoint(path)?);
        }
        options.approvers = self.approvers.read()?;
        options.witnesses = saved::keys_or_files(&self.witnesses)?;
        Ok(options)
    }

    /// The flags that a report's question has no field for.
    pub(super) fn other_flags(&self) -> Vec<(&'static str, String)> {
        let name = |file: &PathBuf| file.to_string_lossy().into_owned();
        let checkpoints = self
            .checkpoints
            .iter()
            .map(|file| ("--checkpoint", name(file)));
        let witnesses = self.witnesses.iter().map(|key| ("--witness", key.clone()));
        let approvers = self
            .approvers
            .files
            .iter()
            .map(|file| ("--approver", name(file)));
        checkpoints.chain(witnesses).chain(approvers).collect()
    }

    /// The logs that `named` stands for, without their archives, and what to verify them against.
    pub(super) fn prepare(
        &self,
        named: &[PathBuf],
        when: &When,
    ) -> Result<(Home, Sources, VerifyOptions), Failure> {
        when.check()?;
        let home = Home::from_env()?;
        let mut options = self.options()?;
        options.period = when.period();
        let sources = Sources::named(&home, named)?;
        if sources.is_fleet() && !options.checkpoints.is_empty() {
            return Err(Failure::Usage(
                "a --checkpoint is one log's; name that log, or use `verify`".to_owned(),
            ));
        }
        Ok((home, sources, options))
    }
}

/// For a command that passes entries on: warns if they are in doubt, and gives the exit code.
pub(super) fn warn_of_doubt(log: &Path, report: &Report) -> u8 {
    let file = log.to_string_lossy();
    for doubt in doubts::entries(report).iter().chain(&doubts::gaps(report)) {
        warn(doubt);
    }
    match &report.problem {
        Some(problem) => warn(&format!(
            "{file} is damaged at {problem}; only what verified is included"
        )),
        None if !report.trusted => warn(&format!(
            "no trusted key signed {file}; see `mcp-receipt verify {}`",
            shell_word(&file)
        )),
        None => return Verdict::Intact.exit_code(),
    }
    report.verdict().exit_code()
}

pub(super) fn asked(home: &Home, options: &VerifyOptions, report: &Report) -> Asked {
    Asked {
        has_signers: !options.signers.is_empty(),
        has_expected: !options.expected.is_empty(),
        every_signature: options.every_signature,
        has_retired_key: !report.trusted && report.keys.iter().any(|key| home.has_retired(key)),
    }
}
