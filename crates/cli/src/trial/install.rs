//! Installs a package for an audit: each script and build in the sandbox, with no network.

use std::{
    collections::BTreeSet,
    env,
    sync::{Arc, mpsc},
    time::Duration,
};

use mcp_receipt_core::body::{Act, Observation};
use mcp_receipt_host::{Error, Identity, grant::Reach};
use mcp_receipt_identity::package_command;
use mcp_receipt_platform::RealPath;
use mcp_receipt_releases::{self as releases, Aim, InstallStep, Order, Store, Target};
use mcp_receipt_sandbox::{Attempt, Decoy, Enclosed, Plan};
use serde::Serialize;
use tempfile::TempDir;

use crate::{output::Failure, render::behaviour, running::local::LocalServer};

/// What install scripts commonly start. Any other program is refused, and reported.
const PROGRAMS: [&str; 20] = [
    "bash", "cat", "cc", "chmod", "cp", "dirname", "echo", "env", "gcc", "ln", "ls", "make",
    "mkdir", "mv", "node", "python3", "rm", "sh", "touch", "uname",
];

/// A server that is ready to start, and what its installation did.
pub(crate) struct Installed {
    pub(crate) identity: Identity,
    /// None if its launcher installed it, outside the sandbox, or it needs no installing.
    pub(crate) steps: Option<Vec<Step>>,
    /// It holds the copy.
    _folder: Option<TempDir>,
}

/// One install script or build. Its texts are untrusted, and programs rely on these fields.
#[derive(Serialize)]
pub(crate) struct Step {
    pub(crate) step: String,
    pub(crate) failure: Option<String>,
    pub(crate) attempts: Vec<Observation>,
}

pub(crate) fn confined(
    server: &LocalServer,
    decoy: &Arc<Decoy>,
    timeout: Duration,
) -> Result<Installed, Failure> {
    let fetchable = package_command(&server.command, &server.coverage)
        .map(|command| (Order::of(&command, &server.coverage.exclude), command))
        .filter(|(order, _)| {
            order.runs_code_to_install() && !releases::is_installed_elsewhere(order)
        });
    let Some((order, command)) = fetchable else {
        return Ok(Installed {
            identity: server.identify()?,
            steps: None,
            _folder: None,
        });
    };
    mcp_receipt_sandbox::check(true).map_err(Error::from)?;
    let folder = tempfile::tempdir()?;
    let store = Store::within(folder.path());
    let aim = Aim::at(Target::Usual);
    let fetched = releases::resolve(&store, &order, &aim)?.fetch()?;
    let mut steps = Vec::new();
    let mut run = |step| steps.push(watch(step, decoy, timeout));
    let copy = releases::install_on_trial(&store, &order, &aim, fetched, &mut run)?;
    // If a build failed there is no program, and the audit then says what the build did.
    let identity = copy
        .identify_for(&command, &server.coverage)
        .or_else(|_| copy.identify(&order))?;
    Ok(Installed {
        identity,
        steps: Some(steps),
        _folder: Some(folder),
    })
}

fn watch(step: InstallStep, decoy: &Arc<Decoy>, timeout: Duration) -> Step {
    let (witness, seen) = mpsc::channel();
    let ran = enclose(&step, decoy, witness)
        .and_then(|mut enclosed| Ok(releases::run(&mut enclosed.command, timeout)?));
    let mut said = BTreeSet::new();
    let mut attempts = Vec::from_iter(seen.try_iter());
    attempts.retain(|seen| {
        (seen.secret || seen.act != Act::Variable) && said.insert(behaviour::attempt(seen))
    });
    let failure = ran.err().map(|failure| match failure {
        Failure::Host(Error::Release(releases::Error::Failed { said, .. })) => said,
        Failure::Host(Error::Release(releases::Error::Slow { .. })) => {
            "it was stopped; see --timeout".to_owned()
        }
        other => other.to_string(),
    });
    Step {
        step: step.label,
        failure,
        attempts,
    }
}

fn enclose(
    step: &InstallStep,
    decoy: &Arc<Decoy>,
    witness: mpsc::Sender<Observation>,
) -> Result<Enclosed, Failure> {
    let mut reach = Reach::default();
    reach.folders.push((step.folder.real_path()?, true));
    reach.programs.extend(PROGRAMS.map(str::to_owned));
    let home = mcp_receipt_host::Home::from_env()?;
    let plan = Plan {
        code: vec![step.folder.clone()],
        protected: Vec::from_iter(
            [home.folder().to_owned()]
                .into_iter()
                .filter(|folder| folder.exists() && !env::temp_dir().starts_with(folder)),
        ),
        reach: Some(reach),
        decoy: Some(Arc::clone(decoy)),
        ..Plan::default()
    };
    let witness = Box::new(move |attempt: Attempt| witness.send(attempt.seen).is_ok());
    Ok(mcp_receipt_sandbox::enclose(&step.command, &plan, witness).map_err(Error::from)?)
}
