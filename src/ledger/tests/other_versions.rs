//! Records that an earlier or a later version wrote are read, and lose only what is unknown.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::compaction::compacted_once;
use super::script::{OOM, Rank, Script, only_job};
use crate::ledger::totals::sums::Sums;
use crate::ledger::{self, CompactedHistory, LedgerInput, View};
use crate::model::digest::{Digest, EventKind};
use crate::model::event::Reason;
use crate::model::snapshot::detail::AttemptOutcome;
use crate::model::snapshot::{Alert, Caveat, GpuSource, Job, Status};
use crate::util::codec::{decode_plain, encode_plain};

/// Encodes a value as MessagePack, replaces whole strings in it, and decodes it again.
#[track_caller]
fn with_strings_replaced<T: Serialize + DeserializeOwned>(value: &T, pairs: &[(&str, &str)]) -> T {
    let mut record = encode_plain(value);
    for (old, new) in pairs {
        let (old_bytes, new_bytes) = (encode_plain(old), encode_plain(new));
        let positions: Vec<usize> = memchr::memmem::find_iter(&record, &old_bytes).collect();
        assert!(!positions.is_empty(), "the record has no `{old}`");
        for position in positions.into_iter().rev() {
            record.splice(position..position + old_bytes.len(), new_bytes.iter().copied());
        }
    }
    decode_plain(&record).unwrap()
}

/// Returns a job that ran out of memory, after `edit` has rewritten its digest.
fn job_with_digest(edit: impl FnOnce(&Digest) -> Digest) -> Job {
    let mut script = Script::new();
    script.start(60.0, 0).train_to(10).save(20.0).train_to(15).print(Rank::Last, OOM);
    let mut workload = script.ledger_input();
    let [source] = &mut workload.sources[..] else { panic!("the script has one log") };
    source.digest = Arc::new(edit(&source.digest));
    only_job(ledger::jobs(&workload, View::AsOfLastLine)).job
}

#[test]
fn a_digest_with_an_unknown_reason_and_role_keeps_its_failure() {
    let job = job_with_digest(|digest| {
        with_strings_replaced(digest, &[("oom", "cosmic_ray"), ("root", "accomplice")])
    });
    assert_eq!((job.status, job.current_step, job.checkpoint_count), (Status::Failed, Some(15), 1));
    assert_eq!(job.interruptions[0].reason, Reason::Unknown);
}

#[test]
fn a_digest_with_an_unknown_event_that_has_data_loses_only_that_event() {
    let job = job_with_digest(|digest| {
        let read = with_strings_replaced(digest, &[("failure", "data_stall")]);
        assert_eq!(read.events.len(), digest.events.len());
        assert_eq!(read.events.last().unwrap().kind, EventKind::Unknown);
        read
    });
    assert_eq!((job.current_step, job.checkpoint_count, job.interruption_count), (Some(15), 1, 0));
}

#[test]
fn interruptions_with_different_unknown_reasons_are_all_counted() {
    let causes = [((Reason::Oom, None), 2.0), ((Reason::Hang, None), 3.0)].into();
    let sums = Sums { causes, ..Sums::default() };
    let read = with_strings_replaced(&sums, &[("oom", "cosmic_ray"), ("hang", "flood")]);
    assert_eq!(read.causes, [((Reason::Unknown, None), 5.0)].into());
}

#[test]
fn a_compacted_history_with_unknown_variants_keeps_its_totals() {
    let (_, twins) = compacted_once();
    let mut history = CompactedHistory::clone(twins.compacted_input().compacted.as_ref().unwrap());
    history.job_at_cut.job.gpu_source = Some(GpuSource::Simulated);
    let read = with_strings_replaced(&history, &[("Training", "Paused"), ("simulated", "cloud")]);
    assert_eq!(read.job_at_cut.job.status, Status::Unrecognized);
    assert_eq!(read.job_at_cut.job.gpu_source, Some(GpuSource::Unknown));
    assert_eq!(read.job_at_cut.sums.times, history.job_at_cut.sums.times);
}

#[test]
fn a_later_agents_json_is_read() {
    let job: Job = serde_json::from_value(json!({
        "id": "a",
        "status": {"Paused": {"by": "operator"}},
        "alerts": ["hot", "slow"],
        "detail": {
            "timeline": [{
                "offset": 0, "duration": 9, "fromStep": 0, "toStep": 1,
                "category": "data_loading", "times": {"data_loading": 4, "stall": 5},
            }],
            "attempts": [{"number": 1, "nodes": [], "outcome": "migrated"}],
        },
    }))
    .unwrap();
    assert_eq!((job.status, job.alerts), (Status::Unrecognized, vec![Alert::Other, Alert::Slow]));
    let detail = job.detail.unwrap();
    assert_eq!((detail.timeline[0].category, detail.timeline[0].times.len()), (None, 1));
    assert_eq!(detail.attempts[0].outcome, AttemptOutcome::Unknown);
}

#[test]
fn a_caveat_that_was_compacted_in_a_released_wording_is_listed_once() {
    const RELEASED: &str = "An attempt ended with no word of why. It is taken to end at its last \
        line, so a silent hang before a kill reads as rescheduling.";
    let (mut script, mut twins) = compacted_once();
    let caveats = |input: LedgerInput| {
        let mut history = CompactedHistory::clone(input.compacted.as_ref().unwrap());
        history.add_caveat(Caveat::Other(RELEASED.to_owned()));
        let base = Some(Arc::new(decode_plain(&encode_plain(&history)).unwrap()));
        only_job(ledger::jobs(&LedgerInput { compacted: base, ..input }, View::AsOfLastLine))
            .job
            .caveats
    };
    assert_eq!(caveats(twins.compacted_input()), [Caveat::NoFailureMessage]);

    // A second silent death makes the ledger find the same caveat anew.
    twins.read(&mut script.new_pods(60.0).start(90.0, 14_000).train_to(14_010).logs);
    assert_eq!(caveats(twins.compacted_input()), [Caveat::NoFailureMessage]);
}
