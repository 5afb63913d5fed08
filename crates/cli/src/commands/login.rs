use std::path::PathBuf;

use clap::Args;

use super::home_and_log;
use crate::{
    net,
    output::{self, Failure},
};

/// Log in to a remote server with OAuth; `wrap --url` then uses the tokens, and refreshes them
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt login tracker
  mcp-receipt login tracker --url https://mcp.example.com/mcp --scope read --no-browser")]
pub(crate) struct Arguments {
    /// The server's name
    name: String,
    /// Its URL [default: the one in a host's config, or else in the log]
    #[arg(long)]
    url: Option<String>,
    /// The log to look in [default: log.cbor in the home folder]
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Ask for this scope; may be repeated [default: those that the server names]
    #[arg(long = "scope", value_name = "SCOPE")]
    pub(crate) scopes: Vec<String>,
    /// Use this registered public client, for a server that registers none by itself
    #[arg(long, value_name = "ID")]
    pub(crate) client_id: Option<String>,
    /// Take the redirect on http://127.0.0.1:PORT/callback [default: a free port]
    #[arg(long)]
    pub(crate) port: Option<u16>,
    /// Only print the page to open
    #[arg(long)]
    pub(crate) no_browser: bool,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Failure> {
    let (home, log) = home_and_log(arguments.log.as_deref())?;
    let logged = || {
        let servers = home
            .verify(&log, &Default::default(), |_| {})
            .ok()
            .filter(|report| report.trusted)?
            .servers;
        let manifest = servers.manifest(&servers.servers().get(&arguments.name)?.current)?;
        manifest.main.strip_prefix("endpoint:").map(str::to_owned)
    };
    // A config's URL may hold a variable that only its host can expand.
    let configured =
        || crate::configs::url_of(&home, &arguments.name).filter(|url| !url.contains('$'));
    let url = arguments
        .url
        .clone()
        .or_else(configured)
        .or_else(logged)
        .ok_or_else(|| {
            Failure::Usage(format!(
                "no config or log here has a remote server named `{}`; give its --url",
                arguments.name
            ))
        })?;
    let endpoint = net::login(&url, home, arguments)?;
    let line = format!("Logged in to {endpoint}. Running sessions use that from their next call.");
    output::print_either(
        arguments.json,
        &serde_json::json!({"name": arguments.name, "endpoint": endpoint}),
        &output::lines(&[line]),
    )
}
