//! What each profile has read so far that later lines may build on.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::epochs::{Count, Epochs};
use super::pending_event::StepEvent;
use super::trial::InnerSteps;
use super::values::Values;
use crate::model::digest::{Digest, ProfileMatch};
use crate::parse::profile::{Event, Library, Rule, Slot, TOTAL_EPOCHS, is_hidden};

/// In the order of the digest's voices.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProfileStates {
    pub all: Vec<ProfileState>,
    /// A profile that runs other trainings inside its steps has been identified.
    wrapper: Option<usize>,
    /// The steps of such trainings since the last trial ended.
    pub inner_steps: InnerSteps,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProfileState {
    /// Its index in the library, unless a reload has removed it.
    profile: Option<usize>,
    /// How many lines its rules took that are not weak.
    telling_lines: u32,
    pub values: Values,
    /// The site that a line last named.
    pub site: Option<String>,
    /// Of its lines, and of its bars.
    epochs: [Epochs; 2],
    /// The last step that gave an elapsed time, the steps before its epoch, and that time.
    elapsed: Option<(u64, u64, f64)>,
    /// Otherwise its elapsed times have all been whole seconds.
    pub prints_fractions: bool,
}

impl ProfileStates {
    pub fn find(&self, rule: &Rule) -> Option<usize> {
        self.all.iter().position(|memory| memory.profile == Some(rule.profile))
    }

    /// The voice of the rule's profile, now that the rule has taken a line.
    pub fn hear(&mut self, rule: &Rule, library: &Library, digest: &mut Digest) -> usize {
        let traits = &library.profiles[rule.profile];
        let index = self.find(rule).unwrap_or_else(|| {
            self.all.push(ProfileState { profile: Some(rule.profile), ..ProfileState::default() });
            digest.voices.push(ProfileMatch { traits: traits.clone(), ..ProfileMatch::default() });
            self.all.len() - 1
        });
        let telling = &mut self.all[index].telling_lines;
        *telling = telling.saturating_add(u32::from(!rule.weak));
        if !traits.fragment
            && (*telling >= traits.lines_to_identify.max(1) || library.chosen.is_some())
        {
            digest.voices[index].identified = true;
            self.wrapper = self.wrapper.or(traits.wraps.then_some(index));
        }
        index
    }

    /// Whether the voice tells of a training inside another's step, of which only values count.
    pub fn is_wrapped(&self, voice: usize, digest: &Digest) -> bool {
        let traits = &digest.voices[voice].traits;
        self.wrapper.is_some_and(|wrapper| {
            !traits.fragment && traits.family != digest.voices[wrapper].traits.family
        })
    }

    /// For a formula of `voice`: its own reading, or else another's.
    pub fn latest(&self, voice: Option<usize>, slot: Slot, names: &[String]) -> Option<f64> {
        let Slot::Value(id) = slot else { return None };
        let shared = || {
            self.all
                .iter()
                .filter(|_| !is_hidden(&names[id]))
                .find_map(|memory| memory.values.latest(id))
        };
        voice.and_then(|voice| self.all[voice].values.latest(id)).or_else(shared)
    }

    /// The latest values of the identified profiles. Of two with one name, the later counts.
    pub fn all_latest(&self, names: &[String], digest: &Digest) -> Vec<(String, f64)> {
        let mut heard: Vec<_> = self
            .all
            .iter()
            .zip(&digest.voices)
            .filter(|(_, voice)| voice.identified || voice.traits.fragment)
            .collect();
        heard.sort_by_key(|(_, voice)| voice.traits.priority);
        heard
            .into_iter()
            .flat_map(|(memory, _)| memory.values.all_latest(names))
            .map(|(name, reading)| (name, reading.value))
            .collect()
    }

    pub fn disturb(&mut self) {
        self.all
            .iter_mut()
            .flat_map(|memory| &mut memory.epochs)
            .for_each(|epochs| epochs.disturbed = true);
    }

    pub fn change_library(&mut self, old_names: &[String], new: &Library, digest: &mut Digest) {
        for (memory, voice) in self.all.iter_mut().zip(&mut digest.voices) {
            memory.values.rename(old_names, &new.value_names);
            memory.profile =
                new.profiles.iter().position(|traits| traits.name == voice.traits.name);
            if let Some(profile) = memory.profile {
                voice.traits = Arc::clone(&new.profiles[profile]);
            }
        }
    }
}

impl ProfileState {
    /// Gives a report of a count within an epoch a number that only rises. False if it is no step.
    pub fn number(&mut self, report: &mut StepEvent, event: &Event) -> bool {
        let Some(count) = report.step else { return false };
        let total_epochs =
            event.number(Slot::Value(TOTAL_EPOCHS)).or(self.values.latest(TOTAL_EPOCHS));
        let counted = self.epochs[usize::from(report.bar.is_some())].count(Count {
            count,
            length: report.total_steps.take(),
            epoch: report.epoch.map(|epoch| epoch.clamp(0.0, 1e9) as i64),
            total_epochs: total_epochs
                .filter(|total| (1.0..1e9).contains(total))
                .map(|total| total as u64),
            rank: report.rank,
            drawn_for: event.bar.map(|frame| frame.elapsed),
        });
        let Some(counted) = counted else { return false };
        (report.step, report.cycle, report.is_anew) =
            (Some(counted.step), Some(counted.cycle), counted.is_anew);
        true
    }

    /// The step time that follows from a printed clock, which starts again when the printed count does.
    pub fn step_time(&mut self, step: u64, count: u64, elapsed: f64) -> Option<f64> {
        self.prints_fractions |= elapsed.fract() != 0.0;
        let offset = step - count;
        let (from, since) = match self.elapsed.replace((step, offset, elapsed)) {
            Some((last, known, then)) if known == offset && last < step && then <= elapsed => {
                (last, then)
            }
            // The clock was reset some time since the last report.
            Some((last, known, _)) if known == offset && last < step => (last, 0.0),
            Some((last, ..)) if last == step => return None,
            _ => (offset, 0.0),
        };
        (step > from).then(|| (elapsed - since) / (step - from) as f64)
    }
}
