//! Seeded runs of the engine beside a naive model that only keeps lists, and its queue in front of one worker.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::ids::TenantId;
use super::queue::Waiter;
use super::{Address, Arrival, Call, Ending, Engine, ExternalLoad, Notice, RouteId, Slot, Terms};
use crate::config::{IssConfig, Policy, RouteEntry, Rulebook};
use crate::types::{MILLISECOND, Nanos, Outcome, Priority, SECOND};

fn call(engine: &mut Engine, route: &str, key: usize) -> Call {
    let rule = Rulebook::new(engine.config(), &BTreeMap::new())
        .find(&http::Method::GET, route, None)
        .map(|rule| (rule.key, Terms::of(rule)));
    let route = engine
        .traffic
        .resolve(&Address { text: route, ..Address::default() }, rule.map(|(key, _)| key))
        .route;
    Call { key, route, terms: rule.map(|(_, terms)| terms).unwrap_or_default(), ..Call::default() }
}

fn settle(engine: &mut Engine) {
    engine.advance();
    while engine.dispatch_one() {}
}

#[derive(Default)]
struct Model {
    running: Vec<Slot>,
    waiting: BTreeMap<usize, RouteId>,
    jobs: usize,
    arrived: u64,
    admitted: u64,
    ended: u64,
    refused: u64,
}

fn random_config(rng: &mut SmallRng) -> IssConfig {
    let builder = match rng.random_range(0..4) {
        0 => IssConfig::builder().fixed_threshold(rng.random_range(1..8)),
        1 => IssConfig::builder().threshold_range(1, rng.random_range(1..12)),
        2 => IssConfig::builder(),
        _ => IssConfig::classic().into_builder().threshold_range(1, 6).samples_per_group(2),
    };
    let builder = builder.queue_capacity(rng.random_range(0..12)).ceiling(rng.random_range(4..60));
    let builder =
        builder.max_wait(Duration::from_millis(rng.random_range(0..4) * 300)).slow_start(rng.random());
    let builder =
        if rng.random_bool(0.3) { builder.cache_capacity(rng.random_range(5..40)) } else { builder };
    let builder = match rng.random_range(0..4) {
        0 => builder
            .route(RouteEntry::new("/a").pool("db").max_in_flight(2))
            .route(RouteEntry::new("/b").pool("db"))
            .pool_size("db", 3),
        1 => builder
            .route(RouteEntry::new("/a").pool("db"))
            .route(RouteEntry::new("/c").pool("db"))
            .tenant_max_in_flight(2),
        _ => builder,
    };
    builder
        .write_off(rng.random_bool(0.7))
        .strict_fifo(rng.random())
        .shadow(rng.random_bool(0.1))
        .build()
        .unwrap()
}

impl Model {
    fn act(&mut self, engine: &mut Engine, rng: &mut SmallRng) {
        let (now, waiter) =
            (engine.now(), self.waiting.keys().nth(rng.random_range(0..self.waiting.len().max(1))).copied());
        match (rng.random_range(0..20), waiter) {
            (0..9, _) => {
                self.arrived += 1;
                let call = Call {
                    priority: *Priority::ALL.choose(rng).unwrap(),
                    tenant: rng.random_bool(0.7).then(|| TenantId(rng.random_range(1..6))),
                    is_retry: rng.random_bool(0.2),
                    cannot_wait: rng.random_bool(0.05),
                    deadline: rng.random_bool(0.2).then(|| now + rng.random_range(0..200) * MILLISECOND),
                    ..call(engine, ["/a", "/b", "/c"].choose(rng).unwrap(), self.arrived as usize)
                };
                let arrival = engine.arrive(&call, None);
                self.read_notices(engine);
                match arrival {
                    Arrival::Admitted(slot) => self.admit(slot),
                    Arrival::Queued(_) => assert!(self.waiting.insert(call.key, call.route).is_none()),
                    Arrival::Covered => unreachable!("no call is nested"),
                    Arrival::Refused(_) => self.refused += 1,
                }
            }
            (9..17, _) if !self.running.is_empty() => {
                // The first few are seldom picked, so that some calls hang.
                let lowest = if rng.random_bool(0.05) { 0 } else { self.running.len() / 2 };
                let slot = self.running.remove(rng.random_range(lowest..self.running.len()));
                let outcome =
                    if rng.random_bool(0.7) { Outcome::Success } else { *Outcome::ALL.choose(rng).unwrap() };
                let pause = (outcome == Outcome::Overload && rng.random_bool(0.2))
                    .then(|| rng.random_range(1..500) * MILLISECOND);
                engine.finish(&slot, &Ending { pause, ..outcome.into() });
                self.ended += 1;
            }
            (17, Some(key)) => {
                self.waiting.remove(&key);
                engine.abandon(key);
                self.ended += 1;
            }
            (18, _) => {
                let room = engine.jobs().room();
                self.jobs = if room.has_slot && self.jobs == 0 { 1 } else { 0 };
                engine.traffic.external = ExternalLoad { job_slots: self.jobs, ..ExternalLoad::default() };
            }
            _ => {}
        }
        self.settle(engine);
    }

    fn settle(&mut self, engine: &mut Engine) {
        settle(engine);
        self.read_notices(engine);
    }

    /// Moves the time on as the timer does, and checks that no earlier tick would have found a waiter to let in.
    fn sleep(&mut self, engine: &mut Engine, until: Nanos) {
        while engine.next_time() <= until {
            let next = engine.next_time();
            assert!(next > engine.now(), "the timer would spin");
            self.assert_none_could_run(engine, next - 1);
            engine.traffic.set_time(next);
            self.settle(engine);
        }
        self.assert_none_could_run(engine, until);
    }

    fn assert_none_could_run(&mut self, engine: &mut Engine, time: Nanos) {
        engine.traffic.set_time(time);
        engine.advance();
        assert!(!self.could_run(engine), "a waiter slept while it could run");
        self.settle(engine);
    }

    fn could_run(&self, engine: &Engine) -> bool {
        let limits = engine.traffic.limits();
        let mut waiters = self.waiting.keys().filter_map(|key| engine.room.queue.get(*key));
        waiters.any(|Waiter { spec, line, .. }| {
            limits.needs(&spec).any(|(limit, _)| limit.id == line) && limits.obstacle(&spec).is_none()
        })
    }

    fn admit(&mut self, slot: Slot) {
        self.admitted += 1;
        assert_eq!(slot.sequence, self.admitted);
        self.running.push(slot);
    }

    fn read_notices(&mut self, engine: &mut Engine) {
        for notice in engine.notices().drain(..) {
            if let Notice::Decided(key, answer) = notice {
                self.waiting.remove(&key).expect("each waiter gets one answer");
                self.refused += u64::from(answer.is_err());
                answer.into_iter().for_each(|slot| self.admit(slot));
            }
        }
    }

    fn check_counts(&self, engine: &Engine) {
        let limits = engine.traffic.limits();
        let (levels, tally) = (engine.levels(), engine.traffic.ledger.tally());
        let freed = if limits.layer.is_fixed() { 0 } else { levels.written_off };
        assert_eq!(
            (levels.in_flight + freed, levels.waiting),
            (self.running.len() + self.jobs, self.waiting.len())
        );
        assert_eq!((tally.ended.iter().sum(), tally.rejected.iter().sum()), (self.ended, self.refused));
        assert_eq!(
            self.arrived,
            self.ended + self.refused + (self.running.len() + self.waiting.len()) as u64
        );
        assert!(!self.could_run(engine), "a waiter sits beside free capacity");
    }

    fn check_bounds(&self, engine: &Engine) {
        let config = engine.config();
        let of = |names: &[&str]| {
            self.running
                .iter()
                .filter(|slot| names.contains(&&**engine.traffic.controller.routes.name(slot.route())))
                .count()
        };
        let of_tenant =
            |tenant| self.running.iter().filter(|slot| slot.spec.tenant == Some(TenantId(tenant))).count();
        assert!(config.shadow || (1..6).all(|tenant| of_tenant(tenant) <= 2));
        assert!(config.shadow || config.pools.is_empty() || of(&["/a"]) <= 2 && of(&["/a", "/b"]) <= 3);
        let (running, most) = (
            self.running.len() + self.jobs,
            if let Policy::Fixed(calls) = config.policy { calls } else { usize::MAX },
        );
        assert!(
            self.waiting.len() <= config.queue_capacity()
                && (running <= config.ceiling.min(most) || config.shadow)
        );
    }
}

#[test]
fn slots_are_conserved_bounds_hold_and_no_waiter_sleeps_while_it_could_run() {
    let mut reached = [0; 4];
    for seed in 0..400 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let (mut engine, mut model) =
            (Engine::new(Arc::new(random_config(&mut rng).into()), seed), Model::default());
        for step in 0..2_000 {
            let until = engine.now() + [0, 1, 3, 10, 40].choose(&mut rng).unwrap() * MILLISECOND;
            model.sleep(&mut engine, until);
            // New settings may leave more calls than their bounds allow.
            if step < 1_200 {
                model.check_bounds(&engine);
            } else if step % 200 == 0 {
                engine.configure(Arc::new(random_config(&mut rng).into()));
                model.settle(&mut engine);
            }
            model.act(&mut engine, &mut rng);
            model.check_counts(&engine);
            let levels = engine.levels();
            let states = [levels.pressure.into(), levels.written_off, levels.waiting, levels.bottlenecks];
            reached.iter_mut().zip(states).for_each(|(count, state)| *count += state);
        }
    }
    assert!(reached.iter().all(|count| *count > 1_000), "the runs must reach every state: {reached:?}");
}

const WORK: Nanos = 2 * MILLISECOND;
const TICK: Nanos = WORK / 4;

#[derive(Debug, Default)]
struct Run {
    served: usize,
    longest_queue: usize,
    last_queue: usize,
}

/// Runs one worker for two seconds. `arrivals` gives the calls that come at each tick.
fn run(computes_for: Nanos, arrivals: impl Fn(Nanos) -> usize) -> Run {
    let config = IssConfig::builder().fixed_threshold(1).burst(Duration::from_millis(500));
    let mut engine = Engine::new(Arc::new(config.build().unwrap().into()), 0);
    let (mut running, mut run, mut keys) = (None::<Slot>, Run::default(), 0..);
    for tick in 0..2 * SECOND / TICK {
        engine.traffic.set_time(tick * TICK);
        if let Some(slot) = running.take_if(|slot| tick * TICK - slot.started >= WORK) {
            engine.finish(&slot, &Outcome::Success.into());
            run.served += 1;
        }
        settle(&mut engine);
        for key in keys.by_ref().take(arrivals(tick)) {
            let call = Call { computes_for, ..call(&mut engine, "", key) };
            if let Arrival::Admitted(slot) = engine.arrive(&call, None) {
                running = Some(slot);
            }
        }
        for notice in engine.notices().drain(..) {
            if let Notice::Decided(_, Ok(slot)) = notice {
                running = Some(slot);
            }
        }
        run.last_queue = engine.levels().waiting;
        run.longest_queue = run.longest_queue.max(run.last_queue);
    }
    run
}

#[test]
fn once_calls_are_shed_computing_handlers_keep_hardly_any_waiter_and_others_the_newest() {
    let [computing, waiting] = [WORK, WORK / 10].map(|computes_for| run(computes_for, |_| 1));
    assert_eq!([computing.served, waiting.served], [999; 2]);
    assert!(
        computing.longest_queue > 500 && computing.longest_queue == waiting.longest_queue,
        "{computing:?}"
    );
    assert!(computing.last_queue <= 2 && waiting.last_queue > 2, "{computing:?}, {waiting:?}");
}

#[test]
fn computing_handlers_serve_as_much_of_a_burst_as_any_others() {
    for burst in [400, 2_000] {
        let arrivals = |tick| if tick == 100 { burst } else { usize::from(tick % 40 == 0) };
        assert_eq!(run(WORK, arrivals).served, run(0, arrivals).served);
    }
}
