//! OAuth, through the official SDK's client: `login` gets tokens, and `wrap` keeps them fresh.

mod challenge;
mod discovery;
mod login;
mod registration;
mod store;

use std::time::Duration;

pub(super) use challenge::Challenge;
use discovery::Authority;
pub use login::LoginOptions;
pub(super) use login::login;
use reqwest::Url;
use rmcp::transport::{AuthError, AuthorizationManager};
use store::LoginFile;
use tokio::{sync::Mutex, time::timeout};

use super::{Remote, failure::Failure, network};
use crate::say;

const TOKEN_LIMIT: Duration = Duration::from_secs(60);

/// The tokens of one endpoint, if it has any.
pub(super) struct Tokens {
    url: Url,
    file: LoginFile,
    /// It has no client, so it hands out a stored token that is fresh, and asks nobody.
    reader: Mutex<Option<AuthorizationManager>>,
}

impl Tokens {
    pub(super) fn new(remote: &Remote) -> Self {
        Self {
            url: remote.address.url.clone(),
            file: LoginFile::of(remote),
            reader: Mutex::default(),
        }
    }

    /// A token other than the one that was `rejected`; none if a login is needed.
    pub(super) async fn fresh(&self, rejected: Option<&str>) -> Result<Option<String>, Failure> {
        if !self.file.exists() {
            return Ok(None);
        }
        let mut reader = self.reader.lock().await;
        let token = timeout(TOKEN_LIMIT, self.read_or_refresh(&mut reader, rejected)).await;
        match token.map_err(|_| Failure::TokenTimedOut)? {
            Ok(token) => Ok(Some(token)),
            Err(AuthError::AuthorizationRequired | AuthError::TokenRefreshRejected(_)) => Ok(None),
            Err(error) => Err(Failure::NoToken(explain(&error))),
        }
    }

    /// The next `login` can't draw this challenge itself, since it calls no tool.
    pub(super) fn keep_for_login(&self, challenge: &Challenge) {
        if let Err(error) = self.file.keep_challenge(challenge) {
            say(&format!("mcp-receipt: {error}"));
        }
    }

    /// Whether the server has asked for a login since the last one, in this process or another.
    pub(super) fn is_login_due(&self) -> bool {
        self.file.kept_challenge(&self.url).is_some()
    }

    async fn read_or_refresh(
        &self,
        slot: &mut Option<AuthorizationManager>,
        rejected: Option<&str>,
    ) -> Result<String, AuthError> {
        let reader = match slot {
            Some(reader) => reader,
            None => {
                let mut reader = Authority::new(&self.url).await?.manager;
                reader.set_credential_store(self.file.clone());
                slot.insert(reader)
            }
        };
        if let Ok(token) = reader.get_access_token().await
            && Some(token.as_str()) != rejected
        {
            return Ok(token);
        }
        let manager = self.refresher().await?;
        manager.refresh_token().await?;
        manager.get_access_token().await
    }

    /// A client of the authorization server that gave the stored tokens, and of no other.
    async fn refresher(&self) -> Result<AuthorizationManager, AuthError> {
        let saved = self.file.read()?.ok_or(AuthError::AuthorizationRequired)?;
        let authority = Authority::new(&self.url).await?;
        let metadata = authority.rediscover(&saved).await?;
        let mut manager = authority.manager;
        saved
            .client()
            .configure(&mut manager, metadata, &self.url)?;
        manager.set_credential_store(self.file.with(saved.details));
        Ok(manager)
    }
}

fn explain(error: &AuthError) -> String {
    network::chain(error) + &network::advice(error)
}
