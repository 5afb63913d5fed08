//! What a server may do where: one table for Landlock, and for telling what it will refuse.

use std::{
    collections::HashMap,
    env,
    ffi::OsString,
    fs::{self, File},
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
    process::Command,
};

use mcp_receipt_platform::RealPath;

use super::environment;
use crate::Plan;

pub(super) const LIST: u8 = 1;
pub(super) const READ: u8 = 2;
pub(super) const WRITE: u8 = 4;
pub(super) const RUN: u8 = 8;
const LOOK: u8 = LIST | READ;

/// What every runtime reads, and no secret is among.
const SYSTEM: [(&str, &str); 5] = [
    (
        "/",
        "usr bin sbin lib lib32 lib64 nix/store opt/pyca/cryptography/openssl",
    ),
    ("/dev", "zero random urandom"),
    (
        "/sys",
        "devices/system/cpu devices/system/node fs/cgroup kernel/mm",
    ),
    (
        "/proc",
        "cpuinfo filesystems loadavg meminfo stat uptime version sys/vm sys/kernel sys/crypto",
    ),
    (
        "/etc",
        "ld.so.cache ld.so.preload localtime timezone locale.alias os-release debian_version mime.types passwd group \
         nsswitch.conf resolv.conf hosts host.conf gai.conf services protocols \
         ssl/certs ssl/openssl.cnf ssl/cert.pem pki/tls/certs pki/tls/openssl.cnf pki/ca-trust ca-certificates \
         crypto-policies fonts gitconfig",
    ),
];
/// Of the folder that an interpreter or a program is installed in.
const INSTALLATION: [&str; 5] = ["bin", "lib", "lib64", "ssl", "pyvenv.cfg"];
const CERTIFICATES: [&str; 3] = ["SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"];

#[derive(Default)]
struct Table {
    rules: HashMap<PathBuf, u8>,
    /// The folders that are granted entry by entry, with the rights that were meant for them.
    split: HashMap<PathBuf, u8>,
}

#[derive(Default)]
pub(super) struct Rights {
    /// Its code and its runtime, whose use is not worth a word.
    own: Table,
    granted: Table,
    protected: Vec<PathBuf>,
    scratch: Option<PathBuf>,
    copy: Option<PathBuf>,
}

impl Rights {
    pub(super) fn of(server: &Command, plan: &Plan) -> io::Result<Self> {
        let mut rights = Self {
            protected: plan
                .protected
                .iter()
                .map(|path| path.real_path())
                .collect::<Result<_, _>>()?,
            scratch: plan
                .scratch
                .as_ref()
                .and_then(|folder| folder.real_path().ok()),
            copy: plan.copy.clone(),
            ..Self::default()
        };
        rights.own = rights.table(own_rules(server, plan));
        if let Some(scratch) = &rights.scratch {
            rights.own.rules.insert(scratch.clone(), LOOK);
        }
        rights.own.rules.insert("/proc/self".into(), LOOK);
        rights.granted = rights.table(granted_rules(server, plan));
        Ok(rights)
    }

    pub(super) fn add_temporary(&mut self, folder: PathBuf) {
        self.own.rules.insert(folder, LOOK | WRITE);
    }

    /// Whether the grant lets it change `folder` or anything in it.
    pub(super) fn may_write_within(&self, folder: &Path) -> bool {
        let is_writable_inside =
            |(path, rights): (&PathBuf, &u8)| rights & WRITE != 0 && path.starts_with(folder);
        self.allows(folder, WRITE) || self.granted.rules.iter().any(is_writable_inside)
    }

    /// Whether `folder` can be granted only entry by entry.
    pub(super) fn holds_protected(&self, folder: &Path) -> bool {
        self.protected.iter().any(|own| own.starts_with(folder))
    }

    pub(super) fn is_own(&self, path: &Path, wanted: u8) -> bool {
        self.own.allows(path, wanted) && !self.is_protected(path)
    }

    pub(super) fn allows(&self, path: &Path, wanted: u8) -> bool {
        let has_rule = self.own.allows(path, wanted) || self.granted.allows(path, wanted);
        (has_rule && !self.is_protected(path)) || self.is_beside_protected(path, wanted)
    }

    /// Whether `path` is a plain file or nothing yet, directly in a folder that is granted entry by entry.
    pub(super) fn is_beside_protected(&self, path: &Path, wanted: u8) -> bool {
        let folder = path
            .parent()
            .and_then(|folder| self.granted.split.get(folder));
        let is_plain = || match path.symlink_metadata() {
            Ok(found) => found.is_file() && is_listed(path),
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        };
        folder.is_some_and(|rights| rights & wanted != 0)
            && !self.is_protected(path)
            && !self.holds_protected(path)
            && is_plain()
    }

    /// Whether a program of this name may be started, from some folder.
    pub(super) fn runs_own(&self, name: &str) -> bool {
        self.own
            .rules
            .iter()
            .any(|(path, rights)| rights & RUN != 0 && path.ends_with(name))
    }

    pub(super) fn is_protected(&self, path: &Path) -> bool {
        let is_beside = |own: &PathBuf| {
            let rest = path
                .as_os_str()
                .as_encoded_bytes()
                .strip_prefix(own.as_os_str().as_encoded_bytes());
            rest.is_some_and(|rest| matches!(rest, [] | [b'/' | b'.', ..]))
        };
        let is_in_copy = self
            .copy
            .as_ref()
            .is_some_and(|copy| path.starts_with(copy));
        self.protected.iter().any(is_beside) && !self.is_scratch(path) && !is_in_copy
    }

    pub(super) fn is_scratch(&self, path: &Path) -> bool {
        self.scratch
            .as_ref()
            .is_some_and(|own| path.starts_with(own))
    }

    pub(super) fn for_kernel(&self) -> Vec<(OsString, u8)> {
        // The kernel runs the loader for each program. The supervisor doesn't let it be started by name.
        let files = ["/lib", "/lib64"]
            .iter()
            .flat_map(fs::read_dir)
            .flatten()
            .flatten();
        let loaders = files.filter(|file| file.file_name().as_encoded_bytes().starts_with(b"ld-"));
        let rules = self
            .own
            .rules
            .iter()
            .chain(&self.granted.rules)
            .map(|(path, rights)| (path.into(), *rights));
        rules
            .chain(loaders.map(|loader| (loader.path().into(), READ | RUN)))
            .collect()
    }

    /// Landlock has no rule that denies, so a folder above a protected one is granted entry by entry.
    fn table(&self, rules: Vec<(PathBuf, u8)>) -> Table {
        let mut table = Table::default();
        let mut rules = Vec::from_iter(
            rules
                .into_iter()
                .filter_map(|(path, rights)| Some((path.real_path().ok()?, rights))),
        );
        while let Some((path, mut rights)) = rules.pop() {
            if self.is_protected(&path) || self.is_scratch(&path) {
                continue;
            } else if rights != LIST && self.holds_protected(&path) {
                let entries = fs::read_dir(&path)
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|entry| entry.path());
                rules.extend(
                    entries
                        .filter(|entry| !entry.is_symlink())
                        .map(|entry| (entry, rights)),
                );
                *table.split.entry(path.clone()).or_default() |= rights;
                rights &= LIST;
            }
            *table.rules.entry(path).or_default() |= rights;
        }
        table
    }
}

impl Table {
    fn allows(&self, path: &Path, wanted: u8) -> bool {
        path.ancestors()
            .filter_map(|place| self.rules.get(place))
            .any(|rights| rights & wanted != 0)
    }
}

pub(super) fn search_path(server: &Command) -> impl Iterator<Item = PathBuf> {
    env::split_paths(environment::value(server, "PATH").unwrap_or_default())
        .filter(|folder| folder.is_absolute())
}

/// What the server needs of its runtime and its code.
fn own_rules(server: &Command, plan: &Plan) -> Vec<(PathBuf, u8)> {
    let mut rules = runtime(server);
    for part in &plan.code {
        rules.push((part.clone(), LOOK | RUN));
        // Python lists a script's folder to import from it, and Node looks upwards for a module's type.
        if part.is_file()
            && let Some(folder) = part.parent()
        {
            rules.push((folder.to_owned(), LIST));
        }
        for folder in part.ancestors() {
            let manifest = folder.join("package.json");
            if manifest.is_file() && !manifest.is_symlink() {
                rules.push((manifest, READ));
            }
        }
    }
    if let Some(decoy) = &plan.decoy {
        rules.push((decoy.probes(), LOOK));
    }
    rules.sort();
    rules.dedup();
    rules
}

/// The decoy's home folder, and the folders and programs that the grant names.
fn granted_rules(server: &Command, plan: &Plan) -> Vec<(PathBuf, u8)> {
    let mut rules = Vec::new();
    if let Some(decoy) = &plan.decoy {
        rules.push((decoy.home(), LOOK | WRITE));
    }
    let Some(reach) = &plan.reach else {
        return rules;
    };
    for (folder, writes) in &reach.folders {
        let rights = if *writes { LOOK | WRITE } else { LOOK };
        rules.push((folder.clone(), rights));
    }
    for program in &reach.programs {
        // Another of that name may come first only for this server, so each counts.
        for folder in search_path(server) {
            rules.extend(installed(&folder.join(program), server));
        }
    }
    rules
}

fn runtime(server: &Command) -> Vec<(PathBuf, u8)> {
    let system = SYSTEM.iter().flat_map(|(folder, names)| {
        names
            .split_whitespace()
            .map(move |name| Path::new(folder).join(name))
    });
    let pythons = fs::read_dir("/etc")
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let pythons = pythons.filter(|path| path.to_string_lossy().starts_with("/etc/python"));
    let certificates = CERTIFICATES
        .iter()
        .filter_map(|name| environment::value(server, name))
        .map(PathBuf::from);
    // A console script, which is no part of any package.
    let script = server
        .get_args()
        .map(PathBuf::from)
        .filter(|path| path.is_absolute() && is_in_bin(path) && path.is_file());
    let mut rules = Vec::from_iter(
        system
            .chain(pythons)
            .chain(certificates)
            .chain(script)
            .map(|path| (path, LOOK)),
    );
    rules.push(("/dev/null".into(), READ | WRITE));
    rules.extend(installed(Path::new(server.get_program()), server));
    rules
}

/// A program, with the interpreter that its first line names, and what is installed along with each.
fn installed(program: &Path, server: &Command) -> Vec<(PathBuf, u8)> {
    let mut first_line = String::new();
    let Ok(file) = File::open(program) else {
        return Vec::new();
    };
    // A binary has no such line.
    let _ = BufReader::new(file.take(256)).read_line(&mut first_line);
    let interpreter = first_line
        .strip_prefix("#!")
        .and_then(|rest| rest.split_whitespace().next());
    let programs = Vec::from_iter(
        [program.to_owned()]
            .into_iter()
            .chain(interpreter.map(PathBuf::from)),
    );
    let spellings = programs
        .iter()
        .flat_map(|program| [Ok(program.clone()), program.real_path()])
        .flatten();
    let roots = spellings
        .filter(|path| is_in_bin(path))
        .filter_map(|path| Some(path.parent()?.parent()?.to_owned()));
    let home = environment::value(server, "HOME").and_then(|home| home.real_path().ok());
    let roots = roots.filter(|root| root.real_path().ok() != home);
    let beside = roots
        .flat_map(|root| INSTALLATION.map(|name| (root.join(name), LOOK)))
        .filter(|(path, _)| !path.is_symlink());
    beside
        .chain(programs.iter().map(|program| (program.clone(), READ | RUN)))
        .collect()
}

/// Whether its folder has it by this very name. Where case is ignored, another could mean the log.
fn is_listed(path: &Path) -> bool {
    let entries = path.parent().and_then(|folder| fs::read_dir(folder).ok());
    let mut entries = entries.into_iter().flatten().flatten();
    entries.any(|entry| entry.path() == path)
}

fn is_in_bin(path: &Path) -> bool {
    path.parent().is_some_and(|folder| folder.ends_with("bin"))
}
