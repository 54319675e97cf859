//! Helpers for tests throughout the crate: [`Script`] writes the pod logs of an imaginary
//! Megatron-LM job, and the functions below it compute jobs from log text.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use crate::ledger::{self, DEFAULT_TIMEOUT_SECS, LedgerInput, Source, View};
use crate::model::job_key::JobKey;
use crate::model::origin;
use crate::model::snapshot::{AccountedJob, Category, Job};
use crate::parse::frame::Scratch;
use crate::parse::profile::Library;
use crate::parse::reader::Reader;
use crate::platform::logfile::discover;
use crate::platform::profile_dir;
use crate::util::time::{self, Time};

/// The time at which every script starts: 2026-03-01T10:00:00Z.
pub const T0: Time = 1_772_359_200.0;
/// The last line of a rank that has run out of GPU memory.
pub const OOM: &str =
    "[rank3]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB";
/// The last line of a rank that has timed out waiting for another.
pub const WATCHDOG: &str = "[rank1]:[E ProcessGroupNCCL.cpp:694] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=8)";

/// The built-in profiles, compiled once for all tests.
pub static BUILT_IN: LazyLock<Arc<Library>> =
    LazyLock::new(|| Arc::new(profile_dir::load(None, None).unwrap()));

/// The rank that prints a line. With `two_pods`, each has a separate pod.
#[derive(Clone, Copy)]
pub enum Rank {
    /// Rank 0, which prints checkpoints and the start and end of training.
    First,
    /// The last rank, which prints step lines and evaluations.
    Last,
}

/// Writes a job's logs on a virtual clock. Each method acts at `clock` and advances it by the time
/// that the action takes, so a chain of calls reads as the job's history:
///
/// ```text
/// script.start(60.0, 0).train_to(50).save(20.0).train_to(80).print(Rank::Last, OOM);
/// let job = script.new_pods(120.0).start(90.0, 50).train_to(100).finish_training().job();
/// ```
///
/// The public fields may be changed between any two calls.
#[derive(Clone)]
pub struct Script {
    /// The text of each log, by its path below the directory of pod logs.
    pub logs: BTreeMap<String, String>,
    /// Seconds since `T0`.
    pub clock: f64,
    /// The last step that was completed or restored.
    pub step: u64,
    /// Seconds per step.
    pub step_time: f64,
    /// Steps per step line.
    pub log_interval: u64,
    pub total_steps: u64,
    pub two_pods: bool,
    /// The seconds east of UTC of both the framework's and the container runtime's timestamps.
    pub zone: i32,
    /// By how many seconds the clock of the last rank's node is ahead.
    pub skew: f64,
    /// How often the pods have been replaced.
    pod_generation: usize,
    /// How often the current pods' containers have restarted.
    restarts: usize,
}

impl Script {
    pub fn new() -> Self {
        Self {
            logs: BTreeMap::new(),
            clock: 0.0,
            step: 0,
            step_time: 10.0,
            log_interval: 1,
            total_steps: 100_000,
            two_pods: false,
            zone: 0,
            skew: 0.0,
            pod_generation: 0,
            restarts: 0,
        }
    }

    pub fn two_pods() -> Self {
        Self { two_pods: true, ..Self::new() }
    }

    /// Appends a line to the log of `rank`. `TS` in the text becomes the framework's timestamp.
    pub fn print(&mut self, rank: Rank, text: &str) -> &mut Self {
        let index = usize::from(self.two_pods && matches!(rank, Rank::Last));
        let pod_suffix: String =
            [self.pod_generation / 100, self.pod_generation / 10, self.pod_generation]
                .iter()
                .map(|digit| b"bcdfghjklm"[digit % 10] as char)
                .collect();
        let path = format!(
            "llm_gpt-{index}-x7{pod_suffix}_uid{index}{pod_suffix}/main/{}.log",
            self.restarts
        );
        let at = time::to_timestamp(T0 + self.clock + index as f64 * self.skew);
        let zone = jiff::tz::Offset::from_seconds(self.zone).unwrap();
        let text = text.replace("TS", &format!("[{}]", zone.to_datetime(at).strftime("%F %T%.6f")));
        *self.logs.entry(path).or_default() +=
            &format!("{} stdout F {text}\n", at.display_with_offset(zone));
        self
    }

    /// Appends a line to the log of each pod.
    pub fn print_all(&mut self, text: &str) -> &mut Self {
        self.print(Rank::First, text);
        if self.two_pods { self.print(Rank::Last, text) } else { self }
    }

    pub fn wait(&mut self, seconds: f64) -> &mut Self {
        self.clock += seconds;
        self
    }

    /// Prints a start-up that takes `seconds`, and restores `step` unless that is 0.
    pub fn start(&mut self, seconds: f64, step: u64) -> &mut Self {
        self.print_all("NCCL INFO Bootstrap : Using eth0").wait(seconds / 2.0);
        if step > 0 {
            self.print(Rank::First, &format!("  successfully loaded checkpoint from /ckpt [ t 1/1, p 1/1 ] at iteration {step}"));
        }
        self.step = step;
        self.wait(seconds / 2.0)
            .print(Rank::First, "[before the start of training step] datetime: now")
    }

    /// Runs one step that takes `seconds`. The step line still prints `step_time`, as after a hang.
    pub fn one_step(&mut self, seconds: f64) -> &mut Self {
        self.step += 1;
        let step = self.step;
        let total = self.total_steps;
        let milliseconds = self.step_time * 1e3;
        let line = format!(
            " TS iteration {step:8}/{total:8} | elapsed time per iteration (ms): {milliseconds:.1} | lm loss: 2.5E+00 |"
        );
        if self.wait(seconds).step.is_multiple_of(self.log_interval) {
            self.print(Rank::Last, &line)
        } else {
            self
        }
    }

    pub fn train_to(&mut self, step: u64) -> &mut Self {
        while self.step < step {
            self.one_step(self.step_time);
        }
        self
    }

    pub fn begin_save(&mut self) -> &mut Self {
        self.print(
            Rank::First,
            &format!(
                "TS saving checkpoint at iteration {:7} to /ckpt in torch_dist format",
                self.step
            ),
        )
    }

    /// Prints that an asynchronous checkpoint no longer blocks training. `finish_save` comes later.
    pub fn release_save(&mut self) -> &mut Self {
        self.print(
            Rank::First,
            &format!(
                "  TS scheduled an async checkpoint save at iteration {:7} to /ckpt",
                self.step
            ),
        )
    }

    pub fn finish_save(&mut self, step: u64) -> &mut Self {
        self.print(
            Rank::First,
            &format!("  TS successfully saved checkpoint from iteration {step:7} to /ckpt"),
        )
    }

    /// Saves a checkpoint of the current step, which blocks training for `seconds`.
    pub fn save(&mut self, seconds: f64) -> &mut Self {
        let step = self.step;
        self.begin_save().wait(seconds).finish_save(step)
    }

    /// Runs an evaluation that takes `seconds`, and prints only its result.
    pub fn evaluate(&mut self, seconds: f64) -> &mut Self {
        let line =
            format!(" validation loss at iteration {} | lm loss value: 2.6E+00 |", self.step);
        self.wait(seconds).print(Rank::Last, &line)
    }

    pub fn finish_training(&mut self) -> &mut Self {
        self.print(Rank::First, "[after training is done] datetime: now")
    }

    /// Waits `after` seconds, and sends further lines to the logs of replacement pods.
    pub fn new_pods(&mut self, after: f64) -> &mut Self {
        self.pod_generation += 1;
        self.restarts = 0;
        self.wait(after)
    }

    /// Waits `after` seconds, and sends further lines to restarted containers in the same pods.
    pub fn new_containers(&mut self, after: f64) -> &mut Self {
        self.restarts += 1;
        self.wait(after)
    }

    pub fn jobs(&self, view: View) -> Vec<AccountedJob> {
        account(&BUILT_IN, self.logs.iter().map(|(path, log)| (path.as_str(), log.as_str())), view)
    }

    /// Returns the script's only job as of its last line, as `goodput report` would show it.
    pub fn job(&self) -> AccountedJob {
        only_job(self.jobs(View::AsOfLastLine))
    }

    /// Returns the parsed logs, for tests that add to the ledger's input.
    pub fn ledger_input(&self) -> LedgerInput {
        let read = |(path, log): (&String, &String)| {
            parse_source(&BUILT_IN, path, [log.as_bytes()].into_iter())
        };
        LedgerInput::new(&JobKey::new("gpt"), self.logs.iter().map(read).collect())
    }

    /// Returns the script's only job as the agent would show it after `seconds` of silence.
    pub fn job_after(&self, seconds: f64) -> AccountedJob {
        only_job(self.jobs(View::Live {
            now: T0 + self.clock + seconds,
            timed_out: seconds > DEFAULT_TIMEOUT_SECS,
            timeout: DEFAULT_TIMEOUT_SECS,
        }))
    }
}

/// Parses a log that arrives in the chunks `reads`. A replica `-1` is placed on `node-1`.
pub fn parse_source<'a>(
    library: &Arc<Library>,
    path: &str,
    reads: impl Iterator<Item = &'a [u8]>,
) -> Source {
    let (mut reader, mut scratch) = (Reader::new(library.clone(), T0), Scratch::default());
    reads.for_each(|bytes| reader.push(bytes, &mut scratch));
    reader.end(&mut scratch);
    let origin = discover::identify(Path::new(path)).1;
    let node = origin.replica.as_ref().map(|replica| format!("node{replica}"));
    Source {
        origin: Arc::new(origin::Origin { node, ..origin }),
        digest: Arc::new(reader.into_digest()),
    }
}

/// Parses the event file at `path`.
pub fn event_source(path: &str, bytes: &[u8]) -> Source {
    let mut reader = Reader::new(BUILT_IN.clone(), T0);
    reader.read_as_event_file(Path::new(path));
    reader.push(bytes, &mut Scratch::default());
    let origin = discover::identify(Path::new(path)).1;
    Source { origin: Arc::new(origin), digest: Arc::new(reader.into_digest()) }
}

/// Returns the jobs of one workload, whose logs are given as pairs of a path and its text.
pub fn account<'a>(
    library: &Arc<Library>,
    logs: impl IntoIterator<Item = (&'a str, &'a str)>,
    view: View,
) -> Vec<AccountedJob> {
    let sources = logs
        .into_iter()
        .map(|(path, log)| parse_source(library, path, [log.as_bytes()].into_iter()));
    account_sources(sources.collect(), view)
}

pub fn account_sources(sources: Vec<Source>, view: View) -> Vec<AccountedJob> {
    ledger::jobs(&LedgerInput::new(&JobKey::new("gpt"), sources), view)
}

#[track_caller]
pub fn only_job(jobs: Vec<AccountedJob>) -> AccountedJob {
    let [job] =
        jobs.try_into().unwrap_or_else(|jobs: Vec<AccountedJob>| panic!("{} jobs", jobs.len()));
    job
}

/// Asserts the job's seconds in each category, to a hundredth. Categories not in `want` must be 0.
#[track_caller]
pub fn assert_times(job: &Job, want: &[(Category, f64)]) {
    let round = |seconds: f64| (seconds * 100.0).round() / 100.0;
    let got = Category::ALL.map(|category| (category, round(job.times.get(category).unwrap())));
    let want = Category::ALL.map(|category| {
        (
            category,
            want.iter().find(|(named, _)| *named == category).map_or(0.0, |(_, seconds)| *seconds),
        )
    });
    assert_eq!(got, want);
}
