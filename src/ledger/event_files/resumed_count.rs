//! Continues the steps of a process that resumed training, but counts its steps from the beginning.
//!
//! Keras does so, as does any loop that saves its epoch and not its step counter. The epochs show
//! that no work was lost:
//!
//! ```text
//! first process     batch_loss 5, 10 ... 120   epoch_loss 3
//! second process    batch_loss 5, 10 ... 30    epoch_loss 4
//! ```

use super::numbering::Numbering;
use super::process::Process;
use crate::model::event_file::EpochEnd;
use crate::util::time::Time;

/// The latest epoch that a process ended, in the steps of the whole job.
#[derive(Clone, Copy)]
struct Epochs {
    last_epoch: f64,
    last_step: f64,
    steps_per_epoch: f64,
}

/// Adds the steps of the earlier epochs to each such process. The processes are oldest first, and
/// the first with steps gets the `offset_at_cut` that a compaction has kept for it.
///
/// Returns, for each process with steps, when they ended and how many were added.
pub fn continue_counts(processes: &mut [Process], offset_at_cut: u64) -> Vec<(Time, u64)> {
    let mut offsets = vec![0.0; processes.len()];
    if let Some(first) = processes.iter().position(|process| last_step_at(process).is_some()) {
        offsets[first] = offset_at_cut as f64;
    }
    let mut earlier: Option<Epochs> = None;
    // The processes from this one on have ended no epoch.
    let mut first_undecided = 0;
    for index in 0..processes.len() {
        let digest = &processes[index].digest;
        let Some([first, last]) = digest.event_file.as_ref().and_then(|file| file.epoch_ends)
        else {
            continue;
        };
        let offset = (earlier.zip(stride_from_scratch(&processes[index])))
            .and_then(|(earlier, stride)| steps_before(first, stride, earlier));
        if let Some(offset) = offset {
            // A process that died in its first epoch had restored the same checkpoint.
            for resumed in first_undecided..=index {
                if stride_from_scratch(&processes[resumed]).is_some() {
                    offsets[resumed] = offset;
                }
            }
        }
        let steps_per_epoch = match last.epoch.saturating_sub(first.epoch) {
            0 => earlier.map_or(last.step as f64, |earlier| earlier.steps_per_epoch),
            epochs => last.step.saturating_sub(first.step) as f64 / epochs as f64,
        };
        let last_step = last.step as f64 + offsets[index];
        earlier = Some(Epochs { last_epoch: last.epoch as f64, last_step, steps_per_epoch });
        first_undecided = index + 1;
    }
    let apply = |(process, offset): (&mut Process, f64)| {
        Numbering::shifted_by(offset).apply(process);
        Some((last_step_at(process)?, offset as u64))
    };
    processes.iter_mut().zip(offsets).filter_map(apply).collect()
}

fn last_step_at(process: &Process) -> Option<Time> {
    Some(process.digest.series.last()?.points.last()?.at)
}

/// Returns the steps between a process's records, if its count begins at the beginning.
fn stride_from_scratch(process: &Process) -> Option<f64> {
    let series = process.digest.series.first()?;
    let stride = if series.step_line_count() > 1 { series.stride } else { series.first_step };
    (series.numbered && series.first_step <= stride).then_some(stride.max(1) as f64)
}

/// Returns the job's steps before the `first` epoch that a process ended. `None` if that epoch is
/// the job's first, or does not follow on from the `earlier` ones, or took the steps of several.
fn steps_before(first: EpochEnd, stride: f64, earlier: Epochs) -> Option<f64> {
    let repeated_epochs = earlier.last_epoch + 1.0 - first.epoch as f64;
    let steps = earlier.last_step - repeated_epochs * earlier.steps_per_epoch;
    let is_one_epoch = first.step as f64 <= earlier.steps_per_epoch + stride;
    (repeated_epochs >= 0.0 && is_one_epoch && steps > earlier.steps_per_epoch / 2.0)
        .then(|| (steps / stride).round() * stride)
}
