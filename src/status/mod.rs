//! A page that says whether anything is wrong, since when, and what happened earlier.

mod fleet;
mod incidents;
mod page;
mod plot;
mod routes;
mod samples;
mod service;
mod state;
mod stated;
mod window;

pub use service::StatusPage;
#[cfg(feature = "redis-1")]
pub(crate) use state::State;
