//! Computes one job's account, in several passes over its attempts.
//!
//! One pass is not enough, because three things that the layout needs come from the layout itself:
//!
//! 1. **What a pause usually costs.** If a checkpoint prints only its start and the next step is
//!    five minutes late, the job's other checkpoints say how much of that is a stall. So the
//!    attempts are laid out once to measure their pauses, and again with what that showed.
//! 2. **Where unlogged checkpoints are.** They show only as a pattern among the delays of a
//!    finished layout. They also change what a restart can have restored. So if a pattern is found,
//!    the attempts are resolved again with those checkpoints, and both layouts are repeated.
//! 3. **Which delays are routine.** A delay is a stall only if the job has few like it. If some
//!    turn out to recur, the attempts are laid out once more.
//!
//! That makes two layouts for most jobs, and never more than five. Rollbacks, causes and the status
//! are worked out once, from the last layout.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use super::account::Account;
use super::after_last_step::{self, AttemptEnd};
use super::attempt_timeline::{TimelineInputs, TypicalCosts};
use super::data_waits::DataWaits;
use super::held_start::{self, Holdings};
use super::recurring::{ExpectedDelays, RecurringDelays};
use super::resolved_attempt::{self, ResolvedAttempt};
use super::status::{self, JobEnd};
use super::step_baseline::StepBaseline;
use super::{diverged_steps, gpu_count, rollback, stall_deadline};
use crate::ledger::attempts::attempt::Attempt;
use crate::ledger::attempts::cause;
use crate::ledger::attempts::job_split::JobAttempts;
use crate::ledger::attempts::track::TrackPoint;
use crate::ledger::checkpoints::index::CheckpointIndex;
use crate::ledger::checkpoints::pause::Pause;
use crate::ledger::checkpoints::restore::RestoreBasis;
use crate::ledger::checkpoints::unlogged::UnloggedCheckpoints;
use crate::ledger::normalize::lookup::Positions;
use crate::ledger::totals::compacted::CompactedJob;
use crate::ledger::{LedgerInput, View};
use crate::model::event::ProfileFlags;
use crate::model::snapshot::Status;
use crate::util::time::Time;

/// Returns the account of one job. `is_last` says that the workload has no later job, and
/// `compacted` is the job's history before the cut. The caller sets `is_first`.
pub fn account_for<'a>(
    workload: &'a LedgerInput,
    job: JobAttempts<'a>,
    holdings: Holdings<'a>,
    view: View,
    is_last: bool,
    compacted: Option<&'a CompactedJob>,
) -> Account<'a> {
    let profiles = identified_profiles(job.attempts);
    let end = JobEnd::decide(workload, job, &profiles, view, is_last);

    let layout = JobLayout {
        attempts: job.attempts,
        starts: held_start::per_attempt(job.attempts, workload, holdings, compacted.is_some()),
        compacted,
        end,
        arrival_delay_secs: workload.remote_lag_secs
            + job.attempts.last().map_or(0.0, Attempt::flush_delay_secs),
        is_live: matches!(view, View::Live { timed_out: false, .. })
            && end.status != Status::Succeeded,
        has_rollouts: (job.attempts.iter().flat_map(|attempt| &attempt.sources))
            .flat_map(|events| events.profile_matches())
            .any(|matched| matched.identified && matched.has_rollouts),
    };
    let mut attempts = layout.lay_out_all_passes(&profiles);

    let last_attempt_died = matches!(end.last_attempt, AttemptEnd::Died { .. });
    let mut joined = rollback::apply(&mut attempts, last_attempt_died, end.timeline_end, compacted);
    let diverged_secs = diverged_steps::discard(&mut joined, &attempts, compacted);
    for resolved in attempts.iter_mut().filter(|resolved| resolved.rollback.is_some()) {
        resolved.cause = cause::with_gpu_faults(resolved.attempt, &workload.gpu_usage.faults);
    }
    let stall_deadline = if end.status == Status::Training {
        stall_deadline::for_running_job(&attempts, &profiles, &workload.config.deadlines)
    } else {
        None
    };
    let count_at_cut = compacted.and_then(|compacted| compacted.gpu_count.as_ref());
    let mut account = Account {
        workload,
        start_reason: job.start_reason,
        profiles,
        attempts,
        timeline: joined.segments,
        status: end.status,
        end_rule: end.rule,
        now: end.timeline_end,
        compacted,
        lost_before_cut: joined.lost_before_cut,
        diverged_secs,
        is_first: true,
        is_last,
        gpu_counts: gpu_count::per_attempt(job.attempts, workload, count_at_cut, end.timeline_end),
        held_gpus: holdings.gpu_counts,
        stall_deadline,
    };
    (account.status, account.end_rule) = status::refine(&account, end.present);
    account
}

/// Returns the profiles that identified the attempts' logs, with the highest priority first. Those
/// of event files come after those of logs, and last if they show no steps.
fn identified_profiles<'a>(attempts: &[Attempt<'a>]) -> Vec<&'a ProfileFlags> {
    let sources = attempts.iter().flat_map(|attempt| &attempt.sources);
    let mut profiles: Vec<&ProfileFlags> = sources
        .flat_map(|events| events.profile_matches())
        .filter(|matched| matched.identified)
        .map(|matched| &*matched.traits)
        .collect();
    let with_steps: BTreeSet<&str> = (attempts.iter().flat_map(|attempt| &attempt.sources))
        .flat_map(|events| {
            let digest = &events.source.digest;
            digest.series.iter().map(|series| digest.profiles[series.profile].traits.name.as_str())
        })
        .collect();
    profiles.sort_by_key(|profile| {
        let has_steps = profile.reads_event_files && with_steps.contains(profile.name.as_str());
        Reverse((!profile.reads_event_files, has_steps, profile.priority, &profile.name))
    });
    profiles.dedup_by_key(|profile| &profile.name);
    profiles
}

/// Returns the pattern of the job's checkpoints, if it has logged none and its delays show one. If
/// it has logged some, event files may still show attempts whose log was overwritten.
fn find_unlogged_checkpoints(
    attempts: &[ResolvedAttempt<'_>],
    profiles: &[&ProfileFlags],
) -> Option<UnloggedCheckpoints> {
    let saves_periodically =
        profiles.iter().any(|profile| profile.periodic_saves.unwrap_or(profile.silent_saves));
    let has_logged =
        |resolved: &ResolvedAttempt<'_>| resolved.pauses.iter().any(Pause::is_checkpoint);
    let mut delays = resolved_attempt::delays(attempts);
    if attempts.iter().any(has_logged) {
        delays.retain(|delays| {
            let resolved = &attempts[delays.index];
            !has_logged(resolved) && resolved.attempt.opened_event_file_at().is_some()
        });
    }
    // The first attempt's restore is a round number from another log, and fits many periods.
    let restored_steps = attempts[1..]
        .iter()
        .filter_map(|resolved| resolved.restored.as_ref())
        .filter(|restored| restored.basis != RestoreBasis::Assumed)
        .map(|restored| restored.step);
    UnloggedCheckpoints::find(&delays, saves_periodically, restored_steps)
}

/// What one layout of a job shows, and the next one needs.
#[derive(Default)]
struct Learned {
    typical_costs: TypicalCosts,
    /// The pace for attempts that are too short to show theirs, and follow none that does.
    fallback_baseline: Option<StepBaseline>,
    recurring: RecurringDelays,
}

/// The inputs that stay the same in all passes over a job.
struct JobLayout<'a> {
    attempts: &'a [Attempt<'a>],
    /// When each attempt's time begins.
    starts: Vec<Time>,
    compacted: Option<&'a CompactedJob>,
    end: JobEnd,
    /// How late the job's steps arrive here, if another node reads them or an event file holds them.
    arrival_delay_secs: f64,
    /// The last attempt is being followed, and has not ended.
    is_live: bool,
    has_rollouts: bool,
}

impl<'a> JobLayout<'a> {
    fn lay_out_all_passes(&self, profiles: &[&ProfileFlags]) -> Vec<ResolvedAttempt<'a>> {
        let (mut attempts, mut learned) = self.resolve_and_lay_out(None);
        // Rollouts have a period of their own, on which checkpoints and restores fall as well.
        if !self.has_rollouts
            && let Some(unlogged) = find_unlogged_checkpoints(&attempts, profiles)
        {
            (attempts, learned) = self.resolve_and_lay_out(Some(unlogged));
        }
        let expected = ExpectedDelays {
            has_rollouts: self.has_rollouts,
            has_silent_pauses: profiles.first().is_some_and(|profile| profile.silent_saves),
        };
        learned.recurring = RecurringDelays::find(&resolved_attempt::delays(&attempts), expected);
        if !learned.recurring.is_empty() {
            self.lay_out(&mut attempts, &learned);
        }
        attempts
    }

    /// Resolves the attempts and lays them out twice: to measure the pauses, and with their costs.
    fn resolve_and_lay_out(
        &self,
        unlogged: Option<UnloggedCheckpoints>,
    ) -> (Vec<ResolvedAttempt<'a>>, Learned) {
        let mut attempts =
            resolved_attempt::resolve(self.attempts, unlogged, self.compacted, self.is_live);

        self.lay_out(&mut attempts, &Learned::default());

        resolved_attempt::learn_from_other_checkpoints(&mut attempts);
        let learned = Learned {
            typical_costs: resolved_attempt::typical_costs(&attempts),
            fallback_baseline: best_baseline(&attempts),
            recurring: RecurringDelays::default(),
        };
        self.lay_out(&mut attempts, &learned);
        (attempts, learned)
    }

    /// Lays out each attempt in turn, replacing its timeline. An attempt that is too short to show
    /// its pace borrows that of the latest earlier one that does, or else the learned one.
    fn lay_out(&self, attempts: &mut [ResolvedAttempt<'_>], learned: &Learned) {
        let mut fallback_baseline = learned.fallback_baseline;
        let step_profile = self.attempts[0].sources[0].precedence.step_profile();
        let mut previous_end: Option<Time> = None;
        let mut checkpoints = CheckpointIndex::default();
        for index in 0..attempts.len() {
            let resolved = &attempts[index];
            let attempt = resolved.attempt;
            let next = attempts.get(index + 1);
            let (ending, end) = self.ending_of(attempt, next.is_none());
            let start = self.starts[index].max(previous_end.unwrap_or(f64::MIN));
            let bar_appeared = resolved.track.as_ref().and_then(|track| track.bar_appeared);
            let inputs = TimelineInputs {
                attempt_index: index,
                start,
                earliest: previous_end.unwrap_or(attempt.earliest.min(start)),
                loop_began: bar_appeared.or(attempt.loop_began()),
                base_step: resolved.base_step(),
                track: resolved.track.as_ref(),
                pauses: &resolved.pauses,
                checkpoint_positions: Positions::matching(&resolved.pauses, |pause| {
                    pause.is_checkpoint()
                }),
                warmup_steps: step_profile.map_or(0.0, |profile| profile.warmup_steps.into()),
                has_uneven_steps: step_profile.is_some_and(|profile| profile.uneven_steps),
                excused_periods: &excused_periods(attempt, end),
                has_rollouts: self.has_rollouts,
                shows_delays: resolved
                    .track
                    .as_ref()
                    .is_none_or(|track| track.timed && !track.interpolated),
                recurring: &learned.recurring,
                data_waits: DataWaits::find(attempt),
                typical_costs: learned.typical_costs,
                fallback_baseline,
            };
            let restored_later = next.and_then(|next| {
                checkpoints.add(index, &resolved.pauses);
                restore_without_checkpoint(next, &checkpoints)
            });
            let mut timeline = inputs.lay_out(restored_later);
            after_last_step::lay_out(&inputs, &mut timeline, ending, end, self.arrival_delay_secs);

            if let Some(baseline) = timeline.baseline
                && timeline.undisturbed.steps > 0.0
                && (baseline.is_reliable() || fallback_baseline.is_none())
            {
                fallback_baseline = Some(baseline);
            }
            previous_end = Some(timeline.cursor);
            attempts[index].start = timeline.segments.first().map_or(start, |first| first.start);
            attempts[index].timeline = timeline;
        }
    }

    /// Returns how an attempt ends, and when. An attempt that another one followed died, unless it
    /// is known to have succeeded.
    fn ending_of(&self, attempt: &Attempt<'_>, is_last: bool) -> (AttemptEnd, Time) {
        if is_last {
            match self.end.last_attempt {
                died @ AttemptEnd::Died { .. } => (died, attempt.end),
                ending => (ending, self.end.timeline_end),
            }
        } else if attempt.finished() {
            (AttemptEnd::finished(attempt), attempt.end)
        } else {
            (AttemptEnd::died(attempt), attempt.end)
        }
    }
}

/// Returns the baseline that rests on the most intervals, among attempts with undisturbed steps.
fn best_baseline(attempts: &[ResolvedAttempt<'_>]) -> Option<StepBaseline> {
    attempts
        .iter()
        .filter(|resolved| resolved.timeline.undisturbed.steps > 0.0)
        .filter_map(|resolved| resolved.timeline.baseline)
        .max_by(|a, b| a.intervals.total_cmp(&b.intervals))
}

/// Returns the step that `next` restored, with its start, if no known checkpoint has that step. The
/// restore is then the only proof that the attempt before it got so far.
fn restore_without_checkpoint(
    next: &ResolvedAttempt<'_>,
    checkpoints: &CheckpointIndex,
) -> Option<TrackPoint> {
    let restored = next.restored.as_ref()?;
    let is_known = resolved_attempt::restored_checkpoint(checkpoints, restored).is_some();
    (!is_known).then_some(TrackPoint { step: restored.step, at: next.attempt.start })
}

/// Returns the periods of an attempt that are never a stall, however long (rule 6): the phases that
/// a profile calls productive, and the times in which the log was lost or not read.
fn excused_periods(attempt: &Attempt<'_>, end: Time) -> Vec<Range<Time>> {
    let phases = || {
        let matches = attempt.sources.iter().flat_map(|events| events.profile_matches());
        matches.map(|matched| &matched.phases)
    };
    let ended_phases = phases()
        .flat_map(|phases| &phases.ended)
        .filter(|phase| phase.productive)
        .map(|phase| phase.start..phase.end);
    let open_phases = phases()
        .flat_map(|phases| phases.open())
        .filter(|phase| phase.productive)
        .map(|phase| phase.start..end);
    let gaps = (attempt.sources.iter())
        .flat_map(|events| &events.source.digest.gaps)
        .map(|gap| gap.from.max(attempt.start)..gap.to);
    let unread = attempt.abandoned().map(|(_, since)| since..end);
    ended_phases
        .chain(open_phases)
        .chain(gaps)
        .chain(unread)
        .filter(|period| (attempt.start..end).contains(&period.start))
        .collect()
}
