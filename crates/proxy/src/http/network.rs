//! The HTTP client as the environment sets it up, and what to say when it gets nowhere.

use std::{env, error::Error as StdError, io, iter, sync::LazyLock, time::Duration};

use hyper::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use reqwest::{
    Certificate, Client, ClientBuilder, Url,
    header::{ACCEPT_ENCODING, HeaderMap, HeaderValue},
    redirect::Policy,
};
use rustls::{CertificateError, RootCertStore};
use rustls_native_certs::{CertificateResult, load_certs_from_paths};

use crate::{Error, say};

const CONNECT_LIMIT: Duration = Duration::from_secs(15);
/// Node and uvicorn close an idle connection after 5 s, and a call that meets that can't be repeated.
const IDLE_LIMIT: Duration = Duration::from_secs(4);
/// Each names a PEM file, for one host or another.
const CA_FILE_VARIABLES: [&str; 4] = [
    "NODE_EXTRA_CA_CERTS",
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CODEX_CA_CERTIFICATE",
];
const CA_FOLDERS_VARIABLE: &str = "SSL_CERT_DIR";

static EXTRA_ROOTS: LazyLock<Vec<Certificate>> = LazyLock::new(extra_roots);

/// It follows no redirect. `reqwest` itself reads the variables that name proxies.
pub(super) fn builder() -> ClientBuilder {
    Client::builder()
        .redirect(Policy::none())
        .connect_timeout(CONNECT_LIMIT)
        .pool_idle_timeout(IDLE_LIMIT)
        // Some servers get the length of what they compress wrong. If one compresses anyway, that is read.
        .default_headers(HeaderMap::from_iter([(
            ACCEPT_ENCODING,
            HeaderValue::from_static("identity"),
        )]))
        .user_agent(concat!("mcp-receipt/", env!("CARGO_PKG_VERSION")))
        .tls_certs_merge(EXTRA_ROOTS.iter().cloned())
}

pub(super) fn client() -> Result<Client, Error> {
    builder()
        .build()
        .map_err(|error| Error::Remote(explain(error)))
}

/// The proxy that a request to `url` goes through, without its credentials.
pub(super) fn proxy_for(url: &str) -> Option<Uri> {
    let proxy = Matcher::from_env().intercept(&url.parse().ok()?)?;
    Some(proxy.uri().clone())
}

/// With its causes and what would mend it, and without the URL, which may hold a key.
pub(super) fn explain(error: reqwest::Error) -> String {
    let advice = advice(&error);
    chain(&error.without_url()) + &advice
}

/// The error and its causes, in one line.
pub(super) fn chain(error: &(dyn StdError + 'static)) -> String {
    Vec::from_iter(causes(error).map(ToString::to_string)).join(": ")
}

/// What to add to an error that a failed connection caused. It is empty for any other.
pub(super) fn advice(error: &(dyn StdError + 'static)) -> String {
    let failed = causes(error).find_map(|cause| cause.downcast_ref::<reqwest::Error>());
    let Some(url) = failed.filter(|it| it.is_connect()).and_then(|it| it.url()) else {
        return String::new();
    };
    match tls_error(error) {
        Some(error) => format!("; {}", tls_advice(error)),
        None => format!("; {}", route_advice(url)),
    }
}

/// Trying again would not mend one.
pub(super) fn tls_error<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a rustls::Error> {
    causes(error).find_map(|mut cause| {
        // `source` skips what an `io::Error` wraps.
        while let Some(wrapped) = cause.downcast_ref().and_then(io::Error::get_ref) {
            cause = wrapped;
        }
        cause.downcast_ref()
    })
}

fn tls_advice(error: &rustls::Error) -> &'static str {
    use CertificateError::{Expired, ExpiredContext, NotValidForName, NotValidForNameContext};
    match error {
        rustls::Error::InvalidCertificate(Expired | ExpiredContext { .. }) => {
            "the server must renew its certificate, unless this machine's clock is wrong"
        }
        rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            "the URL must use a name that the certificate has"
        }
        rustls::Error::InvalidCertificate(_) => {
            "if a private CA signed the server's certificate, set NODE_EXTRA_CA_CERTS or SSL_CERT_FILE \
             to that CA's PEM file; the server's own certificate must not be marked CA:TRUE"
        }
        _ => {
            "check that the server speaks TLS 1.2 or later at this port, and wants no client certificate"
        }
    }
}

fn route_advice(url: &Url) -> String {
    let variable = format!("{}_PROXY", url.scheme().to_ascii_uppercase());
    let host = url.host_str().unwrap_or_default();
    match proxy_for(&url.origin().ascii_serialization()) {
        Some(proxy) => format!(
            "this went through the proxy {proxy}, so check {variable} and ALL_PROXY, or add {host} to NO_PROXY"
        ),
        None => format!(
            "check the name {host} and its port, or set {variable} if only a proxy reaches it"
        ),
    }
}

fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    iter::successors(Some(error), |&error| error.source())
}

fn extra_roots() -> Vec<Certificate> {
    let value_of = |variable| env::var_os(variable).filter(|value| !value.is_empty());
    let mut roots = Vec::new();
    for variable in CA_FILE_VARIABLES {
        if let Some(file) = value_of(variable) {
            let loaded = load_certs_from_paths(Some(file.as_ref()), None);
            roots.extend(roots_or_warning(variable, &loaded));
        }
    }
    for folder in value_of(CA_FOLDERS_VARIABLE)
        .iter()
        .flat_map(env::split_paths)
    {
        let loaded = load_certs_from_paths(None, Some(&folder));
        roots.extend(roots_or_warning(CA_FOLDERS_VARIABLE, &loaded));
    }
    // The platform's verifier would now read that file alone. OpenSSL and the hosts still read these.
    if value_of("SSL_CERT_FILE").is_some() && value_of(CA_FOLDERS_VARIABLE).is_none() {
        for folder in openssl_probe::candidate_cert_dirs() {
            roots.extend(usable_roots(&load_certs_from_paths(None, Some(folder))));
        }
    }
    roots
}

/// A bad file is only a warning, as in Node, since this server may not need it.
fn roots_or_warning(variable: &str, loaded: &CertificateResult) -> Vec<Certificate> {
    let roots = usable_roots(loaded);
    if roots.is_empty() {
        let why = loaded.errors.first();
        let why = why.map_or("it has no PEM certificate".to_owned(), ToString::to_string);
        say(&format!("mcp-receipt: {variable} is ignored: {why}"));
    }
    roots
}

/// One certificate that `rustls` can't read would keep the client from being built.
fn usable_roots(loaded: &CertificateResult) -> Vec<Certificate> {
    let roots = loaded.certs.iter();
    roots
        .filter(|&root| RootCertStore::empty().add(root.clone()).is_ok())
        .flat_map(|root| Certificate::from_der(root))
        .collect()
}
