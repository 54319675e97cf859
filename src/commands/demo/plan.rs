//! The description of a simulated job: its size, its speed, and what goes wrong with it.

/// One simulated job. All durations are in seconds.
pub struct Plan {
    pub namespace: &'static str,
    pub name: &'static str,
    pub log_format: Framework,
    /// The GPUs of the whole job, most of which are on other nodes.
    pub gpus: u32,
    /// For each of the job's pods on this node, the indexes of its GPUs. The first pod logs steps.
    pub pods: &'static [&'static [u32]],
    /// How long before the demo the job started.
    pub age: f64,
    pub startup: f64,
    /// The time of a step at the job's best pace.
    pub step_time: f64,
    /// The part of a step that waits for data. Only `Framework::GoodputEvents` logs it.
    pub data_wait: f64,
    pub total_steps: u64,
    pub checkpoints: Periodic,
    pub evaluations: Periodic,
    pub loss: LossCurve,
    /// Each incident with its time since the job's start, in order.
    pub incidents: &'static [(f64, PlannedIncident)],
    /// The incidents repeat with this period.
    pub incident_period: f64,
}

/// A pause that recurs during training.
#[derive(Clone, Copy)]
pub struct Periodic {
    pub every_steps: u64,
    pub duration: f64,
}

/// The loss falls from `initial` towards `floor`.
#[derive(Clone, Copy)]
pub struct LossCurve {
    pub initial: f64,
    pub floor: f64,
}

#[derive(Clone, Copy)]
pub enum PlannedIncident {
    /// The job makes no progress for this long, and then continues.
    Stall(f64),
    /// From now on, a step takes this many times as long as at the best pace.
    Pace(f64),
    /// The job hangs for `silence`, dies with `message`, and gets new pods after `downtime`.
    Crash { silence: f64, message: &'static str, downtime: f64 },
}

#[derive(Clone, Copy)]
pub enum Framework {
    Megatron,
    Torchtitan,
    /// One `goodput_event` JSON line for each event.
    GoodputEvents,
    /// `goodput_event` lines of a hyperparameter sweep, in which each step is a trial.
    Sweep,
}
