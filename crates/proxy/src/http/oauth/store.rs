//! The file that holds a login. It is found by URL, so that a name which comes to mean another
//! endpoint takes no tokens along.

use std::{
    fmt::Display,
    fs::{self, File},
    io,
    path::PathBuf,
};

use mcp_receipt_ledger::{private_file, save_private};
use reqwest::Url;
use rmcp::transport::{
    AuthError, CredentialRefreshGuard, CredentialStore, StoredCredentials,
    auth::AuthorizationMetadata,
};
use serde::{Deserialize, Serialize};

use super::Challenge;
use crate::http::{Remote, blocking};

#[derive(Clone)]
pub(super) struct LoginFile {
    path: PathBuf,
    /// What is saved beside new tokens.
    details: Details,
}

#[derive(Deserialize, Serialize)]
pub(super) struct SavedLogin {
    #[serde(flatten)]
    pub(super) credentials: StoredCredentials,
    #[serde(flatten)]
    pub(super) details: Details,
}

/// What a refresh or the next login needs beyond the SDK's credentials. An older file has none of it.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct Details {
    pub(super) client_secret: Option<String>,
    pub(super) token_endpoint_auth_method: Option<String>,
    /// For a client that the user registered: the port of its redirect, or 0 for any.
    pub(super) preregistered_port: Option<u16>,
    /// The header that led to the metadata.
    pub(super) challenge: Option<String>,
    pub(super) metadata: Option<AuthorizationMetadata>,
}

impl SavedLogin {
    /// The SDK records the token endpoint of a server that names no issuer.
    pub(super) fn is_from(&self, metadata: &AuthorizationMetadata) -> bool {
        let issuer = metadata.issuer.as_ref().unwrap_or(&metadata.token_endpoint);
        self.credentials.issuer.as_ref() == Some(issuer)
    }
}

impl LoginFile {
    pub(super) fn of(remote: &Remote) -> Self {
        Self {
            path: private_file(remote.home.folder(), "logins", &remote.address.unmasked()),
            details: Details::default(),
        }
    }

    pub(super) fn with(&self, details: Details) -> Self {
        Self {
            path: self.path.clone(),
            details,
        }
    }

    pub(super) fn exists(&self) -> bool {
        self.path.exists()
    }

    pub(super) fn read(&self) -> Result<Option<SavedLogin>, AuthError> {
        match fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            // The parser's own error might quote a token.
            read => serde_json::from_slice(&read.map_err(|error| self.failed(error))?)
                .map_err(|_| self.failed("it is garbled; delete it")),
        }
    }

    pub(super) fn keep_challenge(&self, challenge: &Challenge) -> Result<(), AuthError> {
        save_private(&self.challenge_path(), challenge.header.as_bytes())
            .map_err(|error| self.failed(error))
    }

    /// The last challenge that `wrap` met since the last login.
    pub(super) fn kept_challenge(&self, server: &Url) -> Option<Challenge> {
        let header = fs::read_to_string(self.challenge_path()).ok()?;
        Some(Challenge::parse(header, server))
    }

    pub(super) fn forget_challenge(&self) {
        // Most often there is none.
        let _ = fs::remove_file(self.challenge_path());
    }

    fn challenge_path(&self) -> PathBuf {
        self.path.with_extension("challenge")
    }

    fn failed(&self, error: impl Display) -> AuthError {
        AuthError::CredentialStoreError(format!("{}: {error}", self.path.display()))
    }
}

#[async_trait::async_trait]
impl CredentialStore for LoginFile {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        Ok(self.read()?.map(|saved| saved.credentials))
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        let saved = SavedLogin {
            credentials,
            details: self.details.clone(),
        };
        let text = serde_json::to_vec(&saved).map_err(|error| self.failed(error))?;
        save_private(&self.path, text.as_slice()).map_err(|error| self.failed(error))
    }

    /// Only a new login replaces one. What looks like another issuer may be a passing failure.
    async fn clear(&self) -> Result<(), AuthError> {
        Ok(())
    }

    /// Hosts start a server several times, and a refresh token may be good for one use.
    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        let path = self.path.with_extension("lock");
        let locked =
            blocking(move || File::create(path).and_then(|file| file.lock().map(|()| file))).await;
        locked
            .map(|file| Some(CredentialRefreshGuard::new(file)))
            .map_err(|error| self.failed(error))
    }
}
