//! What stands in a call's way: the whole layer's limits, its route's restrictions, and its bottleneck.

mod entry;
mod fate;
mod levels;
mod times;

pub(super) use self::entry::Entry;
pub(super) use self::fate::Fate;
use super::bottleneck::{Bottleneck, Bottlenecks};
use super::ids::RouteId;
use super::routes::Routes;
use super::stated::{Caps, Limits, Signals};
use crate::config::IssConfig;
use crate::words::Nanos;

/// What the parts beside the engine add to its load.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Beside {
    /// Jobs that have a slot of their own.
    pub(crate) job_slots: usize,
    /// A lossless listener has fallen a whole cache behind.
    pub(crate) listener_presses: bool,
}

/// A view of all that can hold a call back, at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Gates<'a> {
    pub(crate) now: Nanos,
    /// The wall clock at time zero.
    pub(crate) epoch: Nanos,
    pub(crate) config: &'a IssConfig,
    pub(crate) limits: &'a Limits,
    pub(crate) caps: &'a Caps,
    pub(crate) signals: &'a Signals,
    pub(crate) routes: &'a Routes,
    pub(crate) bottlenecks: &'a Bottlenecks,
    pub(crate) beside: Beside,
    /// The whole layer's mean service time, for a route that has none.
    pub(crate) service_time: Option<Nanos>,
}

impl Gates<'_> {
    pub(crate) fn bottleneck(&self, route: RouteId) -> Option<&Bottleneck> {
        self.bottlenecks.get(self.routes.get(route).bottleneck())
    }
}
