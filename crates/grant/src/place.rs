//! Paths and URLs, judged by their spelling alone and the same on every system.
//!
//! Servers normalise these in many ways, so a spelling that they could disagree on fits nothing.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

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

/// As [`host`], but it may also be `*`, with or without a port.
pub(crate) fn host_or_any(pattern: &str) -> Result<String, Error> {
    match any_host(pattern) {
        Some(_) => Ok(pattern.to_owned()),
        None => host(pattern),
    }
}

/// Whether `pattern` is `*`, and allows `port` or else some port.
pub(crate) fn is_any_host(pattern: &str, port: Option<u16>) -> bool {
    any_host(pattern).is_some_and(|wanted| is_port(port, wanted))
}

/// If `pattern` is `*`, the port that it has.
fn any_host(pattern: &str) -> Option<Option<u16>> {
    match pattern.strip_prefix('*')? {
        "" => Some(None),
        rest => {
            let port = rest
                .strip_prefix(':')
                .filter(|port| !port.starts_with('+'))?;
            port.parse().ok().map(Some)
        }
    }
}

fn is_port(port: Option<u16>, wanted: Option<u16>) -> bool {
    port.zip(wanted).is_none_or(|(port, wanted)| port == wanted)
}

/// Whether `address` is on the internet at large, by IANA's registries of special addresses.
pub(crate) fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => match address.segments() {
            // NAT64 leads to the IPv4 address at its end.
            [0x64, 0xff9b, 0, 0, 0, 0, ..] => is_public_v4((address.to_bits() as u32).into()),
            // Teredo and other protocols, documentation, and 6to4.
            [0x2001, ..0x200 | 0xdb8, ..] | [0x2002 | 0x3fff, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    // This network, carriers' NAT, protocols, benchmarks, multicast and beyond, and Azure's host agent.
    let is_special = matches!(
        address.octets(),
        [0, ..]
            | [100, 64..128, ..]
            | [192, 0, 0, _]
            | [198, 18 | 19, ..]
            | [224..=255, ..]
            | [168, 63, 129, 16]
    );
    let is_local = address.is_loopback() || address.is_private() || address.is_link_local();
    !is_special && !is_local && !address.is_documentation()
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
    is_host && is_port(port, wanted_port)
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
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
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
        assert!(!is_under(r"C:\Data\a", r"C:\data") && !is_under(r"c:\data\a", r"C:\data"));
        assert!(!is_under(r"C:data\a", r"C:\data") && !is_under(r"\\?\C:\data", r"C:\data"));
        assert!(!is_under(r"D:\data\a", r"C:\data") && !is_under("/C:/data/a", r"C:\data"));
    }

    #[test]
    fn only_the_internet_at_large_is_public() {
        for address in [
            "1.2.3.4",
            "100.128.0.1",
            "172.32.0.1",
            "2600::1",
            "::ffff:1.2.3.4",
            "64:ff9b::1.2.3.4",
        ] {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
        let others = "0.0.0.0 10.1.2.3 100.100.1.1 127.0.0.2 169.254.1.1 172.31.0.1 192.0.0.8 192.168.1.1 \
            198.18.0.1 224.0.0.1 255.255.255.255 :: ::1 ::1.2.3.4 ::ffff:127.0.0.1 64:ff9b::10.0.0.1 \
            2001::1 2002:7f00:1:: fd00::1 fe80::1 ff02::1";
        for address in others.split_whitespace() {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
    }

    #[test]
    fn any_host_is_for_a_sandbox_and_no_bound() {
        assert!(host_or_any("*").is_ok() && host_or_any("*:443").is_ok());
        for pattern in ["*:", "*:+1", "*:65536", "**", "*a", "*.*"] {
            assert!(host_or_any(pattern).is_err(), "{pattern}");
        }
        assert!(host("*").is_err() && !has_host("https://example.com/", "*"));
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
