//! Decides when a node publishes the periods in which its GPUs were slow.
//!
//! A job has one list of them. A node that writes anyway adds its periods to that write. Any other
//! writes only about a straggler, and all nodes together do so at most once a minute. So a healthy
//! job gets no extra write, and a thousand hot nodes get as many as one.

use super::publish_plan::SLOW_REFRESH_SECS;
use crate::model::gpu_usage::slow_periods::{SlowPeriod, SlowPeriods};
use crate::platform::exchange::{JobRecords, SharedSlowPeriods};
use crate::util::time::Time;

/// How often a node confirms that its GPU is still slow. The ledger clears the alert after twice
/// this time.
const CONFIRMATION_INTERVAL_SECS: f64 = 300.0;

/// What one sync knows of the job's slow periods.
pub struct SlowPeriodsUpdate<'a> {
    pub published: &'a SharedSlowPeriods,
    /// The published list with the latest periods of `node`.
    pub updated: SlowPeriods,
    pub node: &'a str,
}

impl SlowPeriodsUpdate<'_> {
    /// Puts the updated list in `draft` if that `is_written_anyway`, or if it is worth a write.
    pub fn add_to(self, draft: &mut JobRecords, is_written_anyway: bool, now: Time) {
        if self.updated == self.published.periods {
            return;
        }
        let extra_write_at = self.published.extra_write_at;
        if is_written_anyway {
            draft.put_slow_periods(&SharedSlowPeriods { periods: self.updated, extra_write_at });
        } else if self.has_news() && (now - extra_write_at).abs() >= SLOW_REFRESH_SECS {
            draft.put_slow_periods(&SharedSlowPeriods {
                periods: self.updated,
                extra_write_at: now,
            });
        }
    }

    /// Whether this node must sync again soon: to publish its news, or to notice that its straggler
    /// has recovered.
    pub fn needs_follow_up(&self) -> bool {
        self.has_news() || self.lasting_here(&self.updated).any(|period| period.is_ongoing)
    }

    fn has_news(&self) -> bool {
        let published = || self.lasting_here(&self.published.periods);
        let is_published = |period: &SlowPeriod| {
            published().any(|copy| {
                (&copy.uuid, copy.from, copy.is_ongoing)
                    == (&period.uuid, period.from, period.is_ongoing)
                    && period.to - copy.to < CONFIRMATION_INTERVAL_SECS
            })
        };
        let updated = || self.lasting_here(&self.updated);
        updated().count() != published().count() || !updated().all(is_published)
    }

    fn lasting_here<'a>(&'a self, list: &'a SlowPeriods) -> impl Iterator<Item = &'a SlowPeriod> {
        list.iter()
            .filter(|period| period.node.as_deref() == Some(self.node) && period.is_lasting())
    }
}
