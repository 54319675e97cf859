//! The parsing state of each profile that has matched in a source: what it has read so far that
//! later lines build on.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::epochs::{EpochCounter, EpochPosition};
use super::pending_event::StepEvent;
use super::step_times::StepTimes;
use super::trial::InnerSteps;
use super::values::ValueHistory;
use crate::model::digest::{Digest, ProfileMatch};
use crate::parse::profile::{Event, Library, Rule, Slot, TOTAL_EPOCHS, is_hidden};
use crate::util::time::Time;

/// A higher epoch number was misread. The limit also keeps the arithmetic on epochs from
/// overflowing.
const MAX_EPOCH: f64 = 1e9;

/// Indexes into `ProfileState::epochs`.
const TEXT_LANE: usize = 0;
const BAR_LANE: usize = 1;

/// The states of all the profiles that have matched in one source.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProfileStates {
    /// In the same order as `Digest::profiles`.
    pub all: Vec<ProfileState>,
    /// The index of the first identified profile that `wraps`: one that runs whole trainings inside
    /// its steps or trials.
    wrapper: Option<usize>,
    /// The steps of those wrapped trainings since the last trial ended.
    pub inner_steps: InnerSteps,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProfileState {
    /// The profile's index in the library. `None` if a reload has removed the profile.
    #[serde(rename = "profile")]
    library_index: Option<usize>,
    /// How many lines were matched by rules that are not weak.
    #[serde(rename = "telling_lines")]
    identifying_lines: u32,
    pub values: ValueHistory,
    /// The site that a line last named, which is the default for later phases.
    pub site: Option<String>,
    /// One counter for each lane.
    epochs: [EpochCounter; 2],
    /// The last step whose line printed an elapsed time, the steps before its epoch, and that time.
    elapsed: Option<(u64, u64, f64)>,
    /// False while all printed elapsed times have been whole seconds.
    pub prints_fractions: bool,
    pub step_times: StepTimes,
}

impl ProfileStates {
    /// The index of the rule's profile, here and in the digest, if that profile has matched before.
    pub fn find(&self, rule: &Rule) -> Option<usize> {
        self.all.iter().position(|state| state.library_index == Some(rule.profile))
    }

    /// Counts a line that `rule` matched, and returns the index of its profile. This adds the
    /// profile to the digest at its first match, and marks it as identified after enough of them.
    pub fn count_match(&mut self, rule: &Rule, library: &Library, digest: &mut Digest) -> usize {
        let flags = &library.profiles[rule.profile];
        let index = self.find(rule).unwrap_or_else(|| {
            self.all.push(ProfileState {
                library_index: Some(rule.profile),
                ..ProfileState::default()
            });
            digest.profiles.push(ProfileMatch { traits: flags.clone(), ..ProfileMatch::default() });
            self.all.len() - 1
        });
        digest.profiles[index].has_rollouts |= rule.rollouts;
        digest.profiles[index].has_growing_steps |= rule.growing_steps;
        let lines = &mut self.all[index].identifying_lines;
        *lines = lines.saturating_add(u32::from(!rule.weak));
        if !flags.fragment
            && (*lines >= flags.lines_to_identify.max(1) || library.chosen_profile.is_some())
        {
            digest.profiles[index].identified = true;
            self.wrapper = self.wrapper.or(flags.wraps.then_some(index));
        }
        index
    }

    /// Whether a profile's lines come from a training that the wrapper runs. Only their values
    /// count.
    pub fn is_wrapped(&self, profile: usize, digest: &Digest) -> bool {
        let flags = &digest.profiles[profile].traits;
        self.wrapper.is_some_and(|wrapper| {
            !flags.fragment && flags.family != digest.profiles[wrapper].traits.family
        })
    }

    /// The latest reading of a value, for a formula of `profile`. If that profile has none, another
    /// profile's is used, unless the value is hidden.
    pub fn latest(&self, profile: Option<usize>, slot: Slot, names: &[String]) -> Option<f64> {
        let Slot::Value(id) = slot else { return None };
        let shared = || {
            if is_hidden(&names[id]) {
                return None;
            }
            self.all.iter().find_map(|state| state.values.latest(id))
        };
        profile.and_then(|profile| self.all[profile].values.latest(id)).or_else(shared)
    }

    /// The latest values of the identified profiles and the fragments, by rising priority. Of two
    /// entries with one name, the later should be used.
    pub fn all_latest(&self, names: &[String], digest: &Digest) -> Vec<(String, f64)> {
        let mut profiles: Vec<_> = self
            .all
            .iter()
            .zip(&digest.profiles)
            .filter(|(_, profile)| profile.identified || profile.traits.fragment)
            .collect();
        profiles.sort_by_key(|(_, profile)| profile.traits.priority);
        profiles
            .into_iter()
            .flat_map(|(state, _)| state.values.all_latest(names))
            .map(|(name, reading)| (name, reading.value))
            .collect()
    }

    /// Notes a start-up event or a failure, after which a falling count is a restart and not an
    /// epoch.
    pub fn note_possible_restart(&mut self) {
        self.all
            .iter_mut()
            .flat_map(|state| &mut state.epochs)
            .for_each(|counter| counter.may_have_restarted = true);
    }

    /// Notes a checkpoint's or an evaluation's line, which explains the wait for the next step line
    /// up to `until`, or all of it.
    pub fn note_pause(&mut self, until: Option<Time>) {
        let counters = self.all.iter_mut().flat_map(|state| &mut state.epochs);
        counters.for_each(|counter| counter.idle_since = until);
    }

    /// Finds each profile and each value by name in a `new` library.
    pub fn change_library(&mut self, old_names: &[String], new: &Library, digest: &mut Digest) {
        for (state, profile) in self.all.iter_mut().zip(&mut digest.profiles) {
            state.values.reindex(old_names, &new.value_names);
            state.library_index =
                new.profiles.iter().position(|flags| flags.name == profile.traits.name);
            if let Some(index) = state.library_index {
                profile.traits = Arc::clone(&new.profiles[index]);
            }
        }
    }
}

impl ProfileState {
    /// Replaces a line's count within its epoch by a step number that rises through the epochs.
    /// Returns false if the line is not a step of the training loop.
    pub fn number_across_epochs(
        &mut self,
        line: &mut StepEvent,
        event: &Event,
        at: Option<Time>,
    ) -> bool {
        let Some(count) = line.step else { return false };
        let total_epochs =
            event.number(Slot::Value(TOTAL_EPOCHS)).or(self.values.latest(TOTAL_EPOCHS));
        let lane = if line.bar.is_some() { BAR_LANE } else { TEXT_LANE };
        let numbered = self.epochs[lane].number(EpochPosition {
            count,
            length: line.total_steps.take(),
            epoch: line.epoch.map(|epoch| epoch.clamp(0.0, MAX_EPOCH) as i64),
            total_epochs: total_epochs
                .filter(|total| (1.0..MAX_EPOCH).contains(total))
                .map(|total| total as u64),
            rank: line.rank,
            bar_elapsed: event.bar.map(|frame| frame.elapsed),
            at,
        });
        let Some(numbered) = numbered else { return false };
        line.step = Some(numbered.step);
        line.epoch_numbering = Some(numbered.numbering);
        line.is_renumbered = numbered.is_renumbered;
        true
    }

    /// The mean step time since the previous line, from the `elapsed` time that each prints. That
    /// time restarts whenever the printed `count` does. `step` is the count across epochs.
    pub fn step_time_from_elapsed(&mut self, step: u64, count: u64, elapsed: f64) -> Option<f64> {
        self.prints_fractions |= elapsed.fract() != 0.0;
        let offset = step - count;
        let (from_step, from_elapsed) = match self.elapsed.replace((step, offset, elapsed)) {
            Some((last_step, last_offset, last_elapsed))
                if last_offset == offset && last_step < step && last_elapsed <= elapsed =>
            {
                (last_step, last_elapsed)
            }
            // The elapsed time was reset at some point since the previous line.
            Some((last_step, last_offset, _)) if last_offset == offset && last_step < step => {
                (last_step, 0.0)
            }
            Some((last_step, ..)) if last_step == step => return None,
            _ => (offset, 0.0),
        };
        (step > from_step).then(|| (elapsed - from_elapsed) / (step - from_step) as f64)
    }
}
