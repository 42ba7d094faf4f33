//! Handles that write to each version of `metrics` that is compiled in.
#![cfg_attr(not(any(feature = "metrics", feature = "metrics-0_24")), allow(unused))]

use super::contain::contain;
use crate::types::{Nanos, seconds};

/// A metric's name and help text. A name that ends in `_seconds` is in seconds, any other a count.
pub(super) type Description = (&'static str, &'static str);
pub(super) type Labels<'a> = &'a [(&'static str, &'a str)];

/// Tells the current recorders from others. `None` if they have no state, and so nothing to forget.
pub(super) fn recorder() -> Option<usize> {
    fn address<R: ?Sized>(recorder: &R) -> usize {
        if size_of_val(recorder) == 0 { 0 } else { std::ptr::from_ref(recorder).addr() }
    }
    let addresses: &[usize] = &[
        #[cfg(feature = "metrics")]
        metrics::with_recorder(|recorder| address(recorder)),
        #[cfg(feature = "metrics-0_24")]
        metrics_0_24::with_recorder(|recorder| address(recorder)),
    ];
    addresses.iter().copied().reduce(usize::wrapping_add).filter(|sum| *sum != 0)
}

/// A span that is converted only if a recorder takes it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Seconds(pub(super) Nanos);

#[cfg(feature = "metrics")]
impl metrics::IntoF64 for Seconds {
    #[inline]
    fn into_f64(self) -> f64 {
        seconds(self.0)
    }
}

#[cfg(feature = "metrics-0_24")]
impl metrics_0_24::IntoF64 for Seconds {
    #[inline]
    fn into_f64(self) -> f64 {
        seconds(self.0)
    }
}

#[cfg(any(feature = "metrics", feature = "metrics-0_24"))]
macro_rules! register {
    ($metrics:ident, $register:ident, $describe:ident, $description:expr, $labels:expr) => {{
        let (name, help) = $description;
        let unit = if name.ends_with("_seconds") { $metrics::Unit::Seconds } else { $metrics::Unit::Count };
        $metrics::$describe!(name, unit, help);
        let labels = $labels.iter().map(|(key, value)| $metrics::Label::new(*key, value.to_string()));
        $metrics::$register!(name, labels.collect::<Vec<_>>())
    }};
}

macro_rules! instrument {
    ($type:ident, $register:ident, $describe:ident, $write:ident($value:ty)) => {
        #[derive(Debug)]
        pub(super) struct $type {
            #[cfg(feature = "metrics")]
            v0_25: metrics::$type,
            #[cfg(feature = "metrics-0_24")]
            v0_24: metrics_0_24::$type,
        }

        impl $type {
            pub(super) fn new(description: Description, labels: Labels<'_>) -> Self {
                Self {
                    #[cfg(feature = "metrics")]
                    v0_25: register!(metrics, $register, $describe, description, labels),
                    #[cfg(feature = "metrics-0_24")]
                    v0_24: register!(metrics_0_24, $register, $describe, description, labels),
                }
            }

            #[inline]
            pub(super) fn $write(&self, value: $value) {
                #[cfg(feature = "metrics")]
                self.v0_25.$write(value);
                #[cfg(feature = "metrics-0_24")]
                self.v0_24.$write(value);
            }
        }
    };
}

instrument!(Counter, counter, describe_counter, increment(u64));
instrument!(Gauge, gauge, describe_gauge, set(f64));
instrument!(Histogram, histogram, describe_histogram, record(Seconds));

impl Counter {
    /// A counter that has been written to, so that an exporter does not take it for idle.
    pub(super) fn live(description: Description, labels: Labels<'_>) -> Self {
        let counter = Self::new(description, labels);
        // A recorder that panics here must not cost the layer its handles.
        contain(|| counter.increment(0));
        counter
    }
}
