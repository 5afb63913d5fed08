//! All that uses the network, which only the `net` feature builds.

#[cfg(not(feature = "net"))]
pub(crate) use absent::*;
#[cfg(feature = "net")]
pub(crate) use present::*;

#[cfg(feature = "net")]
mod present {
    use std::env;

    use mcp_receipt_host::{Home, Server};
    use mcp_receipt_proxy::http::{LoginOptions, Remote};

    use crate::{
        commands::{login, wrap},
        output::{Failure, warn},
    };

    pub(crate) fn check_url(url: &str, home: &Home) -> Result<(), Failure> {
        Ok(Remote::new(url, home.clone()).map(drop)?)
    }

    pub(crate) fn post(url: &str, body: &str) -> Result<(u16, String), String> {
        mcp_receipt_proxy::http::post(url, body).map_err(|error| error.to_string())
    }

    /// Returns the endpoint that the tokens are for.
    pub(crate) fn login(
        url: &str,
        home: Home,
        arguments: &login::Arguments,
    ) -> Result<String, Failure> {
        let (remote, mut options) = (Remote::new(url, home)?, LoginOptions::default());
        (options.scopes, options.client_id) =
            (arguments.scopes.clone(), arguments.client_id.clone());
        options.port = arguments.port.unwrap_or_default();
        remote.login(options, |page| {
            warn(&format!("to log in to {}, open {page}", remote.endpoint()));
            // Apart, since a text browser returns only when the user is done. The page is printed, should it fail.
            let page = Some(page.to_owned()).filter(|_| !arguments.no_browser);
            drop(
                page.map(|page| std::thread::Builder::new().spawn(move || webbrowser::open(&page))),
            );
        })?;
        Ok(remote.endpoint())
    }

    /// Returns once serving is over. An error from before that has not reached the host yet.
    pub(crate) fn wrap(
        url: &str,
        arguments: &wrap::Arguments,
        opened: &wrap::Opened,
    ) -> Result<Result<(), Failure>, Failure> {
        let (flags, mut options) = (&arguments.remote, opened.options.clone());
        let mut remote = Remote::new(url, opened.home.clone())?;
        remote.name = options.name.get_or_insert(remote.name.clone()).clone();
        remote.timeout = flags.timeout.unwrap_or(remote.timeout);
        let value = |variable: &str| {
            let unset = || {
                Failure::Usage(format!(
                    "the variable {variable} is not set; give it in the host's config"
                ))
            };
            env::var(variable).map_err(|_| unset())
        };
        for (header, variable) in &flags.header_env {
            remote.add_header(header, &value(variable)?)?;
        }
        if let Some(variable) = &flags.bearer_env {
            remote.add_header(
                "authorization",
                &format!("Bearer {}", value(variable)?.trim()),
            )?;
        }
        let (log, endpoint) = (opened.log.clone(), remote.endpoint());
        let start = move || log.session(Server::Endpoint(endpoint.clone()), options.clone());
        if let Some(address) = flags.listen {
            return Ok(remote
                .listen(
                    address,
                    flags.allow_host.clone(),
                    std::sync::Arc::new(start),
                )
                .map_err(Into::into));
        }
        let session = start()?;
        Ok(wrap::refuse_if_blocked(&session).and_then(|()| Ok(remote.serve_stdio(session)?)))
    }
}

#[cfg(not(feature = "net"))]
mod absent {
    use mcp_receipt_host::Home;

    use crate::{
        commands::{login, wrap},
        output::Failure,
    };

    const WHY: &str =
        "this build has no network code; install mcp-receipt again without --no-default-features";

    pub(crate) fn check_url(_: &str, _: &Home) -> Result<(), Failure> {
        Err(Failure::Usage(WHY.to_owned()))
    }

    pub(crate) fn post(_: &str, _: &str) -> Result<(u16, String), String> {
        Err(WHY.to_owned())
    }

    pub(crate) fn login(_: &str, _: Home, _: &login::Arguments) -> Result<String, Failure> {
        Err(Failure::Usage(WHY.to_owned()))
    }

    pub(crate) fn wrap(
        _: &str,
        _: &wrap::Arguments,
        _: &wrap::Opened,
    ) -> Result<Result<(), Failure>, Failure> {
        Err(Failure::Usage(WHY.to_owned()))
    }
}
