//! Tests a rule against its `examples` when the profile is loaded.

use super::event::{Event, Slot};
use super::rule::Rule;
use super::spec::Example;
use crate::parse::frame::strip_prefixes;
use crate::util::time::Time;

/// The time near which an example's timestamp is placed if it has no year: 1 July 2028, the middle
/// of a leap year, so that every day of the year is a valid date.
const EXAMPLE_TIME: Time = 1_846_022_400.0;

/// The relative difference allowed between a number that was read and the one under `gives`. It
/// covers the rounding in unit conversions and formulas.
const RELATIVE_TOLERANCE: f64 = 1e-6;

/// Checks that `rules[index]` matches the example and reads the values under `gives`, and that no
/// earlier rule of the profile would take the line first.
pub fn check(
    rules: &[Rule],
    index: usize,
    example: &Example,
    value_names: &[String],
) -> Result<(), String> {
    let rule = &rules[index];
    let mut lines = example
        .line
        .lines()
        .map(str::as_bytes)
        .map(|line| if rule.is_from_log_profile { line } else { strip_prefixes(line).text });
    let first = lines.next().unwrap_or_default();
    let (nested, mut event) = (rule.wants_nested_bar(), Event::default());
    let mut matches_example = |rule: &Rule| {
        let is_in_line = |literal: &Vec<u8>| memchr::memmem::find(first, literal).is_some();
        (rule.literals.is_empty() || rule.literals.iter().any(is_in_line))
            && rule.read(first, nested, EXAMPLE_TIME, &mut event)
    };
    let ends_matching =
        |rule: &Rule| !rule.also && !rule.has_condition() && !rule.is_from_log_profile;
    if let Some(earlier) =
        rules[..index].iter().position(|rule| ends_matching(rule) && matches_example(rule))
    {
        return Err(format!(
            "rule {} comes first and also matches this rule's example; swap the two rules, or make the first more specific",
            earlier + 1
        ));
    }
    // A `LogProfile`'s `logInterval` may reject the example's step, although the pattern is right.
    if !(matches_example(rule) || (rule.is_from_log_profile && event.step.is_some())) {
        return Err(format!(
            "the rule does not match its example `{}`; correct the rule or the example",
            example.line.trim_end()
        ));
    }
    for line in lines {
        if !rule.continues.as_ref().is_some_and(|pattern| pattern.is_match(line)) {
            return Err(format!(
                "`continues` does not match the example's line `{}`; correct the pattern or the example",
                String::from_utf8_lossy(line)
            ));
        }
        rule.read_fields(line, None, &mut event);
    }
    rule.derive(&mut event, |_, _| None);
    if rule.captures.iter().any(|capture| capture.slot == Slot::Time)
        && event.timestamp.is_none()
        && !rule.is_from_log_profile
    {
        return Err("the rule reads no `time` from its example; check the `time` group, and set `time_format` unless the timestamp is Unix time or looks like 2026-03-01 10:00:05".to_owned());
    }
    let readings = event.readings(value_names);
    for (name, want) in &example.gives {
        let got = readings.get(name).map_or("nothing", String::as_str);
        let is_close = |(got, want): (f64, f64)| {
            (got - want).abs() <= want.abs() * RELATIVE_TOLERANCE || (got.is_nan() && want.is_nan())
        };
        if got != want && !got.parse().ok().zip(want.parse().ok()).is_some_and(is_close) {
            return Err(format!(
                "the example gives {got} for `{name}`, not {want}; check the label, group or unit"
            ));
        }
    }
    Ok(())
}
