//! Reaches witnesses and logs in to servers, which only the `net` feature builds.

#[cfg(not(feature = "net"))]
pub(crate) use absent::*;
#[cfg(feature = "net")]
pub(crate) use present::*;

pub(crate) struct LoginSettings {
    pub(crate) scopes: Vec<String>,
    pub(crate) client_id: Option<String>,
    /// For the redirect. None stands for a free one.
    pub(crate) port: Option<u16>,
    pub(crate) opens_browser: bool,
}

#[cfg(feature = "net")]
mod present {
    use std::thread;

    use mcp_receipt_host::Home;
    use mcp_receipt_proxy::http::{self, LoginOptions, Remote};

    use super::LoginSettings;
    use crate::output::{Failure, warn};

    pub(crate) fn check_url(url: &str, home: &Home) -> Result<(), Failure> {
        Remote::new(url, home.clone())?;
        Ok(())
    }

    pub(crate) fn post(url: &str, body: &str) -> Result<(u16, String), String> {
        http::post(url, body).map_err(|error| error.to_string())
    }

    /// Returns the endpoint that the tokens are for.
    pub(crate) fn login(
        url: &str,
        home: Home,
        settings: &LoginSettings,
    ) -> Result<String, Failure> {
        let remote = Remote::new(url, home)?;
        let mut options = LoginOptions::default();
        options.scopes = settings.scopes.clone();
        options.client_id = settings.client_id.clone();
        options.port = settings.port.unwrap_or_default();
        remote.login(options, |page| {
            warn(&format!("to log in to {}, open {page}", remote.endpoint()));
            if settings.opens_browser {
                open_in_browser(page.to_owned());
            }
        })?;
        Ok(remote.endpoint())
    }

    /// On a thread, since a text browser returns only when the user is done. The page is printed, should it fail.
    fn open_in_browser(page: String) {
        let _ = thread::Builder::new().spawn(move || webbrowser::open(&page));
    }
}

#[cfg(not(feature = "net"))]
mod absent {
    use mcp_receipt_host::Home;

    use super::LoginSettings;
    use crate::output::Failure;

    const WHY: &str =
        "this build has no network code; install mcp-receipt again without --no-default-features";

    pub(crate) fn not_built() -> Failure {
        Failure::Usage(WHY.to_owned())
    }

    pub(crate) fn check_url(_: &str, _: &Home) -> Result<(), Failure> {
        Err(not_built())
    }

    pub(crate) fn post(_: &str, _: &str) -> Result<(u16, String), String> {
        Err(WHY.to_owned())
    }

    pub(crate) fn login(_: &str, _: Home, _: &LoginSettings) -> Result<String, Failure> {
        Err(not_built())
    }
}
