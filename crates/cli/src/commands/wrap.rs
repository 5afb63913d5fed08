use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use clap::{Args, ValueEnum, builder::NonEmptyStringValueParser};
use mcp_receipt_host::{Sandbox, SyncMode};
use mcp_receipt_verify::time;

use super::{digest::ServerCommand, grant, trust::ApproverFiles};
use crate::{
    configs,
    output::Failure,
    running::{
        HostTransport, SessionSettings, local,
        remote::{self, RemoteServer},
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

/// The flags that `serve` has too.
#[derive(Args)]
pub(super) struct Common {
    /// The name by which the server is followed [default: its package's, project's, file's or host's name]
    #[arg(long, allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// The home folder [default: $MCP_RECEIPT_HOME, or else in the platform's data folder]
    #[arg(long, value_name = "DIR")]
    home: Option<PathBuf>,
    #[command(flatten)]
    recording: Recording,
}

/// The flags that `install` passes on.
#[derive(Args)]
pub(super) struct Recording {
    /// The log to append to [default: log.cbor in the home folder]
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Hide and refuse what this grant doesn't allow
    #[arg(long, value_name = "FILE")]
    grant: Option<PathBuf>,
    /// What to do about a change that nobody approved [default: record; with --approver, block]
    #[arg(long, value_name = "ACTION")]
    on_drift: Option<OnDrift>,
    /// Hold exactly what this team's lock names, and start nothing else
    #[arg(long, value_name = "FILE")]
    pub(super) lock: Option<PathBuf>,
    #[command(flatten)]
    approvers: ApproverFiles,
    /// Run this shell command for each such change, with the finding as JSON on its stdin
    #[arg(long, value_name = "COMMAND")]
    notify: Option<String>,
    /// Keep each message in the home folder, to show, disclose or erase later
    #[arg(long)]
    keep_payloads: bool,
    /// Record the folders, programs and hosts that the server goes for (Linux)
    #[arg(long)]
    observe: bool,
    /// Observe, and give it nothing but its own code, its runtime and what the grant names (Linux)
    #[arg(long)]
    confine: bool,
    /// Spare daemons that the server detaches; not in a sandbox, which ends with the session
    #[arg(long, conflicts_with_all = ["observe", "confine"])]
    keep_detached: bool,
    /// Whether a call waits until its receipt is on the disk
    #[arg(long, value_name = "WHEN", default_value = "always")]
    sync: SyncChoice,
}

#[derive(Args)]
struct RemoteFlags {
    /// Reach the server at this Streamable HTTP URL, instead of running a command
    #[arg(long, conflicts_with_all = ["command", "code", "exclude", "keep_detached"])]
    url: Option<String>,
    /// Send this header, with the value of this environment variable; may be repeated
    #[arg(long, value_name = "HEADER=VAR", value_parser = parse_header, conflicts_with = "command")]
    header_env: Vec<(String, String)>,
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

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum OnDrift {
    /// Warn, and go on
    Record,
    /// Start no changed code, and hide and refuse changed tools
    Block,
    /// Keep running the approved copy of a package or an image, and block all else
    Hold,
}

#[derive(Clone, Copy, ValueEnum)]
enum SyncChoice {
    /// Receipts survive a power cut
    Always,
    /// Faster; receipts survive a killed process, but perhaps not a power cut
    Never,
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

impl Common {
    pub(super) fn settings(&self) -> SessionSettings {
        let recording = &self.recording;
        SessionSettings {
            name: self.name.clone(),
            home: self.home.clone(),
            log: recording.log.clone(),
            grant: recording.grant.clone(),
            block: recording.on_drift() != OnDrift::Record,
            hold: recording.on_drift() == OnDrift::Hold,
            lock: recording.lock.clone(),
            approvers: recording.approvers.files.clone(),
            notify: recording.notify.clone(),
            keep_payloads: recording.keep_payloads,
            keep_detached: recording.keep_detached,
            sandbox: recording.sandbox(),
            sync: match recording.sync {
                SyncChoice::Always => SyncMode::Always,
                SyncChoice::Never => SyncMode::Never,
            },
        }
    }
}

impl RemoteFlags {
    /// None without `--url`.
    fn server(&self) -> Option<RemoteServer> {
        Some(RemoteServer {
            url: self.url.clone()?,
            header_variables: self.header_env.clone(),
            bearer_variable: self.bearer_env.clone(),
            listen: self.listen,
            allowed_hosts: self.allow_host.clone(),
            timeout: self.timeout,
        })
    }
}

impl Recording {
    fn on_drift(&self) -> OnDrift {
        match self.on_drift {
            _ if self.lock.is_some() => OnDrift::Hold,
            Some(action) => action,
            None if self.approvers.files.is_empty() => OnDrift::Record,
            None => OnDrift::Block,
        }
    }

    fn sandbox(&self) -> Option<Sandbox> {
        if self.confine {
            Some(Sandbox::Confine)
        } else if self.observe {
            Some(Sandbox::Observe)
        } else {
            None
        }
    }

    /// These flags as they go into a host's config.
    pub(super) fn words(&self) -> Result<Vec<String>, Failure> {
        self.check_grant_is_enforceable()?;
        let mut words = Vec::new();
        if let Some(log) = &self.log {
            words.extend(["--log".to_owned(), configs::absolute(log)?]);
        }
        if let Some(grant) = &self.grant {
            words.extend(["--grant".to_owned(), configs::absolute(grant)?]);
        }
        if let Some(command) = &self.notify {
            words.extend(["--notify".to_owned(), command.clone()]);
        }
        if let Some(lock) = &self.lock {
            words.extend(["--lock".to_owned(), configs::absolute(lock)?]);
        }
        self.approvers.read()?;
        for file in &self.approvers.files {
            words.extend(["--approver".to_owned(), configs::absolute(file)?]);
        }
        let action = match self.on_drift {
            Some(OnDrift::Record) if !self.approvers.files.is_empty() => Some("record"),
            Some(OnDrift::Record) | None => None,
            Some(OnDrift::Block) => Some("block"),
            Some(OnDrift::Hold) => Some("hold"),
        };
        words.extend(
            action
                .into_iter()
                .flat_map(|own| ["--on-drift", own].map(str::to_owned)),
        );
        if matches!(self.sync, SyncChoice::Never) {
            words.extend(["--sync", "never"].map(str::to_owned));
        }
        if self.keep_payloads {
            words.push("--keep-payloads".to_owned());
        }
        if self.keep_detached {
            words.push("--keep-detached".to_owned());
        }
        if self.observe {
            words.push("--observe".to_owned());
        }
        if self.confine {
            words.push("--confine".to_owned());
        }
        Ok(words)
    }

    fn check_grant_is_enforceable(&self) -> Result<(), Failure> {
        let Some(path) = &self.grant else {
            return Ok(());
        };
        let grant = grant::load(path)?;
        if !self.confine && !grant.policy().sandboxed().is_empty() {
            return Err(Failure::Usage(
                "nothing was written, since only a sandbox can enforce that grant; add --confine"
                    .to_owned(),
            ));
        }
        Ok(())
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
