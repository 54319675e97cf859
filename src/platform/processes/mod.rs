//! Reads the node's processes from `/proc`: when each began, whose it is, and what it has open.
//!
//! A process may end at any moment, and only root may look into other users' processes, so every
//! answer may be missing. `writers` finds the processes that write a log, `roles` tells which of
//! them do a job's work, and `slurm` finds those of a Slurm job.

pub mod roles;
pub mod slurm;
pub mod writers;

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::logfile::tail::FileId;
use crate::util::text::printable;
use crate::util::time::{self, Time};

/// Bounds a read from `/proc` or from a cgroup. A process controls the size of its environment.
const MAX_FILE_BYTES: u64 = 1 << 20;
/// Bounds the work for a process with very many open files. A log is usually among the first.
const MAX_DESCRIPTORS: usize = 256;
/// Bounds a walk through a process's ancestors. Reused PIDs can make them seem to form a cycle.
const MAX_LINEAGE: usize = 32;
/// The flag of a kernel thread in `/proc/PID/stat`.
const PF_KTHREAD: u64 = 0x0020_0000;
/// The unit of times in `/proc/PID/stat`. Linux fixes it, whatever the kernel's own tick is.
pub const TICK_SECS: f64 = 0.01;

/// A mounted `/proc`. It caches nothing, so each call reads the present state.
#[derive(Clone, Debug)]
pub struct ProcFs {
    root: PathBuf,
}

/// Identifies a process until the node reboots, even after its PID has been reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: u32,
    /// The start time, in clock ticks since boot.
    pub start_ticks: u64,
}

/// What `/proc/PID/stat` says, which every user may read.
#[derive(Clone, Debug)]
pub struct Process {
    pub id: ProcessId,
    pub parent: u32,
    /// The first 15 bytes of the name of the program or script.
    pub command: String,
    /// The process has exited, and its parent has not collected it yet.
    pub is_zombie: bool,
}

/// Whose a process is, from `/proc/PID/status`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credentials {
    /// The user and groups with which the process opens files.
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    /// The PID that the process itself sees, which differs inside a container.
    pub namespace_pid: u32,
}

/// One open file of a process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Descriptor {
    pub number: u32,
    /// `/proc/PID/fd/NUMBER`. Opening it skips the permissions of the file's directories.
    pub link: PathBuf,
    /// The file's path in the process's own mount namespace, or a name such as `pipe:[7]`.
    pub target: PathBuf,
}

impl Default for ProcFs {
    fn default() -> Self {
        Self::new("/proc".into())
    }
}

impl ProcFs {
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    pub fn directory(&self, pid: u32) -> PathBuf {
        self.root.join(pid.to_string())
    }

    /// Lists all PIDs, including those of kernel threads.
    pub fn pids(&self) -> impl Iterator<Item = u32> + use<> {
        numeric_entries(&self.root)
    }

    /// Lists the running processes, without kernel threads.
    pub fn processes(&self) -> impl Iterator<Item = Process> {
        self.pids().filter_map(|pid| self.process(pid)).filter(|process| !process.is_zombie)
    }

    /// Returns `None` for a kernel thread, and for a process that has gone.
    pub fn process(&self, pid: u32) -> Option<Process> {
        let text = read_text(&self.directory(pid).join("stat"))?;
        // The command may itself contain spaces and parentheses.
        let (command, rest) = text.split_once('(')?.1.rsplit_once(')')?;
        // Fields are numbered as in proc(5), where the first after the command is 3.
        let field = |number: usize| rest.split_ascii_whitespace().nth(number - 3);
        let numeric = |number: usize| field(number)?.parse::<u64>().ok();
        let threads = numeric(20)?;
        (numeric(9)? & PF_KTHREAD == 0).then_some(Process {
            id: ProcessId { pid, start_ticks: numeric(22)? },
            parent: numeric(4)?.try_into().ok()?,
            command: printable(command.as_bytes()),
            // The state is that of the main thread, which other threads may outlive.
            is_zombie: matches!(field(3)?, "Z" | "X") && threads <= 1,
        })
    }

    /// Returns the process's parent, the parent of that, and so on.
    pub fn ancestors(&self, process: &Process) -> impl Iterator<Item = Process> {
        let parent = |child: &Process| {
            let parent = self.process(child.parent);
            parent.filter(|parent| parent.id.start_ticks <= child.id.start_ticks)
        };
        lineage(process.clone(), parent).skip(1)
    }

    /// Whether a process that is not listed does not exist. Only the `/proc` of the node's own PID
    /// namespace shows kernel threads, and only if it hides no user's processes.
    pub fn shows_all_processes(&self) -> bool {
        const KTHREADD_PID: u32 = 2;
        read_text(&self.directory(KTHREADD_PID).join("stat")).is_some()
            && self.process(KTHREADD_PID).is_none()
    }

    /// Whether the process has not exited. A stopped process has not.
    pub fn is_running(&self, id: ProcessId) -> bool {
        self.process(id.pid).is_some_and(|process| process.id == id && !process.is_zombie)
    }

    pub fn credentials(&self, pid: u32) -> Option<Credentials> {
        let text = read_text(&self.directory(pid).join("status"))?;
        let numbers = |name: &str| -> Vec<u32> {
            let line = text.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
            line.split_ascii_whitespace().filter_map(|number| number.parse().ok()).collect()
        };
        // `Uid` and `Gid` end with the id for file access, and `NSpid` with the innermost PID.
        Some(Credentials {
            uid: *numbers("Uid:").last()?,
            gid: *numbers("Gid:").last()?,
            groups: numbers("Groups:"),
            namespace_pid: numbers("NSpid:").last().copied().unwrap_or(pid),
        })
    }

    /// Returns how many bytes the process has written to files, pipes and terminals.
    pub fn bytes_written(&self, pid: u32) -> Option<u64> {
        let text = read_text(&self.directory(pid).join("io"))?;
        text.lines().find_map(|line| line.strip_prefix("wchar:"))?.trim().parse().ok()
    }

    /// Returns the command line, beginning with the program.
    pub fn arguments(&self, pid: u32) -> Vec<String> {
        let text = read_text(&self.directory(pid).join("cmdline")).unwrap_or_default();
        text.split_terminator('\0').map(str::to_owned).collect()
    }

    /// Returns a variable of the environment that the process was started with.
    pub fn variable(&self, pid: u32, name: &str) -> Option<String> {
        let text = read_text(&self.directory(pid).join("environ"))?;
        let value = text.split('\0').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        value.map(str::to_owned)
    }

    /// Returns the working directory, as a path in the process's own mount namespace.
    pub fn working_directory(&self, pid: u32) -> Option<PathBuf> {
        fs::read_link(self.directory(pid).join("cwd")).ok()
    }

    /// Lists the process's first open files. This asks no file server, so it cannot hang.
    pub fn descriptors(&self, pid: u32) -> impl Iterator<Item = Descriptor> {
        let numbers = numeric_entries(&self.directory(pid).join("fd")).take(MAX_DESCRIPTORS);
        numbers.filter_map(move |number| self.descriptor(pid, number))
    }

    pub fn descriptor(&self, pid: u32, number: u32) -> Option<Descriptor> {
        let link = self.root.join(format!("{pid}/fd/{number}"));
        Some(Descriptor { number, target: fs::read_link(&link).ok()?, link })
    }

    /// Returns the file or pipe that a descriptor has open. An open file's device and inode never
    /// change, so this takes those that the kernel has cached, and asks no file server.
    pub fn open_file(&self, pid: u32, number: u32) -> io::Result<FileId> {
        let link = self.root.join(format!("{pid}/fd/{number}"));
        match statx(CWD, &link, AtFlags::STATX_DONT_SYNC, StatxFlags::INO) {
            Ok(file) => {
                Ok(FileId::new(makedev(file.stx_dev_major, file.stx_dev_minor), file.stx_ino))
            }
            // Linux before 4.11, or a sandbox that forbids the call.
            Err(Errno::NOSYS) => Ok(FileId::from_metadata(&fs::metadata(link)?)),
            Err(error) => Err(error.into()),
        }
    }
}

impl ProcessId {
    /// Returns when the process began, by the wall clock as it is set now.
    pub fn started_at(self) -> Time {
        let uptime = clock_gettime(ClockId::CLOCK_BOOTTIME).map(Duration::from);
        time::now() - uptime.unwrap_or_default().as_secs_f64() + self.start_ticks as f64 * TICK_SECS
    }
}

impl Descriptor {
    /// The link's mode is the descriptor's, which tells a writer from a `tail -f`.
    pub fn is_for_writing(&self) -> bool {
        fs::symlink_metadata(&self.link).is_ok_and(|link| link.mode() & 0o200 != 0)
    }

    pub fn is_pipe(&self) -> bool {
        self.target.as_os_str().as_encoded_bytes().starts_with(b"pipe:")
    }
}

/// Returns `process` and then its ancestors, from any table of processes.
pub fn lineage<T>(process: T, parent_of: impl FnMut(&T) -> Option<T>) -> impl Iterator<Item = T> {
    std::iter::successors(Some(process), parent_of).take(MAX_LINEAGE)
}

/// Returns the entries of a directory whose names are numbers.
fn numeric_entries(directory: &Path) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Reads the start of a file in `/proc` or in a cgroup.
pub fn read_text(path: &Path) -> Option<String> {
    let mut bytes = Vec::with_capacity(1024);
    File::open(path).ok()?.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    #[ignore = "needs root and /dev/fuse"]
    fn an_open_file_is_identified_although_its_mount_hangs() {
        let directory = tempfile::tempdir().unwrap();
        // No daemon serves this mount, so every request to it hangs until the child exits.
        let script = "exec 3<>/dev/fuse
            mount -nic -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 hung $0
            exec python3 -c 'import os, sys
os.dup2(os.open(sys.argv[1], os.O_PATH), 9); print(flush=True); sys.stdin.read()' $0";
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-ec", script]).arg(directory.path());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let (pid, (sender, receiver)) = (child.id(), std::sync::mpsc::channel());
        std::thread::spawn(move || sender.send(ProcFs::default().open_file(pid, 9)));
        let answer = receiver.recv_timeout(Duration::from_secs(20));
        child.wait().unwrap();
        answer.expect("the call hung").unwrap();
    }

    #[test]
    fn a_child_is_described_until_it_exits() {
        let (procfs, log) = (ProcFs::default(), tempfile::NamedTempFile::new().unwrap());
        let before = time::now();
        let mut command = Command::new("cat");
        command.stdin(Stdio::piped()).stdout(log.reopen().unwrap()).current_dir("/");
        let mut child = command.spawn().unwrap();
        let process = procfs.process(child.id()).unwrap();
        assert_eq!(process.parent, std::process::id());
        assert!((before - 0.5..time::now() + 0.5).contains(&process.id.started_at()));
        let credentials = procfs.credentials(child.id()).unwrap();
        assert_eq!(credentials.uid, rustix::process::geteuid().as_raw());
        assert_eq!(credentials.namespace_pid, child.id());
        assert_eq!(procfs.working_directory(child.id()), Some("/".into()));
        let is_log = |file: Descriptor| file.target == log.path() && file.is_for_writing();
        assert!(procfs.descriptors(child.id()).any(is_log));
        let file = FileId::from_metadata(&log.as_file().metadata().unwrap());
        assert_eq!(procfs.open_file(child.id(), 1).unwrap(), file);
        assert_eq!(procfs.ancestors(&process).next().unwrap().id.pid, std::process::id());
        assert!(procfs.is_running(process.id));
        assert!(!procfs.is_running(ProcessId { start_ticks: 1, ..process.id }), "a reused PID");
        child.wait().unwrap();
        assert!(!procfs.is_running(process.id));
    }
}
