//! Finds the checkpoints of Hugging Face's Trainer on disk, for a log that names no output
//! directory.
//!
//! Scripts often write their log into the output directory, or resume from a checkpoint in it.
//! Neither proves that a `checkpoint-500` there is this job's, so its `trainer_state.json` must
//! show that. Trainer writes that file last, so it also shows that the checkpoint is complete.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{self, Path};

use serde::Deserialize;

use crate::model::redact::{TextForm, mask_bytes};
use crate::model::snapshot::Job;

/// Bounds the memory for one state. A million logged steps take about 200 MB.
const MAX_STATE_BYTES: u64 = 256 << 20;
/// Trainer prints a value to four decimals or to four significant digits, depending on its version.
const RELATIVE_TOLERANCE: f64 = 5e-4;
const ABSOLUTE_TOLERANCE: f64 = 5e-5;
/// A run with other settings starts with much the same loss, so the latest few are compared too.
const COMPARED_LOSSES: usize = 3;

#[derive(Deserialize)]
struct TrainerState {
    global_step: u64,
    log_history: Vec<LoggedStep>,
}

/// One of Trainer's dictionaries. The printed ones have no step, so the epoch identifies them.
#[derive(Deserialize)]
struct LoggedStep {
    epoch: Option<f64>,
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
    let printed = Vec::from_iter(kept_samples.filter_map(|sample| {
        let value = |name: &str| *sample.values.get(name)?;
        Some(LoggedStep { epoch: Some(value("epoch")?), loss: Some(value("loss")?) })
    }));
    for entry in detail.checkpoints.iter_mut().filter(|entry| !entry.lost) {
        let checkpoint = &mut entry.checkpoint;
        let (Some(step), None) = (checkpoint.step, &checkpoint.path) else { continue };
        let candidates = directories.iter().map(|place| place.join(format!("checkpoint-{step}")));
        let found = candidates
            .filter_map(|path| path::absolute(path).ok())
            .find(|path| read_state(path).is_some_and(|state| state.is_of(step, &printed)));
        checkpoint.path =
            found.map(|path| mask_bytes(TextForm::Path, path.as_os_str().as_encoded_bytes()));
    }
}

fn read_state(checkpoint: &Path) -> Option<TrainerState> {
    let path = Some(checkpoint.join("trainer_state.json")).filter(|path| path.is_file())?;
    let mut text = io::read_to_string(File::open(path).ok()?.take(MAX_STATE_BYTES)).ok()?;
    // Python writes these words, which JSON lacks, as for a gradient norm after an overflow in fp16.
    // Replacing them within strings too does no harm, since no string is read.
    for word in ["-Infinity", "Infinity", "NaN"] {
        text = text.replace(word, "null");
    }
    serde_json::from_str(&text).ok()
}

impl TrainerState {
    /// Whether this is the state at `step` of the run that `printed` these dictionaries.
    fn is_of(&self, step: u64, printed: &[LoggedStep]) -> bool {
        let is_in_history = |line: &LoggedStep| {
            let mut history = self.log_history.iter();
            history.any(|kept| is_close(kept.epoch, line.epoch) && is_close(kept.loss, line.loss))
        };
        // Epochs are rounded, so a line with the state's last epoch may be from after the state.
        let last_epoch = self.log_history.last().and_then(|kept| kept.epoch);
        let is_earlier =
            |line: &&LoggedStep| line.epoch < last_epoch && !is_close(last_epoch, line.epoch);
        let earlier = printed.iter().rev().filter(is_earlier).take(COMPARED_LOSSES);
        self.global_step == step
            && printed.first().is_some_and(|first| earlier.chain([first]).all(is_in_history))
    }
}

fn is_close(kept: Option<f64>, printed: Option<f64>) -> bool {
    kept.zip(printed).is_some_and(|(kept, printed)| {
        (kept - printed).abs() <= ABSOLUTE_TOLERANCE.max(RELATIVE_TOLERANCE * printed.abs())
    })
}
