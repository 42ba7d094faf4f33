//! Shadow mode: which calls would have been refused.
//!
//! Nothing is held, so the backlog is inside the service. Each line keeps count of the queue that it
//! would have had, and while patience says to shed, the calls beyond that queue's speed are counted.

use std::collections::BTreeMap;

use crate::engine::gates::{Fate, Gates};
use crate::engine::ids::{BottleneckId, LimitId};
use crate::engine::party::Party;
use crate::words::{Nanos, Reason};

#[derive(Debug, Default)]
pub(crate) struct Shadow {
    lines: BTreeMap<Option<BottleneckId>, Backlog>,
    refused: u64,
}

#[derive(Debug, Default)]
struct Backlog {
    /// The usual latencies of the calls that would be waiting, as of a moment.
    work: f64,
    at: Nanos,
    /// The most work that has been sustained. A flooded service does less than a guarded one would.
    capacity: f64,
    /// Since when calls would have been waiting without a break.
    full_since: Option<Nanos>,
}

impl Shadow {
    pub(crate) fn refused(&self) -> u64 {
        self.refused
    }

    pub(crate) fn count(&mut self) {
        self.refused += 1;
    }

    pub(crate) fn retain_lines(&mut self, exists: impl Fn(BottleneckId) -> bool) {
        self.lines.retain(|line, _| line.is_none_or(&exists));
    }

    /// Why the call would have been refused.
    pub(crate) fn judge(&mut self, gates: &Gates<'_>, party: &Party, expires: Nanos) -> Option<Reason> {
        let route = party.route;
        let backlog = self.lines.entry(gates.routes.get(route).bottleneck()).or_default();
        match gates.bottleneck(route) {
            Some(bottleneck)
                if (bottleneck.has_queue() || bottleneck.size().is_some())
                    && gates.obstacle(party).is_none_or(|limit| {
                        limit.shared_by.is_some() || limit.id == LimitId::Route(route)
                    }) =>
            {
                backlog.capacity = backlog.capacity.max(gates.work_done(bottleneck));
                let done = backlog.capacity * gates.now.saturating_sub(backlog.at) as f64;
                (backlog.work, backlog.at) = ((backlog.work - done).max(0.0), gates.now);
                let largest = bottleneck.routes().map(|id| gates.routes.get(id).demand()).fold(0.0, f64::max);
                let is_shed = gates.limit_of(bottleneck).sheds
                    && backlog.work > backlog.capacity * bottleneck.usual_latency() as f64
                    && 2.0 * gates.routes.get(route).demand() >= largest;
                backlog.work += if is_shed { 0.0 } else { gates.work_of(party) };
                is_shed.then_some(Reason::WaitedTooLong)
            }
            _ => backlog.barred(gates, party, expires),
        }
    }
}

impl Backlog {
    /// What a stated limit, pressure or a pause would have done with a call.
    fn barred(&mut self, gates: &Gates<'_>, party: &Party, expires: Nanos) -> Option<Reason> {
        let Some(limit) = gates.obstacle(party) else {
            self.full_since = None;
            return None;
        };
        let full_for = gates.now - *self.full_since.get_or_insert(gates.now);
        let would_wait = gates.slots_taken().saturating_sub(gates.threshold());
        match gates.fate(party, &limit) {
            Fate::Doubt | Fate::Spared | Fate::Queue => None,
            _ if limit.most_waiters == Some(0)
                || expires <= gates.now
                || would_wait >= gates.config.queue_capacity() =>
            {
                Some(limit.reason)
            }
            Fate::Barred(reason) => (full_for >= expires - gates.now).then_some(reason),
            Fate::Shed(reason) => Some(reason),
        }
    }
}
