//! The calls that took the locked path: where each finds its answer, and what it is recorded under.

use std::task::Waker;

use slab::Slab;

use super::listeners::RecordLabels;
use crate::engine::Slot;
use crate::types::Rejection;

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "a box would allocate for each call")]
enum CallState {
    Waiting(Option<Waker>),
    Running { slot: Slot, is_recorded: bool },
    Refused(Rejection),
}

#[derive(Debug, Default)]
pub(super) struct Calls(Slab<(CallState, RecordLabels)>);

impl Calls {
    /// Adds a call that has no answer yet, and gives its key.
    pub(super) fn open(&mut self, labels: RecordLabels) -> usize {
        self.0.insert((CallState::Waiting(None), labels))
    }

    /// Leaves a call its answer, and gives its waker.
    pub(super) fn answer(
        &mut self,
        key: usize,
        answer: Result<Slot, Rejection>,
        is_recorded: bool,
    ) -> Option<Waker> {
        let waker = self.swap_waker(key, None);
        self.0.get_mut(key)?.0 = match answer {
            Ok(slot) => CallState::Running { slot, is_recorded },
            Err(rejection) => CallState::Refused(rejection),
        };
        waker
    }

    /// A call's answer, if it has one. A refused call is gone once it has been told.
    pub(super) fn take_answer(&mut self, key: usize) -> Option<Result<Slot, Rejection>> {
        let answer = match &self.0.get(key)?.0 {
            CallState::Waiting(_) => return None,
            CallState::Running { slot, .. } => return Some(Ok(*slot)),
            CallState::Refused(rejection) => Err(rejection.clone()),
        };
        self.0.try_remove(key);
        Some(answer)
    }

    /// A running call's slot.
    pub(super) fn slot(&self, key: usize) -> Option<Slot> {
        if let CallState::Running { slot, .. } = &self.0.get(key)?.0 { Some(*slot) } else { None }
    }

    /// Swaps a waiting call's waker. For any other call, `waker` comes back.
    pub(super) fn swap_waker(&mut self, key: usize, waker: Option<Waker>) -> Option<Waker> {
        match self.0.get_mut(key) {
            Some((CallState::Waiting(registered), _)) => std::mem::replace(registered, waker),
            _ => waker,
        }
    }

    /// All keys are below this.
    pub(super) fn key_bound(&self) -> usize {
        self.0.capacity()
    }

    /// Removes a call. If it ran, gives its slot, and its labels if it is being recorded.
    pub(super) fn close(&mut self, key: usize) -> Option<(Slot, Option<RecordLabels>)> {
        match self.0.try_remove(key)? {
            (CallState::Running { slot, is_recorded }, labels) => Some((slot, is_recorded.then_some(labels))),
            _ => None,
        }
    }
}
