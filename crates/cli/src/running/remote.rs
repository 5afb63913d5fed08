//! A server at a URL, which only the `net` feature reaches.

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
use crate::{net::UrlTemplate, output::Failure};

pub(crate) struct RemoteServer {
    pub(crate) url: UrlTemplate,
    pub(crate) transport: Option<Transport>,
    /// Each header to send, with the environment variable that holds its value.
    pub(crate) header_variables: Vec<(String, String)>,
    /// The same for those that are left out if the variable is unset or blank.
    pub(crate) optional_header_variables: Vec<(String, String)>,
    pub(crate) bearer_variable: Option<String>,
    /// Where to face hosts on HTTP, instead of stdio.
    pub(crate) listen: Option<SocketAddr>,
    /// The names to accept in a request's Host and Origin, besides loopback.
    pub(crate) allowed_hosts: Vec<String>,
    pub(crate) timeout: Option<Duration>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Transport {
    /// Streamable HTTP
    Http,
    /// HTTP+SSE, of 2024-11-05
    Sse,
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

    use mcp_receipt_host::{Log, Server};
    use mcp_receipt_proxy::http::{self, Address, Remote};

    use super::{RemoteServer, Transport};
    use crate::{
        net::value_of,
        output::Failure,
        running::{
            ending::{Ended, refuse_if_blocked},
            opening::Opened,
        },
    };

    /// Returns once serving is over.
    pub(super) fn relay(server: &RemoteServer, opened: &Opened) -> Result<Ended, Failure> {
        let mut options = opened.options.clone();
        let address = server.url.fill()?;
        let (name, endpoint) = logged_as(&address, options.name.take(), &opened.log);
        options.name = Some(name.clone());
        let mut remote = Remote::new(address, opened.home.clone());
        remote.name = name;
        remote.transport = server.transport.map(|transport| match transport {
            Transport::Http => http::Transport::StreamableHttp,
            Transport::Sse => http::Transport::Sse,
        });
        if let Some(timeout) = server.timeout {
            remote.timeout = timeout;
        }
        add_headers(&mut remote, server)?;

        let log = opened.log.clone();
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

    /// The server's name and endpoint. Masking a key that the log has already would only make drift.
    fn logged_as(address: &Address, name: Option<String>, log: &Log) -> (String, String) {
        let masked = address.to_string();
        let unmasked = address.unmasked();
        let earlier_name = name.clone().unwrap_or_else(|| address.unmasked_name());
        if unmasked != masked && log.knows_endpoint(&earlier_name, &unmasked) {
            return (earlier_name, unmasked);
        }
        (name.unwrap_or_else(|| address.name()), masked)
    }

    fn add_headers(remote: &mut Remote, server: &RemoteServer) -> Result<(), Failure> {
        for (header, variable) in &server.header_variables {
            remote.add_header(header, &value_of(variable)?)?;
        }
        for (header, variable) in &server.optional_header_variables {
            let value = env::var(variable).unwrap_or_default();
            if !value.trim().is_empty() {
                remote.add_header(header, &value)?;
            }
        }
        if let Some(variable) = &server.bearer_variable {
            let token = value_of(variable)?;
            remote.add_header("authorization", &format!("Bearer {}", token.trim()))?;
        }
        Ok(())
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
