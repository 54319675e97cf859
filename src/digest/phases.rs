//! Phases that a profile declares: totals for all of them, and the newest ones whole.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::time::Time;

const MOST_KEPT: usize = 1024;
const MOST_OPEN: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Phases {
    pub totals: BTreeMap<String, PhaseTotals>,
    /// Oldest first.
    pub ended: VecDeque<PhaseSpan>,
    open: VecDeque<PhaseSpan>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PhaseTotals {
    pub count: u64,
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
    pub outcome: Option<String>,
    pub productive: bool,
    pub start: Time,
    pub end: Time,
}

impl Phases {
    pub fn open(&self) -> impl Iterator<Item = &PhaseSpan> {
        self.open.iter()
    }

    /// A second start under the same key means that the first one never ended.
    pub fn start(&mut self, span: PhaseSpan) {
        self.take_open(&span);
        if self.open.len() == MOST_OPEN {
            self.open.pop_front();
        }
        self.open.push_back(span);
    }

    /// An end with neither a start nor a printed `duration` is counted, and not timed.
    pub fn end(&mut self, mut span: PhaseSpan, duration: Option<f64>) {
        let opened = self.take_open(&span);
        span.productive |= opened.as_ref().is_some_and(|opened| opened.productive);
        let duration = duration.or(opened.map(|opened| (span.end - opened.start).max(0.0)));
        let totals = self.totals.entry(span.name.clone()).or_default();
        totals.count += 1;
        if let Some(duration) = duration {
            span.start = span.end - duration;
            (totals.time, totals.last) =
                (Some(totals.time.unwrap_or(0.0) + duration), Some((span.end, duration)));
        }
        if self.ended.len() == MOST_KEPT {
            self.ended.pop_front();
        }
        self.ended.push_back(span);
    }

    fn take_open(&mut self, like: &PhaseSpan) -> Option<PhaseSpan> {
        let index =
            self.open.iter().position(|open| open.name == like.name && open.key == like.key)?;
        self.open.remove(index)
    }

    pub fn shift(&mut self, by: f64) {
        for span in self.ended.iter_mut().chain(&mut self.open) {
            (span.start, span.end) = (span.start + by, span.end + by);
        }
        self.totals
            .values_mut()
            .filter_map(|totals| totals.last.as_mut())
            .for_each(|(end, _)| *end += by);
    }
}
