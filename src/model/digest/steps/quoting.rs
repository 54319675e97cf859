//! Chooses which of a series' step lines stay quoted: only those that a decision may cite.

use std::collections::VecDeque;
use std::sync::Arc;

use super::StepSeries;
use crate::model::digest::quotes::{QuotedLine, StepLine, StepQuotes, StrayStep};

/// A series keeps the text of this many step lines. Of later ones it keeps only the position, so
/// that a huge log with irregular steps is not copied into memory.
const MAX_STEP_LINES_WITH_TEXT: usize = 10_000;
/// A series keeps this many stray steps, and as many ignored lines. More would show nothing new.
const MAX_SET_ASIDE_LINES: usize = 100;

impl StepSeries {
    /// Starts to quote the lines of a new series.
    #[cold]
    pub fn quote_opening(&mut self, line: &Arc<QuotedLine>) {
        self.quotes = Some(Box::new(StepQuotes {
            opening: line.clone(),
            lines: Vec::new(),
            pinned: 1,
            strays: Vec::new(),
            ignored: VecDeque::new(),
        }));
    }

    /// Quotes the step line that has just been pushed, and drops the one before it unless a decision
    /// may cite that.
    #[cold]
    pub fn quote_latest(&mut self, line: &Arc<QuotedLine>) {
        let offset = self.latest_offset();
        let Some(quotes) = &mut self.quotes else { return };
        if let Some((previous_offset, mut previous)) = quotes.lines.pop() {
            let mut newest_points = self.points.iter().rev().take(2);
            let is_point =
                newest_points.any(|point| point.step == self.first_step + previous_offset);
            if is_point || quotes.pinned > 0 {
                if quotes.lines.len() >= MAX_STEP_LINES_WITH_TEXT {
                    Arc::make_mut(&mut previous).text = Box::default();
                }
                quotes.lines.push((previous_offset, previous));
            }
            quotes.pinned = quotes.pinned.saturating_sub(1);
        }
        quotes.lines.push((offset, line.clone()));
    }

    /// Keeps the quotes of the latest step line and the next, because something lies between them.
    pub fn pin_quotes(&mut self) {
        if let Some(quotes) = &mut self.quotes {
            quotes.pinned = 2;
        }
    }

    /// Notes that a `line` after the series' latest was out of place.
    pub fn quote_stray(&mut self, why: StrayStep, line: Option<&Arc<QuotedLine>>) {
        let offset = self.latest_offset();
        if let Some((quotes, line)) = self.quotes.as_mut().zip(line)
            && quotes.strays.len() < MAX_SET_ASIDE_LINES
        {
            quotes.strays.push((offset, why, line.clone()));
        }
    }

    /// Notes a harmless error or warning after the series' latest line.
    pub fn quote_ignored(&mut self, line: &Arc<QuotedLine>) {
        let offset = self.latest_offset();
        let Some(quotes) = &mut self.quotes else { return };
        if quotes.ignored.len() == MAX_SET_ASIDE_LINES {
            quotes.ignored.pop_front();
        }
        quotes.ignored.push_back((offset, line.clone()));
    }

    pub fn opening_line(&self) -> Option<&Arc<QuotedLine>> {
        self.quotes.as_ref().map(|quotes| &quotes.opening)
    }

    /// Returns the quoted step lines, in order.
    pub fn quoted_lines(&self) -> impl DoubleEndedIterator<Item = StepLine<'_>> {
        let lines = self.quotes.iter().flat_map(|quotes| &quotes.lines);
        lines.filter_map(|(offset, line)| self.place(*offset, line))
    }

    /// Returns the lines that were out of place, each at the step line that it followed.
    pub fn stray_lines(&self) -> impl Iterator<Item = (StrayStep, StepLine<'_>)> {
        let strays = self.quotes.iter().flat_map(|quotes| &quotes.strays);
        strays.filter_map(|(offset, why, line)| Some((*why, self.place(*offset, line)?)))
    }

    /// Returns the harmless errors and warnings, each at the step line that it followed.
    pub fn ignored_lines(&self) -> impl Iterator<Item = StepLine<'_>> {
        let ignored = self.quotes.iter().flat_map(|quotes| &quotes.ignored);
        ignored.filter_map(|(offset, line)| self.place(*offset, line))
    }

    fn latest_offset(&self) -> u64 {
        self.last_step().map_or(0, |step| step - self.first_step)
    }

    /// Interpolates a line's time between the points. `None` if the series has no point.
    fn place<'a>(&self, offset: u64, line: &'a Arc<QuotedLine>) -> Option<StepLine<'a>> {
        let step = self.first_step + offset;
        let (before, after) =
            self.points.split_at(self.points.partition_point(|point| point.step <= step));
        let at = match (before.last(), after.first()) {
            (Some(from), Some(to)) => {
                let share = (step - from.step) as f64 / (to.step - from.step) as f64;
                from.at + share * (to.at - from.at)
            }
            (from, to) => from.or(to)?.at,
        };
        Some(StepLine { step, at, line })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::time::Time;

    fn line(number: u32) -> Arc<QuotedLine> {
        let (file, profile) = ("train.log".into(), "generic".into());
        Arc::new(QuotedLine { file, number, text: Box::from(*b"step"), profile, rule: 0 })
    }

    /// Quotes a series with a line for each step, at the time that `at` gives it.
    fn quoted_series(steps: u32, at: impl Fn(u32) -> Time, pinned_after: u32) -> StepSeries {
        let mut series = StepSeries::new(0, true, None);
        series.quote_opening(&line(1));
        for step in 1..=steps {
            series.push(step.into(), at(step));
            series.quote_latest(&line(step));
            if step == pinned_after {
                series.pin_quotes();
            }
        }
        series
    }

    #[test]
    fn only_the_lines_at_the_ends_around_a_pause_and_around_an_event_are_kept() {
        let at = |step| f64::from(10 * step + if step >= 70 { 300 } else { 0 });
        let mut series = quoted_series(100_000, at, 500);
        series.renumber(1000);
        let kept: Vec<_> = series.quoted_lines().map(|kept| kept.line.number).collect();
        assert_eq!(kept, [1, 69, 70, 500, 501, 100_000]);
        for kept in series.quoted_lines() {
            assert_eq!(kept.step, 1000 + u64::from(kept.line.number));
            assert!((kept.at - at(kept.line.number)).abs() < 1e-6);
        }
    }

    #[test]
    fn the_text_of_irregular_steps_is_bounded() {
        let series = quoted_series(100_000, |step| f64::from(step + step / 8 * 100), 0);
        assert!(series.quoted_lines().count() > 2 * MAX_STEP_LINES_WITH_TEXT);
        let with_text = series.quoted_lines().filter(|kept| !kept.line.text.is_empty());
        assert_eq!(with_text.count(), MAX_STEP_LINES_WITH_TEXT + 1);
    }
}
