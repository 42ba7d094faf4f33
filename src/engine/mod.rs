//! Every decision: routes, bottlenecks, thresholds and queues.
//!
//! The engine has no clock, lock or waker. Time comes in as an argument, and what the runtime has
//! to pass on collects as notices.

mod admission;
mod bottleneck;
mod call;
mod caps;
mod gates;
mod hash;
mod hint;
mod ids;
mod ledger;
mod limits;
mod notice;
mod patience;
mod queue;
mod record;
mod report;
mod routes;
mod shadow;
mod signals;
#[cfg(test)]
mod tests;
mod traffic;
mod view;
mod wait;

pub(crate) use admission::Engine;
pub(crate) use call::{Arrival, Call, Ending, Grouping, Refusal, Slot, Terms};
pub(crate) use gates::Beside;
pub(crate) use ids::{GroupId, RouteId, TenantId};
pub(crate) use notice::{Cause, Notice};
pub(crate) use report::Report;
pub(crate) use routes::{Address, MOST_ROUTES, Parameters, Source};
pub(crate) use traffic::Resolved;
pub(crate) use view::{JobRoom, View};
