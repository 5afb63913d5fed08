//! OAuth, through the official SDK's client. Tokens are kept by URL, so that a name which comes to
//! mean another endpoint takes none along.

use std::{
    convert::Infallible,
    fs::{self, File},
    io,
    net::Ipv4Addr,
    path::PathBuf,
    time::Duration,
};

use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rmcp::transport::{
    AuthError, AuthorizationManager, AuthorizationRequest, AuthorizationSession,
    CredentialRefreshGuard, CredentialStore, StoredCredentials,
};
use tokio::{
    net::TcpListener,
    sync::{Mutex, mpsc},
    time::timeout,
};

use super::{Remote, blocking, failure::Failure};
use crate::Error;

const CALLBACK: &str = "/callback";
const LOGIN_LIMIT: Duration = Duration::from_secs(300);
const TOKEN_LIMIT: Duration = Duration::from_secs(60);

/// What a login needs beyond what the server publishes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoginOptions {
    /// The scopes to ask for; by default those that the server names.
    pub scopes: Vec<String>,
    /// A public client that was registered beforehand; by default one is registered now.
    pub client_id: Option<String>,
    /// The loopback port of the redirect; by default a free one.
    pub port: u16,
}

/// The tokens of one endpoint, if it has any.
pub(super) struct Login {
    endpoint: String,
    file: TokenFile,
    manager: Mutex<Option<AuthorizationManager>>,
}

#[derive(Clone)]
struct TokenFile {
    home: mcp_receipt_host::Home,
    endpoint: String,
}

pub(super) async fn login(
    remote: &Remote,
    options: LoginOptions,
    visit: impl FnOnce(&str),
) -> Result<(), Error> {
    let failed =
        |error: AuthError| Error::Remote(format!("can't log in to {}: {error}", remote.endpoint()));
    let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, options.port)).await;
    let socket = socket.map_err(|error| {
        Error::Remote(format!(
            "can't listen for the browser: {error}; try another --port"
        ))
    })?;
    let origin = format!("http://{}", socket.local_addr()?);
    let no_oauth = |error: AuthError| {
        let other_way = "if it takes a key, give `wrap` --bearer-env or --header-env";
        Error::Remote(format!("{}; {other_way}", failed(error)))
    };
    let mut manager = Login::new(remote).manager().await.map_err(failed)?;
    manager.set_metadata(manager.resolve_metadata().await.map_err(no_oauth)?.metadata);
    let mut request = AuthorizationRequest::new(format!("{origin}{CALLBACK}"))
        .with_client_name("mcp-receipt")
        .with_scopes(options.scopes);
    request.client_id = options.client_id;
    let session = AuthorizationSession::new(manager, request)
        .await
        .map_err(|(_, error)| no_oauth(error))?;
    visit(super::parse_url(session.get_authorization_url())?.as_str());

    let returned = timeout(LOGIN_LIMIT, callback(socket)).await;
    let target = returned.map_err(|_| {
        Error::Remote("the browser didn't come back within 5 minutes; log in again".to_owned())
    })??;
    session
        .handle_callback_url(&format!("{origin}{target}"))
        .await
        .map(drop)
        .map_err(failed)
}

/// The path and query with which the browser comes back.
async fn callback(socket: TcpListener) -> io::Result<String> {
    let (found, mut targets) = mpsc::unbounded_channel();
    loop {
        let stream = tokio::select! {
            Some(target) = targets.recv() => return Ok(target),
            accepted = socket.accept() => accepted?.0,
        };
        let found = found.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            if request.uri().path() == CALLBACK {
                drop(found.send(request.uri().to_string()));
            }
            async {
                Ok::<_, Infallible>(Response::new(
                    "You can close this page, and go back to mcp-receipt.\n".to_owned(),
                ))
            }
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

impl Login {
    pub(super) fn new(remote: &Remote) -> Self {
        Self {
            endpoint: remote.endpoint(),
            file: TokenFile {
                home: remote.home.clone(),
                endpoint: remote.endpoint(),
            },
            manager: Mutex::default(),
        }
    }

    /// A fresh token other than the one that was `rejected`; none if a login is needed.
    pub(super) async fn token(&self, rejected: Option<&str>) -> Result<Option<String>, Failure> {
        if !self.file.path().exists() {
            return Ok(None);
        }
        let mut manager = self.manager.lock().await;
        let token = timeout(TOKEN_LIMIT, self.fresh(&mut manager, rejected)).await;
        match token.map_err(|_| Failure::TokenTimedOut)? {
            Ok(token) => Ok(Some(token)),
            Err(AuthError::AuthorizationRequired | AuthError::TokenRefreshRejected(_)) => {
                // A new login may bring another client.
                *manager = None;
                Ok(None)
            }
            Err(error) => Err(Failure::NoToken(error)),
        }
    }

    async fn fresh(
        &self,
        slot: &mut Option<AuthorizationManager>,
        rejected: Option<&str>,
    ) -> Result<String, AuthError> {
        let manager = match slot {
            Some(manager) => manager,
            None => {
                let mut manager = self.manager().await?;
                if !manager.initialize_from_store().await? {
                    return Err(AuthError::AuthorizationRequired);
                }
                slot.insert(manager)
            }
        };
        if Some(manager.get_access_token().await?.as_str()) == rejected {
            manager.refresh_token().await?;
        }
        manager.get_access_token().await
    }

    async fn manager(&self) -> Result<AuthorizationManager, AuthError> {
        let mut manager = AuthorizationManager::new(&self.endpoint).await?;
        manager.set_credential_store(self.file.clone());
        Ok(manager)
    }
}

impl TokenFile {
    fn path(&self) -> PathBuf {
        mcp_receipt_ledger::private_file(self.home.folder(), "logins", &self.endpoint)
    }

    fn failed(&self, error: impl std::fmt::Display) -> AuthError {
        AuthError::CredentialStoreError(format!("{}: {error}", self.path().display()))
    }
}

#[async_trait::async_trait]
impl CredentialStore for TokenFile {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        match fs::read(self.path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            // The parser's own error might quote a token.
            read => serde_json::from_slice(&read.map_err(|error| self.failed(error))?)
                .map_err(|_| self.failed("it is garbled; delete it")),
        }
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        let text = serde_json::to_vec(&credentials).map_err(|error| self.failed(error))?;
        mcp_receipt_ledger::save_private(&self.path(), text.as_slice())
            .map_err(|error| self.failed(error))
    }

    async fn clear(&self) -> Result<(), AuthError> {
        fs::remove_file(self.path()).or_else(|error| {
            if self.path().exists() {
                Err(self.failed(error))
            } else {
                Ok(())
            }
        })
    }

    /// Hosts start a server several times, and a refresh token may be good for one use.
    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        let path = self.path().with_extension("lock");
        let locked =
            blocking(move || File::create(path).and_then(|file| file.lock().map(|()| file))).await;
        locked
            .map(|file| Some(CredentialRefreshGuard::new(file)))
            .map_err(|error| self.failed(error))
    }
}
