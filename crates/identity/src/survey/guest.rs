//! A guest is a script that is kept in a project without being that project, as `.ai/mcp/notes.js` is in an app.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::node::{PackageJson, node_file, node_imports};
use crate::{file_name, pattern};

/// Where a project keeps what is no part of it, apart from hidden folders.
const TOOL_FOLDERS: [&str; 2] = ["scripts", "tools"];

/// Modules that load or start code in ways that no import shows.
const LOADERS: [&str; 11] = [
    "child_process",
    "cluster",
    "cross-spawn",
    "execa",
    "jiti",
    "module",
    "ts-node",
    "tsx",
    "vite",
    "vm",
    "worker_threads",
];

/// The folder of a project that holds a guest.
pub(super) enum Lodging {
    Hidden(PathBuf),
    /// A server that is its project may start from here too, so this takes more evidence.
    Tools(PathBuf),
}

/// A script and the files that it imports by path, over and over.
pub(super) struct Loaded<'a> {
    pub(super) root: &'a Path,
    pub(super) files: Vec<&'a PathBuf>,
}

impl Lodging {
    /// None if `entry` lies where the project at `root` would have its own entry point.
    pub(super) fn of(root: &Path, entry: &Path) -> Option<Self> {
        let folders = entry.ancestors().skip(1);
        let folders: Vec<&Path> = folders.take_while(|folder| *folder != root).collect();
        if let Some(hidden) = folders
            .iter()
            .rfind(|folder| file_name(folder).starts_with('.'))
        {
            return (!is_generated(root, hidden)).then(|| Self::Hidden(hidden.to_path_buf()));
        }
        let top = folders.last()?;
        let has_app = root.join("src").is_dir() || root.join("app").is_dir();
        let is_for_tools = has_app && TOOL_FOLDERS.contains(&file_name(top).as_str());
        is_for_tools.then(|| Self::Tools(top.to_path_buf()))
    }

    /// Whether a script here that loads these files is a guest.
    pub(super) fn admits(&self, loaded: &Loaded<'_>) -> bool {
        let starts = PackageJson::read(loaded.root).entry_points(loaded.root);
        let (Self::Hidden(folder) | Self::Tools(folder)) = self;
        let is_the_project = |start: &PathBuf| {
            start.starts_with(folder)
                || node_file(start).is_some_and(|file| loaded.files.contains(&&file))
        };
        if starts.iter().any(is_the_project) {
            return false;
        }
        match self {
            Self::Hidden(_) => true,
            Self::Tools(_) => {
                loaded.files.iter().all(|file| file.starts_with(folder)) && !loaded.may_load_more()
            }
        }
    }
}

impl Loaded<'_> {
    /// Whether any of it may load code that following its imports doesn't find.
    pub(super) fn may_load_more(&self) -> bool {
        self.files.iter().any(|file| {
            let text = fs::read(file).unwrap_or_default();
            match file.extension().and_then(|extension| extension.to_str()) {
                Some("json") => false,
                Some("py" | "pyw") => python_may_load_more(&text),
                Some("cjs" | "cts" | "js" | "jsx" | "mjs" | "mts" | "ts" | "tsx") => {
                    self.node_may_load_more(file, &text)
                }
                _ => true,
            }
        })
    }

    fn node_may_load_more(&self, file: &Path, text: &[u8]) -> bool {
        let evaluates = pattern!(
            r"\b(?:eval|Function|Worker|dlopen|getBuiltinModule)\s*\(|\bWebAssembly\b|[=(,]\s*require\s*[,;)\r\n]|\brequire\.(?:apply|bind|call)\b|\b_(?:load|compile)\b"
        );
        let import = pattern!(
            r#"\b(?:require|import)\s*\(\s*(?:['"`]([^'"`$\s]+)['"`]\s*[,)])?|\b(?:from|import)\s*['"]([^'"\n]+)['"]"#
        );
        let folder = file.parent().unwrap_or(file);
        let is_unfollowed = |found: regex::bytes::Captures<'_>| {
            let Some(specifier) = found.get(1).or(found.get(2)) else {
                return true;
            };
            let specifier = String::from_utf8_lossy(specifier.as_bytes());
            if specifier.starts_with(['.', '/', '#']) || specifier.starts_with("file:") {
                node_imports(folder, &found[0], &mut Vec::new()).is_empty()
            } else {
                self.leads_to_more(file, &specifier)
            }
        };
        evaluates.is_match(text) || import.captures_iter(text).any(is_unfollowed)
    }

    /// Whether a specifier that looks like a package's is a loader, or may be the project's own code.
    fn leads_to_more(&self, file: &Path, specifier: &str) -> bool {
        let is_in =
            |package: &str| Path::new(specifier.trim_start_matches("node:")).starts_with(package);
        let project = PackageJson::read(self.root).name;
        if LOADERS.into_iter().any(is_in) || (!project.is_empty() && is_in(&project)) {
            return true;
        }
        let package = Path::new(specifier).components();
        let package: PathBuf = package
            .take(1 + usize::from(specifier.starts_with('@')))
            .collect();
        let mut folders = file.ancestors();
        let is_installed =
            folders.any(|folder| folder.join("node_modules").join(&package).is_dir());
        let is_typed = pattern!(r"\.(?:[cm]?ts|[jt]sx)$").is_match(file_name(file).as_bytes());
        // Runners of TypeScript give the project's folders names of this form.
        is_typed && !is_installed && !specifier.starts_with("node:")
    }
}

fn python_may_load_more(text: &[u8]) -> bool {
    pattern!(
        r"\b(?:__import__|__path__|import_module|importlib\.(?:util|machinery)|spec_from_\w+|runpy|pkgutil|subprocess|create_subprocess_\w+|ctypes|addsitedir|sys\.(?:meta_)?path|from sys import|os\.(?:system|popen|exec|spawn)\w*)\b|(?:^|[^.\w])(?:exec|eval)\s*\("
    )
    .is_match(text)
}

/// Whether a build or an installer made this hidden folder, so that it holds the project itself.
fn is_generated(root: &Path, hidden: &Path) -> bool {
    let name = file_name(hidden);
    let usual = pattern!(
        r"build|bundle|compiled|dist|generated|^\.(?:bin|cache|gen|lib|mastra|next|nitro|nuxt|out|output|server|smithery|src|svelte-kit|target|temp|tmp|tsc|vercel|wrangler|xmcp)$"
    );
    let settings = fs::read(root.join("tsconfig.json")).unwrap_or_default();
    let out_dir = pattern!(r#""outDir"\s*:\s*"(?:\./)?([^"/]+)"#).captures(&settings);
    usual.is_match(name.as_bytes())
        || out_dir.is_some_and(|found| found[1] == *name.as_bytes())
        || hidden.join("pyvenv.cfg").is_file()
}
