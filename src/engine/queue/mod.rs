//! The calls that wait: who goes next.

mod costly;
mod job_lines;
mod known_tenants;
mod lane;
mod lines;
mod tenants;

pub(crate) use known_tenants::KnownTenants;
pub(super) use lane::Weights;
pub(super) use lines::{Queue, Waiter};
pub(super) use tenants::FloodPart;
