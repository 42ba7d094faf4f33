//! An allocator that counts, for the whole process and for the current thread.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;
static LIVE_BYTES: AtomicIsize = AtomicIsize::new(0);

thread_local! {
    static THREAD_ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
    static THREAD_BYTES: Cell<isize> = const { Cell::new(0) };
}

fn count(bytes: isize) {
    LIVE_BYTES.fetch_add(bytes, Relaxed);
    THREAD_BYTES.set(THREAD_BYTES.get() + bytes);
    THREAD_ALLOCATIONS.set(THREAD_ALLOCATIONS.get() + u64::from(bytes > 0));
}

// SAFETY: every request goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[allow(dead_code, reason = "each binary uses its own part")]
pub(crate) fn live_bytes() -> isize {
    LIVE_BYTES.load(Relaxed)
}

/// The allocations that this thread has made, and the bytes that it has not freed.
#[allow(dead_code, reason = "each binary uses its own part")]
pub(crate) fn thread_usage() -> (u64, isize) {
    (THREAD_ALLOCATIONS.get(), THREAD_BYTES.get())
}
