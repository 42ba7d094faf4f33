//! Whether a cut would answer fewer calls than no cut.
//!
//! A threshold holds back all of a route's calls alike. Where some of them pass the queue by, as
//! cache hits and the keys of healthy shards do, it can lose more of those than it saves of the rest.

use super::reading::{Demand, Reading};

/// The share of the past that each reading keeps.
const KEPT: f64 = 0.95;
/// Calls that pass by count in full if they are more than this share. Fewer count by the time that
/// they take, so that a few cache hits cannot keep a resource drowning.
const MOST: f64 = 0.6;
/// The time of calls that pass a queue by counts this many times: it is known only roughly, and harm is the worse mistake.
const CAUTION: f64 = 1.5;
/// A verdict against a cut stands until the loss is under this share of the gain, so that chance does not end it.
const RELENTS: f64 = 0.85;

/// Sums over the readings in which the queue was so long that the calls which met it stood out.
#[derive(Debug, Default)]
pub(super) struct Bypass {
    began: f64,
    prompt: f64,
    prompt_work: f64,
    /// The late answers, counted only while no callers left, since then they are all that the resource can give.
    late: f64,
    arrived: f64,
    pub(super) forbids_a_cut: bool,
}

impl Bypass {
    pub(super) fn read(&mut self, now: &Reading, demand: &Demand) {
        let add = |sum: &mut f64, latest: f64| *sum = KEPT * *sum + latest;
        if now.spread.is_split() || now.loses_callers_beyond(0.0) {
            add(&mut self.began, now.spread.began);
            add(&mut self.prompt, now.spread.prompt);
            add(&mut self.prompt_work, now.spread.prompt_work);
        }
        if now.spread.is_split() && now.keeps_callers() {
            add(&mut self.late, now.spread.late);
            add(&mut self.arrived, demand.rate * now.span);
        }
        // A cut lets in as large a share of all calls as the resource can serve of those that need it.
        let share = self.prompt / self.began;
        let let_in = self.late / self.arrived / (1.0 - share);
        // Under a surge it refuses what the surge has added, and not what was answered before.
        let worth =
            if share > MOST && !demand.surges { share } else { CAUTION * self.prompt_work / self.began };
        self.forbids_a_cut = !now.has_no_bypass()
            && share < 1.0
            && worth > let_in * if self.forbids_a_cut { RELENTS } else { 1.0 };
    }
}
