//! What is kept of an overload.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::evidence::Evidence;

/// A time in which calls were held back, failed or went unanswered, with brief gaps joined. It displays
/// as a sentence that says what happened.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Incident {
    /// Counted from 1 in each layer.
    pub(crate) number: u64,
    #[cfg_attr(feature = "serde", serde(serialize_with = "super::units::date"))]
    pub(crate) start: SystemTime,
    pub(crate) seconds: f64,
    pub(crate) is_over: bool,
    pub(crate) is_shadow: bool,
    pub(crate) kind: IncidentKind,
    pub(crate) evidence: Evidence,
    pub(crate) sentence: Arc<str>,
    pub(crate) advice: Arc<str>,
    pub(crate) settings: Arc<str>,
    pub(crate) pool: Option<Arc<str>>,
    #[cfg_attr(not(feature = "serde"), expect(dead_code))]
    pub(crate) routes: Arc<[Arc<str>]>,
    pub(crate) answered: u64,
    pub(crate) delayed: u64,
    pub(crate) refused: u64,
    pub(crate) capacity: f64,
    pub(crate) peak_demand: f64,
    pub(crate) by_route: Arc<[IncidentRoute]>,
    pub(crate) tenants: Arc<[IncidentTenant]>,
}

/// What brought an [`Incident`] about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum IncidentKind {
    /// More calls came, most of all on the incident's first route.
    DemandRose,
    /// The routes could answer fewer calls than they had before.
    CapacityFell,
    /// A route's calls were not answered at all.
    StoppedAnswering,
    /// Most of a route's answers were errors.
    Failing,
    /// A limit in the settings was lowered, or set.
    LimitFell,
    /// Memory, or a signal of your own, was near its limit.
    NearLimit,
    /// A tenant sent more calls than its cap allows.
    TenantCapped,
}

impl Incident {
    /// When the incident's bottleneck was shown, or its answers stopped.
    pub fn start(&self) -> SystemTime {
        self.start
    }

    /// How long the incident lasted, or has so far.
    pub fn duration(&self) -> Duration {
        Duration::try_from_secs_f64(self.seconds).unwrap_or_default()
    }

    /// Whether the incident has ended. If its routes are in trouble again within 5 s, it goes on.
    pub fn is_over(&self) -> bool {
        self.is_over
    }

    /// Whether the layer was in shadow mode, so that the counts are what would have happened.
    pub fn is_shadow(&self) -> bool {
        self.is_shadow
    }

    /// What brought it about.
    pub fn kind(&self) -> IncidentKind {
        self.kind
    }

    /// Why calls were held back, for most of its time.
    pub fn evidence(&self) -> Evidence {
        self.evidence
    }

    /// The pool that the settings state for its routes, if any.
    pub fn pool(&self) -> Option<&str> {
        self.pool.as_deref()
    }

    /// A sentence on what to change in the settings. Empty unless it has shown that.
    pub fn advice(&self) -> &str {
        &self.advice
    }

    /// The incident's advice as lines to append to the settings file. Empty unless they fit the settings in force,
    /// and match no other route.
    pub fn settings(&self) -> &str {
        &self.settings
    }

    /// All its routes. The first is the one whose demand rose most.
    pub fn routes(&self) -> &[IncidentRoute] {
        &self.by_route
    }

    /// How many calls were answered, with any status.
    pub fn answered(&self) -> u64 {
        self.answered
    }

    /// How many calls waited before they ran.
    pub fn delayed(&self) -> u64 {
        self.delayed
    }

    /// How many calls were refused.
    pub fn refused(&self) -> u64 {
        self.refused
    }

    /// The calls a second that its routes answered while they were full.
    pub fn capacity(&self) -> f64 {
        self.capacity
    }

    /// The most calls a second that they got, refused ones too.
    pub fn peak_demand(&self) -> f64 {
        self.peak_demand
    }

    /// Up to five tenants that sent the most calls, the heaviest first.
    pub fn tenants(&self) -> &[IncidentTenant] {
        &self.tenants
    }
}

impl std::fmt::Display for Incident {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.sentence)
    }
}

/// One route's part in an [`Incident`].
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct IncidentRoute {
    pub(crate) name: Arc<str>,
    pub(crate) answered: u64,
    pub(crate) delayed: u64,
    pub(crate) refused: u64,
    pub(crate) failed: u64,
    pub(crate) unanswered: u64,
    pub(crate) demand_before: Option<f64>,
    pub(crate) peak_demand: f64,
    pub(crate) capacity: f64,
}

impl IncidentRoute {
    /// The route's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How many of its calls were answered, with any status.
    pub fn answered(&self) -> u64 {
        self.answered
    }

    /// How many of its calls waited before they ran.
    pub fn delayed(&self) -> u64 {
        self.delayed
    }

    /// How many of its calls were refused.
    pub fn refused(&self) -> u64 {
        self.refused
    }

    /// How many of its answers were errors. A 4xx is none.
    pub fn failed(&self) -> u64 {
        self.failed
    }

    /// How many of its calls got neither an answer nor a refusal, or have had none so far.
    pub fn unanswered(&self) -> u64 {
        self.unanswered
    }

    /// The route's calls a second before the trouble. `None` if it had never been calm.
    pub fn demand_before(&self) -> Option<f64> {
        self.demand_before
    }

    /// The route's calls a second at the incident's peak.
    pub fn peak_demand(&self) -> f64 {
        self.peak_demand
    }
}

/// A tenant that sent many of an [`Incident`]'s calls.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct IncidentTenant {
    pub(crate) name: Arc<str>,
    #[cfg_attr(feature = "serde", serde(skip))]
    #[cfg_attr(not(feature = "status-page"), expect(dead_code))]
    pub(crate) digest: u64,
    pub(crate) calls: u64,
}

impl IncidentTenant {
    /// The tenant's name, made safe for a log as a group's is.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The tenant sent at least this many calls. Among up to 32 tenants the count is exact.
    pub fn calls(&self) -> u64 {
        self.calls
    }
}
