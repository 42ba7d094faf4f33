//! Routes: the kinds of call, how requests lead to them, and what is known about each.

mod cap;
mod costs;
mod cursors;
mod cutoff;
mod folding;
mod latencies;
mod naming;
mod pause;
mod pin;
mod rates;
mod refusals;
mod route;
mod segments;
mod stats;
mod streak;
mod table;

pub(super) use cursors::{CacheSettings, Cursors};
pub(super) use latencies::{Answer, Ended, Latencies};
pub(crate) use naming::{Address, Parameters, Source};
pub(crate) use route::{CellBudget, Counted};
pub(super) use route::{Route, SURGE};
pub(super) use stats::{Counts, LimitCut, RouteStats};
pub(super) use table::MOST_ROUTES;
pub(super) use table::Routes;
