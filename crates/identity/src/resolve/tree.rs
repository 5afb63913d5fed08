//! Starts a server from a tree that was fetched without its launcher.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use mcp_receipt_core::{Hash, Part, PartKind};

use super::{
    Inside, Layer, Plan, container, is_launcher,
    node_modules::{default_bin, package_in},
    package_command::{PackageCommand, Registry, Spec, python_name},
};
use crate::{Error, canonical, file_name, survey::Root};

/// The files of one release, as a launcher would have installed them.
#[derive(Clone, Copy, Debug)]
pub struct Tree<'a> {
    /// The folder with its `node_modules`, or its virtual environment.
    pub root: &'a Path,
    /// What was fetched.
    pub spec: &'a Spec,
    /// The interpreter that a virtual environment was made from.
    pub python: Option<&'a Path>,
    /// An image's ID.
    pub image: Option<Hash>,
    /// The packages that are still to be built: each one's name, version and folder.
    pub sources: &'a [(String, String, PathBuf)],
}

/// Makes `plan`, which has come as far as the launcher of `command`, run `tree` instead.
pub(super) fn enter(
    plan: &mut Plan,
    tree: Tree<'_>,
    command: Option<&PackageCommand>,
) -> Result<Layer, Error> {
    let root = canonical(tree.root)?;
    plan.inside = Some(Inside {
        root: root.clone(),
        python: tree.python.map(Path::to_owned),
        outside: plan.launch.clone(),
    });
    if let Some(id) = tree.image {
        let part = Part {
            name: tree.spec.name(),
            version: String::new(),
            digest: id,
            kind: PartKind::Image,
        };
        if command.is_some() {
            plan.launch.program = plan.launch.which(&plan.launch.program)?;
            return container::resolve_as(plan, Some(part));
        }
        plan.roots.push(Root::Image(part));
        return Ok(Layer::Last);
    }
    let arguments = command.map(|command| command.arguments.as_slice());
    match tree.spec.registry {
        Registry::Python => enter_environment(plan, tree, &root, arguments),
        _ => enter_modules(plan, tree.spec, &root, arguments),
    }
}

/// Without `arguments` the tree is only to be hashed, and may lack its program: an install script
/// may be about to make that.
fn enter_modules(
    plan: &mut Plan,
    spec: &Spec,
    root: &Path,
    arguments: Option<&[OsString]>,
) -> Result<Layer, Error> {
    let modules = root.join("node_modules");
    plan.launch.put_first_on_path(modules.join(".bin"))?;
    plan.launch.set("INIT_CWD", plan.launch.folder.clone());
    plan.launch.set("npm_command", "exec");
    plan.launch.set("npm_lifecycle_event", "npx");
    plan.roots
        .push(Root::NodeImport(root.to_owned(), spec.name()));
    plan.roots.push(Root::NodeTree(modules.clone()));

    let name = match &spec.program {
        Some(name) => Some(name.clone()),
        None => package_in(&modules, &spec.name()).and_then(|package| default_bin(&package)),
    };
    let program = plan.launch.which(name.unwrap_or_else(|| spec.name()));
    Ok(match arguments {
        Some(arguments) => start(plan, program?, arguments),
        None => match program {
            Ok(program) if is_own(&program, root) => start(plan, program, &[]),
            _ => Layer::Last,
        },
    })
}

fn enter_environment(
    plan: &mut Plan,
    tree: Tree<'_>,
    root: &Path,
    arguments: Option<&[OsString]>,
) -> Result<Layer, Error> {
    let scripts = root.join(if cfg!(windows) { "Scripts" } else { "bin" });
    plan.launch.put_first_on_path(scripts.clone())?;
    plan.dedicated = true;
    for (name, version, folder) in tree.sources {
        plan.sources.push(Root::Source {
            name: name.clone(),
            version: version.clone(),
            folder: canonical(&root.join(folder))?,
        });
    }

    let first = tree.spec.packages.first().map_or("", String::as_str);
    let name = tree.spec.program.as_deref().or(python_name(first));
    let program = plan.launch.which(name.unwrap_or(first));
    Ok(match arguments {
        Some(arguments) => start(plan, program?, arguments),
        None => match program {
            Ok(program) if is_own(&program, root) => start(plan, program, &[]),
            _ => {
                let module = tree.spec.name().replace('-', "_");
                start(plan, scripts.join("python"), &["-m".into(), module.into()])
            }
        },
    })
}

/// An interpreter says nothing of the server without the arguments that it is given.
fn is_own(program: &Path, root: &Path) -> bool {
    program.starts_with(root) && !is_launcher(Path::new(&file_name(program)))
}

fn start(plan: &mut Plan, program: PathBuf, arguments: &[OsString]) -> Layer {
    let mut command = vec![program.into()];
    command.extend_from_slice(arguments);
    plan.launch.become_command(command);
    Layer::Peeled
}
