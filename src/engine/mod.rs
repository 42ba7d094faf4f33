//! Every decision: routes, bottlenecks, thresholds and queues.
//!
//! The engine has no clock, lock or waker. Time comes in as an argument, and what the runtime has
//! to pass on collects as notices.

mod admission;
mod bottleneck;
mod call;
mod gates;
mod hash;
mod ids;
#[cfg(test)]
mod limit_tests;
mod notice;
mod party;
mod patience;
mod queue;
mod record;
mod routes;
mod stated;
#[cfg(test)]
mod tests;
mod traffic;

pub(crate) use admission::{Engine, JobRoom, Parent};
pub(crate) use call::{Arrival, Call, Ending, Grouping, Refusal, Slot};
pub(crate) use gates::Beside;
pub(crate) use ids::{GroupId, LimitId, RouteId, TenantId};
pub(crate) use notice::{Cause, Notice, Report};
pub(crate) use party::{Party, Terms};
pub(crate) use routes::{Address, Counted, Leeway, Parameters, Source};
pub(crate) use traffic::Resolved;
