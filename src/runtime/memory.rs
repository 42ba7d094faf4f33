//! Reading the process's memory, on a thread of its own, since tokio's may all be busy filling it.

use std::sync::Once;
use std::thread;
use std::time::Duration;

use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::config::MemoryLimit;

/// Handlers can fill tens of megabytes in this time.
const READ_EVERY: Duration = Duration::from_millis(10);
/// Linux may leave a control group's figure as it was for 2 s, which is this many readings.
const STALE_FOR: u32 = 200;

/// Gives how near a limit the memory is, 1 being at it. `None` where it cannot be read.
type Measure<'a> = &'a mut dyn FnMut(MemoryLimit) -> Option<f64>;

#[derive(Debug)]
pub(super) struct Watch(Once);

impl Default for Watch {
    fn default() -> Self {
        Self(Once::new())
    }
}

impl Watch {
    /// Calls `turn` again and again until it says `false`, unless that has been begun already.
    pub(super) fn start(&self, mut turn: impl FnMut(Measure<'_>) -> bool + Send + 'static) {
        let watch = move || {
            let (mut system, mut group) = (System::new(), Group::default());
            while turn(&mut |limit| Some(Usage::read(&mut system, &mut group)?.level(limit))) {
                thread::sleep(READ_EVERY);
            }
        };
        self.0.call_once(|| {
            if let Err(error) = thread::Builder::new().name("tower-iss-memory".into()).spawn(watch) {
                tracing::error!(target: "tower_iss", "memory cannot be watched: {error}");
            }
        });
    }
}

/// Brings a control group's figure up to date with the process's own, which is never stale.
#[derive(Default)]
struct Group {
    stated: u64,
    unchanged_for: u32,
    /// The process's figure at the last time that the group's is known to have held, and at the next.
    then: u64,
    lately: u64,
}

impl Group {
    fn used(&mut self, stated: u64, process: u64) -> u64 {
        self.unchanged_for += 1;
        if stated != self.stated {
            *self = Self { stated, unchanged_for: 0, then: process, lately: process };
        } else if self.unchanged_for == STALE_FOR {
            *self = Self { stated, unchanged_for: 0, then: self.lately, lately: process };
        }
        stated.saturating_add(process).saturating_sub(self.then)
    }
}

/// In bytes, without the cache that can be reclaimed.
struct Usage {
    process: u64,
    machine_size: u64,
    /// What the container uses, and its limit, if it has one.
    container: Option<(u64, u64)>,
}

impl Usage {
    fn read(system: &mut System, group: &mut Group) -> Option<Self> {
        let (pid, only_memory) =
            (sysinfo::get_current_pid().ok()?, ProcessRefreshKind::nothing().with_memory().without_tasks());
        system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, only_memory);
        let machine_size = Some(system.total_memory()).filter(|size| *size > 0)?;
        let resident = system.process(pid)?.memory();
        let group =
            system.cgroup_limits().map(|limits| (group.used(limits.rss, resident), limits.total_memory));
        // A process's own figure includes the files that it maps. Its group's does not.
        let process = group.map_or(resident, |(used, _)| used.min(resident));
        let container = group.filter(|(_, size)| *size < machine_size);
        Some(Self { process, machine_size, container })
    }

    fn level(&self, limit: MemoryLimit) -> f64 {
        let share = |(used, size): (u64, u64)| used as f64 / size.max(1) as f64;
        match limit {
            MemoryLimit::Bytes(bytes) => share((self.process, bytes)).max(self.container.map_or(0.0, share)),
            MemoryLimit::Percent(percent) => {
                share(self.container.unwrap_or((self.process, self.machine_size))) * 100.0 / percent
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stale_figure_of_the_group_hides_no_growth() {
        let mut group = Group::default();
        let readings = [(300, 100), (300, 180), (300, 260), (470, 270), (470, 200)];
        assert_eq!(readings.map(|(stated, process)| group.used(stated, process)), [300, 380, 460, 470, 400]);
    }

    #[test]
    fn growth_that_the_group_never_shows_was_mapped_files() {
        let mut group = Group::default();
        group.used(300, 100);
        let used = Vec::from_iter((0..2 * STALE_FOR).map(|_| group.used(300, 900)));
        assert_eq!((used[STALE_FOR as usize], used.last()), (1_100, Some(&300)));
    }

    #[test]
    fn a_containers_limit_counts_where_there_is_one() {
        let levels = |container| {
            let usage = Usage { process: 100, machine_size: 4_000, container };
            [MemoryLimit::Percent(50.0), MemoryLimit::Bytes(1_000), MemoryLimit::Bytes(200)]
                .map(|limit| usage.level(limit))
        };
        assert_eq!([levels(None), levels(Some((150, 500)))], [[0.05, 0.1, 0.5], [0.6, 0.3, 0.5]]);
    }
}
