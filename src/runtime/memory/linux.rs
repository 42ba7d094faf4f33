//! The memory of the process and of its control groups, without mapped files and other cache.

use std::fs;
use std::path::{Path, PathBuf};

use procfs::process::{MountInfo, Process};
use procfs::{Current, Meminfo, ProcessCGroup};

use super::usage::Usage;

/// The groups and their limits are found anew after this many readings.
const REFRESH_AFTER: u32 = 200;

/// What a version of control groups calls a group's limit, and the figures of its `memory.stat` that cannot be reclaimed.
#[derive(Clone, Copy, Debug)]
struct Names {
    limit: &'static str,
    used: [&'static str; 2],
}

const VERSION_1: Names = Names { limit: "memory.limit_in_bytes", used: ["total_rss", "total_shmem"] };
const VERSION_2: Names = Names { limit: "memory.max", used: ["anon", "shmem"] };

#[derive(Default)]
pub(super) struct Reader {
    readings: u32,
    machine_size: u64,
    groups: Vec<Group>,
}

impl Reader {
    pub(super) fn read(&mut self) -> Option<Usage> {
        let myself = Process::myself().ok()?;
        if self.readings == 0 {
            self.machine_size = Meminfo::current().ok()?.mem_total;
            let own = myself.cgroups().map(|groups| groups.0).unwrap_or_default();
            self.find_groups(&own, &myself.mountinfo().map(|mounts| mounts.0).unwrap_or_default());
        }
        self.readings = (self.readings + 1) % REFRESH_AFTER;
        let status = myself.status().ok()?;
        let kibibytes = status.rssanon.map(|own| own + status.rssshmem.unwrap_or(0)).or(status.vmrss)?;
        Some(self.usage(1_024 * kibibytes))
    }

    fn usage(&mut self, process: u64) -> Usage {
        let group_share = self.groups.iter_mut().filter_map(|group| group.share(process)).reduce(f64::max);
        Usage { process, machine_size: self.machine_size, group_share }
    }

    /// Finds those of the process's own groups and their parents that have a limit.
    fn find_groups(&mut self, own: &[ProcessCGroup], mounts: &[MountInfo]) {
        let known = std::mem::take(&mut self.groups);
        for (mount, group) in mounts.iter().flat_map(|mount| own.iter().map(move |group| (mount, group))) {
            let names = match mount.fs_type.as_str() {
                "cgroup2" if group.hierarchy == 0 => VERSION_2,
                "cgroup" if group.controllers.iter().any(|name| name == "memory") => VERSION_1,
                _ => continue,
            };
            let Ok(path) = Path::new(&group.pathname).strip_prefix(&mount.root) else { continue };
            for folder in path.ancestors().map(|path| mount.mount_point.join(path)) {
                let limit = fs::read_to_string(folder.join(names.limit))
                    .ok()
                    .and_then(|text| text.trim().parse().ok());
                if let Some(limit) = limit.filter(|limit| *limit < self.machine_size) {
                    let figure = known.iter().find(|known| known.folder == folder).map(|known| known.figure);
                    self.groups.push(Group { folder, names, limit, figure: figure.unwrap_or_default() });
                }
            }
        }
    }
}

struct Group {
    folder: PathBuf,
    names: Names,
    limit: u64,
    figure: Figure,
}

impl Group {
    fn share(&mut self, process: u64) -> Option<f64> {
        let stat = fs::read_to_string(self.folder.join("memory.stat")).ok()?;
        let used = stat
            .lines()
            .filter_map(|line| line.split_once(' '))
            .filter(|(name, _)| self.names.used.contains(name));
        let stated = used.filter_map(|(_, bytes)| bytes.parse::<u64>().ok()).sum();
        Some(self.figure.update(stated, process) as f64 / self.limit.max(1) as f64)
    }
}

/// Linux may leave a group's figure as it was for 2 s. This adds what the process has taken since.
#[derive(Clone, Copy, Default)]
struct Figure {
    stated: u64,
    /// The process's figure when the group's last changed.
    process_then: u64,
}

impl Figure {
    fn update(&mut self, stated: u64, process: u64) -> u64 {
        if stated != self.stated {
            *self = Self { stated, process_then: process };
        }
        stated.saturating_add(process).saturating_sub(self.process_then)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stale_figure_of_a_group_hides_no_growth() {
        let mut figure = Figure::default();
        let readings = [(300, 100), (300, 180), (300, 260), (470, 270), (470, 200)];
        assert_eq!(
            readings.map(|(stated, process)| figure.update(stated, process)),
            [300, 380, 460, 470, 400]
        );
    }

    #[test]
    fn the_tightest_of_the_own_groups_counts_and_its_cache_does_not() {
        let versions =
            [("cgroup2", 0, "", "max", VERSION_2), ("cgroup", 4, "memory", "9223372036854771712", VERSION_1)];
        for (kind, hierarchy, controller, no_limit, names) in versions {
            let top = std::env::temp_dir().join(format!("tower-iss-{kind}-{}", std::process::id()));
            let groups = [
                ("", no_limit, 3_000),
                ("slice", "1000", 750),
                ("slice/unit", "2000", 200),
                ("other", "100", 99),
            ];
            for (path, limit, used) in groups {
                let [own, shared] = names.used;
                fs::create_dir_all(top.join(path)).unwrap();
                fs::write(top.join(path).join(names.limit), format!("{limit}\n")).unwrap();
                let stat = format!("{own} {used}\nfile 150\ntotal_cache 150\n{shared} 50\n");
                fs::write(top.join(path).join("memory.stat"), stat).unwrap();
            }
            let mount = format!("40 36 0:36 /pod {} rw - {kind} {kind} rw", top.display());
            let own = ProcessCGroup {
                hierarchy,
                controllers: vec![controller.into()],
                pathname: "/pod/slice/unit".into(),
            };
            let mut reader = Reader { machine_size: 4_000, ..Reader::default() };
            reader.find_groups(&[own], &[MountInfo::from_line(&mount).unwrap()]);
            let share = reader.usage(200).group_share;
            fs::remove_dir_all(top).unwrap();
            assert_eq!(share, Some(0.8), "{kind}");
        }
    }
}
