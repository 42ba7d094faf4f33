//! gRPC over HTTP/2, as its protocol document gives it.

mod request;
mod status;

pub(crate) use request::{TIMEOUT, is_grpc, is_health_check, is_method, is_web, set_timeout, timeout};
#[cfg(feature = "retry")]
pub(crate) use status::PUSHBACK;
pub(crate) use status::{STATUS, forbid_retry, judge, refuse, report_load};
