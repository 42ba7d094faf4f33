//! Routes: the kinds of call, how requests lead to them, and what is known about each.

mod allowance;
mod calibration;
mod cap;
mod costs;
mod counted;
mod cursors;
mod cutoff;
mod directory;
mod folding;
mod latencies;
mod naming;
mod placement;
mod priors;
mod profile;
mod pushback;
mod rates;
mod refusals;
mod route;
mod segments;
mod stats;
mod streak;
mod table;
mod timeout_pin;

pub(crate) use counted::{CellBudget, Counted};
pub(super) use cursors::{CacheSettings, Cursors};
pub(super) use directory::Directory;
pub(super) use latencies::{Answer, Ended, Latencies};
pub(crate) use naming::{Address, Parameters, Source};
pub(super) use profile::Profile;
pub(super) use rates::SURGE;
pub(super) use route::{Release, Route};
pub(super) use stats::{Counts, LimitCut, RouteStats};
pub(super) use table::{MOST_ROUTES, Routes};
