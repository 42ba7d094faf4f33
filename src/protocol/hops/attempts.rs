//! The headers that say which attempt a request is, and whether an answer may be retried.

use http::{Extensions, HeaderMap, HeaderName, HeaderValue, StatusCode};

use crate::protocol::{grpc, headers};

/// 1 on the first retry, by gRFC A6.
pub(crate) static GRPC_PREVIOUS: HeaderName = HeaderName::from_static("grpc-previous-rpc-attempts");
/// Both are 1 on the first try. Envoy overwrites its own with the count of its hop, so ours is another.
pub(crate) static ATTEMPT: HeaderName = HeaderName::from_static("iss-attempt");
static ENVOY_COUNT: HeaderName = HeaderName::from_static("x-envoy-attempt-count");
/// On the layer's own refusals, with the reason.
pub(crate) static REFUSED: HeaderName = HeaderName::from_static("iss-refused");
/// On those of a GET, which a client may have sent only to follow the redirect of a call that ran.
pub(crate) static REFUSED_METHOD: HeaderName = HeaderName::from_static("iss-refused-method");
pub(crate) static FINAL: HeaderName = HeaderName::from_static("iss-final");

/// In the extensions of a server's refusal, where no peer can put it.
#[derive(Clone, Copy)]
pub(crate) struct Unhandled;

/// The attempts that came before this one.
pub(crate) fn previous(fields: &HeaderMap) -> u64 {
    let number =
        |name| fields.get(name).and_then(|value| headers::number(value.as_bytes().trim_ascii())).unwrap_or(0);
    number(&GRPC_PREVIOUS).max(number(&ATTEMPT).max(number(&ENVOY_COUNT)).saturating_sub(1))
}

#[inline]
pub(crate) fn is_marked_refused(fields: &HeaderMap) -> bool {
    // Hashing the name costs more than comparing it with a response's few others.
    fields.keys().any(|name| name == REFUSED)
}

/// Whether an inner service's refusal is that of the call as the layer's own caller knows it. On a
/// server only a nested layer's is: any other has been relayed by a handler that ran.
#[cold]
pub(crate) fn refusal_holds(extensions: &mut Extensions, is_client: bool) -> bool {
    if is_client {
        extensions.remove::<Unhandled>();
    }
    is_client || extensions.get::<Unhandled>().is_some()
}

pub(crate) fn unmark_refused(fields: &mut HeaderMap) {
    fields.remove(&REFUSED);
    fields.remove(&REFUSED_METHOD);
}

/// Tells the hops above not to retry an answer, unless it is a success.
pub(crate) fn mark_final(status: StatusCode, fields: &mut HeaderMap) {
    if fields.get(&grpc::STATUS).is_some_and(|code| code != "0") {
        grpc::forbid_retry(fields);
    } else if status.as_u16() >= 400 {
        drop(fields.try_insert(&FINAL, HeaderValue::from_static("true")));
    }
}
