//! What the lock guards: the engine, and the wakers of those who wait on it.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::task::Waker;

use slab::Slab;

use super::express::Loans;
use crate::cache::Cursor;
use crate::engine::{Bookmark, Cause, Engine, JobId, Notice, Place, Report, Slot};
use crate::rejection::{Reason, Rejection};

#[derive(Debug)]
pub(super) struct State {
    pub(super) loans: Loans,
    pub(super) engine: Engine,
    pub(super) effects: VecDeque<Effect>,
    pub(super) watchers: Watchers,
    pub(super) mailboxes: Slab<Mailbox>,
    pub(super) gates: HashMap<JobId, Gate>,
    pub(super) subscriptions: Slab<Subscription>,
}

/// Where a waiting call finds its answer.
#[derive(Debug)]
pub(super) enum Mailbox {
    Waiting(Place, Option<Waker>),
    Decided(Result<Slot, Rejection>),
}

/// What holds back a job's task until the job's turn.
#[derive(Debug)]
pub(super) enum Gate {
    Closed(Option<Waker>),
    Open,
}

/// What a listener and its backups have in common.
#[derive(Debug)]
pub(super) struct Subscription {
    pub(super) cursor: Option<Cursor>,
    /// The first event that is not acknowledged.
    pub(super) resume: Bookmark,
    /// The highest position that has been read.
    pub(super) read: u64,
    /// The one reader that is current.
    pub(super) reader: u64,
}

/// Foreign code that is due to run, which it may only do after unlocking.
#[derive(Debug)]
pub(super) enum Effect {
    Wake(Waker),
    Rejected(Reason),
    WouldRefuse(Reason),
    Threshold(Cause),
    Report(Report),
}

/// Tasks that wait for the next event, or for the end of a drain.
#[derive(Debug, Default)]
pub(super) struct Watchers {
    pub(super) parked: BTreeMap<u64, Waker>,
    last_id: u64,
    /// The newest event when they were last woken.
    position: u64,
}

impl Watchers {
    pub(super) fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

impl State {
    pub(super) fn new(engine: Engine) -> Self {
        Self {
            loans: Loans::default(),
            engine,
            effects: VecDeque::with_capacity(8),
            watchers: Watchers::default(),
            mailboxes: Slab::new(),
            gates: HashMap::new(),
            subscriptions: Slab::new(),
        }
    }

    /// Gives out free slots, and queues the effects of all that has been decided.
    /// Returns `true` if there are more slots to give out.
    #[inline]
    pub(super) fn dispatch(&mut self) -> bool {
        let more = self.engine.dispatch();
        if !self.engine.notices.is_empty() {
            self.deliver_notices();
        }
        if !self.watchers.parked.is_empty()
            && (self.engine.log_position() != self.watchers.position || self.engine.is_drained())
        {
            self.wake_watchers();
        }
        more
    }

    /// Parks a watcher that has seen every event so far. Hands back the waker that this replaces.
    pub(super) fn park(&mut self, id: u64, waker: Waker) -> Option<Waker> {
        if self.engine.log_position() != self.watchers.position {
            self.wake_watchers();
        }
        self.watchers.parked.insert(id, waker)
    }

    pub(super) fn wake_watchers(&mut self) {
        self.watchers.position = self.engine.log_position();
        while let Some((_, waker)) = self.watchers.parked.pop_first() {
            self.effects.push_back(Effect::Wake(waker));
        }
    }

    pub(super) fn deliver_notices(&mut self) {
        for notice in self.engine.notices.drain(..) {
            let effect = match notice {
                Notice::Decided(key, answer) => {
                    self.effects
                        .extend(answer.as_ref().err().map(|refusal| Effect::Rejected(refusal.reason)));
                    let mailbox = self.mailboxes.get_mut(key);
                    match mailbox.map(|mailbox| std::mem::replace(mailbox, Mailbox::Decided(answer))) {
                        Some(Mailbox::Waiting(_, Some(waker))) => Effect::Wake(waker),
                        _ => continue,
                    }
                }
                Notice::JobStarted(job) => match self.gates.insert(job, Gate::Open) {
                    Some(Gate::Closed(Some(waker))) => Effect::Wake(waker),
                    _ => continue,
                },
                Notice::Threshold(cause) => Effect::Threshold(cause),
                Notice::WouldRefuse(reason) => Effect::WouldRefuse(reason),
                Notice::Report(report) => Effect::Report(report),
            };
            self.effects.push_back(effect);
        }
    }
}
