//! The calls that wait: who goes next, and who is refused.

mod strain;
mod tenants;
#[cfg(test)]
mod tests;

pub(super) use strain::Pace;
use strain::Strain;
use tenants::{Charge, FlowId, Tenants};

use crate::class::{ByPriority, Priority, Tenant};
use crate::time::{MILLISECOND, NEVER, Nanos};

/// While shedding, a tenant that asks for little may wait up to this many times longer.
const MAX_LENIENCE: usize = 8;
/// Handlers count as computing if that takes over one part in this many of a usual service time.
const COMPUTING_SHARE: Nanos = 4;
/// Enough waiters to fill every slot this many times keep such handlers busy.
const SPARE_ROUNDS: usize = 2;

/// A call that asks for a slot.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Call<'a> {
    /// The runtime's name for the call, should it have to wait.
    pub(crate) key: usize,
    pub(crate) priority: Priority,
    pub(crate) tenant: Option<&'a Tenant>,
    pub(crate) deadline: Option<Nanos>,
    /// The mean service time of the call's group.
    pub(crate) expected: Option<Nanos>,
    /// How long recent calls have held their threads. Zero unless that is long.
    pub(crate) computes_for: Nanos,
}

/// Where a waiter stands in the queue.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    priority: Priority,
    flow: FlowId,
    serial: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Waiter {
    /// The runtime's name for the call.
    pub(super) key: usize,
    pub(super) arrived: Nanos,
    /// The last moment at which the call can start and still meet its deadline.
    pub(super) latest_start: Nanos,
    pub(super) expires: Nanos,
    expires_if_shedding: Nanos,
}

/// What a running call owes to its tenant's account.
#[derive(Clone, Copy, Debug)]
pub(super) struct Share(Priority, Charge);

#[derive(Debug, Default)]
struct Lane {
    tenants: Tenants,
    strain: Strain,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    len: usize,
    in_debt: bool,
    serial: u64,
    lanes: Box<ByPriority<Lane>>,
}

impl Queue {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn top_priority(&self) -> Option<Priority> {
        Priority::ALL.into_iter().rev().find(|priority| self.lanes[*priority].tenants.len() > 0)
    }

    #[inline]
    pub(super) fn is_in_debt(&self) -> bool {
        self.in_debt
    }

    pub(super) fn is_shedding(&self, now: Nanos, pace: &Pace) -> bool {
        self.in_debt && self.lanes.0.iter().any(|lane| lane.strain.is_shedding(now, pace))
    }

    #[inline]
    pub(super) fn bypassed(&mut self, priority: Priority, tenant: Option<&Tenant>) {
        if self.in_debt {
            self.in_debt = self.lanes.0.iter_mut().fold(false, |any, lane| lane.strain.relieved() | any);
        }
        if let Some(tenant) = tenant {
            self.lanes[priority].tenants.served_at_once(tenant);
        }
    }

    /// Notes a call that found no slot, whether or not it then gets a place.
    pub(super) fn arrived(&mut self, now: Nanos, priority: Priority) {
        let lane = &mut self.lanes[priority];
        lane.strain.arrived(now, lane.tenants.len());
    }

    /// Whether a call that has just arrived should not wait at all. Where handlers compute, waiters
    /// that will be refused anyway take the processor from those that are served.
    pub(super) fn is_wasteful(&self, now: Nanos, call: &Call<'_>, pace: &Pace) -> bool {
        let Lane { tenants, strain } = &self.lanes[call.priority];
        pace.latency.is_some_and(|latency| call.computes_for > latency / COMPUTING_SHARE)
            && tenants.waiting(tenants.find(call.tenant)) / SPARE_ROUNDS >= pace.threshold
            && (strain.is_shedding(now, pace) || strain.is_runaway(tenants.len(), pace))
    }

    /// Notes a call that was refused, or gave up, for want of a slot.
    pub(super) fn lost(&mut self, now: Nanos, priority: Priority, pace: &Pace) {
        self.lanes[priority].strain.lost(now, pace);
        self.in_debt = true;
    }

    pub(super) fn push(&mut self, now: Nanos, call: &Call<'_>, latest_start: Nanos, pace: &Pace) -> Place {
        let tenants = &mut self.lanes[call.priority].tenants;
        let lenience = tenants.lightness(tenants.find(call.tenant)).clamp(1, MAX_LENIENCE);
        let short = pace.latency.map_or(NEVER, |latency| latency.saturating_mul(lenience as Nanos));
        let expires = now.saturating_add(pace.max_wait).min(latest_start);
        let expires_if_shedding = now.saturating_add(short).min(expires);
        let waiter = Waiter { key: call.key, arrived: now, latest_start, expires, expires_if_shedding };
        self.serial += 1;
        self.len += 1;
        Place {
            priority: call.priority,
            flow: tenants.push(call.tenant, self.serial, waiter),
            serial: self.serial,
        }
    }

    /// When the waiter will be refused, as things stand.
    pub(super) fn expiry(&self, now: Nanos, place: Place, pace: &Pace) -> Option<Nanos> {
        let lane = &self.lanes[place.priority];
        let waiter = lane.tenants.get(place.flow, place.serial)?;
        Some(if lane.strain.is_shedding(now, pace) { waiter.expires_if_shedding } else { waiter.expires })
    }

    pub(super) fn remove(&mut self, place: Place) -> Option<(Priority, Waiter)> {
        let waiter = self.lanes[place.priority].tenants.remove(place.flow, place.serial)?;
        self.len -= 1;
        Some((place.priority, waiter))
    }

    /// The call that has waited longest among those of this priority and tenant.
    pub(super) fn oldest_of(&self, priority: Priority, tenant: Option<&Tenant>) -> Option<Place> {
        self.end(priority, self.lanes[priority].tenants.find(tenant)?, false)
    }

    /// The waiter that gives up its place in a full queue to such a call, if there is one.
    pub(super) fn victim(&self, priority: Priority, tenant: Option<&Tenant>, pace: &Pace) -> Option<Place> {
        let lowest = Priority::ALL.into_iter().find(|lowest| self.lanes[*lowest].tenants.len() > 0)?;
        let Lane { tenants, strain } = &self.lanes[lowest];
        let flow = match lowest.cmp(&priority) {
            std::cmp::Ordering::Less => tenants.heaviest(),
            std::cmp::Ordering::Equal => tenants.heavier_than(tenants.find(tenant)),
            std::cmp::Ordering::Greater => None,
        };
        // The call that would have been served last.
        self.end(lowest, flow?, !strain.is_standing(pace))
    }

    /// The waiter that gets the next slot.
    pub(super) fn next(&self, now: Nanos, pace: &Pace) -> Option<Place> {
        let priority = self.top_priority()?;
        let Lane { tenants, strain } = &self.lanes[priority];
        let shedding = strain.is_shedding(now, pace);
        let strained = shedding || strain.is_standing(pace);
        let flow = tenants.next(strained)?;
        let (_, newest) = tenants.end(flow, true)?;
        let (_, oldest) = tenants.end(flow, false)?;
        // Once even the newest has waited long, the order no longer helps anyone.
        let long =
            pace.latency.map_or(0, |latency| latency.saturating_mul(2).max((now - oldest.arrived) / 4));
        let fresh = now - newest.arrived < long;
        self.end(priority, flow, shedding || strained && fresh)
    }

    pub(super) fn serve(&mut self, place: Place, usual: Option<Nanos>) -> Option<(Waiter, Share)> {
        let lane = &mut self.lanes[place.priority];
        let (waiter, charge) = lane.tenants.serve(place.flow, place.serial, usual.unwrap_or(MILLISECOND))?;
        self.len -= 1;
        // While only lower priorities are left waiting, this one has all the room that it needs.
        if lane.tenants.len() == 0 && self.len > 0 {
            lane.strain.relieved();
        }
        Some((waiter, Share(place.priority, charge)))
    }

    pub(super) fn settle(&mut self, Share(priority, charge): Share, used: Option<Nanos>) {
        self.lanes[priority].tenants.settle(charge, used);
    }

    fn end(&self, priority: Priority, flow: FlowId, newest: bool) -> Option<Place> {
        self.lanes[priority].tenants.end(flow, newest).map(|(serial, _)| Place { priority, flow, serial })
    }
}
