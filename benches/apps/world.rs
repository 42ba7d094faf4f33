//! What an application waits on: pools, shared processors, and plain delays.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use tokio::sync::oneshot::{self, Sender};

use crate::app::{Resource, Step};
use crate::clock;
use crate::schedule::{self, Schedule};

fn fire(schedule: &mut Schedule<Sender<()>>, until: f64) {
    while let Some(done) = schedule.pop_due(until) {
        let _ = done.send(());
    }
}

#[derive(Default)]
struct Pool {
    resource: Resource,
    waiting: VecDeque<(f64, Sender<()>)>,
    /// By the `progress` at which each job ends. A job that has begun is not cancelled.
    running: Schedule<Sender<()>>,
    progress: f64,
}

impl Pool {
    fn speed(&self) -> f64 {
        let Resource { workers, thrash, crowding, .. } = self.resource;
        match crowding.filter(|_| thrash.is_none()) {
            Some(power) => (self.running.len() as f64 / workers as f64).max(1.0).powf(-power),
            None => schedule::speed(self.running.len(), workers, thrash),
        }
    }

    fn flush(&mut self, fixed: f64) {
        self.waiting.retain(|(_, done)| !done.is_closed());
        let batch = Vec::from_iter(self.waiting.drain(..self.resource.workers.min(self.waiting.len())));
        let ends = self.progress + fixed + batch.iter().map(|(work, _)| work).sum::<f64>();
        batch.into_iter().for_each(|(_, done)| self.running.add(ends, done));
    }

    fn start_waiting(&mut self) {
        match self.resource.flush_ms {
            Some(ms) if self.running.len() == 0 => return self.flush(ms / 1e3),
            Some(_) => return,
            None => {}
        }
        let has_no_queue = self.resource.thrash.or(self.resource.crowding).is_some();
        while has_no_queue || self.running.len() < self.resource.workers {
            let Some((work, done)) = self.waiting.pop_front() else { break };
            if !done.is_closed() {
                self.running.add(self.progress + work, done);
            }
        }
    }
}

#[derive(Default)]
struct State {
    pools: Vec<Pool>,
    delays: Schedule<Sender<()>>,
    now: f64,
}

#[derive(Clone, Default)]
pub(crate) struct World(Arc<Mutex<State>>);

impl World {
    pub(crate) fn set_resources<'a>(&self, resources: impl ExactSizeIterator<Item = &'a Resource>) {
        let pools = &mut self.0.lock().unwrap().pools;
        pools.resize_with(resources.len(), Pool::default);
        pools.iter_mut().zip(resources).for_each(|(pool, resource)| pool.resource = *resource);
    }

    pub(crate) async fn work(&self, step: Step) {
        let (done, finished) = oneshot::channel();
        {
            let pool = &mut self.0.lock().unwrap().pools[step.resource];
            pool.waiting.push_back((step.work, done));
            pool.start_waiting();
        }
        let _ = finished.await;
        self.sleep(step.delay).await;
    }

    /// Finer than tokio's timers.
    pub(crate) async fn sleep(&self, secs: f64) {
        if secs > 0.0 {
            let (done, finished) = oneshot::channel();
            self.0.lock().unwrap().delays.add(clock::now() + secs, done);
            let _ = finished.await;
        }
    }

    pub(crate) fn next_event(&self) -> f64 {
        let state = self.0.lock().unwrap();
        let finish = |pool: &Pool| state.now + (pool.running.earliest() - pool.progress) / pool.speed();
        state.pools.iter().map(finish).fold(state.delays.earliest(), f64::min)
    }

    /// Catches up with the clock, which must not have passed `next_event`.
    pub(crate) fn advance(&self) {
        let state = &mut *self.0.lock().unwrap();
        for pool in &mut state.pools {
            pool.progress += (clock::now() - state.now) * pool.speed();
            fire(&mut pool.running, pool.progress);
            pool.start_waiting();
        }
        state.now = clock::now();
        fire(&mut state.delays, state.now);
    }
}
