//! An attempt: one start of a job until it stops, with the events of all its replicas (rule 2).

use std::sync::Arc;

use super::process_span::Restart;
use super::track::{SeriesPart, Track};
use super::writers::WritersEnd;
use crate::ledger::Source;
use crate::ledger::normalize::lookup::TIE_BREAK_SECS;
use crate::ledger::normalize::source_events::SourceEvents;
use crate::model::digest::{Abandoned, EventKind, LifecycleEvent, Quote, QuotedLine};
use crate::model::event::{Confirmed, ProfileFlags, Reason, Role};
use crate::model::event_file::MAX_FLUSH_DELAY_SECS;
use crate::model::origin::{BatchJobInfo, PodMembership};
use crate::model::snapshot::MissingRank;
use crate::model::snapshot::start_reason::StartReason;
use crate::util::time::Time;

/// The clocks of two nodes are assumed to differ by less than this. A larger value would tolerate
/// worse clocks, but would take more quick restarts for replicas.
pub const MAX_CLOCK_SKEW_SECS: f64 = 30.0;

/// One start of a job, until it stops.
///
/// `split::into_attempts` builds a workload's attempts in order of time, and they do not change
/// afterwards. They do not overlap: `start <= end <=` the next attempt's `start`. An attempt holds
/// only what its own lines show. What depends on other attempts, such as the step that it restored,
/// is in `ResolvedAttempt`.
pub struct Attempt<'a> {
    /// The time of the attempt's first line, or of its process's start if that was seen.
    pub start: Time,
    /// Why the attempt is not part of the previous one.
    pub start_reason: AttemptStart,
    /// The line that showed a restart inside a log, if the reader quoted it.
    pub restart_line: Option<&'a Arc<QuotedLine>>,
    /// The earliest time at which its first steps can have begun: the end of the previous attempt
    /// if it starts in the middle of a source, and otherwise `start`.
    pub earliest: Time,
    /// The time of the attempt's last line, or of its processes' end if that was seen.
    pub end: Time,
    /// Never empty. The first source is the one whose line opened the attempt.
    pub sources: Vec<&'a SourceEvents<'a>>,
    /// The attempt starts in the middle of its first source.
    pub starts_mid_source: bool,
    /// The lifecycle events of all replicas, sorted by time.
    pub events: Vec<SourcedEvent<'a>>,
    /// The step series of all replicas, from which `track` is merged.
    pub series_parts: Vec<SeriesPart<'a>>,
    /// `None` if the attempt printed no step line.
    pub track: Option<Track>,
    /// When the last step line with no step number came. That may be after the end of the track.
    pub last_unnumbered_step_at: Option<Time>,
    /// Why the attempt died, or `None` if no line shows that it did.
    pub cause: Option<Cause>,
    /// Set if the processes that wrote its logs were seen to end.
    pub writers_end: Option<WritersEnd>,
    /// Its container lives on, or was stopped from outside, so `end` is the last line of its
    /// training. A loop with no known end has this while it still runs.
    pub is_outlived: bool,
    /// It finished, and the next attempt trains something else. Only the user has made them one job.
    pub ends_stage: bool,
}

/// Why a process span opens a new attempt, and is not a replica of the current one.
/// `split::opens_attempt` applies these rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttemptStart {
    /// No span came before it.
    FirstLine,
    /// The span follows a restart inside its log, and no replica kept stepping through that.
    RestartInLog(Restart),
    /// The pod's owner, such as a JobSet, counts restarts of all its pods, and the count went up.
    OwnerRestarted,
    /// A container of the current attempt has ended, and was started again in the same pod.
    ContainerRestarted,
    /// The span takes the place of a replica that has ended, as a new pod with the same index does.
    ReplicaReplaced,
    /// The current attempt printed no step, and all its spans have ended, one of them in a failure.
    NewLogAfterFailure,
    /// The new log shows a process starting, although the current attempt was already training.
    NewLogWithStartLine,
    /// The new log has no start-up line, but it begins after all replicas that printed steps ended.
    NewLogAfterLastLine,
    /// The current attempt has an event file, and another process opened a new one.
    NewEventFile,
}

impl From<AttemptStart> for StartReason {
    fn from(start: AttemptStart) -> Self {
        match start {
            AttemptStart::FirstLine => Self::FirstLogLine,
            AttemptStart::RestartInLog(restart) => restart.into(),
            AttemptStart::OwnerRestarted => Self::WorkloadRestarted,
            AttemptStart::ContainerRestarted => Self::ContainerRestarted,
            AttemptStart::ReplicaReplaced => Self::ReplicaReplaced,
            AttemptStart::NewLogAfterFailure => Self::NewLogAfterFailure,
            AttemptStart::NewLogWithStartLine => Self::NewLogWithStartLine,
            AttemptStart::NewLogAfterLastLine => Self::NewLogAfterLastLine,
            AttemptStart::NewEventFile => Self::NewEventFile,
        }
    }
}

/// Why an end-of-training line does not end its attempt's training.
#[derive(Clone, Copy)]
pub enum FalseEnd {
    StepsFollowed,
    /// It follows a failure, and is not known to be the framework's own line.
    AfterFailure,
}

/// A lifecycle event, with the source that logged it.
#[derive(Clone, Copy)]
pub struct SourcedEvent<'a> {
    pub event: &'a LifecycleEvent,
    pub source_events: &'a SourceEvents<'a>,
}

impl<'a> SourcedEvent<'a> {
    /// Returns the flags of the profile that matched the event.
    pub fn profile(&self) -> &'a ProfileFlags {
        self.source_events.profile(self.event.profile)
    }

    /// Whether the event belongs to a checkpoint that counts only once it prints a done line.
    pub fn requires_done_line(&self) -> bool {
        match self.event.confirmed {
            Confirmed::Always => true,
            Confirmed::Sometimes => self.source_events.precedence.logs_checkpoint_done,
            Confirmed::Never => false,
        }
    }

    /// Whether a step line followed the event in the same instant.
    pub fn precedes_step_line(&self) -> bool {
        let digest = &self.source_events.source.digest;
        self.event
            .lanes_right_after
            .iter()
            .any(|lane| self.source_events.precedence.counts_steps(*lane, digest))
    }

    /// Returns the last step that was printed before the event, on the same stream.
    pub fn previous_step(&self) -> Option<u64> {
        self.source_events.precedence.step_before(self.event, &self.source_events.source.digest)
    }
}

impl<'a> Attempt<'a> {
    /// Returns the attempt's events of one kind, in order.
    pub fn events_of_kind(
        &self,
        kind: EventKind,
    ) -> impl DoubleEndedIterator<Item = &'a LifecycleEvent> {
        self.events.iter().map(|line| line.event).filter(move |event| event.kind == kind)
    }

    /// Returns when the attempt's process opened its first event file, if it wrote one.
    pub fn opened_event_file_at(&self) -> Option<Time> {
        let mut lines = self.events.iter();
        let opening = lines.find(|line| line.source_events.is_event_file_opening(line.event));
        opening.map(|line| line.event.at)
    }

    /// Returns how late the attempt's steps may be written to its event files, or 0 if a log shows
    /// them at once.
    pub fn flush_delay_secs(&self) -> f64 {
        let files =
            self.sources.iter().filter_map(|events| events.source.digest.event_file.as_ref());
        let delays = files.map(|file| file.flush_delay_secs.unwrap_or(MAX_FLUSH_DELAY_SECS));
        delays.reduce(f64::min).unwrap_or(0.0)
    }

    /// Whether the profile that counts the job's steps has a flag.
    pub fn step_profile_has(&self, flag: impl Fn(&ProfileFlags) -> bool) -> bool {
        self.sources[0].precedence.step_profile().is_some_and(flag)
    }

    /// Whether the attempt has a step line, or an event that a framework's profile matched.
    pub fn shows_training(&self) -> bool {
        self.track.is_some() || self.events.iter().any(|line| !line.profile().fragment)
    }

    /// Whether the attempt got as far as its training loop, which a step line, a start-of-training
    /// line or a checkpoint shows.
    pub fn began_training(&self) -> bool {
        let is_in_loop = |line: &SourcedEvent<'_>| {
            matches!(
                line.event.kind,
                EventKind::TrainStart | EventKind::SaveStart | EventKind::SaveDone
            ) || (line.event.kind == EventKind::End && line.profile().silent_steps)
        };
        self.track.is_some() || self.events.iter().any(is_in_loop)
    }

    /// Returns when the training loop began, if a line with a timestamp says so.
    pub fn loop_began(&self) -> Option<Time> {
        self.events_of_kind(EventKind::TrainStart).find(|event| event.timed).map(|event| event.at)
    }

    /// Returns the time of the end-of-training line, unless it is doubted.
    pub fn end_line_at(&self) -> Option<Time> {
        self.end_lines().find(|(_, doubt)| doubt.is_none()).map(|(event, _)| event.at)
    }

    /// Returns the end-of-training lines in order, each with the reason not to believe it, if any.
    pub fn end_lines(&self) -> impl Iterator<Item = (&'a LifecycleEvent, Option<FalseEnd>)> {
        let earliest = self.numbered_track().map_or(f64::MIN, |track| {
            // Without times, only the total shows that later step lines were merely buffered.
            let may_be_late = track.timed || self.reached_total();
            track.last().at - if may_be_late { MAX_CLOCK_SKEW_SECS } else { 0.0 }
        });
        // A batch script may echo "Training completed" whatever became of its command. So a line
        // that no framework is known to print does not outweigh a failure after the last step.
        let last_step_at = self.track.as_ref().map_or(f64::MIN, |track| track.last().at);
        let failed_at = self.events.iter().find_map(|line| {
            let is_root = line.event.failure()?.role == Role::Root;
            (is_root && line.event.at >= last_step_at).then_some(line.event.at)
        });
        let ends = self.events.iter().filter(|line| line.event.kind == EventKind::End);
        ends.map(move |line| {
            let follows_failure = failed_at.is_some_and(|at| at <= line.event.at);
            let doubt = if line.event.at < earliest {
                Some(FalseEnd::StepsFollowed)
            } else if follows_failure && line.profile().silent_end && !line.profile().fragment {
                Some(FalseEnd::AfterFailure)
            } else {
                None
            };
            (line.event, doubt)
        })
    }

    /// Returns a time by which training had ended: that of the end-of-training line, or that of the
    /// attempt's last line if the end-of-training line has no timestamp.
    pub fn ended_by(&self) -> Option<Time> {
        let at = self.end_line_at()?;
        let is_timed =
            self.events_of_kind(EventKind::End).any(|event| event.at == at && event.timed);
        Some(if is_timed { at } else { self.end })
    }

    /// Whether the attempt ended without a failure, as its log or its exit status says.
    pub fn succeeded(&self) -> bool {
        self.has_no_failure() && (self.end_line_at().is_some() || self.exited_cleanly())
    }

    /// Whether the attempt ended without a failure, or did all its steps and shows none.
    pub fn finished(&self) -> bool {
        self.succeeded()
            || self.is_outlived
            || self.ends_stage
            || (self.has_no_failure() && self.reached_total())
    }

    /// Whether whatever the attempt's pod runs next is no part of its job.
    pub fn has_finished_for_good(&self) -> bool {
        self.is_outlived
            || (self.may_outlive_training() && self.has_no_failure() && self.did_last_step())
    }

    /// Whether the attempt's pods are of a kind that need not end when a training does.
    pub fn may_outlive_training(&self) -> bool {
        self.pods().any(|pod| pod.owner.is_service() || pod.is_interactive || pod.owner.is_bare())
    }

    /// Whether no step line is left to come. A framework that prints an end line must reach its
    /// total, because that line will show whether any unprinted steps ran.
    pub fn did_last_step(&self) -> bool {
        self.reached_total()
            || (self.step_profile_has(|profile| profile.silent_end)
                && self.track.as_ref().is_some_and(|track| track.step_lines > 1)
                && self.printed_last_step_line())
    }

    /// Returns the longest that the steps after the last step line can take, if it `did_last_step`.
    pub fn unprinted_secs(&self) -> f64 {
        match &self.track {
            Some(track) if !self.reached_total() => track.last_interval_secs(),
            _ => 0.0,
        }
    }

    /// Returns the time of the last step line, with or without a number.
    pub fn last_step_at(&self) -> Option<Time> {
        let at = self.track.as_ref()?.last().at;
        Some(self.last_unnumbered_step_at.map_or(at, |unnumbered| unnumbered.max(at)))
    }

    /// Whether the attempt's processes are gone after some steps, and nothing shows a failure or
    /// steps left to do. It has then finished, unless another attempt continues its steps.
    pub fn stopped_silently(&self) -> bool {
        self.writers_end.is_some()
            && self.has_no_failure()
            && self.track.is_some()
            && self.steps_left().is_none()
    }

    /// Whether the attempt's process is known to have exited with success. If the attempt has
    /// several pods, all of them must have.
    pub fn exited_cleanly(&self) -> bool {
        let mut pods = self
            .sources_ending_here()
            .filter(|source| source.origin.pod.is_some() && !source.origin.is_in_volume);
        self.sources_ending_here().any(|source| source.digest.exited_cleanly)
            && pods.all(|source| source.digest.exited_cleanly)
    }

    /// Whether the scheduler or the launcher has said that it will not start the job again.
    pub fn is_final(&self) -> bool {
        self.sources_ending_here().any(|source| source.digest.exit_is_final)
    }

    /// Returns why, and since when, one of the attempt's training logs is no longer read. That does
    /// not matter once the attempt has reached its last step, so the result is then `None`.
    pub fn abandoned(&self) -> Option<(Abandoned, Time)> {
        if self.reached_total() {
            return None;
        }
        self.sources_ending_here()
            .filter(|source| source.digest.is_training())
            .find_map(|source| Some((source.digest.abandoned?, source.digest.span?.1)))
    }

    /// Returns the sources that hold no later attempt. A source's exit applies only to its last
    /// one.
    fn sources_ending_here(&self) -> impl Iterator<Item = &Source> {
        self.sources.iter().filter(|events| events.span.1 <= self.end).map(|events| events.source)
    }

    pub fn pods(&self) -> impl Iterator<Item = &'a PodMembership> {
        self.sources.iter().filter_map(|events| events.source.origin.pod.as_ref())
    }

    /// Returns the largest number of GPUs that was printed from the attempt's start until `end`, as in
    /// `using world size: 8`.
    pub fn logged_gpus_until(&self, end: Time) -> Option<u32> {
        let printed = self.sources.iter().flat_map(|events| &events.source.digest.gpu_counts);
        // The line may be the one that starts an attempt, and then belongs to that attempt.
        let own = printed.filter(|(at, _)| (self.start..end).contains(&(at + TIE_BREAK_SECS)));
        own.map(|(_, gpus)| *gpus).max()
    }

    /// Returns the number of ranks, if a line gave it.
    pub fn logged_world_size(&self) -> Option<u32> {
        self.logged_gpus_until(self.end)
    }

    /// Returns the batch scheduler's job that ran the attempt.
    pub fn scheduled(&self) -> Option<&'a BatchJobInfo> {
        self.sources.iter().find_map(|events| events.source.origin.scheduled.as_ref())
    }

    /// Whether the attempt shows neither a cause of death nor an unfinished checkpoint.
    pub fn has_no_failure(&self) -> bool {
        self.cause.is_none() && !self.has_unfinished_checkpoint()
    }

    pub fn reached_total(&self) -> bool {
        let Some((track, left)) = self.numbered_track().zip(self.steps_left()) else {
            return false;
        };
        // The last steps are often not printed, but a checkpoint may name the total.
        let mut later =
            self.events.iter().rev().take_while(|line| line.event.at >= track.last().at);
        left <= 0.0
            || later.any(|line| {
                matches!(line.event.kind, EventKind::SaveStart | EventKind::SaveDone)
                    && line.event.step >= track.total_steps
            })
    }

    /// Whether no further step line is due before the total, because the loop prints only some of
    /// its steps, or counts them from 0.
    pub fn printed_last_step_line(&self) -> bool {
        let Some((track, left)) = self.numbered_track().zip(self.steps_left()) else {
            return false;
        };
        // A bar skips steps, but always draws its last.
        let stride = if track.bar_appeared.is_some() { 1.0 } else { track.stride };
        self.reached_total() || left < stride || (track.first_step == 0.0 && left <= stride)
    }

    /// Returns how many steps remain after the last step line, if the total is known.
    pub fn steps_left(&self) -> Option<f64> {
        let track = self.numbered_track()?;
        let is_zero_based = self.step_profile_has(|profile| profile.zero_based);
        Some(track.total_steps? as f64 - track.last().step - f64::from(is_zero_based))
    }

    fn numbered_track(&self) -> Option<&Track> {
        self.track.as_ref().filter(|track| track.numbered)
    }

    /// Whether the last checkpoint must print a done line, and has not.
    pub fn has_unfinished_checkpoint(&self) -> bool {
        let Some(start) = self.events.iter().rfind(|line| line.event.kind == EventKind::SaveStart)
        else {
            return false;
        };
        let finishes_it = |done: &LifecycleEvent| {
            done.at >= start.event.at && (done.step.is_none() || done.step >= start.event.step)
        };
        start.requires_done_line() && !self.events_of_kind(EventKind::SaveDone).any(finishes_it)
    }
}

/// Why an attempt died.
#[derive(Clone, Debug)]
pub struct Cause {
    pub reason: Reason,
    /// The time of the first failure line, which need not be the line that is blamed.
    pub at: Time,
    /// Set only if a single node is to blame.
    pub node: Option<String>,
    pub rank: Option<u32>,
    /// The UUID of the GPU whose fault is to blame.
    pub gpu: Option<String>,
    /// The log line that is blamed, or a sentence that explains the reason if there is no line.
    pub evidence: String,
    /// Empty unless the cause is a time-out.
    pub hang: Hang,
    pub basis: CauseBasis,
    /// The log line that is blamed, if the reader quoted it.
    pub quote: Quote,
}

/// What the logs show of a hang. `hang` finds it.
#[derive(Clone, Debug, Default)]
pub struct Hang {
    pub missing_ranks: Vec<MissingRank>,
    /// Says why these ranks are named, or why none can be.
    pub evidence: Option<String>,
    /// The missing ranks are no more than the waiters. Otherwise the waiters are the odd ones.
    pub are_few_missing: bool,
}

/// What showed the cause of a death.
#[derive(Clone, Copy, Debug)]
pub enum CauseBasis {
    /// A failure line with this role.
    Line(Role),
    NonFiniteLoss,
    GpuFault,
}
