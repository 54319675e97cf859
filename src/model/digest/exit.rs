//! How a process ended, as told by whoever ran it and not by its log.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Digest, EventKind, Failure, LifecycleEvent, ProfileMatch};
use crate::model::event::{Confirmed, ProfileFlags, Reason, Role};
use crate::util::time::Time;

/// The name of the voice that tells of it.
const EXIT: &str = "exit";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    pub at: Time,
    /// `None` is success.
    pub failure: Option<Failure>,
    /// Otherwise it is to be started again.
    pub is_final: bool,
    /// A signal is 128 and its number.
    #[serde(default)]
    pub code: Option<i32>,
}

impl Failure {
    /// One that blames no rank and no node.
    pub fn of_job(reason: Reason, role: Role, evidence: String) -> Self {
        Self { reason, role, rank: None, node: None, evidence }
    }
}

impl Digest {
    pub fn add_exit(&mut self, exit: Exit) {
        let at = self.span.map_or(exit.at, |(_, last)| last.max(exit.at));
        self.cover(at);
        (self.exited_cleanly, self.is_over) = (exit.failure.is_none(), exit.is_final);
        self.exit_code = exit.code;
        if let Some(failure) = exit.failure {
            self.add_mark(EXIT, at, failure);
        }
    }

    /// One that its process may have survived.
    pub fn add_failure(&mut self, at: Time, failure: Failure) {
        self.cover(at);
        self.add_mark("scheduler", at, failure);
    }

    pub fn has_exited(&self) -> bool {
        self.exited_cleanly || self.exit().is_some()
    }

    /// When its process is known to have failed, and how.
    pub fn exit(&self) -> Option<(Time, &Failure)> {
        let mark = &self.marks[self.exit_index()?];
        Some((mark.at, mark.failure()?))
    }

    pub fn reword_exit(&mut self, failure: Failure) {
        if let Some(index) = self.exit_index() {
            self.marks[index].what = EventKind::Failure(failure);
        }
    }

    fn exit_index(&self) -> Option<usize> {
        let voice = self.voices.iter().rposition(|voice| voice.traits.name == EXIT)?;
        self.marks.iter().rposition(|mark| mark.voice == voice)
    }

    fn add_mark(&mut self, voice: &str, at: Time, failure: Failure) {
        let name = voice.to_owned();
        let traits =
            ProfileFlags { family: name.clone(), name, fragment: true, ..ProfileFlags::default() };
        self.marks.push(LifecycleEvent {
            what: EventKind::Failure(failure),
            voice: self.voices.len(),
            rule: 0,
            at,
            until: at,
            timed: true,
            step: None,
            step_hint: None,
            after: Vec::new(),
            just_before: Vec::new(),
            confirmed: Confirmed::Never,
            duration: None,
            path: None,
            values: Vec::new(),
        });
        self.voices.push(ProfileMatch { traits: Arc::new(traits), ..ProfileMatch::default() });
    }
}
