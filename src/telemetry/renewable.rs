//! Handles that are taken from the recorder again and again.
//!
//! An exporter with an idle timeout drops quiet series, and their handles then write to nothing.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use arc_swap::ArcSwapOption;

use super::contain::contain;
use super::instruments::recorder;
use crate::types::{MILLISECOND, Nanos, nanos};

const RENEW_EVERY: Nanos = 100 * MILLISECOND;

#[derive(Debug)]
pub(super) struct Renewable<T> {
    /// With the recorder that they came from, and when.
    first: OnceLock<(Box<T>, Option<usize>, Instant)>,
    renewed: ArcSwapOption<T>,
    /// Spares a layer with no recorder the cost of looking.
    is_renewed: AtomicBool,
    due: AtomicU64,
}

impl<T> Default for Renewable<T> {
    fn default() -> Self {
        Self {
            first: OnceLock::new(),
            renewed: ArcSwapOption::empty(),
            is_renewed: false.into(),
            due: RENEW_EVERY.into(),
        }
    }
}

impl<T> Renewable<T> {
    #[inline]
    pub(super) fn is_registered(&self) -> bool {
        self.first.get().is_some()
    }

    #[cold]
    pub(super) fn register(&self, handles: impl FnOnce() -> T) {
        // Not `get_or_init`, which would deadlock on a recorder that calls the layer.
        contain(|| drop(self.first.set((Box::new(handles()), recorder(), Instant::now()))));
    }

    /// Takes new handles if that is due and their recorder is the current one. Tells whether it did.
    #[inline]
    pub(super) fn renew_if_due(&self, handles: impl FnOnce() -> T) -> bool {
        let Some((_, Some(source), since)) = self.first.get() else { return false };
        // The exporter's clock is the real one, whatever tokio's does.
        let now = nanos(since.elapsed());
        let put_off =
            |due| (now >= due && recorder() == Some(*source)).then(|| now.saturating_add(RENEW_EVERY));
        let is_due = self.due.fetch_update(Ordering::Relaxed, Ordering::Relaxed, put_off).is_ok();
        if is_due {
            contain(|| self.renewed.store(Some(Arc::new(handles()))));
            self.is_renewed.store(true, Ordering::Release);
        }
        is_due
    }

    #[inline(always)]
    pub(super) fn record(&self, record: impl FnOnce(&T)) {
        let Some((first, ..)) = self.first.get() else { return };
        match self.is_renewed.load(Ordering::Acquire) {
            true => contain(|| record(self.renewed.load().as_deref().unwrap_or(first))),
            false => contain(|| record(first)),
        }
    }
}
