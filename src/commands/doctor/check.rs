//! One line of the doctor's report.

use std::time::SystemTime;

use serde::Serialize;

use crate::util::time::{self, Time};

#[derive(Serialize)]
pub struct Check {
    pub name: String,
    pub outcome: Outcome,
    pub seen: String,
    pub fix: Option<String>,
    #[serde(skip)]
    pub peer_clock: Option<PeerClock>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Ok,
    /// The agent works, but less well than it could.
    Warning,
    /// The agent would not start, or would not do something that it was set to do.
    Failed,
    Skipped,
}

pub struct PeerClock {
    pub peer: &'static str,
    /// By at least this many seconds, or behind if that is negative.
    pub ahead: f64,
}

impl Check {
    fn new(name: &str, outcome: Outcome, seen: String, fix: Option<String>) -> Self {
        let (seen, fix) = (inert(&seen), fix.as_deref().map(inert));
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

    /// The agent's errors read `cause; remedy`. `fallback` is the fix for one that does not.
    pub fn of_error(name: &str, error: &anyhow::Error, fallback: &str) -> Self {
        let mut causes: Vec<String> = error.chain().map(ToString::to_string).collect();
        let fix = causes.iter_mut().filter(|cause| !cause.contains('\n')).find_map(|cause| {
            let at = cause.find("; ")?;
            Some(cause.split_off(at)[2..].to_owned())
        });
        Self::failed(name, causes.join(": "), fix.as_deref().unwrap_or(fallback))
    }

    /// Has the clock compared with an answer's `Date`, given with when we asked and when it came.
    pub fn with_date(self, peer: &'static str, date: Option<(SystemTime, [Time; 2])>) -> Self {
        let peer_clock = date.map(|(date, [asked, answered])| {
            // A date is cut to the second, and was written at some point while we waited.
            let date = time::from_system(date);
            PeerClock { peer, ahead: (date - answered).max(0.0) + (date + 1.0 - asked).min(0.0) }
        });
        Self { peer_clock, ..self }
    }
}

/// An error in a file keeps its lines.
fn inert(text: &str) -> String {
    text.trim_end().replace(|c: char| c.is_control() && c != '\n', " ")
}

pub fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}
