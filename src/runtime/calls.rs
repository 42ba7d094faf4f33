//! The calls that took the locked path: where each finds its answer, and what it is recorded under.

use std::task::Waker;

use slab::Slab;

use crate::engine::{Refusal, Slot};
use crate::words::{Priority, Rejection, Tenant};

/// What a call's record says besides its times and its group.
#[derive(Debug, Default)]
pub(super) struct Subject {
    pub(super) priority: Priority,
    pub(super) tenant: Option<Tenant>,
}

#[derive(Debug)]
enum Standing {
    Waiting(Option<Waker>),
    Running { slot: Slot, is_recorded: bool },
    Refused(Rejection),
}

#[derive(Debug, Default)]
pub(super) struct Calls(Slab<(Standing, Subject)>);

impl Calls {
    /// Adds a call that has no answer yet, and gives its key.
    pub(super) fn open(&mut self, subject: Subject) -> usize {
        self.0.insert((Standing::Waiting(None), subject))
    }

    /// Leaves a call its answer, and gives its waker.
    pub(super) fn answer(
        &mut self,
        key: usize,
        answer: Result<Slot, Refusal>,
        is_recorded: bool,
    ) -> Option<Waker> {
        let waker = self.swap_waker(key, None);
        self.0.get_mut(key)?.0 = match answer {
            Ok(slot) => Standing::Running { slot, is_recorded },
            Err(refusal) => Standing::Refused(refusal.rejection),
        };
        waker
    }

    /// A call's answer, if it has one. A refused call is gone once it has been told.
    pub(super) fn take_answer(&mut self, key: usize) -> Option<Result<Slot, Rejection>> {
        let answer = match &self.0.get(key)?.0 {
            Standing::Waiting(_) => return None,
            Standing::Running { slot, .. } => return Some(Ok(*slot)),
            Standing::Refused(rejection) => Err(rejection.clone()),
        };
        self.0.try_remove(key);
        Some(answer)
    }

    /// A running call's slot.
    pub(super) fn slot(&self, key: usize) -> Option<Slot> {
        if let Standing::Running { slot, .. } = &self.0.get(key)?.0 { Some(*slot) } else { None }
    }

    /// Swaps a waiting call's waker. For any other call, `waker` comes back.
    pub(super) fn swap_waker(&mut self, key: usize, waker: Option<Waker>) -> Option<Waker> {
        match self.0.get_mut(key) {
            Some((Standing::Waiting(registered), _)) => std::mem::replace(registered, waker),
            _ => waker,
        }
    }

    /// All keys are below this.
    pub(super) fn key_bound(&self) -> usize {
        self.0.capacity()
    }

    /// Removes a call. If it ran, gives its slot, and its subject if it is being recorded.
    pub(super) fn close(&mut self, key: usize) -> Option<(Slot, Option<Subject>)> {
        match self.0.try_remove(key)? {
            (Standing::Running { slot, is_recorded }, subject) => {
                Some((slot, is_recorded.then_some(subject)))
            }
            _ => None,
        }
    }
}
