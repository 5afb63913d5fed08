//! What a server asks for when it refuses a request.

use reqwest::{Response, Url, header::WWW_AUTHENTICATE};
use rmcp::transport::WWWAuthenticateParams;

/// A `WWW-Authenticate` header.
pub(in crate::http) struct Challenge {
    pub(super) header: String,
    params: WWWAuthenticateParams,
}

impl Challenge {
    pub(in crate::http) fn of(response: &Response) -> Option<Self> {
        let values = response.headers().get_all(WWW_AUTHENTICATE).iter();
        let header = Vec::from_iter(values.filter_map(|value| value.to_str().ok())).join(", ");
        (!header.is_empty()).then(|| Self::parse(header, response.url()))
    }

    pub(super) fn parse(header: String, server: &Url) -> Self {
        Self {
            params: WWWAuthenticateParams::parse(&header, server),
            header,
        }
    }

    /// Whether the token was good, but lacked a scope.
    pub(in crate::http) fn is_step_up(&self) -> bool {
        self.params.is_insufficient_scope()
    }

    pub(in crate::http) fn scopes(&self) -> Vec<String> {
        let scope = self.params.scope.as_deref().unwrap_or_default();
        scope.split_whitespace().map(str::to_owned).collect()
    }

    pub(super) fn names_metadata(&self) -> bool {
        self.params.resource_metadata_url.is_some()
    }
}
