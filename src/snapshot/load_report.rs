//! What a response tells a load balancer.

use std::fmt;

use super::counts::Levels;
use crate::types::{Nanos, seconds};

/// An ORCA load report. It displays in the text form that Envoy reads.
///
/// A balancer weighs a replica by rate over utilization. Both count the same calls, by Little's law,
/// so the weight is `slots` over the service time until calls wait or fail. Then it falls.
#[derive(Debug)]
pub(crate) struct LoadReport {
    /// The levels of the fullest bottleneck, or of the whole layer.
    pub(crate) levels: Levels,
    pub(crate) slots: usize,
    pub(crate) service_time: Option<Nanos>,
    /// The share of the latest calls that were refused or failed.
    pub(crate) failing: f64,
}

impl LoadReport {
    /// The name, the protobuf field and the value of each figure that is known.
    fn figures(&self) -> impl Iterator<Item = (&'static str, u8, f64)> {
        // A balancer rejects a report of no load.
        let calls = self.levels.in_flight.max(1) as f64;
        let backlog = 1.0 + self.levels.waiting as f64 / self.levels.threshold.max(1) as f64;
        let utilization =
            backlog * calls / self.slots.max(1) as f64 + f64::from(u8::from(self.levels.pressure));
        let rate = self.service_time.filter(|time| *time > 0).map(|time| calls / seconds(time));
        let rates = rate.map(|rate| [("rps_fractional", 6, rate), ("eps", 7, self.failing * rate)]);
        [("application_utilization", 9, utilization)].into_iter().chain(rates.into_iter().flatten())
    }

    /// As an `xds.data.orca.v3.OrcaLoadReport`.
    pub(crate) fn to_protobuf(&self) -> Vec<u8> {
        const DOUBLE: u8 = 1;
        let field =
            |(_, number, value): (_, u8, f64)| [number << 3 | DOUBLE].into_iter().chain(value.to_le_bytes());
        self.figures().flat_map(field).collect()
    }
}

impl fmt::Display for LoadReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TEXT ")?;
        for (name, _, value) in self.figures() {
            // Three digits that count, however small it is.
            let zeros = if value > 1e-9 { -value.log10().ceil() as usize } else { 0 };
            write!(f, "{name}={value:.*}, ", 3 + zeros)?;
        }
        let Levels { in_flight, waiting, threshold, .. } = self.levels;
        write!(f, "named_metrics.in_flight={in_flight}, named_metrics.waiting={waiting}")?;
        write!(f, ", named_metrics.threshold={threshold}")
    }
}
