//! How full the layer and its bottlenecks are.

use super::Limits;
use crate::engine::bottleneck::{Bottleneck, SLACK};
use crate::engine::ids::RouteId;
use crate::engine::stated::CallCounts;
use crate::snapshot::Levels;
use crate::types::Priority;

/// The most calls that run on one thread without the engine's knowledge.
const MOST_COUNTED: usize = 512;

impl Limits<'_> {
    /// The threshold that a route's calls are under.
    pub(crate) fn threshold_of(&self, route: RouteId) -> usize {
        let own = self.bottleneck(route).map_or(usize::MAX, |bottleneck| bottleneck.threshold(self.routes));
        own.min(self.layer.threshold())
    }

    /// The calls that may run before any is held back.
    pub(crate) fn threshold(&self) -> usize {
        let held: usize =
            self.bottlenecks.iter().map(|(_, bottleneck)| bottleneck.threshold(self.routes)).sum();
        let free =
            Some(self.routes.totals().allowance).filter(|calls| *calls > 0).map_or(0, |calls| calls + SLACK);
        self.layer.reported(Some(held + free).filter(|calls| *calls > 0))
    }

    pub(crate) fn under_pressure(&self) -> bool {
        let mut routes = self.bottlenecks.iter().filter_map(|(_, bottleneck)| bottleneck.lone_route());
        self.is_layer_pressed() || routes.any(|id| self.routes.get(id).under_pressure(self.now))
    }

    /// The bottlenecks, but for the pools of a stated size that have room.
    pub(crate) fn holding(&self) -> impl Iterator<Item = &Bottleneck> {
        let holds = |own: &&Bottleneck| {
            own.size().is_none() || own.waiting(self.routes) > 0 || self.limit_of(own).sheds
        };
        self.bottlenecks.iter().map(|(_, bottleneck)| bottleneck).filter(holds)
    }

    pub(crate) fn levels(&self, waiting: usize) -> Levels {
        Levels {
            threshold: self.threshold(),
            in_flight: self.slots_taken(),
            waiting,
            pressure: self.under_pressure(),
            written_off: self.written_off(),
            bottlenecks: self.holding().count(),
            ..Levels::default()
        }
    }

    /// The figures of the fullest bottleneck, or of the whole layer if that is fuller or there is none.
    pub(crate) fn fullest(&self, layer: Levels) -> Levels {
        let of = |(_, bottleneck): (_, &Bottleneck)| Levels {
            threshold: bottleneck.threshold(self.routes),
            in_flight: bottleneck.in_flight(self.routes),
            waiting: bottleneck.waiting(self.routes),
            ..layer
        };
        let stated = self.layer.is_literal().then_some(layer);
        let all = self.bottlenecks.iter().map(of).chain(stated);
        all.max_by(|a, b| a.utilization().total_cmp(&b.utilization())).unwrap_or(layer)
    }

    /// The calls that each of so many threads may begin without asking. Between them they can pass no limit.
    pub(crate) fn room_in_cells(&self, threads: usize) -> usize {
        let limit = self.layer.threshold().min(self.layer.ceiling());
        let each = (self.layer.room_unasked(self.now).min(limit / 2) / threads).min(MOST_COUNTED);
        let load = CallCounts {
            running: self.running() + each * threads,
            begun: self.begun + (each * threads) as u64,
        };
        let is_free = !self.external.needs_every_call
            && load.running <= limit
            && self.signals.room(self.now, load) > 0
            && self.signals.bar(self.now, load, Priority::Low).is_none();
        if is_free { each } else { 0 }
    }

    #[inline]
    fn written_off(&self) -> usize {
        self.layer.cache().map_or(self.routes.totals().written_off, |cache| cache.written_off())
    }

    /// Calls and jobs that count against the ceiling.
    #[inline]
    pub(crate) fn running(&self) -> usize {
        let totals = self.routes.totals();
        totals.in_flight + totals.written_off + self.external.job_slots
    }

    /// Calls that count against the threshold. A fixed one is strict.
    #[inline]
    pub(crate) fn call_slots(&self) -> usize {
        let freed = if self.layer.is_fixed() { 0 } else { self.written_off() };
        self.running() - self.external.job_slots - freed
    }

    #[inline]
    pub(crate) fn slots_taken(&self) -> usize {
        let totals = self.routes.totals();
        let extra = totals.extra_slots + if self.layer.is_fixed() { totals.extra_written_off } else { 0 };
        self.call_slots() + extra + self.external.job_slots + self.accounts.nested_slots()
    }
}
