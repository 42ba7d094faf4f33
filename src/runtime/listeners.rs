//! The seam between calls and the stream of events. It does nothing while no listener is attached.

use std::task::Waker;

use crate::engine::{Engine, GroupId, Slot};
use crate::events::{CallRecord, Hub};
use crate::types::{Nanos, Outcome, Priority, Tenant};

/// What a call's record says besides its times and its group.
#[derive(Debug, Default)]
pub(super) struct RecordLabels {
    pub(super) priority: Priority,
    pub(super) tenant: Option<Tenant>,
}

#[derive(Debug)]
pub(super) struct Listeners {
    pub(super) hub: Hub,
}

impl Listeners {
    /// Notes a call that has been admitted, and tells whether it is being recorded.
    pub(super) fn admitted(&mut self, slot: &Slot) -> bool {
        !slot.is_nested() && self.hub.admitted(slot.started, slot.sequence)
    }

    /// Records the end of a call. Only one that is being recorded has `labels`.
    pub(super) fn ended(
        &mut self,
        engine: &Engine,
        slot: &Slot,
        labels: Option<RecordLabels>,
        outcome: Outcome,
        group: Option<GroupId>,
    ) {
        let Some(RecordLabels { priority, tenant }) = labels else { return };
        let record = CallRecord {
            position: 0,
            sequence: slot.sequence,
            group: group.and_then(|group| engine.traffic.ledger.group_name(group)).cloned(),
            priority,
            tenant,
            wait_ns: slot.started - slot.arrived,
            service_ns: engine.now() - slot.started,
            outcome,
            late: false,
        };
        self.hub.ended(engine.now(), record);
    }

    /// Releases the records that are due, and has up to `most` readers woken. Returns `true` if there is more to do.
    pub(super) fn advance(
        &mut self,
        now: Nanos,
        is_drained: bool,
        most: usize,
        mut wake: impl FnMut(Waker),
    ) -> bool {
        let was_pressing = self.hub.under_pressure();
        let has_records = self.hub.advance(now, is_drained);
        let mut woken = 0;
        while woken < most
            && let Some(reader) = self.hub.next_stirred()
        {
            wake(reader);
            woken += 1;
        }
        has_records || woken == most || was_pressing != self.hub.under_pressure()
    }
}
