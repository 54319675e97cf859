//! The logs of each start of a job: which run they belong to, and where in their files they begin.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tracing::warn;

use super::batch::Batch;
use super::owner::Owner;
use crate::collect::file_source::{Log, More};
use crate::model::digest::{Exit, Failure};
use crate::model::event::{Reason, Role};
use crate::model::job_key::JobKey;
use crate::model::origin::{Origin, Scheduled};
use crate::platform::health::Input;
use crate::platform::logfile::open::ReadBuffers;
use crate::platform::logfile::tail::{FilePosition, Follower, Next};
use crate::state::profiles::ActiveProfiles;
use crate::state::registry::Registry;
use crate::state::source::{FileMeta, Position, SlurmWriter, SourceMeta};
use crate::util::sync::lock;
use crate::util::time::{self, Time};

/// What a job that started no longer ago has written was written just now.
const FRESH: f64 = 5.0;

pub struct Runs {
    registry: Arc<Registry>,
    profiles: Arc<ActiveProfiles>,
    open: Vec<Open>,
    desk: ReadBuffers,
}

struct Open {
    log: Log,
    owner: Owner,
    job: u64,
    /// Its job has ended, in that way if Slurm remembers. It is read to its end once more.
    ended: Option<Option<Exit>>,
}

impl Runs {
    pub fn new(registry: Arc<Registry>, profiles: Arc<ActiveProfiles>) -> Self {
        let stored =
            registry.sources().into_iter().filter(|(_, own)| lock(own).meta().gone_at.is_none());
        let open = stored.filter_map(|(_, source)| Open::new(Log::of(source)?)).collect();
        Self { registry, profiles, open, desk: ReadBuffers::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn has_ended_jobs(&self) -> bool {
        self.open.iter().any(|open| open.ended.is_some())
    }

    /// Each with whether it was requeued.
    pub fn unended(&self) -> BTreeMap<u64, bool> {
        let latest: BTreeMap<u64, bool> =
            self.known().into_iter().map(|(_, is_over, own)| (own.job, is_over)).collect();
        let unended = latest.into_iter().filter(|(_, is_over)| !is_over);
        unended.map(|(job, _)| (job, self.open.iter().all(|open| open.job != job))).collect()
    }

    /// Its last requeue was its end.
    pub fn withdraw(&mut self, job: u64) {
        self.close(|open| open.job == job && open.ended.is_some());
        let last = self.known().into_iter().rfind(|(.., own)| own.job == job).map(|(.., own)| own);
        for (_, source) in self.registry.sources() {
            let mut source = lock(&source);
            if last.is_some() && source.meta().position.slurm_writer() == last.as_ref() {
                source.mark_exit_final();
            }
        }
    }

    pub fn begin(&mut self, batch: &Batch) {
        let family = format!("{}/{}/{}", batch.uid, batch.name, batch.folder.display());
        let (job, started, now) = (batch.id, batch.started.unwrap_or(0.0), time::now());
        let writer = SlurmWriter {
            job,
            started,
            user: batch.user.clone(),
            uid: batch.uid,
            gid: batch.gid,
            family,
        };
        // If it was requeued unseen, nothing says where one start's lines end, and the log must show it.
        let mut own =
            self.open.iter().filter(|open| open.job == job && open.ended.is_none()).peekable();
        if own.peek().is_some() {
            return own.for_each(|open| lock(&open.log.source).set_slurm_writer(writer.clone()));
        }
        self.close(|open| open.ended.is_some() && open.job == job);
        let known = self.known();
        if known.iter().any(|(_, _, other)| (other.job, other.started) == (job, started)) {
            return;
        }
        let (key, owner) =
            (key_of(batch, &writer, &known), Owner::new(&batch.user, batch.uid, batch.gid));
        let paths =
            owner.act(|| batch.outputs(Path::exists).iter().map(|path| resolve(path)).collect());
        let mut paths: Vec<PathBuf> = paths.unwrap_or_else(|error| {
            warn!("cannot act as {} for job {job}: {error}; run the agent as root", batch.user);
            Vec::new()
        });
        paths.dedup();
        // Slurm's times are whole seconds, and must not reach back into the job before.
        let before = self.registry.sources().into_iter().filter(|(own, _)| *own == key);
        let last_line =
            before.filter_map(|(_, own)| Some(lock(&own).digest().span?.1)).fold(0.0, f64::max);
        let began = batch.started.map(|at| at.max((last_line + 1e-3).min(at + 2.0)));
        for (stream, path) in paths.iter().enumerate() {
            let Some(mut bookmark) = self.take_over(path, &writer) else { continue };
            let is_fresh = now - started < FRESH && batch.is_running();
            if is_fresh && self.registry.settings().has_exchange {
                // Whatever an earlier start has left in the file, its own batch host has told.
                let past = owner.act(|| past_earlier_starts(path, &bookmark, started, now));
                bookmark = past.ok().flatten().unwrap_or(bookmark);
            }
            let scheduled = Scheduled {
                id: batch.shown_id(),
                account: batch.account.clone(),
                gpus: batch.gpus,
                description: batch.comment.clone(),
            };
            let origin = Origin {
                group: batch.array.map(|(array, _)| format!("{}-{array}", batch.name)),
                ..Origin::for_slurm_output(job, started, stream, scheduled)
            };
            let position =
                Position::Slurm { file: FileMeta::new(path, bookmark), writer: writer.clone() };
            let meta = SourceMeta { position, started: began, ..SourceMeta::default() };
            let Some(mut open) = self
                .registry
                .add_source(key.clone(), origin, meta, self.profiles.library(), now)
                .and_then(Log::of)
                .and_then(Open::new)
            else {
                return warn!("job {job} is past the limit on files, and is not read");
            };
            if is_fresh {
                open.log.take_as_fresh(now);
            }
            self.open.push(open);
        }
        self.registry.request_persist();
    }

    /// `at` is when its script left this node, if that was seen.
    pub fn end(&mut self, job: u64, at: Option<Time>, batch: Option<&Batch>) {
        let ended = batch.filter(|batch| batch.exit().is_some());
        let is_open = self.open.iter().any(|open| open.job == job);
        if let Some(batch) = ended.filter(|_| !is_open) {
            self.begin(batch);
        }
        let requeue = batch.map(|batch| {
            let evidence = format!("Slurm requeued job {}", batch.shown_id());
            let failure = Some(Failure::of_job(Reason::Unknown, Role::Hint, evidence));
            Exit { at: at.unwrap_or(0.0), failure, is_final: false, code: None }
        });
        let exit = ended.and_then(Batch::exit).or(requeue);
        for open in self.open.iter_mut().filter(|open| open.job == job && open.ended.is_none()) {
            open.ended = Some(exit.clone());
        }
    }

    /// The sources of all jobs, oldest first, each with whether its job has ended for good.
    fn known(&self) -> Vec<(JobKey, bool, SlurmWriter)> {
        let mut known = Vec::new();
        for (key, source) in self.registry.sources() {
            let open = self.open.iter().find(|open| Arc::ptr_eq(&open.log.source, &source));
            let source = lock(&source);
            let meta = source.meta();
            let exit = open.map_or(Some(&meta.exit), |open| open.ended.as_ref());
            let is_over = exit.is_some_and(|exit| exit.as_ref().is_none_or(|exit| exit.is_final));
            known
                .extend(meta.position.slurm_writer().cloned().map(|writer| (key, is_over, writer)));
        }
        known.sort_by(|a, b| a.2.started.total_cmp(&b.2.started));
        known
    }

    /// Where the last job that wrote the file left it. `None` if another job has it.
    fn take_over(&mut self, path: &Path, writer: &SlurmWriter) -> Option<FilePosition> {
        self.close(|open| open.ended.is_some() && open.log.follower.path() == path);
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
                    "job {} shares {path:?} with another job, and is not told from it; put %j in --output",
                    writer.job
                );
                None
            }
            earlier => Some(earlier.map(|(.., bookmark)| bookmark).unwrap_or_default()),
        }
    }

    fn close(&mut self, is_meant: impl Fn(&Open) -> bool) {
        for mut open in self.open.extract_if(.., |open| is_meant(open)) {
            lock(&open.log.source).set_exit(open.ended.flatten());
            open.log.end(&mut self.desk, self.registry.health(), time::now());
            self.registry.request_persist();
        }
    }

    pub fn read_turns(&mut self) -> (More, Input) {
        let (mut more, mut input) = (More::No, Input { has_caught_up: true, ..Input::default() });
        let library = self.profiles.library();
        for Open { log, owner, .. } in &mut self.open {
            let read = || {
                log.use_library(&library);
                log.read(&mut self.desk, &self.registry)
            };
            more = more.min(owner.act(read).unwrap_or(More::No));
            self.registry.health().note_progress(super::NAME);
            input.has_caught_up &= !lock(&log.source).is_half_read();
            (input.files, input.lag) =
                (input.files + log.follower.open_files() as u64, input.lag + log.follower.lag());
        }
        self.close(|open| {
            let is_read =
                open.log.fault.is_some() || lock(&open.log.source).behind_since().is_none();
            is_read && open.ended.is_some()
        });
        (more, input)
    }
}

impl Open {
    fn new(mut log: Log) -> Option<Self> {
        let writer = lock(&log.source).meta().position.slurm_writer().cloned()?;
        log.follower = log.follower.without_rotations();
        Some(Self {
            log,
            owner: Owner::new(&writer.user, writer.uid, writer.gid),
            job: writer.job,
            ended: None,
        })
    }
}

/// A job goes with its own earlier starts, or else after the last of its family that has ended. The
/// ledger makes one run of the two only if it takes up that one's steps.
fn key_of(batch: &Batch, writer: &SlurmWriter, known: &[(JobKey, bool, SlurmWriter)]) -> JobKey {
    let latest_of = |key: &JobKey| known.iter().rfind(|(own, ..)| own == key);
    let is_free = |(key, _, other): &&(JobKey, bool, SlurmWriter)| {
        other.family == writer.family
            && !key.is_tied()
            && latest_of(key).is_some_and(|(_, is_over, _)| *is_over)
    };
    let earlier = known
        .iter()
        .rfind(|(.., other)| other.job == writer.job)
        .or_else(|| known.iter().rfind(is_free));
    match (&batch.run, earlier) {
        (Some(run), _) => JobKey::for_tied_slurm_jobs(run, &batch.user),
        (None, Some((key, ..))) => key.clone(),
        (None, None) => JobKey::for_slurm_job(&batch.name, &batch.user, batch.id),
    }
}

/// The end of a file that is older than the job's start.
fn past_earlier_starts(
    path: &Path,
    from: &FilePosition,
    started: Time,
    now: Time,
) -> Option<FilePosition> {
    let file = path.symlink_metadata().ok()?;
    if file.created().is_ok_and(|born| time::from_system(born) > started - 2.0) {
        return None;
    }
    let mut follower = Follower::new(path.to_owned(), from.clone()).without_rotations();
    let (mut buffer, mut left) = (ReadBuffers::default().buffer, file.len());
    while left > 0
        && let Next::Bytes(length, _) = follower.next(&mut buffer.0, now).ok()?
    {
        left = left.saturating_sub(length.max(1) as u64);
    }
    Some(follower.bookmark().clone())
}

/// With no links in it. The file itself may be yet to come.
fn resolve(path: &Path) -> PathBuf {
    let by_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(by_folder).unwrap_or_else(|| path.to_owned())
}
