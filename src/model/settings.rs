use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::redact::Policy;
use super::snapshot::GpuSource;

const HOUR: f64 = 3600.0;

#[derive(Clone, Debug, Default)]
pub struct AccountingConfig {
    pub deadlines: Deadlines,
    pub prices: Prices,
    /// Beats all that is known of the job's size.
    pub gpus: Option<(u32, GpuSource)>,
    /// Gives each job its `detail`.
    pub has_detail: bool,
    /// The jobs are the demo's, and as large as their logs say.
    pub is_simulated: bool,
    /// How much of the logs' text the jobs may hold.
    pub redaction: Policy,
}

/// How long each may take before the job counts as stalled, in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Deadlines {
    pub startup: f64,
    pub restore: f64,
    pub save: f64,
    pub evaluation: f64,
}

impl Default for Deadlines {
    fn default() -> Self {
        Self { startup: HOUR, restore: HOUR, save: HOUR / 2.0, evaluation: 2.0 * HOUR }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Prices {
    /// Of a GPU-hour, by a part of the model's name in lower case. Every model has the empty part.
    by_model: BTreeMap<String, f64>,
    pub currency: String,
}

/// `2.5`, or `H100=2.5`.
#[derive(Clone, Debug)]
pub struct Price(String, f64);

impl FromStr for Price {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (model, price) = text.rsplit_once('=').unwrap_or(("", text));
        let price = price.trim().parse().ok().filter(|price| (0.0..1e9).contains(price));
        price.map(|price| Self(model.trim().to_lowercase(), price)).ok_or_else(|| {
            format!("`{text}` is no price of a GPU-hour; write it as in 2.5 or H100=2.5")
        })
    }
}

impl Prices {
    pub fn new(prices: impl IntoIterator<Item = Price>, currency: Option<String>) -> Self {
        let by_model = prices.into_iter().map(|Price(model, price)| (model, price)).collect();
        let currency =
            currency.map_or("USD".to_owned(), |own| crate::util::text::printable(own.as_bytes()));
        Self { by_model, currency }
    }

    /// By the longest part that it has as whole words: an A100 is no A10.
    pub fn per_second(&self, model: &str) -> Option<f64> {
        let words = |text: &str| {
            let spaced = text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), " ");
            spaced.split_whitespace().fold(" ".to_owned(), |all, word| all + word + " ")
        };
        let fitting = self.by_model.iter().filter(|(part, _)| words(model).contains(&words(part)));
        fitting.max_by_key(|(part, _)| part.len()).map(|(_, price)| price / HOUR)
    }

    pub fn is_empty(&self) -> bool {
        self.by_model.is_empty()
    }
}
