//! Plants a word in every text that a profile can capture, and searches for it in what leaves the
//! process.

use std::sync::Arc;

use crate::ledger::tests::script::{BUILT_IN, Rank, Script};
use crate::ledger::{self, LedgerInput, View};
use crate::model::digest::{Digest, EventKind};
use crate::model::redact::Policy;
use crate::model::redact::fields::HoldsLogText;
use crate::model::redact::figures_only::FiguresOnly;
use crate::model::settings::AccountingConfig;
use crate::parse::profile::{RESERVED_SLOTS, Slot};

/// Returns a workload of `attempts` attempts, in which each text is `planted_` and its slot's name.
/// Those words are not secrets, so only `FiguresOnly` removes them.
fn planted_log(attempts: u64) -> LedgerInput {
    let mut script = Script::new();
    script.print(Rank::Last, "output_dir=planted_output_dir,");
    let mut print_event = |kind: &str, fields: &str| {
        script.wait(30.0).print(Rank::Last, &format!(r#"{{"goodput_event": "{kind}", {fields}}}"#));
    };
    let phase = r#""key": "planted_key", "site": "planted_site", "outcome": "planted_outcome""#;
    for first_step in (0..attempts).map(|attempt| 10 * attempt) {
        print_event(
            "start",
            r#""model": "planted_model", "fold": "planted_fold", "gpu_model": "planted_gpu_model""#,
        );
        print_event("restore", &format!(r#""step": {first_step}, "path": "planted_path""#));
        for step in first_step + 1..=first_step + 10 {
            print_event("step", &format!(r#""step": {step}, "loss": 2.5, "planted_metric": 1"#));
        }
        print_event("phase_start", &format!(r#""phase": "planted_phase", {phase}"#));
        print_event("phase_end", &format!(r#""phase": "planted_phase", {phase}"#));
        let parameters = r#""parameters": {"planted_parameters": "planted_value"}"#;
        print_event("phase_end", &format!(r#""phase": "trial", {phase}, {parameters}"#));
        print_event("phase_start", r#""phase": "planted_unfinished""#);
        let step = first_step + 10;
        print_event("eval_done", &format!(r#""step": {step}, "planted_result": 1"#));
        print_event("save_done", &format!(r#""step": {step}, "path": "planted_path""#));
        print_event(
            "failure",
            r#""reason": "hardware", "node": "planted_node", "note": planted_line"#,
        );
    }
    let setting = Arc::new(AccountingConfig { has_detail: true, ..AccountingConfig::default() });
    LedgerInput { config: setting, ..script.ledger_input() }
}

/// Searches the `Debug` output, because that shows every field, even those that are not serialized.
#[track_caller]
fn assert_all_is_withheld(mut holder: impl HoldsLogText + std::fmt::Debug) {
    assert!(format!("{holder:?}").contains("planted_line"));
    holder.redact(&FiguresOnly { public_names: &BUILT_IN.public_names(), job_key: "" });
    let shown = format!("{holder:#?}");
    assert_eq!(Vec::from_iter(shown.lines().filter(|line| line.contains("planted"))), [""; 0]);
}

#[test]
fn the_planted_log_fills_every_text_that_a_profile_can_capture() {
    let workload = planted_log(3);
    // A job shows an output directory only as a part of its checkpoints' paths, and never the
    // log's name of its GPUs.
    let profiles = workload.sources[0].digest.profiles.iter();
    let in_digest =
        Vec::from_iter(profiles.map(|profile| (&profile.output_dirs, &profile.gpu_models)));
    let shown = format!("{:?} {in_digest:?}", ledger::jobs(&workload, View::AsOfLastLine));
    let texts = RESERVED_SLOTS.iter().filter(|(_, slot)| matches!(slot, Slot::Text(_)));
    // A reason is turned into one of a fixed set, and its text is not kept.
    let names = texts.map(|(name, _)| *name).filter(|name| *name != "reason");
    for name in names.chain(["fold", "metric", "result", "value", "line"]) {
        assert!(shown.contains(&format!("planted_{name}")), "{name} is not planted");
    }
    assert!(shown.contains("Exclude the node planted_node"));
}

#[test]
fn redaction_reaches_the_nodes_of_stragglers_and_of_missing_ranks() {
    let mut script = Script::new();
    script.start(60.0, 0).train_to(5);
    for line in [
        "STRAGGLER DETECTION WARNING: Some GPUs performance dropped: StragglerId(rank=1, node='planted_slow')",
        "[rank1]: Rank 1 successfully reached monitoredBarrier",
        "[rank0]: Rank 2 failed to pass monitoredBarrier in 1 ms, planted_line",
        "  host      : planted_host",
        "  rank      : 2",
    ] {
        script.print(Rank::Last, line);
    }
    let mut job = script.job();
    assert_eq!(job.efficiency.stragglers[0].node.as_deref(), Some("planted_slow"));
    let digest = (*script.ledger_input().sources[0].digest).clone();
    assert_eq!(digest.ranks.hosts[0].name, "planted_host");
    assert_all_is_withheld(digest);

    job.job.interruptions[0].missing_ranks[0].node = Some("planted_host".to_owned());
    assert_all_is_withheld(job);
}

#[test]
fn redaction_reaches_every_text_of_a_job_a_digest_and_a_compacted_history() {
    let workload = planted_log(3);
    ledger::jobs(&workload, View::AsOfLastLine).into_iter().for_each(assert_all_is_withheld);
    assert_all_is_withheld(workload.sources[0].digest.clone());
    let long = planted_log(200);
    let base = ledger::compact(&long, View::AsOfLastLine, f64::MAX, &|_| None).unwrap().history;
    assert_all_is_withheld(base);
}

#[test]
fn withholding_text_changes_no_figure() {
    let job = ledger::jobs(&planted_log(3), View::AsOfLastLine).remove(0);
    let mut withheld = job.clone();
    withheld.redact(&FiguresOnly { public_names: &BUILT_IN.public_names(), job_key: "" });
    let figures = |job: &crate::model::snapshot::Job| {
        let phases: u64 = job.phases.values().map(|phase| phase.count).sum();
        let lists = [job.checkpoints.len(), job.interruptions.len(), job.metrics.len()];
        (job.times, job.loss, job.metrics.get("checkpoint_saves").copied(), phases, lists)
    };
    assert_eq!(figures(&withheld), figures(&job));
}

/// A digest that an earlier version stored, or that another node sent, may be unmasked.
#[test]
fn text_that_reaches_the_ledger_unmasked_leaves_it_masked() {
    let mut workload = planted_log(2);
    let digest: &mut Digest = Arc::make_mut(&mut workload.sources[0].digest);
    for event in &mut digest.events {
        event.path = event.path.as_ref().map(|_| "s3://bob:swordfish@bucket/run".to_owned());
        if let EventKind::Failure(failure) = &mut event.kind {
            "RuntimeError: failed: curl -u bob:swordfish".clone_into(&mut failure.evidence);
        }
    }
    for (policy, evidence) in
        [(Policy::Masked, Some("RuntimeError: failed: curl ***")), (Policy::NoEvidence, None)]
    {
        Arc::make_mut(&mut workload.config).redaction = policy;
        let job = ledger::jobs(&workload, View::AsOfLastLine).remove(0);
        assert_eq!(job.interruptions[0].evidence.as_deref(), evidence);
        assert_eq!(job.checkpoints[0].path.as_deref(), Some("s3://***@bucket/run"));
        assert!(!format!("{job:?}").contains("swordfish"));
    }
}

#[test]
fn metrics_with_the_same_masked_name_are_both_kept_and_a_password_is_dropped() {
    let metrics = [("a:x@loss", 1.0), ("a:y@loss", 2.0), ("db_password", 1234.0), ("token", 3.0)];
    let metrics = metrics.map(|(name, value)| (name.to_owned(), value)).into();
    let mut job = crate::model::snapshot::Job { metrics, ..Default::default() };
    job.redact(&Policy::Masked);
    let kept = Vec::from_iter(job.metrics.iter().map(|(name, value)| (name.as_str(), *value)));
    assert_eq!(kept, [("***@loss", 1.0), ("***@loss~2", 2.0), ("token", 3.0)]);
}
