//! A job's work, rates and data wait, in cases that can be worked out by hand. `simulated` checks
//! them on random jobs.

mod simulated;

use std::sync::Arc;

use super::script::{BUILT_IN, OOM, Rank, Script, T0, account, only_job, parse_source};
use crate::ledger::period::narrow_to_period;
use crate::ledger::{self, LedgerInput, View};
use crate::model::settings::{AccountingConfig, Prices};
use crate::model::snapshot::{AccountedJob, Category, Efficiency, MfuSource};

impl Script {
    /// Prints a `goodput_event` line with these further fields.
    fn event(&mut self, name: &str, fields: &str) -> &mut Self {
        let separator = if fields.is_empty() { "" } else { ", " };
        self.print(Rank::Last, &format!(r#"{{"goodput_event": "{name}"{separator}{fields}}}"#))
    }

    /// Runs steps of `secs` seconds up to `step`, whose lines have these `fields`.
    fn steps_to(&mut self, step: u64, secs: f64, fields: &str) -> &mut Self {
        let separator = if fields.is_empty() { "" } else { ", " };
        while self.step < step {
            self.step += 1;
            let fields = format!(r#""step": {}{separator}{fields}"#, self.step);
            self.wait(secs).event("step", &fields);
        }
        self
    }

    fn launch(&mut self, gpus: u32, step: u64) -> &mut Self {
        self.step = step;
        self.event("start", &format!(r#""gpus": {gpus}"#)).wait(30.0);
        if step > 0 { self.event("restore", &format!(r#""step": {step}"#)) } else { self }
    }

    fn checkpoint(&mut self, secs: f64) -> &mut Self {
        let step = format!(r#""step": {}"#, self.step);
        self.event("save_start", &step).wait(secs).event("save_done", &step)
    }

    fn crash(&mut self) -> &mut Self {
        self.print(Rank::Last, OOM).new_pods(60.0)
    }
}

#[track_caller]
fn assert_near(got: Option<f64>, want: f64) {
    assert!(got.is_some_and(|got| (got - want).abs() <= 1e-4 * want), "{got:?} is not {want}");
}

fn data_wait(job: &AccountedJob) -> Option<f64> {
    job.efficiency.data_wait_time.map(|seconds| seconds.0)
}

#[test]
fn tflops_are_weighted_by_time_without_warm_up_or_the_dip_of_a_checkpoint() {
    let mut script = Script::new();
    script.launch(8, 0).steps_to(1, 40.0, r#""tflops": 10"#).steps_to(50, 1.0, r#""tflops": 400"#);
    script.checkpoint(19.0).steps_to(51, 1.0, r#""tflops": 20"#).steps_to(
        100,
        1.0,
        r#""tflops": 400"#,
    );
    script.steps_to(200, 4.0, r#""tflops": 100"#);
    // The first step's time is not measured.
    assert_near(script.job().efficiency.tflops_per_gpu, (99.0 * 400.0 + 400.0 * 100.0) / 499.0);
}

#[test]
fn a_rate_per_gpu_counts_each_attempts_gpus_and_only_kept_steps() {
    let fields = r#""tokens_per_second_per_gpu": 1000, "total_tflops": 1600"#;
    let mut script = Script::new();
    script
        .launch(8, 0)
        .steps_to(51, 2.0, fields)
        .checkpoint(10.0)
        .steps_to(80, 2.0, fields)
        .crash();
    script.launch(4, 51).steps_to(102, 2.0, fields);
    let efficiency = &script.job().efficiency;
    assert_near(efficiency.tokens, 102.0 * 8000.0 + 102.0 * 4000.0);
    assert_near(efficiency.tokens_per_second, 6000.0);
    assert_near(efficiency.tflops_per_gpu, 300.0);
    assert_eq!((efficiency.steps, efficiency.samples), (Some(102.0), None));

    let without_gpus = Script::new().steps_to(50, 2.0, fields).job().job.efficiency;
    assert_eq!((without_gpus.tokens_per_second, without_gpus.tflops_per_gpu), (None, None));
}

#[test]
fn megatron_has_its_sequence_length_in_one_pod_and_its_batch_size_in_another() {
    let mut script = Script::two_pods();
    script.print(Rank::First, "using world size: 8");
    script
        .print(Rank::First, "  seq_length ...................................... 1024")
        .start(60.0, 0);
    for step in 1..=100 {
        let size = if step <= 40 { 16 } else { 32 };
        let secs = f64::from(size) / 4.0;
        let line = format!(
            " TS iteration {step}/100 | elapsed time per iteration (ms): {} | global batch size: {size} | lm loss: 2.5E+00 |",
            secs * 1e3
        );
        script.wait(secs).print(Rank::Last, &line);
    }
    let prices = Prices::new(["3.6".parse().unwrap()], None);
    let config = Arc::new(AccountingConfig { prices, ..AccountingConfig::default() });
    let input = LedgerInput { config, ..script.ledger_input() };
    let efficiency = only_job(ledger::jobs(&input, View::AsOfLastLine)).job.efficiency;
    assert_eq!((efficiency.samples, efficiency.tokens), (Some(2560.0), Some(2560.0 * 1024.0)));
    assert_near(efficiency.tokens_per_second, 4096.0);
    assert_near(efficiency.cost_per_million_tokens, 700.0 * 8.0 * 0.001 / 2.62144);
}

#[test]
fn a_count_beats_a_printed_rate() {
    let fields = r#""samples_per_step": 64, "samples_per_second": 128"#;
    let job = Script::new().launch(1, 0).steps_to(50, 2.0, fields).job();
    assert_near(job.efficiency.samples_per_second, 32.0);
}

#[test]
fn waits_in_start_up_stalls_and_lost_work_are_not_data_wait() {
    let usual = r#""data_time": 0.5"#;
    let mut script = Script::new();
    script.launch(8, 0).steps_to(1, 41.5, r#""data_time": 40"#).steps_to(30, 2.0, usual);
    script.steps_to(31, 301.5, r#""data_time": 300"#).steps_to(45, 2.0, usual);
    // This stall has another cause, so it takes nothing off the wait.
    script.steps_to(46, 700.0, usual).steps_to(60, 2.0, usual).checkpoint(10.0);
    script.steps_to(90, 3.0, r#""data_time": 1.5"#).crash().launch(8, 60).steps_to(100, 2.0, usual);
    let job = script.job();
    assert_near(job.times.get(Category::Productive), 200.0);
    assert_near(data_wait(&job), 50.0);
}

#[test]
fn a_burst_of_a_data_bound_job_is_data_wait_and_a_hang_in_it_is_still_a_stall() {
    let mut script = Script::new();
    script.launch(8, 0);
    for step in 1..=100 {
        let wait = if step == 40 { 6.5 } else { 0.25 };
        let hang = if step == 70 { 12.0 } else { 0.0 };
        script.steps_to(step, 2.0 + wait + hang, &format!(r#""data_time": {wait}"#));
    }
    let job = script.job();
    let (wait, stall) = (data_wait(&job).unwrap(), job.times.get(Category::Stall).unwrap());
    assert!((wait - 31.25).abs() < 0.01 && (stall - 12.0).abs() < 0.01, "{wait} {stall}");
}

#[test]
fn data_wait_is_never_more_than_the_productive_time() {
    let job = Script::new().launch(8, 0).steps_to(50, 2.0, r#""data_time": 500"#).job();
    assert_eq!(data_wait(&job), job.times.get(Category::Productive));
}

#[test]
fn readings_of_half_a_job_give_its_rates_and_a_known_part_of_its_wait_but_no_totals() {
    let mut script = Script::new();
    script.launch(8, 0).steps_to(50, 2.0, "").checkpoint(10.0).crash().launch(8, 50);
    let job = script.steps_to(100, 2.0, r#""tokens_per_step": 100, "data_time_share": 0.25"#).job();
    assert_eq!((job.efficiency.tokens, job.efficiency.steps), (None, Some(100.0)));
    assert_near(job.efficiency.tokens_per_second, 50.0);
    assert_near(data_wait(&job), 25.0);
    assert!(job.caveats.iter().any(|caveat| caveat.code() == "data_wait_partial"));
}

#[test]
fn a_job_that_has_kept_nothing_has_no_work_but_still_its_rates() {
    let mut script = Script::new();
    script.launch(8, 0).steps_to(50, 2.0, r#""tokens_per_step": 100, "data_time": 1"#).crash();
    let job = script.job();
    let efficiency = &job.efficiency;
    assert_eq!(
        (efficiency.steps, efficiency.tokens, data_wait(&job)),
        (Some(0.0), Some(0.0), Some(0.0))
    );
    assert_near(efficiency.tokens_per_second, 50.0);
}

#[test]
fn a_log_with_no_times_has_its_counts_and_its_printed_rates() {
    let fields = r#""samples_per_step": 8, "tokens_per_second": 900, "mfu": 0.4, "data_time": 1"#;
    let line = |step| format!("{{\"goodput_event\": \"step\", \"step\": {step}, {fields}}}\n");
    let log: String = (1..=20).map(line).collect();
    let job = only_job(account(&BUILT_IN, [("train.log", log.as_str())], View::AsOfLastLine));
    let efficiency = &job.efficiency;
    assert_eq!((efficiency.steps, efficiency.samples), (Some(20.0), Some(160.0)));
    assert_near(efficiency.tokens_per_second, 900.0);
    assert_near(efficiency.mfu, 0.4);
    assert_eq!(efficiency.mfu_source, Some(MfuSource::Printed));
    assert_eq!(
        (efficiency.tokens, efficiency.samples_per_second, data_wait(&job)),
        (None, None, None)
    );
}

/// Runs Trainer's bar for 200 steps of two seconds, and prints `line_after` every tenth step.
fn trainer_with(line_after: impl Fn(u64) -> String) -> Script {
    let mut script = Script::new();
    script.print(Rank::Last, "***** Running training *****");
    for step in 1..=200 {
        let clock = |secs: u64| format!("{:02}:{:02}", secs / 60, secs % 60);
        let (elapsed, left) = (clock(2 * step), clock(400 - 2 * step));
        let frame = format!("{:3}%|#| {step}/200 [{elapsed}<{left},  2.00s/it]", step / 2);
        script.wait(2.0).print(Rank::Last, &frame);
        if step % 10 == 0 {
            let epoch = step as f64 / 200.0;
            let tokens = step * 4096;
            script.print(Rank::Last, &format!(
                "{{'loss': 2.5, 'learning_rate': 1e-05, 'epoch': {epoch}, 'num_input_tokens_seen': {tokens}}}"
            ));
            script.print(Rank::Last, &line_after(step));
        }
    }
    script
}

#[test]
fn lines_beside_a_progress_bar_describe_its_steps() {
    let job = trainer_with(|step| {
        format!("TS [INFO] [timer.py:264:stop] epoch=0/micro_step={step}/global_step={step}, RunningAvgSamplesPerSec=15.0, CurrSamplesPerSec=16.0, MemAllocated=1.5GB")
    })
    .job();
    assert_eq!(job.profile.as_deref(), Some("hf-trainer"));
    assert_near(job.efficiency.tokens, 200.0 * 4096.0);
    assert_near(job.efficiency.samples_per_second, 16.0);
}

#[test]
fn a_batch_size_on_the_last_line_holds_for_an_interrupted_attempt_too() {
    let mut script = Script::new();
    script.launch(8, 0).steps_to(50, 2.0, "").checkpoint(10.0).crash().launch(8, 50);
    script.steps_to(100, 2.0, "").event("values", r#""samples_per_step": 64"#).event("end", "");
    assert_eq!(script.job().efficiency.samples, Some(6400.0));
}

#[test]
fn a_later_job_in_the_same_log_does_not_inherit_a_batch_size() {
    let mut script = Script::new();
    script.launch(8, 0).event("values", r#""samples_per_step": 64"#).steps_to(50, 2.0, "");
    script.event("end", "").wait(100.0).launch(8, 0).steps_to(30, 2.0, "").event("end", "");
    let samples: Vec<_> =
        script.jobs(View::AsOfLastLine).iter().map(|job| job.efficiency.samples).collect();
    assert_eq!(samples, [Some(3200.0), None]);
}

#[test]
fn two_digests_that_overlap_anywhere_have_the_readings_of_one() {
    let mut script = Script::new();
    script.launch(8, 0).event("values", r#""samples_per_step": 64"#);
    for (step, wait) in [(30, 0.5), (60, 1.5), (90, 0.25)] {
        script.steps_to(step, 2.0 + wait, &format!(r#""data_time": {wait}"#));
    }
    let (path, log) = script.logs.first_key_value().unwrap();
    let lines: Vec<&[u8]> = log.split_inclusive('\n').map(str::as_bytes).collect();
    for (kept_from, lost_at) in [(5, 10), (20, 70), (40, 41), (61, 62), (1, 80)] {
        let mut source = parse_source(&BUILT_IN, path, lines[..lost_at].iter().copied());
        let later = parse_source(&BUILT_IN, path, lines[kept_from..].iter().copied());
        source.digest = source.digest.followed_by((*later.digest).clone()).into();
        let input = LedgerInput { sources: vec![source], ..script.ledger_input() };
        let job = only_job(ledger::jobs(&input, View::AsOfLastLine));
        assert_near(data_wait(&job), 67.5);
        assert_near(job.efficiency.samples, 90.0 * 64.0);
    }
}

#[test]
fn a_part_of_a_job_has_none_of_the_whole_jobs_figures() {
    let fields = r#""tokens_per_step": 100, "data_time": 1, "tflops": 400, "mfu": 0.4"#;
    let job = Script::new().launch(8, 0).steps_to(50, 2.0, fields).job();
    let until = |secs: f64| narrow_to_period(job.clone(), &(T0..T0 + secs)).unwrap().efficiency;
    assert_eq!(until(60.0), Efficiency::default());
    assert_eq!(until(600.0), job.efficiency);
    assert_eq!(job.efficiency.tokens, Some(5000.0));
}
