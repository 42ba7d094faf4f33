//! The state that a layer, its services and its handles share.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, PoisonError};
#[cfg(not(test))]
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

#[cfg(test)]
use loom::sync::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::cpu::CpuWatch;
use super::express::Express;
use super::groups::Groups;
use super::state::{Effect, State};
use crate::config::{ConfigError, IssConfig};
use crate::engine::Engine;
use crate::load_report::LoadReport;
use crate::snapshot::Snapshot;
use crate::telemetry::{Changes, Telemetry, contain};
use crate::time::{Nanos, nanos};

/// How many effects are taken out at each turn of the lock, so that none needs an allocation.
const EFFECTS_PER_TURN: usize = 4;

#[derive(Debug)]
#[repr(C)] // The lock comes first, to share a cache line with the count of the `Arc` around it.
pub(crate) struct Shared {
    state: Mutex<State>,
    pub(super) telemetry: Telemetry,
    pub(super) groups: Groups,
    pub(super) cpu: CpuWatch,
    pub(super) express: Express,
    pub(super) ticking: AtomicBool,
    load_report: AtomicBool,
    origin: Instant,
}

impl Shared {
    pub(crate) fn new(config: IssConfig) -> Arc<Self> {
        let epoch = SystemTime::UNIX_EPOCH.elapsed().map_or(0, nanos);
        let origin = Instant::now();
        Arc::new(Self {
            telemetry: Telemetry::new(config.name()),
            groups: Groups::new(&config),
            cpu: CpuWatch::default(),
            express: Express::new(origin),
            ticking: AtomicBool::new(false),
            load_report: AtomicBool::new(config.load_report),
            origin,
            state: Mutex::new(State::new(Engine::new(config, epoch))),
        })
    }

    pub(crate) fn name(&self) -> &str {
        self.telemetry.name()
    }

    #[inline]
    pub(crate) fn now(&self) -> Nanos {
        self.time_of(Instant::now())
    }

    #[inline]
    pub(super) fn time_of(&self, instant: Instant) -> Nanos {
        nanos(instant.saturating_duration_since(self.origin))
    }

    pub(super) fn instant_of(&self, time: Nanos) -> Option<Instant> {
        self.origin.checked_add(Duration::from_nanos(time))
    }

    /// Asks the engine something, as of now.
    pub(crate) fn read<T>(&self, question: impl FnOnce(&Engine) -> T) -> T {
        if self.express.is_open() {
            // A recall is a change, and may have effects.
            self.update(|_| ());
        }
        let now = self.now();
        question(&self.lock(now).engine)
    }

    /// Changes the state, and then does all that follows from the change.
    ///
    /// `change` must run no foreign code. It hands back any waker that it takes out, to be dropped
    /// after unlocking.
    #[inline(always)]
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.lock(self.now());
        let result = change(&mut state);
        self.follow_up(state);
        result
    }

    /// Does all that follows from a change, and unlocks.
    #[inline]
    pub(super) fn follow_up<'a>(&'a self, mut state: MutexGuard<'a, State>) {
        let more = state.dispatch();
        let changes = self.note_levels(&state);
        if more || !state.effects.is_empty() {
            self.run_effects(state, more, changes);
        } else {
            drop(state);
            self.telemetry.publish(changes);
        }
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        Snapshot { groups: self.groups.snapshot(), ..self.read(Engine::snapshot) }
    }

    /// A load report, if the settings ask for one.
    #[inline]
    pub(crate) fn load_report(&self) -> Option<Box<LoadReport>> {
        self.reports_load().then(|| Box::new(self.read(Engine::load_report)))
    }

    #[inline]
    pub(super) fn reports_load(&self) -> bool {
        self.load_report.load(Relaxed)
    }

    pub(crate) fn reconfigure(self: &Arc<Self>, mut config: IssConfig) -> Result<(), ConfigError> {
        let name = self.name();
        if config.name.get_or_insert_with(|| name.into()) != name {
            return Err(ConfigError::new(
                "name",
                format!("{name:?} for as long as the layer lives"),
                config.name(),
            ));
        }
        self.update(|state| {
            self.load_report.store(config.load_report, Relaxed);
            self.groups.configure(&config);
            state.engine.configure(config);
            // Their alarms were set by the old settings.
            state.wake_watchers();
        });
        self.keep_gauges_current();
        Ok(())
    }

    #[inline]
    fn lock(&self, now: Nanos) -> MutexGuard<'_, State> {
        let mut state = self.lock_beside_lanes();
        self.express.recall(&mut state);
        state.engine.set_time(now);
        state
    }

    /// Locks an engine that may not know of the calls in express lanes.
    #[inline]
    pub(super) fn lock_beside_lanes(&self) -> MutexGuard<'_, State> {
        // Nothing under the lock panics, so a poisoned state is still whole.
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    fn note_levels(&self, state: &State) -> Changes {
        self.telemetry.note(|| state.engine.levels())
    }

    #[inline(never)]
    fn run_effects<'a>(&'a self, mut state: MutexGuard<'a, State>, mut more: bool, mut changes: Changes) {
        loop {
            let effects: [_; EFFECTS_PER_TURN] = std::array::from_fn(|_| state.effects.pop_front());
            let done = !more && state.effects.is_empty();
            drop(state);
            self.telemetry.publish(changes);
            effects.into_iter().flatten().for_each(|effect| self.run(effect));
            if done {
                return;
            }
            state = self.lock(0);
            more = more && (!state.effects.is_empty() || state.dispatch());
            changes = self.note_levels(&state);
        }
    }

    fn run(&self, effect: Effect) {
        match effect {
            Effect::Wake(waker) => contain(|| waker.wake()),
            Effect::Rejected(reason) => self.telemetry.rejected(reason),
            Effect::WouldRefuse(reason) => self.telemetry.would_refuse(reason),
            Effect::Threshold(cause) => self.telemetry.decided(cause),
            Effect::Report(report) => self.telemetry.report(&report),
        }
    }
}
