//! The node's processes, and the group that each is in.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::cgroup::{self, Group, Membership};
use crate::util::text::printable;

/// A runtime moves a process to its cgroup only after the fork.
const SETTLING: Duration = Duration::from_secs(10);
/// And `pam_slurm_adopt` or an administrator may move one at any time.
const TRUSTED_FOR: Duration = Duration::from_secs(300);
const LARGEST_FILE: u64 = 1 << 20;
const PF_KTHREAD: u64 = 0x0020_0000;

pub struct Process {
    pub parent: u32,
    /// In clock ticks since boot. With the PID, it names one process for good.
    pub started: u64,
    pub command: String,
    pub membership: Membership,
    /// The indexes of the GPUs that Slurm told it of.
    pub slurm_gpus: Vec<u32>,
    slurm_job: Option<u64>,
    first_seen: Instant,
    read_at: Instant,
}

pub struct Processes {
    root: PathBuf,
    pub all: BTreeMap<u32, Process>,
}

impl Processes {
    pub fn new(root: PathBuf) -> Self {
        Self { root, all: BTreeMap::new() }
    }

    pub fn folder(&self, pid: u32) -> PathBuf {
        self.root.join(pid.to_string())
    }

    pub fn refresh(&mut self, now: Instant) {
        let mut before = std::mem::take(&mut self.all);
        for pid in numbered(&self.root) {
            let found = read_process(&self.folder(pid), before.remove(&pid), now);
            self.all.extend(found.map(|process| (pid, process)));
        }
        self.number_sluids();
    }

    /// Whether the PID has gone to another process since the last refresh.
    pub fn is_reused(&self, pid: u32) -> bool {
        let started = read_stat(&self.folder(pid)).map(|stat| stat.started);
        started.is_some_and(|at| self.all.get(&pid).is_none_or(|known| known.started != at))
    }

    /// The oldest process is believed: Slurm made its environment, and a later one's may be anything.
    fn number_sluids(&mut self) {
        let mut by_age: Vec<_> = self.all.values_mut().collect();
        by_age.sort_by_key(|process| process.started);
        let mut numbers = BTreeMap::new();
        for process in &by_age {
            if let (Some(Group::Sluid(id)), Some(job)) = (process.own_group(), process.slurm_job) {
                numbers.entry(id).or_insert(job);
            }
        }
        for process in by_age {
            if let Some(Group::Sluid(id)) = process.own_group() {
                let number = numbers.get(&id).copied();
                process.membership.group = Some(number.map_or(Group::Sluid(id), Group::Slurm));
            }
        }
    }
}

impl Process {
    /// As its cgroup alone tells it.
    fn own_group(&self) -> Option<Group> {
        let name = self.membership.places.first()?.path.rsplit('/').next()?;
        match &self.membership.group {
            Some(Group::Slurm(_)) if !name.starts_with("job_") => Some(Group::Sluid(name.into())),
            Some(sluid @ Group::Sluid(_)) => Some(sluid.clone()),
            _ => None,
        }
    }
}

/// The entries of a folder whose names are numbers.
pub fn numbered(folder: &Path) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn read_text(path: &Path) -> Option<String> {
    let mut bytes = Vec::with_capacity(1024);
    File::open(path).ok()?.take(LARGEST_FILE).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

struct Stat {
    command: String,
    parent: u32,
    started: u64,
}

/// `None` for a kernel thread too.
fn read_stat(folder: &Path) -> Option<Stat> {
    let text = read_text(&folder.join("stat"))?;
    // The command may hold spaces and brackets of its own.
    let (command, rest) = text.split_once('(')?.1.rsplit_once(')')?;
    let field = |number: usize| rest.split_ascii_whitespace().nth(number - 3)?.parse::<u64>().ok();
    (field(9)? & PF_KTHREAD == 0).then_some(Stat {
        command: printable(command.as_bytes()),
        parent: field(4)?.try_into().ok()?,
        started: field(22)?,
    })
}

fn read_process(folder: &Path, known: Option<Process>, now: Instant) -> Option<Process> {
    let Stat { command, parent, started } = read_stat(folder)?;
    let known = known.filter(|known| known.started == started);
    let first_seen = known.as_ref().map_or(now, |known| known.first_seen);
    let is_trusted = |known: &Process| {
        known.read_at - first_seen > SETTLING && now - known.read_at < TRUSTED_FOR
    };
    if let Some(known) = known.filter(is_trusted) {
        return Some(Process { command, parent, ..known });
    }
    let membership = cgroup::parse(&read_text(&folder.join("cgroup")).unwrap_or_default());
    let is_slurms = matches!(membership.group, Some(Group::Slurm(_) | Group::Sluid(_)));
    let environment = is_slurms.then(|| read_text(&folder.join("environ"))).flatten();
    let variable = |name: &str| {
        environment
            .as_ref()?
            .split('\0')
            .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    };
    // A step on another node inherits the batch host's SLURM_JOB_GPUS.
    let of_job = variable("SLURM_JOB_GPUS").filter(|_| membership.is_batch_step);
    let gpus = of_job.or(variable("SLURM_STEP_GPUS")).unwrap_or_default();
    Some(Process {
        slurm_gpus: gpus.split(',').take(64).filter_map(|index| index.parse().ok()).collect(),
        slurm_job: variable("SLURM_JOB_ID").and_then(|id| id.parse().ok()),
        parent,
        started,
        command,
        membership,
        first_seen,
        read_at: now,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(root: &Path, pid: u32, started: u64, cgroup: &str, environment: &str) {
        let folder = root.join(pid.to_string());
        fs::create_dir_all(&folder).unwrap();
        let stat = format!("{pid} (a) b\n) S 1 {}{started} 0", "0 ".repeat(17));
        fs::write(folder.join("stat"), stat).unwrap();
        fs::write(folder.join("cgroup"), format!("0::{cgroup}\n")).unwrap();
        fs::write(folder.join("environ"), environment).unwrap();
    }

    #[test]
    fn a_settled_process_is_not_read_again_but_its_successor_is() {
        let (root, start) = (tempfile::tempdir().unwrap(), Instant::now());
        let mut processes = Processes::new(root.path().to_owned());
        for (seconds, started, unit, want) in [
            (0, 5, "a", "a"),
            (20, 5, "moved", "moved"),
            (40, 5, "unread", "moved"),
            (60, 6, "successor", "successor"),
        ] {
            write(root.path(), 9, started, &format!("/{unit}.service"), "");
            assert_eq!(processes.is_reused(9), matches!(seconds, 0 | 60));
            processes.refresh(start + Duration::from_secs(seconds));
            let want = Group::Unit(format!("{want}.service"));
            assert_eq!(processes.all[&9].membership.group, Some(want));
        }
    }

    #[test]
    fn a_sluid_takes_the_number_that_its_oldest_process_was_given() {
        let root = tempfile::tempdir().unwrap();
        let cgroup = "/slurmstepd.scope/s5K1KKYAYG5D00/step_0/user/task_0";
        write(root.path(), 7, 30, cgroup, "SLURM_JOB_ID=666\0");
        write(root.path(), 8, 10, cgroup, "A=b\0SLURM_JOB_ID=42\0SLURM_JOB_GPUS=0\0");
        write(root.path(), 9, 20, cgroup, "SLURM_STEP_GPUS=2,3\0");
        let mut processes = Processes::new(root.path().to_owned());
        processes.refresh(Instant::now());
        for (pid, gpus) in [(7, vec![]), (8, vec![]), (9, vec![2, 3])] {
            assert_eq!(processes.all[&pid].membership.group, Some(Group::Slurm(42)));
            assert_eq!(processes.all[&pid].slurm_gpus, gpus);
        }
    }
}
