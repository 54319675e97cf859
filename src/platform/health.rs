//! The agent's own counters and faults, which feed its metrics and its health routes.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use crate::util::sync::lock;
use crate::util::time::{self, Time};

/// An input makes a pass every second, so this long without progress means that a read hangs.
const MAX_READ_SECS: f64 = 120.0;

/// The agent's health. One instance is shared by all threads.
///
/// Any thread may update the counters, and no counter depends on another. Each input thread calls
/// `report` when it starts and after every pass. `/healthz` and `/readyz` call `liveness` and
/// `readiness` on the main thread, so never hold one of these locks during I/O. The lock order is
/// `inputs`, `pods_fault`, `exchange_fault`, `profiles_read_at`, `state`.
#[derive(Default)]
pub struct Health {
    pub lines: AtomicU64,
    pub bytes: AtomicU64,
    /// Log bytes that are known to have been removed before they were read.
    pub lost_bytes: AtomicU64,
    pub drops: DropCounts,
    pub refused: OverLimitCounts,
    pub turned_away: TurnedAwayCounts,
    /// The profile files whose latest edit is invalid.
    pub broken_profiles: AtomicU64,
    /// When the latest read of `--profiles` began. `None` without that flag.
    pub profiles_read_at: Mutex<Option<Time>>,
    /// As of the last snapshot that was turned into metrics.
    pub jobs_catching_up: AtomicU64,
    /// How often a damaged or missing state file was replaced by an empty one.
    pub state_resets: AtomicU64,
    pub metric_exports: Arc<ExportCounts>,
    pub span_exports: Arc<ExportCounts>,
    /// `None` if there is no state directory. An error says why the state is only in memory.
    pub state: Mutex<Option<Result<(), String>>>,
    /// Why the exchange cannot be used.
    pub exchange_fault: Mutex<Option<String>>,
    /// Why the pods cannot be watched.
    pub pods_fault: Mutex<Option<String>>,
    pub exchange_failures: AtomicU64,
    /// Each input's latest report, by a name that suits a message, such as "the logs".
    inputs: Mutex<BTreeMap<&'static str, InputStatus>>,
    started: StartTime,
}

/// Counts of input and history that were skipped or discarded, by reason.
#[derive(Default)]
pub struct DropCounts {
    pub long_lines: AtomicU64,
    pub binary_files: AtomicU64,
    pub read_errors: AtomicU64,
    /// Compressed logs that were abandoned because they expand too far.
    pub decompression_bombs: AtomicU64,
    /// Times that part of a log was found missing.
    pub gaps: AtomicU64,
    /// Names of captured values that were refused.
    pub value_names: AtomicU64,
    pub parser_panics: AtomicU64,
    /// Times that a log at the memory limit lost events that could not be compacted.
    pub old_events: AtomicU64,
    /// Times that a job at the memory limit was compacted before its spans were sent.
    pub unsent_spans: AtomicU64,
    /// Jobs that were forgotten early, because their workload has too many.
    pub finished_jobs: AtomicU64,
}

/// How many items of each kind are being ignored now because of a limit.
#[derive(Default)]
pub struct OverLimitCounts {
    pub files: AtomicU64,
    pub links: AtomicU64,
    pub jobs: AtomicU64,
    pub series: AtomicU64,
}

/// Counts of the requests that the server refused, and of the connections that it evicted.
#[derive(Default)]
pub struct TurnedAwayCounts {
    pub denied: AtomicU64,
    pub too_large: AtomicU64,
    pub busy: AtomicU64,
    /// Connections that were evicted to make room.
    pub evicted: AtomicU64,
}

/// The state of one thread that reads logs, as of its last pass.
#[derive(Default)]
pub struct InputStatus {
    /// The log files that are open.
    pub files: u64,
    /// The bytes that have been written and not read yet.
    pub lag_bytes: u64,
    /// Whether the logs that existed at startup have been read.
    pub has_caught_up: bool,
    /// When the thread last made progress. `None` for an input that may block for ever by design,
    /// such as the journal.
    pub last_pass: Option<Time>,
    /// What cannot be read, and the remedy. While it is set, the agent is not ready.
    pub fault: Option<String>,
}

/// The OTLP counters of one signal.
#[derive(Default)]
pub struct ExportCounts {
    /// Exports in which a request failed.
    pub failures: AtomicU64,
    /// Points or spans that the collector rejected, and that are not sent again.
    pub rejected: AtomicU64,
}

/// When the agent started, and so when every counter was 0.
struct StartTime(Time);

impl Default for StartTime {
    fn default() -> Self {
        Self(time::now())
    }
}

impl Health {
    /// Replaces an input's status. An input that has caught up once stays caught up.
    pub fn report(&self, name: &'static str, mut input: InputStatus) {
        let mut inputs = lock(&self.inputs);
        input.has_caught_up |= inputs.get(name).is_some_and(|before| before.has_caught_up);
        inputs.insert(name, input);
    }

    /// Records that an input has finished a read, so that a long pass is not taken for a hang.
    pub fn note_progress(&self, name: &'static str) {
        if let Some(at) =
            lock(&self.inputs).get_mut(name).and_then(|input| input.last_pass.as_mut())
        {
            *at = time::now();
        }
    }

    pub fn sum_over_inputs(&self, count: fn(&InputStatus) -> u64) -> u64 {
        lock(&self.inputs).values().map(count).sum()
    }

    pub fn started(&self) -> Time {
        self.started.0
    }

    /// Fails with the reason if a read hangs. This is the state of `/healthz`.
    pub fn liveness(&self) -> Result<(), String> {
        let is_stuck = |input: &InputStatus| {
            input.last_pass.is_some_and(|at| time::now() - at > MAX_READ_SECS)
        };
        match lock(&self.inputs).iter().find(|(_, input)| is_stuck(input)) {
            Some((name, _)) => Err(format!(
                "a read of {name} has hung for over {MAX_READ_SECS} s; check the file system that holds them"
            )),
            None => Ok(()),
        }
    }

    /// Fails with the reason if the agent hangs, cannot read an input, or is still catching up.
    /// Otherwise returns the problem that degrades it, if any. This is the state of `/readyz`.
    pub fn readiness(&self) -> Result<Option<String>, String> {
        self.liveness()?;
        let inputs = lock(&self.inputs);
        if let Some(fault) = inputs.values().find_map(|input| input.fault.clone()) {
            return Err(fault);
        } else if inputs.values().any(|input| !input.has_caught_up) {
            return Err("still reading the logs that were there at the start".to_owned());
        }
        let cluster_fault =
            lock(&self.pods_fault).clone().or_else(|| lock(&self.exchange_fault).clone());
        let fault = cluster_fault.or_else(|| self.profiles_fault());
        Ok(lock(&self.state).clone().and_then(Result::err).or(fault))
    }

    /// A hung `--profiles` directory only degrades the agent: the loaded profiles still work, and
    /// a restarted agent would hang on the same directory.
    fn profiles_fault(&self) -> Option<String> {
        let read_at = (*lock(&self.profiles_read_at))?;
        (time::now() - read_at > MAX_READ_SECS).then(|| {
            format!(
                "a read of --profiles has hung for over {MAX_READ_SECS} s, so edits are not applied; check the file system that holds it"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hung_profile_directory_degrades_the_agent_but_fails_no_probe() {
        let health = Health::default();
        *lock(&health.profiles_read_at) = Some(time::now());
        assert_eq!(health.readiness(), Ok(None));

        *lock(&health.profiles_read_at) = Some(time::now() - 2.0 * MAX_READ_SECS);
        assert!(health.readiness().unwrap().unwrap().contains("--profiles has hung"));
        assert_eq!(health.liveness(), Ok(()));
    }
}
