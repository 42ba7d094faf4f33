//! Calls that ran in express lanes, which the engine hears of afterwards.

use super::admission::Entry;
use super::{Call, Engine, Slot};
use crate::class::Priority;
use crate::config::Policy;
use crate::outcome::Outcome;
use crate::time::Nanos;

const UNCLASSIFIED: Call<'static> = Call {
    key: 0,
    priority: Priority::Normal,
    tenant: None,
    deadline: None,
    expected: None,
    computes_for: 0,
};

impl Engine {
    /// How many more calls may run without asking, because the answer is sure to be yes.
    pub(crate) fn express_room(&self) -> usize {
        let config = &self.config;
        // These settings make a rule of each single call.
        let literal = matches!(config.policy, Policy::Band { .. })
            || !config.write_off
            || config.cache_capacity.is_some()
            || config.cache_span.is_some();
        let busy = self.queue.len() + self.jobs.waiting() > 0
            || self.calls_press()
            || self.queue.is_in_debt()
            || self.pause.blocks(self.now, usize::MAX).is_some();
        match self.log.as_deref().filter(|log| log.is_recording()) {
            _ if literal || busy || self.draining => 0,
            Some(log) if log.lossless() > 0 => 0,
            // Only one call at a time keeps the order of admission.
            Some(_) => usize::from(self.running() == 0),
            None => self
                .threshold
                .get()
                .saturating_sub(self.slots_taken())
                .min(config.ceiling.saturating_sub(self.running())),
        }
    }

    /// Counts a lane's successes, of which the last ended at `ended`. Every one goes into the
    /// statistics and the log. The controller gets the last, as a sample.
    pub(crate) fn served_express(&mut self, latencies: &[u16], ended: Nanos) {
        let Some((last, earlier)) = latencies.split_last() else { return };
        self.arrivals += earlier.len() as u64;
        self.tally.ended[Outcome::Success as usize] += earlier.len() as u64;
        self.service_time.record_all(earlier);
        self.time_since_arrival.record_all(earlier);
        let first = self.sequence + 1;
        self.sequence += earlier.len() as u64;
        for (sequence, latency) in (first..).zip(earlier) {
            if !self.log.as_mut().is_some_and(|log| log.admitted(self.now, sequence)) {
                break;
            }
            self.record(sequence, (0, (*latency).into()), Outcome::Success, Default::default());
        }
        for _ in 0..self.cadence.ended_directly(earlier.len() as u32) {
            self.reevaluate(self.threshold.get());
        }
        let slot = self.adopt(ended.saturating_sub((*last).into()));
        self.set_time(ended);
        // Another lane may have moved the time on, which must not lengthen this call.
        let started = self.now.saturating_sub((*last).into());
        self.finish(&Slot { arrived: started, started, ..slot }, Outcome::Success, Default::default);
    }

    /// Gives a slot to a call that has been running in a lane since `started`.
    pub(crate) fn adopt(&mut self, started: Nanos) -> Slot {
        self.set_time(started);
        self.arrivals += 1;
        Slot { arrived: started, started, ..self.admit_at_once(&UNCLASSIFIED, Entry::Ordinary) }
    }
}
