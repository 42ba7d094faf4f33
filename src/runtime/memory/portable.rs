//! The process's memory on systems that have no control groups.

use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, System};

use super::usage::Usage;

#[derive(Default)]
pub(super) struct Reader(System);

impl Reader {
    pub(super) fn read(&mut self) -> Option<Usage> {
        let pid = sysinfo::get_current_pid().ok()?;
        let only_memory = ProcessRefreshKind::nothing().with_memory().without_tasks();
        self.0.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        self.0.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, only_memory);
        let machine_size = Some(self.0.total_memory()).filter(|size| *size > 0)?;
        Some(Usage { process: self.0.process(pid)?.memory(), machine_size, group_share: None })
    }
}
