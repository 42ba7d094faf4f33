//! What is kept of a request once it has moved on, and what is concluded from its answer.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use super::options::Options;
use crate::engine::{Ending, Engine};
use crate::runtime::Shared;
use crate::runtime::scope::Side;
use crate::snapshot::LoadReport;
use crate::types::{CallContext, MILLISECOND, Nanos, Outcome};

/// What the answer to a request depends on, kept after the request has moved on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Exchange {
    pub(crate) grpc: bool,
    /// gRPC or gRPC-Web, whose answers can have a status in their headers.
    pub(crate) any_grpc: bool,
    /// The response has no body to wait for.
    pub(crate) head: bool,
    pub(crate) get: bool,
    /// The layer is on the client's side.
    pub(crate) outgoing: bool,
    pub(crate) holds_stream: bool,
    /// The layer's refusal is a response with `Retry-After`, unless the call is gRPC.
    pub(crate) refuses_by_response: bool,
    pub(crate) times_wait: bool,
    /// The call's answer gets a load report, whatever the settings say.
    pub(crate) reports_load: bool,
    /// A server's handler runs in the call's context, and a client writes it into headers.
    pub(crate) keeps_context: bool,
    pub(crate) sends_context: bool,
    pub(crate) sends_tenant: bool,
    /// The timeout that the request carries, in whole milliseconds.
    pub(super) timeout_ms: Option<NonZeroU32>,
}

impl Exchange {
    /// Whether the request's own timeout has run out.
    pub(crate) fn has_timed_out(self, age: impl FnOnce() -> Nanos) -> bool {
        self.timeout_ms.is_some_and(|timeout| age() / MILLISECOND >= timeout.get().into())
    }

    #[inline(always)]
    pub(crate) fn load_report(self, shared: &Shared) -> Option<Box<LoadReport>> {
        (self.reports_load || shared.reports_load())
            .then(|| Box::new(shared.read_beside_cells(Engine::load_report)))
    }

    #[inline]
    pub(crate) fn side(self) -> Side {
        if self.outgoing { Side::Client } else { Side::Server }
    }
}

/// How things stand as a request goes to the inner service.
#[derive(Debug)]
pub struct Departure<'a> {
    pub(crate) options: &'a Options,
    pub(crate) exchange: Exchange,
    pub(crate) waited: Duration,
    pub(crate) is_overloaded: bool,
    pub(crate) context: Option<&'a Arc<CallContext>>,
}

/// What the layer adds to a response.
#[derive(Debug, Default)]
pub struct Additions {
    pub(crate) load: Option<Box<LoadReport>>,
    pub(crate) wait: Option<Nanos>,
    pub(crate) is_final: bool,
}

/// How a call ended, and the pause that its server asked for.
#[derive(Debug)]
pub struct Verdict {
    pub(crate) outcome: Outcome,
    pub(crate) pause: Option<Nanos>,
    /// An error came in place of an answer.
    pub(crate) broken: bool,
    pub(crate) blames_caller: bool,
    pub(crate) is_grpc: bool,
}

/// What a response's head says of its call, while its body is still to come.
#[derive(Debug)]
pub struct HeadVerdict {
    pub(crate) ending: Ending,
    /// The outcome stands, whatever the body goes on to do.
    pub(crate) is_settled: bool,
    pub(crate) exchange: Exchange,
}

impl From<Outcome> for Verdict {
    #[inline]
    fn from(outcome: Outcome) -> Self {
        Self { outcome, broken: false, ..Self::BROKEN }
    }
}

impl Verdict {
    pub(crate) const BROKEN: Self =
        Self { outcome: Outcome::Failure, pause: None, broken: true, blames_caller: false, is_grpc: false };

    pub(crate) fn overload(pause: Option<Nanos>) -> Self {
        Self { pause, ..Outcome::Overload.into() }
    }

    #[inline]
    pub(crate) fn ending(self, exchange: Exchange) -> Ending {
        // A handler's own refusal may be meant for one user, and must not stop the server.
        let pause = self.pause.filter(|_| exchange.outgoing && self.outcome == Outcome::Overload);
        let is_refused = exchange.outgoing && (self.broken || self.outcome == Outcome::Overload);
        Ending {
            outcome: self.outcome,
            is_refused,
            pause,
            blames_caller: self.blames_caller,
            is_grpc: self.is_grpc,
        }
    }
}
