//! One simulated job's life, as beats in order of time. It does no I/O and reads no clock.

use std::collections::VecDeque;

use fastrand::Rng;

use super::dialect::{self, Event};
use super::plan::{Mishap, Plan};
use crate::util::time::Time;

pub struct Beat {
    pub at: Time,
    /// Counted from 0. Each has pods of its own.
    pub attempt: u32,
    pub words: String,
    /// From then on.
    pub doing: Doing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Doing {
    #[default]
    Nothing,
    /// Starting or saving, which the GPUs have little part in.
    Chores,
    Computing,
    Hanging,
}

pub struct Story {
    plan: &'static Plan,
    rng: Rng,
    began: Time,
    clock: Time,
    attempt: u32,
    step: u64,
    saved: u64,
    mishaps: usize,
    coming: VecDeque<Beat>,
}

impl Story {
    pub fn new(plan: &'static Plan, now: Time) -> Self {
        let (began, rng, coming) =
            (now - plan.age, Rng::with_seed(plan.gpus.into()), VecDeque::new());
        let mut story = Self {
            plan,
            rng,
            began,
            clock: began,
            attempt: 0,
            step: 0,
            saved: 0,
            mishaps: 0,
            coming,
        };
        story.start();
        story
    }

    /// The next beat, if it is due.
    pub fn next(&mut self, now: Time) -> Option<Beat> {
        if self.coming.is_empty() && self.step < self.plan.total_steps {
            self.go_on();
        }
        self.coming.pop_front_if(|beat| beat.at <= now)
    }

    fn tell(&mut self, after: f64, words: String, doing: Doing) {
        self.clock += after;
        self.coming.push_back(Beat { at: self.clock, attempt: self.attempt, words, doing });
    }

    fn say(&mut self, after: f64, event: Event, doing: Doing) {
        self.tell(after, dialect::words(self.plan, event, self.step), doing);
    }

    fn start(&mut self) {
        self.step = self.saved;
        self.say(0.0, Event::Start, Doing::Chores);
        if self.saved > 0 {
            self.say(self.plan.startup / 2.0, Event::Restore, Doing::Chores);
        }
        self.say(self.plan.startup, Event::Loop, Doing::Computing);
    }

    fn due_mishap(&mut self) -> Option<Mishap> {
        let all = self.plan.mishaps;
        let (at, mishap) = all[self.mishaps.checked_rem(all.len())?];
        let at = at + (self.mishaps / all.len()) as f64 * self.plan.cycle;
        let due = (self.clock - self.began >= at).then_some(mishap)?;
        self.mishaps += 1;
        Some(due)
    }

    fn go_on(&mut self) {
        match self.due_mishap() {
            Some(Mishap::Stall(seconds)) => {
                self.tell(0.0, String::new(), Doing::Chores);
                self.tell(seconds, String::new(), Doing::Computing);
            }
            Some(Mishap::Death { silence, words, wait }) => {
                self.tell(0.0, String::new(), Doing::Hanging);
                self.tell(silence, words.to_owned(), Doing::Nothing);
                (self.clock, self.attempt) = (self.clock + wait, self.attempt + 1);
                self.start();
            }
            None => self.take_step(),
        }
    }

    fn take_step(&mut self) {
        let Plan { step_time, saves, evaluations, total_steps, .. } = *self.plan;
        let (took, luck) =
            (step_time * (0.99 + 0.02 * self.rng.f64()), (self.rng.f64(), self.rng.f64()));
        self.step += 1;
        self.say(took, Event::Step { took, luck }, Doing::Computing);
        if self.step.is_multiple_of(evaluations.0) {
            self.say(0.001, Event::EvalStart, Doing::Computing);
            self.say(evaluations.1, Event::EvalDone, Doing::Computing);
        }
        if self.step.is_multiple_of(saves.0) {
            self.say(0.001, Event::SaveStart, Doing::Chores);
            self.say(saves.1, Event::SaveDone, Doing::Computing);
            self.saved = self.step;
        }
        if self.step == total_steps {
            self.say(1.0, Event::End, Doing::Nothing);
        }
    }
}
