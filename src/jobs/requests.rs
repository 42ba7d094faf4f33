//! Jobs that stand for requests, and so take those requests' limits.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::id::JobId;
use crate::engine::{CallSpec, Engine, LimitId, Slot};
use crate::types::Outcome;

#[derive(Debug, Default)]
pub(super) struct Requests {
    /// Each with the limit that has kept it out, if its turn has come.
    waiting: HashMap<JobId, (CallSpec, Option<LimitId>)>,
    lines: BTreeMap<LimitId, BTreeSet<JobId>>,
    running: HashMap<JobId, Slot>,
}

impl Requests {
    #[inline]
    pub(super) fn running(&self) -> usize {
        self.running.len()
    }

    pub(super) fn slot(&self, job: JobId) -> Option<Slot> {
        self.running.get(&job).copied()
    }

    pub(super) fn push(&mut self, job: JobId, spec: CallSpec) {
        self.waiting.insert(job, (spec, None));
    }

    /// The first job of each line whose limit now has room for it.
    pub(super) fn unblocked(&self, engine: &Engine) -> impl Iterator<Item = JobId> {
        self.lines.iter().filter_map(|(limit, line)| {
            let first = line.first()?;
            (engine.job_obstacle(&self.waiting.get(first)?.0) != Some(*limit)).then_some(*first)
        })
    }

    /// Takes a job's limits, if it has any. Returns `false` if it has to wait in the line of one.
    pub(super) fn start(&mut self, job: JobId, engine: &mut Engine) -> bool {
        let Some(spec) = self.unqueue(job) else { return true };
        match engine.start_job(&spec) {
            Ok(slot) => {
                self.running.insert(job, slot);
                true
            }
            Err(limit) => {
                self.waiting.insert(job, (spec, Some(limit)));
                self.lines.entry(limit).or_default().insert(job);
                false
            }
        }
    }

    pub(super) fn end(&mut self, job: JobId, completed: bool, engine: &mut Engine) {
        if let Some(spec) = self.unqueue(job) {
            engine.withdraw_job(&spec);
        } else if let Some(slot) = self.running.remove(&job) {
            // A job has no caller who could have given up.
            let outcome = if completed { Outcome::Success } else { Outcome::Failure };
            engine.finish(&slot, &outcome.into(), engine.now());
        }
    }

    fn unqueue(&mut self, job: JobId) -> Option<CallSpec> {
        let (spec, limit) = self.waiting.remove(&job)?;
        if let Some(limit) = limit
            && let Some(line) = self.lines.get_mut(&limit)
            && line.remove(&job)
            && line.is_empty()
        {
            self.lines.remove(&limit);
        }
        Some(spec)
    }
}
