//! Paths and URLs, judged by their spelling alone and the same on every system.
//!
//! Servers normalise these in many ways, so a spelling that they could disagree on fits nothing.

use crate::Error;

/// `path`, if it can be a folder in a grant.
pub(crate) fn folder(path: &str) -> Result<String, Error> {
    if steps(path, is_windows(path)).is_none() {
        return Err(Error::term(
            path,
            "a folder is an absolute path without `..`",
        ));
    }
    Ok(path.to_owned())
}

pub(crate) fn is_under(path: &str, folder: &str) -> bool {
    let windows = is_windows(folder);
    let both = steps(path, windows).zip(steps(folder, windows));
    both.is_some_and(|(path, folder)| path.starts_with(&folder))
}

/// Whether some reader could take a part of this path or URI for a step up.
pub(crate) fn climbs(text: &str) -> bool {
    let decoded = [
        ("%25", "%"),
        ("%2e", "."),
        ("%2f", "/"),
        ("%5c", "/"),
        ("%20", " "),
    ]
    .iter()
    .fold(text.to_ascii_lowercase(), |text, (code, plain)| {
        text.replace(code, plain)
    });
    // Windows drops trailing dots and spaces, and some servers strip quotes.
    let is_dots = |part: &str| {
        part.contains("..")
            && part
                .chars()
                .all(|c| c.is_whitespace() || ".'\"".contains(c))
    };
    text.contains(char::is_control) || decoded.split(['/', '\\', '?', '#', ';']).any(is_dots)
}

fn is_windows(path: &str) -> bool {
    matches!(path.as_bytes(), [drive, b':', b'/' | b'\\', ..] if drive.is_ascii_alphabetic())
}

/// The names along an absolute path that only descends.
fn steps(path: &str, windows: bool) -> Option<Vec<&str>> {
    let is_absolute = if windows {
        is_windows(path)
    } else {
        path.starts_with('/')
    };
    if !is_absolute || climbs(path) {
        return None;
    }
    let names = path.split(|c| c == '/' || (windows && c == '\\'));
    Some(names.filter(|name| !matches!(*name, "" | ".")).collect())
}

/// `pattern` in lower case, if it is a host or `*.` and a domain, with or without a port.
pub(crate) fn host(pattern: &str) -> Result<String, Error> {
    match split_port(pattern.strip_prefix("*.").unwrap_or(pattern)) {
        Some(_) => Ok(pattern.to_ascii_lowercase()),
        None => Err(Error::term(
            pattern,
            "a host reads example.com, *.example.com or example.com:8443, in ASCII",
        )),
    }
}

pub(crate) fn has_host(url: &str, pattern: &str) -> bool {
    let url = url.to_ascii_lowercase();
    let found = [("https://", 443), ("http://", 80)]
        .into_iter()
        .find_map(|(scheme, usual)| {
            let authority = url.strip_prefix(scheme)?.split(['/', '?', '#']).next()?;
            split_port(authority).map(|(host, port)| (host, port.unwrap_or(usual)))
        });
    // White space could part two URLs.
    let is_one_word = !url.contains(|c: char| c.is_whitespace() || c.is_control());
    is_one_word && found.is_some_and(|(host, port)| fits(host, Some(port), pattern))
}

/// Without a `port`, whether some port would fit.
pub(crate) fn fits(host: &str, port: Option<u16>, pattern: &str) -> bool {
    let domain = pattern.strip_prefix("*.");
    let Some((wanted, wanted_port)) = split_port(domain.unwrap_or(pattern)) else {
        return false;
    };
    let is_host = match domain {
        Some(_) => host
            .strip_suffix(wanted)
            .is_some_and(|start| start.ends_with('.')),
        None => host == wanted,
    };
    is_host
        && port
            .zip(wanted_port)
            .is_none_or(|(port, wanted)| port == wanted)
}

/// None if there is anything but a plain host and port: a user, an escape, a backslash.
pub(crate) fn split_port(authority: &str) -> Option<(&str, Option<u16>)> {
    let (host, port) = match authority.rsplit_once(':') {
        Some((host, port)) if !authority.ends_with(']') && !port.starts_with('+') => {
            (host, Some(port.parse().ok()?))
        }
        _ => (authority, None),
    };
    let is_label = |label: &str| {
        !label.is_empty()
            && label
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    let is_plain = match host
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
    {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => host.split('.').all(is_label),
    };
    is_plain.then_some((host, port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_under_a_folder_only_if_every_reader_agrees() {
        for path in [
            "/data",
            "/data/",
            "/data/a b/c..d",
            "/data//./é",
            "/data/..a",
            "/./data/a",
        ] {
            assert!(is_under(path, "/data/"), "{path}");
        }
        for path in [
            "/data-private/a",
            "/Data/a",
            "/",
            "",
            "data/a",
            "~/data",
            "file:///data/a",
            r"/data\a",
            "/data/..",
            "/data/a/../b",
            r"/data/..\a",
            "/data/%2E%2e/a",
            "/data/%252e.%2fa",
            "/data/.. /a",
            "/data/..\"",
            "/data/a\0",
            "/data/a\n/etc/passwd",
        ] {
            assert!(!is_under(path, "/data"), "{path}");
        }
        assert!(is_under("C:/data/a", r"C:\data") && is_under("/etc", "/"));
        assert!(!is_under(r"D:\data\a", r"C:\data") && !is_under("/C:/data/a", r"C:\data"));
    }

    #[test]
    fn a_url_has_a_host_only_if_every_reader_agrees() {
        for (url, pattern) in [
            ("https://example.com", "example.com"),
            ("HTTP://EXAMPLE.com:8080/a@b?c#d", "example.com"),
            ("https://a.b.example.com/", "*.example.com"),
            ("https://example.com/", "example.com:443"),
            ("http://[::1]:80/", "[::1]"),
        ] {
            assert!(has_host(url, pattern), "{url}");
        }
        for url in [
            "https://example.com.other.test/",
            "https://notexample.com/",
            "https://example.com@other.test/",
            "https://other.test@example.com/",
            r"https://other.test\.example.com/",
            r"https://example.com\@other.test/",
            "https://other.test#.example.com",
            "https://other.test/example.com",
            "https://example%2ecom/",
            "https://example.com:80:81/",
            "https://example.com/ https://other.test/",
            "https:example.com",
            "file://example.com/etc",
            "//example.com/",
        ] {
            assert!(
                !has_host(url, "example.com") && !has_host(url, "*.example.com"),
                "{url}"
            );
        }
        assert!(!has_host("https://example.com/", "*.example.com"));
        assert!(!has_host("http://example.com/", "example.com:443"));
    }
}
