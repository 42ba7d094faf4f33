//! HTTP, gRPC and plain requests: reading them, judging their answers, and refusing them.

mod body;
mod grpc;
mod headers;
mod http;
mod modes;
mod plain;
mod rules;
#[cfg(test)]
mod tests;

pub use body::HeldBody;
pub(crate) use headers::Sources;
#[cfg(feature = "respond-async")]
pub(crate) use headers::prefers_async;
#[cfg(feature = "respond-async")]
pub(crate) use http::refusal;
pub use modes::{Auto, HoldStreams, WithErrors, WithHttpErrors};
pub use plain::PlainRequest;
pub use rules::{Classifier, OutcomeRule, Unset};
pub(crate) use rules::{Classify, Judge};

use crate::class::{Class, Priority};
use crate::load_report::LoadReport;
use crate::outcome::Outcome;
use crate::rejection::Rejection;
use crate::runtime::Permit;
use crate::time::Nanos;

/// How a layer's mode treats a service with these request, response and error types. Sealed.
#[diagnostic::on_unimplemented(
    message = "tower-iss does not know how to refuse a `{Req}`",
    note = "for a request type of your own, write `impl tower_iss::PlainRequest for YourType {{}}`",
    note = "for an HTTP response body with no `Default`, call `.with_http_errors()` on the layer",
    note = "for any other service, call `.with_errors()` on the layer"
)]
pub trait Protocol<Req, Res, E> {
    /// The layer's response.
    type Response;
    /// The layer's error.
    type Error;

    /// Whether the response holds the slot.
    const HOLDS_SLOT: bool = false;

    /// What the request says about itself.
    #[inline]
    fn read<'a>(_request: &'a Req, _sources: &Sources) -> Reading<'a> {
        Reading::default()
    }

    /// Converts the inner service's result, and says how the call ended.
    fn conclude(result: Result<Res, E>, exchange: Exchange)
    -> (Result<Self::Response, Self::Error>, Verdict);

    /// The answer to a refused call.
    fn refuse(rejection: Rejection, exchange: Exchange) -> Result<Self::Response, Self::Error>;

    /// Adds a load report, if the response can carry one.
    fn report_load(_response: &mut Self::Response, _report: &LoadReport) {}

    /// Hands the slot to the response, in a mode that holds it.
    fn hold(_response: &mut Self::Response, _permit: Permit, _exchange: Exchange) {}
}

/// What a request says about itself.
#[derive(Debug, Default)]
pub struct Reading<'a> {
    pub(crate) class: Class,
    pub(crate) route: Option<Route<'a>>,
    pub(crate) exchange: Exchange,
}

impl Reading<'_> {
    /// Whether nothing sets the call apart from any other.
    #[inline]
    pub(crate) fn is_unclassified(&self) -> bool {
        use Priority::Normal;
        let Self { class, route, .. } = self;
        route.is_none()
            && matches!(
                class,
                Class {
                    priority: None | Some(Normal),
                    tenant: None,
                    group: None,
                    deadline: None,
                    exempt: false
                }
            )
    }
}

#[derive(Debug)]
pub(crate) enum Route<'a> {
    /// A pattern from the server's router.
    #[cfg_attr(not(feature = "axum-0_8"), expect(dead_code))]
    Matched(&'a str),
    /// A path as the client sent it.
    Claimed(&'a str),
}

/// What the answer to a request depends on, kept after the request has moved on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Exchange {
    pub(crate) grpc: bool,
    /// The response has no body to wait for.
    pub(crate) head: bool,
    /// The layer is known to be on the client's side.
    outgoing: bool,
    /// The outcome is settled, whatever the body goes on to do.
    pub(crate) settled: bool,
}

/// How a call ended, and the pause that its server asked for.
#[derive(Debug)]
pub struct Verdict {
    pub(crate) outcome: Outcome,
    pub(crate) pause: Option<Nanos>,
}

impl From<Outcome> for Verdict {
    #[inline]
    fn from(outcome: Outcome) -> Self {
        Self { outcome, pause: None }
    }
}

impl Verdict {
    #[inline]
    pub(crate) fn apply(self, permit: &mut Permit, exchange: Exchange) {
        permit.set_outcome(self.outcome);
        if let Some(pause) = self.pause.filter(|_| self.outcome == Outcome::Overload) {
            permit.set_pushback(pause, exchange.outgoing);
        }
    }
}
