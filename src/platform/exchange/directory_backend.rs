//! The exchange in a folder of a shared file system:
//!
//! ```text
//! jobs/JOB/NODE    what that node has to say, replaced whole
//! leases/JOB/N     the lease is the file with the highest number, and only one can create it
//! nodes/NODE       where to ask that node's agent
//! ```
//!
//! The user may name a directory that already has a `jobs` of their own. What no agent wrote is
//! never listed, replaced or removed.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::election::TERM;
use super::job_records::{JobRecords, LARGEST, Newer};
use super::{Address, AgentRegistration, Backend, Lease, Unreachable};
use crate::platform::logfile::open;
use crate::util::time::{self, Time};

const UNFIT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
/// A file with nothing left to say is removed by others once it is this old.
const ABANDONED: f64 = 3600.0;

pub struct DirectoryBackend {
    root: PathBuf,
    /// The name of this node's files.
    own: String,
    /// By job, and by the name of the file.
    known: BTreeMap<Address, BTreeMap<String, Known>>,
}

struct Known {
    /// Its inode, size and time of change.
    stamp: (u64, u64, Time),
    dossier: JobRecords,
}

#[derive(Serialize, Deserialize)]
struct Claim {
    holder: String,
    seconds: f64,
}

impl DirectoryBackend {
    pub fn new(root: &Path, node: &str) -> Self {
        let own = utf8_percent_encode(node, UNFIT).to_string();
        Self { root: root.to_owned(), own, known: BTreeMap::new() }
    }

    pub fn introductions(&self) -> Result<Vec<AgentRegistration>> {
        let folder = self.root.join("nodes");
        let read = |name: &String| serde_json::from_slice(&read(&folder.join(name)).ok()?).ok();
        Ok(self.names(&folder)?.iter().filter_map(read).collect())
    }

    fn of_job(&self, kind: &str, job: &Address) -> PathBuf {
        self.root.join(kind).join(job.to_string())
    }

    /// Less those of files that are being written.
    fn names(&self, folder: &Path) -> Result<Vec<String>> {
        let entries = match fs::read_dir(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound && self.root.is_dir() => Vec::new(),
            entries => {
                entries.and_then(Iterator::collect).map_err(|error| self.fault(folder, error))?
            }
        };
        let names = entries.into_iter().filter_map(|entry| entry.file_name().into_string().ok());
        Ok(names.filter(|name| !name.starts_with('.')).collect())
    }

    fn fault(&self, path: &Path, error: io::Error) -> anyhow::Error {
        let remedy = "give --exchange-dir a mounted folder that every agent may write";
        match fs::read_dir(&self.root) {
            Ok(_) => anyhow::anyhow!("cannot use {path:?}: {error}; {remedy}"),
            Err(error) => {
                Unreachable(format!("cannot use {:?}: {error}; {remedy}", self.root)).into()
            }
        }
    }

    /// The root is never made: where it is missing, the file system is not mounted.
    fn make(&self, folder: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o750 & self.granted_rights()?).create(folder)
    }

    fn create(&self, path: &Path) -> io::Result<File> {
        File::options().write(true).create_new(true).mode(0o640 & self.granted_rights()?).open(path)
    }

    /// Records quote every user's log. A group may read them only if the operator has chosen it, by
    /// the root's setgid bit. Otherwise they would get the agent's own group, which may be everyone's.
    fn granted_rights(&self) -> io::Result<u32> {
        const SETGID: u32 = 0o2000;
        Ok(if fs::metadata(&self.root)?.mode() & SETGID == 0 { 0o700 } else { 0o770 })
    }

    fn replace(&self, folder: &Path, bytes: &[u8]) -> Result<()> {
        let (draft, path) = (folder.join(format!(".{}", self.own)), folder.join(&self.own));
        let write = || {
            self.make(folder)?;
            _ = fs::remove_file(&draft);
            self.create(&draft)?.write_all(bytes)?;
            fs::rename(&draft, &path)
        };
        write().map_err(|error| self.fault(&path, error))
    }

    /// Whether `jobs/NAME` is an agent's work. What cannot be read counts as such, so that reading
    /// the job reports the error.
    fn is_job(&self, name: &str) -> bool {
        let folder = self.root.join("jobs").join(name);
        let is_dossier = |file_name: &String| {
            let (path, mut magic) = (folder.join(file_name), Vec::new());
            let read = open(&path).and_then(|file| file.take(2).read_to_end(&mut magic));
            let has_node_name = !file_name.contains('.');
            has_node_name && !path.is_dir() && (read.is_err() || open::is_gzip(&magic))
        };
        let files = || self.names(&folder).unwrap_or_default();
        let has_dossiers = |files: Vec<String>| files.is_empty() || files.iter().any(is_dossier);
        is_job_name(name) && !folder.is_file() && has_dossiers(files())
    }

    fn numbers(&self, folder: &Path) -> Result<Vec<u64>> {
        Ok(self.names(folder)?.iter().filter_map(|name| name.parse().ok()).collect())
    }
}

/// `Address::of` ends each name with ten digits of a hash.
fn is_job_name(name: &str) -> bool {
    name.rsplit_once('-').is_some_and(|(_, hash)| {
        hash.len() == 10 && hash.bytes().all(|byte| byte.is_ascii_hexdigit())
    })
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.take(LARGEST as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn open(path: &Path) -> io::Result<File> {
    let flags = rustix::fs::OFlags::NOFOLLOW | rustix::fs::OFlags::NONBLOCK;
    File::options().read(true).custom_flags(flags.bits() as i32).open(path)
}

fn written(file: &fs::Metadata) -> Time {
    file.modified().map_or(0.0, time::from_system)
}

fn merged<'a>(files: impl Iterator<Item = &'a Known>) -> JobRecords {
    files.fold(JobRecords::default(), |mut all, file| {
        all.merge(&file.dossier);
        all
    })
}

impl Backend for DirectoryBackend {
    fn pace(&self) -> f64 {
        5.0
    }

    fn read(&mut self, job: &Address) -> Result<Option<JobRecords>> {
        let folder = self.of_job("jobs", job);
        let (names, before) = (self.names(&folder)?, self.known.remove(job));
        let mut has_changed = before.is_none();
        let (mut before, mut files) = (before.unwrap_or_default(), BTreeMap::new());
        for name in names {
            let path = folder.join(&name);
            // NFS asks its server when a file is opened, and may answer a mere `stat` from its cache.
            let file = match open(&path).and_then(|file| file.metadata()) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                file => file.map_err(|error| self.fault(&path, error))?,
            };
            let stamp = (file.ino(), file.len(), written(&file));
            if let Some(known) = before.remove(&name).filter(|known| known.stamp == stamp) {
                files.insert(name, known);
                continue;
            }
            let bytes = read(&path).map_err(|error| self.fault(&path, error))?;
            let dossier = match JobRecords::decode(&bytes) {
                Err(error) if error.is::<Newer>() => {
                    return Err(error).context(format!("{path:?}"));
                }
                read => read.unwrap_or_else(|error| {
                    warn!(
                        "{path:?} is damaged ({error:#}), and is left out until it is written again"
                    );
                    JobRecords::default()
                }),
            };
            files.insert(name, Known { stamp, dossier });
            has_changed = true;
        }
        let dossier = (has_changed || !before.is_empty()).then(|| merged(files.values()));
        self.known.insert(job.clone(), files);
        Ok(dossier)
    }

    fn write(
        &mut self,
        job: &Address,
        dossier: &JobRecords,
        _: Option<&super::JobStatusSummary>,
    ) -> Result<bool> {
        let (folder, none) = (self.of_job("jobs", job), BTreeMap::new());
        let others = self.known.get(job).unwrap_or(&none).iter().filter(|file| *file.0 != self.own);
        let own = dossier.beyond(&merged(others.clone().map(|(_, file)| file)));
        self.replace(&folder, &own.encode()?)?;
        for (name, file) in others.filter(|(_, file)| time::now() - file.stamp.2 > ABANDONED) {
            let is_used = |(key, record)| dossier.records.get(key) == Some(record);
            let is_untouched =
                || fs::metadata(folder.join(name)).is_ok_and(|now| written(&now) == file.stamp.2);
            if !file.dossier.records.iter().any(is_used) && is_untouched() {
                _ = fs::remove_file(folder.join(name));
            }
        }
        Ok(true)
    }

    fn forget(&mut self, job: &Address) {
        self.known.remove(job);
    }

    fn list(&mut self) -> Result<Vec<(Address, Time)>> {
        let folder = self.root.join("jobs");
        let with_time = |name: String| {
            Some((Address::parse(&name), written(&fs::metadata(folder.join(name)).ok()?)))
        };
        Ok(self
            .names(&folder)?
            .into_iter()
            .filter(|name| self.is_job(name))
            .filter_map(with_time)
            .collect())
    }

    fn remove(&mut self, job: &Address) -> Result<()> {
        let folder = self.of_job("jobs", job);
        fs::remove_dir_all(&folder).map_err(|error| self.fault(&folder, error))
    }

    fn lease(&mut self, job: &Address) -> Result<Option<Lease>> {
        let folder = self.of_job("leases", job);
        let Some(number) = self.numbers(&folder)?.into_iter().max() else { return Ok(None) };
        // Its writer may be in the middle of it, or have died there.
        let bytes = read(&folder.join(number.to_string())).unwrap_or_default();
        let Claim { holder, seconds } = serde_json::from_slice(&bytes)
            .unwrap_or_else(|_| Claim { holder: "?".to_owned(), seconds: TERM });
        Ok(Some(Lease { holder, seconds, version: number.to_string() }))
    }

    fn put_lease(
        &mut self,
        job: &Address,
        known: Option<&Lease>,
        holder: &str,
        seconds: f64,
    ) -> Result<Option<Lease>> {
        let number = known.and_then(|known| known.version.parse::<u64>().ok()).unwrap_or(0) + 1;
        let (folder, holder) = (self.of_job("leases", job), holder.to_owned());
        let claim = serde_json::to_vec(&Claim { holder: holder.clone(), seconds })?;
        let path = folder.join(number.to_string());
        match self.make(&folder).and_then(|()| self.create(&path)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(None),
            file => file
                .and_then(|mut file| file.write_all(&claim))
                .map_err(|error| self.fault(&path, error))?,
        }
        // That number may have been used and removed long ago, or the lease ended and begun again.
        let numbers = self.numbers(&folder)?;
        let was_replaced = |known: &Lease| {
            let bytes = read(&folder.join(&known.version)).unwrap_or_default();
            let other = serde_json::from_slice::<Claim>(&bytes);
            !numbers.contains(&(number - 1))
                || other.is_ok_and(|other| other.holder != known.holder)
        };
        if numbers.iter().any(|other| *other > number) || known.is_some_and(was_replaced) {
            _ = fs::remove_file(path);
            return Ok(None);
        }
        for older in numbers.into_iter().filter(|other| *other < number) {
            _ = fs::remove_file(folder.join(older.to_string()));
        }
        Ok(Some(Lease { holder, seconds, version: number.to_string() }))
    }

    fn remove_lease(&mut self, job: &Address, known: &Lease) -> Result<()> {
        let folder = self.of_job("leases", job);
        if self.lease(job)?.as_ref() == Some(known) {
            let path = folder.join(&known.version);
            fs::remove_file(&path).map_err(|error| self.fault(&path, error))?;
            _ = fs::remove_dir(folder);
        }
        Ok(())
    }

    fn leases(&mut self) -> Result<Vec<(Address, Lease)>> {
        let mut leases = Vec::new();
        for name in self.names(&self.root.join("leases"))? {
            let job = Address::parse(&name);
            if !is_job_name(&name) && job != Address::of_janitor() {
                continue;
            }
            leases.extend(self.lease(&job)?.map(|lease| (job, lease)));
        }
        Ok(leases)
    }

    fn introduce(&mut self, agent: &AgentRegistration) -> Result<()> {
        let folder = self.root.join("nodes");
        let path = folder.join(&self.own);
        let earlier = read(&path).unwrap_or_default();
        let is_introduction = serde_json::from_slice::<AgentRegistration>(&earlier)
            .is_ok_and(|earlier| !earlier.url.is_empty());
        if !earlier.is_empty() && !is_introduction {
            warn!(
                "will not overwrite {path:?}, which no agent wrote, so commands cannot find this agent; \
                 remove the file, or give --exchange-dir a directory of its own"
            );
            return Ok(());
        }
        self.replace(&folder, &serde_json::to_vec(agent)?)
    }
}
