//! Gives a job of its own to each run that trains beside another under one launcher, in one
//! container or in one Slurm job. `ledger::link::concurrent_runs` decides which those are.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use super::job_logs::JobLog;
use crate::ledger::Source;
use crate::ledger::link::{FileWriter, concurrent_runs};
use crate::model::event_run::run_directory;
use crate::model::job_key::JobKey;
use crate::model::origin::Origin;
use crate::platform::event_files::is_later_rank;
use crate::platform::processes::{ProcFs, ProcessId};
use crate::state::contain::catch_job_panic;
use crate::state::registry::Registry;
use crate::state::source::SourceHandle;
use crate::util::sync::lock;
use crate::util::time::thread_cpu_time;

/// After a comparison, this multiple of its CPU time passes before the next.
const COOLDOWN_FACTOR: u32 = 100;

/// The event files that are in one job so far. Call `separate` after each round of reading.
#[derive(Default)]
pub struct JobRuns {
    files: BTreeMap<PathBuf, RunFile>,
    /// The sum of the files' versions at the last comparison.
    compared_version: u64,
    compare_at: Option<Instant>,
}

struct RunFile {
    source: SourceHandle,
    pid: Option<u32>,
    /// The file or device that the writer prints to, unless that is a pipe or a terminal.
    output: Option<PathBuf>,
}

impl JobRuns {
    pub fn add(
        &mut self,
        procfs: &ProcFs,
        path: &Path,
        source: &SourceHandle,
        writer: Option<ProcessId>,
    ) {
        let running = writer.filter(|id| procfs.is_running(*id));
        if running.is_some_and(|id| is_later_rank(procfs, id.pid)) {
            return;
        }
        let output = running.and_then(|id| Some(procfs.descriptor(id.pid, 1)?.target));
        let output = output.filter(|path| path.is_absolute() && !path.starts_with("/dev/pts"));
        let file = RunFile { source: source.clone(), pid: writer.map(|id| id.pid), output };
        self.files.insert(path.to_owned(), file);
    }

    /// Moves each run that trains beside another out of the job of `log`. `is_last` says that none
    /// of the files can grow any more.
    pub fn separate(&mut self, registry: &Registry, log: &JobLog, is_last: bool) {
        let is_due = is_last || self.compare_at.is_none_or(|at| Instant::now() >= at);
        if self.files.len() < 2 || !is_due || !self.has_news_of_several_runs() {
            return;
        }
        let cpu_before = thread_cpu_time();
        if let Some(key) = registry.key_of(&log.source) {
            let (log, files) = self.to_ledger_sources(log);
            for run in catch_job_panic(&key, || concurrent_runs(&key, &log, &files)) {
                let own_key = key.for_concurrent_run(&run.directory);
                let files = run.file_ids.iter().filter_map(|id| self.files.remove(Path::new(id)));
                files.for_each(|file| registry.separate_event_file(&file.source, &key, &own_key));
            }
        }
        let cpu = thread_cpu_time().saturating_sub(cpu_before);
        self.compare_at = Some(Instant::now() + COOLDOWN_FACTOR * cpu);
    }

    /// Whether several directories have steps, and any file has changed since the last call.
    fn has_news_of_several_runs(&mut self) -> bool {
        self.files.retain(|_, file| !lock(&file.source).is_removed());
        let (mut version, mut directories) = (0, BTreeSet::new());
        for (path, file) in &self.files {
            let source = lock(&file.source);
            version += source.version();
            directories.extend(source.is_training().then(|| run_directory(path)));
        }
        std::mem::replace(&mut self.compared_version, version) != version && directories.len() > 1
    }

    fn to_ledger_sources(&self, log: &JobLog) -> (Source, Vec<(Source, FileWriter)>) {
        let state = lock(&log.source);
        let log_path = state.meta().position.file().map(|file| PathBuf::from(&file.path));
        let log = state.to_ledger_source();
        drop(state);
        let describe = |(path, file): (&PathBuf, &RunFile)| {
            let Source { origin, digest } = lock(&file.source).to_ledger_source();
            let origin = Origin { id: path.display().to_string(), ..Origin::clone(&origin) };
            let prints_elsewhere = file.output.is_some() && file.output != log_path;
            let writer = FileWriter { pid: file.pid, prints_elsewhere };
            (Source { origin: Arc::new(origin), digest }, writer)
        };
        (log, self.files.iter().map(describe).collect())
    }
}

/// Returns the key of the run of the new file at `path`, if that run has left the job `key` already.
/// PyTorch's `add_scalars` writes one level below its run's directory.
pub fn separated_key(registry: &Registry, key: &JobKey, path: &Path) -> Option<JobKey> {
    let mut keys = run_directory(path).ancestors().take(2).map(|run| key.for_concurrent_run(run));
    keys.find(|key| registry.workloads().contains_key(key))
}
