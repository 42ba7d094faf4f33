//! HTTP, gRPC and plain requests: reading them, judging their answers, and refusing them.

mod answers;
mod bodies;
mod contract;
mod exchange;
mod facts;
pub(crate) mod grpc;
pub(crate) mod headers;
pub(crate) mod hops;
pub(crate) mod http;
mod modes;
mod options;
pub(crate) mod plain;
mod rules;
#[cfg(test)]
mod tests;

pub(crate) use bodies::discard::Discard;
pub use bodies::held::HeldBody;
pub use bodies::upload::BufferedBody;
pub(crate) use bodies::upload::Upload;
pub(crate) use contract::{CloneService, Protocol};
pub(crate) use exchange::{Additions, Departure, Exchange, HeadVerdict};
pub(crate) use facts::Facts;
pub use modes::{Auto, HoldStreams, WithBodies, WithErrors, WithHttpErrors};
pub(crate) use modes::{Refusing, Wrapping};
pub(crate) use options::{Options, RefusalBuilder};
pub use plain::PlainRequest;
pub(crate) use rules::{Both, Buffering, Classify, Judge};
pub use rules::{Classifier, OutcomeRule, Unset};
