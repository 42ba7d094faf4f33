//! Counts and means, for the whole layer and for each group up to a cap.

use std::sync::Arc;

use foldhash::HashMap;

use super::failures::Failures;
use crate::config::IssConfig;
use crate::engine::call::{Ending, Grouping};
use crate::engine::ids::GroupId;
use crate::mechanisms::{ServiceStatistics, Sums};
use crate::snapshot::{GroupSnapshot, Tally, Totals};
use crate::types::{Nanos, Outcome, Reason, label, seconds};

const OTHER: &str = "other";

#[derive(Debug)]
struct Group {
    name: Arc<str>,
    service_time: ServiceStatistics,
    tally: Tally,
}

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    tally: Tally,
    totals: Totals,
    failures: Failures,
    /// Until when the last refusal counts as a sign of overload.
    pub(crate) shedding_until: Nanos,
    /// The calls that shadow mode would have refused.
    spared: u64,
    /// The mean service time before any bottleneck began.
    calm_time: Option<Nanos>,
    service_time: ServiceStatistics,
    time_since_arrival: ServiceStatistics,
    groups: Vec<Group>,
    by_name: HashMap<Arc<str>, GroupId>,
    max_groups: usize,
    /// The groups in a mean, and the samples in each.
    shape: (usize, usize),
}

impl Ledger {
    pub(crate) fn new(config: &IssConfig) -> Self {
        let shape = (config.statistics_groups, config.samples_per_group);
        let (statistics, max_groups) = (|| ServiceStatistics::new(shape.0, shape.1), config.max_groups);
        Self {
            time_since_arrival: statistics(),
            service_time: statistics(),
            max_groups,
            shape,
            ..Self::default()
        }
    }

    /// Groups that exist keep their shape.
    pub(crate) fn configure(&mut self, config: &IssConfig) {
        let fresh = Self::new(config);
        if fresh.shape != self.shape {
            self.service_time = fresh.service_time;
            self.time_since_arrival = fresh.time_since_arrival;
        }
        self.shape = fresh.shape;
        self.max_groups = fresh.max_groups;
    }

    pub(crate) fn tally(&self) -> &Tally {
        &self.tally
    }

    #[inline]
    pub(crate) fn service_time(&self) -> &ServiceStatistics {
        &self.service_time
    }

    pub(crate) fn totals(&self) -> Totals {
        self.totals
    }

    /// Adds the time that successes took, with their waits.
    #[inline]
    pub(crate) fn took(&mut self, time: Nanos) {
        self.totals.seconds += seconds(time);
    }

    pub(crate) fn calm_time(&self) -> Option<Nanos> {
        self.calm_time
    }

    pub(crate) fn set_calm_time(&mut self, time: Option<Nanos>) {
        self.calm_time = time;
    }

    pub(crate) fn failures(&self) -> &Failures {
        &self.failures
    }

    pub(crate) fn spared(&mut self) {
        self.spared += 1;
    }

    pub(crate) fn shadow_rejected(&self) -> u64 {
        self.spared
    }

    /// All calls that were refused, or that shadow mode would have refused.
    pub(crate) fn shed(&self) -> u64 {
        self.tally.rejected.iter().sum::<u64>() + self.spared
    }

    pub(crate) fn time_since_arrival(&self) -> &ServiceStatistics {
        &self.time_since_arrival
    }

    pub(crate) fn group_name(&self, GroupId(id): GroupId) -> Option<&Arc<str>> {
        self.groups.get(id as usize).map(|group| &group.name)
    }

    pub(crate) fn groups(&self) -> Vec<GroupSnapshot> {
        Vec::from_iter(self.groups.iter().map(|group| GroupSnapshot {
            name: group.name.clone(),
            service_time: group.service_time.mean_nanos(),
            tally: group.tally.clone(),
        }))
    }

    /// The group for a name that the client chose.
    pub(crate) fn claim(&self, name: &str) -> Grouping {
        self.by_name.get(&*label(name)).map_or(Grouping::Claimed, |id| Grouping::Known(*id))
    }

    /// Finds or makes a group. Beyond the cap, and with no name, that is `other`.
    pub(crate) fn group(&mut self, name: &str) -> GroupId {
        let name = label(name);
        let named = self.groups.len() - usize::from(self.by_name.contains_key(OTHER));
        let fits = !name.is_empty() && (named < self.max_groups || self.by_name.contains_key(&*name));
        let name = if fits { &name } else { OTHER };
        self.by_name.get(name).copied().unwrap_or_else(|| {
            let (id, name) = (GroupId(self.groups.len() as u32), Arc::<str>::from(name));
            self.by_name.insert(name.clone(), id);
            let service_time = ServiceStatistics::new(self.shape.0, self.shape.1);
            self.groups.push(Group { name, service_time, tally: Tally::default() });
            id
        })
    }

    /// The group that a call is counted in. `proven` is its route's name, if it has succeeded.
    #[inline]
    pub(crate) fn settle(&mut self, grouping: Grouping, proven: Option<&str>) -> Option<GroupId> {
        match grouping {
            Grouping::None => None,
            Grouping::Known(id) => Some(id),
            Grouping::Claimed => Some(self.group(proven.unwrap_or(OTHER))),
        }
    }

    #[inline]
    pub(crate) fn ended(&mut self, now: Nanos, group: Option<GroupId>, ending: &Ending) {
        self.note_failure(now, ending.is_fault());
        self.totals.failed += u64::from(ending.is_fault());
        self.count(group, |tally| tally.ended[ending.outcome as usize] += 1);
    }

    /// Counts and times successes that did not wait, and tells whether that closed a group of samples.
    pub(crate) fn succeeded(&mut self, group: Option<GroupId>, successes: Sums) -> bool {
        self.took(successes.mean().unwrap_or(0).saturating_mul(successes.count()));
        self.failures.passed(successes.count());
        self.count(group, |tally| tally.ended[Outcome::Success as usize] += successes.count());
        if let Some(group) = self.group_mut(group) {
            group.service_time.record_many(successes);
        }
        self.time_since_arrival.record_many(successes);
        self.service_time.record_many(successes)
    }

    pub(crate) fn rejected(&mut self, now: Nanos, group: Option<GroupId>, reason: Reason) {
        self.note_failure(now, reason != Reason::Deadline);
        self.count(group, |tally| tally.rejected[reason as usize] += 1);
    }

    /// Times a success, and tells whether that closed a group of samples.
    #[inline]
    pub(crate) fn timed(&mut self, group: Option<GroupId>, wait: Nanos, service: Nanos) -> bool {
        if let Some(group) = self.group_mut(group) {
            group.service_time.record(service);
        }
        self.time_since_arrival.record(wait.saturating_add(service));
        self.service_time.record(service)
    }

    #[inline]
    fn note_failure(&mut self, now: Nanos, has_failed: bool) {
        if has_failed { self.failures.failed(now) } else { self.failures.passed(1) }
    }

    #[inline]
    fn count(&mut self, group: Option<GroupId>, add: impl Fn(&mut Tally)) {
        add(&mut self.tally);
        if let Some(group) = self.group_mut(group) {
            add(&mut group.tally);
        }
    }

    #[inline]
    fn group_mut(&mut self, group: Option<GroupId>) -> Option<&mut Group> {
        self.groups.get_mut(group?.0 as usize)
    }
}
