//! The two orders of versions.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scheme {
    SemVer,
    Pep440,
}

/// Only versions of one [`Scheme`] are compared.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Version {
    /// OSV's `"introduced": "0"`, which comes even before `0.0.0-alpha`.
    Least,
    SemVer(semver::Version),
    Pep440(pep440_rs::Version),
}

impl Scheme {
    pub(crate) fn parse(self, text: &str) -> Option<Version> {
        match self {
            Self::SemVer => parse_semver(text).map(Version::SemVer),
            Self::Pep440 => text.parse().ok().map(Version::Pep440),
        }
    }
}

impl Version {
    /// The release that a local version, such as `2.1.0+cpu`, is a build of.
    pub(crate) fn public(&self) -> Self {
        match self {
            Self::Pep440(version) => Self::Pep440(version.clone().without_local()),
            other => other.clone(),
        }
    }
}

/// npm takes `v1.2.3` for `1.2.3`, and records have `1.2` for `1.2.0`. Build metadata has no precedence.
fn parse_semver(text: &str) -> Option<semver::Version> {
    let text = text.trim().trim_start_matches(['v', '=']);
    let (release, suffix) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
    let padding = ".0".repeat(2_usize.saturating_sub(release.matches('.').count()));
    let mut version = semver::Version::parse(&format!("{release}{padding}{suffix}")).ok()?;
    version.build = semver::BuildMetadata::EMPTY;
    Some(version)
}
