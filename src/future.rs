//! The future of one call.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_service::Service;

use crate::context::CallContext;
use crate::outcome::Outcome;
use crate::protocol::{Additions, Auto, Exchange, Judge, Protocol, Unset};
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
        let (exchange, context) = (*this.exchange, this.context.as_ref());
        let _entered = context.filter(|_| exchange.keeps_context).map(CallContext::enter);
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
                    if let Err(next) = ready!(call.poll_start(this.permit, exchange, cx)) {
                        this.stage.set(next);
                        continue;
                    }
                }
                _ => {}
            }
            match this.stage.as_mut().project_replace(Stage::Done) {
                StageParts::Deferred { call } => {
                    let future = run(this.permit, || call.start::<M>(exchange, context));
                    this.stage.set(Stage::Running { future });
                }
                StageParts::Refused { refusal } => {
                    return Poll::Ready(refusal.answer::<M, _, _, _>(exchange));
                }
                StageParts::Failed { error } => break Err(error),
                _ => return Poll::Pending,
            }
        };
        let ruled = if this.permit.is_some() { run(this.permit, || this.rule.judge(&result)) } else { None };
        let mut result = M::convert(result);
        conclude::<M, _, _, _>(&mut result, ruled, this.permit, exchange, context);
        Poll::Ready(result)
    }
}

/// Counts the call, and adds to its response. `ruled` is what the user's rule says of it.
#[inline(always)]
fn conclude<M: Protocol<Req, Res, E>, Req, Res, E>(
    result: &mut Result<M::Response, M::Error>,
    ruled: Option<Outcome>,
    holder: &mut Option<Permit>,
    mut exchange: Exchange,
    context: Option<&Arc<CallContext>>,
) {
    let Some(permit) = holder else { return };
    let mut verdict = result.as_ref().map_or_else(M::judge_error, |response| M::judge(response, exchange));
    // An error that cannot be looked into, but comes as the call's time runs out, is a timeout.
    if verdict.broken && exchange.has_timed_out(|| permit.age()) {
        verdict.outcome = Outcome::Overload;
    }
    (verdict.outcome, verdict.broken) =
        ruled.map_or((verdict.outcome, verdict.broken), |outcome| (outcome, false));
    exchange.settled = ruled.is_some() || verdict.outcome != Outcome::Success;
    verdict.apply(permit, exchange);
    if let Ok(response) = result {
        let (load, wait) = (permit.shared().load_report(), exchange.times_wait.then(|| permit.wait()));
        let is_final = context.is_some_and(|context| context.has_given_up());
        if load.is_some() || wait.is_some() || is_final {
            M::add(response, &Additions { load, wait, is_final }, exchange);
        }
        if let Some(permit) = holder.take_if(|_| M::HOLDS_SLOT) {
            M::hold(response, permit, exchange);
        }
    }
    *holder = None;
}

impl<S: Service<Req>, Req, M, O> fmt::Debug for ResponseFuture<S, Req, M, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").field("holds_slot", &self.permit.is_some()).finish_non_exhaustive()
    }
}
