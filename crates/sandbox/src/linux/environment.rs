//! Which variables a server gets.

use std::{env, ffi::OsStr, process::Command};

use crate::{Plan, is_basic_variable};

/// A confined server has no UDP, and search domains would garble the names that it asks for.
const RESOLVER: [(&str, &str); 2] = [("RES_OPTIONS", "use-vc"), ("LOCALDOMAIN", ".")];

/// Whether a server that reads it needs nothing for that.
pub(super) fn is_provided(name: &str) -> bool {
    is_basic_variable(name)
        || RESOLVER.iter().any(|(own, _)| *own == name)
        || ["NODE_OPTIONS", "PYTHONPATH"].contains(&name)
}

pub(super) fn value<'a>(server: &'a Command, name: &str) -> Option<&'a OsStr> {
    server.get_envs().find(|(own, _)| *own == name)?.1
}

pub(super) fn set(command: &mut Command, server: &Command, plan: &Plan) {
    let is_given = |name: &OsStr| {
        let name = name.to_string_lossy();
        plan.reach
            .as_ref()
            .is_none_or(|reach| is_basic_variable(&name) || reach.variables.contains(&*name))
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
