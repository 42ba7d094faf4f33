//! The service that the layer makes.

use std::fmt;
use std::marker::PhantomData;
use std::task::{Context, Poll, Waker};

use tower::load::Load;
use tower_service::Service;

use crate::future::ResponseFuture;
use crate::local::LocalArc;
use crate::protocol::{Auto, Classify, Exchange, Facts, Judge, Protocol, Sources, Unset};
use crate::runtime::{Admission, Shared, arrive, run};
use crate::stage::Stage;

/// A service behind an [`IssLayer`](crate::IssLayer).
///
/// It is always ready: admission happens in `call`, which then readies the inner service.
pub struct IssService<S, M = Auto, C = Unset, O = Unset> {
    pub(crate) inner: S,
    pub(crate) shared: LocalArc<Shared>,
    pub(crate) sources: Option<LocalArc<Sources>>,
    pub(crate) classifier: C,
    pub(crate) rule: O,
    pub(crate) mode: PhantomData<fn() -> M>,
}

static NO_SOURCES: Sources = Sources { priority: None, tenant: None, deadline: None, routes: false };

impl<S, M, C, O> IssService<S, M, C, O> {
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

    /// What the request and the user's classifier say about a call.
    #[inline(always)]
    pub(crate) fn read<'a, Req>(&self, request: &'a Req) -> Facts<'a>
    where
        S: Service<Req>,
        M: Protocol<Req, S::Response, S::Error>,
        C: Classify<Req>,
    {
        let mut facts =
            M::read(request, self.sources.as_deref().unwrap_or(&NO_SOURCES), self.shared.is_client());
        self.classifier.classify(request).into_iter().for_each(|class| facts.overrule(class));
        facts
    }

    /// Asks for a slot. An exempt call needs none.
    #[inline(always)]
    pub(crate) fn apply(&self, facts: Facts<'_>) -> (Option<Admission>, Exchange) {
        if facts.exempt {
            self.shared.start_exporting();
            return (None, facts.exchange);
        }
        (Some(arrive(&self.shared, &facts.applicant())), facts.exchange)
    }

    #[inline(always)]
    pub(crate) fn start<Req>(
        &mut self,
        request: Req,
        (admission, exchange): (Option<Admission>, Exchange),
    ) -> ResponseFuture<S, Req, M, O>
    where
        S: Service<Req> + Clone,
        O: Clone,
    {
        let rule = self.rule.clone();
        let Some(admission) = admission else {
            return ResponseFuture::new(self.call_inner(request), None, exchange, rule);
        };
        match admission {
            Admission::Admitted(permit) => {
                let yields = permit.should_yield();
                let mut permit = Some(permit);
                let stage = match yields {
                    true => Stage::deferred(self.inner.clone(), request, None),
                    false => run(&mut permit, || self.call_inner(request)),
                };
                ResponseFuture::new(stage, permit, exchange, rule)
            }
            Admission::Queued(waiter) => ResponseFuture::new(
                Stage::deferred(self.inner.clone(), request, Some(waiter)),
                None,
                exchange,
                rule,
            ),
            Admission::Refused(rejection) => ResponseFuture::new(
                Stage::Refused { rejection, load: self.shared.load_report() },
                None,
                exchange,
                rule,
            ),
        }
    }

    #[inline]
    fn call_inner<Req>(&mut self, request: Req) -> Stage<S, Req>
    where
        S: Service<Req> + Clone,
    {
        // If the service is not ready, the future asks again with a real waker.
        match self.inner.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => Stage::Running { future: self.inner.call(request) },
            Poll::Ready(Err(error)) => Stage::Failed { error },
            Poll::Pending => {
                // The instance that was polled may hold a place in line, so it is the one to go on with.
                let fresh = self.inner.clone();
                Stage::deferred(std::mem::replace(&mut self.inner, fresh), request, None)
            }
        }
    }
}

impl<S, M, C, O, Req> Service<Req> for IssService<S, M, C, O>
where
    S: Service<Req> + Clone,
    M: Protocol<Req, S::Response, S::Error>,
    C: Classify<Req>,
    O: Judge<S::Response, S::Error>,
{
    type Response = M::Response;
    type Error = M::Error;
    type Future = ResponseFuture<S, Req, M, O>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    // Inlined throughout: each move of these large values through memory stalls the processor.
    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        let application = self.apply(self.read(&request));
        self.start(request, application)
    }
}

/// Running and waiting calls over the threshold of the fullest bottleneck, or of the whole layer if
/// there is none, plus 1 under pressure. Infinite while draining.
impl<S, M, C, O> Load for IssService<S, M, C, O> {
    type Metric = f64;

    fn load(&self) -> f64 {
        self.shared.read_exact(|engine| {
            if engine.is_draining() { f64::INFINITY } else { engine.load_report().levels.utilization() }
        })
    }
}

#[cfg(feature = "tonic-0_14")]
impl<S: tonic::server::NamedService, M, C, O> tonic::server::NamedService for IssService<S, M, C, O> {
    const NAME: &'static str = S::NAME;
}

impl<S: Clone, M, C: Clone, O: Clone> Clone for IssService<S, M, C, O> {
    fn clone(&self) -> Self {
        Self {
            inner: self.inner.clone(),
            shared: self.shared.clone(),
            sources: self.sources.clone(),
            classifier: self.classifier.clone(),
            rule: self.rule.clone(),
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
