//! Jobs computed from the exchange equal those that `goodput report` computes from all the logs.

use std::collections::BTreeMap;

use super::memory_exchange::BackendKind;
use super::world::World;
use crate::ledger::tests::script::{BUILT_IN, Script, T0, only_job, parse_source};
use crate::ledger::tests::simulated::{script as random_job, seeds};
use crate::ledger::{self, View};
use crate::model::job_key::JobKey;
use crate::model::snapshot::{AccountedJob, Category, Status};
use crate::platform::exchange::{JobRecords, SharedJob, SharedSource};

#[test]
fn digests_merged_in_any_order_and_any_number_of_times_give_the_ledger_of_all_logs() {
    let key = JobKey::new("gpt");
    for seed in seeds(30) {
        let script = random_job(seed);
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut copies = Vec::new();
        for (path, log) in &script.logs {
            for length in [rng.usize(..log.len()), rng.usize(..log.len()), log.len()] {
                let parsed = parse_source(&BUILT_IN, path, [&log.as_bytes()[..length]].into_iter());
                // Clocks do not decide which copy wins.
                let published = SharedSource {
                    origin: parsed.origin,
                    digest: parsed.digest,
                    as_of: T0 * rng.f64(),
                    ..SharedSource::default()
                };
                let mut copy = JobRecords::new(&key);
                copy.put_source(&published, crate::model::redact::Policy::Masked);
                copies.extend(vec![copy; rng.usize(1..4)]);
            }
        }
        let mut merged = || {
            let mut rest = copies.clone();
            while rest.len() > 1 {
                let taken = rest.swap_remove(rng.usize(..rest.len()));
                let into = rng.usize(..rest.len());
                let sent = taken.encode().unwrap();
                rest[into].merge(&JobRecords::decode(&sent).unwrap());
            }
            rest.remove(0)
        };
        let one = merged();
        let other = merged();
        let mut shared = SharedJob::default();
        assert!(one == other, "seed {seed}");
        shared.update(&one, &[]);
        let workload = crate::ledger::LedgerInput::new(
            &key,
            shared.sources.values().map(SharedSource::to_ledger_source).collect(),
        );
        assert_eq!(
            only_job(ledger::jobs(&workload, View::AsOfLastLine)),
            script.job(),
            "seed {seed}"
        );
    }
}

/// Logs the script's lines at their times, and calls `after_line` after each. Pods are placed on
/// the nodes in turn.
pub fn play(world: &mut World, script: &Script, mut after_line: impl FnMut(&mut World)) {
    let mut lines: Vec<(f64, &String, &str)> = Vec::new();
    for (path, log) in &script.logs {
        for record in log.lines() {
            let (timestamp, text) = record.split_once(" stdout F ").unwrap();
            let at = timestamp.parse::<jiff::Timestamp>().unwrap().as_duration().as_secs_f64();
            lines.push((at - T0, path, text));
        }
    }
    lines.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut nodes = BTreeMap::new();
    for (at, path, text) in lines {
        world.run_until(at);
        let next = nodes.len() % world.nodes.len();
        world.say(*nodes.entry(path.split('/').next()).or_insert(next), path, text);
        after_line(world);
    }
}

/// Asserts that two jobs have the same counts and causes, and times within `seconds` of each other.
#[track_caller]
pub fn assert_same_figures(job: &AccountedJob, want: &AccountedJob, seconds: f64, context: &str) {
    let counts = |job: &AccountedJob| {
        let causes: Vec<_> = job
            .interruptions
            .iter()
            .map(|interruption| {
                (interruption.reason, interruption.last_step, interruption.checkpoint_step)
            })
            .collect();
        (
            job.status,
            job.current_step,
            job.step_reports,
            job.checkpoint_count,
            job.interruption_count,
            causes,
        )
    };
    assert_eq!(counts(job), counts(want), "{context}");
    for category in Category::ALL {
        let error = job.times.get(category).unwrap() - want.times.get(category).unwrap();
        assert!(error.abs() <= seconds, "{context}: {category:?} is off by {error}");
    }
}

#[test]
fn agents_that_share_a_job_as_it_runs_each_end_with_the_ledger_of_all_logs() {
    for seed in seeds(2) {
        let kind = [BackendKind::Kubernetes, BackendKind::Directory][seed as usize % 2];
        let script = random_job(seed);
        let mut world = World::new(kind, 5, seed);
        play(&mut world, &script, |_| {});
        world.wait(30.0);
        let exported = world.exported();
        let want = script.job();
        assert_eq!((exported.len(), want.status), (1, Status::Succeeded), "seed {seed}");
        let answers: Vec<AccountedJob> = (0..5).flat_map(|node| world.query(node)).collect();
        assert_eq!(answers.len(), answers[0].nodes.len(), "seed {seed}");
        for job in answers.iter().chain([&exported[0].1]) {
            assert_same_figures(job, &want, 0.01, &format!("seed {seed}"));
            assert_eq!(job.id, exported[0].1.id, "seed {seed}");
        }
    }
}
