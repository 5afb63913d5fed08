//! Times as people write and read them. All are UTC unless they carry an offset.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Timestamp, civil, tz::TimeZone};
use mcp_receipt_core::Period;

const FORMS: &str = "give a date (2026-03-09), a time (2026-03-09T14:30, \
    UTC unless it ends in an offset) or an age (2h, 7d)";

/// Microseconds since 1970 at which `text` starts.
pub fn parse_start(text: &str) -> Result<u64, &'static str> {
    text.parse::<Timestamp>()
        .ok()
        .or_else(|| parse_civil(text))
        .or_else(|| parse_age(text))
        .map(microseconds)
        .ok_or(FORMS)
}

fn parse_civil(text: &str) -> Option<Timestamp> {
    let time = text.parse::<civil::DateTime>().ok()?;
    Some(time.to_zoned_datetime(TimeZone::UTC).ok()?.timestamp())
}

fn parse_age(text: &str) -> Option<Timestamp> {
    // The verifier in a web page has no clock.
    if cfg!(target_family = "wasm") {
        return None;
    }
    let age = text.parse::<Span>().ok()?.abs();
    let now = Timestamp::now().to_zoned_datetime(TimeZone::UTC);
    Some(now.checked_sub(age).ok()?.timestamp())
}

/// The last microsecond that `text` takes in: a date means that whole day.
pub fn parse_end(text: &str) -> Result<u64, &'static str> {
    let is_date = text.parse::<civil::Date>().is_ok() && !text.contains(['T', 't', ' ']);
    Ok(parse_start(text)? + if is_date { 86_400_000_000 - 1 } else { 0 })
}

/// An empty period would clear any log.
pub fn check_order(period: Period) -> Result<(), &'static str> {
    match period.since.zip(period.until) {
        Some((since, until)) if since > until => Err("--since is later than --until; swap them"),
        _ => Ok(()),
    }
}

/// When a span from now ends, or else as [`parse_end`].
pub fn parse_deadline(text: &str) -> Result<u64, &'static str> {
    let Ok(span) = text.parse::<Span>() else {
        return parse_end(text).map_err(|_| "give a span (30m, 12h, 90d), a date or a time");
    };
    let end = Timestamp::now()
        .to_zoned_datetime(TimeZone::UTC)
        .checked_add(span);
    Ok(microseconds(
        end.map_err(|_| "that span is too long")?.timestamp(),
    ))
}

/// A span such as `30s` or `3d`.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let days = SpanRelativeTo::days_are_24_hours();
    match text.parse::<Span>().and_then(|span| span.to_duration(days)) {
        Ok(span) if span.is_positive() => Ok(span.unsigned_abs()),
        _ => Err("give a span such as 30s, 10m, 2h or 3d"),
    }
}

/// How long ago that was, such as "3 days ago".
pub fn ago(microseconds: u64) -> String {
    let minutes = now().saturating_sub(microseconds) / 60_000_000;
    let (number, unit) = match minutes {
        0 => return "just now".to_owned(),
        1..120 => (minutes, "minute"),
        120..2880 => (minutes / 60, "hour"),
        _ => (minutes / 1440, "day"),
    };
    format!("{} ago", crate::words::count(number, unit))
}

/// Microseconds since 1970.
pub fn now() -> u64 {
    microseconds(Timestamp::now())
}

fn microseconds(time: Timestamp) -> u64 {
    time.as_microsecond().try_into().unwrap_or(0)
}

/// To the second.
pub fn format(microseconds: u64) -> String {
    format_with(microseconds, 0)
}

/// To the microsecond.
pub fn format_exactly(microseconds: u64) -> String {
    format_with(microseconds, 6)
}

/// A claim beyond the calendar stays a number.
fn format_with(microseconds: u64, decimals: usize) -> String {
    let time = i64::try_from(microseconds)
        .ok()
        .and_then(|time| Timestamp::from_microsecond(time).ok());
    time.map_or_else(
        || microseconds.to_string(),
        |time| format!("{time:.decimals$}"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_of_dates_takes_in_both_days() {
        assert_eq!(
            format(parse_start("2026-03-03").unwrap()),
            "2026-03-03T00:00:00Z"
        );
        assert_eq!(
            format(parse_end("2026-03-09").unwrap()),
            "2026-03-09T23:59:59Z"
        );
        assert_eq!(
            format(parse_end("2026-03-09 14:30").unwrap()),
            "2026-03-09T14:30:00Z"
        );
        assert_eq!(
            format(parse_start("2026-03-09T14:30+02:00").unwrap()),
            "2026-03-09T12:30:00Z"
        );
        assert!(parse_start("7d").unwrap() < parse_start("2h").unwrap());
        assert_eq!(parse_start("03/09/2026"), Err(FORMS));
        assert_eq!(format(u64::MAX), u64::MAX.to_string());
    }
}
