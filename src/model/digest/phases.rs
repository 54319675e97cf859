//! Phases that a profile declares: totals for all of them, and the newest ones whole.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::util::time::Time;

const MAX_KEPT: usize = 1024;
const MAX_OPEN: usize = 256;
/// Names, sites and outcomes may come from the log.
const MAX_TOTALS: usize = 512;
const MAX_OUTCOMES: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Phases {
    /// One for each name and site.
    pub totals: Vec<PhaseTotals>,
    /// Oldest first.
    pub ended: VecDeque<PhaseSpan>,
    open: VecDeque<PhaseSpan>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PhaseTotals {
    pub name: String,
    pub site: Option<String>,
    /// Its phases had keys, so another replica's are other ones.
    pub keyed: bool,
    pub count: u64,
    pub outcomes: BTreeMap<String, u64>,
    /// The sum over those that were timed.
    pub time: Option<f64>,
    /// When the latest timed one ended, and how long it took.
    pub last: Option<(Time, f64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PhaseSpan {
    pub name: String,
    /// Tells apart phases of one name that overlap.
    pub key: Option<String>,
    pub site: Option<String>,
    pub outcome: Option<String>,
    pub productive: bool,
    pub start: Time,
    pub end: Time,
    /// Otherwise it was only counted.
    pub timed: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<Box<TrialResult>>,
}

/// A phase of this name is one try of a search.
pub const TRIAL: &str = "trial";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TrialResult {
    pub parameters: Vec<(String, String)>,
    pub value: Option<f64>,
    /// Those of the training inside it.
    pub steps: Option<u64>,
}

impl PhaseTotals {
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.name, &self.site) == (&other.name, &other.site)
    }

    /// One for each name and site.
    pub fn merged(all: &[Self]) -> Vec<Self> {
        let mut merged: Vec<Self> = Vec::new();
        for each in all {
            let Some(own) = merged.iter_mut().find(|own| own.is_like(each)) else {
                merged.push(each.clone());
                continue;
            };
            own.count += each.count;
            for (outcome, count) in &each.outcomes {
                *own.outcomes.entry(outcome.clone()).or_default() += count;
            }
            own.time = own.time.into_iter().chain(each.time).reduce(|a, b| a + b);
            own.last = if each.last > own.last { each.last } else { own.last };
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
        let known = all.iter().position(|each| each.name == span.name && each.site == span.site);
        let index = known.unwrap_or(all.len());
        if known.is_none() && index < MAX_TOTALS {
            all.push(Self { name: span.name.clone(), site: span.site.clone(), ..Self::default() });
        }
        let Some(totals) = all.get_mut(index) else { return };
        (totals.count, totals.keyed) = (totals.count + 1, totals.keyed || span.key.is_some());
        if let Some(outcome) = &span.outcome
            && (totals.outcomes.len() < MAX_OUTCOMES || totals.outcomes.contains_key(outcome))
        {
            *totals.outcomes.entry(outcome.clone()).or_default() += 1;
        }
        if span.timed {
            let duration = span.end - span.start;
            (totals.time, totals.last) =
                (Some(totals.time.unwrap_or(0.0) + duration), Some((span.end, duration)));
        }
    }
}

impl Phases {
    pub fn open(&self) -> impl Iterator<Item = &PhaseSpan> {
        self.open.iter()
    }

    /// The ended phases and the open ones.
    pub fn spans_mut(&mut self) -> impl Iterator<Item = &mut PhaseSpan> {
        self.ended.iter_mut().chain(&mut self.open)
    }

    /// A second start under the same key means that the first one never ended.
    pub fn start(&mut self, span: PhaseSpan) {
        self.take_open(&span);
        if self.open.len() == MAX_OPEN {
            self.open.pop_front();
        }
        self.open.push_back(span);
    }

    /// An end with neither a start nor a printed `duration` is counted, and not timed.
    pub fn end(&mut self, mut span: PhaseSpan, duration: Option<f64>) {
        if let Some(opened) = self.take_open(&span) {
            (span.start, span.timed) = (opened.start.min(span.end), opened.timed && span.timed);
            (span.key, span.site) = (span.key.or(opened.key), span.site.or(opened.site));
            span.productive |= opened.productive;
            if let Some((own, told)) = span.trial.as_mut().zip(opened.trial) {
                own.parameters.extend(told.parameters);
            }
        } else {
            span.timed = false;
        }
        if let Some(duration) = duration {
            (span.start, span.timed) = (span.end - duration, true);
        }
        PhaseTotals::add(&mut self.totals, &span);
        if self.ended.len() == MAX_KEPT {
            self.ended.pop_front();
        }
        self.ended.push_back(span);
    }

    fn take_open(&mut self, like: &PhaseSpan) -> Option<PhaseSpan> {
        let agree = |a: &Option<String>, b: &Option<String>| a.is_none() || b.is_none() || a == b;
        let index = self.open.iter().position(|open| {
            open.name == like.name && agree(&open.key, &like.key) && agree(&open.site, &like.site)
        })?;
        self.open.remove(index)
    }

    /// Goes on with those of another reading that ended after `at`.
    pub(super) fn absorb(&mut self, later: Self, at: Time) {
        for span in later.ended.into_iter().filter(|span| span.end > at) {
            PhaseTotals::add(&mut self.totals, &span);
            self.ended.push_back(span);
        }
        self.ended.drain(..self.ended.len().saturating_sub(MAX_KEPT));
        self.open = later.open;
    }

    pub fn shift(&mut self, by: f64) {
        for span in self.ended.iter_mut().chain(&mut self.open) {
            (span.start, span.end) = (span.start + by, span.end + by);
        }
        self.totals
            .iter_mut()
            .filter_map(|totals| totals.last.as_mut())
            .for_each(|(end, _)| *end += by);
    }
}
