//! Where a log is, and how its database is reached.

use std::{env, error::Error, io, iter, sync::Arc, time::Duration};

use postgres::{Client, Config, config::Host};
use rustls::{ClientConfig, RootCertStore, crypto::ring};
use tokio_postgres_rustls::MakeRustlsConnect;

const DEFAULT_LOG: &str = "log";
/// How long a database may be silent before it counts as away.
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Address {
    /// It is safe to show.
    pub(crate) name: String,
    pub(crate) log: String,
    config: Config,
    tls: MakeRustlsConnect,
}

impl Address {
    pub(crate) fn parse(url: &str) -> io::Result<Self> {
        let (database, log) = url.rsplit_once('#').unwrap_or((url, DEFAULT_LOG));
        let is_name = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
        let config = database.parse::<Config>().ok();
        // The message doesn't quote it, since it may hold a password.
        let Some(mut config) = config.filter(|_| !log.is_empty() && log.bytes().all(is_name))
        else {
            let why = "a log's URL must be like postgres://USER@HOST/DATABASE#LOG, \
                       with only letters, digits and .-_ in LOG";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        };
        if let (None, Ok(password)) = (config.get_password(), env::var("PGPASSWORD")) {
            config.password(password);
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(PATIENCE);
        }
        config.tcp_user_timeout(PATIENCE).keepalives_idle(PATIENCE);

        let host = match config.get_hosts().first() {
            Some(Host::Tcp(host)) => host,
            _ => "",
        };
        let database = config.get_dbname().unwrap_or_default();
        Ok(Self {
            name: format!("postgres://{host}/{database}#{log}"),
            log: log.to_owned(),
            config,
            tls: tls()?,
        })
    }

    pub(crate) fn connect(&self) -> Result<Client, postgres::Error> {
        self.config.connect(self.tls.clone())
    }

    /// The driver's own message names only the sort of failure.
    pub(crate) fn explain(&self, error: &postgres::Error) -> io::Error {
        let causes = iter::successors(Some(error as &dyn Error), |error| (*error).source());
        let causes = Vec::from_iter(causes.map(ToString::to_string));
        io::Error::other(format!("{}: {}", self.name, causes.join(": ")))
    }
}

/// It checks certificates against the system's, or those in `SSL_CERT_FILE`.
fn tls() -> io::Result<MakeRustlsConnect> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    #[allow(deprecated, reason = "the other provider takes minutes to build")]
    let config = ClientConfig::builder_with_provider(Arc::new(ring::default_provider()))
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(MakeRustlsConnect::new(config))
}
