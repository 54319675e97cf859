//! A Slurm batch job as `squeue` describes it: its owner, its state and its output files.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::model::digest::{Exit, Failure};
use crate::model::event::{Reason, Role};
use crate::model::redact::{TextForm, mask_bytes};
use crate::util::text::printable;
use crate::util::time::Time;

/// The fields to ask `squeue` for, in the order in which `BatchJob::parse` expects them. It
/// prints nothing for a field that it does not know, as for `SLUID` before Slurm 25.11.
pub const FIELDS: [&str; 22] = [
    "JobID",
    "ArrayJobID",
    "ArrayTaskID",
    "HetJobID",
    "SLUID",
    "RestartCnt",
    "UserID",
    "GroupID",
    "UserName",
    "Account",
    "State",
    "StartTime",
    "EndTime",
    "exit_code",
    "BatchHost",
    "tres-alloc",
    "tres-per-node",
    "Name",
    "Comment",
    "WorkDir",
    "STDOUT",
    "STDERR",
];

/// One row of `squeue`'s output. For a requeued job, it describes the latest start.
#[derive(Clone, Debug, Default)]
pub struct BatchJob {
    pub id: u64,
    /// For a task of a job array: the array's id and the task's index.
    pub array: Option<(u64, u64)>,
    /// For a component of a heterogeneous job: the id of the first component.
    pub heterogeneous_leader: Option<u64>,
    /// The unique id of this start. Slurm has it, and the placeholders `%S` and `%r`, from 25.11.
    sluid: Option<String>,
    restart_count: u64,
    pub uid: u32,
    pub gid: u32,
    pub user: String,
    pub account: Option<String>,
    pub gpus: Option<u32>,
    pub name: String,
    /// The NAME in a `goodput.job=NAME` comment. A user's Slurm jobs with the same NAME form one
    /// job.
    pub tied_job: Option<String>,
    /// The job's comment, with secrets masked.
    pub comment: Option<String>,
    /// The batch host: the node that runs the job's script.
    pub host: String,
    pub work_dir: PathBuf,
    pub started: Option<Time>,
    /// For a running job, when its time limit runs out.
    ended: Option<Time>,
    /// Not from `squeue`, which does not show it. See `time_limit::asks_for_signal`.
    pub is_signalled: bool,
    state: String,
    /// The script's exit code, and the signal that ended it or 0. `None` if Slurm has neither.
    code_and_signal: Option<(u8, u8)>,
    /// The job's `--output` and `--error`, with placeholders such as `%j` still in them.
    output_patterns: [Vec<u8>; 2],
    /// The job's name byte for byte, as `%x` puts it into a path.
    raw_name: Vec<u8>,
}

/// The task for which the placeholders in a file's name are replaced.
pub struct StepTask<'a> {
    /// The step's number, or `None` for the batch script.
    pub step: Option<u64>,
    pub index: u64,
    pub node_index: u64,
    pub node: &'a str,
}

impl BatchJob {
    /// Parses the values of `FIELDS`. Returns `None` if one is missing or an id is not a number.
    pub fn parse(values: &[&[u8]]) -> Option<Self> {
        let [
            id,
            array,
            task,
            leader,
            sluid,
            restart_count,
            uid,
            gid,
            user,
            account,
            state,
            started,
            ended,
            status,
            host,
            allocated,
            per_node,
            name,
            comment,
            work_dir,
            out,
            err,
        ] = <[&[u8]; FIELDS.len()]>::try_from(values).ok()?;
        fn number<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
            str::from_utf8(text).ok()?.trim().parse().ok()
        }
        let non_null = |text: &[u8]| {
            Some(printable(text)).filter(|text| !["", "(null)"].contains(&text.as_str()))
        };
        let (allocated, per_node) = (printable(allocated), printable(per_node));
        let count = |key: &str| {
            allocated.split(',').find_map(|item| item.strip_prefix(key)?.parse::<u32>().ok())
        };
        // The allocation lists GPUs only if the cluster accounts for them. Otherwise use the
        // request, such as `gres/gpu:a100:8`.
        let gpus_per_node = per_node.split(',').find(|item| item.contains("gpu")).map(|item| {
            item.rsplit([':', '=']).next().and_then(|count| count.parse().ok()).unwrap_or(1_u32)
        });
        let tied_job = printable(comment)
            .split([' ', ',', ';'])
            .find_map(|word| non_null(word.strip_prefix("goodput.job=")?.as_bytes()));
        Some(Self {
            id: number(id)?,
            array: number(array).zip(number(task)),
            heterogeneous_leader: number(leader),
            sluid: non_null(sluid),
            restart_count: number(restart_count).unwrap_or(0),
            uid: number(uid)?,
            gid: number(gid)?,
            user: printable(user),
            account: non_null(account),
            gpus: count("gres/gpu=").or_else(|| gpus_per_node?.checked_mul(count("node=")?)),
            name: printable(name),
            tied_job,
            comment: non_null(mask_bytes(TextForm::Value, comment).as_bytes()),
            host: printable(host),
            work_dir: OsString::from_vec(work_dir.to_vec()).into(),
            started: number(started),
            ended: number(ended),
            is_signalled: false,
            state: printable(state),
            code_and_signal: parse_exit_code(&printable(status)),
            output_patterns: [out, err].map(<[u8]>::to_vec),
            raw_name: name.to_vec(),
        })
    }

    /// Returns the id as Slurm shows it to users: `1234`, or `1234_7` for a task of an array.
    pub fn display_id(&self) -> String {
        self.array.map_or(self.id.to_string(), |(array, task)| format!("{array}_{task}"))
    }

    pub fn is_running(&self) -> bool {
        ["RUNNING", "CONFIGURING", "SUSPENDED", "STOPPED", "RESIZING", "SIGNALING"]
            .contains(&self.state.as_str())
    }

    /// Returns when a running job's time limit runs out, if it has one.
    pub fn deadline(&self) -> Option<Time> {
        self.ended.filter(|_| self.is_running())
    }

    /// Whether the job has been given a node since it was last queued.
    pub fn has_run(&self) -> bool {
        !["", "n/a"].contains(&self.host.as_str())
    }

    pub fn is_ending(&self) -> bool {
        ["COMPLETING", "STAGE_OUT"].contains(&self.state.as_str())
    }

    /// Returns how the job ended, or `None` if it is still queued, running or cleaning up.
    pub fn exit(&self) -> Option<Exit> {
        let as_in_a_shell = |(code, signal): (u8, u8)| match signal {
            0 => i32::from(code),
            signal => 128 + i32::from(signal),
        };
        let code = self.code_and_signal.map(as_in_a_shell);
        let cause = match self.state.as_str() {
            "COMPLETED" => None,
            "TIMEOUT" | "DEADLINE" => Some((Reason::TimeLimit, Role::Scheduler)),
            "CANCELLED" => Some((Reason::Killed, Role::Scheduler)),
            "PREEMPTED" => Some((Reason::Preempted, Role::Scheduler)),
            "NODE_FAIL" | "BOOT_FAIL" => Some((Reason::Hardware, Role::Scheduler)),
            "OUT_OF_MEMORY" => Some((Reason::Oom, Role::Scheduler)),
            "FAILED" if code == Some(137) => Some((Reason::Killed, Role::Hint)),
            "FAILED" => Some((Reason::Unknown, Role::Hint)),
            _ => return None,
        };
        let mut evidence =
            format!("Slurm says that job {} ended {}", self.display_id(), self.state);
        if let Some((code, signal)) = self.code_and_signal {
            evidence += &format!(", with exit code {code}:{signal}");
        }
        let failure = cause.map(|(reason, role)| Failure::for_whole_job(reason, role, evidence));
        Some(Exit { at: self.ended.unwrap_or(0.0), failure, is_final: true, code })
    }

    /// Returns the files of the job's stdout and stderr, without duplicates. `exists` is used to
    /// choose between the two default names that a task of an array may have.
    pub fn output_paths(&self, exists: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
        let default_path = self.work_dir.join(format!("slurm-{}.out", self.id));
        let named = self
            .output_patterns
            .iter()
            .filter(|pattern| !pattern.is_empty() && *pattern != b"(null)");
        let script = StepTask { step: None, index: 0, node_index: 0, node: &self.host };
        let mut paths: Vec<PathBuf> =
            named.map(|pattern| self.work_dir.join(self.expand(pattern, &script))).collect();
        if paths.is_empty() {
            paths.push(default_path.clone());
        }
        // For a task of an array, `squeue` shows `slurm-<job>.out` though the default is
        // `slurm-<array>_<task>.out`.
        for path in paths.iter_mut().filter(|path| **path == default_path && !exists(path)) {
            path.set_file_name(format!("slurm-{}.out", self.display_id()));
        }
        paths.dedup();
        paths.retain(|path| path != Path::new("/dev/null"));
        paths
    }

    /// Returns whether a requeue changes the names of the job's stdout or stderr.
    pub fn has_files_for_each_start(&self) -> bool {
        let next_start = Self {
            restart_count: self.restart_count.wrapping_add(1),
            sluid: self.sluid.as_ref().map(|_| String::new()),
            ..self.clone()
        };
        self.output_paths(|_| true) != next_start.output_paths(|_| true)
    }

    /// Replaces the placeholders in `pattern` as Slurm does. See "filename pattern" in `man srun`.
    pub fn expand(&self, pattern: &[u8], task: &StepTask<'_>) -> OsString {
        if pattern.contains(&b'\\') {
            return OsString::from_vec(
                pattern.iter().copied().filter(|byte| *byte != b'\\').collect(),
            );
        }
        // Outside an array, Slurm expands `%a` to its `NO_VAL`.
        let (array, array_task) = self.array.unwrap_or((self.id, u64::from(u32::MAX - 1)));
        let mut path = Vec::new();
        let mut rest = pattern;
        while let Some(at) = memchr::memchr(b'%', rest) {
            let (width, after) = crate::util::text::leading_number(&rest[at + 1..], 9)
                .unwrap_or((0, &rest[at + 1..]));
            let padded = |number: u64| {
                format!("{number:0width$}", width = width.min(10) as usize).into_bytes()
            };
            path.extend(&rest[..at]);
            path.extend(match after.first() {
                Some(b'J') if let Some(step) = task.step => {
                    [padded(self.id), format!(".{step}").into_bytes()].concat()
                }
                Some(b'j' | b'J') => padded(self.id),
                Some(b'A') => padded(array),
                Some(b'a') => padded(array_task),
                Some(b'b') => padded(array_task % 10),
                Some(b'r') if self.sluid.is_some() => padded(self.restart_count),
                Some(b'S') if let Some(sluid) = &self.sluid => sluid.clone().into_bytes(),
                Some(b'n') => padded(task.node_index),
                Some(b't') => padded(task.index),
                Some(b's') => task.step.map_or(b"batch".to_vec(), padded),
                Some(b'N') => task.node.as_bytes().to_vec(),
                Some(b'u') => self.user.clone().into_bytes(),
                Some(b'x') => self.raw_name.clone(),
                Some(b'%') => b"%".to_vec(),
                _ => rest[at..(rest.len() - after.len() + 1).min(rest.len())].to_vec(),
            });
            rest = after.get(1..).unwrap_or_default();
        }
        OsString::from_vec([&path, rest].concat())
    }
}

/// Parses the field `exit_code`. It is `CODE:SIGNAL` from Slurm 23.02, and before that a status as
/// `waitpid` gives it.
fn parse_exit_code(text: &str) -> Option<(u8, u8)> {
    if let Some((code, signal)) = text.split_once(':') {
        return Some((code.parse().ok()?, signal.parse().ok()?));
    }
    let [code, signal] = text.parse::<u16>().ok()?.to_be_bytes();
    Some((code, signal & 0x7f))
}
