//! How the agent itself is doing.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use crate::util::sync::lock;
use crate::util::time::{self, Time};

/// Reading passes come each second, so this long without one means that a read hangs.
const STUCK: f64 = 120.0;

#[derive(Default)]
pub struct Health {
    pub lines: AtomicU64,
    pub bytes: AtomicU64,
    pub lost_bytes: AtomicU64,
    pub drops: Drops,
    pub refused: Refused,
    pub turned_away: TurnedAway,
    pub broken_profiles: AtomicU64,
    /// As of the last snapshot that was turned into metrics.
    pub jobs_catching_up: AtomicU64,
    pub state_resets: AtomicU64,
    pub metric_exports: Arc<ExportCounts>,
    pub span_exports: Arc<ExportCounts>,
    /// `None` with no state folder. An error says why the state is only in memory.
    pub state: Mutex<Option<Result<(), String>>>,
    /// Why the exchange cannot be used, and why the pods cannot be watched.
    pub exchange_fault: Mutex<Option<String>>,
    pub pods_fault: Mutex<Option<String>>,
    pub exchange_failures: AtomicU64,
    inputs: Mutex<BTreeMap<&'static str, Input>>,
    started: Started,
}

/// Input that was not read in full.
#[derive(Default)]
pub struct Drops {
    pub long_lines: AtomicU64,
    pub binary_files: AtomicU64,
    pub read_errors: AtomicU64,
    pub bombs: AtomicU64,
    pub gaps: AtomicU64,
    pub value_names: AtomicU64,
    pub parser_panics: AtomicU64,
    /// Times that a log at the memory limit lost events that could not be compacted.
    pub old_events: AtomicU64,
    /// Times that a job at the memory limit was compacted before its spans were sent.
    pub unsent_spans: AtomicU64,
    /// Jobs that were forgotten early, because their workload has too many.
    pub finished_jobs: AtomicU64,
}

/// How many are past each limit now.
#[derive(Default)]
pub struct Refused {
    pub files: AtomicU64,
    pub links: AtomicU64,
    pub jobs: AtomicU64,
    pub series: AtomicU64,
}

/// Requests that the port did not answer, and connections that it closed to make room.
#[derive(Default)]
pub struct TurnedAway {
    pub denied: AtomicU64,
    pub too_large: AtomicU64,
    pub busy: AtomicU64,
    pub displaced: AtomicU64,
}

/// One of the threads that read, as of its last pass.
#[derive(Default)]
pub struct Input {
    pub files: u64,
    pub lag: u64,
    /// The logs that were there at the start have been read.
    pub has_caught_up: bool,
    /// When its thread last showed that it does not hang. `None` for one that may rightly wait
    /// for ever.
    pub last_pass: Option<Time>,
    /// What cannot be read, with the remedy.
    pub fault: Option<String>,
}

#[derive(Default)]
pub struct ExportCounts {
    pub failures: AtomicU64,
    pub rejected: AtomicU64,
}

/// When the counters were all 0.
struct Started(Time);

impl Default for Started {
    fn default() -> Self {
        Self(time::now())
    }
}

impl Health {
    pub fn report(&self, name: &'static str, mut input: Input) {
        let mut inputs = lock(&self.inputs);
        input.has_caught_up |= inputs.get(name).is_some_and(|before| before.has_caught_up);
        inputs.insert(name, input);
    }

    /// The input's thread has finished a read, in a pass that may be long.
    pub fn note_progress(&self, name: &'static str) {
        if let Some(at) = lock(&self.inputs).get_mut(name).and_then(|own| own.last_pass.as_mut()) {
            *at = time::now();
        }
    }

    pub fn sum_over_inputs(&self, count: fn(&Input) -> u64) -> u64 {
        lock(&self.inputs).values().map(count).sum()
    }

    pub fn started(&self) -> Time {
        self.started.0
    }

    pub fn alive(&self) -> Result<(), String> {
        let is_stuck = |input: &Input| input.last_pass.is_some_and(|at| time::now() - at > STUCK);
        match lock(&self.inputs).iter().find(|(_, input)| is_stuck(input)) {
            Some((name, _)) => Err(format!(
                "a read of {name} has hung for over {STUCK} s; check the file system that holds them"
            )),
            None => Ok(()),
        }
    }

    /// An agent that works with a flaw says what it is.
    pub fn ready(&self) -> Result<Option<String>, String> {
        self.alive()?;
        let inputs = lock(&self.inputs);
        if let Some(fault) = inputs.values().find_map(|input| input.fault.clone()) {
            return Err(fault);
        } else if inputs.values().any(|input| !input.has_caught_up) {
            return Err("still reading the logs that were there at the start".to_owned());
        }
        let of_cluster =
            lock(&self.pods_fault).clone().or_else(|| lock(&self.exchange_fault).clone());
        Ok(lock(&self.state).clone().and_then(Result::err).or(of_cluster))
    }
}
