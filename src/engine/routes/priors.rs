//! What other processes have learned of the routes, and which ones they shed, by name.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::snapshot::{Learned, LearnedRoute};
use crate::types::{MILLISECOND, Nanos, SECOND};

/// The most bytes of a name that is learned. No route has so long a name.
const LONGEST_NAME: usize = 1_024;

#[derive(Debug, Default)]
pub(super) struct Priors {
    by_name: BTreeMap<Arc<str>, LearnedRoute>,
    /// The routes that other processes shed, and until when that counts.
    shed: Vec<Arc<str>>,
    shed_until: Nanos,
}

impl Priors {
    /// Takes in what another process has learned, of up to `most` routes in all.
    pub(super) fn learn_from(&mut self, learned: &Learned, most: usize) {
        for route in learned.routes.iter().filter(|route| route.name.len() <= LONGEST_NAME) {
            if self.by_name.len() < most || self.by_name.contains_key(&route.name) {
                self.by_name.insert(route.name.clone(), route.clone());
            }
        }
    }

    /// A route's usual latency in nanoseconds, and its calm rate for each nanosecond.
    pub(super) fn get(&self, name: &str) -> Option<(f64, f64)> {
        let prior = self.by_name.get(name)?;
        Some((prior.usual_latency_ms * MILLISECOND as f64, prior.calm_rate / SECOND as f64))
    }

    /// This process's `own` routes, and then the priors of others, so that a restart in trouble loses nothing.
    pub(super) fn complete(&self, own: impl Iterator<Item = LearnedRoute>, most: usize) -> Learned {
        let mut routes = BTreeMap::new();
        for route in own.chain(self.by_name.values().cloned()) {
            if routes.len() < most {
                routes.entry(route.name.clone()).or_insert(route);
            }
        }
        Learned { routes: routes.into_values().collect() }
    }

    #[cfg(feature = "redis-1")]
    pub(super) fn hear_of_shedding(&mut self, now: Nanos, names: &[Arc<str>]) {
        /// Other replicas are heard from each second.
        const LASTS: Nanos = 3 * SECOND;
        self.shed = names.to_vec();
        self.shed_until = now + LASTS;
    }

    /// Until when it counts that another process sheds a route, if one does.
    pub(super) fn shed_until(&self, name: &Arc<str>) -> Option<Nanos> {
        self.shed.contains(name).then_some(self.shed_until)
    }
}
