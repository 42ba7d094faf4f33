//! Why a bottleneck holds calls back.

use std::fmt;

/// What has been seen of a bottleneck. It displays as a sentence for an operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Evidence {
    /// Calls are piling up, and no queue has been shown. They are delayed briefly, and not refused.
    Suspected,
    /// More calls in flight brought later answers, and no more of them.
    Queue,
    /// The route's running calls are not being answered.
    Unanswered,
    /// The service refuses calls above a certain number in flight.
    Refusals,
    /// The server has asked this client for a pause.
    Pause,
    /// A limit that you stated refuses calls, or the inner service is not ready.
    Limit,
    /// A tenant's cap refuses its calls.
    TenantCap,
    /// Memory is near its limit.
    Memory,
    /// A signal of your own is near its limit.
    Signal,
    /// Most answers are errors. The layer holds no call back for that.
    Failures,
}

impl Evidence {
    pub(crate) const ALL: [Self; 10] = [
        Self::Suspected,
        Self::Queue,
        Self::Unanswered,
        Self::Refusals,
        Self::Pause,
        Self::Limit,
        Self::TenantCap,
        Self::Memory,
        Self::Signal,
        Self::Failures,
    ];
    /// The kinds of evidence that a bottleneck can have, which come first.
    pub(crate) const OF_BOTTLENECKS: [Self; 6] =
        [Self::Suspected, Self::Queue, Self::Unanswered, Self::Refusals, Self::Pause, Self::Limit];

    /// The value of the `evidence` label in metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Suspected => "suspected",
            Self::Queue => "queue",
            Self::Unanswered => "unanswered",
            Self::Refusals => "refusals",
            Self::Pause => "pause",
            Self::Limit => "limit",
            Self::TenantCap => "tenant_cap",
            Self::Memory => "memory",
            Self::Signal => "signal",
            Self::Failures => "failures",
        }
    }
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Suspected => {
                "Calls are piling up. They are delayed briefly while the layer looks for a queue."
            }
            Self::Queue => {
                "More calls at once brought later answers, and no more of them. \
                 Add capacity to what these routes share, or find who sends the extra calls."
            }
            Self::Unanswered => "Running calls are not being answered. Check what they depend on.",
            Self::Refusals => {
                "The server refuses calls beyond a certain number at once. Check that server, or its quota."
            }
            Self::Pause => "The server has asked for a pause. Check that server, or its quota.",
            Self::Limit => {
                "A limit in the settings was reached, or the service was not ready. \
                 Raise the limit if the service has room."
            }
            Self::TenantCap => "A tenant reached its cap. Raise that if its calls are wanted.",
            Self::Memory => "Memory is near its limit. Find what holds it.",
            Self::Signal => "A signal of the application's own is near its limit. Find what is behind.",
            Self::Failures => "Most answers are errors. Check the service's own logs.",
        })
    }
}
