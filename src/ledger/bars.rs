//! Tells the bar that counts training steps from others that look the same.

use super::evidence::Evidence;
use crate::digest::Run;
use crate::time::Time;

/// A training bar is known by its total: one that the job declared, or that of a bar which step
/// lines accompanied, or failing those, that of the longest bar.
pub fn keep_training_bars(evidence: &mut [Evidence<'_>]) {
    let bars = || {
        evidence.iter().flat_map(|each| {
            each.runs.iter().filter_map(move |run| Some((each, *run, total(run)?)))
        })
    };
    let mut totals: Vec<u64> = Vec::new();
    for (each, bar, total) in bars() {
        let declared = each.declared_total();
        let is_inner = || {
            each.runs.iter().any(|outer| {
                outer.bar.is_some() && span(outer).0 < span(bar).0 && span(bar).1 < span(outer).1
            })
        };
        if !totals.contains(&total)
            && (declared == Some(total) || (is_accompanied(bar, each) && !is_inner()))
        {
            totals.push(total);
        }
    }
    if totals.is_empty() {
        let lines = evidence
            .iter()
            .flat_map(|each| &each.runs)
            .filter(|run| run.bar.is_none() && run.timed);
        let lines_last = lines.map(|run| length(run)).fold(0.0, f64::max);
        let longest = bars().max_by(|a, b| length(a.1).total_cmp(&length(b.1)));
        totals.extend(
            longest.filter(|(_, bar, _)| 3.0 * length(bar) >= lines_last).map(|(.., total)| total),
        );
    }
    for each in evidence {
        each.runs.retain(|run| total(run).is_none_or(|total| totals.contains(&total)));
    }
}

fn is_accompanied(bar: &Run, evidence: &Evidence<'_>) -> bool {
    let (appeared, last_drawn) = span(bar);
    // A new bar flushes stdout, so lines that arrive as it appears are not its own.
    evidence.runs.iter().filter(|lines| lines.bar.is_none()).any(|lines| {
        let (first, last) = span(lines);
        last > appeared + 0.5 && first <= last_drawn + 2.0 && 3.0 * length(bar) >= length(lines)
    })
}

fn total(run: &Run) -> Option<u64> {
    run.bar?.total
}

fn span(run: &Run) -> (Time, Time) {
    let start = run.start().unwrap_or_default();
    (start, run.knots.last().map_or(start, |knot| knot.at))
}

fn length(run: &Run) -> f64 {
    span(run).1 - span(run).0
}
