//! Metrics and logs. Apart from `Telemetry::note`, all of it runs unlocked.

mod bottlenecks;
mod catalog;
mod contain;
mod gauges;
mod group;
mod instruments;
pub(crate) mod log;
mod names;
mod renewable;

use std::sync::Arc;

use catalog::Metrics;
pub(crate) use contain::contain;
use gauges::{Changes, Readings};
use group::{GroupMetrics, Groups};
use instruments::Seconds;
use names::Name;
use renewable::Renewable;

use crate::engine::{GroupId, Observation};
use crate::snapshot::Levels;
use crate::types::{Nanos, Outcome, Reason};

/// Histogram buckets for the `iss_*_seconds` metrics, from 100 µs to a minute.
///
/// Give them to your exporter, which otherwise renders summaries that cannot be added up.
pub const LATENCY_BUCKETS: &[f64] = &[
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0,
    30.0, 60.0,
];

/// Whether any version of `metrics` is compiled in.
const EXPORTS: bool = cfg!(any(feature = "metrics", feature = "metrics-0_24"));

#[derive(Debug)]
pub(crate) struct Telemetry {
    readings: Readings,
    metrics: Renewable<Metrics>,
    groups: Groups,
    name: Name,
}

impl Telemetry {
    pub(crate) fn new(name: &str) -> Self {
        Self {
            readings: Readings::default(),
            metrics: Renewable::default(),
            groups: Groups::default(),
            name: Name::claim(name),
        }
    }

    pub(crate) fn name(&self) -> &Arc<str> {
        &self.name.0
    }

    /// Takes handles from the current recorder, once. Tells whether this call did so.
    #[inline]
    pub(crate) fn register(&self) -> bool {
        let due = EXPORTS && !self.metrics.is_registered();
        if due {
            self.metrics.register(|| Metrics::register(self.name()));
        }
        due
    }

    /// Keeps every series alive, or brings it back, while the layer is in use.
    #[inline]
    pub(crate) fn renew_if_due(&self) {
        if self.metrics.renew_if_due(|| Metrics::register(self.name())) {
            self.publish(Changes::ALL);
        }
    }

    /// Stores the levels, under the lock that orders them. `publish` passes them on.
    #[inline]
    pub(crate) fn note(&self, levels: impl FnOnce() -> Levels) -> Changes {
        if EXPORTS && self.metrics.is_registered() { self.readings.store(&levels()) } else { Changes::NONE }
    }

    #[inline]
    pub(crate) fn publish(&self, changes: Changes) {
        self.record(|metrics| self.readings.publish(changes, &metrics.gauges));
    }

    /// Calls no recorder, so the lock may be held.
    pub(crate) fn add_group(&self, group: GroupId, name: &Arc<str>) {
        self.groups.add(group, GroupMetrics::new(self.name().clone(), name.clone()));
    }

    /// `wait` is set for a call that was admitted, and `service` for a success.
    #[inline(always)]
    pub(crate) fn ended(
        &self,
        group: Option<GroupId>,
        outcome: Outcome,
        wait: Option<Nanos>,
        service: Option<Nanos>,
    ) {
        if let Some(group) = self.groups.get(group) {
            group.ended(outcome, service);
        }
        self.record(|metrics| {
            metrics.calls[outcome as usize].increment(1);
            if let Some(wait) = wait {
                metrics.wait.record(Seconds(wait));
            }
            if let Some(service) = service {
                metrics.service.record(Seconds(service));
            }
        });
    }

    pub(crate) fn observe(&self, observation: Observation) {
        match observation {
            Observation::Rejected(reason, group) => {
                self.record(|metrics| metrics.rejected[reason as usize].increment(1));
                if let Some(group) = self.groups.get(group) {
                    group.rejected();
                }
            }
            Observation::WouldRefuse(reason) => {
                self.record(|metrics| metrics.shadow_rejected[reason as usize].increment(1))
            }
            Observation::Decided(cause) => {
                self.record(|metrics| metrics.decisions[cause as usize].increment(1))
            }
            Observation::Report(report) => log::report(self.name(), &report),
            Observation::Began { bottleneck, is_shadow } => {
                self.record(|metrics| {
                    if let Some(found) = metrics.bottlenecks.get(bottleneck.evidence as usize) {
                        found.increment(1);
                    }
                });
                log::began(self.name(), &bottleneck, is_shadow);
            }
            Observation::Ended(incident) => log::ended(self.name(), &incident),
            Observation::Figures(figures) => self.record(|_| bottlenecks::publish(self.name(), &figures)),
        }
    }

    /// Sets the fleet's gauges. That happens once a second, so no handle is kept.
    #[cfg(feature = "redis-1")]
    pub(crate) fn fleet(&self, store_is_up: bool, replicas: usize) {
        let gauges = [
            (
                ("iss_fleet_store_up", "1 unless the fleet's store is away, or has only just come back."),
                u8::from(store_is_up).into(),
            ),
            (("iss_fleet_replicas", "Replicas that are known to be live."), replicas as f64),
        ];
        for (gauge, value) in gauges {
            contain(|| instruments::Gauge::new(gauge, &[("name", self.name())]).set(value));
        }
    }

    pub(crate) fn job_ended(&self, outcome: Outcome) {
        self.record(|metrics| metrics.jobs[outcome as usize].increment(1));
    }

    pub(crate) fn job_rejected(&self, reason: Reason) {
        self.record(|metrics| metrics.jobs_rejected[reason as usize].increment(1));
    }

    #[inline(always)]
    fn record(&self, record: impl FnOnce(&Metrics)) {
        if EXPORTS {
            self.metrics.record(record);
        }
    }
}
