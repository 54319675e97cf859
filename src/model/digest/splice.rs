//! Joins two readings of one source, as when an agent that has lost its state finds only the end
//! of a log, and its own earlier digest in the exchange.

use super::steps::{Lane, StepSeries};
use super::{Digest, Gap, Loss, ProfileMatch};
use crate::util::time::Time;

const MAX_SAMPLES: usize = 256;

impl Digest {
    /// Whether it has all that an earlier reading of its source had.
    pub fn holds(&self, earlier: &Self) -> bool {
        let first_lines = self.first_line().zip(earlier.first_line());
        let has_head = first_lines.is_some_and(|(a, b)| (a - b).abs() < 1e-3);
        has_head && self.position >= earlier.position
    }

    /// Itself, and then what a later reading has beyond its last line.
    pub fn followed_by(&self, mut later: Self) -> Self {
        let position = self.position.saturating_add(later.position);
        let Some((_, end)) = self.span else { return Self { position, ..later } };
        let mut whole = Self { position, abandoned: later.abandoned, ..self.clone() };
        let Some((first, last)) = later.span.filter(|(_, last)| *last > end && later.is_dated())
        else {
            return whole;
        };
        whole.cover(last);
        whole.gaps.extend((first > end).then_some(Gap {
            from: end,
            to: first,
            loss: Loss::Bytes(0),
        }));
        whole.gaps.extend(later.gaps.iter().filter(|gap| gap.from >= end));
        whole.silences.extend(later.silences.iter().filter(|own| self.silences.last() < Some(own)));
        whole.sizes.extend(later.sizes.iter().filter(|(at, _)| *at > end));

        let voices: Vec<usize> =
            later.voices.drain(..).map(|own| whole.absorb_voice(own, end)).collect();
        let began_anew =
            later.marks.iter().find(|mark| mark.begins() && mark.at > end).map(|mark| mark.at);
        let mut lanes: Vec<Lane> = Vec::new();
        for mut run in
            later.runs.into_iter().filter(|run| run.knots.last().is_some_and(|it| it.at > end))
        {
            run.voice = voices[run.voice];
            let is_first = !lanes.contains(&run.lane());
            lanes.push(run.lane());
            let earlier = whole.runs.iter_mut().rfind(|own| own.lane() == run.lane());
            let may_go_on = is_first && began_anew.is_none_or(|at| run.start() < Some(at));
            match earlier.filter(|own| may_go_on && goes_on(own, &run, end)) {
                Some(earlier) => earlier.absorb(&run),
                None => whole.runs.extend(run.drop_before(end).then_some(run)),
            }
        }
        for mut mark in later.marks.into_iter().filter(|mark| mark.at > end) {
            let lanes = mark.after.iter_mut().map(|(lane, _)| lane).chain(&mut mark.just_before);
            lanes
                .map(|lane| &mut lane.voice)
                .chain([&mut mark.voice])
                .for_each(|own| *own = voices[*own]);
            whole.marks.push(mark);
        }
        whole
    }

    /// Returns its index here.
    fn absorb_voice(&mut self, later: ProfileMatch, end: Time) -> usize {
        let known = self.voices.iter().position(|own| own.traits.name == later.traits.name);
        let index = known.unwrap_or_else(|| {
            self.voices
                .push(ProfileMatch { traits: later.traits.clone(), ..ProfileMatch::default() });
            self.voices.len() - 1
        });
        let own = &mut self.voices[index];
        own.identified |= later.identified;
        (own.total_steps, own.model) =
            (later.total_steps.or(own.total_steps), later.model.or(own.model.take()));
        for (name, mut reading) in later.values {
            // Nothing says how many of the lines were counted twice.
            let before = own.values.get(&name).filter(|before| before.counted);
            reading.value = before.map_or(reading.value, |before| before.value.max(reading.value));
            own.values.insert(name, reading);
        }
        own.samples.extend(later.samples.into_iter().filter(|sample| sample.at > end));
        let stride = own.samples.len().div_ceil(MAX_SAMPLES).max(1);
        own.samples = own.samples.drain(..).step_by(stride).collect();
        own.phases.absorb(later.phases, end);
        index
    }
}

fn goes_on(earlier: &StepSeries, later: &StepSeries, end: Time) -> bool {
    let base = |run: &StepSeries| (run.numbered, run.cycle.map(|cycle| cycle.base_epoch));
    let overlaps = later.knots.first().is_some_and(|knot| knot.at <= end);
    base(earlier) == base(later)
        && (overlaps || !later.numbered || Some(later.first_step) > earlier.last_step())
}

#[cfg(test)]
mod tests {
    use crate::ledger::tests::script::{BUILT_IN, OOM, Rank, Script, only, source};
    use crate::ledger::{self, Source, View};
    use crate::model::job_key::JobKey;
    use crate::model::snapshot::Category;

    #[test]
    fn two_readings_that_overlap_anywhere_give_the_ledger_of_one() {
        let mut script = Script::new();
        script.start(60.0, 0).train_to(40).save(20.0).train_to(60).wait(3.0).say(Rank::Last, OOM);
        script.wait(90.0).start(50.0, 40).train_to(80).save(20.0).train_to(99).done();
        let (whole, (path, log)) = (script.job(), script.logs.first_key_value().unwrap());
        let lines: Vec<&str> = log.split_inclusive('\n').collect();
        let read =
            |lines: &[&str]| source(&BUILT_IN, path, lines.iter().map(|line| line.as_bytes()));
        let mut rng = fastrand::Rng::with_seed(6);
        for _ in 0..200 {
            let lost_at = rng.usize(5..lines.len() - 5);
            let kept_from = rng.usize(1..lost_at);
            let (earlier, later) = (read(&lines[..lost_at]), read(&lines[kept_from..]));
            assert!(
                !later.digest.holds(&earlier.digest) && read(&lines).digest.holds(&earlier.digest)
            );
            let digest = earlier.digest.followed_by((*later.digest).clone());
            assert!(digest.is_sound());
            let workload = crate::ledger::LedgerInput::new(
                &JobKey::new("gpt"),
                vec![Source { digest: digest.into(), ..earlier }],
            );
            let job = only(ledger::jobs(&workload, View::AsOfLastLine));
            let counts = |job: &crate::model::snapshot::Job| {
                (job.step_reports, job.checkpoint_count, job.interruption_count, job.status)
            };
            assert_eq!(counts(&job), counts(&whole), "{kept_from}..{lost_at}");
            for category in Category::ALL {
                let error = job.times.get(category).unwrap() - whole.times.get(category).unwrap();
                assert!(
                    error.abs() < 0.01,
                    "{kept_from}..{lost_at}: {category:?} is off by {error}"
                );
            }
        }
    }
}
