//! Separates the progress bar that counts training steps from other bars that look the same:
//!
//! ```text
//!  50%|#####     | 500/1000 [08:20<08:20,  1.00it/s]     training
//!  50%|#####     | 20/40 [00:02<00:02, 10.00it/s]        an evaluation, or loading data
//! ```
//!
//! Only the total tells them apart, so this module looks for the totals of the training bars.

use std::collections::BTreeSet;

use super::lookup::{Intervals, between};
use super::source_events::SourceEvents;
use crate::model::digest::StepSeries;
use crate::util::time::Time;

/// Step lines that go on for more than this many times a bar's duration do not belong to that bar.
/// The bar then measures something shorter than the training, such as an evaluation.
const MAX_LINES_TO_BAR_DURATION: f64 = 3.0;
/// A bar's step lines may start this long after it was last drawn, since stdout may be buffered.
const MAX_LINES_AFTER_BAR_SECS: f64 = 2.0;
/// A new bar flushes stdout, so step lines that end within this time of its start were printed
/// before it.
const FLUSH_ON_NEW_BAR_SECS: f64 = 0.5;

/// Drops every bar whose total is not a training total. Step lines, and bars with no total, stay.
///
/// A training total is one that the job declared, or that of a bar which step lines accompanied.
/// If there is neither, it is the total of the bar that ran longest.
pub fn keep_training_bars(sources: &mut [SourceEvents<'_>]) {
    let mut training_totals = BTreeSet::new();
    for source in sources.iter() {
        add_confirmed_totals(source, &mut training_totals);
    }
    if training_totals.is_empty() {
        training_totals.extend(total_of_longest_bar(sources));
    }
    for source in sources {
        source.series.retain(|series| {
            bar_total(series).is_none_or(|total| training_totals.contains(&total))
        });
    }
}

/// Adds the totals that the source declared, or that its step lines confirm. A bar that runs inside
/// another one, as an evaluation's does, is not confirmed by step lines.
fn add_confirmed_totals(source: &SourceEvents<'_>, totals: &mut BTreeSet<u64>) {
    let (bars, mut lines): (Vec<&StepSeries>, Vec<&StepSeries>) =
        source.series.iter().partition(|series| series.bar.is_some());
    lines.sort_by(|a, b| start(a).total_cmp(&start(b)));
    let bar_spans = Intervals::new(bars.iter().map(|bar| (start(bar), end(bar))));
    let declared_total = source.declared_total();
    for bar in bars {
        let Some(total) = bar_total(bar) else { continue };
        let is_nested = || bar_spans.any_encloses(start(bar), end(bar));
        if !totals.contains(&total)
            && (declared_total == Some(total) || (has_step_lines(bar, &lines) && !is_nested()))
        {
            totals.insert(total);
        }
    }
}

/// Returns the total of the bar that ran longest, unless step lines ran much longer still.
fn total_of_longest_bar(sources: &[SourceEvents<'_>]) -> Option<u64> {
    let all_series = || sources.iter().flat_map(|source| source.series.iter().copied());
    let timed_lines = all_series().filter(|series| series.bar.is_none() && series.timed);
    let longest_lines_secs = timed_lines.map(duration).fold(0.0, f64::max);
    let bars = all_series().filter(|series| bar_total(series).is_some());
    let longest_bar = bars.max_by(|a, b| duration(a).total_cmp(&duration(b)))?;
    if MAX_LINES_TO_BAR_DURATION * duration(longest_bar) >= longest_lines_secs {
        bar_total(longest_bar)
    } else {
        None
    }
}

/// Whether step lines were printed while the bar ran. `lines` are sorted by their starts.
fn has_step_lines(bar: &StepSeries, lines: &[&StepSeries]) -> bool {
    let max_duration = MAX_LINES_TO_BAR_DURATION * duration(bar);
    let starts = start(bar) - max_duration..(end(bar) + MAX_LINES_AFTER_BAR_SECS).next_up();
    between(lines, starts, |series| start(series)).iter().any(|series| {
        end(series) > start(bar) + FLUSH_ON_NEW_BAR_SECS && duration(series) <= max_duration
    })
}

fn bar_total(series: &StepSeries) -> Option<u64> {
    series.bar?.total
}

fn start(series: &StepSeries) -> Time {
    series.start().unwrap_or_default()
}

fn end(series: &StepSeries) -> Time {
    series.points.last().map_or_else(|| start(series), |point| point.at)
}

fn duration(series: &StepSeries) -> f64 {
    end(series) - start(series)
}
