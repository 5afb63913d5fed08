//! The edits that put one server behind `wrap`, and those that take that back.

use std::env;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    edit::{Change, Edit, Reversible},
    flags::Flags,
    hosts::{HEADER_KEYS, Host, NETWORK_VARIABLES},
    server::{PROGRAM, Server},
    url::Template,
};

const CREDENTIAL_FLAGS: [&str; 3] = ["--header-env", "--header-env-if-set", "--bearer-env"];

/// The program, and its flags before a server's own command.
#[derive(Clone)]
pub(super) struct Invocation {
    pub(super) binary: String,
    pub(super) flags: Flags,
}

#[derive(Clone, Serialize, Deserialize)]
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
        /// The values of the flags that name credentials.
        credentials: Vec<String>,
        /// What was added to `env`, apart from headers.
        #[serde(default)]
        variables: Vec<String>,
    },
}

impl Undo {
    /// For a local entry of which there is no record: all up to `--` goes.
    pub(super) fn of_any_command() -> Self {
        Self::Local {
            command: String::new(),
            words: Vec::new(),
            had_args: true,
        }
    }
}

impl Invocation {
    fn words(&self) -> Vec<String> {
        [vec!["wrap".to_owned()], self.flags.words()].concat()
    }
}

impl Server {
    /// `before` is the entry as its config has it now, which may be wrapped.
    pub(super) fn wrap(
        &self,
        mut invocation: Invocation,
        host: &Host,
        before: &Self,
    ) -> (Vec<Edit>, Undo) {
        let Some((url_key, url)) = self.url() else {
            return self.wrap_local(&invocation);
        };
        let flags = &mut invocation.flags;
        flags.remove_local();
        flags.remove(&["--url", "--url-env"]);
        flags.remove(&CREDENTIAL_FLAGS);
        if self.entry["type"] == "sse" && !host.doubts_sse {
            flags.set("--transport", "sse");
        }
        let template = Template::of(url);
        flags.push("--url", &template.text);
        for (name, _) in &template.variables {
            flags.push("--url-env", name);
        }
        let variables = [
            template.variables,
            withheld_network_variables(host, &invocation, before),
        ]
        .concat();
        self.wrap_remote(
            invocation,
            url_key,
            &variables,
            further_variables(host, before),
        )
    }

    /// Gives an entry that is wrapped another program and other flags, and changes nothing else.
    pub(super) fn rewrap(&self, invocation: &Invocation) -> Option<Vec<Edit>> {
        let [command, args] = self.launch_paths();
        Some(vec![
            Edit::new(&command, Change::Set(json!(invocation.binary))),
            Edit::new(&args, Change::Shift(self.end_of_flags()?)),
            Edit::new(&args, Change::Prepend(invocation.words())),
        ])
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

    /// Whether it was edited so that `undo` no longer fits. A variable would become a header.
    pub(super) fn has_outgrown(&self, undo: &Undo) -> bool {
        let is_remote = self.flags().has("--url");
        let Undo::Remote {
            credentials,
            variables,
            ..
        } = undo
        else {
            return is_remote;
        };
        let is_ours = |name: &String| {
            variables.contains(name)
                || credentials
                    .iter()
                    .any(|own| own.ends_with(&format!("={name}")))
        };
        let mut present = self.entry["env"]
            .as_object()
            .into_iter()
            .flat_map(|all| all.keys());
        !is_remote
            || self.flags().values(&CREDENTIAL_FLAGS) != *credentials
            || !present.all(is_ours)
    }

    /// The URL of a remote server that is wrapped, as its entry would have it unwrapped.
    pub(super) fn wrapped_url(&self) -> Option<String> {
        let flags = self.flags();
        let variable = |name: &str| {
            Some((
                name.to_owned(),
                self.entry["env"][name].as_str()?.to_owned(),
            ))
        };
        let template = Template {
            text: flags.value("--url")?.to_owned(),
            variables: flags
                .values(&["--url-env"])
                .into_iter()
                .filter_map(variable)
                .collect(),
        };
        Some(template.filled())
    }

    fn wrap_local(&self, invocation: &Invocation) -> (Vec<Edit>, Undo) {
        let [command, args] = self.launch_paths();
        let words = self.words();
        let had_args = self.at(&args).is_array();
        let prefix = [invocation.words(), vec!["--".to_owned()], words.clone()].concat();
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
            Edit::new(&command, Change::Set(json!(invocation.binary))),
            Edit::new(&args, change),
        ];
        (edits, undo)
    }

    fn wrap_remote(
        &self,
        mut invocation: Invocation,
        url_key: &str,
        variables: &[(String, String)],
        further: Vec<&str>,
    ) -> (Vec<Edit>, Undo) {
        let entry = &self.entry;
        let mut changes = Reversible::default();
        changes.rename(&[], url_key, "command");
        self.write_env(variables, &mut invocation.flags, &mut changes);
        let mut passed = self.pass_hosts_credentials(&mut invocation.flags);
        for name in further {
            if !passed.contains(&name) {
                passed.push(name);
            }
        }
        changes.replace(entry, "type", entry.get("type").map(|_| json!("stdio")));
        changes.replace(entry, "args", Some(json!(invocation.words())));
        changes.replace(
            entry,
            "env_vars",
            (!passed.is_empty()).then(|| json!(passed)),
        );
        changes.replace(entry, "env_http_headers", None);
        changes.replace(entry, "bearer_token_env_var", None);

        let Reversible { mut edits, undo } = changes;
        edits.push(Edit::new(
            &["command"],
            Change::Set(json!(invocation.binary)),
        ));
        let credentials = invocation.flags.values(&CREDENTIAL_FLAGS);
        let undo = Undo::Remote {
            url_key: url_key.to_owned(),
            edits: undo,
            credentials: credentials.into_iter().map(str::to_owned).collect(),
            variables: variables.iter().map(|(name, _)| name.clone()).collect(),
        };
        (edits, undo)
    }

    /// Headers become variables in place, so the host still expands what they refer to.
    fn write_env(
        &self,
        variables: &[(String, String)],
        flags: &mut Flags,
        changes: &mut Reversible,
    ) {
        let mut keys = HEADER_KEYS.into_iter();
        let Some((key, headers)) = keys.find_map(|key| Some((key, self.entry[key].as_object()?)))
        else {
            let env = (!variables.is_empty()).then(|| variables.iter().cloned().collect());
            return changes.replace(&self.entry, "env", env);
        };
        for (number, header) in (1..).zip(headers.keys()) {
            let variable = format!("MCP_RECEIPT_HEADER_{number}");
            flags.push("--header-env", &format!("{header}={variable}"));
            changes.rename(&[key], header, &variable);
        }
        changes.rename(&[], key, "env");
        for (name, value) in variables {
            changes.add(&["env", name], json!(value));
        }
    }

    /// Adds flags for the credentials that are in Codex's own variables, and returns those variables.
    fn pass_hosts_credentials(&self, flags: &mut Flags) -> Vec<&str> {
        let mut passed = Vec::new();
        for (header, variable) in self.entry["env_http_headers"]
            .as_object()
            .into_iter()
            .flatten()
        {
            let variable = variable.as_str().unwrap_or_default();
            flags.push("--header-env-if-set", &format!("{header}={variable}"));
            passed.push(variable);
        }
        if let Some(variable) = self.entry["bearer_token_env_var"].as_str() {
            flags.push("--bearer-env", variable);
            passed.push(variable);
        }
        passed
    }

    fn unwrap_remote(&self, url_key: &str, undo: &[Edit]) -> Vec<Edit> {
        let Some(url) = self.wrapped_url() else {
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
            _ if !words.is_empty() && args[start..].starts_with(words) => {
                (command, start + words.len())
            }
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
}

/// What to list for a host that passes on the variables that an entry names.
fn further_variables<'a>(host: &Host, before: &'a Server) -> Vec<&'a str> {
    let Some(key) = host.key_for_more_variables() else {
        return Vec::new();
    };
    let listed = before.entry[key].as_array().into_iter().flatten();
    let listed = listed.filter_map(|name| name.as_str());
    NETWORK_VARIABLES.into_iter().chain(listed).collect()
}

/// The settings of the host's own HTTP client that it would keep from `wrap`: those that the entry had
/// `before`, and those that are made now. A proxy may have a password, and so is only referred to.
fn withheld_network_variables(
    host: &Host,
    invocation: &Invocation,
    before: &Server,
) -> Vec<(String, String)> {
    let value_of = |name: &str| {
        if let Some(kept) = before.env()[name].as_str() {
            return Some(kept.to_owned());
        }
        let reference = host.variables.reference_to(name)?;
        let value = env::var(name).ok()?;
        match name {
            _ if host.passes(name) => None,
            "NODE_EXTRA_CA_CERTS" if invocation.binary != PROGRAM => Some(value),
            _ => name.to_uppercase().ends_with("_PROXY").then_some(reference),
        }
    };
    let names = NETWORK_VARIABLES.into_iter();
    names
        .filter_map(|name| Some((name.to_owned(), value_of(name)?)))
        .collect()
}
