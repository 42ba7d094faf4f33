//! Header values that are not gRPC's own. One that cannot be read counts as absent.

use std::time::{Duration, SystemTime};

use http::header::CONTENT_LENGTH;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::types::{Priority, Tenant};

/// Sets a header, unless the text is no header value or the map is full.
pub(crate) fn set(fields: &mut HeaderMap, name: &HeaderName, text: String) {
    if let Ok(value) = HeaderValue::try_from(text) {
        drop(fields.try_insert(name, value));
    }
}

/// Decimal digits and nothing else. A number too large to hold counts as the largest.
pub(crate) fn number(text: &[u8]) -> Option<u64> {
    let append = |number: u64, digit: &u8| number.saturating_mul(10).saturating_add(u64::from(digit - b'0'));
    (!text.is_empty() && text.iter().all(u8::is_ascii_digit)).then(|| text.iter().fold(0, append))
}

pub(crate) fn priority(value: &HeaderValue) -> Option<Priority> {
    let name = value.as_bytes().trim_ascii();
    Priority::ALL.into_iter().find(|priority| name.eq_ignore_ascii_case(priority.as_str().as_bytes()))
}

pub(crate) fn tenant(value: &HeaderValue) -> Option<Tenant> {
    let name = value.as_bytes().trim_ascii();
    (!name.is_empty()).then(|| Tenant::new(String::from_utf8_lossy(name)))
}

pub(crate) fn milliseconds(value: &HeaderValue) -> Option<Duration> {
    number(value.as_bytes().trim_ascii()).map(Duration::from_millis)
}

/// Seconds or a date, as in RFC 9110, section 10.2.3. A date that has passed means now.
pub(crate) fn retry_after(value: &HeaderValue) -> Option<Duration> {
    let text = value.to_str().ok()?.trim_ascii();
    let until_date =
        || Some(httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
    number(text.as_bytes()).map(Duration::from_secs).or_else(until_date)
}

#[cfg(feature = "respond-async")]
pub(crate) fn prefers_async(value: &HeaderValue) -> bool {
    preference(value, "respond-async").is_some()
}

/// Whether a `Prefer` header lists `name`, and with which number, as in RFC 7240, section 2.
#[cfg(feature = "respond-async")]
pub(crate) fn preference(value: &HeaderValue, name: &str) -> Option<Option<u64>> {
    let (mut quoted, mut escaped) = (false, false);
    let mut preferences = value.as_bytes().split(|byte| {
        quoted ^= *byte == b'"' && !escaped;
        escaped = quoted && !escaped && *byte == b'\\';
        *byte == b',' && !quoted
    });
    preferences.find_map(|preference| {
        let mut parts = preference.split(|byte| *byte == b';').next()?.split(|byte| *byte == b'=');
        let is_named = parts.next()?.trim_ascii().eq_ignore_ascii_case(name.as_bytes());
        let unquoted = |word: &[u8]| {
            number(word.strip_prefix(b"\"").and_then(|word| word.strip_suffix(b"\"")).unwrap_or(word))
        };
        is_named.then(|| unquoted(parts.next()?.trim_ascii()))
    })
}

pub(crate) fn content_length(fields: &HeaderMap) -> Option<u64> {
    number(fields.get(CONTENT_LENGTH)?.as_bytes())
}
