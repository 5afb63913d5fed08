//! One server's entry in a config, and the edits that wrap it or take that back.

use std::{
    env, mem,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    edit::{Change, Edit, Reversible},
    hosts,
};

const LISTS: [&[&str]; 5] = [
    &["mcpServers"],
    &["servers"],
    &["mcp", "servers"],
    &["context_servers"],
    &["mcp_servers"],
];
const URL_KEYS: [&str; 3] = ["httpUrl", "serverUrl", "url"];
/// A remote server has no process here.
const LOCAL_FLAGS: [&str; 3] = ["--observe", "--confine", "--keep-detached"];
/// Credentials that only the host knows how to get.
const HOSTS_OWN_AUTH: [&str; 6] = [
    "oauth",
    "oauth_resource",
    "scopes",
    "auth",
    "authProviderType",
    "headersHelper",
];

pub(super) struct Server {
    /// The keys that lead to it.
    pub(super) place: Vec<String>,
    entry: Value,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Undo {
    Local {
        command: String,
        words: Vec<String>,
        had_args: bool,
    },
    Remote {
        url_key: String,
        edits: Vec<Edit>,
        credentials: Vec<String>,
    },
}

impl Server {
    pub(super) fn all(config: &Value) -> Vec<Self> {
        let mut lists = Vec::from(LISTS.map(<[_]>::to_vec));
        if let Some(projects) = config["projects"].as_object() {
            lists.extend(
                projects
                    .keys()
                    .map(|path| vec!["projects", path, "mcpServers"]),
            );
        }
        lists
            .iter()
            .flat_map(|list| Self::all_in(config, list))
            .collect()
    }

    /// The servers in the object that the keys `list` lead to.
    fn all_in(config: &Value, list: &[&str]) -> Vec<Self> {
        let entries = list.iter().fold(config, |value, key| &value[key]);
        let mut servers = Vec::new();
        for (key, entry) in entries.as_object().into_iter().flatten() {
            if entry.is_object() {
                servers.push(Self {
                    place: strings(&[list, &[key]].concat()),
                    entry: entry.clone(),
                });
            }
        }
        servers
    }

    pub(super) fn key(&self) -> &str {
        self.place.last().map_or("", String::as_str)
    }

    pub(super) fn project(&self, config: &Path) -> Option<PathBuf> {
        match &self.place[..] {
            [list, folder, _, _] if list == "projects" => Some(folder.into()),
            _ => hosts::project_of(config),
        }
    }

    /// Its command's words, or its URL.
    pub(super) fn target(&self) -> Vec<String> {
        match self.url() {
            Some((_, url)) => vec![url.to_owned()],
            None => [self.words(), self.args().unwrap_or_default()].concat(),
        }
    }

    /// Its key, and its project in a config that has several.
    pub(super) fn label(&self) -> String {
        match &self.place[..] {
            [list, folder, ..] if list == "projects" => format!("{} (in {folder})", self.key()),
            _ => self.key().to_owned(),
        }
    }

    pub(super) fn is_wrapped(&self) -> bool {
        self.wrapped_as().is_some()
    }

    /// If it is wrapped: the name that it is given, if any.
    pub(super) fn wrapped_as(&self) -> Option<Option<String>> {
        let words = self.target();
        let program = words.first()?.rsplit(['/', '\\']).next()?;
        let is_ours = program.starts_with("mcp-receipt")
            || env::current_exe().is_ok_and(|own| own == Path::new(&words[0]));
        if is_ours && (words.get(1)? == "wrap" || self.is_guest()) {
            Some(after(&words, "--name").cloned())
        } else {
            None
        }
    }

    /// `serve` records too, but `install` never writes it.
    pub(super) fn is_guest(&self) -> bool {
        self.target().get(1).is_some_and(|word| word == "serve")
    }

    /// The value that `wrap` is given for `flag`.
    pub(super) fn flag(&self, flag: &str) -> Option<String> {
        after(&self.args()?, flag).cloned()
    }

    pub(super) fn has_flags(&self, flags: &[String]) -> bool {
        let args = self.args().unwrap_or_default();
        let applies =
            |flag: &&String| self.flag("--url").is_none() || !LOCAL_FLAGS.contains(&flag.as_str());
        flags.iter().filter(applies).all(|word| {
            args.iter()
                .take_while(|own| *own != "--")
                .any(|own| own == word)
        })
    }

    /// Whether it was edited so that a URL's entry can't say the same. A variable would become a header.
    pub(super) fn has_outgrown(&self, undo: &Undo) -> bool {
        let Undo::Remote {
            credentials: given, ..
        } = undo
        else {
            return false;
        };
        let mut variables = self.entry["env"]
            .as_object()
            .into_iter()
            .flat_map(|all| all.keys());
        credentials(&self.args().unwrap_or_default()) != *given
            || variables.any(|name| !given.iter().any(|flag| flag.ends_with(&format!("={name}"))))
    }

    /// Why it can't be wrapped.
    pub(super) fn obstacle(&self, config: &Path) -> Option<&'static str> {
        match self.url() {
            Some((key, url)) => self.remote_obstacle(key, url, config),
            None if self.words().is_empty() => {
                Some("it has no command or URL; an extension may start it")
            }
            None if self.args().is_none() => Some("its `args` are not a list of strings"),
            None => None,
        }
    }

    fn remote_obstacle(&self, key: &str, url: &str, config: &Path) -> Option<&'static str> {
        let has = |key: &str| self.entry.get(key).is_some();
        let kind = self.entry["type"].as_str();
        let is_geminis_sse =
            key == "url" && kind.is_none() && config.iter().any(|part| part == ".gemini");
        let path = url
            .split(['?', '#'])
            .next()
            .unwrap_or_default()
            .trim_end_matches('/');
        if is_geminis_sse || kind.map_or(path.ends_with("/sse"), |kind| kind == "sse") {
            Some("it uses the old HTTP+SSE transport; give it its Streamable HTTP URL")
        } else if url.starts_with("ws") || url.starts_with("unix:") || url.starts_with("pipe:") {
            Some("its URL is not HTTP")
        } else if HOSTS_OWN_AUTH.into_iter().any(has) {
            Some("its host gets its credentials in a way of its own; wrap it by hand")
        } else if ["env", "env_vars", "args", "command"].into_iter().any(has) {
            Some("it has both a URL and a command's settings")
        } else {
            None
        }
    }

    pub(super) fn may_need_login(&self) -> bool {
        let keys = [
            "headers",
            "http_headers",
            "env_http_headers",
            "bearer_token_env_var",
        ];
        self.url().is_some() && keys.iter().all(|key| self.entry.get(key).is_none())
    }

    pub(super) fn wrap(&self, binary: &str, flags: &[String], name: &str) -> (Vec<Edit>, Undo) {
        let mut prefix = strings(&["wrap", "--name", name]);
        prefix.extend_from_slice(flags);
        match self.url() {
            Some((url_key, url)) => {
                prefix.retain(|flag| !LOCAL_FLAGS.contains(&flag.as_str()));
                prefix.extend(strings(&["--url", url]));
                self.wrap_remote(binary, prefix, url_key)
            }
            None => self.wrap_local(binary, prefix),
        }
    }

    fn wrap_local(&self, binary: &str, mut prefix: Vec<String>) -> (Vec<Edit>, Undo) {
        let [command, args] = self.launch_paths();
        let words = self.words();
        let had_args = self.at(&args).is_array();
        prefix.push("--".to_owned());
        prefix.extend_from_slice(&words);
        let undo = Undo::Local {
            command: self.at(&command).as_str().unwrap_or_default().to_owned(),
            words,
            had_args,
        };
        let change = if had_args {
            Change::Prepend(prefix)
        } else {
            Change::Set(json!(prefix))
        };
        let edits = vec![
            Edit::new(&command, Change::Set(json!(binary))),
            Edit::new(&args, change),
        ];
        (edits, undo)
    }

    fn wrap_remote(&self, binary: &str, mut args: Vec<String>, url_key: &str) -> (Vec<Edit>, Undo) {
        let entry = &self.entry;
        let mut changes = Reversible::default();
        changes.rename(&[], url_key, "command");
        self.turn_headers_into_variables(&mut args, &mut changes);
        let passed = self.pass_hosts_variables(&mut args);
        changes.replace(entry, "type", entry.get("type").map(|_| json!("stdio")));
        changes.replace(entry, "args", Some(json!(args)));
        let env_vars = (!passed.is_empty()).then(|| json!(passed));
        changes.replace(entry, "env_vars", env_vars);
        changes.replace(entry, "env_http_headers", None);
        changes.replace(entry, "bearer_token_env_var", None);

        let Reversible { mut edits, undo } = changes;
        edits.push(Edit::new(&["command"], Change::Set(json!(binary))));
        let undo = Undo::Remote {
            url_key: url_key.to_owned(),
            edits: undo,
            credentials: credentials(&args),
        };
        (edits, undo)
    }

    /// In place, so the host still expands what they refer to, and no value is copied.
    fn turn_headers_into_variables(&self, args: &mut Vec<String>, changes: &mut Reversible) {
        let found = ["headers", "http_headers"]
            .into_iter()
            .find_map(|key| Some((key, self.entry[key].as_object()?)));
        let Some((key, headers)) = found else {
            return;
        };
        for (number, header) in (1..).zip(headers.keys()) {
            let variable = format!("MCP_RECEIPT_HEADER_{number}");
            args.extend(strings(&["--header-env", &format!("{header}={variable}")]));
            changes.rename(&[key], header, &variable);
        }
        changes.rename(&[], key, "env");
    }

    /// Adds flags for the credentials that are in the host's variables, and returns those variables.
    fn pass_hosts_variables(&self, args: &mut Vec<String>) -> Vec<Value> {
        let mut passed = Vec::new();
        if let Some(headers) = self.entry["env_http_headers"].as_object() {
            for (header, variable) in headers {
                let name = variable.as_str().unwrap_or_default();
                args.extend(strings(&["--header-env", &format!("{header}={name}")]));
                passed.push(variable.clone());
            }
        }
        if let Some(variable) = self.entry["bearer_token_env_var"].as_str() {
            args.extend(strings(&["--bearer-env", variable]));
            passed.push(variable.into());
        }
        passed
    }

    /// Keeps what was edited since.
    pub(super) fn unwrap(&self, undo: &Undo) -> Vec<Edit> {
        match undo {
            Undo::Remote { url_key, edits, .. } => self.unwrap_remote(url_key, edits),
            Undo::Local {
                command,
                words,
                had_args,
            } => self.unwrap_local(command, words, *had_args),
        }
    }

    fn unwrap_remote(&self, url_key: &str, undo: &[Edit]) -> Vec<Edit> {
        let Some(url) = self.flag("--url") else {
            return Vec::new();
        };
        let mut edits = undo.to_vec();
        edits.push(Edit::new(&[url_key], Change::Set(json!(url))));
        edits
    }

    fn unwrap_local(&self, command: &str, words: &[String], had_args: bool) -> Vec<Edit> {
        let [command_path, args_path] = self.launch_paths();
        let args = self.args().unwrap_or_default();
        let start = args
            .iter()
            .position(|word| word == "--")
            .map_or(args.len(), |at| at + 1);
        let (command, end) = match args[start..].first() {
            _ if args[start..].starts_with(words) => (command, start + words.len()),
            Some(edited) => (edited.as_str(), start + 1),
            None => return Vec::new(),
        };
        let change = if end == args.len() && !had_args {
            Change::Remove
        } else {
            Change::Shift(end)
        };
        vec![
            Edit::new(&command_path, Change::Set(json!(command))),
            Edit::new(&args_path, change),
        ]
    }

    fn url(&self) -> Option<(&'static str, &str)> {
        URL_KEYS
            .into_iter()
            .find_map(|key| Some((key, self.entry[key].as_str()?)))
    }

    /// Where its program and its arguments are. Zed once nested them.
    fn launch_paths(&self) -> [Vec<&'static str>; 2] {
        if self.entry["command"].is_object() {
            [vec!["command", "path"], vec!["command", "args"]]
        } else {
            [vec!["command"], vec!["args"]]
        }
    }

    fn at(&self, path: &[&str]) -> &Value {
        path.iter().fold(&self.entry, |value, key| &value[key])
    }

    fn args(&self) -> Option<Vec<String>> {
        let args = self.at(&self.launch_paths()[1]);
        if args.is_null() {
            Some(Vec::new())
        } else {
            serde_json::from_value(args.clone()).ok()
        }
    }

    /// Some hosts take a whole command line as the program.
    fn words(&self) -> Vec<String> {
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

fn after<'a>(words: &'a [String], flag: &str) -> Option<&'a String> {
    words
        .iter()
        .take_while(|word| *word != "--")
        .skip_while(|word| *word != flag)
        .nth(1)
}

fn credentials(args: &[String]) -> Vec<String> {
    let flagged = args
        .windows(2)
        .filter(|pair| ["--header-env", "--bearer-env"].contains(&&*pair[0]));
    flagged.map(|pair| pair[1].clone()).collect()
}

fn strings(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| (*word).to_owned()).collect()
}
