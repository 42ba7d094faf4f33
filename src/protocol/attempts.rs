//! The headers that say which attempt a request is, and whether an answer may be retried.

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::{grpc, headers};

/// 1 on the first retry, by gRFC A6.
pub(super) static GRPC_PREVIOUS: HeaderName = HeaderName::from_static("grpc-previous-rpc-attempts");
/// 1 on the first try.
pub(super) static ENVOY_COUNT: HeaderName = HeaderName::from_static("x-envoy-attempt-count");
/// On the layer's own refusals, with the reason.
pub(super) static REFUSED: HeaderName = HeaderName::from_static("iss-refused");
pub(super) static FINAL: HeaderName = HeaderName::from_static("iss-final");

/// The attempts that came before this one.
pub(super) fn previous(fields: &HeaderMap) -> u64 {
    let number =
        |name| fields.get(name).and_then(|value| headers::number(value.as_bytes().trim_ascii())).unwrap_or(0);
    number(&GRPC_PREVIOUS).max(number(&ENVOY_COUNT).saturating_sub(1))
}

/// Tells the hops above not to retry an answer, unless it is a success.
pub(super) fn mark_final(status: StatusCode, fields: &mut HeaderMap) {
    if fields.get(&grpc::STATUS).is_some_and(|code| code != "0") {
        grpc::forbid_retry(fields);
    } else if status.as_u16() >= 400 {
        drop(fields.try_insert(&FINAL, HeaderValue::from_static("true")));
    }
}
