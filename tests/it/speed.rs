//! Data wait, slowdowns and throughput on recordings of real training jobs. Each job in
//! `tests/recorded/speed` timed its own steps and fetches, and `truth.json` has the totals.

use std::path::Path;

use serde_json::Value;

use crate::common::*;

/// A figure may miss the job's own record by this share of it.
const MAX_ERROR_SHARE: f64 = 0.05;
/// A job that never slowed down may show this share of its productive time as slowdown.
const MAX_HEALTHY_SLOWDOWN_SHARE: f64 = 0.01;

/// The recording whose steps become slow only because they wait for data.
const SLOWED_BY_DATA: &str = "mmengine-storage-slows";

struct Recording {
    name: String,
    truth: Value,
    job: Value,
}

fn recordings(directory: &Path) -> Vec<Recording> {
    let truths = glob::glob(&format!("{}/*/truth.json", directory.display())).unwrap();
    let load = |path: &Path| {
        let case = path.parent().unwrap();
        let input = ["pods", "files"].map(|name| case.join(name)).into_iter().find(|p| p.exists());
        let [job] = &report(&input.unwrap())[..] else { panic!("{case:?} is one job") };
        Recording {
            name: case.file_name().unwrap().to_string_lossy().into_owned(),
            truth: serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap(),
            job: job.clone(),
        }
    };
    truths.map(|path| load(&path.unwrap())).collect()
}

/// Compares a figure with its truth in every recording that has one above 0, and prints the rows
/// for the tables of accuracy in `docs/reference`. Returns how many recordings that was.
fn assert_close(field: &str, truth_field: &str) -> usize {
    let mut errors = Vec::new();
    for Recording { name, truth, job } in recordings(&recorded("speed")) {
        let Some(expected) = truth[truth_field].as_f64().filter(|value| *value > 0.0) else {
            continue;
        };
        let found = job["efficiency"][field].as_f64().unwrap_or(f64::NAN);
        let error = found / expected - 1.0;
        println!("| {name} | {field} | {expected:.1} | {found:.1} | {:+.1}% |", 100.0 * error);
        errors.push(error);
    }
    assert!(errors.iter().all(|error| error.abs() <= MAX_ERROR_SHARE), "{field}: {errors:?}");
    errors.len()
}

#[test]
fn data_wait_is_within_five_percent_of_each_jobs_own_record() {
    assert_eq!(assert_close("dataWaitTime", "data_wait_seconds"), 5);
}

#[test]
fn slowdown_time_is_within_five_percent_of_each_jobs_own_record() {
    assert_eq!(assert_close("slowdownTime", "slowdown_seconds"), 4);
}

#[test]
fn throughput_is_within_five_percent_of_each_jobs_own_record() {
    assert_eq!(assert_close("tokensPerSecond", "tokens_per_second"), 5);
    assert_eq!(assert_close("samplesPerSecond", "samples_per_second"), 1);
}

#[test]
fn a_job_that_logs_no_data_wait_has_none_and_not_zero() {
    let all = recordings(&recorded("speed"));
    let silent: Vec<_> =
        all.iter().filter(|case| case.truth["data_wait_seconds"].is_null()).collect();
    assert!(!silent.is_empty());
    for Recording { name, job, .. } in silent {
        assert_eq!(job["efficiency"]["dataWaitTime"], Value::Null, "{name}");
    }
}

#[test]
fn a_sudden_slowdown_is_listed_once_with_its_steps_and_what_coincided() {
    /// These jobs log every ten steps, so a change lies somewhere in one such interval.
    const MAX_STEP_ERROR: u64 = 10;
    let all = recordings(&recorded("speed"));
    let only_slowdown = |name: &str| {
        let case = all.iter().find(|case| case.name == name).unwrap();
        let [slowdown] = &case.job["efficiency"]["slowdowns"].as_array().unwrap()[..] else {
            panic!("{name}: {}", case.job["efficiency"])
        };
        let coincidences = slowdown["coincidedWith"].as_array().unwrap().iter();
        let kinds: Vec<&str> = coincidences.map(|entry| entry["kind"].as_str().unwrap()).collect();
        (&case.truth, slowdown, kinds)
    };
    for (name, expected_kinds) in [
        ("hf-slows-down", &[][..]),
        ("loop-slow-period", &[]),
        ("hf-slower-after-restart", &["restart"]),
    ] {
        let (truth, slowdown, kinds) = only_slowdown(name);
        let true_steps = &truth["slow_steps"];
        for (field, true_step) in [("fromStep", &true_steps[0]), ("toStep", &true_steps[1])] {
            let error = slowdown[field].as_u64().unwrap().abs_diff(true_step.as_u64().unwrap());
            assert!(error <= MAX_STEP_ERROR, "{name}: {slowdown}");
        }
        assert_eq!(kinds, expected_kinds, "{name}");
    }

    // Nearly all of this job's lost time must be in its data wait, and not be charged again.
    let (truth, slowdown, kinds) = only_slowdown(SLOWED_BY_DATA);
    let [charged, waited] =
        [&slowdown["lostTime"], &truth["data_wait_seconds"]].map(|secs| secs.as_f64().unwrap());
    assert!(kinds == ["data_wait"] && charged <= MAX_ERROR_SHARE * waited, "{slowdown}");
}

#[test]
fn a_job_that_never_slowed_down_shows_under_one_percent_of_slowdown() {
    let directories = ["", "tensorboard", "speed"].map(recorded);
    let all = directories.iter().flat_map(|directory| recordings(directory));
    let mut shares = Vec::new();
    for Recording { name, truth, job } in all {
        let is_healthy = truth["slow_steps"].is_null() && name != SLOWED_BY_DATA;
        if is_healthy && let Some(seconds) = job["efficiency"]["slowdownTime"].as_f64() {
            shares.push((seconds / job["productiveTime"].as_f64().unwrap().max(1.0), name));
        }
    }
    shares.sort_by(|a, b| b.0.total_cmp(&a.0));
    println!("{} healthy recordings have a figure: {shares:.4?}", shares.len());
    assert!(shares.len() >= 25 && shares[0].0 < MAX_HEALTHY_SLOWDOWN_SHARE);
}
