//! What a call may read without the lock. All of it is written under the lock, and seldom.

use std::sync::atomic::Ordering::Relaxed;

use super::sync::{AtomicBool, AtomicU64};
use crate::config::IssConfig;
use crate::types::{MILLISECOND, NEVER, Nanos};

const OVERLOAD_STEP: Nanos = 50 * MILLISECOND;

#[derive(Debug)]
pub(super) struct Switches {
    has_rules: AtomicBool,
    is_client: AtomicBool,
    is_shadow: AtomicBool,
    reports_load: AtomicBool,
    overloaded_until: AtomicU64,
}

impl Switches {
    pub(super) fn new(config: &IssConfig) -> Self {
        Self {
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

    pub(super) fn set_overloaded_until(&self, until: Nanos) {
        // In steps, so that a flood of refusals does not keep writing beside what every call reads.
        let until = until.checked_next_multiple_of(OVERLOAD_STEP).unwrap_or(NEVER);
        if until != self.overloaded_until() {
            self.overloaded_until.store(until, Relaxed);
        }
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
