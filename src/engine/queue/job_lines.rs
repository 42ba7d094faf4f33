//! The waiting jobs that stand for requests, each in the line of the limit that has kept it out.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use foldhash::HashMap;

use crate::engine::ids::{JobId, LimitId};
use crate::engine::spec::CallSpec;

#[derive(Debug, Default)]
pub(crate) struct JobLines {
    /// A job has no line until its first turn.
    jobs: HashMap<JobId, (CallSpec, Option<LimitId>)>,
    lines: BTreeMap<LimitId, BTreeSet<JobId>>,
    /// The lines whose limits may have room.
    awake: BTreeSet<LimitId>,
}

impl JobLines {
    #[inline]
    pub(crate) fn has_waiters(&self) -> bool {
        !self.lines.is_empty()
    }

    pub(crate) fn push(&mut self, job: JobId, spec: CallSpec, line: Option<LimitId>) {
        self.jobs.insert(job, (spec, line));
        if let Some(line) = line {
            self.lines.entry(line).or_default().insert(job);
            self.awake.insert(line);
        }
    }

    /// Takes a job out, and passes its line's turn on.
    pub(crate) fn remove(&mut self, job: JobId) -> Option<CallSpec> {
        let (spec, line) = self.jobs.remove(&job)?;
        if let Some(line) = line
            && let Some(jobs) = self.lines.get_mut(&line)
        {
            jobs.remove(&job);
            if jobs.is_empty() {
                self.lines.remove(&line);
                self.awake.remove(&line);
            }
            self.wake(line);
        }
        Some(spec)
    }

    /// The next line after this one that is awake, with its first job.
    pub(crate) fn awake_after(&self, line: Option<LimitId>) -> Option<(LimitId, JobId, CallSpec)> {
        let line = *self.awake.range((line.map_or(Unbounded, Excluded), Unbounded)).next()?;
        let first = *self.lines.get(&line)?.first()?;
        Some((line, first, self.jobs.get(&first)?.0))
    }

    pub(crate) fn rest(&mut self, line: LimitId) {
        self.awake.remove(&line);
    }

    #[inline]
    pub(super) fn wake(&mut self, line: LimitId) {
        if self.lines.contains_key(&line) {
            self.awake.insert(line);
        }
    }

    pub(super) fn wake_all(&mut self) {
        self.awake.extend(self.lines.keys());
    }
}
