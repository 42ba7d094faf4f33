//! Whether the layer takes new calls at all: not during a drain, nor while a test forces an overload.

use crate::types::{NEVER, Nanos, Reason};

#[derive(Debug)]
pub(crate) struct Intake {
    /// When new calls begin to be refused for a shutdown.
    drains_at: Nanos,
    pub(crate) is_forced: bool,
}

impl Default for Intake {
    fn default() -> Self {
        Self { drains_at: NEVER, is_forced: false }
    }
}

impl Intake {
    /// Makes the layer unready from now on, and has it refuse new calls from `time`.
    pub(crate) fn drain_at(&mut self, time: Nanos) {
        self.drains_at = self.drains_at.min(time).min(NEVER - 1);
    }

    pub(crate) fn drains_at(&self) -> Nanos {
        self.drains_at
    }

    /// Whether no shutdown has begun.
    pub(crate) fn is_ready(&self) -> bool {
        self.drains_at == NEVER
    }

    /// Why every new call is refused, if it is.
    pub(crate) fn refusal(&self, now: Nanos) -> Option<Reason> {
        if now >= self.drains_at { Some(Reason::Draining) } else { self.is_forced.then_some(Reason::Forced) }
    }
}
