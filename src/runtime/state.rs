//! What the lock guards: the engine, jobs and events, and the wakers of those who wait on them.

use std::collections::VecDeque;
use std::task::Waker;

use super::calls::{Calls, RecordLabels};
use super::drains::Drains;
use super::local::THREADS;
use super::scope::{Holder, HolderName};
use super::stripe::{Fold, Stripes};
use super::switches::Switches;
use super::timer::{Timer, TimerAction};
use crate::config::IssConfig;
use crate::engine::{
    Arrival, Call, Ending, Engine, ExternalLoad, GroupId, Notice, Parent, Refusal, Report, RouteId, Slot,
};
use crate::events::{CallRecord, Hub};
use crate::jobs::Jobs;
use crate::snapshot::{Levels, Snapshot};
use crate::telemetry::{Observation, Telemetry};
use crate::types::{MILLISECOND, NEVER, Nanos, Outcome};

/// The most waiters, jobs and readers that one turn of the lock answers.
const STEPS_PER_TURN: usize = 32;
const OVERLOAD_STEP: Nanos = 50 * MILLISECOND;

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
    pub(super) events: Hub,
    pub(super) calls: Calls,
    pub(super) timer: Timer,
    pub(super) drains: Drains,
    effects: VecDeque<Effect>,
    /// The engine's notices, while they are being read.
    notices: Vec<Notice>,
    /// The calls that each stripe was last allowed.
    room_for_counted: usize,
    /// The keys of the routes whose cells are to close, and a list to reuse in each fold.
    closing: Vec<u64>,
    keys: Vec<u64>,
    last_fold: Nanos,
    groups: u32,
    overloaded_until: Nanos,
}

impl State {
    pub(super) fn new(config: IssConfig, epoch: Nanos) -> Self {
        Self {
            jobs: Jobs::default(),
            events: Hub::new(&config),
            engine: Engine::new(config, epoch),
            calls: Calls::default(),
            timer: Timer::default(),
            drains: Drains::default(),
            effects: VecDeque::with_capacity(STEPS_PER_TURN),
            notices: Vec::new(),
            room_for_counted: 0,
            closing: Vec::with_capacity(STEPS_PER_TURN),
            keys: Vec::with_capacity(64),
            last_fold: 0,
            groups: 0,
            overloaded_until: 0,
        }
    }

    pub(super) fn levels(&self) -> Levels {
        Levels {
            jobs_running: self.jobs.running(),
            jobs_waiting: self.jobs.waiting(),
            ..self.engine.levels()
        }
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        Snapshot { levels: self.levels(), job_time: self.jobs.mean(), ..self.engine.snapshot() }
    }

    /// Whether a drain has begun, and all accepted work has ended.
    pub(super) fn is_drained(&self) -> bool {
        self.engine.is_draining() && self.engine.is_idle() && self.jobs.waiting() == 0
    }

    pub(super) fn next_time(&self) -> Nanos {
        self.engine.next_time().min(self.events.next_time()).min(self.drains.next_time(self.engine.now()))
    }

    pub(super) fn push_effect(&mut self, effect: Option<Effect>) {
        self.effects.extend(effect);
    }

    #[inline]
    pub(super) fn pop_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    #[inline]
    pub(super) fn has_effects(&self) -> bool {
        !self.effects.is_empty()
    }

    /// Has the timer run on the caller's runtime, since the caller is about to depend on it.
    pub(super) fn depend_on_timer(&mut self) {
        self.effects.extend(self.timer.come_here().map(Effect::Timer));
    }

    /// Tells the engine of every call in a cell, and tells whether any has begun since the last sweep.
    pub(super) fn fold_all(&mut self, stripes: &Stripes) -> bool {
        let mut is_busy = false;
        for stripe in stripes.iter() {
            is_busy |= stripe.fold(&mut self.engine, &mut self.keys, self.last_fold);
        }
        is_busy
    }

    /// Brings the engine up to date with a route's cells: this thread's, and the others' if they are due or `is_urgent`.
    pub(super) fn fold_route(
        &mut self,
        stripes: &Stripes,
        thread: usize,
        route: RouteId,
        fold: Fold,
        is_urgent: bool,
    ) {
        let Some(key) = self.engine.counted_key(route) else { return };
        if self.engine.take_fold_of(route) || is_urgent {
            for stripe in stripes.iter() {
                stripe.fold_route(&mut self.engine, key, fold);
            }
        } else {
            stripes.get(thread).fold_route(&mut self.engine, key, fold);
        }
    }

    /// Sweeps if that is due, with every call counted. While calls come, the next sweep follows.
    fn advance(&mut self, stripes: &Stripes) {
        if !self.engine.sweep_is_due() {
            return self.engine.advance();
        }
        self.engine.set_threads(stripes.iter().count());
        let is_busy = self.fold_all(stripes);
        self.last_fold = self.engine.now();
        self.engine.advance();
        if is_busy {
            self.engine.note_activity();
        }
        for stripe in stripes.iter() {
            stripe.renew(&mut self.engine);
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
            self.engine.traffic.count_sender(call.route, tenant);
        }
        let tenant = labels.tenant.clone().filter(|_| self.engine.config().tenant_cap().is_some());
        let key = self.calls.open(labels);
        let arrival = match parent {
            Some(holder) => self.engine.arrive_within(&Call { key, ..call }, &self.parent(holder)),
            None => self.engine.arrive(&Call { key, ..call }),
        };
        if let Some(tenant) = &tenant {
            self.engine.traffic.name_tenant(tenant);
        }
        self.read_notices(unlocked);
        match &arrival {
            Arrival::Queued(_) => {}
            Arrival::Admitted(slot) => {
                let is_recorded = !slot.is_nested() && self.events.admitted(slot.started, slot.sequence);
                self.calls.answer(key, Ok(*slot), is_recorded);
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
        self.fold_route(unlocked.stripes, thread, slot.route(), Fold::Ended, is_unanswered);
        let group = self.engine.finish(slot, ending, self.engine.now());
        self.record(slot, labels, ending.outcome, group);
        // Its place in the route's allowance is free again.
        self.fold_route(unlocked.stripes, thread, slot.route(), Fold::Ended, false);
        group
    }

    /// Ends a call whose inner service was not ready in time.
    pub(super) fn give_up(&mut self, slot: &Slot, labels: Option<RecordLabels>) -> Refusal {
        let refusal = self.engine.give_up(slot);
        self.record(slot, labels, Outcome::Cancelled, refusal.group);
        refusal
    }

    /// Does a bounded part of all that follows from a change. Returns `true` if there is more to do.
    pub(super) fn settle(&mut self, unlocked: Unlocked<'_>) -> bool {
        self.tell_engine();
        self.advance(unlocked.stripes);
        let is_busy = (0..STEPS_PER_TURN).all(|_| self.step(unlocked));
        let (now, is_drained) = (self.engine.now(), self.is_drained());
        // In steps, so that a flood of refusals does not keep writing beside what every call reads.
        let until = self.engine.overloaded_until().checked_next_multiple_of(OVERLOAD_STEP).unwrap_or(NEVER);
        if std::mem::replace(&mut self.overloaded_until, until) != until {
            unlocked.switches.set_overloaded_until(until);
        }
        let was_pressing = self.events.under_pressure();
        let has_records = self.events.advance(now, is_drained);
        let readers = std::iter::from_fn(|| self.events.next_stirred()).take(STEPS_PER_TURN);
        let stirred = readers.map(|waker| self.effects.push_back(Effect::Wake(waker))).count();
        if self.drains.is_over(now, is_drained) {
            self.effects.extend(
                self.drains.wakers.iter_mut().filter_map(|(_, waker)| waker.take().map(Effect::Wake)),
            );
        }
        is_busy || has_records || stirred == STEPS_PER_TURN || was_pressing != self.events.under_pressure()
    }

    /// Passes on what the engine has decided.
    pub(super) fn read_notices(&mut self, unlocked: Unlocked<'_>) {
        while let Some(name) = self.engine.group_name(GroupId(self.groups)) {
            unlocked.telemetry.add_group(GroupId(self.groups), name);
            self.groups += 1;
        }
        if self.engine.traffic.notices().is_empty() {
            return;
        }
        self.notices.append(self.engine.traffic.notices());
        for notice in self.notices.drain(..) {
            let observation = match notice {
                Notice::Decided(key, answer) => {
                    let observation = answer
                        .as_ref()
                        .err()
                        .map(|refusal| Observation::Rejected(refusal.rejection.reason, refusal.group));
                    let is_recorded = answer.as_ref().is_ok_and(|slot| {
                        !slot.is_nested() && self.events.admitted(slot.started, slot.sequence)
                    });
                    self.effects.extend(observation.map(Effect::Observation));
                    self.effects.extend(self.calls.answer(key, answer, is_recorded).map(Effect::Wake));
                    continue;
                }
                Notice::CloseCells(key) => {
                    self.closing.push(key);
                    continue;
                }
                Notice::Threshold(cause) => Observation::Decided(cause),
                Notice::Began(bottleneck) => {
                    Observation::Began { bottleneck, is_shadow: self.engine.config().shadow }
                }
                Notice::Ended(incident) => Observation::Ended(incident),
                Notice::Figures(figures) => Observation::Figures(figures),
                Notice::WouldRefuse(reason) => Observation::WouldRefuse(reason),
                Notice::Report(report) => Observation::Report(Report {
                    waiting: report.waiting + self.jobs.waiting(),
                    workers_busy: self.jobs.running(),
                    ..report
                }),
            };
            self.effects.push_back(Effect::Observation(observation));
        }
    }

    /// Closes cells, starts a job or answers a waiter. Returns `false` if nothing was to be done.
    fn step(&mut self, unlocked: Unlocked<'_>) -> bool {
        self.read_notices(unlocked);
        self.tell_engine();
        let room = self.engine.room_for_counted(THREADS);
        if std::mem::replace(&mut self.room_for_counted, room) > room {
            self.fold_all(unlocked.stripes);
        } else if let Some(key) = self.closing.pop() {
            for stripe in unlocked.stripes.iter() {
                stripe.fold_route(&mut self.engine, key, Fold::All);
            }
        } else if let Some(waker) = self.jobs.start_next(&mut self.engine) {
            self.effects.extend(waker.map(Effect::Wake));
        } else if !self.engine.dispatch_one() {
            return false;
        }
        self.read_notices(unlocked);
        self.tell_engine();
        true
    }

    #[inline]
    fn tell_engine(&mut self) {
        self.engine.traffic.external = ExternalLoad {
            job_slots: self.jobs.slots(),
            listener_presses: self.events.under_pressure(),
            needs_every_call: self.events.is_recording() || self.jobs.waiting() > 0,
        };
    }

    fn record(
        &mut self,
        slot: &Slot,
        labels: Option<RecordLabels>,
        outcome: Outcome,
        group: Option<GroupId>,
    ) {
        let Some(RecordLabels { priority, tenant }) = labels else { return };
        let record = CallRecord {
            position: 0,
            sequence: slot.sequence,
            group: group.and_then(|group| self.engine.group_name(group)).cloned(),
            priority,
            tenant,
            wait_ns: slot.started - slot.arrived,
            service_ns: self.engine.now() - slot.started,
            outcome,
            late: false,
        };
        self.events.ended(self.engine.now(), record);
    }
}
