//! The sources that the agent knows, shared between the thread that reads and those that ask.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::config::Config;
use crate::digest::Digest;
use crate::export::Health;
use crate::ledger::{self, Origin, Source, View};
use crate::lock;
use crate::logs::JobKey;
use crate::profile::Library;
use crate::reader::Reader;
use crate::snapshot::{Job, Snapshot};
use crate::time::{self, Time};

/// How long a vanished log that showed no training is kept, in case its job turns out to train.
const LINGER: f64 = 600.0;

pub struct Fleet {
    pub health: Arc<Health>,
    workloads: Mutex<BTreeMap<JobKey, Arc<Workload>>>,
    node: Option<String>,
    timeout: f64,
    keep: f64,
}

#[derive(Default)]
struct Workload {
    sources: Mutex<Vec<Arc<Mutex<Followed>>>>,
    /// Its jobs once all are over, and the version of the sources that they rest on. Passing time cannot change them.
    settled: Mutex<Option<(u64, Vec<Job>)>>,
}

/// One source, as far as it has been read.
pub struct Followed {
    origin: Arc<Origin>,
    reader: Reader,
    digest: Option<Arc<Digest>>,
    /// While the log is read again, what was known before. It is shown until the reader is as far.
    earlier: Option<Arc<Digest>>,
    /// Rises with each change to what is known.
    version: u64,
    learnt_at: Time,
    /// What to add to the job's own stamps to get UTC.
    zone: f64,
    pub gone_at: Option<Time>,
}

impl Followed {
    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    /// For giving it news, heard at `now`.
    pub fn update(&mut self, now: Time) -> &mut Reader {
        (self.digest, self.version) = (None, self.version + 1);
        if self.earlier.is_none() {
            self.learnt_at = now;
        }
        &mut self.reader
    }

    pub fn change_library(&mut self, library: Arc<Library>) {
        self.update(self.learnt_at).change_library(library);
    }

    pub fn start_over(&mut self, reader: Reader) {
        self.earlier = Some(self.source().digest);
        *self.update(self.learnt_at) = reader;
    }

    /// The reader has got to the end of the log.
    pub fn caught_up(&mut self, written: Time, now: Time) {
        let has_news =
            self.earlier.as_ref().is_some_and(|earlier| self.reader.position() > earlier.position);
        self.update(now).caught_up(written);
        (self.earlier, self.learnt_at) = (None, if has_news { now } else { self.learnt_at });
    }

    fn is_training(&self) -> bool {
        self.earlier.as_ref().map_or(self.reader.is_training(), |earlier| earlier.is_training())
    }

    /// The file was last `written` then. If its last stamp is a whole zone from that, it is in that zone.
    pub fn learn_zone(&mut self, written: Time) {
        let Some(ahead) = self.reader.own_clock().map(|stamp| written - stamp) else { return };
        if let Some(zone) =
            time::nearest_zone(ahead).filter(|zone| (-2.0..60.0).contains(&(ahead - zone)))
        {
            (self.zone, self.digest) = (zone, None);
        }
    }

    fn source(&mut self) -> Source {
        if let Some(digest) = self.earlier.clone() {
            return Source { origin: self.origin.clone(), digest };
        }
        let digest = self.digest.get_or_insert_with(|| {
            let mut digest = self.reader.clone().into_digest();
            digest.shift(self.zone);
            Arc::new(digest)
        });
        Source { origin: self.origin.clone(), digest: digest.clone() }
    }
}

impl Workload {
    fn sources(&self) -> Vec<Arc<Mutex<Followed>>> {
        lock(&self.sources).clone()
    }

    /// When a source that trains last had news. Sidecars do not keep a job alive.
    fn learnt_at(&self) -> Option<Time> {
        let if_training = |source: &Followed| source.is_training().then_some(source.learnt_at);
        self.sources().iter().filter_map(|source| if_training(&lock(source))).reduce(f64::max)
    }
}

impl Fleet {
    pub fn new(config: &Config) -> Self {
        let (node, timeout, keep) =
            (config.node_name.clone(), config.job_timeout, config.keep_finished);
        Self { health: Arc::default(), workloads: Mutex::default(), node, timeout, keep }
    }

    pub fn add(
        &self,
        key: JobKey,
        origin: Origin,
        reader: Reader,
        now: Time,
    ) -> Arc<Mutex<Followed>> {
        let origin = Arc::new(Origin { node: self.node.clone(), ..origin });
        let source = Arc::new(Mutex::new(Followed {
            origin,
            reader,
            digest: None,
            earlier: None,
            version: 0,
            learnt_at: now,
            zone: 0.0,
            gone_at: None,
        }));
        lock(&lock(&self.workloads).entry(key).or_default().sources).push(source.clone());
        source
    }

    /// Forgets sources whose files are gone and that no listed job can rest on.
    pub fn forget_old(&self, now: Time) {
        lock(&self.workloads).retain(|_, workload| {
            let learnt_at = workload.learnt_at();
            let is_over = learnt_at.is_none_or(|at| now - at > self.timeout.max(self.keep));
            let mut sources = lock(&workload.sources);
            sources.retain(|source| {
                !(is_over && lock(source).gone_at.is_some_and(|at| now - at > LINGER))
            });
            !sources.is_empty()
        });
    }

    pub fn snapshot(&self, now: Time) -> Snapshot {
        let workloads: Vec<_> = lock(&self.workloads)
            .iter()
            .map(|(key, workload)| (key.clone(), workload.clone()))
            .collect();
        let mut jobs = Vec::new();
        for (key, workload) in workloads {
            let Some(learnt_at) = workload.learnt_at() else { continue };
            let (mut sources, mut version) = (Vec::new(), 0);
            for source in workload.sources() {
                let mut source = lock(&source);
                version += source.version;
                sources.push(source.source());
            }
            let mut settled = lock(&workload.settled);
            let own = settled.take().filter(|(settled_at, _)| *settled_at == version).map_or_else(
                || {
                    ledger::jobs(
                        &key.with(sources),
                        View::Live {
                            now,
                            timed_out: now - learnt_at > self.timeout,
                            timeout: self.timeout,
                        },
                    )
                },
                |(_, jobs)| jobs,
            );
            // Ages count from the reading, so a log that was old when first read is listed too.
            let newest = own.last().and_then(|job| job.last_updated);
            let age = |job: &Job| {
                now - learnt_at
                    + newest.zip(job.last_updated).map_or(0.0, |(newest, own)| newest.0 - own.0)
            };
            jobs.extend(
                own.iter().filter(|job| !job.status.is_final() || age(job) <= self.keep).cloned(),
            );
            *settled = own.iter().all(|job| job.status.is_final()).then_some((version, own));
        }
        Snapshot { jobs }
    }
}
