//! What a server's refusals impose on a client's route: a cap, and the pause that `Retry-After` or gRPC asks for.

use super::cap::{Attempt, RefusalCap};
use crate::types::{NEVER, Nanos, SECOND};

/// After a refusal every call takes the lock for this long, since a cap needs each call's level.
const WATCHED_FOR: Nanos = SECOND;

#[derive(Debug, Default)]
pub(crate) struct Pushback {
    pub(crate) cap: RefusalCap,
    pause: Pause,
    watched_until: Nanos,
    is_succeeding: bool,
}

/// Until a hint runs out, no more calls run than the server was still serving when it gave it.
/// So a busy server stays busy, and one that refuses everything gets a full pause.
#[derive(Clone, Copy, Debug, Default)]
struct Pause {
    since: Nanos,
    until: Nanos,
    serving: usize,
}

impl Pushback {
    /// Whether a pause or a cap applies.
    #[inline]
    pub(super) fn applies(&self, now: Nanos) -> bool {
        self.pause_ends(now).is_some() || self.cap.calls().is_some()
    }

    /// Whether a call has been turned down so recently that a cap may yet be found.
    #[inline]
    pub(super) fn is_watching(&self, now: Nanos) -> bool {
        now < self.watched_until
    }

    /// Whether the last call that was answered succeeded.
    pub(super) fn is_succeeding(&self) -> bool {
        self.is_succeeding
    }

    #[inline]
    pub(crate) fn pause_ends(&self, now: Nanos) -> Option<Nanos> {
        (now < self.pause.until).then_some(self.pause.until)
    }

    /// When the pause ends, if it holds back the next call beside so many that run.
    #[inline]
    pub(super) fn blocks_until(&self, now: Nanos, running: usize) -> Option<Nanos> {
        self.pause_ends(now).filter(|_| running >= self.pause.serving)
    }

    /// When time alone may next lift the pause, or move the cap.
    pub(super) fn next_change(&self, now: Nanos) -> Nanos {
        self.cap.next_change().min(self.pause_ends(now).unwrap_or(NEVER))
    }

    pub(super) fn pause(&mut self, now: Nanos, until: Nanos, serving: usize) {
        let serving = if now < self.pause.until { self.pause.serving.min(serving) } else { serving };
        self.pause = Pause { since: now, until: self.pause.until.max(until), serving };
    }

    #[inline]
    pub(super) fn succeeded(&mut self, call: &Attempt) {
        self.is_succeeding = true;
        // A call that began after the hint and succeeded shows that it was not meant for this route.
        if call.started > self.pause.since {
            self.pause.until = 0;
        }
        self.cap.succeeded(call);
    }

    /// Takes in successes that were only counted. They ran beside about `level` others.
    pub(super) fn succeeded_many(&mut self, level: u32, calls: u32) {
        self.is_succeeding = true;
        self.cap.count_successes(level, calls);
    }

    /// Takes in a failure, and tells whether that set or lowered the cap. `usual` is what a success takes.
    pub(super) fn failed(&mut self, call: &Attempt, is_refused: bool, usual: Option<Nanos>) -> bool {
        self.is_succeeding = false;
        if is_refused {
            self.watched_until = call.ended.saturating_add(WATCHED_FOR);
        }
        is_refused && self.cap.refused(call, usual)
    }
}
