//! Takes the user through the authorization code flow.

use std::{collections::HashSet, convert::Infallible, io, net::Ipv4Addr, time::Duration};

use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use reqwest::{
    Url,
    header::{ACCEPT, CONTENT_TYPE, HeaderMap},
};
use rmcp::transport::{AuthError, AuthorizationSession, auth::AuthorizationMetadata};
use tokio::{net::TcpListener, sync::mpsc, time::timeout};

use super::{
    Challenge,
    discovery::Authority,
    explain,
    registration::Client,
    store::{Details, LoginFile, SavedLogin},
};
use crate::{
    Error,
    http::{
        Remote,
        address::parse_url,
        exchange::{ACCEPTED, JSON},
        mirror::Outline,
    },
};

const CALLBACK: &str = "/callback";
const LOGIN_LIMIT: Duration = Duration::from_secs(300);
/// One for each era. They run nothing and open no session, and servers that let anyone greet them guard them.
const PROBES: [&str; 2] = [
    r#"{"jsonrpc":"2.0","id":0,"method":"tools/list"}"#,
    r#"{"jsonrpc":"2.0","id":0,"method":"tools/list","params":{"_meta":{
        "io.modelcontextprotocol/protocolVersion":"2026-07-28",
        "io.modelcontextprotocol/clientCapabilities":{}}}}"#,
];
const OFFLINE_ACCESS: &str = "offline_access";

/// What a login needs beyond what the server publishes.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct LoginOptions {
    /// The scopes to ask for; by default those that the server names.
    pub scopes: Vec<String>,
    /// A client that was registered beforehand, or the URL of its metadata document. By default it
    /// is the one that was last given, or else one is registered now.
    pub client_id: Option<String>,
    /// That client's secret, if it has one.
    pub client_secret: Option<String>,
    /// The loopback port of the redirect; by default a free one.
    pub port: u16,
}

#[derive(Debug, thiserror::Error)]
enum LoginError {
    #[error("{}", explain(.0))]
    OAuth(#[from] AuthError),
    #[error(
        "{}; give the --client-id of a client that is registered there, or if the server takes a key, \
         give `wrap` --bearer-env or --header-env",
        explain(.0)
    )]
    NoClient(AuthError),
    #[error("can't listen for the browser: {0}; try another --port")]
    NoPort(#[from] io::Error),
    #[error("the server's page for logging in has no http or https URL")]
    BadPage,
    #[error("the browser didn't come back within 5 minutes; log in again")]
    TimedOut,
}

/// What is known before the user is asked.
struct Plan {
    authority: Authority,
    metadata: AuthorizationMetadata,
    challenge: Option<Challenge>,
    scopes: Vec<String>,
    preregistered: Option<Client>,
    port: u16,
}

pub(in crate::http) async fn login(
    remote: &Remote,
    options: LoginOptions,
    visit: impl FnOnce(&str),
) -> Result<(), Error> {
    let address = &remote.address;
    let file = LoginFile::of(remote);
    let flow = async {
        let plan = Plan::new(&address.url, &file, options).await?;
        plan.carry_out(&file, visit).await
    };
    flow.await.map_err(|error| {
        let why = address.redact(&error.to_string());
        Error::Remote(format!("can't log in to {address}: {why}"))
    })?;
    file.forget_challenge();
    Ok(())
}

impl Plan {
    async fn new(
        server: &Url,
        file: &LoginFile,
        options: LoginOptions,
    ) -> Result<Self, LoginError> {
        let authority = Authority::new(server).await?;
        let challenge = probe(&authority, server).await;
        let challenge = challenge.or_else(|| file.kept_challenge(server));
        let metadata = authority.discover(challenge.as_ref()).await?;
        // A garbled file is what a new login mends.
        let previous = file.read().ok().flatten();
        let previous = previous.filter(|saved| saved.is_from(&metadata));

        let mut scopes = options.scopes.clone();
        if scopes.is_empty() {
            scopes = authority.manager.select_initial_scopes(&[]).await;
            scopes.extend(wanted_scopes(
                file.kept_challenge(server),
                previous.as_ref(),
            ));
        }
        let (preregistered, port) = given_client(options, previous.as_ref());
        Ok(Self {
            scopes: completed(scopes, &metadata),
            authority,
            metadata,
            challenge,
            preregistered,
            port,
        })
    }

    async fn carry_out(
        mut self,
        file: &LoginFile,
        visit: impl FnOnce(&str),
    ) -> Result<(), LoginError> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port)).await?;
        let origin = format!("http://{}", socket.local_addr()?);
        let redirect = Url::parse(&format!("{origin}{CALLBACK}")).map_err(AuthError::from)?;
        let preregistered_port = self.preregistered.is_some().then_some(self.port);
        let client = match self.preregistered.take() {
            Some(client) => client,
            None => self
                .register(&redirect)
                .await
                .map_err(LoginError::NoClient)?,
        };

        let mut manager = self.authority.manager;
        client.configure(&mut manager, self.metadata.clone(), &redirect)?;
        manager.set_credential_store(file.with(Details {
            client_secret: client.client_secret,
            token_endpoint_auth_method: client.token_endpoint_auth_method,
            preregistered_port,
            challenge: self.challenge.map(|challenge| challenge.header),
            metadata: Some(self.metadata),
        }));
        let scopes = Vec::from_iter(self.scopes.iter().map(String::as_str));
        let page = manager.get_authorization_url(&scopes).await?;
        visit(parse_url(&page).map_err(|_| LoginError::BadPage)?.as_str());

        let returned = timeout(LOGIN_LIMIT, callback(socket)).await;
        let target = returned.map_err(|_| LoginError::TimedOut)??;
        let session = AuthorizationSession::for_scope_upgrade(manager, page, redirect.as_str());
        session
            .handle_callback_url(&format!("{origin}{target}"))
            .await?;
        Ok(())
    }

    async fn register(&self, redirect: &Url) -> Result<Client, AuthError> {
        let Some(endpoint) = &self.metadata.registration_endpoint else {
            let why = "the authorization server registers no clients";
            return Err(AuthError::RegistrationFailed(why.to_owned()));
        };
        Client::register(&self.authority, endpoint, redirect, &self.scopes).await
    }
}

/// The challenge to a POST, since a server may have no GET to guard.
async fn probe(authority: &Authority, server: &Url) -> Option<Challenge> {
    for body in PROBES {
        let mut headers = HeaderMap::new();
        Outline::of(&body.into()).mirror(&mut headers);
        let request = authority.client.post(server.clone()).headers(headers);
        let request = request.header(CONTENT_TYPE, JSON).header(ACCEPT, ACCEPTED);
        // If the server can't be reached, discovery says why.
        let response = request.body(body).send().await.ok()?;
        if let Some(challenge) = Challenge::of(&response) {
            return Some(challenge);
        }
    }
    None
}

/// The scopes that a call was refused for. A step-up must not cost those that were granted before.
fn wanted_scopes(kept: Option<Challenge>, previous: Option<&SavedLogin>) -> Vec<String> {
    let Some(kept) = kept else {
        return Vec::new();
    };
    match previous {
        Some(previous) if kept.is_step_up() => {
            [previous.credentials.granted_scopes.clone(), kept.scopes()].concat()
        }
        _ => kept.scopes(),
    }
}

/// Each scope once, with the one that some servers want before they give a refresh token.
fn completed(mut scopes: Vec<String>, metadata: &AuthorizationMetadata) -> Vec<String> {
    let mut supported = metadata.scopes_supported.iter().flatten();
    if !scopes.is_empty() && supported.any(|scope| scope == OFFLINE_ACCESS) {
        scopes.push(OFFLINE_ACCESS.to_owned());
    }
    let mut seen = HashSet::new();
    scopes.retain(|scope| seen.insert(scope.clone()));
    scopes
}

/// The client that the user gave, now or for the last login, and the port of the redirect.
fn given_client(options: LoginOptions, previous: Option<&SavedLogin>) -> (Option<Client>, u16) {
    if let Some(client_id) = options.client_id {
        let client = Client {
            client_id,
            client_secret: options.client_secret,
            token_endpoint_auth_method: None,
        };
        return (Some(client), options.port);
    }
    match previous.and_then(|saved| Some((saved.client(), saved.details.preregistered_port?))) {
        Some((client, port)) if options.port == 0 => (Some(client), port),
        Some((client, _)) => (Some(client), options.port),
        None => (None, options.port),
    }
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
