//! The step that an attempt went on from: logged, or named by a save or evaluation, or inferred
//! from its first report (rule 4).

use super::index::{Entry, SaveIndex};
use super::pause::Pause;
use crate::ledger::attempts::attempt::Attempt;
use crate::ledger::attempts::track::Track;
use crate::model::digest::EventKind;
use crate::util::time::Time;

#[derive(Clone, Debug, Default)]
pub struct Restored {
    /// Where on the track. 0 is from scratch.
    pub step: f64,
    pub label: Option<u64>,
    pub at: Option<Time>,
    pub path: Option<String>,
    pub proof: Proof,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Proof {
    Logged,
    Inferred,
    #[default]
    Assumed,
}

impl Restored {
    pub fn at_save(save: &Pause, proof: Proof) -> Self {
        Self { step: save.saved_step().unwrap_or(0.0), label: save.label, proof, ..Self::default() }
    }

    fn inferred_from(save: Entry) -> Self {
        Self { step: save.step, label: save.label, proof: Proof::Inferred, ..Self::default() }
    }

    pub fn scratch(proof: Proof) -> Self {
        Self { label: Some(0), proof, ..Self::default() }
    }
}

/// What earlier attempts left behind.
pub struct Past<'a> {
    pub saves: &'a SaveIndex,
    /// Where training would go on if nothing said otherwise.
    pub assumed: &'a Restored,
    /// The furthest step that the last of them reported.
    pub reached: f64,
    /// Whether any attempt's reports have numbers.
    pub numbered: bool,
    pub epochs_per_report: Option<f64>,
}

fn logged(attempt: &Attempt<'_>) -> Option<Restored> {
    let marks = || {
        attempt
            .marks
            .iter()
            .map(|line| line.mark)
            .filter(|mark| matches!(mark.what, EventKind::Restore | EventKind::TrainStart))
    };
    let step = marks().filter_map(|mark| mark.step).next_back();
    let path = marks()
        .filter(|mark| mark.step.is_none() || mark.step == step)
        .filter_map(|mark| mark.path.clone())
        .next_back();
    let at = marks().rfind(|mark| mark.what == EventKind::Restore || mark.step.is_some())?.at;
    Some(Restored {
        step: step.unwrap_or(0) as f64,
        label: step,
        at: Some(at),
        path,
        proof: Proof::Logged,
    })
}

/// For an attempt whose reports have numbers, or that has none yet.
pub fn of_numbered(
    attempt: &Attempt<'_>,
    track: Option<&Track>,
    pauses: &[Pause],
    past: &Past<'_>,
) -> Option<Restored> {
    let logged = logged(attempt);
    let first = track.map(|track| track.first_step);
    // Weights from some other run's step 5000, and then step 1, are no restore.
    if let Some(logged) = logged
        .clone()
        .filter(|logged| logged.label.is_some() && first.is_none_or(|first| logged.step <= first))
    {
        return Some(if past.numbered { logged } else { by_label(logged, past) });
    }
    let named = pauses
        .iter()
        .find(|pause| pause.named && track.is_none_or(|track| pause.seen < track.first.at));
    let named = named.and_then(|pause| pause.saved_step());
    let Some(track) = track else {
        return Some(Restored::inferred_from(past.saves.at(named?)?.latest));
    };
    let (first, stride) = (track.first_step, track.stride);
    let newest = named.filter(|named| *named < first).unwrap_or(first - 1.0);
    // One report says nothing of the stride, and a bar skips steps that go by too fast to draw.
    let oldest = if track.stretches.is_empty() || track.bar_appeared.is_some() {
        past.assumed.step.min(first - stride)
    } else {
        first - stride
    };
    let saved = past.saves.highest_restorable(oldest..=newest);
    let step = match (saved, named.filter(|named| *named < first)) {
        (Some(saved), _)
            if track.bar_appeared.is_none() || first - saved <= skipped_at_most(track) =>
        {
            saved
        }
        (_, Some(named)) if first > stride => named,
        _ if attempt.steps_are(|traits| traits.zero_based) && (first + 1.0) % stride == 0.0 => {
            first - stride
        }
        // A first report off the stride is the first step itself.
        _ if first % stride != 0.0 => first - 1.0,
        _ if track.bar_appeared.is_some() && first <= skipped_at_most(track) => 0.0,
        _ => first - stride,
    };
    if step > past.reached + stride
        && past.assumed.step > 0.0
        && !attempt.marks.iter().any(|line| line.mark.begins())
    {
        // Nothing got that far before, so the head of this log is gone.
        return Some(Restored { at: None, path: None, ..past.assumed.clone() });
    }
    let step = step.max(0.0);
    let (at, path) = logged
        .filter(|logged| logged.label.is_none())
        .map_or((None, None), |logged| (logged.at, logged.path));
    Some(Restored {
        step,
        label: Some(step as u64),
        at,
        path,
        proof: if at.is_some() { Proof::Logged } else { Proof::Inferred },
    })
}

/// The most steps that a bar can have left undrawn at its start.
fn skipped_at_most(track: &Track) -> f64 {
    let (steps, time) = (track.last().step - track.first.step, track.last().at - track.first.at);
    track.stride.max(1.0) + if time > 0.0 { (0.2 * steps / time).floor() } else { 0.0 }
}

/// For an attempt whose reports have no numbers. Steps are then counted in reports, unless
/// another attempt has numbers.
pub fn of_unnumbered(attempt: &Attempt<'_>, track: &Track, past: &Past<'_>) -> Restored {
    let logged = logged(attempt).filter(|logged| logged.label.is_some());
    let reports_before = track
        .epochs
        .zip(past.epochs_per_report)
        .map(|((first, _), each)| (first / each - 1.0).round().max(0.0));
    let by_epoch = reports_before.filter(|before| *before == 0.0 || !past.numbered).map(|before| {
        match past.saves.nearest(before).filter(|save| (save.step - before).abs() < before) {
            Some(save) => Restored::inferred_from(save),
            None if before == 0.0 => Restored::scratch(Proof::Inferred),
            None => Restored { step: before, proof: Proof::Inferred, ..Restored::default() },
        }
    });
    match logged {
        Some(logged) if past.numbered => logged,
        Some(logged) => {
            by_label(logged, &Past { assumed: by_epoch.as_ref().unwrap_or(past.assumed), ..*past })
        }
        None => by_epoch.unwrap_or_else(|| Restored {
            proof: Proof::Assumed,
            at: None,
            path: None,
            ..past.assumed.clone()
        }),
    }
}

/// Finds a numbered restore on a track that counts reports.
fn by_label(logged: Restored, past: &Past<'_>) -> Restored {
    let saved = past.saves.step_of_label(logged.label);
    Restored {
        step: if logged.label == Some(0) { 0.0 } else { saved.unwrap_or(past.assumed.step) },
        ..logged
    }
}
