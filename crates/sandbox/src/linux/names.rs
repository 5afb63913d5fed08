//! What the log says in place of a path: a secret's well-known name, or a folder.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use mcp_receipt_platform::RealPath;

use super::{environment, rights::search_path};
use crate::Plan;

/// Wherever they are.
const SECRETS: [&str; 34] = [
    ".ssh",
    "id_rsa",
    "id_ed25519",
    "id_ecdsa",
    ".gnupg",
    ".aws",
    ".azure",
    ".config/gcloud",
    ".kube",
    ".docker/config.json",
    ".env",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".pgpass",
    ".git-credentials",
    ".config/gh",
    ".cargo/credentials.toml",
    ".vault-token",
    ".password-store",
    ".local/share/keyrings",
    ".mozilla",
    ".config/google-chrome",
    ".config/chromium",
    ".config/BraveSoftware",
    ".config/microsoft-edge",
    ".claude.json",
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".bash_history",
    ".zsh_history",
    "etc/shadow",
    "secrets/kubernetes.io",
    "run/secrets",
];
/// How many names of a folder are kept, below the home folder and below the root.
const HOME_DEPTH: usize = 2;
const ROOT_DEPTH: usize = 3;

pub(super) struct Names {
    homes: Vec<PathBuf>,
    /// Folders that the user named, and those whose insides are named at random. Each stands for all below it.
    anchors: Vec<PathBuf>,
    programs: Vec<PathBuf>,
    /// Each release has another, so what is in it goes by the folder of all copies.
    copy: Option<PathBuf>,
}

impl Names {
    pub(super) fn of(server: &Command, plan: &Plan) -> Self {
        let real = |paths: Vec<PathBuf>| {
            Vec::from_iter(paths.iter().filter_map(|path| path.real_path().ok()))
        };
        let decoy = plan.decoy.iter().map(|decoy| decoy.home());
        let homes = real(
            decoy
                .chain(environment::value(server, "HOME").map(PathBuf::from))
                .collect(),
        );
        let here = server.get_current_dir().unwrap_or(Path::new("/"));
        let mut anchors = Vec::from_iter(
            server
                .get_args()
                .map(|word| here.join(word))
                .filter(|path| path.is_dir()),
        );
        anchors.extend(
            plan.reach
                .iter()
                .flat_map(|reach| reach.folders.iter().map(|(folder, _)| folder.clone())),
        );
        anchors.extend(plan.code.first().cloned());
        anchors.extend(["/tmp", "/var/tmp", "/dev/shm", "/dev/pts", "/proc"].map(PathBuf::from));
        anchors.extend([env::temp_dir(), here.to_owned()]);
        let mut anchors = real(anchors);
        anchors.retain(|anchor| anchor.parent().is_some() && !homes.contains(anchor));
        let own_program = Path::new(server.get_program())
            .real_path()
            .ok()
            .and_then(|own| Some(own.parent()?.to_owned()));
        Self {
            homes,
            anchors,
            copy: plan.copy.clone(),
            programs: real(search_path(server).chain(own_program).collect()),
        }
    }

    pub(super) fn is_users_folder(&self, folder: &Path) -> bool {
        self.homes.iter().any(|home| home == folder)
    }

    /// `is_folder` says that `path` is one itself.
    pub(super) fn folder(&self, path: &Path, is_folder: bool) -> String {
        let home = self.homes.iter().find(|home| path.starts_with(home));
        let anchors = self
            .anchors
            .iter()
            .filter(|anchor| path.starts_with(anchor));
        let anchor = anchors
            .filter(|anchor| home.is_none_or(|home| anchor.starts_with(home)))
            .max();
        if let Some(anchor) = anchor {
            return self.spell(anchor);
        }
        let (base, depth) = home.map_or((Path::new("/"), ROOT_DEPTH), |home| (home, HOME_DEPTH));
        let parent = path.parent().unwrap_or(path);
        // These have public names, and granting their folder would grant far more.
        let is_setting = ["/etc", "/dev"].iter().any(|own| parent == Path::new(own))
            || (parent == base
                && path
                    .file_name()
                    .is_some_and(|name| name.as_encoded_bytes().starts_with(b".")));
        // A file is saved by way of one with its name and more.
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let setting = match name.match_indices('.').nth(1) {
            Some((end, _)) if parent == base => parent.join(&name[..end]),
            _ => parent.join(&*name),
        };
        let is_saving = is_setting && !path.exists();
        let folder = if is_saving {
            &setting
        } else if is_folder || is_setting {
            path
        } else {
            parent
        };
        let kept = above_temporary(folder, base)
            .iter()
            .take(base.iter().count() + depth);
        self.spell(&kept.collect::<PathBuf>())
    }

    /// By its bare name if that is how programs find it.
    pub(super) fn program(&self, path: &Path) -> String {
        let folder = path.parent().and_then(|folder| folder.real_path().ok());
        let is_searched = folder.is_none_or(|folder| self.programs.contains(&folder));
        if is_searched && let Some(name) = path.file_name() {
            return name.to_string_lossy().into_owned();
        }
        let spelled = self.spell(path);
        if Path::new(&spelled).ancestors().any(is_temporary) {
            let name = path.file_name().unwrap_or_default();
            return format!("{}/.../{}", self.folder(path, false), name.display());
        }
        spelled
    }

    fn spell(&self, path: &Path) -> String {
        let in_any_copy = self.copy.as_ref().and_then(|copy| {
            let copies = copy.parent()?.parent()?;
            Some(copies.join(path.strip_prefix(copy).ok()?))
        });
        let path = in_any_copy.as_deref().unwrap_or(path);
        let below = self
            .homes
            .iter()
            .find_map(|home| path.strip_prefix(home).ok());
        let spelled: PathBuf = below.map_or(path.to_owned(), |below| {
            Path::new("~").iter().chain(below).collect()
        });
        spelled.to_string_lossy().into_owned()
    }
}

/// Cuts `folder` off before its first random name below `base`.
fn above_temporary<'a>(folder: &'a Path, base: &Path) -> &'a Path {
    folder
        .ancestors()
        .take_while(|place| *place != base)
        .filter(|place| is_temporary(place))
        .last()
        .and_then(Path::parent)
        .unwrap_or(folder)
}

/// As runtimes name what they make at random.
fn is_temporary(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.trim_start_matches('.')
        .strip_prefix("tmp")
        .is_some_and(|rest| rest.len() >= 6)
}

/// The well-known name of the secret that `path` is, or is in.
pub(super) fn secret(path: &Path) -> Option<&'static str> {
    let name = path.file_name()?.as_encoded_bytes();
    let is_anothers = path.starts_with("/proc") && !path.starts_with("/proc/self");
    if name.starts_with(b".env.") {
        Some(".env")
    } else if is_anothers && matches!(name, b"environ" | b"mem") {
        Some("another process")
    } else {
        // A folder named `.env` is a Python environment.
        let holds = |secret: &&str| {
            path.ancestors()
                .take(if *secret == ".env" { 1 } else { usize::MAX })
                .any(|place| place.ends_with(secret))
        };
        SECRETS.into_iter().find(holds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_becomes_a_short_folder_without_its_files_name() {
        let anchors = ["/tmp", "/home/a/work/shop/data"].map(PathBuf::from).into();
        let names = Names {
            homes: vec!["/home/a".into()],
            anchors,
            programs: Vec::new(),
            copy: None,
        };
        for (path, folder) in [
            ("/home/a/diary.txt", "~"),
            ("/home/a/.gitconfig", "~/.gitconfig"),
            ("/home/a/notes/diary.txt", "~/notes"),
            ("/home/a/notes/2026/march/diary.txt", "~/notes/2026"),
            ("/home/a/work/shop/data/b/c", "~/work/shop/data"),
            ("/home/a/.gitconfig.x81f", "~/.gitconfig"),
            ("/home/a/.cache/tmpx81f_k2/y", "~/.cache"),
            ("/tmp/x81f/y", "/tmp"),
            ("/etc/machine-id", "/etc/machine-id"),
            ("/srv/a/b/c/d", "/srv/a/b"),
        ] {
            assert_eq!(names.folder(Path::new(path), false), folder);
        }
    }

    #[test]
    fn secrets_are_known_by_whole_names() {
        let paths = [
            "/h/.ssh/work",
            "/p/.env.local",
            "/proc/7/environ",
            "/proc/self/environ",
            "/h/a.ssh",
            "/p/.env/lib/a.py",
        ];
        assert_eq!(
            paths.map(|path| secret(Path::new(path))),
            [
                Some(".ssh"),
                Some(".env"),
                Some("another process"),
                None,
                None,
                None
            ]
        );
    }
}
