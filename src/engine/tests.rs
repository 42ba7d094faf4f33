//! Seeded runs of the engine, beside a naive model that only keeps lists.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::{Arrival, Call, Engine, JobId, Notice, Place, Slot};
use crate::class::{Priority, Tenant};
use crate::config::{IssConfig, Policy};
use crate::outcome::Outcome;
use crate::time::MILLISECOND;

#[derive(Default)]
struct Model {
    running: Vec<Slot>,
    waiting: BTreeMap<usize, (Priority, Place)>,
    jobs_running: Vec<JobId>,
    jobs_waiting: Vec<JobId>,
    arrived: u64,
    admitted: u64,
    ended: u64,
    refused: u64,
}

fn random_config(rng: &mut SmallRng) -> IssConfig {
    let builder = match rng.random_range(0..3) {
        0 => IssConfig::builder().fixed_threshold(rng.random_range(1..8)),
        1 => IssConfig::builder().threshold_range(1, rng.random_range(1..12)),
        _ => IssConfig::classic().into_builder().threshold_range(1, 6).samples_per_group(2),
    };
    let builder = builder.queue_capacity(rng.random_range(0..12)).ceiling(rng.random_range(4..30));
    let builder = builder.max_wait(Duration::from_millis(rng.random_range(0..4) * 100)).max_workers(3);
    let builder = if rng.random() { builder.cache_capacity(rng.random_range(5..40)) } else { builder };
    builder.write_off(rng.random()).strict_fifo(rng.random()).build().unwrap()
}

impl Model {
    fn act(&mut self, engine: &mut Engine, rng: &mut SmallRng) {
        let priority = *Priority::ALL.choose(rng).unwrap();
        let waiter = self.waiting.keys().nth(rng.random_range(0..self.waiting.len().max(1))).copied();
        match (rng.random_range(0..20), waiter) {
            (0..8, _) => {
                self.arrived += 1;
                let (key, tenant) = (
                    self.arrived as usize,
                    rng.random_bool(0.7).then(|| Tenant::new(rng.random_range(0..5).to_string())),
                );
                let deadline =
                    rng.random_bool(0.2).then(|| engine.now() + rng.random_range(0..200) * MILLISECOND);
                let arrival = engine.arrive(&Call {
                    key,
                    priority,
                    tenant: tenant.as_ref(),
                    deadline,
                    expected: None,
                    computes_for: 0,
                });
                self.read_notices(engine);
                match arrival {
                    Arrival::Admitted(slot) => self.admit(slot, None),
                    Arrival::Queued(place) => assert!(self.waiting.insert(key, (priority, place)).is_none()),
                    Arrival::Refused(_) => self.refused += 1,
                }
            }
            (8..15, _) if !self.running.is_empty() => {
                // The first few are seldom picked, so that some calls hang.
                let lowest = if rng.random_bool(0.05) { 0 } else { self.running.len() / 2 };
                let slot = self.running.remove(rng.random_range(lowest..self.running.len()));
                let outcome =
                    if rng.random_bool(0.7) { Outcome::Success } else { *Outcome::ALL.choose(rng).unwrap() };
                engine.finish(&slot, outcome, || (None, priority, None));
                self.ended += 1;
            }
            (15, Some(key)) => {
                engine.abandon(self.waiting.remove(&key).unwrap().1);
                self.ended += 1;
            }
            (16, Some(key)) => {
                assert!(engine.review(self.waiting[&key].1) > engine.now() || !engine.notices.is_empty())
            }
            (17, _) => self.jobs_waiting.extend(engine.submit(priority).ok()),
            (18 | 19, _) => {
                let jobs = if rng.random() { &mut self.jobs_running } else { &mut self.jobs_waiting };
                jobs.pop().inspect(|job| engine.end_job(*job, true));
            }
            _ => {}
        }
        while engine.dispatch() {}
        self.read_notices(engine);
    }

    fn admit(&mut self, slot: Slot, priority: Option<Priority>) {
        self.admitted += 1;
        assert_eq!(slot.sequence, self.admitted);
        assert!(
            self.waiting.values().all(|(waiting, _)| Some(*waiting) <= priority),
            "a call went out of turn"
        );
        self.running.push(slot);
    }

    fn read_notices(&mut self, engine: &mut Engine) {
        for notice in engine.notices.drain(..) {
            match notice {
                Notice::Decided(key, answer) => {
                    let (priority, _) = self.waiting.remove(&key).expect("each waiter gets one answer");
                    self.refused += u64::from(answer.is_err());
                    answer.into_iter().for_each(|slot| self.admit(slot, Some(priority)));
                }
                Notice::JobStarted(job) => {
                    let index = self.jobs_waiting.iter().position(|waiting| *waiting == job).unwrap();
                    self.jobs_running.push(self.jobs_waiting.remove(index));
                }
                _ => {}
            }
        }
    }

    fn check_counts(&self, engine: &Engine) {
        let (levels, tally) = (engine.levels(), &engine.tally);
        let freed = if engine.threshold.is_fixed() { 0 } else { levels.written_off };
        assert_eq!(levels.in_flight + freed, self.running.len() + self.jobs_running.len());
        let waiting = (self.waiting.len(), self.jobs_waiting.len(), self.jobs_running.len());
        assert_eq!((levels.waiting, levels.jobs_waiting, levels.jobs_running), waiting);
        assert_eq!((tally.ended.iter().sum(), tally.rejected.iter().sum()), (self.ended, self.refused));
        assert_eq!(
            self.arrived,
            self.ended + self.refused + (self.running.len() + self.waiting.len()) as u64
        );
        let has_room = levels.in_flight < levels.threshold && engine.running() < engine.config.ceiling;
        assert!(levels.waiting == 0 || levels.pressure || !has_room, "a waiter sits beside free capacity");
    }

    fn check_bounds(&self, engine: &Engine) {
        let (config, running) = (&engine.config, self.running.len() + self.jobs_running.len());
        assert!(self.waiting.len().max(self.jobs_waiting.len()) <= config.queue_capacity);
        assert!(running <= config.ceiling && self.jobs_running.len() <= config.max_workers);
        match config.policy {
            Policy::Fixed(threshold) => assert!(running <= threshold),
            _ => assert!((config.threshold_min..=config.threshold_max).contains(&engine.threshold.get())),
        }
    }
}

#[test]
fn slots_are_conserved_bounds_hold_and_no_waiter_sits_beside_free_capacity() {
    let (mut pressed, mut written_off, mut waited) = (0, 0, 0);
    for seed in 0..400 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let (mut engine, mut model) = (Engine::new(random_config(&mut rng), seed), Model::default());
        for step in 0..2_000 {
            engine.set_time(engine.now() + [0, 1, 3, 10, 40].choose(&mut rng).unwrap() * MILLISECOND);
            // New settings may leave more calls than their bounds allow.
            if step < 1_200 {
                model.check_bounds(&engine);
            } else if step % 200 == 0 {
                engine.configure(random_config(&mut rng));
            }
            model.act(&mut engine, &mut rng);
            model.check_counts(&engine);
            let levels = engine.levels();
            (pressed, written_off, waited) = (
                pressed + usize::from(levels.pressure),
                written_off + levels.written_off,
                waited + levels.waiting,
            );
        }
    }
    assert!(pressed.min(written_off).min(waited) > 1_000, "the runs must reach every state");
}
