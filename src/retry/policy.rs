//! A retry policy that cannot start a storm.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, Sleep};
use tower::retry::Policy;
use tower::retry::backoff::{Backoff, ExponentialBackoff, ExponentialBackoffMaker, MakeBackoff};
use tower::retry::budget::{Budget, TpsBudget};

use super::retriable::{Advice, Retriable};
use crate::types::{CallContext, Deadline};

const ATTEMPTS: u32 = 3;
/// Over this long, retries may be a share of all calls, and a few a second more.
const BUDGET_SPAN: Duration = Duration::from_secs(10);
const BUDGET_SHARE: f32 = 0.1;
const BUDGET_PER_SECOND: u32 = 1;
/// A caller is not kept waiting for a longer hint.
const LONGEST_HINT: Duration = Duration::from_secs(30);

/// A [`Policy`] that retries only refusals. It honours their hints and the call's deadline, marks
/// its attempts, and marks the refusal that it gives up on as final. Put it outside the client's layer.
///
/// ```
/// use tower_iss::{IssLayer, RetryPolicy};
///
/// let client = tower::ServiceBuilder::new()
///     .retry(RetryPolicy::default())
///     .layer(IssLayer::default().propagate())
///     .service(reqwest::Client::new());
/// ```
///
/// Clones share one budget. By default a call has three attempts, and retries are at most a tenth
/// of the last ten seconds' calls, and one a second more.
#[derive(Clone, Debug)]
#[must_use]
pub struct RetryPolicy {
    budget: Arc<TpsBudget>,
    attempts: u32,
    /// tower clones the policy for each call, just after it has copied the request.
    call: Progress,
}

#[derive(Clone, Debug, Default)]
struct Progress {
    retries: u32,
    last_sent: Option<Instant>,
    deadline: Option<Deadline>,
    backoff: Option<ExponentialBackoff>,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        let budget = Arc::new(TpsBudget::new(BUDGET_SPAN, BUDGET_PER_SECOND, BUDGET_SHARE));
        Self { budget, attempts: ATTEMPTS, call: Progress::default() }
    }
}

impl RetryPolicy {
    /// The most attempts of one call, the first included.
    pub fn attempts(self, attempts: u32) -> Self {
        Self { attempts, ..self }
    }

    /// Replaces the budget, which other policies may share.
    pub fn budget(self, budget: Arc<TpsBudget>) -> Self {
        Self { budget, ..self }
    }

    /// The pause before the next attempt, if there is to be one.
    fn pause(&mut self, advice: Advice) -> Option<Sleep> {
        let Advice::After(hint) = advice else { return None };
        // Made for each call, since clones of one backoff would all have the same jitter.
        let backoff =
            self.call.backoff.get_or_insert_with(|| ExponentialBackoffMaker::default().make_backoff());
        let at = backoff.next_backoff().deadline().max(Deadline::after(hint).0);
        let may_retry = self.call.retries + 1 < self.attempts
            && hint <= LONGEST_HINT
            && self.call.deadline.is_none_or(|deadline| at < deadline.0);
        (may_retry && self.budget.withdraw()).then(|| tokio::time::sleep_until(at))
    }
}

impl<Req: Retriable<Res, E>, Res, E> Policy<Req, Res, E> for RetryPolicy {
    type Future = Sleep;

    fn clone_request(&mut self, request: &Req) -> Option<Req> {
        if self.call.retries == 0 {
            self.budget.deposit();
            let inherited = CallContext::current().and_then(|context| context.deadline);
            self.call.last_sent = Some(Instant::now());
            self.call.deadline = request.deadline().into_iter().chain(inherited).min();
        }
        request.copy()
    }

    fn retry(&mut self, request: &mut Req, result: &mut Result<Res, E>) -> Option<Sleep> {
        let Some(pause) = self.pause(request.advice(result)?) else {
            Req::mark_final(result);
            if let Some(context) = CallContext::current() {
                context.give_up();
            }
            return None;
        };
        let last_sent = self.call.last_sent.replace(pause.deadline());
        request.mark_retry(
            last_sent.map_or(Duration::ZERO, |sent| pause.deadline().saturating_duration_since(sent)),
        );
        self.call.retries += 1;
        Some(pause)
    }
}
