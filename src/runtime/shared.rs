//! The state that a layer, its services and its handles share, and the one lock around it.

use std::panic::RefUnwindSafe;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::SystemTime;

use arc_swap::{ArcSwap, Guard};
use tokio::time::Instant;

use super::clock::Clock;
use super::scope::{self, Holder, Side};
use super::state::{Effect, State, Unlocked};
use super::stripe::Stripes;
use super::switches::Switches;
use super::sync::{Mutex, MutexGuard, lock};
use super::timer::{self, Driven, TimerAction};
use crate::config::{ConfigError, IssConfig};
use crate::engine::{Engine, KnownTenants, Settings};
use crate::events::Hub;
use crate::jobs::Jobs;
use crate::snapshot::{Learned, Snapshot};
use crate::telemetry::{Telemetry, contain};
use crate::types::{NEVER, Nanos, Tenant, nanos};

/// How many effects are taken out at each turn of the lock, so that none needs an allocation.
const EFFECTS_PER_TURN: usize = 4;
/// After this many rounds of answering waiters, a caller leaves the rest to the timer.
const MOST_ROUNDS: usize = 8;

#[derive(Debug)]
pub(crate) struct Shared {
    state: Apart<Mutex<State>>,
    stripes: Stripes,
    switches: Switches,
    settings: ArcSwap<Settings>,
    known_tenants: Arc<KnownTenants>,
    #[cfg(feature = "memory")]
    memory: super::memory::Watch,
    #[cfg(feature = "status-page")]
    fleet: arc_swap::ArcSwapOption<crate::snapshot::fleet::FleetView>,
    telemetry: Telemetry,
    clock: Clock,
    /// The bytes of the bodies that have been read ahead.
    buffered: Arc<AtomicUsize>,
    this: Weak<Self>,
}

/// Keeps what is written often off the cache lines that every call reads.
#[derive(Debug)]
#[repr(align(128))]
struct Apart<T>(T);

// Foreign code never runs under the lock, so a panic leaves nothing half done.
impl RefUnwindSafe for Shared {}

impl Shared {
    pub(crate) fn new(config: IssConfig, date: SystemTime) -> Arc<Self> {
        let epoch = date.duration_since(SystemTime::UNIX_EPOCH).map_or(0, nanos);
        let telemetry = Telemetry::new(config.name());
        let settings = Arc::new(Settings::from(config));
        let state = State::new(settings.clone(), epoch);
        let clock = Clock::start();
        let this = Arc::new_cyclic(|this| Self {
            known_tenants: state.engine.known_tenants().clone(),
            #[cfg(feature = "memory")]
            memory: Default::default(),
            #[cfg(feature = "status-page")]
            fleet: Default::default(),
            stripes: Stripes::new(clock),
            switches: Switches::new(&settings.config),
            settings: ArcSwap::new(settings),
            telemetry,
            clock,
            buffered: Arc::default(),
            this: this.clone(),
            state: Apart(Mutex::new(state)),
        });
        this.watch_memory();
        this
    }

    /// The settings in force, unless they have nothing to say about any single call.
    #[inline]
    pub(crate) fn settings_with_rules(&self) -> Option<Guard<Arc<Settings>>> {
        self.switches.has_rules().then(|| self.settings.load())
    }

    pub(crate) fn config(&self) -> IssConfig {
        self.settings.load().config.clone()
    }

    /// Notes a tenant whose call has begun in a cell.
    #[inline(never)]
    pub(crate) fn note_served(&self, tenant: &Tenant) {
        self.known_tenants.add(tenant.into());
    }

    fn watch_memory(&self) {
        #[cfg(feature = "memory")]
        if self.settings.load().config.memory_limit.is_some() {
            let this = self.this.clone();
            self.memory.start(move |measure| {
                let Some(this) = this.upgrade() else { return false };
                let level = this.settings.load().config.memory_limit.and_then(measure);
                this.update(|state| state.engine.traffic.read_memory(level, this.stripes.running()));
                true
            });
        }
    }

    pub(crate) fn report_load(&self, name: &'static str, level: f64) -> bool {
        self.update(|state| {
            let now = state.engine.now();
            state.engine.traffic.stated.signals.report(now, name, level)
        })
    }

    pub(crate) fn name(&self) -> &str {
        self.telemetry.name()
    }

    /// Tells it from every other live layer.
    #[inline]
    pub(crate) fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// The call of this layer whose code is running now, if there is one on this side.
    #[inline]
    pub(crate) fn parent(&self, side: Side) -> Option<Holder> {
        scope::holder(self.address()).filter(|holder| holder.side == Some(side))
    }

    #[inline]
    pub(crate) fn is_client(&self) -> bool {
        self.switches.is_client()
    }

    pub(crate) fn buffered(&self) -> &Arc<AtomicUsize> {
        &self.buffered
    }

    pub(crate) fn telemetry(&self) -> &Telemetry {
        &self.telemetry
    }

    pub(crate) fn shared_name(&self) -> Arc<str> {
        self.telemetry.name().clone()
    }

    #[inline]
    pub(crate) fn now(&self) -> Nanos {
        self.clock.now()
    }

    #[inline]
    pub(crate) fn clock(&self) -> Clock {
        self.clock
    }

    #[inline]
    pub(super) fn unlocked(&self) -> Unlocked<'_> {
        Unlocked { stripes: &self.stripes, switches: &self.switches, telemetry: &self.telemetry }
    }

    /// Asks the engine something that does not depend on the latest calls.
    pub(crate) fn read<T>(&self, question: impl FnOnce(&Engine) -> T) -> T {
        question(&lock(&self.state.0).engine)
    }

    /// Asks the engine something without locking any cell. `question` is given the calls that run in them.
    pub(crate) fn read_beside_cells<T>(&self, question: impl FnOnce(&Engine, usize) -> T) -> T {
        self.update(|state| {
            state.settle(self.unlocked());
            question(&state.engine, self.stripes.running())
        })
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        let mut snapshot = self.update(|state| {
            self.catch_up(state);
            state.snapshot()
        });
        snapshot.groups.sort_by(|a, b| a.name.cmp(&b.name));
        snapshot.routes.sort_by(|a, b| a.name.cmp(&b.name));
        snapshot
    }

    #[inline]
    pub(crate) fn is_overloaded(&self) -> bool {
        self.clock.now() < self.switches.overloaded_until()
    }

    pub(crate) fn force_overload(&self, is_forced: bool) {
        self.update(|state| state.engine.intake.is_forced = is_forced);
    }

    #[inline]
    pub(crate) fn reports_load(&self) -> bool {
        self.switches.reports_load()
    }

    pub(crate) fn reconfigure(&self, mut config: IssConfig) -> Result<(), ConfigError> {
        let name = self.name();
        if config.name.get_or_insert_with(|| name.into()) != name {
            return Err(ConfigError::new(
                "name",
                format!("{name:?} for as long as the layer lives"),
                config.name(),
            ));
        }
        self.change_settings(
            |last| Settings::new(config.clone(), last.allotment.clone()),
            |state, settings| {
                state.folder.fold_all(&mut state.engine, &self.stripes);
                self.switches.configure(&settings.config);
                state.listeners.hub.configure(&settings.config);
                state.engine.configure(settings);
            },
        );
        self.watch_memory();
        Ok(())
    }

    /// Applies sizes that are set from outside.
    #[cfg(feature = "redis-1")]
    pub(crate) fn allot(&self, allotment: crate::engine::Allotment) {
        let make = |last: &Settings| Settings::new(last.config.clone(), allotment.clone());
        self.change_settings(make, |state, settings| state.engine.resize(settings));
    }

    /// Makes new settings from the last ones outside the layer's lock, and applies them under it.
    fn change_settings(
        &self,
        make: impl Fn(&Settings) -> Settings,
        apply: impl Fn(&mut State, Arc<Settings>),
    ) {
        let mut is_applied = false;
        while !is_applied {
            let last = self.settings.load_full();
            let settings = Arc::new(make(&last));
            self.update(|state| {
                // Another change may have come in between, and must not be undone.
                is_applied = Arc::ptr_eq(&last, &self.settings.load());
                if is_applied {
                    self.settings.store(settings.clone());
                    apply(state, settings);
                }
            });
        }
    }

    #[cfg(feature = "redis-1")]
    pub(crate) fn hear_of_shedding(&self, routes: &[Arc<str>]) {
        self.update(|state| {
            let now = state.engine.now();
            state.engine.traffic.controller.hear_of_shedding(now, routes)
        });
    }

    /// What is known of the other replicas, if anything.
    #[cfg(feature = "status-page")]
    pub(crate) fn fleet(&self) -> &arc_swap::ArcSwapOption<crate::snapshot::fleet::FleetView> {
        &self.fleet
    }

    pub(crate) fn learned(&self) -> Learned {
        self.update(|state| {
            self.catch_up(state);
            state.engine.traffic.controller.learned()
        })
    }

    pub(crate) fn learn_from(&self, learned: &Learned) {
        self.update(|state| {
            let now = state.engine.now();
            state.engine.traffic.controller.learn_from(now, learned)
        });
    }

    /// Registers the metrics at the first request, by when the recorder has been installed.
    #[inline]
    pub(crate) fn start_exporting(&self) {
        if self.telemetry.register() {
            self.update(|_| ());
        }
    }

    /// Changes the state, and then does all that follows from the change.
    ///
    /// `change` must run no foreign code. It hands back any waker that it takes out, to be dropped
    /// after unlocking.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        self.update_at(self.clock.now(), change)
    }

    /// Changes the jobs, as `update` does the state.
    pub(crate) fn update_jobs<T>(&self, change: impl FnOnce(&mut Jobs, &mut Engine) -> T) -> T {
        self.start_exporting();
        self.update(|state| change(&mut state.jobs, &mut state.engine))
    }

    /// Changes the events, as `update` does the state. `change` is given the time too.
    pub(crate) fn update_events<T>(&self, change: impl FnOnce(&mut Hub, Nanos) -> T) -> T {
        self.update(|state| {
            let result = change(&mut state.listeners.hub, state.engine.now());
            if state.listeners.hub.next_time() != NEVER {
                state.depend_on_timer();
            }
            result
        })
    }

    pub(super) fn update_at<T>(&self, now: Nanos, change: impl FnOnce(&mut State) -> T) -> T {
        self.telemetry.renew_if_due();
        let mut state = lock(&self.state.0);
        state.engine.traffic.set_time(now);
        let result = change(&mut state);
        self.follow_up(state);
        result
    }

    fn catch_up(&self, state: &mut State) {
        state.folder.fold_all(&mut state.engine, &self.stripes);
        state.settle(self.unlocked());
    }

    /// Does all that follows from a change, a bounded part at each turn of the lock, and unlocks.
    #[inline(never)]
    fn follow_up<'a>(&'a self, mut state: MutexGuard<'a, State>) {
        let (mut has_more, mut rounds) = (true, 0);
        loop {
            if has_more && (rounds == 0 || state.effects.is_empty()) {
                has_more = state.settle(self.unlocked());
                rounds += 1;
                let hands_over = has_more && rounds >= MOST_ROUNDS && state.timer.is_running();
                let time = if hands_over { 0 } else { state.next_time() };
                if let Some(action) = state.timer.ask(time) {
                    state.effects.push_back(Effect::Timer(action));
                }
                has_more &= !hands_over;
            }
            let changes = self.telemetry.note(|| state.levels());
            if !has_more && state.effects.is_empty() {
                drop(state);
                return self.telemetry.publish(changes);
            }
            let effects: [_; EFFECTS_PER_TURN] = std::array::from_fn(|_| state.effects.pop_front());
            let is_done = !has_more && state.effects.is_empty();
            drop(state);
            self.telemetry.publish(changes);
            for effect in effects.into_iter().flatten() {
                self.run(effect);
            }
            if is_done {
                return;
            }
            state = lock(&self.state.0);
        }
    }

    fn run(&self, effect: Effect) {
        match effect {
            Effect::Wake(waker) | Effect::Timer(TimerAction::Wake(waker)) => contain(|| waker.wake()),
            Effect::Timer(TimerAction::Spawn(runtime, number)) => {
                timer::spawn(&runtime, self.this.clone(), number)
            }
            Effect::Observation(observation) => self.telemetry.observe(observation),
        }
    }
}

impl Driven for Shared {
    fn tick(&self) {
        self.update(|_| ());
    }

    fn rearm(&self, number: u64, waker: Waker) -> Option<Instant> {
        let mut waker = Some(waker);
        let until = self.update(|state| {
            let until = if state.settle(self.unlocked()) { 0 } else { state.next_time() };
            state.timer.sleep(number, until, &mut waker).then_some(until)
        });
        self.clock.instant_of(until?)
    }

    /// Wakes every waiter, so that each starts a timer on its own runtime.
    fn timer_lost(&self, number: u64) {
        let mut state = lock(&self.state.0);
        if !state.timer.lost(number) {
            return;
        }
        state.listeners.hub.stir();
        let keys = state.calls.key_bound();
        self.follow_up(state);
        for key in 0..keys {
            let waker = lock(&self.state.0).calls.swap_waker(key, None);
            if let Some(waker) = waker {
                contain(|| waker.wake());
            }
        }
    }
}
