//! The commands that decide, or hand over evidence.

use std::path::{Path, PathBuf};

use mcp_receipt_host::{
    ApproveOptions, Choice, Error, Home, Receipt, RejectOptions, Row, SyncMode, format::Period,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    callback::{self, Callback, SignerKey},
    parse::{home_at, parse, wrong},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Place {
    home: Option<PathBuf>,
    log: Option<PathBuf>,
    signer: Option<SignerKey>,
}

#[derive(Deserialize)]
#[serde(tag = "verb", rename_all = "kebab-case", deny_unknown_fields)]
enum Request {
    Approve {
        name: String,
        by: String,
        reason: Option<String>,
        release: Option<String>,
        through: Option<u64>,
    },
    Reject {
        name: String,
        by: String,
        reason: Option<String>,
        release: Option<String>,
    },
    ClearTaint {
        principal: Option<String>,
        by: String,
        reason: Option<String>,
    },
    Bundle {
        since: Option<u64>,
        until: Option<u64>,
        entries: Option<Vec<u64>>,
        #[serde(default)]
        disclose: bool,
    },
    Prove {
        origin: String,
        seq: u64,
    },
    Submit {},
}

/// Does the `request` in the log that `place` names. Returns a bundle, a proof, or else JSON.
pub fn carry_out(place: &str, request: &str, callback: &Callback) -> Result<Vec<u8>, Error> {
    let place: Place = parse(place)?;
    let request: Request = parse(request)?;
    let mut home = home_at(place.home)?;
    if let Some(key) = place.signer {
        home = home.signed_by(key.signer(callback)?);
    }
    let path = place.log.unwrap_or_else(|| home.default_log());
    // A mistyped path must not start a log, nor look like one in which nothing is wrong.
    if !path.exists() {
        return Err(wrong(&format!("there is no log at {}", path.display())));
    }
    let open = || home.open(&path, SyncMode::Always);
    let done = match request {
        Request::Approve {
            name,
            by,
            reason,
            release,
            through,
        } => {
            let mut options = ApproveOptions::default();
            options.reason = reason;
            options.release = release;
            options.through = through;
            json!(open()?.approve_with(&name, &by, &options)?)
        }
        Request::Reject {
            name,
            by,
            reason,
            release,
        } => {
            let mut options = RejectOptions::default();
            options.reason = reason;
            options.release = release;
            json!(open()?.reject(&name, &by, &options)?)
        }
        Request::ClearTaint {
            principal,
            by,
            reason,
        } => {
            json!(open()?.clear_taint(principal.as_deref(), &by, reason.as_deref())?)
        }
        Request::Bundle {
            since,
            until,
            entries,
            disclose,
        } => {
            return bundle(&home, &path, Period { since, until }, entries, disclose);
        }
        Request::Prove { origin, seq } => {
            let proof = open()?.prove(&Receipt::new(origin, seq))?;
            return Ok(proof.to_string().into_bytes());
        }
        Request::Submit {} => submit(&home, &path, callback)?,
    };
    Ok(done.to_string().into_bytes())
}

fn bundle(
    home: &Home,
    log: &Path,
    period: Period,
    entries: Option<Vec<u64>>,
    disclose: bool,
) -> Result<Vec<u8>, Error> {
    let is_wanted = |row: &Row<'_>| {
        period.contains(row.time) && entries.as_ref().is_some_and(|own| own.contains(&row.seq))
    };
    let choice = match entries {
        Some(_) => Choice::Calls(&is_wanted),
        None => Choice::Period(period),
    };
    let mut bytes = Vec::new();
    home.bundle(log, choice, disclose, &mut bytes)?;
    Ok(bytes)
}

fn submit(home: &Home, log: &Path, callback: &Callback) -> Result<Value, Error> {
    let submissions = home.submit(log, &|url, body| callback::post(callback, url, body))?;
    let described = submissions.iter().map(|(witness, outcome)| {
        json!({
            "witness": witness.key.name(),
            "size": outcome.as_ref().ok().map(|note| note.size()),
            "error": outcome.as_ref().err().map(Error::to_string),
        })
    });
    Ok(described.collect())
}
