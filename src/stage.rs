//! How far a call has come.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tokio::time::Instant;
use tower_service::Service;

use crate::context::CallContext;
use crate::load_report::LoadReport;
use crate::local::LocalArc;
use crate::protocol::{Additions, Departure, Exchange, Options, Protocol, Upload};
use crate::rejection::Rejection;
use crate::runtime::{Alarm, Permit, Shared, Waiter, run, yield_once};
use crate::telemetry::log;
use crate::time::{Nanos, nanos};

pin_project! {
    #[project = StageProjection]
    #[project_replace = StageParts]
    pub(crate) enum Stage<S, Req>
    where
        S: Service<Req>,
    {
        Running { #[pin] future: S::Future },
        // Boxed, so that a call which is admitted at once does not carry room for its request.
        Deferred { call: Box<Deferred<S, Req>> },
        Refused { refusal: Box<Refused> },
        Failed { error: S::Error },
        Done,
    }
}

/// All that the answer to a refused call is made from.
pub(crate) struct Refused {
    rejection: Rejection,
    layer: Arc<str>,
    options: Option<LocalArc<Options>>,
    load: Option<Box<LoadReport>>,
    waited: Nanos,
}

impl Refused {
    /// Called when the future is polled, so that the trace is inside the request's span.
    #[inline(never)]
    pub(crate) fn answer<M: Protocol<Req, Res, E>, Req, Res, E>(
        self,
        exchange: Exchange,
    ) -> Result<M::Response, M::Error> {
        let Self { mut rejection, layer, options, load, waited } = self;
        if exchange.refuses_by_response {
            rejection = rejection.rounded(exchange.grpc);
        }
        log::refusal(&layer, &rejection, waited);
        let mut answer = M::refuse(rejection, exchange, Options::or_default(options.as_deref()))?;
        M::add(
            &mut answer,
            &Additions { load, wait: exchange.times_wait.then_some(waited), is_final: false },
            exchange,
        );
        Ok(answer)
    }
}

impl<S: Service<Req>, Req> Stage<S, Req> {
    #[inline(never)]
    pub(crate) fn refused(
        rejection: Rejection,
        shared: &Shared,
        options: Option<LocalArc<Options>>,
        waited: Nanos,
    ) -> Self {
        let (layer, load) = (shared.shared_name(), shared.load_report());
        Self::Refused { refusal: Box::new(Refused { rejection, layer, options, load, waited }) }
    }
}

/// A call that has not reached the inner service yet.
pub(crate) struct Deferred<S, Req> {
    pub(crate) service: S,
    request: Req,
    options: Option<LocalArc<Options>>,
    arrived: Instant,
    waiter: Option<Waiter>,
    upload: Option<Upload>,
    /// Tells the service that made the call if readiness fails.
    unready: Arc<AtomicBool>,
    may_yield: bool,
    is_overloaded: bool,
    alarm: Alarm,
}

impl<S: Service<Req>, Req> From<Box<Deferred<S, Req>>> for Stage<S, Req> {
    fn from(call: Box<Deferred<S, Req>>) -> Self {
        Self::Deferred { call }
    }
}

impl<S, Req> Deferred<S, Req> {
    pub(crate) fn new(
        service: S,
        request: Req,
        options: Option<LocalArc<Options>>,
        unready: Arc<AtomicBool>,
    ) -> Box<Self> {
        let (arrived, alarm) = (Instant::now(), Alarm::default());
        Box::new(Self {
            service,
            request,
            options,
            arrived,
            waiter: None,
            upload: None,
            unready,
            may_yield: true,
            is_overloaded: false,
            alarm,
        })
    }

    pub(crate) fn behind(mut self: Box<Self>, waiter: Waiter, upload: Option<Upload>) -> Box<Self> {
        (self.waiter, self.upload) = (Some(waiter), upload);
        self
    }
}

impl<S: Service<Req>, Req> Deferred<S, Req> {
    /// Calls the service, which is ready.
    pub(crate) fn start<M: Protocol<Req, S::Response, S::Error>>(
        mut self,
        exchange: Exchange,
        context: Option<&Arc<CallContext>>,
    ) -> S::Future {
        let (options, waited) = (Options::or_default(self.options.as_deref()), self.arrived.elapsed());
        M::prepare(
            &mut self.request,
            &Departure { options, exchange, waited, is_overloaded: self.is_overloaded, context },
        );
        self.service.call(self.request)
    }

    /// Waits for a slot, and then for the service. Gives the next stage if that is not to run.
    pub(crate) fn poll_start(
        &mut self,
        permit: &mut Option<Permit>,
        exchange: Exchange,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Stage<S, Req>>> {
        if let Some(waiter) = &mut self.waiter {
            if self.upload.as_ref().is_some_and(|upload| !upload.read_ahead(cx)) {
                waiter.refuse();
            }
            let admitted = ready!(waiter.poll(cx)).map_err(|rejection| {
                Stage::refused(rejection, waiter.shared(), self.options.take(), nanos(self.arrived.elapsed()))
            })?;
            permit.insert(admitted).set_side(exchange.side());
            self.waiter = None;
        }
        if std::mem::take(&mut self.may_yield) && permit.as_ref().is_some_and(Permit::should_yield) {
            yield_once(cx);
            return Poll::Pending;
        }
        if let Poll::Ready(ready) = run(permit, || self.service.poll_ready(cx)) {
            self.is_overloaded = permit.as_ref().is_some_and(Permit::is_overloaded);
            self.unready.fetch_or(ready.is_err(), Relaxed);
            return Poll::Ready(ready.map_err(|error| Stage::Failed { error }));
        }
        match permit.take_if(|permit| !permit.may_wait(&mut self.alarm, cx)) {
            Some(mut permit) => {
                let (rejection, waited) = (permit.give_up(), permit.age());
                let refused =
                    |rejection| Stage::refused(rejection, permit.shared(), self.options.take(), waited);
                Poll::Ready(Err(rejection.map_or(Stage::Done, refused)))
            }
            None => Poll::Pending,
        }
    }
}
