//! Peels launchers off a command until the code that runs is known.

mod bunx;
mod cmd;
mod container;
mod container_code;
mod flag_tables;
mod flags;
mod node;
mod node_modules;
mod npm_flags;
mod npx;
mod package_command;
mod pipx;
mod pnpm;
mod python;
mod tree;
mod uv;
mod uv_run;
mod wrappers;

use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
};

use flags::Unread;
use mcp_receipt_core::Hash;
use mcp_receipt_platform::RealPath;
pub use package_command::{PackageCommand, Registry, Spec};
pub use tree::Tree;

use crate::{
    Circumstances, Error, Options,
    batch::is_batch_file,
    canonical, file_name,
    launch::{Asked, Launch},
    pattern,
    survey::{self, Root},
};

/// More layers than this are a loop.
const MAX_LAYERS: usize = 16;

/// Programs whose own bytes say nothing of the server, where we can't see through them.
const OPAQUE: &str = "ash bash bun bunx busybox bwrap cargo cmd conda corepack dash deno dnx doas docker docker-compose \
    dotenv dotnet env firejail fish flatpak go hatch java jbang ksh kubectl lua mamba mcp-proxy mcp-remote \
    micromamba mise nice nix \
    nohup npm npx op pdm perl php pipenv pipx pixi pn pnpm pnpx pnx podman poetry powershell pwsh py pypy rscript ruby \
    setsid sh smithery socat ssh stdbuf sudo supergateway time timeout uv uvx \
    volta-shim wasmer wasmtime wsl xargs yarn yarnpkg zsh";

/// Launchers that hosts' configs put behind another program.
const NESTED: &str =
    "bash bun bunx deno docker java node npm npx pipx pnpm pnpx podman sh uv uvx yarn zsh";

/// Packages that run the file named in their arguments.
const RUNNERS: [&str; 9] = [
    "fastmcp",
    "jiti",
    "mcp",
    "nodemon",
    "ts-node",
    "ts-node-esm",
    "tsx",
    "uvicorn",
    "vite-node",
];

/// Variables that load code into any program.
const PRELOADS: [&str; 3] = ["DYLD_INSERT_LIBRARIES", "LD_AUDIT", "LD_PRELOAD"];

/// What to start, and where its code is.
#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) launch: Launch,
    /// The first holds the entry point.
    pub(crate) roots: Vec<Root>,
    /// These reasons go in the log, so they quote no argument and no value.
    pub(crate) partial: BTreeSet<String>,
    pub(crate) circumstances: Circumstances,
    /// The server has an environment to itself, so all that is installed there is its code.
    dedicated: bool,
    /// Launchers that must live as long as the server.
    keepers: Vec<Asked>,
    /// Set once the launch has entered a [`Tree`].
    inside: Option<Inside>,
    /// That tree's packages which are still to be built.
    sources: Vec<Root>,
}

/// A tree that nobody may have approved yet. It chooses the rest of the launch, through `#!` lines
/// and the names of its programs, so nothing that it names may be started to ask a question.
#[derive(Debug)]
struct Inside {
    root: PathBuf,
    /// The interpreter that its virtual environment was made from.
    python: Option<PathBuf>,
    /// The launch as it was before.
    outside: Launch,
}

enum Layer {
    /// The launch is now the command that this layer would have run.
    Peeled,
    /// The roots are known.
    Last,
    /// We can't see through it.
    Opaque,
}

pub(crate) fn resolve(command: &[OsString], options: &Options) -> Result<Plan, Error> {
    Plan::new(command, options)?.conclude(Layer::Peeled)
}

/// None if the code is not, or not only, a registry's.
pub(crate) fn package_command(command: &[OsString], options: &Options) -> Option<PackageCommand> {
    let mut plan = Plan::new(command, options).ok()?;
    plan.peel_wrappers();
    let launch = plan.launch;
    let (manager, (spec, arguments)) = match launch.stem().as_str() {
        "npx" | "npm" => ("npm".to_owned(), npx::spec(&launch)?),
        "uvx" | "uv" => ("uv".to_owned(), uv::spec(&launch)?),
        engine @ ("docker" | "podman") => (engine.to_owned(), container::spec(&launch)?),
        _ => return None,
    };
    let launcher = launch.which(&launch.program).unwrap_or_default();
    let beside = launch.which(launcher.with_file_name(&manager));
    Some(PackageCommand {
        spec,
        manager: beside.unwrap_or(manager.into()),
        arguments,
        folder: launch.folder,
        environment: launch.environment,
        digest: plan.circumstances.command,
        words: command.to_vec(),
    })
}

/// As [`resolve`] for `command`, with `tree` in place of what its launcher would install.
pub(crate) fn resolve_tree(
    tree: Tree<'_>,
    command: Option<&PackageCommand>,
    options: &Options,
) -> Result<Plan, Error> {
    let words = command.map_or(&[][..], |command| &command.words);
    let mut plan = Plan::new(words, options)?;
    plan.peel_wrappers();
    plan.note_variables();
    let layer = tree::enter(&mut plan, tree, command)?;
    let mut plan = plan.conclude(layer)?;
    // A server that is still to be built has no entry point, so its source comes first.
    let is_main =
        |root: &Root| matches!(root, Root::Source { name, .. } if *name == tree.spec.name());
    let (main, others): (Vec<Root>, Vec<Root>) = plan.sources.drain(..).partition(is_main);
    plan.roots.splice(..0, main);
    plan.roots.extend(others);
    Ok(plan)
}

impl Plan {
    fn new(command: &[OsString], options: &Options) -> Result<Self, Error> {
        let launch = Launch::new(command, options)?;
        let words = command
            .iter()
            .map(OsString::as_os_str)
            .chain([launch.folder.as_os_str()]);
        let circumstances = Circumstances {
            command: hash_words(words),
            ..Circumstances::default()
        };
        Ok(Self {
            launch,
            roots: Vec::new(),
            partial: BTreeSet::new(),
            circumstances,
            dedicated: false,
            keepers: Vec::new(),
            inside: None,
            sources: Vec::new(),
        })
    }

    pub(crate) fn tree(&self) -> Option<&Path> {
        Some(&self.inside.as_ref()?.root)
    }

    pub(crate) fn stand_for(&mut self, command: &PackageCommand) {
        self.circumstances.command = command.digest;
        self.note_arguments(&command.arguments);
        self.launch.environment.clone_from(&command.environment);
        self.note_variables();
    }

    /// Peels what is left after `layer`.
    fn conclude(mut self, mut layer: Layer) -> Result<Self, Error> {
        for _ in 0..MAX_LAYERS {
            match layer {
                Layer::Peeled => {
                    layer = self.peel()?;
                    continue;
                }
                Layer::Last => {}
                Layer::Opaque => self.give_up()?,
            }
            for name in PRELOADS {
                self.preloads(name);
            }
            return Ok(self);
        }
        Err(self.launch.unresolved("it starts itself over and over"))
    }

    /// Peels the layers that only pass a command on. That starts no process.
    fn peel_wrappers(&mut self) {
        for _ in 0..MAX_LAYERS {
            if !self.peel_wrapper() {
                return;
            }
        }
    }

    fn peel_wrapper(&mut self) -> bool {
        match self.launch.stem().as_str() {
            "env" => matches!(wrappers::env(&mut self.launch), Layer::Peeled),
            "cmd" => matches!(cmd::peel(&mut self.launch), Layer::Peeled),
            "sh" | "bash" | "dash" | "zsh" if wrappers::plain_shell(&mut self.launch) => {
                self.partial
                    .insert("a shell stands before the server".to_owned());
                true
            }
            _ => wrappers::interpreted_launcher(&mut self.launch),
        }
    }

    fn peel(&mut self) -> Result<Layer, Error> {
        if self.peel_wrapper() {
            return Ok(Layer::Peeled);
        }
        if self.circumstances.variables.is_empty() {
            self.note_variables();
        }
        let stem = self.launch.stem();
        self.launch.program = self.launch.which(&self.launch.program)?;
        match stem.as_str() {
            "node" | "nodejs" => node::resolve(self),
            _ if is_python(&stem) => python::resolve(self),
            _ if self.inside.is_some() && is_opaque(&stem) => Ok(Layer::Opaque),
            "npx" | "npm" => npx::peel(self),
            "bunx" | "bun" => bunx::peel(self),
            "pnpm" | "pn" | "pnpx" | "pnx" => pnpm::peel(self),
            "uvx" | "uv" => uv::peel(self),
            "pipx" => pipx::peel(self),
            "docker" | "podman" => container::resolve_as(self, None),
            _ if is_opaque(&stem) => Ok(Layer::Opaque),
            _ if wrappers::script(&mut self.launch)? => Ok(Layer::Peeled),
            _ => self.native(),
        }
    }

    /// Who can be asked about `interpreter`, without running anything of a [`Tree`].
    fn informant(&self, interpreter: &Launch) -> Option<Launch> {
        let Some(inside) = &self.inside else {
            return Some(interpreter.clone());
        };
        let is_own_python =
            interpreter.program.starts_with(&inside.root) && is_python(&interpreter.stem());
        let program = if is_own_python {
            inside.python.clone()?
        } else {
            let usual = inside.outside.which(file_name(&interpreter.program));
            usual.ok().filter(|usual| *usual == interpreter.program)?
        };
        Some(Launch {
            program,
            interpreted: None,
            ..inside.outside.clone()
        })
    }

    fn native(&mut self) -> Result<Layer, Error> {
        let file = canonical(&self.launch.program)?;
        if is_opaque(&file_name(&file)) {
            return Ok(Layer::Opaque);
        }
        if python::resolve_windows_launcher(self)? {
            return Ok(Layer::Last);
        }
        if is_batch_file(&file) {
            self.doubt("cmd");
        }
        let root = if survey::is_installed_by_npm(&file) {
            Root::Node(file)
        } else {
            Root::File(file)
        };
        self.enter(
            root,
            &self.launch.stem(),
            &self.launch.args.clone(),
            Root::File,
        );
        Ok(Layer::Last)
    }

    /// Takes `root`, known to users as `name`, as the server, unless it only runs a file in `args`.
    fn enter(
        &mut self,
        root: Root,
        name: &str,
        args: &[OsString],
        script: impl Fn(PathBuf) -> Root,
    ) {
        self.note_arguments(args);
        let is_runner = RUNNERS.contains(&name) && !matches!(root, Root::File(_));
        self.roots.insert(0, root);
        if self.names_a_command(args) {
            self.partial
                .insert("an argument names a program, which may be the real server".to_owned());
        }
        // `server.py:app` names an object in a file.
        let words = args.iter().filter_map(|word| word.to_str()).map(|word| {
            word.split_once(".py:")
                .map_or(word.to_owned(), |(file, _)| format!("{file}.py"))
        });
        match words
            .filter_map(|word| self.file(Path::new(&word)))
            .find(|file| survey::has_code_extension(file))
        {
            Some(file) if is_runner => self.roots.insert(0, script(file)),
            Some(file) => {
                self.partial
                    .insert("an argument names a file of code, which may load more".to_owned());
                self.roots.push(Root::File(file));
            }
            None if is_runner || is_opaque(name) => self.doubt(name),
            None => {}
        }
    }

    /// As in `cross-env A=1 npx …`, `--stdio "uvx …"`, `doppler run -- server` or `flock FILE ./server`.
    fn names_a_command(&self, args: &[OsString]) -> bool {
        let is_launcher = |word: &OsString| {
            let text = word.to_string_lossy();
            let name = file_name(Path::new(
                text.split_whitespace().next().unwrap_or_default(),
            ));
            flags::among(NESTED, &name) || is_python(&name)
        };
        let is_program = |word: &OsString| {
            self.file(Path::new(word))
                .is_some_and(|file| file.extension().is_none() && survey::is_code(&file))
        };
        let after_dashes = args.iter().skip_while(|word| *word != "--").nth(1);
        args.iter()
            .any(|word| is_launcher(word) || is_program(word))
            || after_dashes.is_some_and(|word| self.launch.which(word).is_ok())
    }

    /// Leaves a launcher whose arguments we can't read to run as it was given.
    fn leave(&mut self, unread: Unread) -> Layer {
        if unread == Unread::UnknownFlag {
            self.doubt_flags();
        }
        Layer::Opaque
    }

    fn doubt_flags(&mut self) {
        let launcher = self.launch.stem();
        self.partial
            .insert(format!("`{launcher}` is given a flag that is not known"));
    }

    /// Covers the code that the arguments name, and never the launcher itself.
    fn give_up(&mut self) -> Result<(), Error> {
        self.launch.program = self.launch.which(&self.launch.program)?;
        self.doubt(&self.launch.stem());
        self.note_variables();
        self.note_arguments(&self.launch.args.clone());
        // An interpreter's script need not look like code.
        let script = self
            .launch
            .args
            .first()
            .and_then(|first| self.file(Path::new(first)));
        if let Some(script) = script
            && !is_launcher(&script)
        {
            self.roots.push(Root::File(script));
        }
        self.cover_named(&self.launch.args.clone());
        Ok(())
    }

    fn doubt(&mut self, launcher: &str) {
        self.partial
            .insert(format!("`{launcher}` may start code that was not found"));
    }

    /// Covers each file of code that is named in `texts`, which may be whole shell commands.
    fn cover_named(&mut self, texts: &[OsString]) {
        let texts = texts.iter().filter_map(|text| text.to_str());
        let words = texts.flat_map(|text| {
            let words = text.split([' ', '\t', '\n', '"', '\'', ';', '&', '|', '=']);
            // A colon parts a list, or follows a drive's letter.
            let words = words.flat_map(|word| word.split(':').chain([word]));
            words.chain([text])
        });
        let is_server = |file: &PathBuf| survey::is_code(file) && !is_launcher(file);
        let files: Vec<PathBuf> = words
            .filter_map(|word| self.file(Path::new(word)))
            .filter(is_server)
            .collect();
        self.roots.extend(files.into_iter().map(Root::File));
    }

    fn preloads(&mut self, variable: &str) {
        if let Some(value) = self.launch.var(variable).map(ToOwned::to_owned) {
            self.partial.insert(format!("{variable} loads more code"));
            self.cover_named(&[value]);
        }
    }

    fn file(&self, path: &Path) -> Option<PathBuf> {
        self.launch
            .folder
            .join(path)
            .real_path()
            .ok()
            .filter(|path| path.is_file())
    }

    fn note_arguments(&mut self, args: &[OsString]) {
        self.circumstances.arguments = hash_words(args.iter().map(OsString::as_os_str));
    }

    fn note_variables(&mut self) {
        self.circumstances.variables = self
            .launch
            .environment
            .keys()
            .map(|name| name.to_string_lossy().into_owned())
            .collect();
    }

    fn note_interpreter(&mut self, runtime: String, file: &Path) {
        let described = file
            .real_path()
            .ok()
            .zip(file.metadata().ok())
            .map(|(path, metadata)| (path, metadata.len()));
        self.circumstances.interpreter = Some(Hash::of(format!("{described:?}").as_bytes()));
        self.circumstances.runtime = Some(runtime);
    }
}

fn hash_words<'a>(words: impl Iterator<Item = &'a OsStr>) -> Hash {
    Hash::of_parts(
        &words
            .flat_map(|word| [word.as_encoded_bytes(), b"\0"])
            .collect::<Vec<_>>(),
    )
}

/// Whether this program runs other code, as `node` and `npx` do.
pub fn is_launcher(file: &Path) -> bool {
    let name = file_name(file).to_ascii_lowercase();
    let name = name.trim_end_matches(".exe");
    is_opaque(name) || is_python(name) || ["node", "nodejs"].contains(&name)
}

fn is_python(name: &str) -> bool {
    pattern!(r"^pythonw?[\d.]*t?$").is_match(name.as_bytes())
}

fn is_opaque(name: &str) -> bool {
    let name = name.trim_end_matches(".exe");
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    OPAQUE.split_whitespace().any(|opaque| opaque == name)
}
