//! How long a waiter may wait, and what happens then.

use super::bottleneck::{Bottleneck, Proof};
use super::gates::{Fate, Gates};
use super::queue::{Queue, Shedding, Waiter};
use crate::rejection::Reason;
use crate::time::{MILLISECOND, NEVER, Nanos, SECOND, TIMER_LAG};

/// With nothing shown, a call waits this many usual latencies, within the range after it.
const FEW_LATENCIES: Nanos = 4;
const IN_DOUBT: std::ops::RangeInclusive<Nanos> = 300 * MILLISECOND..=5 * SECOND;
/// A step of an experiment takes about this many latencies, and a cut twice as long.
const ROUND: Nanos = 2;
/// The wait behind a queue that has been shown once, and behind one that came with no surge in demand.
const UNCONFIRMED: Nanos = 3 * SECOND;
const TENTATIVE: Nanos = 6 * SECOND;
/// A quick call that is being shed still sees this many slots come free, or half of a small threshold.
const SLOTS_SEEN: usize = 3;
/// Timers tick no faster.
const SOONEST_REVIEW: Nanos = MILLISECOND;

/// What ends a wait, unless a slot does.
#[derive(Clone, Copy, Debug)]
pub(super) struct Patience {
    pub(super) until: Nanos,
    /// `None` lets the call in.
    pub(super) refusal: Option<Reason>,
    /// It goes in because it is no part of the flood, and not for want of proof.
    pub(super) is_spared: bool,
    /// When to look at it again, since the evidence can change.
    pub(super) review_at: Nanos,
}

pub(super) fn patience(gates: &Gates<'_>, queue: &Queue, waiter: &Waiter) -> Patience {
    let Waiter { call, line, arrived, latest_start, expires } = *waiter;
    let (pace, bottleneck) = (gates.pace(call.route), gates.bottleneck(call.route));
    let after = |span: Nanos| arrived.saturating_add(span).min(expires);
    let usual = gates.usual_of(call.route).unwrap_or(0);
    // A quick route among slow ones has to wait for one of their slots.
    let shared = bottleneck
        .and_then(|bottleneck| bottleneck.usual_latency())
        .map_or(usual, |shared| usual.max(shared as Nanos));
    let present = bottleneck.and_then(Bottleneck::present_latency).map_or(0, |present| present as Nanos);
    let lenient = shared.saturating_mul(FEW_LATENCIES);
    let is_light = || {
        gates.is_barred(call.route).is_none()
            && bottleneck.is_some_and(|bottleneck| {
                let is_outranked = queue.is_outranked(waiter);
                // While a cut takes effect no slot comes free, and a small tenant must not pay for that.
                let is_spared = bottleneck.is_cutting() && !is_outranked && queue.is_light(waiter);
                is_spared || bottleneck.is_light(call.route, gates.routes, is_outranked)
            })
    };
    let waited = gates.now.saturating_sub(arrived);
    // With no flood to blame, a call that is overdue already has no claim to go before fresh ones.
    let is_overdue = || {
        waited > present.saturating_add(TIMER_LAG)
            && bottleneck.is_some_and(|bottleneck| bottleneck.has_shrunk(gates.routes))
    };
    let is_spared = is_light() && !is_overdue();
    // Only a wait that the settings leave open may be drawn out.
    let flexible = bottleneck.filter(|_| gates.config.max_wait.is_none());
    let drawn_out = |span: Nanos| arrived.saturating_add(span).min(latest_start);
    let is_silent = |bottleneck: &Bottleneck| {
        gates.routes.get(call.route).is_flooded_in_silence(gates.now, bottleneck.began().min(arrived))
    };
    let is_losing = |bottleneck: &Bottleneck| bottleneck.is_shedding(gates.now, pace.max_wait);
    let (until, refusal) = match gates.fate(call.route) {
        _ if is_spared => (after(lenient.min(*IN_DOUBT.end())), None),
        // More calls would teach nothing, and may be using a resource on their way to the one that hangs.
        Fate::AdmitSoon if flexible.is_some_and(is_silent) => {
            (drawn_out(TENTATIVE), Some(Reason::WaitedTooLong))
        }
        Fate::AdmitSoon
            if flexible.is_some_and(|bottleneck| bottleneck.is_choking(gates.now, call.route)) =>
        {
            (drawn_out(TENTATIVE), None)
        }
        // Under a surge, late answers are all but proof, and letting the flood in could be beyond repair.
        Fate::AdmitSoon if flexible.is_some_and(|bottleneck| bottleneck.tests_surge(call.route)) => {
            (drawn_out(UNCONFIRMED.max(present.saturating_mul(2 * ROUND))), None)
        }
        Fate::AdmitSoon => {
            let few = usual.saturating_mul(FEW_LATENCIES).clamp(*IN_DOUBT.start(), *IN_DOUBT.end());
            // While answers come, an experiment is under way, and takes a few of their latencies.
            // A call with a deadline keeps half of its slack.
            let is_cutting = bottleneck.is_some_and(Bottleneck::awaits_cut);
            let rounds = if is_cutting { 2 } else { 1 };
            // Letting waiters in would spoil the cut, so unless the wait is stated it may last longer.
            let expires = match is_cutting && flexible.is_some() {
                true => expires.max(drawn_out(UNCONFIRMED)),
                false => expires,
            };
            // At the onset the slowest calls have yet to answer, and their age is all that is known.
            let is_onset = bottleneck.is_some_and(|bottleneck| bottleneck.is_forming(gates.now));
            let unanswered =
                if is_onset { gates.routes.get(call.route).oldest_age(gates.now).min(SECOND) } else { 0 };
            let wait = few
                .max(present.saturating_mul(ROUND))
                .max(unanswered)
                .saturating_mul(rounds)
                .min(latest_start.saturating_sub(arrived) / 2);
            let until = bottleneck.map_or(0, Bottleneck::lapsed_at).max(arrived).saturating_add(wait);
            // One that has spent its full wait behind a shown queue is not owed the new doubt.
            let is_stale = until > expires
                && arrived.saturating_add(wait) < expires
                && bottleneck.is_some_and(is_losing);
            let paced = flexible.filter(|_| !is_stale);
            let turn = paced.map_or(0, |bottleneck| bottleneck.turn(arrived)).min(latest_start);
            (until.min(expires).max(turn), is_stale.then_some(Reason::WaitedTooLong))
        }
        // One reading can find a backlog clearing by chance, and all its overdue calls would go in at once.
        Fate::AdmitLate
            if flexible.is_some_and(|bottleneck| {
                bottleneck.proof() == Proof::Confirmed && is_losing(bottleneck)
            }) =>
        {
            (expires.max(drawn_out(TENTATIVE)), None)
        }
        Fate::AdmitLate => (expires, None),
        // Unless the wait is stated, it lasts until the cut has shown whether the queue is real.
        Fate::RefuseLate if flexible.is_some() => {
            let least =
                if bottleneck.is_some_and(Bottleneck::is_tentative) { TENTATIVE } else { UNCONFIRMED };
            let until = expires.max(arrived.saturating_add(present.saturating_mul(3 * ROUND).max(least)));
            (until.min(latest_start), Some(Reason::WaitedTooLong))
        }
        Fate::RefuseLate => (expires, Some(Reason::WaitedTooLong)),
        Fate::Refuse(reason) => match queue.shedding(gates.now, line, &call, &pace) {
            Shedding::Yes => {
                let slots = (pace.threshold / 2).clamp(1, SLOTS_SEEN);
                (after(usual.max(present / pace.threshold.max(1) as Nanos * slots as Nanos)), Some(reason))
            }
            Shedding::Beside if bottleneck.is_some() => (after(lenient), Some(reason)),
            _ => (expires, Some(reason)),
        },
    };
    let next_look =
        pace.latency.map_or(NEVER, |usual| usual.max(waited.saturating_mul(2)).max(SOONEST_REVIEW));
    Patience {
        until,
        is_spared,
        refusal: refusal.map(|reason| if until == latest_start { Reason::Deadline } else { reason }),
        review_at: until.min(arrived.saturating_add(next_look)),
    }
}
