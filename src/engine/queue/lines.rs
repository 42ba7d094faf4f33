//! Every waiter, in a line for each bottleneck and one for the whole layer.

use std::collections::{BTreeMap, BTreeSet};

use super::lane::{Eligible, Lane};
use super::regulars::Regulars;
use super::tenants::{FlowId, Position};
use crate::engine::call::{Call, Charge};
use crate::engine::ids::{BottleneckId, TenantId};
use crate::words::{NEVER, Nanos};

/// A bottleneck's line, or with `None` the whole layer's.
pub(crate) type Line = Option<BottleneckId>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Waiter {
    pub(crate) call: Call,
    pub(crate) line: Line,
    /// Its route has had no success yet.
    pub(crate) is_newcomer: bool,
    pub(crate) arrived: Nanos,
    /// The last moment at which the call can start and still meet its deadline.
    pub(crate) latest_start: Nanos,
    /// The end of its full wait.
    pub(crate) expires: Nanos,
}

#[derive(Clone, Copy, Debug)]
struct Seat {
    waiter: Waiter,
    flow: FlowId,
    position: Position,
    review_at: Nanos,
}

/// A line's lanes, by rank.
#[derive(Debug, Default)]
struct Lanes {
    by_rank: BTreeMap<usize, Lane>,
    /// A costly waiter whose turn has come. It keeps that until enough slots are free.
    reserved: Option<usize>,
    len: usize,
    last_served: u64,
}

impl Lanes {
    fn occupied(&self) -> impl DoubleEndedIterator<Item = (usize, &Lane)> {
        self.by_rank.iter().filter(|(_, lane)| lane.len() > 0).map(|(rank, lane)| (*rank, lane))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    /// By the runtime's keys, which are dense.
    seats: Vec<Option<Seat>>,
    lines: BTreeMap<Line, Lanes>,
    reviews: BTreeSet<(Nanos, usize)>,
    regulars: Regulars,
    serial: u64,
}

impl Queue {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.reviews.len()
    }

    pub(crate) fn len_of(&self, line: Line) -> usize {
        self.lines.get(&line).map_or(0, |lanes| lanes.len)
    }

    pub(crate) fn get(&self, key: usize) -> Option<Waiter> {
        self.seat(key).map(|seat| seat.waiter)
    }

    /// The lines that have waiters, each with its highest rank and when it was last served.
    pub(crate) fn heads(&self) -> impl Iterator<Item = (Line, usize, u64)> {
        let occupied = self.lines.iter().filter(|(_, lanes)| lanes.len > 0);
        occupied.filter_map(|(line, lanes)| Some((*line, lanes.occupied().next_back()?.0, lanes.last_served)))
    }

    /// Whether calls like this one are being lost, which makes it part of the flood.
    pub(crate) fn is_losing(&self, now: Nanos, line: Line, call: &Call, lately: Nanos) -> bool {
        self.lane(line, call.rank()).is_some_and(|lane| lane.is_losing(now, call, lately))
    }

    /// Whether the waiter's tenant asks for far less than another does. `usual` is what a call costs, if that can be told.
    pub(crate) fn is_light(&self, now: Nanos, waiter: &Waiter, usual: Option<Nanos>, lately: Nanos) -> bool {
        self.lane(waiter.line, waiter.call.rank())
            .is_some_and(|lane| lane.is_light(now, &waiter.call, usual, lately))
    }

    pub(crate) fn waiting_like(&self, line: Line, call: &Call) -> usize {
        self.lane(line, call.rank()).map_or(0, |lane| lane.waiting_like(call))
    }

    pub(crate) fn oldest_like(&self, line: Line, call: &Call) -> Option<usize> {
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

    pub(crate) fn next(&self, line: Line, sheds: bool, eligible: Eligible<'_>) -> Option<Waiter> {
        let lanes = self.lines.get(&line)?;
        let next = self.get(lanes.occupied().rev().find_map(|(_, lane)| lane.next(sheds, eligible))?)?;
        let keeps_turn = |Waiter { call, .. }: &Waiter| {
            call.rank() >= next.call.rank() && (eligible.route)(call.route) && (eligible.tenant)(call.tenant)
        };
        lanes.reserved.and_then(|key| self.get(key)).filter(keeps_turn).or(Some(next))
    }

    pub(crate) fn reserve(&mut self, waiter: &Waiter) {
        self.lines.entry(waiter.line).or_default().reserved = Some(waiter.call.key);
    }

    pub(crate) fn is_reserved(&self, waiter: &Waiter) -> bool {
        self.lines.get(&waiter.line).is_some_and(|lanes| lanes.reserved == Some(waiter.call.key))
    }

    /// The waiter that gives up its place in a full queue to this call, if there is one.
    pub(crate) fn victim(&self, line: Line, call: &Call, sheds: impl Fn(Line) -> bool) -> Option<usize> {
        let (other, longest) = self.lines.iter().max_by_key(|(_, lanes)| lanes.len)?;
        if longest.len > self.len_of(line) + 1 {
            return longest.occupied().next()?.1.victim(None, sheds(*other));
        }
        let (rank, lowest) =
            self.lines.get(&line)?.occupied().next().filter(|(rank, _)| *rank <= call.rank())?;
        lowest.victim((rank == call.rank()).then_some(call), sheds(line))
    }

    #[inline]
    pub(crate) fn served_at_once(&mut self, tenant: TenantId) {
        self.regulars.add(tenant);
    }

    pub(crate) fn lost(&mut self, now: Nanos, waiter: &Waiter, usual: Nanos, lately: Nanos) {
        self.lane_mut(waiter.line, waiter.call.rank(), 0).lost(now, &waiter.call, usual, lately);
    }

    pub(crate) fn push(&mut self, waiter: Waiter) {
        let Waiter { call, line, .. } = waiter;
        self.serial += 1;
        let (position, is_regular) =
            ((call.route, self.serial), call.tenant.is_some_and(|tenant| self.regulars.contains(tenant)));
        let flow = self.lane_mut(line, call.rank(), 1).push(&call, is_regular, waiter.is_newcomer, position);
        self.seats.resize(self.seats.len().max(call.key + 1), None);
        self.seats[call.key] = Some(Seat { waiter, flow, position, review_at: NEVER });
        self.reviews.insert((NEVER, call.key));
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
        let Seat { waiter, flow, position, .. } = self.unseat(key)?;
        self.lane_mut(waiter.line, waiter.call.rank(), -1).remove(flow, position);
        Some(waiter)
    }

    /// Takes a waiter out to run, and charges it for a call of `usual` length.
    pub(crate) fn serve(&mut self, key: usize, usual: Nanos, weight: f64) -> Option<Charge> {
        let Seat { waiter: Waiter { call, line, .. }, flow, position, .. } = self.unseat(key)?;
        let (lane, slots) = (call.rank(), call.terms.slots() as Nanos);
        let (amount, as_stranger) =
            self.lane_mut(line, lane, -1).serve(flow, position, usual.saturating_mul(slots), weight);
        self.serial += 1;
        self.lines.entry(line).or_default().last_served = self.serial;
        Some(Charge { line, lane, flow, usual, amount, scale: slots as f64 / weight, as_stranger })
    }

    pub(crate) fn settle(&mut self, charge: &Charge, used: Option<Nanos>) {
        let lane = self.lines.get_mut(&charge.line).and_then(|lanes| lanes.by_rank.get_mut(&charge.lane));
        lane.into_iter().for_each(|lane| lane.settle(charge, used));
    }

    /// Forgets the empty lines of bottlenecks that have ended.
    pub(crate) fn retain_lines(&mut self, exists: impl Fn(BottleneckId) -> bool) {
        self.lines.retain(|line, lanes| lanes.len > 0 || line.is_none_or(&exists));
    }

    fn seat(&self, key: usize) -> Option<&Seat> {
        self.seats.get(key)?.as_ref()
    }

    fn unseat(&mut self, key: usize) -> Option<Seat> {
        let seat = self.seats.get_mut(key)?.take()?;
        self.reviews.remove(&(seat.review_at, key));
        self.lines
            .get_mut(&seat.waiter.line)
            .and_then(|lanes| lanes.reserved.take_if(|reserved| *reserved == key));
        Some(seat)
    }

    fn lane(&self, line: Line, rank: usize) -> Option<&Lane> {
        self.lines.get(&line)?.by_rank.get(&rank)
    }

    /// A lane whose length is about to change by `growth`.
    fn lane_mut(&mut self, line: Line, rank: usize, growth: isize) -> &mut Lane {
        let lanes = self.lines.entry(line).or_default();
        lanes.len = lanes.len.saturating_add_signed(growth);
        lanes.by_rank.entry(rank).or_default()
    }
}
