//! Finds hosts' configs, and says whose each one is.

use std::{
    collections::HashSet,
    env, fs,
    path::{self, Path, PathBuf},
    process::{Command, Stdio},
};

use etcetera::{BaseStrategy, base_strategy::choose_native_strategy};
use glob::Pattern;
use mcp_receipt_platform::RealPath;
use serde_json::Value;

use super::hosts::{Base, CLAUDE_CODE, CODEX, HOSTS, Host, OTHER, PLUGIN_FILES, PLUGIN_FOLDERS};

/// Where a config stands.
pub(crate) struct Place {
    pub(crate) host: &'static Host,
    pub(super) owner: Owner,
}

#[derive(Clone)]
pub(super) enum Owner {
    User,
    /// With the folder of its present version.
    Plugin(PathBuf),
    Project(PathBuf),
}

/// The user's own configs, and those of the project in the current folder.
pub(crate) fn discover() -> Vec<PathBuf> {
    let here = env::current_dir().unwrap_or_default();
    let projects = HOSTS.iter().flat_map(|host| host.project_files);
    let users = users().into_iter().map(|(path, _)| path);
    let mut seen = HashSet::new();
    users
        .chain(projects.map(|file| here.join(file)))
        .filter(|path| path.real_path().is_ok_and(|real| seen.insert(real)))
        .collect()
}

impl Place {
    pub(super) fn of(config: &Path) -> Self {
        let real = config.real_path().ok();
        let mut known = users().into_iter();
        match known.find(|(own, _)| own.real_path().ok() == real) {
            Some((_, place)) => place,
            None => Self::elsewhere(&path::absolute(config).unwrap_or_default()),
        }
    }

    /// Whether `config` is one that its project's members share through git.
    pub(super) fn is_shared(&self, config: &Path) -> bool {
        let Owner::Project(project) = &self.owner else {
            return false;
        };
        let mut folders = project.ancestors();
        let repository = folders.find(|folder| folder.join(".git").exists());
        // One of dotfiles is the user's own.
        let home = Base::Home.folder().and_then(|own| own.real_path().ok());
        repository.is_some_and(|own| Some(own) != home.as_deref()) && !is_ignored(config, project)
    }

    fn elsewhere(config: &Path) -> Self {
        let owner = |depth: usize| {
            let folder = config.ancestors().nth(depth).unwrap_or(config);
            Owner::Project(folder.real_path().unwrap_or(folder.to_owned()))
        };
        for host in HOSTS {
            if let Some(file) = host
                .project_files
                .iter()
                .find(|file| config.ends_with(file))
            {
                let owner = owner(Path::new(file).iter().count());
                return Self { host, owner };
            }
        }
        let is_toml = config.extension().is_some_and(|own| own == "toml");
        let is_named_by = |host: &&Host| {
            host.files.iter().any(|(_, file)| {
                Pattern::new(&format!("*/{file}")).is_ok_and(|own| own.matches_path(config))
            })
        };
        let unknown = if is_toml { &CODEX } else { &OTHER };
        Self {
            host: HOSTS.into_iter().find(is_named_by).unwrap_or(unknown),
            owner: owner(1),
        }
    }
}

fn is_ignored(config: &Path, project: &Path) -> bool {
    let mut git = Command::new("git");
    // A repository's own settings could name a monitor, which is a program to run.
    git.args([
        "-c",
        "core.fsmonitor=false",
        "check-ignore",
        "--quiet",
        "--",
    ])
    .arg(path::absolute(config).unwrap_or_default())
    .current_dir(project)
    .stderr(Stdio::null());
    git.status().is_ok_and(|status| status.success())
}

fn users() -> Vec<(PathBuf, Place)> {
    let mut configs = Vec::new();
    for host in HOSTS {
        for (base, pattern) in host.files {
            for path in matches(base.folder(), pattern) {
                let owner = match path.parent() {
                    Some(folder) if pattern.contains("/extensions/") => {
                        Owner::Plugin(folder.into())
                    }
                    _ => Owner::User,
                };
                configs.push((path, Place { host, owner }));
            }
        }
    }
    for root in plugins() {
        for file in PLUGIN_FILES.map(|file| root.join(file)) {
            let place = Place {
                host: &CLAUDE_CODE,
                owner: Owner::Plugin(root.clone()),
            };
            // Most plugins' manifests name no server.
            let text = fs::read_to_string(&file).unwrap_or_default();
            if file.ends_with(PLUGIN_FILES[0]) || text.contains("\"mcpServers\"") {
                configs.push((file, place));
            }
        }
    }
    configs
}

/// The folder of each of Claude Code's plugins. Its cache also keeps versions that were replaced.
fn plugins() -> Vec<PathBuf> {
    let folders = PLUGIN_FOLDERS
        .iter()
        .filter_map(|(base, name)| Some(base.folder()?.join(name)));
    folders
        .flat_map(|folder| {
            installed_plugins(&folder).unwrap_or_else(|| matches(Some(folder), "cache/*/*/*"))
        })
        .collect()
}

fn installed_plugins(folder: &Path) -> Option<Vec<PathBuf>> {
    let text = fs::read(folder.join("installed_plugins.json")).ok()?;
    let list: Value = serde_json::from_slice(&text).ok()?;
    let installs = list["plugins"]
        .as_object()?
        .values()
        .flat_map(|own| match own {
            Value::Array(several) => several.as_slice(),
            one => std::slice::from_ref(one),
        });
    Some(Vec::from_iter(
        installs.filter_map(|own| Some(own["installPath"].as_str()?.into())),
    ))
}

fn matches(folder: Option<PathBuf>, pattern: &str) -> Vec<PathBuf> {
    let Some(folder) = folder else {
        return Vec::new();
    };
    let pattern = format!("{}/{pattern}", Pattern::escape(&folder.to_string_lossy()));
    glob::glob(&pattern)
        .into_iter()
        .flatten()
        .flatten()
        .collect()
}

impl Base {
    fn folder(self) -> Option<PathBuf> {
        let platform = choose_native_strategy().ok()?;
        match self {
            Self::Home => Some(platform.home_dir().to_owned()),
            Self::Settings if cfg!(target_os = "macos") => Some(platform.data_dir()),
            Self::Settings => Some(platform.config_dir()),
            Self::Variable(name) => Some(env::var_os(name).filter(|own| !own.is_empty())?.into()),
        }
    }
}
