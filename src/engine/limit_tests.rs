//! Seeded runs that mix every stated limit, beside a model that only keeps lists.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{Rng, SeedableRng};

use super::{Address, Arrival, Call, Engine, JobId, JobTurn, LimitId, Notice, Parent, Slot, TenantId, Terms};
use crate::config::{IssConfig, RouteEntry, Rulebook};
use crate::types::{MILLISECOND, Nanos, Outcome, Priority};

const PATHS: [&str; 5] = ["/a/1", "/a/2", "/b/1", "/b/2", "/c"];

/// A limit as the settings name it, with its size. A name has the same size in all settings of a run.
type Stated = (String, usize);

#[derive(Clone, Debug)]
struct Asked {
    /// Each with the slots that the call takes of it.
    limits: Vec<(Stated, usize)>,
    parent: Option<usize>,
    hangs: bool,
    has_borrowed: bool,
}

#[derive(Default)]
struct Model {
    seed: u64,
    asked: Vec<Asked>,
    waiting: BTreeSet<usize>,
    untried_jobs: Vec<JobId>,
    running: BTreeMap<usize, Slot>,
    ended: Vec<usize>,
    /// How often a limit was full, a slot was lent, a job ran, and a waiter was refused.
    reached: [usize; 4],
}

impl Model {
    fn size_of(&self, name: &str) -> usize {
        2 + (name.bytes().map(u64::from).sum::<u64>() + self.seed) as usize % 5
    }

    fn settings(&self, rng: &mut SmallRng) -> IssConfig {
        let mut builder = IssConfig::builder().queue_capacity(rng.random_range(1..60));
        for pattern in ["/a/1", *["/a/{x}", "/a/*"].choose(rng).unwrap(), "/b/*"] {
            let mut entry = RouteEntry::new(pattern).cost(rng.random_range(1..=2));
            if rng.random() {
                entry = entry.max_in_flight(self.size_of(pattern));
            }
            if rng.random() {
                entry = entry.max_wait(Duration::from_millis(rng.random_range(0..3) * 400));
            }
            match *["", "db", "db", "disk", "unsized"].choose(rng).unwrap() {
                "" => {}
                "unsized" => entry = entry.pool("unsized"),
                pool => (entry, builder) = (entry.pool(pool), builder.pool_size(pool, self.size_of(pool))),
            }
            builder = builder.route(entry);
        }
        if rng.random() {
            builder = builder.tenant_max_in_flight(self.size_of("tenant"));
        }
        builder.strict_fifo(rng.random_bool(0.2)).build().unwrap()
    }

    fn arrive(&mut self, engine: &mut Engine, rng: &mut SmallRng) {
        let (config, path) = (engine.config().clone(), *PATHS.choose(rng).unwrap());
        let book = Rulebook::new(&config, &BTreeMap::new());
        let rule = book.find(&http::Method::GET, path, None);
        let (mut terms, tenant) = (rule.map(Terms::of).unwrap_or_default(), rng.random_range(0..4));
        if rng.random_bool(0.05) {
            terms.extra_slots = rng.random_range(0..8);
        }
        let cap = rule.and_then(|rule| Some(((rule.pattern.path.to_string(), rule.max_in_flight?), 1)));
        let pool = rule.and_then(|rule| rule.pool.as_ref());
        let pool = pool.and_then(|pool| Some(((pool.name.to_string(), pool.size?), terms.slots())));
        let of_tenant = config.tenant_max_in_flight.map(|size| ((format!("tenant {tenant}"), size), 1));
        // A classifier's group puts calls of different entries on one route.
        let address =
            Address { text: if rng.random_bool(0.3) { "group" } else { path }, ..Address::default() };
        let resolved =
            engine.traffic.resolve(&address, rule.filter(|rule| rule.binds_routes()).map(|rule| rule.key));
        let call = Call {
            key: self.asked.len(),
            route: resolved.route,
            priority: *Priority::ALL.choose(rng).unwrap(),
            tenant: Some(TenantId(tenant)),
            terms,
            cannot_wait: rng.random_bool(0.05),
            ..Call::default()
        };
        let parent = self.running.keys().copied().choose(rng).filter(|_| rng.random_bool(0.2));
        let limits = [cap, pool, of_tenant].into_iter().flatten().collect();
        self.asked.push(Asked { limits, parent, hangs: rng.random_bool(0.02), has_borrowed: false });
        let arrival = match parent {
            Some(parent) => {
                let parent = Parent { slot: Some(self.running[&parent]), is_elsewhere: rng.random() };
                engine.arrive(&call, Some(&parent))
            }
            None if rng.random_bool(0.05) => {
                let job = JobId { serial: call.key as u64, priority: call.priority };
                engine.jobs().accept(job, &call, resolved.key);
                self.untried_jobs.push(job);
                return;
            }
            None => engine.arrive(&call, None),
        };
        match arrival {
            Arrival::Admitted(slot) => self.start(call.key, slot),
            Arrival::Queued(_) => assert!(self.waiting.insert(call.key)),
            Arrival::Covered | Arrival::Refused(_) => self.ended.push(call.key),
        }
    }

    fn start(&mut self, key: usize, slot: Slot) {
        self.asked[key].has_borrowed =
            slot.spec.claims(None).any(|claim| matches!(claim.limit, LimitId::Loan(_)));
        self.reached[1] += usize::from(self.asked[key].has_borrowed);
        assert!(self.running.insert(key, slot).is_none());
    }

    /// The running call whose slot of a limit this one has borrowed, perhaps through others that have ended.
    fn lender(&self, child: usize, limit: &Stated) -> Option<usize> {
        let shares = |parent: &usize| self.asked[*parent].limits.iter().any(|(own, _)| own == limit);
        let parent = self.asked[child].parent.filter(|_| self.asked[child].has_borrowed).filter(shares)?;
        if self.running.contains_key(&parent) { Some(parent) } else { self.lender(parent, limit) }
    }

    fn finish(&mut self, engine: &mut Engine, key: usize, outcome: Outcome) {
        engine.finish(&self.running.remove(&key).unwrap(), &outcome.into());
        self.ended.push(key);
    }

    fn act(&mut self, engine: &mut Engine, rng: &mut SmallRng) {
        match rng.random_range(0..100) {
            0..48 => self.arrive(engine, rng),
            48..92 => {
                let key = self.running.keys().copied().choose(rng);
                if let Some(key) = key.filter(|key| !self.asked[*key].hangs || rng.random_bool(0.01)) {
                    self.finish(
                        engine,
                        key,
                        if rng.random_bool(0.9) { Outcome::Success } else { Outcome::Cancelled },
                    );
                }
            }
            92..99 => {
                if let Some(key) = self.waiting.iter().copied().choose(rng) {
                    self.waiting.remove(&key);
                    engine.abandon(key);
                    self.ended.push(key);
                }
            }
            _ => engine.configure(Arc::new(self.settings(rng).into())),
        }
    }

    /// Takes turns of the lock until none has anything to do. A waiter can need one for each of its limits.
    fn settle(&mut self, engine: &mut Engine) {
        engine.advance();
        while let Some(job) = self.untried_jobs.pop().or_else(|| engine.jobs().next_unblocked()) {
            if let JobTurn::Admitted(slot) = engine.jobs().start(job) {
                self.start(job.serial as usize, slot);
                self.reached[2] += 1;
            }
        }
        let most = 12 * (self.waiting.len() + 1);
        assert!((0..most).any(|_| !engine.dispatch_one()), "seed {}: the turns make no progress", self.seed);
        assert!(engine.next_time() > engine.now(), "seed {}: the timer would spin", self.seed);
        for notice in engine.notices().drain(..) {
            if let Notice::Decided(key, answer) = notice {
                assert!(self.waiting.remove(&key), "each waiter gets one answer");
                self.reached[3] += usize::from(answer.is_err());
                match answer {
                    Ok(slot) => self.start(key, slot),
                    Err(_) => self.ended.push(key),
                }
            }
        }
    }

    fn sleep(&mut self, engine: &mut Engine, span: Nanos) {
        let until = engine.now() + span;
        while engine.now() < until {
            engine.traffic.set_time(engine.next_time().min(until));
            self.settle(engine);
        }
    }

    /// A parent does no work in the slots that it has lent to a child.
    fn check_limits(&mut self) {
        let (mut working, mut lent) = (BTreeMap::<&Stated, Vec<usize>>::new(), BTreeSet::new());
        let held =
            self.running.keys().flat_map(|key| self.asked[*key].limits.iter().map(move |held| (*key, held)));
        for (key, (limit, _)) in held.clone() {
            let is_first = self.lender(key, limit).is_none_or(|lender| lent.insert((lender, limit)));
            assert!(is_first, "seed {}: a slot is lent twice", self.seed);
        }
        for (_, (limit, slots)) in held.filter(|(key, (limit, _))| !lent.contains(&(*key, limit))) {
            working.entry(limit).or_default().push(*slots.min(&limit.1));
        }
        for ((name, size), slots) in working {
            let taken = slots.iter().sum::<usize>();
            assert!(taken <= *size, "seed {}: {slots:?} run under the {size} of {name}", self.seed);
            self.reached[0] += usize::from(taken == *size);
        }
    }
}

#[test]
fn no_limit_is_passed_every_call_ends_once_and_each_turn_makes_progress() {
    let mut reached = [0; 4];
    for seed in 0..150 {
        let (mut rng, mut model) = (SmallRng::seed_from_u64(seed), Model { seed, ..Model::default() });
        let mut engine = Engine::new(Arc::new(model.settings(&mut rng).into()), seed);
        for _ in 0..1_500 {
            model.act(&mut engine, &mut rng);
            model.settle(&mut engine);
            model.sleep(&mut engine, [0, 1, 5, 40].choose(&mut rng).unwrap() * MILLISECOND);
            model.check_limits();
        }
        // Once the hangs end, nothing is left to wait for. Nested calls that wait on each other end at `max_wait`, a minute.
        for _ in 0..10_000 {
            if let Some(key) = model.running.keys().next().copied() {
                model.finish(&mut engine, key, Outcome::Success);
            }
            model.settle(&mut engine);
            model.check_limits();
            if model.ended.len() < model.asked.len() {
                model.sleep(&mut engine, 10 * MILLISECOND);
            }
        }
        model.ended.sort_unstable();
        assert!(model.ended.iter().copied().eq(0..model.asked.len()), "seed {seed}");
        assert!(engine.is_idle() && engine.traffic.stated.accounts.is_empty(), "seed {seed}");
        reached.iter_mut().zip(model.reached).for_each(|(all, own)| *all += own);
    }
    assert!(reached.iter().all(|count| *count > 1_000), "the runs must reach every state: {reached:?}");
}
