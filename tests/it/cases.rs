//! `goodput report` on the short logs in `tests/cases`, against their labels. The README there lists
//! the labels.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::common::*;

/// Returns the entries of one list, over all jobs.
fn every<'a>(jobs: &'a [Value], list: &str) -> Vec<&'a Value> {
    jobs.iter().flat_map(|job| job[list].as_array().unwrap()).collect()
}

fn is_within(got: Option<f64>, range: &Value) -> bool {
    got.is_some_and(|got| (range[0].as_f64().unwrap()..=range[1].as_f64().unwrap()).contains(&got))
}

fn is_near(got: Option<f64>, want: &Value, slack: f64) -> bool {
    got.is_some_and(|got| (got - want.as_f64().unwrap()).abs() <= slack)
}

/// Whether the steps are those wanted. Each may be numbered from 0 or from 1.
fn steps_match(got: &[Option<u64>], want: &Value) -> bool {
    let want = want.as_array().unwrap();
    got.len() == want.len()
        && got.iter().zip(want).all(|(got, want)| is_near(got.map(|step| step as f64), want, 1.0))
}

/// Returns the seconds in a sum of categories such as `checkpoint+evaluation`, over all jobs.
fn seconds(jobs: &[Value], names: &str) -> Option<f64> {
    let field = |name: &str| CATEGORIES.iter().find(|(known, _)| *known == name).unwrap().1;
    let timed = jobs.iter().filter(|job| !job["goodput"].is_null());
    let parts =
        timed.flat_map(|job| names.split('+').map(|name| job[field(name)].as_f64().unwrap()));
    parts.reduce(|sum, part| sum + part)
}

fn holds(label: &str, labels: &Value, jobs: &[Value]) -> bool {
    let want = &labels[label];
    let listed = || want.as_array().unwrap();
    let last = jobs.last().unwrap_or(&Value::Null);
    let steps = |list: &str| -> Vec<Option<u64>> {
        every(jobs, list).iter().map(|entry| entry["step"].as_u64()).collect()
    };
    match label {
        "notes" | "step_slack" => true,
        "jobs" => listed().contains(&jobs.len().into()),
        "status" => jobs.is_empty() || listed().contains(&last["status"]),
        "highest_step" => {
            let highest =
                jobs.iter().filter_map(|job| job["highestStep"].as_f64()).reduce(f64::max);
            is_near(highest, want, labels["step_slack"].as_f64().unwrap_or(1.0))
        }
        "total_steps" => jobs.iter().map(|job| &job["totalSteps"]).eq(listed()),
        "last_loss" => is_near(last["loss"].as_f64(), want, want.as_f64().unwrap().abs() / 100.0),
        "checkpoints" => {
            let mut steps = steps("checkpoints");
            steps.sort_unstable();
            steps.dedup();
            steps_match(&steps, want)
        }
        "checkpoint_count" => *want == every(jobs, "checkpoints").len(),
        "restored_steps" => steps_match(&steps("restores"), want),
        "interruptions" => is_within(Some(every(jobs, "interruptions").len() as f64), want),
        "reasons" => listed().iter().all(|reason| {
            every(jobs, "interruptions")
                .iter()
                .any(|interruption| interruption["reason"] == *reason)
        }),
        "goodput_range" => {
            let all = seconds(jobs, &CATEGORIES.map(|(name, _)| name).join("+"));
            is_within(seconds(jobs, "productive").zip(all).map(|(part, all)| part / all), want)
        }
        "seconds" => want
            .as_object()
            .unwrap()
            .iter()
            .all(|(names, range)| is_within(seconds(jobs, names), range)),
        "untimed" => *want == jobs.iter().all(|job| job["goodput"].is_null()),
        "no_advice" => {
            every(jobs, "advice").iter().all(|advice| !listed().contains(&advice["kind"]))
        }
        _ => panic!("`{label}` is not a label"),
    }
}

#[test]
fn each_case_gives_what_its_labels_say() {
    let paths = fs::read_dir(Path::new("tests/cases")).unwrap().map(|entry| entry.unwrap().path());
    let logs: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|end| end == "log")).collect();
    assert!(logs.len() > 30);
    let mut failures = Vec::new();
    for log in logs {
        let mut labels: Value =
            serde_json::from_slice(&fs::read(log.with_extension("expected.json")).unwrap())
                .unwrap();
        labels.as_object_mut().unwrap().entry("jobs").or_insert(vec![1].into());
        let mut jobs = report(&log);
        jobs.sort_by_key(|job| job["trainingStartTime"].as_str().map(str::to_owned));
        for (label, want) in labels.as_object().unwrap() {
            if !holds(label, &labels, &jobs) {
                failures.push(format!("{}: `{label}` should be {want}", log.display()));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
