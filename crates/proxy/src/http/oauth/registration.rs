//! Who we are to an authorization server.

use reqwest::{Url, header::CONTENT_TYPE};
use rmcp::transport::{
    AuthError, AuthorizationManager,
    auth::{AuthorizationMetadata, OAuthClientConfig},
};
use serde::Deserialize;
use serde_json::json;

use super::{
    discovery::{Authority, REQUEST_LIMIT},
    store::SavedLogin,
};
use crate::http::{answer::read_all, exchange::JSON, failure::Failure};

const MAX_ANSWER_BYTES: usize = 1 << 20;

/// An OAuth client, with the names of RFC 7591.
#[derive(Deserialize)]
pub(super) struct Client {
    pub(super) client_id: String,
    pub(super) client_secret: Option<String>,
    pub(super) token_endpoint_auth_method: Option<String>,
}

impl SavedLogin {
    pub(super) fn client(&self) -> Client {
        Client {
            client_id: self.credentials.client_id.clone(),
            client_secret: self.details.client_secret.clone(),
            token_endpoint_auth_method: self.details.token_endpoint_auth_method.clone(),
        }
    }
}

impl Client {
    /// The SDK's own registration drops how the secret is to be sent.
    pub(super) async fn register(
        authority: &Authority,
        endpoint: &str,
        redirect: &Url,
        scopes: &[String],
    ) -> Result<Self, AuthError> {
        let mut wish = json!({
            "client_name": "mcp-receipt",
            "application_type": "native",
            "redirect_uris": [redirect.as_str()],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": "none",
        });
        if !scopes.is_empty() {
            wish["scope"] = scopes.join(" ").into();
        }
        let request = authority.client.post(endpoint).header(CONTENT_TYPE, JSON);
        let mut response = request.body(wish.to_string()).send().await?;
        let failed = |why: Failure| AuthError::RegistrationFailed(why.to_string());
        let body = read_all(&mut response, MAX_ANSWER_BYTES, REQUEST_LIMIT).await;
        let body = body.map_err(failed)?;
        if !response.status().is_success() {
            return Err(failed(Failure::unanswered(response.status(), &body)));
        }
        // The parser's own error might quote the secret.
        serde_json::from_slice(&body)
            .map_err(|_| AuthError::RegistrationFailed("the answer has no client_id".to_owned()))
    }

    pub(super) fn configure(
        &self,
        manager: &mut AuthorizationManager,
        mut metadata: AuthorizationMetadata,
        redirect: &Url,
    ) -> Result<(), AuthError> {
        let method = self.token_endpoint_auth_method.as_deref();
        // The SDK chooses among those that the metadata lists.
        if let Some(method) = method {
            let key = "token_endpoint_auth_methods_supported".to_owned();
            metadata.additional_fields.insert(key, json!([method]));
        }
        manager.set_metadata(metadata);
        let mut config = OAuthClientConfig::new(&self.client_id, redirect.as_str());
        if method != Some("none") {
            config.client_secret = self.client_secret.clone().filter(|it| !it.is_empty());
        }
        manager.configure_client(config)
    }
}
