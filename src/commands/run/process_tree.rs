//! Watches the command's descendants, to see when a wrapper loop or `torchrun` starts a new training
//! process. Its silent start-up is then `resume`, and not part of the wait before it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{process, thread};

use crate::ledger::Source;
use crate::model::digest::{Digest, WriterKind, WriterLife};
use crate::platform::processes::roles::{self, Candidate};
use crate::platform::processes::{ProcFs, Process, ProcessId};
use crate::util::sync::lock;
use crate::util::time::{self, Time, thread_cpu_time};
use crate::util::worker;

/// The wait between two looks is this multiple of the CPU time of one, within the two limits. The
/// time at which a process began is exact whenever it is seen, and only its end is rounded up.
const COOLDOWN_FACTOR: u32 = 200;
const MIN_INTERVAL: Duration = Duration::from_millis(100);
const MAX_INTERVAL: Duration = Duration::from_secs(2);
/// Bounds the work for a command that has very many processes. Those nearest to it are kept.
const MAX_DESCENDANTS: usize = 256;

/// The processes that count towards a life of each kind.
type Kinds = BTreeMap<WriterKind, BTreeSet<ProcessId>>;

/// The handle of the thread that watches. The thread ends when this is dropped.
pub struct ProcessTree(Arc<Mutex<Vec<WriterLife>>>);

impl ProcessTree {
    /// Without the thread, or without `/proc`, restarts are found from the output alone.
    pub fn watch() -> Self {
        let lives = Arc::default();
        let shared = Arc::downgrade(&lives);
        _ = worker::spawn_detached("process-tree", move || {
            let (procfs, mut previous) = (ProcFs::default(), Kinds::new());
            while let Some(lives) = shared.upgrade() {
                let (cpu_before, now) = (thread_cpu_time(), time::now());
                let mut present = descendants_by_kind(&procfs);
                keep_replaced_shells(&previous, &mut present);
                update(&mut lock(&lives), &previous, &present, now);
                previous = present;
                drop(lives);
                let cooldown = COOLDOWN_FACTOR * thread_cpu_time().saturating_sub(cpu_before);
                thread::sleep(cooldown.clamp(MIN_INTERVAL, MAX_INTERVAL));
            }
        });
        Self(lives)
    }

    /// Adds the processes to the digest of the command's output. Those that began after the last
    /// step are left out, so that the exit status stays with the training.
    pub fn add_to<'a>(self, digest: &mut Digest, event_files: impl Iterator<Item = &'a Source>) {
        let digests = event_files.map(|file| &*file.digest).chain([&*digest]);
        let last_step_at = digests.filter_map(Digest::last_step_line_at).reduce(f64::max);
        digest.writers = std::mem::take(&mut lock(&self.0));
        digest.writers.retain(|life| Some(life.started) < last_step_at);
    }
}

fn descendants_by_kind(procfs: &ProcFs) -> Kinds {
    let mut children: BTreeMap<u32, Vec<Process>> = BTreeMap::new();
    procfs
        .processes()
        .for_each(|process| children.entry(process.parent).or_default().push(process));
    let mut descendants = children.remove(&process::id()).unwrap_or_default();
    descendants.retain(roles::may_have_role);
    let stdout = |process: &Process| procfs.descriptor(process.id.pid, 1).map(|open| open.target);
    let command_stdout = descendants.first().and_then(stdout);
    let mut visited = 0;
    while visited < descendants.len() && descendants.len() < MAX_DESCENDANTS {
        descendants.extend(children.remove(&descendants[visited].id.pid).unwrap_or_default());
        visited += 1;
    }
    descendants.truncate(MAX_DESCENDANTS);

    let candidate =
        |process| Candidate { writes_stdout: stdout(&process) == command_stdout, process };
    let candidates: Vec<Candidate> = descendants.into_iter().map(candidate).collect();
    let roles = roles::assign(procfs, &candidates);
    let of_kind = |kind: WriterKind| {
        let ids = roles.iter().filter(|(_, role)| kind.includes(role.kind)).map(|(id, _)| *id);
        (kind, ids.collect())
    };
    WriterKind::ALL.into_iter().map(of_kind).collect()
}

/// Lets a shell that has run a program in its own place, as `bash -c` does with its last command,
/// count as both, since its script has not ended.
fn keep_replaced_shells(previous: &Kinds, present: &mut Kinds) {
    let Some(shells) = previous.get(&WriterKind::Shell) else { return };
    let replaced = present.get(&WriterKind::Program).map(|programs| programs & shells);
    present.entry(WriterKind::Shell).or_default().extend(replaced.unwrap_or_default());
}

/// Ends each life that has no process left from the `previous` look, and begins the new ones.
fn update(lives: &mut Vec<WriterLife>, previous: &Kinds, present: &Kinds, now: Time) {
    for (&kind, ids) in present {
        if previous.get(&kind).is_some_and(|earlier| !earlier.is_disjoint(ids)) {
            continue;
        }
        let was_shell = |id| previous.get(&WriterKind::Shell).is_some_and(|ids| ids.contains(id));
        let starts = ids.iter().map(|id| if was_shell(id) { now } else { id.started_at() });
        let started = starts.reduce(f64::min);
        if let Some(open) = lives.iter_mut().rfind(|life| life.kind == kind && life.ended.is_none())
        {
            open.ended = Some(started.unwrap_or(now).max(open.started));
        }
        if let Some(started) = started {
            WriterLife { kind, started, ended: None, shows_start: true }.add_to(lives);
        }
    }
}
