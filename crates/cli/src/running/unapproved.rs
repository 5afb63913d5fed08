//! Identifies a command for `digest` and `doctor`, without running a release that its server's log has not accepted.

use std::path::Path;

use mcp_receipt_core::drift::Drift;
use mcp_receipt_host::{Home, Identity};
use mcp_receipt_identity::package_command;
use mcp_receipt_releases::{self as releases, Aim, Order, Store, Target};

use super::local::LocalServer;
use crate::{
    held,
    output::{Failure, warn},
};

pub(crate) fn identify(server: &LocalServer, log: Option<&Path>) -> Result<Identity, Failure> {
    match Home::from_env() {
        Ok(home) => identify_by(server, &home, || seen_by(&home, log)),
        Err(_) => Ok(server.identify()?),
    }
}

/// The name under which blocking would not start this code, if it wouldn't. It writes nothing to the log.
pub(crate) fn would_block(
    server: &LocalServer,
    name: Option<&str>,
    home: &Home,
    drift: &Drift,
) -> Result<Option<String>, Failure> {
    if drift.servers().is_empty() {
        return Ok(None);
    }
    let identity = identify_by(server, home, || Ok(drift.clone()))?;
    let derived = identity.name();
    let name = name.unwrap_or(&derived);
    let digest = identity.manifest().digest();
    // Under a name that the log doesn't know, it may still be a package that the log does.
    let mut names = Vec::from_iter(names_of(drift, &identity.manifest().main).map(String::as_str));
    if names.is_empty() || drift.servers().contains_key(name) {
        names = vec![name];
    }
    let is_accepted = names.iter().any(|name| drift.would_accept(name, &digest));
    Ok((!is_accepted).then(|| names[0].to_owned()))
}

fn identify_by(
    server: &LocalServer,
    home: &Home,
    drift: impl FnOnce() -> Result<Drift, Failure>,
) -> Result<Identity, Failure> {
    match without_launcher(server, home, drift)? {
        Some(identity) => Ok(identity),
        None => Ok(server.identify()?),
    }
}

/// None if the launcher would run nothing but what is accepted, or the server is new to the home.
fn without_launcher(
    server: &LocalServer,
    home: &Home,
    drift: impl FnOnce() -> Result<Drift, Failure>,
) -> Result<Option<Identity>, Failure> {
    let Some(command) = package_command(&server.command, &server.coverage) else {
        return Ok(None);
    };
    let order = Order::of(&command, &server.coverage.exclude);
    let package = order.spec.name();
    let main = format!("package:{package}");
    let drift = drift()?;
    let mut holdings = held::store(home).holdings()?;
    holdings.retain(|holding| holding.order.spec.name() == package);
    let is_known = !holdings.is_empty() || names_of(&drift, &main).next().is_some();
    if !is_known
        || !order.runs_code_to_install()
        || releases::is_installed_elsewhere(&order)
        || releases::npx_has(&order)
    {
        return Ok(None);
    }

    let folder = tempfile::tempdir()?;
    let aim = Aim::at(Target::Usual);
    let resolved = releases::resolve(&Store::within(folder.path()), &order, &aim)?;
    for holding in &holdings {
        if let Some(running) = held::store(home).open(&holding.running)?
            && resolved.is_same_as(&running)
        {
            return Ok(Some(running.identify_for(&command, &server.coverage)?));
        }
    }
    let copy = resolved.fetch()?;
    let identity = copy
        .identify_for(&command, &server.coverage)
        .or_else(|_| copy.identify(&order))?;
    let digest = identity.manifest().digest();
    if names_of(&drift, &main).any(|name| drift.would_accept(name, &digest)) {
        return Ok(None);
    }
    if !copy.is_installed() {
        warn(
            &"this release is not approved, so its install scripts and builds have not run; they may change its digest",
        );
    }
    Ok(Some(identity))
}

pub(crate) fn seen_by(home: &Home, log: Option<&Path>) -> Result<Drift, Failure> {
    let default = home.default_log();
    if log.is_none() && !default.exists() {
        return Ok(Drift::default());
    }
    Ok(home
        .verify(log.unwrap_or(&default), &Default::default(), |_| {})?
        .servers)
}

/// The servers that have run this item, such as `package:mail`, as their main one.
fn names_of<'a>(drift: &'a Drift, main: &'a str) -> impl Iterator<Item = &'a String> {
    let servers = drift.servers().iter().filter(move |(_, server)| {
        let mut manifests = server
            .codes
            .keys()
            .filter_map(|digest| drift.manifest(digest));
        manifests.any(|manifest| manifest.main == main)
    });
    servers.map(|(name, _)| name)
}
