//! Stragglers and the estimate of MFU, for jobs whose GPUs are on many nodes.

use super::memory_exchange::BackendKind;
use super::world::World;
use crate::model::gpu::device::{Activity, Readings, Throttle};
use crate::model::snapshot::{AccountedJob, Alert, MfuSource, Status, StragglerSource};
use crate::state::gpu_sample::HeldGpu;

const STEP_SECS: f64 = 5.0;
const GPUS_PER_NODE: usize = 4;

/// Changes the readings of one GPU, given its node and its index there.
type Change<'a> = &'a dyn Fn(usize, usize, &mut Readings);

const HEALTHY: Change<'static> = &|_, _, _| {};

/// A job on every node of a world. Only rank 0 logs anything after the start.
struct Run {
    world: World,
    step: u32,
}

impl Run {
    fn start(kind: BackendKind, nodes: usize) -> Self {
        let mut world = World::new(kind, nodes, 5);
        for node in 0..nodes {
            world.say(node, &path(node), "NCCL INFO Bootstrap : Using eth0");
        }
        world.say(0, &path(0), "[before the start of training step] datetime: now");
        Self { world, step: 0 }
    }

    /// Lets one step's time pass, and samples every GPU. No two samples are quite alike.
    fn sample(&mut self, change: Change<'_>) {
        self.world.wait(STEP_SECS);
        for node in 0..self.world.nodes.len() {
            let gpus = (0..GPUS_PER_NODE).map(|index| {
                let mut gpu = healthy_gpu(format!("GPU-{node}-{index}"), &mut self.world.rng);
                change(node, index, &mut gpu.readings);
                gpu
            });
            let gpus = gpus.collect();
            self.world.sample_gpus(node, &path(node), STEP_SECS, gpus);
        }
    }

    fn train(&mut self, minutes: u32, change: Change<'_>) {
        for _ in 0..12 * minutes {
            self.sample(change);
            self.log_step();
        }
    }

    fn log_step(&mut self) {
        self.step += 1;
        self.log(&format!(
            " iteration {}/ 90000 | elapsed time per iteration (ms): 5000.0 | lm loss: 2.5E+00 |",
            self.step
        ));
    }

    fn checkpoint(&mut self, samples: u32, change: Change<'_>) {
        self.log(&format!("saving checkpoint at iteration {} to /c", self.step));
        (0..samples).for_each(|_| self.sample(change));
        self.log(&format!("successfully saved checkpoint from iteration {} to /c", self.step));
    }

    fn log(&mut self, line: &str) {
        self.world.say(0, &path(0), line);
    }

    fn exported(&self) -> AccountedJob {
        let [(_, job)] = &self.world.exported()[..] else { panic!("not one exporter") };
        job.clone()
    }
}

fn path(rank: usize) -> String {
    format!("llm_gpt-{rank}-x7k2b_u{rank}/main/0.log")
}

/// An H100 whose tensor cores do, on average, 40% of their rated work.
fn healthy_gpu(uuid: String, rng: &mut fastrand::Rng) -> HeldGpu {
    let readings = Readings {
        utilization: Some(0.9 + 0.1 * rng.f64()),
        sm_clock_hertz: Some(1780e6 + 100e6 * rng.f64()),
        max_sm_clock_hertz: Some(1980e6),
        power_watts: Some(650.0),
        power_limit_watts: Some(700.0),
        throttle_reasons: Some(Vec::from_iter(rng.bool().then_some(Throttle::PowerCap))),
        activity: Activity { tensor: Some(0.4), ..Activity::default() },
        ..Readings::default()
    };
    HeldGpu {
        uuid,
        model: Some("NVIDIA H100 80GB HBM3".to_owned()),
        unit: String::new(),
        share: 1.0,
        is_shared: false,
        joules: Some(650.0 * STEP_SECS),
        idle_since: None,
        readings,
    }
}

fn lock_clock(readings: &mut Readings) {
    readings.sm_clock_hertz = Some(1100e6);
    readings.throttle_reasons = Some(vec![Throttle::ClockSetting]);
}

/// Returns the node and the GPU of each straggler.
fn named(job: &AccountedJob) -> Vec<(Option<&str>, Option<&str>)> {
    let stragglers = job.efficiency.stragglers.iter();
    assert!(stragglers.clone().all(|straggler| straggler.source == StragglerSource::Gpus));
    stragglers.map(|straggler| (straggler.node.as_deref(), straggler.gpu.as_deref())).collect()
}

#[test]
fn a_slow_node_that_publishes_nothing_else_is_named_by_the_exporter_and_in_the_end() {
    for kind in [BackendKind::Kubernetes, BackendKind::Directory] {
        let mut run = Run::start(kind, 6);
        run.train(6, HEALTHY);
        assert_eq!((named(&run.exported()), &run.exported().alerts), (vec![], &vec![]));
        let quiet_node =
            (1..6).rfind(|node| !run.exported().nodes.contains(&format!("node{node}")));
        let slow_node = quiet_node.unwrap();
        let name = format!("node{slow_node}");

        let slow = |node, _, readings: &mut Readings| {
            if node == slow_node {
                lock_clock(readings);
            }
        };
        run.train(20, &slow);
        for _ in 0..12 {
            run.train(1, &slow);
            let job = run.exported();
            assert_eq!(job.alerts, [Alert::Straggler], "{kind:?}");
            let evidence = &job.alert_details[0].evidence;
            assert!(
                evidence.starts_with(&format!("4 GPUs on {name} are at 1100 MHz")),
                "{evidence}"
            );
        }

        run.train(6, HEALTHY);
        assert_eq!(run.exported().alerts, [], "{kind:?}");
        run.log("[after training is done] datetime: now");
        run.world.wait(30.0);
        let job = run.world.query(0).remove(0);
        assert_eq!((job.status, named(&job)), (Status::Succeeded, vec![(Some(&*name), None)]));
    }
}

#[test]
fn a_pipelines_stages_and_what_happens_outside_steps_name_nobody() {
    let mut run = Run::start(BackendKind::Kubernetes, 8);
    let stages = |node, _, readings: &mut Readings| match node {
        6 => {
            readings.utilization = Some(0.55);
            readings.activity.tensor = Some(0.25);
        }
        7 => {
            readings.sm_clock_hertz = Some(1400e6);
            readings.throttle_reasons = Some(vec![Throttle::PowerCap]);
        }
        _ => {}
    };
    run.train(20, &stages);
    run.checkpoint(120, &|node, index, readings| {
        if (node, index) == (0, 0) {
            readings.utilization = Some(0.3);
        }
    });
    for _ in 0..5 {
        run.train(1, &stages);
        let job = run.exported();
        assert_eq!((named(&job), &job.alerts), (vec![], &vec![]));
    }
}

/// Returns the writes and the largest object of 20 minutes in which every GPU has this `change`.
fn traffic(nodes: usize, change: Change<'_>) -> (usize, usize, AccountedJob) {
    let mut run = Run::start(BackendKind::Kubernetes, nodes);
    run.train(2, HEALTHY);
    run.world.traffic();
    run.train(20, change);
    let traffic = run.world.traffic();
    println!("{nodes} nodes: {} writes, largest {} bytes", traffic.writes, traffic.largest);
    (traffic.writes, traffic.largest, run.exported())
}

fn assert_hot_nodes_add_little(nodes: usize) {
    let (few_writes, _, _) = traffic(4, HEALTHY);
    let (writes, size, _) = traffic(nodes, HEALTHY);
    assert!(10 * writes <= 12 * few_writes, "{writes}, {few_writes}");
    let (hot_writes, hot_size, job) = traffic(nodes, &|_, _, readings| {
        readings.throttle_reasons = Some(vec![Throttle::HardwareThermal]);
    });
    assert!(hot_writes <= writes + 25 && hot_size <= size + 4000, "{hot_writes}, {hot_size}");
    assert_eq!((&job.alerts[..], named(&job).len()), (&[Alert::Straggler][..], 8));
}

#[test]
fn throttling_on_every_node_adds_about_one_write_a_minute() {
    assert_hot_nodes_add_little(12);
}

#[test]
#[ignore = "takes a minute with --release"]
fn throttling_on_a_thousand_nodes_adds_about_one_write_a_minute() {
    assert_hot_nodes_add_little(1000);
}

#[test]
fn the_estimate_of_mfu_covers_the_steps_of_all_nodes_through_compaction_and_restarts() {
    let mut run = Run::start(BackendKind::Directory, 2);
    run.world.nodes[0].keeps_state = true;
    run.world.nodes[1].keeps_files = true;
    let tensor_by_node = |activity: [f64; 2]| {
        move |node: usize, _: usize, readings: &mut Readings| {
            readings.activity.tensor = Some(activity[node]);
        }
    };
    // Counting the samples of the checkpoints would raise the mean.
    let rounds = |run: &mut Run, activity: [f64; 2]| {
        for _ in 0..5 {
            run.train(2, &tensor_by_node(activity));
            run.checkpoint(8, &tensor_by_node([1.0; 2]));
        }
        run.train(2, &tensor_by_node([0.3, 0.5]));
    };
    rounds(&mut run, [0.2, 0.4]);
    run.world.stop(0);
    run.world.start(0);
    // The agents do not sample this part, which makes the job long enough to be compacted.
    for _ in 0..600 {
        run.world.clock += STEP_SECS;
        run.log_step();
        run.checkpoint(0, HEALTHY);
    }
    rounds(&mut run, [0.4, 0.6]);

    let job = run.exported();
    assert!(job.timeline[0].start > job.coarse_timeline.start + 1000.0, "it was not compacted");
    let efficiency = &job.efficiency;
    assert_eq!(efficiency.mfu_source, Some(MfuSource::Counters));
    assert!((efficiency.mfu.unwrap() - 0.4).abs() < 0.01, "{efficiency:?}");
}
