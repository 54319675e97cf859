//! All that agents have said of one job, as records that merge in any order and any number of times.
//!
//! A record is passed on as the bytes that it came in, so an agent keeps what it cannot read itself.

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

/// New kinds of record and new fields keep it.
const FORMAT: u32 = 1;
/// Encoded. In base 64 that is still below the 1 MiB that a Kubernetes object should have.
pub const LARGEST: usize = 700_000;
const LARGEST_INFLATED: u64 = 16 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobRecords {
    format: u32,
    /// `None` while it is empty.
    pub job: Option<JobKey>,
    /// Of the job's base, which stands for the records that end before it.
    cut: Time,
    pub(super) records: BTreeMap<String, Arc<Record>>,
}

/// Of two with one key, the greater holds the other.
#[derive(Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub version: Vec<u64>,
    body: ByteBuf,
    /// It tells of nothing later.
    pub until: Option<Time>,
}

impl Record {
    /// Others can read the exchange, so this is where the log text in it passes the gate.
    pub fn redacted<T>(version: &[u64], until: Option<Time>, value: &T, policy: Policy) -> Self
    where
        T: HoldsLogText + Serialize + Clone,
    {
        let mut value = value.clone();
        value.redact(&policy);
        Self::without_log_text(version, until, &value)
    }

    /// Only for a value that no text of a log can get into.
    pub fn without_log_text(version: &[u64], until: Option<Time>, value: &impl Serialize) -> Self {
        Self { version: version.to_vec(), until, body: ByteBuf::from(codec::encode(value)) }
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        codec::decode_within(&self.body, LARGEST_INFLATED)
    }

    pub fn size(&self) -> usize {
        self.body.len()
    }
}

impl JobRecords {
    pub fn of(job: &JobKey) -> Self {
        Self { format: FORMAT, job: Some(job.clone()), ..Self::default() }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            format: u32,
        }
        let Head { format } = codec::decode_within(bytes, 2 * LARGEST as u64)?;
        ensure!(format <= FORMAT, Newer(format));
        codec::decode(bytes)
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        let bytes = codec::encode_as_it_is(self);
        ensure!(bytes.len() <= LARGEST, "its digests take over {LARGEST} bytes");
        Ok(bytes)
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn size(&self) -> usize {
        self.records.iter().map(|(key, record)| key.len() + record.size()).sum()
    }

    /// Returns whether that has changed it.
    pub fn merge(&mut self, other: &Self) -> bool {
        self.job = self.job.take().or_else(|| other.job.clone());
        self.format = self.format.max(other.format);
        let mut has_changed = self.cut_at(other.cut);
        for (key, record) in &other.records {
            has_changed |= self.put(key, record.clone());
        }
        has_changed
    }

    pub(super) fn put(&mut self, key: &str, record: impl Into<Arc<Record>>) -> bool {
        let record = record.into();
        let is_news = record.until.is_none_or(|until| until >= self.cut)
            && self.records.get(key).is_none_or(|known| record > *known);
        if is_news {
            self.records.insert(key.to_owned(), record);
        }
        is_news
    }

    pub(super) fn cut_at(&mut self, cut: Time) -> bool {
        let is_later = cut > self.cut;
        if is_later {
            self.cut = cut;
            self.records.retain(|_, record| record.until.is_none_or(|until| until >= cut));
        }
        is_later
    }

    /// What the other has no need to be told is left out.
    pub(super) fn beyond(&self, other: &Self) -> Self {
        let mut rest = self.clone();
        rest.records.retain(|key, record| other.records.get(key).is_none_or(|own| *record > *own));
        rest
    }

    pub fn has_more_than(&self, other: &Self) -> bool {
        !self.beyond(other).is_empty()
    }

    /// The version after that of the record that it has under this key.
    pub(super) fn next_version(&self, key: &str) -> [u64; 1] {
        let known = self.records.get(key).and_then(|record| record.version.first());
        [known.map_or(0, |known| known.saturating_add(1))]
    }
}

/// It is in a format that only a later goodput knows, and must be left as it is.
#[derive(Debug)]
pub struct Newer(u32);

impl std::fmt::Display for Newer {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            formatter,
            "it has format {}, and this goodput knows only {FORMAT}; upgrade it",
            self.0
        )
    }
}

impl std::error::Error for Newer {}
