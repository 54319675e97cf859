/// Durations are in seconds.
pub struct Plan {
    pub namespace: &'static str,
    pub name: &'static str,
    pub dialect: Dialect,
    pub gpus: u32,
    /// Its pods on this node, each with the indexes of its GPUs. The first one prints.
    pub pods: &'static [&'static [u32]],
    /// How long before the demo it started.
    pub age: f64,
    pub startup: f64,
    pub step_time: f64,
    pub total_steps: u64,
    /// Every so many steps, for so long.
    pub saves: (u64, f64),
    pub evaluations: (u64, f64),
    /// Where the loss starts, and what it falls towards.
    pub loss: (f64, f64),
    /// By the time since its start. They come round again after `cycle`.
    pub mishaps: &'static [(f64, Mishap)],
    pub cycle: f64,
}

#[derive(Clone, Copy)]
pub enum Mishap {
    /// It goes on by itself afterwards.
    Stall(f64),
    /// After a silence it dies with these words, and waits for new pods.
    Death { silence: f64, words: &'static str, wait: f64 },
}

#[derive(Clone, Copy)]
pub enum Dialect {
    Megatron,
    Torchtitan,
    /// One JSON line for each event.
    Exact,
    /// The same, with a trial in each step.
    Search,
}
