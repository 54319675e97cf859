//! Writes the pod logs of a Megatron-LM job, and accounts for logs.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use crate::ledger::{self, DEFAULT_TIMEOUT, LedgerInput, Source, View};
use crate::model::job_key::JobKey;
use crate::model::origin;
use crate::model::snapshot::{AccountedJob, Category, Job};
use crate::parse::frame::Scratch;
use crate::parse::profile::Library;
use crate::parse::reader::Reader;
use crate::platform::logfile::discover;
use crate::platform::profile_dir;
use crate::util::time::{self, Time};

/// 2026-03-01T10:00:00Z.
pub const T0: Time = 1_772_359_200.0;
pub const OOM: &str =
    "[rank3]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB";
pub const WATCHDOG: &str = "[rank1]:[E ProcessGroupNCCL.cpp:694] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=8)";

pub static BUILT_IN: LazyLock<Arc<Library>> =
    LazyLock::new(|| Arc::new(profile_dir::load(None, None).unwrap()));

/// Rank 0, which prints saves and the lifecycle, and the last rank, which prints steps.
#[derive(Clone, Copy)]
pub enum Rank {
    First,
    Last,
}

#[derive(Clone)]
pub struct Script {
    pub logs: BTreeMap<String, String>,
    /// Seconds since the first line.
    pub clock: f64,
    pub step: u64,
    pub step_time: f64,
    pub log_interval: u64,
    pub total_steps: u64,
    pub two_pods: bool,
    /// The zone of the framework's stamps and of the runtime's.
    pub zone: i32,
    /// How far ahead the last rank's node has its clock.
    pub skew: f64,
    pods: usize,
    restarts: usize,
}

impl Script {
    pub fn new() -> Self {
        let (logs, total_steps) = (BTreeMap::new(), 100_000);
        Self {
            logs,
            clock: 0.0,
            step: 0,
            step_time: 10.0,
            log_interval: 1,
            total_steps,
            two_pods: false,
            zone: 0,
            skew: 0.0,
            pods: 0,
            restarts: 0,
        }
    }

    pub fn two_pods() -> Self {
        Self { two_pods: true, ..Self::new() }
    }

    /// `TS` in the text becomes the framework's own stamp.
    pub fn say(&mut self, rank: Rank, text: &str) -> &mut Self {
        let index = usize::from(self.two_pods && matches!(rank, Rank::Last));
        let ending: String = [self.pods / 100, self.pods / 10, self.pods]
            .iter()
            .map(|digit| b"bcdfghjklm"[digit % 10] as char)
            .collect();
        let path =
            format!("llm_gpt-{index}-x7{ending}_uid{index}{ending}/main/{}.log", self.restarts);
        let (at, zone) = (
            time::to_timestamp(T0 + self.clock + index as f64 * self.skew),
            jiff::tz::Offset::from_seconds(self.zone).unwrap(),
        );
        let text = text.replace("TS", &format!("[{}]", zone.to_datetime(at).strftime("%F %T%.6f")));
        *self.logs.entry(path).or_default() +=
            &format!("{} stdout F {text}\n", at.display_with_offset(zone));
        self
    }

    pub fn say_all(&mut self, text: &str) -> &mut Self {
        self.say(Rank::First, text);
        if self.two_pods { self.say(Rank::Last, text) } else { self }
    }

    pub fn wait(&mut self, seconds: f64) -> &mut Self {
        self.clock += seconds;
        self
    }

    /// Starts up for `seconds`, restoring `step` unless it is 0.
    pub fn start(&mut self, seconds: f64, step: u64) -> &mut Self {
        self.say_all("NCCL INFO Bootstrap : Using eth0").wait(seconds / 2.0);
        if step > 0 {
            self.say(Rank::First, &format!("  successfully loaded checkpoint from /ckpt [ t 1/1, p 1/1 ] at iteration {step}"));
        }
        self.step = step;
        self.wait(seconds / 2.0)
            .say(Rank::First, "[before the start of training step] datetime: now")
    }

    pub fn one_step(&mut self, seconds: f64) -> &mut Self {
        self.step += 1;
        let (step, total, milliseconds) = (self.step, self.total_steps, self.step_time * 1e3);
        let line = format!(
            " TS iteration {step:8}/{total:8} | elapsed time per iteration (ms): {milliseconds:.1} | lm loss: 2.5E+00 |"
        );
        if self.wait(seconds).step.is_multiple_of(self.log_interval) {
            self.say(Rank::Last, &line)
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
        self.say(
            Rank::First,
            &format!(
                "TS saving checkpoint at iteration {:7} to /ckpt in torch_dist format",
                self.step
            ),
        )
    }

    pub fn release_save(&mut self) -> &mut Self {
        self.say(
            Rank::First,
            &format!(
                "  TS scheduled an async checkpoint save at iteration {:7} to /ckpt",
                self.step
            ),
        )
    }

    pub fn finish_save(&mut self, step: u64) -> &mut Self {
        self.say(
            Rank::First,
            &format!("  TS successfully saved checkpoint from iteration {step:7} to /ckpt"),
        )
    }

    pub fn save(&mut self, seconds: f64) -> &mut Self {
        let step = self.step;
        self.begin_save().wait(seconds).finish_save(step)
    }

    pub fn evaluate(&mut self, seconds: f64) -> &mut Self {
        let line =
            format!(" validation loss at iteration {} | lm loss value: 2.6E+00 |", self.step);
        self.wait(seconds).say(Rank::Last, &line)
    }

    pub fn done(&mut self) -> &mut Self {
        self.say(Rank::First, "[after training is done] datetime: now")
    }

    pub fn new_pods(&mut self, after: f64) -> &mut Self {
        (self.pods, self.restarts) = (self.pods + 1, 0);
        self.wait(after)
    }

    pub fn new_containers(&mut self, after: f64) -> &mut Self {
        self.restarts += 1;
        self.wait(after)
    }

    pub fn jobs(&self, view: View) -> Vec<AccountedJob> {
        account(&BUILT_IN, self.logs.iter().map(|(path, log)| (path.as_str(), log.as_str())), view)
    }

    pub fn job(&self) -> AccountedJob {
        only(self.jobs(View::AsOfLastLine))
    }

    pub fn workload(&self) -> LedgerInput {
        let read =
            |(path, log): (&String, &String)| source(&BUILT_IN, path, [log.as_bytes()].into_iter());
        crate::ledger::LedgerInput::new(&JobKey::new("gpt"), self.logs.iter().map(read).collect())
    }

    /// As the agent sees it after `seconds` of silence.
    pub fn job_after(&self, seconds: f64) -> AccountedJob {
        only(self.jobs(View::Live {
            now: T0 + self.clock + seconds,
            timed_out: seconds > DEFAULT_TIMEOUT,
            timeout: DEFAULT_TIMEOUT,
        }))
    }
}

pub fn source<'a>(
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

pub fn account<'a>(
    library: &Arc<Library>,
    logs: impl IntoIterator<Item = (&'a str, &'a str)>,
    view: View,
) -> Vec<AccountedJob> {
    let sources =
        logs.into_iter().map(|(path, log)| source(library, path, [log.as_bytes()].into_iter()));
    ledger::jobs(&crate::ledger::LedgerInput::new(&JobKey::new("gpt"), sources.collect()), view)
}

#[track_caller]
pub fn only(jobs: Vec<AccountedJob>) -> AccountedJob {
    let [job] =
        jobs.try_into().unwrap_or_else(|jobs: Vec<AccountedJob>| panic!("{} jobs", jobs.len()));
    job
}

/// Categories that are not given must be 0.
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
