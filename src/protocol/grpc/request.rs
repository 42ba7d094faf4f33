//! What marks a request as gRPC, and its timeout.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::protocol::headers;

pub(crate) static TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

/// `application/grpc`, alone or with a codec. gRPC-Web is left out: its refusal is not the same.
#[inline]
pub(crate) fn is_grpc(content_type: &HeaderValue) -> bool {
    const GRPC: &[u8] = b"application/grpc";
    content_type.as_bytes().split_at_checked(GRPC.len()).is_some_and(|(start, rest)| {
        start.eq_ignore_ascii_case(GRPC) && matches!(rest.first(), None | Some(b'+' | b';' | b' '))
    })
}

pub(crate) fn is_web(content_type: &HeaderValue) -> bool {
    const WEB: &[u8] = b"application/grpc-web";
    content_type.as_bytes().get(..WEB.len()).is_some_and(|start| start.eq_ignore_ascii_case(WEB))
}

pub(crate) fn is_health_check(path: &str) -> bool {
    matches!(path.strip_prefix("/grpc.health.v1.Health/"), Some("Check" | "Watch" | "List"))
}

/// Whether a path ends as a method's does: `/package.Service/Method`, or `/Service/Method`.
pub(crate) fn is_method(path: &str) -> bool {
    let mut segments = path.rsplit('/');
    let is_name = |name: &&str| {
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.'))
    };
    let is_service = |name: &str| name.contains('.') || name.starts_with(|c: char| c.is_ascii_uppercase());
    segments.next().filter(is_name).is_some() && segments.next().filter(is_name).is_some_and(is_service)
}

/// In the finest unit that keeps it to 8 digits.
pub(crate) fn set_timeout(fields: &mut HeaderMap, timeout: Duration) {
    const MOST: u128 = 99_999_999;
    let units = [(timeout.as_micros(), 'u'), (timeout.as_millis(), 'm'), (timeout.as_secs().into(), 'S')];
    let hours = (u128::from(timeout.as_secs() / 3_600).min(MOST), 'H');
    let (amount, unit) = units.into_iter().find(|(amount, _)| *amount <= MOST).unwrap_or(hours);
    headers::set(fields, &TIMEOUT, format!("{amount}{unit}"));
}

/// At most 8 digits and a unit. Zero is outside the grammar, but clients send it for "expired".
pub(crate) fn timeout(value: &HeaderValue) -> Option<Duration> {
    let (unit, digits) = value.as_bytes().split_last().filter(|(_, digits)| digits.len() <= 8)?;
    let amount = headers::number(digits)?;
    Some(match unit {
        b'H' => Duration::from_secs(amount * 3_600),
        b'M' => Duration::from_secs(amount * 60),
        b'S' => Duration::from_secs(amount),
        b'm' => Duration::from_millis(amount),
        b'u' => Duration::from_micros(amount),
        b'n' => Duration::from_nanos(amount),
        _ => return None,
    })
}
