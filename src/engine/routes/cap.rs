//! A cap on the calls in flight, for a service that refuses more of them the more it is given.
//!
//! Such a service stays quick, so latency shows nothing.

use super::refusals::{HALF_LIFE, Refusals};
use crate::types::{MILLISECOND, NEVER, Nanos};

const SLOW_START: usize = 8;
/// A higher cap is tried after this many successes or this long. A failed try costs one refusal.
const TRY_AFTER_SUCCESSES: u32 = 256;
const TRY_AFTER: Nanos = 1_500 * MILLISECOND;
/// A try has worked if it lasts twice as long as a refusal takes, and at least this long.
const SHORTEST_TRY: Nanos = 10 * MILLISECOND;
/// Successes under the cap which, with a failed try after them, prove it. As many far above refute it.
const CLEAN: u32 = 8;
/// A cap that has moved by this factor, up without a refusal or down without relief, is dropped.
const FUTILE: usize = 4;

#[derive(Debug, Default)]
pub(crate) struct RefusalCap {
    refusals: Refusals,
    limit: Option<CapState>,
}

#[derive(Debug, Default)]
struct CapState {
    /// The level at which refusals begin, and where it was when the service last bore it.
    base: usize,
    borne: usize,
    /// The calls above `base` that are being tried.
    extra: usize,
    began: Nanos,
    last_success: Nanos,
    next_try: Nanos,
    refusal_time: Nanos,
    /// Successes since a refusal under the cap, since the last try, and far above the cap.
    clean: u32,
    since_try: u32,
    far_above: u32,
    is_proven: bool,
    is_slow_start: bool,
    held_a_call: bool,
}

/// A call that has ended.
#[derive(Clone, Copy, Debug)]
pub(super) struct Attempt {
    pub(super) started: Nanos,
    pub(super) ended: Nanos,
    /// The other calls in flight when it began, and now.
    pub(super) level: u32,
    pub(super) running: usize,
}

impl RefusalCap {
    pub(super) fn start_slowly(&mut self, on: bool) {
        if on {
            let limit =
                CapState { base: SLOW_START, next_try: NEVER, is_slow_start: true, ..CapState::default() };
            self.limit.get_or_insert(limit);
        } else {
            self.limit.take_if(|limit| limit.is_slow_start);
        }
    }

    #[inline]
    pub(crate) fn calls(&self) -> Option<usize> {
        self.limit.as_ref().map(|limit| limit.base + limit.extra)
    }

    /// Whether the service bears the cap, and has refused the latest call above it.
    pub(crate) fn is_proven(&self) -> bool {
        self.limit.as_ref().is_some_and(|limit| limit.is_proven)
    }

    pub(super) fn next_change(&self) -> Nanos {
        self.limit.as_ref().map_or(NEVER, |limit| limit.next_try)
    }

    pub(crate) fn held_a_call(&mut self) {
        if let Some(limit) = &mut self.limit {
            limit.held_a_call = true;
        }
    }

    /// Tries a higher cap when that is due. One that holds nothing back expires instead.
    #[inline]
    pub(super) fn advance(&mut self, now: Nanos, has_waiters: bool) {
        let Some(limit) = self.limit.as_mut().filter(|limit| now >= limit.next_try) else { return };
        let is_needed = std::mem::take(&mut limit.held_a_call) || has_waiters;
        limit.is_proven &= limit.extra == 0;
        limit.extra = (2 * limit.extra).max(1);
        limit.next_try = now.saturating_add(limit.refusal_time.saturating_mul(2).max(SHORTEST_TRY));
        if !is_needed || limit.extra > FUTILE * limit.base {
            self.drop_limit();
        }
    }

    #[inline]
    pub(super) fn admitted(&mut self, level: u32) {
        self.refusals.admitted(level, 1);
    }

    /// Takes in successes that ran beside about `level` others, while there was no cap.
    pub(super) fn count_successes(&mut self, level: u32, calls: u32) {
        self.refusals.admitted(level, calls.min(HALF_LIFE));
        self.refusals.ended(calls.min(HALF_LIFE));
    }

    #[inline]
    pub(super) fn succeeded(&mut self, call: &Attempt) {
        self.refusals.ended(1);
        let Some(limit) = &mut self.limit else { return };
        limit.clean = limit.clean.saturating_add(1);
        limit.since_try = limit.since_try.saturating_add(1);
        limit.last_success = call.ended;
        limit.far_above +=
            u32::from(call.started > limit.began && call.level as usize > 2 * (limit.base + limit.extra));
        if limit.is_slow_start {
            limit.base += 1;
            self.limit.take_if(|limit| limit.base > FUTILE * (call.running + SLOW_START));
        } else if limit.far_above >= CLEAN {
            self.drop_limit();
        } else if limit.since_try >= TRY_AFTER_SUCCESSES && limit.extra == 0 {
            limit.next_try = call.ended;
        }
    }

    /// Counts a refusal, and tells whether that set or lowered the cap. `usual` is what a success takes.
    pub(super) fn refused(&mut self, call: &Attempt, usual: Option<Nanos>) -> bool {
        self.refusals.ended(1);
        let (level, before) = (call.level as usize, self.limit.as_ref().map(|limit| limit.base));
        let silence =
            usual.map_or(NEVER, |usual| usual.saturating_mul(FUTILE as Nanos).saturating_add(TRY_AFTER));
        match &mut self.limit {
            None => {
                self.limit =
                    self.refusals.refused(call.level).map(|level| CapState::new(level as usize, call))
            }
            Some(limit) if limit.is_slow_start => {
                self.limit = Some(CapState::new(level.min(call.running), call))
            }
            // A service that answers nothing is down, not full.
            Some(limit) if call.ended.saturating_sub(limit.last_success) > silence => self.drop_limit(),
            Some(limit) if level >= limit.base => limit.try_failed(call),
            Some(limit) => {
                limit.base = level;
                limit.extra = 0;
                limit.clean = 0;
                limit.is_proven = false;
                if limit.base * FUTILE <= limit.borne {
                    self.drop_limit();
                }
            }
        }
        self.limit.as_ref().is_some_and(|limit| before.is_none_or(|before| limit.base < before))
    }

    fn drop_limit(&mut self) {
        self.limit = None;
        self.refusals.forget();
    }
}

impl CapState {
    fn new(level: usize, call: &Attempt) -> Self {
        let mut this = Self {
            base: level.max(1),
            borne: level,
            began: call.ended,
            last_success: call.ended,
            ..Self::default()
        };
        this.try_failed(call);
        this
    }

    fn try_failed(&mut self, call: &Attempt) {
        if self.extra > 0 {
            self.is_proven = self.clean >= CLEAN;
            self.base = (call.level as usize).min(self.base + self.extra);
            self.borne = if self.is_proven { self.base } else { self.borne };
        }
        self.extra = 0;
        self.since_try = 0;
        self.refusal_time = call.ended - call.started;
        self.next_try = call.ended.saturating_add(TRY_AFTER);
    }
}
