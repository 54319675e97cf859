//! Splits an export into requests, and decides from each reply what happens to the request's items.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use indexmap::IndexMap;
use prost::Message;
use tracing::info;

use super::Signal;
use super::encode::ExportItems;
use super::error_reporter::ErrorReporter;
use super::reply::ExportFailureKind;
use super::schedule::NextExport;
use super::settings::ExporterSettings;
use super::transport::Transport;
use crate::platform::health::ExportCounts;

/// The most bytes of items in a request, before compression. The whole request then stays below
/// nginx's default limit of 1 MiB, and far below gRPC's 4 MiB.
const MAX_REQUEST_BYTES: usize = 1_000_000;
/// How often a job's request may get an unexplained error from a working collector before it is
/// dropped. A lower limit would lose more data to a collector that fails at random.
const MAX_UNEXPLAINED_FAILURES: u32 = 5;

/// Sends one signal's exports to the collector. One task owns it, and calls `send` for each export.
///
/// The sender keeps no items. An item is *done* once the collector has accepted it or the sender
/// has dropped it, and the caller offers every other item again in the next export. Items are
/// dropped, counted and logged in three cases:
///
/// - The collector says that the request's data is invalid.
/// - One item alone is too large for the collector.
/// - A job's request keeps getting an unexplained error, such as HTTP 500.
///
/// An unexplained error may come from a broken collector, or from data that the collector cannot
/// handle. After such an error, exports therefore send each job in separate requests, so that one
/// job cannot block the others. A failure counts towards `MAX_UNEXPLAINED_FAILURES` only if the
/// collector has just accepted another request of the same export. A collector that fails on
/// everything thus loses nothing, however long that lasts.
pub struct Sender {
    transport: Transport,
    errors: ErrorReporter,
    /// Starts at `MAX_REQUEST_BYTES`, and shrinks if the collector wants smaller requests.
    max_request_bytes: usize,
    /// The jobs that got an unexplained error in the previous export, by `ExportItems::job_key`,
    /// each with the number of repeats that count towards `MAX_UNEXPLAINED_FAILURES`. A repeat
    /// counts only if the collector accepted another request of the same export.
    failing_jobs: BTreeMap<String, u32>,
}

impl Sender {
    /// Returns `None` if the `OTEL_*` variables leave this signal off.
    pub fn from_env(signal: Signal, counts: &Arc<ExportCounts>) -> Result<Option<Self>> {
        let Some(settings) = ExporterSettings::from_env(signal)? else { return Ok(None) };
        let transport = Transport::new(&settings)?;
        let (protocol, endpoint) = (settings.protocol_name(), settings.redacted_endpoint());
        info!(signal = signal.name(), protocol, endpoint, "exporting");
        Ok(Some(Self {
            transport,
            errors: ErrorReporter::new(&settings, counts.clone()),
            max_request_bytes: MAX_REQUEST_BYTES,
            failing_jobs: BTreeMap::new(),
        }))
    }

    /// Sends one export, and calls `on_done` with the indices of the items that are done. Each
    /// job's items become done in order, with no gap.
    pub async fn send(
        &mut self,
        items: &impl ExportItems,
        on_done: impl FnMut(&[usize]),
    ) -> NextExport {
        if items.count() == 0 {
            return NextExport::AfterInterval;
        }
        let outcome = self.send_requests(items, on_done).await;
        self.errors.end_export(outcome.is_ok());
        match outcome {
            Err(ExportFailureKind::Retryable(delay)) => NextExport::Retry(delay),
            _ => NextExport::AfterInterval,
        }
    }

    /// Returns an error if some items are not done.
    async fn send_requests(
        &mut self,
        items: &impl ExportItems,
        mut on_done: impl FnMut(&[usize]),
    ) -> Result<(), ExportFailureKind> {
        let mut max_bytes = self.max_request_bytes;
        let mut has_accepted_request = false;
        let mut failing_jobs = BTreeMap::new();
        let mut outcome = Ok(());
        for group in self.group_items(items) {
            let mut unsent = &group[..];
            while !unsent.is_empty() {
                let batch = Batch::take(items, unsent, max_bytes);
                let (indices, rest) = unsent.split_at(batch.items.len());
                match self.transport.send(items.request(batch.items)).await {
                    Ok(partial) => {
                        self.errors.record_accepted(&partial, indices.len());
                        has_accepted_request = true;
                        // A smaller size is kept only once it has worked. Otherwise a collector
                        // that finds every request too large would shrink it to nothing.
                        self.max_request_bytes = max_bytes;
                    }
                    Err(failure) => match failure.kind {
                        ExportFailureKind::TooLarge if indices.len() > 1 => {
                            max_bytes = batch.bytes / 2;
                            continue;
                        }
                        ExportFailureKind::TooLarge | ExportFailureKind::InvalidData => {
                            self.errors.record_dropped(&failure, indices.len());
                        }
                        ExportFailureKind::Unexplained => {
                            let job = items.job_key(indices[0]);
                            let failures = self.failing_jobs.get(&job).map_or(0, |failures| {
                                failures.saturating_add(has_accepted_request.into())
                            });
                            failing_jobs.insert(job, failures);
                            if has_accepted_request && failures >= MAX_UNEXPLAINED_FAILURES {
                                self.errors.record_dropped(&failure, indices.len());
                            } else {
                                self.errors.record_postponed(&failure);
                                outcome = Err(failure.kind);
                                break;
                            }
                        }
                        kind => {
                            self.errors.record_postponed(&failure);
                            return Err(kind);
                        }
                    },
                }
                on_done(indices);
                unsent = rest;
            }
        }
        self.failing_jobs = failing_jobs;
        outcome
    }

    /// Returns the indices of all items, in groups. A request holds items of only one group.
    fn group_items(&self, items: &impl ExportItems) -> Vec<Vec<usize>> {
        if self.failing_jobs.is_empty() {
            return items.ranges_by_resource().into_iter().map(Vec::from_iter).collect();
        }
        let mut by_job = IndexMap::<String, Vec<usize>>::new();
        for index in 0..items.count() {
            by_job.entry(items.job_key(index)).or_default().push(index);
        }
        // Failing jobs go last, so that the others first show whether the collector works.
        by_job.sort_by_key(|job, _| self.failing_jobs.contains_key(job));
        by_job.into_values().collect()
    }
}

/// The encoded items of one request, each with its index.
struct Batch<T> {
    items: Vec<(usize, T)>,
    bytes: usize,
}

impl<T: Message> Batch<T> {
    /// Encodes as many of the first `indices` as fit in `max_bytes`, and at least one.
    fn take(items: &impl ExportItems<Item = T>, indices: &[usize], max_bytes: usize) -> Self {
        let mut batch = Self { items: Vec::new(), bytes: 0 };
        for &index in indices {
            let item = items.encode(index);
            let length = item.encoded_len();
            // In the request, each item follows a one-byte tag and its length.
            let bytes = batch.bytes + 1 + prost::length_delimiter_len(length) + length;
            if !batch.items.is_empty() && bytes > max_bytes {
                break;
            }
            batch.items.push((index, item));
            batch.bytes = bytes;
        }
        batch
    }
}
