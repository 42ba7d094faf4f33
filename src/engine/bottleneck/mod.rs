//! Bottlenecks: sets of routes that share a queue, each with a threshold. One exists only while
//! there is trouble.

mod bypass;
mod holding;
mod membership;
mod meter;
mod reading;
mod search;
mod set;
mod single;
mod survey;
mod threshold;

pub(super) use set::{Bottlenecks, SLACK};
pub(super) use single::Bottleneck;
