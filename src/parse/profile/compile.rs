//! Compiles a `RuleSpec` into a `Rule`, or explains what is wrong with it.
//!
//! Errors are for the profile's author. They give the cause and the remedy, and `library` puts the
//! file, line and rule number in front.

use super::bar;
use super::event::{COLLECTIVE_SLOTS, RESERVED_SLOTS, Slot};
use super::fields::Field;
use super::formula::Formula;
use super::pattern::Pattern;
use super::rows::RowReader;
use super::rule::{Capture, Rule};
use super::spec::{RuleKind, RuleSpec};
use super::throughput::ThroughputFields;
use crate::model::digest::Measure;
use crate::model::event::{Confirmed, Reason, Role};
use crate::parse::timestamp::format::TimeFormat;

/// The shortest literal that a rule may have. A shorter one would be found in nearly every line of
/// every pod, and the search for literals would save nothing.
const MIN_LITERAL_BYTES: usize = 3;

/// What a rule needs to know about the profile that contains it.
pub struct ProfileContext {
    /// The profile's index in the library.
    pub profile: usize,
    /// Whether the profile, or one that it extends, has a `save_done` rule.
    pub has_save_done_rule: bool,
    pub time_format: Option<TimeFormat>,
}

/// A named group of a rule's pattern.
struct NamedGroup<'a> {
    index: usize,
    /// The value that the group supplies.
    value_name: &'a str,
    /// The name in the pattern, which differs from `value_name` only in a `LogProfile`.
    written_name: &'a str,
}

/// Adds the names under `derive` to `value_names`. Call this for all of a profile's rules before
/// compiling any, so that a formula can use a value that a later rule derives.
pub fn declare_derived_names(spec: &RuleSpec, value_names: &mut Vec<String>) {
    spec.derive.keys().for_each(|name| _ = slot(name, value_names));
}

/// Compiles the rule at index `number` in its profile. Adds the names of new values to
/// `value_names`, the library's list.
pub fn rule(
    spec: &RuleSpec,
    number: usize,
    context: &ProfileContext,
    value_names: &mut Vec<String>,
) -> Result<Rule, String> {
    let parse = |key: &str, text: &Option<String>| {
        let parsed = text.as_deref().map(Pattern::parse).transpose();
        parsed.map_err(|error| format!("`{key}` is not a valid regular expression: {error}"))
    };
    let (pattern, continues) =
        (parse("match", &spec.pattern)?, parse("continues", &spec.continues)?);
    let groups = groups(spec, pattern.as_ref());
    let is_read = |name: &str| {
        spec.fields.contains_key(name) || groups.iter().any(|group| group.value_name == name)
    };
    let rows = RowReader::compile(spec, is_read("duration"))?;
    let has_durations = rows.as_ref().is_some_and(|rows| rows.measure == Measure::Duration);
    check_keys(spec, |name| is_read(name) || (has_durations && name == "duration"))?;
    let read_slot = |name: &str, value_names: &mut Vec<String>| {
        let mut own = COLLECTIVE_SLOTS.iter().filter(|_| spec.event == RuleKind::Collective);
        own.find(|(own, _)| *own == name).map_or_else(|| slot(name, value_names), |(_, slot)| *slot)
    };

    let scale = |name: &str| spec.units.get(name).map_or(1.0, |unit| unit.scale());
    let captures = (groups.iter())
        .map(|group| Capture {
            group: group.index,
            slot: read_slot(group.value_name, value_names),
            scale: scale(group.written_name),
        })
        .collect();
    let fields = (spec.fields.iter())
        .map(|(name, labels)| Field::new(read_slot(name, value_names), scale(name), &labels.0))
        .collect();
    let throughput_fields = (spec.throughput_fields)
        .map(|scope| ThroughputFields::new(scope, |name| slot(name, value_names)).into());
    let step = (spec.event == RuleKind::Step && is_read("step")).then_some(Slot::Step);
    let needs = spec.needs.0.iter().map(|name| slot(name, value_names)).chain(step).collect();
    let targets: Vec<Slot> = spec.derive.keys().map(|name| slot(name, value_names)).collect();
    let counter = spec.count.as_deref().map(|name| slot(name, value_names));
    if counter.is_some_and(|slot| !matches!(slot, Slot::Value(_))) {
        return Err("`count` names a reserved value, such as `step` or `duration`; choose another name for the counter".to_owned());
    }

    let formula = |key: &str, text: &String| {
        Formula::parse(text, &|name| {
            find_slot(name, value_names).filter(|slot| !matches!(slot, Slot::Text(_)))
        })
        .map_err(|error| format!("the formula for `{key}` is not valid: {error}"))
    };
    let formulas = (targets.into_iter().zip(&spec.derive))
        .map(|(slot, (name, text))| Ok((slot, formula(name, text)?)))
        .collect::<Result<_, String>>()?;
    let count_by = spec.count_by.as_ref().map(|text| formula("count_by", text)).transpose()?;
    let expects_save_done = context.has_save_done_rule && spec.event == RuleKind::SaveStart;
    Ok(Rule {
        kind: spec.event,
        profile: context.profile,
        number,
        weak: spec.weak,
        also: spec.also,
        per_epoch: spec.per_epoch,
        once: spec.once,
        stamped_above: spec.stamped_above,
        single_step_time: spec.single_step_time,
        rollouts: spec.rollouts,
        growing_steps: spec.growing_steps,
        is_from_log_profile: spec.log_profile.is_some(),
        confirmed: spec.confirmed.unwrap_or(if expects_save_done {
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
        time_format: context.time_format.clone(),
        bar: spec.bar.clone(),
        fields,
        other_fields: spec.other_fields,
        throughput_fields,
        needs,
        step_interval: spec.log_profile.as_ref().map_or(1, |options| options.step_interval),
        when: spec.when.as_ref().map(|text| formula("when", text)).transpose()?,
        formulas,
        count: counter.map(|counter| (counter, count_by)),
        continues,
        rows: rows.map(Box::new),
        pattern,
    })
}

/// Returns the named groups of the rule's pattern. If two supply the same value, the preferred one
/// comes last, so that it overwrites the other.
fn groups<'a>(spec: &RuleSpec, pattern: Option<&'a Pattern>) -> Vec<NamedGroup<'a>> {
    let named = pattern.map(Pattern::named_groups).unwrap_or_default();
    let Some(log_profile) = &spec.log_profile else {
        return named
            .into_iter()
            .map(|(index, name)| NamedGroup { index, value_name: name, written_name: name })
            .collect();
    };
    let translate = |&(group_name, value_name): &(&str, &'static str)| {
        let &(index, written_name) = named.iter().find(|(_, name)| *name == group_name)?;
        Some(NamedGroup { index, value_name, written_name })
    };
    log_profile.group_names.iter().rev().filter_map(translate).collect()
}

fn find_slot(name: &str, value_names: &[String]) -> Option<Slot> {
    let reserved =
        RESERVED_SLOTS.iter().find(|(reserved, _)| *reserved == name).map(|&(_, slot)| slot);
    reserved.or_else(|| value_names.iter().position(|known| known == name).map(Slot::Value))
}

/// Returns the slot for `name`, adding the name to `value_names` if it is new.
fn slot(name: &str, value_names: &mut Vec<String>) -> Slot {
    find_slot(name, value_names).unwrap_or_else(|| {
        value_names.push(name.to_owned());
        Slot::Value(value_names.len() - 1)
    })
}

/// Rejects keys that are missing or do not fit together. `is_read` returns whether a group or a
/// field of the rule supplies the named value.
fn check_keys(spec: &RuleSpec, is_read: impl Fn(&str) -> bool) -> Result<(), String> {
    // A `LogProfile` keys its units by its own group names, so they are not checked.
    let checked_units = if spec.log_profile.is_none() { Some(&spec.units) } else { None };
    let units = checked_units.into_iter().flatten().map(|(name, _)| ("units", name));
    let mut named = units.chain(spec.needs.0.iter().map(|name| ("needs", name)));
    if let Some((key, name)) = named.find(|(_, name)| !is_read(name)) {
        return Err(format!(
            "`{key}` names `{name}`, which the rule does not read; capture it or list it in `fields`"
        ));
    }
    let is_failure = spec.event == RuleKind::Failure;
    let is_phase =
        matches!(spec.event, RuleKind::Phase | RuleKind::PhaseStart | RuleKind::PhaseEnd);
    let has_phase_keys = spec.phase.is_some() || spec.outcome.is_some() || spec.productive;
    let has_empty_label = (spec.fields.values())
        .any(|labels| labels.0.is_empty() || labels.0.iter().any(String::is_empty));
    let needs_text =
        spec.needs.0.iter().any(|name| find_slot(name, &[]).is_some_and(Slot::is_text));
    let checks = [
        (
            is_failure && spec.reason.is_none(),
            "`event: failure` needs a `reason`; add one, such as `oom` or `exception`",
        ),
        (
            !is_failure && (spec.reason.is_some() || spec.role.is_some()),
            "`reason` and `role` apply only to `event: failure`; remove them or change `event`",
        ),
        (
            is_phase && spec.phase.is_none() && !is_read("phase"),
            "the phase has no name; set `phase`, or capture a value named `phase`",
        ),
        (
            !is_phase && has_phase_keys,
            "`phase`, `outcome` and `productive` apply only to the events `phase`, `phase_start` and `phase_end`; remove them or change `event`",
        ),
        (
            spec.per_epoch && spec.event != RuleKind::Step,
            "`per_epoch` applies only to `event: step`; remove it or change `event`",
        ),
        (
            spec.once && spec.event != RuleKind::Start,
            "`once` applies only to `event: start`; remove it or change `event`",
        ),
        (
            spec.confirmed.is_some()
                && !matches!(spec.event, RuleKind::SaveStart | RuleKind::SaveReturned),
            "`confirmed` applies only to the events `save_start` and `save_returned`; remove it or change `event`",
        ),
        (
            spec.count_by.is_some() && spec.count.is_none(),
            "`count_by` has no counter to increase; name one with `count`",
        ),
        (
            spec.also && spec.continues.is_some(),
            "`also` cannot be combined with `continues`; remove one of them",
        ),
        (
            needs_text,
            "`needs` can name only numeric values; to require text such as `path`, capture it with `match`",
        ),
        (
            has_empty_label,
            "a field has no label; give the words that the log prints before the value",
        ),
    ];
    let first_error = checks.into_iter().find(|(is_violated, _)| *is_violated);
    first_error.map_or(Ok(()), |(_, message)| Err(message.to_owned()))
}

/// Returns the rule's literals, of which a line must contain one. Only a `LogProfile` rule may have
/// none, and it is then tried on every line.
fn literals(spec: &RuleSpec, pattern: Option<&Pattern>) -> Result<Vec<Vec<u8>>, String> {
    let bytes = |text: &str| text.as_bytes().to_vec();
    let literals: Vec<_> = match (&spec.bar, pattern) {
        _ if !spec.contains.0.is_empty() => {
            spec.contains.0.iter().map(|text| bytes(text)).collect()
        }
        (Some(_), _) => bar::LITERALS.map(bytes).to_vec(),
        (None, Some(pattern)) => pattern.required_literals(),
        (None, None) => {
            return Err(
                "the rule would match every line; give it `contains`, `match` or `bar`".to_owned()
            );
        }
    };
    if literals.is_empty() || literals.iter().any(|literal| literal.len() < MIN_LITERAL_BYTES) {
        if spec.log_profile.is_some() {
            return Ok(Vec::new());
        }
        return Err(format!(
            "the rule has no fixed text to search for; set `contains` to {MIN_LITERAL_BYTES} or more characters that occur in each of its lines"
        ));
    }
    if literals.iter().flatten().any(|byte| matches!(byte, b'\n' | b'\r')) {
        return Err(
            "the rule's text contains a line break, but lines are matched one at a time; use `continues` for an event of several lines".to_owned()
        );
    }
    Ok(literals)
}
