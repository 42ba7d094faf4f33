//! Every decision: routes, bottlenecks, thresholds and queues.
//!
//! The engine has no clock, lock or waker. Time comes in as an argument, and what the runtime has
//! to pass on collects as notices.

mod admission;
mod bottleneck;
mod call;
mod controller;
mod facade;
mod hash;
mod ids;
#[cfg(test)]
mod limit_tests;
mod limits;
mod notice;
mod patience;
mod queue;
mod rate;
mod record;
mod routes;
mod spec;
mod stated;
#[cfg(test)]
mod tests;
mod traffic;

pub(crate) use admission::{JobRoom, JobTurn, Parent};
pub(crate) use call::{Arrival, Call, Ending, Grouping, Slot};
pub(crate) use facade::Engine;
pub(crate) use ids::{GroupId, JobId, LimitId, RouteId, TenantId};
pub(crate) use limits::ExternalLoad;
#[cfg(feature = "redis-1")]
pub(crate) use limits::Need;
pub(crate) use notice::{Cause, Notice, Observation, Report};
pub(crate) use queue::KnownTenants;
pub(crate) use routes::{Address, CellBudget, Counted, Parameters, Source};
pub(crate) use spec::Terms;
#[cfg(feature = "redis-1")]
pub(crate) use stated::Allotment;
pub(crate) use stated::Settings;
pub(crate) use traffic::Resolved;
