//! The last decisions, and the bottlenecks that have been announced.

use std::collections::{BTreeSet, VecDeque};

use super::trouble::{describe, evidence};
use crate::engine::ids::{BottleneckId, RouteId};
use crate::engine::limits::Limits;
use crate::engine::notice::{Cause, Observation};
use crate::snapshot::{Decision, Evidence};

const DECISIONS: usize = 64;

#[derive(Debug)]
pub(crate) struct Decisions {
    decisions: VecDeque<Decision>,
    last_cause: Cause,
    announced: BTreeSet<BottleneckId>,
}

impl Default for Decisions {
    fn default() -> Self {
        Self {
            decisions: VecDeque::with_capacity(DECISIONS),
            last_cause: Cause::Configured,
            announced: BTreeSet::new(),
        }
    }
}

impl Decisions {
    pub(crate) fn list(&self) -> Vec<Decision> {
        self.decisions.iter().cloned().collect()
    }

    pub(crate) fn last_cause(&self) -> Cause {
        self.last_cause
    }

    pub(crate) fn decided(&mut self, limits: &Limits<'_>, cause: Cause, route: Option<RouteId>) {
        self.last_cause = cause;
        if cause == Cause::Starting {
            return;
        }
        let bottleneck = route.and_then(|route| limits.bottleneck(route));
        let route = bottleneck.and_then(|bottleneck| bottleneck.routes().next()).or(route);
        let decision = Decision {
            time: limits.wall_clock(limits.now),
            reason: cause.as_str(),
            route: route.map(|route| limits.routes.name(route).clone()),
            threshold: bottleneck
                .map_or_else(|| limits.threshold(), |bottleneck| bottleneck.threshold(limits.routes)),
        };
        let last = self.decisions.iter().rposition(|earlier| earlier.route == decision.route);
        let repeated =
            last.filter(|last| self.decisions.get(*last).is_some_and(|last| last.reason == decision.reason));
        if let Some(place) = repeated {
            self.decisions.remove(place);
        } else if self.decisions.len() >= DECISIONS {
            self.decisions.pop_front();
        }
        self.decisions.push_back(decision);
    }

    /// The bottlenecks that have been shown to be real since the last time.
    pub(super) fn news(&mut self, limits: &Limits<'_>) -> Vec<Observation> {
        self.announced.retain(|id| limits.bottlenecks.get(Some(*id)).is_some());
        let shown = limits
            .bottlenecks
            .iter()
            .filter(|(_, bottleneck)| evidence(limits, bottleneck) != Evidence::Suspected);
        let new = shown.filter(|(id, _)| self.announced.insert(*id));
        new.map(|(_, bottleneck)| Observation::Began {
            bottleneck: Box::new(describe(limits, bottleneck)),
            is_shadow: limits.config.shadow,
        })
        .collect()
    }
}
