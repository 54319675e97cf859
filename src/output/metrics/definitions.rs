//! Declares the metrics of jobs and of the agent, and the `Point` that carries one value.
//!
//! `docs/reference/metrics.md` documents each metric. The GPUs' metrics are declared in `hardware`
//! and `holdings`.

use crate::output::attributes::Labels;
use crate::util::time::Time;

/// A metric as OTLP names it. `prometheus` derives the Prometheus name from `name`, `kind` and
/// `unit`.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Metric {
    pub name: &'static str,
    pub kind: MetricKind,
    /// The unit in UCUM, as OpenTelemetry requires. A word in braces only says what is counted.
    pub unit: &'static str,
    pub help: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MetricKind {
    Gauge,
    /// A running total that can also fall, when a later log line corrects the accounting.
    Sum,
    /// A running total that never falls.
    Counter,
}

/// The current value of one series.
#[derive(Clone, Debug)]
pub struct Point {
    pub metric: &'static Metric,
    pub labels: Labels,
    pub value: f64,
    /// When a sum started counting, if that is known.
    pub start: Option<Time>,
}

impl Point {
    /// Returns `namespace/id` for the job that the labels name. A missing label counts as empty.
    pub fn job_key(&self) -> String {
        let label = |wanted: &str| {
            let found = self.labels.iter().find(|(name, _)| name == wanted);
            found.map_or("", |(_, value)| value)
        };
        format!("{}/{}", label("k8s.namespace.name"), label("goodput.job.id"))
    }
}

/// Declares a constant for each `CONSTANT = Gauge(name, unit, help);`, and a list of them all for
/// tests.
macro_rules! declare {
    ($all:ident: $($constant:ident = $kind:ident($name:literal, $unit:literal, $help:literal);)*) => {
        $(pub const $constant: &Metric = &Metric { name: $name, kind: MetricKind::$kind, unit: $unit, help: $help };)*
        #[cfg(test)]
        const $all: &[&Metric] = &[$($constant),*];
    };
}
pub(crate) use declare;

declare! { JOB_METRICS:
    RATIO = Gauge("goodput.job.ratio", "1", "Goodput: the share of the job's time that was productive.");
    ESTIMATED = Gauge("goodput.job.estimated", "", "1 if the job's goodput is an estimate, and 0 if it is measured.");
    ESTIMATE_REASON = Gauge("goodput.job.estimate_reason", "", "1 for the code of the caveat that is the main reason why goodput is an estimate. Absent otherwise.");
    RUNTIME_RATIO = Gauge("goodput.job.runtime_ratio", "1", "Goodput that does not count rescheduling, stalls and evaluation as lost time.");
    TIME = Sum("goodput.job.time", "s", "The job's time, by category.");
    GPU_TIME = Sum("goodput.job.gpu_time", "s", "The job's GPU-seconds, by category.");
    GPUS = Gauge("goodput.job.gpus", "{gpu}", "The number of GPUs in the job's latest attempt.");
    COST = Sum("goodput.job.cost", "{money}", "The cost of the job's GPU time, by category.");
    ENERGY = Sum("goodput.job.energy", "J", "The energy that the job's GPUs have used.");
    START = Gauge("goodput.job.start_time", "s", "The Unix time at which the job first held a GPU, or else of its first log line.");
    STEP = Gauge("goodput.job.step", "{step}", "The last step that the job logged.");
    STATUS = Gauge("goodput.job.status", "", "1 for the job's status, 0 for the others.");
    CATCHING_UP = Gauge("goodput.job.catching_up", "", "1 while the agent is still reading the job's logs, so the job's other series are out of date. Absent otherwise.");
    ALERT = Gauge("goodput.job.alert", "", "1 while the alert fires.");
    PROGRESS_AGE = Gauge("goodput.job.progress_age", "s", "Time since the last step.");
    STEP_DURATION = Gauge("goodput.job.step.duration", "s", "The typical duration of a step.");
    CHECKPOINT_DURATION = Gauge("goodput.job.checkpoint.duration", "s", "How long the last checkpoint blocked training.");
    CHECKPOINTS = Sum("goodput.job.checkpoints", "{checkpoint}", "Completed checkpoints.");
    INTERRUPTIONS = Sum("goodput.job.interruptions", "{interruption}", "Interruptions, by reason and by the node to blame.");
    MFU = Gauge("goodput.job.mfu", "1", "Model FLOPs utilisation: the share of the GPUs' peak that the job's steps have used, by where the figure comes from.");
    OVERALL_RATIO = Gauge("goodput.job.overall_ratio", "1", "Goodput times MFU: the share of the GPUs' peak that became progress.");
    TOKEN_RATE = Gauge("goodput.job.token_rate", "{token}/s", "The whole job's mean tokens per second of productive time.");
    SAMPLE_RATE = Gauge("goodput.job.sample_rate", "{sample}/s", "The whole job's mean samples per second of productive time.");
    TOKENS = Sum("goodput.job.tokens", "{token}", "The tokens of the steps that the job has kept.");
    TOKEN_COST = Gauge("goodput.job.cost_per_million_tokens", "{money}", "The cost of all the job's GPU time, for each million tokens that it has kept.");
    DATA_WAIT_TIME = Sum("goodput.job.data_wait.time", "s", "The part of the job's productive time that was spent waiting for input.");
    DATA_WAIT_GPU_TIME = Sum("goodput.job.data_wait.gpu_time", "s", "The job's data wait, in GPU-seconds.");
    SLOWDOWN_TIME = Sum("goodput.job.slowdown.time", "s", "The part of the job's productive time by which steps exceeded its best pace, apart from data wait.");
    SLOWDOWN_GPU_TIME = Sum("goodput.job.slowdown.gpu_time", "s", "The job's slowdown, in GPU-seconds.");
    BEST_STEP_DURATION = Gauge("goodput.job.step.best_duration", "s", "The duration of a step at the job's best sustained pace.");
    STRAGGLERS = Gauge("goodput.job.stragglers", "{straggler}", "The ranks or GPUs that are slower than the job's others, by node and by what shows it. Absent if none is known.");
    VALUE = Gauge("goodput.job.metric", "", "The latest loss and other captured values.");
    UNSTARTED_GPUS = Gauge("goodput.workload.unstarted_gpus", "{gpu}", "The GPUs of a Kubernetes workload that is queued, cannot start, or hangs before it trains.");
    GROUP_RATIO = Gauge("goodput.group.ratio", "1", "Goodput of a sweep: the share of its trials' time that was productive.");
    GROUP_TIME = Sum("goodput.group.time", "s", "The time of a sweep's trials, by category.");
    GROUP_GPU_TIME = Sum("goodput.group.gpu_time", "s", "The GPU-seconds of a sweep's trials, by category.");
    GROUP_JOBS = Sum("goodput.group.jobs", "{job}", "A sweep's trials, by whether they are live, have succeeded or have failed.");
    GROUP_INTERRUPTIONS = Sum("goodput.group.interruptions", "{interruption}", "The interruptions of a sweep's trials.");
    GROUP_START = Gauge("goodput.group.start_time", "s", "The Unix time of a sweep's first log line.");
    GROUP_SUMS_ONLY = Gauge("goodput.group.sums_only", "", "1 if a sweep's trials are exported only as sums, with no series for each trial.");
    PHASE_COUNT = Sum("goodput.phase.count", "{phase}", "How often the phase has happened.");
    PHASE_OUTCOMES = Sum("goodput.phase.outcomes", "{phase}", "How often the phase has ended, by outcome.");
    PHASE_TIME = Sum("goodput.phase.time", "s", "The total time spent in the phase.");
    PHASE_DURATION = Gauge("goodput.phase.duration", "s", "The duration of the phase's latest occurrence.");
}

declare! { AGENT_METRICS:
    LINES = Counter("goodput.agent.lines", "{line}", "Log lines read.");
    BYTES = Counter("goodput.agent.bytes", "By", "Log bytes read.");
    FILES = Gauge("goodput.agent.files", "{file}", "Log files held open.");
    LAG = Gauge("goodput.agent.lag", "By", "Log bytes that have been written but not read yet.");
    JOBS_CATCHING_UP = Gauge("goodput.agent.jobs_catching_up", "{job}", "Jobs whose logs the agent has not fully accounted for yet.");
    DROPS = Counter("goodput.agent.drops", "{drop}", "Times that log input or job history was skipped or discarded, by reason.");
    LOST_BYTES = Counter("goodput.agent.lost_bytes", "By", "Log bytes known to have been removed before they were read.");
    REFUSED = Gauge("goodput.agent.refused", "{item}", "Files, links, jobs and series that are ignored because a limit is reached.");
    TURNED_AWAY = Counter("goodput.agent.turned_away", "{request}", "Requests that the agent refused, and connections that it closed to make room, by reason.");
    STATE_STORED = Gauge("goodput.agent.state.stored", "", "1 while the state is on disk, and 0 while it is only in memory.");
    STATE_RESETS = Counter("goodput.agent.state.resets", "{reset}", "State files that were found damaged or missing, and replaced by empty ones.");
    EXCHANGE_FAILURES = Counter("goodput.agent.exchange_failures", "{failure}", "Reads and writes of the exchange that failed.");
    BROKEN_PROFILES = Gauge("goodput.agent.broken_profiles", "{file}", "Profile files whose latest edit is invalid and was not loaded.");
    EXPORT_FAILURES = Counter("goodput.agent.export_failures", "{failure}", "OTLP exports that failed, by signal.");
    EXPORT_REJECTED = Counter("goodput.agent.export_rejected", "{item}", "Points and spans that the collector rejected and that are not sent again, by signal.");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_metric() {
        let manual = include_str!("../../../docs/reference/metrics.md");
        for metric in JOB_METRICS.iter().chain(AGENT_METRICS) {
            assert!(manual.contains(&format!("`{}`", metric.name)), "{}", metric.name);
        }
    }
}
