//! Where hosts keep their configs.

use std::{
    collections::HashSet,
    env,
    path::{self, Path, PathBuf},
};

use etcetera::{BaseStrategy, base_strategy::choose_native_strategy};

const IN_HOME: [&str; 6] = [
    ".claude.json",
    ".cursor/mcp.json",
    ".codeium/windsurf/mcp_config.json",
    ".codex/config.toml",
    ".gemini/settings.json",
    ".config/zed/settings.json",
];
/// In `~/.config`, `~/Library/Application Support` or `%APPDATA%`.
const IN_SETTINGS: [&str; 3] = [
    "Claude/claude_desktop_config.json",
    "Code/User/mcp.json",
    "zed/settings.json",
];
const IN_PROJECT: [&str; 6] = [
    ".mcp.json",
    ".cursor/mcp.json",
    ".vscode/mcp.json",
    ".codex/config.toml",
    ".gemini/settings.json",
    ".zed/settings.json",
];

/// The user's own configs, and those of the project in the current folder.
pub(crate) fn discover() -> Vec<PathBuf> {
    let here = env::current_dir().unwrap_or_default();
    let mut seen = HashSet::new();
    let all = users()
        .into_iter()
        .chain(IN_PROJECT.map(|file| here.join(file)));
    all.filter(|path| path.canonicalize().is_ok_and(|real| seen.insert(real)))
        .collect()
}

/// The folder of the project that a config belongs to; none for one of the user's own.
pub(super) fn project_of(config: &Path) -> Option<PathBuf> {
    let real = config.canonicalize().ok()?;
    let is_users = users()
        .iter()
        .any(|own| own.canonicalize().is_ok_and(|own| own == real));
    if is_users {
        return None;
    }
    let folder = path::absolute(config).ok()?.parent()?.canonicalize().ok()?;
    let is_hosts = IN_PROJECT
        .iter()
        .filter_map(|file| file.split_once('/'))
        .any(|(own, _)| folder.ends_with(own));
    Some(if is_hosts {
        folder.parent()?.to_owned()
    } else {
        folder
    })
}

fn users() -> Vec<PathBuf> {
    let Ok(platform) = choose_native_strategy() else {
        return Vec::new();
    };
    let settings = if cfg!(target_os = "macos") {
        platform.data_dir()
    } else {
        platform.config_dir()
    };
    let profiles = settings
        .join("Code/User/profiles")
        .read_dir()
        .into_iter()
        .flatten()
        .flatten();
    let moved = [
        ("CODEX_HOME", "config.toml"),
        ("CLAUDE_CONFIG_DIR", ".claude.json"),
    ];
    let mut configs = Vec::from(IN_HOME.map(|file| platform.home_dir().join(file)));
    configs.extend(IN_SETTINGS.map(|file| settings.join(file)));
    configs.extend(profiles.map(|profile| profile.path().join("mcp.json")));
    for (variable, file) in moved {
        if let Some(folder) = env::var_os(variable) {
            configs.push(Path::new(&folder).join(file));
        }
    }
    configs
}
