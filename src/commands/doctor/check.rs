//! The result of one check, which is one row of doctor's table.

use std::time::SystemTime;

use serde::Serialize;

use crate::util::fixable::Fixable;
use crate::util::time::{self, Time};

/// One result. A warning or a failure always has a `fix`, and no other outcome has one.
#[derive(Serialize)]
pub struct Check {
    pub name: String,
    pub outcome: Outcome,
    /// What the check found.
    pub seen: String,
    pub fix: Option<String>,
    /// Set if the check learnt another machine's time. `clock::against_peers` evaluates it.
    #[serde(skip)]
    pub peer_clock: Option<PeerClock>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Ok,
    /// The agent works, but less well than it could.
    Warning,
    /// The agent would not start, or would not do something that its settings ask for.
    Failed,
    Skipped,
}

/// How another machine's clock differs from ours.
pub struct PeerClock {
    pub peer: &'static str,
    /// The peer is ahead by at least this much, or behind if this is negative.
    pub ahead_secs: f64,
}

/// The time that another machine gave in an answer, and our own times around the request.
pub struct DatedAnswer {
    pub date: SystemTime,
    pub asked_at: Time,
    pub answered_at: Time,
}

impl Check {
    fn new(name: &str, outcome: Outcome, seen: String, fix: Option<String>) -> Self {
        let seen = strip_controls(&seen);
        let fix = fix.as_deref().map(strip_controls);
        Self { name: name.to_owned(), outcome, seen, fix, peer_clock: None }
    }

    pub fn ok(name: &str, seen: impl Into<String>) -> Self {
        Self::new(name, Outcome::Ok, seen.into(), None)
    }

    pub fn skipped(name: &str, why: impl Into<String>) -> Self {
        Self::new(name, Outcome::Skipped, why.into(), None)
    }

    pub fn warning(name: &str, seen: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(name, Outcome::Warning, seen.into(), Some(fix.into()))
    }

    pub fn failed(name: &str, seen: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(name, Outcome::Failed, seen.into(), Some(fix.into()))
    }

    /// Returns a failure for `error`. The fix is the remedy of the `Fixable` in the error, or
    /// `fallback` if there is none.
    pub fn from_error(name: &str, error: &anyhow::Error, fallback: &str) -> Self {
        let Some(fixable) = error.downcast_ref::<Fixable>() else {
            return Self::failed(name, format!("{error:#}"), fallback);
        };
        let seen = format!("{error:#}").replacen(&fixable.to_string(), &fixable.cause, 1);
        Self::failed(name, seen, &fixable.remedy)
    }

    /// Records the time that `peer` gave, for comparison with this machine's clock.
    pub fn with_date(self, peer: &'static str, answer: Option<DatedAnswer>) -> Self {
        let peer_clock = answer.map(|DatedAnswer { date, asked_at, answered_at }| {
            // The date is cut to the second, and was written at some point while we waited.
            let date = time::from_system(date);
            let ahead_secs = (date - answered_at).max(0.0) + (date + 1.0 - asked_at).min(0.0);
            PeerClock { peer, ahead_secs }
        });
        Self { peer_clock, ..self }
    }
}

/// Replaces control characters, which a log or a server could use to take over the terminal.
/// Newlines stay, since an error in a YAML file quotes several lines.
fn strip_controls(text: &str) -> String {
    text.trim_end().replace(|c: char| c.is_control() && c != '\n', " ")
}

/// Returns `1 log` or `2 logs`.
pub fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn the_fix_comes_from_the_errors_type_and_not_from_its_punctuation() {
        let fixable = || Fixable::new("cannot read a; b", "give another path");
        for (error, seen, fix) in [
            (anyhow!(fixable()), "cannot read a; b", "give another path"),
            (anyhow!(fixable()).context("state"), "state: cannot read a; b", "give another path"),
            (anyhow!("denied").context(fixable()), "cannot read a; b: denied", "give another path"),
            (anyhow!("the server says: busy; sorry"), "the server says: busy; sorry", "fallback"),
        ] {
            let check = Check::from_error("name", &error, "fallback");
            assert_eq!((check.seen.as_str(), check.fix.as_deref()), (seen, Some(fix)));
        }
    }
}
