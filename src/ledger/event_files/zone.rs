//! Finds the time zone of a log's own timestamps, since the times in event files are UTC. If the
//! timestamps have no year or no date, that is found too.

use super::log::Log;
use super::pairing::MAX_PARTS_TRIED;
use super::process::FilePart;
use crate::ledger::normalize::checkpoint_numbers::unchecked_number;
use crate::model::digest::{EventKind, TimeBasis};
use crate::util::statistics::median;
use crate::util::time::{ZONE_UNIT_SECS, round_to_zone_unit};

/// No time zone is further from UTC than this.
pub const MAX_ZONE_SECS: f64 = 14.0 * 3600.0;
/// From a log's start alone, its zone is found only to within this, since a start-up may take long.
const COARSE_ZONE_UNIT_SECS: f64 = 1800.0;
/// A process may open its event file this long before it prints a start-up line.
const MAX_EARLY_OPENING_SECS: f64 = 300.0;

/// Returns the seconds to add to the timestamps that a log prints to get UTC, if event files show
/// that.
pub fn offset_secs(log: &Log<'_>, files: &[FilePart]) -> Option<f64> {
    if log.digest().basis != TimeBasis::Framework {
        return None;
    }
    let max_secs = if log.digest().date_guess.is_some() { f64::INFINITY } else { MAX_ZONE_SECS };
    if log.all_steps().any(|steps| steps.track.numbered && steps.track.timed) {
        return by_steps(log, files, max_secs);
    }
    let offset_secs = by_checkpoints(log, files).or_else(|| by_last_start(log, files));
    offset_secs.filter(|secs| secs.abs() <= max_secs)
}

/// Looks for an event file that has the log's steps at the same times, apart from a zone.
fn by_steps(log: &Log<'_>, files: &[FilePart], max_secs: f64) -> Option<f64> {
    log.all_steps().rev().take(MAX_PARTS_TRIED).find_map(|logged| {
        let earliest = files.partition_point(|file| file.end < logged.last().at - max_secs);
        let zones = files[earliest..].iter().filter_map(|file| {
            let offset = logged.clock_offset(file.steps.as_ref()?)?;
            let zone = round_to_zone_unit(offset.secs);
            let error = (offset.secs - zone).abs();
            (error <= offset.tolerance_secs && zone.abs() <= max_secs).then_some((zone, error))
        });
        // An attempt that repeats the steps of an earlier one fits that too, but less closely.
        zones.min_by(|(_, a), (_, b)| a.total_cmp(b)).map(|(zone, _)| zone)
    })
}

/// Compares the log's last checkpoints with the times of the steps that they name.
fn by_checkpoints(log: &Log<'_>, files: &[FilePart]) -> Option<f64> {
    let checkpoints = log.events.events.iter().rev().filter(|event| {
        event.timed && matches!(event.kind, EventKind::SaveStart | EventKind::SaveDone)
    });
    let offsets: Vec<f64> = (checkpoints.take(MAX_PARTS_TRIED))
        .filter_map(|event| {
            let step = unchecked_number(event)? as f64;
            let mut newest_first = files.iter().rev().filter_map(|file| file.steps.as_ref());
            let in_file = newest_first
                .find(|steps| (steps.track.first.step..=steps.last().step).contains(&step))?;
            Some(in_file.time_of(step) - event.at)
        })
        .collect();
    let middle = median(offsets.iter().map(|secs| (*secs, 1.0)))?;
    // A number that counts epochs gives another offset for each checkpoint.
    let agreeing = offsets.iter().filter(|secs| (*secs - middle).abs() < ZONE_UNIT_SECS / 2.0);
    let is_near_zone = (middle - round_to_zone_unit(middle)).abs() < ZONE_UNIT_SECS / 4.0;
    (is_near_zone && 2 * agreeing.count() > offsets.len()).then(|| round_to_zone_unit(middle))
}

/// Takes the log's last start-up to be that of the process which opened the last event file.
fn by_last_start(log: &Log<'_>, files: &[FilePart]) -> Option<f64> {
    let last_launch = log.events.events.iter().rfind(|event| event.is_startup() && event.timed);
    let zone = |opened_at: f64, started_at: f64| {
        let lead_secs = opened_at - started_at + MAX_EARLY_OPENING_SECS;
        (lead_secs / COARSE_ZONE_UNIT_SECS).floor() * COARSE_ZONE_UNIT_SECS
    };
    if let Some(launch) = last_launch {
        return Some(zone(files.last()?.start, launch.at));
    }
    // The log's first line may be that of any process, if later ones appended to it unnoticed.
    let (first_line_at, last_line_at) = log.events.span;
    let last_record_at = files.last()?.end;
    let with_misfit = |file: &FilePart| {
        let zone = zone(file.start, first_line_at);
        let at_end = (last_record_at - last_line_at - zone).abs().min(COARSE_ZONE_UNIT_SECS);
        (zone, (file.start - first_line_at - zone).abs() + at_end)
    };
    files.iter().map(with_misfit).min_by(|(_, a), (_, b)| a.total_cmp(b)).map(|(zone, _)| zone)
}
