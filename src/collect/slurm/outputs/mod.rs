//! The output files of Slurm jobs. Each start of a job gets a source for each of its files. This
//! module decides which job key that source has, and where in the file it begins. `steps` adds
//! the files that come and go while the job runs.

mod steps;

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tracing::warn;

use super::batch::BatchJob;
use super::shared_logs;
use crate::collect::file_source::{FileSource, NextRead};
use crate::model::digest::{Exit, Failure};
use crate::model::event::{Reason, Role};
use crate::model::job_key::JobKey;
use crate::model::origin::{BatchJobInfo, Origin};
use crate::platform::health::InputStatus;
use crate::platform::logfile::open::{ReadBuffers, open_regular};
use crate::platform::logfile::tail::FilePosition;
use crate::platform::owner::JobOwner;
use crate::state::profiles::ActiveProfiles;
use crate::state::registry::Registry;
use crate::state::source::{FileMeta, Position, SlurmWriter, SourceMeta};
use crate::util::sync::lock;
use crate::util::time::{self, Time};
use steps::StepFile;

/// If a job started less than this long ago, all of its output counts as written just now, and is
/// timed by when it is read. This allows for the delay until the poller reports the job.
const MAX_FRESH_AGE_SECS: f64 = 5.0;
/// How far Slurm's start time may be from the real start. Slurm reports whole seconds.
const START_TIME_TOLERANCE_SECS: f64 = 2.0;
/// Puts a start after the last line of what ran before it.
const MIN_SEPARATION_SECS: f64 = 1e-3;
/// The most files that stay open between turns. The agent may have only 1,024 descriptors.
const MAX_OPEN_FILES: u64 = 256;

/// The output files that the `slurm` thread is reading.
///
/// The thread calls `begin`, `set_step_outputs`, `end` and `withdraw` for the poller's events, and
/// `read_turns` on each pass. A file stays open after `end` until its last lines have been read.
/// Every access to a job's files by their paths runs as the job's owner.
pub struct JobOutputs {
    registry: Arc<Registry>,
    profiles: Arc<ActiveProfiles>,
    open: Vec<OpenOutput>,
    running: BTreeMap<u64, StartedJob>,
    buffers: ReadBuffers,
}

/// One start of a job.
struct StartedJob {
    batch: BatchJob,
    writer: SlurmWriter,
    owner: JobOwner,
    /// When it began, as closely as that is known.
    began: Option<Time>,
    /// The files that its processes write at present, by their resolved paths.
    step_files: BTreeMap<PathBuf, StepFile>,
    has_warned_of_limit: bool,
}

/// A file that is about to get a source.
struct NewOutput<'a> {
    path: &'a Path,
    stream: u64,
    read_position: FilePosition,
    launch: Option<u32>,
    started: Option<Time>,
    /// All that is unread has been written just now.
    is_fresh: bool,
}

struct OpenOutput {
    file_source: FileSource,
    owner: JobOwner,
    job: u64,
    /// Set once the job has ended. The inner value is `None` if Slurm has forgotten how.
    ended: Option<Option<Exit>>,
    /// Set for the file of a step. See `BatchJobInfo::launch`.
    launch: Option<u32>,
    /// The step that wrote the file has ended, though its job may go on.
    has_no_writer: bool,
}

/// A source of a Slurm job in the registry, whether or not its file is still open.
struct KnownSource {
    key: JobKey,
    /// Whether the job has ended and was not requeued.
    is_over: bool,
    is_requeued: bool,
    /// The source ended with its step, so it does not show what became of the job.
    is_of_ended_step: bool,
    writer: SlurmWriter,
}

impl JobOutputs {
    /// Resumes the stored sources whose files were being read when the agent stopped.
    pub fn new(registry: Arc<Registry>, profiles: Arc<ActiveProfiles>) -> Self {
        let stored = registry
            .sources()
            .into_iter()
            .filter(|(_, source)| lock(source).meta().gone_at.is_none());
        let open =
            stored.filter_map(|(_, source)| OpenOutput::new(FileSource::new(source)?)).collect();
        Self { registry, profiles, open, running: BTreeMap::new(), buffers: ReadBuffers::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.running.is_empty()
    }

    pub fn has_ended_jobs(&self) -> bool {
        self.open.iter().any(|open| open.ended.is_some())
    }

    /// Returns the ids of the jobs that have not ended, each with whether it is waiting after a
    /// requeue.
    pub fn unfinished_jobs(&self) -> BTreeMap<u64, bool> {
        let latest: BTreeMap<u64, KnownSource> =
            self.known().into_iter().map(|known| (known.writer.job, known)).collect();
        let unfinished_jobs = latest.into_iter().filter(|(_, known)| !known.is_over);
        unfinished_jobs.map(|(job, known)| (job, known.is_requeued)).collect()
    }

    /// Records that a requeued job will not start again, which makes its last exit final.
    pub fn withdraw(&mut self, job: u64) {
        self.close(|open| open.job == job && open.ended.is_some());
        let last =
            self.known().into_iter().map(|known| known.writer).rfind(|writer| writer.job == job);
        for (_, source) in self.registry.sources() {
            let mut source = lock(&source);
            if last.is_some() && source.meta().position.slurm_writer() == last.as_ref() {
                source.mark_exit_final();
            }
        }
    }

    /// Starts to read the output of a job's latest start, unless that start is already known.
    pub fn begin(&mut self, batch: &BatchJob) {
        let family = format!("{}/{}/{}", batch.uid, batch.name, batch.work_dir.display());
        let writer = SlurmWriter {
            job: batch.id,
            started: batch.started.unwrap_or(0.0),
            user: batch.user.clone(),
            uid: batch.uid,
            gid: batch.gid,
            family,
        };
        self.end_start_with_other_files(batch);
        self.close(|open| open.ended.is_some() && open.job == batch.id);
        // Slurm's start time is rounded down, and must not fall before the previous job's last
        // line.
        let key = choose_job_key(batch, &writer, &self.known());
        let before = self.registry.sources().into_iter().filter(|(other_key, _)| *other_key == key);
        let last_line = before
            .filter_map(|(_, source)| Some(lock(&source).digest().span?.1))
            .fold(0.0, f64::max);
        let after_last_line = last_line + MIN_SEPARATION_SECS;
        let job = StartedJob {
            batch: batch.clone(),
            writer,
            owner: JobOwner::new(&batch.user, batch.uid, batch.gid),
            began: batch
                .started
                .map(|at| after_last_line.clamp(at, at + START_TIME_TOLERANCE_SECS)),
            step_files: BTreeMap::new(),
            has_warned_of_limit: false,
        };
        self.follow_script_output(&job);
        self.running.insert(batch.id, job);
        // The job's files may have been open since before the agent restarted.
        self.update_time_limit(batch);
    }

    /// Gives a running job's sources its current time limit.
    pub fn update_time_limit(&mut self, batch: &BatchJob) {
        let Some(job) = self.running.get_mut(&batch.id) else { return };
        job.batch = batch.clone();
        for open in self.open.iter().filter(|open| open.job == batch.id) {
            let mut source = lock(&open.file_source.source);
            let mut origin = Origin::clone(&source.meta().origin);
            if let Some(scheduled) = &mut origin.scheduled {
                scheduled.deadline = batch.deadline().map(|at| at as u64);
                scheduled.is_signalled = batch.is_signalled;
            }
            if origin != *source.meta().origin {
                source.set_origin(origin);
            }
        }
    }

    /// Ends an earlier start of the job whose requeue the agent did not see, if that start wrote
    /// other files than this one does, as with `%r` in `--output`.
    fn end_start_with_other_files(&mut self, batch: &BatchJob) {
        let is_of_earlier_start = |open: &OpenOutput| {
            let source = lock(&open.file_source.source);
            let writer = source.meta().position.slurm_writer();
            open.job == batch.id
                && writer.is_some_and(|writer| Some(writer.started) < batch.started)
        };
        if batch.has_files_for_each_start() {
            for open in self.open.iter_mut().filter(|open| is_of_earlier_start(open)) {
                open.ended.get_or_insert_with(|| Some(requeue_exit(batch, None)));
            }
            self.read_turns();
            self.close(is_of_earlier_start);
        }
    }

    /// Adds sources for the script's stdout and stderr, unless this start has sources already.
    fn follow_script_output(&mut self, job: &StartedJob) {
        let StartedJob { batch, writer, owner, .. } = job;
        let SlurmWriter { job: id, started, .. } = *writer;
        // If the job's files are still open, keep reading them. After a requeue that the agent did
        // not see, only the log itself can show where one start's lines end.
        let mut still_open = self.open.iter().filter(|open| open.job == id).peekable();
        if still_open.peek().is_some() {
            return still_open.for_each(|open| {
                lock(&open.file_source.source).set_slurm_writer(writer.clone());
                open.take_over_from_logs(&self.registry);
            });
        }
        if self
            .known()
            .iter()
            .any(|other| (other.writer.job, other.writer.started) == (id, started))
        {
            return;
        }
        let paths = owner.run_as(|| {
            batch.output_paths(Path::exists).iter().map(|path| resolve_links(path)).collect()
        });
        let mut paths: Vec<PathBuf> = paths.unwrap_or_else(|error| {
            warn!("cannot act as the user {} to read the output of job {id}: {error}; run the agent as root", batch.user);
            Vec::new()
        });
        paths.dedup();
        let now = time::now();
        for (stream, path) in (0..).zip(&paths) {
            let Some(mut read_position) = self.start_position(path, writer) else { continue };
            let is_fresh = now - started < MAX_FRESH_AGE_SECS && batch.is_running();
            if is_fresh && self.registry.settings().has_exchange {
                // The file may hold an earlier start's lines, which that start's batch host has
                // already published.
                let past = owner.run_as(|| skip_earlier_starts(path, started));
                read_position = past.ok().flatten().unwrap_or(read_position);
            }
            let output = NewOutput {
                path,
                stream,
                read_position,
                launch: None,
                started: job.began,
                is_fresh,
            };
            self.add_source(job, output, now);
        }
    }

    fn add_source(&mut self, job: &StartedJob, output: NewOutput<'_>, now: Time) {
        let StartedJob { batch, writer, .. } = job;
        let scheduled = BatchJobInfo {
            id: batch.display_id(),
            account: batch.account.clone(),
            gpus: batch.gpus,
            description: batch.comment.clone(),
            launch: output.launch,
            deadline: batch.deadline().map(|at| at as u64),
            is_signalled: batch.is_signalled,
        };
        let origin = Origin {
            group: batch.array.map(|(array, _)| format!("{}-{array}", batch.name)),
            ..Origin::for_slurm_output(batch.id, writer.started, output.stream, scheduled)
        };
        let file = FileMeta::new(output.path, output.read_position);
        let position = Position::Slurm { file, writer: writer.clone() };
        let meta = SourceMeta { position, started: output.started, ..SourceMeta::default() };
        let key = choose_job_key(batch, writer, &self.known());
        let Some(mut open) = self
            .registry
            .add_source(key, origin, meta, self.profiles.library(), now)
            .and_then(FileSource::new)
            .and_then(|file_source| OpenOutput::with_owner(file_source, job.owner.clone()))
        else {
            return warn!(
                "the output of job {} is not read, because the agent has reached its limit on files",
                batch.id
            );
        };
        if output.is_fresh {
            open.file_source.mark_as_just_written(now);
        }
        open.take_over_from_logs(&self.registry);
        self.open.push(open);
        self.registry.request_persist();
    }

    /// Records that a job has ended or been requeued. `at` is when its script left this node, if
    /// the poller saw that. `batch` is `None` if Slurm has forgotten the job.
    pub fn end(&mut self, job: u64, at: Option<Time>, batch: Option<&BatchJob>) {
        let ended = batch.filter(|batch| batch.exit().is_some());
        if let Some(batch) = ended {
            self.end_start_with_other_files(batch);
        }
        let is_open = self.open.iter().any(|open| open.job == job);
        // A short job, or one that ran while the agent was down, was never seen running.
        if !is_open && let Some(batch) = ended {
            self.begin(batch);
        }
        // The steps' last lines show which launch was the last to train.
        self.open.iter().filter(|open| open.job == job).for_each(OpenOutput::refresh_length);
        self.read_turns();
        self.running.remove(&job);
        let requeue = batch.map(|batch| requeue_exit(batch, at));
        let exit = ended.and_then(BatchJob::exit).or(requeue);
        for open in self.open.iter_mut().filter(|open| open.job == job && open.ended.is_none()) {
            open.ended = Some(exit.clone());
        }
        self.end_last_launch(job, exit.as_ref());
    }

    /// Returns the sources of all Slurm jobs, oldest first. The last source of a start shows what
    /// became of it.
    fn known(&self) -> Vec<KnownSource> {
        let mut known = Vec::new();
        for (key, source) in self.registry.sources() {
            let open = self.open.iter().find(|open| Arc::ptr_eq(&open.file_source.source, &source));
            let source = lock(&source);
            let meta = source.meta();
            let exit = open.map_or(Some(&meta.exit), |open| open.ended.as_ref());
            let is_of_ended_step =
                meta.origin.slurm_launch().is_some() && open.is_none() && meta.exit.is_none();
            let is_final = exit.map(|exit| exit.as_ref().is_none_or(|exit| exit.is_final));
            known.extend(meta.position.slurm_writer().cloned().map(|writer| KnownSource {
                key,
                is_over: is_final == Some(true) && !is_of_ended_step,
                is_requeued: is_final == Some(false),
                is_of_ended_step,
                writer,
            }));
        }
        known.sort_by(|a, b| {
            let by_start = a.writer.started.total_cmp(&b.writer.started);
            by_start.then(b.is_of_ended_step.cmp(&a.is_of_ended_step))
        });
        known
    }

    /// Returns where `writer`'s lines begin in `path`: after those of the user's last job that
    /// wrote to it. Returns `None` if another job is still writing the file, or a later one has
    /// written it.
    fn start_position(&mut self, path: &Path, writer: &SlurmWriter) -> Option<FilePosition> {
        self.close(|open| open.ended.is_some() && open.file_source.follower.path() == path);
        let earlier = self.registry.sources().into_iter().filter_map(|(_, source)| {
            let source = lock(&source);
            let meta = source.meta();
            let file = meta.position.file().filter(|file| file.path == path)?;
            let other = meta.position.slurm_writer().filter(|other| other.uid == writer.uid)?;
            Some((other.started, meta.found_at, meta.gone_at.is_none(), file.read_position.clone()))
        });
        match earlier.max_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1))) {
            Some((started, _, is_open, _)) if is_open || started > writer.started => {
                warn!(
                    "job {} shares {path:?} with another job, so their lines cannot be told apart; put %j in --output",
                    writer.job
                );
                None
            }
            earlier => Some(earlier.map(|(.., position)| position).unwrap_or_default()),
        }
    }

    /// Stops reading the selected files, and gives their sources the job's exit.
    fn close(&mut self, should_close: impl Fn(&OpenOutput) -> bool) {
        for mut open in self.open.extract_if(.., |open| should_close(open)) {
            lock(&open.file_source.source).set_exit(open.ended.clone().flatten());
            open.file_source.end(&mut self.buffers, self.registry.health(), time::now());
            // A job may run any number of steps whose output says nothing about training.
            let digest = lock(&open.file_source.source).digest().clone();
            if open.has_no_writer && !digest.is_training() && digest.events.is_empty() {
                self.registry.remove_source(&open.file_source.source);
            } else {
                open.take_over_from_logs(&self.registry);
            }
            self.registry.request_persist();
        }
    }

    /// Gives each file one turn, and closes those of ended jobs and steps that have been read to
    /// their end. Returns when to read next, and the input's health.
    pub fn read_turns(&mut self) -> (NextRead, InputStatus) {
        self.follow_written_files();
        let mut next_read = NextRead::OnChange;
        let mut input = InputStatus { has_caught_up: true, ..InputStatus::default() };
        let library = self.profiles.library();
        for OpenOutput { file_source, owner, .. } in &mut self.open {
            let read = || {
                file_source.use_library(&library);
                file_source.read(&mut self.buffers, &self.registry)
            };
            next_read = next_read.min(owner.run_as(read).unwrap_or(NextRead::OnChange));
            self.registry.health().note_progress(super::INPUT_NAME);
            input.has_caught_up &= !lock(&file_source.source).is_half_read();
            if input.files >= MAX_OPEN_FILES {
                file_source.follower.close_files();
            }
            input.files += file_source.follower.open_file_count() as u64;
            input.lag_bytes += file_source.follower.unread_bytes();
        }
        self.drop_data_files();
        self.close(|open| {
            let is_read = open.file_source.fault.is_some()
                || lock(&open.file_source.source).behind_since().is_none();
            is_read && (open.ended.is_some() || open.has_no_writer)
        });
        (next_read, input)
    }
}

impl OpenOutput {
    fn new(file_source: FileSource) -> Option<Self> {
        let writer = lock(&file_source.source).meta().position.slurm_writer().cloned()?;
        Self::with_owner(file_source, JobOwner::new(&writer.user, writer.uid, writer.gid))
    }

    fn with_owner(mut file_source: FileSource, owner: JobOwner) -> Option<Self> {
        let source = lock(&file_source.source);
        let job = source.meta().position.slurm_writer()?.job;
        let launch = source.meta().origin.slurm_launch();
        drop(source);
        file_source.follower = file_source.follower.without_rotations();
        Some(Self { file_source, owner, job, ended: None, launch, has_no_writer: false })
    }

    /// Makes sure that the next read sees all that another node has written. NFS caches a file's
    /// length for up to a minute, but asks the server whenever the file is opened.
    fn refresh_length(&self) {
        _ = self.owner.run_as(|| open_regular(self.file_source.follower.path()));
    }

    /// Removes any source that `--logs` has for the file, if the file is the job's owner's.
    fn take_over_from_logs(&self, registry: &Registry) {
        let path = self.file_source.follower.path();
        let uid = lock(&self.file_source.source).meta().position.slurm_writer().map(|job| job.uid);
        let file = self.owner.run_as(|| path.symlink_metadata().ok()).ok().flatten();
        if file.is_some_and(|file| Some(file.uid()) == uid) {
            shared_logs::remove_plain_source(registry, path);
        }
    }
}

/// Returns the exit of a start that Slurm has requeued. `at` is when, if that is known.
fn requeue_exit(batch: &BatchJob, at: Option<Time>) -> Exit {
    let evidence = format!("Slurm requeued job {}", batch.display_id());
    let failure = Some(Failure::for_whole_job(Reason::Unknown, Role::Hint, evidence));
    Exit { at: at.unwrap_or(0.0), failure, is_final: false, code: None }
}

/// Chooses the job key for a start of a Slurm job. In order of preference, that is the key named in
/// its comment, that of its earlier starts, that of the last ended job of its family, or a new one.
/// Within one key, the ledger joins two Slurm jobs only if the later resumes the earlier one's
/// steps.
fn choose_job_key(batch: &BatchJob, writer: &SlurmWriter, known: &[KnownSource]) -> JobKey {
    let latest_of = |key: &JobKey| known.iter().rfind(|other| other.key == *key);
    let can_be_continued = |other: &&KnownSource| {
        other.writer.family == writer.family
            && !other.key.is_tied()
            && latest_of(&other.key).is_some_and(|latest| latest.is_over)
    };
    let earlier = known
        .iter()
        .rfind(|other| other.writer.job == writer.job)
        .or_else(|| known.iter().rfind(can_be_continued));
    match (&batch.tied_job, earlier) {
        (Some(name), _) => JobKey::for_tied_slurm_jobs(name, &batch.user),
        (None, Some(earlier)) => earlier.key.clone(),
        (None, None) => JobKey::for_slurm_job(&batch.name, &batch.user, batch.id),
    }
}

/// Returns the position of the file's current end. Returns `None` if the file was created for this
/// start of the job, or cannot be read.
fn skip_earlier_starts(path: &Path, started: Time) -> Option<FilePosition> {
    let file = open_regular(path).ok()?;
    let metadata = file.metadata().ok()?;
    if metadata
        .created()
        .is_ok_and(|created_at| time::from_system(created_at) > started - START_TIME_TOLERANCE_SECS)
    {
        return None;
    }
    FilePosition::after(&file, metadata.len()).ok()
}

/// Returns `path` with its symbolic links resolved. The file itself need not exist yet.
fn resolve_links(path: &Path) -> PathBuf {
    let via_parent = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(via_parent).unwrap_or_else(|| path.to_owned())
}
