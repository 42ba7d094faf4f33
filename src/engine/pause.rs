//! Honouring a server's `Retry-After` or gRPC pushback.

use crate::time::Nanos;

/// Until the hint runs out, no more calls run than the server was still serving when it gave it.
/// So a busy server stays busy, and one that refuses everything gets a full pause.
#[derive(Debug, Default)]
pub(super) struct Pause {
    until: Nanos,
    serving: usize,
}

impl Pause {
    pub(super) fn begin(&mut self, now: Nanos, length: Nanos, serving: usize) {
        self.serving = if now < self.until { self.serving.min(serving) } else { serving };
        self.until = self.until.max(now.saturating_add(length));
    }

    /// When the pause ends, if it holds back the next call.
    #[inline]
    pub(super) fn blocks(&self, now: Nanos, running: usize) -> Option<Nanos> {
        (now < self.until && running >= self.serving).then_some(self.until)
    }
}
