//! Where a framework saves without a word, pauses that recur at a fixed step period are saves (rule 5).

use super::pause::Pause;
use crate::ledger::attempts::track::{Stretch, Track};
use crate::util::statistics::median;
use crate::util::time::Time;

#[derive(Clone, Copy)]
pub struct UnloggedCheckpoints {
    period: f64,
    /// What one usually costs.
    cost: f64,
}

/// An attempt's track, and its odd intervals with their excess.
type Oddities<'a> = (&'a Track, &'a [(Stretch, f64)]);

impl UnloggedCheckpoints {
    /// The period that explains most of the odd intervals, if one fits nearly everywhere that it should.
    pub fn find(attempts: &[Oddities<'_>]) -> Option<Self> {
        let odd_steps: Vec<f64> = attempts
            .iter()
            .flat_map(|(_, odd)| odd.iter().map(|(stretch, _)| stretch.from.step))
            .collect();
        let gaps = odd_steps.array_windows().map(|[a, b]| b - a);
        let least_stride = attempts.iter().map(|(track, _)| track.stride).reduce(f64::min)?;
        let candidates = odd_steps
            .iter()
            .copied()
            .take(16)
            .chain(gaps.take(64))
            .filter(|period| *period >= 2.0 * least_stride);
        let scored = candidates
            .filter_map(|period| Some((explained(attempts, period, odd_steps.len())?, period)));
        let (excesses, period) =
            scored.max_by(|a, b| a.0.len().cmp(&b.0.len()).then(a.1.total_cmp(&b.1)))?;
        Some(Self { period, cost: median(excesses.into_iter().map(|excess| (excess, 1.0)))? })
    }

    /// What the pause costs that is due within `stride` steps from `step` on, if one is.
    pub fn due(self, step: f64, stride: f64) -> Option<f64> {
        ((-step).rem_euclid(self.period) <= stride).then_some(self.cost)
    }

    /// An attempt's saves. There is one after its last step too, if there was time for one between
    /// its other `pauses` and its end marker.
    pub fn of(self, track: &Track, pauses: &[Pause], ended_at: Option<Time>) -> Vec<Pause> {
        let last = track.last();
        let busy: f64 = pauses
            .iter()
            .filter(|pause| pause.step >= Some(last.step))
            .map(|pause| pause.known_cost(last.at))
            .sum();
        let at_end = ended_at
            .filter(|end| end - last.at - busy >= self.cost / 2.0)
            .map(|end| (last.step, end));
        // A step number that leaps is no sign of a million saves.
        let steps = multiples(track, self.period)
            .take(track.reports.min(1 << 20) as usize)
            .map(|step| (step, f64::MAX))
            .chain(at_end);
        steps.map(|(step, seen)| Pause::inferred_save(step, track.numbered, seen)).collect()
    }
}

/// The steps of the track at which a save with this period would have been followed by a report.
fn multiples(track: &Track, period: f64) -> impl Iterator<Item = f64> {
    let (first, last) = ((track.first.step / period).ceil().max(1.0) as u64, track.last().step);
    (first..).map(move |count| count as f64 * period).take_while(move |step| *step < last)
}

/// The excess of each odd interval that saves with this period would explain, if that is convincing.
fn explained(attempts: &[Oddities<'_>], period: f64, oddities: usize) -> Option<Vec<f64>> {
    let (mut due, mut excesses) = (0, Vec::new());
    for (track, odd) in attempts {
        let mut previous = None;
        for step in multiples(track, period).take(2 * oddities + 1) {
            let index = odd.partition_point(|(stretch, _)| stretch.to.step <= step);
            let hit = odd.get(index).filter(|(stretch, _)| {
                stretch.from.step <= step && previous.replace(index) != Some(index)
            });
            excesses.extend(hit.map(|(_, excess)| *excess));
            due += 1;
        }
    }
    // Two pauses may line up by chance, so they must also be alike.
    let is_pattern = match excesses[..] {
        [] | [_] => false,
        [a, b] => a.max(b) < 2.0 * a.min(b),
        _ => true,
    };
    (is_pattern && 4 * excesses.len() >= 3 * due).then_some(excesses)
}
