//! The calls and jobs whose code this thread is running, innermost last.
//!
//! That tells a layer that a call is one which it has admitted already, and a ticket who awaits
//! it, with no allocation.

use std::cell::Cell;

use crate::jobs::Lender;

/// Holders that are nested deeper are not noted.
const DEEPEST: usize = 16;

/// A call or a job that holds a slot.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Holder {
    /// The address of the layer's shared state, which the holder keeps alive.
    pub(crate) layer: usize,
    /// The side whose calls its slot covers. `None` for a job that is no call.
    pub(crate) side: Option<Side>,
    pub(crate) lender: Option<Lender>,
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
        let holders = [const { Cell::new(Holder { layer: 0, side: None, lender: None }) }; DEEPEST];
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
            stack.holders.get(depth).inspect(|place| place.set(holder));
            Self { depth }
        })
    }

    #[inline]
    pub(crate) fn lender(&self) -> Option<Lender> {
        STACK.with(|stack| stack.holders.get(self.depth)?.get().lender)
    }
}

impl Drop for Scope {
    #[inline]
    fn drop(&mut self) {
        STACK.with(|stack| stack.depth.set(self.depth));
    }
}

/// Shows `visit` the innermost holder of one of the layer's slots, if there is one.
#[inline]
pub(crate) fn with_holder<T>(layer: usize, visit: impl FnOnce(&Cell<Holder>) -> T) -> Option<T> {
    STACK.with(|stack| {
        let mut entered = stack.holders.iter().take(stack.depth.get());
        entered.rfind(|holder| holder.get().layer == layer).map(visit)
    })
}
