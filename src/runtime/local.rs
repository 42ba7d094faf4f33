//! Sharing between threads without writing to one cache line.

use std::cell::Cell;
use std::fmt;
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

/// Further threads share a number with an earlier one.
pub(crate) const THREADS: usize = 64;

/// The current thread's number, below `THREADS`.
#[inline]
pub(crate) fn thread() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static NUMBER: Cell<usize> = const { Cell::new(THREADS) });
    if NUMBER.get() == THREADS {
        NUMBER.set(NEXT.fetch_add(1, Relaxed) % THREADS);
    }
    NUMBER.get()
}

/// Like an `Arc`, with a count for each thread that clones it.
///
/// axum clones a service for every request, and one count would have all cores fight over it.
pub(crate) struct LocalArc<T: ?Sized> {
    link: Arc<Link<T>>,
    thread: usize,
    /// Kept by those that another thread has cloned, so that its link outlives its clones.
    links: OnceLock<Arc<Links<T>>>,
}

type Links<T> = [OnceLock<Arc<Link<T>>>; THREADS];

#[repr(align(128))] // The count is then alone on its pair of cache lines.
struct Link<T: ?Sized> {
    value: Arc<T>,
    links: Arc<Mutex<Weak<Links<T>>>>,
}

impl<T: ?Sized> LocalArc<T> {
    pub(crate) fn new(value: Arc<T>) -> Self {
        Self {
            link: Arc::new(Link { value, links: Arc::default() }),
            thread: thread(),
            links: OnceLock::new(),
        }
    }

    pub(crate) fn arc(&self) -> &Arc<T> {
        &self.link.value
    }

    /// A small reference that counts on the thread's own line, as a clone does.
    #[inline]
    pub(crate) fn lease(&self, thread: usize) -> Lease<T> {
        Lease(if thread == self.thread { &self.link } else { self.link_of(thread) }.clone())
    }

    #[inline(never)]
    fn link_of(&self, thread: usize) -> &Arc<Link<T>> {
        let fresh = || Arc::new(Link { value: self.link.value.clone(), links: self.link.links.clone() });
        self.links.get_or_init(|| self.all_links())[thread % THREADS].get_or_init(fresh)
    }

    #[cold]
    fn all_links(&self) -> Arc<Links<T>> {
        let mut known = self.link.links.lock().unwrap_or_else(PoisonError::into_inner);
        let links = known.upgrade().unwrap_or_else(|| Arc::new([const { OnceLock::new() }; THREADS]));
        *known = Arc::downgrade(&links);
        links
    }
}

impl<T: ?Sized> Clone for LocalArc<T> {
    #[inline]
    fn clone(&self) -> Self {
        let thread = thread();
        Self { link: self.lease(thread).0, thread, links: OnceLock::new() }
    }
}

pub(crate) struct Lease<T: ?Sized>(Arc<Link<T>>);

impl<T: ?Sized> Clone for Lease<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: ?Sized> Deref for Lease<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for Lease<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.value.fmt(f)
    }
}

impl<T: ?Sized> Deref for LocalArc<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.link.value
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for LocalArc<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.link.value.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clones_leave_the_shared_count_alone_and_the_last_one_frees_the_value() {
        let value = Arc::new(());
        let first = LocalArc::new(value.clone());
        let clones = || Vec::from_iter((0..100).map(|_| first.clone()));
        let elsewhere = std::thread::scope(|scope| scope.spawn(clones).join().unwrap());
        assert!(Arc::strong_count(&value) <= 3);
        drop((first, elsewhere));
        assert_eq!(Arc::strong_count(&value), 1);
    }
}
