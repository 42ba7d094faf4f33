//! How far a call has come.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tokio::time::Instant;
use tower_service::Service;

use crate::load_report::LoadReport;
use crate::local::LocalArc;
use crate::protocol::{Departure, Exchange, Options, Protocol, Upload};
use crate::rejection::Rejection;
use crate::runtime::{Alarm, Permit, Waiter, run, yield_once};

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
        Refused { rejection: Rejection, load: Option<Box<LoadReport>> },
        Failed { error: S::Error },
        Done,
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
    pub(crate) fn start<M: Protocol<Req, S::Response, S::Error>>(mut self, exchange: Exchange) -> S::Future {
        let (options, waited) = (Options::or_default(self.options.as_deref()), self.arrived.elapsed());
        M::prepare(&mut self.request, &Departure { options, exchange, waited });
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
            let refused = |rejection, waiter: &Waiter| Stage::Refused {
                rejection,
                load: waiter.shared().load_report(),
            };
            let admitted = ready!(waiter.poll(cx)).map_err(|rejection| refused(rejection, waiter))?;
            permit.insert(admitted).set_side(exchange.side());
            self.waiter = None;
        }
        if std::mem::take(&mut self.may_yield) && permit.as_ref().is_some_and(Permit::should_yield) {
            yield_once(cx);
            return Poll::Pending;
        }
        if let Poll::Ready(ready) = run(permit, || self.service.poll_ready(cx)) {
            self.unready.fetch_or(ready.is_err(), Relaxed);
            return Poll::Ready(ready.map_err(|error| Stage::Failed { error }));
        }
        match permit.take_if(|permit| !permit.may_wait(&mut self.alarm, cx)) {
            Some(permit) => {
                let load = permit.shared().load_report();
                Poll::Ready(Err(permit
                    .give_up()
                    .map_or(Stage::Done, |rejection| Stage::Refused { rejection, load })))
            }
            None => Poll::Pending,
        }
    }
}
