//! Follows the files of a running job's steps, for as long as the steps write them.
//!
//! A file gets a source once it has new text, and the source ends when its writers are gone. A
//! later step that writes the same file gets a new source, which begins where the earlier ended.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io::Read;
use std::path::{Path, PathBuf};

use tracing::warn;

use super::{
    JobOutputs, MAX_FRESH_AGE_SECS, MIN_SEPARATION_SECS, NewOutput, OpenOutput, StartedJob,
    resolve_links, skip_earlier_starts,
};
use crate::collect::slurm::step_finder::StepOutput;
use crate::model::digest::Exit;
use crate::platform::logfile::open::{is_text, open_regular};
use crate::platform::logfile::tail::{FileId, FilePosition};
use crate::state::source::{SourceHandle, SourceState};
use crate::util::sync::lock;
use crate::util::text::stable_hash;
use crate::util::time::{self, Time};

/// The most sources that one start of a job may get. Steps that have ended count only if they
/// showed training or an event.
const MAX_SOURCES_PER_START: usize = 1024;
/// A file that is only a process's stdout holds data if it has one of these suffixes, or grows to
/// `MAX_BYTES_BEFORE_TRAINING` without showing training.
const DATA_SUFFIXES: [&str; 4] = ["csv", "tsv", "json", "jsonl"];
const MAX_BYTES_BEFORE_TRAINING: u64 = 16 << 20;
/// How much of a file is looked at to tell text from binary data.
const TEXT_SAMPLE_BYTES: u64 = 8192;
/// How far a file's modification time may lag behind the clock. Some file systems keep only seconds.
const MODIFIED_TIME_TOLERANCE_SECS: f64 = 1.0;

/// What has become of a file that a step writes.
pub enum StepFile {
    /// The step has written nothing to it yet. Most ranks never write to their stderr.
    Unwritten(Box<UnwrittenFile>),
    Followed {
        may_be_data: bool,
    },
    /// It is not a log, or it is another job's.
    Ignored,
}

pub struct UnwrittenFile {
    output: StepOutput,
    read_position: FilePosition,
    /// The length and the modification time of what the file held before the step, if it is known.
    earlier_content: Option<(u64, Time)>,
    launch: u32,
    started: Option<Time>,
}

impl JobOutputs {
    /// Takes the files that the job's processes write at present, in place of the previous ones.
    pub fn set_step_outputs(&mut self, id: u64, outputs: Vec<StepOutput>) {
        self.follow_written_files();
        let Some(job) = self.running.get(&id) else { return };
        let mut by_path: BTreeMap<PathBuf, StepOutput> = BTreeMap::new();
        for output in outputs {
            if let Some(path) = self.locate(job, &output) {
                let may_be_data = output.may_be_data;
                by_path.entry(path).or_insert(output).may_be_data &= may_be_data;
            }
        }

        // Finish the steps that have ended first, because the next may continue their files.
        for open in self.open.iter_mut().filter(|open| open.job == id && open.launch.is_some()) {
            open.has_no_writer = !by_path.contains_key(open.file_source.follower.path());
            if open.has_no_writer {
                open.refresh_length();
            }
        }
        self.read_turns();

        let Some(mut job) = self.running.remove(&id) else { return };
        job.step_files.retain(|path, _| by_path.contains_key(path));
        for (path, output) in by_path {
            if !job.step_files.contains_key(&path) {
                let file = self.examine(&job, &path, output);
                job.step_files.insert(path, file);
            }
        }
        self.running.insert(id, job);
    }

    /// Returns the path under which to read an output, or `None` if it has none on this node.
    fn locate(&self, job: &StartedJob, output: &StepOutput) -> Option<PathBuf> {
        let open_file = output.link.as_ref().and_then(|link| fs::metadata(link).ok());
        let open_id = open_file.as_ref().map(FileId::from_metadata);
        // A followed file stays with its source when it is renamed or deleted.
        let of_job = self.open.iter().filter(|open| open.job == job.batch.id);
        let mut followers = of_job.map(|open| &open.file_source.follower);
        if let Some(follower) =
            followers.find(|follower| follower.position().ids().any(|id| Some(id) == open_id))
        {
            return Some(follower.path().to_owned());
        }
        let path = job.owner.run_as(|| {
            let path = resolve_links(&output.path);
            // In a container, or with a private `/tmp`, the same path may name another file.
            let is_other_file = open_id.is_some()
                && path.metadata().is_ok_and(|file| Some(FileId::from_metadata(&file)) != open_id);
            (!is_other_file).then_some(path)
        });
        path.ok().flatten()
    }

    /// Decides what to do with a file that has just been found, and where its new lines begin.
    fn examine(&mut self, job: &StartedJob, path: &Path, output: StepOutput) -> StepFile {
        let is_open = |open: &OpenOutput| {
            open.job == job.batch.id && open.file_source.follower.path() == path
        };
        if let Some(open) = self.open.iter().find(|open| is_open(open)) {
            return StepFile::Followed { may_be_data: output.may_be_data && open.launch.is_some() };
        }
        let has_data_suffix =
            DATA_SUFFIXES.iter().any(|suffix| path.extension() == Some(suffix.as_ref()));
        if output.may_be_data && has_data_suffix {
            return StepFile::Ignored;
        }
        let Some(mut read_position) = self.start_position(path, &job.writer) else {
            return StepFile::Ignored;
        };

        let now = time::now();
        let sources = self.sources_of_start(job.batch.id, job.writer.started);
        let file = job.owner.run_as(|| path.symlink_metadata().ok()).ok().flatten();
        let earlier_content = (file.as_ref().map(length_and_time))
            .filter(|(_, at)| *at < output.writer_started - MODIFIED_TIME_TOLERANCE_SECS);
        let continues_earlier_step = sources.iter().any(|source| has_path(&lock(source), path));
        let skipped = job.owner.run_as(|| match earlier_content {
            _ if continues_earlier_step => None,
            Some((length, _)) => FilePosition::after(&open_regular(path).ok()?, length).ok(),
            // As for the script's output, another batch host may have published what is there.
            None if self.registry.settings().has_exchange
                && now - output.unwritten_at < MAX_FRESH_AGE_SECS =>
            {
                skip_earlier_starts(path, job.writer.started)
            }
            None => None,
        });
        read_position = skipped.ok().flatten().unwrap_or(read_position);

        let launch = next_launch(&sources, output.writer_started);
        // Whatever the job did before its first training is that training's start-up. A later
        // launch must not seem to begin before the last lines of the earlier, which were read late.
        let ended = sources.iter().filter_map(|source| {
            let source = lock(source);
            source.meta().gone_at.and(source.digest().span).map(|(_, last_line)| last_line)
        });
        let after_earlier = ended.fold(0.0, f64::max).min(now) + MIN_SEPARATION_SECS;
        let started =
            if launch == 0 { job.began } else { Some(output.writer_started.max(after_earlier)) };
        let file = UnwrittenFile { output, read_position, earlier_content, launch, started };
        StepFile::Unwritten(Box::new(file))
    }

    /// Adds a source for each step's file that has got its first text.
    pub(super) fn follow_written_files(&mut self) {
        let mut running = std::mem::take(&mut self.running);
        for job in running.values_mut() {
            let mut step_files = std::mem::take(&mut job.step_files);
            let now = time::now();
            let written = job.owner.run_as(|| {
                let paths = step_files.iter_mut().filter_map(|(path, file)| match file {
                    StepFile::Unwritten(file) => file.is_written(path, now).then(|| path.clone()),
                    _ => None,
                });
                paths.collect::<Vec<_>>()
            });
            for path in written.unwrap_or_default() {
                if let Some(StepFile::Unwritten(file)) = step_files.remove(&path) {
                    let file = self.follow(job, &path, *file, now);
                    step_files.insert(path, file);
                }
            }
            job.step_files = step_files;
        }
        self.running = running;
    }

    fn follow(
        &mut self,
        job: &mut StartedJob,
        path: &Path,
        file: UnwrittenFile,
        now: Time,
    ) -> StepFile {
        // Another job may have begun to write the file since it was found.
        if job.owner.run_as(|| is_binary(path)).unwrap_or(true)
            || self.start_position(path, &job.writer).is_none()
        {
            return StepFile::Ignored;
        }
        let sources = self.sources_of_start(job.batch.id, job.writer.started);
        if sources.len() >= MAX_SOURCES_PER_START {
            if !std::mem::replace(&mut job.has_warned_of_limit, true) {
                warn!(
                    "job {} has written {MAX_SOURCES_PER_START} logs, so its further ones are not read",
                    job.batch.id
                );
            }
            return StepFile::Ignored;
        }
        let earlier_uses = sources.iter().filter(|source| has_path(&lock(source), path)).count();
        let uses = (earlier_uses as u64).to_le_bytes();
        let output = NewOutput {
            path,
            stream: stable_hash(&[path.as_os_str().as_encoded_bytes(), &uses]) as u64,
            read_position: file.read_position,
            launch: Some(file.launch),
            started: file.started,
            is_fresh: now - file.output.unwritten_at < MAX_FRESH_AGE_SECS,
        };
        self.add_source(job, output, now);
        StepFile::Followed { may_be_data: file.output.may_be_data }
    }

    /// Stops reading the files that have turned out to hold data, and forgets their lines.
    pub(super) fn drop_data_files(&mut self) {
        self.open.retain(|open| {
            let job = self.running.get_mut(&open.job);
            let file = job.and_then(|job| job.step_files.get_mut(open.file_source.follower.path()));
            let Some(file @ StepFile::Followed { may_be_data: true }) = file else { return true };
            let source = lock(&open.file_source.source);
            if source.is_training() || source.reader().position() < MAX_BYTES_BEFORE_TRAINING {
                return true;
            }
            drop(source);
            *file = StepFile::Ignored;
            self.registry.remove_source(&open.file_source.source);
            false
        });
    }

    /// Gives a job's exit to the ended steps of its last launch that trained, and to later ones.
    /// An exit extends its source to the job's end, so an earlier launch must not get it.
    pub(super) fn end_last_launch(&self, id: u64, exit: Option<&Exit>) {
        let starts = self.known().into_iter().filter(|known| known.writer.job == id);
        let Some(started) = starts.map(|known| known.writer.started).reduce(f64::max) else {
            return;
        };
        let sources = self.sources_of_start(id, started);
        let training_launches = sources.iter().filter_map(|source| {
            let source = lock(source);
            source.meta().origin.slurm_launch().filter(|_| source.is_training())
        });
        let last_launch = training_launches.max().unwrap_or(0);
        for source in &sources {
            let mut source = lock(source);
            let meta = source.meta();
            if meta.origin.slurm_launch() >= Some(last_launch)
                && meta.gone_at.is_some()
                && meta.exit.is_none()
            {
                source.set_exit(exit.cloned());
                self.registry.request_persist();
            }
        }
    }

    fn sources_of_start(&self, id: u64, started: Time) -> Vec<SourceHandle> {
        let mut sources: Vec<_> =
            self.registry.sources().into_iter().map(|(_, source)| source).collect();
        sources.retain(|source| {
            let source = lock(source);
            let writer = source.meta().position.slurm_writer();
            writer.is_some_and(|writer| (writer.job, writer.started) == (id, started))
        });
        sources
    }
}

impl UnwrittenFile {
    /// Returns whether the step has written to the file, and otherwise notes that it has not yet.
    fn is_written(&mut self, path: &Path, now: Time) -> bool {
        let file = path.symlink_metadata().ok().filter(|file| file.is_file() && file.len() > 0);
        let is_written =
            file.is_some_and(|file| Some(length_and_time(&file)) != self.earlier_content);
        if !is_written {
            self.output.unwritten_at = now;
        }
        is_written
    }
}

/// Returns the launch of a process that began at `writer_started`, given the sources of its job's
/// start. It is a new launch if the job has trained before, and has stopped.
fn next_launch(sources: &[SourceHandle], writer_started: Time) -> u32 {
    let at_least = |source: &SourceHandle| {
        let source = lock(source);
        let has_stopped = source.is_training()
            && (source.meta().gone_at.is_some()
                || source.digest().last_step_line_at().is_some_and(|at| at < writer_started));
        source.meta().origin.slurm_launch().unwrap_or(0) + u32::from(has_stopped)
    };
    sources.iter().map(at_least).max().unwrap_or(0)
}

fn has_path(source: &SourceState, path: &Path) -> bool {
    source.meta().position.file().is_some_and(|file| file.path == path)
}

fn length_and_time(file: &Metadata) -> (u64, Time) {
    (file.len(), file.modified().map_or(0.0, time::from_system))
}

/// Whether the file holds binary or compressed data. An unreadable file does not, so that its
/// source reports the fault.
fn is_binary(path: &Path) -> bool {
    let mut head = Vec::new();
    _ = open_regular(path).and_then(|file| file.take(TEXT_SAMPLE_BYTES).read_to_end(&mut head));
    !is_text(&head)
}
