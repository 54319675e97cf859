//! Which of this node's sources to publish now.

use std::collections::{BTreeMap, BTreeSet};

use crate::ledger::Source;
use crate::model::snapshot::AccountedJob;
use crate::platform::exchange::{NoveltyCheck, SharedJob, SharedSource, Topic};
use crate::util::time::Time;

/// How often a part is refreshed that does not tell the job's steps, and one that tells of a silence.
pub const SELDOM: f64 = 60.0;
/// By then others have told all that they are going to of a source's last line.
const SETTLED: f64 = 120.0;

/// What one look found, and what it means for the next.
#[derive(Default)]
pub struct PublishPlan {
    pub parts: Vec<SharedSource>,
    /// Some of them said what no other node had.
    pub has_news: bool,
    pub is_core: bool,
    /// Some source has more than its copy, or may yet turn out to.
    pub is_unsettled: bool,
}

/// What is remembered from look to look.
#[derive(Default)]
pub struct PublishPlans {
    /// The topics that other nodes have told first.
    pub echoed: BTreeSet<Topic>,
    /// Sources that add nothing for good, each with how it then stood.
    passed_over: BTreeMap<String, (u64, bool)>,
}

pub struct PublishContext<'a> {
    pub contents: &'a SharedJob,
    pub pace: f64,
    pub now: Time,
    pub is_holder: bool,
    /// It has had news lately, or must say all that it has now.
    pub is_teller: bool,
    pub is_last: bool,
    /// Steps are due.
    pub is_running: bool,
    pub story: &'a dyn Fn(Vec<Source>) -> Vec<AccountedJob>,
}

impl PublishPlans {
    pub fn choose(&mut self, own: &[SharedSource], occasion: &PublishContext<'_>) -> PublishPlan {
        let PublishContext { pace, now, .. } = *occasion;
        let (mut offer, mut contents) = (PublishPlan::default(), occasion.contents.clone());
        let (mut passed_over, mut spare) = (BTreeMap::new(), Vec::new());
        for part in own {
            let (key, state) = (part.key(), (part.digest.position, part.digest.has_exited()));
            if self.passed_over.get(&key) == Some(&state) {
                passed_over.insert(key, state);
                continue;
            }
            let (copy, quiet) = (contents.parts.get(&key), now - part.learnt_at);
            let judge =
                NoveltyCheck { own: part, contents: &contents, echoed: &self.echoed, pace, now };
            let is_core = judge.is_core() || (occasion.is_holder && quiet < SETTLED);
            offer.is_core |= is_core && !part.digest.has_exited();
            let age = copy.map_or(f64::MAX, |copy| now - copy.as_of + 0.1);
            if copy.is_some_and(|copy| !part.differs_from(copy)) {
                let is_awaited =
                    occasion.is_running && judge.is_lead() && !part.digest.has_exited();
                offer.parts.extend((is_awaited && age >= pace).then(|| part.clone()));
                continue;
            }
            let is_routine = match copy {
                None => is_core,
                Some(_) if part.digest.has_exited() => true,
                Some(_) if judge.is_lead() => age >= pace || occasion.is_last,
                Some(_) => {
                    (is_core || occasion.is_teller)
                        && (age >= SELDOM || quiet >= 2.0 * pace || occasion.is_last)
                }
            };
            let topics = judge.topics();
            let changes_story = || {
                let sources = |contents: &SharedJob| {
                    contents.parts.values().map(SharedSource::source).collect()
                };
                let mut with = contents.clone();
                with.parts.insert(key.clone(), part.clone());
                judge.changes_story(
                    &(occasion.story)(sources(&with)),
                    &(occasion.story)(sources(&contents)),
                )
            };
            let is_news = topics.values().any(|is_untold| *is_untold)
                || judge.has_untold_phases()
                || (!is_routine && (judge.has_untold_steps() || changes_story()));
            for (topic, is_untold) in topics {
                _ = if is_untold {
                    self.echoed.remove(&topic)
                } else {
                    copy.is_none() && self.echoed.insert(topic)
                };
            }
            offer.has_news |= is_news;
            if is_news || is_routine {
                contents.parts.insert(key, part.clone());
                offer.parts.push(part.clone());
            } else if quiet > SETTLED {
                passed_over.insert(key, state);
            } else {
                offer.is_unsettled = true;
                spare.extend(copy.map(|_| part.clone()));
            }
        }
        // They cost no write of their own.
        if !offer.parts.is_empty() {
            offer.parts.append(&mut spare);
        }
        self.passed_over = passed_over;
        offer
    }
}
