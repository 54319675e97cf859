//! Decides when this node next syncs a job: after a new event, for a routine refresh, or to recheck
//! that other nodes still publish everything.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::change_detector;
use super::publish_plan::{PublishPlan, SLOW_REFRESH_SECS};
use crate::model::snapshot::Status;
use crate::platform::exchange::EventTopic;
use crate::util::time::Time;

/// The least time between two syncs of a job, so that a burst of events causes one write.
pub const MIN_SYNC_INTERVAL_SECS: f64 = 1.0;
/// The first interval between rechecks. It doubles with each sync.
const MIN_RECHECK_INTERVAL_SECS: f64 = 5.0;
/// The longest interval between rechecks. Every node of a large job reads the exchange this often.
const MAX_RECHECK_INTERVAL_SECS: f64 = 600.0;
/// How long after publishing news a node syncs without waiting for others. It is likely to be the
/// only one with the next such event, too.
const RECENT_NEWS_SECS: f64 = 900.0;
/// How often new events may postpone a scheduled sync, so that a stream of them cannot starve it.
const MAX_POSTPONEMENTS: u8 = 3;

/// The timing of one job's syncs on this node.
///
/// A sync is due at the earlier of `next_at` and [`Self::next_refresh_at`]. After each completed
/// sync, call [`Self::record_sync`], which clears `next_at`.
pub struct SyncSchedule {
    /// The time of the next scheduled sync, or `f64::MAX` if there is none.
    pub next_at: Time,
    pub last_at: Time,
    /// The local sources may have something that the exchange lacks.
    pub is_dirty: bool,
    /// When a local source last changed.
    changed_at: Time,
    /// When a sync found that the job had ended. Other nodes may publish its last lines after that.
    pub ended_at: Time,
    /// When this node last published anything.
    published_at: Time,
    /// When this node last published something that no other node had.
    news_at: Time,
    /// How often the next sync has been postponed.
    postponements: u8,
    /// The current mean interval between rechecks, in seconds.
    recheck_interval: f64,
    /// The least seconds between syncs for failure lines. It doubles while syncs come in quick
    /// succession and publish nothing, as when a log keeps printing harmless errors.
    failure_backoff: f64,
    /// An estimate of the job's number of nodes.
    node_count: f64,
    is_core: bool,
}

/// This node's roles in a job.
#[derive(Clone, Copy)]
pub struct NodeRole {
    pub is_leader: bool,
    /// A running source on this node has the latest step line in the exchange.
    pub has_latest_step: bool,
}

impl SyncSchedule {
    pub fn new() -> Self {
        Self {
            next_at: f64::MAX,
            last_at: 0.0,
            is_dirty: false,
            changed_at: 0.0,
            ended_at: 0.0,
            published_at: 0.0,
            news_at: f64::MIN,
            postponements: 0,
            recheck_interval: MIN_RECHECK_INTERVAL_SECS,
            failure_backoff: 0.0,
            node_count: 0.0,
            is_core: false,
        }
    }

    pub fn has_recent_news(&self, now: Time) -> bool {
        now - self.news_at < RECENT_NEWS_SECS
    }

    /// Whether this node publishes events at once, without waiting for another node to do so.
    pub fn is_publisher(&self, is_leader: bool, now: Time) -> bool {
        self.is_core || is_leader || self.has_recent_news(now)
    }

    pub fn no_later_than(&mut self, at: Time) {
        self.next_at = self.next_at.min(at);
    }

    /// Schedules a sync for something that every node may notice at once, as when another node has
    /// just published the job for the first time.
    pub fn schedule_join(&mut self, rng: &mut Rng, now: Time) {
        self.no_later_than(
            now + change_detector::sync_delay(EventTopic::Start, self.node_count, rng),
        );
    }

    /// Records that a local source has grown, without a new event.
    pub fn record_unmatched_lines(&mut self, now: Time) {
        self.changed_at = now;
        self.is_dirty = true;
    }

    /// Records a change to the local sources. `is_first_training` if they showed no training
    /// before.
    pub fn record_change(&mut self, node_count: f64, is_first_training: bool, now: Time) {
        self.record_unmatched_lines(now);
        self.node_count = node_count;
        if is_first_training {
            self.failure_backoff = 0.0;
        }
    }

    /// Schedules a sync for new local events of these `topics`, after a random wait unless
    /// `is_prompt`.
    ///
    /// Checkpoints and evaluations that other nodes usually publish first (`covered_topics`) are
    /// skipped, unless this is a core node.
    pub fn schedule_for_topics(
        &mut self,
        topics: &BTreeSet<EventTopic>,
        covered_topics: &BTreeSet<EventTopic>,
        is_prompt: bool,
        rng: &mut Rng,
        now: Time,
    ) {
        for topic in topics {
            let is_recurring = matches!(topic, EventTopic::Checkpoint | EventTopic::Evaluation);
            if is_recurring && covered_topics.contains(topic) && !self.is_core {
                continue;
            }
            let wait = if is_prompt {
                0.0
            } else {
                change_detector::sync_delay(*topic, self.node_count, rng)
            };
            let backs_off = matches!(topic, EventTopic::Cause | EventTopic::Echo) && !is_prompt;
            let pause = if backs_off {
                MIN_SYNC_INTERVAL_SECS.max(self.failure_backoff)
            } else {
                MIN_SYNC_INTERVAL_SECS
            };
            self.no_later_than(now.max(self.last_at + pause) + wait);
        }
        // Postpone a sync that was scheduled earlier. It would come before any other node could
        // have published these events, and so would publish them too.
        if !topics.is_empty() && !is_prompt && self.postponements < MAX_POSTPONEMENTS {
            let earliest = now + change_detector::suppression_delay(rng);
            self.postponements += u8::from(earliest > self.next_at);
            self.next_at = self.next_at.max(earliest);
        }
        if self.next_at == f64::MAX {
            self.schedule_recheck(rng, now);
        }
    }

    /// Schedules a sync to check that other nodes still publish everything that this node has.
    pub fn schedule_recheck(&mut self, rng: &mut Rng, now: Time) {
        self.next_at = now + self.recheck_interval * (0.5 + rng.f64());
    }

    /// Returns when this node's published data is due for a refresh, or `f64::MAX` for never.
    /// `write_interval` and the job's `timeout` are in seconds.
    pub fn next_refresh_at(
        &self,
        NodeRole { is_leader, has_latest_step }: NodeRole,
        has_gpus: impl Fn() -> bool,
        write_interval: f64,
        timeout: f64,
        now: Time,
    ) -> Time {
        let last = self.published_at;
        let at = match self.is_dirty {
            true if has_latest_step => last + write_interval,
            // The job is silent. Confirm that, less often as the silence grows.
            false if has_latest_step && now - self.changed_at < timeout => {
                last + (last - self.changed_at).clamp(write_interval, SLOW_REFRESH_SECS)
            }
            true if self.is_publisher(is_leader, now) => {
                (last + SLOW_REFRESH_SECS).min(self.changed_at + 2.0 * write_interval)
            }
            false if has_gpus() => last + SLOW_REFRESH_SECS,
            _ => return f64::MAX,
        };
        // Do not repeat at once a sync that was due and wrote nothing.
        if self.last_at >= at {
            self.last_at + SLOW_REFRESH_SECS
        } else {
            at.max(self.last_at + MIN_SYNC_INTERVAL_SECS)
        }
    }

    /// Returns how many seconds old a read of the exchange may be and still answer a query. Large
    /// jobs, and jobs that finished long ago, are read less often.
    pub fn max_read_age(&self, status: Option<Status>, now: Time) -> f64 {
        match status {
            None => self.recheck_interval.min(SLOW_REFRESH_SECS) / 4.0,
            Some(status) if status.is_final() => ((now - self.changed_at.max(self.ended_at))
                / 20.0)
                .clamp(MIN_SYNC_INTERVAL_SECS, 3600.0),
            Some(_) => (self.node_count / 100.0).max(MIN_SYNC_INTERVAL_SECS / 2.0),
        }
    }

    /// Records a completed sync, and leaves no other scheduled. `is_job` if the workload trains.
    pub fn record_sync(
        &mut self,
        plan: &PublishPlan,
        has_published: bool,
        is_job: bool,
        now: Time,
    ) {
        let was_soon_after_last =
            now - self.last_at < 4.0 * self.failure_backoff.max(MIN_SYNC_INTERVAL_SECS);
        let max_backoff = if is_job { SLOW_REFRESH_SECS } else { MAX_RECHECK_INTERVAL_SECS };
        self.failure_backoff = if was_soon_after_last && !has_published {
            (2.0 * self.failure_backoff).clamp(MIN_SYNC_INTERVAL_SECS, max_backoff)
        } else {
            0.0
        };
        self.last_at = now;
        self.next_at = f64::MAX;
        self.postponements = 0;
        self.is_dirty = plan.may_have_more;
        self.is_core = plan.is_core;
        if has_published {
            self.published_at = now;
        }
        if plan.has_news {
            self.news_at = now;
        }
        let min_interval =
            if is_job { SLOW_REFRESH_SECS / 2.0 + self.node_count / 5.0 } else { 0.0 };
        self.recheck_interval =
            (2.0 * self.recheck_interval).max(min_interval).min(MAX_RECHECK_INTERVAL_SECS);
    }
}
