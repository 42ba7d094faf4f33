//! When a refused client should come back.

use crate::config::IssConfig;
use crate::engine::ids::RouteId;
use crate::engine::limits::Limits;
use crate::types::{MILLISECOND, Nanos, Reason, Rejection, SECOND};

const SHORTEST: Nanos = 10 * MILLISECOND;
const LONGEST: Nanos = 30 * SECOND;
/// 2^64 over the golden ratio. Its multiples fill a range more evenly than random numbers do.
const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;

/// Spreads the hints, so that refused clients do not all come back at once.
#[derive(Debug)]
pub(crate) struct Hints {
    spread: u64,
}

impl Hints {
    pub(crate) fn new(seed: u64) -> Self {
        Self { spread: seed.wrapping_mul(GOLDEN) }
    }

    /// The rejection of a route's call, which may come back once so many others have been served.
    pub(super) fn behind(
        &mut self,
        calls: usize,
        limits: &Limits<'_>,
        id: RouteId,
        reason: Reason,
    ) -> Rejection {
        let threshold = limits.threshold_of(id).max(1) as u64;
        let served = |mean: Nanos| mean.saturating_add(mean.saturating_mul(calls as u64) / threshold);
        let backlog = limits.mean_of(id).map_or(SECOND, served);
        let paused = limits.routes.get(id).paused_until(limits.now).map_or(0, |until| until - limits.now);
        let rejection = self.rejection(limits.config, reason, backlog.max(paused));
        Rejection { route: Some(limits.routes.name(id).clone()), ..rejection }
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
