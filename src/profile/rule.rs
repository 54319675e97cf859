//! A rule, checked and ready to read lines.

use memchr::memmem::Finder;

use super::bar;
use super::event::{EPOCH, Event, Slot};
use super::fields::{self, Field};
use super::formula::Formula;
use super::pattern::Pattern;
use super::spec::{BarSpec, Kind, Reason, Role, RuleSpec};

/// Shorter literals stop the search on nearly every line of every pod.
const SHORTEST_LITERAL: usize = 3;

pub struct Rule {
    pub kind: Kind,
    /// The index of its profile in the library, and its own in that.
    pub profile: usize,
    pub number: usize,
    /// Other programs print such lines too, so it does not identify the framework.
    pub weak: bool,
    pub per_epoch: bool,
    pub reason: Reason,
    pub role: Role,
    pub phase: String,
    pub outcome: Option<String>,
    pub productive: bool,
    /// The rule is tried on lines that hold one of these.
    pub literals: Vec<Vec<u8>>,
    pub continues: Option<Pattern>,
    pattern: Option<Pattern>,
    captures: Vec<(usize, Slot, f64)>,
    bar: Option<BarSpec>,
    fields: Vec<Field>,
    other_fields: bool,
    formulas: Vec<(Slot, Formula)>,
    count: Option<Slot>,
}

impl Rule {
    /// `names` is the library's list of value names, and grows by those that are new.
    pub fn compile(
        spec: &mut RuleSpec,
        (profile, number): (usize, usize),
        names: &mut Vec<String>,
    ) -> Result<Self, String> {
        check_keys(spec)?;
        let parse = |key: &str, text: &Option<String>| {
            text.as_deref()
                .map(Pattern::parse)
                .transpose()
                .map_err(|error| format!("`{key}` is no valid pattern: {error}"))
        };
        let (pattern, continues) =
            (parse("match", &spec.pattern)?, parse("continues", &spec.continues)?);
        let groups = pattern.as_ref().map(Pattern::named_groups).unwrap_or_default();
        let is_read = |name: &str| {
            spec.fields.contains_key(name) || groups.iter().any(|(_, group)| *group == name)
        };
        if let Some(name) = spec.units.keys().find(|name| !is_read(name)) {
            return Err(format!(
                "`units` names `{name}`, which the rule does not read; capture it or list it in `fields`"
            ));
        }
        if spec.per_epoch && !is_read("epoch") {
            return Err(
                "`per_epoch` needs the epoch; capture `(?<epoch>...)` or list it in `fields`"
                    .to_owned(),
            );
        }
        let scale = |name: &str| spec.units.get(name).map_or(1.0, |unit| unit.scale());
        let captures =
            groups.iter().map(|&(index, name)| (index, slot(name, names), scale(name))).collect();
        let fields = (spec.fields.iter())
            .map(|(name, labels)| Field {
                slot: slot(name, names),
                scale: scale(name),
                labels: labels.0.iter().map(|label| Finder::new(label).into_owned()).collect(),
            })
            .collect();
        let mut formulas = Vec::new();
        for (name, text) in &spec.derive {
            let formula =
                Formula::parse(text, &|name| find_slot(name, names).filter(|slot| !slot.is_text()))
                    .map_err(|error| format!("the formula for `{name}` is wrong: {error}"))?;
            formulas.push((slot(name, names), formula));
        }
        Ok(Self {
            kind: spec.event,
            profile,
            number,
            weak: spec.weak,
            per_epoch: spec.per_epoch,
            reason: spec.reason.unwrap_or(Reason::Unknown),
            role: spec.role.unwrap_or(Role::Root),
            phase: spec.phase.take().unwrap_or_default(),
            outcome: spec.outcome.take(),
            productive: spec.productive,
            literals: literals(spec, pattern.as_ref())?,
            continues,
            pattern,
            captures,
            bar: spec.bar.take(),
            fields,
            other_fields: spec.other_fields,
            formulas,
            count: spec.count.as_deref().map(|name| slot(name, names)),
        })
    }

    pub fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.pattern.iter().chain(&self.continues)
    }

    /// Fills `event` if the line, which holds one of the rule's literals, is the rule's.
    pub fn read(&self, line: &[u8], nested: bool, event: &mut Event) -> bool {
        event.clear();
        if let Some(wanted) = &self.bar {
            let Some((label, frame)) = bar::parse(line) else { return false };
            let label_fits = label.starts_with(wanted.label.as_bytes())
                && label.is_empty() == wanted.label.is_empty();
            if !label_fits || wanted.nested.is_some_and(|wanted| wanted != nested) {
                return false;
            }
            event.bar = Some(frame);
            if self.kind == Kind::Step {
                (event.step, event.total_steps) = (Some(frame.count), frame.total);
            }
        }
        match &self.pattern {
            Some(pattern) if self.captures.is_empty() && !pattern.is_match(line) => return false,
            Some(pattern) if !self.captures.is_empty() => {
                let Some(groups) = pattern.groups(line) else { return false };
                for &(index, slot, scale) in &self.captures {
                    if let Some(text) = groups.get(index, line) {
                        event.set(slot, text, scale);
                    }
                }
            }
            _ => {}
        }
        self.read_fields(line, event);
        self.continues.is_some() || self.is_complete(event)
    }

    pub fn read_fields(&self, line: &[u8], event: &mut Event) {
        fields::read(&self.fields, line, event);
        if self.other_fields {
            fields::read_others(line, &self.fields, event);
        }
    }

    /// A step rule that reads the step's number takes no line without one.
    pub fn is_complete(&self, event: &Event) -> bool {
        self.kind != Kind::Step || event.step.is_some() || !self.reads(Slot::Step)
    }

    pub fn reads(&self, slot: Slot) -> bool {
        self.fields.iter().any(|field| field.slot == slot)
            || self.captures.iter().any(|capture| capture.1 == slot)
    }

    /// Adds what follows from the event's lines. `latest` gives values from earlier events.
    pub fn derive(&self, event: &mut Event, latest: impl Fn(Slot) -> Option<f64>) {
        for (slot, formula) in &self.formulas {
            if let Some(result) =
                formula.evaluate(&|slot| event.number(slot).or_else(|| latest(slot)))
            {
                event.set_number(*slot, result);
            }
        }
        if let Some(counter) = self.count {
            event.set_number(counter, latest(counter).unwrap_or(0.0) + 1.0);
        }
        if self.per_epoch {
            let before = event.number(Slot::Value(EPOCH)).zip(event.total_steps.take());
            let step = before
                .zip(event.step)
                .map(|((epoch, length), step)| epoch.floor() * length as f64 + step as f64);
            event.set_number(Slot::Step, step.unwrap_or(f64::NAN));
        }
    }

    pub fn wants_nested_bar(&self) -> bool {
        self.bar.as_ref().is_some_and(|bar| bar.nested == Some(true))
    }
}

pub fn find_slot(name: &str, names: &[String]) -> Option<Slot> {
    Slot::reserved(name).or_else(|| names.iter().position(|known| known == name).map(Slot::Value))
}

fn slot(name: &str, names: &mut Vec<String>) -> Slot {
    find_slot(name, names).unwrap_or_else(|| {
        names.push(name.to_owned());
        Slot::Value(names.len() - 1)
    })
}

fn check_keys(spec: &RuleSpec) -> Result<(), String> {
    let is_failure = spec.event == Kind::Failure;
    let is_phase = matches!(spec.event, Kind::Phase | Kind::PhaseStart | Kind::PhaseEnd);
    let has_phase_keys = spec.phase.is_some() || spec.outcome.is_some() || spec.productive;
    let empty_label = spec
        .fields
        .values()
        .any(|labels| labels.0.is_empty() || labels.0.iter().any(String::is_empty));
    let faults = [
        (
            is_failure && spec.reason.is_none(),
            "a failure needs a `reason`, such as `oom` or `exception`",
        ),
        (
            !is_failure && (spec.reason.is_some() || spec.role.is_some()),
            "`reason` and `role` belong to `event: failure`",
        ),
        (is_phase && spec.phase.is_none(), "name the phase with `phase`"),
        (
            !is_phase && has_phase_keys,
            "`phase`, `outcome` and `productive` belong to the phase events",
        ),
        (spec.per_epoch && spec.event != Kind::Step, "`per_epoch` belongs to `event: step`"),
        (empty_label, "a field has no label; give the words that the log prints before the value"),
    ];
    faults.into_iter().find(|(found, _)| *found).map_or(Ok(()), |(_, fault)| Err(fault.to_owned()))
}

fn literals(spec: &RuleSpec, pattern: Option<&Pattern>) -> Result<Vec<Vec<u8>>, String> {
    let bytes = |text: &str| text.as_bytes().to_vec();
    let literals = match (&spec.bar, pattern) {
        _ if !spec.contains.0.is_empty() => {
            spec.contains.0.iter().map(|text| bytes(text)).collect()
        }
        (Some(_), _) => bar::LITERALS.map(bytes).to_vec(),
        (None, Some(pattern)) => pattern.required_literals(),
        (None, None) => {
            return Err("it would take every line; give it `contains`, `match` or `bar`".to_owned());
        }
    };
    if literals.is_empty() || literals.iter().any(|literal| literal.len() < SHORTEST_LITERAL) {
        return Err(format!(
            "it has no fixed text to search for; set `contains` to {SHORTEST_LITERAL} or more characters that its lines hold"
        ));
    }
    if literals.iter().flatten().any(|byte| matches!(byte, b'\n' | b'\r')) {
        return Err(
            "its text holds a line break; use `continues` for an event of several lines".to_owned()
        );
    }
    Ok(literals)
}
