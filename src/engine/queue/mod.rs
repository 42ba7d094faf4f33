//! The calls that wait: who goes next.

mod lane;
mod lines;
mod regulars;
mod tenants;

pub(super) use lane::Eligible;
pub(super) use lines::{Line, Queue, Waiter};
