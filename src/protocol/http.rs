//! HTTP requests and responses, gRPC ones among them.

use http::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode};

use super::{Exchange, Reading, Route, Sources, Verdict, grpc, headers};
use crate::class::{Class, Deadline};
use crate::load_report::LoadReport;
use crate::outcome::Outcome;
use crate::rejection::Rejection;
use crate::time::nanos;

static LOAD_REPORT: HeaderName = HeaderName::from_static("endpoint-load-metrics");

#[inline]
pub(super) fn read<'a, B>(request: &'a Request<B>, sources: &Sources) -> Reading<'a> {
    let (fields, extensions) = (request.headers(), request.extensions());
    let named = |name: &Option<HeaderName>| fields.get(name.as_ref()?);
    let grpc = fields.get(CONTENT_TYPE).is_some_and(grpc::is_grpc);
    let timeouts = [
        named(&sources.deadline).and_then(headers::milliseconds),
        if grpc { fields.get(&grpc::TIMEOUT).and_then(grpc::timeout) } else { None },
    ];
    let by_header = timeouts.into_iter().flatten().min().map(Deadline::after);
    let class = Class {
        priority: extensions.get().copied().or_else(|| named(&sources.priority).and_then(headers::priority)),
        tenant: extensions.get().cloned().or_else(|| named(&sources.tenant).and_then(headers::tenant)),
        group: None,
        deadline: extensions.get().copied().into_iter().chain(by_header).min(),
        exempt: grpc && grpc::is_health_check(request.uri().path()),
    };
    let (head, outgoing) = (request.method() == Method::HEAD, grpc && is_from_tonic_client(request));
    let route = if sources.routes { route(request, grpc) } else { None };
    Reading { class, route, exchange: Exchange { grpc, head, outgoing, settled: false } }
}

fn route<B>(request: &Request<B>, grpc: bool) -> Option<Route<'_>> {
    #[cfg(feature = "axum-0_8")]
    if let Some(path) = request.extensions().get::<axum::extract::MatchedPath>().filter(|_| !grpc) {
        return Some(Route::Matched(path.as_str()));
    }
    grpc.then(|| Route::Claimed(request.uri().path()))
}

/// A server's requests have a scheme, and a tonic client's get theirs only inside the `Channel`.
fn is_from_tonic_client<B>(request: &Request<B>) -> bool {
    request.version() == http::Version::HTTP_2 && request.uri().scheme().is_none()
}

#[inline]
pub(super) fn judge<B>(response: &Response<B>, exchange: Exchange) -> Verdict {
    if exchange.grpc
        && let Some(verdict) = grpc::judge(response.headers())
    {
        return verdict;
    }
    match response.status().as_u16() {
        408 | 429 | 503 | 504 => {
            let pause = response.headers().get(RETRY_AFTER).and_then(headers::retry_after).map(nanos);
            Verdict { outcome: Outcome::Overload, pause }
        }
        // A 401 or a 404 is quick, and says as little about the service's health as a 500.
        400.. => Outcome::Failure.into(),
        _ => Outcome::Success.into(),
    }
}

pub(crate) fn refusal<B: Default>(rejection: Rejection, exchange: Exchange) -> Response<B> {
    let mut response = Response::<B>::default();
    if exchange.grpc {
        grpc::refuse(response.headers_mut(), &rejection);
    } else {
        *response.status_mut() =
            StatusCode::from_u16(rejection.http_status).unwrap_or(StatusCode::SERVICE_UNAVAILABLE);
        response.headers_mut().insert(RETRY_AFTER, rejection.retry_after_secs().into());
    }
    response.extensions_mut().insert(rejection);
    response
}

/// A report from the service itself is kept.
pub(super) fn report_load(fields: &mut HeaderMap, report: &LoadReport) {
    if let (Ok(report), Ok(entry)) =
        (HeaderValue::try_from(report.to_string()), fields.try_entry(&LOAD_REPORT))
    {
        drop(entry.or_try_insert(report));
    }
}

pub(super) fn content_length(fields: &HeaderMap) -> Option<u64> {
    headers::number(fields.get(CONTENT_LENGTH)?.as_bytes())
}
