//! Counts failed exports and dropped items, and logs each cause once for as long as it lasts.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tracing::{info, warn};

use super::reply::{ExportFailure, ExportFailureKind, PartialSuccess};
use super::settings::ExporterSettings;
use crate::model::redact::{TextForm, mask_bytes};
use crate::platform::health::ExportCounts;

/// Shorter words in a header value, such as `Bearer` or a tenant's number, are not treated as
/// secrets.
const MIN_SECRET_BYTES: usize = 8;

/// Reports one signal's errors. The sender calls a `record_` method for each request, and then
/// `end_export`.
pub struct ErrorReporter {
    signal: &'static str,
    counts: Arc<ExportCounts>,
    /// The words of the request headers. A server may quote them in an error, so they are masked.
    secrets: Vec<String>,
    /// The causes that have been logged, and have not been seen to end.
    logged_causes: BTreeSet<String>,
    /// The causes that the export under way has met.
    current_causes: BTreeSet<String>,
    /// Whether a request of the previous export failed.
    was_failing: bool,
    /// Whether a request of the export under way has failed.
    is_failing: bool,
}

impl ErrorReporter {
    pub fn new(settings: &ExporterSettings, counts: Arc<ExportCounts>) -> Self {
        let values = settings.headers.values().filter_map(|value| value.to_str().ok());
        let secrets = values.flat_map(str::split_whitespace);
        Self {
            signal: settings.signal.name(),
            counts,
            secrets: secrets
                .filter(|word| word.len() >= MIN_SECRET_BYTES)
                .map(Into::into)
                .collect(),
            logged_causes: BTreeSet::new(),
            current_causes: BTreeSet::new(),
            was_failing: false,
            is_failing: false,
        }
    }

    /// Records that the collector accepted a request of `count` items, perhaps only in part.
    pub fn record_accepted(&mut self, partial: &PartialSuccess, count: usize) {
        let (signal, rejected) = (self.signal, partial.rejected.clamp(0, count as i64) as u64);
        let message = || String::from_utf8_lossy(&partial.message);
        self.counts.rejected.fetch_add(rejected, Relaxed);
        if rejected > 0 {
            if self.should_log("partial success".to_owned()) {
                let message = self.redact(&message());
                warn!("the collector rejected {rejected} of {count} items of {signal}: {message}");
            }
        } else if !partial.message.is_empty() && self.should_log("warning".to_owned()) {
            warn!("the collector accepted {signal} with a warning: {}", self.redact(&message()));
        }
    }

    /// Records that the `count` items of a failed request will not be sent again.
    pub fn record_dropped(&mut self, failure: &ExportFailure, count: usize) {
        self.counts.rejected.fetch_add(count as u64, Relaxed);
        let remedy = match failure.kind {
            ExportFailureKind::Unexplained => {
                "dropping one job's data, because the collector keeps failing on it and accepts other data. Check the collector's log"
            }
            _ => {
                "dropping the data that the collector refuses. Check the collector's log and limits"
            }
        };
        self.record_failure(failure, remedy);
    }

    /// Records that a failed request's items are left for a later export.
    pub fn record_postponed(&mut self, failure: &ExportFailure) {
        let remedy = match failure.kind {
            ExportFailureKind::Retryable(_) => {
                "retrying. Check the collector and OTEL_EXPORTER_OTLP_*"
            }
            ExportFailureKind::Misconfigured => {
                "trying again at each export. Check the collector and the endpoint, protocol, headers and certificates in OTEL_EXPORTER_OTLP_*"
            }
            ExportFailureKind::NotOtlp => {
                "trying again at each export. Check the endpoint in OTEL_EXPORTER_OTLP_*, and whether a proxy in front of the collector wants a login"
            }
            _ => "trying again at each export. Check the collector's log",
        };
        self.record_failure(failure, remedy);
    }

    /// Ends an export. Only a complete export, which left no item for later, shows which causes
    /// have ended.
    pub fn end_export(&mut self, is_complete: bool) {
        let is_failing = std::mem::take(&mut self.is_failing);
        if std::mem::replace(&mut self.was_failing, is_failing) && !is_failing {
            info!("exporting {} again", self.signal);
        }
        let current_causes = std::mem::take(&mut self.current_causes);
        if is_complete {
            self.logged_causes = current_causes;
        }
    }

    fn record_failure(&mut self, failure: &ExportFailure, remedy: &str) {
        if !std::mem::replace(&mut self.is_failing, true) {
            self.counts.failures.fetch_add(1, Relaxed);
        }
        if self.should_log(format!("{} {remedy}", failure.status)) {
            let detail = self.redact(&failure.detail);
            let colon = if detail.is_empty() { "" } else { ": " };
            warn!("cannot export {}: {}{colon}{detail}; {remedy}", self.signal, failure.status);
        }
    }

    /// Notes that `cause` occurred, and returns whether it is new.
    fn should_log(&mut self, cause: String) -> bool {
        self.current_causes.insert(cause.clone());
        self.logged_causes.insert(cause)
    }

    /// Returns a server's text without secrets or control characters.
    pub fn redact(&self, text: &str) -> String {
        let mask = |text: String, secret: &String| text.replace(secret, "***");
        mask_bytes(TextForm::Value, self.secrets.iter().fold(text.to_owned(), mask).as_bytes())
    }
}
