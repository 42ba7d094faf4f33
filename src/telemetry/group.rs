//! The metrics of one group of calls.

use std::sync::{Arc, OnceLock};

use super::instruments::{Counter, Description, Histogram, Seconds};
use super::renewable::Renewable;
use crate::engine::GroupId;
use crate::types::{Nanos, Outcome};

const CALLS: Description =
    ("iss_group_calls_total", "A group's calls that were not refused, by how they ended.");
const REJECTED: Description = ("iss_group_rejected_total", "A group's calls that were refused.");
const SERVICE: Description =
    ("iss_group_service_seconds", "Seconds from admission to answer, for a group's successes.");

const CHUNK: usize = 256;

/// Every group's metrics, by its number. They are found with no lock and no count.
#[derive(Debug, Default)]
pub(super) struct Groups(OnceLock<Box<[Chunk; CHUNK + 1]>>);

type Chunk = OnceLock<Box<[OnceLock<Box<GroupMetrics>>; CHUNK]>>;

impl Groups {
    pub(super) fn add(&self, GroupId(id): GroupId, metrics: GroupMetrics) {
        let chunks = self.0.get_or_init(|| Box::new([const { OnceLock::new() }; CHUNK + 1]));
        if let Some(chunk) = chunks.get(id as usize / CHUNK) {
            chunk.get_or_init(|| Box::new([const { OnceLock::new() }; CHUNK]))[id as usize % CHUNK]
                .get_or_init(|| Box::new(metrics));
        }
    }

    #[inline]
    pub(super) fn get(&self, group: Option<GroupId>) -> Option<&GroupMetrics> {
        let id = group?.0 as usize;
        self.0.get()?.get(id / CHUNK)?.get()?[id % CHUNK].get().map(|metrics| &**metrics)
    }
}

#[derive(Debug)]
pub(super) struct GroupMetrics {
    layer: Arc<str>,
    group: Arc<str>,
    handles: Renewable<Handles>,
}

#[derive(Debug)]
struct Handles {
    calls: [Counter; Outcome::ALL.len()],
    rejected: Counter,
    service: Histogram,
}

impl GroupMetrics {
    /// Calls no recorder.
    pub(super) fn new(layer: Arc<str>, group: Arc<str>) -> Self {
        Self { layer, group, handles: Renewable::default() }
    }

    pub(super) fn ended(&self, outcome: Outcome, service: Option<Nanos>) {
        self.record(|handles| {
            handles.calls[outcome as usize].increment(1);
            if let Some(service) = service {
                handles.service.record(Seconds(service));
            }
        });
    }

    pub(super) fn rejected(&self) {
        self.record(|handles| handles.rejected.increment(1));
    }

    fn record(&self, record: impl FnOnce(&Handles)) {
        if !self.handles.is_registered() {
            self.handles.register(|| self.register());
        }
        self.handles.renew_if_due(|| self.register());
        self.handles.record(record);
    }

    fn register(&self) -> Handles {
        let (name, group) = (("name", &*self.layer), ("group", &*self.group));
        Handles {
            calls: Outcome::ALL
                .map(|outcome| Counter::live(CALLS, &[name, group, ("outcome", outcome.as_str())])),
            rejected: Counter::live(REJECTED, &[name, group]),
            service: Histogram::new(SERVICE, &[name, group]),
        }
    }
}
