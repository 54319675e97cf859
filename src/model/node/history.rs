//! The last hour of each GPU and replica, in bounded memory.

use std::collections::{BTreeMap, VecDeque};

use serde_json::{Value, json};

use super::replica::Replica;
use crate::model::gpu::device::Device;
use crate::model::snapshot::Timestamp;
use crate::util::time::Time;

const STEP: f64 = 10.0;
const SPAN: f64 = 3600.0;
const MAX_REPLICAS: usize = 256;

#[derive(Default)]
pub struct History {
    gpus: BTreeMap<String, (u32, Series)>,
    replicas: BTreeMap<(String, String), (Replica, Series)>,
}

#[derive(Default)]
struct Series(VecDeque<Step>);

struct Step {
    start: Time,
    sums: [f64; 3],
    counts: [u16; 3],
}

impl Series {
    fn add(&mut self, at: Time, values: [Option<f64>; 3]) {
        let start = (at / STEP).floor() * STEP;
        // The clock may have been set back.
        while self.0.pop_back_if(|last| last.start > start).is_some() {}
        if self.0.back().is_none_or(|last| last.start < start) {
            self.0.push_back(Step { start, sums: [0.0; 3], counts: [0; 3] });
        }
        let Some(step) = self.0.back_mut() else { return };
        for (slot, value) in values.into_iter().enumerate() {
            step.sums[slot] += value.unwrap_or(0.0);
            step.counts[slot] = step.counts[slot].saturating_add(value.is_some().into());
        }
    }

    /// Says whether anything is left.
    fn trim(&mut self, now: Time) -> bool {
        while self.0.pop_front_if(|first| first.start <= now - SPAN).is_some() {}
        !self.0.is_empty()
    }

    /// As columns, which is what a sparkline takes.
    fn beside(&self, mut fields: Value, names: [&str; 3]) -> Value {
        fields["times"] = self.0.iter().map(|step| json!(Timestamp(step.start))).collect();
        for (slot, name) in names.into_iter().enumerate() {
            let mean = |step: &Step| {
                let mean = step.sums[slot] / f64::from(step.counts[slot]);
                (step.counts[slot] > 0).then(|| (mean * 1e4).round() / 1e4)
            };
            fields[name] = self.0.iter().map(mean).collect();
        }
        fields
    }
}

impl History {
    pub fn add(&mut self, at: Time, devices: &[Device], replicas: &[Replica]) {
        for device in devices {
            let (index, series) = self.gpus.entry(device.id()).or_default();
            let now = &device.readings;
            let memory = now.memory_used_bytes.map(|bytes| bytes as f64);
            series.add(at, [now.utilization, memory, now.power_watts]);
            *index = device.index;
        }
        for replica in replicas {
            let key = (replica.job.clone(), replica.unit.clone());
            let (latest, series) = self.replicas.entry(key).or_default();
            let load = replica.load;
            series.add(at, [load.cpu_cores, load.cpu_utilization(), load.memory_bytes]);
            latest.clone_from(replica);
        }
        self.gpus.retain(|_, (_, series)| series.trim(at));
        self.replicas.retain(|_, (_, series)| series.trim(at));
        while self.replicas.len() > MAX_REPLICAS {
            let last_heard = |series: &Series| series.0.back().map(|step| step.start as i64);
            let stalest = self.replicas.iter().min_by_key(|(_, (_, series))| last_heard(series));
            let Some(key) = stalest.map(|(key, _)| key.clone()) else { break };
            self.replicas.remove(&key);
        }
    }

    pub fn json(&self) -> Value {
        let mut gpus: Vec<_> = self.gpus.iter().collect();
        gpus.sort_by_key(|(_, (index, _))| *index);
        let gpus = gpus.into_iter().map(|(uuid, (index, series))| {
            let names = ["utilization", "memoryUsedBytes", "powerWatts"];
            series.beside(json!({"uuid": uuid, "index": index}), names)
        });
        let replicas = self.replicas.values().map(|(replica, series)| {
            let fields = json!({
                "job": replica.job, "unit": replica.unit, "pod": replica.pod,
                "replica": replica.role, "gpus": replica.gpus,
                "namespace": replica.namespace, "place": replica.place,
                "cpuLimitCores": replica.load.cpu_limit_cores,
                "memoryLimitBytes": replica.load.memory_limit_bytes,
            });
            series.beside(fields, ["cpuCores", "cpuUtilization", "memoryBytes"])
        });
        let (gpus, replicas): (Value, Value) = (gpus.collect(), replicas.collect());
        json!({"stepSeconds": STEP, "gpus": gpus, "replicas": replicas})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drawing(watts: Option<f64>) -> [Device; 1] {
        let mut device = Device::default();
        device.readings.power_watts = watts;
        [device]
    }

    #[test]
    fn a_step_is_the_mean_of_what_is_known_and_an_hour_is_kept() {
        let mut history = History::default();
        for (at, watts) in [(0.0, Some(100.0)), (4.0, None), (8.0, Some(200.0)), (12.0, None)] {
            history.add(at, &drawing(watts), &[]);
        }
        assert_eq!(history.json()["gpus"][0]["powerWatts"], json!([150.0, null]));
        (4..2000).for_each(|tick| history.add(f64::from(tick) * 5.0, &drawing(Some(1.0)), &[]));
        assert_eq!(history.json()["gpus"][0]["powerWatts"], json!(vec![1.0; 360]));
    }

    #[test]
    fn the_replicas_that_ended_first_make_room() {
        let mut history = History::default();
        for number in 0..300 {
            let replica = Replica { job: format!("{:03}", 999 - number), ..Replica::default() };
            history.add(f64::from(number) * STEP, &[], &[replica]);
        }
        assert_eq!(history.replicas.len(), MAX_REPLICAS);
        assert_eq!(history.json()["replicas"][0]["job"], "700");
        history.add(3000.0 + SPAN, &[], &[]);
        assert!(history.replicas.is_empty());
    }
}
