//! The short way to a session: say what the server is, and start.

use std::{collections::BTreeMap, ffi::OsString, path::PathBuf, sync::Arc};

use mcp_receipt_core::{Hash, Signer, drift::Finding};
use mcp_receipt_identity::identify;

use crate::{
    Approvers, Error, GrantSource, Home, IdentityOptions, Lock, Log, Server, Session,
    SessionOptions, SyncMode,
};

/// What to record, and where. The defaults are those of `mcp-receipt wrap`.
///
/// ```no_run
/// use mcp_receipt_host::Config;
///
/// let session = Config::command(["uvx", "mcp-server-time"]).name("time").grant("time.grant").start()?;
/// let server = session.command()?.spawn()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Config {
    pub(crate) command: Vec<OsString>,
    pub(crate) digest: Option<Hash>,
    endpoint: Option<String>,
    pub(crate) identity: IdentityOptions,
    pub(crate) session: SessionOptions,
    pub(crate) home: Option<PathBuf>,
    signer: Option<Arc<dyn Signer>>,
    pub(crate) log: Option<PathBuf>,
    pub(crate) sync: SyncMode,
    pub(crate) approvers: Option<Approvers>,
}

impl Config {
    /// For the server that this program and these arguments start. Its code is found and hashed.
    pub fn command(words: impl IntoIterator<Item: Into<OsString>>) -> Self {
        Self {
            command: words.into_iter().map(Into::into).collect(),
            ..Self::default()
        }
    }

    /// For a server whose digest the host knows by other means, such as an image's ID.
    /// The log marks it as asserted.
    pub fn asserted(name: impl Into<String>, digest: Hash) -> Self {
        Self {
            digest: Some(digest),
            ..Self::default()
        }
        .name(name)
    }

    /// For a remote server, whose URL stands for its code. The log has that in the clear, so it
    /// must be without credentials or a query.
    pub fn endpoint(name: impl Into<String>, url: impl Into<String>) -> Self {
        Self {
            endpoint: Some(url.into()),
            ..Self::default()
        }
        .name(name)
    }

    /// The name by which the server is followed; by default its package's, project's or file's.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.session.name = Some(name.into());
        self
    }

    /// The folder and the whole environment that the command runs in, instead of this process's.
    pub fn running_in(
        mut self,
        folder: impl Into<PathBuf>,
        environment: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Self {
        let environment = environment
            .into_iter()
            .map(|(name, value)| (name.into(), value.into()));
        self.identity.folder = Some(folder.into());
        self.identity.environment = Some(BTreeMap::from_iter(environment));
        self
    }

    /// Covers this file or folder as well.
    pub fn code(mut self, path: impl Into<PathBuf>) -> Self {
        self.identity.code.push(path.into());
        self
    }

    /// Leaves what matches this glob out of the digest.
    pub fn exclude(mut self, glob: impl Into<String>) -> Self {
        self.identity.exclude.push(glob.into());
        self
    }

    /// Hides and refuses what the grant in this file doesn't allow.
    pub fn grant(mut self, file: impl Into<PathBuf>) -> Self {
        self.session.grant = Some(GrantSource::File(file.into()));
        self
    }

    /// The same, given the grant's own text.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.session.grant = Some(GrantSource::Text(token.into()));
        self
    }

    /// Starts no changed code, and hides and refuses changed tools, until someone approves.
    pub fn block_drift(mut self) -> Self {
        self.session.block = true;
        self
    }

    /// Runs the last accepted release of a package or an image from a copy in the home folder,
    /// while a new one waits for [`Log::update`] and [`Log::approve`]. All else is as under
    /// [`block_drift`](Self::block_drift).
    pub fn hold_drift(mut self) -> Self {
        self.session.hold = true;
        self
    }

    /// Holds exactly what this lock names, and starts nothing else.
    pub fn lock(mut self, lock: Lock) -> Self {
        self.session.lock = Some(lock);
        self
    }

    /// Blocks drift, and counts no approval but those that `approvers` have signed.
    pub fn approvers(mut self, approvers: Approvers) -> Self {
        self.approvers = Some(approvers);
        self.block_drift()
    }

    /// Calls `listener` once for each unapproved change that the session meets, on any thread.
    pub fn on_drift(mut self, listener: impl Fn(&Finding) + Send + Sync + 'static) -> Self {
        self.session.on_drift = Some(Arc::new(listener));
        self
    }

    /// Observes or confines the server that [`Session::command`] starts.
    pub fn sandbox(mut self, sandbox: crate::Sandbox) -> Self {
        self.session.sandbox = Some(sandbox);
        self
    }

    /// Keeps each message in the home folder.
    pub fn keep_payloads(mut self) -> Self {
        self.session.keep_payloads = true;
        self
    }

    /// Whom the host's requests are made for, unless a [`Message`](crate::Message) names another.
    pub fn principal(mut self, principal: impl Into<String>) -> Self {
        self.session.principal = Some(principal.into());
        self
    }

    /// Says in the log that the session sees messages encoded anew, not the bytes on the wire.
    pub fn reencoded(mut self) -> Self {
        self.session.reencoded = true;
        self
    }

    /// The [`Home`] folder; by default [`Home::from_env`].
    pub fn home(mut self, folder: impl Into<PathBuf>) -> Self {
        self.home = Some(folder.into());
        self
    }

    /// As [`Home::signed_by`].
    pub fn signer(mut self, signer: Arc<dyn Signer>) -> Self {
        self.signer = Some(signer);
        self
    }

    /// The log; by default the home's own.
    pub fn log(mut self, file: impl Into<PathBuf>) -> Self {
        self.log = Some(file.into());
        self
    }

    /// Whether a call waits until its receipt is on the disk. By default it does.
    pub fn sync(mut self, mode: SyncMode) -> Self {
        self.sync = mode;
        self
    }

    /// Identifies the server, opens the log and records the session's start. It blocks, for as long
    /// as a launcher takes to install.
    pub fn start(self) -> Result<Session, Error> {
        let server = self.server_apart_from_log()?;
        let home = Home::at_or_from_env(self.home.clone())?;
        let home = self.signer.clone().into_iter().fold(home, Home::signed_by);
        let path = self.log.clone().unwrap_or_else(|| home.default_log());
        let log = match &self.approvers {
            Some(approvers) => home.open_under(approvers, &path, self.sync),
            None => home.open(&path, self.sync),
        };
        self.start_with(server, &log?)
    }

    /// The same in a log that is open already, whose home, signer, mode of syncing and approvers then hold.
    pub fn start_in(self, log: &Log) -> Result<Session, Error> {
        if self.approvers.is_some() {
            return Err(Error::Request(
                "approvers belong to the open log; give them to `Home::open_under` instead"
                    .to_owned(),
            ));
        }
        self.start_with(self.server_apart_from_log()?, log)
    }

    fn start_with(&self, server: Option<Server>, log: &Log) -> Result<Session, Error> {
        let server = match server {
            Some(server) => server,
            None => log
                .identify(&self.command, &self.identity, &self.session)?
                .into(),
        };
        log.session(server, self.session.clone())
    }

    /// None if the log has a say in which code runs. Otherwise a wrong command leaves no new log behind.
    fn server_apart_from_log(&self) -> Result<Option<Server>, Error> {
        if let Some(url) = &self.endpoint {
            check_endpoint(url)?;
            return Ok(Some(Server::Endpoint(url.clone())));
        }
        match (self.digest, self.command.is_empty()) {
            (Some(digest), true) => Ok(Some(Server::Asserted(digest))),
            (None, false) if self.session.block || self.session.holds() => Ok(None),
            (None, false) => Ok(Some(identify(&self.command, &self.identity)?.into())),
            _ => Err(Error::Request(
                "give either the server's command or its digest".to_owned(),
            )),
        }
    }
}

fn check_endpoint(url: &str) -> Result<(), Error> {
    let is_plain = url.split_once("://").is_some_and(|(scheme, rest)| {
        let host = rest.split('/').next().unwrap_or_default();
        matches!(scheme, "http" | "https")
            && !(host.is_empty() || host.contains('@') || rest.contains(['?', '#']))
    });
    // The message doesn't quote it, since it may hold a secret.
    let why =
        "an endpoint must be like https://HOST/PATH; leave out credentials, a query and a fragment";
    is_plain.then_some(()).ok_or(Error::Request(why.to_owned()))
}
