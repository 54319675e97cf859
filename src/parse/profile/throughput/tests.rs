//! The spellings that `throughput_fields` reads, and the look-alikes that it leaves.

use super::{NAMES, for_each_figure};

/// Checks that each line gives exactly these figures, in this order.
fn check(cases: &[(&str, &[(&str, f64)])]) {
    let mut faults = Vec::new();
    for (line, want) in cases {
        let mut got = Vec::new();
        for_each_figure(line.as_bytes(), |name, value| got.push((name, value)));
        let agree = |(got, want): (&(&str, f64), &(&str, f64))| {
            got.0 == want.0 && (got.1 - want.1).abs() <= want.1 * 1e-9
        };
        if got.len() != want.len() || !got.iter().zip(*want).all(agree) {
            faults.push(format!("{line}: {got:?}"));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

const TOKENS: &str = "tokens_per_second";
const GPU_TOKENS: &str = "tokens_per_second_per_gpu";
const SAMPLES: &str = "samples_per_second";

#[test]
fn a_rate_is_read_on_either_side_of_its_label() {
    check(&[
        ("step 5 | loss 2.3 | tok/s 9000", &[(TOKENS, 9000.0)]),
        ("step 5 | loss 2.3 | 9,000 tok/s | lr 0.1", &[(TOKENS, 9000.0)]),
        ("step 5 loss 2.3 tok/s 9000 mfu 40.0%", &[(TOKENS, 9000.0), ("mfu", 0.4)]),
        (
            "loss 2.3 9000 tok/s 40.0% mfu 300 tflops",
            &[(TOKENS, 9000.0), ("mfu", 0.4), ("tflops", 300.0)],
        ),
        ("| 9000 tok/s | loss 2.3 mfu 40.0% |", &[(TOKENS, 9000.0), ("mfu", 0.4)]),
        ("loss=2.3 tokens/sec=35.1K", &[(TOKENS, 35100.0)]),
        ("loss 2.3, 1.2M tokens per second", &[(TOKENS, 1.2e6)]),
        (r#"{"loss": 2.3, "train/tokens_per_sec": 9000.5}"#, &[(TOKENS, 9000.5)]),
        ("{'loss': '2.3', 'tps': '9e+03'}", &[(TOKENS, 9000.0)]),
        ("loss 2.3 speed: 800.0 samples/sec 3 left", &[(SAMPLES, 800.0)]),
        ("loss: 2.3 img/s: 800", &[(SAMPLES, 800.0)]),
        ("| 80.5 ms | 41.2% bf16 MFU | 50000 tok/s", &[("mfu", 0.412), (TOKENS, 50000.0)]),
    ]);
}

#[test]
fn a_figure_is_one_gpus_only_if_the_line_says_so() {
    check(&[
        ("tok/s/gpu 900 | tok/s 7200", &[(GPU_TOKENS, 900.0), (TOKENS, 7200.0)]),
        (
            "tokens_per_sec: 7.2K | tokens_per_sec_per_gpu: 900",
            &[(TOKENS, 7200.0), (GPU_TOKENS, 900.0)],
        ),
        ("throughput per GPU: 900 tok/s", &[(GPU_TOKENS, 900.0)]),
        ("900 tokens/s (per GPU)", &[(GPU_TOKENS, 900.0)]),
        ("tokens/gpu/s=900", &[(GPU_TOKENS, 900.0)]),
        ("tgs=900", &[(GPU_TOKENS, 900.0)]),
        ("throughput/device/samples_per_sec: 90", &[("samples_per_second_per_gpu", 90.0)]),
        ("[rank 0] 7200 tok/s GPU 95%", &[(TOKENS, 7200.0)]),
        ("TFLOP/s/GPU: 400 | total TFLOPS: 3200", &[("tflops", 400.0), ("total_tflops", 3200.0)]),
        ("batch_cost: 0.5 s, ips: 512.0 images/sec", &[]),
        ("tok/s/node 7200", &[]),
    ]);
}

#[test]
fn a_plain_batch_size_or_count_of_tokens_has_no_scope() {
    check(&[
        (
            "batch_size 64 | tokens: 9,000",
            &[("_unscoped_samples_per_step", 64.0), ("_unscoped_tokens", 9000.0)],
        ),
        ("bs=64 tokens/s=9000", &[("_unscoped_samples_per_step", 64.0), (TOKENS, 9000.0)]),
        ("global batch size: 64", &[("samples_per_step", 64.0)]),
        ("micro_batch_size 4 | max_tokens 512 | tokens 1.2B | abs 3 | eval batch size 8", &[]),
    ]);
}

#[test]
fn mfu_becomes_a_ratio() {
    check(&[
        ("mfu 41.2%", &[("mfu", 0.412)]),
        ("MFU: 0.5 %", &[("mfu", 0.005)]),
        ("bf16_mfu: 41.2", &[("mfu", 0.412)]),
        ("mfu=0.412", &[("mfu", 0.412)]),
        ("mfu_pct=0.5", &[("mfu", 0.005)]),
    ]);
}

#[test]
fn the_wait_for_data_becomes_seconds_or_a_share() {
    check(&[
        ("data_time=0.12", &[("data_time", 0.12)]),
        ("data_time 0", &[("data_time", 0.0)]),
        ("time: 0.5 data: 0.12", &[("data_time", 0.12)]),
        ("data 12ms", &[("data_time", 0.012)]),
        ("data wait: 12.0 ms | data preprocessing: 3.0 ms", &[("data_time", 0.012)]),
        (r#""data_time_ms": 12"#, &[("data_time", 0.012)]),
        ("data_s:0.12 updt_s:0.30", &[("data_time", 0.12)]),
        ("avg_reader_cost: 0.12 sec", &[("data_time", 0.12)]),
        ("data loading (%)=25", &[("data_time_share", 0.25)]),
        ("Time 0.3 (0.3)\tData  0.010 ( 0.050)", &[("data_time", 0.05), ("_mean_data_time", 0.05)]),
        ("Time 3.5 (3.5)\tData 3.000 (3.000)", &[("data_time", 3.0), ("_mean_data_time", 3.0)]),
        ("data 0.12s (24%)", &[("data_time", 0.12)]),
    ]);
}

#[test]
fn look_alikes_and_placeholders_are_left_unread() {
    let lines = [
        "loss 2.3 mfu -100.00%",
        "loss: 2.3 mfu: N/A",
        "loss 2.3 tok/s n/a",
        "loss 2.3 tok/s 0",
        "loss 2.3 tok/s nan | tps inf",
        "val tok/s 9000 | eval_samples_per_second: 80 | gen: 50 tok/s",
        "peak_tflops=989 hardware_tflops_per_gpu=500 | 500 tflop/s (hardware)",
        "loss 0.5 data: 0.12 reg: 0.38",
        "loss 0.5 data: 0.12 pde: 0.38 time: 0.3",
        "time 0.3 | data 1.5 GB",
        "time 0.3 | data_loss 0.12 | loss_data 0.12 | metadata 0.5 | data 3/10 | data 1.5GB | data 7",
        "total data time: 95.0 | Per Sample Data Time 0.003",
        "https 200 | steps/s 4 | tokens/sample 512 | index/s 3",
        "consumed_tokens: 1.2B",
    ];
    check(&lines.map(|line| (line, &[][..])));
}

#[test]
fn every_common_name_is_read_as_itself() {
    for name in NAMES.iter().filter(|name| !name.starts_with('_')) {
        check(&[(&format!(r#"{{"step": 5, "{name}": 0.5}}"#), &[(name, 0.5)])]);
    }
}

#[test]
fn any_mixture_of_labels_gives_only_known_names_and_usable_numbers() {
    let pieces = [
        "tok/s", "mfu", "data", "_time", "tflops", "/gpu", " ", " ", ":", "(", ")", "%", "K", "ms",
        "-", "1e308", "nan", "12", "0.5", "é", "\"",
    ];
    let (mut rng, mut figure_count) = (fastrand::Rng::with_seed(18), 0);
    for _ in 0..5000 {
        let line: String =
            (0..rng.usize(..14)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        for_each_figure(line.as_bytes(), |name, value| {
            assert!(NAMES.contains(&name) && value.is_finite() && value >= 0.0, "{line}");
            figure_count += 1;
        });
    }
    assert!(figure_count > 50, "{figure_count}");
}
