//! Finds the checkpoints of Hugging Face's Trainer on disk, for a log that names no output
//! directory.
//!
//! Scripts often write their log into the output directory, or resume from a checkpoint in it.
//! Neither proves that a `checkpoint-500` there is this job's, so its `trainer_state.json` must
//! show that. Trainer writes that file last, so it also shows that the checkpoint is complete.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{self, Path};

use serde::Deserialize;

use crate::model::redact::{TextForm, mask_bytes};
use crate::model::snapshot::Job;

/// Bounds the memory for one state. A million logged steps take about 200 MB.
const MAX_STATE_BYTES: u64 = 256 << 20;
/// Trainer prints a loss to four decimals or to four significant digits, depending on its version.
const LOSS_TOLERANCE: f64 = 5e-4;
/// A run with other settings starts with much the same loss, so the latest few are compared.
const COMPARED_LOSSES: usize = 3;

#[derive(Deserialize)]
struct TrainerState {
    global_step: u64,
    log_history: Vec<LoggedStep>,
}

#[derive(Deserialize)]
struct LoggedStep {
    step: Option<u64>,
    loss: Option<f64>,
}

/// Gives a path to each of the job's checkpoints that has none, and is found beside `logs` or
/// beside a checkpoint that the job restored. `logs` is the file or directory that the user named.
pub fn add_paths(job: &mut Job, logs: &Path) {
    let Some(detail) = job.detail.as_deref_mut() else { return };
    let restored =
        job.restores.iter().filter_map(|restore| Path::new(restore.path.as_ref()?).parent());
    let of_logs = if logs.is_dir() { Some(logs) } else { logs.parent() };
    let directories: BTreeSet<&Path> = restored.chain(of_logs).collect();
    let kept_samples = detail.samples.iter().filter(|sample| !sample.lost);
    let losses = Vec::from_iter(
        kept_samples.filter_map(|sample| Some((sample.step?, (*sample.values.get("loss")?)?))),
    );
    for entry in detail.checkpoints.iter_mut().filter(|entry| !entry.lost) {
        let checkpoint = &mut entry.checkpoint;
        let (Some(step), None) = (checkpoint.step, &checkpoint.path) else { continue };
        let candidates = directories.iter().map(|place| place.join(format!("checkpoint-{step}")));
        let found = candidates
            .filter_map(|path| path::absolute(path).ok())
            .find(|path| read_state(path).is_some_and(|state| state.is_of(step, &losses)));
        checkpoint.path =
            found.map(|path| mask_bytes(TextForm::Path, path.as_os_str().as_encoded_bytes()));
    }
}

fn read_state(checkpoint: &Path) -> Option<TrainerState> {
    let path = Some(checkpoint.join("trainer_state.json")).filter(|path| path.is_file())?;
    serde_json::from_reader(BufReader::new(File::open(path).ok()?.take(MAX_STATE_BYTES))).ok()
}

impl TrainerState {
    /// Whether this is the state at `step` of the run that logged these steps and losses.
    fn is_of(&self, step: u64, losses: &[(u64, f64)]) -> bool {
        let is_in_history = |(step, loss): &(u64, f64)| {
            let mut at_step = self.log_history.iter().filter(|logged| logged.step == Some(*step));
            at_step.any(|logged| {
                logged
                    .loss
                    .is_some_and(|its| (its - loss).abs() <= LOSS_TOLERANCE * loss.abs().max(0.1))
            })
        };
        let earlier = losses.iter().filter(|(logged_at, _)| *logged_at <= step);
        let mut latest = earlier.rev().take(COMPARED_LOSSES).peekable();
        self.global_step == step && latest.peek().is_some() && latest.all(is_in_history)
    }
}
