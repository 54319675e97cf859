//! Measures the exchange's traffic. This command prints the figures in
//! `docs/internals/exchange-protocol.md`:
//!
//! `cargo test --release --lib cluster::tests::scale -- --ignored --nocapture`

use super::memory_exchange::{BackendKind, Traffic};
use super::world::World;
use crate::ledger::tests::script::{OOM, WATCHDOG};
use crate::model::digest::{Exit, Failure};
use crate::model::event::{Reason, Role};
use crate::model::snapshot::{Category, Status};
use crate::state::settings::JobSettings;
use crate::util::sync::lock;

const START: &str = "[before the start of training step] datetime: now";
const STEP_SECS: f64 = 5.0;

fn step_line(step: u32) -> String {
    let loss = 2.0 + 1.0 / f64::from(step);
    let norm = f64::from(step * 7919 % 1000) / 1e3;
    format!(
        " iteration {step}/ 9000 | consumed samples: {} | elapsed time per iteration (ms): 5000.0 | learning rate: {:.6E} | lm loss: {loss:.6E} | grad norm: {norm} |",
        512 * step,
        f64::from(step) * 1e-7
    )
}

/// A job whose pods all log the same steps and checkpoints.
struct Gang {
    name: String,
    nodes: Vec<usize>,
    attempt: usize,
    step: u32,
}

impl Gang {
    fn path(&self, rank: usize) -> String {
        format!("llm_{}-{rank}-x7k2{}_u{rank}/main/0.log", self.name, b"bcdf"[self.attempt] as char)
    }

    fn say(&self, world: &mut World, text: &str) {
        self.nodes
            .iter()
            .enumerate()
            .for_each(|(rank, node)| world.say(*node, &self.path(rank), text));
    }

    fn start(&self, world: &mut World) {
        self.say(world, "NCCL INFO Bootstrap : Using eth0");
        if self.step > 0 {
            let line = format!("successfully loaded checkpoint from /c at iteration {}", self.step);
            world.say(self.nodes[0], &self.path(0), &line);
        }
        world.say(self.nodes[0], &self.path(0), START);
    }

    /// Logs one step, and an instantaneous checkpoint every five minutes.
    fn step(&mut self, world: &mut World) {
        self.step += 1;
        self.say(world, &step_line(self.step));
        if self.step.is_multiple_of(60) {
            self.say(world, &format!("saving checkpoint at iteration {} to /c", self.step));
            self.say(
                world,
                &format!("successfully saved checkpoint from iteration {} to /c", self.step),
            );
        }
    }

    fn train(&mut self, world: &mut World, steps: u32) {
        for _ in 0..steps {
            world.wait(STEP_SECS);
            self.step(world);
        }
    }
}

fn print_traffic(what: &str, traffic: Traffic, seconds: f64, series: usize) {
    let rate = |count: usize| count as f64 / seconds;
    println!(
        "{what}: {:.2} writes/s ({}), {:.2} lease writes/s, {:.1} reads/s, {:.0} kB/s written, {:.0} kB/s read, largest {:.1} kB, {series} series",
        rate(traffic.writes),
        traffic.writes,
        rate(traffic.lease_writes),
        rate(traffic.reads),
        rate(traffic.bytes_written) / 1e3,
        rate(traffic.bytes_read) / 1e3,
        traffic.largest as f64 / 1e3,
    );
}

/// Runs one job on `nodes` nodes. Returns the number of writes while it trains, and the number
/// while it fails and restarts twice.
fn one_job(kind: BackendKind, nodes: usize) -> [usize; 2] {
    let mut world = World::new(kind, nodes, 1);
    let mut gang =
        Gang { name: "gpt".to_owned(), nodes: (0..nodes).collect(), attempt: 0, step: 0 };
    gang.start(&mut world);
    gang.train(&mut world, 70);
    let steady = world.traffic();
    print_traffic(
        &format!("{kind:?}, {nodes} nodes, training"),
        steady,
        world.clock,
        world.series(),
    );

    let began = world.clock;
    for culprit in [Some(nodes * 2 / 3), None] {
        for rank in 0..nodes {
            let line = if culprit.is_none_or(|culprit| culprit == rank) { OOM } else { WATCHDOG };
            world.say(gang.nodes[rank], &gang.path(rank), line);
        }
        world.wait(1.0);
        let failure =
            Some(Failure::for_whole_job(Reason::Unknown, Role::Hint, "exit code 1".to_owned()));
        for rank in 0..nodes {
            world.exit(
                gang.nodes[rank],
                &gang.path(rank),
                Exit { code: None, at: 0.0, failure: failure.clone(), is_final: false },
            );
        }
        world.wait(29.0);
        gang.nodes.rotate_left(nodes / 3);
        gang.attempt += 1;
        gang.step = 60;
        gang.start(&mut world);
        gang.train(&mut world, 12);
    }
    let failing = world.traffic();
    print_traffic(
        &format!("{kind:?}, {nodes} nodes, failing"),
        failing,
        world.clock - began,
        world.series(),
    );

    let [(_, job)] = &world.exported()[..] else { panic!("not one exporter") };
    let causes: Vec<_> = job
        .interruptions
        .iter()
        .map(|interruption| {
            (interruption.reason, interruption.node.clone(), interruption.last_step)
        })
        .collect();
    let culprit = Some(format!("node{}", nodes * 2 / 3));
    assert_eq!(causes, [(Reason::Oom, culprit, Some(70)), (Reason::Oom, None, Some(72))]);
    assert_eq!((job.status, job.checkpoint_count), (Status::Training, 1));
    assert!(
        (job.times.get(Category::Productive).unwrap() - 72.0 * STEP_SECS).abs() < 0.1,
        "{job:#?}"
    );
    [steady.writes, failing.writes]
}

fn assert_writes_do_not_grow(few: usize, many: usize) {
    for kind in [BackendKind::Kubernetes, BackendKind::Directory] {
        let small = one_job(kind, few);
        let large = one_job(kind, many);
        assert!(
            large.iter().zip(small).all(|(large, small)| 2 * large <= 3 * small),
            "{small:?}, {large:?}"
        );
    }
}

#[test]
fn ten_times_the_nodes_make_about_as_many_writes() {
    assert_writes_do_not_grow(8, 80);
}

#[test]
#[ignore = "takes a minute with --release"]
fn a_thousand_nodes_in_one_job() {
    assert_writes_do_not_grow(10, 1000);
}

#[test]
#[ignore = "takes a minute with --release"]
fn five_hundred_jobs_at_once() {
    let mut world = World::new(BackendKind::Kubernetes, 1000, 2);
    let gang = |job: usize| Gang {
        name: format!("job{job}"),
        nodes: vec![2 * job, 2 * job + 1],
        attempt: 0,
        step: 0,
    };
    let mut gangs: Vec<Gang> = (0..500).map(gang).collect();
    // Log enough steps first that the digests have reached their full size.
    for gang in &mut gangs {
        world.clock = 0.0;
        gang.start(&mut world);
        for _ in 0..250 {
            world.clock += STEP_SECS;
            gang.step(&mut world);
        }
    }
    for steps in [6, 24] {
        world.traffic();
        for _ in 0..steps {
            for gang in &mut gangs {
                world.wait(STEP_SECS / 500.0);
                gang.step(&mut world);
            }
        }
    }
    print_traffic("500 jobs", world.traffic(), 24.0 * STEP_SECS, world.series());
    let exported = world.exported();
    assert_eq!(exported.iter().filter(|(_, job)| job.current_step >= Some(277)).count(), 500);
    assert_eq!(exported.len(), 500);
}

/// Runs a sweep in which each node runs one 30-second trial after another.
fn sweep(trials: usize, nodes: usize, is_sums_only: bool) {
    let settings = JobSettings { is_sums_only, ..JobSettings::default() };
    let mut world = World::with_settings(BackendKind::Kubernetes, nodes, 3, settings);
    let mut max_series = 0;
    for wave in 0..trials / nodes {
        for moment in 0..=6 {
            for node in 0..nodes {
                let path = format!("llm_trial{wave}n{node}_u/main/0.log");
                world.say(
                    node,
                    &path,
                    &if moment == 0 { START.to_owned() } else { step_line(moment) },
                );
                if moment == 6 {
                    world.exit(
                        node,
                        &path,
                        Exit { code: None, at: 0.0, failure: None, is_final: true },
                    );
                }
                world.wait(STEP_SECS / nodes as f64);
            }
        }
        max_series = max_series.max(world.series());
    }
    print_traffic(
        &format!("{trials} trials, sums only: {is_sums_only}"),
        world.traffic(),
        world.clock,
        max_series,
    );
    world.wait(90.0);
    let groups: Vec<_> = world.snapshots().flat_map(|snapshot| snapshot.sweeps).collect();
    let [group] = &groups[..] else { panic!("{groups:?}") };
    assert_eq!((group.live, group.succeeded, group.failed), (0, trials as u64, 0));
    assert!((group.times.unwrap().total() - 30.0 * trials as f64).abs() < 0.01 * trials as f64);
    assert_eq!(max_series < 20, is_sums_only);
    world.wait(400.0);
    assert_eq!((world.series(), lock(&world.exchange).leases.len()), (0, 1));
}

#[test]
fn a_sweeps_sums_count_each_trial_once_and_have_one_exporter() {
    [false, true].into_iter().for_each(|is_sums_only| sweep(30, 5, is_sums_only));
}

#[test]
#[ignore = "takes a minute with --release"]
fn a_sweep_of_two_thousand_pods() {
    [false, true].into_iter().for_each(|is_sums_only| sweep(2000, 100, is_sums_only));
}
