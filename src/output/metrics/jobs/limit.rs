//! Decides which series are exported when there are too many.
//!
//! *Totals* are the series from which GPU time, cost and alerts are computed. *Detail* is a job's
//! efficiency, and its captured values and phases, of which a log can produce any number. Totals
//! come first, and the namespaces share each kind equally.

use std::collections::BTreeMap;

use crate::util::fair_share;

/// The most series of all jobs and sweeps together. It bounds the memory and size of an export.
pub const MAX_SERIES: usize = 50_000;
pub const MAX_SERIES_PER_JOB: usize = 4000;
/// Totals leave this many series for detail, so that a namespace with thousands of jobs does not
/// push out another namespace's loss curve.
const RESERVED_FOR_DETAIL: usize = 1000;

/// The number of series of one job or sweep.
#[derive(Clone, Copy, Default)]
pub struct SeriesCounts {
    pub totals: usize,
    pub detail: usize,
}

/// Returns how many series each job or sweep in `wanted` may export. Each entry comes with its
/// namespace, and earlier entries of a namespace are preferred. An entry that gets no totals gets
/// no detail either.
pub fn allow(wanted: &[(Option<&str>, SeriesCounts)]) -> Vec<SeriesCounts> {
    let totals_of = |index: usize| wanted[index].1.totals.min(MAX_SERIES_PER_JOB);
    let detail_of =
        |index: usize| wanted[index].1.detail.min(MAX_SERIES_PER_JOB - totals_of(index));
    let reserved = (0..wanted.len()).map(detail_of).sum::<usize>().min(RESERVED_FOR_DETAIL);

    let mut allowed = vec![SeriesCounts::default(); wanted.len()];
    let mut room = MAX_SERIES - reserved;
    let mut by_namespace: BTreeMap<Option<&str>, Vec<usize>> = BTreeMap::new();
    for index in
        fair_share::order((0..wanted.len()).map(|index| (wanted[index].0, totals_of(index))))
    {
        // A job gets all its totals or none, because some categories alone would not add up to its
        // time.
        if totals_of(index) <= room {
            allowed[index].totals = totals_of(index);
            room -= totals_of(index);
            by_namespace.entry(wanted[index].0).or_default().push(index);
        }
    }

    let demands = |jobs: &Vec<usize>| jobs.iter().copied().map(detail_of).collect::<Vec<_>>();
    let namespace_demands: Vec<usize> =
        by_namespace.values().map(|jobs| demands(jobs).iter().sum()).collect();
    let shares = fair_share::divide(room + reserved, &namespace_demands);
    for (jobs, share) in by_namespace.values().zip(shares) {
        for (index, detail) in jobs.iter().zip(fair_share::divide(share, &demands(jobs))) {
            allowed[*index].detail = detail;
        }
    }
    allowed
}
