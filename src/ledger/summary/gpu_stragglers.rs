//! Names the GPUs and nodes that were slow while the job made steps, and raises the `straggler`
//! alert while one still is. `model::gpu_usage::comparison` says what is slow.

use std::collections::BTreeSet;

use crate::ledger::timeline::account::Account;
use crate::model::gpu_usage::slow_periods::SlowPeriod;
use crate::model::gpu_usage::symptom::{Difference, Symptom};
use crate::model::snapshot::{
    Alert, Category, FiringAlert, Job, Status, Straggler, StragglerSource, Times, Timestamp,
};
use crate::util::text::format_duration;

/// A GPU that has recovered is listed if it was slow for this share of the job's step time.
const MIN_LISTED_SHARE: f64 = 0.02;
/// A node confirms every five minutes that its GPU is still slow. Without that, the alert clears.
const MAX_UNCONFIRMED_SECS: f64 = 600.0;
/// If more nodes than this are slow, the rest add nothing that a reader could act on.
const MAX_LISTED: usize = 8;

/// A slow period that lasted through enough of the job's steps.
struct Finding<'a> {
    period: &'a SlowPeriod,
    step_secs: f64,
    /// It has lasted until now, or until the job ended.
    is_ongoing: bool,
}

pub fn add(job: &mut Job, account: &Account<'_>) {
    let step_secs = [Category::Productive, Category::LostWork].map(|kind| job.times.get(kind));
    let min_listed_secs = MIN_LISTED_SHARE * step_secs.into_iter().flatten().sum::<f64>();
    let mut groups = by_node_and_symptom(account);
    groups.retain(|group| is_ongoing(group) || slow_secs(group) >= min_listed_secs);
    groups.sort_by(|a, b| {
        is_ongoing(b).cmp(&is_ongoing(a)).then(slow_secs(b).total_cmp(&slow_secs(a)))
    });

    let can_alert =
        account.status == Status::Training && !account.workload.live_signals.is_half_read;
    if let Some(worst) = groups.first().filter(|group| can_alert && is_ongoing(group)) {
        let ongoing: Vec<_> = worst.iter().filter(|finding| finding.is_ongoing).collect();
        let since = ongoing.iter().map(|finding| finding.period.from).reduce(f64::min);
        job.raise(FiringAlert {
            alert: Alert::Straggler,
            since: since.map(Timestamp),
            evidence: format!("{}.", describe(&ongoing, true)),
        });
    }
    job.efficiency.stragglers.extend(groups.iter().take(MAX_LISTED).map(|group| straggler(group)));
}

/// Returns the findings, in groups that are not empty.
fn by_node_and_symptom<'a>(account: &Account<'a>) -> Vec<Vec<Finding<'a>>> {
    let mut groups: Vec<Vec<Finding<'a>>> = Vec::new();
    for period in account.workload.gpu_usage.slow_periods.iter() {
        let step_secs = step_secs_in(period, account);
        if step_secs < period.min_lasting_secs() || period.symptom == Symptom::Unknown {
            continue;
        }
        // GPUs that a finished job still holds look recovered, since they are idle.
        let has_ended_with_job = account.status.is_final()
            && Times::steps_between(&account.timeline, period.to, f64::MAX)
                < period.min_lasting_secs();
        let is_ongoing = (period.is_ongoing || has_ended_with_job)
            && period.to > account.last_attempt().start.max(account.now - MAX_UNCONFIRMED_SECS);
        let finding = Finding { period, step_secs, is_ongoing };
        let group = groups.iter_mut().find(|group| {
            let other = group[0].period;
            other.node == period.node && other.symptom.is_same_kind(&period.symptom)
        });
        match group {
            Some(group) => group.push(finding),
            None => groups.push(vec![finding]),
        }
    }
    groups
}

/// Returns how much of the period the job spent on steps. Compacted time counts at its mean share.
fn step_secs_in(period: &SlowPeriod, account: &Account<'_>) -> f64 {
    let compacted = account.compacted.map_or(0.0, |past| {
        let overlap = period.to.min(past.cut) - period.from.max(past.start);
        if overlap > 0.0 { overlap * past.productive_secs / (past.cut - past.start) } else { 0.0 }
    });
    compacted + Times::steps_between(&account.timeline, period.from, period.to)
}

fn is_ongoing(group: &[Finding<'_>]) -> bool {
    group.iter().any(|finding| finding.is_ongoing)
}

/// Returns the step time for which the group's worst GPU was slow.
fn slow_secs(group: &[Finding<'_>]) -> f64 {
    let of_same_gpu = |one: &Finding<'_>| -> f64 {
        let same = group.iter().filter(|other| other.period.uuid == one.period.uuid);
        same.map(|finding| finding.step_secs).sum()
    };
    group.iter().map(of_same_gpu).fold(0.0, f64::max)
}

/// Several GPUs of one node with the same symptom make the node the straggler.
fn straggler(group: &[Finding<'_>]) -> Straggler {
    let SlowPeriod { uuid, node, .. } = group[0].period;
    let is_one_gpu = group.iter().all(|finding| finding.period.uuid == *uuid);
    let what = describe(&Vec::from_iter(group), false);
    Straggler {
        source: StragglerSource::Gpus,
        rank: None,
        node: node.clone(),
        gpu: is_one_gpu.then(|| uuid.clone()),
        evidence: format!("For {} of steps, {what}.", format_duration(slow_secs(group))),
    }
}

/// Says which GPUs have which symptom, with the figures of the latest of `findings`.
fn describe(findings: &[&Finding<'_>], is_present: bool) -> String {
    let uuids: BTreeSet<&str> = findings.iter().map(|found| found.period.uuid.as_str()).collect();
    let latest = findings[findings.len() - 1].period;
    let is_one = uuids.len() == 1;
    let mut gpus = if is_one { latest.uuid.clone() } else { format!("{} GPUs", uuids.len()) };
    gpus.extend(latest.node.iter().map(|node| format!(" on {node}")));
    let verb = match (is_present, is_one) {
        (true, true) => "is",
        (true, false) => "are",
        (false, true) => "was",
        (false, false) => "were",
    };
    let state = match latest.symptom {
        Symptom::Throttled(reason) => format!("throttled: {}", reason.name()),
        Symptom::LowClock(Difference { value, usual }) => {
            format!("at {value} MHz, and the job's other GPUs at {usual} MHz")
        }
        Symptom::OddUtilization(Difference { value, usual }) => {
            format!("{value}% busy, and the job's other GPUs {usual}%")
        }
        Symptom::Unknown => "slow".to_owned(),
    };
    format!("{gpus} {verb} {state}")
}
