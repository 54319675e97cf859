//! When a node next holds its sources of one job against the exchange.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::change_detector;
use super::publish_plan::{PublishPlan, SELDOM};
use crate::model::snapshot::Status;
use crate::platform::exchange::Topic;
use crate::util::time::Time;

/// The least time between two looks.
pub const BREATH: f64 = 1.0;
/// A node that adds nothing checks that the others still tell all, less and less often.
const PATROLS: (f64, f64) = (5.0, 600.0);
/// For this long after its last news, a node does not wait before it tells more.
const TELLING: f64 = 900.0;
const MAX_POSTPONEMENTS: u8 = 3;

pub struct SyncSchedule {
    /// `f64::MAX` while none is planned.
    pub next_at: Time,
    pub last_at: Time,
    /// The local sources have more than the exchange, or may have.
    pub is_dirty: bool,
    changed_at: Time,
    /// When a look last put some of them into the exchange.
    published_at: Time,
    news_at: Time,
    postponements: u8,
    patrol: f64,
    /// How long to leave between looks, while signs keep coming that turn out to be nothing.
    calm: f64,
    /// About how many nodes the job has.
    size: f64,
    is_core: bool,
}

/// What this node is to the job.
#[derive(Clone, Copy)]
pub struct Role {
    pub is_holder: bool,
    /// It has the latest step.
    pub is_lead: bool,
}

impl SyncSchedule {
    pub fn new() -> Self {
        Self {
            next_at: f64::MAX,
            last_at: 0.0,
            is_dirty: false,
            changed_at: 0.0,
            published_at: 0.0,
            news_at: f64::MIN,
            postponements: 0,
            patrol: PATROLS.0,
            calm: 0.0,
            size: 0.0,
            is_core: false,
        }
    }

    pub fn is_teller(&self, now: Time) -> bool {
        now - self.news_at < TELLING
    }

    pub fn is_publisher(&self, is_holder: bool, now: Time) -> bool {
        self.is_core || is_holder || self.is_teller(now)
    }

    pub fn no_later_than(&mut self, at: Time) {
        self.next_at = self.next_at.min(at);
    }

    /// Another node has been the first to tell of the job.
    pub fn join_in(&mut self, rng: &mut Rng, now: Time) {
        self.no_later_than(now + change_detector::wait(Topic::Start, self.size, rng));
    }

    pub fn note_chatter(&mut self, now: Time) {
        (self.changed_at, self.is_dirty) = (now, true);
    }

    /// `is_first_training` if the sources showed none before.
    pub fn note_change(&mut self, size: f64, is_first_training: bool, now: Time) {
        self.note_chatter(now);
        self.size = size;
        if is_first_training {
            self.calm = 0.0;
        }
    }

    /// Plans one for the `topics` that are new, of which others have told the `echoed` first before.
    pub fn plan_for(
        &mut self,
        topics: &BTreeSet<Topic>,
        echoed: &BTreeSet<Topic>,
        is_prompt: bool,
        rng: &mut Rng,
        now: Time,
    ) {
        for topic in topics {
            let is_lasting = matches!(topic, Topic::Save | Topic::Evaluation);
            if is_lasting && echoed.contains(topic) && !self.is_core {
                continue;
            }
            let wait = if is_prompt { 0.0 } else { change_detector::wait(*topic, self.size, rng) };
            let is_calmed = matches!(topic, Topic::Cause | Topic::Echo) && !is_prompt;
            let pause = if is_calmed { BREATH.max(self.calm) } else { BREATH };
            self.no_later_than(now.max(self.last_at + pause) + wait);
        }
        // A look that was planned for some other reason would come before anyone could have told this.
        if !topics.is_empty() && !is_prompt && self.postponements < MAX_POSTPONEMENTS {
            let earliest = now + change_detector::suppression(rng);
            self.postponements += u8::from(earliest > self.next_at);
            self.next_at = self.next_at.max(earliest);
        }
        if self.next_at == f64::MAX {
            self.plan_patrol(rng, now);
        }
    }

    pub fn plan_patrol(&mut self, rng: &mut Rng, now: Time) {
        self.next_at = now + self.patrol * (0.5 + rng.f64());
    }

    /// When the copies of its sources are due to be refreshed.
    pub fn routine_at(
        &self,
        Role { is_holder, is_lead }: Role,
        has_gpus: impl Fn() -> bool,
        pace: f64,
        timeout: f64,
        now: Time,
    ) -> Time {
        let last = self.published_at;
        let at = match self.is_dirty {
            true if is_lead => last + pace,
            false if is_lead && now - self.changed_at < timeout => {
                last + (last - self.changed_at).clamp(pace, SELDOM)
            }
            true if self.is_publisher(is_holder, now) => {
                (last + SELDOM).min(self.changed_at + 2.0 * pace)
            }
            false if has_gpus() => last + SELDOM,
            _ => return f64::MAX,
        };
        // A look that was due and wrote nothing is not repeated at once.
        if self.last_at >= at { self.last_at + SELDOM } else { at.max(self.last_at + BREATH) }
    }

    /// How old a reading of the exchange may be, and still do for somebody who asks.
    pub fn shelf_life(&self, status: Option<Status>, now: Time) -> f64 {
        match status {
            None => self.patrol.min(SELDOM) / 4.0,
            Some(status) if status.is_final() => {
                ((now - self.changed_at) / 20.0).clamp(BREATH, 3600.0)
            }
            Some(_) => (self.size / 100.0).max(BREATH / 2.0),
        }
    }

    /// One has gone through, and no other is planned.
    pub fn note_look(&mut self, offer: &PublishPlan, has_published: bool, is_job: bool, now: Time) {
        let was_hurried = now - self.last_at < 4.0 * self.calm.max(BREATH);
        let longest_calm = if is_job { SELDOM } else { PATROLS.1 };
        self.calm = if was_hurried && !has_published {
            (2.0 * self.calm).clamp(BREATH, longest_calm)
        } else {
            0.0
        };
        (self.last_at, self.next_at, self.postponements) = (now, f64::MAX, 0);
        (self.is_dirty, self.is_core) = (offer.is_unsettled, offer.is_core);
        self.published_at = if has_published { now } else { self.published_at };
        self.news_at = if offer.has_news { now } else { self.news_at };
        let least = if is_job { SELDOM / 2.0 + self.size / 5.0 } else { 0.0 };
        self.patrol = (2.0 * self.patrol).max(least).min(PATROLS.1);
    }
}
