//! tokio's clock, as the time since the layer was made.

use std::time::Duration;

use tokio::time::Instant;

use crate::types::{NEVER, Nanos, nanos};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    origin: Instant,
}

impl Clock {
    pub(super) fn start() -> Self {
        Self { origin: Instant::now() }
    }

    pub(super) fn origin(self) -> Instant {
        self.origin
    }

    #[inline]
    pub(super) fn now(self) -> Nanos {
        // Wraps after 584 years, which is cheaper than saturating.
        Instant::now().saturating_duration_since(self.origin).as_nanos() as Nanos
    }

    #[inline]
    pub(super) fn time_of(self, instant: Instant) -> Nanos {
        nanos(instant.saturating_duration_since(self.origin))
    }

    pub(crate) fn instant_of(self, time: Nanos) -> Option<Instant> {
        self.origin.checked_add(Duration::from_nanos(time)).filter(|_| time != NEVER)
    }
}
