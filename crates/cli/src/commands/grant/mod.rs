mod flags;
mod suggest;

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use flags::Flags;
use mcp_receipt_core::Hash;
use mcp_receipt_host::{
    Error, Home,
    grant::{Bound, Grant, Kind, Policy, Term},
    save_grant,
};
use mcp_receipt_text::saved;
use mcp_receipt_verify::time;
use serde::Serialize;
use serde_json::json;
pub(super) use suggest::suggestion;

use super::{Attribution, home_and_log};
use crate::{
    output::{self, Failure, warn},
    render,
};

/// Of `inspect`, for a grant that `wrap` would not take.
const UNUSABLE: u8 = 1;

/// Bound what a server may do: issue, narrow, inspect and revoke tokens
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt grant issue --tool search --expires 30d --out docs.grant
  mcp-receipt wrap --name docs --grant docs.grant -- npx -y some-server
  mcp-receipt grant suggest docs")]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// Print a JSON object
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Make a grant; what it doesn't name is denied
    #[command(after_help = "\
Examples:
  mcp-receipt grant issue --tool search --expires 30d --out docs.grant
  mcp-receipt grant issue --tool 'read_*' --arg-under path,paths=~/notes --out notes.grant
  mcp-receipt grant issue --tool fetch --arg-host 'fetch:url=*.example.com' --calls 100 --out web.grant
  mcp-receipt grant issue --tool '*' --taints 'read_*' --clean-only send_mail --out mail.grant

A bound without TOOL applies to every tool. A call must have one of its ARGs, which commas part.
The terms go into the log, so put no secret in them.")]
    Issue {
        /// The file to write
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        #[command(flatten)]
        flags: Flags,
    },
    /// Make a grant that allows less than another; it needs no key
    #[command(after_help = "\
Examples:
  mcp-receipt grant narrow notes.grant --tool read_text_file --expires 1h --out today.grant
  mcp-receipt grant narrow docs.grant --without sampling --out quiet.grant

What the flags don't mention stays as it is.")]
    Narrow {
        /// The grant to start from
        grant: PathBuf,
        /// The file to write
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        /// Drop all tools, prompts, resources, sampling, elicitation, methods, folders, hosts, programs or variables
        #[arg(long, value_name = "KIND")]
        without: Vec<Kind>,
        #[command(flatten)]
        flags: Flags,
    },
    /// Say what a grant allows; exits 1 if it is altered, foreign, expired or revoked
    #[command(after_help = "\
Examples:
  mcp-receipt grant inspect notes.grant")]
    Inspect {
        /// The grant
        grant: PathBuf,
    },
    /// End a grant and all that was narrowed from it, in running sessions too
    #[command(after_help = "\
Examples:
  mcp-receipt grant revoke notes.grant --reason 'laptop lost'")]
    Revoke {
        /// The grant, or its ID
        #[arg(value_name = "GRANT|ID")]
        grant: PathBuf,
        /// The log to record it in; it holds for all [default: log.cbor in the home folder]
        #[arg(long, value_name = "FILE")]
        log: Option<PathBuf>,
        #[command(flatten)]
        attribution: Attribution,
    },
    /// Print the smallest `grant issue` command that covers what the log saw a server do
    #[command(after_help = "\
Examples:
  mcp-receipt grant suggest docs")]
    Suggest {
        /// The server's name
        name: String,
        /// The log [default: log.cbor in the home folder]
        #[arg(long, value_name = "FILE")]
        log: Option<PathBuf>,
    },
}

pub(crate) fn run(Arguments { action, json }: &Arguments) -> Result<u8, Failure> {
    match action {
        Action::Issue { out, flags } => issue(flags, out, *json)?,
        Action::Narrow {
            grant,
            out,
            without,
            flags,
        } => narrow(grant, flags, without, out, *json)?,
        Action::Inspect { grant } => return inspect(grant, *json),
        Action::Revoke {
            grant,
            log,
            attribution,
        } => revoke(grant, log.as_deref(), attribution, *json)?,
        Action::Suggest { name, log } => suggest::run(name, log.as_deref(), *json)?,
    }
    Ok(0)
}

fn issue(flags: &Flags, out: &Path, as_json: bool) -> Result<(), Failure> {
    let terms = flags.terms(&[])?;
    if terms.iter().all(|term| term.grants().is_none()) {
        warn(&"this grant allows nothing; name tools with --tool");
    }
    save(&Home::from_env()?.issue(&terms)?, &terms, out, as_json)
}

fn narrow(
    grant: &Path,
    flags: &Flags,
    without: &[Kind],
    out: &Path,
    as_json: bool,
) -> Result<(), Failure> {
    let parent = load(grant)?;
    let terms = flags.terms(without)?;
    if terms.is_empty() {
        return Err(Failure::Usage(
            "say how to narrow it, as with --tool or --expires".to_owned(),
        ));
    }
    warn_of_widening(parent.policy(), &terms);
    save(&parent.narrow(&terms)?, &terms, out, as_json)
}

fn revoke(
    grant: &Path,
    log: Option<&Path>,
    attribution: &Attribution,
    as_json: bool,
) -> Result<(), Failure> {
    let id = match grant.to_string_lossy().parse::<Hash>() {
        Ok(id) if !grant.exists() => id,
        _ => load(grant)?.policy().id(),
    };
    let (home, log) = home_and_log(log)?;
    home.revoke(id, &log, &attribution.by(), attribution.reason.as_deref())?;
    let text = format!("Revoked the grant {id}, and all that was narrowed from it.\n");
    output::print_either(as_json, &json!({"revoked": id}), &text)
}

pub(super) fn load(path: &Path) -> Result<Grant, Failure> {
    let parsed = saved::grant(path)?.parse();
    parsed.map_err(|error| Failure::Usage(format!("can't use {}: {error}", path.display())))
}

/// `terms` are the ones that were just added.
fn save(grant: &Grant, terms: &[Term], out: &Path, as_json: bool) -> Result<(), Failure> {
    for term in terms {
        check_effect(grant.policy(), term)?;
    }
    let replaced = if out.is_file() { load(out).ok() } else { None };
    save_grant(grant, out)?;
    if let Some(replaced) = replaced
        && still_holds(replaced.policy())
    {
        let old = replaced.policy().id();
        warn(&format!(
            "the grant that was in {} still holds for its copies and running sessions; \
             `mcp-receipt grant revoke {old}` ends it, and all that was narrowed from it",
            out.display()
        ));
    }
    let text = render::grant::text(
        out,
        "written; whoever has the file can use it",
        grant.policy(),
    );
    output::print_either(as_json, &render::grant::json(out, grant.policy()), &text)
}

fn still_holds(policy: &Policy) -> bool {
    let revoked = Home::from_env().and_then(|home| home.revoked(policy));
    !matches!(revoked, Ok(Some(_))) && !has_expired(policy)
}

fn has_expired(policy: &Policy) -> bool {
    policy.expires().is_some_and(|end| end <= time::now())
}

/// Catches terms that do nothing, or not what they seem to.
fn check_effect(policy: &Policy, term: &Term) -> Result<(), Failure> {
    match term {
        Term::Argument(Bound { tool, .. })
            if Term::glob_of(tool) == *tool && !policy.names(Kind::Tools, tool) =>
        {
            return Err(Failure::Usage(format!(
                "the grant doesn't allow the tool `{tool}`, so a bound on it would check nothing; check its spelling"
            )));
        }
        Term::Taints(tool) | Term::CleanOnly(tool)
            if Term::glob_of(tool) == *tool && !policy.names(Kind::Tools, tool) =>
        {
            warn(&format!(
                "the grant doesn't allow the tool `{tool}`, and a mark holds only for the server under this grant; check its spelling"
            ));
        }
        Term::Resource(glob) if glob.contains('{') && !glob.contains(',') => {
            warn(&format!(
                "`{glob}` is read as a glob; write `*` in place of a template's {{variable}}"
            ));
        }
        Term::Expires(end) if *end <= time::now() => warn(&"this grant has expired already"),
        Term::Expires(end) if policy.expires() < Some(*end) => {
            warn(&"it still ends when its parent does")
        }
        _ => {}
    }
    Ok(())
}

fn warn_of_widening(parent: &Policy, terms: &[Term]) {
    for (kind, name) in terms.iter().filter_map(Term::grants) {
        let is_exact = Term::glob_of(name) == name;
        if is_exact && !parent.names(kind, name) {
            let what = if name.is_empty() {
                kind.to_string()
            } else {
                format!("`{name}`")
            };
            warn(&format!(
                "the grant doesn't allow {what}, and narrowing can't add that"
            ));
        }
    }
}

/// What `inspect` finds. Programs rely on these words.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Valid,
    Unusable,
    Revoked,
    Expired,
    Foreign,
}

fn inspect(path: &Path, as_json: bool) -> Result<u8, Failure> {
    let home = Home::from_env()?;
    let grant: Grant = match saved::grant(path)?.parse() {
        Ok(grant) => grant,
        Err(error) => {
            let problem = error.to_string();
            let fields = json!({"file": path.to_string_lossy(), "status": Status::Unusable, "problem": problem});
            let text = output::lines(&[format!("{}: {problem}", path.display())]);
            return output::print_either(as_json, &fields, &text).map(|()| UNUSABLE);
        }
    };
    let policy = grant.policy();
    let (status, problem) = match home.check_issuer(&grant) {
        _ if home.revoked(policy)?.is_some() => {
            (Status::Revoked, Some("the grant was revoked".to_owned()))
        }
        _ if has_expired(policy) => (Status::Expired, Some("the grant has expired".to_owned())),
        Err(Error::Request(why)) => (Status::Foreign, Some(why)),
        Err(error) => return Err(error.into()),
        Ok(()) => (Status::Valid, None),
    };
    let mut fields = render::grant::json(path, policy);
    fields["status"] = json!(status);
    fields["problem"] = json!(problem);
    let text = render::grant::text(path, problem.as_deref().unwrap_or("valid"), policy);
    output::print_either(as_json, &fields, &text)?;
    Ok(if problem.is_some() { UNUSABLE } else { 0 })
}
