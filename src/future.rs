//! The future of one call.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_service::Service;

use crate::outcome::Outcome;
use crate::protocol::{Auto, Exchange, Judge, Protocol, Unset};
use crate::rejection::Rejection;
use crate::runtime::{Alarm, Permit, Waiter, run};
use crate::snapshot::Levels;

pin_project! {
    /// The future of an [`IssService`](crate::IssService). Dropping it frees its slot or its place.
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<S, Req, M = Auto, O = Unset>
    where
        S: Service<Req>,
    {
        #[pin]
        stage: Stage<S, Req>,
        // After the stage, so that the inner future is dropped before its slot passes on.
        // `None` for an exempt call.
        permit: Option<Permit>,
        exchange: Exchange,
        rule: O,
        mode: PhantomData<fn() -> M>,
    }
}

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
        Refused { rejection: Rejection, load: Option<Box<Levels>> },
        Failed { error: S::Error },
        Done,
    }
}

/// A call that has not reached the inner service yet.
pub(crate) struct Deferred<S, Req> {
    service: S,
    request: Req,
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
    fn poll_start(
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
            crate::runtime::yield_once(cx);
            return Poll::Pending;
        }
        if let Poll::Ready(ready) = run(permit, || self.service.poll_ready(cx)) {
            return Poll::Ready(ready.map_err(|error| Stage::Failed { error }));
        }
        match permit.take_if(|permit| !permit.may_wait(&mut self.alarm, cx)) {
            Some(permit) => {
                let load = permit.shared().load_report();
                Poll::Ready(Err(Stage::Refused { rejection: permit.give_up(), load }))
            }
            None => Poll::Pending,
        }
    }
}

impl<S: Service<Req>, Req, M, O> ResponseFuture<S, Req, M, O> {
    #[inline]
    pub(crate) fn new(stage: Stage<S, Req>, permit: Option<Permit>, exchange: Exchange, rule: O) -> Self {
        Self { stage, permit, exchange, rule, mode: PhantomData }
    }
}

impl<S, Req, M, O> Future for ResponseFuture<S, Req, M, O>
where
    S: Service<Req>,
    M: Protocol<Req, S::Response, S::Error>,
    O: Judge<S::Response, S::Error>,
{
    type Output = Result<M::Response, M::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let result = loop {
            match this.stage.as_mut().project() {
                StageProjection::Running { future } => {
                    let poll = run(this.permit, || future.poll(cx));
                    if let Some(permit) = this.permit {
                        permit.polled(poll.is_pending());
                    }
                    let result = ready!(poll);
                    this.stage.set(Stage::Done);
                    break result;
                }
                StageProjection::Deferred { call } => {
                    if let Err(next) = ready!(call.poll_start(this.permit, cx)) {
                        this.stage.set(next);
                        continue;
                    }
                }
                _ => {}
            }
            match this.stage.as_mut().project_replace(Stage::Done) {
                StageParts::Deferred { call } => {
                    let Deferred { mut service, request, .. } = *call;
                    this.stage.set(Stage::Running { future: run(this.permit, || service.call(request)) });
                }
                StageParts::Refused { rejection, load } => {
                    let mut refusal = M::refuse(rejection, *this.exchange);
                    if let (Ok(response), Some(levels)) = (&mut refusal, load) {
                        M::report_load(response, &levels);
                    }
                    return Poll::Ready(refusal);
                }
                StageParts::Failed { error } => break Err(error),
                StageParts::Running { .. } | StageParts::Done => return Poll::Pending,
            }
        };
        Poll::Ready(conclude::<S, Req, M>(result, this.permit.take(), *this.exchange, this.rule))
    }
}

#[inline]
fn conclude<S: Service<Req>, Req, M: Protocol<Req, S::Response, S::Error>>(
    result: Result<S::Response, S::Error>,
    permit: Option<Permit>,
    mut exchange: Exchange,
    rule: &impl Judge<S::Response, S::Error>,
) -> Result<M::Response, M::Error> {
    let Some(mut permit) = permit else { return M::conclude(result, exchange).0 };
    // In case the rule panics.
    permit.set_outcome(Outcome::Failure);
    let ruled = rule.judge(&result);
    let (mut result, mut verdict) = M::conclude(result, exchange);
    verdict.outcome = ruled.unwrap_or(verdict.outcome);
    exchange.settled = ruled.is_some() || verdict.outcome != Outcome::Success;
    verdict.apply(&mut permit, exchange);
    if let Ok(response) = &mut result {
        if let Some(levels) = permit.shared().load_report() {
            M::report_load(response, &levels);
        }
        M::release(response, permit, exchange);
    }
    result
}

impl<S: Service<Req>, Req, M, O> fmt::Debug for ResponseFuture<S, Req, M, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").field("holds_slot", &self.permit.is_some()).finish_non_exhaustive()
    }
}
