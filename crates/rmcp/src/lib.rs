//! Signed receipts for any transport of [`rmcp`], the official Rust SDK, as a client or as a server.
//!
//! ```no_run
//! use mcp_receipt_rmcp::{Config, spawn};
//! use rmcp::{ServiceExt, model::CallToolRequestParams};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let server = Config::command(["uvx", "mcp-server-time"]).grant("time.grant");
//! let client = ().serve(spawn(server).await?).await?;
//! client.call_tool(CallToolRequestParams::new("get_current_time")).await?;
//! client.cancel().await?; // ends the session with a checkpoint
//! # Ok(())
//! # }
//! ```
//!
//! A refused request gets a JSON-RPC error, as if from the peer. All file work, syncs included, is
//! done on Tokio's blocking threads. The SDK hands over parsed messages, so receipts commit to a
//! re-encoding, and the log says so.

#![forbid(unsafe_code)]

mod lane;
mod transport;

use std::io;

pub use lane::Labels;
pub use mcp_receipt_host::{self as host, Config};
use mcp_receipt_host::{Log, Session};
use rmcp::{
    RoleClient,
    service::ServiceRole,
    transport::{IntoTransport, TokioChildProcess},
};
pub use transport::Receipted;

/// Why a session could not start or end, or a message could not be sent.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server's code, the log or the home folder is unusable.
    #[error(transparent)]
    Host(Box<mcp_receipt_host::Error>),
    /// The system refused to start the server.
    #[error("can't start the server: {0}")]
    Spawn(#[from] io::Error),
    /// The wrapped transport failed, or the SDK can't encode or decode a message.
    #[error(transparent)]
    Transport(Box<dyn std::error::Error + Send + Sync>),
    /// The transport was closed, or the runtime is shutting down.
    #[error("the transport is closed")]
    Closed,
}

impl From<mcp_receipt_host::Error> for Error {
    fn from(error: mcp_receipt_host::Error) -> Self {
        Self::Host(Box::new(error))
    }
}

/// Starts the code that `config` identifies, as a child process, and records what a client says to it.
///
/// If its code awaits approval or its grant is unusable, it is not started, and the handshake is
/// refused with that reason.
pub async fn spawn(config: Config) -> Result<Receipted<RoleClient>, Error> {
    let (session, command) = blocking(|| {
        let session = config.reencoded().start()?;
        let command = match session.obstacle() {
            None => Some(session.command()?),
            Some(_) => None,
        };
        Ok::<_, Error>((session, command))
    })
    .await??;
    let session = SessionGuard::new(session);
    let child =
        command.map(|command| TokioChildProcess::new(tokio::process::Command::from(command)));
    Ok(Receipted::new(child.transpose()?, session))
}

/// Records what a client or a server says over `transport`. A server describes itself, as with
/// `Config::command([std::env::current_exe()?])`.
pub async fn wrap<R: ServiceRole, E: std::error::Error + Send + Sync + 'static, A>(
    transport: impl IntoTransport<R, E, A>,
    config: Config,
) -> Result<Receipted<R>, Error> {
    let session = blocking(|| config.reencoded().start()).await??;
    Ok(Receipted::new(
        Some(transport.into_transport()),
        SessionGuard::new(session),
    ))
}

/// As [`wrap`], in a log that is open already, such as one with a signer or a store of your own.
pub async fn wrap_in<R: ServiceRole, E: std::error::Error + Send + Sync + 'static, A>(
    transport: impl IntoTransport<R, E, A>,
    config: Config,
    log: Log,
) -> Result<Receipted<R>, Error> {
    let session = blocking(move || config.reencoded().start_in(&log)).await??;
    Ok(Receipted::new(
        Some(transport.into_transport()),
        SessionGuard::new(session),
    ))
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|_| Error::Closed)
}

/// A session that is dropped off the runtime's own threads, since that syncs.
struct SessionGuard(Option<Session>);

impl SessionGuard {
    fn new(session: Session) -> Self {
        Self(Some(session))
    }

    fn get(&self) -> Result<&Session, Error> {
        self.0.as_ref().ok_or(Error::Closed)
    }
}

impl Drop for SessionGuard {
    fn drop(&mut self) {
        let session = self.0.take();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn_blocking(|| drop(session));
        }
    }
}
