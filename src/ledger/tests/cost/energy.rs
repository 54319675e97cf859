//! A job's energy is what its GPUs used while it ran, and no longer changes once the job has ended.

use std::sync::Arc;

use crate::ledger::tests::script::{Script, T0};
use crate::ledger::{self, DEFAULT_TIMEOUT_SECS, LedgerInput, View};
use crate::model::gpu_usage::{GpuSpan, GpuUsage};
use crate::util::codec;

const SAMPLE_SECS: f64 = 5.0;

/// One GPU that a workload holds throughout, sampled as the agent does it.
#[derive(Default)]
struct SampledGpu {
    hardware: GpuUsage,
    /// Seconds since the first line of the log.
    clock: f64,
}

impl SampledGpu {
    /// Adds samples until the clock reaches `until`, each with the power that `watts` returns.
    fn draw_until(&mut self, until: f64, mut watts: impl FnMut() -> f64) {
        while self.clock < until {
            let from = T0 + self.clock;
            self.clock += SAMPLE_SECS;
            let joules = Some(watts() * SAMPLE_SECS);
            let to = T0 + self.clock;
            self.hardware.add(GpuSpan { from, to, gpus: 1.0, joules, ..GpuSpan::default() });
        }
    }

    /// Returns the energy of each job, as a query at the current time would.
    fn job_energies(&mut self, script: &Script) -> Vec<f64> {
        let workload =
            LedgerInput { gpu_usage: Arc::new(self.hardware.clone()), ..script.ledger_input() };
        let view =
            View::Live { now: T0 + self.clock, timed_out: false, timeout: DEFAULT_TIMEOUT_SECS };
        let jobs = ledger::jobs(&workload, view);
        let mut hardware = workload.gpu_usage;
        GpuUsage::update_job_boundaries(&mut hardware, &jobs);
        self.hardware = Arc::unwrap_or_clone(hardware);
        jobs.iter().map(|job| job.energy_joules.unwrap()).collect()
    }

    /// Stores and reloads the usage, as a restart of the agent does.
    fn restart(&mut self) {
        self.hardware = codec::decode(&codec::encode(&self.hardware)).unwrap();
    }
}

/// Scripts a whole job, which takes 1,000 s.
fn train(script: &mut Script) -> &mut Script {
    script.start(100.0, 0).train_to(90).finish_training()
}

#[test]
fn a_finished_jobs_energy_stays_the_same_however_long_its_gpu_is_held_afterwards() {
    let (mut script, mut gpu, mut rng) =
        (Script::new(), SampledGpu::default(), fastrand::Rng::with_seed(1));
    train(&mut script);
    let mut used = 0.0;
    gpu.draw_until(1000.0, || {
        let watts = f64::from(rng.u32(600..700));
        used += watts * SAMPLE_SECS;
        watts
    });
    assert_eq!(gpu.job_energies(&script), [used]);
    for hour in 1..=6 {
        // The power is like the job's, so only the job's boundaries keep its end on the curve.
        gpu.draw_until(f64::from(hour) * 3600.0, || f64::from(rng.u32(300..1000)));
        gpu.restart();
        assert_eq!(gpu.job_energies(&script), [used], "after {hour} h");
    }
    assert!(gpu.hardware.energy.point_count() < 100);
}

#[test]
fn two_jobs_that_hold_a_gpu_in_turn_each_get_what_they_used() {
    let (mut script, mut gpu) = (Script::new(), SampledGpu::default());
    train(train(&mut script).new_pods(500.0));
    // The jobs are first computed after both have ended.
    for (until, watts) in [(1000.0, 700.0), (1500.0, 70.0), (2500.0, 200.0), (9000.0, 70.0)] {
        gpu.draw_until(until, || watts);
    }
    assert_eq!(gpu.job_energies(&script), [700_000.0, 200_000.0]);
}

#[test]
fn a_log_whose_clock_is_ahead_gains_no_energy_after_its_end_was_seen() {
    let (mut script, mut gpu) = (Script::new(), SampledGpu::default());
    train(&mut script);
    gpu.draw_until(900.0, || 700.0);
    assert_eq!(gpu.job_energies(&script), [630_000.0]);
    gpu.draw_until(2000.0, || 70.0);
    assert_eq!(gpu.job_energies(&script), [630_000.0]);
}

#[test]
fn stored_usage_with_no_energy_curve_keeps_its_energy_when_sampling_continues() {
    let (mut script, mut gpu) =
        (Script::new(), SampledGpu { clock: 2000.0, ..SampledGpu::default() });
    train(&mut script);
    let (from, to, joules) = (T0, T0 + 2000.0, Some(800_000.0));
    gpu.hardware.holdings = vec![GpuSpan { from, to, gpus: 1.0, joules, ..GpuSpan::default() }];
    assert_eq!(gpu.job_energies(&script), [400_000.0]);
    gpu.draw_until(9000.0, || 70.0);
    assert_eq!(gpu.job_energies(&script), [400_000.0]);
}

#[test]
fn energy_sums_over_nodes_including_inherited_and_unpublished_samples() {
    let (mut earlier, mut other) = (SampledGpu::default(), SampledGpu::default());
    let mut here = SampledGpu { clock: 400.0, ..SampledGpu::default() };
    earlier.draw_until(400.0, || 700.0);
    here.draw_until(1000.0, || 100.0);
    here.hardware.inherit(&earlier.hardware);
    other.draw_until(100.0, || 50.0);
    other.draw_until(900.0, || 500.0);
    other.hardware.extend(T0 + 1050.0);
    let sum = GpuUsage::sum(&[here.hardware, other.hardware]);
    let joules = sum.joules_between(T0, T0 + 1000.0).map(f64::round);
    assert_eq!(joules, Some(280_000.0 + 60_000.0 + 5000.0 + 450_000.0));
}
