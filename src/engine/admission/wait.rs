//! How long a waiter may wait, and what happens then.

use crate::engine::bottleneck::Bottleneck;
use crate::engine::ids::RouteId;
use crate::engine::limits::{Limits, WaitPolicy};
use crate::engine::queue::{FloodPart, Queue, Waiter};
use crate::types::{MILLISECOND, NEVER, Nanos, Reason, SECOND};

/// The longest wait while no queue has been shown.
const IN_DOUBT: Nanos = SECOND;
/// The longest wait while one is likely. Calls that went in sooner could drown the service before it shows.
const SUSPECTED: Nanos = 3 * SECOND;
/// While others are shed, a call whose like are not being lost may wait this many latencies.
const BESIDE_THE_FLOOD: Nanos = 4;

/// What ends a wait, unless a slot does.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait {
    pub(crate) until: Nanos,
    /// `None` lets the call in.
    pub(crate) refusal: Option<Reason>,
    /// When to look at it again, since the evidence can change.
    pub(crate) review_at: Nanos,
}

impl Wait {
    pub(crate) fn of(waiter: &Waiter, limits: &Limits<'_>, queue: &Queue) -> Self {
        let Waiter { call, spec, line, arrived, latest_start, expires, .. } = *waiter;
        let after = |span: Nanos| arrived.saturating_add(span).min(expires);
        let in_doubt = in_doubt(call.route, limits).min(latest_start.saturating_sub(arrived) / 2);
        let (until, refusal) = match limits.wait_policy(&spec, &limits.deciding_limit(&spec, line)) {
            WaitPolicy::Doubt => (after(in_doubt), None),
            WaitPolicy::Spared => (after(in_doubt.min(limits.shared_latency(call.route))), None),
            WaitPolicy::Queue => (expires, (expires == latest_start).then_some(Reason::Deadline)),
            WaitPolicy::Barred(reason) => (expires, Some(reason)),
            WaitPolicy::Shed(reason) => (after(while_shedding(waiter, reason, limits, queue)), Some(reason)),
        };
        // Timers tick no faster than once a millisecond.
        let soonest = limits.usual_of(call.route).unwrap_or(0).max(MILLISECOND);
        let next_look = soonest.max(limits.now.saturating_sub(arrived).saturating_mul(2));
        Self {
            until,
            refusal: refusal.map(|reason| if until == latest_start { Reason::Deadline } else { reason }),
            review_at: until.min(arrived.saturating_add(next_look)),
        }
    }
}

/// Once a caller has been seen to give up, the wait leaves the next one time to be answered.
fn in_doubt(id: RouteId, limits: &Limits<'_>) -> Nanos {
    let route = limits.routes.get(id);
    if limits.bottleneck(id).is_some_and(|own| own.suspects_queue(route)) {
        return SUSPECTED;
    }
    let to_spare = route
        .placement
        .longest_stay()
        .map_or(NEVER, |stay| stay.saturating_sub(limits.mean_of(id).unwrap_or(0)));
    IN_DOUBT.min(to_spare / 2)
}

/// The flood pays: its calls are refused promptly, and the others have time to find a slot.
fn while_shedding(waiter: &Waiter, reason: Reason, limits: &Limits<'_>, queue: &Queue) -> Nanos {
    let Waiter { call, spec, line, .. } = waiter;
    let promptly = limits.usual_of(call.route).unwrap_or(0) / 5 * 4;
    if limits.config.strict_fifo {
        return limits.full_wait(spec);
    } else if !matches!(reason, Reason::WaitedTooLong | Reason::RouteCap) {
        return promptly;
    } else if queue.holds_its_line(waiter) || queue.is_out_of_reach(*line, call.terms.slots()) {
        return limits.max_wait(spec);
    }
    let has_long_queue = limits.bottleneck(call.route).is_some_and(Bottleneck::has_long_queue);
    let cost = (!has_long_queue).then(|| limits.cost_of(call.route));
    match queue.part(limits.now, waiter, cost, limits.lately(call.route)) {
        FloodPart::Light => limits.max_wait(spec),
        FloodPart::Beside => limits.shared_latency(call.route).saturating_mul(BESIDE_THE_FLOOD),
        FloodPart::Flood => promptly,
    }
}
