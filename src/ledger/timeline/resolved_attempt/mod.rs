//! Resolves each attempt's checkpoints and restored step from the attempts before it, and learns
//! what the job's checkpoints are like from all of them.

mod divergence;

use std::collections::BTreeMap;

use super::attempt_timeline::{AttemptTimeline, TypicalCosts};
use super::evidence::CostRule;
use crate::ledger::attempts::attempt::{Attempt, Cause};
use crate::ledger::attempts::track::Track;
use crate::ledger::checkpoints::collect;
use crate::ledger::checkpoints::delay_period::AttemptDelays;
use crate::ledger::checkpoints::index::{CheckpointIndex, PauseLocation};
use crate::ledger::checkpoints::pause::{self, Pause, PauseKind};
use crate::ledger::checkpoints::restore::{self, RestoreBasis, RestoreContext, Restored};
use crate::ledger::checkpoints::unlogged::UnloggedCheckpoints;
use crate::ledger::totals::compacted::CompactedJob;
use crate::ledger::totals::divergence::Divergence;
use crate::model::snapshot::{Category, Segment};
use crate::util::statistics::median;
use crate::util::time::Time;

/// If pauses that print only their end seem to take more than this share of the time between step
/// lines, the steps have run in that time too.
const MAX_END_ALONE_SHARE: f64 = 0.75;
/// The last checkpoint's cost is no estimate for the others if it exceeds this share of a reporting
/// interval. It then holds something else, such as a final evaluation.
const MAX_ESTIMATE_INTERVAL_SHARE: f64 = 0.5;

/// An attempt, with what the rest of its job shows about it.
///
/// `passes` fills it in three steps. [`resolve`] sets the track, the pauses and the restore. Laying
/// the attempt out sets `timeline` and `start`. Applying the rollbacks sets `rollback` and `cause`.
/// In an `Account`, all three are done.
pub struct ResolvedAttempt<'a> {
    pub attempt: &'a Attempt<'a>,
    /// The attempt's track, with step numbers and a stride filled in where its own lines lack them.
    pub track: Option<Track>,
    /// In the order of training.
    pub pauses: Vec<Pause>,
    /// What the attempt continued from, once its log shows that.
    pub restored: Option<Restored>,
    /// Where the next attempt continues if nothing says otherwise: the last complete checkpoint
    /// from before any divergence.
    pub resume_point: Restored,
    /// Set if the attempt's model diverged, or was restored from one that had.
    pub divergence: Option<Divergence>,
    /// The attempt's own timeline, in which its steps are productive even if they were lost later.
    pub timeline: AttemptTimeline,
    /// Where that timeline starts. It is before the first line if the attempt held GPUs by then, or
    /// if the log begins with a step line.
    pub start: Time,
    /// Set if the attempt was interrupted.
    pub rollback: Option<Rollback>,
    /// The cause of that interruption, with the faults of its GPUs taken into account.
    pub cause: Option<Cause>,
}

impl ResolvedAttempt<'_> {
    /// Returns the last step done before the attempt. From scratch that is 0, or -1 if the
    /// framework's first step is step 0.
    pub fn base_step(&self) -> f64 {
        match &self.restored {
            Some(restored) if restored.step > 0.0 && !restored.counts_anew => restored.step,
            _ if self.track.is_some()
                && self.attempt.step_profile_has(|profile| profile.zero_based) =>
            {
                -1.0
            }
            _ => 0.0,
        }
    }

    /// Returns the stall that ended with the attempt's death.
    pub fn fatal_stall(&self) -> Option<&Segment> {
        let last = self.timeline.segments.last()?;
        (last.category == Category::Stall && self.rollback.is_some()).then_some(last)
    }

    /// Returns the seconds for which the pause with this index blocked training, if that is known.
    pub fn pause_cost(&self, index: usize) -> Option<f64> {
        let cost = self.timeline.pause_costs[index];
        (self.pauses[index].is_measured() || cost > 0.0).then_some(cost)
    }

    /// Returns the rule that decided the cost of the pause with this index.
    pub fn cost_rule(&self, index: usize) -> CostRule {
        self.timeline.cost_rules[index]
    }

    fn pauses_with_costs(&self) -> impl Iterator<Item = (&Pause, f64)> {
        self.pauses.iter().zip(self.timeline.pause_costs.iter().copied())
    }
}

/// What the interruption of an attempt discarded.
pub struct Rollback {
    /// Where training continued, or is assumed to continue.
    pub to: Restored,
    /// The index of the attempt whose log shows that, if one does.
    pub restored_by: Option<usize>,
    /// The checkpoint of that step, if the log shows it.
    pub checkpoint: Option<PauseLocation>,
    /// The seconds of lost work, by the index of the attempt that did it. Work from the compacted
    /// history counts for attempt 0.
    pub lost_by_attempt: BTreeMap<usize, f64>,
}

impl Rollback {
    /// Returns the seconds of lost work.
    pub fn lost_secs(&self) -> f64 {
        self.lost_by_attempt.values().sum()
    }
}

/// Works out each attempt's pauses and restored step, which depend on the attempts before it.
/// `is_live` says that the last attempt is being followed, and has not ended.
pub fn resolve<'a>(
    attempts: &'a [Attempt<'a>],
    unlogged: Option<UnloggedCheckpoints>,
    compacted: Option<&CompactedJob>,
    is_live: bool,
) -> Vec<ResolvedAttempt<'a>> {
    let job_steps = JobSteps::new(attempts);
    let mut resolved: Vec<ResolvedAttempt<'a>> = Vec::new();
    let mut checkpoints = CheckpointIndex::default();
    let mut last_printed_step = 0.0;
    for attempt in attempts {
        let assumed = match resolved.last() {
            Some(previous) if previous.attempt.ends_stage => {
                (checkpoints, last_printed_step) = (CheckpointIndex::default(), 0.0);
                Restored::from_scratch(RestoreBasis::Assumed)
            }
            Some(previous) => {
                checkpoints.add(resolved.len() - 1, &previous.pauses);
                if let Some(track) = &previous.track {
                    last_printed_step = track.last().step;
                }
                previous.resume_point.clone()
            }
            None => compacted
                .map(CompactedJob::last_checkpoint)
                .unwrap_or_else(|| Restored::from_scratch(RestoreBasis::Assumed)),
        };
        let context = RestoreContext {
            checkpoints: &checkpoints,
            assumed: &assumed,
            reached: last_printed_step.max(assumed.step),
            has_step_numbers: job_steps.has_numbers,
            epochs_per_line: job_steps.epochs_per_line,
        };
        let is_cut = compacted.is_some() && resolved.is_empty();
        let is_running = is_live && resolved.len() + 1 == attempts.len();
        resolved.push(resolve_attempt(attempt, &job_steps, &context, unlogged, is_running));
        if let [.., previous, ResolvedAttempt { restored: Some(restored), .. }] = &mut resolved[..]
        {
            add_checkpoint_with_lost_line(previous, restored.step);
        }
        divergence::resolve_last(&mut resolved, compacted.and_then(|job| job.divergence));
        if let Some(last) = resolved.last_mut() {
            last.resume_point = resume_point(last, &assumed, is_cut);
        }
    }
    resolved
}

fn resolve_attempt<'a>(
    attempt: &'a Attempt<'a>,
    job_steps: &JobSteps,
    context: &RestoreContext<'_>,
    unlogged: Option<UnloggedCheckpoints>,
    is_running: bool,
) -> ResolvedAttempt<'a> {
    // Pauses are placed by step, so a track without numbers needs its restore first. With numbers
    // it is the other way round, because a pause may name the restored step.
    let mut track = attempt.track.clone();
    let mut restored = None;
    match &mut track {
        Some(track) if !track.numbered => {
            let found = restore::for_unnumbered_steps(attempt, track, context);
            track.assign_step_numbers(found.step, job_steps.stride_without_numbers(track));
            restored = Some(found);
        }
        Some(track) if track.step_lines == 1 => {
            track.stride = job_steps.stride_of_single_line(attempt, track);
        }
        _ => {}
    }
    let mut pauses = collect::pauses(attempt, track.as_ref(), is_running);
    if restored.is_none() {
        restored = restore::for_numbered_steps(attempt, track.as_ref(), &pauses, context);
    }
    if let Some((track, unlogged)) = track.as_ref().zip(unlogged)
        && !pauses.iter().any(Pause::is_checkpoint)
    {
        // A progress bar may show the restored step again, which is not saved again.
        let restored_step = restored.as_ref().map(|restored| restored.step);
        let mut inferred = unlogged.checkpoints(track, &pauses, attempt.end_line_at());
        inferred.retain(|checkpoint| checkpoint.step > restored_step);
        pauses.extend(inferred);
        pause::sort(&mut pauses);
    }

    ResolvedAttempt {
        attempt,
        track,
        pauses,
        restored,
        resume_point: Restored::default(),
        divergence: None,
        timeline: AttemptTimeline::default(),
        start: attempt.start,
        rollback: None,
        cause: None,
    }
}

/// Adds the checkpoint that the next attempt restored, if a kill lost its line in the log's buffer.
/// An event file still shows the steps around it, whose delay would otherwise pass for a stall.
fn add_checkpoint_with_lost_line(attempt: &mut ResolvedAttempt<'_>, restored_step: f64) {
    let last_checkpoint = attempt.pauses.iter().rfind(|pause| pause.is_checkpoint());
    if let Some(track) = &attempt.track
        && attempt.attempt.opened_event_file_at().is_some()
        && last_checkpoint.is_some_and(|last| {
            !last.is_inferred() && last.step.is_some_and(|step| step + track.stride < restored_step)
        })
        && restored_step < track.last().step
    {
        attempt.pauses.push(Pause::unlogged_checkpoint(restored_step, track, f64::MAX));
        pause::sort(&mut attempt.pauses);
    }
}

/// Returns where the attempt after this one continues if nothing says otherwise. `assumed` is the
/// same for the attempt before, and `is_cut` says that compaction has dropped this one's beginning.
fn resume_point(attempt: &ResolvedAttempt<'_>, assumed: &Restored, is_cut: bool) -> Restored {
    let is_usable = |pause: &&Pause| {
        pause.is_complete && pause.step.is_some() && !attempt.is_after_divergence(pause)
    };
    if let Some(checkpoint) = attempt.pauses.iter().rfind(is_usable) {
        return Restored::from_checkpoint(checkpoint, RestoreBasis::Assumed);
    }
    // After a cut, the first step line is only the first that was kept, and implies no restore.
    let trusted_restore = attempt.restored.as_ref().filter(|restored| {
        (!is_cut || restored.basis == RestoreBasis::Logged)
            && attempt.divergence.is_none_or(|divergence| restored.step <= divergence.healthy_step)
    });
    Restored {
        basis: RestoreBasis::Assumed,
        counts_anew: false,
        ..trusted_restore.unwrap_or(assumed).clone()
    }
}

/// What the step lines of all of a job's attempts show, for attempts whose own lines show too
/// little.
struct JobSteps {
    /// Some attempt's step lines have numbers, or no attempt has step lines.
    has_numbers: bool,
    /// From the longest attempt without step numbers.
    epochs_per_line: Option<f64>,
    /// The median seconds per step of the latest attempt with step numbers.
    step_time: Option<f64>,
    /// The steps between two step lines in the longest attempt with step numbers.
    stride: Option<f64>,
}

impl JobSteps {
    fn new(attempts: &[Attempt<'_>]) -> Self {
        let tracks = || attempts.iter().filter_map(|attempt| attempt.track.as_ref());
        let numbered = || tracks().filter(|track| track.numbered);
        Self {
            has_numbers: numbered().next().is_some() || tracks().next().is_none(),
            epochs_per_line: tracks()
                .filter(|track| !track.numbered)
                .max_by_key(|track| track.step_lines)
                .and_then(|track| track.epochs?.per_line),
            step_time: numbered().filter_map(median_step_time).next_back(),
            stride: numbered()
                .filter(|track| track.step_lines > 1)
                .max_by_key(|track| track.step_lines)
                .map(|track| track.stride),
        }
    }

    /// Returns how many steps an attempt's only step line stands for: as many as in other attempts,
    /// or as fit in the time since the loop began, or one epoch, or else 1.
    fn stride_of_single_line(&self, attempt: &Attempt<'_>, track: &Track) -> f64 {
        let by_step_time = attempt
            .loop_began()
            .zip(track.step_time)
            .map(|(began, step_time)| ((track.first.at - began) / step_time).round())
            .filter(|steps| (1.0..=track.first_step).contains(steps));
        let by_epoch = track
            .epoch_length
            .map(|steps| steps as f64)
            .filter(|steps| track.first_step % steps == 0.0);
        self.stride.or(by_step_time).or(by_epoch).unwrap_or(1.0)
    }

    /// Returns how many steps lie between step lines without numbers, going by the pace of an
    /// attempt with numbers. If there is none, each line counts as one step.
    fn stride_without_numbers(&self, track: &Track) -> f64 {
        median_step_time(track)
            .zip(self.step_time)
            .map(|(line_secs, step_secs)| (line_secs / step_secs).round())
            .filter(|stride| stride.is_normal())
            .unwrap_or(1.0)
    }
}

fn median_step_time(track: &Track) -> Option<f64> {
    median(track.stretches.iter().map(|stretch| (stretch.step_secs(), stretch.intervals)))
}

/// Fills in what a checkpoint's lines leave open with what the job's other checkpoints show. The
/// attempts must have been laid out, and have to be laid out again afterwards.
pub fn learn_from_other_checkpoints(attempts: &mut [ResolvedAttempt<'_>]) {
    // Between sparse step lines a checkpoint looks blocking whether it is or not. If one of them
    // visibly ran in the background, all are taken to have.
    let job_saves_in_background = pauses_followed_by_steps(attempts)
        .any(|(pause, cost)| pause.ran_in_background_silently(cost));
    // With a checkpoint in every interval, no interval has an excess. But the end-of-training line
    // times the last checkpoint, and that serves as an estimate for the others.
    let final_checkpoint_cost = attempts.iter().find_map(|resolved| {
        let end_line_at = resolved.attempt.end_line_at()?;
        let mut trailing =
            resolved.pauses_with_costs().skip(resolved.timeline.first_trailing_pause);
        let (_, cost) = trailing
            .find(|(pause, _)| pause.is_checkpoint() && pause.first_line_at < end_line_at)?;
        Some(cost)
    });

    for resolved in attempts {
        let needs_estimate = resolved.timeline.undisturbed.steps == 0.0;
        if needs_estimate {
            give_back_time_of_steps(resolved);
        }
        let interval_secs = resolved.track.as_ref().map_or(f64::MAX, Track::last_interval_secs);
        let estimate = final_checkpoint_cost
            .filter(|cost| *cost <= MAX_ESTIMATE_INTERVAL_SHARE * interval_secs);
        let has_ended = resolved.attempt.end_line_at().is_some();
        let checkpoints =
            resolved.pauses.iter_mut().enumerate().filter(|(_, pause)| pause.is_checkpoint());
        for (index, checkpoint) in checkpoints {
            let step_followed = index < resolved.timeline.first_trailing_pause;
            // After the last step of a finished job, a checkpoint has nothing to run beside.
            if job_saves_in_background && (step_followed || !has_ended) {
                checkpoint.move_to_background();
            } else if needs_estimate
                && step_followed
                && checkpoint.has_open_end()
                && !checkpoint.is_background()
            {
                checkpoint.duration = checkpoint.duration.or(estimate);
            }
        }
    }
}

/// Stops timing pauses from the step line before them, if that leaves the steps almost no time. In
/// this loop, the time before the result is the epoch's:
///
/// ```text
/// 10:00:00 epoch 1 loss 0.9
/// 10:05:00 val_loss 0.8
/// 10:05:02 epoch 2 loss 0.7
/// ```
fn give_back_time_of_steps(resolved: &mut ResolvedAttempt<'_>) {
    let Some(track) = &resolved.track else { return };
    let between_steps = resolved.timeline.first_trailing_pause;
    let claimed_secs: f64 = (resolved.pauses_with_costs().take(between_steps))
        .filter(|(pause, _)| pause.is_timed_by_end_alone())
        .map(|(_, cost)| cost)
        .sum();
    if claimed_secs > MAX_END_ALONE_SHARE * (track.last().at - track.first.at) {
        let is_unreliable =
            |pause: &&mut Pause| pause.is_timed_by_end_alone() || pause.shared_until().is_some();
        resolved.pauses[..between_steps]
            .iter_mut()
            .filter(is_unreliable)
            .for_each(Pause::leave_to_delay);
    }
}

/// Returns the pauses that a step followed, with their costs. The others may have been cut short.
fn pauses_followed_by_steps<'a>(
    attempts: &'a [ResolvedAttempt<'_>],
) -> impl Iterator<Item = (&'a Pause, f64)> {
    attempts.iter().flat_map(|resolved| {
        resolved.pauses_with_costs().take(resolved.timeline.first_trailing_pause)
    })
}

/// Returns the median cost of each kind of pause, in attempts that have been laid out once. Pauses
/// that shared a delay count only where the others show nothing.
pub fn typical_costs(attempts: &[ResolvedAttempt<'_>]) -> TypicalCosts {
    let alone = |kind| median_cost(attempts, kind, |rule| rule != CostRule::SharedDelay);
    let evaluation = alone(PauseKind::Evaluation);
    // The first layout gives a shared delay to the evaluation, so its surplus is the checkpoint.
    let by_difference = || {
        let shared = |rule| rule == CostRule::SharedDelay;
        Some((median_cost(attempts, PauseKind::Evaluation, shared)? - evaluation?).max(0.0))
    };
    TypicalCosts { checkpoint: alone(PauseKind::Checkpoint).or_else(by_difference), evaluation }
}

/// Returns the median cost of a kind of pause, in attempts that have been laid out.
pub fn typical_cost(attempts: &[ResolvedAttempt<'_>], kind: PauseKind) -> Option<f64> {
    median_cost(attempts, kind, |_| true)
}

/// Returns the median cost of the pauses of a kind that a step followed, and whose rule `counts`.
fn median_cost(
    attempts: &[ResolvedAttempt<'_>],
    kind: PauseKind,
    counts: impl Fn(CostRule) -> bool,
) -> Option<f64> {
    let rules = attempts.iter().flat_map(|resolved| {
        &resolved.timeline.cost_rules[..resolved.timeline.first_trailing_pause]
    });
    median(
        pauses_followed_by_steps(attempts)
            .zip(rules)
            .filter(|((pause, cost), rule)| pause.kind == kind && *cost > 0.0 && counts(**rule))
            .map(|((_, cost), _)| (cost, 1.0)),
    )
}

/// Returns the checkpoint that a restore loaded: the latest complete one of its step. An
/// unconfirmed one counts only if the restore is more than an assumption.
pub fn restored_checkpoint(
    checkpoints: &CheckpointIndex,
    restored: &Restored,
) -> Option<PauseLocation> {
    let at_step = checkpoints.at_step(restored.step)?;
    let was_loaded = restored.basis != RestoreBasis::Assumed;
    at_step.latest_complete.or(was_loaded.then_some(at_step.latest.location))
}

/// Returns the delays of each attempt that has printed steps. The attempts have been laid out.
pub fn delays<'a>(attempts: &'a [ResolvedAttempt<'_>]) -> Vec<AttemptDelays<'a>> {
    let with_index = attempts.iter().enumerate();
    with_index
        .filter_map(|(index, resolved)| {
            Some(AttemptDelays {
                index,
                track: resolved.track.as_ref()?,
                pauses: &resolved.pauses,
                slow_intervals: &resolved.timeline.slow_intervals,
            })
        })
        .collect()
}
