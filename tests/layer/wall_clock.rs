//! A wall clock that stands still. Probes fall on a grid of it, so a test on a paused clock would
//! otherwise depend on the moment at which it was started.

const DATE: libc::timespec = libc::timespec { tv_sec: 1_800_000_004, tv_nsec: 750_000_000 };

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, out: *mut libc::timespec) -> libc::c_int {
    if clock != libc::CLOCK_REALTIME {
        // SAFETY: the arguments are the caller's own.
        return unsafe { libc::syscall(libc::SYS_clock_gettime, clock, out) as libc::c_int };
    }
    // SAFETY: callers of clock_gettime pass a pointer that is valid for one timespec.
    unsafe { out.write(DATE) };
    0
}
