//! What a retry policy needs of each kind of request: a copy, a mark, and whether an answer is a refusal.

use std::any::Any;
use std::time::Duration;

use ::http::header::{CONTENT_TYPE, RETRY_AFTER};
use ::http::{HeaderMap, Method, Request, Response, StatusCode};
use tower::BoxError;

use crate::protocol::hops::attempts;
use crate::protocol::plain::{self, PlainRequest};
use crate::protocol::{grpc, headers, http};
use crate::types::{Deadline, Rejection};

/// What a refusal says about trying again.
#[derive(Clone, Copy, Debug)]
pub enum Advice {
    After(Duration),
    Never,
}

/// A request that [`RetryPolicy`](crate::RetryPolicy) can try again. Sealed.
pub trait Retriable<Res, E>: Sized {
    /// A copy, unless its body cannot be sent twice.
    fn copy(&self) -> Option<Self>;

    /// The request's own deadline, if it is sent now.
    fn deadline(&self) -> Option<Deadline> {
        None
    }

    /// `None` unless the result is a refusal.
    fn advice(&self, result: &Result<Res, E>) -> Option<Advice>;

    /// Makes it the next attempt, which is sent this long after the last.
    fn mark_retry(&mut self, _later: Duration) {}

    /// Tells the hops above not to retry a refusal.
    fn mark_final(result: &mut Result<Res, E>);
}

impl<Req: PlainRequest + Clone, Res, E: 'static> Retriable<Res, E> for Req {
    fn copy(&self) -> Option<Self> {
        Some(self.clone())
    }

    fn advice(&self, result: &Result<Res, E>) -> Option<Advice> {
        advice_of_error(result.as_ref().err()?)
    }

    fn mark_final(result: &mut Result<Res, E>) {
        if let Err(error) = result {
            mark_error_final(error);
        }
    }
}

/// For requests and responses with a method, a status and headers.
macro_rules! over_http {
    ($response:ty, $was_redirected:expr) => {
        fn advice(&self, result: &Result<$response, E>) -> Option<Advice> {
            let of_response = |response: &$response| {
                let advice = advice(self.method(), response.status(), response.headers());
                advice.filter(|_| !$was_redirected(self, response))
            };
            result.as_ref().map_or_else(advice_of_error, of_response)
        }

        fn mark_final(result: &mut Result<$response, E>) {
            match result {
                Ok(response) => attempts::mark_final(response.status(), response.headers_mut()),
                Err(error) => mark_error_final(error),
            }
        }
    };
}

impl<B: Clone, ResBody, E: 'static> Retriable<Response<ResBody>, E> for Request<B> {
    over_http!(Response<ResBody>, |_, _| false);

    fn copy(&self) -> Option<Self> {
        Some(self.clone())
    }

    fn deadline(&self) -> Option<Deadline> {
        self.extensions().get().copied().into_iter().chain(grpc_deadline(self.headers())).min()
    }

    fn mark_retry(&mut self, later: Duration) {
        let is_grpc = self.headers().get(CONTENT_TYPE).is_some_and(grpc::is_grpc);
        mark_retry(self.headers_mut(), is_grpc, later);
    }
}

#[cfg(feature = "reqwest-0_13")]
impl<E: 'static> Retriable<reqwest::Response, E> for reqwest::Request {
    over_http!(reqwest::Response, was_redirected);

    fn copy(&self) -> Option<Self> {
        self.try_clone()
    }

    fn deadline(&self) -> Option<Deadline> {
        self.timeout().copied().map(Deadline::after)
    }

    fn mark_retry(&mut self, later: Duration) {
        if let Some(timeout) = self.timeout_mut() {
            *timeout = timeout.saturating_sub(later);
        }
        mark_retry(self.headers_mut(), false, later);
    }
}

#[cfg(feature = "reqwest-0_13")]
fn was_redirected(request: &reqwest::Request, response: &reqwest::Response) -> bool {
    let (sent, answered) = (request.url(), response.url());
    // What reqwest puts in a response that a mock has built.
    answered.host_str() != Some("no.url.provided.local")
        && (sent.origin(), sent.path(), sent.query())
            != (answered.origin(), answered.path(), answered.query())
}

/// tonic's encoded bodies cannot be copied, so it is retried by the message.
#[cfg(feature = "tonic-0_14")]
impl<T: Clone, Res> Retriable<Res, tonic::Status> for tonic::Request<T> {
    fn copy(&self) -> Option<Self> {
        Some(Self::from_parts(self.metadata().clone(), self.extensions().clone(), self.get_ref().clone()))
    }

    fn deadline(&self) -> Option<Deadline> {
        self.extensions().get().copied().into_iter().chain(grpc_deadline(self.metadata().as_ref())).min()
    }

    fn advice(&self, result: &Result<Res, tonic::Status>) -> Option<Advice> {
        let fields: &HeaderMap = result.as_ref().err()?.metadata().as_ref();
        grpc_advice(fields).filter(|advice| matches!(advice, Advice::Never) || is_marked_in_head(fields))
    }

    fn mark_retry(&mut self, later: Duration) {
        mark_retry(self.metadata_mut().as_mut(), true, later);
    }

    fn mark_final(result: &mut Result<Res, tonic::Status>) {
        if let Err(status) = result {
            grpc::forbid_retry(status.metadata_mut().as_mut());
        }
    }
}

/// Whether a status has its mark from a response's head. One in trailers follows a call that ran.
///
/// A refusal's head begins with its content type. Trailers have none, and a unary call gets the head's fields behind them.
#[cfg(feature = "tonic-0_14")]
fn is_marked_in_head(fields: &HeaderMap) -> bool {
    fields.keys().skip_while(|name| *name != CONTENT_TYPE).any(|name| name == attempts::REFUSED)
}

fn grpc_deadline(fields: &HeaderMap) -> Option<Deadline> {
    fields.get(&grpc::TIMEOUT).and_then(grpc::timeout).map(Deadline::after)
}

fn mark_retry(fields: &mut HeaderMap, is_grpc: bool, later: Duration) {
    let previous = attempts::previous(fields).saturating_add(1);
    match is_grpc {
        true => headers::set(fields, &attempts::GRPC_PREVIOUS, previous.to_string()),
        false => headers::set(fields, &attempts::ATTEMPT, previous.saturating_add(1).to_string()),
    }
    http::shorten_timeouts(fields, None, later);
}

/// For a call that failed. Nothing says whether a method is idempotent, so only a mark allows a retry.
fn grpc_advice(fields: &HeaderMap) -> Option<Advice> {
    match fields.get(&grpc::PUSHBACK).map(headers::milliseconds) {
        // By gRFC A6, a pushback that is negative or cannot be read forbids a retry.
        Some(None) => Some(Advice::Never),
        hint => {
            attempts::is_marked_refused(fields).then(|| Advice::After(hint.flatten().unwrap_or_default()))
        }
    }
}

fn advice(method: &Method, status: StatusCode, fields: &HeaderMap) -> Option<Advice> {
    if let Some(code) = fields.get(&grpc::STATUS) {
        return grpc_advice(fields).filter(|_| code != "0");
    } else if status.is_success() {
        return None;
    } else if fields.contains_key(&attempts::FINAL) {
        return Some(Advice::Never);
    }
    let hint = fields.get(RETRY_AFTER).and_then(headers::retry_after);
    let never_ran = attempts::is_marked_refused(fields)
        && fields.get(&attempts::REFUSED_METHOD).is_none_or(|refused| refused == method.as_str());
    // These may come from a handler that has done part of its work.
    let is_overload = status == StatusCode::TOO_MANY_REQUESTS
        || status == StatusCode::SERVICE_UNAVAILABLE && hint.is_some();
    (never_ran || is_overload && method.is_idempotent()).then(|| Advice::After(hint.unwrap_or_default()))
}

fn advice_of_error<E: 'static>(error: &E) -> Option<Advice> {
    let rejection: &Rejection = (error as &dyn Any).downcast_ref::<BoxError>()?.downcast_ref()?;
    Some(if rejection.is_final { Advice::Never } else { Advice::After(rejection.retry_after()) })
}

fn mark_error_final<E: 'static>(error: &mut E) {
    let boxed = (error as &mut dyn Any).downcast_mut::<BoxError>();
    if let Some(error) = boxed {
        plain::forbid_retry(&mut **error);
    }
}
