//! The calls and jobs whose code this thread is running, innermost last.
//!
//! That tells a layer whose handler makes a call, and a ticket who awaits
//! it, with no allocation.

use std::cell::Cell;

use crate::jobs::{JobId, Lender};
use crate::types::Nanos;

/// Holders that are nested deeper are not noted.
const DEEPEST: usize = 16;

/// A call or a job that holds a slot.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Holder {
    /// The address of the layer's shared state, which the holder keeps alive unless it is carried.
    pub(crate) layer: usize,
    /// The side whose calls its slot covers. `None` for a job that is no call.
    pub(crate) side: Option<Side>,
    pub(crate) lender: Option<Lender>,
    pub(crate) name: HolderName,
    /// Whether this is another task, to which `carry` has brought it.
    pub(crate) is_carried: bool,
}

/// How a holder's slot is found under the lock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum HolderName {
    /// A call that began in a cell, and so holds no stated limit.
    InCell,
    /// A running call. Its start tells it from a later call that has the same key.
    Call {
        key: u32,
        started: Nanos,
    },
    Job(JobId),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Side {
    #[default]
    Server,
    Client,
}

struct Stack {
    depth: Cell<usize>,
    holders: [Cell<Holder>; DEEPEST],
}

thread_local! {
    static STACK: Stack = const {
        const NOBODY: Holder = Holder { layer: 0, side: None, lender: None, name: HolderName::InCell, is_carried: false };
        let holders = [const { Cell::new(NOBODY) }; DEEPEST];
        Stack { depth: Cell::new(0), holders }
    };
}

/// A holder's time on this thread.
#[must_use]
pub(crate) struct Scope {
    depth: usize,
}

impl Scope {
    #[inline]
    pub(crate) fn enter(holder: Holder) -> Self {
        STACK.with(|stack| {
            let depth = stack.depth.replace(stack.depth.get() + 1);
            if let Some(place) = stack.holders.get(depth) {
                place.set(holder);
            }
            Self { depth }
        })
    }

    /// Enters several holders, the outermost first.
    pub(crate) fn enter_all(holders: &[Holder]) -> Self {
        let scope = Self { depth: STACK.with(|stack| stack.depth.get()) };
        for holder in holders {
            std::mem::forget(Self::enter(*holder));
        }
        scope
    }

    /// The name under which the holder lends its slot, which a ticket may have given it meanwhile.
    #[inline]
    pub(super) fn lender(&self) -> Option<Lender> {
        STACK.with(|stack| stack.holders.get(self.depth)?.get().lender)
    }
}

impl Drop for Scope {
    #[inline]
    fn drop(&mut self) {
        STACK.with(|stack| stack.depth.set(self.depth));
    }
}

/// The innermost holder of one of the layer's slots.
#[inline]
pub(crate) fn holder(layer: usize) -> Option<Holder> {
    if STACK.with(|stack| stack.depth.get()) == 0 { None } else { find_holder(layer) }
}

#[inline(never)]
fn find_holder(layer: usize) -> Option<Holder> {
    STACK.with(|stack| {
        stack.holders.iter().take(stack.depth.get()).map(Cell::get).rfind(|holder| holder.layer == layer)
    })
}

/// Shows `visit` the innermost one that runs in this task, if there is one.
pub(crate) fn with_own_holder<T>(layer: usize, visit: impl FnOnce(&Cell<Holder>) -> T) -> Option<T> {
    STACK.with(|stack| {
        let mut entered = stack.holders.iter().take(stack.depth.get());
        entered.rfind(|holder| holder.get().layer == layer && !holder.get().is_carried).map(visit)
    })
}

/// The innermost holder of each layer that may hold a stated limit, as another task is to see it.
pub(super) fn to_carry() -> Box<[Holder]> {
    STACK.with(|stack| {
        let entered = stack.holders.iter().take(stack.depth.get()).map(Cell::get);
        let asked = entered.filter(|own| {
            own.name != HolderName::InCell
                && holder(own.layer).is_some_and(|innermost| innermost.name == own.name)
        });
        asked.map(|holder| Holder { is_carried: true, ..holder }).collect()
    })
}
