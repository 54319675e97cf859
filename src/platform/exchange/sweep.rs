//! A sweep's records, decoded: the figures of each recent trial, and one sum of all the others.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::job_records::{ExchangeRecord, JobRecords};
use crate::model::snapshot::SweepSums;
use crate::util::text::stable_hash;
use crate::util::time::Time;

// The keys of a sweep's records. They are stored, so their values must not change.
const TRIAL_KEY_PREFIX: &str = "trial/";
const FOLDED_KEY: &str = "folded";
/// How many folded trials are remembered so that they are not counted twice. A trial is reported
/// again only shortly after its end, so older ones can be forgotten.
const MAX_REMEMBERED_TRIALS: usize = 20_000;

/// The trials of one sweep.
///
/// A trial has a record that its leader can replace. Once the trial is over, the sweep's leader
/// *folds* it into one sum, which keeps the object small. Pass every method the records that this
/// value was decoded from.
#[derive(Default)]
pub struct SweepRecords {
    /// The trials that are not folded yet, by a hash of the job's id, with when each was reported.
    trials: BTreeMap<u64, (Time, SweepSums)>,
    folded: FoldedTrials,
    /// `folded.trials`, as a set.
    remembered: BTreeSet<u64>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct FoldedTrials {
    /// The hashes of the trials in `sums`, oldest first.
    trials: Vec<u64>,
    sums: Option<SweepSums>,
}

fn hash_id(id: &str) -> u64 {
    stable_hash(&[id.as_bytes()]) as u64 >> 16
}

impl SweepRecords {
    pub fn decode(records: &JobRecords) -> Self {
        let folded = records.entries.get(FOLDED_KEY).and_then(|record| record.read().ok());
        let folded: FoldedTrials = folded.unwrap_or_default();
        let remembered: BTreeSet<u64> = folded.trials.iter().copied().collect();
        let trials = records.entries.iter().filter_map(|(key, record)| {
            let trial = key.strip_prefix(TRIAL_KEY_PREFIX)?.parse().ok()?;
            if remembered.contains(&trial) {
                return None;
            }
            Some((trial, record.read().ok()?))
        });
        Self { trials: trials.collect(), folded, remembered }
    }

    /// Returns the sum of all trials, or `None` if there are none.
    pub fn sums(&self) -> Option<SweepSums> {
        let all = self.folded.sums.iter().chain(self.trials.values().map(|(_, trial)| trial));
        all.cloned().reduce(|sum, trial| sum.plus(&trial))
    }

    /// Stores a trial's latest figures, unless the trial has been folded.
    pub fn report(&mut self, records: &mut JobRecords, id: &str, trial: &SweepSums, now: Time) {
        let trial_hash = hash_id(id);
        let key = format!("{TRIAL_KEY_PREFIX}{}", hash_id(id));
        if !self.remembered.contains(&trial_hash) {
            records.put(
                &key,
                ExchangeRecord::without_log_text(&records.next_version(&key), None, &(now, trial)),
            );
            self.trials.insert(trial_hash, (now, trial.clone()));
        }
    }

    /// Folds the trials that were reported as finished before `ended_before`. Also folds, as
    /// failed, the live trials with no report since `silent_since`. Returns whether any were
    /// folded.
    pub fn fold(
        &mut self,
        records: &mut JobRecords,
        ended_before: Time,
        silent_since: Time,
    ) -> bool {
        let is_over = |_: &u64, (at, trial): &mut (Time, SweepSums)| {
            *at < if trial.live == 0 { ended_before } else { silent_since }
        };
        let over: Vec<_> = self.trials.extract_if(.., is_over).collect();
        for (trial_hash, (_, trial)) in &over {
            let trial = SweepSums { live: 0, failed: trial.failed + trial.live, ..trial.clone() };
            self.folded.sums =
                Some(self.folded.sums.take().map_or(trial.clone(), |sum| sum.plus(&trial)));
            self.folded.trials.push(*trial_hash);
            self.remembered.insert(*trial_hash);
        }
        if !over.is_empty()
            && let Some(sums) = &self.folded.sums
        {
            let version = [sums.succeeded + sums.failed];
            self.folded
                .trials
                .drain(..self.folded.trials.len().saturating_sub(MAX_REMEMBERED_TRIALS));
            records.put(FOLDED_KEY, ExchangeRecord::without_log_text(&version, None, &self.folded));
        }
        !over.is_empty()
    }

    /// Drops the records of folded trials.
    pub fn drop_folded_records(&self, records: &mut JobRecords) {
        let is_folded = |key: &str| {
            Some(self.remembered.contains(&key.strip_prefix(TRIAL_KEY_PREFIX)?.parse().ok()?))
        };
        records.entries.retain(|key, _| is_folded(key) != Some(true));
    }
}
