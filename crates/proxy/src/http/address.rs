//! A server's URL, and what may be shown of it.

use std::{fmt, ops::Range};

use base64::prelude::{BASE64_STANDARD, Engine};
use mcp_receipt_text::looks_like_key;
use percent_encoding::percent_decode_str;
use reqwest::{Url, header::HeaderValue};

use crate::Error;

const MASK: &str = "*";
/// Shorter text turns up everywhere, so it is masked only where it stands in the URL.
const SHORTEST_SECRET: usize = 4;
/// A query or a header also holds words such as `true`.
const SHORTEST_QUERY_SECRET: usize = 8;

/// A server's URL. It is displayed as the log has it: without credentials, a query or a key.
#[derive(Clone)]
pub struct Address {
    /// Without its userinfo.
    pub(super) url: Url,
    /// The userinfo, as an `Authorization` header.
    pub(super) basic: Option<HeaderValue>,
    masked_path: String,
    /// What must not be quoted, the longest first.
    secrets: Vec<String>,
}

/// A URL whose placeholders are being replaced.
#[derive(Default)]
struct Filling {
    real: String,
    masked: String,
    /// The path's segments that came from variables.
    secrets: Vec<String>,
}

impl Address {
    /// Each `{NAME}` in `template` stands for the value of that one of `variables`.
    pub fn new(template: &str, variables: &[(String, String)]) -> Result<Self, Error> {
        let filling = Filling::of(template, variables);
        let mut url = parse_url(&filling.real)?;
        let masked_path = mask_keys(parse_url(&filling.masked)?.path());
        let password = decoded(url.password().unwrap_or_default());
        let mut address = Self {
            basic: take_userinfo(&mut url),
            secrets: secrets_of(&url, filling.secrets),
            url,
            masked_path,
        };
        address.keep_secret(&password);
        if let Some(basic) = address.basic.clone() {
            address.keep_secret(basic.to_str().unwrap_or_default());
        }
        Ok(address)
    }

    /// Masks the long words of a credential from now on, as it does those of the URL.
    pub(super) fn keep_secret(&mut self, credential: &str) {
        let words = credential.split([' ', ';', '=']);
        let long = words.filter(|word| word.len() >= SHORTEST_QUERY_SECRET);
        self.secrets.extend(long.map(str::to_owned));
        self.secrets
            .sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    }

    /// The name of a server that was given none.
    pub fn name(&self) -> String {
        self.name_with(&self.masked_path)
    }

    /// The same with any key in it, as an earlier release logged it.
    pub fn unmasked_name(&self) -> String {
        self.name_with(self.url.path())
    }

    /// The origin and the path, with any key in it.
    pub fn unmasked(&self) -> String {
        unmasked(&self.url)
    }

    /// What may be shown of a URL to which this one led.
    pub(super) fn mask(&self, other: &Url) -> String {
        let own = self.url.path().trim_end_matches('/');
        let path = match other.path().strip_prefix(own) {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                self.masked_path.trim_end_matches('/').to_owned() + &self.redact(rest)
            }
            _ => self.redact(other.path()),
        };
        other.origin().ascii_serialization() + &mask_keys(&path)
    }

    /// For text that may quote the URL, as an error page does.
    pub(super) fn redact(&self, text: &str) -> String {
        let origin = self.url.origin().ascii_serialization();
        let redact_piece = |piece: &str| {
            let secrets = self.secrets.iter();
            secrets.fold(piece.to_owned(), |text, secret| text.replace(secret, MASK))
        };
        let pieces = Vec::from_iter(text.split(&origin).map(redact_piece));
        pieces.join(&origin)
    }

    fn name_with(&self, path: &str) -> String {
        let host = self.url.host_str().unwrap_or_default();
        let path = path.trim_end_matches('/').trim_end_matches("/mcp");
        match self.url.port() {
            Some(port) => format!("{host}:{port}{path}"),
            None => format!("{host}{path}"),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = self.url.origin().ascii_serialization();
        write!(out, "{origin}{}", self.masked_path)
    }
}

impl Filling {
    /// In one pass, so that no value is searched for placeholders.
    fn of(template: &str, variables: &[(String, String)]) -> Self {
        let mut filling = Self::default();
        let mut rest = template;
        while let Some((before, after)) = rest.split_once('{') {
            filling.push_text(before);
            let placeholder = variables.iter().find_map(|(name, value)| {
                Some((value, after.strip_prefix(name.as_str())?.strip_prefix('}')?))
            });
            if let Some((value, after)) = placeholder {
                filling.push_value(value);
                rest = after;
            } else {
                filling.push_text("{");
                rest = after;
            }
        }
        filling.push_text(rest);
        filling
    }

    fn push_text(&mut self, text: &str) {
        self.real.push_str(text);
        self.masked.push_str(text);
    }

    fn push_value(&mut self, value: &str) {
        let path = path_of(&format!("{}{value}", self.real));
        let within = |at: usize| at.saturating_sub(self.real.len());
        let (rest, query) = value.split_at(within(path.end));
        let (origin, path) = rest.split_at(within(path.start));
        self.push_text(origin);
        if path.starts_with('/') {
            self.masked.push('/');
        }
        if !path.trim_start_matches('/').is_empty() {
            self.masked.push_str(MASK);
        }
        self.real.push_str(path);
        self.secrets.extend(path.split('/').map(str::to_owned));
        self.push_text(query);
    }
}

/// Where the path is in the start of a URL.
fn path_of(url: &str) -> Range<usize> {
    let end = url.find(['?', '#']).unwrap_or(url.len());
    let host = url[..end].find("://").map_or(end, |at| at + "://".len());
    url[host..end].find('/').map_or(end, |at| host + at)..end
}

pub(super) fn parse_url(text: &str) -> Result<Url, Error> {
    match Url::parse(text.trim()) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        // It isn't quoted, since it may hold a key.
        _ => Err(Error::Remote(
            "the URL must start with https:// or http://, and name a host".to_owned(),
        )),
    }
}

pub(super) fn unmasked(url: &Url) -> String {
    url.origin().ascii_serialization() + url.path()
}

fn mask_keys(path: &str) -> String {
    let mask = |segment| {
        if looks_like_key(segment) {
            MASK
        } else {
            segment
        }
    };
    Vec::from_iter(path.split('/').map(mask)).join("/")
}

fn take_userinfo(url: &mut Url) -> Option<HeaderValue> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    url.set_username("").ok()?;
    url.set_password(None).ok()?;
    let encoded = BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&pair)));
    let mut header = HeaderValue::try_from(format!("Basic {encoded}")).ok()?;
    header.set_sensitive(true);
    Some(header)
}

/// Each secret of `url`, as it is sent and as a server would decode it.
fn secrets_of(url: &Url, mut secrets: Vec<String>) -> Vec<String> {
    secrets.retain(|secret| secret.len() >= SHORTEST_SECRET);
    let is_secret = |segment: &&str| looks_like_key(segment) || secrets.contains(&decoded(segment));
    let segments = Vec::from_iter(url.path().split('/').filter(is_secret));
    let values = url
        .query()
        .unwrap_or_default()
        .split('&')
        .map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value))
        .filter(|value| value.len() >= SHORTEST_QUERY_SECRET);
    for secret in segments.into_iter().chain(values) {
        secrets.extend([secret.to_owned(), decoded(secret)]);
    }
    secrets
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_variable_adds_to_the_path_is_masked() {
        let cases = [
            (
                "https://h/{A}/mcp?{A}",
                "x/y",
                "https://h/x/y/mcp?x/y",
                "https://h/*/mcp",
            ),
            (
                "https://h/k-{A}/{B}",
                "{A}",
                "https://h/k-%7BA%7D/%7BB%7D",
                "https://h/k-*/%7BB%7D",
            ),
            ("https://h{A}", "/x?y", "https://h/x?y", "https://h/*"),
            ("https://h/mcp{A}", "?y", "https://h/mcp?y", "https://h/mcp"),
            ("https://h/mcp{A}", "", "https://h/mcp", "https://h/mcp"),
            ("https://{A}@h/mcp", "u:p", "https://h/mcp", "https://h/mcp"),
            (
                "https://h:{A}/mcp",
                "8",
                "https://h:8/mcp",
                "https://h:8/mcp",
            ),
            (
                "{A}/mcp",
                "http://h/v1",
                "http://h/v1/mcp",
                "http://h/*/mcp",
            ),
            (
                "{A}",
                "http://h/0123456789abcdef?k",
                "http://h/0123456789abcdef?k",
                "http://h/*",
            ),
        ];
        for (template, value, real, shown) in cases {
            let address = Address::new(template, &[("A".to_owned(), value.to_owned())]).unwrap();
            assert_eq!(address.url.as_str(), real);
            assert_eq!(address.to_string(), shown);
        }
    }
}
