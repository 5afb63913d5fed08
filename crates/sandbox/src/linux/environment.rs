//! Which variables a server gets.

use std::{env, ffi::OsStr, process::Command};

use crate::Plan;

/// They describe the machine, and no program starts well without them.
const BASIC: [&str; 13] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "LANG",
    "LANGUAGE",
    "TZ",
    "TMPDIR",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "VIRTUAL_ENV",
    "PYTHONPYCACHEPREFIX",
];
/// A confined server has no UDP, and search domains would garble the names that it asks for.
const RESOLVER: [(&str, &str); 2] = [("RES_OPTIONS", "use-vc"), ("LOCALDOMAIN", ".")];

/// Whether a server that reads it needs nothing for that.
pub(super) fn is_provided(name: &str) -> bool {
    is_basic(name)
        || RESOLVER.iter().any(|(own, _)| *own == name)
        || ["NODE_OPTIONS", "PYTHONPATH"].contains(&name)
}

fn is_basic(name: &str) -> bool {
    BASIC.contains(&name) || name.starts_with("LC_")
}

pub(super) fn value<'a>(server: &'a Command, name: &str) -> Option<&'a OsStr> {
    server.get_envs().find(|(own, _)| *own == name)?.1
}

pub(super) fn set(command: &mut Command, server: &Command, plan: &Plan) {
    let is_given = |name: &OsStr| {
        let name = name.to_string_lossy();
        plan.reach
            .as_ref()
            .is_none_or(|reach| is_basic(&name) || reach.variables.contains(&*name))
    };
    // One by one, since a caller may copy the command, and can't see that it was cleared.
    for (name, _) in env::vars_os() {
        command.env_remove(name);
    }
    for (name, value) in server.get_envs() {
        if let Some(value) = value
            && is_given(name)
        {
            command.env(name, value);
        }
    }
    if plan.reach.is_some() {
        command.envs(RESOLVER);
    }
    if let Some(decoy) = &plan.decoy {
        command.envs(decoy.environment());
    }
}
