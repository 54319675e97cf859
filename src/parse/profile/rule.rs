//! A compiled rule, which matches a line and reads its values into an `Event`.

use super::bar;
use super::event::{Event, Slot};
use super::fields::{self, Field};
use super::formula::{self, Formula};
use super::pattern::{Groups, Pattern};
use super::rows::RowReader;
use super::spec::{BarSpec, RuleKind};
use super::throughput::ThroughputFields;
use crate::model::event::{Confirmed, Reason, Role};
use crate::parse::timestamp::format::TimeFormat;
use crate::util::time::Time;

/// One rule of a profile, checked and compiled. It is immutable, and shared by all readers.
///
/// For a line that contains one of `literals`, call these in order:
///
/// 1. `read`, which matches the line and fills the event.
/// 2. Only if the rule has `continues`: `read_fields` for each following line that matches it, and
///    `is_complete` after the last.
/// 3. `applies`, which tests the `when` condition.
/// 4. `derive`, which evaluates the formulas.
///
/// Fields without a comment hold the profile key of the same name.
pub struct Rule {
    pub kind: RuleKind,
    /// The index of the rule's profile in `Library::profiles`.
    pub profile: usize,
    /// The rule's index within its profile. Messages show it plus one.
    pub number: usize,
    /// Other programs print such lines too, so a match does not identify the framework.
    pub weak: bool,
    /// Later rules are still tried on a line that this rule matched.
    pub also: bool,
    pub per_epoch: bool,
    pub once: bool,
    pub stamped_above: bool,
    /// `step_time` is the time of one step, and not the mean since the previous step line.
    pub single_step_time: bool,
    pub rollouts: bool,
    pub growing_steps: bool,
    /// The rule comes from a `LogProfile`, so it reads a line with its prefixes still in place.
    pub is_from_log_profile: bool,
    pub confirmed: Confirmed,
    pub reason: Reason,
    pub role: Role,
    pub phase: String,
    pub outcome: Option<String>,
    pub productive: bool,
    /// The rule is tried on lines that contain one of these, or on every line if there are none.
    pub literals: Vec<Vec<u8>>,
    pub continues: Option<Pattern>,
    /// The keys `timer`, `each` and `by_stage`.
    pub rows: Option<Box<RowReader>>,
    /// The counter's slot, and the `count_by` formula.
    pub(super) count: Option<(Slot, Option<Formula>)>,
    /// The `match` key.
    pub(super) pattern: Option<Pattern>,
    pub(super) captures: Vec<Capture>,
    pub(super) time_format: Option<TimeFormat>,
    pub(super) bar: Option<BarSpec>,
    pub(super) fields: Vec<Field>,
    pub(super) other_fields: bool,
    pub(super) throughput_fields: Option<Box<ThroughputFields>>,
    pub(super) needs: Vec<Slot>,
    /// Only steps that are multiples of this match. It is a `LogProfile`'s `logInterval`, or 1.
    pub(super) step_interval: u64,
    pub(super) when: Option<Formula>,
    /// The `derive` key, in the order written.
    pub(super) formulas: Vec<(Slot, Formula)>,
}

/// A named group of a rule's pattern, and where its text goes.
pub(super) struct Capture {
    pub group: usize,
    pub slot: Slot,
    /// The factor that converts a number from the unit in which it is printed.
    pub scale: f64,
}

impl Rule {
    pub fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.pattern
            .iter()
            .chain(&self.continues)
            .chain(self.rows.iter().flat_map(|rows| &rows.each))
    }

    /// Returns whether the rule matches `line`, and if so fills `event`. The caller has already
    /// found one of the rule's literals in the line.
    ///
    /// `nested` says whether the line is drawn below a progress bar. `near` is roughly when the
    /// line was written, which supplies the year if its timestamp has none.
    pub fn read(&self, line: &[u8], nested: bool, near: Time, event: &mut Event) -> bool {
        event.clear();
        if self.bar.as_ref().is_some_and(|wanted| !self.read_bar(wanted, line, nested, event)) {
            return false;
        }
        match &self.pattern {
            Some(pattern) if !self.captures.is_empty() => {
                let Some(groups) = pattern.groups(line) else { return false };
                self.read_groups(&groups, line, near, event);
            }
            Some(pattern) if !pattern.is_match(line) => return false,
            _ => self.read_fields(line, None, event),
        }
        self.continues.is_some() || self.is_complete(event)
    }

    fn read_bar(&self, wanted: &BarSpec, line: &[u8], nested: bool, event: &mut Event) -> bool {
        if wanted.nested.is_some_and(|wanted| wanted != nested) {
            return false;
        }
        let Some(frame) = bar::parse(line, wanted) else { return false };
        event.bar = Some(frame);
        if self.kind == RuleKind::Step && self.counts_with_bar() {
            event.step = Some(frame.count);
            event.total_steps = frame.total;
        }
        true
    }

    fn read_groups(&self, groups: &Groups, line: &[u8], near: Time, event: &mut Event) {
        for &Capture { group, slot, scale } in &self.captures {
            match (groups.get(group, line), &self.time_format) {
                (Some(text), Some(format)) if slot == Slot::Time => {
                    event.timestamp = format.parse(text, near).or(event.timestamp);
                }
                (Some(text), _) => event.set(slot, text, scale),
                (None, _) => {}
            }
        }
        self.read_fields(line, Some(groups), event);
    }

    /// Adds the rule's `fields` in `line` to `event`. `other_fields` skips the numbers that
    /// `groups` have captured.
    pub fn read_fields(&self, line: &[u8], groups: Option<&Groups>, event: &mut Event) {
        fields::read(&self.fields, line, event);
        if let Some(rows) = &self.rows {
            rows.read(line, &mut event.rows);
        }
        if self.other_fields {
            let is_captured = |at| groups.is_some_and(|groups| groups.any_starts_at(at));
            fields::read_others(line, &self.fields, is_captured, event);
        }
        if let Some(throughput) = &self.throughput_fields {
            throughput.read(line, event);
        }
    }

    /// Returns whether the event has every value in `needs`, and its step fits `step_interval`.
    pub fn is_complete(&self, event: &Event) -> bool {
        self.needs.iter().all(|&slot| event.number(slot).is_some())
            && (self.step_interval < 2
                || event.step.is_none_or(|step| step % self.step_interval == 0))
    }

    /// Returns whether a field or a capture group fills `slot`.
    pub fn reads(&self, slot: Slot) -> bool {
        self.fields.iter().any(|field| field.slot == slot)
            || self.captures.iter().any(|capture| capture.slot == slot)
    }

    /// Returns whether the step is a progress bar's count. If the rule also reads `step` from the
    /// line, the bar supplies only the elapsed time.
    pub fn counts_with_bar(&self) -> bool {
        self.bar.is_some() && !self.reads(Slot::Step)
    }

    pub fn has_condition(&self) -> bool {
        self.when.is_some()
    }

    /// Returns whether the `when` condition holds, or the rule has none. `latest` supplies values
    /// from earlier events, for names that this event lacks.
    pub fn applies(&self, event: &Event, latest: impl Fn(Slot) -> Option<f64>) -> bool {
        self.when.as_ref().is_none_or(|when| formula::holds(evaluate(when, event, &latest)))
    }

    /// Adds the results of the `derive` formulas and the counter's increment to `event`. `latest`
    /// supplies values from earlier events to the `derive` formulas.
    pub fn derive(&self, event: &mut Event, latest: impl Fn(Slot, &Event) -> Option<f64>) {
        for (slot, formula) in &self.formulas {
            if let Some(result) = evaluate(formula, event, &|slot| latest(slot, event)) {
                event.replace_number(*slot, result);
            }
        }
        if let Some((Slot::Value(id), count_by)) = &self.count {
            let amount = count_by
                .as_ref()
                .map_or(Some(1.0), |formula| formula.evaluate(&|slot| event.number(slot)));
            event.increment =
                amount.filter(|amount| amount.is_finite()).map(|amount| (*id, amount));
        }
    }

    pub fn wants_nested_bar(&self) -> bool {
        self.bar.as_ref().is_some_and(|bar| bar.nested == Some(true))
    }
}

fn evaluate(
    formula: &Formula,
    event: &Event,
    latest: &impl Fn(Slot) -> Option<f64>,
) -> Option<f64> {
    formula.evaluate(&|slot| event.number(slot).or_else(|| latest(slot)))
}
