//! What has happened in this node's logs that may be worth a look at the exchange, and how long to
//! wait before that look.

use std::collections::{BTreeMap, BTreeSet};

use crate::platform::exchange::{SharedJob, SharedSource, Topic};
use crate::util::time::Time;

/// When many nodes see one thing, one of them looks early and nearly all the others at the end of
/// this many seconds, by when it has been told. That holds without knowing how many they are.
const SUPPRESSION: f64 = 2.0;
const STEEPNESS: f64 = 8.0;
/// A large job's looks are also spread, to this many a second.
const LOOKS: f64 = 50.0;

/// For each source, when it last spoke of each topic.
#[derive(Default)]
pub struct ChangeDetector(BTreeMap<(String, Topic), Time>);

impl ChangeDetector {
    /// Returns the topics that are new.
    pub fn update(&mut self, parts: &[SharedSource], last_fault: Option<Time>) -> BTreeSet<Topic> {
        let mut signs =
            BTreeMap::from_iter(last_fault.map(|at| ((String::new(), Topic::Cause), at)));
        for SharedSource { origin, digest, .. } in parts {
            let mut latest = BTreeMap::from([(Topic::Start, 0.0)]);
            latest.extend(digest.marks.iter().map(|mark| (Topic::of(mark), mark.at)));
            latest.extend(digest.last_report().map(|_| (Topic::Steps, 0.0)));
            latest.extend(digest.exited_cleanly.then_some((Topic::Echo, f64::MAX)));
            signs.extend(latest.into_iter().map(|(topic, at)| ((origin.id.clone(), topic), at)));
        }
        let new =
            signs.iter().filter(|(key, at)| self.0.get(*key) != Some(at)).map(|(key, _)| key.1);
        let new = new.collect();
        self.0 = signs;
        new
    }
}

/// About how many nodes the job has. It may have more.
pub fn size(own: &[SharedSource], contents: &SharedJob) -> f64 {
    let size_in = |part: &SharedSource| {
        let index =
            part.origin.replica.as_ref().and_then(|name| name.rsplit('-').next()?.parse().ok());
        let gpus = part.digest.sizes.last().map(|(_, gpus)| gpus / 8);
        index.max(gpus).unwrap_or(0_u32)
    };
    let told = own.iter().chain(contents.parts.values()).map(size_in).max().unwrap_or(0);
    (contents.steward.schedule.nodes.len() as f64).max(told.into()).min(20_000.0)
}

/// For a node that has had nothing to add so far.
pub fn wait(topic: Topic, size: f64, rng: &mut fastrand::Rng) -> f64 {
    let patience = if matches!(topic, Topic::Start | Topic::Echo) { 4.0 } else { 1.0 };
    suppression(rng) + rng.f64() * patience * size / LOOKS
}

pub fn suppression(rng: &mut fastrand::Rng) -> f64 {
    SUPPRESSION * (1.0 + rng.f64().ln() / STEEPNESS).max(0.0)
}

/// Rank 0 is the one that prints what no other does, so it need not wait.
pub fn is_first_rank(part: &SharedSource) -> bool {
    let numbers =
        || part.origin.replica.iter().flat_map(|name| name.chars()).filter(char::is_ascii_digit);
    numbers().next().is_some() && numbers().all(|digit| digit == '0')
}
