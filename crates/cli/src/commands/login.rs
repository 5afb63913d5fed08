use std::path::{Path, PathBuf};

use clap::Args;
use mcp_receipt_host::Home;
use serde_json::json;

use super::home_and_log;
use crate::{
    configs,
    net::{self, LoginSettings, UrlTemplate},
    output::{self, Failure},
};

/// Log in to a remote server with OAuth, for `wrap --url`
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
    /// Replace each {VAR} in the URL with this environment variable's value; may be repeated
    #[arg(long, value_name = "VAR", requires = "url")]
    url_env: Vec<String>,
    /// The log to look in [default: log.cbor in the home folder]
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Ask for this scope; may be repeated [default: those that the server names]
    #[arg(long = "scope", value_name = "SCOPE")]
    scopes: Vec<String>,
    /// Use this registered client, or the one whose metadata document is at this URL [default: the last one given, or a new one]
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// Take that client's secret from this environment variable
    #[arg(long, value_name = "VAR", requires = "client_id")]
    client_secret_env: Option<String>,
    /// Take the redirect on http://127.0.0.1:PORT/callback [default: a free port]
    #[arg(long)]
    port: Option<u16>,
    /// Only print the page to open
    #[arg(long)]
    no_browser: bool,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Failure> {
    let (home, log) = home_and_log(arguments.log.as_deref())?;
    let name = &arguments.name;
    let url = arguments
        .url
        .clone()
        .or_else(|| configured_url(&home, name))
        .or_else(|| logged_url(&home, &log, name));
    let Some(url) = url else {
        return Err(Failure::Usage(format!(
            "no config or log here has the whole URL of a remote server named `{name}`; give its --url"
        )));
    };
    let url = UrlTemplate {
        text: url,
        variables: arguments.url_env.clone(),
    };
    let secret_variable = arguments.client_secret_env.as_deref();
    let settings = LoginSettings {
        scopes: arguments.scopes.clone(),
        client_id: arguments.client_id.clone(),
        client_secret: secret_variable.map(net::value_of).transpose()?,
        port: arguments.port,
        opens_browser: !arguments.no_browser,
    };
    let endpoint = net::login(&url, home, &settings)?;
    let line = format!("Logged in to {endpoint}. Running sessions use that from their next call.");
    output::print_either(
        arguments.json,
        &json!({"name": name, "endpoint": endpoint}),
        &output::lines(&[line]),
    )
}

fn configured_url(home: &Home, name: &str) -> Option<String> {
    // A config's URL may hold a variable that only its host can expand.
    configs::url_of(home, name).filter(|url| !url.contains('$'))
}

fn logged_url(home: &Home, log: &Path, name: &str) -> Option<String> {
    let report = home.verify(log, &Default::default(), |_| {}).ok()?;
    if !report.trusted {
        return None;
    }
    let server = report.servers.servers().get(name)?;
    let manifest = report.servers.manifest(&server.current)?;
    let url = manifest.main.strip_prefix("endpoint:")?;
    // The log has a `*` in place of a key.
    (!url.contains('*')).then(|| url.to_owned())
}
