//! How long a waiter may wait, and what happens then.

use crate::engine::bottleneck::Bottleneck;
use crate::engine::gates::{Fate, Gates};
use crate::engine::ids::RouteId;
use crate::engine::queue::{Queue, Waiter};
use crate::words::{MILLISECOND, NEVER, Nanos, Reason, SECOND};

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
    pub(crate) fn of(waiter: &Waiter, gates: &Gates<'_>, queue: &Queue) -> Self {
        let Waiter { call, party, line, arrived, latest_start, expires, .. } = *waiter;
        let after = |span: Nanos| arrived.saturating_add(span).min(expires);
        let in_doubt = in_doubt(call.route, gates).min(latest_start.saturating_sub(arrived) / 2);
        let (until, refusal) = match gates.fate(&party, &gates.judge_of(&party, line)) {
            Fate::Doubt => (after(in_doubt), None),
            Fate::Spared => (after(in_doubt.min(gates.shared_latency(call.route))), None),
            Fate::Queue => (expires, (expires == latest_start).then_some(Reason::Deadline)),
            Fate::Barred(reason) => (expires, Some(reason)),
            Fate::Shed(reason) => (after(while_shedding(waiter, reason, gates, queue)), Some(reason)),
        };
        // Timers tick no faster than once a millisecond.
        let soonest = gates.usual_of(call.route).unwrap_or(0).max(MILLISECOND);
        let next_look = soonest.max(gates.now.saturating_sub(arrived).saturating_mul(2));
        Self {
            until,
            refusal: refusal.map(|reason| if until == latest_start { Reason::Deadline } else { reason }),
            review_at: until.min(arrived.saturating_add(next_look)),
        }
    }
}

/// Once a caller has been seen to give up, the wait leaves the next one time to be answered.
fn in_doubt(id: RouteId, gates: &Gates<'_>) -> Nanos {
    let route = gates.routes.get(id);
    if gates.bottleneck(id).is_some_and(|own| own.suspects_queue(route)) {
        return SUSPECTED;
    }
    let to_spare =
        route.longest_stay().map_or(NEVER, |stay| stay.saturating_sub(gates.mean_of(id).unwrap_or(0)));
    IN_DOUBT.min(to_spare / 2)
}

/// The flood pays: its calls are refused promptly, and the others have time to find a slot.
fn while_shedding(waiter: &Waiter, reason: Reason, gates: &Gates<'_>, queue: &Queue) -> Nanos {
    let (route, lately) = (waiter.call.route, gates.lately(waiter.call.route));
    let promptly = gates.usual_of(route).unwrap_or(0) / 5 * 4;
    let cost =
        (!gates.bottleneck(route).is_some_and(Bottleneck::has_long_queue)).then(|| gates.cost_of(route));
    if gates.config.strict_fifo {
        gates.full_wait(&waiter.party)
    } else if !matches!(reason, Reason::WaitedTooLong | Reason::RouteCap) {
        promptly
    } else if queue.holds_its_line(waiter)
        || queue.is_out_of_reach(waiter.line, waiter.call.terms.slots())
        || queue.is_light(gates.now, waiter, cost, lately)
    {
        gates.max_wait(&waiter.party)
    } else if queue.is_losing(gates.now, waiter.line, &waiter.call, lately) {
        promptly
    } else {
        gates.shared_latency(route).saturating_mul(BESIDE_THE_FLOOD)
    }
}
