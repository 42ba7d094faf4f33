//! The future of one call.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;
use tower_service::Service;

use crate::class::Deadline;
use crate::outcome::Outcome;
use crate::protocol::{Auto, Exchange, Judge, Protocol, Unset};
use crate::runtime::{Permit, run};
use crate::stage::{Stage, StageParts, StageProjection};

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
                        permit.polled();
                    }
                    let result = ready!(poll);
                    this.stage.set(Stage::Done);
                    break result;
                }
                StageProjection::Deferred { call } => {
                    if let Err(next) = ready!(call.poll_start(this.permit, *this.exchange, cx)) {
                        this.stage.set(next);
                        continue;
                    }
                }
                StageProjection::Refused { .. } => return refuse::<S, Req, M>(this.stage, *this.exchange),
                _ => {}
            }
            match this.stage.as_mut().project_replace(Stage::Done) {
                StageParts::Deferred { call } => {
                    let future = run(this.permit, || call.start::<M>(*this.exchange));
                    this.stage.set(Stage::Running { future });
                }
                StageParts::Failed { error } => break Err(error),
                _ => return Poll::Pending,
            }
        };
        Poll::Ready(conclude::<S, Req, M>(result, this.permit, *this.exchange, this.rule))
    }
}

#[inline]
fn refuse<S: Service<Req>, Req, M: Protocol<Req, S::Response, S::Error>>(
    mut stage: Pin<&mut Stage<S, Req>>,
    exchange: Exchange,
) -> Poll<Result<M::Response, M::Error>> {
    let StageProjection::Refused { rejection, load } = stage.as_mut().project() else { return Poll::Pending };
    let mut refusal = M::refuse(rejection.clone(), exchange);
    if let (Ok(response), Some(report)) = (&mut refusal, load) {
        M::report_load(response, report, exchange);
    }
    stage.set(Stage::Done);
    Poll::Ready(refusal)
}

#[inline]
fn conclude<S: Service<Req>, Req, M: Protocol<Req, S::Response, S::Error>>(
    result: Result<S::Response, S::Error>,
    holder: &mut Option<Permit>,
    mut exchange: Exchange,
    rule: &impl Judge<S::Response, S::Error>,
) -> Result<M::Response, M::Error> {
    let is_counted = holder.is_some();
    let (ruled, (mut result, mut verdict)) =
        run(holder, || (is_counted.then(|| rule.judge(&result)).flatten(), M::conclude(result, exchange)));
    let Some(permit) = holder else { return result };
    // An error that cannot be looked into, but comes as the call's time runs out, is a timeout.
    if verdict.broken && exchange.expires.is_some_and(|expires| expires <= Deadline::after(Duration::ZERO)) {
        verdict.outcome = Outcome::Overload;
    }
    (verdict.outcome, verdict.broken) =
        ruled.map_or((verdict.outcome, verdict.broken), |outcome| (outcome, false));
    exchange.settled = ruled.is_some() || verdict.outcome != Outcome::Success;
    verdict.apply(permit, exchange);
    if let Ok(response) = &mut result {
        if let Some(report) = permit.shared().load_report() {
            M::report_load(response, &report, exchange);
        }
        if let Some(permit) = holder.take_if(|_| M::HOLDS_SLOT) {
            M::hold(response, permit, exchange);
        }
    }
    *holder = None;
    result
}

impl<S: Service<Req>, Req, M, O> fmt::Debug for ResponseFuture<S, Req, M, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").field("holds_slot", &self.permit.is_some()).finish_non_exhaustive()
    }
}
