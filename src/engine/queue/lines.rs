//! Every waiter, in the line of a limit that keeps it out.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use super::costly::Costly;
use super::job_lines::JobLines;
use super::known_tenants::KnownTenants;
use super::lane::{Lane, Weights};
use super::tenants::{FloodPart, FlowId, Position};
use crate::engine::call::{Call, Charge};
use crate::engine::ids::LimitId;
use crate::engine::spec::CallSpec;
use crate::types::{NEVER, Nanos};

/// Empty lines remember their losses. Beyond this many they are all forgotten.
const MOST_EMPTY: usize = 8_192;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Waiter {
    pub(crate) call: Call,
    pub(crate) spec: CallSpec,
    pub(crate) line: LimitId,
    /// The waiter's place in the order of arrival, which it keeps in any line.
    pub(crate) number: u64,
    /// The waiter's route has had no success yet.
    pub(crate) is_newcomer: bool,
    pub(crate) arrived: Nanos,
    /// The last moment at which the call can start and still meet its deadline.
    pub(crate) latest_start: Nanos,
    /// The end of its full wait.
    pub(crate) expires: Nanos,
}

impl Waiter {
    fn position(&self) -> Position {
        (self.call.route, self.number)
    }

    fn by_cost(&self) -> (usize, u64, usize) {
        (self.call.terms.slots(), self.number, self.call.key)
    }
}

#[derive(Clone, Copy, Debug)]
struct Seat {
    waiter: Waiter,
    /// The waiter's flow in its lane. `None` while it has stepped aside.
    flow: Option<FlowId>,
    review_at: Nanos,
}

#[derive(Debug, Default)]
struct Line {
    by_rank: BTreeMap<usize, Lane>,
    costly: Costly,
    len: usize,
}

impl Line {
    fn occupied(&self) -> impl DoubleEndedIterator<Item = (usize, &Lane)> {
        self.by_rank.iter().filter(|(_, lane)| lane.len() > 0).map(|(rank, lane)| (*rank, lane))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    /// Each waiter's seat, by the runtime's keys, which are dense.
    seats: Vec<Option<Seat>>,
    lines: BTreeMap<LimitId, Line>,
    /// The lines that have waiters, by length, and those of them whose limits may have room.
    lengths: BTreeSet<(usize, LimitId)>,
    awake: BTreeSet<LimitId>,
    reviews: BTreeSet<(Nanos, usize)>,
    pub(crate) known_tenants: Arc<KnownTenants>,
    pub(crate) jobs: JobLines,
}

impl Queue {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.reviews.len()
    }

    pub(crate) fn len_of(&self, line: LimitId) -> usize {
        self.lines.get(&line).map_or(0, |line| line.len)
    }

    /// Whether a line has waiters that a new call must not pass.
    #[inline]
    pub(crate) fn is_occupied(&self, line: LimitId) -> bool {
        self.len() > 0 && self.lines.get(&line).is_some_and(|line| line.len > line.costly.len())
    }

    pub(crate) fn top_rank(&self, line: LimitId) -> Option<usize> {
        Some(self.lines.get(&line)?.occupied().next_back()?.0)
    }

    pub(crate) fn get(&self, key: usize) -> Option<Waiter> {
        self.seat(key).map(|seat| seat.waiter)
    }

    /// The lines with waiters that may have room, in their limits' order.
    pub(crate) fn awake(&self) -> impl Iterator<Item = LimitId> {
        self.awake.iter().copied()
    }

    /// The first line after this one that has waiters and may have room.
    pub(crate) fn awake_after(&self, line: Option<LimitId>) -> Option<LimitId> {
        self.awake.range((line.map_or(Unbounded, Excluded), Unbounded)).next().copied()
    }

    /// Leaves a full limit's line alone until `wake` is called for it.
    pub(crate) fn rest(&mut self, line: LimitId) {
        self.awake.remove(&line);
    }

    /// Notes that a limit may have gained room.
    #[inline]
    pub(crate) fn wake(&mut self, line: LimitId) {
        if self.is_occupied(line) {
            self.awake.insert(line);
        }
        self.jobs.wake(line);
    }

    /// Notes that the limits of a call which has ended may have gained room.
    #[inline]
    pub(crate) fn wake_lines_of(&mut self, spec: &CallSpec) {
        if self.len() > 0 || self.jobs.has_waiters() {
            for claim in spec.claims(None) {
                self.wake(claim.limit);
            }
        }
    }

    pub(crate) fn wake_all(&mut self) {
        self.awake.extend(self.lengths.iter().map(|(_, line)| *line));
        self.jobs.wake_all();
    }

    /// A call's part in a flood. `usual` is what it costs, if that can be told, and losses fade over the span `lately`.
    pub(crate) fn part(&self, now: Nanos, waiter: &Waiter, usual: Option<Nanos>, lately: Nanos) -> FloodPart {
        let lane = self.lane(waiter.line, waiter.call.rank());
        lane.map_or(FloodPart::Beside, |lane| lane.part(now, &waiter.call, usual, lately))
    }

    pub(crate) fn waiting_like(&self, line: LimitId, call: &Call) -> usize {
        self.lane(line, call.rank()).map_or(0, |lane| lane.waiting_like(call))
    }

    pub(crate) fn oldest_like(&self, line: LimitId, call: &Call) -> Option<usize> {
        self.lane(line, call.rank())?.oldest_of(call.tenant, call.route)
    }

    pub(crate) fn is_due(&self, now: Nanos, key: usize) -> bool {
        self.seat(key).is_some_and(|seat| seat.review_at <= now)
    }

    /// The waiter that is to be looked at first, and when.
    #[inline]
    pub(crate) fn first_review(&self) -> Option<(Nanos, usize)> {
        self.reviews.first().copied()
    }

    /// The waiter whose turn it is.
    pub(crate) fn next(&mut self, line: LimitId, newest: bool) -> Option<Waiter> {
        let line = self.lines.get_mut(&line)?;
        let (rank, lane) = line.by_rank.iter_mut().rfind(|(_, lane)| lane.len() > 0)?;
        let waiter = |key: usize| Some(self.seats.get(key)?.as_ref()?.waiter);
        let holder = line.costly.holder().and_then(waiter).filter(|holder| holder.call.rank() >= *rank);
        holder.or_else(|| waiter(lane.next(newest)?))
    }

    /// Lets a costly waiter hold its line while slots come free. Returns `false` if it has stepped aside.
    pub(crate) fn hold(&mut self, now: Nanos, waiter: &Waiter, free: usize, span: Nanos) -> bool {
        let (Some(line), Some(Some(seat))) =
            (self.lines.get_mut(&waiter.line), self.seats.get_mut(waiter.call.key))
        else {
            return true;
        };
        if line.costly.hold(now, waiter.call.key, waiter.call.terms.slots(), free, span) {
            return true;
        }
        if let Some(flow) = seat.flow.take() {
            line.by_rank.entry(waiter.call.rank()).or_default().remove(flow, waiter.position());
            line.costly.step_aside(waiter.by_cost());
            self.jobs.wake(waiter.line);
        }
        false
    }

    /// Brings back a waiter that has stepped aside, if one is due. `fits` tells whether so many slots are free.
    pub(crate) fn recall(
        &mut self,
        now: Nanos,
        line: LimitId,
        span: Nanos,
        fits: impl Fn(usize) -> bool,
    ) -> bool {
        let key = self.lines.get_mut(&line).and_then(|line| line.costly.recall(now, span, fits));
        let Some(seat) = key.and_then(|key| self.seat(key)).copied() else { return false };
        self.sit(seat);
        true
    }

    /// Whether a line has failed to gather this many slots. Calls that need them bear the wait, and are no backlog.
    pub(crate) fn is_out_of_reach(&self, line: LimitId, slots: usize) -> bool {
        slots > 1 && self.lines.get(&line).is_some_and(|line| line.costly.is_out_of_reach(slots))
    }

    pub(crate) fn holds_its_line(&self, waiter: &Waiter) -> bool {
        self.lines.get(&waiter.line).is_some_and(|line| line.costly.holder() == Some(waiter.call.key))
    }

    /// When a costly waiter next takes or gives up its line.
    pub(crate) fn next_change(&self, line: LimitId) -> Nanos {
        self.lines.get(&line).map_or(NEVER, |line| line.costly.next_change())
    }

    /// The waiter that gives up its place in a full queue to this call, if there is one.
    pub(crate) fn victim(
        &self,
        line: LimitId,
        call: &Call,
        sheds: impl Fn(LimitId) -> bool,
    ) -> Option<usize> {
        let &(len, longest) = self.lengths.last()?;
        if len > self.len_of(line) + 1 {
            return self.lines.get(&longest)?.occupied().next()?.1.victim(None, sheds(longest));
        }
        let (rank, lowest) =
            self.lines.get(&line)?.occupied().next().filter(|(rank, _)| *rank <= call.rank())?;
        lowest.victim((rank == call.rank()).then_some(call), sheds(line))
    }

    pub(crate) fn lost(&mut self, now: Nanos, waiter: &Waiter, usual: Nanos, lately: Nanos) {
        self.lane_mut(waiter).lost(now, &waiter.call, usual, lately);
    }

    pub(crate) fn push(&mut self, waiter: Waiter, review_at: Nanos) {
        self.seats.resize(self.seats.len().max(waiter.call.key + 1), None);
        self.sit(Seat { waiter, flow: None, review_at });
        self.reviews.insert((review_at, waiter.call.key));
        self.grow(waiter.line, 1);
        self.awake.insert(waiter.line);
    }

    pub(crate) fn review_at(&mut self, key: usize, time: Nanos) {
        if let Some(Some(seat)) =
            self.seats.get_mut(key).filter(|seat| seat.is_some_and(|seat| seat.review_at != time))
        {
            self.reviews.remove(&(std::mem::replace(&mut seat.review_at, time), key));
            self.reviews.insert((time, key));
        }
    }

    pub(crate) fn remove(&mut self, key: usize) -> Option<Waiter> {
        let Seat { waiter, flow, .. } = self.unseat(key)?;
        if let Some(flow) = flow {
            self.lane_mut(&waiter).remove(flow, waiter.position());
        }
        Some(waiter)
    }

    /// Takes a waiter out at its turn, and charges it for a call of `usual` length.
    pub(crate) fn serve(&mut self, key: usize, usual: Nanos, weights: Weights) -> Option<Charge> {
        let Seat { waiter, flow, .. } = self.unseat(key)?;
        let (line, flow, slots) = (waiter.line, flow?, waiter.call.terms.slots());
        self.lines.get_mut(&line)?.costly.served(slots);
        let (amount, as_stranger) =
            self.lane_mut(&waiter).serve(flow, waiter.position(), usual, slots, weights);
        Some(Charge {
            line,
            lane: waiter.call.rank(),
            flow,
            usual,
            amount,
            scale: slots as f64 / weights.tenant,
            as_stranger,
        })
    }

    pub(crate) fn settle(&mut self, charge: &Charge, used: Option<Nanos>) {
        if let Some(lane) =
            self.lines.get_mut(&charge.line).and_then(|line| line.by_rank.get_mut(&charge.lane))
        {
            lane.settle(charge, used);
        }
    }

    /// Forgets the empty lines of limits that have ended, or have held nothing back for a while.
    pub(crate) fn retain_lines(&mut self, is_in_use: impl Fn(LimitId) -> bool) {
        self.lines.retain(|id, line| line.len > 0 || is_in_use(*id));
    }

    fn seat(&self, key: usize) -> Option<&Seat> {
        self.seats.get(key)?.as_ref()
    }

    /// Puts a waiter into its lane.
    fn sit(&mut self, seat: Seat) {
        let waiter = &seat.waiter;
        let is_regular = waiter.call.tenant.is_some_and(|tenant| self.known_tenants.contains(tenant));
        let flow =
            self.lane_mut(waiter).push(&waiter.call, is_regular, waiter.is_newcomer, waiter.position());
        if let Some(place) = self.seats.get_mut(waiter.call.key) {
            *place = Some(Seat { flow: Some(flow), ..seat });
        }
    }

    fn unseat(&mut self, key: usize) -> Option<Seat> {
        let seat = self.seats.get_mut(key)?.take()?;
        self.reviews.remove(&(seat.review_at, key));
        self.lines.get_mut(&seat.waiter.line)?.costly.remove(seat.waiter.by_cost());
        self.grow(seat.waiter.line, -1);
        // Jobs may take more of a limit for which no call waits.
        self.jobs.wake(seat.waiter.line);
        Some(seat)
    }

    fn grow(&mut self, id: LimitId, growth: isize) {
        let Some(line) = self.lines.get_mut(&id) else { return };
        self.lengths.remove(&(line.len, id));
        line.len = line.len.saturating_add_signed(growth);
        if line.len > 0 {
            self.lengths.insert((line.len, id));
        } else {
            line.costly = Costly::default();
            self.awake.remove(&id);
        }
    }

    fn lane(&self, line: LimitId, rank: usize) -> Option<&Lane> {
        self.lines.get(&line)?.by_rank.get(&rank)
    }

    fn lane_mut(&mut self, waiter: &Waiter) -> &mut Lane {
        if self.lines.len() > self.lengths.len() + MOST_EMPTY {
            self.retain_lines(|id| id == waiter.line);
        }
        self.lines.entry(waiter.line).or_default().by_rank.entry(waiter.call.rank()).or_default()
    }
}
