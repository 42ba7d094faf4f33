//! gRPC over HTTP/2, as its protocol document and gRFC A6 on retries give it.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::exchange::Verdict;
use super::headers;
use crate::load_report::LoadReport;
use crate::outcome::Outcome;
use crate::rejection::Rejection;
use crate::time::{MILLISECOND, nanos};

pub(super) static STATUS: HeaderName = HeaderName::from_static("grpc-status");
static MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
pub(super) static PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");
static LOAD_REPORT: HeaderName = HeaderName::from_static("endpoint-load-metrics-bin");
pub(super) static TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

const OK: u64 = 0;
const CANCELLED: u64 = 1;
const DEADLINE_EXCEEDED: u64 = 4;
const RESOURCE_EXHAUSTED: u64 = 8;
const UNIMPLEMENTED: u64 = 12;
const UNAVAILABLE: u64 = 14;
/// The codes that stand for an HTTP 4xx, and that of a method which does not exist.
const CALLERS_FAULTS: [u64; 10] = [3, 5, 6, 7, RESOURCE_EXHAUSTED, 9, 10, 11, UNIMPLEMENTED, 16];

/// `application/grpc`, alone or with a codec. gRPC-Web is left out: its refusal is not the same.
#[inline]
pub(super) fn is_grpc(content_type: &HeaderValue) -> bool {
    const GRPC: &[u8] = b"application/grpc";
    content_type.as_bytes().split_at_checked(GRPC.len()).is_some_and(|(start, rest)| {
        start.eq_ignore_ascii_case(GRPC) && matches!(rest.first(), None | Some(b'+' | b';' | b' '))
    })
}

pub(super) fn is_web(content_type: &HeaderValue) -> bool {
    const WEB: &[u8] = b"application/grpc-web";
    content_type.as_bytes().get(..WEB.len()).is_some_and(|start| start.eq_ignore_ascii_case(WEB))
}

pub(super) fn is_health_check(path: &str) -> bool {
    matches!(path.strip_prefix("/grpc.health.v1.Health/"), Some("Check" | "Watch" | "List"))
}

/// Whether a path ends as a method's does: `/package.Service/Method`, or `/Service/Method`.
pub(super) fn is_method(path: &str) -> bool {
    let mut segments = path.rsplit('/');
    let is_name = |name: &&str| {
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.'))
    };
    let is_service = |name: &str| name.contains('.') || name.starts_with(|c: char| c.is_ascii_uppercase());
    segments.next().filter(is_name).is_some() && segments.next().filter(is_name).is_some_and(is_service)
}

/// In the finest unit that keeps it to 8 digits.
pub(super) fn set_timeout(fields: &mut HeaderMap, timeout: Duration) {
    const MOST: u128 = 99_999_999;
    let units = [(timeout.as_micros(), 'u'), (timeout.as_millis(), 'm'), (timeout.as_secs().into(), 'S')];
    let hours = (u128::from(timeout.as_secs() / 3_600).min(MOST), 'H');
    let (amount, unit) = units.into_iter().find(|(amount, _)| *amount <= MOST).unwrap_or(hours);
    headers::set(fields, &TIMEOUT, format!("{amount}{unit}"));
}

/// Adds the report to trailers, or to the headers of a response that is only trailers.
pub(super) fn report_load(fields: &mut HeaderMap, report: &LoadReport) {
    if fields.contains_key(&STATUS) && !fields.contains_key(&LOAD_REPORT) {
        headers::set(fields, &LOAD_REPORT, STANDARD_NO_PAD.encode(report.to_protobuf()));
    }
}

/// At most 8 digits and a unit. Zero is outside the grammar, but clients send it for "expired".
pub(super) fn timeout(value: &HeaderValue) -> Option<Duration> {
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

/// The verdict in the `grpc-status` of headers or trailers, if they have one.
pub(super) fn judge(fields: &HeaderMap) -> Option<Verdict> {
    let code = headers::number(fields.get(&STATUS)?.as_bytes());
    let verdict = match code {
        Some(OK) => Outcome::Success.into(),
        // A tonic server says so when `grpc-timeout` runs out.
        Some(CANCELLED) if fields.get(&MESSAGE).is_some_and(|text| text == "Timeout%20expired") => {
            Verdict::overload(None)
        }
        Some(CANCELLED) => Outcome::Cancelled.into(),
        Some(DEADLINE_EXCEEDED | RESOURCE_EXHAUSTED | UNAVAILABLE) => {
            let pause = fields.get(&PUSHBACK).and_then(headers::milliseconds).map(nanos);
            Verdict::overload(pause)
        }
        _ => Outcome::Failure.into(),
    };
    let blames_caller = code.is_some_and(|code| CALLERS_FAULTS.contains(&code));
    Some(Verdict { blames_caller, is_grpc: code != Some(UNIMPLEMENTED), ..verdict })
}

pub(super) fn forbid_retry(fields: &mut HeaderMap) {
    drop(fields.try_insert(&PUSHBACK, HeaderValue::from_static("-1")));
}

/// The headers of a "trailers-only" response.
pub(super) fn refuse(headers: &mut HeaderMap, rejection: &Rejection) {
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert(&STATUS, u16::from(rejection.grpc_code).into());
    headers.insert(&MESSAGE, HeaderValue::from_static(rejection.reason.message()));
    headers.insert(&PUSHBACK, (rejection.retry_after / MILLISECOND).into());
}
