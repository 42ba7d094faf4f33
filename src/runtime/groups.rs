//! Statistics for each route, up to a cap.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};

use super::Shared;
use crate::class::truncated;
use crate::config::IssConfig;
use crate::outcome::Outcome;
use crate::rejection::Reason;
use crate::snapshot::{GroupSnapshot, Tally};
use crate::statistics::ServiceStatistics;
use crate::telemetry::GroupMetrics;
use crate::time::Nanos;

const OTHER: &str = "other";
const MAX_NAME_BYTES: usize = 128;

/// The group of one call.
#[derive(Debug, Default)]
pub(crate) enum Grouping {
    #[default]
    None,
    Known(Arc<Group>),
    /// A name that the client chose. It gets a group only by a success, so that invented names
    /// cannot use up the cap.
    Claimed(Box<str>),
}

#[derive(Debug)]
pub(crate) struct Group {
    pub(super) name: Arc<str>,
    figures: Mutex<(ServiceStatistics, Tally)>,
    metrics: GroupMetrics,
}

impl Group {
    pub(super) fn mean(&self) -> Option<Nanos> {
        self.figures().0.estimate()
    }

    /// `service` is the time of a success. It goes into the mean if the call still `counted`.
    pub(super) fn ended(&self, outcome: Outcome, service: Option<Nanos>, counted: bool) {
        let mut figures = self.figures();
        figures.1.ended[outcome as usize] += 1;
        service.filter(|_| counted).map(|sample| figures.0.record(sample));
        drop(figures);
        self.metrics.ended(outcome, service);
    }

    pub(super) fn rejected(&self, reason: Reason) {
        self.figures().1.rejected[reason as usize] += 1;
        self.metrics.rejected();
    }

    fn figures(&self) -> MutexGuard<'_, (ServiceStatistics, Tally)> {
        self.figures.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Debug, Default)]
pub(super) struct Groups {
    by_name: RwLock<HashMap<Arc<str>, Arc<Group>>>,
    cap: AtomicUsize,
    statistics_groups: AtomicUsize,
    samples_per_group: AtomicUsize,
}

impl Groups {
    pub(super) fn new(config: &IssConfig) -> Self {
        let this = Self::default();
        this.configure(config);
        this
    }

    /// Applies to the groups that are made from now on.
    pub(super) fn configure(&self, config: &IssConfig) {
        self.cap.store(config.max_groups, Relaxed);
        self.statistics_groups.store(config.statistics_groups, Relaxed);
        self.samples_per_group.store(config.samples_per_group, Relaxed);
    }

    pub(super) fn snapshot(&self) -> Vec<GroupSnapshot> {
        let by_name = self.by_name.read().unwrap_or_else(PoisonError::into_inner);
        let mut groups = Vec::from_iter(by_name.values().map(|group| {
            let (statistics, tally) = &*group.figures();
            GroupSnapshot {
                name: group.name.clone(),
                service_time: statistics.mean_nanos(),
                tally: tally.clone(),
            }
        }));
        groups.sort_by(|a, b| a.name.cmp(&b.name));
        groups
    }

    /// The group of that name, or else whether there is room to make it.
    fn find(&self, name: &str) -> Result<Arc<Group>, bool> {
        let by_name = self.by_name.read().unwrap_or_else(PoisonError::into_inner);
        by_name.get(name).cloned().ok_or_else(|| self.has_room(&by_name, name))
    }

    fn has_room(&self, by_name: &HashMap<Arc<str>, Arc<Group>>, name: &str) -> bool {
        name == OTHER || by_name.len() - usize::from(by_name.contains_key(OTHER)) < self.cap.load(Relaxed)
    }

    /// Makes a group if there is room. Its metrics register later, outside any lock.
    fn make(&self, layer: &Arc<str>, name: &str) -> Option<Arc<Group>> {
        let mut by_name = self.by_name.write().unwrap_or_else(PoisonError::into_inner);
        if !by_name.contains_key(name) && self.has_room(&by_name, name) {
            let name = Arc::<str>::from(name);
            let statistics = ServiceStatistics::new(
                self.statistics_groups.load(Relaxed),
                self.samples_per_group.load(Relaxed),
            );
            let figures = Mutex::new((statistics, Tally::default()));
            let metrics = GroupMetrics::new(layer.clone(), name.clone());
            by_name.insert(name.clone(), Arc::new(Group { name, figures, metrics }));
        }
        by_name.get(name).cloned()
    }
}

impl Shared {
    /// The group for a name that the server chose.
    pub(crate) fn named_group(&self, name: &str) -> Grouping {
        self.group(name).map_or(Grouping::None, Grouping::Known)
    }

    /// The group for a name that the client chose.
    pub(crate) fn claimed_group(&self, name: &str) -> Grouping {
        let name = label(name);
        self.groups.find(&name).map_or_else(|_| Grouping::Claimed(name.into()), Grouping::Known)
    }

    /// The group that a call which has ended is counted in.
    #[inline]
    pub(super) fn resolve(&self, grouping: Grouping, success: bool) -> Option<Arc<Group>> {
        match grouping {
            Grouping::None => None,
            Grouping::Known(group) => Some(group),
            Grouping::Claimed(name) => self.group(if success { &name } else { OTHER }),
        }
    }

    fn group(&self, name: &str) -> Option<Arc<Group>> {
        let find_or_make = |name: &str| match self.groups.find(name) {
            Ok(group) => Some(group),
            Err(true) => self.groups.make(self.telemetry.name(), name),
            Err(false) => None,
        };
        find_or_make(&label(name)).or_else(|| find_or_make(OTHER))
    }
}

/// A name that stays one plain label value in any exporter's format.
fn label(name: &str) -> Cow<'_, str> {
    let name = truncated(name, MAX_NAME_BYTES);
    let special = |c: char| c.is_control() || c == '"' || c == '\\';
    match name {
        "" => OTHER.into(),
        _ if name.contains(special) => name.replace(special, "_").into(),
        _ => name.into(),
    }
}
