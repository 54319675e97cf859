//! Tells the bar that counts training steps from others that look the same.

use std::collections::BTreeSet;

use super::lookup::{Intervals, between};
use super::source_events::SourceEvents;
use crate::model::digest::StepSeries;
use crate::util::time::Time;

/// A training bar is known by its total: one that the job declared, or that of a bar which step
/// lines accompanied, or failing those, that of the longest bar.
pub fn keep_training_bars(evidence: &mut [SourceEvents<'_>]) {
    let mut totals = BTreeSet::new();
    for source in evidence.iter() {
        let (bars, mut lines): (Vec<&StepSeries>, Vec<&StepSeries>) =
            source.runs.iter().partition(|run| run.bar.is_some());
        lines.sort_by(|a, b| span(a).0.total_cmp(&span(b).0));
        let bar_spans = Intervals::new(bars.iter().map(|bar| span(bar)));
        let declared = source.declared_total();
        for (bar, total) in bars.iter().filter_map(|bar| Some((bar, total(bar)?))) {
            let is_inner = || bar_spans.any_encloses(span(bar).0, span(bar).1);
            if !totals.contains(&total)
                && (declared == Some(total) || (is_accompanied(bar, &lines) && !is_inner()))
            {
                totals.insert(total);
            }
        }
    }
    if totals.is_empty() {
        let lines = evidence
            .iter()
            .flat_map(|each| &each.runs)
            .filter(|run| run.bar.is_none() && run.timed);
        let lines_last = lines.map(|run| length(run)).fold(0.0, f64::max);
        let bars = evidence.iter().flat_map(|each| &each.runs).filter(|run| total(run).is_some());
        let longest = bars.max_by(|a, b| length(a).total_cmp(&length(b)));
        totals.extend(
            longest.filter(|bar| 3.0 * length(bar) >= lines_last).and_then(|bar| total(bar)),
        );
    }
    for each in evidence {
        each.runs.retain(|run| total(run).is_none_or(|total| totals.contains(&total)));
    }
}

/// `lines` are the source's runs of step lines, in order of their starts.
fn is_accompanied(bar: &StepSeries, lines: &[&StepSeries]) -> bool {
    let (appeared, last_drawn) = span(bar);
    let longest = 3.0 * length(bar);
    let nearby =
        between(lines, appeared - longest..(last_drawn + 2.0).next_up(), |run| span(run).0);
    // A new bar flushes stdout, so lines that arrive as it appears are not its own.
    nearby.iter().any(|run| span(run).1 > appeared + 0.5 && length(run) <= longest)
}

fn total(run: &StepSeries) -> Option<u64> {
    run.bar?.total
}

fn span(run: &StepSeries) -> (Time, Time) {
    let start = run.start().unwrap_or_default();
    (start, run.knots.last().map_or(start, |knot| knot.at))
}

fn length(run: &StepSeries) -> f64 {
    span(run).1 - span(run).0
}
