//! What is read from a request, and what is concluded from its answer.

use std::borrow::Cow;
use std::time::Duration;

use super::options::Options;
use crate::class::{Class, Deadline, Priority, Tenant};
use crate::engine::{Address, Ending, Source};
use crate::outcome::Outcome;
use crate::runtime::{Applicant, Permit};
use crate::scope::Side;
use crate::time::Nanos;

/// What a request says about itself.
#[derive(Debug, Default)]
pub struct Facts<'a> {
    pub(crate) priority: Option<Priority>,
    pub(crate) tenant: Option<Cow<'a, Tenant>>,
    pub(crate) group: Option<Cow<'static, str>>,
    pub(crate) deadline: Option<Deadline>,
    pub(crate) exempt: bool,
    pub(crate) address: Address<'a>,
    pub(crate) exchange: Exchange,
}

impl Facts<'_> {
    /// Puts what a classifier says before what the request does.
    pub(crate) fn overrule(&mut self, class: Class) {
        self.priority = class.priority.or(self.priority);
        self.tenant = class.tenant.map(Cow::Owned).or(self.tenant.take());
        self.deadline = class.deadline.into_iter().chain(self.deadline).min();
        (self.group, self.exempt) = (class.group, self.exempt || class.exempt);
        self.exchange.frees_early = class.frees_early;
    }

    #[inline(always)]
    pub(crate) fn applicant(&self) -> Applicant<'_> {
        let named =
            |text| Address { source: Source::Named, method: "", text, is_group: true, ..self.address };
        Applicant {
            address: self.group.as_deref().map_or(self.address, named),
            priority: self.priority.unwrap_or_default(),
            tenant: self.tenant.as_deref(),
            deadline: self.deadline,
        }
    }
}

/// What the answer to a request depends on, kept after the request has moved on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Exchange {
    pub(crate) grpc: bool,
    /// gRPC or gRPC-Web, whose answers can have a status in their headers.
    pub(crate) any_grpc: bool,
    /// The response has no body to wait for.
    pub(crate) head: bool,
    /// The layer is on the client's side.
    pub(crate) outgoing: bool,
    /// The outcome is settled, whatever the body goes on to do.
    pub(crate) settled: bool,
    pub(crate) frees_early: bool,
    /// When the timeout that the request carries runs out.
    pub(crate) expires: Option<Deadline>,
}

impl Exchange {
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
}

/// How a call ended, and the pause that its server asked for.
#[derive(Debug)]
pub struct Verdict {
    pub(crate) outcome: Outcome,
    pub(crate) pause: Option<Nanos>,
    /// An error came in place of an answer.
    pub(crate) broken: bool,
}

impl From<Outcome> for Verdict {
    #[inline]
    fn from(outcome: Outcome) -> Self {
        Self { outcome, pause: None, broken: false }
    }
}

impl Verdict {
    pub(super) const BROKEN: Self = Self { outcome: Outcome::Failure, pause: None, broken: true };

    pub(super) fn overload(pause: Option<Nanos>) -> Self {
        Self { outcome: Outcome::Overload, pause, broken: false }
    }

    #[inline]
    pub(crate) fn apply(self, permit: &mut Permit, exchange: Exchange) {
        // A handler's own `Retry-After` may be meant for one user, and must not stop the server.
        let pause = self.pause.filter(|_| exchange.outgoing && self.outcome == Outcome::Overload);
        permit.set_ending(Ending { outcome: self.outcome, broken: self.broken && exchange.outgoing, pause });
    }
}
