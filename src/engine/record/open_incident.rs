//! One incident as it is being written: its routes' counts, and what they show.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::advice::Finding;
use super::part::Part;
use super::senders::Senders;
use super::trouble::Trouble;
use crate::engine::ids::RouteId;
use crate::engine::limits::Limits;
use crate::engine::routes::{Counts, LimitCut, MOST_ROUTES};
use crate::snapshot::{Circumstances, Evidence, Incident, IncidentKind, IncidentRoute};
use crate::types::{Nanos, SECOND, seconds};

/// A peak is taken over a second or more: until this many calls have come, or this long.
const CALLS_IN_A_PEAK: u64 = 400;
const LONGEST_PEAK: Nanos = 10 * SECOND;
/// Demand has not risen while it stays under this multiple of what it was.
const SAME_DEMAND: f64 = 1.2;
/// A size is advised only if the usual latencies leave it less uncertain than this share.
const LARGEST_ERROR: f64 = 0.15;

#[derive(Debug, Default)]
pub(super) struct OpenIncident {
    began: Nanos,
    /// When the incident was last seen under way, or was first seen not to be.
    pub(super) until: Nanos,
    pub(super) is_over: bool,
    is_shadow: bool,
    /// How long each kind of evidence has held.
    evidence: [Nanos; Evidence::ALL.len()],
    parts: BTreeMap<Arc<str>, Part>,
    pool: Option<Arc<str>>,
    /// A stated pool whose calls were delayed along with its own, and the signal that was highest.
    delayed_pool: Option<Arc<str>>,
    signal: Option<&'static str>,
    pub(super) senders: Senders,
    /// The time that its counts have covered while it was full, and in the open window.
    full: Nanos,
    window: Nanos,
    /// When the incident's routes were last looked at.
    looked: Nanos,
}

impl OpenIncident {
    pub(super) fn begin(limits: &Limits<'_>) -> Self {
        let now = limits.now;
        Self { began: now, until: now, looked: now, is_shadow: limits.config.shadow, ..Self::default() }
    }

    /// Takes in a trouble's routes.
    pub(super) fn include(&mut self, limits: &Limits<'_>, trouble: &Trouble) {
        self.pool = trouble.pool.clone().or(self.pool.take());
        let goes_wrong = matches!(trouble.evidence, Evidence::Unanswered | Evidence::Failures);
        for id in &trouble.routes {
            let (name, route) = (limits.routes.name(*id), limits.routes.get(*id));
            if self.parts.get(name).is_some_and(|part| part.id == *id) || self.parts.len() >= MOST_ROUTES {
                continue;
            }
            let part = self.parts.entry(name.clone()).or_insert_with(|| Part::new(limits, *id));
            part.follow(*id, route);
            if goes_wrong {
                part.add_earlier(route);
            }
        }
        let has_had_answers = self.parts.values().any(|part| part.all.answered > part.all.failed);
        if goes_wrong && self.evidence[trouble.evidence as usize] == 0 && !has_had_answers {
            self.backdate(limits, trouble);
        }
        match trouble.evidence {
            Evidence::Queue if self.delayed_pool.is_none() => self.delayed_pool = delayed_pool(limits),
            Evidence::Signal => self.signal = limits.signals.highest(limits.now).or(self.signal),
            _ => {}
        }
    }

    /// Moves the start back to when the answers stopped, which explains all that has been seen since.
    fn backdate(&mut self, limits: &Limits<'_>, trouble: &Trouble) {
        let wrong_for = |id: &RouteId| {
            let route = limits.routes.get(*id);
            route
                .cursors()
                .silence(limits.now)
                .max(route.stuck_for(limits.now).max(route.stats.failing_for(limits.now)).unwrap_or(0))
        };
        let since = limits.now.saturating_sub(trouble.routes.iter().map(wrong_for).max().unwrap_or(0));
        self.window += self.began.saturating_sub(since);
        self.began = self.began.min(since);
        self.evidence = Default::default();
        self.evidence[trouble.evidence as usize] = (self.until - self.began).max(1);
    }

    /// Takes over a later incident, whose routes have turned out to share its bottleneck.
    pub(super) fn merge(&mut self, other: Self) {
        self.senders.merge(&other.senders);
        self.parts.extend(other.parts.into_iter().take(MOST_ROUTES - self.parts.len()));
    }

    /// Takes in what its routes have done since the last time. With no `evidence` it has ended.
    pub(super) fn advance(&mut self, limits: &Limits<'_>, evidence: Option<Evidence>) {
        let elapsed = limits.now - std::mem::replace(&mut self.looked, limits.now);
        let is_there = |name: &Arc<str>, part: &Part| limits.routes.name(part.id) == name;
        let present = self.parts.iter_mut().filter(|(name, part)| is_there(name, part));
        let parts =
            Vec::from_iter(present.map(|(_, part)| (part.take_new(limits.routes.get(part.id)), part)));
        if std::mem::replace(&mut self.is_over, evidence.is_none()) && self.is_over {
            return;
        }
        let is_full = parts.iter().any(|(new, part)| match self.is_shadow {
            true => new.spared > 0,
            false => new.delayed + new.refused > 0 || limits.routes.get(part.id).waiters > 0,
        });
        for (new, part) in parts {
            part.add(limits, new, is_full, self.began);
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

    /// The work that the routes' calls of one kind came to, over their work before the trouble.
    fn over_before(&self, of: fn(&Counts) -> u64) -> f64 {
        self.sum(|part| part.cost * self.rate(part, of))
            / self.sum(|part| part.cost * part.before.unwrap_or(0.0))
    }

    fn longest_evidence(&self) -> Evidence {
        let longest = Evidence::ALL.into_iter().max_by_key(|evidence| self.evidence[*evidence as usize]);
        longest.unwrap_or(Evidence::Queue)
    }

    /// The cut of a stated limit, if that did more than any rise of demand.
    fn decisive_cut(&self) -> Option<LimitCut> {
        let cut = self.parts.values().find_map(|part| part.cut)?;
        let factor = cut.from.map_or(SAME_DEMAND, |from| from as f64 / cut.to as f64);
        (self.over_before(|calls| calls.arrived) < factor.max(SAME_DEMAND)).then_some(cut)
    }

    fn kind(&self) -> IncidentKind {
        let (rise, fall) =
            (self.over_before(|calls| calls.arrived), 1.0 / self.over_before(|calls| calls.answered));
        match self.longest_evidence() {
            Evidence::Unanswered => IncidentKind::StoppedAnswering,
            Evidence::Failures => IncidentKind::Failing,
            Evidence::Memory | Evidence::Signal => IncidentKind::NearLimit,
            Evidence::TenantCap => IncidentKind::TenantCapped,
            Evidence::Pause => IncidentKind::CapacityFell,
            Evidence::Limit if self.decisive_cut().is_some() => IncidentKind::LimitFell,
            _ if fall > 1.0 && rise < fall.max(SAME_DEMAND) => IncidentKind::CapacityFell,
            _ => IncidentKind::DemandRose,
        }
    }

    fn has_demand_risen(&self) -> bool {
        let rise = self.over_before(|calls| calls.arrived);
        rise.is_finite() && rise >= SAME_DEMAND
    }

    /// What the incident has shown of a resource, if it is a queue. By Little's law, that has the slots that were used.
    pub(super) fn finding(&self) -> Option<Finding> {
        if self.longest_evidence() != Evidence::Queue {
            return None;
        }
        let slots =
            |time: fn(&Part) -> f64| self.sum(|part| time(part) * self.rate(part, |calls| calls.answered));
        let is_sure = self.kind() == IncidentKind::DemandRose
            && self.has_demand_risen()
            && slots(|part| part.error) < LARGEST_ERROR * slots(|part| part.cost);
        Some(Finding {
            routes: self.parts.iter().map(|(name, part)| (name.clone(), part.pattern.clone())).collect(),
            slots: is_sure.then(|| slots(|part| part.latency)),
            pool: self.pool.clone(),
            delayed_pool: self.delayed_pool.clone(),
        })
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
            refused: part.all.shed(),
            failed: part.all.failed,
            unanswered: part.all.arrived.saturating_sub(part.all.answered + part.all.shed()),
            demand_before: part.before,
            peak_demand: if has_peak { part.peak } else { self.rate(part, |calls| calls.arrived) },
            capacity: self.rate(part, |calls| calls.answered),
        }));
        let count = |of: fn(&IncidentRoute) -> u64| by_route.iter().map(of).sum();
        let incident = Incident {
            number,
            start: limits.wall_clock(self.began),
            seconds: seconds(self.until - self.began),
            is_over: self.is_over,
            is_shadow: self.is_shadow,
            kind: self.kind(),
            evidence: self.longest_evidence(),
            sentence: Arc::default(),
            settings: Arc::default(),
            advice: Arc::default(),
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
        let circumstances =
            Circumstances { limit: self.decisive_cut().map(|cut| (cut.from, cut.to)), signal: self.signal };
        Incident { sentence: incident.to_sentence(circumstances).into(), ..incident }
    }
}

/// A pool with a size keeps its own calls on time, so one that is late shares its resource with other routes.
fn delayed_pool(limits: &Limits<'_>) -> Option<Arc<str>> {
    let mut delayed = limits
        .routes
        .iter()
        .filter(|(_, route)| route.latencies().is_late() || route.placement.was_usual().is_some());
    delayed.find_map(|(_, route)| Some(route.pool().filter(|pool| pool.size.is_some())?.name.clone()))
}
