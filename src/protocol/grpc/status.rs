//! A gRPC call's status, in headers or trailers, with the pushback of gRFC A6.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::protocol::exchange::Verdict;
use crate::protocol::headers;
use crate::snapshot::LoadReport;
use crate::types::{MILLISECOND, Outcome, Rejection, nanos};
pub(crate) static STATUS: HeaderName = HeaderName::from_static("grpc-status");
static MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
pub(crate) static PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");
static LOAD_REPORT: HeaderName = HeaderName::from_static("endpoint-load-metrics-bin");

const OK: u64 = 0;
const CANCELLED: u64 = 1;
const DEADLINE_EXCEEDED: u64 = 4;
const RESOURCE_EXHAUSTED: u64 = 8;
const UNIMPLEMENTED: u64 = 12;
const UNAVAILABLE: u64 = 14;

/// The codes that stand for an HTTP 4xx, and that of a method which does not exist.
const CALLERS_FAULTS: [u64; 10] = [3, 5, 6, 7, RESOURCE_EXHAUSTED, 9, 10, 11, UNIMPLEMENTED, 16];

/// The verdict in the `grpc-status` of headers or trailers, if they have one.
pub(crate) fn judge(fields: &HeaderMap) -> Option<Verdict> {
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

pub(crate) fn forbid_retry(fields: &mut HeaderMap) {
    drop(fields.try_insert(&PUSHBACK, HeaderValue::from_static("-1")));
}

/// The headers of a "trailers-only" response.
pub(crate) fn refuse(headers: &mut HeaderMap, rejection: &Rejection) {
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert(&STATUS, u16::from(rejection.grpc_code).into());
    headers.insert(&MESSAGE, HeaderValue::from_static(rejection.reason.message()));
    headers.insert(&PUSHBACK, (rejection.retry_after / MILLISECOND).into());
}

/// Adds the report to trailers, or to the headers of a response that is only trailers.
pub(crate) fn report_load(fields: &mut HeaderMap, report: &LoadReport) {
    if fields.contains_key(&STATUS) && !fields.contains_key(&LOAD_REPORT) {
        headers::set(fields, &LOAD_REPORT, STANDARD_NO_PAD.encode(report.to_protobuf()));
    }
}
