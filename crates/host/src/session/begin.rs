//! Records the start of a session, and settles what it enforces.

use mcp_receipt_core::{
    Hash, Manifest,
    body::{self, Circumstances, Definition, Enclosure},
    drift::Standing,
};
use mcp_receipt_grant::{Decision, Denial, Grant, Policy, Situation, Use};
use mcp_receipt_identity::Identity;
use mcp_receipt_ledger::Page;
use mcp_receipt_recorder::{Objection, Rules};
use mcp_receipt_text::saved;

use super::{GrantSource, SessionOptions, sandbox::keep_out};
use crate::{Error, Log, SyncMode, journal::define};

const MAX_NAME_BYTES: usize = 1024;
const MAX_VARIABLES: usize = 1000;

/// Writes the `session` entry, and returns its `seq` and the server's name. `code` is what the
/// digest stands for and why that is partial, unless it is asserted.
pub(super) fn begin(
    log: &Log,
    (digest, code): (Hash, Option<(Manifest, Vec<String>)>),
    server: Option<&Identity>,
    options: &SessionOptions,
) -> Result<(u64, String, Rules), Error> {
    let (name, command) = match (&options.name, server) {
        (Some(name), _) => (name.clone(), None),
        (None, None) => {
            return Err(Error::Request(
                "a server that is no local command needs a name".to_owned(),
            ));
        }
        (None, Some(server)) => log.write(|page| {
            let command = page.tag(&server.circumstances().command);
            Ok((
                page.drift()
                    .derived_name(&command)
                    .map_or_else(|| server.name(), str::to_owned),
                Some(command),
            ))
        })?,
    };
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Err(Error::Request(format!(
            "a server's name has 1 to {MAX_NAME_BYTES} bytes"
        )));
    }
    let sandbox = options
        .sandbox
        .as_ref()
        .map(|sandbox| sandbox.check(server))
        .transpose()?;
    let (policy, mut barred) = match options
        .grant
        .as_ref()
        .map(|source| {
            admit(log, source, sandbox.as_ref()).and_then(|policy| keep_out(log, options, policy))
        })
        .transpose()
    {
        Ok(policy) => (policy, None),
        Err(error) => (None, Some(error.to_string())),
    };
    policy
        .iter()
        .try_for_each(|policy| log.note_revocation(policy))?;

    let seq = log.write(|page| {
        let now = Situation {
            server: &name,
            digest,
            time: page.time(),
            used: page.grants(),
        };
        if let Some(Decision::Denied(lapse)) =
            policy.as_ref().map(|policy| policy.decide(&Use::Any, &now))
        {
            let or = if matches!(lapse, Denial::Server(_)) {
                "give it that --name, or "
            } else {
                ""
            };
            barred = Some(format!(
                "{lapse}; {or}make another with `mcp-receipt grant issue`"
            ));
        }
        let (manifest, partial) = code.unzip();
        if let Some(manifest) = &manifest {
            define(page, &digest, &Definition::Code(manifest.clone()))?;
        }
        page.push(&body::Session {
            name: name.clone(),
            server: digest,
            partial: partial.unwrap_or_default(),
            asserted: manifest.is_none(),
            reencoded: options.reencoded,
            unsynced: log.mode() == SyncMode::Never,
            blocking: options.block,
            kept: options.keep_payloads,
            command,
            started: server
                .map(|server| started(server, page))
                .unwrap_or_default(),
            grant: policy.as_ref().map(|policy| policy.record().clone()),
            sandbox: sandbox.clone(),
            barred: barred.clone(),
        })
    })?;

    let mut rules = Rules::default();
    rules.barred = barred.as_deref().map(Objection::unusable_grant);
    if options.block {
        let advice = log.advice(&name);
        log.write(|page| {
            match page.drift().standing(seq).filter(Standing::accepts_code) {
                Some(standing) => rules.read_first_sight(standing),
                None => {
                    _ = rules
                        .barred
                        .get_or_insert(Objection::unapproved_code(&advice))
                }
            }
            Ok(())
        })?;
        rules.block = Some(advice);
    }
    rules.grant = policy.map(|policy| (policy, name.clone()));
    Ok((seq, name, rules))
}

/// The policy of a grant, if it is sound and trusted, and all of it can be enforced.
fn admit(log: &Log, source: &GrantSource, sandbox: Option<&Enclosure>) -> Result<Policy, Error> {
    let grant: Grant = match source {
        GrantSource::Text(token) => token.parse()?,
        GrantSource::File(path) => match saved::grant(path) {
            // Without the path, since this goes into the log.
            Err(saved::Error::File { reason, .. }) => {
                return Err(Error::Request(format!(
                    "the grant's file can't be read: {reason}; give its full path"
                )));
            }
            other => other?.parse()?,
        },
    };
    log.home().check_issuer(&grant)?;
    let mut sandboxed: Vec<String> = grant
        .policy()
        .sandboxed()
        .iter()
        .map(ToString::to_string)
        .collect();
    sandboxed.retain(|kind| !sandbox.is_some_and(|sandbox| sandbox.enforced.contains(kind)));
    if !sandboxed.is_empty() {
        return Err(Error::Request(format!(
            "the grant bounds the server's {}, which only a sandbox can enforce, and this session has none; \
             add --confine, or issue a grant without --read, --write, --host, --run and --env",
            sandboxed.join(" and ")
        )));
    }
    Ok(grant.policy().clone())
}

/// How `server` is started, with what may be secret replaced by tags.
fn started(server: &Identity, page: &Page<'_, '_>) -> Circumstances {
    let (circumstances, adjusted) = (server.circumstances(), server.options());
    Circumstances {
        runtime: circumstances.runtime.clone(),
        interpreter: circumstances
            .interpreter
            .map(|interpreter| page.tag(&interpreter)),
        arguments: Some(page.tag(&circumstances.arguments)),
        variables: circumstances
            .variables
            .iter()
            .take(MAX_VARIABLES)
            .cloned()
            .collect(),
        code: adjusted
            .code
            .iter()
            .map(|path| {
                path.file_name()
                    .unwrap_or(".".as_ref())
                    .display()
                    .to_string()
            })
            .collect(),
        exclude: adjusted.exclude.clone(),
    }
}
