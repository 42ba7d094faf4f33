//! What a mode must be able to do with a service's requests and answers.

use super::bodies::discard::Discard;
use super::bodies::upload::{Budget, Upload};
use super::exchange::{Additions, Departure, Exchange, HeadVerdict, Verdict};
use super::facts::Facts;
use super::options::Options;
use crate::runtime::Permit;
use crate::types::{Outcome, Rejection};

/// How a layer's mode treats a service with these request, response and error types. Sealed.
#[diagnostic::on_unimplemented(
    message = "tower-iss cannot make a refusal for a `{Req}` that is answered with a `{Res}`",
    note = "on an HTTP server the response body needs `Default`: put a layer that wraps the body, \
            such as `TraceLayer`, outside `IssLayer`",
    note = "around an HTTP client, call `.with_http_errors()` on the layer",
    note = "for a request type of your own, write `impl tower_iss::PlainRequest for YourType {{}}`, \
            or call `.with_errors()` on the layer"
)]
pub trait Protocol<Req, Res, E> {
    /// The layer's response.
    type Response;
    /// The layer's error.
    type Error;

    /// Whether the response holds the slot.
    const HOLDS_SLOT: bool = false;

    /// Fills in what the request says about itself. `facts` says already whether the settings make the layer a client's.
    #[inline]
    fn read<'a>(_request: &'a Req, _options: &Options, _facts: &mut Facts<'a>) {}

    /// Whether the request says that it has been tried before.
    fn is_retry(_request: &Req) -> bool {
        false
    }

    /// Whether the request can wait on a server with no harm to the others of its connection.
    fn can_wait(_request: &Req) -> bool {
        true
    }

    /// Begins to read the body of a request that waits on a server.
    fn buffer(_request: &mut Req, _budget: &Budget) -> Option<Upload> {
        None
    }

    /// Takes the body of a request that a server refuses, if that must be read first.
    fn discard(_request: &mut Req) -> Option<Discard> {
        None
    }

    /// Brings a request up to date as it goes to the inner service.
    fn prepare(_request: &mut Req, _departure: &Departure<'_>) {}

    /// How a call ended that got this response.
    #[inline]
    fn judge(_response: &Self::Response, _exchange: Exchange) -> Verdict {
        Outcome::Success.into()
    }

    /// How a call ended that got this error.
    fn judge_error(error: &Self::Error) -> Verdict;

    /// Converts the inner service's result.
    fn convert(result: Result<Res, E>) -> Result<Self::Response, Self::Error>;

    /// Takes back a relayed refusal's word that the call never ran.
    #[inline]
    fn vouch(_result: &mut Result<Self::Response, Self::Error>, _exchange: Exchange) {}

    /// Takes that word out of the trailers that a client is yet to get.
    fn unmark_trailers(_response: &mut Self::Response) {}

    /// The answer to a refused call.
    fn refuse(
        rejection: Rejection,
        exchange: Exchange,
        options: &Options,
    ) -> Result<Self::Response, Self::Error>;

    /// Adds to a response, if it has headers.
    fn add(_response: &mut Self::Response, _additions: &Additions, _exchange: Exchange) {}

    /// Has the response's body keep the call's place under its entry's cap, if its type allows that.
    fn keep_cap(_response: &mut Self::Response, _permit: &Permit) {}

    /// Hands the slot to the response, in a mode that holds it.
    fn hold(_response: &mut Self::Response, _permit: Permit, _head: HeadVerdict) {}
}

/// A service that a waiting call can take with it. Sealed.
#[diagnostic::on_unimplemented(
    message = "tower-iss needs the service `{Self}` to be `Clone`",
    label = "a call that has to wait takes a clone of the service with it",
    note = "derive `Clone` for it, or put `tower::buffer::BufferLayer` between `IssLayer` and the service"
)]
pub trait CloneService: Sized {
    /// A clone.
    fn clone_service(&self) -> Self;
}

#[diagnostic::do_not_recommend]
impl<S: Clone> CloneService for S {
    #[inline]
    fn clone_service(&self) -> Self {
        self.clone()
    }
}
