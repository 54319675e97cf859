//! Holds a profile to its own example lines.

use super::event::{Event, Slot};
use super::rule::Rule;
use super::spec::Example;
use crate::parse::frame::strip_prefixes;
use crate::util::time::Time;

/// The time near which an example's timestamp is placed if it has no year: 1 July 2028, the middle
/// of a leap year, so that every day of the year is a valid date.
const EXAMPLE_TIME: Time = 1_846_022_400.0;

/// Checks that `rules[index]`, and no rule before it, takes the example and reads what it should.
pub fn check(
    rules: &[Rule],
    index: usize,
    example: &Example,
    names: &[String],
) -> Result<(), String> {
    let rule = &rules[index];
    let mut lines = example
        .line
        .lines()
        .map(str::as_bytes)
        .map(|line| if rule.is_foreign { line } else { strip_prefixes(line).text });
    let first = lines.next().unwrap_or_default();
    let (nested, mut event) = (rule.wants_nested_bar(), Event::default());
    let mut takes = |rule: &Rule| {
        let holds = |literal: &Vec<u8>| memchr::memmem::find(first, literal).is_some();
        (rule.literals.is_empty() || rule.literals.iter().any(holds))
            && rule.read(first, nested, EXAMPLE_TIME, &mut event)
    };
    let is_final = |rule: &Rule| !rule.also && !rule.has_condition() && !rule.is_foreign;
    if let Some(taker) = rules[..index].iter().position(|rule| is_final(rule) && takes(rule)) {
        return Err(format!(
            "rule {} takes its example first; reorder the two, or narrow that one",
            taker + 1
        ));
    }
    // A step that only its number keeps out still shows that the pattern is right.
    if !(takes(rule) || (rule.is_foreign && event.step.is_some())) {
        return Err(format!(
            "it does not match its example `{}`; correct one of them",
            example.line.trim_end()
        ));
    }
    for line in lines {
        if !rule.continues.as_ref().is_some_and(|pattern| pattern.is_match(line)) {
            return Err(format!(
                "`continues` does not match the example's line `{}`",
                String::from_utf8_lossy(line)
            ));
        }
        rule.read_fields(line, None, &mut event);
    }
    rule.derive(&mut event, |_, _| None);
    if rule.captures.iter().any(|capture| capture.1 == Slot::Time)
        && event.stamp.is_none()
        && !rule.is_foreign
    {
        return Err("its example gives no `time`; set `time_format`, unless it is like 2026-03-01 10:00:05 or Unix time".to_owned());
    }
    let readings = event.readings(names);
    for (name, want) in &example.gives {
        let got = readings.get(name).map_or("nothing", String::as_str);
        let close = |(got, want): (f64, f64)| {
            (got - want).abs() <= want.abs() * 1e-6 || (got.is_nan() && want.is_nan())
        };
        if got != want && !got.parse().ok().zip(want.parse().ok()).is_some_and(close) {
            return Err(format!(
                "its example gives {got} for `{name}`, not {want}; check the label, group or unit"
            ));
        }
    }
    Ok(())
}
