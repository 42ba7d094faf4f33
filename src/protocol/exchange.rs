//! What is read from a request, and what is concluded from its answer.

use std::borrow::Cow;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use http::Method;

use super::hops;
use super::options::Options;
use crate::class::{Class, Deadline, Priority, Tenant};
use crate::config::Rulebook;
use crate::context::CallContext;
use crate::engine::{Address, Ending, Source, Terms};
use crate::load_report::LoadReport;
use crate::outcome::Outcome;
use crate::runtime::Applicant;
use crate::scope::Side;
use crate::time::{MILLISECOND, Nanos};

/// What a request says about itself.
#[derive(Debug, Default)]
pub struct Facts<'a> {
    pub(crate) priority: Option<Priority>,
    pub(crate) tenant: Option<Cow<'a, Tenant>>,
    pub(crate) group: Option<Cow<'static, str>>,
    pub(crate) deadline: Option<Deadline>,
    pub(crate) exempt: bool,
    pub(crate) terms: Terms,
    rule: Option<u64>,
    caps_tenants: bool,
    /// The method and the path of an HTTP request.
    pub(super) target: Option<(&'a Method, &'a str)>,
    pub(crate) is_expired: bool,
    pub(crate) address: Address<'a>,
    /// On a client: whether the scheme is https, and whether the inner service sends all calls to one place.
    pub(super) is_secure: bool,
    pub(super) has_one_destination: bool,
    pub(crate) exchange: Exchange,
}

impl Facts<'_> {
    /// Puts what an entry of the settings says before what the request does.
    #[inline]
    pub(crate) fn apply_rules(&mut self, book: &Rulebook) {
        self.caps_tenants = book.caps_tenants;
        let Some(rule) = self.target.and_then(|(method, path)| book.find(method, path)) else { return };
        self.terms = Terms { extra_slots: rule.cost.map_or(0, |cost| cost - 1), max_wait: rule.max_wait };
        (self.priority, self.exempt) = (rule.priority.or(self.priority), self.exempt || rule.exempt);
        self.rule = rule.binds_routes().then_some(rule.key);
    }

    /// Whether a stated limit must count it, however healthy its route is.
    #[inline(always)]
    pub(crate) fn is_counted(&self) -> bool {
        self.rule.is_some() || self.terms.extra_slots > 0 || self.caps_tenants && self.tenant.is_some()
    }

    /// Puts what a classifier says before both.
    pub(crate) fn overrule(&mut self, class: Class) {
        self.priority = class.priority.or(self.priority);
        self.tenant = class.tenant.map(Cow::Owned).or(self.tenant.take());
        self.deadline = class.deadline.into_iter().chain(self.deadline).min();
        (self.group, self.exempt) = (class.group, self.exempt || class.exempt);
        self.exchange.frees_early = class.frees_early;
        self.terms.extra_slots = class.cost.map_or(self.terms.extra_slots, |cost| cost - 1);
    }

    pub(super) fn set_deadline(&mut self, deadline: Deadline) {
        self.deadline = Some(self.deadline.map_or(deadline, |other| other.min(deadline)));
    }

    pub(super) fn set_timeout(&mut self, timeout: Duration) {
        self.exchange.timeout_ms = u32::try_from(timeout.as_millis()).ok().and_then(NonZeroU32::new);
        self.set_deadline(Deadline::after(timeout));
    }

    /// Does what the layer's options ask, and gives the call's context if any of them needs one.
    #[inline(never)]
    pub(crate) fn apply_options(&mut self, options: &Options) -> Option<Arc<CallContext>> {
        let caller = options.propagates.then(CallContext::current).flatten();
        if let Some(caller) = &caller {
            self.priority = self.priority.or(Some(caller.priority));
            self.tenant = self.tenant.take().or_else(|| caller.tenant.clone().map(Cow::Owned));
            caller.deadline.inspect(|deadline| self.set_deadline(*deadline));
        }
        let is_named =
            options.hosts.as_ref().map(|hosts| hops::is_among(self.address.host, self.is_secure, hosts));
        self.exchange.times_wait = options.times_wait;
        self.exchange.keeps_context = options.propagates && !self.exchange.outgoing;
        self.exchange.sends_context = options.propagates && self.exchange.outgoing && is_named != Some(false);
        self.exchange.sends_tenant = is_named.unwrap_or(self.has_one_destination);
        self.is_expired = (options.propagates || options.trusts_callers)
            && self.deadline.is_some_and(|deadline| deadline.time_left().is_zero());
        (options.propagates || options.gives_call_info).then(|| {
            CallContext::new(
                self.priority.unwrap_or_default(),
                self.tenant.as_deref().cloned(),
                self.deadline,
                caller,
            )
        })
    }

    #[inline(always)]
    pub(crate) fn applicant(&self) -> Applicant<'_> {
        let named =
            |text| Address { source: Source::Named, method: "", text, is_group: true, ..self.address };
        Applicant {
            address: self.group.as_deref().map_or(self.address, named),
            priority: self.priority.unwrap_or_default(),
            tenant: self.tenant.as_deref(),
            terms: self.terms,
            rule: self.rule,
            deadline: self.deadline,
            is_expired: self.is_expired,
            is_retry: false,
            cannot_wait: false,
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
    pub(crate) get: bool,
    /// The layer is on the client's side.
    pub(crate) outgoing: bool,
    pub(crate) frees_early: bool,
    /// The layer's refusal is a response with `Retry-After`, unless the call is gRPC.
    pub(crate) refuses_by_response: bool,
    pub(crate) times_wait: bool,
    /// A server's handler runs in the call's context, and a client writes it into headers.
    pub(crate) keeps_context: bool,
    pub(crate) sends_context: bool,
    pub(crate) sends_tenant: bool,
    /// The timeout that the request carries, in whole milliseconds.
    timeout_ms: Option<NonZeroU32>,
}

impl Exchange {
    /// Whether the request's own timeout has run out.
    pub(crate) fn has_timed_out(self, age: impl FnOnce() -> Nanos) -> bool {
        self.timeout_ms.is_some_and(|timeout| age() / MILLISECOND >= timeout.get().into())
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
    pub(super) blames_caller: bool,
    pub(super) is_grpc: bool,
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
    pub(super) const BROKEN: Self =
        Self { outcome: Outcome::Failure, pause: None, broken: true, blames_caller: false, is_grpc: false };

    pub(super) fn overload(pause: Option<Nanos>) -> Self {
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
