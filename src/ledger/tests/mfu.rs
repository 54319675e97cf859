//! MFU from printed TFLOP/s, from a printed MFU and from counters, and the peak that it rests on.

use std::sync::Arc;

use super::compaction::TwinReaders;
use super::script::{OOM, Rank, Script, T0, only_job};
use crate::ledger::{self, LedgerInput, View};
use crate::model::gpu::peaks::GpuPeaks;
use crate::model::gpu_usage::tensor::TensorWork;
use crate::model::gpu_usage::{GpuSpan, GpuUsage};
use crate::model::settings::AccountingConfig;
use crate::model::snapshot::{AccountedJob, Caveat, Job, MfuSource};

const H100: &str = "NVIDIA H100 80GB HBM3";
const A100: &str = "NVIDIA A100-SXM4-80GB";

/// Adds an attempt of Megatron-LM on `gpu`, with a checkpoint after every ten of its `steps`.
fn attempt(script: &mut Script, gpu: Option<&str>, tflops: f64, steps: u64) {
    if script.step > 0 {
        script.wait(1.0).print(Rank::First, OOM).new_containers(60.0);
    }
    if let Some(gpu) = gpu {
        script.print(Rank::First, &format!("GPU 0: {gpu} (UUID: GPU-0a1b2c3d)"));
    }
    script.start(20.0, script.step);
    for step in script.step + 1..=script.step + steps {
        script.step = step;
        let line = format!(
            " TS iteration {step}/ 100000 | elapsed time per iteration (ms): 10000.0 | \
             throughput per GPU (TFLOP/s/GPU): {tflops:.1} | lm loss: 2.5E+00 |"
        );
        script.wait(10.0).print(Rank::Last, &line);
        if step.is_multiple_of(10) {
            script.save(5.0);
        }
    }
}

fn megatron(attempts: &[(Option<&str>, f64)]) -> Script {
    let mut script = Script::new();
    attempts.iter().for_each(|(gpu, tflops)| attempt(&mut script, *gpu, *tflops, 50));
    script
}

/// Returns a torchtitan job that prints 400 TFLOP/s and this MFU in percent.
fn torchtitan(gpu: &str, percent: f64) -> Script {
    let mut script = Script::new();
    let mut log = |after: f64, text: String| {
        script.wait(after).print(Rank::First, &format!("[titan] - root - INFO - {text}"));
    };
    log(0.0, "Starting job: a test".to_owned());
    log(1.0, format!("CUDA capacity: {gpu} with 79.10GiB memory"));
    log(9.0, "Training starts at step 1".to_owned());
    for step in 1..=20 {
        let rates = format!("tps: 9,000  tflops: 400.00  mfu: {percent:.2}%");
        log(2.0, format!("step: {step}  loss:  6.4000  memory: 70.1GiB(88.5%)  {rates}"));
    }
    script
}

fn job_of(input: &LedgerInput) -> AccountedJob {
    only_job(ledger::jobs(input, View::AsOfLastLine))
}

fn with_flags(script: &Script, model: Option<&str>, peak: Option<&str>) -> AccountedJob {
    let config = Arc::new(AccountingConfig {
        gpu_model: model.map(str::to_owned),
        gpu_peaks: GpuPeaks::default().with(peak.map(|peak| peak.parse().unwrap())),
        ..AccountingConfig::default()
    });
    job_of(&LedgerInput { config, ..script.ledger_input() })
}

#[track_caller]
fn assert_mfu(job: &Job, expected: f64, source: MfuSource) {
    let efficiency = &job.efficiency;
    assert_eq!(efficiency.mfu_source, Some(source), "{efficiency:?}");
    assert!((efficiency.mfu.unwrap() - expected).abs() < 2e-3, "{expected}: {efficiency:?}");
    assert_eq!(efficiency.overall, Some(job.goodput.unwrap() * efficiency.mfu.unwrap()));
}

#[track_caller]
fn assert_no_mfu(job: &Job, caveat: Option<Caveat>) {
    let efficiency = &job.efficiency;
    assert_eq!((efficiency.mfu, efficiency.mfu_source, efficiency.overall), (None, None, None));
    let is_about_mfu =
        |caveat: &&Caveat| matches!(caveat, Caveat::MfuAbovePeak | Caveat::GpuPeakUnknown);
    assert_eq!(job.caveats.iter().find(is_about_mfu), caveat.as_ref());
}

#[test]
fn printed_tflops_over_the_peak_comes_before_a_printed_mfu() {
    // The framework has assumed an A100's peak.
    let job = torchtitan("NVIDIA H200", 128.2).job();
    assert_mfu(&job, 400.0 / 989.0, MfuSource::Tflops);
    assert_eq!(job.efficiency.peak_tflops_per_gpu, Some(989.0));
    assert_eq!(job.gpu_model.as_deref(), Some("H200"));
    assert!(!job.has_caveat(&Caveat::MfuAbovePeak));

    let job = torchtitan("Acme X1", 25.0).job();
    assert_mfu(&job, 0.25, MfuSource::Printed);
    assert!(job.has_caveat(&Caveat::GpuPeakUnknown) && job.gpu_model.is_none());
}

#[test]
fn the_flags_override_the_model_in_the_log() {
    let script = megatron(&[(Some(H100), 300.0)]);
    assert_mfu(&script.job(), 300.0 / 989.0, MfuSource::Tflops);
    assert_mfu(&with_flags(&script, Some("h100-pcie"), None), 300.0 / 756.0, MfuSource::Tflops);
    assert_mfu(&with_flags(&script, Some("X1"), Some("600")), 0.5, MfuSource::Tflops);
    assert_mfu(&with_flags(&script, None, Some("H100=750")), 0.4, MfuSource::Tflops);
    assert_no_mfu(&with_flags(&script, Some("X1"), None), Some(Caveat::GpuPeakUnknown));
    assert_no_mfu(&megatron(&[(None, 300.0)]).job(), None);
}

#[test]
fn more_than_the_peak_gives_a_caveat_and_no_figure() {
    assert_no_mfu(&megatron(&[(Some(A100), 400.0)]).job(), Some(Caveat::MfuAbovePeak));
    assert_no_mfu(&torchtitan("Acme X1", 128.2).job(), Some(Caveat::MfuAbovePeak));
}

#[test]
fn each_attempt_counts_with_the_peak_of_its_own_gpus() {
    let job = megatron(&[(Some(A100), 156.0), (Some(H100), 494.5)]).job();
    assert_mfu(&job, 0.5, MfuSource::Tflops);
    assert_eq!(job.efficiency.peak_tflops_per_gpu, Some((312.0 + 989.0) / 2.0));

    let on_unknown = megatron(&[(Some("Acme X1"), 156.0), (Some(H100), 494.5)]);
    assert_no_mfu(&on_unknown.job(), Some(Caveat::GpuPeakUnknown));
    let partly_unnamed = megatron(&[(Some(A100), 156.0), (Some(H100), 494.5), (None, 156.0)]);
    assert_no_mfu(&partly_unnamed.job(), None);
    assert_mfu(&megatron(&[(None, 494.5), (Some(H100), 494.5)]).job(), 0.5, MfuSource::Tflops);
}

#[test]
fn the_peaks_of_compacted_attempts_still_count() {
    let (mut script, mut readers) = (Script::new(), TwinReaders::default());
    for (gpu, tflops) in [(A100, 156.0), (H100, 494.5)] {
        attempt(&mut script, Some(gpu), tflops, 7000);
        readers.read(&mut script.logs);
    }
    assert_eq!(readers.cuts, 2);
    assert_mfu(&job_of(&readers.compacted_input()), 0.5, MfuSource::Tflops);
}

/// Samples two GPUs every second of the script. `share_of_peak` takes the seconds since its start.
fn sampled(script: &Script, held: &GpuSpan, share_of_peak: fn(f64) -> f64) -> LedgerInput {
    let mut input = script.ledger_input();
    let jobs = ledger::jobs(&input, View::AsOfLastLine);
    for second in 0..script.clock as u32 {
        let (from, to) = (T0 + f64::from(second), T0 + f64::from(second + 1));
        let usage = Arc::make_mut(&mut input.gpu_usage);
        usage.add(GpuSpan { from, to, ..held.clone() });
        let peak_gpu_secs = 2.0 * share_of_peak(f64::from(second));
        usage.add_tensor_work(TensorWork { from, to, samples: 1.0, gpu_secs: 2.0, peak_gpu_secs });
        GpuUsage::add_up_tensor_work(&mut input.gpu_usage, &jobs);
    }
    input
}

#[test]
fn the_estimate_from_counters_leaves_out_start_up_checkpoints_evaluations_and_stalls() {
    let mut script = Script::new();
    script.start(100.0, 0).train_to(20).save(50.0).evaluate(50.0).train_to(40);
    script.one_step(210.0).train_to(60);
    let timeline = script.job().timeline;
    let stall = timeline
        .iter()
        .find(|segment| segment.length() > 150.0 && segment.steps.0 == segment.steps.1);
    assert_eq!(stall.map(|stall| stall.start - T0), Some(600.0));
    let share_of_peak = |second: f64| match second as u32 {
        ..100 | 600..800 => 0.0,
        300..400 => 0.9,
        _ => 0.4,
    };
    let held = GpuSpan { gpus: 2.0, model: H100.to_owned(), ..GpuSpan::default() };
    assert_mfu(&job_of(&sampled(&script, &held, share_of_peak)), 0.4, MfuSource::Counters);

    let printing = megatron(&[(None, 494.5)]);
    assert_mfu(&job_of(&sampled(&printing, &held, |_| 0.4)), 0.5, MfuSource::Tflops);
}

#[test]
fn a_part_of_a_gpu_has_no_peak() {
    let script = megatron(&[(None, 100.0)]);
    for (gpus, is_shared) in [(3.0 / 7.0, false), (1.0, true)] {
        let held = GpuSpan {
            to: T0 + 900.0,
            gpus,
            is_shared,
            model: H100.to_owned(),
            from: T0,
            joules: None,
        };
        let gpu_usage = Arc::new(GpuUsage { holdings: vec![held], ..GpuUsage::default() });
        let job = job_of(&LedgerInput { gpu_usage, ..script.ledger_input() });
        assert_no_mfu(&job, Some(Caveat::GpuPeakUnknown));
    }
}
