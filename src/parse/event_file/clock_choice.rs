//! Chooses the *clock tag*: the one tag whose records are the file's step lines.
//!
//! Every scalar has a step, but tags count different things, and would look like restarts if they
//! were mixed:
//!
//! ```text
//! Loss/train      step 1200     the clock tag
//! Loss/epoch      step 3        counts epochs
//! Loss/by_token   step 4915200  counts tokens
//! parameters      step 0        was written without a step
//! ```

use std::cmp::Reverse;

use super::entry::{Content, Entry};
use super::tags::{TagId, Tags};
use crate::parse::profile::RuleKind;

/// A tag of a later rule is the clock only if it shows over this many times as many steps as one of
/// an earlier rule, which is then a summary of each epoch.
const MAX_STEP_COUNT_RATIO: u64 = 3;
/// A tag whose step never changes has its records counted, once it has this many.
const MIN_RECORDS_TO_COUNT: u64 = 3;

#[derive(Clone, Copy)]
pub struct ClockChoice {
    pub tag: TagId,
    /// False if the tag's step never changes, so that its records are counted.
    pub numbered: bool,
}

/// How the steps of one tag have behaved.
#[derive(Clone, Copy, Default)]
struct StepCounts {
    records: u64,
    rises: u64,
    falls: u64,
    last_step: Option<u64>,
}

/// Returns the clock tag of a file that begins with `entries`, or `None` if no tag shows steps.
pub fn choose(entries: &[Entry], tags: &Tags) -> Option<ClockChoice> {
    let mut counts = vec![StepCounts::default(); tags.len()];
    for entry in entries {
        if let (&Content::Scalar(tag, _), Some(step)) = (&entry.content, entry.step)
            && tags.meaning(tag).kind() == RuleKind::Step
        {
            let counts = &mut counts[tag];
            let last_step = counts.last_step.replace(step).unwrap_or(step);
            counts.records += 1;
            counts.rises += u64::from(step > last_step);
            counts.falls += u64::from(step < last_step);
        }
    }
    let best_by = |score: &dyn Fn(TagId, &StepCounts) -> u64| {
        let scores = || counts.iter().enumerate().map(|(tag, counts)| (tag, score(tag, counts)));
        let highest = scores().map(|(_, score)| score).max().filter(|highest| *highest > 0)?;
        // Of tags that are written together, the one with the lowest step counts steps. The others
        // count samples or tokens.
        scores()
            .filter(|(_, score)| score * MAX_STEP_COUNT_RATIO >= highest)
            .min_by_key(|&(tag, score)| {
                (tags.meaning(tag).rank(), Reverse(score / 2), counts[tag].last_step)
            })
            .map(|(tag, _)| tag)
    };
    let rising = best_by(&|_, counts| counts.rises.saturating_sub(counts.falls));
    let repeated = || {
        best_by(&|_, counts| {
            if counts.records >= MIN_RECORDS_TO_COUNT { counts.records } else { 0 }
        })
    };
    // One record of any other tag may be a setting or a final result.
    let lone_loss =
        || best_by(&|tag, counts| counts.records * u64::from(tags.meaning(tag).is("loss")));
    let tag = rising.or_else(repeated).or_else(lone_loss)?;
    let StepCounts { records, rises, falls, .. } = counts[tag];
    Some(ClockChoice { tag, numbered: rises + falls > 0 || records < MIN_RECORDS_TO_COUNT })
}
