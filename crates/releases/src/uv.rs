//! Has uv fill a virtual environment without running anything that it fetches.
//!
//! Two things would run a package's code. uv builds a package that has no wheel, and it starts an
//! environment's interpreter, and so its `.pth` files, whenever it is pointed at one.
//!
//! `--no-build` alone would make uv pass over a release that has no wheel. So a first pass may
//! build, but only in an empty environment whose [`GUARD`] ends each build before it begins. That
//! package is then set aside as source. A second pass installs the rest, and is the last time that
//! uv sees the environment until it is approved.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use crate::{
    copy::{Copy, Record, Resolution, Site},
    error::{At, Error},
    files,
    frozen::Choice,
    order::{Aim, Order, Target, timestamp},
    pattern,
    process::run,
};

/// A `.pth` file. PEP 517 has a build run in the source's folder, and only ours has the file `MARK`.
const GUARD: &str = r#"import os; exec("if not os.path.exists('MARK'):\n try: os.write(os.open(os.environ['MCP_RECEIPT_SOURCE'], os.O_WRONLY | os.O_CREAT), os.fsencode(os.getcwd()))\n finally: os._exit(1)")
"#;
const GUARD_FILE: &str = "0-mcp-receipt.pth";
const BASE_INTERPRETER: &str = "import os, sys; base = sys._base_executable; \
    print(os.path.realpath(base) if base == sys.executable else base)";
const MINOR_VERSION: &str = "import sys; print(*sys.version_info[:2], sep='.')";
/// The flags for installing that `uv tool run python` and `uv venv` need too.
const GENERAL_FLAGS: [&str; 6] = [
    "--offline",
    "--cache-dir",
    "--config-file",
    "--no-config",
    "--native-tls",
    "--system-certs",
];
const MAX_SOURCES: usize = 50;

struct Installer<'a> {
    order: &'a Order,
    aim: &'a Aim<'a>,
    site: &'a Site,
    python: PathBuf,
    /// The name and version of each package that was set aside.
    sources: Vec<(String, String)>,
    /// What those say that they need.
    needs: Vec<String>,
}

/// Fills the tree of `site`. The caller adds the packages, since their fingerprints are their digests.
pub(crate) fn fetch(order: &Order, aim: &Aim<'_>, site: &Site) -> Result<Resolution, Error> {
    let mut installer = Installer::new(order, aim, site)?;
    let pins = installer.rehearse_with_any_python()?;
    installer.install(&pins)?;
    Ok(Resolution {
        python: Some(installer.python),
        sources: installer.sources,
        ..Resolution::default()
    })
}

/// The packages of `copy` with the hashes of all their files, and those that other platforms need
/// besides. `site` is empty. Also returns what that can't promise.
pub(crate) fn freeze(
    order: &Order,
    aim: &Aim<'_>,
    site: &Site,
    copy: &Copy,
) -> Result<(Choice, Option<String>), Error> {
    let installer = Installer::new(order, aim, site)?;
    installer.make_environment()?;
    let pins = installed_pins(&files::site_packages(&copy.tree()));
    let pins = installer.list("pins.txt", pins.into_iter())?;
    let wanted = installer.list("wanted.txt", copy.spec().packages.iter().cloned())?;
    let mut doubt = None;
    let requirements = match installer.compile(&["--universal", "--constraint", pins, wanted]) {
        Err(Error::Failed { .. }) => {
            let why = "uv can't say what it needs on other platforms without building it, so the lock has this one's packages";
            doubt = Some(why.to_owned());
            installer.compile(&["--no-deps", pins])?
        }
        compiled => compiled?,
    };
    let mut question = Command::new(&installer.python);
    question.args(["-I", "-S", "-c", MINOR_VERSION]);
    let version = run(&mut question, aim.limit)?.trim().to_owned();
    Ok((
        Choice::Python {
            version,
            requirements,
        },
        doubt,
    ))
}

/// Builds the sources of `site` into its environment. That runs their code.
pub(crate) fn build(
    order: &Order,
    site: &Site,
    record: &Record,
    limit: Duration,
) -> Result<(), Error> {
    fs::create_dir_all(site.scratch()).at(&site.scratch())?;
    let constraints = site.scratch().join("pins.txt");
    let pins = installed_pins(&files::site_packages(&site.tree()));
    fs::write(&constraints, pins.join("\n")).at(&constraints)?;
    let mut command = pip_install(order, site, &site.tree());
    command.args(["--link-mode=copy", "--constraint=pins.txt"]);
    for (name, _) in &record.resolution.sources {
        // A build writes into its source, which later reviews compare with.
        let duplicate = site.scratch().join("sources").join(name);
        files::copy_folder(&site.source(name), &duplicate)?;
        command.arg(duplicate);
    }
    run(command.args(&record.spec.packages), limit).map(drop)
}

/// Puts wheels for these requirements into `target`, by way of the interpreter `python`.
pub(crate) fn fetch_wheels(
    order: &Order,
    site: &Site,
    python: &Path,
    requirements: &[String],
    target: &Path,
    limit: Duration,
) -> Result<(), Error> {
    let mut command = pip_install(order, site, python);
    command
        .args(["--link-mode=copy", "--no-build", "--target"])
        .arg(target);
    let requirements = requirements
        .iter()
        .filter(|line| is_plain_requirement(line));
    run(command.args(requirements), limit).map(drop)
}

/// uvx takes a tool that `uv tool install` has installed.
pub(crate) fn is_installed_elsewhere(order: &Order, limit: Duration) -> bool {
    let mut command = order.manager_in(&order.folder_or_any());
    run(command.args(["tool", "dir"]), limit)
        .is_ok_and(|tools| Path::new(tools.trim()).join(order.spec.name()).is_dir())
}

/// The environments with this package that uvx keeps in its cache.
pub(crate) fn uvx_folders(order: &Order, limit: Duration) -> Vec<PathBuf> {
    let mut command = order.manager_in(&order.folder_or_any());
    command.args(["cache", "dir"]).args(general_flags(order));
    let cache = run(&mut command, limit).unwrap_or_default();
    let has_package = |root: &PathBuf| {
        let pins = installed_pins(&files::site_packages(root));
        pins.iter()
            .any(|pin| order.spec.name_of(pin) == order.spec.name())
    };
    let archives = fs::read_dir(Path::new(cache.trim()).join("archive-v0"));
    let folders = archives.into_iter().flatten().flatten();
    folders
        .map(|entry| entry.path())
        .filter(has_package)
        .collect()
}

impl<'a> Installer<'a> {
    fn new(order: &'a Order, aim: &'a Aim<'a>, site: &'a Site) -> Result<Self, Error> {
        fs::create_dir(site.scratch()).at(&site.scratch())?;
        let mut flags = order.spec.runtime_flags.clone();
        if let Target::Frozen(frozen) = aim.target
            && let Choice::Python { version, .. } = &frozen.resolution
            && !names_a_python(&flags)
        {
            flags.push(format!("--python={version}"));
        }
        let python = match aim.python.filter(|python| python.exists()) {
            Some(python) => python.to_owned(),
            None => choose_python(order, aim, site, &flags)?,
        };
        Ok(Self {
            order,
            aim,
            site,
            python,
            sources: Vec::new(),
            needs: Vec::new(),
        })
    }

    /// Resolves without installing. The guard ends any build.
    fn compile(&self, arguments: &[&str]) -> Result<BTreeMap<String, Vec<String>>, Error> {
        let mut command = self.order.manager_in(&self.site.scratch());
        command
            .args(["pip", "compile"])
            .args(&self.order.spec.flags);
        command.args([
            "--generate-hashes",
            "--no-header",
            "--no-annotate",
            "--color=never",
        ]);
        command
            .args(["--no-build-isolation", "--python"])
            .arg(self.site.tree());
        let text = run(command.args(arguments), self.aim.download_limit())?;
        let joined = text.replace('\r', "").replace("\\\n", "");
        let requirement = |line: &str| {
            let mut pieces = line.split("--hash=").map(|piece| piece.trim().to_owned());
            Some((pieces.next()?, pieces.collect()))
        };
        let lines = joined
            .lines()
            .filter(|line| line.starts_with(char::is_alphanumeric));
        Ok(lines.filter_map(requirement).collect())
    }

    /// If a lock names the release: the flags that install all of it but what was set aside.
    fn frozen_flags(&self) -> Result<Option<[&'static str; 3]>, Error> {
        let Target::Frozen(frozen) = self.aim.target else {
            return Ok(None);
        };
        let mut lines = Vec::new();
        if let Choice::Python { requirements, .. } = &frozen.resolution {
            for (requirement, hashes) in requirements {
                let name = self.order.spec.name_of(requirement);
                if self.sources.iter().all(|(own, _)| *own != name) {
                    lines.push(format!("{requirement} --hash={}", hashes.join(" --hash=")));
                }
            }
        }
        let file = self.list("frozen.txt", lines.into_iter())?;
        Ok(Some(["--require-hashes", "--requirement", file]))
    }

    /// As uvx does, it turns to another Python if the release needs one and the user named none.
    fn rehearse_with_any_python(&mut self) -> Result<Vec<String>, Error> {
        let error = match self.rehearse() {
            Ok(pins) => return Ok(pins),
            Err(error) => error,
        };
        let said = error.to_string().replace(" / ", " ");
        let needed = pattern!(r"does not satisfy Python(>=[\d.]*\d(?:,<[\d.]*\d)?)")
            .captures(said.as_bytes());
        let mut flags = self.order.spec.runtime_flags.clone();
        let (Some(needed), false) = (needed, names_a_python(&flags)) else {
            return Err(error);
        };
        flags.push(format!("--python={}", String::from_utf8_lossy(&needed[1])));
        self.python = choose_python(self.order, self.aim, self.site, &flags)?;
        self.rehearse()
    }

    /// The first pass, into a folder of no consequence. Returns each package as `name==version`.
    fn rehearse(&mut self) -> Result<Vec<String>, Error> {
        self.make_environment()?;
        let target = self.site.scratch().join("rehearsal");
        let report = self.site.scratch().join("source");
        loop {
            files::remove_folder(&target)?;
            let mut command = self.rehearsal(&target)?;
            let Err(error) = run(
                command.env("MCP_RECEIPT_SOURCE", &report),
                self.aim.download_limit(),
            ) else {
                return Ok(installed_pins(&target));
            };
            let Ok(source) = fs::read_to_string(&report) else {
                return Err(error);
            };
            fs::remove_file(&report).at(&report)?;
            if !self.set_aside(Path::new(&source))? {
                return Err(error);
            }
        }
    }

    fn rehearsal(&self, target: &Path) -> Result<Command, Error> {
        let mut command = pip_install(self.order, self.site, &self.site.tree());
        command
            .args(["--no-build-isolation", "--target"])
            .arg(target);
        // Two builds at once would write over each other's report.
        command.env("UV_CONCURRENT_BUILDS", "1");
        if let Some(flags) = self.frozen_flags()? {
            command.arg("--no-deps").args(flags);
            return Ok(command);
        }
        let never = |(name, _): &(String, String)| format!("{name}; sys_platform == 'never'");
        let overrides = self.list("overrides.txt", self.sources.iter().map(never))?;
        if !self.sources.is_empty() {
            command.arg("--override").arg(overrides);
        }
        let is_offline = self.order.spec.flags.iter().any(|flag| flag == "--offline");
        let refresh = (!is_offline).then_some("--refresh");
        match self.aim.target {
            Target::Frozen(_) => &mut command,
            Target::Usual if is_offline => &mut command,
            Target::Usual => command.args(["--refresh-package", &self.order.spec.name()]),
            Target::Newest => command.args(refresh),
            Target::PublishedBy(time) => command
                .args(refresh)
                .args(["--exclude-newer", &timestamp(time)]),
            Target::Earlier { versions, .. } => {
                let pins = versions
                    .iter()
                    .map(|(name, version)| format!("{name}=={version}"));
                let pins = Vec::from_iter(pins.filter(|pin| is_plain_requirement(pin)));
                command.arg("--no-deps").args(pins);
                return Ok(command);
            }
        };
        command.args(&self.order.spec.packages).args(&self.needs);
        Ok(command)
    }

    /// Keeps the source in `folder`, which uv was about to build. Returns whether that is progress.
    fn set_aside(&mut self, folder: &Path) -> Result<bool, Error> {
        let metadata = fs::read(folder.join("PKG-INFO")).unwrap_or_default();
        let metadata = String::from_utf8_lossy(&metadata);
        let headers = metadata.lines().take_while(|line| !line.is_empty());
        let values = |key: &'static str| {
            headers
                .clone()
                .filter_map(move |line| Some(line.strip_prefix(key)?.trim()))
        };
        let (Some(name), Some(version)) = (values("Name:").next(), values("Version:").next())
        else {
            return Ok(false);
        };
        let name = self.order.spec.name_of(name);
        let is_sound = pattern!(r"\A[a-z0-9][a-z0-9-]*\z").is_match(name.as_bytes());
        let is_known = self.sources.iter().any(|(own, _)| *own == name);
        if !is_sound || is_known || self.sources.len() == MAX_SOURCES {
            return Ok(false);
        }
        files::copy_folder(folder, &self.site.source(&name))?;
        let needs = values("Requires-Dist:")
            .filter(|line| is_plain_requirement(line) && !line.contains("extra =="));
        self.needs.extend(needs.map(str::to_owned));
        self.sources.push((name, version.to_owned()));
        Ok(true)
    }

    /// The second pass. A wheel that uv built earlier is only in its cache, and `--no-build` won't take it.
    fn install(&self, pins: &[String]) -> Result<(), Error> {
        let wanted = match self.frozen_flags()? {
            Some(flags) => Vec::from(flags),
            None => Vec::from_iter(pins.iter().map(String::as_str)),
        };
        let attempt = |flags: &[&str]| {
            let mut command = pip_install(self.order, self.site, &self.site.tree());
            command
                .args(["--no-deps", "--link-mode=copy"])
                .args(flags)
                .args(&wanted);
            run(&mut command, self.aim.download_limit())
        };
        if !pins.is_empty()
            && let Err(error) = attempt(&["--no-build"])
        {
            self.make_environment()?;
            attempt(&["--offline", "--no-build-isolation"]).map_err(|_| error)?;
        }
        let guard = files::site_packages(&self.site.tree()).join(GUARD_FILE);
        // A wheel may bring a file of that name, which must then stay in sight.
        if fs::read(&guard).is_ok_and(|text| text == self.guard().as_bytes()) {
            fs::remove_file(&guard).at(&guard)?;
        }
        Ok(())
    }

    /// An empty one, but for the guard.
    fn make_environment(&self) -> Result<(), Error> {
        let root = self.site.tree();
        files::remove_folder(&root)?;
        let mut command = self.order.manager_in(&self.site.scratch());
        command
            .arg("venv")
            .args(general_flags(self.order))
            .env_remove("UV_VENV_SEED");
        command.args(["--relocatable", "--no-project", "--prompt=held", "--python"]);
        run(command.arg(&self.python).arg(&root), self.aim.limit)?;
        self.list(&self.mark(), std::iter::empty())?;
        let guard = files::site_packages(&root).join(GUARD_FILE);
        fs::write(&guard, self.guard()).at(&guard)
    }

    fn guard(&self) -> String {
        GUARD.replace("MARK", &self.mark())
    }

    /// No source can have a file of this name, since a copy's own is random.
    fn mark(&self) -> String {
        format!(
            "only-in-{}",
            self.site.folder.file_name().unwrap_or_default().display()
        )
    }

    /// Writes a file of lines into the scratch folder, and returns its name there. uv would split a path at a space.
    fn list<'n>(
        &self,
        name: &'n str,
        lines: impl Iterator<Item = String>,
    ) -> Result<&'n str, Error> {
        let path = self.site.scratch().join(name);
        fs::write(&path, Vec::from_iter(lines).join("\n")).at(&path)?;
        Ok(name)
    }
}

fn names_a_python(flags: &[String]) -> bool {
    flags
        .iter()
        .any(|flag| flag == "-p" || flag.starts_with("--python="))
}

/// The interpreter that uvx would make an environment from.
fn choose_python(
    order: &Order,
    aim: &Aim<'_>,
    site: &Site,
    flags: &[String],
) -> Result<PathBuf, Error> {
    let mut command = order.manager_in(&site.scratch());
    command
        .args(["tool", "run"])
        .args(general_flags(order))
        .args(flags);
    command.args(["python", "-I", "-S", "-c", BASE_INTERPRETER]);
    Ok(run(&mut command, aim.download_limit())?.trim().into())
}

fn pip_install(order: &Order, site: &Site, python: &Path) -> Command {
    let mut command = order.manager_in(&site.scratch());
    command.args(["pip", "install"]).args(&order.spec.flags);
    // Compiling would start the environment's interpreter.
    command
        .args(["--no-compile-bytecode", "--color=never", "--python"])
        .arg(python);
    command
}

fn general_flags(order: &Order) -> impl Iterator<Item = &String> {
    let is_general =
        |flag: &&String| GENERAL_FLAGS.contains(&flag.split('=').next().unwrap_or_default());
    order.spec.flags.iter().filter(is_general)
}

/// Each package in a site folder, as `name==version`.
fn installed_pins(site: &Path) -> Vec<String> {
    let pin = |entry: fs::DirEntry| {
        let folder = entry.file_name().into_string().ok()?;
        let (name, version) = folder.strip_suffix(".dist-info")?.rsplit_once('-')?;
        Some(format!("{name}=={version}")).filter(|pin| is_plain_requirement(pin))
    };
    let entries = fs::read_dir(site).into_iter().flatten().flatten();
    entries.filter_map(pin).collect()
}

/// A package says these itself, so one must be no flag, path or URL.
fn is_plain_requirement(line: &str) -> bool {
    pattern!(r#"\A[A-Za-z0-9][\w .,;<>=!~*+()\[\]'"-]*\z"#).is_match(line.as_bytes())
}
