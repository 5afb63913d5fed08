//! The page's form, read as the command line reads its flags.

use std::{fmt::Display, path::PathBuf, str::FromStr};

use mcp_receipt_core::{Checkpoint, Period, ReadOptions, Trust};
use mcp_receipt_render::html::Question;
use mcp_receipt_text::saved;
use mcp_receipt_verify::time;
use serde::Deserialize;

/// A field of the form is of no use.
#[derive(Debug, thiserror::Error)]
#[error("{field}: {why}")]
pub(crate) struct Mistake {
    field: &'static str,
    why: String,
}

/// Each text is as it was typed, and may be empty.
#[derive(Deserialize)]
pub(crate) struct Form {
    files: Vec<PathBuf>,
    signers: String,
    checkpoint: String,
    witnesses: String,
    expected: String,
    since: String,
    until: String,
    strict: bool,
    every_signature: bool,
}

pub(crate) struct Request {
    pub(crate) files: Vec<PathBuf>,
    pub(crate) trust: Trust,
    pub(crate) checkpoint: Option<Checkpoint>,
    pub(crate) options: ReadOptions,
    pub(crate) question: Question,
}

impl Form {
    pub(crate) fn into_request(self) -> Result<Request, Mistake> {
        let signers = keys("The key", &self.signers)?;
        let checkpoint = given(&self.checkpoint)
            .map(saved::checkpoint_in)
            .transpose();
        let checkpoint = checkpoint.map_err(mistake("The checkpoint"))?;
        let expected = self.expected.split_whitespace().map(str::parse);
        let options = ReadOptions {
            every_signature: self.every_signature,
            period: self.period()?,
            expected: expected
                .collect::<Result<_, _>>()
                .map_err(mistake("The expected code"))?,
            witnesses: keys("The witnesses", &self.witnesses)?,
            ..ReadOptions::default()
        };
        let witnesses = options
            .witnesses
            .iter()
            .map(|key| ("--witness", key.to_string()));
        let pasted = checkpoint
            .iter()
            .map(|_| ("--checkpoint", "pasted.note".to_owned()));
        let question = Question {
            period: options.period,
            is_strict: self.strict,
            signers: signers.clone(),
            expected: options.expected.clone(),
            every_signature: self.every_signature,
            flags: pasted.chain(witnesses).collect(),
        };
        let trust = if signers.is_empty() {
            Trust::Known(signers)
        } else {
            Trust::Only(signers)
        };
        Ok(Request {
            files: self.files,
            trust,
            checkpoint,
            options,
            question,
        })
    }

    fn period(&self) -> Result<Period, Mistake> {
        let since = given(&self.since).map(time::parse_start).transpose();
        let until = given(&self.until).map(time::parse_end).transpose();
        let period = Period {
            since: since.map_err(mistake("From"))?,
            until: until.map_err(mistake("To"))?,
        };
        time::check_order(period).map_err(mistake("The period"))?;
        Ok(period)
    }
}

fn given(text: &str) -> Option<&str> {
    Some(text.trim_start_matches('\u{feff}').trim()).filter(|text| !text.is_empty())
}

fn keys<K: FromStr<Err: Display>>(field: &'static str, text: &str) -> Result<Vec<K>, Mistake> {
    given(text)
        .map_or(Ok(Vec::new()), saved::keys_in)
        .map_err(mistake(field))
}

fn mistake<E: Display>(field: &'static str) -> impl Fn(E) -> Mistake {
    move |why| Mistake {
        field,
        why: why.to_string(),
    }
}
