//! Decides whether a job's goodput is measured or an estimate, and which caveats are worth showing.
//!
//! `doubts` gives each caveat the seconds that it could move into or out of productive time. Their
//! sum bounds the error of goodput.

use super::clock::JobClock;
use crate::ledger::totals::sums::Sums;
use crate::model::snapshot::{Caveat, Confidence, Job};

/// A caveat that only qualifies the job's times is left out below this share of them. It could not
/// change a decision, and would distract from the caveats that can.
const MIN_SHOWN_SHARE: f64 = 0.005;
/// Fewer stalls than this that the job got over are accidents, and no hidden part of its work.
const MIN_RECURRING_STALLS: f64 = 3.0;

/// Sets the confidence of a job that has its times and all of its caveats, including compacted
/// ones. The main reason for an estimate becomes the first caveat.
pub fn judge(job: &mut Job, sums: &Sums, clock: JobClock) {
    let total_secs = job.times.total().unwrap_or(0.0);
    let has_goodput = job.goodput.is_some();
    // `None` for a caveat that is not about time, or that an earlier version compacted.
    let share_in_doubt = |caveat: &Caveat| -> Option<f64> {
        let seconds = match caveat {
            _ if has_no_bound(caveat) => return Some(f64::INFINITY),
            Caveat::BufferedSteps(_) if clock.is_hidden_by_buffering => return Some(f64::INFINITY),
            Caveat::RecurringStalls if sums.survived_stalls < MIN_RECURRING_STALLS => 0.0,
            _ => *sums.doubts.get(caveat.code())?,
        };
        Some(if has_goodput { seconds.max(0.0) / total_secs } else { 0.0 })
    };
    let weight = |caveat: &Caveat| share_in_doubt(caveat).unwrap_or(0.0);
    job.caveats.retain(|caveat| {
        !only_qualifies_times(caveat)
            || share_in_doubt(caveat).is_none_or(|share| share >= MIN_SHOWN_SHARE)
    });
    if !has_goodput {
        job.caveats.sort_by_key(|caveat| !matches!(caveat, Caveat::BufferedSteps(_)));
        return;
    }

    // Compaction changes the order in which caveats are found, and must not change the job's.
    let is_abandoned = |caveat: &Caveat| matches!(caveat, Caveat::Abandoned(_));
    job.caveats.sort_by(|a, b| (is_abandoned(b), a.code()).cmp(&(is_abandoned(a), b.code())));
    if job.caveats.iter().map(weight).sum::<f64>() <= Confidence::MAX_MEASURED_ERROR {
        job.confidence = Some(Confidence::Measured);
        return;
    }
    job.confidence = Some(Confidence::Estimated);
    // Of two that weigh the same, `min_by` keeps the earlier.
    let main_reason =
        job.caveats.iter().enumerate().min_by(|(_, a), (_, b)| weight(b).total_cmp(&weight(a)));
    if let Some((index, _)) = main_reason {
        job.caveats[..=index].rotate_right(1);
    }
}

/// Returns whether nothing in the log limits how much time the caveat could move.
fn has_no_bound(caveat: &Caveat) -> bool {
    matches!(
        caveat,
        Caveat::NoSteps(_)
            | Caveat::ElapsedTimeOnly
            | Caveat::HiddenPauses(_)
            | Caveat::LoneProgressBar
            | Caveat::UndatedEvents
            | Caveat::Abandoned(_)
            | Caveat::EventsDropped
            | Caveat::ExportLimit
            | Caveat::InexactCompaction
            | Caveat::CompactedBeforeSync
    )
}

/// Returns whether the caveat says nothing but that some of the job's time is in doubt. The others
/// also explain a status, a count or a missing figure.
fn only_qualifies_times(caveat: &Caveat) -> bool {
    matches!(
        caveat,
        Caveat::PrintedTimestamps
            | Caveat::StartBeforeEventFile
            | Caveat::BufferedSteps(_)
            | Caveat::FewStepLines
            | Caveat::RecurringStalls
            | Caveat::UnexplainedPauses(_)
            | Caveat::InterpolatedTimes
            | Caveat::NoCheckpoints(_)
            | Caveat::CheckpointEndUnknown
            | Caveat::RestoreInferred(_)
            | Caveat::LastCheckpointUnconfirmed
            | Caveat::DivergenceApproximate
    )
}
