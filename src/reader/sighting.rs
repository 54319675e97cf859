//! An event on its way into the digest, while its time is being settled.

use crate::digest::{Mark, PhaseSpan};
use crate::frame::Stream;
use crate::profile::BarFrame;
use crate::time::{Stamp, Time};

#[derive(Clone)]
pub struct Sighting {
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    Known,
    /// It was held back and arrived with later ones, so it happened at some time before `at`.
    Lumped,
    /// `at` only keeps it in order.
    Unknown,
}

#[derive(Clone)]
pub enum Body {
    Step(Report),
    Mark(Mark),
    PhaseStart(PhaseSpan),
    PhaseEnd(PhaseSpan, Option<f64>),
}

#[derive(Clone, Copy)]
pub struct Report {
    pub voice: usize,
    pub step: Option<u64>,
    pub step_time: Option<f64>,
    pub epoch: Option<f64>,
    pub tflops: Option<f64>,
    pub total_steps: Option<u64>,
    pub rank: Option<u32>,
    /// Of a line with no step number, to know it when another rank prints it too.
    pub fingerprint: u64,
    pub bar: Option<BarReport>,
}

#[derive(Clone, Copy)]
pub struct BarReport {
    pub frame: BarFrame,
    pub per_epoch: bool,
    /// The bar cannot have appeared later, going by this frame and those that arrived with it.
    pub appeared_by: Time,
    /// The frame was drawn no later than it arrived.
    pub bounded: bool,
    /// Nothing was drawn after it before it arrived.
    pub is_latest: bool,
}

impl Sighting {
    pub fn report(&mut self) -> Option<&mut Report> {
        match &mut self.body {
            Body::Step(report) => Some(report),
            _ => None,
        }
    }
}
