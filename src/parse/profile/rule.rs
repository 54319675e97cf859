//! A rule, checked and ready to read lines.

use super::bar;
use super::event::{Event, Slot};
use super::fields::{self, Field};
use super::formula::{self, Formula};
use super::pattern::{Groups, Pattern};
use super::spec::{BarSpec, Kind};
use crate::model::event::{Confirmed, Reason, Role};
use crate::parse::timestamp::format::Format;
use crate::util::time::Time;

pub struct Rule {
    pub kind: Kind,
    /// The index of its profile in the library, and its own in that.
    pub profile: usize,
    pub number: usize,
    /// Other programs print such lines too, so it does not identify the framework.
    pub weak: bool,
    /// Later rules may take its lines too.
    pub also: bool,
    pub per_epoch: bool,
    pub stamped_above: bool,
    /// It reads a line with all its prefixes.
    pub is_foreign: bool,
    pub confirmed: Confirmed,
    pub reason: Reason,
    pub role: Role,
    pub phase: String,
    pub outcome: Option<String>,
    pub productive: bool,
    /// The rule is tried on lines that hold one of these, or on all if there is none.
    pub literals: Vec<Vec<u8>>,
    pub continues: Option<Pattern>,
    pub(super) count: Option<(Slot, Option<Formula>)>,
    pub(super) pattern: Option<Pattern>,
    pub(super) captures: Vec<(usize, Slot, f64)>,
    pub(super) time_format: Option<Format>,
    pub(super) bar: Option<BarSpec>,
    pub(super) fields: Vec<Field>,
    pub(super) other_fields: bool,
    pub(super) needs: Vec<Slot>,
    pub(super) every: u64,
    pub(super) when: Option<Formula>,
    pub(super) formulas: Vec<(Slot, Formula)>,
}

impl Rule {
    pub fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.pattern.iter().chain(&self.continues)
    }

    /// Fills `event` if the line, which holds one of the rule's literals, is the rule's.
    /// `near` is about when the line was written, for a timestamp with no year.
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
        if self.kind == Kind::Step && self.counts_with_bar() {
            (event.step, event.total_steps) = (Some(frame.count), frame.total);
        }
        true
    }

    fn read_groups(&self, groups: &Groups, line: &[u8], near: Time, event: &mut Event) {
        for &(index, slot, scale) in &self.captures {
            match (groups.get(index, line), &self.time_format) {
                (Some(text), Some(format)) if slot == Slot::Time => {
                    event.stamp = format.parse(text, near).or(event.stamp);
                }
                (Some(text), _) => event.set(slot, text, scale),
                (None, _) => {}
            }
        }
        self.read_fields(line, Some(groups), event);
    }

    /// `groups` are what `match` has read of the line already.
    pub fn read_fields(&self, line: &[u8], groups: Option<&Groups>, event: &mut Event) {
        fields::read(&self.fields, line, event);
        if self.other_fields {
            let is_captured = |at| groups.is_some_and(|groups| groups.one_starts_at(at));
            fields::read_others(line, &self.fields, is_captured, event);
        }
    }

    pub fn is_complete(&self, event: &Event) -> bool {
        self.needs.iter().all(|&slot| event.number(slot).is_some())
            && (self.every < 2 || event.step.is_none_or(|step| step % self.every == 0))
    }

    pub fn reads(&self, slot: Slot) -> bool {
        self.fields.iter().any(|field| field.slot == slot)
            || self.captures.iter().any(|capture| capture.1 == slot)
    }

    /// Otherwise the bar, if any, is only the clock, and the line gives the step's own number.
    pub fn counts_with_bar(&self) -> bool {
        self.bar.is_some() && !self.reads(Slot::Step)
    }

    pub fn has_condition(&self) -> bool {
        self.when.is_some()
    }

    /// Whether its `when` holds. `latest` gives values from earlier events.
    pub fn applies(&self, event: &Event, latest: impl Fn(Slot) -> Option<f64>) -> bool {
        self.when.as_ref().is_none_or(|when| formula::holds(evaluate(when, event, &latest)))
    }

    /// Adds what follows from the event's lines.
    pub fn derive(&self, event: &mut Event, latest: impl Fn(Slot, &Event) -> Option<f64>) {
        for (slot, formula) in &self.formulas {
            if let Some(result) = evaluate(formula, event, &|slot| latest(slot, event)) {
                event.set_number(*slot, result);
            }
        }
        if let Some((Slot::Value(id), by)) = &self.count {
            let by = by.as_ref().map_or(Some(1.0), |by| by.evaluate(&|slot| event.number(slot)));
            event.counted = by.filter(|by| by.is_finite()).map(|by| (*id, by));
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
