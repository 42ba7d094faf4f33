//! What the engine has decided besides its direct answers, for the runtime to pass on.

use super::call::Slot;
use super::ids::GroupId;
use crate::snapshot::{BottleneckSnapshot, Figures, Incident};
use crate::types::{Nanos, Reason, Rejection};

#[derive(Debug)]
pub(crate) enum Notice {
    /// The waiter with this key has its answer.
    Decided(usize, Result<Slot, Rejection>),
    Observed(Observation),
}

/// What the engine has done, for the metrics or the log.
#[derive(Debug)]
pub(crate) enum Observation {
    Rejected(Reason, Option<GroupId>),
    WouldRefuse(Reason),
    Decided(Cause),
    Report(Report),
    /// A bottleneck has been shown to be real.
    Began {
        bottleneck: Box<BottleneckSnapshot>,
        is_shadow: bool,
    },
    Ended(Box<Incident>),
    Figures(Box<Figures>),
}

/// The periodic report.
#[derive(Debug)]
pub(crate) struct Report {
    pub(crate) threshold_before: usize,
    pub(crate) threshold: usize,
    pub(crate) range: (usize, usize),
    pub(crate) reason: &'static str,
    pub(crate) direct_calls: usize,
    pub(crate) waiting: usize,
    pub(crate) workers_busy: usize,
    pub(crate) mean: Option<Nanos>,
    pub(crate) band: Option<(Nanos, Nanos)>,
    pub(crate) baseline: Option<Nanos>,
}

/// Declares each cause with its label in metrics and reports.
macro_rules! causes {
    ($($cause:ident = $label:literal,)*) => {
        /// Why a threshold is what it is.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Cause {
            $($cause,)*
        }

        impl Cause {
            pub(crate) const LABELS: &[&str] = &[$($label,)*];
        }
    };
}

causes! {
    Configured = "configured",
    Starting = "starting",
    Headroom = "headroom",
    NoQueue = "no_queue",
    Queueing = "queueing",
    Probe = "probe",
    Baseline = "baseline",
    Holding = "holding",
    Timeouts = "timeouts",
    Recovered = "recovered",
    Pushback = "pushback",
    BelowBand = "below_band",
    InBand = "in_band",
    AboveBand = "above_band",
}

impl Cause {
    pub(crate) fn as_str(self) -> &'static str {
        Self::LABELS.get(self as usize).copied().unwrap_or_default()
    }
}
