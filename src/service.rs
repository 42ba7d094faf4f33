//! The service that the layer makes.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use tower::load::Load;
use tower_service::Service;

use crate::class::Deadline;
use crate::future::ResponseFuture;
use crate::protocol::{Auto, Classify, Exchange, Judge, Protocol, Reading, Route, Sources, Unset};
use crate::runtime::{Admission, Grouping, Labels, Shared, run};
use crate::stage::Stage;

/// A service behind an [`IssLayer`](crate::IssLayer).
///
/// It is always ready: admission happens in `call`, which then readies the inner service.
pub struct IssService<S, M = Auto, C = Unset, O = Unset> {
    pub(crate) inner: S,
    pub(crate) shared: Arc<Shared>,
    pub(crate) sources: Option<Arc<Sources>>,
    pub(crate) classifier: C,
    pub(crate) rule: O,
    pub(crate) mode: PhantomData<fn() -> M>,
}

static NO_SOURCES: Sources = Sources { priority: None, tenant: None, deadline: None, routes: false };

/// All that admission needs to know about a request, with nothing borrowed from it.
pub(crate) struct Application {
    labels: Labels,
    deadline: Option<Deadline>,
    exempt: bool,
    exchange: Exchange,
}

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
    #[inline]
    pub(crate) fn read<'a, Req>(&self, request: &'a Req) -> Reading<'a>
    where
        S: Service<Req>,
        M: Protocol<Req, S::Response, S::Error>,
        C: Classify<Req>,
    {
        let reading = M::read(request, self.sources.as_deref().unwrap_or(&NO_SOURCES));
        Reading { class: self.classifier.classify(request, reading.class), ..reading }
    }

    #[inline(always)]
    pub(crate) fn application(&self, Reading { class, route, exchange }: Reading<'_>) -> Application {
        let group = match (class.group.as_deref(), route) {
            _ if class.exempt => Grouping::None,
            (Some(name), _) | (None, Some(Route::Matched(name))) => self.shared.named_group(name),
            (None, Some(Route::Claimed(path))) => self.shared.claimed_group(path),
            (None, None) => Grouping::None,
        };
        let labels = Labels { priority: class.priority.unwrap_or_default(), tenant: class.tenant, group };
        Application { labels, deadline: class.deadline, exempt: class.exempt, exchange }
    }

    #[inline(always)]
    pub(crate) fn start<Req>(
        &mut self,
        request: Req,
        application: Application,
    ) -> ResponseFuture<S, Req, M, O>
    where
        S: Service<Req> + Clone,
        O: Clone,
    {
        let Application { labels, deadline, exempt, exchange } = application;
        let rule = self.rule.clone();
        if exempt {
            self.shared.start_exporting();
            return ResponseFuture::new(self.call_inner(request), None, exchange, rule);
        }
        match self.shared.arrive(labels, deadline) {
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
        let reading = self.read(&request);
        let application = if reading.is_unclassified() {
            let exchange = { reading }.exchange;
            if !M::HOLDS_SLOT
                && let Some(mut pass) = self.shared.express_pass()
            {
                let stage = pass.run(|| self.call_inner(request));
                return ResponseFuture::express(stage, pass, exchange, self.rule.clone());
            }
            Application { labels: Labels::default(), deadline: None, exempt: false, exchange }
        } else {
            self.application(reading)
        };
        self.start(request, application)
    }
}

/// Running and waiting calls over the threshold, plus 1 under pressure. Infinite while draining.
impl<S, M, C, O> Load for IssService<S, M, C, O> {
    type Metric = f64;

    fn load(&self) -> f64 {
        self.shared
            .read(|engine| if engine.is_draining() { f64::INFINITY } else { engine.levels().utilization() })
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
