//! What other processes have learned of the routes, by name.

use std::collections::BTreeMap;

use super::{MOST_ROUTES, RouteRecord, Routes};
use crate::engine::ids::RouteId;
use crate::snapshot::{Learned, LearnedRoute};
use crate::types::{MILLISECOND, Nanos, SECOND, millis};

/// The most bytes of a name that is learned. No route has so long a name.
const LONGEST_NAME: usize = 1_024;

impl Routes {
    /// The routes that are well known, and then what was learned elsewhere of others, so that a restart in trouble loses nothing.
    pub(crate) fn learned(&self) -> Learned {
        let own = self.entries.iter().filter(|(_, entry)| entry.key != 0).filter_map(
            |(_, RouteRecord { name, route, .. })| {
                let usual = route.latencies().usual_nanos().filter(|_| route.latencies().is_well_known())?;
                Some(LearnedRoute {
                    name: name.clone(),
                    usual_latency_ms: millis(usual),
                    calm_rate: route.stats.calm_demand()?,
                })
            },
        );
        let mut routes = BTreeMap::new();
        for route in own.chain(self.priors.values().cloned()) {
            if routes.len() < MOST_ROUTES {
                routes.entry(route.name.clone()).or_insert(route);
            }
        }
        Learned { routes: routes.into_values().collect() }
    }

    pub(crate) fn learn_from(&mut self, now: Nanos, learned: &Learned) {
        for route in learned.routes.iter().filter(|route| route.name.len() <= LONGEST_NAME) {
            if self.priors.len() < MOST_ROUTES || self.priors.contains_key(&route.name) {
                self.priors.insert(route.name.clone(), route.clone());
            }
        }
        for id in self.ids() {
            self.apply_prior(id);
            self.publish(now, id);
        }
    }

    #[cfg(feature = "redis-1")]
    pub(crate) fn hear_of_shedding(&mut self, now: Nanos, names: &[std::sync::Arc<str>]) {
        /// Other replicas are heard from each second.
        const LASTS: Nanos = 3 * SECOND;
        self.shed_elsewhere = (names.to_vec(), now + LASTS);
        for id in self.ids() {
            self.apply_shedding(id);
        }
    }

    pub(super) fn apply_shedding(&mut self, id: RouteId) {
        let (names, until) = &self.shed_elsewhere;
        if let Some(until) = names.contains(self.name(id)).then_some(*until) {
            self.edit(id, |route| route.shed_elsewhere_until = until);
        }
    }

    pub(super) fn apply_prior(&mut self, id: RouteId) {
        let entry = self.entry(id);
        let Some(prior) = self.priors.get(entry.claimed_name.as_ref().unwrap_or(&entry.name)) else { return };
        let (usual, rate) = (prior.usual_latency_ms * MILLISECOND as f64, prior.calm_rate / SECOND as f64);
        self.edit(id, |route| route.start_from(usual, rate));
    }
}
