//! `goodput report --explain`: the rules and the lines that it cites, for every kind of input.

use std::fmt::Write;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::common::*;

/// A job that survives one error, stalls, runs out of memory, restores a checkpoint and finishes.
const EVENTFUL_LOG: &str = "\
2026-03-01 10:00:00,000 INFO loading data
2026-03-01 10:00:40,000 INFO step 1 loss=2.9
2026-03-01 10:00:50,000 INFO step 2 loss=2.8
ConnectionError: upload to https://ci:hunter2secret@example.com/runs failed \x07\x1b[2J
2026-03-01 10:01:00,000 INFO step 3 loss=2.7
2026-03-01 10:01:10,000 INFO step 4 loss=2.6
2026-03-01 10:01:15,000 INFO saved checkpoint to /ckpt/step-4
2026-03-01 10:01:25,000 INFO step 5 loss=2.5
2026-03-01 10:01:35,000 INFO step 6 loss=2.4
2026-03-01 10:01:45,000 INFO step 7 loss=2.3
2026-03-01 10:06:55,000 INFO step 8 loss=2.2 HF_TOKEN=hunter2secret
2026-03-01 10:07:05,000 INFO step 9 loss=2.1
2026-03-01 10:07:15,000 INFO step 10 loss=2.0
[rank3]: torch.OutOfMemoryError: CUDA out of memory.
2026-03-01 10:10:00,000 INFO resuming from /ckpt/step-4
2026-03-01 10:10:30,000 INFO step 5 loss=2.5
2026-03-01 10:10:40,000 INFO step 6 loss=2.4
2026-03-01 10:10:50,000 INFO step 7 loss=2.3
2026-03-01 10:10:51,000 INFO training finished
";

fn case(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/cases/{name}.log"))
}

fn explain(path: &Path) -> Vec<Value> {
    jobs(goodput().args(["report", "--explain"]).arg(path))
}

/// Writes `bytes` to a file of this name, and returns its only job.
fn explain_bytes(name: &str, bytes: impl AsRef<[u8]>) -> Value {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join(name), bytes).unwrap();
    explain(&directory.path().join(name)).remove(0)
}

fn text_report(log: &str, flags: &[&str]) -> String {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("train.log"), log).unwrap();
    let output = goodput().arg("report").arg(directory.path()).args(flags).output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

fn decisions(job: &Value) -> &[Value] {
    job["decisions"].as_array().unwrap()
}

fn lines(decision: &Value) -> &[Value] {
    decision["lines"].as_array().unwrap()
}

fn find<'a>(job: &'a Value, kind: &str) -> &'a Value {
    decisions(job).iter().find(|decision| decision["kind"] == kind).unwrap()
}

/// Returns each decision as its kind, its rule and its line numbers. A line that is no evidence is
/// in brackets.
fn outline(job: &Value) -> Vec<String> {
    let describe = |decision: &Value| {
        let mut text = format!("{} {}", decision["kind"], decision["rule"]).replace('"', "");
        for line in lines(decision) {
            match line["role"] == "evidence" {
                true => write!(text, " {}", line["line"]).unwrap(),
                false => write!(text, " ({})", line["line"]).unwrap(),
            }
        }
        text
    };
    decisions(job).iter().map(describe).collect()
}

#[track_caller]
fn assert_lists(job: &Value, wanted: &str) {
    let outline = outline(job);
    assert!(outline.iter().any(|decision| decision == wanted), "no `{wanted}` in {outline:#?}");
}

#[test]
fn each_decision_has_its_rule_its_lines_and_its_seconds_in_order_of_time() {
    let job = explain_bytes("train.log", EVENTFUL_LOG);
    let want = [
        "job first_log_line",
        "startup until_first_step 2",
        "set_aside failure_survived 4",
        "checkpoint since_previous_line (6) 7 (8)",
        "stall late_step_line (10) (11)",
        "interruption root_cause_line 14",
        "rollback restore_logged (7) (13) 15",
        "attempt start_after_failure (13) 15",
        "startup until_first_step 16",
        "end end_line 19",
        "confidence measured",
    ];
    assert_eq!(outline(&job), want);

    let stall = find(&job, "stall");
    assert_eq!((&stall["category"], &stall["seconds"]), (&"stall".into(), &300.0.into()));
    assert_eq!(
        (&stall["timestamp"], &stall["offset"]),
        (&"2026-03-01T10:01:45Z".into(), &105.0.into())
    );
    assert_eq!((&stall["step"], &stall["attempt"]), (&7.into(), &1.into()));
    let blamed = &lines(find(&job, "interruption"))[0];
    assert_eq!(blamed["text"], "[rank3]: torch.OutOfMemoryError: CUDA out of memory.");
    assert!(blamed["file"].as_str().unwrap().ends_with("/train.log"));
}

#[test]
fn a_line_names_the_rule_that_profile_test_shows_for_it() {
    let job = explain(&case("relaunch-is-stall")).remove(0);
    let cited = &lines(find(&job, "checkpoint"))[1];
    let profile = cited["profile"].as_str().unwrap();
    let output =
        goodput().args(["profile", "test", profile]).arg(case("relaunch-is-stall")).output();
    let shown = String::from_utf8(output.unwrap().stdout).unwrap();
    let shown = shown.split_whitespace().collect::<Vec<_>>().join(" ");
    let (number, text) = (&cited["line"], cited["text"].as_str().unwrap());
    let wanted = format!(" {number} {text} {profile} rule {} ", cited["profileRule"]);
    assert!(shown.contains(&wanted), "no `{wanted}` in {shown}");
}

#[test]
fn the_labelled_cases_cite_the_lines_that_decide_them() {
    for (name, job_index, wanted) in [
        ("xla-oom", 0, "interruption root_cause_line 10"),
        ("xla-oom", 0, "rollback restore_assumed (7)"),
        ("xla-oom", 0, "end failure 10"),
        ("relaunch-is-stall", 0, "interruption replaced_without_failure (16) (18)"),
        ("exit-warning-is-failure", 0, "end may_have_finished (12)"),
        ("xla-oom", 0, "set_aside not_the_cause 8"),
        ("relaunch-is-stall", 0, "attempt relaunched (16) 18"),
        ("relaunch-is-stall", 0, "rollback restore_logged (16) (17) 19"),
        ("finished-then-rerun", 0, "end end_line 22"),
        ("finished-then-rerun", 1, "job previous_job_finished 24"),
        ("trainer-nan", 0, "divergence loss_stayed_non_finite (15) 16"),
        ("trainer-nan", 0, "checkpoint delay_to_next_step (15) 21 (22)"),
        ("eval-bar-same-total", 0, "set_aside bar_not_training 22"),
        ("interleaved-bars", 0, "set_aside steps_went_on 4"),
        ("evaluation-charged-to-saves", 0, "evaluation shared_delay (5) 9 (10)"),
    ] {
        assert_lists(&explain(&case(name))[job_index], wanted);
    }
}

/// Every log of the repository that `report` can read.
fn all_logs() -> Vec<PathBuf> {
    let patterns = ["cases/*.log", "samples/*.log", "recorded/*/pods"];
    let matches = patterns.iter().flat_map(|pattern| {
        glob::glob(&format!("{}/tests/{pattern}", env!("CARGO_MANIFEST_DIR"))).unwrap()
    });
    matches.flatten().collect()
}

#[test]
fn explaining_changes_no_figure_and_accounts_for_all_time_that_was_not_productive() {
    let plain = jobs(goodput().arg("report").args(all_logs()));
    let explained = jobs(goodput().args(["report", "--explain"]).args(all_logs()));
    assert!(plain.len() > 50 && plain.len() == explained.len());
    for (plain, mut job) in plain.into_iter().zip(explained) {
        for (category, field) in CATEGORIES.into_iter().filter(|(name, _)| *name != "productive") {
            let charged =
                decisions(&job).iter().filter(|decision| decision["category"] == category);
            let sum: f64 = charged.map(|decision| decision["seconds"].as_f64().unwrap()).sum();
            let figure = job[field].as_f64().unwrap_or(0.0);
            assert!((sum - figure).abs() < 0.01, "{}: {category} {sum} {figure}", job["name"]);
        }
        job.as_object_mut().unwrap().remove("decisions");
        assert_eq!(job, plain);
    }
}

#[test]
fn secrets_and_control_characters_reach_neither_form() {
    for flags in [&["--explain"][..], &["--explain", "--json"]] {
        let shown = text_report(EVENTFUL_LOG, flags);
        assert!(
            shown.contains("https://***@example.com") && shown.contains("HF_TOKEN=***"),
            "{shown}"
        );
        assert!(!shown.contains("hunter2") && !shown.contains("\\u00"), "{shown}");
        assert!(!shown.contains(|c: char| c.is_control() && c != '\n'), "{shown}");
    }
    let withheld = text_report(EVENTFUL_LOG, &["--explain", "--no-evidence"]);
    assert!(withheld.contains("line 14 (") && !withheld.contains("OutOfMemoryError"), "{withheld}");
    assert!(!withheld.contains("loss="), "{withheld}");
}

#[test]
fn a_long_line_is_cut() {
    let long = EVENTFUL_LOG.replace("out of memory.", &"out of memory. ".repeat(2000));
    let job = explain_bytes("train.log", long);
    let text = lines(find(&job, "interruption"))[0]["text"].as_str().unwrap();
    assert!(text.ends_with('…') && text.chars().count() <= 301, "{text}");
}

#[test]
fn line_numbers_are_the_same_in_every_encoding_and_on_standard_input() {
    let want = outline(&explain_bytes("train.log", EVENTFUL_LOG));
    let crlf = EVENTFUL_LOG.replace('\n', "\r\n");
    let utf16 = |to_bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("\u{feff}{crlf}").encode_utf16().flat_map(to_bytes).collect()
    };
    for (name, bytes) in [
        ("crlf.log", crlf.clone().into_bytes()),
        ("bom.log", format!("\u{feff}{EVENTFUL_LOG}").into_bytes()),
        ("no-last-newline.log", EVENTFUL_LOG.trim_end().into()),
        ("little-endian.log", utf16(u16::to_le_bytes)),
        ("big-endian.log", utf16(u16::to_be_bytes)),
        ("train.log.gz", gzip(EVENTFUL_LOG.as_bytes())),
    ] {
        assert_eq!(outline(&explain_bytes(name, bytes)), want, "{name}");
    }

    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, EVENTFUL_LOG).unwrap();
    let job = jobs(goodput().args(["report", "-", "--explain"]).stdin(File::open(&file).unwrap()))
        .remove(0);
    assert_eq!(outline(&job), want);
    assert_eq!(lines(find(&job, "end"))[0]["file"], "standard input");
}

/// Returns Megatron-LM's step lines as CRI records, 10 s apart.
fn cri_steps(steps: std::ops::RangeInclusive<u32>) -> String {
    let record = |step| {
        format!(
            "2026-03-01T10:{:02}:{}0Z stdout F {}\n",
            step / 6,
            step % 6,
            megatron::step(step).trim_end()
        )
    };
    steps.map(record).collect()
}

#[test]
fn each_rotated_file_of_a_container_counts_its_own_records() {
    let root = tempfile::tempdir().unwrap();
    let container = root.path().join("ml_train-0_0f6c1e52-8a4d-4b7e-9c31-5d2e7a9b4c10/main");
    fs::create_dir_all(&container).unwrap();
    fs::write(container.join("0.log.20260301-100100.gz"), gzip(cri_steps(1..=5).as_bytes()))
        .unwrap();
    let failure_in_two_records = "\
2026-03-01T10:01:21Z stderr P torch.OutOfMemory
2026-03-01T10:01:21Z stdout F unrelated
2026-03-01T10:01:21Z stderr F Error: CUDA out of memory.
";
    fs::write(container.join("0.log"), cri_steps(6..=8) + failure_in_two_records).unwrap();

    let job = explain(root.path()).remove(0);
    let place = |kind| {
        let line = &lines(find(&job, kind))[0];
        format!("{}:{}", line["file"].as_str().unwrap().rsplit('/').next().unwrap(), line["line"])
    };
    assert_eq!(place("startup"), "0.log.20260301-100100.gz:1");
    assert_eq!(place("interruption"), "0.log:4");
}

#[test]
fn interleaved_pods_and_docker_records_have_the_numbers_of_their_file() {
    let mut prefixed = String::new();
    let mut docker = String::new();
    for step in 1..=4 {
        let (time, text) = (format!("2026-03-01T10:00:{step}0Z"), megatron::step(step));
        for pod in 0..2 {
            writeln!(prefixed, "[pod/train-{pod}/main] {time} {}", text.trim_end()).unwrap();
        }
        let record = serde_json::json!({"log": format!("note\n{}\n", text.trim_end())});
        writeln!(docker, r#"{{"log":{},"stream":"stdout","time":"{time}"}}"#, record["log"])
            .unwrap();
    }
    prefixed +=
        "[pod/train-0/main] 2026-03-01T10:00:41Z torch.OutOfMemoryError: CUDA out of memory.\n";
    assert_lists(&explain_bytes("pods.log", prefixed), "interruption root_cause_line 9");
    assert_lists(&explain_bytes("docker.log", docker), "end no_end (4)");
}

#[test]
fn the_redraws_of_a_bar_share_a_line_and_the_right_one_is_quoted() {
    let mut log = "***** Running training *****\n  Total optimization steps = 100\n".to_owned();
    for step in 0..=20 {
        let seconds = 2 * step + if step > 10 { 600 } else { 0 };
        let elapsed = format!("{:02}:{:02}", seconds / 60, seconds % 60);
        write!(log, "\r{step:3}%|#         | {step}/100 [{elapsed}<02:00,  2.00s/it]").unwrap();
    }
    let job = explain_bytes("train.log", log + "\n");
    assert_lists(&job, "stall late_step_line (3) (3)");
    let texts: Vec<_> =
        lines(find(&job, "stall")).iter().map(|line| line["text"].to_string()).collect();
    assert!(texts[0].contains(" 10/100 ") && texts[1].contains(" 11/100 "), "{texts:?}");
}

#[test]
fn a_step_that_went_back_without_a_restart_is_set_aside() {
    let line = |second: u32, step: u32| {
        format!("2026-03-01 10:00:{second:02},000 INFO step {step} loss=2.0\n")
    };
    let steps = |range: std::ops::Range<u32>| {
        range.map(|step| line(5 * (step - 100), step)).collect::<String>()
    };
    let job = explain_bytes("train.log", steps(101..106) + &line(29, 3) + &steps(106..110));
    assert_lists(&job, "set_aside steps_went_on 6");
    let job = explain_bytes("train.log", steps(101..106) + &line(29, 3));
    assert_lists(&job, "set_aside too_few_lines_for_restart 6");
}

#[test]
fn a_traceback_that_python_ignored_is_cited_by_its_first_line() {
    let at_exit = "\
Exception ignored in: <function Loader.__del__ at 0x7f00>
Traceback (most recent call last):
  File \"loader.py\", line 9, in __del__
AttributeError: no attribute 'close'
";
    let job = explain_bytes("train.log", EVENTFUL_LOG.to_owned() + at_exit);
    assert_lists(&job, "set_aside harmless_error 20");
}

#[test]
fn an_end_line_that_a_script_echoed_after_a_crash_is_set_aside() {
    let crashed = EVENTFUL_LOG.lines().take(14).collect::<Vec<_>>().join("\n");
    let job = explain_bytes("train.log", crashed + "\nTraining completed\n");
    assert_lists(&job, "set_aside end_after_failure 15");
}

#[test]
fn the_text_folds_routine_checkpoints_and_keeps_the_slow_one() {
    let mut log = String::new();
    let mut now: jiff::Timestamp = "2026-03-01T10:00:00Z".parse().unwrap();
    let mut print = |after_secs: i64, text: String| {
        now += jiff::SignedDuration::from_secs(after_secs);
        writeln!(log, "{} INFO {text}", now.strftime("%Y-%m-%d %H:%M:%S,000")).unwrap();
    };
    for step in 1..=5000 {
        print(10, format!("step {step} loss=2.0"));
        if step % 5 == 0 {
            print(
                if step == 3000 { 9 } else { 2 },
                format!("saved checkpoint to /ckpt/step-{step}"),
            );
        }
    }
    let shown = text_report(&log, &["--explain"]);
    assert!(shown.lines().count() < 100, "{shown}");
    for wanted in
        ["Checkpoint · step 5 ·", "Checkpoint, 998 more times", "Checkpoint · step 3000 · 9.0s"]
    {
        assert!(shown.contains(wanted), "{wanted}: {shown}");
    }
    let job = explain_bytes("train.log", log);
    assert_eq!(
        decisions(&job).iter().filter(|decision| decision["kind"] == "checkpoint").count(),
        1000
    );
}

#[test]
fn the_text_says_when_no_line_shows_a_decision() {
    let shown =
        text_report(EVENTFUL_LOG, &["--explain"]).split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        shown.contains("10:01:45 Stall · step 7 · 5m 00s charged to stall Rule late_step_line:"),
        "{shown}"
    );
    assert!(
        shown.contains("This rests on no line. Nearby: before: line 10 (generic rule"),
        "{shown}"
    );
}

#[test]
fn forms_with_no_place_for_decisions_are_refused() {
    for flags in [&["--csv"][..], &["--by", "namespace"], &["--html", "-"]] {
        let output = goodput().args(["report", "-", "--explain"]).args(flags).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(
            message.contains(&format!("'--explain' cannot be used with '{}", flags[0])),
            "{message}"
        );
    }
}
