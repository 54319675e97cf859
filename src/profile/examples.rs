//! Holds a profile to its own example lines.

use super::event::{Event, Slot};
use super::rule::{Rule, find_slot};
use super::spec::Example;
use crate::frame::strip_prefixes;

/// Checks that `rules[index]`, and no rule before it, takes the example and reads what it should.
pub fn check(
    rules: &[Rule],
    index: usize,
    example: &Example,
    names: &[String],
) -> Result<(), String> {
    let mut lines = example.line.lines().map(|line| strip_prefixes(line.as_bytes()).0);
    let first = lines.next().unwrap_or_default();
    let rule = &rules[index];
    let (nested, mut event) = (rule.wants_nested_bar(), Event::default());
    let taker = rules[..=index].iter().position(|rule| {
        let holds = |literal: &Vec<u8>| memchr::memmem::find(first, literal).is_some();
        rule.literals.iter().any(holds) && rule.read(first, nested, &mut event)
    });
    match taker {
        Some(taker) if taker < index => {
            return Err(format!(
                "rule {} takes its example first; reorder the two, or narrow that one",
                taker + 1
            ));
        }
        Some(_) => {}
        None => {
            return Err(format!(
                "it does not match its example `{}`; correct one of them",
                example.line.trim_end()
            ));
        }
    }
    for line in lines {
        if !rule.continues.as_ref().is_some_and(|pattern| pattern.is_match(line)) {
            return Err(format!(
                "`continues` does not match the example's line `{}`",
                String::from_utf8_lossy(line)
            ));
        }
        rule.read_fields(line, &mut event);
    }
    rule.derive(&mut event, |_| None);
    if rule.reads(Slot::Time) && event.stamp.is_none() {
        return Err(
            "its example gives no `time`; it must be like 2026-03-01 10:00:05, or Unix time"
                .to_owned(),
        );
    }
    for (name, want) in &example.gives {
        let got = value(&event, name, names);
        let close = |(got, want): (f64, f64)| {
            (got - want).abs() <= want.abs() * 1e-6 || (got.is_nan() && want.is_nan())
        };
        if !got.as_ref().is_some_and(|got| {
            got == want || got.parse().ok().zip(want.parse().ok()).is_some_and(close)
        }) {
            let got = got.unwrap_or_else(|| "nothing".to_owned());
            return Err(format!(
                "its example gives {got} for `{name}`, not {want}; check the label, group or unit"
            ));
        }
    }
    Ok(())
}

fn value(event: &Event, name: &str, names: &[String]) -> Option<String> {
    let named = find_slot(name, names).and_then(|slot| match slot {
        Slot::Time => event.stamp.map(|stamp| crate::time::to_timestamp(stamp.time).to_string()),
        _ if slot.is_text() => event.text(slot).map(crate::text::printable),
        _ => event.number(slot).map(|number| number.to_string()),
    });
    named.or_else(|| {
        event
            .others()
            .find(|(other, _)| *other == name.as_bytes())
            .map(|(_, number)| number.to_string())
    })
}
