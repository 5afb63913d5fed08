//! One server's entry in a config.

use std::{
    env, mem,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{
    edit::Edit,
    flags::Flags,
    hosts::{HEADER_KEYS, LISTS, OWN_AUTH_KEYS, URL_KEYS},
    places::{Owner, Place},
};

pub(super) const PROGRAM: &str = "mcp-receipt";

#[derive(PartialEq)]
pub(super) struct Server {
    /// The keys that lead to it.
    pub(super) place: Vec<String>,
    pub(super) entry: Value,
}

impl Server {
    pub(super) fn all(config: &Value, file: &Path) -> Vec<Self> {
        let mut lists = Vec::from(LISTS.map(<[_]>::to_vec));
        if let Some(projects) = config["projects"].as_object() {
            lists.extend(
                projects
                    .keys()
                    .map(|path| vec!["projects", path, "mcpServers"]),
            );
        }
        let mut servers = Vec::from_iter(lists.iter().flat_map(|list| Self::all_in(config, list)));
        // Plugins and Copilot CLI may leave the outer object out.
        if servers.is_empty() && file.to_string_lossy().ends_with("mcp.json") {
            servers = Self::all_in(config, &[]);
            servers.retain(|server| server.url().is_some() || !server.words().is_empty());
        }
        servers
    }

    /// The servers in the object that the keys `list` lead to.
    fn all_in(config: &Value, list: &[&str]) -> Vec<Self> {
        let entries = list.iter().fold(config, |value, key| &value[key]);
        let mut servers = Vec::new();
        for (key, entry) in entries.as_object().into_iter().flatten() {
            if entry.is_object() {
                servers.push(Self {
                    place: list
                        .iter()
                        .chain([&key.as_str()])
                        .map(|key| (*key).to_owned())
                        .collect(),
                    entry: entry.clone(),
                });
            }
        }
        servers
    }

    pub(super) fn key(&self) -> &str {
        self.place.last().map_or("", String::as_str)
    }

    /// Whether `other` is another entry of the same list.
    pub(super) fn is_beside(&self, other: &Self) -> bool {
        let list = |server: &Self| server.place.split_last().map(|(_, list)| list.to_vec());
        list(self) == list(other) && self.key() != other.key()
    }

    pub(super) fn project(&self, config: &Place) -> Option<PathBuf> {
        match (&self.place[..], &config.owner) {
            ([list, folder, _, _], _) if list == "projects" => Some(folder.into()),
            (_, Owner::Project(folder)) => Some(folder.clone()),
            _ => None,
        }
    }

    /// Its key, and its project in a config that has several.
    pub(super) fn label(&self) -> String {
        match &self.place[..] {
            [list, folder, ..] if list == "projects" => format!("{} (in {folder})", self.key()),
            _ => self.key().to_owned(),
        }
    }

    /// As it would be after these edits.
    pub(super) fn after(&self, edits: &[Edit]) -> Self {
        let mut entry = self.entry.clone();
        for edit in edits {
            edit.apply_to(&mut entry);
        }
        Self {
            place: self.place.clone(),
            entry,
        }
    }

    /// Its program and all its arguments.
    pub(super) fn command_line(&self) -> Vec<String> {
        [self.words(), self.args().unwrap_or_default()].concat()
    }

    /// The variables that it is given. Zed once nested them.
    pub(super) fn env(&self) -> &Value {
        self.entry
            .get("env")
            .unwrap_or(&self.entry["command"]["env"])
    }

    pub(super) fn is_disabled(&self) -> bool {
        self.entry["disabled"] == true || self.entry["enabled"] == false
    }

    pub(super) fn is_wrapped(&self) -> bool {
        let words = self.command_line();
        let [program, verb, ..] = &words[..] else {
            return false;
        };
        let file = program.rsplit(['/', '\\']).next().unwrap_or_default();
        let is_ours = file.starts_with(PROGRAM)
            || env::current_exe().is_ok_and(|own| own == Path::new(program));
        is_ours && (verb == "wrap" || verb == "serve")
    }

    /// As with `uvx mcp-receipt wrap`. To wrap that would record the digest of this program.
    fn is_wrapped_by_launcher(&self) -> bool {
        let is_package = |word: &str| word.split(['@', '=']).next() == Some(PROGRAM);
        let words = self.command_line();
        let mut pairs = words.windows(2).skip(1);
        !self.is_wrapped() && pairs.any(|pair| is_package(&pair[0]) && pair[1] == "wrap")
    }

    /// `serve` records too, but `install` never writes it.
    pub(super) fn is_guest(&self) -> bool {
        self.command_line()
            .get(1)
            .is_some_and(|word| word == "serve")
    }

    pub(super) fn has_lost_its_binary(&self) -> bool {
        let words = self.words();
        words
            .first()
            .map(Path::new)
            .is_some_and(|own| own.is_absolute() && !own.exists())
    }

    /// Those that `wrap` is given; none if it is not wrapped.
    pub(super) fn flags(&self) -> Flags {
        self.flags_among(&self.command_line())
    }

    /// `words` are its command line, perhaps with variables filled in.
    pub(super) fn flags_among(&self, words: &[String]) -> Flags {
        if !self.is_wrapped() {
            return Flags::default();
        }
        let ours = words.split(|word| word == "--").next().unwrap_or_default();
        Flags::parse(ours.get(2..).unwrap_or_default())
    }

    /// The part of those `words` that is the server's own command.
    pub(super) fn own_part<'a>(&self, words: &'a [String]) -> &'a [String] {
        if !self.is_wrapped() {
            return words;
        }
        words
            .splitn(2, |word| word == "--")
            .nth(1)
            .unwrap_or_default()
    }

    /// How many of its `args` are `wrap` and that one's flags; none if they can't be told from the rest.
    pub(super) fn end_of_flags(&self) -> Option<usize> {
        let args = self.args()?;
        if args.first()? != "wrap" {
            return None;
        }
        let end = args.iter().position(|word| word == "--");
        end.or(self.flags().has("--url").then_some(args.len()))
    }

    /// Why it could not work behind `wrap`.
    pub(super) fn obstacle(&self) -> Option<&'static str> {
        let entry = &self.entry;
        if entry["remote"] == true || entry["experimental_environment"] == "remote" {
            return Some("its host runs it on another machine");
        }
        match self.url() {
            Some((_, url)) => self.remote_obstacle(url),
            None if self.words().is_empty() => {
                Some("it has no command or URL; an extension may start it")
            }
            None if self.args().is_none() => Some("its `args` are not a list of strings"),
            None if self.is_wrapped_by_launcher() => Some(
                "it starts `wrap` through a launcher, where its flags can't be checked; take that out, and run `install` again",
            ),
            None if entry["dev"]["debug"].is_object() => Some(
                "its host's debugger must start the interpreter itself; remove `dev.debug` to wrap it",
            ),
            None if entry["sandboxEnabled"] == true => Some(
                "in its host's sandbox the log can't be written; use --confine in place of `sandboxEnabled`",
            ),
            None => None,
        }
    }

    fn remote_obstacle(&self, url: &str) -> Option<&'static str> {
        let has = |key: &str| self.entry.get(key).is_some();
        let url = url.trim_start().to_lowercase();
        if url.is_empty() {
            Some("its URL is empty")
        } else if self.entry["type"] == "ws" || !(url.starts_with("http") || url.starts_with('$')) {
            Some("its URL is not HTTP")
        } else if OWN_AUTH_KEYS.into_iter().any(has) {
            Some("its host gets its credentials in a way of its own")
        } else if URL_KEYS.into_iter().filter(|key| has(key)).count() > 1 {
            Some("it has two URLs; remove one")
        } else if ["env", "env_vars", "args", "command"].into_iter().any(has) {
            Some("it has both a URL and a command's settings")
        } else {
            None
        }
    }

    pub(super) fn may_need_login(&self) -> bool {
        let mut keys = HEADER_KEYS
            .iter()
            .chain(&["env_http_headers", "bearer_token_env_var"]);
        let lacks_password =
            |(_, url): (_, &str)| !url.split('/').take(3).any(|own| own.contains('@'));
        self.url().is_some_and(lacks_password) && keys.all(|key| self.entry.get(key).is_none())
    }

    pub(super) fn url(&self) -> Option<(&'static str, &str)> {
        URL_KEYS
            .into_iter()
            .find_map(|key| Some((key, self.entry[key].as_str()?)))
    }

    /// Where its program and its arguments are. Zed once nested them.
    pub(super) fn launch_paths(&self) -> [Vec<&'static str>; 2] {
        if self.entry["command"].is_object() {
            [vec!["command", "path"], vec!["command", "args"]]
        } else {
            [vec!["command"], vec!["args"]]
        }
    }

    pub(super) fn at(&self, path: &[&str]) -> &Value {
        path.iter().fold(&self.entry, |value, key| &value[key])
    }

    pub(super) fn args(&self) -> Option<Vec<String>> {
        let args = self.at(&self.launch_paths()[1]);
        if args.is_null() {
            Some(Vec::new())
        } else {
            serde_json::from_value(args.clone()).ok()
        }
    }

    /// Some hosts take a whole command line as the program.
    pub(super) fn words(&self) -> Vec<String> {
        let command = self
            .at(&self.launch_paths()[0])
            .as_str()
            .unwrap_or_default();
        let words = split_words(command);
        let first_is_program = command.starts_with(['"', '\''])
            || words.first().is_some_and(|first| {
                !first.contains(['/', '\\', '$']) || Path::new(first).is_file()
            });
        if words.is_empty() || (first_is_program && !Path::new(command).exists()) {
            words
        } else {
            vec![command.to_owned()]
        }
    }
}

/// Quotes group, and a backslash is a Windows path's own.
fn split_words(command: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut word = String::new();
    let mut quote = None;
    for c in command.chars() {
        match quote {
            None if c == '"' || c == '\'' => quote = Some(c),
            Some(open) if c == open => quote = None,
            None if c.is_whitespace() => words.push(mem::take(&mut word)),
            _ => word.push(c),
        }
    }
    words.push(word);
    words.retain(|word| !word.is_empty());
    words
}
