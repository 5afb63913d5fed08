//! What `--package` asks for.

use std::{fmt, str::FromStr};

use mcp_receipt_advisories::{Ecosystem, Package};

use super::Component;

#[derive(Clone)]
pub(crate) struct Query {
    name: String,
    version: Option<String>,
}

/// What can't be any package must not get the answer that it never ran.
#[derive(Debug, thiserror::Error)]
pub(crate) enum QueryError {
    #[error("write NAME or NAME@VERSION, such as zod@4.1.0 or @scope/name@1.2.3")]
    Name,
    #[error("give one exact version, or leave it out to list them all")]
    Version,
}

impl FromStr for Query {
    type Err = QueryError;

    fn from_str(text: &str) -> Result<Self, QueryError> {
        // The `@` of a scope comes first.
        let (name, version) = match text.rsplit_once('@') {
            Some((name, version)) if !name.is_empty() => (name, Some(version)),
            _ => (text, None),
        };
        if !is_name(name) {
            return Err(QueryError::Name);
        }
        let is_exact = |version| Ecosystem::ALL.iter().any(|order| order.can_order(version));
        if !version.is_none_or(is_exact) {
            return Err(QueryError::Version);
        }
        Ok(Self {
            name: name.to_owned(),
            version: version.map(str::to_owned),
        })
    }
}

/// It refuses patterns, lists, purls, pip's requirements, an image's tag and a bare scope.
fn is_name(name: &str) -> bool {
    let last_part = name.rsplit('/').next().unwrap_or_default();
    !last_part.is_empty()
        && !last_part.contains(['@', ':'])
        && !name.starts_with("pkg:")
        && !name.contains(|sign: char| sign.is_whitespace() || "*?,<=>[^".contains(sign))
}

impl Query {
    pub(crate) fn admits(&self, component: &Component) -> bool {
        self.names(component) && self.may_be_version_of(component)
    }

    /// Whatever the version.
    pub(crate) fn names(&self, component: &Component) -> bool {
        let is_spelling = |package: Package<'_>| {
            package.ecosystem.normalize(package.name) == package.ecosystem.normalize(&self.name)
        };
        component.name.eq_ignore_ascii_case(&self.name) || component.candidates().any(is_spelling)
    }

    /// A version that is missing or can't be ordered can't be ruled out.
    fn may_be_version_of(&self, component: &Component) -> bool {
        let Some(wanted) = &self.version else {
            return true;
        };
        let mut readings = component
            .candidates()
            .filter(|package| package.ecosystem.can_order(package.version))
            .peekable();
        // To npm, `4.1` is every 4.1.x.
        let is_in_series = |package: &Package<'_>| {
            package.ecosystem == Ecosystem::Npm
                && package.version.starts_with(&format!("{wanted}."))
        };
        readings.peek().is_none()
            || readings.any(|package| {
                is_in_series(&package) || package.ecosystem.is_release(package.version, wanted)
            })
    }
}

impl fmt::Display for Query {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.version {
            Some(version) => write!(formatter, "{} {version}", self.name),
            None => formatter.write_str(&self.name),
        }
    }
}
