//! The future of one call.

mod stage;

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_service::Service;

pub(crate) use self::stage::{Deferred, Stage};
use self::stage::{StageParts, StageProjection};
use crate::protocol::{Additions, Auto, Exchange, HeadVerdict, Judge, Protocol, Unset};
use crate::runtime::{Permit, Step, run, yield_once};
use crate::types::{CallContext, Outcome};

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
        context: Option<Arc<CallContext>>,
        rule: O,
        mode: PhantomData<fn() -> M>,
    }
}

impl<S: Service<Req>, Req, M, O> ResponseFuture<S, Req, M, O> {
    #[inline(always)]
    pub(crate) fn new(
        stage: Stage<S, Req>,
        permit: Option<Permit>,
        exchange: Exchange,
        context: Option<Arc<CallContext>>,
        rule: O,
    ) -> Self {
        Self { stage, permit, exchange, context, rule, mode: PhantomData }
    }

    #[cfg(feature = "respond-async")]
    pub(crate) fn exchange(&self) -> Exchange {
        self.exchange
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
        let context = this.context.as_ref();
        let _entered = context.filter(|_| this.exchange.keeps_context).map(CallContext::enter);
        if !matches!(*this.stage, Stage::Running { .. })
            && let Some(early) = ready!(advance::<_, _, M>(
                this.stage.as_mut(),
                this.permit,
                this.rule,
                this.exchange,
                context,
                cx
            ))
        {
            return Poll::Ready(early);
        }
        let StageProjection::Running { future } = this.stage.as_mut().project() else { return Poll::Pending };
        if this.permit.as_mut().is_some_and(Permit::take_yield) {
            yield_once(cx);
            return Poll::Pending;
        }
        let step = Step::begin(this.permit.as_mut());
        let poll = future.poll(cx);
        step.done();
        if let Some(permit) = &mut this.permit {
            permit.polled();
        }
        let Poll::Ready(result) = poll else { return Poll::Pending };
        this.stage.set(Stage::Done);
        Poll::Ready(finish::<M, _, _, _>(result, this.permit, this.rule, this.exchange, context))
    }
}

/// Waits until a call runs. Gives its result, if it is never to run.
#[inline(never)]
fn advance<S: Service<Req>, Req, M: Protocol<Req, S::Response, S::Error>>(
    mut stage: Pin<&mut Stage<S, Req>>,
    permit: &mut Option<Permit>,
    rule: &impl Judge<S::Response, S::Error>,
    exchange: &Exchange,
    context: Option<&Arc<CallContext>>,
    cx: &mut Context<'_>,
) -> Poll<Option<Result<M::Response, M::Error>>> {
    if let StageProjection::Deferred { call } = stage.as_mut().project()
        && let Err(next) = ready!(call.poll_start::<M>(permit, *exchange, cx))
    {
        stage.set(next);
    }
    if let StageProjection::Refused { refusal } = stage.as_mut().project() {
        ready!(refusal.poll_read(cx));
    }
    match stage.as_mut().project_replace(Stage::Done) {
        StageParts::Deferred { call } => {
            stage.set(Stage::Running { future: run(permit, || call.start::<M>(*exchange, context)) });
            Poll::Ready(None)
        }
        StageParts::Refused { refusal } => Poll::Ready(Some(refusal.answer::<M, _, _, _>(*exchange))),
        StageParts::Failed { error } => {
            Poll::Ready(Some(finish::<M, _, _, _>(Err(error), permit, rule, exchange, context)))
        }
        _ => Poll::Pending,
    }
}

/// Converts the inner service's result, counts the call, and adds to its response.
#[inline(always)]
fn finish<M: Protocol<Req, Res, E>, Req, Res, E>(
    result: Result<Res, E>,
    holder: &mut Option<Permit>,
    rule: &impl Judge<Res, E>,
    exchange: &Exchange,
    context: Option<&Arc<CallContext>>,
) -> Result<M::Response, M::Error> {
    let ruled = holder.as_mut().and_then(|permit| rule.judge_in_step(permit, &result));
    let mut result = M::convert(result);
    M::vouch(&mut result, *exchange);
    if exchange.outgoing
        && exchange.grpc
        && let Ok(response) = &mut result
    {
        M::unmark_trailers(response);
    }
    end_call::<M, _, _, _>(&mut result, holder, ruled, exchange, context);
    result
}

/// Ends a call's permit, or hands it to the response. `ruled` is the outcome by the user's own rule.
#[inline(always)]
fn end_call<M: Protocol<Req, Res, E>, Req, Res, E>(
    result: &mut Result<M::Response, M::Error>,
    holder: &mut Option<Permit>,
    ruled: Option<Outcome>,
    exchange: &Exchange,
    context: Option<&Arc<CallContext>>,
) {
    let Some(permit) = holder else { return };
    let mut verdict = match result {
        Ok(response) => M::judge(response, *exchange),
        Err(error) => M::judge_error(error),
    };
    if let Some(outcome) = ruled {
        verdict.outcome = outcome;
        verdict.broken = false;
    } else if verdict.broken && exchange.has_timed_out(|| permit.age()) {
        // An error that cannot be looked into, but comes as the call's time runs out, is a timeout.
        verdict.outcome = Outcome::Overload;
    }
    let ending = verdict.ending(*exchange);
    if let Ok(response) = result {
        // A slot that the body holds includes the cap.
        let is_held = M::HOLDS_SLOT && exchange.holds_stream && ending.is_plain() && !permit.is_nested();
        if permit.has_entry_cap() && !exchange.head && !is_held {
            M::keep_cap(response, permit);
        }
        if !permit.is_nested() {
            let load = exchange.load_report(permit.shared());
            let is_final = context.is_some_and(|context| context.has_given_up());
            if load.is_some() || exchange.times_wait || is_final {
                let wait = exchange.times_wait.then(|| permit.wait());
                M::add(response, &Additions { load, wait, is_final }, *exchange);
            }
            if let Some(permit) = holder.take_if(|_| M::HOLDS_SLOT) {
                let is_settled = ruled.is_some() || ending.outcome != Outcome::Success;
                M::hold(response, permit, HeadVerdict { ending, is_settled, exchange: *exchange });
            }
        }
    }
    if let Some(permit) = holder {
        permit.end(ending);
    }
    *holder = None;
}

impl<S: Service<Req>, Req, M, O> fmt::Debug for ResponseFuture<S, Req, M, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture")
            .field("holds_slot", &self.permit.is_some())
            .field("on_healthy_path", &self.permit.as_ref().is_some_and(Permit::is_in_cell))
            .finish_non_exhaustive()
    }
}
