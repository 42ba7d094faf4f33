//! Replicas that act as one, through Valkey or Redis. No call ever waits for the store.

mod demand;
mod priors;
mod report;
mod roster;
mod shares;
mod store;
mod task;

pub use task::Fleet;
