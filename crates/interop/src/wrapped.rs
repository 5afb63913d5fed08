//! Turns a server's command or URL into the arguments of `mcp-receipt wrap`.

use std::{
    collections::BTreeMap,
    path::{self, Path, PathBuf},
};

use mcp_receipt_host::Error;
use serde::Deserialize;
use serde_json::json;

use crate::parse::{home_at, parse, wrong};

/// A process's arguments are public, so the values of headers go by these variables.
const HEADER_VARIABLE: &str = "MCP_RECEIPT_HEADER_";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    command: Vec<String>,
    url: Option<String>,
    headers: BTreeMap<String, String>,
    env: BTreeMap<String, String>,
    name: Option<String>,
    home: Option<PathBuf>,
    log: Option<PathBuf>,
    grant: Option<PathBuf>,
    lock: Option<PathBuf>,
    approvers: Option<Vec<PathBuf>>,
    #[serde(alias = "blockDrift")]
    block_drift: bool,
    #[serde(alias = "holdDrift")]
    hold_drift: bool,
    #[serde(alias = "keepPayloads")]
    keep_payloads: bool,
    unsynced: bool,
    flags: Vec<String>,
}

/// `args` and `env`, as a JSON object.
pub fn wrapped(options: &str) -> Result<String, Error> {
    let mut options: Options = parse(options)?;
    let mut args = vec!["wrap".to_owned()];
    args.extend(options.file_flags()?);
    args.extend(options.other_flags());
    args.extend(options.take_server()?);
    Ok(json!({"args": args, "env": options.env}).to_string())
}

impl Options {
    /// A framework may start the server in another folder, and without the variables that say where the home is.
    fn file_flags(&self) -> Result<Vec<String>, Error> {
        if self.approvers.as_ref().is_some_and(Vec::is_empty) {
            return Err(wrong(
                "`approvers` is empty; leave it out to run without it",
            ));
        }
        let home = home_at(self.home.clone())?;
        let mut files = vec![("--home", home.folder())];
        let single = [
            ("--log", &self.log),
            ("--grant", &self.grant),
            ("--lock", &self.lock),
        ];
        files.extend(
            single
                .iter()
                .filter_map(|(flag, file)| Some((*flag, file.as_deref()?))),
        );
        let approvers = self.approvers.iter().flatten();
        files.extend(approvers.map(|file| ("--approver", file.as_path())));

        let mut flags = Vec::new();
        for (flag, file) in files {
            flags.extend([flag.to_owned(), absolute(file)?]);
        }
        Ok(flags)
    }

    fn other_flags(&self) -> Vec<String> {
        let mut flags = Vec::new();
        if let Some(name) = &self.name {
            flags.extend(["--name", name]);
        }
        if self.hold_drift {
            flags.extend(["--on-drift", "hold"]);
        } else if self.block_drift {
            flags.extend(["--on-drift", "block"]);
        }
        if self.keep_payloads {
            flags.push("--keep-payloads");
        }
        if self.unsynced {
            flags.extend(["--sync", "never"]);
        }
        flags.extend(self.flags.iter().map(String::as_str));
        flags.into_iter().map(str::to_owned).collect()
    }

    /// The last arguments. It moves the values of headers into `env`.
    fn take_server(&mut self) -> Result<Vec<String>, Error> {
        match (&self.url, self.command.is_empty()) {
            (None, false) if self.headers.is_empty() => {
                Ok([&["--".to_owned()], &self.command[..]].concat())
            }
            (None, false) => Err(wrong("`headers` are for a server with a URL")),
            (Some(url), true) if url.contains("://") => {
                let mut words = vec!["--url".to_owned(), url.clone()];
                for (number, (header, value)) in self.headers.iter().enumerate() {
                    let variable = format!("{HEADER_VARIABLE}{number}");
                    words.extend(["--header-env".to_owned(), format!("{header}={variable}")]);
                    self.env.insert(variable, value.clone());
                }
                Ok(words)
            }
            _ => Err(wrong(
                "give the server's URL, or its command as a list of words",
            )),
        }
    }
}

fn absolute(file: &Path) -> Result<String, Error> {
    let whole = path::absolute(file).ok();
    let text = whole.and_then(|whole| whole.into_os_string().into_string().ok());
    text.ok_or_else(|| {
        wrong(&format!(
            "the path `{}` can't go on a command line",
            file.display()
        ))
    })
}
