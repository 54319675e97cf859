//! What a sweep's records say: the figures of each trial under way, and one sum of the others.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::job_records::{JobRecords, Record};
use crate::model::snapshot::SweepSums;
use crate::util::text::stable_hash;
use crate::util::time::Time;

const TRIAL: &str = "trial/";
const FOLDED: &str = "folded";
/// A trial is reported again only while its end is fresh, so older ones need not be remembered.
const MAX_REMEMBERED: usize = 20_000;

#[derive(Default)]
pub struct Sweep {
    /// By a hash of the job's id, each with when it was reported.
    trials: BTreeMap<u64, (Time, SweepSums)>,
    folded: Folded,
    remembered: BTreeSet<u64>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Folded {
    /// Oldest first.
    trials: Vec<u64>,
    sums: Option<SweepSums>,
}

fn hash(id: &str) -> u64 {
    stable_hash(&[id.as_bytes()]) as u64 >> 16
}

impl Sweep {
    pub fn of(dossier: &JobRecords) -> Self {
        let folded = dossier.records.get(FOLDED).and_then(|record| record.read().ok());
        let folded: Folded = folded.unwrap_or_default();
        let remembered: BTreeSet<u64> = folded.trials.iter().copied().collect();
        let trials = dossier.records.iter().filter_map(|(key, record)| {
            let trial = key.strip_prefix(TRIAL)?.parse().ok()?;
            Some((trial, Some(record).filter(|_| !remembered.contains(&trial))?.read().ok()?))
        });
        Self { trials: trials.collect(), folded, remembered }
    }

    pub fn sums(&self) -> Option<SweepSums> {
        let all = self.folded.sums.iter().chain(self.trials.values().map(|(_, trial)| trial));
        all.cloned().reduce(|sum, trial| sum.plus(&trial))
    }

    pub fn report(&mut self, dossier: &mut JobRecords, id: &str, trial: &SweepSums, now: Time) {
        let (number, key) = (hash(id), format!("{TRIAL}{}", hash(id)));
        if !self.remembered.contains(&number) {
            dossier.put(
                &key,
                Record::without_log_text(&dossier.next_version(&key), None, &(now, trial)),
            );
            self.trials.insert(number, (now, trial.clone()));
        }
    }

    /// Adds to the sum those that were reported as finished before `ended_before`, and those that
    /// nobody has reported since `silent_since`. Returns whether there were any.
    pub fn fold(
        &mut self,
        dossier: &mut JobRecords,
        ended_before: Time,
        silent_since: Time,
    ) -> bool {
        let is_over = |_: &u64, (at, trial): &mut (Time, SweepSums)| {
            *at < if trial.live == 0 { ended_before } else { silent_since }
        };
        let over: Vec<_> = self.trials.extract_if(.., is_over).collect();
        for (number, (_, trial)) in &over {
            let trial = SweepSums { live: 0, failed: trial.failed + trial.live, ..trial.clone() };
            self.folded.sums =
                Some(self.folded.sums.take().map_or(trial.clone(), |sum| sum.plus(&trial)));
            self.folded.trials.push(*number);
            self.remembered.insert(*number);
        }
        if let Some(sums) = self.folded.sums.as_ref().filter(|_| !over.is_empty()) {
            let version = [sums.succeeded + sums.failed];
            self.folded.trials.drain(..self.folded.trials.len().saturating_sub(MAX_REMEMBERED));
            dossier.put(FOLDED, Record::without_log_text(&version, None, &self.folded));
        }
        !over.is_empty()
    }

    /// Drops the records of trials that are in the sum.
    pub fn tidy(&self, dossier: &mut JobRecords) {
        let is_folded =
            |key: &str| Some(self.remembered.contains(&key.strip_prefix(TRIAL)?.parse().ok()?));
        dossier.records.retain(|key, _| is_folded(key) != Some(true));
    }
}
