//! A page that shows what a layer is doing, and why.

mod page;
mod plot;
mod samples;
mod service;

pub use service::StatusPage;
