//! What is known of a request as it arrives: from itself, the settings and a classifier.

use std::borrow::Cow;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use http::{Extensions, Method};

use super::exchange::Exchange;
use super::options::Options;
use crate::config::{PROBES, Rulebook};
use crate::engine::{Address, Call, Source, Terms};
use crate::runtime::CallRequest;
use crate::types::{CallContext, Class, Deadline, Priority, Tenant};

/// What a request says about itself.
#[derive(Debug, Default)]
pub struct Facts<'a> {
    /// The priority that an entry or a classifier gives, and the one that a header or the caller's context does.
    stated_priority: Option<Priority>,
    pub(super) sent_priority: Option<Priority>,
    pub(crate) tenant: Option<Cow<'a, Tenant>>,
    group: Option<Cow<'static, str>>,
    deadline: Option<Deadline>,
    pub(crate) exempt: bool,
    pub(crate) terms: Terms,
    rule: Option<u64>,
    caps_tenants: bool,
    /// The method and the path of an HTTP request.
    pub(crate) target: Option<(&'a Method, &'a str)>,
    /// The request's extensions. What only a decision needs is looked up in them then.
    pub(crate) extensions: Option<&'a Extensions>,
    is_expired: bool,
    pub(crate) address: Address<'a>,
    /// On a client: whether the scheme is https, and whether the inner service sends all calls to one place.
    pub(crate) is_secure: bool,
    pub(crate) has_one_destination: bool,
    pub(crate) exchange: Exchange,
}

impl Facts<'_> {
    /// Puts what an entry of the settings says before what the request does.
    #[inline]
    pub(crate) fn apply_rules(&mut self, book: &Rulebook) {
        self.caps_tenants = book.caps_tenants;
        let rule = self.target.and_then(|(method, path)| book.find(method, path, self.original_path(path)));
        let Some(rule) = rule else { return };
        self.terms = Terms::of(rule);
        self.stated_priority = rule.priority;
        self.exempt = self.exempt || rule.exempt;
        self.rule = rule.binds_routes().then_some(rule.key);
    }

    /// The whole path, if axum's `nest` has left only this end of it.
    #[cfg_attr(not(feature = "axum-0_8"), allow(unused_variables))]
    fn original_path(&self, path: &str) -> Option<&str> {
        #[cfg(feature = "axum-0_8")]
        if let Some(axum::extract::OriginalUri(original)) = self.extensions?.get() {
            // A handler may have sent its own request on to another path.
            return Some(original.path())
                .filter(|whole| *whole != path && (path == "/" || whole.ends_with(path)));
        }
        None
    }

    pub(crate) fn priority(&self) -> Priority {
        let in_extensions = || self.extensions?.get().copied();
        self.stated_priority.or_else(in_extensions).or(self.sent_priority).unwrap_or_default()
    }

    /// The earliest of the call's deadlines.
    fn deadline(&self) -> Option<Deadline> {
        self.extensions.and_then(Extensions::get).copied().into_iter().chain(self.deadline).min()
    }

    fn is_probe(&self) -> bool {
        self.target.is_some_and(|(_, path)| PROBES.contains(&path))
    }

    /// Whether a stated limit must count the call, however healthy its route is.
    #[inline]
    pub(crate) fn is_counted(&self) -> bool {
        self.rule.is_some() || self.terms.extra_slots > 0 || self.caps_tenants && self.tenant.is_some()
    }

    /// Whether the engine must decide about the call, whatever its route's cell has room for.
    #[inline]
    pub(crate) fn needs_decision(&self) -> bool {
        self.is_counted() || self.is_expired
    }

    /// What leads to the call's route: the classifier's group, or else the request's own address.
    #[inline]
    pub(crate) fn route_address(&self) -> Address<'_> {
        match &self.group {
            Some(text) => Address { source: Source::Named, method: "", text, is_group: true, ..self.address },
            None => self.address,
        }
    }

    /// Puts what a classifier says before what the request and the settings do.
    pub(crate) fn overrule(&mut self, class: Class) {
        self.stated_priority = class.priority.or(self.stated_priority);
        self.tenant = class.tenant.map(Cow::Owned).or(self.tenant.take());
        self.deadline = class.deadline.into_iter().chain(self.deadline).min();
        self.group = class.group;
        self.exempt = self.exempt || class.exempt;
        self.exchange.holds_stream = class.holds_stream;
        self.terms.extra_slots = class.cost.map_or(self.terms.extra_slots, |cost| cost - 1);
    }

    fn set_deadline(&mut self, deadline: Deadline) {
        self.deadline = Some(self.deadline.map_or(deadline, |other| other.min(deadline)));
    }

    /// Notes a timeout. Of several, the shortest holds.
    pub(crate) fn set_timeout(&mut self, timeout: Duration) {
        let deadline = Deadline::after(timeout);
        if self.deadline.is_none_or(|earlier| deadline < earlier) {
            self.exchange.timeout_ms = u32::try_from(timeout.as_millis()).ok().and_then(NonZeroU32::new);
            self.deadline = Some(deadline);
        }
    }

    /// Does what the layer's options ask, and gives the call's context if any of them needs one.
    #[inline(never)]
    pub(crate) fn apply_options(&mut self, options: &Options) -> Option<Arc<CallContext>> {
        let caller = options.propagates.then(CallContext::current).flatten();
        if let Some(caller) = &caller {
            self.sent_priority = self.sent_priority.or(Some(caller.priority));
            self.tenant = self.tenant.take().or_else(|| caller.tenant.clone().map(Cow::Owned));
            if let Some(deadline) = caller.deadline {
                self.set_deadline(deadline);
            }
        }
        let is_named = options.names(self.address.host, self.is_secure);
        self.exchange.times_wait = options.times_wait;
        self.exchange.holds_stream |= options.holds_streams;
        self.exchange.reports_load = options.reports_in_trailers && self.exchange.grpc;
        self.exchange.keeps_context = options.propagates && !self.exchange.outgoing;
        self.exchange.sends_context = options.propagates && self.exchange.outgoing && is_named != Some(false);
        self.exchange.sends_tenant = is_named.unwrap_or(self.has_one_destination);
        self.is_expired = (options.propagates || options.trusts_callers)
            && self.deadline().is_some_and(|deadline| deadline.time_left().is_zero());
        (options.propagates || options.gives_call_info).then(|| {
            CallContext::new(self.priority(), self.tenant.as_deref().cloned(), self.deadline(), caller)
        })
    }

    pub(crate) fn call_request(&self) -> CallRequest<'_> {
        CallRequest {
            address: self.route_address(),
            tenant: self.tenant.as_deref(),
            rule: self.rule,
            side: self.exchange.side(),
            deadline: self.deadline(),
            call: Call {
                priority: self.priority(),
                terms: self.terms,
                is_expired: self.is_expired,
                is_probe: self.is_probe(),
                ..Call::default()
            },
        }
    }
}
