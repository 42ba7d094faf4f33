//! A call that the handler of another has made. It takes the stated limits that its parent lacks,
//! and borrows its parent's slots of those that they share.

use super::Engine;
use crate::engine::call::{Arrival, Call, Slot};
use crate::engine::spec::{CallSpec, Nesting, Role};

/// A call with this many around it is taken for a new one, so that no chain of spawned calls grows for ever.
const DEEPEST: u8 = 16;

/// The call whose handler makes a nested one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Parent {
    /// `None` if it holds no stated limit, or has ended.
    pub(crate) slot: Option<Slot>,
    /// Whether the nested call runs in another task. If it shares no limit, it is then a call like any other.
    pub(crate) is_elsewhere: bool,
}

impl Engine {
    pub(crate) fn arrive_within(&mut self, call: &Call, parent: &Parent) -> Arrival {
        let limits = self.traffic.limits();
        let around = parent.slot.and_then(|slot| slot.spec.nesting()).map_or(0, |nesting| nesting.depth);
        let needs_layer = limits.layer.is_stated() && parent.slot.is_some();
        let nesting = Nesting { depth: around.saturating_add(1), needs_layer, loan: None };
        let alone = self.spec_of(call, Role::Nested(nesting));
        let loan = parent.slot.and_then(|slot| slot.spec.lend(slot.serial, &alone, needs_layer));
        if parent.is_elsewhere && (loan.is_none() || around >= DEEPEST) {
            return self.arrive(call);
        }
        if limits.config.shadow || alone.claims(None).next().is_none() {
            return Arrival::Covered;
        }
        // While a sibling has the loan, free slots serve as well. If there are none, only the loan is sure to come.
        let borrower = CallSpec { role: Role::Nested(Nesting { loan, ..nesting }), ..alone };
        let goes_alone = self.line_for(&borrower, None).is_some() && self.line_for(&alone, None).is_none();
        match self.ask(call, if goes_alone { alone } else { borrower }) {
            (waiter, true) => self.defer(waiter),
            (waiter, false) => Arrival::Admitted(self.admit(&waiter, false)),
        }
    }
}
