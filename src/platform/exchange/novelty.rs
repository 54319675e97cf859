//! Decides whether a local source adds anything to what other nodes have published.
//!
//! When a thousand nodes log the same lines, these checks keep all but a few of them from writing.

use std::collections::{BTreeMap, BTreeSet};

use super::shared_job::{SharedJob, SharedSource};
use crate::model::digest::{Digest, EventKind, LifecycleEvent};
use crate::model::snapshot::{AccountedJob, Alert, Interruption, Job, Status, Timestamp};
use crate::util::time::Time;

/// How many nodes of each attempt publish everything, which makes the ledger of a job up to that
/// size exact.
const CORE_NODES: usize = 3;
/// Two nodes' lines within this time of each other can be the same event. It allows for clock skew.
const SAME_EVENT_WINDOW_SECS: f64 = 30.0;
/// A start or an end that moves by less than this is not worth a write.
const TIME_TOLERANCE_SECS: f64 = 5.0;
/// How late another node's write may be, beyond the write interval, before it counts as overdue.
const WRITE_GRACE_SECS: f64 = 20.0;

/// A coarse kind of event. New local events are detected, and syncs scheduled, by topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EventTopic {
    Start,
    Restore,
    Checkpoint,
    Evaluation,
    End,
    Steps,
    /// A failure that may be the cause of an interruption.
    Cause,
    /// A failure that only follows from another, or an event of an unknown kind.
    Echo,
}

impl EventTopic {
    pub fn from_event(event: &LifecycleEvent) -> Self {
        use crate::model::event::Role;
        match &event.kind {
            EventKind::Start | EventKind::TrainStart => Self::Start,
            EventKind::Restore => Self::Restore,
            EventKind::SaveStart
            | EventKind::SaveProgress
            | EventKind::SaveReturned
            | EventKind::SaveDone => Self::Checkpoint,
            EventKind::EvalStart | EventKind::EvalDone => Self::Evaluation,
            EventKind::End => Self::End,
            EventKind::Failure(failure) if matches!(failure.role, Role::Echo | Role::Hint) => {
                Self::Echo
            }
            EventKind::Failure(_) => Self::Cause,
            EventKind::Unknown => Self::Echo,
        }
    }
}

/// Compares one local source with the exchange's copy of its job.
pub struct NoveltyCheck<'a> {
    pub local: &'a SharedSource,
    pub shared: &'a SharedJob,
    /// The topics that other nodes have published before this node did.
    pub covered_topics: &'a BTreeSet<EventTopic>,
    /// The seconds between two routine writes of the job.
    pub write_interval: f64,
    pub now: Time,
}

impl NoveltyCheck<'_> {
    /// Returns other nodes' sources that overlap the local source in time.
    fn peers(&self) -> impl Iterator<Item = &SharedSource> {
        let (first, last) = self.local.span();
        self.shared.sources.values().filter(move |other| {
            let margin = if other.digest.has_exited() { 0.0 } else { SAME_EVENT_WINDOW_SECS };
            other.node() != self.local.node()
                && other.span().1 + margin >= first
                && other.span().0 <= last + SAME_EVENT_WINDOW_SECS
        })
    }

    /// Whether the source is one of the few that are kept up to date even if they add nothing.
    ///
    /// A source is core if fewer than `CORE_NODES` peers precede it, if none of those has the same
    /// Kubernetes owner, or if it logs a metric that none of them does. Once the source is in the
    /// exchange, peers precede it by node name. Until then, all of them do.
    pub fn is_core(&self) -> bool {
        let is_in_exchange = self.shared.sources.contains_key(&self.local.key());
        let preceding =
            || self.peers().filter(|other| !is_in_exchange || other.node() < self.local.node());
        let published: BTreeSet<&String> =
            preceding().flat_map(|other| metric_names(&other.digest)).collect();
        let is_unique_metric =
            |name| !published.contains(name) && (is_in_exchange || self.is_metric_overdue(name));
        let owner = |source: &SharedSource| {
            source
                .origin
                .pod
                .as_ref()
                .filter(|pod| pod.owner.kind != "Pod")
                .map(|pod| pod.owner.name.clone())
        };
        preceding().all(|other| owner(other) != owner(self.local))
            || preceding().map(SharedSource::node).collect::<BTreeSet<_>>().len() < CORE_NODES
            || metric_names(&self.local.digest).any(is_unique_metric)
    }

    /// Whether the source logged the metric `name` so long ago that a peer would have published it.
    fn is_metric_overdue(&self, name: &String) -> bool {
        let samples = self.local.digest.profiles.iter().flat_map(|profile| &profile.samples);
        let mut old = samples.filter(|sample| sample.at < self.overdue_before());
        old.any(|sample| sample.values.iter().any(|(metric, _)| **metric == **name))
    }

    fn overdue_before(&self) -> Time {
        self.now - self.write_interval - WRITE_GRACE_SECS
    }

    /// Whether this source has the latest step line in the exchange.
    pub fn has_latest_step(&self) -> bool {
        self.shared.latest_step_source().is_some_and(|(source, _)| source.key() == self.local.key())
    }

    /// Whether the source has steps that another node should have published by now.
    pub fn has_overdue_steps(&self) -> bool {
        let last_published = self.shared.latest_step_source().map_or(f64::MIN, |(_, at)| at);
        self.local
            .digest
            .last_step_line_until(self.overdue_before())
            .is_some_and(|at| at > last_published + 2.0 * TIME_TOLERANCE_SECS)
    }

    /// Returns the topics of the source's events, other than failures. A topic maps to `true` if
    /// one of its events is neither in a peer nor in the source's published copy.
    pub fn topics(&self) -> BTreeMap<EventTopic, bool> {
        let copy = self.shared.sources.get(&self.local.key());
        let mut published: Vec<&LifecycleEvent> =
            self.peers().chain(copy).flat_map(|source| &source.digest.events).collect();
        published.sort_by(|a, b| a.at.total_cmp(&b.at));
        let is_published = |event: &LifecycleEvent| {
            let near = published
                [published.partition_point(|other| other.at < event.at - SAME_EVENT_WINDOW_SECS)..]
                .iter();
            near.take_while(|other| other.at <= event.at + SAME_EVENT_WINDOW_SECS).any(|other| {
                let is_same = event.step.is_some()
                    || event.is_startup()
                    || other.previous_step() == event.previous_step();
                (&other.kind, other.step) == (&event.kind, event.step) && is_same
            })
        };
        let digest = &self.local.digest;
        let events = digest.events.iter().filter(|event| {
            let profile = &digest.profiles[event.profile];
            // The node that published the last event of this topic is about to publish this one.
            let is_awaited = self.covered_topics.contains(&EventTopic::from_event(event))
                && self.now - event.at < TIME_TOLERANCE_SECS;
            event.failure().is_none()
                && !is_awaited
                && (profile.identified || profile.traits.fragment)
        });
        let mut topics = BTreeMap::new();
        events.for_each(|event| {
            *topics.entry(EventTopic::from_event(event)).or_default() |= !is_published(event)
        });
        topics
    }

    /// Whether the source's latest overdue phase is missing from the exchange. Phases that differ
    /// in key or site may each be logged by a different node.
    pub fn has_unpublished_phases(&self) -> bool {
        let copy = self.shared.sources.get(&self.local.key());
        let published = || self.peers().chain(copy).flat_map(|source| &source.digest.profiles);
        let profiles = self.local.digest.profiles.iter().filter(|profile| profile.identified);
        let mut latest = profiles.filter_map(|profile| {
            profile.phases.ended.iter().rfind(|span| span.end < self.overdue_before())
        });
        latest.any(|phase| {
            !published().flat_map(|profile| profile.phases.ended.iter().rev()).any(|other| {
                (&other.name, &other.key, &other.site) == (&phase.name, &phase.key, &phase.site)
                    && (other.end - phase.end).abs() < SAME_EVENT_WINDOW_SECS
            })
        })
    }

    /// Whether the jobs computed `with` the source differ materially from those `without` it, as by
    /// another attempt, an earlier or stronger cause, or a later end.
    pub fn changes_ledger(&self, with: &[AccountedJob], without: &[AccountedJob]) -> bool {
        let digest = &self.local.digest;
        // A source that is making steps is always slightly ahead of the exchange.
        let is_ahead = !digest.has_exited()
            && digest.last_step_line_at().is_some_and(|at| at > self.overdue_before());
        let differs = |(a, b): (&AccountedJob, &AccountedJob)| {
            let count = |job: &Job| (job.current_step, job.checkpoint_count);
            outline(a) != outline(b)
                || has_moved(a.training_start_time, b.training_start_time)
                || a.interruptions.iter().zip(&b.interruptions).any(interruptions_differ)
                || (!is_ahead && count(a) != count(b))
                || (a.status.is_final() && has_moved(a.last_updated, b.last_updated))
        };
        with.len() != without.len() || with.iter().zip(without).any(differs)
    }
}

fn metric_names(digest: &Digest) -> impl Iterator<Item = &String> {
    digest
        .profiles
        .iter()
        .filter(|profile| profile.identified)
        .flat_map(|profile| profile.values.keys())
}

/// Returns the facts about a job of which any change is worth a write.
fn outline(job: &Job) -> impl PartialEq {
    let logged_restores = job.restores.iter().filter(|restore| !restore.inferred).count();
    (
        [
            job.attempt_count,
            job.interruption_count,
            logged_restores,
            job.step_reports.min(1) as usize,
        ],
        (job.status.is_final() || job.status == Status::PendingRestart).then_some(job.status),
        job.alerts.contains(&Alert::Nan),
        job.alerts.contains(&Alert::Straggler),
        Vec::from_iter(job.efficiency.stragglers.iter().map(|slow| (slow.rank, slow.node.clone()))),
    )
}

fn interruptions_differ((a, b): (&Interruption, &Interruption)) -> bool {
    let key_facts = |interruption: &Interruption| {
        let steps = (
            interruption.last_step,
            interruption.checkpoint_step,
            interruption.t_resumed.is_some(),
        );
        let place = (interruption.node.clone(), interruption.missing_ranks.clone());
        (interruption.reason, place, interruption.gpu.is_some(), steps)
    };
    key_facts(a) != key_facts(b)
        || has_moved(a.t_interrupt, b.t_interrupt)
        || has_moved(a.t_scheduled, b.t_scheduled)
}

fn has_moved(a: Option<Timestamp>, b: Option<Timestamp>) -> bool {
    a.zip(b).map_or(a.is_some() != b.is_some(), |(a, b)| (a.0 - b.0).abs() > TIME_TOLERANCE_SECS)
}
