//! The calls that wait: who goes next, and how long each may wait.

mod backlog;
mod lane;
mod lines;
mod regulars;
mod tenants;

pub(super) use backlog::Pace;
pub(super) use lane::{Order, Shedding};
pub(super) use lines::{Line, Queue, Waiter};
