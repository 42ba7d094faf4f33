//! The bounds on what is buffered and stored.

use std::time::Duration;

const MIB: usize = 1 << 20;

#[derive(Clone, Debug)]
pub(super) struct Limits {
    /// How tickets' paths begin, with a slash at the end.
    pub(super) prefix: String,
    pub(super) request_bytes: usize,
    pub(super) response_bytes: usize,
    pub(super) stored_bytes: usize,
    pub(super) tickets: usize,
    pub(super) lifetime: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            prefix: "/_iss/jobs/".into(),
            request_bytes: 2 * MIB,
            response_bytes: 16 * MIB,
            stored_bytes: 256 * MIB,
            tickets: 10_000,
            lifetime: Duration::from_secs(600),
        }
    }
}
