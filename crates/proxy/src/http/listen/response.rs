//! Builds the responses that clients get.

use std::convert::Infallible;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, combinators::BoxBody};
use hyper::{
    StatusCode,
    header::{CONTENT_TYPE, HeaderMap, HeaderValue},
};
use serde_json::json;

use crate::http::exchange::JSON;

pub(super) type Response = hyper::Response<BoxBody<Bytes, Infallible>>;

/// Several messages or batches as one batch.
pub(super) fn merge(mut all: Vec<Vec<u8>>) -> Vec<u8> {
    if all.len() == 1 {
        return all.swap_remove(0);
    }
    let members = all.iter().map(|one| one.trim_ascii()).map(|one| {
        one.strip_prefix(b"[")
            .and_then(|rest| rest.strip_suffix(b"]"))
            .unwrap_or(one)
    });
    [
        b"[",
        members.collect::<Vec<_>>().join(&b',').as_slice(),
        b"]",
    ]
    .concat()
}

pub(super) fn failure(status: StatusCode, why: &str) -> Response {
    let error = json!({"jsonrpc": "2.0", "error": {"code": -32603, "message": format!("mcp-receipt {why}")}});
    message(status, error.to_string().into())
}

pub(super) fn message(status: StatusCode, message: Vec<u8>) -> Response {
    response(
        status,
        HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(JSON))]),
        Full::from(message).boxed(),
    )
}

pub(super) fn response(
    status: StatusCode,
    mut headers: HeaderMap,
    body: BoxBody<Bytes, Infallible>,
) -> Response {
    // A server's page must not run in a browser as one of ours, whose Origin we would allow.
    headers.insert(
        "content-security-policy",
        HeaderValue::from_static("sandbox"),
    );
    let mut response = Response::new(body);
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    response
}
