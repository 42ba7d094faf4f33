//! The bodies that the layer can read and wrap with no help: axum's and tonic's, with their features on.

use std::any::{Any, TypeId};

use http::{Method, Request, Version};

use super::discard::Discard;
use super::upload::{Budget, Upload};
use crate::protocol::headers::content_length;
use crate::runtime::Permit;

/// Evaluates `$then` with `$message` as a `$kind`, in which `$body` is a known body type, if it is one.
macro_rules! if_known {
    ($message:ident: $kind:ty, $body:ident => $then:expr) => {{
        let _any: &mut dyn Any = $message;
        #[cfg(feature = "axum-0_8")]
        {
            use axum::body::Body as $body;
            if let Some($message) = _any.downcast_mut::<$kind>() {
                return $then;
            }
        }
        #[cfg(feature = "tonic-0_14")]
        {
            use tonic::body::Body as $body;
            if let Some($message) = _any.downcast_mut::<$kind>() {
                return $then;
            }
        }
        None
    }};
}

/// Only a body over HTTP/2 shares its connection. Of an unknown type, the head must say whether it has one.
pub(crate) fn can_wait<B: 'static>(request: &Request<B>) -> bool {
    let known: &[TypeId] = &[
        TypeId::of::<()>(),
        #[cfg(feature = "axum-0_8")]
        TypeId::of::<axum::body::Body>(),
        #[cfg(feature = "tonic-0_14")]
        TypeId::of::<tonic::body::Body>(),
    ];
    let usually_has_none = request.method().is_safe() || request.method() == Method::DELETE;
    request.version() != Version::HTTP_2
        || known.contains(&TypeId::of::<B>())
        || content_length(request.headers()).map_or(usually_has_none, |length| length == 0)
}

pub(crate) fn buffer<B: 'static>(request: &mut Request<B>, _budget: &Budget) -> Option<Upload> {
    if_known!(request: Request<Known>, Known => super::upload::buffer(request, Known::new, _budget))
}

pub(crate) fn keep_cap<B: 'static>(body: &mut B, _permit: &Permit) -> Option<()> {
    if_known!(body: Known, Known => {
        (!http_body::Body::is_end_stream(body))
            .then(|| *body = Known::new(super::capped::CappedBody::new(std::mem::take(body), _permit)))
    })
}

pub(crate) fn unmark_trailers<B: 'static>(body: &mut B) -> Option<()> {
    if_known!(body: Known, Known => {
        *body = Known::new(super::unmarked::UnmarkedBody(std::mem::take(body)));
        Some(())
    })
}

pub(crate) fn discard<B: 'static>(request: &mut Request<B>) -> Option<Discard> {
    if_known!(request: Request<Known>, Known => {
        let body = std::mem::replace(request.body_mut(), Known::empty());
        let has_more = !http_body::Body::is_end_stream(&body);
        has_more.then(|| Discard::begin(request.version(), request.headers(), Box::pin(body))).flatten()
    })
}
