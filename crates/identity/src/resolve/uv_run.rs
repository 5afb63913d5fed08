//! What the target of `uv run` is, and how to get its environment without running it.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use super::{
    flags::{self, Flag},
    python::is_zipapp,
};
use crate::{Error, launch::Launch, pattern};

/// From this release on, uv looks for a script's project from the script's folder.
const FINDS_PROJECT_BY_SCRIPT: [u32; 2] = [0, 12];

const NAMING_TARGET: &str = "-m --module -s --script --gui-script";
/// `uv run` ignores these for a script that lists its own dependencies, but `uv sync` refuses them.
const FOR_PROJECTS: &str = "--all-extras --all-groups --all-packages --dev --editable --exact --extra --group \
    --inexact --isolated --no-all-extras --no-default-groups --no-dev --no-editable --no-editable-package \
    --no-exact --no-extra --no-group --no-project --no-sync --no_workspace --only-dev --only-group --package";
/// What `uv run` takes and `uv sync` doesn't.
const RUN_ONLY: &str = "-w --env-file --max-recursion-depth --no-env-file --show-resolution --with \
    --with-editable --with-requirements";
/// Once the script's environment is made, these have done their work.
const SPENT_BY_SYNC: &str = "-p --active --frozen --locked --python";
/// What `uv python find` needs to find the environment that `uv sync` made.
const FOR_FINDING: &str =
    "-q --cache-dir --config-file --directory --no-config --offline --project --quiet";
/// With these, uv makes an environment for such a script that lasts for one run.
const UNCACHED: &str = "-n --no-cache --no-cache-dir";

/// The first word after the flags of `uv run`.
pub(super) struct Target<'a> {
    word: &'a str,
    /// The folder that uv works in.
    folder: PathBuf,
    kind: Kind,
}

#[derive(PartialEq)]
enum Kind {
    Module,
    Script,
    Zipapp,
    /// A folder with a `__main__.py`.
    Package,
    Program,
}

impl<'a> Target<'a> {
    /// None for a script that comes from stdin or a URL.
    pub(super) fn read(launch: &Launch, flags: &[Flag], word: &'a str) -> Option<Self> {
        if word == "-" || word.contains("://") {
            return None;
        }
        let directory = flags::value_of(flags, "--directory").map(Path::new);
        let directory = directory.or_else(|| launch.var("UV_WORKING_DIR").map(Path::new));
        let folder = launch.folder.join(directory.unwrap_or(Path::new("")));
        let path = folder.join(word);
        let has = |names: &str| flags.iter().any(|flag| flag.is(names));
        let is_named_as_script = pattern!(r"(?i)\.py[cw]?$").is_match(word.as_bytes());
        let kind = if has("-m --module") {
            Kind::Module
        } else if has(NAMING_TARGET) || (is_named_as_script && path.is_file()) {
            Kind::Script
        } else if word == "python" {
            Kind::Program
        } else if path.join("__main__.py").is_file() {
            Kind::Package
        } else if is_zipapp(&path) {
            Kind::Zipapp
        } else {
            Kind::Program
        };
        Some(Self { word, folder, kind })
    }

    /// The command that uv runs for it in the environment that was `entered`.
    pub(super) fn command(&self, entered: &Launch) -> Vec<OsString> {
        let interpreter: &[&str] = match self.kind {
            Kind::Module => &["python", "-m"],
            Kind::Package if self.is_installed(entered) => &[],
            Kind::Script | Kind::Zipapp | Kind::Package => &["python"],
            Kind::Program => &[],
        };
        interpreter
            .iter()
            .chain([&self.word])
            .map(OsString::from)
            .collect()
    }

    /// A project's program is often named as its package's folder is, and then comes first.
    fn is_installed(&self, entered: &Launch) -> bool {
        let python = entered.which("python");
        python.is_ok_and(|python| entered.which(python.with_file_name(self.word)).is_ok())
    }

    /// PEP 723.
    fn lists_dependencies(&self) -> bool {
        let text = || fs::read(self.folder.join(self.word)).unwrap_or_default();
        self.kind == Kind::Script
            && pattern!(r"(?m)^(?:\xef\xbb\xbf)?# /// script\s*$").is_match(&text())
    }
}

/// The flags with which `uv run python` gets the environment that `target` gets with `flags`, if any do.
pub(super) fn flags_for_python(
    uv: &Launch,
    flags: &[Flag],
    target: &Target<'_>,
) -> Result<Option<Vec<Flag>>, Error> {
    let mut flags = without(flags, NAMING_TARGET);
    if target.lists_dependencies() {
        return sync_script(uv, &flags, target);
    }
    if let Some(project) = implied_project(uv, &flags, target)? {
        flags.push(Flag::new("--project", Some(project)));
    }
    Ok(Some(flags))
}

/// The folder that uv looks for a project from, if the target makes that another than the working one.
fn implied_project(
    uv: &Launch,
    flags: &[Flag],
    target: &Target<'_>,
) -> Result<Option<String>, Error> {
    let is_path = !matches!(target.kind, Kind::Module | Kind::Program);
    let is_given = flags::value_of(flags, "--project").is_some() || uv.var("UV_PROJECT").is_some();
    let folder = Path::new(target.word).parent().unwrap_or(Path::new(""));
    if !is_path
        || is_given
        || folder.as_os_str().is_empty()
        || version(uv)? < FINDS_PROJECT_BY_SCRIPT
    {
        return Ok(None);
    }
    Ok(Some(folder.to_string_lossy().into_owned()))
}

/// The first two numbers in `uv 0.13.15 (…)`.
fn version(uv: &Launch) -> Result<[u32; 2], Error> {
    let text = uv.output(&["--version"])?;
    let mut numbers = text.split([' ', '.']).filter_map(|word| word.parse().ok());
    Ok([numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)])
}

/// A script that lists its dependencies has an environment of its own. This makes it, and returns flags that choose it.
fn sync_script(
    uv: &Launch,
    flags: &[Flag],
    script: &Target<'_>,
) -> Result<Option<Vec<Flag>>, Error> {
    if flags.iter().any(|flag| flag.is(UNCACHED)) {
        return Ok(None);
    }
    let flags = without(flags, FOR_PROJECTS);
    let for_script = |subcommand: &[&str], flags: &[Flag]| {
        let words = subcommand.iter().copied().chain(["--script", script.word]);
        let words: Vec<OsString> = words
            .map(OsString::from)
            .chain(flags::words(flags))
            .collect();
        uv.output(&words)
    };
    let syncing = without(&flags, RUN_ONLY);
    let python = if let Some(active) = active_environment(uv, &flags) {
        // That environment may be the user's own, and `uv run` would remove nothing from it.
        for_script(&["sync", "--inexact"], &syncing)?;
        active
    } else {
        for_script(&["sync"], &syncing)?;
        let mut finding = syncing;
        finding.retain(|flag| flag.is(FOR_FINDING));
        for_script(&["python", "find"], &finding)?
    };
    let mut flags = without(&flags, SPENT_BY_SYNC);
    flags.push(Flag::new("--no-project", None));
    flags.push(Flag::new("--python", Some(python)));
    Ok(Some(flags))
}

/// The environment that `--active` has uv use.
fn active_environment(uv: &Launch, flags: &[Flag]) -> Option<String> {
    let last = flags.iter().rfind(|flag| flag.is("--active --no-active"))?;
    let folder = uv.var("VIRTUAL_ENV")?.to_str()?;
    last.is("--active").then(|| folder.to_owned())
}

fn without(flags: &[Flag], names: &str) -> Vec<Flag> {
    flags
        .iter()
        .filter(|flag| !flag.is(names))
        .cloned()
        .collect()
}
