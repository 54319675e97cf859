//! Judges the time by which a stretch exceeds its steps: a pause, a stall, or chance (rules 5 and 6).

use super::attempt_timeline::{AttemptTimeline, TimelineInputs};
use super::step_baseline::{StepBaseline, Timing};
use crate::ledger::attempts::track::Stretch;
use crate::ledger::checkpoints::pause::Pause;
use crate::model::snapshot::Category;

impl TimelineInputs<'_> {
    /// None of its intervals stood out, so none can hide a long pause.
    pub fn lay_out_steady(&self, layout: &mut AttemptTimeline, stretch: &Stretch) {
        let pauses = self.pauses_in(stretch.from.step, stretch.to.step);
        let (step_time, interval) =
            (stretch.length() / stretch.steps(), stretch.length() / stretch.intervals);
        let hidden = 6.0 * stretch.spread
            + 2.0 * self.resolution()
            + (0.05 * step_time).max(0.002 * interval);
        let mut costs = self.known_costs(stretch, pauses.clone(), step_time);
        for (cost, pause) in costs.iter_mut().zip(&self.pauses[pauses.clone()]) {
            *cost = cost
                .max(self.typical_cost(pause).filter(|_| !pause.closed).unwrap_or(0.0))
                .min(hidden);
        }
        layout.undisturbed.seconds += stretch.length() - costs.iter().sum::<f64>();
        layout.undisturbed.steps += stretch.steps();
        self.place(layout, stretch, pauses, &costs, (Category::Stall, 0.0));
    }

    /// Shares a stretch's excess among its pauses, and judges what is left (rules 5 and 6).
    pub fn lay_out_odd(
        &self,
        layout: &mut AttemptTimeline,
        timing: &Timing,
        usual: Option<StepBaseline>,
    ) {
        let stretch = &timing.stretch;
        let pauses = self.pauses_in(stretch.from.step, stretch.to.step);
        let own_pace = stretch.length() / stretch.steps();
        let usual =
            usual.unwrap_or(StepBaseline { step_time: own_pace, deviation: 0.0, intervals: 0.0 });
        let (stride, resolution) = (stretch.steps() / stretch.intervals, self.resolution());
        let noise = usual.noise(stride, resolution) * stretch.intervals.sqrt();
        let threshold = usual.stall_threshold(stride, resolution) * stretch.intervals.sqrt();
        let mut costs = self.known_costs(
            stretch,
            pauses.clone(),
            if stretch.is_regular() { own_pace } else { usual.step_time },
        );

        let excess = stretch.length() - stretch.steps() * usual.step_time;
        let claimed: f64 = costs.iter().sum();
        // A pause that delayed the steps by less than it took ran beside them. A deficit, though,
        // shows only that the usual time is not this stretch's.
        if claimed > excess.max(0.0) + noise + 0.05 * usual.step_time
            && excess > -noise - 0.1 * stretch.length()
        {
            take_back(claimed - excess.max(0.0), &self.pauses[pauses.clone()], &mut costs);
        }
        let unclaimed = (excess - costs.iter().sum::<f64>()).max(0.0);
        let unexplained =
            self.share(unclaimed, &self.pauses[pauses.clone()], &mut costs, threshold);
        let vouched = if self.uneven {
            unexplained
        } else {
            self.vouched_for(stretch.from.at, stretch.to.at)
        };
        let unexplained = (unexplained - vouched).max(0.0);

        let background = self.background_save(stretch).filter(|&index| {
            let allowance =
                self.typical_cost(&self.pauses[index]).map_or(0.0, |typical| 0.5 * typical);
            stretch.is_regular() || unexplained <= threshold + allowance
        });
        let rest = match background {
            _ if self.is_warmup(stretch) => (self.opening(), unexplained),
            Some(index) if unexplained > usual.deviation * stretch.intervals.sqrt() => {
                layout.costs[index] += unexplained;
                (Category::Checkpoint, unexplained)
            }
            None if unexplained > threshold && !stretch.is_regular() => {
                (Category::Stall, unexplained)
            }
            _ => (Category::Stall, 0.0),
        };
        if !stretch.is_regular() && unexplained > noise.max(0.5).max(0.2 * usual.step_time) {
            layout.oddities.push((*stretch, unexplained));
        } else if !timing.disturbed {
            layout.undisturbed.seconds += stretch.length();
            layout.undisturbed.steps += stretch.steps();
        }
        self.place(layout, stretch, pauses, &costs, rest);
    }

    /// Gives the excess to the pauses that printed no end, each up to about what its like cost.
    /// Returns what is left.
    fn share(&self, mut excess: f64, pauses: &[Pause], costs: &mut [f64], threshold: f64) -> f64 {
        let mut open = pauses.iter().filter(|pause| !pause.closed).count();
        for (pause, cost) in pauses.iter().zip(costs).filter(|(pause, _)| !pause.closed) {
            let share = excess / open as f64;
            let extra = match self.typical_cost(pause) {
                Some(typical) if *cost + share > 1.5 * typical + threshold => {
                    (typical - *cost).max(0.0)
                }
                _ => share,
            };
            (*cost, excess, open) = (*cost + extra, excess - extra, open - 1);
        }
        excess
    }
}

/// Takes `surplus` off the costs, from saves first, since only they can run beside steps.
fn take_back(mut surplus: f64, pauses: &[Pause], costs: &mut [f64]) {
    for saves in [true, false] {
        for (cost, _) in costs.iter_mut().zip(pauses).filter(|(_, pause)| pause.is_save == saves) {
            (*cost, surplus) = ((*cost - surplus).max(0.0), (surplus - *cost).max(0.0));
        }
    }
}
