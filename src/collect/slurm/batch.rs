//! A batch job, as `squeue` describes it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::model::digest::{Exit, Failure};
use crate::model::event::{Reason, Role};
use crate::model::redact::{Form, mask_bytes};
use crate::util::text::printable;
use crate::util::time::Time;

pub const FIELDS: [&str; 19] = [
    "JobID",
    "ArrayJobID",
    "ArrayTaskID",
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

#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub id: u64,
    /// The array's id, and the task's.
    pub array: Option<(u64, u64)>,
    pub uid: u32,
    pub gid: u32,
    pub user: String,
    pub account: Option<String>,
    pub gpus: Option<u32>,
    pub name: String,
    /// The run that its comment ties it to.
    pub run: Option<String>,
    pub comment: Option<String>,
    pub host: String,
    pub folder: PathBuf,
    pub started: Option<Time>,
    ended: Option<Time>,
    state: String,
    wait_status: u32,
    patterns: [Vec<u8>; 2],
    raw_name: Vec<u8>,
}

impl Batch {
    /// From the values of `FIELDS`.
    pub fn parse(values: &[&[u8]]) -> Option<Self> {
        let [
            id,
            array,
            task,
            uid,
            gid,
            user,
            account,
            state,
            started,
            ended,
            status,
            host,
            all,
            per_node,
            name,
            comment,
            folder,
            out,
            err,
        ] = <[&[u8]; FIELDS.len()]>::try_from(values).ok()?;
        fn number<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
            str::from_utf8(text).ok()?.trim().parse().ok()
        }
        let known = |text: &[u8]| {
            Some(printable(text)).filter(|text| !["", "(null)"].contains(&text.as_str()))
        };
        let (all, per_node) = (printable(all), printable(per_node));
        let count =
            |key: &str| all.split(',').find_map(|each| each.strip_prefix(key)?.parse::<u32>().ok());
        // GPUs are in the allocation only where the cluster accounts for them.
        let asked = per_node.split(',').find(|each| each.contains("gpu")).map(|each| {
            each.rsplit([':', '=']).next().and_then(|count| count.parse().ok()).unwrap_or(1_u32)
        });
        let run = printable(comment)
            .split([' ', ',', ';'])
            .find_map(|word| known(word.strip_prefix("goodput.job=")?.as_bytes()));
        Some(Self {
            id: number(id)?,
            array: number(array).zip(number(task)),
            uid: number(uid)?,
            gid: number(gid)?,
            user: printable(user),
            account: known(account),
            gpus: count("gres/gpu=").or_else(|| asked?.checked_mul(count("node=")?)),
            name: printable(name),
            run,
            comment: known(mask_bytes(Form::Value, comment).as_bytes()),
            host: printable(host),
            folder: OsString::from_vec(folder.to_vec()).into(),
            started: number(started),
            ended: number(ended),
            state: printable(state),
            wait_status: number(status).unwrap_or(0),
            patterns: [out, err].map(<[u8]>::to_vec),
            raw_name: name.to_vec(),
        })
    }

    /// As users know it.
    pub fn shown_id(&self) -> String {
        self.array.map_or(self.id.to_string(), |(array, task)| format!("{array}_{task}"))
    }

    pub fn is_running(&self) -> bool {
        ["RUNNING", "CONFIGURING", "SUSPENDED", "STOPPED", "RESIZING", "SIGNALING"]
            .contains(&self.state.as_str())
    }

    /// Whether its latest start has had a node.
    pub fn has_run(&self) -> bool {
        !["", "n/a"].contains(&self.host.as_str())
    }

    pub fn is_ending(&self) -> bool {
        ["COMPLETING", "STAGE_OUT"].contains(&self.state.as_str())
    }

    /// `None` while it has not ended for good.
    pub fn exit(&self) -> Option<Exit> {
        let (code, signal) = (self.wait_status >> 8 & 0xff, self.wait_status & 0x7f);
        let how = match self.state.as_str() {
            "COMPLETED" => None,
            "TIMEOUT" | "DEADLINE" => Some((Reason::TimeLimit, Role::Scheduler)),
            "CANCELLED" => Some((Reason::Killed, Role::Scheduler)),
            "PREEMPTED" => Some((Reason::Preempted, Role::Scheduler)),
            "NODE_FAIL" | "BOOT_FAIL" => Some((Reason::Hardware, Role::Scheduler)),
            "OUT_OF_MEMORY" => Some((Reason::Oom, Role::Scheduler)),
            "FAILED" if signal == 9 || code == 137 => Some((Reason::Killed, Role::Hint)),
            "FAILED" => Some((Reason::Unknown, Role::Hint)),
            _ => return None,
        };
        let evidence = format!(
            "Slurm says that job {} ended {}, with exit code {code}:{signal}",
            self.shown_id(),
            self.state
        );
        let failure = how.map(|(reason, role)| Failure::of_job(reason, role, evidence));
        let code = Some(if signal > 0 { 128 + signal } else { code } as i32);
        Some(Exit { at: self.ended.unwrap_or(0.0), failure, is_final: true, code })
    }

    /// The files of its stdout and stderr, each once. `exists` tells apart two ways to read a name.
    pub fn outputs(&self, exists: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
        let plain = self.folder.join(format!("slurm-{}.out", self.id));
        let named = self.patterns.iter().filter(|own| !own.is_empty() && *own != b"(null)");
        let mut paths: Vec<PathBuf> =
            named.map(|pattern| self.folder.join(self.expand(pattern))).collect();
        if paths.is_empty() {
            paths.push(plain.clone());
        }
        // `squeue` names a task's default file as if it were no task.
        for path in paths.iter_mut().filter(|path| **path == plain && !exists(path)) {
            path.set_file_name(format!("slurm-{}.out", self.shown_id()));
        }
        paths.dedup();
        paths.retain(|path| path != Path::new("/dev/null"));
        paths
    }

    /// By the "filename pattern" of sbatch, for the batch step.
    fn expand(&self, pattern: &[u8]) -> OsString {
        if pattern.contains(&b'\\') {
            return OsString::from_vec(
                pattern.iter().copied().filter(|byte| *byte != b'\\').collect(),
            );
        }
        let (array, task) = self.array.unwrap_or((self.id, u64::from(u32::MAX - 1)));
        let (mut path, mut rest) = (Vec::new(), pattern);
        while let Some(at) = memchr::memchr(b'%', rest) {
            let (width, after) =
                crate::util::text::digits(&rest[at + 1..], 9).unwrap_or((0, &rest[at + 1..]));
            let padded = |number: u64| {
                format!("{number:0width$}", width = width.min(10) as usize).into_bytes()
            };
            path.extend(&rest[..at]);
            path.extend(match after.first() {
                Some(b'j' | b'J') => padded(self.id),
                Some(b'A') => padded(array),
                Some(b'a') => padded(task),
                Some(b'b') => padded(task % 10),
                Some(b'n' | b't') => padded(0),
                Some(b's') => b"batch".to_vec(),
                Some(b'N') => self.host.clone().into_bytes(),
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
