//! What the metrics say of each bottleneck and route, by label.

use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Debug, Default)]
pub(crate) struct Figures {
    /// One that has just ended is all zeros.
    pub(crate) bottlenecks: BTreeMap<Arc<str>, BottleneckFigures>,
    /// Each route's new refusals.
    pub(crate) refusals: BTreeMap<Arc<str>, u64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BottleneckFigures {
    pub(crate) threshold: usize,
    pub(crate) in_flight: usize,
    pub(crate) waiting: usize,
    /// In calls a second.
    pub(crate) capacity: f64,
    pub(crate) demand: f64,
}
