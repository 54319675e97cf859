//! An event on its way into the digest, while its time is being settled.

use std::hash::Hasher;

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use crate::model::digest::{Cycle, EventKind, Failure, Lane, LifecycleEvent, PhaseSpan};
use crate::model::event::Reason;
use crate::model::redact::{Form, mask_bytes, mask_captured_path};
use crate::parse::frame::Stream;
use crate::parse::profile::{
    BarFrame, EPOCH, Event, GRADIENT_NORM, Kind, LOSS, NAN_DETECTED, Rule, Slot, TFLOPS, Text,
};
use crate::util::enum_fallback::enum_fallback;
use crate::util::time::{Stamp, Time};

#[derive(Clone, Serialize, Deserialize)]
pub struct PendingEvent {
    pub body: Body,
    pub at: Time,
    pub timing: Timing,
    /// How long after `at` it could be read.
    pub lag: f64,
    pub resolution: f64,
    /// The framework's own stamp.
    pub stamp: Option<Stamp>,
    pub stream: Stream,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub enum Timing {
    Known,
    /// It was held back and arrived with later ones, so it happened at some time before `at`.
    Lumped,
    /// `at` only keeps it in order.
    Unknown,
}
enum_fallback!(Timing::Unknown);

#[derive(Clone, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub enum Body {
    Step(StepEvent),
    /// Rare events are boxed, so that steps are cheap to move.
    Mark(Box<LifecycleEvent>),
    /// With their voice, and a printed duration.
    PhaseStart(usize, Box<PhaseSpan>),
    PhaseEnd(usize, Box<PhaseSpan>, Option<f64>),
    /// Stored by a later version of goodput. It is dropped when it is written to the digest.
    Unknown,
}
enum_fallback!(Body::Unknown);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct StepEvent {
    pub voice: usize,
    pub step: Option<u64>,
    pub step_time: Option<f64>,
    pub epoch: Option<f64>,
    pub tflops: Option<f64>,
    pub total_steps: Option<u64>,
    pub rank: Option<u32>,
    /// Of a line with no step number, to know it when another rank prints it too.
    pub fingerprint: u64,
    pub weak: bool,
    pub loss_is_finite: Option<bool>,
    pub cycle: Option<Cycle>,
    /// Its number cannot be compared with those before.
    pub is_anew: bool,
    pub bar: Option<BarReport>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct BarReport {
    pub frame: BarFrame,
    /// Its clock may start again while training goes on.
    pub per_epoch: bool,
    /// The bar cannot have appeared later, going by this frame and those that arrived with it.
    pub appeared_by: Time,
    /// The frame was drawn no later than it arrived.
    pub bounded: bool,
    /// Nothing was drawn after it before it arrived.
    pub is_latest: bool,
}

impl StepEvent {
    pub fn lane(&self) -> Lane {
        Lane { voice: self.voice, is_bar: self.bar.is_some() }
    }
}

impl PendingEvent {
    pub fn report(&mut self) -> Option<&mut StepEvent> {
        match &mut self.body {
            Body::Step(report) => Some(report),
            _ => None,
        }
    }
}

impl Body {
    /// With its times left at 0. An event that only changes values has none.
    #[inline]
    pub fn of(rule: &Rule, voice: usize, event: &Event, line: &[u8]) -> Option<Self> {
        let text = |slot| event.text(slot).map(|name| mask_bytes(Form::Name, name));
        let phase = || PhaseSpan {
            name: text(Text::Phase).unwrap_or_else(|| rule.phase.clone()),
            key: text(Text::Key),
            site: text(Text::Site),
            outcome: text(Text::Outcome).or_else(|| rule.outcome.clone()),
            timed: true,
            productive: rule.productive,
            start: 0.0,
            end: 0.0,
            trial: None,
        };
        let what = match rule.kind {
            Kind::Values | Kind::Ignore => return None,
            Kind::Step => return Some(Self::Step(report(rule, voice, event, line))),
            Kind::PhaseStart => return Some(Self::PhaseStart(voice, phase().into())),
            Kind::Phase | Kind::PhaseEnd => {
                return Some(Self::PhaseEnd(voice, phase().into(), event.duration));
            }
            Kind::Failure => {
                let (node, evidence) = (text(Text::Node), mask_bytes(Form::Line, line));
                EventKind::Failure(Failure {
                    reason: text(Text::Reason)
                        .and_then(|name| Reason::from_name(&name))
                        .unwrap_or(rule.reason),
                    role: rule.role,
                    rank: event.rank,
                    node,
                    evidence,
                })
            }
            Kind::Start => EventKind::Start,
            Kind::TrainStart => EventKind::TrainStart,
            Kind::SaveStart => EventKind::SaveStart,
            Kind::SaveProgress => EventKind::SaveProgress,
            Kind::SaveReturned => EventKind::SaveReturned,
            Kind::SaveDone => EventKind::SaveDone,
            Kind::Restore => EventKind::Restore,
            Kind::EvalStart => EventKind::EvalStart,
            Kind::EvalDone => EventKind::EvalDone,
            Kind::End => EventKind::End,
        };
        let path = |path| mask_captured_path(line, path);
        let (step, duration, path, values) =
            (event.step, event.duration, event.text(Text::Path).map(path), Vec::new());
        Some(Self::Mark(Box::new(LifecycleEvent {
            what,
            voice,
            rule: rule.number,
            at: 0.0,
            until: 0.0,
            timed: true,
            step,
            step_hint: event.step_hint,
            after: Vec::new(),
            just_before: Vec::new(),
            confirmed: rule.confirmed,
            duration,
            path,
            values,
        })))
    }
}

/// The state stores the last report's fingerprint, to be compared with the next line's after a
/// restart, so it must never change. It is what `DefaultHasher` gave when format 1 was written.
fn fingerprint(line: &[u8]) -> u64 {
    let mut hasher = SipHasher13::new();
    hasher.write(&(line.len() as u64).to_le_bytes());
    hasher.write(line);
    hasher.finish()
}

fn report(rule: &Rule, voice: usize, event: &Event, line: &[u8]) -> StepEvent {
    let mut known = [None; TFLOPS + 1];
    for (id, value) in &event.values {
        if let Some(own) = known.get_mut(*id) {
            *own = Some(*value);
        }
    }
    let bar = |frame| BarReport {
        frame,
        per_epoch: rule.per_epoch || !rule.counts_with_bar(),
        appeared_by: 0.0,
        bounded: false,
        is_latest: true,
    };
    StepEvent {
        voice,
        step: event.step,
        step_time: event.step_time,
        epoch: known[EPOCH].filter(|epoch| epoch.is_finite()),
        tflops: known[TFLOPS].filter(|tflops| tflops.is_finite()),
        total_steps: event.total_steps,
        rank: event.rank,
        fingerprint: if event.step.is_none() { fingerprint(line) } else { 0 },
        weak: rule.weak,
        // A framework may print 0 in place of such a loss, or leave it out and count it.
        loss_is_finite: match known[LOSS] {
            Some(0.0) => Some(!event.number(Slot::Value(GRADIENT_NORM)).is_some_and(f64::is_nan)),
            Some(loss) => Some(loss.is_finite()),
            None => event.counted.filter(|&(id, by)| id == NAN_DETECTED && by > 0.0).map(|_| false),
        },
        cycle: None,
        is_anew: false,
        bar: event.bar.map(bar),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn fingerprints_are_those_that_format_1_stored() {
        let line = b"{'loss': 2.5, 'grad_norm': 1.0, 'learning_rate': 0.001, 'epoch': 0.1}";
        assert_eq!(super::fingerprint(line), 0x6ff2c12017bef2ce);
    }
}
