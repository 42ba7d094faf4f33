//! The patience of each stated limit that has lately held a call back. A bottleneck keeps its own.

use foldhash::HashMap;

use crate::engine::ids::LimitId;
use crate::engine::patience::Patience;
use crate::types::{Nanos, SECOND};

/// Any further cap that holds calls back refuses them only at the end of their wait.
const MOST_WATCHED: usize = 4_096;
const WATCHED_FOR: Nanos = 5 * SECOND;

/// Each limit's patience, and when the limit last held a call back.
#[derive(Debug, Default)]
pub(crate) struct Patiences(HashMap<LimitId, (Patience, Nanos)>);

impl Patiences {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(crate) fn get(&self, id: LimitId) -> Option<&Patience> {
        self.0.get(&id).map(|(patience, _)| patience)
    }

    /// Gives a limit that holds a call back a patience. There can be thousands of caps, so one may get none.
    pub(crate) fn watch(&mut self, now: Nanos, id: LimitId, is_cap: bool) {
        if !is_cap || self.0.len() < MOST_WATCHED || self.0.contains_key(&id) {
            self.0.entry(id).or_insert_with(|| (Patience::new(now), now)).1 = now;
        }
    }

    pub(crate) fn get_mut(&mut self, id: LimitId) -> Option<&mut Patience> {
        self.0.get_mut(&id).map(|(patience, _)| patience)
    }

    pub(crate) fn sweep(&mut self, now: Nanos) {
        self.0.retain(|_, (patience, held)| now - *held < WATCHED_FOR || patience.sheds(now));
    }
}
