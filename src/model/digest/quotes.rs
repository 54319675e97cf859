//! The log lines behind a digest's events and steps, which `goodput report --explain` quotes.
//!
//! Only that command asks a reader for them. They are never serialised, so neither the stored state
//! nor the exchange holds any. They live inside the event or the series that they explain, and so
//! follow it through every change of its time or its step numbers.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::util::time::Time;

/// A line that a rule matched.
#[derive(Clone, Debug, PartialEq)]
pub struct QuotedLine {
    /// The name of its file, safe to print.
    pub file: Arc<str>,
    /// From 1, as an editor counts. All redraws of a progress bar share one number.
    pub number: u32,
    /// The start of the line. Its secrets are not masked yet.
    pub text: Box<[u8]>,
    pub profile: Arc<str>,
    /// The number of the rule within its profile, from 0.
    pub rule: usize,
}

/// The line behind an event. It is `None` unless the reader was asked to quote lines.
pub type Quote = Option<Arc<QuotedLine>>;

/// The lines of one step series that a decision may cite.
///
/// Steps here count from the series' first, so that renumbering the series leaves them valid.
#[derive(Clone, Debug, PartialEq)]
pub struct StepQuotes {
    /// The line that began the series. For a bar, it may show no step yet.
    pub(super) opening: Arc<QuotedLine>,
    /// By rising step: the first and the latest line, those of the series' points, and the pinned.
    pub(super) lines: Vec<(u64, Arc<QuotedLine>)>,
    /// How many lines are kept whatever follows, starting with the latest.
    pub(super) pinned: u8,
    /// The lines that were out of place, each with the step of the series that it followed.
    pub(super) strays: Vec<(u64, StrayStep, Arc<QuotedLine>)>,
    /// The latest errors and warnings that a profile calls harmless, in the same way.
    pub(super) ignored: VecDeque<(u64, Arc<QuotedLine>)>,
}

/// Why a step line was not counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StrayStep {
    /// Its step went back, and the series before it then went on.
    Detour,
    /// Its step went back, and too few lines have followed it to show a restart.
    LikelyDetour,
    /// Its step was implausibly far ahead.
    Leap,
}

/// A quoted step line, with the step and the time that its series gives it.
#[derive(Clone, Copy)]
pub struct StepLine<'a> {
    pub step: u64,
    pub at: Time,
    pub line: &'a Arc<QuotedLine>,
}
