//! Generates what one simulated job does and logs, in order of time, with no I/O and no clock.

use std::collections::VecDeque;

use fastrand::Rng;

use super::log_lines::{self, DemoEvent};
use super::plan::{Plan, PlannedIncident};
use crate::util::time::Time;

/// A moment at which the job logs something or changes its activity.
pub struct Entry {
    pub at: Time,
    /// Counted from 0. Each attempt has new pods.
    pub attempt: u32,
    /// The logged lines, if any.
    pub text: String,
    /// What the job does from this moment on.
    pub activity: DemoActivity,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DemoActivity {
    #[default]
    Stopped,
    /// Starting, stalling or writing a checkpoint, with the GPUs nearly idle.
    CpuWork,
    Computing,
    Hanging,
}

/// A job's entries, generated as they are asked for. The same plan always gives the same entries.
pub struct Timeline {
    plan: &'static Plan,
    rng: Rng,
    started_at: Time,
    /// The time of the last generated entry.
    clock: Time,
    attempt: u32,
    step: u64,
    checkpoint_step: u64,
    /// How many incidents have happened.
    incidents: usize,
    /// The time of a step, as a multiple of that at the best pace.
    pace: f64,
    /// Entries that are generated but not yet due.
    upcoming: VecDeque<Entry>,
}

impl Timeline {
    pub fn new(plan: &'static Plan, now: Time) -> Self {
        let started_at = now - plan.age;
        let mut timeline = Self {
            plan,
            rng: Rng::with_seed(plan.gpus.into()),
            started_at,
            clock: started_at,
            attempt: 0,
            step: 0,
            checkpoint_step: 0,
            incidents: 0,
            pace: 1.0,
            upcoming: VecDeque::new(),
        };
        timeline.start();
        timeline
    }

    /// Returns the next entry, if it is due by `now`.
    pub fn next(&mut self, now: Time) -> Option<Entry> {
        while self.upcoming.is_empty() && self.step < self.plan.total_steps {
            self.generate();
        }
        self.upcoming.pop_front_if(|entry| entry.at <= now)
    }

    fn push(&mut self, after: f64, text: String, activity: DemoActivity) {
        self.clock += after;
        self.upcoming.push_back(Entry { at: self.clock, attempt: self.attempt, text, activity });
    }

    fn log(&mut self, after: f64, event: DemoEvent, activity: DemoActivity) {
        self.push(after, log_lines::for_event(self.plan, event, self.step), activity);
    }

    fn start(&mut self) {
        self.step = self.checkpoint_step;
        self.log(0.0, DemoEvent::Start, DemoActivity::CpuWork);
        if self.checkpoint_step > 0 {
            self.log(self.plan.startup / 2.0, DemoEvent::Restore, DemoActivity::CpuWork);
        }
        self.log(self.plan.startup, DemoEvent::TrainStart, DemoActivity::Computing);
    }

    fn due_incident(&mut self) -> Option<PlannedIncident> {
        let incidents = self.plan.incidents;
        let (at, incident) = incidents[self.incidents.checked_rem(incidents.len())?];
        let at = at + (self.incidents / incidents.len()) as f64 * self.plan.incident_period;
        let due = (self.clock - self.started_at >= at).then_some(incident)?;
        self.incidents += 1;
        Some(due)
    }

    fn generate(&mut self) {
        match self.due_incident() {
            Some(PlannedIncident::Stall(seconds)) => {
                self.push(0.0, String::new(), DemoActivity::CpuWork);
                self.push(seconds, String::new(), DemoActivity::Computing);
            }
            Some(PlannedIncident::Crash { silence, message, downtime }) => {
                self.push(0.0, String::new(), DemoActivity::Hanging);
                self.push(silence, message.to_owned(), DemoActivity::Stopped);
                self.clock += downtime;
                self.attempt += 1;
                self.start();
            }
            Some(PlannedIncident::Pace(pace)) => self.pace = pace,
            None => self.take_step(),
        }
    }

    fn take_step(&mut self) {
        let Plan { step_time, checkpoints, evaluations, total_steps, .. } = *self.plan;
        let took = self.pace * step_time * (0.99 + 0.02 * self.rng.f64());
        let event = DemoEvent::Step { took, noise: self.rng.f64(), second_noise: self.rng.f64() };
        self.step += 1;
        self.log(took, event, DemoActivity::Computing);
        if self.step.is_multiple_of(evaluations.every_steps) {
            self.log(0.001, DemoEvent::EvalStart, DemoActivity::Computing);
            self.log(evaluations.duration, DemoEvent::EvalDone, DemoActivity::Computing);
        }
        if self.step.is_multiple_of(checkpoints.every_steps) {
            self.log(0.001, DemoEvent::CheckpointStart, DemoActivity::CpuWork);
            self.log(checkpoints.duration, DemoEvent::CheckpointDone, DemoActivity::Computing);
            self.checkpoint_step = self.step;
        }
        if self.step == total_steps {
            self.log(1.0, DemoEvent::End, DemoActivity::Stopped);
        }
    }
}
