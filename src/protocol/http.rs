//! HTTP requests and responses, gRPC ones among them.

use std::borrow::Cow;

use http::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, Method, Request, Response, StatusCode};

use super::exchange::{Departure, Exchange, Facts, Verdict};
use super::grpc;
use super::headers;
use super::options::Options;
use crate::class::Deadline;
use crate::engine::{Address, Source};
use crate::load_report::LoadReport;
use crate::outcome::Outcome;
use crate::rejection::Rejection;
use crate::time::nanos;

static LOAD_REPORT: HeaderName = HeaderName::from_static("endpoint-load-metrics");

#[inline(always)]
pub(super) fn read<'a, B, E>(request: &'a Request<B>, options: &Options, outgoing: bool) -> Facts<'a> {
    let (fields, extensions) = (request.headers(), request.extensions());
    let named = |name: &Option<HeaderName>| fields.get(name.as_ref()?);
    let (content_type, is_post) = (fields.get(CONTENT_TYPE), request.method() == Method::POST);
    let grpc = content_type.is_some_and(grpc::is_grpc);
    let timeouts = [
        named(&options.deadline).and_then(headers::milliseconds),
        if grpc { fields.get(&grpc::TIMEOUT).and_then(grpc::timeout) } else { None },
    ];
    let by_header = timeouts.into_iter().flatten().min().map(Deadline::after);
    let outgoing = outgoing || grpc && is_from_tonic_client::<B, E>(request);
    Facts {
        priority: extensions.get().copied().or_else(|| named(&options.priority).and_then(headers::priority)),
        tenant: extensions
            .get()
            .map(Cow::Borrowed)
            .or_else(|| named(&options.tenant).and_then(headers::tenant).map(Cow::Owned)),
        group: None,
        deadline: extensions.get().copied().into_iter().chain(by_header).min(),
        exempt: grpc
            && is_post
            && !options.limits_health_checks
            && grpc::is_health_check(request.uri().path()),
        address: address(request, grpc, outgoing, options.routes),
        exchange: Exchange {
            grpc,
            any_grpc: grpc || content_type.is_some_and(grpc::is_web),
            head: request.method() == Method::HEAD,
            outgoing,
            expires: by_header,
            ..Exchange::default()
        },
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
    let is_method = grpc && grpc::is_method(path);
    // tonic routes a whole service by one such pattern.
    #[cfg(feature = "axum-0_8")]
    if let Some(pattern) = request.extensions().get::<axum::extract::MatchedPath>()
        && !(is_method && pattern.as_str().ends_with("/{*rest}"))
    {
        return Address { source: Source::Named, host, method, text: pattern.as_str(), is_group };
    }
    match is_method {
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

/// By what no peer can send: the error type of a `Channel`, or the mark of a generated client.
#[cfg_attr(not(feature = "tonic-0_14"), allow(unused_variables))]
fn is_from_tonic_client<B, E>(request: &Request<B>) -> bool {
    #[cfg(feature = "tonic-0_14")]
    if request.extensions().get::<tonic::GrpcMethod<'static>>().is_some() {
        return true;
    }
    // By its name, so that this needs no feature.
    std::any::type_name::<E>().starts_with("tonic::transport::")
}

/// Takes a client's wait off the timeouts that it sends.
pub(super) fn prepare(fields: &mut HeaderMap, departure: &Departure<'_>) {
    let Departure { options, exchange, waited } = *departure;
    if !exchange.outgoing || waited.is_zero() {
        return;
    }
    if let Some(timeout) = fields.get(&grpc::TIMEOUT).and_then(grpc::timeout) {
        grpc::set_timeout(fields, timeout.saturating_sub(waited));
    }
    if let Some(name) = &options.deadline
        && let Some(timeout) = fields.get(name).and_then(headers::milliseconds)
    {
        headers::set(fields, name, timeout.saturating_sub(waited).as_millis().to_string());
    }
}

#[inline]
pub(super) fn judge<B>(response: &Response<B>, exchange: Exchange) -> Verdict {
    if exchange.any_grpc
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
pub(super) fn report_load(fields: &mut HeaderMap, report: &LoadReport, exchange: Exchange) {
    if !fields.contains_key(&LOAD_REPORT) {
        headers::set(fields, &LOAD_REPORT, report.to_string());
    }
    if exchange.grpc {
        grpc::report_load(fields, report);
    }
}

pub(super) fn content_length(fields: &HeaderMap) -> Option<u64> {
    headers::number(fields.get(CONTENT_LENGTH)?.as_bytes())
}
