//! What a call may read without the lock. All of it is written under the lock, and seldom.

use std::sync::atomic::Ordering::Relaxed;

use super::sync::{AtomicBool, AtomicU64};
use crate::config::IssConfig;
use crate::engine::{MOST_ROUTES, Resolved, RouteId};
use crate::words::Nanos;

/// Relaxed loads are enough. Whoever turns a switch off then locks each shard, and a shard's calls
/// read the switches under its lock.
#[derive(Debug)]
pub(super) struct Switches {
    layer_is_free: AtomicBool,
    /// Each route's key while its calls need no decision, and otherwise zero.
    free_routes: Box<[AtomicU64]>,
    has_rules: AtomicBool,
    is_client: AtomicBool,
    is_shadow: AtomicBool,
    reports_load: AtomicBool,
    overloaded_until: AtomicU64,
}

impl Switches {
    pub(super) fn new(config: &IssConfig) -> Self {
        // loom keeps a history for each atomic, and its models have few routes.
        let routes = if cfg!(test) { 4 } else { MOST_ROUTES };
        Self {
            layer_is_free: AtomicBool::new(false),
            free_routes: (0..routes).map(|_| AtomicU64::new(0)).collect(),
            has_rules: AtomicBool::new(config.has_rules()),
            is_shadow: AtomicBool::new(config.shadow),
            is_client: AtomicBool::new(config.client),
            reports_load: AtomicBool::new(config.load_report),
            overloaded_until: AtomicU64::new(0),
        }
    }

    pub(super) fn configure(&self, config: &IssConfig) {
        self.has_rules.store(config.has_rules(), Relaxed);
        self.is_shadow.store(config.shadow, Relaxed);
        self.is_client.store(config.client, Relaxed);
        self.reports_load.store(config.load_report, Relaxed);
    }

    /// Whether a call of this route needs no decision.
    #[inline]
    pub(super) fn is_free(&self, resolved: &Resolved) -> bool {
        let key = self.free_routes.get(usize::from(resolved.route.0));
        self.layer_is_free.load(Relaxed) && key.is_some_and(|key| key.load(Relaxed) == resolved.key)
    }

    pub(super) fn set_layer_free(&self, is_free: bool) {
        self.layer_is_free.store(is_free, Relaxed);
    }

    pub(super) fn set_route_free(&self, route: RouteId, key: Option<u64>) {
        self.free_routes.get(usize::from(route.0)).inspect(|word| word.store(key.unwrap_or(0), Relaxed));
    }

    pub(super) fn set_overloaded_until(&self, until: Nanos) {
        self.overloaded_until.store(until, Relaxed);
    }

    #[inline]
    pub(super) fn overloaded_until(&self) -> Nanos {
        self.overloaded_until.load(Relaxed)
    }

    #[inline]
    pub(super) fn has_rules(&self) -> bool {
        self.has_rules.load(Relaxed)
    }

    #[inline]
    pub(super) fn is_client(&self) -> bool {
        self.is_client.load(Relaxed)
    }

    #[inline]
    pub(super) fn is_shadow(&self) -> bool {
        self.is_shadow.load(Relaxed)
    }

    #[inline]
    pub(super) fn reports_load(&self) -> bool {
        self.reports_load.load(Relaxed)
    }
}
