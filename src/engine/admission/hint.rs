//! When a refused client should come back.

use crate::config::IssConfig;
use crate::types::{MILLISECOND, Nanos, Reason, Rejection, SECOND};

const SHORTEST: Nanos = 10 * MILLISECOND;
const LONGEST: Nanos = 30 * SECOND;
/// 2^64 over the golden ratio. Its multiples fill a range more evenly than random numbers do.
const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;

#[derive(Debug)]
pub(crate) struct Hints {
    spread: u64,
    /// Refusals in the current second, and in the one before.
    refused: [u64; 2],
    second: u64,
}

impl Hints {
    pub(crate) fn new(seed: u64) -> Self {
        Self { spread: seed.wrapping_mul(GOLDEN), refused: [0; 2], second: 0 }
    }

    /// The time to serve the waiters and a second's refusals, since those will be back too.
    #[inline]
    pub(crate) fn backlog(
        &mut self,
        now: Nanos,
        mean: Option<Nanos>,
        waiting: usize,
        threshold: usize,
    ) -> Nanos {
        let second = now / SECOND;
        if second != self.second {
            self.refused = [0, if second == self.second + 1 { self.refused[0] } else { 0 }];
            self.second = second;
        }
        self.refused[0] += 1;
        let calls = waiting as u64 + self.refused[0].max(self.refused[1]);
        mean.map_or(SECOND, |mean| mean.saturating_add(mean.saturating_mul(calls) / threshold.max(1) as u64))
    }

    /// A rejection whose hint is one to two times `base`, and 0 to 2 more seconds for HTTP.
    #[inline]
    pub(crate) fn rejection(&mut self, config: &IssConfig, reason: Reason, base: Nanos) -> Rejection {
        self.spread = self.spread.wrapping_add(GOLDEN);
        let base = base.clamp(SHORTEST, LONGEST);
        let fraction = self.spread >> 48;
        Rejection {
            reason,
            route: None,
            is_final: false,
            retry_after: base + ((base * fraction) >> 16),
            spread_secs: ((3 * fraction) >> 16) as u8,
            http_status: config.http_status,
            grpc_code: config.grpc_code as u8,
        }
    }
}
