//! What a limiter costs an application that copes with no layer, on the same calls.

use std::collections::BTreeMap;

use crate::{score::explain, trial::Outcome};

const LOST_BAR: f64 = 0.001;
const SLOWER_BAR: f64 = 1.5;
/// Routes with fewer calls are scored together.
const FEWEST: usize = 1000;
/// Added to both mean times, so that a few milliseconds on a quick application do not count.
const SLACK_SECS: f64 = 0.02;

#[derive(Clone, Copy)]
pub(crate) struct Regret {
    /// In the worst route, the share of calls lost beyond those that no layer loses.
    pub(crate) lost: f64,
    /// The mean time that a call takes, over that with no layer. Long polls are left out.
    pub(crate) slower: f64,
}

impl Regret {
    pub(crate) fn of(guarded: &[Outcome], bare: &[Outcome]) -> Self {
        explain("lost", guarded.iter().filter(|outcome| outcome.latency.is_none()));
        let mut counts = BTreeMap::new();
        bare.iter().for_each(|outcome| *counts.entry(outcome.call.route).or_insert(0) += 1);
        let losses = |outcomes: &[Outcome]| {
            let mut sums: BTreeMap<Option<usize>, (f64, f64)> = BTreeMap::new();
            for Outcome { call, latency, .. } in outcomes {
                let route = Some(call.route).filter(|route| counts.get(route) >= Some(&FEWEST));
                let sum = sums.entry(route).or_default();
                *sum = (sum.0 + f64::from(u8::from(latency.is_none())), sum.1 + 1.0);
            }
            sums.into_iter().map(|(route, (lost, all))| (route, lost / all.max(FEWEST as f64))).collect()
        };
        let (ours, theirs): (BTreeMap<_, _>, BTreeMap<_, _>) = (losses(guarded), losses(bare));
        let beyond = ours.iter().map(|(route, lost)| lost - theirs.get(route).unwrap_or(&0.0));
        Self { lost: beyond.fold(0.0, f64::max), slower: mean_time(guarded) / mean_time(bare) }
    }

    pub(crate) fn worst(self, other: Self) -> Self {
        Self { lost: self.lost.max(other.lost), slower: self.slower.max(other.slower) }
    }

    pub(crate) fn loses(&self) -> bool {
        self.lost > LOST_BAR
    }

    pub(crate) fn passes(&self) -> bool {
        !self.loses() && self.slower <= SLOWER_BAR
    }
}

fn mean_time(outcomes: &[Outcome]) -> f64 {
    let answered = outcomes.iter().filter(|outcome| outcome.latency.is_some() && outcome.call.delay < 0.1);
    let (sum, count) = answered.fold((0.0, 0.0), |(sum, count), outcome| (sum + outcome.spent, count + 1.0));
    sum / count + SLACK_SECS
}
