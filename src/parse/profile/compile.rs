//! Turns a rule as it was written into one that can read lines, or says what is wrong with it.

use super::bar;
use super::event::{RESERVED, Slot};
use super::fields::Field;
use super::formula::Formula;
use super::pattern::Pattern;
use super::rule::Rule;
use super::spec::{Kind, RuleSpec};
use crate::model::event::{Confirmed, Reason, Role};
use crate::parse::timestamp::format::Format;

/// Shorter literals stop the search on nearly every line of every pod.
const SHORTEST_LITERAL: usize = 3;

/// What a rule takes from the profile around it.
pub struct Setting {
    pub profile: usize,
    pub has_done_rule: bool,
    pub time_format: Option<Format>,
}

/// Lets any formula of the profile name what this rule derives, whichever of them comes first.
pub fn declare(spec: &RuleSpec, names: &mut Vec<String>) {
    spec.derive.keys().for_each(|name| _ = slot(name, names));
}

/// `names` is the library's list of value names, and grows by those that are new.
pub fn rule(
    spec: &RuleSpec,
    number: usize,
    setting: &Setting,
    names: &mut Vec<String>,
) -> Result<Rule, String> {
    let parse = |key: &str, text: &Option<String>| {
        let parsed = text.as_deref().map(Pattern::parse).transpose();
        parsed.map_err(|error| format!("`{key}` is no valid pattern: {error}"))
    };
    let (pattern, continues) =
        (parse("match", &spec.pattern)?, parse("continues", &spec.continues)?);
    let groups = groups(spec, pattern.as_ref());
    let is_read = |name: &str| {
        spec.fields.contains_key(name) || groups.iter().any(|(_, group, _)| *group == name)
    };
    check_keys(spec, is_read)?;

    let scale = |name: &str| spec.units.get(name).map_or(1.0, |unit| unit.scale());
    let captures = (groups.iter())
        .map(|&(index, name, written)| (index, slot(name, names), scale(written)))
        .collect();
    let fields = (spec.fields.iter())
        .map(|(name, labels)| Field::new(slot(name, names), scale(name), &labels.0))
        .collect();
    let step = (spec.event == Kind::Step && is_read("step")).then_some(Slot::Step);
    let needs = spec.needs.0.iter().map(|name| slot(name, names)).chain(step).collect();
    let targets: Vec<Slot> = spec.derive.keys().map(|name| slot(name, names)).collect();
    let counter = spec.count.as_deref().map(|name| slot(name, names));
    if counter.is_some_and(|slot| !matches!(slot, Slot::Value(_))) {
        return Err("`count` takes a name of your own, not one that has a meaning".to_owned());
    }

    let formula = |key: &str, text: &String| {
        Formula::parse(text, &|name| {
            find_slot(name, names).filter(|slot| !matches!(slot, Slot::Text(_)))
        })
        .map_err(|error| format!("the formula for `{key}` is wrong: {error}"))
    };
    let formulas = (targets.into_iter().zip(&spec.derive))
        .map(|(slot, (name, text))| Ok((slot, formula(name, text)?)))
        .collect::<Result<_, String>>()?;
    let count_by = spec.count_by.as_ref().map(|text| formula("count_by", text)).transpose()?;
    let is_confirmed = setting.has_done_rule && spec.event == Kind::SaveStart;
    Ok(Rule {
        kind: spec.event,
        profile: setting.profile,
        number,
        weak: spec.weak,
        also: spec.also,
        per_epoch: spec.per_epoch,
        stamped_above: spec.stamped_above,
        is_foreign: spec.foreign.is_some(),
        confirmed: spec.confirmed.unwrap_or(if is_confirmed {
            Confirmed::Always
        } else {
            Confirmed::Never
        }),
        reason: spec.reason.unwrap_or(Reason::Unknown),
        role: spec.role.unwrap_or(Role::Root),
        phase: spec.phase.clone().unwrap_or_default(),
        outcome: spec.outcome.clone(),
        productive: spec.productive,
        literals: literals(spec, pattern.as_ref())?,
        captures,
        time_format: setting.time_format.clone(),
        bar: spec.bar.clone(),
        fields,
        other_fields: spec.other_fields,
        needs,
        every: spec.foreign.as_ref().map_or(1, |foreign| foreign.every),
        when: spec.when.as_ref().map(|text| formula("when", text)).transpose()?,
        formulas,
        count: counter.map(|counter| (counter, count_by)),
        continues,
        pattern,
    })
}

/// Each named group's index, its name here and its name as written. Of two that share a name here,
/// the preferred one comes last.
fn groups<'a>(spec: &RuleSpec, pattern: Option<&'a Pattern>) -> Vec<(usize, &'a str, &'a str)> {
    let named = pattern.map(Pattern::named_groups).unwrap_or_default();
    let Some(foreign) = &spec.foreign else {
        return named.into_iter().map(|(index, name)| (index, name, name)).collect();
    };
    let translate = |&(theirs, ours): &(&str, &'static str)| {
        named.iter().find(|(_, name)| *name == theirs).map(|&(index, name)| (index, ours, name))
    };
    foreign.names.iter().rev().filter_map(translate).collect()
}

fn find_slot(name: &str, names: &[String]) -> Option<Slot> {
    let reserved = RESERVED.iter().find(|(reserved, _)| *reserved == name).map(|&(_, slot)| slot);
    reserved.or_else(|| names.iter().position(|known| known == name).map(Slot::Value))
}

fn slot(name: &str, names: &mut Vec<String>) -> Slot {
    find_slot(name, names).unwrap_or_else(|| {
        names.push(name.to_owned());
        Slot::Value(names.len() - 1)
    })
}

fn check_keys(spec: &RuleSpec, is_read: impl Fn(&str) -> bool) -> Result<(), String> {
    let units = spec.units.keys().filter(|_| spec.foreign.is_none()).map(|name| ("units", name));
    let mut named = units.chain(spec.needs.0.iter().map(|name| ("needs", name)));
    if let Some((key, name)) = named.find(|(_, name)| !is_read(name)) {
        return Err(format!(
            "`{key}` names `{name}`, which the rule does not read; capture it or list it in `fields`"
        ));
    }
    let is_failure = spec.event == Kind::Failure;
    let is_phase = matches!(spec.event, Kind::Phase | Kind::PhaseStart | Kind::PhaseEnd);
    let has_phase_keys = spec.phase.is_some() || spec.outcome.is_some() || spec.productive;
    let empty_label = (spec.fields.values())
        .any(|labels| labels.0.is_empty() || labels.0.iter().any(String::is_empty));
    let needs_text =
        spec.needs.0.iter().any(|name| find_slot(name, &[]).is_some_and(Slot::is_text));
    let faults = [
        (
            is_failure && spec.reason.is_none(),
            "a failure needs a `reason`, such as `oom` or `exception`",
        ),
        (
            !is_failure && (spec.reason.is_some() || spec.role.is_some()),
            "`reason` and `role` belong to `event: failure`",
        ),
        (is_phase && spec.phase.is_none() && !is_read("phase"), "name the phase with `phase`"),
        (
            !is_phase && has_phase_keys,
            "`phase`, `outcome` and `productive` belong to the phase events",
        ),
        (spec.per_epoch && spec.event != Kind::Step, "`per_epoch` belongs to `event: step`"),
        (
            spec.confirmed.is_some() && !matches!(spec.event, Kind::SaveStart | Kind::SaveReturned),
            "`confirmed` belongs to `save_start` and `save_returned`",
        ),
        (
            spec.count_by.is_some() && spec.count.is_none(),
            "`count_by` needs `count`, the name of the counter",
        ),
        (
            spec.also && spec.continues.is_some(),
            "`also` cannot share an event of several lines; drop it or `continues`",
        ),
        (needs_text, "`needs` takes only numbers; require a text with `match`"),
        (empty_label, "a field has no label; give the words that the log prints before the value"),
    ];
    faults.into_iter().find(|(found, _)| *found).map_or(Ok(()), |(_, fault)| Err(fault.to_owned()))
}

fn literals(spec: &RuleSpec, pattern: Option<&Pattern>) -> Result<Vec<Vec<u8>>, String> {
    let bytes = |text: &str| text.as_bytes().to_vec();
    let literals: Vec<_> = match (&spec.bar, pattern) {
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
        return spec.foreign.as_ref().map(|_| Vec::new()).ok_or(format!(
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
