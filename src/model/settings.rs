//! The operator's settings that affect how jobs are accounted: deadlines, prices, GPUs and redaction.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::gpu::peaks::GpuPeaks;
use super::redact::Policy;
use super::snapshot::GpuSource;
use crate::util::time::{SECS_PER_DAY, SECS_PER_HOUR};

/// How long a finished job stays listed, unless `--keep-finished` says otherwise.
pub const DEFAULT_KEEP_FINISHED_SECS: f64 = 14.0 * SECS_PER_DAY;
/// Far above the price of a GPU-hour in any currency. It keeps costs finite.
const MAX_PRICE: f64 = 1e9;

/// The settings that the ledger takes along with a workload's digests. `report` and the agent build
/// it from their flags.
#[derive(Clone, Debug, Default)]
pub struct AccountingConfig {
    pub deadlines: Deadlines,
    /// The prices from now on. `LedgerInput::price_history` has those of earlier time.
    pub prices: Prices,
    /// A GPU count that overrides every other source, and where it came from.
    pub gpus: Option<(u32, GpuSource)>,
    /// A GPU model that overrides every other source.
    pub gpu_model: Option<String>,
    pub gpu_peaks: GpuPeaks,
    /// Whether to compute each job's `detail`: its samples, checkpoints and trials.
    pub has_detail: bool,
    /// Whether to list each job's `decisions`. They cite lines only if the readers quoted them.
    pub lists_decisions: bool,
    /// Whether the jobs are those of `goodput demo`, whose GPU counts are taken from their logs.
    pub is_simulated: bool,
    /// How much log text the computed jobs may contain.
    pub redaction: Policy,
}

/// The seconds that each activity may take before the job counts as stalled. The field names are
/// stored, and are the names that `--deadline` takes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Deadlines {
    pub startup: f64,
    pub restore: f64,
    /// The deadline for writing a checkpoint.
    pub save: f64,
    pub evaluation: f64,
}

impl Default for Deadlines {
    fn default() -> Self {
        Self {
            startup: SECS_PER_HOUR,
            restore: SECS_PER_HOUR,
            save: SECS_PER_HOUR / 2.0,
            evaluation: 2.0 * SECS_PER_HOUR,
        }
    }
}

/// The price of a GPU-hour for each GPU model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Prices {
    /// The key is a part of the model's name, in lower case. The empty key matches every model.
    by_model: BTreeMap<String, f64>,
    pub currency: String,
}

/// One value of `--gpu-price`: `2.5` for every model, or `H100=2.5` for one.
#[derive(Clone, Debug)]
pub struct Price {
    model: String,
    per_hour: f64,
}

impl FromStr for Price {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (model, price) = text.rsplit_once('=').unwrap_or(("", text));
        let price = price.trim().parse().ok().filter(|price| (0.0..MAX_PRICE).contains(price));
        price.map(|per_hour| Self { model: model.trim().to_lowercase(), per_hour }).ok_or_else(
            || format!("`{text}` is not a price per GPU-hour; write it as in 2.5 or H100=2.5"),
        )
    }
}

impl Prices {
    pub fn new(prices: impl IntoIterator<Item = Price>, currency: Option<String>) -> Self {
        let by_model = prices.into_iter().map(|price| (price.model, price.per_hour)).collect();
        let currency =
            currency.map_or("USD".to_owned(), |code| crate::util::text::printable(code.as_bytes()));
        Self { by_model, currency }
    }

    /// Returns the price of one GPU-second of `model`. The longest key that occurs in the model's
    /// name as whole words applies, so a price for `A10` does not match an `A100`.
    pub fn per_second(&self, model: &str) -> Option<f64> {
        let words = |text: &str| {
            let spaced = text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), " ");
            spaced.split_whitespace().fold(" ".to_owned(), |joined, word| joined + word + " ")
        };
        let matching = self.by_model.iter().filter(|(part, _)| words(model).contains(&words(part)));
        matching.max_by_key(|(part, _)| part.len()).map(|(_, price)| price / SECS_PER_HOUR)
    }

    pub fn is_empty(&self) -> bool {
        self.by_model.is_empty()
    }
}
