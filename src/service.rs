//! The service that the layer makes.

mod readiness;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::time::Instant;
use tower::load::Load;
use tower_service::Service;

use self::readiness::Readiness;
use crate::engine::Engine;
use crate::future::{Deferred, ResponseFuture, Stage};
use crate::protocol::{
    Auto, Classify, CloneService, Departure, Exchange, Facts, Judge, Options, Protocol, Unset,
};
use crate::runtime::scope::HolderName;
use crate::runtime::{LocalArc, NoSlot, Permit, Shared, Step, ask, thread};
use crate::types::{CallContext, Entered};

/// A service behind an [`IssLayer`](crate::IssLayer).
///
/// `poll_ready` reserves nothing: admission happens in `call`, which then readies the inner service.
/// Once that has failed, `poll_ready` gives its error too, so that a balancer can drop it. Once its
/// [`Load`] has been read, as a balancer does, it is also pending while the inner service is.
pub struct IssService<S, M = Auto, C = Unset, O = Unset> {
    pub(crate) inner: S,
    pub(crate) shared: LocalArc<Shared>,
    pub(crate) options: Option<LocalArc<Options>>,
    pub(crate) classifier: C,
    pub(crate) rule: O,
    readiness: Readiness<S>,
    mode: PhantomData<fn() -> M>,
}

impl<S, M, C, O> IssService<S, M, C, O> {
    #[inline]
    pub(crate) fn new(
        inner: S,
        shared: LocalArc<Shared>,
        options: Option<LocalArc<Options>>,
        classifier: C,
        rule: O,
    ) -> Self {
        Self { inner, shared, options, classifier, rule, readiness: Readiness::default(), mode: PhantomData }
    }

    /// The inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// The inner service.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.inner
    }

    /// The inner service.
    pub fn into_inner(self) -> S {
        self.inner
    }

    /// Fills in what the request, the user's classifier and the caller say about a call. Gives its
    /// context, if it needs one.
    #[inline(always)]
    pub(crate) fn read<'a, Req>(&self, request: &'a Req, facts: &mut Facts<'a>) -> Option<Arc<CallContext>>
    where
        S: Service<Req>,
        M: Protocol<Req, S::Response, S::Error>,
        C: Classify<Req>,
    {
        let options = self.options.as_deref();
        facts.exchange.outgoing = self.shared.is_client();
        M::read(request, Options::or_default(options), facts);
        if let Some(settings) = self.shared.settings_with_rules() {
            facts.apply_rules(&settings.rulebook);
        }
        if let Some(class) = self.classifier.classify(request) {
            facts.overrule(class);
        }
        options.and_then(|options| facts.apply_options(options))
    }

    /// Begins a call in its thread's cell, if it needs no decision.
    #[inline(always)]
    fn begin_in_cell(&self, facts: &Facts<'_>) -> Option<Permit> {
        let side = facts.exchange.side();
        if facts.exempt || facts.needs_decision() || self.shared.parent(side).is_some() {
            return None;
        }
        Permit::in_cell(&self.shared, thread(), Instant::now(), &facts.route_address(), side)
    }

    /// Asks the engine about a call, and puts its slot in `permit`. A call needs none if it is exempt, or its parent covers it.
    #[inline(never)]
    pub(crate) fn ask<Req>(
        &self,
        request: &Req,
        facts: &Facts<'_>,
        permit: &mut Option<Permit>,
    ) -> Result<(), NoSlot>
    where
        S: Service<Req>,
        M: Protocol<Req, S::Response, S::Error>,
        C: Classify<Req>,
    {
        let parent = self.shared.parent(facts.exchange.side());
        let is_covered =
            parent.is_some_and(|parent| parent.name == HolderName::InCell) && !facts.is_counted();
        if facts.exempt || is_covered {
            self.shared.start_exporting();
            return Ok(());
        }
        let mut call_request = facts.call_request();
        call_request.call.is_retry = M::is_retry(request);
        call_request.call.cannot_wait =
            !(facts.exchange.outgoing || M::can_wait(request) || self.classifier.buffers());
        *permit = ask(&self.shared, thread(), self.shared.now(), &call_request, parent)?;
        Ok(())
    }

    /// The stage of a call that is refused, or reaches the inner service only when it is polled.
    #[inline(never)]
    pub(crate) fn hold_back<Req>(
        &mut self,
        mut request: Req,
        no_slot: Option<NoSlot>,
        exchange: Exchange,
    ) -> Stage<S, Req>
    where
        S: Service<Req> + CloneService,
        M: Protocol<Req, S::Response, S::Error>,
        C: Classify<Req>,
    {
        match no_slot {
            None => self.deferred(request, exchange).into(),
            Some(NoSlot::Queued(waiter)) => self.deferred(request, exchange).behind(waiter).into(),
            Some(NoSlot::Refused(rejection)) => {
                let unread = if exchange.outgoing { None } else { M::discard(&mut request) };
                Stage::refused(rejection, &self.shared, self.options.clone(), exchange, 0, unread)
            }
        }
    }

    /// Tells a request that starts at once its context, and enters that if its handler is to have it.
    #[inline(never)]
    pub(crate) fn brief<Req>(
        &self,
        request: &mut Req,
        permit: &Option<Permit>,
        exchange: Exchange,
        context: &Arc<CallContext>,
    ) -> Option<Entered>
    where
        S: Service<Req>,
        M: Protocol<Req, S::Response, S::Error>,
    {
        let options = Options::or_default(self.options.as_deref());
        let is_overloaded = permit.as_ref().is_some_and(Permit::is_overloaded);
        M::prepare(
            request,
            &Departure { options, exchange, waited: Duration::ZERO, is_overloaded, context: Some(context) },
        );
        exchange.keeps_context.then(|| context.enter())
    }

    /// The stage of a call whose inner service is pending, or has failed.
    #[cold]
    fn unready<Req>(
        &mut self,
        request: Req,
        readiness: Poll<Result<(), S::Error>>,
        exchange: Exchange,
    ) -> Stage<S, Req>
    where
        S: Service<Req> + CloneService,
        M: Protocol<Req, S::Response, S::Error>,
        C: Classify<Req>,
    {
        if let Poll::Ready(Err(error)) = readiness {
            self.readiness.failure_flag().store(true, Relaxed);
            return Stage::Failed { error };
        }
        // The future asks again with a real waker. The instance that was polled may hold a place
        // in line, so it is the one to go on with.
        let mut call = self.deferred(request, exchange);
        std::mem::swap(&mut call.service, &mut self.inner);
        call.into()
    }

    #[cold]
    fn deferred<Req>(&mut self, mut request: Req, exchange: Exchange) -> Box<Deferred<S, Req>>
    where
        S: Service<Req> + CloneService,
        M: Protocol<Req, S::Response, S::Error>,
        C: Classify<Req>,
    {
        let budget = self.shared.buffered();
        let upload = match exchange.outgoing {
            true => None,
            false => self.classifier.buffer(&mut request, budget).or_else(|| M::buffer(&mut request, budget)),
        };
        let unready = self.readiness.failure_flag().clone();
        Deferred::new(self.inner.clone_service(), request, upload, self.options.clone(), unready)
    }
}

impl<S, M, C, O, Req> Service<Req> for IssService<S, M, C, O>
where
    S: Service<Req> + CloneService,
    M: Protocol<Req, S::Response, S::Error>,
    C: Classify<Req>,
    O: Judge<S::Response, S::Error>,
{
    type Response = M::Response;
    type Error = M::Error;
    type Future = ResponseFuture<S, Req, M, O>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.readiness
            .poll(&self.inner, cx)
            .map(|ready| ready.or_else(|error| M::convert(Err(error)).map(drop)))
    }

    #[inline]
    fn call(&mut self, mut request: Req) -> Self::Future {
        let (mut permit, exchange, context);
        let no_slot = {
            let mut facts = Facts::default();
            context = self.read(&request, &mut facts);
            permit = self.begin_in_cell(&facts);
            // Copied this late, since the processor would stall on fields that have only just been written.
            exchange = facts.exchange;
            if permit.is_none() {
                self.ask(&request, &facts, &mut permit).err()
            } else {
                if let Some(tenant) = &facts.tenant {
                    self.shared.note_served(tenant);
                }
                None
            }
        };
        if no_slot.is_some() || permit.as_mut().is_some_and(Permit::plan_yield) {
            let stage = self.hold_back(request, no_slot, exchange);
            return ResponseFuture::new(stage, permit, exchange, context, self.rule.clone());
        }
        let _entered = context.as_ref().map(|context| self.brief(&mut request, &permit, exchange, context));
        let step = Step::begin(permit.as_mut());
        let stage = match self.inner.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => Stage::Running { future: self.inner.call(request) },
            readiness => self.unready(request, readiness, exchange),
        };
        step.done();
        ResponseFuture::new(stage, permit, exchange, context, self.rule.clone())
    }
}

/// Running and waiting calls over the threshold of the fullest bottleneck, or of the whole layer if
/// there is none. A failure counts as a call of about a second. Pressure adds 1, and a server's pause
/// 1,000. Infinite once a shutdown has begun.
impl<S, M, C, O> Load for IssService<S, M, C, O> {
    type Metric = f64;

    fn load(&self) -> f64 {
        self.readiness.note_balancer();
        self.shared.read_beside_cells(Engine::load)
    }
}

#[cfg(feature = "tonic-0_14")]
impl<S: tonic::server::NamedService, M, C, O> tonic::server::NamedService for IssService<S, M, C, O> {
    const NAME: &'static str = S::NAME;
}

impl<S: Clone, M, C: Clone, O: Clone> Clone for IssService<S, M, C, O> {
    #[inline]
    fn clone(&self) -> Self {
        Self {
            inner: self.inner.clone(),
            classifier: self.classifier.clone(),
            rule: self.rule.clone(),
            options: self.options.clone(),
            shared: self.shared.clone(),
            readiness: Readiness::default(),
            mode: PhantomData,
        }
    }
}

impl<S: fmt::Debug, M, C, O> fmt::Debug for IssService<S, M, C, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IssService")
            .field("name", &self.shared.name())
            .field("inner", &self.inner)
            .finish_non_exhaustive()
    }
}
