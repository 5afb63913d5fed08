//! One server's entry in a config, and the edits that wrap it or take that back.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Outcome, Wrapper,
    document::{Change, Edit},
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
const LOCAL_FLAGS: [&str; 2] = ["--observe", "--confine"];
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
        let projects = config["projects"].as_object().into_iter().flatten();
        let lists = LISTS
            .map(<[_]>::to_vec)
            .into_iter()
            .chain(projects.map(|(path, _)| vec!["projects", path, "mcpServers"]));
        let servers = |list: Vec<&str>| {
            let entries = list
                .iter()
                .fold(config, |value, key| &value[key])
                .as_object()
                .into_iter()
                .flatten();
            let server = |(key, entry): (&String, &Value)| Self {
                place: strings(&[&list[..], &[key]].concat()),
                entry: entry.clone(),
            };
            entries
                .filter(|(_, entry)| entry.is_object())
                .map(server)
                .collect::<Vec<_>>()
        };
        lists.flat_map(servers).collect()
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

    pub(super) fn outcome(&self, state: &'static str, note: Option<String>) -> Outcome {
        let project = self
            .place
            .get(1)
            .filter(|_| self.place[0] == "projects")
            .map(|folder| format!(" (in {folder})"));
        Outcome {
            server: self.key().to_owned() + &project.unwrap_or_default(),
            state,
            name: None,
            note,
        }
    }

    /// If it is wrapped: the name that it is given, if any.
    pub(super) fn wrapped_as(&self) -> Option<Option<String>> {
        let words = self.target();
        let program = words.first()?.rsplit(['/', '\\']).next()?;
        let is_ours = program.starts_with("mcp-receipt")
            || std::env::current_exe().is_ok_and(|own| own == Path::new(&words[0]));
        (is_ours && (words.get(1)? == "wrap" || self.is_guest()))
            .then(|| after(&words, "--name").cloned())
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
        let has = |key: &str| self.entry.get(key).is_some();
        let Some((key, url)) = self.url() else {
            return match (self.words().is_empty(), self.args()) {
                (true, _) => Some("it has no command or URL; an extension may start it"),
                (_, None) => Some("its `args` are not a list of strings"),
                _ => None,
            };
        };
        let kind = self.entry["type"].as_str();
        let is_geminis_sse =
            key == "url" && kind.is_none() && config.iter().any(|part| part == ".gemini");
        let path = url
            .split(['?', '#'])
            .next()
            .unwrap_or_default()
            .trim_end_matches('/');
        Some(
            if is_geminis_sse || kind.map_or(path.ends_with("/sse"), |kind| kind == "sse") {
                "it uses the old HTTP+SSE transport; give it its Streamable HTTP URL"
            } else if url.starts_with("ws") || url.starts_with("unix:") || url.starts_with("pipe:")
            {
                "its URL is not HTTP"
            } else if HOSTS_OWN_AUTH.into_iter().any(has) {
                "its host gets its credentials in a way of its own; wrap it by hand"
            } else {
                ["env", "env_vars", "args", "command"]
                    .into_iter()
                    .any(has)
                    .then_some("it has both a URL and a command's settings")?
            },
        )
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

    pub(super) fn wrap(&self, wrapper: &Wrapper, name: &str) -> (Vec<Edit>, Undo) {
        let mut prefix = [strings(&["wrap", "--name", name]), wrapper.flags.clone()].concat();
        if let Some((key, url)) = self.url() {
            prefix.retain(|flag| !LOCAL_FLAGS.contains(&flag.as_str()));
            return self.wrap_remote(&wrapper.binary, prefix, (key, url));
        }
        let ([command, args], words) = (self.launch_paths(), self.words());
        let had_args = self.at(&args).is_array();
        prefix.extend(["--".to_owned()].into_iter().chain(words.clone()));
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
        (
            vec![
                edit(&command, Change::Set(json!(wrapper.binary))),
                edit(&args, change),
            ],
            undo,
        )
    }

    /// Keeps what was edited since.
    pub(super) fn unwrap(&self, undo: &Undo) -> Vec<Edit> {
        let ([command_path, args_path], args) =
            (self.launch_paths(), self.args().unwrap_or_default());
        match undo {
            Undo::Remote { url_key, edits, .. } => {
                let url = self
                    .flag("--url")
                    .map(|url| edit(&[url_key], Change::Set(json!(url))));
                url.map(|url| edits.iter().cloned().chain([url]).collect())
                    .unwrap_or_default()
            }
            Undo::Local {
                command,
                words,
                had_args,
            } => {
                let start = args
                    .iter()
                    .position(|word| word == "--")
                    .map_or(args.len(), |at| at + 1);
                let (command, end) = match args[start..].first() {
                    _ if args[start..].starts_with(words) => (command, start + words.len()),
                    Some(edited) => (edited, start + 1),
                    None => return Vec::new(),
                };
                let change = if end == args.len() && !had_args {
                    Change::Remove
                } else {
                    Change::Shift(end)
                };
                vec![
                    edit(&command_path, Change::Set(json!(command))),
                    edit(&args_path, change),
                ]
            }
        }
    }

    /// Headers become variables in place, so the host still expands what they refer to, and no value is copied.
    fn wrap_remote(
        &self,
        binary: &str,
        mut args: Vec<String>,
        (url_key, url): (&str, &str),
    ) -> (Vec<Edit>, Undo) {
        let (mut edits, mut undo, mut passed) = (Vec::new(), Vec::new(), Vec::new());
        let mut rename = |parents: &[&str], old: &str, new: &str| {
            edits.push(edit(
                &[parents, &[old]].concat(),
                Change::Rename(new.to_owned()),
            ));
            undo.insert(
                0,
                edit(&[parents, &[new]].concat(), Change::Rename(old.to_owned())),
            );
        };
        args.extend(strings(&["--url", url]));
        rename(&[], url_key, "command");
        if let Some((key, headers)) = ["headers", "http_headers"]
            .into_iter()
            .find_map(|key| Some((key, self.entry[key].as_object()?)))
        {
            for (number, header) in (1..).zip(headers.keys()) {
                let variable = format!("MCP_RECEIPT_HEADER_{number}");
                args.extend(strings(&["--header-env", &format!("{header}={variable}")]));
                rename(&[key], header, &variable);
            }
            rename(&[], key, "env");
        }
        for (header, variable) in self.entry["env_http_headers"]
            .as_object()
            .into_iter()
            .flatten()
        {
            args.extend(strings(&[
                "--header-env",
                &format!("{header}={}", variable.as_str().unwrap_or_default()),
            ]));
            passed.push(variable.clone());
        }
        if let Some(variable) = self.entry["bearer_token_env_var"].as_str() {
            args.extend(strings(&["--bearer-env", variable]));
            passed.push(variable.into());
        }
        let mut change = |key: &str, new: Option<Value>| {
            let old = self.entry.get(key).cloned();
            if old != new {
                edits.push(edit(&[key], new.map_or(Change::Remove, Change::Set)));
                undo.insert(0, edit(&[key], old.map_or(Change::Remove, Change::Set)));
            }
        };
        change("type", self.entry.get("type").map(|_| json!("stdio")));
        change("args", Some(json!(args)));
        change("env_vars", (!passed.is_empty()).then(|| json!(passed)));
        change("env_http_headers", None);
        change("bearer_token_env_var", None);
        edits.push(edit(&["command"], Change::Set(json!(binary))));
        (
            edits,
            Undo::Remote {
                url_key: url_key.to_owned(),
                edits: undo,
                credentials: credentials(&args),
            },
        )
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
        let mut words = Vec::from([String::new()]);
        let mut quote = None;
        // Quotes group, and a backslash is a Windows path's own.
        for c in command.chars() {
            match (quote, words.last_mut()) {
                (None, _) if c == '"' || c == '\'' => quote = Some(c),
                (Some(open), _) if c == open => quote = None,
                (None, _) if c.is_whitespace() => words.push(String::new()),
                (_, word) => word.into_iter().for_each(|word| word.push(c)),
            }
        }
        words.retain(|word| !word.is_empty());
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

fn edit(path: &[&str], change: Change) -> Edit {
    Edit {
        path: strings(path),
        change,
    }
}

fn strings(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| (*word).to_owned()).collect()
}
