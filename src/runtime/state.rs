//! What the lock guards: the engine, jobs and events, and the wakers of those who wait on them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use super::calls::Calls;
use super::drains::Drains;
use super::folder::{Folder, fold_route};
use super::listeners::{Listeners, RecordLabels};
use super::scope::{Holder, HolderName};
use super::stripe::{Fold, Stripes};
use super::switches::Switches;
use super::timer::{Timer, TimerAction};
use crate::engine::{
    Arrival, Call, Ending, Engine, ExternalLoad, GroupId, Notice, Observation, Parent, Settings, Slot,
};
use crate::events::Hub;
use crate::jobs::Jobs;
use crate::snapshot::{Levels, Snapshot};
use crate::telemetry::Telemetry;
use crate::types::{Nanos, Outcome, Rejection};

/// The most waiters, jobs and readers that one turn of the lock answers.
const STEPS_PER_TURN: usize = 32;

/// Foreign code that is due to run, which it may only do after unlocking.
#[derive(Debug)]
pub(super) enum Effect {
    Wake(Waker),
    Timer(TimerAction),
    Observation(Observation),
}

/// The parts of the runtime that are outside the lock, and that a change of state must reach.
#[derive(Clone, Copy)]
pub(super) struct Unlocked<'a> {
    pub(super) stripes: &'a Stripes,
    pub(super) switches: &'a Switches,
    pub(super) telemetry: &'a Telemetry,
}

#[derive(Debug)]
pub(super) struct State {
    pub(super) engine: Engine,
    pub(super) jobs: Jobs,
    pub(super) listeners: Listeners,
    pub(super) calls: Calls,
    pub(super) folder: Folder,
    pub(super) timer: Timer,
    pub(super) drains: Drains,
    pub(super) effects: VecDeque<Effect>,
    /// The engine's notices, while they are being read.
    notices: Vec<Notice>,
    /// The number of groups that have their metrics.
    groups: u32,
}

impl State {
    pub(super) fn new(settings: Arc<Settings>, epoch: Nanos) -> Self {
        Self {
            jobs: Jobs::default(),
            listeners: Listeners { hub: Hub::new(&settings.config) },
            engine: Engine::new(settings, epoch),
            calls: Calls::default(),
            folder: Folder::default(),
            timer: Timer::default(),
            drains: Drains::default(),
            effects: VecDeque::with_capacity(STEPS_PER_TURN),
            notices: Vec::new(),
            groups: 0,
        }
    }

    pub(super) fn levels(&self) -> Levels {
        Levels {
            jobs_running: self.jobs.running(),
            jobs_waiting: self.jobs.waiting(),
            ..self.engine.levels()
        }
    }

    pub(super) fn snapshot(&mut self) -> Snapshot {
        let snapshot = self.engine.snapshot();
        Snapshot { levels: self.levels(), job_time: self.jobs.mean(), ..snapshot }
    }

    /// Whether a drain has begun, and all accepted work has ended.
    pub(super) fn is_drained(&self) -> bool {
        self.engine.is_draining() && self.engine.is_idle() && self.jobs.waiting() == 0
    }

    pub(super) fn next_time(&self) -> Nanos {
        self.engine
            .next_time()
            .min(self.listeners.hub.next_time())
            .min(self.drains.next_time(self.engine.now()))
    }

    /// Has the timer run on the caller's runtime, since the caller is about to depend on it.
    pub(super) fn depend_on_timer(&mut self) {
        if let Some(action) = self.timer.come_here() {
            self.effects.push_back(Effect::Timer(action));
        }
    }

    /// Asks the engine about a new call, whose key it fills in.
    pub(super) fn arrive(
        &mut self,
        call: Call,
        labels: RecordLabels,
        parent: Option<Holder>,
        unlocked: Unlocked<'_>,
    ) -> (usize, Arrival) {
        // Those who wait come first, and time may have made room for them.
        if self.jobs.waiting() > 0 || self.engine.has_waiters() {
            self.settle(unlocked);
        }
        if let Some(tenant) = &labels.tenant {
            self.engine.count_sender(call.route, tenant);
        }
        // A tenant whose cap is shared with other processes goes by a hash of its name there.
        let is_shared = self.engine.config().tenant_fleet_max_in_flight.is_some();
        let tenant = if is_shared { labels.tenant.clone() } else { None };
        let key = self.calls.open(labels);
        let parent = parent.map(|holder| self.parent(holder));
        let arrival = self.engine.arrive(&Call { key, ..call }, parent.as_ref());
        if let Some(tenant) = &tenant {
            self.engine.traffic.stated.accounts.name(tenant);
        }
        self.read_notices(unlocked);
        match &arrival {
            Arrival::Queued(_) => {}
            Arrival::Admitted(slot) => {
                self.calls.answer(key, Ok(*slot), self.listeners.admitted(slot));
            }
            Arrival::Covered | Arrival::Refused(_) => drop(self.calls.close(key)),
        }
        (key, arrival)
    }

    fn parent(&self, holder: Holder) -> Parent {
        let slot = match holder.name {
            HolderName::InCell => None,
            HolderName::Call { key, started } => {
                self.calls.slot(key as usize).filter(|slot| slot.started == started)
            }
            HolderName::Job(job) => self.jobs.slot(job),
        };
        Parent { slot, is_elsewhere: holder.is_carried }
    }

    /// Ends a call that ran, and gives its group. Only a call that is being recorded has `labels`.
    pub(super) fn finish(
        &mut self,
        slot: &Slot,
        labels: Option<RecordLabels>,
        ending: &Ending,
        thread: usize,
        unlocked: Unlocked<'_>,
    ) -> Option<GroupId> {
        // A call that is given up is a sign of a hang only if no thread has had an answer.
        let is_unanswered = matches!(ending.outcome, Outcome::Cancelled | Outcome::Overload);
        fold_route(&mut self.engine, unlocked.stripes, thread, slot.route(), Fold::Ended, is_unanswered);
        let group = self.engine.finish(slot, ending);
        self.listeners.ended(&self.engine, slot, labels, ending.outcome, group);
        // Its place in the route's allowance is free again.
        fold_route(&mut self.engine, unlocked.stripes, thread, slot.route(), Fold::Ended, false);
        group
    }

    /// Ends a call whose inner service was not ready in time.
    pub(super) fn give_up(&mut self, slot: &Slot, labels: Option<RecordLabels>) -> Rejection {
        let (rejection, group) = self.engine.give_up(slot);
        self.listeners.ended(&self.engine, slot, labels, Outcome::Cancelled, group);
        rejection
    }

    /// Does a bounded part of all that follows from a change. Returns `true` if there is more to do.
    pub(super) fn settle(&mut self, unlocked: Unlocked<'_>) -> bool {
        self.tell_engine();
        self.folder.advance(&mut self.engine, unlocked.stripes);
        let is_busy = (0..STEPS_PER_TURN).all(|_| self.step(unlocked));
        let (now, is_drained) = (self.engine.now(), self.is_drained());
        unlocked.switches.set_overloaded_until(self.engine.overloaded_until());
        let mut wake = |waker| self.effects.push_back(Effect::Wake(waker));
        let has_records = self.listeners.advance(now, is_drained, STEPS_PER_TURN, &mut wake);
        if self.drains.is_over(now, is_drained) {
            for waker in self.drains.wakers.iter_mut().filter_map(|(_, waker)| waker.take()) {
                wake(waker);
            }
        }
        is_busy || has_records
    }

    /// Passes on what the engine has decided.
    pub(super) fn read_notices(&mut self, unlocked: Unlocked<'_>) {
        while let Some(name) = self.engine.traffic.ledger.group_name(GroupId(self.groups)) {
            unlocked.telemetry.add_group(GroupId(self.groups), name);
            self.groups += 1;
        }
        if self.engine.notices().is_empty() {
            return;
        }
        self.notices.append(self.engine.notices());
        for notice in self.notices.drain(..) {
            match notice {
                Notice::Decided(key, answer) => {
                    let is_recorded = answer.as_ref().is_ok_and(|slot| self.listeners.admitted(slot));
                    if let Some(waker) = self.calls.answer(key, answer, is_recorded) {
                        self.effects.push_back(Effect::Wake(waker));
                    }
                }
                Notice::Observed(mut observation) => {
                    if let Observation::Report(report) = &mut observation {
                        report.waiting += self.jobs.waiting();
                        report.workers_busy = self.jobs.running();
                    }
                    self.effects.push_back(Effect::Observation(observation));
                }
            }
        }
    }

    /// Closes cells, starts a job or answers a waiter. Returns `false` if nothing was to be done.
    fn step(&mut self, unlocked: Unlocked<'_>) -> bool {
        self.read_notices(unlocked);
        self.tell_engine();
        let has_stepped = self.folder.close_next(&mut self.engine, unlocked.stripes)
            || self.start_job()
            || self.engine.dispatch_one();
        if has_stepped {
            self.read_notices(unlocked);
            self.tell_engine();
        }
        has_stepped
    }

    /// Gives the next job its turn. Returns `false` if there is no job or no room.
    fn start_job(&mut self) -> bool {
        let Some(waker) = self.jobs.start_next(&mut self.engine) else { return false };
        if let Some(waker) = waker {
            self.effects.push_back(Effect::Wake(waker));
        }
        true
    }

    /// Tells the engine all that it knows of jobs and listeners.
    #[inline]
    fn tell_engine(&mut self) {
        self.engine.traffic.external = ExternalLoad {
            job_slots: self.jobs.slots(),
            listener_presses: self.listeners.hub.under_pressure(),
            needs_every_call: self.listeners.hub.is_recording() || self.jobs.waiting() > 0,
        };
    }
}
