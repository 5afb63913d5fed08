//! The cookies that servers set. Unlike in a browser, each goes back to its own origin alone.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use reqwest::{
    Url,
    cookie::{CookieStore, Jar},
    header::{COOKIE, HeaderMap, HeaderValue, SET_COOKIE},
};

/// By origin.
#[derive(Default)]
pub(super) struct Cookies(Mutex<BTreeMap<String, Jar>>);

impl Cookies {
    /// Takes in the `headers` of an answer.
    pub(super) fn keep(&self, headers: &HeaderMap, from: &Url) {
        if headers.contains_key(SET_COOKIE) {
            let mut jars = self.0.lock();
            let jar = jars.entry(from.origin().ascii_serialization()).or_default();
            jar.set_cookies(&mut headers.get_all(SET_COOKIE).iter(), from);
        }
    }

    /// After any that the user gave, since a request has one such header.
    pub(super) fn add_to(&self, headers: &mut HeaderMap, to: &Url) {
        let jars = self.0.lock();
        let jar = jars.get(&to.origin().ascii_serialization());
        let Some(cookies) = jar.and_then(|jar| jar.cookies(to)) else {
            return;
        };
        let all = headers.get(COOKIE).into_iter().chain([&cookies]);
        let joined = Vec::from_iter(all.map(HeaderValue::as_bytes)).join(b"; ".as_slice());
        if let Ok(joined) = HeaderValue::from_bytes(&joined) {
            headers.insert(COOKIE, joined);
        }
    }
}
