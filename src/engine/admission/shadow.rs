//! Shadow mode: which calls would have been refused.
//!
//! Nothing is held, so the backlog is inside the service. Each line keeps count of the queue that it
//! would have had, and while patience says to shed, the calls beyond that queue's speed are counted.

use std::collections::BTreeMap;

use crate::engine::ids::BottleneckId;
use crate::engine::limits::{Basis, Limits, WaitPolicy};
use crate::engine::notice::Observation;
use crate::engine::queue::Waiter;
use crate::engine::spec::CallSpec;
use crate::engine::traffic::Traffic;
use crate::types::{Nanos, Reason};

#[derive(Debug, Default)]
pub(crate) struct Shadow {
    lines: BTreeMap<Option<BottleneckId>, WouldWait>,
}

#[derive(Debug, Default)]
struct WouldWait {
    /// The usual latencies of the calls that would be waiting, as of a moment.
    work: f64,
    at: Nanos,
    /// The most work that has been sustained. A flooded service does less than a guarded one would.
    capacity: f64,
    /// Since when calls would have been waiting without a break.
    full_since: Option<Nanos>,
}

impl Shadow {
    pub(crate) fn retain_lines(&mut self, exists: impl Fn(BottleneckId) -> bool) {
        self.lines.retain(|line, _| line.is_none_or(&exists));
    }

    /// Counts what would have become of a new call. `signal` is why memory or a signal would have refused it.
    pub(crate) fn count(
        &mut self,
        traffic: &mut Traffic,
        waiter: &Waiter,
        is_held: bool,
        signal: Option<Reason>,
    ) {
        let refusal = signal.or_else(|| self.judge(&traffic.limits(), &waiter.spec, waiter.expires));
        let stats = traffic.controller.routes.stats_mut(waiter.call.route);
        stats.total.delayed += u64::from(is_held && refusal.is_none());
        if let Some(reason) = refusal {
            stats.total.spared += 1;
            stats.note_refusal(waiter.arrived, reason);
            traffic.ledger.spared();
            traffic.observe([Observation::WouldRefuse(reason)]);
        }
    }

    /// Why the call would have been refused.
    fn judge(&mut self, limits: &Limits<'_>, spec: &CallSpec, expires: Nanos) -> Option<Reason> {
        let route = spec.route;
        let backlog = self.lines.entry(limits.routes.get(route).bottleneck()).or_default();
        match limits.bottleneck(route) {
            Some(bottleneck)
                if (bottleneck.has_queue() || bottleneck.size().is_some())
                    && limits
                        .obstacle(spec)
                        .is_none_or(|limit| limit.shared_by.is_some() || limit.basis == Basis::Proven) =>
            {
                backlog.capacity = backlog.capacity.max(limits.work_done(bottleneck));
                let done = backlog.capacity * limits.now.saturating_sub(backlog.at) as f64;
                backlog.work = (backlog.work - done).max(0.0);
                backlog.at = limits.now;
                let is_shed = limits.limit_of(bottleneck).sheds
                    && backlog.work > backlog.capacity * bottleneck.usual_latency() as f64
                    && !bottleneck.is_light(route);
                backlog.work += if is_shed { 0.0 } else { limits.work_of(spec) };
                is_shed.then_some(Reason::WaitedTooLong)
            }
            _ => backlog.barred(limits, spec, expires),
        }
    }
}

impl WouldWait {
    /// What a stated limit, pressure or a pause would have done with a call.
    fn barred(&mut self, limits: &Limits<'_>, spec: &CallSpec, expires: Nanos) -> Option<Reason> {
        let Some(limit) = limits.obstacle(spec) else {
            self.full_since = None;
            return None;
        };
        let full_for = limits.now - *self.full_since.get_or_insert(limits.now);
        let would_wait = limits.slots_taken().saturating_sub(limits.threshold());
        match limits.wait_policy(spec, &limit) {
            WaitPolicy::Doubt | WaitPolicy::Spared | WaitPolicy::Queue => None,
            _ if limit.most_waiters == Some(0)
                || expires <= limits.now
                || would_wait >= limits.config.queue_capacity() =>
            {
                Some(limit.reason)
            }
            WaitPolicy::Barred(reason) => (full_for >= expires - limits.now).then_some(reason),
            WaitPolicy::Shed(reason) => Some(reason),
        }
    }
}
