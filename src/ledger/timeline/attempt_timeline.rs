//! Gives each second of one attempt a category, up to its last step (rule 3).
//! All steps count as productive here; `rollback` takes back those that were lost.

use std::ops::Range;

use super::step_baseline::{Pace, StepBaseline, Timing};
use crate::ledger::attempts::track::{Point, Stretch, Track};
use crate::ledger::checkpoints::pause::Pause;
use crate::ledger::normalize::lookup::Positions;
use crate::model::snapshot::{Category, Segment};
use crate::util::time::Time;

/// An attempt, ready to be laid out.
pub struct TimelineInputs<'a> {
    pub index: usize,
    pub start: Time,
    /// How far back its first steps may reach, where its log starts with a report.
    pub earliest: Time,
    /// When its training loop began, if the log says.
    pub loop_began: Option<Time>,
    /// The steps done before it.
    pub base: f64,
    pub track: Option<&'a Track>,
    pub pauses: &'a [Pause],
    /// Which of the pauses are checkpoints.
    pub save_positions: Positions,
    pub warmup_steps: f64,
    /// A step may take any time, so none is late.
    pub uneven: bool,
    pub vouched: &'a [(Time, Time)],
    /// What the job's evaluations and saves usually cost.
    pub typical: [Option<f64>; 2],
    /// The pace of other attempts, for one too short to have its own.
    pub fallback: Option<StepBaseline>,
}

/// A number of steps, and the time that they took.
#[derive(Clone, Copy, Default)]
pub struct StepTotals {
    pub seconds: f64,
    pub steps: f64,
}

#[derive(Default)]
pub struct AttemptTimeline {
    pub segments: Vec<Segment>,
    /// What each pause cost, and when it stopped blocking.
    pub costs: Vec<f64>,
    pub pause_ends: Vec<Time>,
    /// Intervals that took clearly too long for no known reason, and by how much.
    pub oddities: Vec<(Stretch, f64)>,
    /// The time and the steps of undisturbed stretches.
    pub undisturbed: StepTotals,
    pub usual: Option<StepBaseline>,
    pub last_step_at: Option<Time>,
    /// For a running attempt: since when it has been silent, and how much silence is no stall.
    pub patience: Option<(Time, f64)>,
    pub attempt: usize,
    pub cursor: Time,
    /// The steps done at the cursor.
    pub step: f64,
    /// The first pause that is not laid out yet.
    pub next_pause: usize,
}

impl AttemptTimeline {
    /// Gives the time from the cursor to `until` to a category. `step` is done by then.
    pub fn charge(&mut self, category: Category, until: Time, step: f64) {
        if until > self.cursor {
            self.segments.push(Segment {
                category,
                start: self.cursor,
                end: until,
                attempt: self.attempt,
                steps: (self.step, step),
            });
            self.cursor = until;
        }
        self.step = step;
    }

    pub fn idle(&mut self, category: Category, until: Time) {
        self.charge(category, until, self.step);
    }

    /// Gives the next `cost` seconds to a pause, as far as `limit`.
    pub fn pause(&mut self, index: usize, pause: &Pause, cost: f64, limit: Time) {
        let from = self.cursor;
        self.idle(pause.category(), (from + cost).min(limit));
        self.costs[index] += self.cursor - from;
        self.pause_ends[index] = self.cursor;
    }
}

impl TimelineInputs<'_> {
    pub fn opening(&self) -> Category {
        if self.index == 0 { Category::Startup } else { Category::Resume }
    }

    pub fn resolution(&self) -> f64 {
        self.track.map_or(0.0, |track| track.resolution)
    }

    pub fn typical_cost(&self, pause: &Pause) -> Option<f64> {
        self.typical[usize::from(pause.is_save)]
    }

    /// How much of the time between two instants is a productive phase, or a gap in the log.
    pub fn vouched_for(&self, from: Time, to: Time) -> f64 {
        let overlaps =
            self.vouched.iter().map(|(start, end)| (end.min(to) - start.max(from)).max(0.0));
        overlaps.sum::<f64>().min(to - from)
    }

    /// The pauses that came after a step from `from` on and before step `to`.
    pub fn pauses_in(&self, from: f64, to: f64) -> Range<usize> {
        let before = |step: f64| {
            self.pauses.partition_point(|pause| pause.step.is_none_or(|own| own < step))
        };
        before(from)..before(to).max(before(from))
    }

    /// `proven` is a step past the last report that a later restore shows was done, and by when.
    pub fn lay_out(&self, proven: Option<Point>) -> AttemptTimeline {
        let (costs, pause_ends) =
            (vec![0.0; self.pauses.len()], self.pauses.iter().map(|pause| pause.seen).collect());
        let mut layout = AttemptTimeline {
            costs,
            pause_ends,
            attempt: self.index,
            cursor: self.start,
            step: self.base,
            ..AttemptTimeline::default()
        };
        let mut stretches = self.track.map_or_else(Vec::new, |track| track.stretches.clone());
        let reported = self.pace(&stretches);
        let known = reported.at_end();

        let mut first = self.track.map(|track| track.first);
        for point in self.proofs(known, proven) {
            match stretches.last().map(|last| last.to).or(first) {
                Some(last) => stretches.push(Stretch::single(last, point)),
                None => first = Some(point),
            }
        }
        let pace = self.pace(&stretches);
        layout.usual = known.or_else(|| pace.at_end());
        let Some(first) = first else { return layout };

        let head_usual = reported.at_start().or(layout.usual);
        self.lay_out_head(&mut layout, first, head_usual);
        for (index, timing) in pace.timings.iter().enumerate() {
            if timing.stretch.is_regular() && !timing.disturbed {
                self.lay_out_steady(&mut layout, &timing.stretch);
                continue;
            }
            self.lay_out_odd(&mut layout, timing, pace.around(index));
        }
        layout
    }

    /// Steps that no line reported, but that a save, an evaluation or a restore proves done.
    fn proofs(&self, usual: Option<StepBaseline>, proven: Option<Point>) -> Vec<Point> {
        let mut last = self.track.map_or(Point { step: self.base, at: f64::MIN }, Track::last);
        let (mut points, mut paused) = (Vec::new(), 0.0);
        let due = |last: Point, step: f64, paused: f64| {
            usual
                .filter(|_| last.at > f64::MIN)
                .map_or(f64::MAX, |usual| last.at + paused + (step - last.step) * usual.step_time)
        };
        for pause in &self.pauses[self.pauses_in(last.step, f64::MAX)] {
            if let Some(step) = pause.step.filter(|step| *step > last.step) {
                let at = pause.began().unwrap_or_else(|| pause.seen.min(due(last, step, paused)));
                (last, paused) = (Point { step, at: at.max(last.at) }, 0.0);
                points.push(last);
            }
            paused += pause.known_cost(last.at.max(self.start) + paused);
        }
        let proven = proven
            .filter(|proven| proven.step > last.step && last.at > f64::MIN && usual.is_some());
        points.extend(
            proven.map(|proven| Point {
                at: proven.at.min(due(last, proven.step, paused)),
                ..proven
            }),
        );
        points
    }

    fn pace(&self, stretches: &[Stretch]) -> Pace {
        let timing = |stretch: &Stretch| {
            let pauses = self.pauses_in(stretch.from.step, stretch.to.step);
            let is_crowded = !pauses.is_empty()
                && (!stretch.is_regular() || 2.0 * pauses.len() as f64 >= stretch.intervals);
            let paused = self
                .known_costs(stretch, pauses, stretch.length() / stretch.steps())
                .iter()
                .sum::<f64>();
            let disturbed =
                is_crowded || self.is_warmup(stretch) || self.background_save(stretch).is_some();
            Timing {
                stretch: *stretch,
                paused: if is_crowded { paused.min(stretch.length()) } else { 0.0 },
                disturbed,
            }
        };
        Pace {
            timings: stretches.iter().map(timing).collect(),
            resolution: self.resolution(),
            at_most: self.track.and_then(|track| self.slowest_pace(track)),
            fallback: self.fallback,
        }
    }

    /// Printed step times leave pauses out, and the first report's steps fit in the loop's time.
    fn slowest_pace(&self, track: &Track) -> Option<f64> {
        let looped = self
            .loop_began
            .map(|at| (track.first.at - at + track.resolution) / (track.first.step - self.base));
        track
            .step_time
            .into_iter()
            .chain(looped.filter(|pace| *pace > 0.0 && track.numbered))
            .reduce(f64::min)
    }

    pub fn is_warmup(&self, stretch: &Stretch) -> bool {
        stretch.to.step <= self.base + self.warmup_steps
    }

    /// The save that was being written during most of the stretch, or at all during an odd one.
    pub fn background_save(&self, stretch: &Stretch) -> Option<usize> {
        let index =
            self.save_positions.last_before(self.pauses_in(f64::MIN, stretch.to.step).end)?;
        let save = &self.pauses[index];
        let done = save.done.filter(|_| save.background)?;
        let overlap = done.min(stretch.to.at) - save.seen.max(stretch.from.at);
        (overlap > if stretch.is_regular() { stretch.length() / 2.0 } else { 0.0 }).then_some(index)
    }

    pub fn known_costs(&self, stretch: &Stretch, pauses: Range<usize>, step_time: f64) -> Vec<f64> {
        let mut free_from = stretch.from.at;
        let cost = |pause: &Pause| {
            let steps_done =
                stretch.from.at + (pause.step.unwrap_or(0.0) - stretch.from.step) * step_time;
            let cost = pause.known_cost(free_from.max(steps_done));
            free_from = free_from.max(pause.began().unwrap_or(free_from.max(steps_done)) + cost);
            cost
        };
        self.pauses[pauses].iter().map(cost).collect()
    }

    /// Start-up, and the steps of the first report at their usual time (rule 3).
    fn lay_out_head(
        &self,
        layout: &mut AttemptTimeline,
        first: Point,
        usual: Option<StepBaseline>,
    ) {
        let base = self.base.min(first.step - 1.0);
        let pauses = self.pauses_in(base + 0.5, first.step);
        let paused: f64 =
            self.pauses[pauses.clone()].iter().map(|pause| pause.known_cost(pause.seen)).sum();
        let credited = usual
            .filter(|_| !self.uneven || self.loop_began.is_none())
            .map(|usual| first.at - paused - (first.step - base) * usual.step_time);
        let floor = self.loop_began.filter(|at| *at <= first.at).map(|at| at - self.resolution());
        let earliest = if first.at - self.start < 1.0 { self.earliest } else { self.start };
        let began = credited
            .or(floor)
            .unwrap_or(first.at)
            .max(floor.unwrap_or(f64::MIN))
            .max(earliest)
            .min(first.at);

        (layout.cursor, layout.step) = (self.start.min(began).max(earliest), base);
        for (index, pause) in self.pauses[..pauses.start].iter().enumerate() {
            self.lay_out_opening_pause(layout, index, pause, began);
        }
        layout.idle(self.opening(), began);
        let head = Stretch::single(Point { step: base, at: began }, first);
        let costs =
            self.known_costs(&head, pauses.clone(), usual.map_or(0.0, |usual| usual.step_time));
        self.place(layout, &head, pauses, &costs, (Category::Stall, 0.0));
    }

    /// A pause before any step is told from start-up only by its own lines.
    pub fn lay_out_opening_pause(
        &self,
        layout: &mut AttemptTimeline,
        index: usize,
        pause: &Pause,
        limit: Time,
    ) {
        if let Some(began) = pause.began() {
            layout.idle(self.opening(), began.min(limit));
            layout.pause(index, pause, pause.known_cost(began), limit);
        }
    }

    /// Lays a stretch's steps, its pauses and the `rest` of its time end to end.
    pub fn place(
        &self,
        layout: &mut AttemptTimeline,
        stretch: &Stretch,
        pauses: Range<usize>,
        costs: &[f64],
        rest: (Category, f64),
    ) {
        let fit = (stretch.length() / costs.iter().sum::<f64>()).min(1.0);
        let mut reserved = (costs.iter().sum::<f64>() * fit + rest.1).min(stretch.length());
        let step_time = (stretch.length() - reserved) / stretch.steps();
        for (index, cost) in pauses.clone().zip(costs) {
            let (pause, cost) = (&self.pauses[index], cost * fit);
            let step = pause.step.unwrap_or(layout.step);
            // Its own start is the better witness, unless that is another node's clock.
            let due = layout.cursor + (step - layout.step) * step_time;
            let began =
                pause.began().filter(|began| (began - due).abs() < 0.5 * step_time).unwrap_or(due);
            layout.charge(Category::Productive, began.min(stretch.to.at - reserved), step);
            layout.pause(index, pause, cost, stretch.to.at);
            reserved -= cost;
        }
        layout.idle(rest.0, (layout.cursor + rest.1).min(stretch.to.at));
        layout.charge(Category::Productive, stretch.to.at, stretch.to.step);
        (layout.next_pause, layout.last_step_at) = (pauses.end, Some(layout.cursor));
    }
}
