//! The HTTP response for a refused call.

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};

use crate::protocol::exchange::Exchange;
use crate::protocol::grpc;
use crate::protocol::hops::attempts;
use crate::protocol::options::RefusalBuilder;
use crate::types::Rejection;

pub(crate) fn refusal<B: Default>(rejection: Rejection, exchange: Exchange) -> Response<B> {
    let (mut response, rejection) = (Response::<B>::default(), rejection.rounded(exchange.grpc));
    if exchange.grpc {
        grpc::refuse(response.headers_mut(), &rejection);
    } else {
        *response.status_mut() = status(&rejection);
        response.headers_mut().insert(RETRY_AFTER, rejection.retry_after().as_secs().into());
    }
    response.headers_mut().insert(&attempts::REFUSED, HeaderValue::from_static(rejection.reason.as_str()));
    if exchange.get {
        response.headers_mut().insert(&attempts::REFUSED_METHOD, HeaderValue::from_static("GET"));
    }
    if !exchange.outgoing {
        response.extensions_mut().insert(attempts::Unhandled);
    }
    response.extensions_mut().insert(rejection);
    response
}

/// Gives a refusal the user's status, headers and body. The layer's own headers stay, so that they agree with the body.
pub(crate) fn dress<B>(
    refusal: &mut Response<B>,
    builder: &RefusalBuilder,
    exchange: Exchange,
    body: fn(String) -> B,
) {
    let Some(rejection) = refusal.extensions().get().filter(|_| !exchange.grpc) else { return };
    let (mut head, text) = builder.0(rejection).into_parts();
    if head.status.is_success() {
        head.status = refusal.status();
    }
    head.headers.extend(std::mem::take(refusal.headers_mut()));
    head.extensions.extend(std::mem::take(refusal.extensions_mut()));
    *refusal = Response::from_parts(head, body(if exchange.head { String::new() } else { text }));
}

/// RFC 9457. No text in it comes from a client, or needs escaping.
pub(crate) fn problem_details(rejection: &Rejection) -> Response<String> {
    let (status, reason) = (status(rejection), rejection.reason);
    let mut response = Response::new(format!(
        r#"{{"type":"about:blank","title":"{}","status":{},"detail":"{reason}","reason":"{}","retry_after":{}}}"#,
        status.canonical_reason().unwrap_or("Refused"),
        status.as_u16(),
        reason.as_str(),
        rejection.retry_after().as_secs(),
    ));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
    response
}

fn status(rejection: &Rejection) -> StatusCode {
    StatusCode::from_u16(rejection.http_status).unwrap_or(StatusCode::SERVICE_UNAVAILABLE)
}
