//! An attempt's progress: the step reports of all its replicas, merged so that each counts once.

use crate::model::digest::{StepPoint, StepSeries};
use crate::util::time::Time;

/// The part of a run that lies in one attempt.
pub struct Piece<'a> {
    pub source: usize,
    pub run: &'a StepSeries,
    pub knots: &'a [StepPoint],
}

impl Piece<'_> {
    fn is_head(&self) -> bool {
        self.run.knots.first() == self.knots.first()
    }

    fn first_step(&self) -> u64 {
        if self.is_head() { self.run.first_step } else { self.knots[0].step }
    }

    fn reports(&self) -> u64 {
        self.knots.iter().map(|knot| knot.reports).sum()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub step: f64,
    pub at: Time,
}

/// Intervals of about one pace, or a single odd one.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    pub from: Point,
    pub to: Point,
    pub intervals: f64,
    pub spread: f64,
}

impl Stretch {
    pub fn single(from: Point, to: Point) -> Self {
        Self { from, to: Point { at: to.at.max(from.at), ..to }, intervals: 1.0, spread: 0.0 }
    }

    pub fn length(&self) -> f64 {
        self.to.at - self.from.at
    }

    pub fn steps(&self) -> f64 {
        self.to.step - self.from.step
    }

    /// Three like intervals in a row are the job's pace, however slow.
    pub fn is_regular(&self) -> bool {
        self.intervals >= 3.0
    }
}

#[derive(Clone, Debug)]
pub struct Track {
    /// Otherwise steps count the reports, until `place` says what they are worth.
    pub numbered: bool,
    pub timed: bool,
    pub first_step: f64,
    /// The first report whose time is known.
    pub first: Point,
    pub stretches: Vec<Stretch>,
    pub reports: u64,
    pub stride: f64,
    pub resolution: f64,
    pub lag: f64,
    pub step_time: Option<f64>,
    pub total_steps: Option<u64>,
    pub epoch_length: Option<u64>,
    pub tflops: (f64, u64),
    /// The step from which on every loss was not finite.
    pub diverged: Option<u64>,
    /// When its progress bar appeared, which is when the loop began.
    pub bar_appeared: Option<Time>,
    /// The first report's epoch, and the epochs from one report to the next.
    pub epochs: Option<(f64, Option<f64>)>,
}

impl Track {
    pub fn merge(pieces: &[Piece<'_>]) -> Option<Self> {
        let numbered = pieces.iter().any(|piece| piece.run.numbered);
        let mut pieces: Vec<&Piece<'_>> =
            pieces.iter().filter(|piece| piece.run.numbered == numbered).collect();
        if numbered {
            pieces.sort_by_key(|piece| {
                (!piece.run.timed, piece.first_step(), std::cmp::Reverse(piece.reports()))
            });
        } else {
            // Nothing lines up the reports of two replicas, so one speaks for all.
            let fullest = pieces.iter().max_by_key(|piece| piece.reports())?.source;
            pieces.retain(|piece| piece.source == fullest);
        }
        let (lead, run) = (pieces[0], pieces[0].run);
        let offset = if numbered { 0.0 } else { 1.0 - lead.first_step() as f64 };
        let per_report = |(first, last): (f64, f64)| {
            Some((last - first) / (run.reports() as f64 - 1.0)).filter(|each| each.is_normal())
        };
        let mut track = Self {
            numbered,
            timed: run.timed,
            first_step: lead.first_step() as f64 + offset,
            first: Point { step: lead.knots[0].step as f64 + offset, at: lead.knots[0].at },
            stretches: Vec::new(),
            reports: lead.knots[0].reports,
            stride: run.stride as f64,
            resolution: run.resolution,
            lag: run.lag,
            step_time: run.step_time,
            total_steps: run.total_steps,
            diverged: None,
            epoch_length: run.cycle.and_then(|cycle| cycle.length),
            tflops: if lead.is_head() { run.tflops } else { (0.0, 0) },
            bar_appeared: run.bar.filter(|_| lead.is_head()).map(|bar| bar.appeared),
            epochs: run
                .epochs
                .filter(|_| lead.is_head())
                .map(|epochs| (epochs.0, per_report(epochs))),
        };
        let is_tail = |piece: &&&Piece<'_>| piece.run.knots.last() == piece.knots.last();
        track.diverged = pieces.iter().filter(is_tail).filter_map(|piece| piece.run.diverged).min();
        track.extend(lead, offset);
        for piece in &pieces[1..] {
            track.extend(
                piece,
                if numbered { 0.0 } else { track.last().step + 1.0 - piece.first_step() as f64 },
            );
        }
        Some(track)
    }

    /// Adds the part of `piece` that lies beyond the track's last step.
    fn extend(&mut self, piece: &Piece<'_>, offset: f64) {
        let mut previous = None;
        for knot in piece.knots {
            let (from, to) = (self.last(), Point { step: knot.step as f64 + offset, at: knot.at });
            if to.step > from.step {
                let share = previous
                    .map_or(0.0, |previous: f64| (to.step - from.step) / (to.step - previous));
                let intervals = (knot.intervals as f64 * share).round().max(1.0);
                self.stretches.push(Stretch {
                    intervals,
                    spread: knot.spread,
                    ..Stretch::single(from, to)
                });
                self.reports += (knot.reports as f64 * share).round().max(1.0) as u64;
                self.timed &= piece.run.timed;
            }
            previous = Some(to.step);
        }
    }

    pub fn last(&self) -> Point {
        self.stretches.last().map_or(self.first, |stretch| stretch.to)
    }

    /// One report shows no pace, unless it prints one.
    pub fn shows_pace(&self) -> bool {
        self.numbered && (self.reports > 1 || self.step_time.is_some())
    }

    pub fn starts_from_scratch(&self) -> bool {
        match self.epochs {
            Some((first, Some(each))) if !self.numbered => first < 1.5 * each,
            _ => self.first_step <= self.stride || self.stretches.is_empty(),
        }
    }

    /// Numbers reports that have no numbers: they follow step `base`, `stride` apart.
    pub fn place(&mut self, base: f64, stride: f64) {
        let ends = self
            .stretches
            .iter_mut()
            .flat_map(|stretch| [&mut stretch.from.step, &mut stretch.to.step]);
        ends.chain([&mut self.first.step, &mut self.first_step])
            .for_each(|step| *step = base + *step * stride);
        self.stride = stride;
    }

    /// As `step_at`, for a line that ends a pause. A coarse clock may put the next report before it.
    pub fn step_before_pause(&self, ended: Time) -> Option<f64> {
        let earlier = self.stretches.get(
            self.stretches.partition_point(|stretch| stretch.to.at <= ended - self.resolution),
        );
        let gap = earlier.filter(|gap| {
            gap.intervals == 1.0
                && gap.from.at < ended - 2.0 * self.resolution
                && self.resolution > 0.0
        });
        gap.map(|gap| gap.from.step).or_else(|| self.step_at(ended))
    }

    /// The last step reported by `at`, if any was.
    pub fn step_at(&self, at: Time) -> Option<f64> {
        // A report and the line after it can swap places between two streams.
        let at = at + if self.timed { 0.02 + self.resolution / 2.0 } else { 0.0 };
        let Some(stretch) =
            self.stretches.get(self.stretches.partition_point(|stretch| stretch.to.at <= at))
        else {
            return (at >= self.first.at).then(|| self.last().step);
        };
        let intervals = ((at - stretch.from.at) / stretch.length() * stretch.intervals + 0.25)
            .floor()
            .min(stretch.intervals - 1.0);
        (at >= self.first.at)
            .then(|| stretch.from.step + (intervals * stretch.steps() / stretch.intervals).round())
    }
}
