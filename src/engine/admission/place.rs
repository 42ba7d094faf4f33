//! Where a call has to wait, and whether it is worth a place there. These only decide, and change nothing.

use crate::engine::ids::LimitId;
use crate::engine::limits::{Limit, Limits, WaitPolicy};
use crate::engine::queue::{FloodPart, Queue, Waiter};
use crate::engine::spec::CallSpec;
use crate::types::Nanos;

/// Handlers count as computing if that takes over one part in this many of a usual latency.
const COMPUTING_SHARE: Nanos = 4;

/// The line in which a call must wait: that of its first limit which is full, or else one that
/// has waiters. A call whose turn has come in a line passes the waiters of that and earlier ones.
pub(super) fn line_for(
    spec: &CallSpec,
    has_turn_in: Option<LimitId>,
    limits: &Limits<'_>,
    queue: &Queue,
) -> Option<LimitId> {
    let has_waiters = |limit: &Limit<'_>| {
        Some(limit.id) > has_turn_in && queue.is_occupied(limit.id) && !limit.trial_is_due
    };
    let mut occupied = None;
    for (limit, claim) in limits.needs(spec) {
        if !limit.lets_in(claim) {
            return Some(limit.id);
        } else if occupied.is_none() && has_waiters(&limit) {
            occupied = Some(limit.id);
        }
    }
    occupied
}

/// Whether a call cannot meet its deadline, and would take a slot from others like it that are being shed.
pub(super) fn is_lost_anyway(waiter: &Waiter, limits: &Limits<'_>, queue: &Queue) -> bool {
    let Waiter { call, line, arrived, latest_start, .. } = waiter;
    latest_start <= arrived
        && limits.sheds(&limits.limit(*line))
        && queue.part(*arrived, waiter, Some(limits.cost_of(call.route)), limits.lately(call.route))
            == FloodPart::Flood
}

/// Whether a call would wait in vain, or at a cost to the others.
pub(super) fn is_hopeless(waiter: &Waiter, limits: &Limits<'_>, queue: &Queue) -> bool {
    let Waiter { call, spec, line, .. } = waiter;
    let limit = limits.deciding_limit(spec, *line);
    let waiters = limits.routes.get(call.route).waiters;
    let is_long = |most| most == 0 || limits.stated_wait(spec).is_none() && waiters >= most;
    // Where handlers compute, waiters that will be refused anyway take the processor from those that are served.
    let is_wasteful = || {
        limits.usual_of(call.route).is_some_and(|usual| call.computes_for > usual / COMPUTING_SHARE)
            && queue.waiting_like(limit.id, call) / 2 >= limit.size
            && limits.sheds(&limit)
            && matches!(limits.wait_policy(spec, &limit), WaitPolicy::Shed(_))
    };
    limit.most_waiters.is_some_and(is_long)
        || limit.opens_at.saturating_sub(limits.now) > limits.full_wait(spec)
        || is_wasteful()
}

/// Whether a waiter may go in to free its place in a full queue, whose size is not stated.
pub(super) fn may_go_in_early(Waiter { spec, line, .. }: &Waiter, limits: &Limits<'_>) -> bool {
    limits.config.queue_capacity.is_none()
        && !limits.wait_policy(spec, &limits.deciding_limit(spec, *line)).may_be_refused()
}

/// Whether a waiter has stayed for longer than its call would have taken.
pub(super) fn has_waited_long(waiter: &Waiter, limits: &Limits<'_>) -> bool {
    limits.routes.get(waiter.call.route).latencies().is_overdue(limits.now - waiter.arrived)
}
