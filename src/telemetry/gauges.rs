//! Gauges that end up right though many threads set them, unlocked and in any order.

use std::sync::atomic::{AtomicU64, Ordering};

use super::instruments::{Description, Gauge};
use crate::snapshot::Levels;

pub(super) const GAUGES: [Description; 9] = [
    ("iss_in_flight", "Calls and jobs that hold a slot."),
    ("iss_waiting", "Calls that wait for a slot."),
    ("iss_threshold", "Calls and jobs that may run before any is held back."),
    ("iss_pressure", "1 while a route has stopped answering or a lossless listener is behind, else 0."),
    ("iss_written_off", "Calls that still run after being written off."),
    ("iss_jobs_running", "Background jobs that run."),
    ("iss_jobs_waiting", "Background jobs that wait."),
    ("iss_bottlenecks", "Sets of routes whose calls are being held back."),
    ("iss_saturation", "Demand over capacity for the fullest bottleneck, or 0 if there is none."),
];
/// No reading has these bits.
const UNSET: u64 = u64::MAX;

/// A bit for each gauge that is behind its reading.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Changes(u16);

impl Changes {
    pub(super) const NONE: Self = Self(0);
    pub(super) const ALL: Self = Self(u16::MAX);
}

#[derive(Debug)]
#[repr(align(128))] // They change often, beside handles that every call reads.
pub(super) struct Readings {
    values: [AtomicU64; GAUGES.len()],
}

impl Default for Readings {
    /// Unlike any real reading, so that the first ones are all published.
    fn default() -> Self {
        Self { values: GAUGES.map(|_| AtomicU64::new(UNSET)) }
    }
}

impl Readings {
    #[inline]
    pub(super) fn store(&self, levels: &Levels) -> Changes {
        let Levels {
            threshold,
            in_flight,
            waiting,
            pressure,
            written_off,
            jobs_running,
            jobs_waiting,
            bottlenecks,
            saturation,
        } = *levels;
        let counts = [
            in_flight,
            waiting,
            threshold,
            pressure.into(),
            written_off,
            jobs_running,
            jobs_waiting,
            bottlenecks,
        ];
        let values = counts.into_iter().map(|count| count as f64).chain([saturation]).map(f64::to_bits);
        let mut changes = 0;
        for (index, (reading, value)) in self.values.iter().zip(values).enumerate() {
            if reading.load(Ordering::Relaxed) != value {
                reading.store(value, Ordering::Release);
                changes |= 1 << index;
            }
        }
        Changes(changes)
    }

    #[inline]
    pub(super) fn publish(&self, Changes(mut changes): Changes, gauges: &[Gauge; GAUGES.len()]) {
        while let Some((reading, gauge)) =
            self.values.iter().zip(gauges).nth(changes.trailing_zeros() as usize)
        {
            // Another thread may publish a newer value first, and this one must not bury it.
            let value = reading.load(Ordering::Acquire);
            if value != UNSET {
                gauge.set(f64::from_bits(value));
            }
            if reading.load(Ordering::Acquire) == value {
                changes &= changes - 1;
            }
        }
    }
}
