//! Each built-in profile on its sample log in `tests/samples`, against a golden result, and on that
//! log as users often have it: truncated, re-encoded or prefixed.
//!
//! `UPDATE_GOLDEN=1` rewrites the golden results.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::common::*;

fn sample(profile: &str) -> PathBuf {
    Path::new("tests/samples").join(profile).with_extension("log")
}

fn profile_names() -> Vec<String> {
    let list =
        String::from_utf8(goodput().args(["profile", "list"]).output().unwrap().stdout).unwrap();
    let rows = list.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
    let names: Vec<String> =
        rows.filter(|row| row[1] == "profile").map(|row| row[0].to_owned()).collect();
    assert!(names.len() > 20);
    names
}

/// Returns the only job in `path`, without its ID, which depends on the file's location.
fn only_job(path: &Path) -> Value {
    let mut jobs = report(path);
    assert_eq!(jobs.len(), 1, "{path:?}");
    jobs[0].as_object_mut().unwrap().remove("id");
    jobs.remove(0)
}

fn job_from_bytes(profile: &str, bytes: impl AsRef<[u8]>) -> Value {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join(format!("{profile}.log")), bytes).unwrap();
    let mut job = only_job(directory.path());
    job["kind"].take();
    job
}

#[test]
fn each_profile_is_detected_and_gives_its_golden_result() {
    for profile in profile_names() {
        let job = only_job(&sample(&profile));
        let golden = sample(&profile).with_extension("json");
        assert_eq!(job["profile"], profile);
        if std::env::var_os("UPDATE_GOLDEN").is_some() {
            fs::write(&golden, format!("{job:#}\n")).unwrap();
        }
        let want: Value = serde_json::from_slice(&fs::read(golden).unwrap()).unwrap();
        assert_eq!(
            job, want,
            "if {profile} is right now, run: UPDATE_GOLDEN=1 cargo test --test it samples::"
        );
    }
}

/// Most samples describe the same events, so their figures are known. This catches an accounting
/// error that rewriting the golden results would hide.
#[test]
fn samples_of_the_same_events_give_the_same_figures() {
    let others = ["mlperf", "nanogpt", "nvflare", "optuna", "stable-baselines3"];
    for profile in profile_names().iter().filter(|profile| !others.contains(&profile.as_str())) {
        let job = only_job(&sample(profile));
        let seconds =
            ["productiveTime", "lostWorkTime", "startupTime", "rescheduleTime", "resumeTime"]
                .map(|field| job[field].as_f64().unwrap().round());
        assert_eq!(seconds, [40.0, 9.0, 10.0, 30.0, 10.0], "{profile}");
        assert_eq!(
            json!([job["stepReports"], job["checkpointCount"], job["interruptions"][0]["reason"]]),
            json!([24, 2, "oom"]),
            "{profile}"
        );
    }
}

#[test]
fn a_log_whose_beginning_is_missing_is_still_recognized() {
    for profile in profile_names() {
        let text = fs::read_to_string(sample(&profile)).unwrap();
        let lines: Vec<&str> = text.split_inclusive('\n').collect();
        let whole = job_from_bytes(&profile, &text);
        let rest = job_from_bytes(&profile, lines[lines.len() / 4..].concat());
        for field in ["profile", "status", "currentStep", "loss", "interruptionCount"] {
            assert_eq!(rest[field], whole[field], "{field} of {profile}");
        }
    }
}

#[test]
fn encodings_titles_and_prefixes_change_nothing() {
    for profile in profile_names() {
        let text = fs::read_to_string(sample(&profile)).unwrap();
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let mut variants: Vec<(&str, Vec<u8>)> = vec![
            ("UTF-16LE", windows.encode_utf16().flat_map(u16::to_le_bytes).collect()),
            ("UTF-16BE", windows.encode_utf16().flat_map(u16::to_be_bytes).collect()),
            ("CRLF and a mark", windows.into()),
            (
                "a prompt",
                format!("Run of 1 March\n\nme@login:~$ kubectl logs train\n{text}me@login:~$ \n")
                    .into(),
            ),
        ];
        // Skip Determined, whose sample already has the prefixes of its own log manager.
        if profile != "determined" {
            variants.push((
                "--prefix",
                text.lines()
                    .flat_map(|line| ["[pod/train-x7k2p/main] ", line, "\n"])
                    .collect::<String>()
                    .into(),
            ));
        }
        let want = job_from_bytes(&profile, &text);
        for (name, bytes) in variants {
            assert_eq!(job_from_bytes(&profile, bytes), want, "{profile} with {name}");
        }
    }
}

#[test]
fn the_interleaved_pods_of_one_job_count_once() {
    let text = fs::read_to_string(sample("torchtitan")).unwrap();
    let both = text.lines().flat_map(|line| {
        ["[pod/llama-0-x7k2p/main] ", line, "\n[pod/llama-1-b4c9d/main] ", line, "\n"]
    });
    assert_eq!(
        job_from_bytes("torchtitan", both.collect::<String>()),
        job_from_bytes("torchtitan", &text)
    );
}

#[test]
fn other_date_spellings_and_grouped_thousands_give_the_same_figures() {
    let figures = |date: &dyn Fn(u32) -> String, step: &dyn Fn(u32) -> String| {
        let line = |n: u32| {
            format!("{} INFO step {} loss 2.5\n", date(5 * n + 20 * u32::from(n > 5)), step(n))
        };
        let job = job_from_bytes("train", (1..8).map(line).collect::<String>());
        json!([job["currentStep"], job["productiveTime"], job["stallTime"]])
    };
    for spelling in [
        "2026-03-01 10:00:",
        "2026/03/01 10:00:",
        "03/01/2026 10:00:",
        "01.03.2026 10:00:",
        "Mar  1 10:00:",
        "01-Mar-2026 10:00:",
        "10:00:",
    ] {
        for separator in ["", ",", "_"] {
            let got = figures(&|second| format!("{spelling}{second:02}"), &|n| {
                format!("{n}{separator}000")
            });
            assert_eq!(got, json!([7000, 30.0, 20.0]), "{spelling} {separator}");
        }
    }
}

#[test]
fn programs_that_do_not_train_are_not_jobs() {
    let directory = Path::new("tests/not-training");
    assert!(fs::read_dir(directory).unwrap().count() > 15);
    assert_eq!(report(directory), [] as [Value; 0]);
}

#[test]
fn the_manual_has_a_row_for_each_profile() {
    let manual = include_str!("../../docs/reference/frameworks.md");
    for profile in profile_names() {
        assert!(manual.contains(&format!("| `{profile}`")), "{profile}");
    }
}

#[test]
fn text_that_an_editor_has_changed_gets_a_warning_that_names_the_change() {
    let text = fs::read_to_string(sample("generic")).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    let prefixed = text.lines().map(|line| format!("[pod/gpt-0/main] {line}\r")).collect();
    for (changed, cause) in [
        (prefixed, "CR alone"),
        (text.replace('\n', "\r"), "CR alone"),
        (text.replace(' ', "\u{a0}"), "no-break spaces"),
    ] {
        fs::write(&file, changed).unwrap();
        let stderr = goodput().arg("report").arg(file.path()).output().unwrap().stderr;
        assert!(String::from_utf8(stderr).unwrap().contains(cause), "{cause}");
    }
}
