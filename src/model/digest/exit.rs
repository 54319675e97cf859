//! Adds to a digest what its log does not say: how the process ended, as reported by whatever ran
//! it, such as Slurm, systemd or `goodput run`.
//!
//! A failure from outside the log is stored as an ordinary event of a made-up profile.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Digest, EventKind, Failure, LifecycleEvent, ProfileMatch};
use crate::model::event::{Confirmed, ProfileFlags, Reason, Role};
use crate::util::time::Time;

/// The name of the made-up profile of a failed exit.
const EXIT_PROFILE: &str = "exit";

/// How a source's process ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    pub at: Time,
    /// `None` is success.
    pub failure: Option<Failure>,
    /// False if the process will be started again.
    pub is_final: bool,
    /// The exit code. For a signal it is 128 plus the signal's number.
    #[serde(default)]
    pub code: Option<i32>,
}

impl Failure {
    /// A failure that blames no rank and no node.
    pub fn for_whole_job(reason: Reason, role: Role, evidence: String) -> Self {
        Self { reason, role, rank: None, node: None, evidence, waits: None }
    }
}

impl Digest {
    /// Records the exit, no earlier than the last line.
    pub fn add_exit(&mut self, exit: Exit) {
        let at = self.span.map_or(exit.at, |(_, last)| last.max(exit.at));
        self.extend_span(at);
        self.exited_cleanly = exit.failure.is_none();
        self.exit_is_final = exit.is_final;
        self.exit_code = exit.code;
        if let Some(failure) = exit.failure {
            self.add_external_failure(EXIT_PROFILE, at, failure);
        }
    }

    /// Records a failure that a scheduler reported, and that the process may have survived.
    pub fn add_failure(&mut self, at: Time, failure: Failure) {
        self.extend_span(at);
        self.add_external_failure("scheduler", at, failure);
    }

    pub fn has_exited(&self) -> bool {
        self.exited_cleanly || self.failed_exit().is_some()
    }

    /// When and why the process exited, if it is known to have failed.
    pub fn failed_exit(&self) -> Option<(Time, &Failure)> {
        let event = &self.events[self.exit_index()?];
        Some((event.at, event.failure()?))
    }

    /// Replaces the cause of a failed exit, if there is one.
    pub fn set_exit_failure(&mut self, failure: Failure) {
        if let Some(index) = self.exit_index() {
            self.events[index].kind = EventKind::Failure(failure);
        }
    }

    fn exit_index(&self) -> Option<usize> {
        let profile =
            self.profiles.iter().rposition(|profile| profile.traits.name == EXIT_PROFILE)?;
        self.events.iter().rposition(|event| event.profile == profile)
    }

    fn add_external_failure(&mut self, profile_name: &str, at: Time, failure: Failure) {
        let name = profile_name.to_owned();
        let flags =
            ProfileFlags { family: name.clone(), name, fragment: true, ..ProfileFlags::default() };
        self.add_external_event(Arc::new(flags), at, EventKind::Failure(failure));
    }

    /// Adds an event that no line shows, under a profile of its own.
    pub(super) fn add_external_event(
        &mut self,
        traits: Arc<ProfileFlags>,
        at: Time,
        kind: EventKind,
    ) {
        self.events.push(LifecycleEvent {
            kind,
            profile: self.profiles.len(),
            rule: 0,
            at,
            until: at,
            timed: true,
            step: None,
            step_hint: None,
            previous_steps: Vec::new(),
            lanes_right_after: Vec::new(),
            secs_since_step_line: None,
            arrived_with_steps: false,
            is_launch: false,
            confirmed: Confirmed::Never,
            duration: None,
            path: None,
            values: Vec::new(),
            quote: None,
        });
        self.profiles.push(ProfileMatch { traits, ..ProfileMatch::default() });
    }
}
