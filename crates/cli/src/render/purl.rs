//! Package URLs. The `packageurl` crate would lowercase npm's `JSONStream`, which names another package.

use mcp_receipt_advisories::{Ecosystem, Package};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};

const ENCODED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'.')
    .remove(b'-')
    .remove(b'_')
    .remove(b'~')
    .remove(b':');

pub(super) fn of_package(package: Package<'_>) -> String {
    let name = package.ecosystem.normalize(package.name);
    let scoped = name.split_once('/').filter(|_| name.starts_with('@'));
    let path = match (package.ecosystem, scoped) {
        (Ecosystem::Npm, Some((scope, name))) => format!("npm/{}/{}", encode(scope), encode(name)),
        (Ecosystem::Npm, None) => format!("npm/{}", encode(&name)),
        (Ecosystem::PyPi, _) => format!("pypi/{}", encode(&name)),
    };
    match package.version {
        "" => format!("pkg:{path}"),
        version => format!("pkg:{path}@{}", encode(version)),
    }
}

/// It has no version. That would be the digest of the image's manifest, and a log has only its ID.
pub(super) fn of_image(repository: &str) -> String {
    match repository.rsplit_once('/') {
        Some((_, name)) => format!(
            "pkg:oci/{}?repository_url={}",
            encode(&name.to_lowercase()),
            encode(repository)
        ),
        None => format!("pkg:oci/{}", encode(&repository.to_lowercase())),
    }
}

fn encode(text: &str) -> PercentEncode<'_> {
    utf8_percent_encode(text, ENCODED)
}
