use std::{
    io::{self, IsTerminal},
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    process::ExitStatus,
    sync::Arc,
    time::{Duration, Instant},
};

use clap::{Args, ValueEnum};
use mcp_receipt_core::drift::{Class, Finding};
use mcp_receipt_host::{
    Action, Error, GrantSource, Home, IdentityError, Log, Sandbox, Session, SessionOptions, Side,
    SyncMode,
};
use mcp_receipt_verify::{finding, time};

use super::digest::ServerCommand;
use crate::{
    configs, net,
    notify::Notifier,
    output::{Failure, warn},
    submitter::Submitter,
};

/// As `env` and `timeout` have them, apart from the codes that servers use.
const OWN_FAILURE: u8 = 125;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// A launcher may take long to fail, so messages that were waiting for that get no further try.
const LAUNCHER_REST: Duration = Duration::from_secs(1);

/// Run or reach an MCP server, and record a receipt for every call
#[derive(Args)]
#[command(
    mut_arg("command", |command| command.required(false).required_unless_present("url")),
    after_help = "\
Examples:
  mcp-receipt wrap -- uvx mcp-server-time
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
    pub(crate) remote: RemoteFlags,
}

/// The flags that `serve` has too.
#[derive(Args)]
pub(crate) struct Common {
    /// The name by which the server is followed [default: its package's, project's, file's or host's name]
    #[arg(long, allow_hyphen_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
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
    /// What to do about a change that nobody approved
    #[arg(long, value_name = "ACTION", default_value = "record")]
    on_drift: OnDrift,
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
    /// Whether a call waits until its receipt is on the disk
    #[arg(long, value_name = "WHEN", default_value = "always")]
    sync: SyncChoice,
}

#[derive(Args)]
pub(crate) struct RemoteFlags {
    /// Reach the server at this Streamable HTTP URL, instead of running a command
    #[arg(long, conflicts_with_all = ["command", "code", "exclude"])]
    url: Option<String>,
    /// Send this header, with the value of this environment variable; may be repeated
    #[arg(long, value_name = "HEADER=VAR", value_parser = parse_header, conflicts_with = "command")]
    pub(crate) header_env: Vec<(String, String)>,
    /// Send the bearer token in this environment variable
    #[arg(long, value_name = "VAR", conflicts_with = "command")]
    pub(crate) bearer_env: Option<String>,
    /// Face hosts on HTTP instead of stdio: at this loopback port, or at IP:PORT
    #[arg(long, value_name = "ADDR", value_parser = parse_address, conflicts_with = "command")]
    pub(crate) listen: Option<SocketAddr>,
    /// Accept this name in a request's Host and Origin, besides loopback; may be repeated
    #[arg(long, value_name = "NAME", requires = "listen")]
    pub(crate) allow_host: Vec<String>,
    /// Give up on a call after the server has been silent this long [default: 10m]
    #[arg(long, value_name = "SPAN", value_parser = time::parse_duration, conflicts_with = "command")]
    pub(crate) timeout: Option<Duration>,
}

/// All that sessions are started from.
pub(crate) struct Opened {
    pub(crate) home: Home,
    pub(crate) log: Log,
    pub(crate) options: SessionOptions,
    _submitter: Submitter,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum OnDrift {
    /// Warn, and go on
    Record,
    /// Start no changed code, and hide and refuse changed tools
    Block,
}

#[derive(Clone, Copy, ValueEnum)]
enum SyncChoice {
    /// Receipts survive a power cut
    Always,
    /// Faster; receipts survive a killed process, but perhaps not a power cut
    Never,
}

pub(crate) fn run(arguments: &Arguments) -> u8 {
    stand_between(
        &arguments.common,
        arguments.remote.listen.is_none(),
        |notifier| serve(arguments, notifier),
    )
}

/// The outer error is from before there was a session, and the status is a local server's.
type Ended = Result<Result<Option<ExitStatus>, Failure>, Failure>;

/// Returns the exit code. While there is no session, a host on stdio is told why.
pub(super) fn stand_between(
    common: &Common,
    is_on_stdio: bool,
    serve: impl Fn(Arc<Notifier>) -> Ended,
) -> u8 {
    let mut told = String::new();
    loop {
        let notifier = Arc::new(Notifier::new(common.recording.notify.clone()));
        let ended = serve(Arc::clone(&notifier));
        notifier.finish();
        let failure = match ended {
            Ok(Ok(Some(status))) => mcp_receipt_proxy::exit_as(status),
            Ok(Ok(None)) => return 0,
            Ok(Err(failure)) => {
                warn(&failure);
                return OWN_FAILURE;
            }
            Err(failure) => failure,
        };
        let is_retry = !told.is_empty();
        if std::mem::replace(&mut told, failure.to_string()) != told {
            warn(&format!("the server was not started: {failure}"));
        }
        match failure {
            // The host sees what it would see without us: a command that doesn't start.
            Failure::Host(Error::Identity(IdentityError::NotFound(_))) => return NOT_FOUND,
            Failure::Host(Error::Identity(IdentityError::NotExecutable(_))) => {
                return NOT_EXECUTABLE;
            }
            // Someone at a terminal has read the reason already.
            _ if !is_on_stdio || io::stdin().is_terminal() => return OWN_FAILURE,
            _ if !await_next_try(&failure, is_retry) => return OWN_FAILURE,
            _ => {}
        }
    }
}

/// Refuses the host's messages until one is worth another start. False once the host has left.
///
/// A disk may have been freed or a log recovered meanwhile, so each message gets a try of its own.
fn await_next_try(failure: &Failure, is_retry: bool) -> bool {
    let reason = format!("{failure} (once that is mended, try again or restart the server)");
    let refuse = || mcp_receipt_proxy::refuse_one(&reason);
    let failed = Instant::now();
    if is_retry {
        refuse();
    }
    while mcp_receipt_proxy::wait_for_host() {
        let is_launchers = matches!(failure, Failure::Host(Error::Identity(_)));
        if !is_launchers || failed.elapsed() > LAUNCHER_REST {
            return true;
        }
        refuse();
    }
    false
}

fn serve(arguments: &Arguments, notifier: Arc<Notifier>) -> Ended {
    if let Some(url) = &arguments.remote.url {
        return Ok(net::wrap(url, arguments, &open(&arguments.common, notifier)?)?.map(|()| None));
    }
    let server = arguments.server.identify().map_err(Error::from)?;
    let opened = open(&arguments.common, notifier)?;
    if let Some(reason) = server.partial().first().filter(|_| opened.options.block) {
        let extent = if server.coverage().is_empty() {
            "none"
        } else {
            "only part"
        };
        warn(&format!(
            "{extent} of the server's code is covered, so changes to the rest can't be blocked: {reason}; see --code"
        ));
    }
    let session = opened.log.session(server, opened.options.clone())?;
    Ok(refuse_if_blocked(&session).and_then(|()| Ok(Some(mcp_receipt_proxy::run(session)?))))
}

pub(crate) fn open(
    Common {
        name,
        home,
        recording,
    }: &Common,
    notifier: Arc<Notifier>,
) -> Result<Opened, Error> {
    let home = home
        .as_ref()
        .map_or_else(Home::from_env, |folder| Ok(Home::at(folder)))?;
    let mode = match recording.sync {
        SyncChoice::Always => SyncMode::Always,
        SyncChoice::Never => SyncMode::Never,
    };
    let log = home.open(
        &recording.log.clone().unwrap_or_else(|| home.default_log()),
        mode,
    )?;
    let path = log.path().map(Path::to_owned).unwrap_or_default();
    let (advisor, block) = (log.clone(), recording.on_drift == OnDrift::Block);
    let submitter = Submitter::start(home.clone(), path.clone());
    let mut options = SessionOptions::default();
    (options.name, options.block, options.keep_payloads) =
        (name.clone(), block, recording.keep_payloads);
    options.grant = recording.grant.clone().map(GrantSource::File);
    options.sandbox = recording
        .confine
        .then_some(Sandbox::Confine)
        .or(recording.observe.then_some(Sandbox::Observe));
    options.on_drift = Some(Arc::new(move |drift: &Finding| {
        let block = block && drift.class != Class::Behaviour;
        let (review, approve) = (
            mcp_receipt_text::review_command(advisor.unless_default()),
            mcp_receipt_text::approve_command(
                &drift.server,
                advisor.unless_default(),
                Some(drift.through),
            ),
        );
        let summary = format!(
            "{}: {}{}",
            finding::change(drift),
            finding::gist(drift),
            if block { "; blocked" } else { "" }
        );
        warn(&format!(
            "{summary}. Review it with `{review}`, and accept it with `{approve}`"
        ));
        notifier.send(drift, &summary, &path, block);
    }));
    Ok(Opened {
        home,
        log,
        options,
        _submitter: submitter,
    })
}

/// If the server must not start, answers the host with receipted refusals until it leaves, and fails.
pub(crate) fn refuse_if_blocked(session: &Session) -> Result<(), Failure> {
    let Some(obstacle) = session.obstacle() else {
        return Ok(());
    };
    warn(&format!("the server was not started: {obstacle}"));
    answer_without_server(|message| session.record(Side::Host, message));
    session.close("the server was blocked")?;
    Err(Failure::Usage("every request was refused".to_owned()))
}

impl Recording {
    /// These flags as they go into a host's config.
    pub(super) fn words(&self) -> Result<Vec<String>, Failure> {
        let grant = self.grant.as_deref().map(super::grant::load).transpose()?;
        if grant.is_some_and(|grant| !self.confine && !grant.policy().sandboxed().is_empty()) {
            return Err(Failure::Usage(
                "nothing was written, since only a sandbox can enforce that grant; add --confine"
                    .to_owned(),
            ));
        }
        let path = |path: &Option<PathBuf>| path.as_deref().map(configs::absolute).transpose();
        let valued = [
            ("--log", path(&self.log)?),
            ("--grant", path(&self.grant)?),
            ("--notify", self.notify.clone()),
            (
                "--on-drift",
                (self.on_drift == OnDrift::Block).then(|| "block".to_owned()),
            ),
            (
                "--sync",
                matches!(self.sync, SyncChoice::Never).then(|| "never".to_owned()),
            ),
        ];
        let words = valued
            .into_iter()
            .filter_map(|(flag, value)| Some([flag.to_owned(), value?]));
        let switches = [
            ("--keep-payloads", self.keep_payloads),
            ("--observe", self.observe),
            ("--confine", self.confine),
        ];
        let switches = switches
            .into_iter()
            .filter(|(_, is_on)| *is_on)
            .map(|(flag, _)| flag.to_owned());
        Ok(words.flatten().chain(switches).collect())
    }
}

fn parse_header(text: &str) -> Result<(String, String), &'static str> {
    let (header, variable) = text
        .split_once('=')
        .ok_or("write HEADER=VAR, with the name of a variable")?;
    Ok((header.trim().to_owned(), variable.trim().to_owned()))
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text
        .trim_start_matches("localhost")
        .trim_start_matches(':')
        .parse();
    let address = port
        .map(|port: u16| (Ipv4Addr::LOCALHOST, port).into())
        .or_else(|_| text.parse());
    address.map_err(|_| "give a port, or IP:PORT")
}

/// Someone at a terminal has read the reason already.
fn answer_without_server(decide: impl Fn(&[u8]) -> Action) {
    if !io::stdin().is_terminal() {
        mcp_receipt_proxy::answer_without_server(decide);
    }
}
