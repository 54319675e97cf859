//! The last hour of each GPU's and each replica's readings, for `/api/v1/history`.

use std::collections::{BTreeMap, VecDeque};

use serde_json::{Value, json};

use super::replica::Replica;
use crate::model::gpu::device::Device;
use crate::model::snapshot::Timestamp;
use crate::util::time::Time;

/// Samples are averaged over buckets of this length.
const BUCKET_SECS: f64 = 10.0;
const RETENTION_SECS: f64 = 3600.0;
/// Bounds the memory on a node with many short jobs. The replicas that ended first are dropped.
const MAX_REPLICAS: usize = 256;

/// The recent readings of the node's GPUs and replicas. `add` is called once per sampling interval,
/// and also drops what is too old.
#[derive(Default)]
pub struct History {
    /// By `Device::id`: the GPU's latest index, and its readings.
    gpus: BTreeMap<String, (u32, BucketSeries)>,
    /// By job id and unit: the replica's latest description, and its load.
    replicas: BTreeMap<(String, String), (Replica, BucketSeries)>,
}

/// Three quantities over time, oldest bucket first. `History::json` names the quantities.
#[derive(Default)]
struct BucketSeries(VecDeque<Bucket>);

struct Bucket {
    start: Time,
    sums: [f64; 3],
    counts: [u16; 3],
}

impl BucketSeries {
    fn add(&mut self, at: Time, values: [Option<f64>; 3]) {
        let start = (at / BUCKET_SECS).floor() * BUCKET_SECS;
        // The clock may have been set back.
        while self.0.pop_back_if(|last| last.start > start).is_some() {}
        if self.0.back().is_none_or(|last| last.start < start) {
            self.0.push_back(Bucket { start, sums: [0.0; 3], counts: [0; 3] });
        }
        let Some(bucket) = self.0.back_mut() else { return };
        for (column, value) in values.into_iter().enumerate() {
            bucket.sums[column] += value.unwrap_or(0.0);
            bucket.counts[column] = bucket.counts[column].saturating_add(value.is_some().into());
        }
    }

    /// Drops the buckets that are too old, and returns whether any are left.
    fn trim(&mut self, now: Time) -> bool {
        while self.0.pop_front_if(|first| first.start <= now - RETENTION_SECS).is_some() {}
        !self.0.is_empty()
    }

    /// Adds the series to the JSON object `fields` as one array per quantity, which is what a
    /// sparkline takes.
    fn add_columns(&self, mut fields: Value, names: [&str; 3]) -> Value {
        fields["times"] = self.0.iter().map(|bucket| json!(Timestamp(bucket.start))).collect();
        for (column, name) in names.into_iter().enumerate() {
            let mean = |bucket: &Bucket| {
                let mean = bucket.sums[column] / f64::from(bucket.counts[column]);
                (bucket.counts[column] > 0).then(|| (mean * 1e4).round() / 1e4)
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
            let readings = &device.readings;
            let memory = readings.memory_used_bytes.map(|bytes| bytes as f64);
            series.add(at, [readings.utilization, memory, readings.power_watts]);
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
            let last_sampled =
                |series: &BucketSeries| series.0.back().map(|bucket| bucket.start as i64);
            let stalest = self.replicas.iter().min_by_key(|(_, (_, series))| last_sampled(series));
            let Some(key) = stalest.map(|(key, _)| key.clone()) else { break };
            self.replicas.remove(&key);
        }
    }

    pub fn json(&self) -> Value {
        let mut gpus: Vec<_> = self.gpus.iter().collect();
        gpus.sort_by_key(|(_, (index, _))| *index);
        let gpus = gpus.into_iter().map(|(uuid, (index, series))| {
            let names = ["utilization", "memoryUsedBytes", "powerWatts"];
            series.add_columns(json!({"uuid": uuid, "index": index}), names)
        });
        let replicas = self.replicas.values().map(|(replica, series)| {
            let fields = json!({
                "job": replica.job, "unit": replica.unit, "pod": replica.pod,
                "replica": replica.role, "gpus": replica.gpus,
                "namespace": replica.namespace, "place": replica.place,
                "cpuLimitCores": replica.load.cpu_limit_cores,
                "memoryLimitBytes": replica.load.memory_limit_bytes,
            });
            series.add_columns(fields, ["cpuCores", "cpuUtilization", "memoryBytes"])
        });
        let gpus: Value = gpus.collect();
        let replicas: Value = replicas.collect();
        json!({"stepSeconds": BUCKET_SECS, "gpus": gpus, "replicas": replicas})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gpu_drawing(watts: Option<f64>) -> [Device; 1] {
        let mut device = Device::default();
        device.readings.power_watts = watts;
        [device]
    }

    #[test]
    fn a_bucket_is_the_mean_of_what_is_known_and_an_hour_is_kept() {
        let mut history = History::default();
        for (at, watts) in [(0.0, Some(100.0)), (4.0, None), (8.0, Some(200.0)), (12.0, None)] {
            history.add(at, &gpu_drawing(watts), &[]);
        }
        assert_eq!(history.json()["gpus"][0]["powerWatts"], json!([150.0, null]));
        (4..2000).for_each(|tick| history.add(f64::from(tick) * 5.0, &gpu_drawing(Some(1.0)), &[]));
        assert_eq!(history.json()["gpus"][0]["powerWatts"], json!(vec![1.0; 360]));
    }

    #[test]
    fn the_replicas_that_ended_first_make_room() {
        let mut history = History::default();
        for number in 0..300 {
            let replica = Replica { job: format!("{:03}", 999 - number), ..Replica::default() };
            history.add(f64::from(number) * BUCKET_SECS, &[], &[replica]);
        }
        assert_eq!(history.replicas.len(), MAX_REPLICAS);
        assert_eq!(history.json()["replicas"][0]["job"], "700");
        history.add(3000.0 + RETENTION_SECS, &[], &[]);
        assert!(history.replicas.is_empty());
    }
}
