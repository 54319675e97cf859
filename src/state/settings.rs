//! The agent's settings that apply to every job.

use std::sync::{Arc, OnceLock};

use crate::model::price_history::PriceHistory;
use crate::model::redact::Policy;
use crate::model::settings::AccountingConfig;
use crate::model::snapshot::Job;
use crate::platform::exchange::SharedSettings;
use crate::util::time::Time;

/// How the agent accounts for, lists and exports jobs. Fixed when the agent starts.
///
/// The ledger needs only `accounting`. A job's leader publishes the part that affects figures as
/// `SharedSettings`, so that a command that reads the exchange computes the same figures.
#[derive(Clone)]
pub struct JobSettings {
    pub accounting: Arc<AccountingConfig>,
    /// When the agent started, and so when its prices took effect.
    pub started_at: Time,
    /// Read this with `price_history`, and set it with `restore_price_history`.
    pub restored_prices: OnceLock<Arc<PriceHistory>>,
    /// How long a job may log nothing before it counts as ended (`--job-timeout`).
    pub timeout_secs: f64,
    /// How long a finished job stays listed (`--keep-finished`).
    pub keep_finished_secs: f64,
    /// This node's name.
    pub node: Option<String>,
    /// Agents share jobs through an exchange, so only a job's leader exports it.
    pub has_exchange: bool,
    /// Only a sweep's sums are exported, and not its trials (`--group-sums-only`).
    pub is_sums_only: bool,
}

impl Default for JobSettings {
    /// The settings of an unnamed agent with no flags.
    fn default() -> Self {
        Self { has_exchange: false, ..Self::from_rules(SharedSettings::default()) }
    }
}

impl JobSettings {
    /// Returns the settings for reading a job whose leader published `rules` in the exchange.
    pub fn from_rules(rules: SharedSettings) -> Self {
        let SharedSettings {
            deadlines,
            prices,
            gpu_peaks,
            timeout_secs: timeout,
            keep_finished_secs: keep,
            has_evidence,
        } = rules;
        let redaction = Policy::new(has_evidence);
        let accounting = AccountingConfig {
            deadlines,
            prices,
            gpu_peaks,
            redaction,
            ..AccountingConfig::default()
        };
        Self {
            accounting: Arc::new(accounting),
            started_at: 0.0,
            restored_prices: OnceLock::new(),
            timeout_secs: timeout,
            keep_finished_secs: keep,
            node: None,
            has_exchange: true,
            is_sums_only: false,
        }
    }

    /// Returns the settings that a leader publishes in the exchange.
    pub fn to_rules(&self) -> SharedSettings {
        SharedSettings {
            deadlines: self.accounting.deadlines,
            prices: self.accounting.prices.clone(),
            gpu_peaks: self.accounting.gpu_peaks.clone(),
            timeout_secs: self.timeout_secs,
            keep_finished_secs: self.keep_finished_secs,
            has_evidence: self.accounting.redaction != Policy::NoEvidence,
        }
    }

    /// Adds the current prices to those of the agent's earlier runs. Call this at most once, before
    /// any job is computed.
    pub fn restore_price_history(&self, mut earlier: PriceHistory) {
        earlier.change(self.started_at, &self.accounting.prices);
        _ = self.restored_prices.set(Arc::new(earlier));
    }

    /// Returns the prices that this agent has had.
    pub fn price_history(&self) -> Arc<PriceHistory> {
        let constant = || Arc::new(PriceHistory::constant(self.accounting.prices.clone()));
        self.restored_prices.get().cloned().unwrap_or_else(constant)
    }

    /// Whether `job` gets its own series and spans, from whichever agent exports it.
    pub fn exports(&self, job: &Job) -> bool {
        !self.is_sums_only || job.group.is_none()
    }

    /// Returns a copy with which the ledger also computes each job's `detail`.
    pub fn with_detail(&self) -> Self {
        let accounting = AccountingConfig { has_detail: true, ..(*self.accounting).clone() };
        Self { accounting: Arc::new(accounting), ..self.clone() }
    }
}
