//! How a snapshot's figures serialise.

use std::time::SystemTime;

use serde::{Serialize, Serializer};

use crate::types::{self, Nanos, Outcome, Reason};

pub(super) fn millis<S: Serializer>(span: &Option<Nanos>, serializer: S) -> Result<S::Ok, S::Error> {
    span.map(types::millis).serialize(serializer)
}

pub(crate) fn date<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&humantime::format_rfc3339_millis(*time))
}

pub(super) fn by_outcome<S: Serializer>(counts: &[u64], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(Outcome::ALL.map(Outcome::as_str).iter().zip(counts))
}

pub(super) fn by_reason<S: Serializer>(counts: &[u64], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(Reason::ALL.map(Reason::as_str).iter().zip(counts))
}
