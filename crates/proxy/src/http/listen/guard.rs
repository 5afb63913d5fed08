//! Which requests may come in, and which headers may cross.

use std::net::IpAddr;

use hyper::{
    Method, StatusCode, Uri,
    header::{CONTENT_TYPE, HOST, HeaderMap, HeaderValue, ORIGIN},
    http::request::Parts,
};

/// With those that start with `mcp-`. A client's credentials are for us, not for the server.
const TO_SERVER: [&str; 7] = [
    "accept",
    "content-type",
    "last-event-id",
    "user-agent",
    "traceparent",
    "tracestate",
    "baggage",
];
const TO_CLIENT: [&str; 5] = [
    "content-type",
    "cache-control",
    "retry-after",
    "allow",
    "x-accel-buffering",
];

/// Why a request is refused before its body is read.
pub(super) fn objection(request: &Parts, hosts: &[String]) -> Option<(StatusCode, &'static str)> {
    let all = |name| request.headers.get_all(name).iter();
    let is_allowed = |value| names_allowed_host(value, hosts);
    if all(HOST).count() != 1 || !all(HOST).chain(all(ORIGIN)).all(is_allowed) {
        return Some((
            StatusCode::FORBIDDEN,
            "refused this request's Host or Origin; see --allow-host",
        ));
    }
    if request.uri.path().starts_with("/.well-known/") {
        return Some((
            StatusCode::NOT_FOUND,
            "needs no login; it has its own credentials for the server",
        ));
    }
    if ![Method::POST, Method::GET, Method::DELETE].contains(&request.method) {
        return Some((
            StatusCode::METHOD_NOT_ALLOWED,
            "takes only POST, GET and DELETE",
        ));
    }
    // The server would decode the body otherwise than we do.
    if all(CONTENT_TYPE).any(names_other_charset) {
        return Some((StatusCode::UNSUPPORTED_MEDIA_TYPE, "takes only UTF-8"));
    }
    None
}

fn names_allowed_host(value: &HeaderValue, hosts: &[String]) -> bool {
    let uri = Uri::try_from(value.as_bytes()).ok();
    let host = uri
        .as_ref()
        .and_then(Uri::host)
        .unwrap_or_default()
        .trim_matches(['[', ']']);
    host.parse::<IpAddr>()
        .is_ok_and(|address| address.is_loopback())
        || host.eq_ignore_ascii_case("localhost")
        || hosts.iter().any(|own| own.eq_ignore_ascii_case(host))
}

fn names_other_charset(content_type: &HeaderValue) -> bool {
    String::from_utf8_lossy(content_type.as_bytes())
        .to_ascii_lowercase()
        .replace(['"', ' '], "")
        .split(';')
        .any(|parameter| parameter.starts_with("charset") && parameter != "charset=utf-8")
}

pub(super) fn for_server(headers: &HeaderMap) -> HeaderMap {
    kept(headers, &TO_SERVER)
}

pub(super) fn for_client(headers: &HeaderMap) -> HeaderMap {
    kept(headers, &TO_CLIENT)
}

fn kept(headers: &HeaderMap, names: &[&str]) -> HeaderMap {
    let kept = headers
        .iter()
        .filter(|(name, _)| names.contains(&name.as_str()) || name.as_str().starts_with("mcp-"));
    kept.map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}
