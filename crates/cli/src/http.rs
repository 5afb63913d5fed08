//! The one HTTP client, which only the `net` feature builds.

#[cfg(not(feature = "net"))]
pub(crate) use absent::{check_url, post};
#[cfg(feature = "net")]
pub(crate) use client::{check_url, post};

#[cfg(feature = "net")]
mod client {
    use std::{sync::Arc, time::Duration};

    use ureq::{
        Agent,
        http::Uri,
        tls::{RootCerts, TlsConfig},
    };

    const TIME_LIMIT: Duration = Duration::from_secs(10);
    const MAX_ANSWER_BYTES: u64 = 1 << 20;

    pub(crate) fn check_url(url: &str) -> Result<(), String> {
        let is_sound =
            |uri: Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.query().is_none();
        let why = || {
            format!("`{url}` is no submission prefix; give one such as https://witness.example.com")
        };
        url.parse().is_ok_and(is_sound).then_some(()).ok_or_else(why)
    }

    pub(crate) fn post(url: &str, body: &str) -> Result<(u16, String), String> {
        #[allow(
            deprecated,
            reason = "all that is sent is public, and the other provider takes minutes to build"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(provider);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .timeout_global(Some(TIME_LIMIT))
            .http_status_as_error(false)
            .max_redirects(0);
        let answer = Agent::from(config.build()).post(url).send(body).and_then(|mut answer| {
            let text = answer.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_string()?;
            Ok((answer.status().as_u16(), text))
        });
        answer.map_err(|error| error.to_string())
    }
}

#[cfg(not(feature = "net"))]
mod absent {
    const WHY: &str =
        "this build has no network code; install mcp-receipt again without --no-default-features";

    pub(crate) fn check_url(_: &str) -> Result<(), String> {
        Err(WHY.to_owned())
    }

    pub(crate) fn post(_: &str, _: &str) -> Result<(u16, String), String> {
        Err(WHY.to_owned())
    }
}
