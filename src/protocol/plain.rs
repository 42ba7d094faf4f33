//! Requests that are not HTTP, and results whose errors are boxed.

use std::error::Error;
use std::io;

use tower::load_shed::error::Overloaded;
use tower::timeout::error::Elapsed;

use super::exchange::Verdict;
use crate::types::Rejection;

/// Marks a request type that is refused with an error which downcasts to [`Rejection`].
///
/// ```
/// struct Query(String);
///
/// impl tower_iss::PlainRequest for Query {}
/// ```
#[diagnostic::on_unimplemented(
    message = "tower-iss does not know how to refuse a `{Self}`",
    note = "write `impl tower_iss::PlainRequest for {Self} {{}}`, or call `.with_errors()` on the layer"
)]
pub trait PlainRequest {}

macro_rules! plain_requests {
    ($($type:ty),*) => { $(impl PlainRequest for $type {})* };
}

plain_requests!(
    u8,
    u16,
    u32,
    u64,
    u128,
    usize,
    i8,
    i16,
    i32,
    i64,
    i128,
    isize,
    (),
    String,
    &str,
    Vec<u8>,
    &[u8]
);

/// How deep an error's sources are searched.
const MAX_SOURCES: usize = 8;

pub(crate) fn judge_error(error: &(dyn Error + 'static)) -> Verdict {
    let mut sources = std::iter::successors(Some(error), |error| (*error).source()).take(MAX_SOURCES);
    let overload = sources.find_map(|error| {
        let pause = error.downcast_ref::<Rejection>().map(|rejection| rejection.retry_after);
        (pause.is_some() || error.is::<Overloaded>() || is_timeout(error) || is_reset(error)).then_some(pause)
    });
    overload.map_or(Verdict::BROKEN, Verdict::overload)
}

fn is_timeout(error: &(dyn Error + 'static)) -> bool {
    #[cfg(feature = "reqwest-0_13")]
    if error.downcast_ref().is_some_and(reqwest::Error::is_timeout) {
        return true;
    }
    error.is::<Elapsed>()
        || error.is::<tokio::time::error::Elapsed>()
        || error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::TimedOut)
        // tonic's `TimeoutExpired`, by its text so that this needs no feature.
        || error.source().is_none() && error.to_string() == "Timeout expired"
}

fn is_reset(error: &(dyn Error + 'static)) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::ConnectionReset)
}

/// A refusal that comes out of a service is that of a call which it made, and so after it has run.
pub(crate) fn forbid_retry(error: &mut (dyn Error + Send + Sync + 'static)) {
    if let Some(rejection) = error.downcast_mut::<Rejection>() {
        rejection.is_final = true;
    }
}
