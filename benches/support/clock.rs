//! Virtual time for everything on this thread.
//!
//! The peers read `std::time::Instant`, which tokio's paused clock does not reach, so the binary
//! defines `clock_gettime` itself. Tokio's timers follow it too.

use std::cell::Cell;

/// Far enough from zero that subtracting a duration from an `Instant` cannot underflow.
const ORIGIN_SECS: f64 = 100_000.0;

thread_local!(static NOW: Cell<Option<f64>> = const { Cell::new(None) });

/// Seconds since the trial began.
pub(crate) fn now() -> f64 {
    NOW.get().unwrap_or(0.0)
}

pub(crate) fn set(secs: f64) {
    NOW.set(Some(secs));
}

#[cfg(target_os = "linux")]
#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, out: *mut libc::timespec) -> libc::c_int {
    let Some(secs) = NOW.get().map(|now| ORIGIN_SECS + now) else {
        // SAFETY: the arguments are the caller's own. A thread that runs no trial keeps real time.
        return unsafe { libc::syscall(libc::SYS_clock_gettime, clock, out) as libc::c_int };
    };
    let time = libc::timespec { tv_sec: secs as _, tv_nsec: (secs.fract() * 1e9) as _ };
    // SAFETY: callers of clock_gettime pass a pointer that is valid for one timespec.
    unsafe { out.write(time) };
    0
}
