//! The one kind of limit, and what becomes of a call that finds it full.

use crate::engine::bottleneck::Bottleneck;
use crate::engine::ids::LimitId;
use crate::engine::spec::Claim;
use crate::types::{Nanos, Reason};

/// A bound on the calls in flight, as it stands at one moment. Limits differ only in where these come from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limit<'a> {
    pub(crate) id: LimitId,
    pub(crate) size: usize,
    /// The slots that are taken.
    pub(crate) running: usize,
    /// Whether a costly call takes several slots.
    pub(crate) counts_cost: bool,
    /// Whether the limit can gain room while none of its calls ends. If not, its line sleeps until one does.
    pub(crate) is_polled: bool,
    /// Whether a full limit says something of the service, and not only of one entry, tenant or parent.
    pub(crate) shows_load: bool,
    /// Whether one call may pass it now, to see whether a service under pressure is back.
    pub(crate) trial_is_due: bool,
    pub(crate) basis: Basis,
    pub(crate) reason: Reason,
    /// Whether the limit's patience has run out, and whether it is refusing calls for that just now.
    pub(crate) sheds: bool,
    pub(crate) refuses: bool,
    /// Whether the callers of its oldest waiters are leaving, though nothing is shed.
    pub(crate) is_stale: bool,
    /// Whether a call with a stated `max_wait` may spend all of that here.
    pub(crate) grants_stated_wait: bool,
    /// The most waiters of one route, if that is less than the whole queue.
    pub(crate) most_waiters: Option<usize>,
    /// The limit has no room before this time.
    pub(crate) opens_at: Nanos,
    /// The routes that share it, of which only the flood pays.
    pub(crate) shared_by: Option<&'a Bottleneck>,
}

/// How well a limit is known to be real.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Basis {
    /// No queue has been shown yet.
    Suspected,
    /// Timing has shown a queue.
    Shown,
    /// The service has stopped answering, or refuses further calls itself.
    Proven,
    /// The settings give it.
    Stated,
}

/// What becomes of a call that is held back and finds no slot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum WaitPolicy {
    /// No queue has been shown, so it soon goes in.
    Doubt,
    /// The call is no part of the flood, and goes in sooner than one in doubt.
    Spared,
    /// The call waits its turn, and goes in at the end of its full wait.
    Queue,
    /// A stated limit, pressure or a pause keeps it out, and it is refused at the end of its full wait.
    Barred(Reason),
    /// Patience has run out, and it is refused promptly.
    Shed(Reason),
}

impl WaitPolicy {
    pub(crate) fn may_be_refused(self) -> bool {
        matches!(self, Self::Barred(_) | Self::Shed(_))
    }
}

impl Limit<'_> {
    /// A stated limit with room for any number.
    #[inline]
    pub(super) fn open(id: LimitId) -> Self {
        Self {
            id,
            size: usize::MAX,
            running: 0,
            counts_cost: false,
            is_polled: true,
            shows_load: true,
            trial_is_due: false,
            basis: Basis::Stated,
            reason: Reason::QueueFull,
            sheds: false,
            refuses: false,
            is_stale: false,
            grants_stated_wait: true,
            most_waiters: None,
            opens_at: 0,
            shared_by: None,
        }
    }

    #[inline]
    pub(crate) fn free(&self) -> usize {
        self.size.saturating_sub(self.running)
    }

    /// Whether so many more calls run than fit that any further one would only add to their backlog.
    pub(super) fn is_overrun(&self) -> bool {
        const BY_CHANCE: usize = 8;
        self.running.saturating_sub(BY_CHANCE) / 2 > self.size
    }

    /// The free slots that a call needs. One that costs more than there are runs alone.
    #[inline]
    pub(in crate::engine) fn needed(&self, claim: Claim) -> usize {
        let slots = if self.counts_cost { claim.slots.min(self.size).max(1) } else { 1 };
        slots.saturating_sub(claim.borrowed)
    }

    #[inline]
    pub(in crate::engine) fn lets_in(&self, claim: Claim) -> bool {
        self.needed(claim) <= self.free() || self.trial_is_due
    }
}
