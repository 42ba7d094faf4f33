//! What listeners receive.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use crate::types::{Nanos, Outcome, Priority, Tenant};

/// An entry in the ordered stream of calls.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(tag = "type", rename_all = "snake_case")
)]
#[non_exhaustive]
pub enum Event {
    /// A call has ended.
    Call(CallRecord),
    /// These calls have not ended, and the stream goes on without them. Each follows later, late.
    Gap(Gap),
    /// This listener fell behind, and these records are gone.
    Missed(Missed),
}

impl Event {
    /// The event's place in the stream, which rises from 1. Replay and acknowledgement use it.
    pub fn position(&self) -> u64 {
        match self {
            Self::Call(record) => record.position,
            Self::Gap(gap) => gap.position,
            Self::Missed(missed) => missed.position,
        }
    }
}

/// One admitted call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct CallRecord {
    pub(crate) position: u64,
    pub(crate) sequence: u64,
    #[cfg_attr(feature = "serde", serde(default))]
    pub(crate) group: Option<Arc<str>>,
    pub(crate) priority: Priority,
    #[cfg_attr(feature = "serde", serde(default))]
    pub(crate) tenant: Option<Tenant>,
    pub(crate) wait_ns: Nanos,
    pub(crate) service_ns: Nanos,
    pub(crate) outcome: Outcome,
    pub(crate) late: bool,
}

impl CallRecord {
    /// The record's place in the stream.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The call's number in the order of admission, from 1.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// The call's group, if it had one.
    pub fn group(&self) -> Option<&str> {
        self.group.as_deref()
    }

    /// The call's priority.
    pub fn priority(&self) -> Priority {
        self.priority
    }

    /// The call's tenant, if it had one.
    pub fn tenant(&self) -> Option<&Tenant> {
        self.tenant.as_ref()
    }

    /// The time from arrival to admission.
    pub fn wait(&self) -> Duration {
        Duration::from_nanos(self.wait_ns)
    }

    /// The time from admission to the end.
    pub fn service_time(&self) -> Duration {
        Duration::from_nanos(self.service_ns)
    }

    /// How the call ended.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// Whether an earlier [`Gap`] covered this call, so that it comes out of order.
    pub fn is_late(&self) -> bool {
        self.late
    }
}

/// Calls that the stream stopped waiting for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Gap {
    pub(crate) position: u64,
    pub(crate) first: u64,
    pub(crate) last: u64,
}

impl Gap {
    /// The sequence numbers of those calls.
    pub fn sequences(&self) -> RangeInclusive<u64> {
        self.first..=self.last
    }
}

/// Events that left the cache before a listener read them. Its position is that of the last one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Missed {
    pub(crate) position: u64,
    pub(crate) records: u64,
}

impl Missed {
    /// How many call records were missed. At the start of a replay, missed gaps count too.
    pub fn records(&self) -> u64 {
        self.records
    }
}
