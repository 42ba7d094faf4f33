//! A call that the handler of another has made. It takes the stated limits that its parent lacks,
//! and borrows its parent's slots of those that they share.

use super::place::line_for;
use crate::engine::call::{Call, Slot};
use crate::engine::limits::Limits;
use crate::engine::queue::Queue;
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

/// What a call that has a parent needs.
pub(crate) enum NestedCall {
    /// All its limits, like a call with no parent.
    Independent,
    /// Nothing that its parent lacks.
    Covered,
    Needs(CallSpec),
}

impl NestedCall {
    pub(crate) fn of(call: &Call, parent: &Parent, limits: &Limits<'_>, queue: &Queue) -> Self {
        let around = parent.slot.and_then(|slot| slot.spec.nesting()).map_or(0, |nesting| nesting.depth);
        let needs_layer = limits.layer.is_stated() && parent.slot.is_some();
        let nesting = Nesting { depth: around.saturating_add(1), needs_layer, loan: None };
        let alone = limits.spec_of(call, Role::Nested(nesting));
        let loan = parent.slot.and_then(|slot| slot.spec.lend(slot.serial, &alone, needs_layer));
        if parent.is_elsewhere && (loan.is_none() || around >= DEEPEST) {
            return Self::Independent;
        }
        if limits.config.shadow || alone.claims(None).next().is_none() {
            return Self::Covered;
        }
        // While a sibling has the loan, free slots serve as well. If there are none, only the loan is sure to come.
        let borrower = CallSpec { role: Role::Nested(Nesting { loan, ..nesting }), ..alone };
        let waits = |spec| line_for(spec, None, limits, queue).is_some();
        Self::Needs(if waits(&borrower) && !waits(&alone) { alone } else { borrower })
    }
}
