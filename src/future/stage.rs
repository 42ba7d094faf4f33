//! How far a call has come.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tokio::task::coop::unconstrained;
use tokio::time::Instant;
use tower_service::Service;

use crate::protocol::{Additions, Departure, Discard, Exchange, Options, Protocol, Upload};
use crate::runtime::{Alarm, LocalArc, Permit, Shared, WaitingCall, run, yield_once};
use crate::snapshot::LoadReport;
use crate::telemetry::log;
use crate::types::{CallContext, Nanos, Rejection, nanos};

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
    unread: Option<Discard>,
}

impl Refused {
    /// Waits until the client can be answered.
    pub(crate) fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.unread.as_mut().map_or(Poll::Ready(()), |unread| Pin::new(unread).poll(cx))
    }

    /// Called when the future is polled, so that the trace is inside the request's span.
    #[inline(never)]
    pub(crate) fn answer<M: Protocol<Req, Res, E>, Req, Res, E>(
        self,
        exchange: Exchange,
    ) -> Result<M::Response, M::Error> {
        let Self { mut rejection, layer, options, load, waited, .. } = self;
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
        exchange: Exchange,
        waited: Nanos,
        unread: Option<Discard>,
    ) -> Self {
        let (layer, load) = (shared.shared_name(), exchange.load_report(shared));
        Self::Refused { refusal: Box::new(Refused { rejection, layer, options, load, waited, unread }) }
    }
}

/// A call that has not reached the inner service yet.
pub(crate) struct Deferred<S, Req> {
    pub(crate) service: S,
    request: Req,
    options: Option<LocalArc<Options>>,
    arrived: Instant,
    waiter: Option<WaitingCall>,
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
        upload: Option<Upload>,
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
            upload,
            unready,
            may_yield: true,
            is_overloaded: false,
            alarm,
        })
    }

    pub(crate) fn behind(mut self: Box<Self>, waiter: WaitingCall) -> Box<Self> {
        self.waiter = Some(waiter);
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
    pub(crate) fn poll_start<M: Protocol<Req, S::Response, S::Error>>(
        &mut self,
        permit: &mut Option<Permit>,
        exchange: Exchange,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Stage<S, Req>>> {
        if self.upload.take_if(|upload| !upload.read_ahead(cx)).is_some()
            && let Some(waiter) = &self.waiter
        {
            waiter.cut_short();
        }
        let mut refused = |rejection, shared: &Shared| {
            let unread = if exchange.outgoing { None } else { M::discard(&mut self.request) };
            Stage::refused(
                rejection,
                shared,
                self.options.take(),
                exchange,
                nanos(self.arrived.elapsed()),
                unread,
            )
        };
        if let Some(waiter) = &mut self.waiter {
            let admitted =
                ready!(waiter.poll(cx)).map_err(|rejection| refused(rejection, waiter.shared()))?;
            *permit = Some(admitted);
            self.waiter = None;
        }
        if std::mem::take(&mut self.may_yield) && permit.as_mut().is_some_and(Permit::plan_yield) {
            yield_once(cx);
            return Poll::Pending;
        }
        // A task that has used up tokio's budget finds every service pending, however idle it is.
        let readiness = unconstrained(poll_fn(|cx| self.service.poll_ready(cx)));
        if let Poll::Ready(ready) = run(permit, || pin!(readiness).poll(cx)) {
            self.is_overloaded = permit.as_ref().is_some_and(Permit::is_overloaded);
            self.unready.fetch_or(ready.is_err(), Relaxed);
            return Poll::Ready(ready.map_err(|error| Stage::Failed { error }));
        }
        match permit.take_if(|permit| !permit.may_wait(&mut self.alarm, cx)) {
            Some(mut permit) => {
                let rejection = permit.give_up();
                Poll::Ready(Err(
                    rejection.map_or(Stage::Done, |rejection| refused(rejection, permit.shared()))
                ))
            }
            None => Poll::Pending,
        }
    }
}
