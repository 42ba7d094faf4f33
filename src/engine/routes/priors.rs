//! What other processes have learned of the routes, and which ones they shed, by name.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::table::{MOST_ROUTES, Routes};
use crate::engine::ids::RouteId;
use crate::snapshot::{Learned, LearnedRoute};
use crate::types::{MILLISECOND, Nanos, SECOND, millis};

/// The most bytes of a name that is learned. No route has so long a name.
const LONGEST_NAME: usize = 1_024;

#[derive(Debug, Default)]
pub(crate) struct Priors {
    by_name: BTreeMap<Arc<str>, LearnedRoute>,
    /// The routes that other processes shed, and until when that counts.
    shed: Vec<Arc<str>>,
    shed_until: Nanos,
}

impl Priors {
    /// Takes in what another process has learned.
    pub(crate) fn learn_from(&mut self, now: Nanos, learned: &Learned, routes: &mut Routes) {
        for route in learned.routes.iter().filter(|route| route.name.len() <= LONGEST_NAME) {
            if self.by_name.len() < MOST_ROUTES || self.by_name.contains_key(&route.name) {
                self.by_name.insert(route.name.clone(), route.clone());
            }
        }
        for id in routes.ids() {
            self.apply(id, routes);
            routes.publish(now, id);
        }
    }

    /// What this process knows of its routes, and then the priors of others, so that a restart in trouble loses nothing.
    pub(crate) fn learned(&self, routes: &Routes) -> Learned {
        let listed = routes.iter().filter(|(id, _)| routes.last_used(*id).is_some());
        let own = listed.filter_map(|(id, route)| {
            let usual = route.latencies().usual_nanos().filter(|_| route.latencies().is_well_known())?;
            let calm_rate = route.stats.calm_demand()?;
            Some(LearnedRoute { name: routes.name(id).clone(), usual_latency_ms: millis(usual), calm_rate })
        });
        let mut all = BTreeMap::new();
        for route in own.chain(self.by_name.values().cloned()) {
            if all.len() < MOST_ROUTES {
                all.entry(route.name.clone()).or_insert(route);
            }
        }
        Learned { routes: all.into_values().collect() }
    }

    /// Takes in which routes other processes are shedding.
    #[cfg(feature = "redis-1")]
    pub(crate) fn hear_of_shedding(&mut self, now: Nanos, names: &[Arc<str>], routes: &mut Routes) {
        /// Other replicas are heard from each second.
        const LASTS: Nanos = 3 * SECOND;
        self.shed = names.to_vec();
        self.shed_until = now + LASTS;
        for id in routes.ids() {
            self.apply_shedding(id, routes);
        }
    }

    /// Tells a route all that is known of it.
    pub(super) fn apply(&self, id: RouteId, routes: &mut Routes) {
        if let Some(prior) = self.by_name.get(routes.shared_name(id)) {
            let (usual, rate) =
                (prior.usual_latency_ms * MILLISECOND as f64, prior.calm_rate / SECOND as f64);
            routes.edit(id, |route| route.profile.start_from(usual, rate));
        }
        self.apply_shedding(id, routes);
    }

    fn apply_shedding(&self, id: RouteId, routes: &mut Routes) {
        if self.shed.contains(routes.name(id)) {
            routes.edit(id, |route| route.profile.shed_elsewhere(self.shed_until));
        }
    }
}
