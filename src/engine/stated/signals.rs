//! Refusals by how near a limit something is: the process's memory, or a signal of the user's own.
//!
//! A *level* is 1 at the limit. Each priority has a mark below that, from which its calls are refused at once.

use std::collections::BTreeMap;

use super::memory::{CallCounts, Memory};
use crate::types::{Nanos, Priority, Reason, SECOND};

const MARKS: [f64; Priority::ALL.len()] = [0.8, 0.9, 0.95, 1.0];
/// A level that is not renewed counts for this long.
const EXPIRY: Nanos = 10 * SECOND;
const MOST_SIGNALS: usize = 16;

#[derive(Debug, Default)]
pub(crate) struct Signals {
    memory: Option<Memory>,
    /// The user's own signals: each one's level, and when it was given.
    own: BTreeMap<&'static str, (f64, Nanos)>,
    /// The most calls that have run at once since memory was last read.
    most_running: usize,
}

impl Signals {
    pub(crate) fn note_running(&mut self, calls: usize) {
        self.most_running = self.most_running.max(calls);
    }

    /// Takes in the level of memory. `None` stops watching it.
    #[cfg_attr(not(feature = "memory"), allow(dead_code))]
    pub(crate) fn read_memory(&mut self, now: Nanos, level: Option<f64>, mut load: CallCounts) {
        load.running = load.running.max(std::mem::take(&mut self.most_running));
        let Some(level) = level else { return self.memory = None };
        let memory = self.memory.get_or_insert_with(|| Memory::new(level));
        memory.read(now, level, load, MARKS[Priority::Normal as usize]);
    }

    pub(crate) fn report(&mut self, now: Nanos, name: &'static str, level: f64) -> bool {
        self.own.retain(|_, (_, at)| now - *at < EXPIRY);
        let fits = level.is_finite() && (self.own.len() < MOST_SIGNALS || self.own.contains_key(name));
        if fits {
            self.own.insert(name, (level, now));
        }
        fits
    }

    /// The levels that count, by name.
    pub(crate) fn levels(&self, now: Nanos) -> impl Iterator<Item = (&'static str, f64)> {
        let memory = self.memory.as_ref().map(|memory| ("memory", memory.level));
        memory.into_iter().chain(self.own_levels(now))
    }

    /// The name of the user's own signal that is nearest its limit.
    pub(crate) fn highest(&self, now: Nanos) -> Option<&'static str> {
        self.own_levels(now).max_by(|a, b| a.1.total_cmp(&b.1)).map(|(name, _)| name)
    }

    /// Why a call would be refused beside this load.
    pub(crate) fn bar(&self, now: Nanos, load: CallCounts, priority: Priority) -> Option<Reason> {
        if self.memory_at(now).is_some_and(|memory| memory.bars(load, MARKS[priority as usize])) {
            return Some(Reason::Memory);
        }
        self.own_levels(now).any(|(_, level)| level >= MARKS[priority as usize]).then_some(Reason::Signal)
    }

    /// The further calls that memory has room for.
    pub(crate) fn room(&self, now: Nanos, load: CallCounts) -> usize {
        self.memory_at(now).map_or(usize::MAX, |memory| memory.room(load))
    }

    fn memory_at(&self, now: Nanos) -> Option<&Memory> {
        self.memory.as_ref().filter(|memory| now - memory.read_at < EXPIRY)
    }

    fn own_levels(&self, now: Nanos) -> impl Iterator<Item = (&'static str, f64)> {
        self.own
            .iter()
            .filter(move |(_, (_, at))| now - at < EXPIRY)
            .map(|(name, (level, _))| (*name, *level))
    }
}
