//! Time as an integer, so that arithmetic on it saturates where `Instant` would panic.

use std::time::Duration;

/// A span in nanoseconds, or an instant as the span since some origin.
pub(crate) type Nanos = u64;

pub(crate) const MILLISECOND: Nanos = 1_000_000;
pub(crate) const SECOND: Nanos = 1_000 * MILLISECOND;
/// Later than any instant that a process lives to see.
pub(crate) const NEVER: Nanos = Nanos::MAX;

#[inline]
pub(crate) fn nanos(duration: Duration) -> Nanos {
    duration.as_secs().saturating_mul(SECOND).saturating_add(duration.subsec_nanos().into())
}

#[inline]
pub(crate) fn seconds(span: Nanos) -> f64 {
    span as f64 / SECOND as f64
}

pub(crate) fn millis(span: Nanos) -> f64 {
    span as f64 / MILLISECOND as f64
}
