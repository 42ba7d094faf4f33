//! One route's part in an incident.

use crate::engine::ids::RouteId;
use crate::engine::limits::Limits;
use crate::engine::routes::{Counts, LimitCut, Route};
use crate::types::{Nanos, SECOND, seconds};

/// A limit that was cut longer ago than this is not what brought an incident about.
const RECENT_CUT: Nanos = 60 * SECOND;

#[derive(Debug, Default)]
pub(super) struct Part {
    pub(super) id: RouteId,
    /// The route's counts when it was last looked at.
    seen: Counts,
    /// The route's calls in all, and while the bottleneck was full.
    pub(super) all: Counts,
    pub(super) full: Counts,
    /// The route's arrivals in the open window, and its rate in the busiest one.
    pub(super) window: u64,
    pub(super) peak: f64,
    pub(super) before: Option<f64>,
    /// The route's usual latency at the start, by which its calls count as work, and the standard error of that.
    pub(super) cost: f64,
    pub(super) error: f64,
    /// The route's usual latency as last seen. Like `cost` and its error, it is in seconds.
    pub(super) latency: f64,
    pub(super) cut: Option<LimitCut>,
    /// What an entry for the route would match.
    pub(super) pattern: Option<String>,
}

impl Part {
    pub(super) fn new(limits: &Limits<'_>, id: RouteId) -> Self {
        let route = limits.routes.get(id);
        let (latencies, cost) = (route.latencies(), seconds(limits.cost_of(id)));
        let is_known = latencies.is_measured() && !latencies.is_guess();
        Self {
            before: route.stats.calm_demand(),
            cost,
            error: if is_known { seconds(latencies.error_of(f64::INFINITY) as Nanos) } else { cost },
            pattern: limits.routes.pattern(id),
            ..Self::default()
        }
    }

    /// Counts the route's calls from the last sweep on, so that none of its refusals is missed.
    pub(super) fn follow(&mut self, id: RouteId, route: &Route) {
        let Counts { refused, spared, .. } = route.stats.total.since(route.stats.swept);
        self.id = id;
        self.seen = route.stats.total;
        self.all.add(Counts { arrived: refused + spared, refused, spared, ..Counts::default() });
    }

    /// Counts the calls that had gone wrong before the incident was noticed.
    pub(super) fn add_earlier(&mut self, route: &Route) {
        let streak = route.stats.streak;
        let arrived = streak.calls() + route.calls_inside() as u64;
        self.all.add(Counts { arrived, answered: streak.failed, failed: streak.failed, ..Counts::default() });
        self.window += arrived;
    }

    /// The route's calls since it was last looked at.
    pub(super) fn take_new(&mut self, route: &Route) -> Counts {
        let new = route.stats.total.since(std::mem::replace(&mut self.seen, route.stats.total));
        Counts { answered: new.served(), ..new }
    }

    /// Adds the route's new calls. `began` is the incident's start.
    pub(super) fn add(&mut self, limits: &Limits<'_>, new: Counts, is_full: bool, began: Nanos) {
        self.all.add(new);
        self.window += new.arrived;
        if is_full {
            self.full.add(new);
        }
        if is_full || self.latency == 0.0 {
            self.latency = seconds(limits.usual_of(self.id).unwrap_or(0));
        }
        let cut = limits.routes.get(self.id).stats.cut;
        self.cut = self.cut.or(cut.filter(|cut| began.saturating_sub(cut.at) < RECENT_CUT));
    }
}
