//! Joins two partial digests of one source.
//!
//! An agent that has lost its state may find only the end of a log, while the exchange still has
//! the digest that the agent published earlier.

use super::steps::{SAME_LINE_SECS, StepLane, StepSeries};
use super::{Digest, EventKind, Gap, Missing, ProfileMatch};
use crate::util::time::Time;

/// The joined samples are thinned to as many as a reader keeps.
const MAX_SAMPLES: usize = 256;

impl Digest {
    /// Whether this digest has everything that an `earlier` digest of the same source has.
    pub fn contains(&self, earlier: &Self) -> bool {
        let first_lines = self.first_line_at().zip(earlier.first_line_at());
        let starts_alike = first_lines.is_some_and(|(a, b)| (a - b).abs() < SAME_LINE_SECS);
        starts_alike && self.position >= earlier.position
    }

    /// Returns this digest, extended by what `later` has after this one's last line. If the two do
    /// not overlap, the time between them becomes a gap.
    pub fn followed_by(&self, mut later: Self) -> Self {
        let position = self.position.saturating_add(later.position);
        let Some((_, end)) = self.span else { return Self { position, ..later } };
        let mut joined = Self { position, abandoned: later.abandoned, ..self.clone() };
        joined.add_writers(&later.writers);
        let Some((first, last)) = later.span.filter(|(_, last)| *last > end && later.is_dated())
        else {
            return joined;
        };
        joined.extend_span(last);
        if let Some((file, later_file)) = joined.event_file.as_mut().zip(later.event_file.as_ref())
        {
            file.extend_from(later_file);
        }
        if first > end {
            joined.gaps.push(Gap { from: end, to: first, missing: Missing::Bytes(0) });
        }
        joined.gaps.extend(later.gaps.iter().filter(|gap| gap.from >= end));
        let last_silence = self.silences.last();
        joined
            .silences
            .extend(later.silences.iter().filter(|silence| last_silence < Some(silence)));
        joined.gpu_counts.extend(later.gpu_counts.iter().filter(|(at, _)| *at > end));
        joined.ranks.extend_from(std::mem::take(&mut later.ranks), end);
        // The later digest may have merged further ranks' lines into a failure that this one has.
        let repeated = later.events.iter().any(|event| event.at <= end && event.until > end);
        for event in joined.events.iter_mut().rev().take_while(|_| repeated) {
            let EventKind::Failure(failure) = &mut event.kind else { break };
            failure.waits.iter_mut().for_each(|waits| waits.is_incomplete = true);
        }

        // For each profile of `later`, its index in `joined`.
        let new_indexes: Vec<usize> =
            later.profiles.drain(..).map(|profile| joined.merge_profile(profile, end)).collect();
        let restarted_at = later
            .events
            .iter()
            .find(|event| event.is_startup() && event.at > end)
            .map(|event| event.at);
        let has_new_steps =
            |series: &StepSeries| series.points.last().is_some_and(|last| last.at > end);
        let mut lanes_seen: Vec<StepLane> = Vec::new();
        for mut series in later.series.into_iter().filter(has_new_steps) {
            series.profile = new_indexes[series.profile];
            let is_first_of_lane = !lanes_seen.contains(&series.lane());
            lanes_seen.push(series.lane());
            let earlier = joined.series.iter_mut().rfind(|earlier| earlier.lane() == series.lane());
            let may_continue =
                is_first_of_lane && restarted_at.is_none_or(|at| series.start() < Some(at));
            match earlier.filter(|earlier| may_continue && is_same_series(earlier, &series, end)) {
                Some(earlier) => earlier.extend_from(&series),
                None => joined.series.extend(series.drop_before(end).then_some(series)),
            }
        }
        for mut event in later.events.into_iter().filter(|event| event.at > end) {
            let lanes = event
                .previous_steps
                .iter_mut()
                .map(|(lane, _)| lane)
                .chain(&mut event.lanes_right_after);
            lanes
                .map(|lane| &mut lane.profile)
                .chain([&mut event.profile])
                .for_each(|profile| *profile = new_indexes[*profile]);
            joined.events.push(event);
        }
        joined
    }

    /// Adds what a profile read after `end` in a later digest, and returns the profile's index
    /// here.
    fn merge_profile(&mut self, later: ProfileMatch, end: Time) -> usize {
        let known =
            self.profiles.iter().position(|profile| profile.traits.name == later.traits.name);
        let index = known.unwrap_or_else(|| {
            self.profiles
                .push(ProfileMatch { traits: later.traits.clone(), ..ProfileMatch::default() });
            self.profiles.len() - 1
        });
        let profile = &mut self.profiles[index];
        profile.identified |= later.identified;
        profile.has_rollouts |= later.has_rollouts;
        profile.has_growing_steps |= later.has_growing_steps;
        let mut declared_at = end;
        for (replaced_at, total) in later.earlier_totals.into_iter().filter(|(at, _)| *at > end) {
            profile.declare_total(total, std::mem::replace(&mut declared_at, replaced_at));
        }
        if let Some(total) = later.total_steps {
            profile.declare_total(total, declared_at);
        }
        for printed in later.output_dirs.into_iter().filter(|printed| printed.at > end) {
            profile.add_output_dir(printed);
        }
        let later_sizes = later.declared_sizes.into_iter().filter(|size| size.at > end);
        later_sizes.for_each(|size| size.push_to(&mut profile.declared_sizes));
        for printed in later.gpu_models.into_iter().filter(|printed| printed.to > end) {
            profile.add_gpu_model(printed);
        }
        profile.model = later.model.or(profile.model.take());
        for (name, mut reading) in later.values {
            // Both digests may have counted the same lines, so a counter takes the larger value.
            let before = profile.values.get(&name).filter(|before| before.is_counter);
            reading.value = before.map_or(reading.value, |before| before.value.max(reading.value));
            profile.values.insert(name, reading);
        }
        profile.samples.extend(later.samples.into_iter().filter(|sample| sample.at > end));
        let stride = profile.samples.len().div_ceil(MAX_SAMPLES).max(1);
        profile.samples = profile.samples.drain(..).step_by(stride).collect();
        profile.phases.extend_from(later.phases, end);
        index
    }
}

/// Whether `later` can be the continuation of `earlier`, whose digest ends at `end`.
fn is_same_series(earlier: &StepSeries, later: &StepSeries, end: Time) -> bool {
    let numbering = |series: &StepSeries| {
        (series.numbered, series.epoch_numbering.map(|epochs| epochs.base_epoch))
    };
    let overlaps = later.points.first().is_some_and(|point| point.at <= end);
    numbering(earlier) == numbering(later)
        && (overlaps || !later.numbered || Some(later.first_step) > earlier.last_step())
}

#[cfg(test)]
mod tests {
    use crate::ledger::tests::script::{BUILT_IN, OOM, Rank, Script, only_job, parse_source};
    use crate::ledger::{self, Source, View};
    use crate::model::digest::{Digest, ProfileMatch, TimeBasis};
    use crate::model::job_key::JobKey;
    use crate::model::snapshot::Category;

    #[test]
    fn each_job_of_a_log_keeps_its_total_steps() {
        let digest = |span, totals: &[(u64, f64)]| {
            let mut profile = ProfileMatch::default();
            totals.iter().for_each(|&(total, at)| profile.declare_total(total, at));
            let (span, profiles) = (Some(span), vec![profile]);
            Digest { basis: TimeBasis::Runtime, span, profiles, ..Digest::default() }
        };
        let earlier = digest((0.0, 20.0), &[(100, 0.0), (200, 10.0)]);
        let joined = earlier.followed_by(digest((30.0, 50.0), &[(300, 30.0), (400, 40.0)]));
        let totals = [5.0, 15.0, 35.0, 45.0].map(|at| joined.profiles[0].total_at(at));
        assert_eq!(totals, [100, 200, 300, 400].map(Some));
    }

    #[test]
    fn two_digests_that_overlap_anywhere_give_the_ledger_of_one() {
        let mut script = Script::new();
        script.start(60.0, 0).train_to(40).save(20.0).train_to(60).wait(3.0).print(Rank::Last, OOM);
        script.wait(90.0).start(50.0, 40).train_to(80).save(20.0).train_to(99).finish_training();
        let (whole, (path, log)) = (script.job(), script.logs.first_key_value().unwrap());
        let lines: Vec<&str> = log.split_inclusive('\n').collect();
        let read = |lines: &[&str]| {
            parse_source(&BUILT_IN, path, lines.iter().map(|line| line.as_bytes()))
        };
        let mut rng = fastrand::Rng::with_seed(6);
        for _ in 0..200 {
            let lost_at = rng.usize(5..lines.len() - 5);
            let kept_from = rng.usize(1..lost_at);
            let (earlier, later) = (read(&lines[..lost_at]), read(&lines[kept_from..]));
            assert!(
                !later.digest.contains(&earlier.digest)
                    && read(&lines).digest.contains(&earlier.digest)
            );
            let digest = earlier.digest.followed_by((*later.digest).clone());
            assert!(digest.is_valid());
            let workload = crate::ledger::LedgerInput::new(
                &JobKey::new("gpt"),
                vec![Source { digest: digest.into(), ..earlier }],
            );
            let job = only_job(ledger::jobs(&workload, View::AsOfLastLine));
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
