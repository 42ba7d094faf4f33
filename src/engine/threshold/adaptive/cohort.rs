//! The first calls of a busy period, which met no queue.

use crate::time::Nanos;

/// Enough to average over, and few enough that even a small pool has no long queue for them.
const SIZE: usize = 12;

/// The first calls to be admitted, which unlike the first to finish are a fair sample.
#[derive(Debug, Default)]
pub(super) struct Cohort {
    first_sequence: u64,
    len: usize,
    members: [Member; SIZE],
}

#[derive(Clone, Copy, Debug, Default)]
enum Member {
    Running {
        since: Nanos,
    },
    Took(Nanos),
    #[default]
    Unusable,
}

impl Cohort {
    #[inline]
    pub(super) fn admitted(&mut self, now: Nanos, sequence: u64) {
        if self.len == 0 {
            self.first_sequence = sequence;
        }
        if let Some(member) = self.members.get_mut(self.len) {
            *member = Member::Running { since: now };
            self.len += 1;
        }
    }

    /// `latency` is `None` for a call that did not succeed.
    #[inline]
    pub(super) fn ended(&mut self, sequence: u64, latency: Option<Nanos>) {
        let index = sequence.checked_sub(self.first_sequence).filter(|index| *index < self.len as u64);
        if let Some(member) = index.and_then(|index| self.members.get_mut(index as usize)) {
            *member = latency.map_or(Member::Unusable, Member::Took);
            if self.members.iter().all(|member| matches!(member, Member::Unusable)) {
                *self = Self::default();
            }
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        !self.members.iter().any(|member| matches!(member, Member::Running { .. }))
    }

    /// The latency, as a window would give it, and the number of calls behind it. A call that is
    /// still running counts with its age, so that no finished call can look slow beside it by luck.
    pub(super) fn latency(&self, now: Nanos) -> Option<(f64, f64)> {
        let ages = self.members.iter().filter_map(|member| match *member {
            Member::Running { since } => Some(now.saturating_sub(since)),
            Member::Took(latency) => Some(latency),
            Member::Unusable => None,
        });
        let (roots, count) =
            ages.fold((0.0, 0.0), |(roots, count), age| (roots + (age.max(1) as f64).sqrt(), count + 1.0));
        (count > 0.0).then(|| (f64::powi(roots / count, 2), count))
    }
}
