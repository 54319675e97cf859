//! A carrier in memory that counts its traffic. What is written can be read only a moment later.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use anyhow::Result;

use crate::platform::exchange::{
    Address, Backend, JobRecords, JobStatusSummary, Lease, NamespaceGone, Unreachable,
};
use crate::util::sync::lock;
use crate::util::time::Time;

const LATENCY: f64 = 0.05;
/// What the API server's JSON adds to an object, and the size of a Lease.
const WRAPPING: usize = 900;
const LEASE: usize = 700;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Kind {
    /// A write is refused unless it rests on the latest version, and a holder watches its job.
    #[default]
    Kubernetes,
    /// Every write goes through.
    Folder,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// Refused ones included.
    pub writes: usize,
    pub lease_writes: usize,
    pub reads: usize,
    pub bytes_written: usize,
    pub bytes_read: usize,
    pub largest: usize,
}

#[derive(Default)]
pub struct Board {
    pub kind: Kind,
    pub now: Time,
    pub is_down: bool,
    /// As under an admission policy.
    pub refuses_writes: bool,
    pub deleted_namespaces: BTreeSet<String>,
    /// How many writes have failed for one of those two reasons.
    pub refused_writes: usize,
    pub traffic: Traffic,
    /// The latest few versions of each.
    pub jobs: BTreeMap<Address, Vec<Version>>,
    pub leases: BTreeMap<Address, Lease>,
    counter: u64,
}

pub struct Version {
    number: u64,
    at: Time,
    size: usize,
    pub dossier: JobRecords,
    pub face: Option<JobStatusSummary>,
}

pub struct Client {
    board: Arc<Mutex<Board>>,
    known: BTreeMap<Address, u64>,
    followed: BTreeSet<Address>,
}

impl Client {
    pub fn new(board: &Arc<Mutex<Board>>) -> Self {
        Self { board: board.clone(), known: BTreeMap::new(), followed: BTreeSet::new() }
    }

    fn with<T>(&self, work: impl FnOnce(&mut Board) -> T) -> Result<T> {
        let mut board = lock(&self.board);
        anyhow::ensure!(!board.is_down, Unreachable("it is down".to_owned()));
        Ok(work(&mut board))
    }
}

impl Board {
    pub fn delete_namespace(&mut self, name: &str) {
        self.deleted_namespaces.insert(name.to_owned());
        self.jobs.retain(|job, _| job.namespace.as_deref() != Some(name));
    }

    fn admit(&mut self, job: &Address) -> Result<()> {
        let deleted = job.namespace.as_ref().filter(|name| self.deleted_namespaces.contains(*name));
        self.refused_writes += usize::from(deleted.is_some() || self.refuses_writes);
        if let Some(name) = deleted {
            return Err(NamespaceGone(format!("namespaces {name:?} not found")).into());
        }
        anyhow::ensure!(!self.refuses_writes, "a policy denies the request");
        Ok(())
    }

    fn count_read(&mut self, bytes: usize) {
        (self.traffic.reads, self.traffic.bytes_read) =
            (self.traffic.reads + 1, self.traffic.bytes_read + bytes);
    }
}

impl Backend for Client {
    fn pace(&self) -> f64 {
        if lock(&self.board).kind == Kind::Folder { 5.0 } else { 10.0 }
    }

    fn read(&mut self, job: &Address) -> Result<Option<JobRecords>> {
        let (known, is_followed) = (self.known.get(job).copied(), self.followed.contains(job));
        let (number, dossier) = self.with(|board| {
            let is_visible =
                |own: &&Version| own.at + LATENCY <= board.now || Some(own.number) <= known;
            let seen = board.jobs.get(job).and_then(|versions| versions.iter().rfind(is_visible));
            let (number, size) = seen.map_or((0, 200), |own| (own.number, own.size));
            let dossier = (known != Some(number))
                .then(|| seen.map(|own| own.dossier.clone()).unwrap_or_default());
            match (board.kind, &dossier) {
                (Kind::Kubernetes, None) if is_followed => {}
                (Kind::Folder, None) => board.count_read(0),
                _ => board.count_read(size),
            }
            (number, dossier)
        })?;
        self.known.insert(job.clone(), number);
        Ok(dossier)
    }

    fn write(
        &mut self,
        job: &Address,
        dossier: &JobRecords,
        face: Option<&JobStatusSummary>,
    ) -> Result<bool> {
        let (known, bytes) = (self.known.remove(job).unwrap_or(0), dossier.encode()?.len());
        self.with(|board| board.admit(job))??;
        let written = self.with(|board| {
            let size = if board.kind == Kind::Folder { bytes } else { bytes * 4 / 3 + WRAPPING };
            let traffic = &mut board.traffic;
            (traffic.writes, traffic.bytes_written) =
                (traffic.writes + 1, traffic.bytes_written + size);
            traffic.largest = traffic.largest.max(size);
            let (versions, mut dossier) =
                (board.jobs.entry(job.clone()).or_default(), dossier.clone());
            let is_current = versions.last().map_or(0, |last| last.number) == known;
            match versions.last() {
                Some(_) if !is_current && board.kind == Kind::Kubernetes => return None,
                Some(last) if !is_current => _ = dossier.merge(&last.dossier),
                _ => {}
            }
            let face = face.cloned().or_else(|| versions.last()?.face.clone());
            versions.drain(
                ..versions.partition_point(|own| own.at + LATENCY <= board.now).saturating_sub(1),
            );
            board.counter += 1;
            versions.push(Version { number: board.counter, at: board.now, size, dossier, face });
            // The answer to a write holds the object, and so does the event that a watch of it gets.
            if board.kind == Kind::Kubernetes {
                traffic.bytes_read += size * (1 + usize::from(self.followed.contains(job)));
            }
            Some(is_current.then_some(board.counter))
        })?;
        self.known.extend(written.flatten().map(|number| (job.clone(), number)));
        Ok(written.is_some())
    }

    fn follow(&mut self, job: &Address) {
        self.followed.insert(job.clone());
    }

    fn forget(&mut self, job: &Address) {
        self.known.remove(job);
        self.followed.remove(job);
    }

    fn list(&mut self) -> Result<Vec<(Address, Time)>> {
        self.with(|board| {
            board.count_read(board.jobs.len() * WRAPPING);
            board.jobs.iter().filter_map(|(job, all)| Some((job.clone(), all.last()?.at))).collect()
        })
    }

    fn remove(&mut self, job: &Address) -> Result<()> {
        self.with(|board| _ = board.jobs.remove(job))
    }

    fn lease(&mut self, job: &Address) -> Result<Option<Lease>> {
        self.with(|board| {
            board.count_read(LEASE);
            board.leases.get(job).cloned()
        })
    }

    fn put_lease(
        &mut self,
        job: &Address,
        known: Option<&Lease>,
        holder: &str,
        seconds: f64,
    ) -> Result<Option<Lease>> {
        self.with(|board| {
            (board.counter, board.traffic.lease_writes) =
                (board.counter + 1, board.traffic.lease_writes + 1);
            board.traffic.bytes_read += LEASE;
            let lease =
                Lease { holder: holder.to_owned(), seconds, version: board.counter.to_string() };
            let lease = (board.leases.get(job) == known).then_some(lease)?;
            board.leases.insert(job.clone(), lease.clone());
            Some(lease)
        })
    }

    fn remove_lease(&mut self, job: &Address, known: &Lease) -> Result<()> {
        self.with(|board| {
            board.traffic.lease_writes += 1;
            board.leases.retain(|own, lease| (own, &*lease) != (job, known));
        })
    }

    fn leases(&mut self) -> Result<Vec<(Address, Lease)>> {
        self.with(|board| {
            board.count_read(board.leases.len() * LEASE);
            board.leases.clone().into_iter().collect()
        })
    }
}
