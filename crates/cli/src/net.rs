//! Reaches witnesses and logs in to servers, which only the `net` feature builds.

use std::env;

#[cfg(not(feature = "net"))]
pub(crate) use absent::*;
#[cfg(feature = "net")]
pub(crate) use present::*;

use crate::output::Failure;

/// A URL in which each `{VAR}` stands for the value of an environment variable.
#[derive(Clone)]
#[cfg_attr(not(feature = "net"), allow(dead_code))]
pub(crate) struct UrlTemplate {
    pub(crate) text: String,
    pub(crate) variables: Vec<String>,
}

pub(crate) struct LoginSettings {
    pub(crate) scopes: Vec<String>,
    pub(crate) client_id: Option<String>,
    pub(crate) client_secret: Option<String>,
    /// For the redirect. None stands for a free one.
    pub(crate) port: Option<u16>,
    pub(crate) opens_browser: bool,
}

/// The value of a variable that a flag names.
pub(crate) fn value_of(variable: &str) -> Result<String, Failure> {
    env::var(variable).map_err(|_| {
        Failure::Usage(format!(
            "the variable {variable} is not set; give it in the host's config, or export it in this shell"
        ))
    })
}

#[cfg(feature = "net")]
mod present {
    use std::thread;

    use mcp_receipt_host::Home;
    use mcp_receipt_proxy::http::{self, Address, LoginOptions, Remote};

    use super::{LoginSettings, UrlTemplate, value_of};
    use crate::output::{Failure, warn};

    impl UrlTemplate {
        pub(crate) fn fill(&self) -> Result<Address, Failure> {
            let mut values = Vec::new();
            for variable in &self.variables {
                values.push((variable.clone(), value_of(variable)?));
            }
            Ok(Address::new(&self.text, &values)?)
        }
    }

    pub(crate) fn check_url(url: &str) -> Result<(), Failure> {
        Address::new(url, &[])?;
        Ok(())
    }

    pub(crate) fn post(url: &str, body: &str) -> Result<(u16, String), String> {
        http::post(url, body).map_err(|error| error.to_string())
    }

    /// Returns the endpoint that the tokens are for.
    pub(crate) fn login(
        url: &UrlTemplate,
        home: Home,
        settings: &LoginSettings,
    ) -> Result<String, Failure> {
        let address = url.fill()?;
        let mut options = LoginOptions::default();
        options.scopes = settings.scopes.clone();
        options.client_id = settings.client_id.clone();
        options.client_secret = settings.client_secret.clone();
        options.port = settings.port.unwrap_or_default();
        Remote::new(address.clone(), home).login(options, |page| {
            warn(&format!("to log in to {address}, open {page}"));
            if settings.opens_browser {
                open_in_browser(page.to_owned());
            }
        })?;
        Ok(address.to_string())
    }

    /// On a thread, since a text browser returns only when the user is done. The page is printed, should it fail.
    fn open_in_browser(page: String) {
        let _ = thread::Builder::new().spawn(move || webbrowser::open(&page));
    }
}

#[cfg(not(feature = "net"))]
mod absent {
    use mcp_receipt_host::Home;

    use super::{LoginSettings, UrlTemplate};
    use crate::output::Failure;

    const WHY: &str =
        "this build has no network code; install mcp-receipt again without --no-default-features";

    pub(crate) fn not_built() -> Failure {
        Failure::Usage(WHY.to_owned())
    }

    pub(crate) fn check_url(_: &str) -> Result<(), Failure> {
        Err(not_built())
    }

    pub(crate) fn post(_: &str, _: &str) -> Result<(u16, String), String> {
        Err(WHY.to_owned())
    }

    pub(crate) fn login(_: &UrlTemplate, _: Home, _: &LoginSettings) -> Result<String, Failure> {
        Err(not_built())
    }
}
