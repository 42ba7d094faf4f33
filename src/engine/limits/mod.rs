//! What stands in a call's way: its limits, whatever sets them.

mod levels;
mod limit;
#[cfg(feature = "redis-1")]
mod needs;
mod sources;
mod times;
mod verdict;

pub(super) use self::limit::{Basis, Limit, WaitPolicy};
#[cfg(feature = "redis-1")]
pub(crate) use self::needs::Need;
use super::bottleneck::{Bottleneck, Bottlenecks};
use super::ids::RouteId;
use super::routes::Routes;
use super::stated::{Accounts, Patiences, Signals, WholeLayer};
use crate::config::IssConfig;
use crate::types::Nanos;

/// What the parts beside the engine add to its load.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ExternalLoad {
    /// Jobs that have a slot of their own, and that no route counts.
    pub(crate) job_slots: usize,
    /// A lossless listener has fallen a whole cache behind.
    pub(crate) listener_presses: bool,
    /// A listener is attached or jobs wait, so no call may be only counted.
    pub(crate) needs_every_call: bool,
}

/// A view of all that can hold a call back, at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Limits<'a> {
    pub(crate) now: Nanos,
    /// The wall clock at time zero.
    pub(crate) epoch: Nanos,
    pub(crate) config: &'a IssConfig,
    pub(crate) layer: &'a WholeLayer,
    pub(crate) accounts: &'a Accounts,
    pub(crate) patiences: &'a Patiences,
    pub(crate) signals: &'a Signals,
    pub(crate) routes: &'a Routes,
    pub(crate) bottlenecks: &'a Bottlenecks,
    pub(crate) external: ExternalLoad,
    /// The direct calls that have ever begun.
    pub(crate) begun: u64,
    /// The whole layer's mean service time, for a route that has none.
    pub(crate) service_time: Option<Nanos>,
}

impl<'a> Limits<'a> {
    pub(crate) fn bottleneck(&self, route: RouteId) -> Option<&'a Bottleneck> {
        self.bottlenecks.get(self.routes.get(route).bottleneck())
    }
}
