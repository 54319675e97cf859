//! Throughput and data wait as each framework prints them. Every log here describes a run whose
//! steps are known, so the right figures follow from that run and not from the profile.

use std::fs;

use serde_json::Value;

use crate::common::event_writer::{EventWriter, file_name};
use crate::common::*;

const START: f64 = 1_772_359_200.0;
const STEP_SECS: f64 = 2.0;
const STEPS: u32 = 40;

/// Returns the job of a log of these lines, each at its seconds from the start.
fn job(lines: impl IntoIterator<Item = (f64, String)>) -> Value {
    let mut text = String::new();
    for (at, lines) in lines {
        let time = jiff::Timestamp::from_millisecond(((START + at) * 1e3) as i64).unwrap();
        lines.lines().for_each(|line| text += &format!("{time:.3} {line}\n"));
    }
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("train.log"), text).unwrap();
    jobs(goodput().args(["report", "--gpus", "8"]).arg(directory.path())).remove(0)
}

/// Returns the job of a log that starts with `head`, and has `step` for each step, with its number
/// in place of `#`. `@` stands for the tokens so far, and `$` for the minutes and seconds.
fn steady_job(head: &str, step: &str, tail: &str) -> Value {
    let steps = (1..=STEPS).map(|number| {
        let secs = number * STEP_SECS as u32;
        let line = (step.replace('#', &number.to_string()))
            .replace('@', &(number * 65536).to_string())
            .replace('$', &format!("{:02}:{:02}", secs / 60, secs % 60));
        (f64::from(secs), line)
    });
    let end = f64::from(STEPS) * STEP_SECS;
    job([(0.0, head.to_owned())].into_iter().chain(steps).chain([(end, tail.to_owned())]))
}

fn is_near(found: &Value, want: Option<f64>, tolerance: f64) -> bool {
    match (found.as_f64(), want) {
        (Some(found), Some(want)) => (found / want - 1.0).abs() <= tolerance,
        (found, want) => found == want,
    }
}

/// Each step has 64 samples of 1,024 tokens on 8 GPUs, at 400 TFLOP/s each. It takes 2 s, of which
/// it waits 0.5 s for data. `shows` has a letter for each figure that the log must give, and no
/// other: tokens, samples, FLOPs and wait.
#[test]
fn one_run_gives_the_same_figures_in_every_frameworks_words() {
    let megatron = " iteration #/ 40 | elapsed time per iteration (ms): 2000.0 | throughput per GPU (TFLOP/s/GPU): 400.0 | global batch size: 64 | lm loss: 2.0E+00 |\n(min, max) time across ranks (ms):\n    batch-generator .......: (20.00, 500.00)";
    let bar = " 50%|██   | #/40 [$<00:00,  2.00s/it]";
    let trainer = format!(
        "{bar}\n{{'loss': 2.0, 'learning_rate': 1e-05, 'epoch': 0.5, 'num_input_tokens_seen': @, 'train_tokens_per_second': 9.0}}"
    );
    let summary = "{'train_runtime': 100.0, 'train_samples_per_second': 25.6, 'train_steps_per_second': 0.4, 'train_loss': 2.0, 'epoch': 1.0}";
    let cases = [
        ("tsfw", "  seq_length ................ 1024", megatron, ""),
        (
            "tsfw",
            "  seq_length ...................... 1024........updated\n  train_batch_size ................ 64..........updated",
            " samples/sec: 32.000 | iteration #/ 40 | elapsed time per iteration (ms): 2000.0 | approx flops per GPU: 0.4PFLOPS | lm_loss: 2.0E+00 |\nrank=0 time (ms) | forward: 500.00 | batch generator: 500.00",
            "",
        ),
        (
            "tf",
            "Trainer is initialized with 8192 tokens per DP rank, 65536 tokens per train step, total steps 40",
            "step: #  loss:  2.0  memory: 70.1GiB(88.5%)  tps: 4,096  tflops: 400.00  mfu: N/A",
            "",
        ),
        ("ts", "", &trainer, summary),
        (
            "tfw",
            "",
            "[step=#/40,epoch=1]\n    train/CE loss=2.0\n    throughput/device/TPS=4,096\n    throughput/device/TFLOPs_per_GPU=400.0\n    throughput/device/data loading (s)=0.5000",
            "done",
        ),
        (
            "tsf",
            "",
            "[batch=#/40]:\n\t Train time/token: @\n\t Train loss/train/total: 2.0\n\t Train throughput/samples_per_sec: 32.0\n\t Train throughput/device/flops_per_sec: 400000000000000.0",
            "done",
        ),
        (
            "sw",
            "train_dataloader = dict(\n    batch_size=8,\n    dataset=dict(",
            "Iter(train) [#/40]  lr: 1.0e-03  eta: 0:01:00  time: 2.0000  data_time: 0.5000  loss: 2.0000",
            "",
        ),
        (
            "sw",
            "[INFO] [config.py:1003:print]   train_batch_size ............. 64",
            "[Rank 0] time (ms) | batch_input: 500.00 | fwd_microstep: 400.00\nsteps: # loss: 2.0000 iter time (s): 2.000 samples/sec: 32.000",
            "",
        ),
        (
            "ts",
            "",
            "========================= Step #/40 =========================\n  • Loss: 2.0\n  • Total step time: 2.00s\n    - E2E (Tokens/sec/gpu): 4096.00\n    - E2E (Samples/sec): 32.00\n    - E2E (Tokens/sec): 32768.00",
            "",
        ),
        (
            "t",
            "",
            "step #/40 | loss 2.0 (+0.10z)| lr 6.00e-04 | 2000.00 ms | 40.4% bf16 MFU | 32768 tok/s",
            "",
        ),
        (
            "tsf",
            "",
            "iteration: # / 40 | consumed_tokens: 1.31M | elapsed_time_per_iteration_ms: 2K | tokens_per_sec: 32.8K | tokens_per_sec_per_gpu: 4.1K | global_batch_size: 64 | lm_loss: 2.1 | lr: 0.0001 | model_tflops_per_gpu: 400 | hardware_tflops_per_gpu: 520",
            "",
        ),
        (
            "tfw",
            "",
            "Training at iteration #/ 40 | consumed tokens: @ | step time: 2000.00 ms | throughput: 400.00 tflop/s (model) | 520.00 tflop/s (hardware) | 4096.00 tokens/s/gpu | data wait: 500.00 ms | learning rate: 3.0e-04 | loss scale: 1 | language model loss: 2.00000",
            "",
        ),
        ("tw", "", r#"{"step": #, "loss": 2.0, "tok/s/gpu": 4096, "data_ms": 500}"#, ""),
        (
            "tsfw",
            r#"{"goodput_event": "values", "samples_per_step": 64}"#,
            r#"{"goodput_event": "step", "step": #, "tokens_per_step": 65536, "tflops": 400, "data_time": 0.5}"#,
            "",
        ),
    ];
    let mut faults = Vec::new();
    for (shows, head, step, tail) in cases {
        let job = steady_job(head, step, tail);
        let wait_secs = 0.25 * job["productiveTime"].as_f64().unwrap();
        for (letter, field, want, tolerance) in [
            ('t', "tokensPerSecond", 32768.0, 0.005),
            ('s', "samplesPerSecond", 32.0, 0.005),
            ('f', "tflopsPerGpu", 400.0, 0.005),
            // The wait of the first step may be start-up's.
            ('w', "dataWaitTime", wait_secs, 0.03),
        ] {
            let found = &job["efficiency"][field];
            if !is_near(found, shows.contains(letter).then_some(want), tolerance) {
                faults.push(format!("{field} is {found} for {step}"));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// The waits of one epoch's batches so far, and their whole times.
struct Epoch<'a> {
    number: usize,
    waits: &'a [f64],
    times: &'a [f64],
}

fn mean_of_last(values: &[f64], count: usize) -> f64 {
    let window = &values[values.len().saturating_sub(count)..];
    window.iter().sum::<f64>() / window.len() as f64
}

/// Each epoch's first batch waits 3 s for the loader to start, and then one batch in five waits
/// 0.1 s. Lines come every `interval` batches, so they always fall on a batch that waited.
#[test]
fn running_means_add_up_to_the_true_wait() {
    const BATCHES: usize = 200;
    const EPOCHS: usize = 4;
    type Format = fn(&Epoch) -> String;
    let timm: Format = |Epoch { number, waits, times }| {
        let (batch, mean_time) = (waits.len() - 1, mean_of_last(times, BATCHES));
        format!(
            "Train: {number} [{batch}/{BATCHES} ( 50%)]  Loss: 2.0 (2.0)  Time: {:.3}s, 100.00/s  ({mean_time:.3}s, {:.2}/s)  LR: 1.0e-03  Data: {:.3} ({:.3})",
            times[batch],
            64.0 / mean_time,
            waits[batch],
            mean_of_last(waits, BATCHES)
        )
    };
    let imagenet: Format = |Epoch { number, waits, times }| {
        let batch = waits.len() - 1;
        format!(
            "Epoch: [{number}][{batch}/{BATCHES}]\tTime {:.3} ({:.3})\tData {:.3} ({:.3})\tLoss 2.0000 (2.0000)",
            times[batch],
            mean_of_last(times, BATCHES),
            waits[batch],
            mean_of_last(waits, BATCHES)
        )
    };
    let metric_logger: Format = |Epoch { number, waits, times }| {
        format!(
            "Epoch: [{number}]  [{}/{BATCHES}]  eta: 0:01:00  lr: 0.001  loss: 2.0 (2.0)  time: {:.4}  data: {:.4}",
            waits.len() - 1,
            mean_of_last(times, 20),
            mean_of_last(waits, 20)
        )
    };
    let wait =
        |batch: usize| if batch == 0 { 3.0 } else { 0.1 * f64::from(batch.is_multiple_of(5)) };
    let waits: Vec<f64> = (0..BATCHES).map(wait).collect();
    let times: Vec<f64> = waits.iter().map(|wait| wait + 0.5).collect();
    // The job's very first wait is start-up.
    let true_wait = EPOCHS as f64 * waits.iter().sum::<f64>() - waits[0];
    let mut faults = Vec::new();
    for (format, interval) in [(timm, 50), (imagenet, 10), (metric_logger, 10), (metric_logger, 50)]
    {
        let (mut lines, mut at) = (Vec::new(), 0.0);
        for (number, batch) in
            (0..EPOCHS).flat_map(|epoch| (0..BATCHES).map(move |batch| (epoch, batch)))
        {
            at += times[batch];
            if batch % interval == 0 || batch == BATCHES - 1 {
                lines.push((
                    at,
                    format(&Epoch { number, waits: &waits[..=batch], times: &times[..=batch] }),
                ));
            }
        }
        let first_line = lines[0].1.clone();
        let found = &job(lines)["efficiency"]["dataWaitTime"];
        if !is_near(found, Some(true_wait), 0.1) {
            faults.push(format!("{found} and not {true_wait}, every {interval}: {first_line}"));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn open_clips_steps_are_samples_and_its_wait_is_still_a_quarter_of_the_time() {
    let job = job((1..=40).map(|line| {
        let samples = line * 6400;
        (
            f64::from(line) * 200.0,
            format!("Train Epoch: 0 [{samples}/640000 (1%)] Data (t): 0.500 Batch (t): 2.000, 31.0/s, 3.9/s/gpu LR: 0.0005 Loss: 2.0 (2.0)"),
        )
    }));
    let (efficiency, productive) = (&job["efficiency"], job["productiveTime"].as_f64().unwrap());
    assert!(is_near(&efficiency["samplesPerSecond"], Some(32.0), 0.005), "{efficiency}");
    assert!(is_near(&efficiency["dataWaitTime"], Some(productive / 4.0), 0.03), "{efficiency}");
}

#[test]
fn lerobots_rounded_steps_are_counted_exactly() {
    let job = job((1..=62).map(|line| {
        let step = 200 * line;
        let printed = if step < 1000 { step.to_string() } else { format!("{}K", (step + 500) / 1000) };
        (
            f64::from(step) / 10.0,
            format!("step:{printed} smpl:3K ep:9 epch:0.18 loss:2.0 grdn:8.5 lr:1.0e-05 updt_s:0.080 data_s:0.020"),
        )
    }));
    assert_eq!((&job["currentStep"], &job["stallTime"]), (&12400.into(), &0.0.into()));
    assert!(
        is_near(&job["efficiency"]["dataWaitTime"], Some(248.0), 0.03),
        "{}",
        job["efficiency"]
    );
}

#[test]
fn a_tag_that_gets_a_common_name_keeps_its_own_in_metrics() {
    let mut events = EventWriter::open(START);
    for step in 1..=STEPS {
        let at = START + f64::from(step) * STEP_SECS;
        for (tag, value) in [
            ("loss_metrics/global_avg_loss", 2.0),
            ("time_metrics/data_loading(s)", 0.125),
            ("time_metrics/data_loading(%)", 25.0),
            ("n_tokens_seen", step as f32 * 65536.0),
        ] {
            events.scalar(at, step.into(), tag, value);
        }
    }
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join(file_name(START, "node", 1)), &events.bytes).unwrap();
    let job = report(directory.path()).remove(0);
    assert_eq!(job["metrics"]["time_metrics/data_loading(%)"], 25.0);
    assert!(is_near(&job["efficiency"]["dataWaitTime"], Some(20.0), 0.03), "{}", job["efficiency"]);
    assert!(is_near(&job["efficiency"]["tokensPerSecond"], Some(32768.0), 0.005));
}
