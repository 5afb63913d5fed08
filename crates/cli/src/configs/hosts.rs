//! Where hosts keep their configs.

use std::{
    env,
    path::{Path, PathBuf},
};

use etcetera::BaseStrategy;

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
    let mut seen = std::collections::HashSet::new();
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
    let folder = std::path::absolute(config)
        .ok()
        .filter(|_| !is_users)?
        .parent()?
        .canonicalize()
        .ok()?;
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
    let Ok(platform) = etcetera::base_strategy::choose_native_strategy() else {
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
    (IN_HOME
        .map(|file| platform.home_dir().join(file))
        .into_iter())
    .chain(IN_SETTINGS.map(|file| settings.join(file)))
    .chain(profiles.map(|profile| profile.path().join("mcp.json")))
    .chain(
        moved
            .into_iter()
            .filter_map(|(name, file)| Some(Path::new(&env::var_os(name)?).join(file))),
    )
    .collect()
}
