//! What the exchange says of a workload, and how that joins what this node reads.

use std::sync::Arc;

use crate::ledger::Source;
use crate::model::gpu_usage::GpuUsage;
use crate::model::scheduler::SchedulerState;
use crate::model::snapshot::AccountedJob;
use crate::platform::exchange::{Pin, Pins, SharedJob, SharedSource};
use crate::state::settings::JobSettings;
use crate::state::source::SourceState;
use crate::util::time::Time;

/// Whoever tells a job's steps says something each minute, even if only that there are none.
const UNHEARD: f64 = 150.0;

#[derive(Default)]
pub struct Remote {
    pub contents: Arc<SharedJob>,
    /// Newer than that in the contents, while this agent holds the lease.
    pub schedule: Arc<SchedulerState>,
    /// The ids that its jobs have been exported under, by this node or by another.
    pub pins: Pins,
    pub is_held: bool,
    pub exported_until: Time,
    /// Rises with each change to what is known.
    pub version: u64,
    /// When the job's object was last read, and since when compaction has waited for that.
    read_at: Time,
    awaited_since: Option<Time>,
}

/// How well the job's steps are heard.
#[derive(Clone, Debug, PartialEq)]
pub enum RemoteLag {
    /// They are read here, or there are none to wait for.
    Direct,
    /// By that many seconds.
    Late(f64),
    /// That node has said nothing since then.
    Lost(String, Time),
}

impl Remote {
    /// Whether a node that is not the leader must wait for a read of the exchange before it
    /// compacts. If so, `is_awaited` holds until that read.
    pub fn must_be_read_first(&mut self, now: Time) -> bool {
        /// How old a read may be, and how long to wait for an exchange that does not answer.
        const PATIENCE_SECS: f64 = 60.0;
        now - self.read_at > PATIENCE_SECS
            && now - *self.awaited_since.get_or_insert(now) < PATIENCE_SECS
    }

    pub fn is_awaited(&self) -> bool {
        self.awaited_since.is_some()
    }

    pub fn note_read(&mut self, now: Time) {
        (self.read_at, self.awaited_since) = (now, None);
    }

    /// Adds the other nodes' sources to this one's.
    pub fn join(&self, sources: &mut Vec<Source>, node: Option<&str>, now: Time) -> RemoteLag {
        let here = sources.iter().filter_map(|own| own.digest.last_report()).reduce(f64::max);
        let own_count = sources.len();
        for part in self.contents.parts.values() {
            let is_same =
                |own: &&mut Source| Some(part.node()) == node && own.origin.id == part.origin.id;
            match sources[..own_count].iter_mut().find(is_same) {
                Some(own) if own.digest.position < part.digest.position => {
                    own.digest = part.digest.clone()
                }
                Some(_) => {}
                None => sources.push(part.source()),
            }
        }
        let lead = self.contents.lead().filter(|(_, at)| here.is_none_or(|here| here < at - 2.0));
        match lead.map(|(lead, _)| lead).filter(|lead| !lead.digest.has_exited()) {
            None => RemoteLag::Direct,
            Some(lead) if now - lead.as_of > UNHEARD => {
                RemoteLag::Lost(lead.node().to_owned(), lead.as_of)
            }
            Some(lead) => RemoteLag::Late((now - lead.as_of).max(0.0)),
        }
    }

    /// An agent that has lost its state goes on from what it had said of the source.
    pub fn hand_down(&self, source: &mut SourceState) {
        if self.contents.parts.is_empty()
            || source.is_half_read()
            || source.meta().inherited.is_some()
        {
            return;
        }
        let copy = self.contents.parts.get(&SharedSource::key_of(&source.meta().origin));
        if let Some(copy) = copy.filter(|copy| copy.found_at != source.meta().found_at)
            && !source.digest().holds(&copy.digest)
        {
            source.inherit(copy.digest.clone());
        }
    }

    pub fn hardware(&self, own: &GpuUsage, node: Option<&str>, now: Time) -> GpuUsage {
        let mut nodes = vec![own.clone()];
        for (name, (written, hardware)) in &self.contents.hardware {
            let mut other = GpuUsage::clone(hardware);
            if Some(name.as_str()) == node {
                nodes[0].inherit(&other);
                continue;
            }
            // What a node held when it last spoke, it holds until it should have spoken again.
            if let Some(last) = other.holdings.last().filter(|last| written - last.to < 30.0) {
                other.extend(now.clamp(last.to, last.to + UNHEARD));
            }
            nodes.push(other);
        }
        GpuUsage::sum(&nodes)
    }

    pub fn training(&self) -> impl Iterator<Item = &SharedSource> {
        self.contents.parts.values().filter(|part| part.digest.is_training())
    }

    pub fn add_pins(&mut self, pins: impl IntoIterator<Item = Pin>) {
        let before = self.pins.version();
        self.pins.merge(pins);
        self.version += u64::from(self.pins.version() != before);
    }

    /// Gives the listed jobs the ids that they have been exported under, and marks those that this
    /// agent does not export. With an exchange the leader pins new jobs; without one, this does.
    pub fn apply_pins(&mut self, jobs: &mut [AccountedJob], now: Time, settings: &JobSettings) {
        self.pins.apply(jobs);
        for job in jobs {
            let is_pinned = self.pins.contains(&job.id);
            if !settings.has_exchange && !is_pinned && !job.is_half_read {
                self.pins.merge([Pin::of(job, now)]);
            }
            let is_ours = !settings.has_exchange || (is_pinned && now < self.exported_until);
            job.is_withheld = !is_ours || !settings.exports(job);
        }
    }
}
