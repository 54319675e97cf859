//! Finds what a job's logs leave open about its time, and how many seconds each such doubt could
//! move into or out of productive time. `confidence` adds them up.
//!
//! Time that could only move between two other categories, as from a stall to rescheduling, is no
//! doubt, because goodput stays the same.

use super::clock::JobClock;
use super::{checkpoint_plan, remedy};
use crate::ledger::attempts::track::Track;
use crate::ledger::checkpoints::pause::Pause;
use crate::ledger::checkpoints::restore::RestoreBasis;
use crate::ledger::normalize::lookup::TIE_BREAK_SECS;
use crate::ledger::timeline::account::Account;
use crate::ledger::timeline::resolved_attempt::ResolvedAttempt;
use crate::model::digest::{Missing, TimeBasis};
use crate::model::event::ProfileAdvice;
use crate::model::snapshot::{Category, Caveat, Segment, Status, Times};

/// Step lines that reach the log more than this late were buffered, and not just read late.
const MAX_UNBUFFERED_LAG_SECS: f64 = 1.0;
/// Step lines that follow each other faster than this were flushed together, and their timestamps
/// were added afterwards.
const MIN_INTERVAL_SECS: f64 = 0.002;
/// About how long a process takes to import its framework and load a model, which a log with few
/// timestamps may not show at all.
const UNSEEN_STARTUP_SECS: f64 = 30.0;

/// A caveat, and the seconds that it could move. One caveat may have several of these.
pub struct Doubt {
    pub caveat: Caveat,
    pub seconds: f64,
}

/// Returns the doubts about the account's attempts, without those of its compacted history.
pub fn find(account: &Account<'_>) -> Vec<Doubt> {
    let Some(profile) = account.profiles.first() else { return Vec::new() };
    let mut pauses = account.attempts.iter().flat_map(|attempt| &attempt.pauses);
    let has_checkpoints = pauses.any(Pause::is_checkpoint)
        || account.compacted.is_some_and(|compacted| compacted.last_checkpoint().step > 0.0);
    let mut finder = Finder {
        account,
        advice: &profile.advice,
        basis: JobClock::for_account(account).basis,
        may_hide_checkpoints: !has_checkpoints
            && account.profiles.iter().any(|profile| profile.silent_saves)
            && !checkpoint_plan::logs_checkpoints(account),
        found: Vec::new(),
    };
    for (index, attempt) in account.attempts.iter().enumerate() {
        if let Some(track) = &attempt.track {
            finder.check_step_times(attempt, track);
            finder.check_pauses(attempt);
        }
        finder.check_rollback(attempt, account.attempts.get(index + 1));
    }
    finder.check_start();
    finder.check_divergence();
    finder.check_end();
    for gap in account.gaps() {
        let caveat = match gap.missing {
            Missing::Times => Caveat::ReadLate,
            Missing::Bytes(min_bytes) => Caveat::LogGap { gaps: 1, min_bytes },
            // `goodput run` reports these itself.
            Missing::Skipped => continue,
        };
        finder.add(caveat, gap.to - gap.from);
    }
    finder.found
}

/// Returns the stalls of an attempt that more steps followed.
pub fn survived_stalls<'a>(attempt: &'a ResolvedAttempt<'_>) -> impl Iterator<Item = &'a Segment> {
    attempt.timeline.segments.iter().filter(|segment| {
        segment.category == Category::Stall && Some(segment.end) <= attempt.timeline.last_step_at
    })
}

struct Finder<'a> {
    account: &'a Account<'a>,
    advice: &'a ProfileAdvice,
    basis: TimeBasis,
    /// The job shows no checkpoint, and its framework may write them without a line.
    may_hide_checkpoints: bool,
    found: Vec<Doubt>,
}

impl Finder<'_> {
    fn add(&mut self, caveat: Caveat, seconds: f64) {
        if seconds > 0.0 {
            self.found.push(Doubt { caveat, seconds });
        }
    }

    /// Checks whether anything shows the job before it opened its first event file. A dated log that
    /// begins before the first step shows as much as it would with no event file.
    fn check_start(&mut self) {
        let first = self.account.attempts[0].attempt;
        let first_step_at = first.track.as_ref().map_or(f64::MAX, |track| track.first.at);
        let mut files = first.sources.iter().flat_map(|events| &events.source.digest.event_file);
        let is_logged = files.any(|file| file.log_began_at.is_some_and(|at| at < first_step_at));
        if !is_logged
            && first.opened_event_file_at().is_some_and(|at| at < first.start + TIE_BREAK_SECS)
        {
            self.add(Caveat::StartBeforeEventFile, UNSEEN_STARTUP_SECS);
        }
    }

    /// Checks how well the step lines show when the steps ran.
    fn check_step_times(&mut self, attempt: &ResolvedAttempt<'_>, track: &Track) {
        let times = Times::between(&attempt.timeline.segments, f64::MIN, f64::MAX);
        let opening_secs = times[Category::Startup] + times[Category::Resume];
        let interval_secs = interval_secs(attempt);
        let buffered = || Caveat::BufferedSteps(remedy(&self.advice.steps));

        let has_pace = attempt.timeline.baseline.is_some_and(|baseline| baseline.is_reliable());
        if track.is_buffered() {
            // Even a lone flush, which takes no time, must get the caveat.
            self.add(buffered(), times.total().max(TIE_BREAK_SECS));
        } else if !has_pace && track.step_time.is_none() {
            self.add(Caveat::FewStepLines, opening_secs + times[Category::Productive]);
        } else if interval_secs < MIN_INTERVAL_SECS && track.bar_appeared.is_none() {
            self.add(buffered(), times.total());
        }
        if !track.numbered {
            // Up to one interval of steps may have run after the last line.
            self.add(Caveat::UnnumberedSteps(remedy(&self.advice.step_numbers)), interval_secs);
            if track.lag > MAX_UNBUFFERED_LAG_SECS && !track.is_buffered() {
                self.add(Caveat::BufferedSteps(remedy(&self.advice.steps)), track.lag);
            }
        }
        if track.interpolated {
            self.add(Caveat::InterpolatedTimes, times.total());
        }
        // A bar's frames have no timestamps, so only the lines around the bar tie it to the clock.
        if self.basis == TimeBasis::Framework && track.bar_appeared.is_some() {
            self.add(Caveat::PrintedTimestamps, opening_secs.max(UNSEEN_STARTUP_SECS));
        }
    }

    /// Checks the time between steps that no line accounts for.
    fn check_pauses(&mut self, attempt: &ResolvedAttempt<'_>) {
        let timeline = &attempt.timeline;
        let inferred_secs = (attempt.pauses.iter().zip(&timeline.pause_costs))
            .filter(|(pause, _)| pause.is_inferred() && !pause.is_measured())
            .map(|(_, cost)| cost);
        self.add(Caveat::CheckpointsFromPauses(remedy(&self.advice.saves)), inferred_secs.sum());
        let unexplained = Caveat::UnexplainedPauses(remedy(&self.advice.pauses));
        self.add(unexplained, timeline.unexplained_pause_secs);
        self.add(Caveat::RecurringStalls, survived_stalls(attempt).map(Segment::length).sum());

        // The delay that a pause causes is its cost only if some steps show the pace without one.
        let between_steps = &attempt.pauses[..timeline.first_trailing_pause];
        if timeline.undisturbed.steps == 0.0 && !between_steps.iter().all(Pause::is_measured) {
            let times = Times::between(&timeline.segments, f64::MIN, f64::MAX);
            self.add(Caveat::CheckpointEndUnknown, times[Category::Productive]);
        }
    }

    /// Checks how well the log shows which steps an interruption discarded.
    fn check_rollback(
        &mut self,
        attempt: &ResolvedAttempt<'_>,
        next: Option<&ResolvedAttempt<'_>>,
    ) {
        let Some(rollback) = &attempt.rollback else { return };
        let lost_secs = rollback.lost_secs();
        let has_resumed = next.is_some_and(|next| next.restored.is_some());
        let mut trailing = attempt.pauses[attempt.timeline.first_trailing_pause..].iter();
        let is_unconfirmed = |pause: &Pause| {
            pause.is_checkpoint() && !pause.is_complete && !pause.requires_done_line()
        };
        let is_from_inferred = attempt.pauses.iter().any(Pause::is_inferred);
        match rollback.to.basis {
            RestoreBasis::Logged => {}
            // A first step line that follows a known checkpoint, or step 0, leaves no other reading.
            RestoreBasis::Inferred if rollback.checkpoint.is_some() || rollback.to.step <= 0.0 => {}
            RestoreBasis::Inferred => self.add(
                Caveat::RestoreInferred(remedy(&self.advice.restores)),
                interval_secs(attempt).min(lost_secs),
            ),
            RestoreBasis::Assumed if has_resumed => {
                // The job may have kept all of its work, or have started from scratch.
                let times = Times::between(&attempt.timeline.segments, f64::MIN, f64::MAX);
                let caveat = Caveat::RestoreAssumed(remedy(&self.advice.restores));
                self.add(caveat, lost_secs.max(times[Category::Productive]));
            }
            RestoreBasis::Assumed if self.may_hide_checkpoints && attempt.track.is_some() => {
                self.add(Caveat::NoCheckpoints(remedy(&self.advice.saves)), lost_secs);
            }
            RestoreBasis::Assumed if is_from_inferred => {
                self.add(Caveat::CheckpointsFromPauses(remedy(&self.advice.saves)), lost_secs);
            }
            RestoreBasis::Assumed if trailing.any(is_unconfirmed) => {
                self.add(Caveat::LastCheckpointUnconfirmed, lost_secs);
            }
            RestoreBasis::Assumed => {}
        }
    }

    /// Checks how closely the log places a divergence, unless a rollback lost those steps anyway.
    fn check_divergence(&mut self) {
        let account = self.account;
        let baseline = account.attempts.iter().rev().find_map(|attempt| attempt.timeline.baseline);
        if let Some((divergence, baseline)) = account.last_attempt().divergence.zip(baseline)
            && account.diverged_secs > 0.0
        {
            // Without step numbers, a whole interval counts as one step.
            let is_numbered = account.tracks().any(|track| track.numbered);
            let steps = if is_numbered { divergence.max_error_steps() } else { 1.0 };
            self.add(Caveat::DivergenceApproximate, steps * baseline.step_time);
        }
    }

    /// Checks a last attempt that may have ended in another way than its status says.
    fn check_end(&mut self) {
        let account = self.account;
        let newest_first = || account.timeline.iter().rev();
        if account.is_assumed_finished() {
            // If it died instead, it lost the steps since its last checkpoint.
            let unsaved = newest_first()
                .take_while(|segment| segment.category != Category::Checkpoint)
                .filter(|segment| segment.category == Category::Productive);
            self.add(Caveat::AssumedFinished, unsaved.map(Segment::length).sum());
        } else if account.status == Status::Stalled && account.may_have_ended_silently() {
            let silence = newest_first().take_while(|segment| segment.category == Category::Stall);
            self.add(Caveat::NoEndLine, silence.map(Segment::length).sum());
        }
    }
}

/// Returns the usual seconds from one of the attempt's step lines to the next.
fn interval_secs(attempt: &ResolvedAttempt<'_>) -> f64 {
    let pace = attempt.track.as_ref().zip(attempt.timeline.baseline);
    pace.map_or(0.0, |(track, baseline)| track.stride * baseline.step_time)
}
