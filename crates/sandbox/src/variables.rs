//! The variables that every confined server gets.

/// They describe the machine, and no program starts well without them.
const BASIC: [&str; 13] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "LANG",
    "LANGUAGE",
    "TZ",
    "TMPDIR",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "VIRTUAL_ENV",
    "PYTHONPYCACHEPREFIX",
];

/// Whether a confined server gets this variable without a grant.
pub fn is_basic_variable(name: &str) -> bool {
    BASIC.contains(&name) || name.starts_with("LC_")
}
