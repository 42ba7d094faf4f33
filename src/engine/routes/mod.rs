//! Routes: the kinds of call, how requests lead to them, and what is known about each.

mod books;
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
mod table;
mod words;

pub(super) use books::Counts;
pub(super) use cursors::{CacheSettings, Cursors};
pub(super) use latencies::{Answer, Ended, Latencies};
pub(crate) use naming::{Address, Parameters, Source};
pub(crate) use route::{Counted, Leeway};
pub(super) use route::{Route, SURGE};
pub(super) use table::MOST_ROUTES;
pub(super) use table::Routes;
