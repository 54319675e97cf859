//! Converts a snapshot to the messages of `monitoring.proto`.

use super::proto::{self, GpuSnapshot, TrainingSession};
use crate::model::gpu::device::{Device, Readings};
use crate::model::snapshot::{Job, Snapshot, Status};
use crate::util::time::Time;

pub type TrainingMetrics = proto::GetLiveTrainingMetricsResponse;

const MIB: f64 = 1024.0 * 1024.0;

/// Returns a session for each running job, and a summary of the node's GPUs.
pub fn from_snapshot(snapshot: &Snapshot, gpus: &[Device], now: Time) -> TrainingMetrics {
    let live =
        snapshot.jobs.iter().filter(|job| !job.has_finished() && job.status != Status::Queued);
    TrainingMetrics {
        sessions: live.clone().map(|job| session(job)).collect(),
        gpu: gpu_summary(gpus),
        active_k8s_jobs: live.filter(|job| job.kind.is_some()).count() as u32,
        timestamp: now as i64,
    }
}

/// Keeps the sessions whose model equals `filter`, ignoring case. An empty filter keeps all.
pub fn filter_by_model(all: &TrainingMetrics, filter: &str) -> TrainingMetrics {
    let wanted = filter.to_lowercase();
    let matches =
        |session: &&TrainingSession| wanted.is_empty() || session.model.to_lowercase() == wanted;
    TrainingMetrics { sessions: all.sessions.iter().filter(matches).cloned().collect(), ..*all }
}

fn session(job: &Job) -> TrainingSession {
    // proto3 has no null, so an unknown value is 0.
    let value = |name: &str| job.metrics.get(name).copied().unwrap_or_default();
    let float = |name| value(name) as f32;
    let count = |name| value(name).round() as u32;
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

/// Combines the GPUs that have been sampled: their mean utilisation, their highest temperature, and
/// the sums of memory and power.
fn gpu_summary(gpus: &[Device]) -> Option<GpuSnapshot> {
    let read =
        || gpus.iter().map(|gpu| &gpu.readings).filter(|readings| readings.sampled_at.is_some());
    let all = |field: fn(&Readings) -> Option<f64>| read().filter_map(field);
    let sum = |field| all(field).fold(0.0, |sum, value| sum + value);
    let reporting = all(|readings| readings.utilization).count().max(1) as f64;
    read().next().map(|_| GpuSnapshot {
        utilization_percent: (100.0 * sum(|readings| readings.utilization) / reporting) as f32,
        memory_used_mb: sum(|readings| Some(readings.memory_used_bytes? as f64 / MIB)) as f32,
        memory_total_mb: sum(|readings| Some(readings.memory_total_bytes? as f64 / MIB)) as f32,
        temperature_celsius: all(|readings| readings.temperature_celsius).fold(0.0, f64::max)
            as f32,
        power_watts: sum(|readings| readings.power_watts) as f32,
    })
}
