//! Finds the ranks that stay slower than their peers from one report to the next.
//!
//! A report may have a row for each of thousands of ranks, so it is judged as it is read, and only
//! the slow ranks are kept. Pipeline stages differ by design, and their number may be in another
//! rank's log. The report is then judged once for each possible number, and the ledger picks one.

use serde::{Deserialize, Serialize};

use super::Ranks;
use crate::util::enum_fallback::enum_fallback;
use crate::util::time::Time;

/// A rank is slow if it takes this many times as long as its peers. Healthy GPUs of one model differ
/// by up to about a tenth.
const MIN_SLOWNESS: f64 = 1.25;
/// The same, in a report of two ranks. They are usually the fastest and the slowest of many, which
/// differ by more than either does from the median.
const MIN_SLOWNESS_OF_TWO: f64 = 1.5;
/// A slow rank must also lose this share of a step. A timer of two milliseconds may well be double
/// the others.
const MIN_STEP_SHARE: f64 = 0.05;
/// Times must be slow in this many reports in a row, and for this long. A garbage collection or a
/// long batch slows a rank for one report.
const MIN_TIMED_REPORTS: u32 = 5;
const MIN_LASTING_SECS: f64 = 60.0;
/// A score already sums up minutes of steps.
const MIN_SCORED_REPORTS: u32 = 2;
/// A straggler has recovered once this many reports in a row do not show it.
const REPORTS_TO_RECOVER: u32 = 2;
/// A report with more runs of slow ranks than this shows uneven work, and no straggler.
const MAX_RUNS_IN_REPORT: usize = 8;
/// No larger number of pipeline stages is tried.
const MAX_STAGES: u32 = 64;
/// The most lasting entries in a digest.
const MAX_KEPT: usize = 48;

/// What the rows of a report hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum Measure {
    /// Seconds for each step.
    Duration,
    /// The reciprocal of a score, so that more is slower, as it is for a duration.
    InverseScore,
    /// Nothing. The framework has found each rank that it lists to be slow.
    #[default]
    Warning,
}
enum_fallback!(Measure::Warning);

/// One rank in a report.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RankRow {
    pub rank: u32,
    pub node: Option<String>,
    /// Finite and positive.
    pub value: f64,
}

/// One timer's readings on several ranks.
pub struct RankReport<'a> {
    pub at: Time,
    pub timer: &'a str,
    pub measure: Measure,
    pub is_from_detector: bool,
    /// Only the ranks of one pipeline stage can be compared.
    pub by_stage: bool,
    pub step_secs: Option<f64>,
    /// Sorted by rank, with each rank once.
    pub rows: &'a [RankRow],
}

/// Consecutive ranks that one timer showed to be slow, in report after report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SlowRanks {
    /// The rule's `timer`. It comes from a profile, and not from the log.
    pub timer: String,
    pub measure: Measure,
    /// The report is that of the framework's own straggler detector.
    pub is_from_detector: bool,
    /// The ranks are slow only if the job has this many pipeline stages.
    pub stages: Option<u32>,
    /// The number of rows that were divided into those stages.
    pub rank_count: u32,
    /// The first and the last of the ranks that were slow in every one of `reports`.
    pub ranks: (u32, u32),
    pub node: Option<String>,
    /// The times of the first and the last of `reports`.
    pub since: Time,
    pub until: Time,
    pub reports: u32,
    /// The mean of the slow ranks' values, and of their peers'.
    pub value: f64,
    pub peer_value: f64,
    /// The number of reports since `until`.
    pub misses: u32,
}

impl SlowRanks {
    pub fn is_lasting(&self) -> bool {
        match self.measure {
            Measure::Duration => {
                self.reports >= MIN_TIMED_REPORTS && self.until - self.since >= MIN_LASTING_SECS
            }
            Measure::InverseScore => self.reports >= MIN_SCORED_REPORTS,
            Measure::Warning => true,
        }
    }

    pub fn has_recovered(&self) -> bool {
        self.misses >= REPORTS_TO_RECOVER
    }

    pub fn shares_a_rank_with(&self, other: &Self) -> bool {
        self.ranks.0 <= other.ranks.1 && other.ranks.0 <= self.ranks.1
    }

    /// Whether both come from the same comparison, and share a rank.
    pub(super) fn is_about(&self, other: &Self) -> bool {
        self.timer == other.timer && self.stages == other.stages && self.shares_a_rank_with(other)
    }

    fn extend(&mut self, latest: &Self) {
        self.ranks = (self.ranks.0.max(latest.ranks.0), self.ranks.1.min(latest.ranks.1));
        self.until = latest.until;
        self.reports = self.reports.saturating_add(1);
        self.value += (latest.value - self.value) / f64::from(self.reports);
        self.peer_value += (latest.peer_value - self.peer_value) / f64::from(self.reports);
        self.misses = 0;
    }
}

impl Ranks {
    /// Judges a report. Ranks that were last slow before `restarted_at` were other processes.
    pub fn add_report(&mut self, report: &RankReport<'_>, restarted_at: Option<Time>) {
        let stage_counts = self.possible_stages(report);
        let mut found =
            Vec::from_iter(stage_counts.into_iter().flat_map(|stages| report.slow_runs(stages)));
        for known in self.slow.iter_mut().filter(|known| known.timer == report.timer) {
            if restarted_at.is_some_and(|at| at > known.until) {
                known.misses = REPORTS_TO_RECOVER;
            }
            if !known.has_recovered() {
                match found.iter().position(|latest| known.is_about(latest)) {
                    Some(index) => known.extend(&found.swap_remove(index)),
                    None => known.misses += 1,
                }
            }
        }
        self.slow.retain(|known| known.is_lasting() || known.misses == 0);
        self.slow.append(&mut found);
        self.limit_slow();
    }

    /// Returns the numbers of pipeline stages for which to judge a report.
    fn possible_stages(&self, report: &RankReport<'_>) -> Vec<Option<u32>> {
        if !report.by_stage {
            return vec![None];
        }
        let count = report.rows.len() as u32;
        let has_every_rank = report.rows.last().is_some_and(|last| last.rank + 1 == count);
        let logged = self.layouts.last().map(|layout| layout.stages);
        (1..=MAX_STAGES.min(count / 2))
            .filter(|stages| *stages == 1 || (has_every_rank && count.is_multiple_of(*stages)))
            .filter(|stages| logged.is_none_or(|logged| logged == *stages))
            .map(Some)
            .collect()
    }

    /// Drops the briefest of the lasting entries, first among those that have recovered.
    pub(super) fn limit_slow(&mut self) {
        loop {
            let lasting = self.slow.iter().enumerate().filter(|(_, slow)| slow.is_lasting());
            let is_full = lasting.clone().count() > MAX_KEPT;
            match lasting.min_by_key(|(_, slow)| (!slow.has_recovered(), slow.reports)) {
                Some((briefest, _)) if is_full => self.slow.remove(briefest),
                _ => return,
            };
        }
    }
}

impl RankReport<'_> {
    /// Returns the runs of consecutive slow ranks, if the rows belong to this many stages.
    fn slow_runs(&self, stages: Option<u32>) -> Vec<SlowRanks> {
        let stage_size = self.rows.len() / stages.unwrap_or(1) as usize;
        let mut runs = Vec::new();
        for stage in self.rows.chunks(stage_size.max(1)) {
            let mut values = Vec::from_iter(stage.iter().map(|row| row.value));
            // The lower median is a healthy rank's value even if one node of two is slow.
            let (_, &mut peer_value, _) =
                values.select_nth_unstable_by((stage.len() - 1) / 2, f64::total_cmp);
            let slow = Vec::from_iter(stage.iter().filter(|row| self.is_slow(row, peer_value)));
            let neighbours = slow.chunk_by(|a, b| a.rank + 1 == b.rank && a.node == b.node);
            runs.extend(neighbours.take(MAX_RUNS_IN_REPORT + 1).map(|run| SlowRanks {
                timer: self.timer.to_owned(),
                measure: self.measure,
                is_from_detector: self.is_from_detector,
                stages,
                rank_count: self.rows.len() as u32,
                ranks: (run[0].rank, run[run.len() - 1].rank),
                node: run[0].node.clone(),
                since: self.at,
                until: self.at,
                reports: 1,
                value: run.iter().map(|row| row.value).sum::<f64>() / run.len() as f64,
                peer_value,
                misses: 0,
            }));
        }
        if runs.len() > MAX_RUNS_IN_REPORT { Vec::new() } else { runs }
    }

    fn is_slow(&self, row: &RankRow, peer_value: f64) -> bool {
        let min_slowness = if self.rows.len() == 2 { MIN_SLOWNESS_OF_TWO } else { MIN_SLOWNESS };
        let is_slower = row.value >= min_slowness * peer_value;
        match self.measure {
            Measure::Duration => {
                let matters = |step_secs: f64| row.value - peer_value >= MIN_STEP_SHARE * step_secs;
                is_slower && self.step_secs.is_some_and(matters)
            }
            Measure::InverseScore => is_slower,
            Measure::Warning => true,
        }
    }
}
