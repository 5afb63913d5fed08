use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use clap::Args;
use mcp_receipt_verify::time;

use super::{digest::ServerCommand, recording::Common};
use crate::{
    net::UrlTemplate,
    running::{
        HostTransport, local,
        remote::{self, RemoteServer, Transport},
        stand_between,
    },
};

/// Run or reach an MCP server, and record a receipt for every call
#[derive(Args)]
#[command(
    mut_arg("command", |command| command.required(false).required_unless_present("url")),
    after_help = "\
Examples:
  mcp-receipt wrap -- uvx mcp-server-time
  mcp-receipt wrap --on-drift hold -- npx -y some-server@latest
  mcp-receipt wrap --name mail --lock mcp.lock --approver allowed_signers -- npx -y some-server
  mcp-receipt wrap --name db --log ./db.cbor --on-drift block -- node server.js --read-only
  mcp-receipt wrap --name docs --grant docs.grant -- npx -y some-server
  mcp-receipt wrap --notify 'cat >> ~/drift.jsonl' -- npx -y some-server@latest
  mcp-receipt wrap --name tracker --url https://mcp.example.com/mcp --header-env X-Api-Key=TRACKER_KEY
  mcp-receipt wrap --url https://mcp.example.com/mcp --listen 8808

It exits as the server does; with 125 if it fails itself or blocks the server, 126 if the program
can't be started, and 127 if there is no such program."
)]
pub(crate) struct Arguments {
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    server: ServerCommand,
    #[command(flatten, next_help_heading = "A remote server")]
    remote: RemoteFlags,
}

#[derive(Args)]
struct RemoteFlags {
    /// Reach the server at this URL, instead of running a command
    #[arg(long, conflicts_with_all = ["command", "code", "exclude", "keep_detached"])]
    url: Option<String>,
    /// Replace each {VAR} in the URL with this environment variable's value; may be repeated
    #[arg(long, value_name = "VAR", conflicts_with = "command")]
    url_env: Vec<String>,
    /// Use only this transport [default: whichever the server speaks]
    #[arg(long, conflicts_with = "command")]
    transport: Option<Transport>,
    /// Send this header, with the value of this environment variable; may be repeated
    #[arg(long, value_name = "HEADER=VAR", value_parser = parse_header, conflicts_with = "command")]
    header_env: Vec<(String, String)>,
    /// The same, but leave the header out if the variable is unset or blank
    #[arg(long, value_name = "HEADER=VAR", value_parser = parse_header, conflicts_with = "command")]
    header_env_if_set: Vec<(String, String)>,
    /// Send the bearer token in this environment variable
    #[arg(long, value_name = "VAR", conflicts_with = "command")]
    bearer_env: Option<String>,
    /// Face hosts on HTTP instead of stdio: at this loopback port, or at IP:PORT
    #[arg(long, value_name = "ADDR", value_parser = parse_address, conflicts_with = "command")]
    listen: Option<SocketAddr>,
    /// Accept this name in a request's Host and Origin, besides loopback; may be repeated
    #[arg(long, value_name = "NAME", requires = "listen")]
    allow_host: Vec<String>,
    /// Give up on a call after the server has been silent this long [default: 10m]
    #[arg(long, value_name = "SPAN", value_parser = time::parse_duration, conflicts_with = "command")]
    timeout: Option<Duration>,
}

pub(crate) fn run(arguments: &Arguments) -> u8 {
    let settings = arguments.common.settings();
    let transport = match arguments.remote.listen {
        Some(_) => HostTransport::Http,
        None => HostTransport::Stdio,
    };
    stand_between(&settings, transport, |notifier| {
        match arguments.remote.server() {
            Some(server) => remote::serve(&server, &settings, notifier),
            None => local::serve(&arguments.server.local_server(), &settings, notifier),
        }
    })
}

impl RemoteFlags {
    /// None without `--url`.
    fn server(&self) -> Option<RemoteServer> {
        Some(RemoteServer {
            url: UrlTemplate {
                text: self.url.clone()?,
                variables: self.url_env.clone(),
            },
            transport: self.transport,
            header_variables: self.header_env.clone(),
            optional_header_variables: self.header_env_if_set.clone(),
            bearer_variable: self.bearer_env.clone(),
            listen: self.listen,
            allowed_hosts: self.allow_host.clone(),
            timeout: self.timeout,
        })
    }
}

fn parse_header(text: &str) -> Result<(String, String), &'static str> {
    let (header, variable) = text
        .split_once('=')
        .ok_or("write HEADER=VAR, with the name of a variable")?;
    Ok((header.trim().to_owned(), variable.trim().to_owned()))
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.trim_start_matches("localhost").trim_start_matches(':');
    if let Ok(port) = port.parse::<u16>() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    text.parse().map_err(|_| "give a port, or IP:PORT")
}
