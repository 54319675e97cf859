//! What a job prints about the work of its steps: throughput, batch sizes and the wait for data.
//!
//! A reading that is printed while the job trains goes into a `ReadingHistory` of a step series. It
//! is kept by step and not by time, so no correction of the log's clock concerns it. A batch size
//! that is printed on a line of its own is also a `DeclaredSize` of its profile, since it may come
//! before any step, or in another log than the steps.

mod history;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use super::Digest;
use crate::util::enum_fallback::enum_fallback;
use crate::util::time::{SECS_PER_DAY, Time};
pub use history::{ReadingHistory, StepLineFacts};

/// Bounds the memory of a job that restarts without end. The oldest sizes are dropped.
const MAX_DECLARED_SIZES: usize = 256;
/// The ranks of one start print their sizes within this long of each other.
const SAME_START_SECS: f64 = 20.0;
/// No job's count or rate reaches this, so such a number was misread.
const MAX_READING: f64 = 1e15;
/// Far above the peak of any one GPU.
const MAX_TFLOPS_PER_GPU: f64 = 1e5;

/// A captured value whose history is kept. Each is for the whole job, unless it says `PerGpu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum ReadingKind {
    TokensPerSecond,
    TokensPerSecondPerGpu,
    SamplesPerSecond,
    SamplesPerSecondPerGpu,
    TflopsPerGpu,
    TotalTflops,
    /// A ratio.
    Mfu,
    TokensPerStep,
    SamplesPerStep,
    SamplesPerStepPerGpu,
    /// The tokens in a sample. It is only ever a `DeclaredSize`.
    SequenceLength,
    /// Running totals. Their histories hold the increase per step.
    ConsumedTokens,
    ConsumedSamples,
    /// A plain batch size, and a plain count of tokens that keeps rising. Either may be one GPU's or
    /// the whole job's, so they only show whether steps have grown.
    UnscopedSamplesPerStep,
    UnscopedTokens,
    /// The seconds for which one step waited for its input.
    DataTime,
    /// The same, as a share of the step.
    DataTimeShare,
    /// Written by a later version of goodput. The ledger ignores it.
    Unknown,
}
enum_fallback!(ReadingKind::Unknown);

impl ReadingKind {
    /// The names under which profiles capture each kind.
    pub const NAMED: [(&str, Self); 18] = [
        ("tokens_per_second", Self::TokensPerSecond),
        ("tokens_per_second_per_gpu", Self::TokensPerSecondPerGpu),
        ("samples_per_second", Self::SamplesPerSecond),
        ("samples_per_second_per_gpu", Self::SamplesPerSecondPerGpu),
        ("tflops", Self::TflopsPerGpu),
        ("total_tflops", Self::TotalTflops),
        ("mfu", Self::Mfu),
        ("tokens_per_step", Self::TokensPerStep),
        ("samples_per_step", Self::SamplesPerStep),
        ("global_batch_size", Self::SamplesPerStep),
        ("samples_per_step_per_gpu", Self::SamplesPerStepPerGpu),
        ("sequence_length", Self::SequenceLength),
        ("consumed_tokens", Self::ConsumedTokens),
        ("consumed_samples", Self::ConsumedSamples),
        ("data_time", Self::DataTime),
        ("data_time_share", Self::DataTimeShare),
        ("_unscoped_samples_per_step", Self::UnscopedSamplesPerStep),
        ("_unscoped_tokens", Self::UnscopedTokens),
    ];

    pub fn from_name(name: &str) -> Option<Self> {
        Self::NAMED.iter().find(|(known, _)| *known == name).map(|(_, kind)| *kind)
    }

    /// Whether it is the size of a step, which holds until another is printed.
    pub fn is_size(self) -> bool {
        matches!(
            self,
            Self::TokensPerStep
                | Self::SamplesPerStep
                | Self::SamplesPerStepPerGpu
                | Self::UnscopedSamplesPerStep
        )
    }

    pub fn is_running_total(self) -> bool {
        matches!(self, Self::ConsumedTokens | Self::ConsumedSamples | Self::UnscopedTokens)
    }

    /// Whether its history holds an amount for each step. If not, it holds one for each second.
    pub fn is_per_step(self) -> bool {
        self.is_size() || self.is_running_total() || self == Self::DataTime
    }

    /// Whether a job can have this value. Frameworks print a rate of 0 where they do not know it.
    pub(super) fn allows(self, value: f64) -> bool {
        match self {
            Self::DataTime => (0.0..SECS_PER_DAY).contains(&value),
            Self::DataTimeShare => (0.0..=1.0).contains(&value),
            Self::ConsumedTokens | Self::ConsumedSamples => (0.0..MAX_READING).contains(&value),
            Self::TflopsPerGpu => value > 0.0 && value < MAX_TFLOPS_PER_GPU,
            _ => value > 0.0 && value < MAX_READING,
        }
    }
}

/// One printed value.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Reading {
    pub kind: ReadingKind,
    pub value: f64,
    /// The priority of the profile that read it.
    pub priority: i32,
}

/// The size of a step, from a line that is no step line.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeclaredSize {
    pub at: Time,
    pub kind: ReadingKind,
    pub value: f64,
}

impl DeclaredSize {
    /// Drops the sizes before `at`, but for the last of each kind, which still holds then.
    pub(super) fn drop_before(sizes: &mut Vec<Self>, at: Time) {
        let mut kept: Vec<Self> = Vec::new();
        for size in sizes.drain(..).rev() {
            let is_replaced = |later: &Self| later.kind == size.kind && later.at < at;
            if !kept.iter().any(is_replaced) {
                kept.push(size);
            }
        }
        sizes.extend(kept.into_iter().rev());
    }

    /// Appends a size, and drops the oldest if there are too many.
    pub(super) fn push_to(self, sizes: &mut Vec<Self>) {
        sizes.push(self);
        sizes.drain(..sizes.len().saturating_sub(MAX_DECLARED_SIZES));
    }

    pub(super) fn is_valid(&self) -> bool {
        self.at.is_finite() && self.kind.allows(self.value)
    }
}

impl Digest {
    /// Records the size of a step, which the profile with this index read outside a step line.
    pub fn declare_size(&mut self, profile: usize, size: DeclaredSize) {
        if !size.is_valid() {
            return;
        }
        let series_start = self.series.last().and_then(|series| series.start());
        let sizes = &mut self.profiles[profile].declared_sizes;
        if let Some(index) = sizes.iter().rposition(|earlier| earlier.kind == size.kind) {
            let earlier = sizes[index];
            match series_start {
                // The series has the earlier size in its history. Only the latest can matter to the
                // steps of another process.
                Some(start) if start <= earlier.at => drop(sizes.remove(index)),
                None if earlier.value == size.value && size.at - earlier.at < SAME_START_SECS => {
                    return;
                }
                _ => {}
            }
        }
        size.push_to(sizes);
    }
}
