//! Identifies a command for `digest`, without running a release that its server's log has not accepted.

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
    match without_launcher(server, log)? {
        Some(identity) => Ok(identity),
        None => Ok(server.identify()?),
    }
}

/// None if the launcher would run nothing but what is accepted, or the server is new to the home.
fn without_launcher(server: &LocalServer, log: Option<&Path>) -> Result<Option<Identity>, Failure> {
    let (Some(command), Ok(home)) = (
        package_command(&server.command, &server.coverage),
        Home::from_env(),
    ) else {
        return Ok(None);
    };
    let order = Order::of(&command, &server.coverage.exclude);
    let package = order.spec.name();
    let drift = seen_by(&home, log)?;
    let mut holdings = held::store(&home).holdings()?;
    holdings.retain(|holding| holding.order.spec.name() == package);
    let is_known = !holdings.is_empty() || names_of(&drift, &package).next().is_some();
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
        if let Some(running) = held::store(&home).open(&holding.running)?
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
    if names_of(&drift, &package).any(|name| drift.would_accept(name, &digest)) {
        return Ok(None);
    }
    if !copy.is_installed() {
        warn(
            &"this release is not approved, so its install scripts and builds have not run; they may change its digest",
        );
    }
    Ok(Some(identity))
}

fn seen_by(home: &Home, log: Option<&Path>) -> Result<Drift, Failure> {
    let default = home.default_log();
    if log.is_none() && !default.exists() {
        return Ok(Drift::default());
    }
    Ok(home
        .verify(log.unwrap_or(&default), &Default::default(), |_| {})?
        .servers)
}

/// The servers that have run this package as their main one.
fn names_of<'a>(drift: &'a Drift, package: &str) -> impl Iterator<Item = &'a String> {
    let main = format!("package:{package}");
    let servers = drift.servers().iter().filter(move |(_, server)| {
        let mut manifests = server
            .codes
            .keys()
            .filter_map(|digest| drift.manifest(digest));
        manifests.any(|manifest| manifest.main == main)
    });
    servers.map(|(name, _)| name)
}
