//! How much memory is used, and how near a limit that is.

use crate::config::MemoryLimit;

/// Memory in bytes, without the cache that can be reclaimed.
pub(super) struct Usage {
    pub(super) process: u64,
    pub(super) machine_size: u64,
    /// The share of its limit that the fullest of the process's control groups uses, if any has a limit.
    pub(super) group_share: Option<f64>,
}

impl Usage {
    /// 1 at the limit.
    pub(super) fn level(&self, limit: MemoryLimit) -> f64 {
        let share_of = |size: u64| self.process as f64 / size.max(1) as f64;
        match limit {
            MemoryLimit::Bytes(bytes) => share_of(bytes).max(self.group_share.unwrap_or(0.0)),
            MemoryLimit::Percent(percent) => {
                self.group_share.unwrap_or(share_of(self.machine_size)) * 100.0 / percent
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_groups_limit_counts_where_there_is_one() {
        let levels = |group_share| {
            let usage = Usage { process: 100, machine_size: 4_000, group_share };
            [MemoryLimit::Percent(50.0), MemoryLimit::Bytes(1_000), MemoryLimit::Bytes(200)]
                .map(|limit| usage.level(limit))
        };
        assert_eq!([levels(None), levels(Some(0.3))], [[0.05, 0.1, 0.5], [0.6, 0.3, 0.5]]);
    }
}
