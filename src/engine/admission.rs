//! Who gets in: new calls, waiters and jobs.

use super::queue::{Share, Waiter};
use super::{Arrival, Call, Engine, JobId, Notice, Place, Slot};
use crate::class::Priority;
use crate::outcome::Outcome;
use crate::rejection::{Reason, Rejection};
use crate::time::{MILLISECOND, NEVER, Nanos, SECOND};

/// The most waiters and jobs that one dispatch answers, which bounds the time under the lock.
const DISPATCH_STEPS: usize = 32;
/// Each arrival clears this many expired waiters, since timers tick only once a millisecond.
const SWEEP_STEPS: usize = 4;

/// How the next call can get in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Entry {
    Ordinary,
    Trial,
}

impl Engine {
    #[inline(always)]
    pub(crate) fn arrive(&mut self, call: &Call<'_>) -> Arrival {
        if self.draining {
            return Arrival::Refused(self.refuse(Reason::Draining));
        }
        self.arrivals += 1;
        if self.queue.len() + self.jobs.waiting() > 0 {
            self.dispatch();
        } else {
            self.calls.write_off(self.now, !self.has_slot());
        }
        let entry = self.entry();
        if self.config.shadow {
            self.shadow(call, entry.err());
            return Arrival::Admitted(self.admit_at_once(call, Entry::Ordinary));
        }
        match entry {
            Ok(entry) if self.queue.len() == 0 => {
                if self.latest_start(call) <= self.now && self.queue.is_shedding(self.now, &self.pace()) {
                    return Arrival::Refused(self.refuse(Reason::Deadline));
                }
                Arrival::Admitted(self.admit_at_once(call, entry))
            }
            _ => match self.defer(call, entry.err().unwrap_or(Reason::QueueFull)) {
                Ok(place) => Arrival::Queued(place),
                Err(reason) => Arrival::Refused(self.refuse(reason)),
            },
        }
    }

    /// Gives free slots to waiters and jobs. Returns `true` if it stopped with more to do.
    #[inline]
    pub(crate) fn dispatch(&mut self) -> bool {
        self.calls.write_off(self.now, !self.has_slot());
        self.queue.len() + self.jobs.waiting() > 0 && (0..DISPATCH_STEPS).all(|_| self.dispatch_one())
    }

    /// Refuses the waiter if its time is up. Otherwise returns when it should ask again.
    pub(crate) fn review(&mut self, place: Place) -> Nanos {
        let expires = self.queue.expiry(self.now, place, &self.pace()).unwrap_or(NEVER);
        if expires <= self.now {
            self.expire(place);
        }
        // Each waiter watches for the next trial, but the more there are, the less often.
        let soonest = self.now.saturating_add(self.queue.len() as Nanos * MILLISECOND / 20);
        expires.min(self.next_change().max(soonest))
    }

    /// Removes a waiter whose caller has left.
    pub(crate) fn abandon(&mut self, place: Place) {
        let Some((priority, waiter)) = self.queue.remove(place) else { return };
        self.tally.ended[Outcome::Cancelled as usize] += 1;
        let pace = self.pace();
        // A caller that leaves after a long wait has timed out.
        if pace.latency.is_some_and(|latency| (self.now - waiter.arrived) / 3 > latency) {
            self.queue.lost(self.now, priority, &pace);
        }
    }

    pub(crate) fn submit(&mut self, priority: Priority) -> Result<JobId, Rejection> {
        if self.draining {
            return Err(self.rejection(Reason::Draining));
        }
        let capacity = self.config.job_queue_capacity.unwrap_or(self.config.queue_capacity);
        let starts_now = self.jobs.waiting() == 0 && self.job_goes_next(priority);
        if self.jobs.waiting() >= capacity && !starts_now {
            return Err(self.job_rejection());
        }
        Ok(self.jobs.push(priority))
    }

    pub(crate) fn job_rejection(&mut self) -> Rejection {
        let first_leaves = self.jobs.estimate(self.now, 1).unwrap_or(SECOND);
        self.rejection_after(Reason::QueueFull, first_leaves)
    }

    /// Whether a new call would have to wait.
    #[cfg(feature = "respond-async")]
    pub(crate) fn would_defer(&self) -> bool {
        !self.config.shadow && !self.draining && (self.queue.len() > 0 || self.entry().is_err())
    }

    /// Makes a refusal, and counts it.
    #[inline]
    pub(super) fn refuse(&mut self, reason: Reason) -> Rejection {
        self.tally.rejected[reason as usize] += 1;
        self.rejection(reason)
    }

    #[inline]
    pub(crate) fn rejection(&mut self, reason: Reason) -> Rejection {
        let mean = self.service_time.estimate();
        let backlog = self.hints.backlog(self.now, mean, self.queue.len(), self.threshold.get());
        let paused = self.pause.blocks(self.now, self.slots_taken()).map_or(0, |until| until - self.now);
        self.rejection_after(reason, backlog.max(paused))
    }

    #[inline]
    fn rejection_after(&mut self, reason: Reason, base: Nanos) -> Rejection {
        let (retry_after, spread_secs) = self.hints.spread(base);
        let (http_status, grpc_code) = (self.config.http_status, self.config.grpc_code as u8);
        Rejection { reason, retry_after, spread_secs, http_status, grpc_code }
    }

    /// How the next call can get in, or what stands in its way.
    #[inline(always)]
    fn entry(&self) -> Result<Entry, Reason> {
        if self.running() >= self.config.ceiling {
            Err(Reason::Ceiling)
        } else if self.log_presses() {
            Err(Reason::Backpressure)
        } else if self.pause.blocks(self.now, self.slots_taken()).is_some() {
            Err(Reason::Pushback)
        } else if self.calls_press() {
            let may_pass = self.has_slot() || !self.threshold.is_fixed();
            if may_pass && self.calls.trial_is_due(self.now) {
                Ok(Entry::Trial)
            } else {
                Err(Reason::Backpressure)
            }
        } else if self.has_slot() {
            Ok(Entry::Ordinary)
        } else {
            Err(Reason::QueueFull)
        }
    }

    #[inline]
    fn latest_start(&self, call: &Call<'_>) -> Nanos {
        call.deadline.map_or(NEVER, |deadline| {
            deadline.saturating_sub(call.expected.or_else(|| self.service_time.estimate()).unwrap_or(0))
        })
    }

    #[inline(always)]
    pub(super) fn admit_at_once(&mut self, call: &Call<'_>, entry: Entry) -> Slot {
        self.queue.bypassed(call.priority, call.tenant);
        let expires = self.now.saturating_add(self.max_wait()).min(call.deadline.unwrap_or(NEVER));
        self.admit(entry, self.now, expires, None)
    }

    #[inline]
    fn admit(&mut self, entry: Entry, arrived: Nanos, expires: Nanos, share: Option<Share>) -> Slot {
        self.sequence += 1;
        let (now, sequence, shadow) = (self.now, self.sequence, self.config.shadow);
        self.threshold.admitted(now, sequence, self.calls.cursors());
        Slot {
            sequence,
            arrived,
            started: now,
            expires: if shadow { NEVER } else { expires },
            shadow,
            bucket: self.calls.admit(now, entry == Entry::Trial),
            share,
            recorded: self.log.as_mut().is_some_and(|log| log.admitted(now, sequence)),
        }
    }

    /// Finds a place for a call that `obstacle` keeps out.
    #[inline]
    fn defer(&mut self, call: &Call<'_>, obstacle: Reason) -> Result<Place, Reason> {
        self.turned_away |= obstacle == Reason::QueueFull;
        if obstacle == Reason::Ceiling || self.max_wait() == 0 {
            return Err(obstacle);
        }
        self.enqueue(call, obstacle)
    }

    fn enqueue(&mut self, call: &Call<'_>, obstacle: Reason) -> Result<Place, Reason> {
        let latest_start = self.latest_start(call);
        if latest_start <= self.now {
            return Err(Reason::Deadline);
        }
        let pace = self.pace();
        if self.pause.blocks(self.now, 0).is_some_and(|until| until - self.now > pace.max_wait) {
            return Err(obstacle);
        }
        self.queue.arrived(self.now, call.priority);
        for _ in 0..SWEEP_STEPS {
            let oldest = self.queue.oldest_of(call.priority, call.tenant);
            let Some(place) = oldest.filter(|place| self.has_expired(*place)) else { break };
            self.expire(place);
        }
        if self.queue.is_wasteful(self.now, call, &pace) {
            self.queue.lost(self.now, call.priority, &pace);
            return Err(obstacle);
        }
        if self.queue.len() >= self.config.queue_capacity {
            let victim = self.queue.victim(call.priority, call.tenant, &pace);
            let Some((priority, waiter)) = victim.and_then(|place| self.queue.remove(place)) else {
                self.queue.lost(self.now, call.priority, &pace);
                return Err(obstacle);
            };
            self.turn_away(priority, &waiter, obstacle);
        }
        Ok(self.queue.push(self.now, call, latest_start, &pace))
    }

    fn dispatch_one(&mut self) -> bool {
        if self.jobs.top_priority().is_some_and(|priority| self.job_goes_next(priority)) {
            return self
                .jobs
                .start_next(self.now)
                .map(|job| self.notices.push(Notice::JobStarted(job)))
                .is_some();
        }
        let Ok(entry) = (if self.config.shadow { Ok(Entry::Ordinary) } else { self.entry() }) else {
            return false;
        };
        let Some(place) = self.queue.next(self.now, &self.pace()) else { return false };
        if self.has_expired(place) && !self.config.shadow {
            self.expire(place);
        } else if let Some((waiter, share)) = self.queue.serve(place, self.service_time.estimate()) {
            let slot = self.admit(entry, waiter.arrived, waiter.expires, Some(share));
            self.notices.push(Notice::Decided(waiter.key, Ok(slot)));
        }
        true
    }

    /// Jobs leave one slot to direct calls, and against waiters of their own priority take half.
    fn job_goes_next(&self, priority: Priority) -> bool {
        let (running, threshold) = (self.jobs.running(), self.threshold.get());
        let share = match self.queue.top_priority().map(|waiting| priority.cmp(&waiting)) {
            None | Some(std::cmp::Ordering::Greater) => threshold.saturating_sub(1).max(1),
            Some(std::cmp::Ordering::Equal) => threshold / 2,
            Some(std::cmp::Ordering::Less) => 0,
        };
        let has_room =
            running < share && self.slots_taken() < threshold && self.running() < self.config.ceiling;
        running < self.config.max_workers && (has_room || self.config.shadow)
    }

    fn has_expired(&self, place: Place) -> bool {
        self.queue.expiry(self.now, place, &self.pace()).is_some_and(|expires| expires <= self.now)
    }

    fn expire(&mut self, place: Place) {
        let Some((priority, waiter)) = self.queue.remove(place) else { return };
        let reason = match self.entry() {
            _ if waiter.latest_start <= self.now => Reason::Deadline,
            Ok(_) | Err(Reason::QueueFull) => Reason::WaitedTooLong,
            Err(obstacle) => obstacle,
        };
        self.turn_away(priority, &waiter, reason);
    }

    fn turn_away(&mut self, priority: Priority, waiter: &Waiter, reason: Reason) {
        let pace = self.pace();
        // One client's tight deadline is no sign that the others wait in vain.
        if reason != Reason::Deadline
            || pace.latency.is_some_and(|latency| (self.now - waiter.arrived) / 3 > latency)
        {
            self.queue.lost(self.now, priority, &pace);
        }
        let rejection = self.refuse(reason);
        self.notices.push(Notice::Decided(waiter.key, Err(rejection)));
    }

    /// Counts the call if it would have been refused: calls beyond the threshold stand for a queue.
    fn shadow(&mut self, call: &Call<'_>, obstacle: Option<Reason>) {
        let Some(obstacle) = obstacle else {
            self.shadow_full_since = None;
            return;
        };
        self.turned_away = true;
        let full_for = self.now - *self.shadow_full_since.get_or_insert(self.now);
        let would_wait = self.slots_taken().saturating_sub(self.threshold.get());
        let reason = if obstacle == Reason::Ceiling
            || self.max_wait() == 0
            || would_wait >= self.config.queue_capacity
        {
            obstacle
        } else if self.latest_start(call) <= self.now {
            Reason::Deadline
        } else if full_for < self.max_wait() {
            return;
        } else if obstacle == Reason::QueueFull {
            Reason::WaitedTooLong
        } else {
            obstacle
        };
        self.shadow_rejected += 1;
        self.notices.push(Notice::WouldRefuse(reason));
    }
}
