//! The metrics of each bottleneck and route. They are written twice a second, so no handle is kept.

use super::instruments::{Counter, Description, Gauge};
use crate::snapshot::{BottleneckFigures, Figures};

const GAUGES: [Description; 5] = [
    ("iss_bottleneck_threshold", "Calls of a bottleneck that may run at once."),
    ("iss_bottleneck_in_flight", "Calls of a bottleneck that run."),
    ("iss_bottleneck_waiting", "Calls of a bottleneck that wait."),
    ("iss_bottleneck_capacity", "Calls a second that a bottleneck answers while it is full."),
    ("iss_bottleneck_demand", "Calls a second that come to a bottleneck, refused ones too."),
];
const REJECTED: Description = ("iss_route_rejected_total", "A route's calls that were refused.");

pub(super) fn publish(name: &str, figures: &Figures) {
    for (label, &BottleneckFigures { threshold, in_flight, waiting, capacity, demand }) in
        &figures.bottlenecks
    {
        let values = [threshold as f64, in_flight as f64, waiting as f64, capacity, demand];
        for (gauge, value) in GAUGES.into_iter().zip(values) {
            Gauge::new(gauge, &[("name", name), ("bottleneck", label)]).set(value);
        }
    }
    for (route, refusals) in &figures.refusals {
        Counter::new(REJECTED, &[("name", name), ("route", route)]).increment(*refusals);
    }
}
