//! Lists the trials of a hyperparameter search that runs inside one job, as with Optuna. Profiles
//! record each trial as a phase named `trial`.

use super::Context;
use crate::ledger::summary::clock::round_to_millis;
use crate::ledger::timeline::account::Account;
use crate::model::digest::{PhaseSpan, TRIAL};
use crate::model::snapshot::detail::Trial;

/// One process has at most two logs, its stdout and its stderr. With more, trials may overlap.
const MAX_SOURCES_OF_ONE_PROCESS: usize = 2;

struct TrialPhase<'a> {
    span: &'a PhaseSpan,
    /// The log shows the trial's start and not its end.
    is_open: bool,
}

impl TrialPhase<'_> {
    fn number(&self) -> Option<u64> {
        self.span.key.as_ref()?.parse().ok()
    }
}

pub fn list(context: &Context<'_>) -> Vec<Trial> {
    let Context { account, clock, .. } = *context;
    let phases = trial_phases(account);
    // A log may show only the end of each trial. If trials ran one at a time, that is also the
    // start of the next one.
    let is_serial = phases.array_windows().all(|[a, b]| a.number() < b.number())
        && (account.attempts.iter())
            .all(|resolved| resolved.attempt.sources.len() <= MAX_SOURCES_OF_ONE_PROCESS);

    let mut trials = Vec::new();
    let mut previous_end = None;
    for phase in phases {
        let span = phase.span;
        let attempts_started =
            account.attempts.partition_point(|resolved| resolved.attempt.start <= span.end);
        let resolved = &account.attempts[attempts_started.saturating_sub(1)];
        let start = if span.timed {
            Some(span.start)
        } else if is_serial {
            // If earlier trials are no longer listed, the first listed one did not start the loop.
            let follows_unlisted = trials.is_empty() && phase.number() > Some(0);
            let loop_start =
                resolved.attempt.loop_began().filter(|at| *at <= span.end && !follows_unlisted);
            previous_end.filter(|at| *at >= resolved.attempt.start).or(loop_start)
        } else {
            None
        };
        let end = (!phase.is_open).then_some(span.end);

        let is_attempt_running = attempts_started == account.attempts.len()
            && resolved.rollback.is_none()
            && !account.status.is_final();
        let state = match &span.outcome {
            _ if phase.is_open && is_attempt_running => "running",
            _ if phase.is_open => "interrupted",
            outcome => outcome.as_deref().unwrap_or("complete"),
        };
        let result = span.trial.as_deref().cloned().unwrap_or_default();
        trials.push(Trial {
            id: span.key.clone(),
            state: state.to_owned(),
            hyperparameters: result.parameters.into_iter().collect(),
            start: start.and_then(|at| clock.timestamp(at)),
            end: end.and_then(|at| clock.timestamp(at)),
            duration: start
                .zip(end)
                .and_then(|(start, end)| clock.duration(round_to_millis(end - start))),
            steps: result.steps,
            value: result.value.filter(|value| value.is_finite()),
        });
        previous_end = Some(span.end);
    }
    trials
}

/// Returns the job's trials in the order of their ends, followed by those that have not ended.
fn trial_phases<'a>(account: &Account<'a>) -> Vec<TrialPhase<'a>> {
    let mut phases = Vec::new();
    for profile in account.sources().into_iter().flat_map(|events| events.profile_matches()) {
        phases.extend(profile.phases.ended.iter().map(|span| TrialPhase { span, is_open: false }));
        phases.extend(profile.phases.open().map(|span| TrialPhase { span, is_open: true }));
    }
    let lifetime = account.lifetime();
    phases.retain(|phase| phase.span.name == TRIAL && lifetime.contains(&phase.span.end));
    phases.sort_by(|a, b| a.is_open.cmp(&b.is_open).then(a.span.end.total_cmp(&b.span.end)));
    phases
}
