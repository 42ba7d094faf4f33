//! The locks and atomics of the runtime, which loom replaces in tests.

use std::ops::DerefMut;
use std::sync::PoisonError;
#[cfg(not(test))]
pub(super) use std::sync::{
    Mutex, MutexGuard,
    atomic::{AtomicBool, AtomicU64},
};

#[cfg(test)]
pub(super) use loom::sync::{
    Mutex, MutexGuard,
    atomic::{AtomicBool, AtomicU64},
};

/// Nothing panics under these locks, so what a poisoned one guards is still whole.
#[inline]
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A lock that nobody sleeps on. Unlocking is then a plain store, which halves its cost.
#[derive(Debug, Default)]
pub(super) struct BriefLock<T>(#[cfg(not(test))] try_lock::TryLock<T>, #[cfg(test)] Mutex<T>);

#[cfg(not(test))]
impl<T> BriefLock<T> {
    /// Gives up if its holder is in for long, or has lost its processor.
    #[inline]
    pub(super) fn try_lock(&self) -> Option<impl DerefMut<Target = T>> {
        self.0.try_lock().or_else(|| self.spin())
    }

    /// Only for the holder of the engine's lock, so that one thread at most waits here.
    pub(super) fn lock(&self) -> impl DerefMut<Target = T> {
        loop {
            match self.try_lock() {
                Some(guard) => return guard,
                // Unlike a yield, this lets a holder of lower priority run.
                None => std::thread::sleep(std::time::Duration::from_micros(1)),
            }
        }
    }

    #[cold]
    fn spin(&self) -> Option<try_lock::Locked<'_, T>> {
        const TRIES: usize = 64;
        (0..TRIES).find_map(|_| (std::hint::spin_loop(), self.0.try_lock()).1)
    }
}

#[cfg(test)]
impl<T> BriefLock<T> {
    pub(super) fn try_lock(&self) -> Option<impl DerefMut<Target = T>> {
        self.0.try_lock().ok()
    }

    pub(super) fn lock(&self) -> impl DerefMut<Target = T> {
        lock(&self.0)
    }
}
