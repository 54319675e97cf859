//! The output files of Slurm jobs. Each start of a job gets a source for each of its files. This
//! module decides which job key that source has, and where in the file it begins.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tracing::warn;

use super::batch::BatchJob;
use crate::collect::file_source::{FileSource, NextRead};
use crate::model::digest::{Exit, Failure};
use crate::model::event::{Reason, Role};
use crate::model::job_key::JobKey;
use crate::model::origin::{BatchJobInfo, Origin};
use crate::platform::health::InputStatus;
use crate::platform::logfile::open::ReadBuffers;
use crate::platform::logfile::tail::{FilePosition, FollowEvent, Follower};
use crate::platform::owner::JobOwner;
use crate::state::profiles::ActiveProfiles;
use crate::state::registry::Registry;
use crate::state::source::{FileMeta, Position, SlurmWriter, SourceMeta};
use crate::util::sync::lock;
use crate::util::time::{self, Time};

/// If a job started less than this long ago, all of its output counts as written just now, and is
/// timed by when it is read. This allows for the delay until the poller reports the job.
const MAX_FRESH_AGE_SECS: f64 = 5.0;
/// How far Slurm's start time may be from the real start. Slurm reports whole seconds.
const START_TIME_TOLERANCE_SECS: f64 = 2.0;

/// The output files that the `slurm` thread is reading.
///
/// The thread calls `begin`, `end` and `withdraw` for the poller's events, and `read_turns` on each
/// pass. A file stays open after `end` until its last lines have been read. Every access to a job's
/// files runs as the job's owner.
pub struct JobOutputs {
    registry: Arc<Registry>,
    profiles: Arc<ActiveProfiles>,
    open: Vec<OpenOutput>,
    buffers: ReadBuffers,
}

struct OpenOutput {
    file_source: FileSource,
    owner: JobOwner,
    job: u64,
    /// Set once the job has ended. The inner value is `None` if Slurm has forgotten how.
    ended: Option<Option<Exit>>,
}

/// A source of a Slurm job in the registry, whether or not its file is still open.
struct KnownSource {
    key: JobKey,
    /// Whether the job has ended and was not requeued.
    is_over: bool,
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
        Self { registry, profiles, open, buffers: ReadBuffers::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn has_ended_jobs(&self) -> bool {
        self.open.iter().any(|open| open.ended.is_some())
    }

    /// Returns the ids of the jobs that have not ended, each with whether it is waiting after a
    /// requeue.
    pub fn unfinished_jobs(&self) -> BTreeMap<u64, bool> {
        let latest: BTreeMap<u64, bool> =
            self.known().into_iter().map(|known| (known.writer.job, known.is_over)).collect();
        let unfinished_jobs = latest.into_iter().filter(|(_, is_over)| !is_over);
        unfinished_jobs
            .map(|(job, _)| (job, self.open.iter().all(|open| open.job != job)))
            .collect()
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
        let job = batch.id;
        let started = batch.started.unwrap_or(0.0);
        let now = time::now();
        let writer = SlurmWriter {
            job,
            started,
            user: batch.user.clone(),
            uid: batch.uid,
            gid: batch.gid,
            family,
        };
        // If the job's files are still open, keep reading them. After a requeue that the agent did
        // not see, only the log itself can show where one start's lines end.
        let mut still_open =
            self.open.iter().filter(|open| open.job == job && open.ended.is_none()).peekable();
        if still_open.peek().is_some() {
            return still_open
                .for_each(|open| lock(&open.file_source.source).set_slurm_writer(writer.clone()));
        }
        self.close(|open| open.ended.is_some() && open.job == job);
        let known = self.known();
        if known.iter().any(|other| (other.writer.job, other.writer.started) == (job, started)) {
            return;
        }
        let key = choose_job_key(batch, &writer, &known);
        let owner = JobOwner::new(&batch.user, batch.uid, batch.gid);
        let paths = owner.run_as(|| {
            batch.output_paths(Path::exists).iter().map(|path| resolve_links(path)).collect()
        });
        let mut paths: Vec<PathBuf> = paths.unwrap_or_else(|error| {
            warn!("cannot act as the user {} to read the output of job {job}: {error}; run the agent as root", batch.user);
            Vec::new()
        });
        paths.dedup();
        // Slurm's start time is rounded down, and must not fall before the previous job's last
        // line.
        let before = self.registry.sources().into_iter().filter(|(other_key, _)| *other_key == key);
        let last_line = before
            .filter_map(|(_, source)| Some(lock(&source).digest().span?.1))
            .fold(0.0, f64::max);
        let began =
            batch.started.map(|at| at.max((last_line + 1e-3).min(at + START_TIME_TOLERANCE_SECS)));
        for (stream, path) in paths.iter().enumerate() {
            let Some(mut read_position) = self.start_position(path, &writer) else { continue };
            let is_fresh = now - started < MAX_FRESH_AGE_SECS && batch.is_running();
            if is_fresh && self.registry.settings().has_exchange {
                // The file may hold an earlier start's lines, which that start's batch host has
                // already published.
                let past = owner.run_as(|| skip_earlier_starts(path, &read_position, started, now));
                read_position = past.ok().flatten().unwrap_or(read_position);
            }
            let scheduled = BatchJobInfo {
                id: batch.display_id(),
                account: batch.account.clone(),
                gpus: batch.gpus,
                description: batch.comment.clone(),
            };
            let origin = Origin {
                group: batch.array.map(|(array, _)| format!("{}-{array}", batch.name)),
                ..Origin::for_slurm_output(job, started, stream, scheduled)
            };
            let position = Position::Slurm {
                file: FileMeta::new(path, read_position),
                writer: writer.clone(),
            };
            let meta = SourceMeta { position, started: began, ..SourceMeta::default() };
            let Some(mut open) = self
                .registry
                .add_source(key.clone(), origin, meta, self.profiles.library(), now)
                .and_then(FileSource::new)
                .and_then(OpenOutput::new)
            else {
                return warn!(
                    "the output of job {job} is not read, because the agent has reached its limit on files"
                );
            };
            if is_fresh {
                open.file_source.mark_as_just_written(now);
            }
            self.open.push(open);
        }
        self.registry.request_persist();
    }

    /// Records that a job has ended or been requeued. `at` is when its script left this node, if
    /// the poller saw that. `batch` is `None` if Slurm has forgotten the job.
    pub fn end(&mut self, job: u64, at: Option<Time>, batch: Option<&BatchJob>) {
        let ended = batch.filter(|batch| batch.exit().is_some());
        let is_open = self.open.iter().any(|open| open.job == job);
        // A short job, or one that ran while the agent was down, was never seen running.
        if !is_open && let Some(batch) = ended {
            self.begin(batch);
        }
        let requeue = batch.map(|batch| {
            let evidence = format!("Slurm requeued job {}", batch.display_id());
            let failure = Some(Failure::for_whole_job(Reason::Unknown, Role::Hint, evidence));
            Exit { at: at.unwrap_or(0.0), failure, is_final: false, code: None }
        });
        let exit = ended.and_then(BatchJob::exit).or(requeue);
        for open in self.open.iter_mut().filter(|open| open.job == job && open.ended.is_none()) {
            open.ended = Some(exit.clone());
        }
    }

    /// Returns the sources of all Slurm jobs, oldest first.
    fn known(&self) -> Vec<KnownSource> {
        let mut known = Vec::new();
        for (key, source) in self.registry.sources() {
            let open = self.open.iter().find(|open| Arc::ptr_eq(&open.file_source.source, &source));
            let source = lock(&source);
            let meta = source.meta();
            let exit = open.map_or(Some(&meta.exit), |open| open.ended.as_ref());
            let is_over = exit.is_some_and(|exit| exit.as_ref().is_none_or(|exit| exit.is_final));
            known.extend(meta.position.slurm_writer().cloned().map(|writer| KnownSource {
                key,
                is_over,
                writer,
            }));
        }
        known.sort_by(|a, b| a.writer.started.total_cmp(&b.writer.started));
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
            Some((other.started, meta.gone_at.is_none(), file.read_position.clone()))
        });
        match earlier.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((started, is_open, _)) if is_open || started > writer.started => {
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
            lock(&open.file_source.source).set_exit(open.ended.flatten());
            open.file_source.end(&mut self.buffers, self.registry.health(), time::now());
            self.registry.request_persist();
        }
    }

    /// Gives each file one turn, and closes those of ended jobs that have been read to their end.
    /// Returns when to read next, and the input's health.
    pub fn read_turns(&mut self) -> (NextRead, InputStatus) {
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
            input.files += file_source.follower.open_file_count() as u64;
            input.lag_bytes += file_source.follower.unread_bytes();
        }
        self.close(|open| {
            let is_read = open.file_source.fault.is_some()
                || lock(&open.file_source.source).behind_since().is_none();
            is_read && open.ended.is_some()
        });
        (next_read, input)
    }
}

impl OpenOutput {
    fn new(mut file_source: FileSource) -> Option<Self> {
        let writer = lock(&file_source.source).meta().position.slurm_writer().cloned()?;
        file_source.follower = file_source.follower.without_rotations();
        Some(Self {
            file_source,
            owner: JobOwner::new(&writer.user, writer.uid, writer.gid),
            job: writer.job,
            ended: None,
        })
    }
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
fn skip_earlier_starts(
    path: &Path,
    from: &FilePosition,
    started: Time,
    now: Time,
) -> Option<FilePosition> {
    let file = path.symlink_metadata().ok()?;
    if file
        .created()
        .is_ok_and(|created_at| time::from_system(created_at) > started - START_TIME_TOLERANCE_SECS)
    {
        return None;
    }
    let mut follower = Follower::new(path.to_owned(), from.clone()).without_rotations();
    let mut buffer = ReadBuffers::default().buffer;
    let mut remaining = file.len();
    while remaining > 0
        && let FollowEvent::Bytes(length, _) = follower.next(&mut buffer.0, now).ok()?
    {
        remaining = remaining.saturating_sub(length.max(1) as u64);
    }
    Some(follower.position().clone())
}

/// Returns `path` with its symbolic links resolved. The file itself need not exist yet.
fn resolve_links(path: &Path) -> PathBuf {
    let via_parent = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(via_parent).unwrap_or_else(|| path.to_owned())
}
