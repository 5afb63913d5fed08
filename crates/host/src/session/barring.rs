//! Says why a blocking session's code must not start, and what the user can do about it.

use mcp_receipt_core::{Hash, body::Step, drift::Drift};
use mcp_receipt_recorder::Objection;
use mcp_receipt_text::server_command;

use super::open::Setup;
use crate::Error;

/// None if the code with this digest may start. `is_copy` says that it is a held or a staged one.
pub(super) fn unaccepted_code(
    setup: &Setup,
    digest: Hash,
    is_copy: bool,
) -> Result<Option<Objection>, Error> {
    let lock = setup.options.lock.as_ref();
    let locked = lock.map(|lock| lock.server(&setup.name)).transpose()?;
    setup.log.inspect(|page| {
        let drift = page.drift();
        let is_accepted = drift.would_accept(&setup.name, &digest);
        // Under a lock, being this log's first code is not enough.
        let needs_signature = locked.is_some() && drift.has_approvers() && !drift.approves(&digest);
        if needs_signature && !drift.rejects(&digest) {
            Some(unsigned(setup, digest))
        } else if locked.is_some_and(|locked| !locked.covers(drift, digest)) {
            Some(not_locked(setup))
        } else if is_accepted {
            None
        } else if drift.has_approvers() && !drift.rejects(&digest) {
            Some(unsigned(setup, digest))
        } else {
            let advice = advice(setup, drift, digest, is_copy);
            Some(Objection::unapproved_code(&advice))
        }
    })
}

fn not_locked(setup: &Setup) -> Objection {
    let advice = format!(
        "If that is meant, the user can accept it with `{}`, and write the lock anew with `mcp-receipt lock --out`.",
        command(setup, "approve")
    );
    Objection::unapproved(
        "the server's endpoint or code is not what the lock names",
        &advice,
    )
}

fn unsigned(setup: &Setup, digest: Hash) -> Objection {
    let reason = format!(
        "no approver has signed the server's code, {}",
        digest.short()
    );
    let advice = format!(
        "One of them can read it with `{}`, and sign it with `{} --sign-with KEY`.",
        command(setup, "review"),
        command(setup, "approve")
    );
    Objection::unapproved(&reason, &advice)
}

fn advice(setup: &Setup, drift: &Drift, digest: Hash, is_copy: bool) -> String {
    let mut releases = drift.releases().iter().map(|event| &event.release);
    let is_staged = releases.any(|own| own.server == digest && own.step == Step::Staged);
    if drift.rejects(&digest) {
        format!(
            "This code was rejected. The user can return to a held copy with `{}`, look for a later release with `{}`, \
             or ask for another version in the config.",
            command(setup, "rollback"),
            command(setup, "update")
        )
    } else if is_staged {
        format!(
            "Nothing of the new release has run. The user can read it with `{}`, accept it with `{}`, \
             and then restart the server.",
            command(setup, "review"),
            command(setup, "approve")
        )
    } else if is_copy {
        format!(
            "If its held copy was altered, `{}` fetches that anew. {}",
            command(setup, "update"),
            setup.log.advice(&setup.name)
        )
    } else {
        setup.log.advice(&setup.name)
    }
}

fn command(setup: &Setup, verb: &str) -> String {
    server_command(verb, &setup.name, setup.log.unless_default())
}
