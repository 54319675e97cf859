//! Tests of the comparison, on jobs that are written as an agent's JSON.

use serde_json::{Value, json};

use super::*;
use crate::model::snapshot::{Caveat, Seconds, Times};

/// Returns a measured job of 100 steps in 100 productive seconds, with `changes` to its fields.
fn job(changes: Value) -> Job {
    let mut fields = json!({
        "status": "Succeeded", "goodput": 1, "confidence": "measured", "productiveTime": 100,
        "efficiency": {"steps": 100},
    });
    fields.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    serde_json::from_value(fields).unwrap()
}

fn compare(a: Job, b: Job) -> Comparison {
    Comparison::new(Pair { a, b }).unwrap()
}

fn note<'a>(comparison: &'a Comparison, code: &str) -> Option<&'a str> {
    comparison.notes.iter().find(|note| note.code == code).map(|note| note.text.as_str())
}

fn spent(comparison: &Comparison, name: &str) -> Option<Pair<Option<f64>>> {
    let mut differences = comparison.differences.iter();
    differences.find(|part| part.name.name() == name).map(|part| part.spent)
}

#[test]
fn the_parts_add_up_to_the_whole_difference_and_swapping_the_runs_inverts_the_result() {
    let mut rng = fastrand::Rng::with_seed(18);
    for _ in 0..500 {
        let [a, b] = [(); 2].map(|()| {
            let mut job = job(json!({}));
            let mut times = PerCategory::from_fn(|_| f64::from(rng.u8(..3)) * rng.f64() * 1e4);
            times[Category::Productive] += 1.0;
            job.times = Times(Some(times));
            job.efficiency.tokens = Some(1e12 * rng.f64() + 1.0);
            job.efficiency.data_wait_time = rng.bool().then(|| Seconds(rng.f64() * 1e4));
            job.efficiency.slowdown_time = rng.bool().then(|| Seconds(rng.f64() * 1e4));
            job.caveats.extend(rng.bool().then_some(Caveat::ElapsedTimeOnly));
            job.caveats.extend(rng.bool().then_some(Caveat::HiddenPauses(None)));
            job
        });
        let per_token = |job: &Job| job.times.total().unwrap() / job.efficiency.tokens.unwrap();
        let (whole_a, whole_b) = (per_token(&a), per_token(&b));
        let inverse = compare(b.clone(), a.clone()).speedup;
        // Through JSON, where rounding to microseconds would erase these figures.
        let printed = serde_json::to_value(compare(a, b)).unwrap();
        let parts = printed["differences"].as_array().unwrap();
        let column = |key: &str| Vec::from_iter(parts.iter().filter_map(|part| part[key].as_f64()));
        for (key, whole) in [("a", whole_a), ("b", whole_b), ("seconds", whole_b - whole_a)] {
            let error = column(key).iter().sum::<f64>() - whole;
            assert!(error.abs() < 1e-12 * (whole_a + whole_b), "{key} in {printed}");
        }
        assert!(column("seconds").is_sorted_by(|one, next| one.abs() >= next.abs()));
        assert!((printed["speedup"].as_f64().unwrap() * inverse - 1.0).abs() < 1e-12);
    }
}

#[test]
fn progress_is_in_the_finest_unit_that_both_runs_count() {
    let all = || job(json!({"efficiency": {"steps": 100, "samples": 800, "tokens": 8000}}));
    for (efficiency, unit, speedup) in [
        (json!({"steps": 100, "samples": 1600, "tokens": 32000}), Unit::Tokens, 4.0),
        (json!({"steps": 100, "samples": 1600}), Unit::Samples, 2.0),
        (json!({"steps": 100}), Unit::Steps, 1.0),
    ] {
        let comparison = compare(all(), job(json!({"efficiency": efficiency})));
        assert_eq!((comparison.unit, comparison.speedup), (unit, speedup));
        assert_eq!(note(&comparison, "progress_in_steps").is_some(), unit == Unit::Steps);
    }
    let comparison = compare(job(json!({"gpus": 8})), job(json!({"gpus": 16})));
    assert!(note(&comparison, "progress_in_steps").unwrap().contains("8 in A and 16 in B"));
}

#[test]
fn a_part_that_only_one_run_shows_is_not_taken_for_zero_in_the_other() {
    let waiting = job(json!({
        "efficiency": {"steps": 100, "dataWaitTime": 40}, "evaluationTime": 50, "startupTime": 25,
    }));
    let mut silent = job(json!({}));
    silent.caveats = vec![Caveat::HiddenPauses(None), Caveat::ElapsedTimeOnly];
    let comparison = compare(waiting, silent);
    assert_eq!([spent(&comparison, "data_wait"), spent(&comparison, "evaluation")], [None; 2]);
    assert_eq!(spent(&comparison, "steps"), Some(Pair { a: Some(1.5), b: Some(1.0) }));
    assert_eq!(spent(&comparison, "startup"), Some(Pair { a: Some(0.25), b: None }));
    assert!(
        note(&comparison, "part_in_one_run").unwrap().starts_with("Only A shows its data wait")
    );
    assert!(note(&comparison, "time_not_shown").unwrap().ends_with("B is 1.50× as fast as A."));
}

#[test]
fn a_short_run_is_also_compared_without_its_start_up() {
    let short = job(json!({"startupTime": 100}));
    let long =
        job(json!({"startupTime": 100, "productiveTime": 12000, "efficiency": {"steps": 10000}}));
    let comparison = compare(short.clone(), long);
    assert!(comparison.speedup > 1.6);
    assert!(note(&comparison, "different_lengths").unwrap().ends_with("A is 1.20× as fast as B."));
    assert_eq!(note(&compare(short, job(json!({}))), "different_lengths"), None);
}

#[test]
fn money_is_compared_only_if_both_runs_are_fully_priced_in_one_currency() {
    let priced = || job(json!({"gpuCost": 50, "currency": "USD"}));
    let comparison = compare(priced(), job(json!({"gpuCost": 25, "currency": "USD"})));
    assert_eq!(comparison.cost_per_unit, Some(Pair { a: 0.5, b: 0.25 }));
    for (other, why) in [
        (json!({}), "only A has a cost"),
        (json!({"gpuCost": 25, "currency": "EUR"}), "different currencies"),
        (json!({"gpuCost": 25, "currency": "USD", "isCostPartial": true}), "had no price"),
    ] {
        let comparison = compare(priced(), job(other));
        assert_eq!((comparison.cost_per_unit, &comparison.currency), (None, &None));
        assert!(note(&comparison, "cost_not_compared").unwrap().contains(why));
    }
}

#[test]
fn an_estimate_or_an_older_agents_job_makes_the_comparison_an_estimate() {
    assert_eq!(compare(job(json!({})), job(json!({}))).confidence, Confidence::Measured);
    for (changes, code, words) in [
        (json!({"confidence": "estimated", "caveats": ["Why."]}), "estimate", "estimate. Why."),
        (json!({"efficiency": {}, "currentStep": 100, "avgStepTime": 1}), "older_agent", "B has"),
    ] {
        let comparison = compare(job(json!({})), job(changes));
        assert_eq!((comparison.speedup, comparison.confidence), (1.0, Confidence::Estimated));
        assert!(note(&comparison, code).unwrap().contains(words));
    }
}

#[test]
fn a_run_with_no_rate_is_refused_with_the_reason() {
    for (changes, reason) in [
        (json!({"productiveTime": 0, "lostWorkTime": 100}), "all its steps were lost"),
        (json!({"productiveTime": 0, "startupTime": 9, "goodput": null}), "has logged no step"),
        (json!({"productiveTime": null, "caveats": ["Why."]}), "has no known times. Why."),
        (json!({"efficiency": {}, "avgStepTime": 1}), "does not number its steps"),
    ] {
        let error = Comparison::new(Pair { a: job(json!({})), b: job(changes) }).unwrap_err();
        assert!(error.side == "B" && error.to_string().contains(reason), "{error}");
    }
}
