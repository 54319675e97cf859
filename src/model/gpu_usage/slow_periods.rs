//! The periods in which a workload's GPUs were throttled, or unlike their peers.
//!
//! Each node finds those of its own GPUs, and the nodes share one bounded list of them. The ledger
//! names stragglers from it, and says whether throttling coincided with a slowdown.

use serde::{Deserialize, Serialize};

use super::comparison;
use super::recent::RecentReadings;
use super::symptom::Symptom;
use crate::model::gpu::device::Throttle;
use crate::util::time::{SECS_PER_HOUR, Time};

/// Bounds the list, however many nodes a job has.
const MAX_PERIODS: usize = 64;
/// A period that is shorter than three windows may be a passing disturbance. The margin allows for
/// rounding, and for a short pause between steps.
const MIN_LASTING_WINDOWS: f64 = 2.5;
/// A period goes on through one window without the symptom.
const MAX_GAP_WINDOWS: f64 = 1.5;
/// Another node whose latest window is older than this no longer publishes, so a period does not
/// wait for its readings.
const MAX_PEER_LAG_SECS: f64 = 300.0;

/// At most `MAX_PERIODS`, in the order of their starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SlowPeriods(Vec<SlowPeriod>);

/// Consecutive windows in which one GPU had one kind of symptom.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SlowPeriod {
    pub from: Time,
    pub to: Time,
    pub window_secs: f64,
    pub uuid: String,
    pub node: Option<String>,
    /// As in the period's worst window.
    pub symptom: Symptom,
    /// The GPU's node has seen no later window without the symptom.
    pub is_ongoing: bool,
}

/// A period in which heat or the hardware slowed one GPU.
#[derive(Clone, Debug, PartialEq)]
pub struct Throttling {
    pub from: Time,
    pub to: Time,
    pub uuid: String,
    pub node: Option<String>,
    pub reason: Throttle,
}

impl SlowPeriod {
    /// The seconds for which a GPU must be slow to be a straggler.
    pub fn min_lasting_secs(&self) -> f64 {
        MIN_LASTING_WINDOWS * self.window_secs
    }

    pub fn is_lasting(&self) -> bool {
        self.to - self.from >= self.min_lasting_secs()
    }
}

impl SlowPeriods {
    pub fn new(mut periods: Vec<SlowPeriod>) -> Self {
        // Long and recent periods are kept. Every node must choose the same ones.
        let latest = periods.iter().map(|period| period.to).fold(f64::MIN, f64::max);
        let worth =
            |period: &SlowPeriod| (period.to - period.from) / (latest - period.to + SECS_PER_HOUR);
        let by_gpu = |a: &SlowPeriod, b: &SlowPeriod| (&a.node, &a.uuid).cmp(&(&b.node, &b.uuid));
        periods.sort_by(|a, b| worth(b).total_cmp(&worth(a)).then_with(|| by_gpu(a, b)));
        periods.truncate(MAX_PERIODS);
        periods.sort_by(|a, b| a.from.total_cmp(&b.from).then_with(|| by_gpu(a, b)));
        Self(periods)
    }

    pub fn iter(&self) -> impl Iterator<Item = &SlowPeriod> {
        self.0.iter()
    }

    /// Returns one node's periods, with the time of its `local` windows judged anew. Other nodes'
    /// readings arrive late, and may both reveal a symptom and explain one away.
    pub fn revised(
        &self,
        node: Option<&str>,
        local: &RecentReadings,
        other_nodes: &[&RecentReadings],
    ) -> Self {
        let Some((oldest, newest)) = local.extent() else { return self.clone() };
        let window_secs = local.window_secs;
        let mut other_nodes = other_nodes.to_vec();
        other_nodes.retain(|other| other.window_secs == window_secs);

        let revised_from = local.start_of(oldest);
        let earlier = self.iter().filter(|period| period.from < revised_from);
        let mut periods: Vec<SlowPeriod> = earlier
            .map(|period| SlowPeriod { to: period.to.min(revised_from), ..period.clone() })
            .collect();
        for gpu in &local.gpus {
            for means in &gpu.windows {
                if let Some(symptom) = comparison::diagnose(gpu, means, local, &other_nodes) {
                    let window = SlowPeriod {
                        from: local.start_of(means.index),
                        to: local.start_of(means.index + 1),
                        window_secs,
                        uuid: gpu.uuid.clone(),
                        node: node.map(str::to_owned),
                        symptom,
                        is_ongoing: false,
                    };
                    extend_or_add(&mut periods, window);
                }
            }
        }

        // Windows that no other node has published yet cannot show that a whole node has recovered.
        let sampled_until = local.start_of(newest + 1);
        let ends = other_nodes.iter().filter_map(|other| other.extent());
        let compared_until = (ends.map(|(_, newest)| local.start_of(newest.saturating_add(1))))
            .filter(|end| sampled_until - end < MAX_PEER_LAG_SECS)
            .reduce(f64::max)
            .map_or(sampled_until, |end| end.min(sampled_until));
        for period in &mut periods {
            let needs_peers = !matches!(period.symptom, Symptom::Throttled(_));
            period.is_ongoing =
                period.to >= if needs_peers { compared_until } else { sampled_until };
        }
        Self::new(periods)
    }

    /// Returns the list of all nodes, with the periods of one `node` replaced by its `own`. That node
    /// knows nothing from before `since`, as after the loss of its state.
    pub fn with_node(&self, node: Option<&str>, own: &Self, since: Time) -> Self {
        let kept =
            self.iter().filter(|period| period.node.as_deref() != node || period.to <= since);
        let kept = kept.map(|period| SlowPeriod {
            is_ongoing: period.is_ongoing && period.node.as_deref() != node,
            ..period.clone()
        });
        Self::new(kept.chain(own.iter().cloned()).collect())
    }

    pub fn throttling(&self) -> impl Iterator<Item = Throttling> {
        self.iter().filter_map(|period| {
            let Symptom::Throttled(reason) = period.symptom else { return None };
            let SlowPeriod { from, to, uuid, node, .. } = period.clone();
            Some(Throttling { from, to, uuid, node, reason })
        })
    }
}

fn extend_or_add(periods: &mut Vec<SlowPeriod>, window: SlowPeriod) {
    let is_continued = |period: &&mut SlowPeriod| {
        period.uuid == window.uuid
            && period.symptom.is_same_kind(&window.symptom)
            && (0.0..MAX_GAP_WINDOWS * window.window_secs).contains(&(window.from - period.to))
    };
    match periods.iter_mut().find(is_continued) {
        Some(period) => {
            period.to = window.to;
            if window.symptom.severity() >= period.symptom.severity() {
                period.symptom = window.symptom;
            }
        }
        None => periods.push(window),
    }
}
