//! One incident as it is being written: its routes' counts, and what they show.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::advice;
use super::senders::Senders;
use crate::engine::ids::RouteId;
use crate::engine::limits::Limits;
use crate::engine::routes::{Counts, MOST_ROUTES};
use crate::snapshot::{Evidence, Incident, IncidentKind, IncidentRoute};
use crate::types::{Nanos, SECOND, seconds};

/// A peak is taken over a second or more: until this many calls have come, or this long.
const CALLS_IN_A_PEAK: u64 = 400;
const LONGEST_PEAK: Nanos = 10 * SECOND;
/// Demand has not risen while it stays under this multiple of what it was.
const SAME_DEMAND: f64 = 1.2;

#[derive(Debug, Default)]
struct Part {
    id: RouteId,
    /// The route's counts when it was last looked at.
    seen: Counts,
    /// Its calls in all, and while the bottleneck was full.
    all: Counts,
    full: Counts,
    /// Its arrivals in the open window, and its rate in the busiest one.
    window: u64,
    peak: f64,
    before: Option<f64>,
    /// Its usual latency, by which its calls count as work.
    cost: f64,
    /// Its usual latency as last seen, in seconds, and what an entry for it would match.
    latency: f64,
    pattern: Option<String>,
}

#[derive(Debug, Default)]
pub(super) struct OpenIncident {
    began: Nanos,
    /// When it was last seen under way, or was first seen not to be.
    pub(super) until: Nanos,
    pub(super) is_over: bool,
    is_shadow: bool,
    /// How long each kind of evidence has held.
    evidence: [Nanos; Evidence::ALL.len()],
    parts: BTreeMap<Arc<str>, Part>,
    pub(super) pool: Option<Arc<str>>,
    pub(super) senders: Senders,
    /// The time that its counts have covered while it was full, and in the open window.
    full: Nanos,
    window: Nanos,
    /// When its routes were last looked at.
    looked: Nanos,
}

impl OpenIncident {
    pub(super) fn begin(limits: &Limits<'_>) -> Self {
        let now = limits.now;
        Self { began: now, until: now, looked: now, is_shadow: limits.config.shadow, ..Self::default() }
    }

    /// Counts a route's calls from the last sweep on, so that none of its refusals is missed.
    pub(super) fn include(&mut self, limits: &Limits<'_>, id: RouteId) {
        let (name, stats) = (limits.routes.name(id), &limits.routes.get(id).stats);
        if self.parts.get(name).is_some_and(|part| part.id == id) || self.parts.len() >= MOST_ROUTES {
            return;
        }
        let Counts { refused, spared, .. } = stats.total.since(stats.swept);
        let (before, cost) = (stats.calm_demand(), limits.cost_of(id) as f64);
        let new = Part { before, cost, pattern: limits.routes.pattern(id), ..Part::default() };
        let part = self.parts.entry(name.clone()).or_insert(new);
        part.id = id;
        part.seen = stats.total;
        part.all.add(Counts { refused, spared, ..Counts::default() });
    }

    /// Takes over a later story, whose routes have turned out to share its bottleneck.
    pub(super) fn merge(&mut self, other: Self) {
        self.senders.merge(&other.senders);
        self.parts.extend(other.parts.into_iter().take(MOST_ROUTES - self.parts.len()));
    }

    /// Takes in what its routes have done since the last time. With no `evidence` it has ended.
    pub(super) fn advance(&mut self, limits: &Limits<'_>, evidence: Option<Evidence>) {
        let elapsed = limits.now - std::mem::replace(&mut self.looked, limits.now);
        let is_there = |name: &Arc<str>, part: &Part| limits.routes.name(part.id) == name;
        let mut parts = Vec::from_iter(
            self.parts.iter_mut().filter(|(name, part)| is_there(name, part)).map(|(_, part)| {
                let total = limits.routes.get(part.id).stats.total;
                (total.since(std::mem::replace(&mut part.seen, total)), part)
            }),
        );
        if std::mem::replace(&mut self.is_over, evidence.is_none()) && self.is_over {
            return;
        }
        let is_full = parts.iter().any(|(new, part)| match self.is_shadow {
            true => new.spared > 0,
            false => new.delayed + new.refused > 0 || limits.routes.waiters(part.id) > 0,
        });
        for (new, part) in &mut parts {
            // Unguarded, a flooded service answers fewer calls than it would have.
            if new.spared > 0 {
                new.answered = new.arrived.saturating_sub(new.spared);
            }
            part.all.add(*new);
            part.full.add(if is_full { *new } else { Counts::default() });
            part.window += new.arrived;
            if is_full || part.latency == 0.0 {
                part.latency = seconds(limits.usual_of(part.id).unwrap_or(0));
            }
        }
        if let Some(evidence) = evidence {
            self.evidence[evidence as usize] += elapsed.max(1);
        }
        self.until = limits.now;
        self.window += elapsed;
        self.full += if is_full { elapsed } else { 0 };
        self.close_window();
    }

    fn close_window(&mut self) {
        let (calls, span) = (self.parts.values().map(|part| part.window).sum::<u64>(), seconds(self.window));
        if self.window >= LONGEST_PEAK || self.window >= SECOND && calls >= CALLS_IN_A_PEAK {
            let is_peak = calls as f64 / span > self.sum(|part| part.peak);
            for part in self.parts.values_mut() {
                let rate = std::mem::take(&mut part.window) as f64 / span;
                part.peak = if is_peak { rate } else { part.peak };
            }
            self.window = 0;
        }
    }

    fn sum(&self, of: impl Fn(&Part) -> f64) -> f64 {
        self.parts.values().map(of).sum()
    }

    /// A part's calls a second while the bottleneck was full, or in all if it never was.
    fn rate(&self, part: &Part, of: fn(&Counts) -> u64) -> f64 {
        let (counts, span) =
            if self.full > 0 { (&part.full, self.full) } else { (&part.all, self.until - self.began) };
        if span > 0 { of(counts) as f64 / seconds(span) } else { 0.0 }
    }

    fn kind(&self, evidence: Evidence) -> IncidentKind {
        let work = |of| self.sum(|part| part.cost * self.rate(part, of));
        let before = self.sum(|part| part.cost * part.before.unwrap_or(0.0));
        let (rise, fall) = (work(|calls| calls.arrived) / before, before / work(|calls| calls.answered));
        match evidence {
            Evidence::Unanswered => IncidentKind::StoppedAnswering,
            Evidence::Pause => IncidentKind::CapacityFell,
            _ if fall > 1.0 && rise < fall.max(SAME_DEMAND) => IncidentKind::CapacityFell,
            _ => IncidentKind::DemandRose,
        }
    }

    /// By Little's law: a hung route may keep three times what it needed, and a pool has what it used.
    fn settings(&self, evidence: Evidence, number: u64) -> String {
        let patterns = self.parts.values().filter_map(|part| part.pattern.as_deref());
        if evidence == Evidence::Unanswered {
            return advice::cap(patterns, 3.0 * self.sum(|part| part.latency * part.before.unwrap_or(0.0)));
        }
        let pool = self.pool.as_deref().map_or_else(|| format!("pool-{number}"), Into::into);
        advice::pool(patterns, &pool, self.sum(|part| part.latency * self.rate(part, |calls| calls.answered)))
    }

    pub(super) fn tell(&self, limits: &Limits<'_>, number: u64) -> Incident {
        let has_peak = self.sum(|part| part.peak) > 0.0;
        let mut parts = Vec::from_iter(&self.parts);
        let rise =
            |part: &Part| part.cost * (self.rate(part, |calls| calls.arrived) - part.before.unwrap_or(0.0));
        // Only the first is out of the names' order, so that the list holds still.
        let first = parts
            .iter()
            .enumerate()
            .max_by(|(_, a), (_, b)| rise(a.1).total_cmp(&rise(b.1)))
            .map(|(place, _)| place);
        if let Some(parts) = first.and_then(|place| parts.get_mut(..=place)) {
            parts.rotate_right(1);
        }
        let by_route = Arc::<[_]>::from_iter(parts.into_iter().map(|(name, part)| IncidentRoute {
            name: name.clone(),
            answered: part.all.answered,
            delayed: part.all.delayed,
            refused: part.all.refused + part.all.spared,
            demand_before: part.before,
            peak_demand: if has_peak { part.peak } else { self.rate(part, |calls| calls.arrived) },
            capacity: self.rate(part, |calls| calls.answered),
        }));
        let longest = Evidence::ALL.into_iter().max_by_key(|evidence| self.evidence[*evidence as usize]);
        let evidence = longest.unwrap_or(Evidence::Queue);
        let count = |of: fn(&IncidentRoute) -> u64| by_route.iter().map(of).sum();
        let incident = Incident {
            number,
            start: limits.wall_clock(self.began),
            seconds: seconds(self.until - self.began),
            is_over: self.is_over,
            is_shadow: self.is_shadow,
            kind: self.kind(evidence),
            evidence,
            sentence: Arc::default(),
            settings: self.settings(evidence, number).into(),
            pool: self.pool.clone(),
            routes: by_route.iter().map(|route| route.name.clone()).collect(),
            answered: count(|route| route.answered),
            delayed: count(|route| route.delayed),
            refused: count(|route| route.refused),
            capacity: by_route.iter().map(|route| route.capacity).sum(),
            peak_demand: by_route.iter().map(|route| route.peak_demand).sum(),
            tenants: self.senders.heaviest().collect(),
            by_route,
        };
        Incident { sentence: incident.to_sentence().into(), ..incident }
    }
}
