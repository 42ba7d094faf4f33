//! What a response tells a load balancer.

use std::fmt;

use crate::snapshot::Levels;
use crate::time::{Nanos, seconds};

/// An ORCA load report. It displays in the text form that Envoy reads.
#[derive(Debug)]
pub struct LoadReport {
    pub(crate) levels: Levels,
    pub(crate) service_time: Option<Nanos>,
}

impl fmt::Display for LoadReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Levels { in_flight, waiting, threshold, .. } = self.levels;
        write!(f, "TEXT application_utilization={:.3}", self.levels.utilization())?;
        // Envoy weighs a replica by rate over utilization. By Little's law both are of this moment,
        // so the weight is the replica's capacity, however little traffic it has been getting.
        if let Some(service_time) = self.service_time.filter(|time| *time > 0) {
            write!(f, ", rps_fractional={:.3}", in_flight as f64 / seconds(service_time))?;
        }
        write!(f, ", named_metrics.in_flight={in_flight}, named_metrics.waiting={waiting}")?;
        write!(f, ", named_metrics.threshold={threshold}")
    }
}
