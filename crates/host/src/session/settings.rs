//! Which of a server's variables are its settings.
//!
//! Reading a variable is no system call, and a host may pass its whole environment. So we go by
//! what the server's code names, and by what the host evidently chose for it.

use std::{collections::BTreeSet, fs, path::Path};

use mcp_receipt_identity::{Coverage, Identity};
use mcp_receipt_sandbox::is_basic_variable;
use memchr::memmem::{self, Finder};

use super::reach::file_of;

/// A `session` entry names no more than this in one list.
pub(super) const MAX_VARIABLES: usize = 1000;
/// A host that passes more than this, beyond the basic ones, did not choose them for the server.
const MAX_CHOSEN: usize = 12;
/// A shell, a desktop or a container sets these, so they show that a whole environment was passed on.
const INHERITED: [&str; 7] = [
    "_",
    "SHLVL",
    "OLDPWD",
    "HOSTNAME",
    "INVOCATION_ID",
    "XDG_RUNTIME_DIR",
    "DBUS_SESSION_BUS_ADDRESS",
];
/// Terminals and launchers set these, and many libraries mention them. Only the server's own code counts.
const AMBIENT: [&str; 16] = [
    "CI",
    "COLOR",
    "COLORTERM",
    "DISPLAY",
    "EDITOR",
    "INIT_CWD",
    "LESS",
    "NODE",
    "PAGER",
    "PWD",
    "SHELL",
    "TERM",
    "TERM_PROGRAM",
    "USERNAME",
    "UV",
    "VISUAL",
];
const SECRET_WORDS: [&str; 7] = [
    "AUTH",
    "CREDENTIAL",
    "KEY",
    "PASS",
    "PAT",
    "SECRET",
    "TOKEN",
];
/// The extensions of a dependency's code. Programs have none.
const CODE: [&str; 7] = ["", "cjs", "js", "mjs", "mts", "py", "sh"];
const PROSE: [&str; 7] = ["example", "html", "lock", "map", "md", "rst", "txt"];

/// What a sandboxed session knows of its server's environment.
#[derive(Default)]
pub(super) struct Settings {
    /// The variables that it is taken to need.
    pub(super) needed: BTreeSet<String>,
    /// The others that a grant could give it.
    pub(super) others: BTreeSet<String>,
    /// Whether the host chose them all for this server.
    pub(super) are_chosen: bool,
    /// Whether its own code has `/tmp` in it, and so may ignore `TMPDIR`.
    pub(super) names_tmp: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Author {
    Server,
    Dependency,
}

/// Looks for one variable in code.
struct Search<'a> {
    name: &'a str,
    /// Its first word, which a prefix such as `APP_` has too.
    start: Finder<'a>,
}

impl Settings {
    pub(super) fn of(server: &Identity) -> Self {
        let given = &server.circumstances().variables;
        let chosen = Vec::from_iter(given.iter().filter(|name| is_candidate(name)));
        let is_inherited = given.iter().any(|name| INHERITED.contains(&name.as_str()));
        let mut settings = Self {
            others: server
                .variables()
                .filter(|name| is_candidate(name))
                .map(str::to_owned)
                .collect(),
            are_chosen: !is_inherited && chosen.len() <= MAX_CHOSEN,
            ..Self::default()
        };
        settings.read_code(server.coverage());

        let interpreter = server.program().to_string_lossy();
        let is_needed = |name: &&String| {
            let is_chosen = settings.are_chosen && chosen.contains(name);
            steers(name, &interpreter) || (is_chosen && !is_ambient(name) && !looks_secret(name))
        };
        let more = Vec::from_iter(settings.others.iter().filter(is_needed).cloned());
        settings.needed.extend(more);
        settings
            .others
            .retain(|name| !settings.needed.contains(name) && !is_ambient(name));
        settings
    }

    /// For the `session` entry.
    pub(super) fn recorded(&self) -> Vec<String> {
        self.needed.iter().take(MAX_VARIABLES).cloned().collect()
    }

    fn read_code(&mut self, parts: &[Coverage]) {
        let mut searches = Vec::from_iter(self.others.iter().map(|name| Search::new(name)));
        for (author, code) in parts.iter().enumerate().flat_map(code_of) {
            self.names_tmp |= author == Author::Server && memmem::find(&code, b"/tmp").is_some();
            // pydantic-settings reads a variable for each field, in any case.
            let has_fields =
                author == Author::Server && memmem::find(&code, b"BaseSettings").is_some();
            let code = if has_fields {
                code.to_ascii_uppercase()
            } else {
                code
            };
            let found = searches.extract_if(.., |search| search.is_in(&code, author));
            self.needed.extend(found.map(|own| own.name.to_owned()));
        }
    }
}

impl<'a> Search<'a> {
    fn new(name: &'a str) -> Self {
        let start = name.split_inclusive('_').next().unwrap_or(name);
        Self {
            name,
            start: Finder::new(if start.len() > 1 { start } else { name }),
        }
    }

    fn is_in(&self, code: &[u8], author: Author) -> bool {
        if author == Author::Dependency && is_ambient(self.name) {
            return false;
        }
        // A compiled program's strings run into each other.
        let is_binary = code.starts_with(b"\x7fELF");
        self.start.find_iter(code).any(|at| {
            let (before, rest) = code.split_at(at);
            if is_binary {
                self.name.contains('_') && rest.starts_with(self.name.as_bytes())
            } else {
                self.is_named(before.last(), rest, author)
            }
        })
    }

    /// Whether the word that `rest` starts with is the variable, or a prefix from which it is built.
    fn is_named(&self, before: Option<&u8>, rest: &[u8], author: Author) -> bool {
        let is_quoted = matches!(before, Some(b'"' | b'\'' | b'`'));
        let is_start = match author {
            Author::Server => !before.is_some_and(is_in_word),
            Author::Dependency => is_quoted || before == Some(&b'.'),
        };
        if !is_start {
            return false;
        }
        let word = rest.split(|byte| !is_in_word(byte)).next().unwrap_or(rest);
        let is_prefix = is_quoted && word.ends_with(b"_") && self.name.as_bytes().starts_with(word);
        word == self.name.as_bytes()
            || (is_prefix && (author == Author::Server || !looks_secret(self.name)))
    }
}

/// Whether a server that starts these programs, and contacts hosts or not, needs the variable for that.
pub(crate) fn is_implied<'a>(
    name: &str,
    programs: impl IntoIterator<Item = &'a String>,
    has_hosts: bool,
) -> bool {
    let is_proxy = ["all_proxy", "http_proxy", "https_proxy", "no_proxy"]
        .iter()
        .any(|proxy| name.eq_ignore_ascii_case(proxy));
    is_candidate(name)
        && ((has_hosts && is_proxy) || programs.into_iter().any(|program| steers(name, program)))
}

/// Whether the variable is named after `program`, as `GIT_DIR` is, or is for the loader.
fn steers(name: &str, program: &str) -> bool {
    let file = program.rsplit('/').next().unwrap_or(program);
    let stem = file
        .trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
        .to_ascii_uppercase();
    name == "LD_LIBRARY_PATH"
        || name
            .strip_prefix(&stem)
            .is_some_and(|rest| rest.starts_with('_') || stem == "PYTHON")
}

/// The text of each of a part's files that could read a variable. The first part is the main one.
fn code_of((index, part): (usize, &Coverage)) -> impl Iterator<Item = (Author, Vec<u8>)> {
    let author = if index == 0 || part.ecosystem.is_none() {
        Author::Server
    } else {
        Author::Dependency
    };
    part.files
        .iter()
        .filter(move |(name, _)| is_code(name, author))
        .filter_map(move |(name, _)| Some((author, fs::read(file_of(part, name)).ok()?)))
}

fn is_code(name: &str, author: Author) -> bool {
    let extension = Path::new(name).extension().unwrap_or_default();
    let extension = extension.to_str().unwrap_or_default();
    let is_aside = name
        .split('/')
        .any(|folder| ["test", "tests", "examples"].contains(&folder) || folder.ends_with("-info"));
    !is_aside
        && match author {
            Author::Server => !PROSE.contains(&extension),
            Author::Dependency => CODE.contains(&extension),
        }
}

/// Whether a grant could make a difference by it.
fn is_candidate(name: &str) -> bool {
    let is_ours = name.starts_with("MCP_RECEIPT_") || name == "PYTHONDONTWRITEBYTECODE";
    // These lead to sockets, which a confined server can't reach.
    let is_useless = name == "SSH_AUTH_SOCK" || INHERITED.contains(&name);
    // A shorter name turns up in any code.
    name.len() >= 3 && !is_basic_variable(name) && !is_ours && !is_useless
}

fn is_ambient(name: &str) -> bool {
    AMBIENT.contains(&name) || name.starts_with("npm_") || name.starts_with("UV_")
}

fn looks_secret(name: &str) -> bool {
    name.to_ascii_uppercase()
        .split('_')
        .any(|word| word != "PATH" && SECRET_WORDS.iter().any(|secret| word.contains(secret)))
}

fn is_in_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dependency_must_name_a_variable_more_plainly_than_the_server() {
        for (name, code, by_server, by_dependency) in [
            ("APP_FILE", "process.env.APP_FILE", true, true),
            ("APP_FILE", "os.getenv('APP_FILE')", true, true),
            ("APP_FILE", "const { APP_FILE } = env", true, false),
            ("APP_FILE", "env[`APP_${name}`]", true, true),
            ("APP_TOKEN", "env_prefix=\"APP_\"", true, false),
            ("APP_FILE", "'MY_APP_FILE', 'APP_FILES'", false, false),
            ("APP_FILE", "\x7fELF..usageAPP_FILEhelp", true, true),
            ("TERM", "process.env.TERM", true, false),
        ] {
            let found = [Author::Server, Author::Dependency]
                .map(|author| Search::new(name).is_in(code.as_bytes(), author));
            assert_eq!(found, [by_server, by_dependency], "{code}");
        }
    }

    #[test]
    fn programs_and_hosts_imply_their_own_variables() {
        let programs = ["git", "/usr/bin/python3.13"].map(str::to_owned);
        let names = ["GIT_DIR", "PYTHONUTF8", "GITHUB_TOKEN", "https_proxy"];
        let implied = names.map(|name| is_implied(name, &programs, false));
        assert_eq!(implied, [true, true, false, false]);
        assert!(is_implied("https_proxy", [], true));
    }
}
