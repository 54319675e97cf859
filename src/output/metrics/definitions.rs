//! Every metric, declared once. `docs/metrics.md` is their manual.

use crate::output::attributes::Labels;
use crate::util::time::Time;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Metric {
    pub name: &'static str,
    pub kind: Kind,
    pub unit: &'static str,
    pub help: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Gauge,
    /// A whole total, which late evidence may lower.
    Sum,
    Counter,
}

#[derive(Clone, Debug)]
pub struct Point {
    pub metric: &'static Metric,
    pub labels: Labels,
    pub value: f64,
    /// Since when a sum has been adding up, if that is known.
    pub start: Option<Time>,
}

macro_rules! declare {
    ($all:ident: $($constant:ident = $kind:ident($name:literal, $unit:literal, $help:literal);)*) => {
        $(pub const $constant: &Metric = &Metric { name: $name, kind: Kind::$kind, unit: $unit, help: $help };)*
        #[cfg(test)]
        const $all: &[&Metric] = &[$($constant),*];
    };
}
pub(crate) use declare;

declare! { OF_JOBS:
    RATIO = Gauge("goodput.job.ratio", "1", "Productive time over all time.");
    RUNTIME_RATIO = Gauge("goodput.job.runtime_ratio", "1", "Goodput that excuses rescheduling, stalls and evaluation.");
    TIME = Sum("goodput.job.time", "s", "The job's time, by category.");
    GPU_TIME = Sum("goodput.job.gpu_time", "s", "The job's GPU-seconds, by category.");
    GPUS = Gauge("goodput.job.gpus", "{gpu}", "The GPUs of its latest attempt.");
    COST = Sum("goodput.job.cost", "{money}", "What its GPU time cost, by category.");
    ENERGY = Sum("goodput.job.energy", "J", "The energy that its GPUs have used.");
    START = Gauge("goodput.job.start_time", "s", "The Unix time of its first line.");
    STEP = Gauge("goodput.job.step", "{step}", "The last step reported.");
    STATUS = Gauge("goodput.job.status", "", "1 for the job's status, 0 for the others.");
    CATCHING_UP = Gauge("goodput.job.catching_up", "", "1 while the agent is behind with the job's logs, so that its other series are of an earlier moment. Absent otherwise.");
    ALERT = Gauge("goodput.job.alert", "", "1 while the alert fires.");
    PROGRESS_AGE = Gauge("goodput.job.progress_age", "s", "Time since the last step.");
    STEP_DURATION = Gauge("goodput.job.step.duration", "s", "The usual time of a step.");
    CHECKPOINT_DURATION = Gauge("goodput.job.checkpoint.duration", "s", "How long the last save blocked training.");
    CHECKPOINTS = Sum("goodput.job.checkpoints", "{checkpoint}", "Completed saves.");
    INTERRUPTIONS = Sum("goodput.job.interruptions", "{interruption}", "Interruptions, by reason and by the node to blame.");
    VALUE = Gauge("goodput.job.metric", "", "The latest loss and other captured values.");
    GROUP_RATIO = Gauge("goodput.group.ratio", "1", "A sweep's productive time over all of its time.");
    GROUP_TIME = Sum("goodput.group.time", "s", "The time of a sweep's trials, by category.");
    GROUP_GPU_TIME = Sum("goodput.group.gpu_time", "s", "The GPU-seconds of a sweep's trials, by category.");
    GROUP_JOBS = Sum("goodput.group.jobs", "{job}", "A sweep's trials, by whether they are live, have succeeded or have failed.");
    GROUP_INTERRUPTIONS = Sum("goodput.group.interruptions", "{interruption}", "The interruptions of a sweep's trials.");
    GROUP_START = Gauge("goodput.group.start_time", "s", "The Unix time of a sweep's first line.");
    GROUP_SUMS_ONLY = Gauge("goodput.group.sums_only", "", "1 if a sweep's trials have no series of their own.");
    PHASE_COUNT = Sum("goodput.phase.count", "{phase}", "How often the phase has happened.");
    PHASE_OUTCOMES = Sum("goodput.phase.outcomes", "{phase}", "How often the phase has ended in each way.");
    PHASE_TIME = Sum("goodput.phase.time", "s", "Time in the phase, in all.");
    PHASE_DURATION = Gauge("goodput.phase.duration", "s", "How long the phase took last.");
}

declare! { OF_AGENT:
    LINES = Counter("goodput.agent.lines", "{line}", "Log lines read.");
    BYTES = Counter("goodput.agent.bytes", "By", "Log bytes read.");
    FILES = Gauge("goodput.agent.files", "{file}", "Log files held open.");
    LAG = Gauge("goodput.agent.lag", "By", "Bytes written and not yet read.");
    JOBS_CATCHING_UP = Gauge("goodput.agent.jobs_catching_up", "{job}", "Jobs whose logs the agent has not fully accounted for yet.");
    DROPS = Counter("goodput.agent.drops", "{drop}", "Input or history that was not kept in full, by reason.");
    LOST_BYTES = Counter("goodput.agent.lost_bytes", "By", "Log bytes known to have been removed before they were read.");
    REFUSED = Gauge("goodput.agent.refused", "{item}", "Files, links, jobs and series that are past a limit.");
    TURNED_AWAY = Counter("goodput.agent.turned_away", "{request}", "Requests that the port refused, and connections that it closed for room, by reason.");
    STATE_STORED = Gauge("goodput.agent.state.stored", "", "1 while the state is on disk, and 0 while it is only in memory.");
    STATE_RESETS = Counter("goodput.agent.state.resets", "{reset}", "State files that were found damaged or missing, and begun again.");
    EXCHANGE_FAILURES = Counter("goodput.agent.exchange_failures", "{failure}", "Reads and writes of the exchange that failed.");
    BROKEN_PROFILES = Gauge("goodput.agent.broken_profiles", "{file}", "Edits to profiles that are refused as they stand.");
    EXPORT_FAILURES = Counter("goodput.agent.export_failures", "{failure}", "OTLP exports that failed, by signal.");
    EXPORT_REJECTED = Counter("goodput.agent.export_rejected", "{item}", "Points and spans that the collector refused for good, by signal.");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_metric() {
        let manual = include_str!("../../../docs/reference/metrics.md");
        for metric in OF_JOBS.iter().chain(OF_AGENT) {
            assert!(manual.contains(&format!("`{}`", metric.name)), "{}", metric.name);
        }
    }
}
