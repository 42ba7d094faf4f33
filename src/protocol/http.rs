//! HTTP requests and responses, gRPC ones among them.

use std::borrow::Cow;

use http::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode};

use super::exchange::{Exchange, Facts, Verdict};
use super::grpc;
use super::headers::{self, Sources};
use crate::class::Deadline;
use crate::engine::{Address, Source};
use crate::load_report::LoadReport;
use crate::outcome::Outcome;
use crate::rejection::Rejection;
use crate::time::nanos;

static LOAD_REPORT: HeaderName = HeaderName::from_static("endpoint-load-metrics");

#[inline(always)]
pub(super) fn read<'a, B>(request: &'a Request<B>, sources: &Sources, outgoing: bool) -> Facts<'a> {
    let (fields, extensions) = (request.headers(), request.extensions());
    let named = |name: &Option<HeaderName>| fields.get(name.as_ref()?);
    let grpc = fields.get(CONTENT_TYPE).is_some_and(grpc::is_grpc);
    let timeouts = [
        named(&sources.deadline).and_then(headers::milliseconds),
        if grpc { fields.get(&grpc::TIMEOUT).and_then(grpc::timeout) } else { None },
    ];
    let by_header = timeouts.into_iter().flatten().min().map(Deadline::after);
    let outgoing = outgoing || grpc && is_from_tonic_client(request);
    Facts {
        priority: extensions.get().copied().or_else(|| named(&sources.priority).and_then(headers::priority)),
        tenant: extensions
            .get()
            .map(Cow::Borrowed)
            .or_else(|| named(&sources.tenant).and_then(headers::tenant).map(Cow::Owned)),
        group: None,
        deadline: extensions.get().copied().into_iter().chain(by_header).min(),
        exempt: grpc && grpc::is_health_check(request.uri().path()),
        address: address(request, grpc, outgoing, sources.routes),
        exchange: Exchange { grpc, head: request.method() == Method::HEAD, outgoing, settled: false },
    }
}

#[inline(always)]
fn address<B>(request: &Request<B>, grpc: bool, outgoing: bool, is_group: bool) -> Address<'_> {
    let host = request
        .uri()
        .authority()
        .filter(|_| outgoing)
        .map_or("", |authority| without_user(authority.as_str()));
    let (method, path) = (method_name(request.method()), request.uri().path());
    #[cfg(feature = "axum-0_8")]
    if let Some(pattern) = request.extensions().get::<axum::extract::MatchedPath>().filter(|_| !grpc) {
        return Address { source: Source::Named, host, method, text: pattern.as_str(), is_group };
    }
    match grpc {
        true => Address { source: Source::Method, host, method: "", text: path, is_group },
        false => Address { source: Source::Path, host, method, text: path, is_group: false },
    }
}

/// A password must not reach a route's name.
fn without_user(authority: &str) -> &str {
    authority.rsplit('@').next().unwrap_or_default()
}

/// A client can invent methods, so those outside the standard share a name.
#[inline]
fn method_name(method: &Method) -> &'static str {
    match *method {
        Method::GET => "GET",
        Method::POST => "POST",
        Method::PUT => "PUT",
        Method::DELETE => "DELETE",
        Method::PATCH => "PATCH",
        Method::HEAD => "HEAD",
        Method::OPTIONS => "OPTIONS",
        _ => "OTHER",
    }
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
            Verdict::overload(pause)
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
