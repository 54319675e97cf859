//! Replays recorded jobs record by record, as if they were live, to check when `stalled` fires. Set
//! `GOODPUT_TEST_RECORDED` to use another directory of recordings.

use std::path::Path;
use std::sync::Arc;

use super::script::BUILT_IN;
use crate::ledger::{self, DEFAULT_TIMEOUT_SECS, Source, View};
use crate::model::job_key::JobKey;
use crate::model::snapshot::Alert;
use crate::parse::frame::Scratch;
use crate::parse::reader::Reader;
use crate::platform::logfile::discover;
use crate::util::time::{self, Time};

fn time_of(record: &[u8]) -> Time {
    time::parse(record).unwrap().0.time
}

/// Describes each time that the `stalled` alert fired: after how much silence, and at which step.
fn stalls(case: &Path) -> Vec<String> {
    let paths = glob::glob(&format!("{}/pods/*/*/*.log", case.display())).unwrap().flatten();
    let logs: Vec<_> = paths
        .map(|path| (std::fs::read(&path).unwrap(), Arc::new(discover::identify(&path).1)))
        .collect();
    let mut records: Vec<(usize, &[u8])> = Vec::new();
    for (index, (log, _)) in logs.iter().enumerate() {
        records.extend(log.split_inclusive(|byte| *byte == b'\n').map(|record| (index, record)));
    }
    records.sort_by(|a, b| time_of(a.1).total_cmp(&time_of(b.1)));
    let (mut now, end) = (time_of(records[0].1), time_of(records[records.len() - 1].1));
    let mut readers: Vec<_> = logs.iter().map(|_| Reader::new(BUILT_IN.clone(), now)).collect();
    let mut records = records.into_iter().peekable();
    let mut stalls = Vec::new();
    let mut was_stalled = false;
    while now < end {
        while let Some((index, record)) = records.next_if(|(_, record)| time_of(record) <= now) {
            readers[index].push(record, &mut Scratch::default());
        }
        let sources = readers.iter().zip(&logs).map(|(reader, (_, origin))| Source {
            origin: origin.clone(),
            digest: Arc::new(reader.clone().into_digest()),
        });
        let view = View::Live { now, timed_out: false, timeout: DEFAULT_TIMEOUT_SECS };
        let job = ledger::jobs(
            &crate::ledger::LedgerInput::new(&JobKey::new("job"), sources.collect()),
            view,
        )
        .pop();
        let step = job.as_ref().and_then(|job| job.current_step);
        let stalled = job.filter(|job| job.alerts.contains(&Alert::Stalled));
        let is_new = !std::mem::replace(&mut was_stalled, stalled.is_some());
        if is_new && let Some(job) = stalled {
            stalls.push(format!("{:?} at step {step:?}", job.progress_age));
        }
        now += 0.5;
    }
    stalls
}

#[test]
fn no_recorded_job_is_stalled_unless_it_hung_or_was_killed() {
    let default_directory = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recorded");
    let directory = std::env::var("GOODPUT_TEST_RECORDED").unwrap_or(default_directory.to_owned());
    let (mut healthy, mut caught) = (0, 0);
    for truth in glob::glob(&format!("{directory}/*/truth.json")).unwrap().flatten() {
        let (case, text) = (truth.parent().unwrap(), std::fs::read(&truth).unwrap());
        let truth: serde_json::Value = serde_json::from_slice(&text).unwrap();
        let hung_for = truth["seconds"]["stall"].as_f64().unwrap_or(0.0);
        let deaths = truth["interruptions"].as_array().map_or(0, Vec::len);
        let after = stalls(case);
        println!(
            "{:?}: {hung_for:.0} s of hangs, {deaths} deaths, stalled after {after:?}",
            case.file_name().unwrap()
        );
        assert!(after.is_empty() || hung_for > 0.0 || deaths > 0, "{case:?}");
        healthy += usize::from(hung_for == 0.0 && deaths == 0);
        caught += usize::from(hung_for > 0.0 && !after.is_empty());
    }
    assert!(healthy > 0 && caught > 0);
}
