//! The log that `goodput demo --slow` reports on: one whole run of a simulated job.

use std::fmt::Write;

use super::jobs::DATA_BOUND;
use super::timeline::Timeline;
use crate::util::time::{self, Time};

/// 2026-03-01 10:00 UTC. A fixed start makes the report the same every time.
const STARTED_AT: Time = 1_772_359_200.0;

/// Returns the path and contents of the job's pod log.
pub fn pod_log() -> (String, String) {
    let mut timeline = Timeline::new(&DATA_BOUND, STARTED_AT + DATA_BOUND.age);
    let mut log = String::new();
    while let Some(entry) = timeline.next(Time::INFINITY) {
        let timestamp = time::to_timestamp(entry.at);
        entry.text.lines().for_each(|line| _ = writeln!(log, "{timestamp} stdout F {line}"));
    }
    let pod = format!("{}_{}-worker-0", DATA_BOUND.namespace, DATA_BOUND.name);
    (format!("pods/{pod}_00000000-0000-4000-8000-000000000001/main/0.log"), log)
}
