//! What a paper answers, of which input, and how to get that answer again.

use std::io::{self, Read};

use maud::{Markup, html};
use mcp_receipt_core::{Hash, Period, VerifierKey};
use mcp_receipt_text::{shell_word, visible};
use mcp_receipt_verify::{report_text::Asked, served, time};
use sha2::{Digest, Sha256};

use super::{Chapter, grouped};

/// What the verifier was asked.
#[derive(Default)]
pub struct Question {
    pub period: Period,
    pub is_strict: bool,
    pub signers: Vec<VerifierKey>,
    pub expected: Vec<Hash>,
    pub every_signature: bool,
    /// The other flags of `verify`, each with its value.
    pub flags: Vec<(&'static str, String)>,
}

/// The SHA-256 and the length of a file.
#[derive(Clone, Default)]
pub struct Fingerprint {
    hasher: Sha256,
    length: u64,
}

impl Fingerprint {
    pub fn of(mut file: impl Read) -> io::Result<Self> {
        let mut fingerprint = Self::default();
        let mut buffer = vec![0; 1 << 20];
        loop {
            match file.read(&mut buffer)? {
                0 => return Ok(fingerprint),
                length => fingerprint.add(&buffer[..length]),
            }
        }
    }

    pub fn add(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
        self.length += bytes.len() as u64;
    }

    fn digest(&self) -> Hash {
        Hash(self.hasher.clone().finalize().into())
    }
}

impl Question {
    pub fn asked(&self) -> Asked {
        Asked {
            has_signers: !self.signers.is_empty(),
            has_expected: !self.expected.is_empty(),
            every_signature: self.every_signature,
            has_retired_key: false,
        }
    }

    pub(super) fn in_words(&self) -> String {
        let rest = if self.is_strict {
            "and did every call run code and tools that were approved beforehand, with no less protection than then"
        } else {
            "and did every call run code and tools that are approved, or were the first under their name"
        };
        if self.period.is_bounded() {
            format!(
                "Is the evidence intact and complete {}, {rest}?",
                served::period(self.period)
            )
        } else {
            format!("Is the evidence intact, {rest}?")
        }
    }

    /// It names the keys that were trusted, so that it works without this home folder.
    pub(super) fn command(&self, chapters: &[Chapter<'_>]) -> String {
        let mut flags = Vec::from_iter(
            self.trusted_keys(chapters)
                .iter()
                .map(|key| ("--signer", key.to_string())),
        );
        let ends = [
            ("--since", self.period.since),
            ("--until", self.period.until),
        ];
        flags.extend(
            ends.into_iter()
                .filter_map(|(flag, time)| Some((flag, time::format_exactly(time?)))),
        );
        flags.extend(
            self.expected
                .iter()
                .map(|digest| ("--expect", digest.to_string())),
        );
        flags.extend(self.flags.iter().cloned());

        let mut command = "mcp-receipt verify".to_owned();
        for chapter in chapters {
            let file = chapter.log.to_string_lossy();
            let prefix = if file.starts_with('-') { "./" } else { "" };
            command += &format!(" {}", shell_word(&format!("{prefix}{file}")));
        }
        for (flag, value) in flags {
            let joint = if value.starts_with('-') { '=' } else { ' ' };
            command += &format!(" {flag}{joint}{}", shell_word(&value));
        }
        for (flag, is_on) in [
            (" --strict", self.is_strict),
            (" --every-signature", self.every_signature),
        ] {
            if is_on {
                command += flag;
            }
        }
        command
    }

    fn trusted_keys(&self, chapters: &[Chapter<'_>]) -> Vec<VerifierKey> {
        if !self.signers.is_empty() {
            return self.signers.clone();
        }
        let trusted = chapters.iter().filter(|own| own.report.trusted);
        let mut keys = Vec::from_iter(trusted.filter_map(|own| own.report.keys.last().cloned()));
        keys.dedup();
        keys
    }
}

/// What identifies the file that a chapter is about.
pub(super) fn input(chapter: &Chapter<'_>) -> Markup {
    let report = chapter.report;
    html! {
        dt { "File" }
        dd {
            div { (chapter.file()) @if let Some(own) = &chapter.fingerprint { ", " (grouped(own.length)) " bytes" } }
            @if let Some(own) = &chapter.fingerprint { div { "SHA-256 " code { (own.digest()) } } }
        }
        @if let Some(origin) = &report.origin {
            dt { "Log" }
            dd {
                div { (visible(origin)) ", " (grouped(report.size)) " entries" }
                div { "root " code { (report.root.to_base64()) } }
            }
        }
    }
}
