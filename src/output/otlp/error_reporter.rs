//! Counts what goes wrong with exports, and logs each cause once for as long as it lasts.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tracing::{info, warn};

use super::reply::{Failure, Fault, PartialSuccess};
use super::settings::Settings;
use crate::model::redact::{Form, mask_bytes};
use crate::platform::health::ExportCounts;

/// Shorter words in a header, such as `Bearer` or a tenant's number, are no secrets.
const SHORTEST_SECRET: usize = 8;

pub struct ErrorReporter {
    signal: &'static str,
    counts: Arc<ExportCounts>,
    /// A server may quote our headers back at us.
    secrets: Vec<String>,
    /// The causes in this row of exports, and those in the export under way.
    told: BTreeSet<String>,
    current: BTreeSet<String>,
    was_failing: bool,
    is_failing: bool,
}

impl ErrorReporter {
    pub fn new(settings: &Settings, counts: Arc<ExportCounts>) -> Self {
        let values = settings.headers.values().filter_map(|value| value.to_str().ok());
        let secrets = values.flat_map(str::split_whitespace);
        Self {
            signal: settings.signal.name(),
            counts,
            secrets: secrets.filter(|word| word.len() >= SHORTEST_SECRET).map(Into::into).collect(),
            told: BTreeSet::new(),
            current: BTreeSet::new(),
            was_failing: false,
            is_failing: false,
        }
    }

    /// A request of `count` items succeeded, perhaps only in part.
    pub fn taken(&mut self, partial: &PartialSuccess, count: usize) {
        let (signal, rejected) = (self.signal, partial.rejected.clamp(0, count as i64) as u64);
        let message = || String::from_utf8_lossy(&partial.message);
        self.counts.rejected.fetch_add(rejected, Relaxed);
        if rejected > 0 {
            if self.is_news("partial success".to_owned()) {
                let message = self.safe(&message());
                warn!("the collector rejected {rejected} of {count} items of {signal}: {message}");
            }
        } else if !partial.message.is_empty() && self.is_news("warning".to_owned()) {
            warn!("the collector took {signal} with a warning: {}", self.safe(&message()));
        }
    }

    /// `count` items are given up.
    pub fn refused(&mut self, failure: &Failure, count: usize) {
        self.counts.rejected.fetch_add(count as u64, Relaxed);
        self.fail(failure, "dropping what it refuses. Check the collector's log and limits");
    }

    pub fn postponed(&mut self, failure: &Failure) {
        let remedy = match failure.fault {
            Fault::Passing(_) => "retrying. Check the collector and OTEL_EXPORTER_OTLP_*",
            Fault::Setup => {
                "trying again at each export. Check the collector and the endpoint, protocol, headers and certificates in OTEL_EXPORTER_OTLP_*"
            }
            Fault::NotOtlp => {
                "trying again at each export. Check the endpoint in OTEL_EXPORTER_OTLP_*, and whether a proxy in front of the collector wants a login"
            }
            _ => "trying again at each export. Check the collector's log",
        };
        self.fail(failure, remedy);
    }

    /// Only an export that got to its end shows which causes are gone.
    pub fn end_export(&mut self, is_complete: bool) {
        let is_failing = std::mem::take(&mut self.is_failing);
        if std::mem::replace(&mut self.was_failing, is_failing) && !is_failing {
            info!("exporting {} again", self.signal);
        }
        let current = std::mem::take(&mut self.current);
        if is_complete {
            self.told = current;
        }
    }

    fn fail(&mut self, failure: &Failure, remedy: &str) {
        if !std::mem::replace(&mut self.is_failing, true) {
            self.counts.failures.fetch_add(1, Relaxed);
        }
        if self.is_news(format!("{} {remedy}", failure.status)) {
            let detail = self.safe(&failure.detail);
            let colon = if detail.is_empty() { "" } else { ": " };
            warn!("cannot export {}: {}{colon}{detail}; {remedy}", self.signal, failure.status);
        }
    }

    fn is_news(&mut self, cause: String) -> bool {
        self.current.insert(cause.clone());
        self.told.insert(cause)
    }

    pub fn safe(&self, words: &str) -> String {
        let mask = |words: String, secret: &String| words.replace(secret, "***");
        mask_bytes(Form::Value, self.secrets.iter().fold(words.to_owned(), mask).as_bytes())
    }
}
