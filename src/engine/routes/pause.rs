//! Honouring a server's `Retry-After` or gRPC pushback.

use crate::types::Nanos;

/// Until the hint runs out, no more calls run than the server was still serving when it gave it.
/// So a busy server stays busy, and one that refuses everything gets a full pause.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Pause {
    since: Nanos,
    until: Nanos,
    serving: usize,
}

impl Pause {
    pub(super) fn begin(&mut self, now: Nanos, until: Nanos, serving: usize) {
        let serving = if now < self.until { self.serving.min(serving) } else { serving };
        *self = Self { since: now, until: self.until.max(until), serving };
    }

    /// A call that began after the hint and succeeded shows that it was not meant for this route.
    #[inline]
    pub(super) fn succeeded(&mut self, started: Nanos) {
        if started > self.since {
            self.until = 0;
        }
    }

    #[inline]
    pub(super) fn until(&self, now: Nanos) -> Option<Nanos> {
        (now < self.until).then_some(self.until)
    }

    /// When the pause ends, if it holds back the next call.
    #[inline]
    pub(super) fn blocks(&self, now: Nanos, running: usize) -> Option<Nanos> {
        self.until(now).filter(|_| running >= self.serving)
    }
}
