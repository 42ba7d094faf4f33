//! Shadow mode: which calls would have been refused. Calls beyond the threshold stand for a queue.

use std::collections::BTreeMap;

use super::gates::{Fate, Gates};
use super::ids::{BottleneckId, RouteId};
use super::queue::Line;
use crate::rejection::Reason;
use crate::time::Nanos;

#[derive(Debug, Default)]
pub(super) struct Shadow {
    /// Since when each line's calls would have been waiting without a break.
    full_since: BTreeMap<Line, Nanos>,
    refused: u64,
}

impl Shadow {
    pub(super) fn refused(&self) -> u64 {
        self.refused
    }

    pub(super) fn retain_lines(&mut self, exists: impl Fn(BottleneckId) -> bool) {
        self.full_since.retain(|line, _| line.is_none_or(&exists));
    }

    /// Counts the call if it would have been refused, and says why.
    pub(super) fn judge(&mut self, gates: &Gates<'_>, route: RouteId, latest_start: Nanos) -> Option<Reason> {
        let line = gates.routes.get(route).bottleneck();
        let Err(obstacle) = gates.entry(route) else {
            self.full_since.remove(&line);
            return None;
        };
        let full_for = gates.now - *self.full_since.entry(line).or_insert(gates.now);
        let would_wait = gates.slots_taken().saturating_sub(gates.threshold());
        let reason = match gates.fate(route) {
            Fate::AdmitSoon | Fate::AdmitLate => return None,
            _ if obstacle == Reason::Ceiling
                || gates.max_wait(route) == 0
                || would_wait >= gates.config.queue_capacity =>
            {
                obstacle
            }
            _ if latest_start <= gates.now => Reason::Deadline,
            _ if full_for < gates.max_wait(route) => return None,
            Fate::RefuseLate => Reason::WaitedTooLong,
            Fate::Refuse(reason) => reason,
        };
        self.refused += 1;
        Some(reason)
    }
}
