//! Bottlenecks: sets of routes that share a queue, each with a threshold. One exists only while
//! there is trouble.

mod member;
mod membership;
mod ramp;
mod replay;
mod scatter;
mod set;
mod single;
mod threshold;

pub(super) use set::{Bottlenecks, SLACK, Success};
pub(super) use single::Bottleneck;
pub(super) use threshold::Proof;
