//! Which GPUs a workload has held over time, what they did, and their faults.
//!
//! This is the ledger's input that comes from the node rather than from the logs.
//! `collect::gpu_attribution` takes the samples, and the ledger turns the result into each job's
//! GPU count, cost, energy, estimated MFU and stragglers. The types are stored and shared between
//! agents.
//!
//! | File | Holds |
//! |---|---|
//! | `energy` | the energy used over time |
//! | `tensor` | the work of the tensor cores during steps |
//! | `recent` | each GPU's mean readings in the last minutes |
//! | `comparison`, `symptom` | the rules that find a slow GPU in those readings, and what they find |
//! | `slow_periods` | the periods in which GPUs were slow |

mod comparison;
mod energy;
pub mod recent;
pub mod slow_periods;
pub mod symptom;
pub mod tensor;

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::snapshot::AccountedJob;
use crate::util::time::Time;
use energy::{EnergyCurve, JobBoundaries};
use recent::RecentReadings;
use slow_periods::SlowPeriods;
pub use slow_periods::Throttling;
use tensor::{TensorHistory, TensorWork};

/// Bounds a workload's stored size. Past this many spans, short old ones are merged.
const MAX_HOLDINGS: usize = 256;
/// Bounds a workload's stored size. Past this many faults, the oldest are dropped.
const MAX_FAULTS: usize = 256;
/// A gap before a sample is bridged if it is shorter than this many times the sample's length.
/// Sampling may be late, but after a longer gap nothing shows what was held.
const MAX_BRIDGED_GAP_IN_SAMPLES: f64 = 2.0;
/// GPU counts are sums of fractions, so two that differ by less than this are the same.
const GPU_COUNT_TOLERANCE: f64 = 1e-9;

/// One workload's use of GPUs on one node, or after [`GpuUsage::sum`] on several.
///
/// The workload calls `add` for each sample and `add_fault` for each fault, and calls
/// `update_job_boundaries` whenever it has computed its jobs. The size is bounded, because old
/// samples are merged.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuUsage {
    /// What was held when, in order of time and without overlap.
    pub holdings: Vec<GpuSpan>,
    /// The time between two samples. A span begins this long before the first sample that shows it.
    pub sample_secs: f64,
    pub faults: Vec<GpuFault>,
    /// This node's energy. Read it through `energy_curve`, because a stored record may lack it.
    pub energy: EnergyCurve,
    /// When the workload's jobs started and ended, as last computed. Merging old samples never
    /// moves energy across one of these times.
    pub job_boundaries: JobBoundaries,
    pub tensor: TensorHistory,
    /// Empty in a sum of nodes.
    pub recent: RecentReadings,
    /// The exchange has one list for all nodes, so this is empty in a node's published record.
    pub slow_periods: SlowPeriods,
    /// In a sum of several nodes, each node's curve.
    #[serde(skip)]
    pub energy_by_node: Vec<EnergyCurve>,
    /// True for a sum of nodes, which stands for the whole job: no other agent accounts for GPUs
    /// that are missing here. False if each node's agent counts only its own GPUs.
    #[serde(skip)]
    pub covers_all_nodes: bool,
}

/// A span of time during which a workload held the same GPUs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuSpan {
    pub from: Time,
    pub to: Time,
    /// The number of GPUs. A shared GPU counts as the workload's fraction of it.
    pub gpus: f64,
    pub model: String,
    pub is_shared: bool,
    /// The energy used on this node over the whole span. It is not spread evenly over that time, so
    /// a job's energy comes from `GpuUsage::joules_between`.
    pub joules: Option<f64>,
}

/// A hardware fault of a GPU that the workload held. Faults that applications cause are left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuFault {
    pub at: Time,
    pub uuid: String,
    pub node: Option<String>,
    pub evidence: String,
}

impl GpuSpan {
    /// Returns how many seconds of the span lie between `from` and `to`.
    pub fn overlap(&self, from: Time, to: Time) -> f64 {
        (self.to.min(to) - self.from.max(from)).max(0.0)
    }

    /// Extends the span to the end of `later`, keeping the sum of their GPU-seconds.
    fn absorb(&mut self, later: &Self) {
        let gpu_seconds = |span: &Self| span.gpus * (span.to - span.from);
        if (self.gpus, self.to) != (later.gpus, later.from) {
            self.gpus = (gpu_seconds(self) + gpu_seconds(later)) / (later.to - self.from);
        }
        self.joules = self.joules.into_iter().chain(later.joules).reduce(|a, b| a + b);
        self.to = later.to;
        self.is_shared |= later.is_shared;
    }
}

impl GpuUsage {
    /// Adds one sample.
    pub fn add(&mut self, mut new: GpuSpan) {
        if let Some(joules) = new.joules {
            self.ensure_energy_curve();
            self.energy.add_sample(new.to, joules, &self.job_boundaries);
        }
        self.sample_secs = new.to - new.from;
        let max_gap = MAX_BRIDGED_GAP_IN_SAMPLES * self.sample_secs;
        if let Some(last) = self.holdings.last_mut().filter(|last| new.from - last.to < max_gap) {
            new.from = last.to.min(new.to);
            if (last.gpus - new.gpus).abs() < GPU_COUNT_TOLERANCE
                && (&last.model, last.is_shared) == (&new.model, new.is_shared)
            {
                return last.absorb(&GpuSpan { gpus: last.gpus, ..new });
            }
        }
        self.holdings.push(new);
        if self.holdings.len() > MAX_HOLDINGS {
            // Merge the shortest pair in the older half, if possible one in which no job starts or
            // ends.
            let at = (0..MAX_HOLDINGS / 2).min_by_key(|at| {
                let (from, to) = (self.holdings[*at].from, self.holdings[at + 1].to);
                let has_boundary = self.job_boundaries.any_within(from, to);
                (has_boundary, ((to - from) * 1e3) as u64)
            });
            let at = at.unwrap_or(0);
            let later = self.holdings.remove(at + 1);
            self.holdings[at].absorb(&later);
        }
    }

    /// Adds the work of a sample that `add` was just called for.
    pub fn add_tensor_work(&mut self, work: TensorWork) {
        if work.to > self.sampled_since() {
            self.tensor.add(work);
        }
    }

    /// When this record begins. It is `f64::MAX` if nothing has been sampled.
    pub fn sampled_since(&self) -> Time {
        self.holdings.first().map_or(f64::MAX, |first| first.from)
    }

    /// Adds up the tensor cores' samples that the timelines of the workload's `jobs` are certain
    /// about. Only if there are any is a shared `this` copied.
    pub fn add_up_tensor_work(this: &mut Arc<Self>, jobs: &[AccountedJob]) {
        if this.tensor.certain_count(jobs) > 0 {
            Arc::make_mut(this).tensor.add_up_certain(jobs);
        }
    }

    /// Returns the periods in which heat or the hardware slowed a GPU, and that overlap the time
    /// between `from` and `to`. They are in the order of their starts.
    pub fn throttling_between(&self, from: Time, to: Time) -> impl Iterator<Item = Throttling> {
        self.slow_periods.throttling().filter(move |period| period.from < to && period.to > from)
    }

    #[cfg(test)]
    pub fn with_throttling(periods: Vec<Throttling>) -> Self {
        use slow_periods::SlowPeriod;
        use symptom::Symptom;
        let periods = periods.into_iter().map(|Throttling { from, to, uuid, node, reason }| {
            let symptom = Symptom::Throttled(reason);
            SlowPeriod { from, to, uuid, node, symptom, window_secs: 60.0, is_ongoing: false }
        });
        Self { slow_periods: SlowPeriods::new(periods.collect()), ..Self::default() }
    }

    /// Returns the first sample since which some GPU had been held without a break, if one was held
    /// `at` this time.
    pub fn held_since(&self, at: Time) -> Option<Time> {
        let mut since = None;
        for span in self.holdings.iter().rev().skip_while(|span| span.from > at) {
            if span.to < since.unwrap_or(at - self.sample_secs) {
                break;
            }
            since = Some(span.from);
        }
        Some(since? + self.sample_secs)
    }

    /// Records when the workload's `jobs` started and ended. Call this with all of them before they
    /// are shown; from then on, no sample changes a finished job's energy.
    ///
    /// Returns whether a job has started or ended. Only then is a shared `this` copied.
    pub fn update_job_boundaries(this: &mut Arc<Self>, jobs: &[AccountedJob]) -> bool {
        let boundaries = JobBoundaries::from_jobs(jobs);
        let has_changed = boundaries != this.job_boundaries;
        if has_changed {
            Arc::make_mut(this).job_boundaries = boundaries;
        }
        has_changed
    }

    /// When a job last started or ended. A record is worth storing and sharing when this changes,
    /// so that a finished job has the same energy after a restart and on other nodes.
    pub fn latest_job_boundary(&self) -> Option<Time> {
        self.job_boundaries.latest()
    }

    /// Assumes that the same GPUs were held at the same power until `to`. This is for another
    /// node's record, which is written only now and then.
    pub fn extend(&mut self, to: Time) {
        self.ensure_energy_curve();
        self.energy.extend(to);
        if let Some(last) = self.holdings.last_mut() {
            last.to = last.to.max(to);
        }
    }

    fn ensure_energy_curve(&mut self) {
        if self.energy.is_empty() {
            self.energy = EnergyCurve::from_holdings(&self.holdings);
        }
    }

    fn energy_curve(&self) -> Cow<'_, EnergyCurve> {
        if self.energy.is_empty() {
            Cow::Owned(EnergyCurve::from_holdings(&self.holdings))
        } else {
            Cow::Borrowed(&self.energy)
        }
    }

    /// The energy sampled after `from` and up to `to`, or `None` if none was.
    pub fn joules_between(&self, from: Time, to: Time) -> Option<f64> {
        if self.energy_by_node.is_empty() {
            return self.energy_curve().joules_between(from, to);
        }
        let by_node = self.energy_by_node.iter().filter_map(|node| node.joules_between(from, to));
        by_node.reduce(|a, b| a + b)
    }

    /// Prepends what an earlier agent on the same node had recorded before this record began.
    pub fn inherit(&mut self, earlier: &Self) {
        self.ensure_energy_curve();
        self.energy.inherit(&earlier.energy_curve(), &earlier.job_boundaries);
        let from = self.sampled_since();
        self.tensor.inherit(&earlier.tensor, from);
        let before = earlier.holdings.iter().filter(|span| span.from < from);
        self.holdings
            .splice(..0, before.map(|span| GpuSpan { to: span.to.min(from), ..span.clone() }));
        self.holdings.drain(..self.holdings.len().saturating_sub(2 * MAX_HOLDINGS));
        let from = self.faults.first().map_or(f64::MAX, |first| first.at);
        self.faults.splice(..0, earlier.faults.iter().filter(|fault| fault.at < from).cloned());
    }

    /// Returns what several nodes held together, without their slow periods.
    pub fn sum(nodes: &[Self]) -> Self {
        let all = || nodes.iter().flat_map(|node| &node.holdings);
        let mut edges: Vec<Time> = all().flat_map(|span| [span.from, span.to]).collect();
        edges.sort_by(f64::total_cmp);
        edges.dedup();
        let during = |&[from, to]: &[Time; 2]| {
            let covering = nodes.iter().filter_map(|node| {
                let later = &node.holdings[node.holdings.partition_point(|span| span.to <= from)..];
                let span = later.first().filter(|span| span.from <= from)?;
                Some(GpuSpan { from, to, joules: None, ..span.clone() })
            });
            covering.reduce(|sum, span| GpuSpan {
                gpus: sum.gpus + span.gpus,
                model: if sum.model == span.model { span.model } else { "mixed".to_owned() },
                is_shared: sum.is_shared || span.is_shared,
                ..sum
            })
        };
        let mut faults: Vec<_> = nodes.iter().flat_map(|node| node.faults.clone()).collect();
        faults.sort_by(|a, b| a.at.total_cmp(&b.at));
        let mut tensor = TensorHistory::default();
        nodes.iter().for_each(|node| tensor.add_node(&node.tensor));
        Self {
            tensor,
            holdings: edges.array_windows().filter_map(during).collect(),
            faults,
            energy_by_node: nodes.iter().map(|node| node.energy_curve().into_owned()).collect(),
            sample_secs: nodes.iter().map(|node| node.sample_secs).fold(0.0, f64::max),
            covers_all_nodes: true,
            ..Self::default()
        }
    }

    /// Adds a fault, unless it is known already or older than the last one. Returns whether it was
    /// added.
    pub fn add_fault(&mut self, fault: GpuFault) -> bool {
        let is_new = self.faults.last().is_none_or(|last| last.at <= fault.at)
            && !self.faults.contains(&fault);
        self.faults.extend(is_new.then_some(fault));
        self.faults.drain(..self.faults.len().saturating_sub(MAX_FAULTS));
        is_new
    }
}
