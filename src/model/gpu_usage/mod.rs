//! What the ledger is told by its user and by the node, and not by the logs.

mod energy;

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::snapshot::Job;
use crate::util::time::Time;
use energy::{EnergyCurve, JobBoundaries};

const MAX_HOLDINGS: usize = 256;
const MAX_FAULTS: usize = 256;

/// What the node has seen of a workload's GPUs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuUsage {
    /// In order of time.
    pub holdings: Vec<Holding>,
    pub faults: Vec<GpuFault>,
    /// Of this node. Read it through `energy_curve`, since a stored record may lack it.
    pub energy: EnergyCurve,
    /// As of the last time that the workload's jobs were computed. Merging old samples never moves
    /// energy across one of them.
    pub job_boundaries: JobBoundaries,
    /// In a sum of several nodes, the curve of each.
    #[serde(skip)]
    pub energy_by_node: Vec<EnergyCurve>,
    /// No other agent counts the GPUs that are missing here.
    #[serde(skip)]
    pub is_for_all: bool,
}

/// A time in which it held the same.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Holding {
    pub from: Time,
    pub to: Time,
    /// A shared GPU counts as the workload's part of it.
    pub gpus: f64,
    pub model: String,
    pub is_shared: bool,
    /// On this node, over the whole holding. It is not spread evenly over that time, so a job's
    /// energy comes from `GpuUsage::joules_between`.
    pub joules: Option<f64>,
}

/// One that no application causes, on a GPU that the workload held.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuFault {
    pub at: Time,
    pub uuid: String,
    pub node: Option<String>,
    pub evidence: String,
}

impl Holding {
    /// How much of it lies between two instants.
    pub fn overlap(&self, from: Time, to: Time) -> f64 {
        (self.to.min(to) - self.from.max(from)).max(0.0)
    }

    fn absorb(&mut self, later: &Self) {
        let seconds = |own: &Self| own.gpus * (own.to - own.from);
        if (self.gpus, self.to) != (later.gpus, later.from) {
            self.gpus = (seconds(self) + seconds(later)) / (later.to - self.from);
        }
        self.joules = self.joules.into_iter().chain(later.joules).reduce(|a, b| a + b);
        (self.to, self.is_shared) = (later.to, self.is_shared || later.is_shared);
    }
}

impl GpuUsage {
    /// Adds one sample.
    pub fn add(&mut self, mut new: Holding) {
        if let Some(joules) = new.joules {
            self.ensure_energy_curve();
            self.energy.add_sample(new.to, joules, &self.job_boundaries);
        }
        // A sampling may be late, but after a longer gap nothing says what was held.
        let patience = 2.0 * (new.to - new.from);
        if let Some(last) = self.holdings.last_mut().filter(|last| new.from - last.to < patience) {
            new.from = last.to.min(new.to);
            if (last.gpus - new.gpus).abs() < 1e-9
                && (&last.model, last.is_shared) == (&new.model, new.is_shared)
            {
                return last.absorb(&Holding { gpus: last.gpus, ..new });
            }
        }
        self.holdings.push(new);
        if self.holdings.len() > MAX_HOLDINGS {
            // The shortest pair is merged, if possible one that no job starts or ends in.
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

    /// Takes all of the workload's jobs, before they are shown. From then on no sample changes the
    /// energy of those that are finished. Returns whether a job has started or ended, and
    /// only then is `this` replaced.
    pub fn note_jobs(this: &mut Arc<Self>, jobs: &[Job]) -> bool {
        let boundaries = JobBoundaries::of(jobs);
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

    /// For another node's record, which is written only now and then: assumes that the node went on
    /// holding the same GPUs at the same power until `to`.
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

    /// Takes over what an earlier agent on its node had seen before it.
    pub fn inherit(&mut self, earlier: &Self) {
        self.ensure_energy_curve();
        self.energy.inherit(&earlier.energy_curve(), &earlier.job_boundaries);
        let from = self.holdings.first().map_or(f64::MAX, |first| first.from);
        let before = earlier.holdings.iter().filter(|own| own.from < from);
        self.holdings
            .splice(..0, before.map(|own| Holding { to: own.to.min(from), ..own.clone() }));
        self.holdings.drain(..self.holdings.len().saturating_sub(2 * MAX_HOLDINGS));
        let from = self.faults.first().map_or(f64::MAX, |first| first.at);
        self.faults.splice(..0, earlier.faults.iter().filter(|own| own.at < from).cloned());
    }

    /// What several nodes hold together.
    pub fn sum(nodes: &[Self]) -> Self {
        let all = || nodes.iter().flat_map(|node| &node.holdings);
        let mut edges: Vec<Time> = all().flat_map(|own| [own.from, own.to]).collect();
        edges.sort_by(f64::total_cmp);
        edges.dedup();
        let during = |&[from, to]: &[Time; 2]| {
            let covering = nodes.iter().filter_map(|node| {
                let later = &node.holdings[node.holdings.partition_point(|own| own.to <= from)..];
                let own = later.first().filter(|own| own.from <= from)?;
                Some(Holding { from, to, joules: None, ..own.clone() })
            });
            covering.reduce(|sum, own| Holding {
                gpus: sum.gpus + own.gpus,
                model: if sum.model == own.model { own.model } else { "mixed".to_owned() },
                is_shared: sum.is_shared || own.is_shared,
                ..sum
            })
        };
        let mut faults: Vec<_> = nodes.iter().flat_map(|node| node.faults.clone()).collect();
        faults.sort_by(|a, b| a.at.total_cmp(&b.at));
        Self {
            holdings: edges.array_windows().filter_map(during).collect(),
            faults,
            energy_by_node: nodes.iter().map(|node| node.energy_curve().into_owned()).collect(),
            is_for_all: true,
            ..Self::default()
        }
    }

    /// Returns whether it is news.
    pub fn add_fault(&mut self, fault: GpuFault) -> bool {
        let is_news = self.faults.last().is_none_or(|last| last.at <= fault.at)
            && !self.faults.contains(&fault);
        self.faults.extend(is_news.then_some(fault));
        self.faults.drain(..self.faults.len().saturating_sub(MAX_FAULTS));
        is_news
    }
}
