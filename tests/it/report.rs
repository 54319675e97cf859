//! `goodput report` and `goodput demo`: input formats, flags, and the errors for bad input.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::common::*;

const STEPS: &str = "\
 [2026-03-01 10:00:10] iteration 1/ 9 | elapsed time per iteration (ms): 10000.0 | lm loss: 3.0E+00 |
 [2026-03-01 10:00:20] iteration 2/ 9 | elapsed time per iteration (ms): 10000.0 | lm loss: 2.0E+00 |
 [2026-03-01 10:00:30] iteration 3/ 9 | elapsed time per iteration (ms): 10000.0 | lm loss: 1.0E+00 |
";

/// Asserts that the command prints nothing on stdout, and returns its exit code and stderr.
fn code_and_stderr(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    assert_eq!(output.stdout, b"");
    (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn a_count_of_gpus_and_a_price_give_the_cost() {
    let cost = |flags: &[&str]| {
        jobs(goodput().arg("report").arg(recorded("hf-info-preempt").join("pods")).args(flags))
            .remove(0)
    };
    let job = cost(&["--gpus", "8", "--gpu-price", "3600"]);
    let number = |field: &str| job[field].as_f64().unwrap();
    assert!(
        (number("gpuCost") - 8.0 * (number("trainingTime") - number("rescheduleTime"))).abs()
            < 1e-3
    );
    let job = cost(&["--gpu-price", "2"]);
    assert!(job["gpuCost"].is_null() && has_caveat(&job, "Pass --gpus"));
}

#[test]
fn the_demo_prints_the_report_that_the_readme_shows() {
    let elsewhere = tempfile::tempdir().unwrap();
    let output = goodput().arg("demo").current_dir(&elsewhere).output().unwrap();
    let table = String::from_utf8(output.stdout).unwrap();
    let goodput_shown = table.split_once("Goodput ").unwrap().1.split_once(' ').unwrap().0;
    let caption = format!("goodput is {goodput_shown}");
    assert!(include_str!("../../README.md").contains(&caption), "the README should say: {caption}");
    let flags = ["report", "--gpus=512", "--gpu-price=2.5"];
    let mut reported = jobs(goodput().args(flags).arg(recorded("hf-info-preempt/pods")));
    reported[0]["gpuSource"] = "simulated".into();
    assert_eq!(jobs(goodput().arg("demo")), reported);
}

#[test]
fn rotated_gzipped_piped_and_kubectl_logs_give_the_same_figures() {
    let [(path, log)] = &recorded_logs("torchrun-worker-restart")[..] else { panic!() };
    let figures = |job: &Value| {
        (CATEGORIES.map(|(_, field)| job[field].clone()), job["interruptions"].clone())
    };
    let want = figures(&report(&recorded("torchrun-worker-restart/pods"))[0]);
    let records: Vec<&[u8]> = log.split_inclusive(|byte| *byte == b'\n').collect();

    let pods = tempfile::tempdir().unwrap();
    let current = pods.path().join(path);
    append(&current.with_extension("log.20261225-061500.gz"), gzip(&records[..15].concat()));
    append(&current.with_extension("log.20261225-061600"), records[15..30].concat());
    append(&current, records[30..].concat());
    assert_eq!(figures(&report(pods.path())[0]), want);

    let kubectl =
        String::from_utf8_lossy(log).replace(" stdout F ", " ").replace(" stderr F ", " ");
    for bytes in [kubectl.as_bytes(), &gzip(log)] {
        let piped = tempfile::NamedTempFile::new().unwrap();
        append(piped.path(), bytes);
        assert_eq!(
            figures(&jobs(goodput().args(["report", "-"]).stdin(File::open(&piped).unwrap()))[0]),
            want
        );
    }
}

#[test]
fn a_directory_gives_its_training_jobs_and_merges_out_and_err_files() {
    let directory = tempfile::tempdir().unwrap();
    append(&directory.path().join("a/slurm-1.out"), STEPS);
    append(
        &directory.path().join("a/slurm-1.err"),
        "OSError: [Errno 28] No space left on device\n",
    );
    append(&directory.path().join("b/slurm-1.out"), STEPS);
    append(&directory.path().join("b/slurm-1.err"), "");
    append(
        &directory.path().join("web.log"),
        "GET / 200\n 50%|#####| 1/2 [00:01<00:01, 1.0it/s]\nValueError: x\n",
    );
    append(&directory.path().join("weights.out"), [1, 2, 3, 0, 4]);
    let found: Vec<_> = report(directory.path())
        .iter()
        .map(|job| (job["name"].clone(), job["interruptions"][0]["reason"].clone()))
        .collect();
    assert_eq!(found, [("slurm-1".into(), "storage".into()), ("slurm-1".into(), Value::Null)]);
    assert_eq!(report(&directory.path().join("*/slurm-1.*")).len(), 2);
}

#[test]
fn the_job_flag_joins_files_into_one_job_in_any_order() {
    let directory = tempfile::tempdir().unwrap();
    let first = directory.path().join("9.out");
    let second = directory.path().join("10.out");
    append(&first, STEPS);
    append(&second, STEPS.replace("10:00", "11:00"));
    let report_as_one_job =
        |paths: [&Path; 2]| jobs(goodput().args(["report", "--job", "run"]).args(paths));
    let [job] = &report_as_one_job([&first, &second])[..] else { panic!() };
    assert_eq!(
        (&job["name"], &job["attemptCount"], &job["lostWorkTime"]),
        (&"run".into(), &2.into(), &20.0.into())
    );
    assert_eq!(&report_as_one_job([&second, &first])[0], job);
}

#[test]
fn a_profile_file_can_describe_a_custom_training_loop() {
    let directory = tempfile::tempdir().unwrap();
    let profile = directory.path().join("mine.yaml");
    let log = directory.path().join("train.log");
    append(
        &profile,
        "name: mine\nrules:\n  - {event: step, contains: 'step=', fields: {step: step, loss: loss}}\n",
    );
    append(&log, "2026-03-01 10:00:00 step=1 loss=3\n2026-03-01 10:00:10 step=2 loss=2\n");
    for (flag, value) in [("--profile", profile.as_path()), ("--profiles", directory.path())] {
        let job = &jobs(goodput().arg("report").arg(&log).arg(flag).arg(value))[0];
        assert_eq!(
            (&job["profile"], &job["currentStep"], &job["loss"]),
            (&"mine".into(), &2.into(), &2.0.into())
        );
    }
}

#[test]
fn an_unrecognized_log_gets_advice_and_its_failures_are_still_found() {
    let directory = tempfile::tempdir().unwrap();
    let log = directory.path().join("x\x1b[2J.log");
    append(&log, "hello\n");
    let table =
        String::from_utf8(goodput().arg("report").arg(&log).output().unwrap().stdout).unwrap();
    assert!(
        table.contains("Unrecognized") && table.contains("--profile") && !table.contains('\x1b'),
        "{table}"
    );
    append(&log, " 50%|#####| 1/2 [00:01<00:01, 1.0it/s]\n");
    assert!(report(&log)[0]["caveats"][0].as_str().unwrap().contains("pass --profile hf-trainer"));
    let chosen = &jobs(goodput().arg("report").arg(&log).arg("--profile=megatron-lm"))[0];
    assert!(chosen["caveats"][0].as_str().unwrap().contains("No rule of the profile megatron-lm"));
    append(&log, "torch.OutOfMemoryError: CUDA out of memory.\n");
    let job = &report(&log)[0];
    assert_eq!(
        (&job["goodput"], &job["interruptions"][0]["reason"]),
        (&Value::Null, &"oom".into())
    );
}

#[test]
fn the_error_for_bad_input_names_the_cause_and_a_fix() {
    let directory = tempfile::tempdir().unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    for (name, bytes) in [
        ("good.log", STEPS.as_bytes().to_vec()),
        ("empty.log", Vec::new()),
        ("model.pt", (0..20_000).map(|_| rng.u8(..)).collect()),
        ("zeros.log", vec![0; 20_000]),
        ("broken.gz", b"\x1f\x8bnot gzip".to_vec()),
        ("typo.yaml", b"name: x\nrules:\n  - evnt: step\n".to_vec()),
        ("agent.yaml", b"logs: [a]\nlistne: 127.0.0.1:0\n".to_vec()),
        ("timeout.yaml", b"job-timeout: soon\n".to_vec()),
    ] {
        fs::write(directory.path().join(name), bytes).unwrap();
    }
    for (arguments, code, words) in [
        ("report missing.log", 1, ["missing.log does not exist", "give a log file"]),
        ("report empty.log", 1, ["empty.log is empty", "check that the job"]),
        ("report -", 1, ["standard input is empty", "check that the job"]),
        ("report model.pt", 1, ["model.pt is binary", "give the job's text output"]),
        ("report zeros.log", 1, ["zeros.log is binary", "give the job's text output"]),
        ("profile check typo.yaml", 1, ["typo.yaml:3:5", "unknown field `evnt`"]),
        ("profile test generic none.log", 1, ["cannot read none.log", "check the path"]),
        ("report broken.gz", 1, ["broken.gz", "copy it again"]),
        ("report good.log --profile megatron", 1, ["no profile `megatron`", "megatron-lm"]),
        ("report good.log --profile none.yaml", 1, ["cannot read none.yaml", "check the path"]),
        (
            "report good.log --profile typo.yaml",
            1,
            ["typo.yaml:3", "unknown field `evnt`, expected one of event"],
        ),
        (
            "agent --config agent.yaml",
            1,
            ["agent.yaml:2", "unknown key `listne`; did you mean `listen`?"],
        ),
        ("agent --config timeout.yaml", 1, ["timeout.yaml: line 1", "90s, 30m"]),
        ("agent --tag nothing", 2, ["`nothing` is not a tag", "KEY=VALUE"]),
        ("report", 2, ["<PATH>", "--help"]),
    ] {
        let (got, message) = code_and_stderr(
            goodput().args(arguments.split(' ')).current_dir(&directory).stdin(Stdio::null()),
        );
        assert!(
            got == code && words.iter().all(|words| message.contains(words)),
            "{arguments}: exit {got}: {message}"
        );
    }
}

#[test]
fn a_truncated_gzip_file_is_read_as_far_as_possible_with_a_warning() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let whole = gzip(STEPS.as_bytes());
    append(log.path(), &whole[..whole.len() - 6]);
    let output = goodput().arg("report").arg(log.path()).output().unwrap();
    assert!(
        String::from_utf8_lossy(&output.stdout).contains("step 3 of 9")
            && String::from_utf8_lossy(&output.stderr).contains("is damaged")
    );
}

#[test]
fn a_closed_pipe_ends_report_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(
        code_and_stderr(goodput().arg("report").arg(recorded("")).stdout(writer)),
        (0, String::new())
    );
}
