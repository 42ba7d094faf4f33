//! Judging an HTTP response, and adding to it.

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, StatusCode};

use crate::protocol::exchange::{Additions, Exchange, Verdict};
use crate::protocol::hops::attempts;
use crate::protocol::{grpc, headers};
use crate::types::{Outcome, millis, nanos};

static LOAD_REPORT: HeaderName = HeaderName::from_static("endpoint-load-metrics");
static SERVER_TIMING: HeaderName = HeaderName::from_static("server-timing");

#[inline]
pub(crate) fn judge(status: StatusCode, fields: &HeaderMap, exchange: Exchange) -> Verdict {
    if exchange.any_grpc
        && let Some(verdict) = grpc::judge(fields)
    {
        return verdict;
    }
    let verdict = match status.as_u16() {
        408 | 429 | 503 | 504 | 529 => {
            Verdict::overload(fields.get(RETRY_AFTER).and_then(headers::retry_after).map(nanos))
        }
        // A 401 or a 404 is quick, and says as little about the service's health as a 500.
        400.. => Outcome::Failure.into(),
        _ => Outcome::Success.into(),
    };
    let is_grpc = exchange.grpc && fields.get(CONTENT_TYPE).is_some_and(grpc::is_grpc);
    Verdict { blames_caller: status.is_client_error(), is_grpc, ..verdict }
}

pub(crate) fn add(status: StatusCode, fields: &mut HeaderMap, additions: &Additions, exchange: Exchange) {
    if let Some(report) = &additions.load {
        // A report from the service itself is kept.
        if !fields.contains_key(&LOAD_REPORT) {
            headers::set(fields, &LOAD_REPORT, report.to_string());
        }
        if exchange.grpc {
            grpc::report_load(fields, report);
        }
    }
    if let Some(Ok(timing)) =
        additions.wait.map(|wait| format!("iss-wait;dur={:.1}", millis(wait)).try_into())
    {
        drop(fields.try_append(&SERVER_TIMING, timing));
    }
    if additions.is_final {
        attempts::mark_final(status, fields);
    }
}
