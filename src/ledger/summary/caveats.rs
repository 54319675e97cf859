//! Decides which caveats a job's logs call for. Their codes and texts are in `Caveat`.

use super::clock::JobClock;
use crate::ledger::checkpoints::restore::RestoreBasis;
use crate::ledger::timeline::account::Account;
use crate::ledger::totals::sums::Sums;
use crate::model::digest::{Abandoned, Digest, Missing, TimeBasis};
use crate::model::event::ProfileAdvice;
use crate::model::snapshot::{Caveat, Remedy, Status};

/// Step lines that reach the log more than this late were buffered, and not just read late.
const MAX_UNBUFFERED_LAG_SECS: f64 = 1.0;

/// Returns the caveats in the order that users see them.
pub fn find(account: &Account<'_>, sums: &Sums, clock: JobClock) -> Vec<Caveat> {
    let abandoned = abandoned_cause(account).map(Caveat::Abandoned);
    let mut finder = Finder { account, sums, found: Vec::from_iter(abandoned) };
    let Some(profile) = account.profiles.first() else {
        finder.found.push(Caveat::Unrecognized { likely_profile: likely_profile(account) });
        return finder.found;
    };
    let from_profiles = account.profiles.iter().filter_map(|profile| profile.caveat.as_ref());
    finder.found.extend(from_profiles.map(|text| Caveat::FromProfile(text.trim().to_owned())));
    finder.found.dedup();
    finder.add_if(account.workload.config.is_simulated, Caveat::Simulated);
    finder.check_steps(&profile.advice, clock.basis, clock.are_steps_timed);
    finder.check_checkpoints(&profile.advice, clock.are_steps_timed);
    finder.check_restores(&profile.advice);
    finder.check_endings(profile.silent_end);
    finder.check_unread_lines();
    finder.found
}

struct Finder<'a> {
    account: &'a Account<'a>,
    sums: &'a Sums,
    found: Vec<Caveat>,
}

impl Finder<'_> {
    fn add_if(&mut self, applies: bool, caveat: Caveat) {
        if applies {
            self.found.push(caveat);
        }
    }

    fn has_steps(&self) -> bool {
        self.account.tracks().next().is_some()
    }

    fn check_steps(&mut self, advice: &ProfileAdvice, basis: TimeBasis, is_timed: bool) {
        let account = self.account;
        let steps_are_due = self.sums.checkpoints_begun > 0.0
            || account.hides_steps()
            || account.status != Status::Initializing;
        self.add_if(!self.has_steps() && steps_are_due, Caveat::NoSteps(remedy(&advice.steps)));
        self.add_if(!is_timed, Caveat::NoTimestamps);
        self.add_if(is_timed && basis == TimeBasis::Elapsed, Caveat::ElapsedTimeOnly);
        self.add_if(basis == TimeBasis::Framework, Caveat::PrintedTimestamps);

        let unnumbered = || account.tracks().filter(|track| !track.numbered);
        let is_buffered = unnumbered().any(|track| track.lag > MAX_UNBUFFERED_LAG_SECS);
        let numbering_remedy = remedy(&advice.step_numbers);
        self.add_if(unnumbered().next().is_some(), Caveat::UnnumberedSteps(numbering_remedy));
        self.add_if(is_buffered, Caveat::BufferedSteps(remedy(&advice.steps)));
    }

    fn check_checkpoints(&mut self, advice: &ProfileAdvice, is_timed: bool) {
        let attempts = &self.account.attempts;
        let mut rollbacks = attempts.iter().filter_map(|attempt| attempt.rollback.as_ref());
        let may_be_unlogged = self.account.profiles.iter().any(|profile| profile.silent_saves)
            || rollbacks.any(|rollback| rollback.to.basis == RestoreBasis::Assumed);
        let has_checkpoints = self.sums.checkpoints_begun > 0.0;
        self.add_if(
            self.has_steps() && !has_checkpoints && may_be_unlogged,
            Caveat::NoCheckpoints(remedy(&advice.saves)),
        );

        let pauses = || attempts.iter().flat_map(|attempt| &attempt.pauses);
        let checkpoints = || pauses().filter(|pause| pause.is_checkpoint());
        let from_pauses = checkpoints().any(|pause| pause.is_inferred() && !pause.is_measured());
        let from_timers = checkpoints().any(|pause| pause.is_inferred() && pause.is_measured());
        let has_unknown_end = checkpoints()
            .any(|pause| !pause.is_measured() && !pause.is_inferred() && pause.is_complete);
        self.add_if(from_pauses, Caveat::CheckpointsFromPauses(remedy(&advice.saves)));
        self.add_if(from_timers, Caveat::CheckpointsFromTimers(remedy(&advice.saves)));
        self.add_if(is_timed && has_unknown_end, Caveat::CheckpointEndUnknown);
    }

    fn check_restores(&mut self, advice: &ProfileAdvice) {
        let restarts = &self.account.attempts[1..];
        let has_restore = |proof: RestoreBasis| {
            let mut restores = restarts.iter().filter_map(|attempt| attempt.restored.as_ref());
            restores.any(|restored| restored.basis == proof)
        };
        self.add_if(
            has_restore(RestoreBasis::Inferred),
            Caveat::RestoreInferred(remedy(&advice.restores)),
        );
        self.add_if(
            has_restore(RestoreBasis::Assumed),
            Caveat::RestoreAssumed(remedy(&advice.restores)),
        );
    }

    fn check_endings(&mut self, may_end_silently: bool) {
        let account = self.account;
        let attempts = &account.attempts;
        let last = account.last_attempt().attempt;

        let died_silently =
            attempts.iter().any(|attempt| attempt.rollback.is_some() && attempt.cause.is_none());
        self.add_if(died_silently, Caveat::NoFailureMessage);
        self.add_if(
            last.end_line_at().is_some()
                && last.has_unfinished_checkpoint()
                && last.cause.is_none(),
            Caveat::LastCheckpointUnfinished,
        );
        let has_undated_failure = attempts.iter().any(|resolved| {
            resolved.attempt.cause.is_some()
                && resolved.attempt.sources.iter().any(|events| !events.undated_failures.is_empty())
        });
        self.add_if(has_undated_failure, Caveat::UndatedFailures);

        let has_proof_of_end = last.end_line_at().is_some()
            || last.reached_total()
            || last.exited_cleanly()
            || account.workload.scheduler.outcome.is_some();
        self.add_if(
            account.status == Status::Succeeded && !has_proof_of_end,
            Caveat::AssumedFinished,
        );
        let mut sources = attempts.iter().flat_map(|resolved| &resolved.attempt.sources);
        self.add_if(sources.any(|events| events.has_unplaced_events), Caveat::UndatedEvents);
        let is_running = matches!(account.status, Status::Training | Status::Stalled);
        self.add_if(
            may_end_silently && is_running && self.has_steps() && last.steps_left().is_none(),
            Caveat::NoEndLine,
        );
    }

    fn check_unread_lines(&mut self) {
        let account = self.account;
        self.add_if(
            digests(account).any(|digest| digest.has_dropped_events),
            Caveat::EventsDropped,
        );
        self.add_if(digests(account).any(|digest| digest.lines_cut > 0), Caveat::LinesTruncated);
        self.add_if(
            account.gaps().iter().any(|gap| gap.missing == Missing::Times),
            Caveat::ReadLate,
        );
        self.add_if(
            self.sums.gaps > 0.0,
            Caveat::LogGap { gaps: self.sums.gaps as u64, min_bytes: self.sums.bytes_lost as u64 },
        );
    }
}

fn remedy(advice: &Option<String>) -> Remedy {
    advice.as_ref().map(|text| text.trim().to_owned())
}

/// Returns the digest of each source, once for every attempt that the source is part of.
fn digests<'a>(account: &'a Account<'_>) -> impl Iterator<Item = &'a Digest> {
    let sources = account.attempts.iter().flat_map(|resolved| &resolved.attempt.sources);
    sources.map(|events| &*events.source.digest)
}

/// Returns why one of the job's logs is no longer read, if the unread part could affect this job.
fn abandoned_cause(account: &Account<'_>) -> Option<Abandoned> {
    // The unread part comes after every job of the log but the last.
    if !account.is_last {
        return None;
    }
    let last = account.last_attempt().attempt;
    let has_ended = last.end_line_at().is_some() || last.reached_total();
    let mut causes = digests(account).filter_map(|digest| digest.abandoned);
    causes.find(|cause| *cause == Abandoned::ParserPanic || !has_ended)
}

/// Returns a profile whose step rule matched, although it did not identify the log.
fn likely_profile(account: &Account<'_>) -> Option<String> {
    digests(account).find_map(|digest| {
        let series = digest.series.first()?;
        Some(digest.profiles[series.profile].traits.name.clone())
    })
}
