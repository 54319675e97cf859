//! A job's detail: the lists of its timeline, attempts, checkpoints, evaluations, samples and
//! trials.

use std::sync::Arc;

use serde_json::{Value, json};

use super::script::{BUILT_IN, OOM, Rank, Script, only_job, parse_source};
use crate::commands::demo;
use crate::ledger::totals::compacted;
use crate::ledger::{self, LedgerInput, View, compaction};
use crate::model::job_key::JobKey;
use crate::model::settings::AccountingConfig;
use crate::model::snapshot::{AccountedJob, Category, Job, PerCategory};
use crate::util::codec;

fn job_with_detail(workload: LedgerInput) -> AccountedJob {
    let setting = Arc::new(AccountingConfig { has_detail: true, ..AccountingConfig::default() });
    only_job(ledger::jobs(&LedgerInput { config: setting, ..workload }, View::AsOfLastLine))
}

fn job_from_logs(logs: &[(&str, &[u8])]) -> AccountedJob {
    let sources = logs.iter().map(|(path, log)| parse_source(&BUILT_IN, path, [*log].into_iter()));
    job_with_detail(LedgerInput::new(&JobKey::new("job"), sources.collect()))
}

/// Returns the JSON values of `fields`, for each entry of the detail's `list`.
fn columns(job: &Job, list: &str, fields: &[&str]) -> Value {
    let list = serde_json::to_value(&job.detail).unwrap()[list].take();
    let row = |entry: &Value| fields.iter().map(|field| entry[field].clone()).collect::<Value>();
    list.as_array().unwrap().iter().map(row).collect()
}

/// Asserts that the detail's timeline has no gap, and adds up to the job's time in each category.
#[track_caller]
fn assert_timeline_covers_the_job(job: &Job) {
    let (mut times, mut reached) = (PerCategory::ZERO, 0.0);
    for span in &job.detail.as_ref().unwrap().timeline {
        assert!((span.offset.0 - reached).abs() < 1e-6, "{span:?} after {reached}");
        reached += span.duration.0;
        let parts = span.times.clone().into_iter().chain(span.category.zip(Some(span.duration)));
        parts.for_each(|(category, seconds)| times[category] += seconds.0);
    }
    for category in Category::ALL {
        let (got, want) = (times[category], job.times.get(category).unwrap());
        assert!((got - want).abs() < 1.0, "{category:?}: {got} but {want}");
    }
}

fn rolled_back() -> Script {
    let mut script = Script::two_pods();
    script.start(60.0, 0).train_to(50).evaluate(10.0).save(20.0).train_to(70).evaluate(10.0);
    script.save(20.0).train_to(80).wait(5.0).print(Rank::Last, OOM);
    script.new_pods(120.0).start(90.0, 50).train_to(100).finish_training();
    script
}

#[test]
fn a_rollback_shows_in_every_list() {
    let job = job_with_detail(rolled_back().ledger_input());
    assert_eq!(
        columns(&job, "timeline", &["category", "attempt", "offset", "fromStep", "toStep"]),
        json!([
            ["startup", 1, 0.0, 0, 0],
            ["productive", 1, 60.0, 0, 50],
            ["evaluation", 1, 560.0, 50, 50],
            ["checkpoint", 1, 570.0, 50, 50],
            ["lost_work", 1, 590.0, 50, 70],
            ["evaluation", 1, 790.0, 70, 70],
            ["checkpoint", 1, 800.0, 70, 70],
            ["lost_work", 1, 820.0, 70, 80],
            ["reschedule", 2, 925.0, 80, 80],
            ["resume", 2, 1045.0, 50, 50],
            ["productive", 2, 1135.0, 50, 100],
        ])
    );
    assert_eq!(
        columns(
            &job,
            "attempts",
            &["offset", "duration", "firstStep", "lastStep", "outcome", "reason", "interruption"]
        ),
        json!([
            [0.0, 925.0, 1, 80, "interrupted", "oom", 0],
            [1045.0, 590.0, 51, 100, "finished", null, null]
        ])
    );
    assert_eq!(columns(&job, "attempts", &["nodes"])[0], json!([["node-0", "node-1"]]));
    let validated = json!({"validation_loss": 2.6});
    assert_eq!(
        columns(&job, "checkpoints", &["step", "offset", "lost", "values"]),
        json!([[50, 590.0, false, validated], [70, 820.0, true, validated]])
    );
    assert_eq!(columns(&job, "evaluations", &["step", "lost"]), json!([[50, false], [70, true]]));

    let samples = &job.detail.as_ref().unwrap().samples;
    let lost: Vec<_> =
        samples.iter().filter(|sample| sample.lost).filter_map(|sample| sample.step).collect();
    assert_eq!((samples.len(), lost), (130, (51..=80).collect()));
    assert_eq!(
        columns(&job, "samples", &["step", "offset", "attempt", "values"])[80],
        json!([51, 1145.0, 2, {"loss": 2.5}])
    );
}

#[test]
fn the_detail_is_present_only_on_request_and_survives_json() {
    let mut script = rolled_back();
    assert!(serde_json::to_value(script.job().job).unwrap().get("detail").is_none());

    script
        .logs
        .values_mut()
        .for_each(|log| *log = log.replace("2.5E+00 |", "nan | grad norm: nan |"));
    let written = serde_json::to_string(&job_with_detail(script.ledger_input()).job).unwrap();
    assert!(written.contains(r#""gradient_norm":null"#));
    let read: Job = serde_json::from_str(&written).unwrap();
    assert_eq!(serde_json::to_string(&read).unwrap(), written);
}

#[test]
fn lines_with_no_step_number_get_the_steps_of_the_bar() {
    let job = job_from_logs(&demo::RECORDING);
    assert_timeline_covers_the_job(&job);
    let samples = &job.detail.as_ref().unwrap().samples;
    let steps: Vec<_> = samples.iter().map(|sample| (sample.step.unwrap(), sample.lost)).collect();
    let first = (10..=90).step_by(10).map(|step| (step, step > 80));
    let second = (90..=180).step_by(10).map(|step| (step, false));
    assert_eq!(steps, first.chain(second).collect::<Vec<_>>());
}

#[test]
fn a_long_history_is_bounded_and_still_adds_up() {
    let mut script = Script::new();
    script.start(60.0, 0);
    for round in 1..=2500 {
        script.train_to(4 * round).save(20.0);
        if round % 500 == 0 {
            script
                .train_to(4 * round + 2)
                .print(Rank::Last, OOM)
                .new_pods(60.0)
                .start(30.0, 4 * round);
        }
    }
    let whole = job_with_detail(script.train_to(10_020).ledger_input());
    assert_timeline_covers_the_job(&whole);
    let detail = whole.detail.as_ref().unwrap();
    assert!(detail.timeline.len() < 4400 && detail.samples.len() <= 1024);

    let setting = Arc::new(AccountingConfig { has_detail: true, ..AccountingConfig::default() });
    let compact = |script: &Script| {
        let workload = LedgerInput { config: setting.clone(), ..script.ledger_input() };
        compaction::compact(&workload, View::AsOfLastLine, f64::MAX, &|_| None).unwrap().history
    };
    let base = codec::encode(&compact(&script));
    let base: Option<Arc<compacted::CompactedHistory>> = Some(codec::decode(&base).unwrap());
    assert!(base.as_ref().unwrap().job_at_cut.job.detail.is_none());
    let compacted_job =
        job_with_detail(LedgerInput { compacted: base.clone(), ..script.ledger_input() });
    assert_timeline_covers_the_job(&compacted_job);
    let fields = ["number", "lastStep", "outcome", "reason", "interruption"];
    let [want, got] = [&whole, &compacted_job].map(|job| columns(job, "attempts", &fields));
    assert!(want.as_array().unwrap().ends_with(got.as_array().unwrap()), "{want} {got}");

    // Roll back to a checkpoint inside the compacted history.
    script.print(Rank::Last, OOM).new_pods(60.0).start(30.0, 4000).train_to(4020);
    assert_timeline_covers_the_job(&job_with_detail(LedgerInput {
        compacted: base,
        ..script.ledger_input()
    }));
}

#[test]
fn a_sweep_lists_its_trials() {
    let job = job_from_logs(&[("search.log", include_bytes!("../../../tests/samples/optuna.log"))]);
    assert_eq!(
        columns(&job, "trials", &["id", "state", "hyperparameters", "duration", "steps", "value"]),
        json!([
            ["0", "complete", {"lr": "0.01"}, 20.0, 20, 0.5],
            ["1", "complete", {"lr": "0.01"}, 22.0, 20, 0.25],
            ["2", "complete", {"lr": "0.01"}, 90.0, 20, 0.4],
            ["3", "failed", {"lr": "0.5"}, 5.0, 20, null],
            ["4", "complete", {"lr": "0.01"}, 21.0, 20, 0.3],
            ["5", "pruned", {}, 8.0, 20, null],
        ])
    );
}

#[test]
fn trials_that_ran_side_by_side_have_no_start_unless_the_log_gives_it() {
    let log = include_str!("../../../tests/samples/optuna.log").replace("Trial 0 ", "Trial 9 ");
    let job = job_from_logs(&[("search.log", log.as_bytes())]);
    assert_eq!(columns(&job, "trials", &["start"]), json!(vec![[Value::Null]; 6]));

    let log = br#"{"goodput_event": "start", "time": 1772359200}
{"goodput_event": "phase_start", "time": 1772359210, "phase": "trial", "key": "a", "parameters": {"lr": 0.1}}
{"goodput_event": "phase_start", "time": 1772359220, "phase": "trial", "key": "b", "parameters": {"lr": 0.2}}
{"goodput_event": "phase_end", "time": 1772359250, "phase": "trial", "key": "b", "value": 1.5}
"#;
    assert_eq!(
        columns(
            &job_from_logs(&[("own.log", log)]),
            "trials",
            &["id", "state", "hyperparameters", "start", "value"]
        ),
        json!([
            ["b", "complete", {"lr": "0.2"}, "2026-03-01T10:00:20Z", 1.5],
            ["a", "running", {"lr": "0.1"}, "2026-03-01T10:00:10Z", null],
        ])
    );
}

#[test]
fn a_checkpoint_has_the_id_that_the_log_gives() {
    let job =
        job_from_logs(&[("trial.log", include_bytes!("../../../tests/samples/determined.log"))]);
    assert_eq!(
        columns(&job, "checkpoints", &["step", "id", "values"])[0],
        json!([10, "0b7e4c52-1f3a-4d6e-9a08-5c2d7e9f1abc", {"eval_accuracy": 0.75, "validation_loss": 6.0}])
    );
}
