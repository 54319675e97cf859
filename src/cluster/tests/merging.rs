//! What comes out of the exchange is what `report` makes of all the logs.

use std::collections::BTreeMap;

use super::board::Kind;
use super::world::World;
use crate::ledger::tests::script::{BUILT_IN, Script, T0, only, source};
use crate::ledger::tests::simulated::{script as random_job, seeds};
use crate::ledger::{self, View};
use crate::model::job_key::JobKey;
use crate::model::snapshot::{AccountedJob, Category, Status};
use crate::platform::exchange::{JobRecords, SharedJob, SharedSource};

#[test]
fn digests_merged_in_any_order_and_any_number_of_times_give_the_ledger_of_all_logs() {
    let key = JobKey::new("gpt");
    for seed in seeds(30) {
        let (script, mut rng) = (random_job(seed), fastrand::Rng::with_seed(seed));
        let mut copies = Vec::new();
        for (path, log) in &script.logs {
            for length in [rng.usize(..log.len()), rng.usize(..log.len()), log.len()] {
                let own = source(&BUILT_IN, path, [&log.as_bytes()[..length]].into_iter());
                // Clocks do not decide which copy wins.
                let part = SharedSource {
                    origin: own.origin,
                    digest: own.digest,
                    as_of: T0 * rng.f64(),
                    ..SharedSource::default()
                };
                let mut copy = JobRecords::of(&key);
                copy.put_part(&part, crate::model::redact::Policy::Masked);
                copies.extend(vec![copy; rng.usize(1..4)]);
            }
        }
        let mut merged = || {
            let mut rest = copies.clone();
            while rest.len() > 1 {
                let taken = rest.swap_remove(rng.usize(..rest.len()));
                let (into, sent) = (rng.usize(..rest.len()), taken.encode().unwrap());
                rest[into].merge(&JobRecords::decode(&sent).unwrap());
            }
            rest.remove(0)
        };
        let (one, other, mut contents) = (merged(), merged(), SharedJob::default());
        assert!(one == other, "seed {seed}");
        contents.update(&one, &[]);
        let workload = crate::ledger::LedgerInput::new(
            &key,
            contents.parts.values().map(SharedSource::source).collect(),
        );
        assert_eq!(only(ledger::jobs(&workload, View::AsOfLastLine)), script.job(), "seed {seed}");
    }
}

/// Has the script's lines printed at their times, each pod on the next of the nodes in turn.
pub fn play(world: &mut World, script: &Script, mut meanwhile: impl FnMut(&mut World)) {
    let mut lines: Vec<(f64, &String, &str)> = Vec::new();
    for (path, log) in &script.logs {
        for record in log.lines() {
            let (stamp, text) = record.split_once(" stdout F ").unwrap();
            let at = stamp.parse::<jiff::Timestamp>().unwrap().as_duration().as_secs_f64();
            lines.push((at - T0, path, text));
        }
    }
    lines.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut nodes = BTreeMap::new();
    for (at, path, text) in lines {
        world.run_until(at);
        let next = nodes.len() % world.nodes.len();
        world.say(*nodes.entry(path.split('/').next()).or_insert(next), path, text);
        meanwhile(world);
    }
}

#[track_caller]
pub fn assert_alike(job: &AccountedJob, want: &AccountedJob, seconds: f64, context: &str) {
    let counts = |job: &AccountedJob| {
        let causes: Vec<_> = job
            .interruptions
            .iter()
            .map(|each| (each.reason, each.last_step, each.checkpoint_step))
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
        let kind = [Kind::Kubernetes, Kind::Folder][seed as usize % 2];
        let (script, mut world) = (random_job(seed), World::new(kind, 5, seed));
        play(&mut world, &script, |_| {});
        world.wait(30.0);
        let (exported, want) = (world.exported(), script.job());
        assert_eq!((exported.len(), want.status), (1, Status::Succeeded), "seed {seed}");
        let answers: Vec<AccountedJob> = (0..5).flat_map(|node| world.ask(node)).collect();
        assert_eq!(answers.len(), answers[0].nodes.len(), "seed {seed}");
        for job in answers.iter().chain([&exported[0].1]) {
            assert_alike(job, &want, 0.01, &format!("seed {seed}"));
            assert_eq!(job.id, exported[0].1.id, "seed {seed}");
        }
    }
}
