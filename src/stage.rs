//! How far a call has come.

use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_service::Service;

use crate::load_report::LoadReport;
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
    pub(crate) request: Req,
    waiter: Option<Waiter>,
    may_yield: bool,
    alarm: Alarm,
}

impl<S: Service<Req>, Req> Stage<S, Req> {
    pub(crate) fn deferred(service: S, request: Req, waiter: Option<Waiter>) -> Self {
        Self::Deferred {
            call: Box::new(Deferred { service, request, waiter, may_yield: true, alarm: Alarm::default() }),
        }
    }
}

impl<S: Service<Req>, Req> Deferred<S, Req> {
    /// Waits for a slot, and then for the service. Gives the next stage if that is not to run.
    pub(crate) fn poll_start(
        &mut self,
        permit: &mut Option<Permit>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Stage<S, Req>>> {
        if let Some(waiter) = &mut self.waiter {
            let refused = |rejection, waiter: &Waiter| Stage::Refused {
                rejection,
                load: waiter.shared().load_report(),
            };
            *permit = Some(ready!(waiter.poll(cx)).map_err(|rejection| refused(rejection, waiter))?);
            self.waiter = None;
        }
        if std::mem::take(&mut self.may_yield) && permit.as_ref().is_some_and(Permit::should_yield) {
            yield_once(cx);
            return Poll::Pending;
        }
        if let Poll::Ready(ready) = run(permit, || self.service.poll_ready(cx)) {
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
