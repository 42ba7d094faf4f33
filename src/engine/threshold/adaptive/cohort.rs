//! The first calls of a busy period, which met no queue.

use crate::time::Nanos;

/// Enough to average over, and few enough that even a small pool has no long queue for them.
const SIZE: usize = 12;

/// The first calls to be admitted, which unlike the first to finish are a fair sample.
#[derive(Debug, Default)]
pub(super) struct Cohort {
    last_sequence: u64,
    len: usize,
    members: [Member; SIZE],
}

#[derive(Clone, Copy, Debug, Default)]
enum Member {
    Running {
        sequence: u64,
        since: Nanos,
    },
    Took(Nanos),
    #[default]
    Unusable,
}

impl Cohort {
    #[inline]
    pub(super) fn admitted(&mut self, now: Nanos, sequence: u64) {
        if let Some(member) = self.members.get_mut(self.len) {
            *member = Member::Running { sequence, since: now };
            (self.len, self.last_sequence) = (self.len + 1, sequence);
        }
    }

    /// `latency` is `None` for a call that did not succeed.
    #[inline]
    pub(super) fn ended(&mut self, sequence: u64, latency: Option<Nanos>) {
        let is_it = |member: &&mut Member| matches!(member, Member::Running { sequence: its, .. } if *its == sequence);
        if sequence <= self.last_sequence
            && let Some(member) = self.members.iter_mut().find(is_it)
        {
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
            Member::Running { since, .. } => Some(now.saturating_sub(since)),
            Member::Took(latency) => Some(latency),
            Member::Unusable => None,
        });
        let (roots, count) =
            ages.fold((0.0, 0.0), |(roots, count), age| (roots + (age.max(1) as f64).sqrt(), count + 1.0));
        (count > 0.0).then(|| (f64::powi(roots / count, 2), count))
    }
}
