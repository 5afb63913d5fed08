//! A server at a Streamable HTTP URL, which only the `net` feature reaches.

use std::{net::SocketAddr, sync::Arc, time::Duration};

#[cfg(not(feature = "net"))]
use absent::relay;
#[cfg(feature = "net")]
use present::relay;

use super::{
    ending::Ended,
    notify::Notifier,
    opening::{SessionSettings, open},
};
use crate::output::Failure;

pub(crate) struct RemoteServer {
    pub(crate) url: String,
    /// Each header to send, with the environment variable that holds its value.
    pub(crate) header_variables: Vec<(String, String)>,
    pub(crate) bearer_variable: Option<String>,
    /// Where to face hosts on HTTP, instead of stdio.
    pub(crate) listen: Option<SocketAddr>,
    /// The names to accept in a request's Host and Origin, besides loopback.
    pub(crate) allowed_hosts: Vec<String>,
    pub(crate) timeout: Option<Duration>,
}

pub(crate) fn serve(
    server: &RemoteServer,
    settings: &SessionSettings,
    notifier: Arc<Notifier>,
) -> Result<Ended, Failure> {
    let opened = open(settings, notifier)?;
    relay(server, &opened)
}

#[cfg(feature = "net")]
mod present {
    use std::{env, sync::Arc};

    use mcp_receipt_host::Server;
    use mcp_receipt_proxy::http::Remote;

    use super::RemoteServer;
    use crate::{
        output::Failure,
        running::{
            ending::{Ended, refuse_if_blocked},
            opening::Opened,
        },
    };

    /// Returns once serving is over.
    pub(super) fn relay(server: &RemoteServer, opened: &Opened) -> Result<Ended, Failure> {
        let mut options = opened.options.clone();
        let mut remote = Remote::new(&server.url, opened.home.clone())?;
        match &options.name {
            Some(name) => remote.name = name.clone(),
            None => options.name = Some(remote.name.clone()),
        }
        if let Some(timeout) = server.timeout {
            remote.timeout = timeout;
        }
        add_headers(&mut remote, server)?;

        let log = opened.log.clone();
        let endpoint = remote.endpoint();
        let start_session =
            move || log.session(Server::Endpoint(endpoint.clone()), options.clone());
        if let Some(address) = server.listen {
            let allowed_hosts = server.allowed_hosts.clone();
            let served = remote.listen(address, allowed_hosts, Arc::new(start_session));
            return Ok(Ended::after(served));
        }
        let session = start_session()?;
        if let Err(failure) = refuse_if_blocked(&session) {
            return Ok(Ended::Failed(failure));
        }
        Ok(Ended::after(remote.serve_stdio(session)))
    }

    fn add_headers(remote: &mut Remote, server: &RemoteServer) -> Result<(), Failure> {
        for (header, variable) in &server.header_variables {
            remote.add_header(header, &value_of(variable)?)?;
        }
        if let Some(variable) = &server.bearer_variable {
            let token = value_of(variable)?;
            remote.add_header("authorization", &format!("Bearer {}", token.trim()))?;
        }
        Ok(())
    }

    fn value_of(variable: &str) -> Result<String, Failure> {
        env::var(variable).map_err(|_| {
            Failure::Usage(format!(
                "the variable {variable} is not set; give it in the host's config"
            ))
        })
    }
}

#[cfg(not(feature = "net"))]
mod absent {
    use super::RemoteServer;
    use crate::{
        net,
        output::Failure,
        running::{ending::Ended, opening::Opened},
    };

    pub(super) fn relay(_: &RemoteServer, _: &Opened) -> Result<Ended, Failure> {
        Err(net::not_built())
    }
}
