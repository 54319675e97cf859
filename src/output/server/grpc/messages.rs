//! The snapshot in the words of `monitoring.proto`.

use super::proto::{self, GpuSnapshot, TrainingSession};
use crate::model::gpu::device::{Device, Readings};
use crate::model::snapshot::{Job, Snapshot, Status};
use crate::util::time::Time;

pub type Metrics = proto::GetLiveTrainingMetricsResponse;

const MIB: f64 = 1024.0 * 1024.0;

pub fn of_node(snapshot: &Snapshot, gpus: &[Device], now: Time) -> Metrics {
    let live =
        snapshot.jobs.iter().filter(|job| !job.has_finished() && job.status != Status::Queued);
    Metrics {
        sessions: live.clone().map(session).collect(),
        gpu: gpu(gpus),
        active_k8s_jobs: live.filter(|job| job.kind.is_some()).count() as u32,
        timestamp: now as i64,
    }
}

pub fn filtered(all: &Metrics, filter: &str) -> Metrics {
    let wanted = filter.to_lowercase();
    let fits =
        |session: &&TrainingSession| wanted.is_empty() || session.model.to_lowercase() == wanted;
    Metrics { sessions: all.sessions.iter().filter(fits).cloned().collect(), ..*all }
}

fn session(job: &Job) -> TrainingSession {
    // proto3 has no null.
    let value = |name: &str| job.metrics.get(name).copied().unwrap_or_default();
    let (float, count) = (|name| value(name) as f32, |name| value(name).round() as u32);
    TrainingSession {
        model: job.model.as_ref().unwrap_or(&job.name).clone(),
        fold: job.fold.clone().unwrap_or_default(),
        is_hyperopt: value("is_hyperopt") > 0.0,
        current_epoch: float("current_epoch"),
        epoch_loss: float("epoch_loss"),
        validation_loss: float("validation_loss"),
        batches_per_second: float("batches_per_second"),
        batches_processed: float("batches_processed"),
        iteration_seconds: float("iteration_seconds"),
        eval_accuracy: float("eval_accuracy"),
        eval_precision: float("eval_precision"),
        eval_recall: float("eval_recall"),
        eval_f1: float("eval_f1"),
        checkpoint_size_bytes: float("checkpoint_size_bytes"),
        checkpoint_saves: count("checkpoint_saves"),
        checkpoint_failures: count("checkpoint_failures"),
        nan_detected: count("nan_detected"),
        gradient_explosions: count("gradient_explosions"),
        feature_errors: count("feature_errors"),
        hyperopt_trial_current: count("hyperopt_trial_current"),
        hyperopt_trial_total: count("hyperopt_trial_total"),
        hyperopt_best_objective: float("hyperopt_best_objective"),
        hyperopt_trials_failed: count("hyperopt_trials_failed"),
        q_value_mean: float("q_value_mean"),
        q_value_max: float("q_value_max"),
        policy_entropy: float("policy_entropy"),
        kl_divergence: float("kl_divergence"),
        advantage_mean: float("advantage_mean"),
        replay_buffer_size: count("replay_buffer_size"),
        gradient_norm: float("gradient_norm"),
        learning_rate: float("learning_rate"),
        epoch_duration_seconds: float("epoch_duration_seconds"),
        hyperopt_trial_epoch: count("hyperopt_trial_epoch"),
        hyperopt_trial_best_loss: float("hyperopt_trial_best_loss"),
        hyperopt_elapsed_seconds: float("hyperopt_elapsed_seconds"),
        catching_up: job.catching_up,
    }
}

/// Of those that can be read.
fn gpu(gpus: &[Device]) -> Option<GpuSnapshot> {
    let read = || gpus.iter().map(|gpu| &gpu.readings).filter(|own| own.sampled_at.is_some());
    let all = |of: fn(&Readings) -> Option<f64>| read().filter_map(of);
    let sum = |of| all(of).fold(0.0, |sum, each| sum + each);
    let reporting = all(|own| own.utilization).count().max(1) as f64;
    read().next().map(|_| GpuSnapshot {
        utilization_percent: (100.0 * sum(|own| own.utilization) / reporting) as f32,
        memory_used_mb: sum(|own| Some(own.memory_used_bytes? as f64 / MIB)) as f32,
        memory_total_mb: sum(|own| Some(own.memory_total_bytes? as f64 / MIB)) as f32,
        temperature_celsius: all(|own| own.temperature_celsius).fold(0.0, f64::max) as f32,
        power_watts: sum(|own| own.power_watts) as f32,
    })
}
