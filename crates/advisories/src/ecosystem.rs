//! The registries whose names and versions are understood.

use std::{borrow::Cow, fmt};

use serde::Serialize;

use crate::version::{Scheme, Version};

/// Where a package comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(into = "&str")]
pub enum Ecosystem {
    /// Names are exact, and versions follow SemVer 2.0.
    Npm,
    /// Names follow PEP 503, and versions PEP 440.
    PyPi,
}

impl Ecosystem {
    /// Every one.
    pub const ALL: [Self; 2] = [Self::Npm, Self::PyPi];

    /// The one that OSV calls so. Records that people write don't always keep to its capitals.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|ecosystem| name.eq_ignore_ascii_case((*ecosystem).into()))
    }

    /// The one spelling of a package's name.
    pub fn normalize(self, name: &str) -> Cow<'_, str> {
        match self {
            Self::Npm => name.into(),
            Self::PyPi => {
                let words = name.split(['-', '_', '.']).filter(|word| !word.is_empty());
                Vec::from_iter(words).join("-").to_lowercase().into()
            }
        }
    }

    /// Whether `version` has a place in its order.
    pub fn can_order(self, version: &str) -> bool {
        self.scheme().parse(version).is_some()
    }

    /// Whether `installed` is the release `named`, however the two are spelled.
    pub fn is_release(self, installed: &str, named: &str) -> bool {
        let scheme = self.scheme();
        let is_same = |(installed, named): (Version, Version)| {
            installed == named || installed.public() == named
        };
        installed == named
            || Option::zip(scheme.parse(installed), scheme.parse(named)).is_some_and(is_same)
    }

    pub(crate) fn scheme(self) -> Scheme {
        match self {
            Self::Npm => Scheme::SemVer,
            Self::PyPi => Scheme::Pep440,
        }
    }
}

impl From<Ecosystem> for &str {
    fn from(ecosystem: Ecosystem) -> Self {
        match ecosystem {
            Ecosystem::Npm => "npm",
            Ecosystem::PyPi => "PyPI",
        }
    }
}

impl fmt::Display for Ecosystem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str((*self).into())
    }
}
