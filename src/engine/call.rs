//! A call as the engine sees it: what it asks for, what it is given, and how it ends.

use super::ids::{BottleneckId, GroupId, LimitId, RouteId, TenantId};
use super::spec::{CallSpec, Terms};
use crate::mechanisms::BucketId;
use crate::types::{Nanos, Outcome, Priority, Reason, Rejection};

/// A call that asks for a slot.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Call {
    /// The runtime's name for the call, should it have to wait.
    pub(crate) key: usize,
    pub(crate) route: RouteId,
    pub(crate) group: Grouping,
    pub(crate) priority: Priority,
    pub(crate) tenant: Option<TenantId>,
    pub(crate) terms: Terms,
    pub(crate) deadline: Option<Nanos>,
    /// The call's deadline has passed, and the layer has been asked not to start such a call.
    pub(crate) is_expired: bool,
    pub(crate) is_retry: bool,
    /// The call is a health check or a scrape, which memory and signals never refuse.
    pub(crate) is_probe: bool,
    /// The call's unread body would hold up the other calls of its connection.
    pub(crate) cannot_wait: bool,
    /// How long recent calls have held their threads. Zero unless that is long.
    pub(crate) computes_for: Nanos,
}

/// The group that a call is counted in.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Grouping {
    #[default]
    None,
    Known(GroupId),
    /// The client chose the name. Only a gRPC success makes it a group, so that invented names cannot
    /// use up the cap.
    Claimed,
}

/// The right to run, held by one call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slot {
    pub(crate) sequence: u64,
    pub(crate) arrived: Nanos,
    pub(crate) started: Nanos,
    /// Whether the call's route was overloaded when the call began.
    pub(crate) is_overloaded: bool,
    pub(super) deadline: Nanos,
    pub(super) group: Grouping,
    /// The slot's number. Unlike `sequence`, it counts jobs and nested calls too.
    pub(super) serial: u64,
    pub(super) spec: CallSpec,
    /// The bottleneck of the call's route when the call began.
    pub(super) bottleneck: Option<BottleneckId>,
    /// The call's hold on its route's cache. `None` for a nested call, whose work its parent's route times.
    pub(super) cursor: Option<Cursor>,
    /// The call's bucket in the whole layer's cache, where the settings ask for one.
    pub(super) layer_bucket: Option<BucketId>,
    /// What the call's turn cost its tenant, if it had to wait.
    pub(super) charge: Option<Charge>,
}

impl Slot {
    pub(crate) fn route(&self) -> RouteId {
        self.spec.route
    }

    pub(crate) fn is_nested(&self) -> bool {
        self.cursor.is_none()
    }

    /// The cap of the call's entry, unless the call has borrowed its place there.
    pub(crate) fn entry_cap(&self) -> Option<LimitId> {
        self.spec.claims(None).map(|claim| claim.limit).find(|limit| matches!(limit, LimitId::Entry(_)))
    }

    /// The slot of one of the calls that share this one.
    pub(crate) fn begun_at(self, started: Nanos) -> Self {
        Self { arrived: started, started, ..self }
    }
}

/// What a route noted when it let a call in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cursor {
    pub(super) bucket: BucketId,
    /// The route's calls that were running already.
    pub(super) level: u32,
    /// Whether the call is one of its route's first, which give the usual latency.
    pub(super) is_early: bool,
}

/// What a call that waited was charged to its tenant's account.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Charge {
    pub(super) line: LimitId,
    pub(super) lane: usize,
    pub(super) flow: usize,
    /// The route's usual latency, and what was charged.
    pub(super) usual: Nanos,
    pub(super) amount: Nanos,
    /// The factor by which the call's time counts: its slots over its tenant's weight.
    pub(super) scale: f64,
    pub(super) as_stranger: bool,
}

/// The answer to a new call.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "a box would allocate for each call")]
pub(crate) enum Arrival {
    Admitted(Slot),
    /// The call is nested, and needs nothing that its parent lacks.
    Covered,
    /// The call waits, for this reason.
    Queued(Reason),
    Refused(Rejection),
}

/// How a call ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ending {
    pub(crate) outcome: Outcome,
    /// The server behind this client turned it down, or gave no answer. Enough of these set a cap.
    pub(crate) is_refused: bool,
    /// The pause that a server asked of this client.
    pub(crate) pause: Option<Nanos>,
    /// The answer, such as a 404, says that the request was wrong and not the service.
    pub(crate) blames_caller: bool,
    /// The answer is that of a gRPC method which exists.
    pub(crate) is_grpc: bool,
}

impl Ending {
    /// Whether the service failed the call.
    #[inline]
    pub(super) fn is_fault(&self) -> bool {
        matches!(self.outcome, Outcome::Failure | Outcome::Overload) && !self.blames_caller
    }

    /// Whether this ending can restrict nothing, and so need not reach the engine at once.
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        !self.is_refused
    }
}

impl From<Outcome> for Ending {
    #[inline]
    fn from(outcome: Outcome) -> Self {
        Self { outcome, is_refused: false, pause: None, blames_caller: false, is_grpc: false }
    }
}

impl Call {
    /// Calls of a higher rank are served first. Within a priority, first attempts outrank retries.
    pub(super) fn rank(&self) -> usize {
        2 * self.priority as usize + usize::from(!self.is_retry)
    }

    pub(super) fn priority_of(rank: usize) -> Option<Priority> {
        Priority::ALL.get(rank / 2).copied()
    }
}
