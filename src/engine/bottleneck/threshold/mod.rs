//! A bottleneck's threshold. `docs/controller.md` lists the rules.
//!
//! Latency alone cannot tell a service that is fuller from one that is slower. So the controller
//! runs an experiment: it changes the calls in flight, and sees whether latency follows or
//! throughput does. Once a queue is shown, it holds latency a little above the baseline.

mod controller;
mod experiment;
mod findings;
mod holding;
mod onset;
mod probe;
mod step;
#[cfg(test)]
mod tests;
mod window;

pub(super) use controller::Controller;
pub(in crate::engine) use findings::{Proof, SURGE};
pub(super) use step::Load;
