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
};

use super::commands::{
    choose_python, general_flags, installed_pins, is_plain_requirement, names_a_python, pip_install,
};
use crate::{
    copy::Site,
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
const MAX_SOURCES: usize = 50;

pub(super) struct Installer<'a> {
    order: &'a Order,
    aim: &'a Aim<'a>,
    site: &'a Site,
    pub(super) python: PathBuf,
    /// The name and version of each package that was set aside.
    pub(super) sources: Vec<(String, String)>,
    /// What those say that they need.
    needs: Vec<String>,
}

impl<'a> Installer<'a> {
    pub(super) fn new(order: &'a Order, aim: &'a Aim<'a>, site: &'a Site) -> Result<Self, Error> {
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
    pub(super) fn compile(
        &self,
        arguments: &[&str],
    ) -> Result<BTreeMap<String, Vec<String>>, Error> {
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
    pub(super) fn rehearse_with_any_python(&mut self) -> Result<Vec<String>, Error> {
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
            // Only here, so that an `update` fails which could find nothing new.
            Target::Usual if is_offline || self.order.is_set("UV_OFFLINE") => &mut command,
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
    pub(super) fn install(&self, pins: &[String]) -> Result<(), Error> {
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
    pub(super) fn make_environment(&self) -> Result<(), Error> {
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
    pub(super) fn list<'n>(
        &self,
        name: &'n str,
        lines: impl Iterator<Item = String>,
    ) -> Result<&'n str, Error> {
        let path = self.site.scratch().join(name);
        fs::write(&path, Vec::from_iter(lines).join("\n")).at(&path)?;
        Ok(name)
    }
}
