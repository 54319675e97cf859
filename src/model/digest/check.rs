//! What the ledger takes for granted of a digest, checked for one that no reader here has built.

use super::Digest;
use super::steps::StepSeries;

/// Beyond any step, count or time that a reader takes, and far from overflow.
const LARGEST: f64 = 1e17;

impl Digest {
    fn points_within_itself(&self) -> bool {
        let lanes = self.marks.iter().flat_map(|mark| {
            mark.after.iter().map(|(lane, _)| lane).chain(&mark.just_before).map(|lane| lane.voice)
        });
        let marks = self.marks.iter().map(|mark| mark.voice);
        let runs = self.runs.iter().map(|run| run.voice);
        lanes.chain(marks).chain(runs).all(|voice| voice < self.voices.len())
    }

    pub fn is_sound(&self) -> bool {
        let pairs = self.span.iter().chain(&self.silences).flat_map(|&(from, to)| [from, to]);
        let gaps = self.gaps.iter().flat_map(|gap| [gap.from, gap.to]);
        let marks = self.marks.iter().flat_map(|mark| {
            let steps = mark.after.iter().map(|(_, step)| step);
            let steps = steps.chain(&mark.step).chain(&mark.step_hint).map(|step| *step as f64);
            steps.chain([mark.at, mark.until]).chain(mark.duration)
        });
        let phases = self.voices.iter().map(|voice| &voice.phases).flat_map(|phases| {
            let spans = phases.ended.iter().chain(phases.open());
            let counts =
                phases.totals.iter().flat_map(|all| all.outcomes.values().chain([&all.count]));
            spans.flat_map(|span| [span.start, span.end]).chain(counts.map(|count| *count as f64))
        });
        self.points_within_itself()
            && pairs.chain(gaps).chain(marks).chain(phases).all(is_modest)
            && self.runs.iter().all(StepSeries::is_sound)
    }
}

impl StepSeries {
    fn is_sound(&self) -> bool {
        let steps = self.knots.iter().map(|knot| knot.step);
        let cycle = self.cycle.unwrap_or_default();
        let counts = [self.first_step, self.stride, self.tflops.1]
            .into_iter()
            .chain(
                [self.last_step(), self.diverged, self.total_steps, cycle.length]
                    .into_iter()
                    .flatten(),
            )
            .map(|count| count as f64)
            .chain(cycle.base_epoch.map(|epoch| epoch as f64));
        let knots = self.knots.iter().flat_map(|knot| [knot.at, knot.spread]);
        let reports = self.knots.iter().map(|knot| knot.reports as f64 + knot.intervals as f64);
        let times =
            [self.resolution, self.lag].into_iter().chain(self.step_time).chain(self.start());
        self.stride > 0
            && counts.chain(knots).chain(times).chain([reports.sum()]).all(is_modest)
            && steps.clone().is_sorted_by(|a, b| a < b)
            && steps.clone().all(|step| self.first_step <= step && Some(step) <= self.last_step())
            && self.knots.iter().is_sorted_by_key(|knot| knot.at)
    }
}

fn is_modest(number: f64) -> bool {
    number.abs() < LARGEST
}
