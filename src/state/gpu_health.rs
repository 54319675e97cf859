//! What a workload's GPUs have been doing lately, and the alerts that follow from that.

use std::collections::{BTreeSet, VecDeque};

use super::gpu_sample::Held;
use crate::ledger::{GpuActivity, GpuVerdict};
use crate::model::gpu::device::Throttle;
use crate::model::snapshot::{Alert, Firing, Job, Status, Timestamp};
use crate::util::time::Time;

/// How many samplings a verdict rests on: two minutes of them, by default.
const WINDOW: usize = 24;
/// Of the power limit. A kernel that waits for a peer draws about a quarter of it, and training far more.
const LOW_POWER: f64 = 0.45;
const FLAT_POWER: f64 = 0.05;
const BUSY: f64 = 0.95;
const IDLE: f64 = 0.02;
/// With fewer, none is out of line with the rest.
const MIN_PEERS: usize = 3;

#[derive(Default)]
pub struct GpuHealthWindow {
    /// Oldest first, with no sampling missing between them.
    samplings: VecDeque<(Time, Vec<Sample>)>,
    interval: f64,
}

pub struct Sample {
    uuid: String,
    role: String,
    is_shared: bool,
    idle_since: Option<Time>,
    utilization: Option<f64>,
    watts: Option<f64>,
    limit: Option<f64>,
    hertz: Option<f64>,
    /// By something that is wrong with it. A power cap is how healthy GPUs run.
    throttle: Option<&'static str>,
}

impl Sample {
    pub fn new(held: &Held, role: String) -> Self {
        let readings = &held.readings;
        let harmful = [
            Throttle::HardwareSlowdown,
            Throttle::SoftwareThermal,
            Throttle::HardwareThermal,
            Throttle::PowerBrake,
        ];
        let throttle = Throttle::ALL.iter().find(|(reason, _)| {
            harmful.contains(reason)
                && readings.throttle_reasons.iter().flatten().any(|own| own == reason)
        });
        Self {
            uuid: held.uuid.clone(),
            role,
            is_shared: held.is_shared,
            idle_since: held.idle_since,
            utilization: readings.utilization,
            watts: readings.power_watts,
            limit: readings.power_limit_watts,
            hertz: readings.sm_clock_hertz,
            throttle: throttle.map(|(_, name)| *name),
        }
    }
}

impl GpuHealthWindow {
    pub fn add(&mut self, at: Time, interval: f64, samples: Vec<Sample>) {
        if !self.is_fresh(at) {
            self.samplings.clear();
        }
        self.samplings.drain(..self.samplings.len().saturating_sub(WINDOW - 1));
        self.samplings.push_back((at, samples));
        self.interval = interval;
    }

    fn is_fresh(&self, now: Time) -> bool {
        self.samplings.back().is_some_and(|(at, _)| now - at < 3.0 * self.interval + 2.0)
    }

    /// A GPU that fails may be taken from its holder before its fault is heard of.
    pub fn held_around(&self, uuid: &str, at: Time) -> bool {
        let near =
            self.samplings.iter().filter(|(own, _)| (at - own).abs() < 3.0 * self.interval + 2.0);
        near.flat_map(|(_, samples)| samples).any(|sample| sample.uuid == uuid)
    }

    /// Returns what the GPUs have been doing throughout a full window that reaches up to `now`.
    pub fn activity(&self, now: Time) -> Option<GpuActivity> {
        if self.samplings.len() < WINDOW || !self.is_fresh(now) {
            return None;
        }
        Some(GpuActivity { since: self.samplings[0].0, verdict: self.verdict()? })
    }

    /// Raises the `idle_gpu` and `straggler` alerts, which do not affect the job's status.
    pub fn raise_alerts(&self, job: &mut Job, now: Time) {
        let Some((_, latest)) = self.samplings.back().filter(|_| self.is_fresh(now)) else {
            return;
        };
        let idle: BTreeSet<_> = latest
            .iter()
            .filter(|own| own.idle_since.is_some())
            .map(|own| own.uuid.as_str())
            .collect();
        if let Some(since) = latest.iter().filter_map(|own| own.idle_since).reduce(f64::min) {
            let evidence = format!("Held and unused: {}.", Vec::from_iter(idle).join(", "));
            job.raise(Firing { alert: Alert::IdleGpu, since: Some(Timestamp(since)), evidence });
        }
        if self.samplings.len() < WINDOW || job.status.is_final() {
            return;
        }
        let start = self.samplings[0].0;
        if let Some(evidence) = self.straggler().filter(|_| job.status == Status::Training) {
            job.raise(Firing { alert: Alert::Straggler, since: Some(Timestamp(start)), evidence });
        }
    }

    /// The window's samples of each GPU that the workload has had to itself throughout.
    fn series(&self) -> Vec<Vec<&Sample>> {
        let latest = self.samplings.back().into_iter().flat_map(|(_, samples)| samples);
        let of = |gpu: &Sample| {
            let own = self
                .samplings
                .iter()
                .map(|(_, all)| all.iter().find(|own| own.uuid == gpu.uuid && !own.is_shared));
            own.collect::<Option<Vec<_>>>()
        };
        latest.filter_map(of).collect()
    }

    fn verdict(&self) -> Option<GpuVerdict> {
        let (mut spinning, mut working) = (Vec::new(), 0);
        for series in self.series() {
            let (busy, watts) =
                (range(&series, |own| own.utilization)?, range(&series, |own| own.watts)?);
            let limit = range(&series, |own| own.limit)?.1;
            if busy.0 >= BUSY
                && watts.1 <= LOW_POWER * limit
                && watts.1 - watts.0 <= FLAT_POWER * limit
            {
                spinning.push((watts.1, limit));
            } else if watts.1 > LOW_POWER * limit || mean(&series, |own| own.utilization)? > 0.1 {
                working += 1;
            }
        }
        // The rank that the others wait for may be idle.
        match spinning.first() {
            _ if working > 0 => Some(GpuVerdict::Working),
            Some((watts, limit)) => Some(GpuVerdict::Hung {
                evidence: format!(
                    "{} of its GPUs are fully busy at a flat {watts:.0} W of {limit:.0} W, as in a collective that hangs.",
                    spinning.len()
                ),
            }),
            None => None,
        }
    }

    fn straggler(&self) -> Option<String> {
        let all = self.series();
        all.iter().find_map(|series| {
            let (latest, uuid) = (series[WINDOW - 1], &series[0].uuid);
            let throttled = series.iter().filter(|own| own.throttle.is_some()).count();
            if let Some(reason) = series
                .iter()
                .rev()
                .take(3)
                .find_map(|own| own.throttle)
                .filter(|_| 4 * throttled >= 3 * WINDOW)
            {
                return Some(format!("{uuid} is throttled: {reason}."));
            }
            let peers: Vec<_> = all.iter().filter(|other| other[0].role == latest.role).collect();
            let beside_peers = |of: fn(&Sample) -> Option<f64>| {
                let mut means =
                    peers.iter().map(|other| mean(other, of)).collect::<Option<Vec<_>>>()?;
                means.sort_by(f64::total_cmp);
                Some((
                    mean(series, of)?,
                    *means.get(means.len() / 2).filter(|_| means.len() >= MIN_PEERS)?,
                ))
            };
            let (busy, usual) =
                beside_peers(|own| own.utilization).filter(|(busy, _)| *busy > IDLE)?;
            if (busy - usual).abs() > 0.25 {
                return Some(format!(
                    "{uuid} is {:.0}% busy, and its peers {:.0}%.",
                    100.0 * busy,
                    100.0 * usual
                ));
            }
            let (hertz, usual) =
                beside_peers(|own| own.hertz).filter(|(own, usual)| *own < 0.85 * usual)?;
            Some(format!(
                "{uuid} runs at {:.0} MHz, and its peers at {:.0} MHz.",
                hertz / 1e6,
                usual / 1e6
            ))
        })
    }
}

fn range(series: &[&Sample], of: fn(&Sample) -> Option<f64>) -> Option<(f64, f64)> {
    series.iter().try_fold((f64::MAX, f64::MIN), |(least, most), own| {
        of(own).map(|value| (least.min(value), most.max(value)))
    })
}

fn mean(series: &[&Sample], of: fn(&Sample) -> Option<f64>) -> Option<f64> {
    Some(series.iter().map(|own| of(own)).sum::<Option<f64>>()? / series.len() as f64)
}
