//! HTTP requests and responses, gRPC ones among them.

mod refusal;
mod request;
mod response;

pub(crate) use refusal::{dress, problem_details, refusal};
#[cfg(feature = "retry")]
pub(crate) use request::shorten_timeouts;
#[cfg(feature = "reqwest-0_13")]
pub(crate) use request::{Head, content_type, prepare_fields, read_head};
pub(crate) use request::{prepare, read};
pub(crate) use response::{add, judge};
