//! The calls that wait: who goes next.

mod costly;
mod lane;
mod lines;
mod regulars;
mod tenants;

pub(super) use lines::{Queue, Waiter};
