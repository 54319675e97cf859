//! Everything that agents have published about one job, as records that merge without conflicts.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::model::job_key::JobKey;
use crate::model::redact::{HoldsLogText, Policy};
use crate::util::codec;
use crate::util::time::Time;

/// The version of the stored format. Adding a field or a kind of record does not change it.
const FORMAT: u32 = 1;
/// The limit on a job's encoded records. In base64 that is still below the 1 MiB that a Kubernetes
/// object should stay within.
pub const MAX_ENCODED_BYTES: usize = 700_000;
/// The limit on one record after decompression, which guards against decompression bombs.
const MAX_INFLATED_BYTES: u64 = 16 << 20;

/// A job's records by key: the content of its object in the exchange.
///
/// [`Self::merge`] keeps the greater record for each key, so copies that are merged in any order,
/// any number of times, give the same result. A record's body stays encoded, so an agent passes on
/// unchanged what it cannot read. `SharedJob` and `SweepRecords` decode the bodies.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobRecords {
    format: u32,
    /// The job that the records belong to. `None` if the exchange has no such object.
    pub job: Option<JobKey>,
    /// Where the job's compacted history ends. Records that end earlier are covered by it, and
    /// dropped.
    cut: Time,
    #[serde(rename = "records")]
    pub(super) entries: BTreeMap<String, Arc<ExchangeRecord>>,
}

/// One encoded value. Of two records with the same key, the greater supersedes the other.
///
/// The derived order compares `version` first, so the order of the fields matters.
#[derive(Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(default)]
pub struct ExchangeRecord {
    pub version: Vec<u64>,
    body: ByteBuf,
    /// The time of the last event in the record. `None` if compaction never drops the record.
    pub until: Option<Time>,
}

impl ExchangeRecord {
    /// Encodes `value` after applying `policy` to its log text, because others can read the
    /// exchange.
    pub fn redacted<T>(version: &[u64], until: Option<Time>, value: &T, policy: Policy) -> Self
    where
        T: HoldsLogText + Serialize + Clone,
    {
        let mut value = value.clone();
        value.redact(&policy);
        Self::without_log_text(version, until, &value)
    }

    /// Encodes `value` as it is. Use this only for a type that cannot hold text from a log.
    pub fn without_log_text(version: &[u64], until: Option<Time>, value: &impl Serialize) -> Self {
        Self { version: version.to_vec(), until, body: ByteBuf::from(codec::encode(value)) }
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        codec::decode_within(&self.body, MAX_INFLATED_BYTES)
    }

    pub fn size(&self) -> usize {
        self.body.len()
    }
}

impl JobRecords {
    pub fn new(job: &JobKey) -> Self {
        Self { format: FORMAT, job: Some(job.clone()), ..Self::default() }
    }

    /// Decodes a stored object. Fails with [`NewerFormat`] if its format is too new.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let Header { format } = codec::decode_within(bytes, 2 * MAX_ENCODED_BYTES as u64)?;
        ensure!(format <= FORMAT, NewerFormat(format));
        codec::decode(bytes)
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        let bytes = codec::encode_uncompressed(self);
        ensure!(
            bytes.len() <= MAX_ENCODED_BYTES,
            "the job's records exceed the exchange's limit of {MAX_ENCODED_BYTES} bytes"
        );
        Ok(bytes)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Returns the approximate encoded size in bytes.
    pub fn size(&self) -> usize {
        self.entries.iter().map(|(key, record)| key.len() + record.size()).sum()
    }

    /// Merges `other` into these records. Returns whether a record or the cut has changed.
    pub fn merge(&mut self, other: &Self) -> bool {
        self.job = self.job.take().or_else(|| other.job.clone());
        self.format = self.format.max(other.format);
        let mut has_changed = self.cut_at(other.cut);
        for (key, record) in &other.entries {
            has_changed |= self.put(key, record.clone());
        }
        has_changed
    }

    /// Stores `record`, unless it is superseded or ends before the cut. Returns whether it was
    /// stored.
    pub(super) fn put(&mut self, key: &str, record: impl Into<Arc<ExchangeRecord>>) -> bool {
        let record = record.into();
        let is_newer = record.until.is_none_or(|until| until >= self.cut)
            && self.entries.get(key).is_none_or(|known| record > *known);
        if is_newer {
            self.entries.insert(key.to_owned(), record);
        }
        is_newer
    }

    /// Moves the cut forward, and drops the records that end before it. Returns whether it moved.
    pub(super) fn cut_at(&mut self, cut: Time) -> bool {
        let is_later = cut > self.cut;
        if is_later {
            self.cut = cut;
            self.entries.retain(|_, record| record.until.is_none_or(|until| until >= cut));
        }
        is_later
    }

    /// Returns the records that `other` lacks, or has in an older version.
    pub(super) fn newer_than(&self, other: &Self) -> Self {
        let mut newer = self.clone();
        newer
            .entries
            .retain(|key, record| other.entries.get(key).is_none_or(|theirs| *record > *theirs));
        newer
    }

    pub fn has_more_than(&self, other: &Self) -> bool {
        !self.newer_than(other).is_empty()
    }

    /// Returns a version that supersedes the current record under `key`.
    pub(super) fn next_version(&self, key: &str) -> [u64; 1] {
        let known = self.entries.get(key).and_then(|record| record.version.first());
        [known.map_or(0, |known| known.saturating_add(1))]
    }
}

/// The error for an object in a format that only a later goodput knows. It must not be overwritten.
#[derive(Debug)]
pub struct NewerFormat(u32);

impl std::fmt::Display for NewerFormat {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            formatter,
            "the job is stored in format {}, and this goodput reads only format {FORMAT}; upgrade goodput",
            self.0
        )
    }
}

impl std::error::Error for NewerFormat {}
