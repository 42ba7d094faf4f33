//! How long calls take, and how long they may wait.

use std::time::{Duration, SystemTime};

use super::Limits;
use crate::engine::bottleneck::Bottleneck;
use crate::engine::call::Slot;
use crate::engine::ids::RouteId;
use crate::engine::spec::CallSpec;
use crate::types::{MILLISECOND, NEVER, Nanos, SECOND, nanos};

/// The defaults of `max_wait` and of `burst`, which is also at least this many usual latencies.
const LONGEST_WAIT: Nanos = 60 * SECOND;
const BURST: Nanos = 2 * SECOND;
const LATENCIES_IN_A_BURST: Nanos = 4;

impl Limits<'_> {
    pub(crate) fn wall_clock(&self, time: Nanos) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.epoch.saturating_add(time))
    }

    pub(crate) fn mean_of(&self, route: RouteId) -> Option<Nanos> {
        self.routes.get(route).latencies().present().or(self.service_time)
    }

    /// A route's latency with no queue, as far as that is known.
    pub(crate) fn usual_of(&self, id: RouteId) -> Option<Nanos> {
        let slower = self.bottleneck(id).map_or(1.0, Bottleneck::slower);
        let usual = self.routes.get(id).latencies().usual_nanos();
        usual.map(|usual| (usual as f64 * slower) as Nanos).or_else(|| self.mean_of(id))
    }

    /// A route's usual latency, or that of the calls whose slots it waits for, if that is longer.
    pub(crate) fn shared_latency(&self, id: RouteId) -> Nanos {
        let others = self.bottleneck(id).map(Bottleneck::usual_latency).or(self.service_time);
        self.usual_of(id).max(others).unwrap_or(0)
    }

    /// What a call of the route is expected to take of its bottleneck's time.
    pub(crate) fn cost_of(&self, id: RouteId) -> Nanos {
        self.routes.get(id).latencies().usual_nanos().or(self.service_time).unwrap_or(MILLISECOND).max(1)
    }

    /// What a call is expected to take of its bottleneck's time, with all its slots.
    pub(crate) fn work_of(&self, spec: &CallSpec) -> f64 {
        self.cost_of(spec.route) as f64 * spec.terms.slots() as f64
    }

    pub(crate) fn stated_wait(&self, spec: &CallSpec) -> Option<Nanos> {
        spec.terms.max_wait.or(self.config.max_wait.map(nanos))
    }

    pub(crate) fn max_wait(&self, spec: &CallSpec) -> Nanos {
        self.stated_wait(spec).unwrap_or(LONGEST_WAIT)
    }

    pub(crate) fn burst(&self, id: RouteId) -> Nanos {
        self.config
            .burst
            .map_or_else(|| self.shared_latency(id).saturating_mul(LATENCIES_IN_A_BURST).max(BURST), nanos)
    }

    /// The longest that a call waits for what will not end by itself.
    pub(crate) fn full_wait(&self, spec: &CallSpec) -> Nanos {
        self.stated_wait(spec).unwrap_or_else(|| self.burst(spec.route))
    }

    /// Until when a call may wait for the inner service to be ready. One that began in a cell has no slot.
    pub(crate) fn ready_by(&self, slot: Option<&Slot>, started: Nanos) -> Nanos {
        let (spec, arrived, deadline) = slot
            .map_or((CallSpec::default(), started, NEVER), |slot| (slot.spec, slot.arrived, slot.deadline));
        let max_wait = self.max_wait(&spec);
        // A call that went in at the end of its wait still needs a moment.
        let from = if started - arrived < max_wait { arrived } else { started };
        if self.config.shadow { NEVER } else { from.saturating_add(max_wait).min(deadline) }
    }

    /// How long a loss is remembered.
    pub(crate) fn lately(&self, id: RouteId) -> Nanos {
        self.shared_latency(id).saturating_mul(LATENCIES_IN_A_BURST).max(SECOND)
    }
}
