//! An event on its way into the digest, whose time may still change.

use std::hash::Hasher;

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use crate::model::digest::{
    EpochNumbering, EventKind, Failure, LifecycleEvent, PhaseSpan, Quote, StepLane,
};
use crate::model::event::Reason;
use crate::model::redact::{TextForm, mask_bytes, mask_captured_path};
use crate::parse::frame::Stream;
use crate::parse::profile::{
    BarFrame, EPOCH, Event, GRADIENT_NORM, LOSS, NAN_DETECTED, Rule, RuleKind, TextSlot,
};
use crate::util::enum_fallback::enum_fallback;
use crate::util::time::{LogTimestamp, Time};

/// An event with its best time so far.
#[derive(Clone, Serialize, Deserialize)]
pub struct PendingEvent {
    pub body: EventBody,
    pub at: Time,
    pub timing: Timing,
    /// How many seconds after `at` the line could be read.
    pub lag: f64,
    /// How coarse `at` is, in seconds.
    pub resolution: f64,
    /// The timestamp that the job printed in the line.
    #[serde(rename = "stamp")]
    pub timestamp: Option<LogTimestamp>,
    pub stream: Stream,
    #[serde(skip)]
    pub quote: Quote,
}

/// What a pending event's `at` means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub enum Timing {
    /// The event happened then.
    Known,
    /// The event happened at some time before the next step line with a known time, usually because
    /// both were flushed together.
    #[serde(rename = "Lumped")]
    Batched,
    /// The time only keeps the event in order.
    Unknown,
}
enum_fallback!(Timing::Unknown);

/// What a line reported. The rare kinds are boxed, so that step lines are cheap to move.
#[derive(Clone, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub enum EventBody {
    Step(StepEvent),
    #[serde(rename = "Mark")]
    Lifecycle(Box<LifecycleEvent>),
    /// An index into `Digest::profiles`, and the phase.
    PhaseStart(usize, Box<PhaseSpan>),
    /// The same, and the duration that the line printed.
    PhaseEnd(usize, Box<PhaseSpan>, Option<f64>),
    /// Stored by a later version of goodput. It is dropped when it is written to the digest.
    Unknown,
}
enum_fallback!(EventBody::Unknown);

/// What a step line reported.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct StepEvent {
    /// An index into `Digest::profiles`.
    #[serde(rename = "voice")]
    pub profile: usize,
    pub step: Option<u64>,
    /// The seconds that one step took.
    pub step_time: Option<f64>,
    pub epoch: Option<f64>,
    /// Set only in a line that an earlier version stored. Readings now follow their line.
    pub tflops: Option<f64>,
    pub total_steps: Option<u64>,
    pub rank: Option<u32>,
    /// The hash of a line with no step number, to recognise another rank's copy of it. Otherwise 0.
    pub fingerprint: u64,
    /// A weak rule matched the line before its profile was identified.
    pub weak: bool,
    /// `None` if the line says nothing about the loss.
    pub loss_is_finite: Option<bool>,
    #[serde(default)]
    pub has_nan_gradient: bool,
    /// Set if `step` was computed from a count within an epoch.
    #[serde(rename = "cycle")]
    pub epoch_numbering: Option<EpochNumbering>,
    /// That computation began again, so `step` cannot be compared with earlier steps.
    #[serde(rename = "is_anew")]
    pub is_renumbered: bool,
    pub bar: Option<BarUpdate>,
}

/// A frame of a progress bar, and what is known about when it was drawn.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct BarUpdate {
    pub frame: BarFrame,
    /// The bar's count and elapsed time may restart while training continues.
    pub per_epoch: bool,
    /// The latest that the bar can have appeared, going by this frame and those that arrived with
    /// it.
    pub appeared_by: Time,
    /// The frame's time of arrival is known, and is an upper bound on when it was drawn.
    #[serde(rename = "bounded")]
    pub has_arrival_time: bool,
    /// No different frame was drawn between this one and its arrival.
    pub is_latest: bool,
}

impl BarUpdate {
    /// A frame that has not been timed yet.
    pub fn new(frame: BarFrame, per_epoch: bool) -> Self {
        Self { frame, per_epoch, appeared_by: 0.0, has_arrival_time: false, is_latest: true }
    }

    /// The bar's total, unless that may change with each epoch.
    #[inline(always)]
    pub fn fixed_total(&self) -> Option<u64> {
        if self.per_epoch { None } else { self.frame.total }
    }
}

impl StepEvent {
    pub fn lane(&self) -> StepLane {
        StepLane { profile: self.profile, is_bar: self.bar.is_some() }
    }

    /// Whether two lines can be in one series: they have the same profile, both or neither have a
    /// step number, and both are text or both are bars with the same total.
    #[inline(always)]
    pub fn is_same_kind(&self, other: &Self) -> bool {
        self.profile == other.profile
            && self.step.is_some() == other.step.is_some()
            && self.bar.map(|bar| bar.fixed_total()) == other.bar.map(|bar| bar.fixed_total())
    }
}

impl PendingEvent {
    pub fn step_mut(&mut self) -> Option<&mut StepEvent> {
        match &mut self.body {
            EventBody::Step(line) => Some(line),
            _ => None,
        }
    }

    #[inline]
    pub fn is_startup(&self) -> bool {
        matches!(&self.body, EventBody::Lifecycle(event) if event.is_startup())
    }

    #[inline]
    pub fn is_failure(&self) -> bool {
        matches!(&self.body, EventBody::Lifecycle(event) if event.failure().is_some())
    }
}

impl EventBody {
    /// Converts what a rule read, masking secrets and leaving the times at 0. `None` for an event
    /// that only changes values.
    #[inline]
    pub fn from_event(rule: &Rule, profile: usize, event: &Event, line: &[u8]) -> Option<Self> {
        let text = |slot| event.text(slot).map(|name| mask_bytes(TextForm::Name, name));
        let phase = || PhaseSpan {
            name: text(TextSlot::Phase).unwrap_or_else(|| rule.phase.clone()),
            key: text(TextSlot::Key),
            site: text(TextSlot::Site),
            outcome: text(TextSlot::Outcome).or_else(|| rule.outcome.clone()),
            timed: true,
            productive: rule.productive,
            start: 0.0,
            end: 0.0,
            trial: None,
        };
        let kind = match rule.kind {
            RuleKind::Values
            | RuleKind::Ignore
            | RuleKind::RankLayout
            | RuleKind::Collective
            | RuleKind::RankTimer
            | RuleKind::StragglerReport => return None,
            RuleKind::Step => return Some(Self::Step(step_event(rule, profile, event, line))),
            RuleKind::PhaseStart => return Some(Self::PhaseStart(profile, phase().into())),
            RuleKind::Phase | RuleKind::PhaseEnd => {
                return Some(Self::PhaseEnd(profile, phase().into(), event.duration));
            }
            RuleKind::Failure => EventKind::Failure(Failure {
                reason: text(TextSlot::Reason)
                    .and_then(|name| Reason::from_name(&name))
                    .unwrap_or(rule.reason),
                role: rule.role,
                rank: event.rank,
                node: text(TextSlot::Node),
                evidence: mask_bytes(TextForm::Line, line),
                waits: None,
            }),
            RuleKind::Start => EventKind::Start,
            RuleKind::TrainStart => EventKind::TrainStart,
            RuleKind::SaveStart => EventKind::SaveStart,
            RuleKind::SaveProgress => EventKind::SaveProgress,
            RuleKind::SaveReturned => EventKind::SaveReturned,
            RuleKind::SaveDone => EventKind::SaveDone,
            RuleKind::Restore => EventKind::Restore,
            RuleKind::EvalStart => EventKind::EvalStart,
            RuleKind::EvalDone => EventKind::EvalDone,
            RuleKind::End => EventKind::End,
        };
        Some(Self::Lifecycle(Box::new(LifecycleEvent {
            kind,
            profile,
            rule: rule.number,
            at: 0.0,
            until: 0.0,
            timed: true,
            step: event.step,
            step_hint: event.step_hint,
            previous_steps: Vec::new(),
            lanes_right_after: Vec::new(),
            secs_since_step_line: None,
            arrived_with_steps: false,
            is_launch: rule.once,
            confirmed: rule.confirmed,
            duration: event.duration,
            path: event.text(TextSlot::Path).map(|path| mask_captured_path(line, path)),
            values: Vec::new(),
            quote: None,
        })))
    }
}

/// Hashes a step line.
///
/// The last line's hash is stored, and is compared with the next line's after the agent restarts,
/// so this function must never change. It gives what `DefaultHasher` gave when format 1 was
/// released.
fn fingerprint(line: &[u8]) -> u64 {
    let mut hasher = SipHasher13::new();
    hasher.write(&(line.len() as u64).to_le_bytes());
    hasher.write(line);
    hasher.finish()
}

fn step_event(rule: &Rule, profile: usize, event: &Event, line: &[u8]) -> StepEvent {
    let mut known = [None; GRADIENT_NORM + 1];
    for (id, value) in &event.values {
        if let Some(slot) = known.get_mut(*id) {
            *slot = Some(*value);
        }
    }
    let has_nan_gradient = known[GRADIENT_NORM].is_some_and(f64::is_nan);
    let per_epoch = rule.per_epoch || !rule.counts_with_bar();
    // A resumed bar may show only the steps that remain, and its rule then derives the job's total.
    let bar = |frame: BarFrame| {
        let total = if per_epoch { frame.total } else { event.total_steps };
        BarUpdate::new(BarFrame { total, ..frame }, per_epoch)
    };
    StepEvent {
        profile,
        step: event.step,
        step_time: event.step_time,
        epoch: known[EPOCH].filter(|epoch| epoch.is_finite()),
        tflops: None,
        total_steps: event.total_steps,
        rank: event.rank,
        fingerprint: if event.step.is_none() { fingerprint(line) } else { 0 },
        weak: rule.weak,
        // A framework may print 0 in place of a loss that is not finite, or omit that loss and
        // print a count of NaN steps.
        loss_is_finite: match known[LOSS] {
            Some(0.0) => Some(!has_nan_gradient),
            Some(loss) => Some(loss.is_finite()),
            None => {
                event.increment.filter(|&(id, by)| id == NAN_DETECTED && by > 0.0).map(|_| false)
            }
        },
        has_nan_gradient,
        epoch_numbering: None,
        is_renumbered: false,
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
