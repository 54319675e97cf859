//! Phases: named activities that a profile counts or times, such as a federated round or a trial.
//! A digest keeps totals for all of them, and the newest ones whole.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::util::time::Time;

/// Bounds the memory of ended phases. Older ones remain only in the totals.
const MAX_ENDED: usize = 1024;
/// Bounds the memory of phases whose end is never logged. The oldest is dropped.
const MAX_OPEN: usize = 256;
/// Names, sites and outcomes may come from the log, so their number needs a bound.
const MAX_TOTALS: usize = 512;
const MAX_OUTCOMES: usize = 16;

/// The phases that one profile read from one source.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Phases {
    /// One for each name and site.
    pub totals: Vec<PhaseTotals>,
    /// The newest phases that have ended, oldest first.
    pub ended: VecDeque<PhaseSpan>,
    /// The phases that have started and not ended, oldest first.
    open: VecDeque<PhaseSpan>,
}

/// Sums over the ended phases of one name and site.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PhaseTotals {
    pub name: String,
    pub site: Option<String>,
    /// The phases had keys, so another replica's totals count different phases and not the same
    /// ones.
    pub keyed: bool,
    pub count: u64,
    pub outcomes: BTreeMap<String, u64>,
    /// The total seconds of the phases that were timed.
    pub time: Option<f64>,
    /// When the latest timed phase ended, and how many seconds it took.
    pub last: Option<(Time, f64)>,
}

/// One occurrence of a phase.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PhaseSpan {
    pub name: String,
    /// Distinguishes phases of one name that overlap.
    pub key: Option<String>,
    /// Where the phase ran, such as a client in federated learning.
    pub site: Option<String>,
    pub outcome: Option<String>,
    pub productive: bool,
    pub start: Time,
    pub end: Time,
    /// False if the phase's duration is unknown, so that it is only counted.
    pub timed: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<Box<TrialResult>>,
}

/// A phase of this name is one trial of a hyperparameter sweep.
pub const TRIAL: &str = "trial";

/// The hyperparameters and the result of a trial.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TrialResult {
    pub parameters: Vec<(String, String)>,
    /// The value of the sweep's objective.
    pub value: Option<f64>,
    /// The number of steps that the trial trained for.
    pub steps: Option<u64>,
}

impl PhaseTotals {
    pub fn has_same_name_and_site(&self, other: &Self) -> bool {
        (&self.name, &self.site) == (&other.name, &other.site)
    }

    /// Adds up the totals that have the same name and site.
    pub fn merged(all: &[Self]) -> Vec<Self> {
        let mut merged: Vec<Self> = Vec::new();
        for totals in all {
            let Some(sum) = merged.iter_mut().find(|sum| sum.has_same_name_and_site(totals)) else {
                merged.push(totals.clone());
                continue;
            };
            sum.count += totals.count;
            for (outcome, count) in &totals.outcomes {
                *sum.outcomes.entry(outcome.clone()).or_default() += count;
            }
            sum.time = sum.time.into_iter().chain(totals.time).reduce(|a, b| a + b);
            sum.last = if totals.last > sum.last { totals.last } else { sum.last };
        }
        merged
    }

    pub fn subtract(&mut self, other: &Self) {
        self.count = self.count.saturating_sub(other.count);
        for (outcome, count) in &mut self.outcomes {
            *count = count.saturating_sub(other.outcomes.get(outcome).copied().unwrap_or(0));
        }
        self.time = self.time.map(|time| time - other.time.unwrap_or(0.0));
    }

    /// Adds an ended phase to the totals of its name and site.
    pub fn add(all: &mut Vec<Self>, span: &PhaseSpan) {
        let known =
            all.iter().position(|totals| totals.name == span.name && totals.site == span.site);
        let index = known.unwrap_or(all.len());
        if known.is_none() && index < MAX_TOTALS {
            all.push(Self { name: span.name.clone(), site: span.site.clone(), ..Self::default() });
        }
        let Some(totals) = all.get_mut(index) else { return };
        totals.count += 1;
        totals.keyed |= span.key.is_some();
        if let Some(outcome) = &span.outcome
            && (totals.outcomes.len() < MAX_OUTCOMES || totals.outcomes.contains_key(outcome))
        {
            *totals.outcomes.entry(outcome.clone()).or_default() += 1;
        }
        if span.timed {
            let duration = span.end - span.start;
            totals.time = Some(totals.time.unwrap_or(0.0) + duration);
            totals.last = Some((span.end, duration));
        }
    }
}

impl Phases {
    pub fn open(&self) -> impl Iterator<Item = &PhaseSpan> {
        self.open.iter()
    }

    pub(super) fn open_mut(&mut self) -> impl Iterator<Item = &mut PhaseSpan> {
        self.open.iter_mut()
    }

    /// The ended phases and the open ones.
    pub fn spans_mut(&mut self) -> impl Iterator<Item = &mut PhaseSpan> {
        self.ended.iter_mut().chain(&mut self.open)
    }

    /// Opens a phase. It replaces an open phase with the same key, which evidently never ended.
    pub fn start(&mut self, span: PhaseSpan) {
        self.take_open(&span);
        if self.open.len() == MAX_OPEN {
            self.open.pop_front();
        }
        self.open.push_back(span);
    }

    /// Ends a phase. With neither a start nor a printed `duration`, it is counted but not timed.
    pub fn end(&mut self, mut span: PhaseSpan, duration: Option<f64>) {
        if let Some(opened) = self.take_open(&span) {
            span.start = opened.start.min(span.end);
            span.timed &= opened.timed;
            span.key = span.key.or(opened.key);
            span.site = span.site.or(opened.site);
            span.productive |= opened.productive;
            if let Some((at_end, at_start)) = span.trial.as_mut().zip(opened.trial) {
                at_end.parameters.extend(at_start.parameters);
            }
        } else {
            span.timed = false;
        }
        if let Some(duration) = duration {
            span.start = span.end - duration;
            span.timed = true;
        }
        PhaseTotals::add(&mut self.totals, &span);
        if self.ended.len() == MAX_ENDED {
            self.ended.pop_front();
        }
        self.ended.push_back(span);
    }

    /// Removes the oldest open phase that `span` could end. A missing key or site matches any.
    fn take_open(&mut self, span: &PhaseSpan) -> Option<PhaseSpan> {
        let agree = |a: &Option<String>, b: &Option<String>| a.is_none() || b.is_none() || a == b;
        let index = self.open.iter().position(|open| {
            open.name == span.name && agree(&open.key, &span.key) && agree(&open.site, &span.site)
        })?;
        self.open.remove(index)
    }

    /// Appends the phases that ended after `at` in a later digest of the same source.
    pub(super) fn extend_from(&mut self, later: Self, at: Time) {
        for span in later.ended.into_iter().filter(|span| span.end > at) {
            PhaseTotals::add(&mut self.totals, &span);
            self.ended.push_back(span);
        }
        self.ended.drain(..self.ended.len().saturating_sub(MAX_ENDED));
        self.open = later.open;
    }

    pub fn change_times(&mut self, change: impl Fn(&mut Time)) {
        for span in self.ended.iter_mut().chain(&mut self.open) {
            change(&mut span.start);
            change(&mut span.end);
        }
        self.totals
            .iter_mut()
            .filter_map(|totals| totals.last.as_mut())
            .for_each(|(end, _)| change(end));
    }
}
