//! Turns an account into the job that users see.

pub mod advice;
mod alerts;
mod caveats;
mod coarse_timeline;
mod cost;
pub mod detail;
mod ending;
mod failure_stats;
pub mod sums;
mod values;

use super::LedgerInput;
use super::attempts::track::Track;
use super::checkpoints::restore::Proof;
use super::normalize::lookup::between;
use super::timeline::account::Account;
use super::timeline::resolved_attempt::ResolvedAttempt;
use crate::model::digest::TimeBasis;
use crate::model::event::Reason;
use crate::model::snapshot::{
    AccountedJob, Blame, Category, Checkpoint, Interruption, Job, Restore, Seconds, Status, Times,
    Timestamp,
};
use crate::util::text::stable_hash;
use crate::util::time::Time;
use sums::sums_of;

/// Hides what the job's clock cannot tell.
#[derive(Clone, Copy)]
pub struct Known {
    dates: bool,
    /// Lines with no stamp are kept in order by microseconds that are not in the log.
    exact: bool,
    durations: bool,
}

impl Known {
    pub fn instant(self, at: Time) -> Option<Timestamp> {
        self.dates.then(|| Timestamp(if self.exact { at } else { (at * 1e3).round() / 1e3 }))
    }

    pub fn seconds(self, seconds: f64) -> Option<Seconds> {
        self.durations.then_some(Seconds(seconds))
    }
}

pub fn of(workload: &LedgerInput, account: &Account<'_>) -> AccountedJob {
    let (chapters, sources, sums) = (&account.chapters, account.sources(), sums_of(account));
    let tracks = || chapters.iter().filter_map(|chapter| chapter.track.as_ref());
    let numbered = || tracks().filter(|track| track.numbered);

    let is_numbered = numbered().next().is_some();
    let stepping = sources.iter().filter(|each| match is_numbered {
        true => each.index.has_timed_numbered_steps,
        false => each.index.has_timed_unnumbered_steps,
    });
    let best_basis = sources.iter().map(|each| each.source.digest.basis).max().unwrap_or_default();
    let basis = stepping.map(|each| each.source.digest.basis).min().unwrap_or(best_basis);
    let is_timed = basis > TimeBasis::None && tracks().all(|track| track.timed);
    let known = Known {
        dates: best_basis >= TimeBasis::Reading,
        exact: basis == TimeBasis::Runtime,
        durations: is_timed && !account.profiles.is_empty() && !account.hides_steps(),
    };
    let times = Times(known.durations.then(|| sums.times.map(|seconds| seconds.max(0.0))));
    let start = account.past.map_or(chapters[0].start, |past| past.start);

    let mut metrics = values::values(account, &sums);
    // The latest reading may be that of some group of ranks.
    metrics.remove("gpus");
    let (mut interruptions, mut latest_track) = (Vec::new(), None);
    for (index, chapter) in chapters.iter().enumerate() {
        latest_track = chapter.track.as_ref().or(latest_track);
        interruptions.extend(interruption(account, index, latest_track, known));
    }
    let is_pending =
        chapters.iter().rfind(|chapter| chapter.rollback.is_some()).is_some_and(|chapter| {
            !account.status.is_final()
                && chapters[chapter.layout.attempt + 1..]
                    .iter()
                    .all(|later| later.restored.is_none())
        });
    let paced =
        chapters.iter().filter(|chapter| chapter.track.as_ref().is_some_and(Track::shows_pace));
    let usual_step_time = paced
        .filter_map(|chapter| chapter.layout.usual)
        .next_back()
        .and_then(|usual| known.seconds(usual.step_time));
    let scheduled = || chapters.iter().filter_map(|chapter| chapter.attempt.scheduled());
    let mut scheduler_ids: Vec<String> = scheduled().map(|each| each.id.clone()).collect();
    scheduler_ids.dedup();
    let causes =
        sums.blames.iter().filter(|(_, count)| **count > 0.0).map(|((reason, node), count)| {
            Blame { reason: *reason, node: node.clone(), count: *count as u64 }
        });
    let causes: Vec<Blame> = causes.collect();
    let last_reports = chapters.iter().flat_map(|chapter| {
        [chapter.track.as_ref().map(|track| track.last().at), chapter.attempt.last_unnumbered]
    });
    let last_report =
        last_reports.flatten().reduce(f64::max).filter(|_| !account.status.is_final());
    let mut nodes: Vec<String> =
        sources.iter().filter_map(|each| each.source.origin.node.clone()).collect();
    nodes.extend(workload.schedule.nodes.iter().filter(|_| account.is_last).cloned());
    nodes.sort();
    nodes.dedup();

    let mut job = Job {
        id: id(workload, account),
        name: workload.name.clone(),
        namespace: workload.namespace.clone().or_else(|| sources[0].source.origin.owner.clone()),
        profile: account.profiles.first().map(|traits| traits.name.clone()),
        model: values::model(account),
        nodes,
        scheduler_ids,
        account: scheduled().next_back().and_then(|last| last.account.clone()),

        time_basis: basis,
        status: account.status,
        first_step: numbered().next().map(|track| track.first_step as u64),
        current_step: numbered().next_back().map(|track| track.last().step as u64),
        highest_step: numbered().map(|track| track.last().step as u64).max(),
        total_steps: (tracks().filter_map(|track| track.total_steps).next_back())
            .or_else(|| sources.iter().find_map(|each| each.declared_total())),
        step_reports: sums.reports as u64,
        avg_step_time: sums
            .step_time
            .get()
            .and_then(|mean| known.seconds(mean))
            .or(usual_step_time),
        usual_step_time,
        avg_tflops_per_gpu: sums.tflops.get(),
        loss: metrics.remove("loss"),
        metrics,
        training_time: times
            .total()
            .or((basis > TimeBasis::None).then_some(account.now - start))
            .map(Seconds),
        times,
        goodput: times.share(Category::Productive),
        runtime_goodput: runtime_goodput(&times),
        scheduling_goodput: times.share(Category::Reschedule).map(|share| 1.0 - share),
        checkpoint_count: sums.checkpoints as usize,
        avg_checkpoint_duration: sums.save_time.get().and_then(|mean| known.seconds(mean)),
        checkpoints: checkpoints(account, known),
        restores: chapters.iter().filter_map(|chapter| restore(chapter, known)).collect(),
        attempt_count: sums.attempts as usize,
        interruption_count: causes.iter().map(|blame| blame.count as usize).sum(),
        interruptions,
        causes,
        phases: values::phases(&sums, basis > TimeBasis::None),

        caveats: caveats::find(account, &sums, basis, is_timed),
        training_start_time: known.instant(start),
        last_updated: known.instant(chapters[chapters.len() - 1].attempt.end),
        progress_age: last_report.and_then(|at| known.seconds((account.now - at).max(0.0))),
        ..Job::default()
    };
    add_membership(&mut job, account, start);
    cost::add(&mut job, account, &sums);
    alerts::raise(&mut job, account, known);
    let mut timeline = if known.durations { account.timeline.clone() } else { Vec::new() };
    account.past.inspect(|past| past.complete(&mut job, &mut timeline));
    if let Some(last) = job.checkpoints.last() {
        (job.last_checkpoint_step, job.last_checkpoint_time) = (last.step, last.timestamp);
        job.last_checkpoint_duration = last.save_duration;
    }
    job.pending_interruption = job.interruptions.last().filter(|_| is_pending).cloned();
    (job.exit_code, job.time_left) = (ending::exit_code(account), ending::time_left(&job));
    if workload.live_signals.is_half_read {
        job.progress_age = None;
        job.time_left = None;
    }
    values::add_accounted(&mut job, account, &sums);
    job.advice = advice::of(&job, account, &sums);
    job.detail = workload.setting.has_detail.then(|| detail::of(account, &job, known).into());
    AccountedJob {
        timeline,
        certain_until: certain_until(account),
        cut_attempt_start: account.past.and_then(|past| past.attempt_start),
        phase_spans: if known.durations { values::phase_spans(account) } else { Vec::new() },
        coarse_timeline: coarse_timeline::build(account, &sums, &job).into(),
        job,
        is_half_read: false,
        is_withheld: false,
    }
}

fn add_membership(job: &mut Job, account: &Account<'_>, start: Time) {
    let sources = account.chapters.iter().flat_map(|chapter| &chapter.attempt.sources);
    let origins = || sources.clone().map(|each| &each.source.origin);
    let pods = || origins().filter_map(|origin| origin.pod.as_ref());
    let owner = account
        .workload
        .schedule
        .kind
        .clone()
        .or(pods().next_back().map(|pod| pod.owner.kind.clone()));
    job.kind = owner.or(origins().any(|origin| origin.is_of_pod()).then(|| "Pod".to_owned()));
    job.group = origins().find_map(|origin| origin.group.clone());
    job.priority = pods().rev().find_map(|pod| pod.priority);
    job.description = origins().rev().find_map(|origin| {
        let of_pod = origin.pod.as_ref().and_then(|pod| pod.description.clone());
        of_pod.or_else(|| origin.scheduled.as_ref()?.description.clone())
    });
    // The first of each stands, since another value would begin another series.
    job.labels = pods().rev().flat_map(|pod| pod.labels.clone()).collect();
    let submitted = account.workload.schedule.submitted.filter(|_| account.is_first);
    job.queue_time = submitted.map(|at| Seconds((start - at).max(0.0)));
}

/// The scheduler's, or from the name and the first source. A later job in the same source adds
/// where in it it starts.
fn id(workload: &LedgerInput, account: &Account<'_>) -> String {
    let first = account.chapters[0].attempt;
    let source = first.sources[0];
    let offset = (first.start - source.source.digest.began.unwrap_or(source.span.0)).round();
    let offset = if first.is_inner { offset.to_string() } else { String::new() };
    // With no times, all of a log lies within a second.
    let just_before = first.start - 1.0..first.start;
    let ordinal = between(&source.index.numbered_starts, just_before, |at| *at).len().to_string();
    let namespace = workload.namespace.as_deref().unwrap_or_default();
    let parts = [namespace, &workload.name, &source.source.origin.id, &offset, &ordinal];
    let hash = stable_hash(&parts.map(str::as_bytes));
    let pod = account.chapters.iter().find_map(|chapter| chapter.attempt.pods().next());
    match pod.map(|pod| &pod.job_id).filter(|id| !id.is_empty()) {
        Some(id) if account.is_first => return id.clone(),
        Some(id) => return format!("{id}-{:06x}", hash as u32 >> 8),
        None => {}
    }
    if let Some(uid) = workload.schedule.uid.clone().filter(|_| account.is_first && account.is_last)
    {
        return uid;
    }
    match first.scheduled() {
        Some(job) if first.is_inner => format!("{}-{:06x}", job.id, hash as u32 >> 8),
        Some(job) => job.id.clone(),
        None => format!("{:016x}", hash as u64),
    }
}

fn certain_until(account: &Account<'_>) -> Time {
    let last = &account.chapters[account.chapters.len() - 1];
    match account.status {
        Status::Succeeded | Status::Failed | Status::PendingRestart => last.layout.cursor,
        Status::Queued if last.rollback.is_some() => last.layout.cursor,
        _ => last.layout.last_step_at.unwrap_or(last.start),
    }
}

/// NVIDIA's formula, which excuses rescheduling and does not charge stalls or evaluation.
pub fn runtime_goodput(times: &Times) -> Option<f64> {
    let running =
        Some(times.total()? - times.get(Category::Reschedule)?).filter(|running| *running > 0.0)?;
    let charged = [Category::LostWork, Category::Startup, Category::Resume, Category::Checkpoint];
    Some(
        (1.0 - charged.into_iter().map(|category| times.get(category)).sum::<Option<f64>>()?
            / running)
            .max(0.0),
    )
}

pub fn saved_at(chapter: &ResolvedAttempt<'_>, pause: usize) -> Time {
    chapter.pauses[pause].done.unwrap_or(chapter.layout.pause_ends[pause])
}

fn checkpoints(account: &Account<'_>, known: Known) -> Vec<Checkpoint> {
    let mut checkpoints = Vec::new();
    for chapter in &account.chapters {
        for (index, save) in chapter.pauses.iter().enumerate().filter(|(_, pause)| pause.complete) {
            checkpoints.push(Checkpoint {
                step: save.label,
                timestamp: known.instant(saved_at(chapter, index)),
                path: save.path.clone(),
                save_duration: chapter.cost_of(index).and_then(|cost| known.seconds(cost)),
                inferred: save.is_inferred(),
            });
        }
    }
    checkpoints
}

fn restore(chapter: &ResolvedAttempt<'_>, known: Known) -> Option<Restore> {
    let is_later = chapter.layout.attempt > 0;
    // A first attempt that starts at step 5000 may only have lost the head of its log.
    let restored = chapter.restored.as_ref().filter(|restored| {
        restored.proof == Proof::Logged || (is_later && restored.proof == Proof::Inferred)
    })?;
    (restored.step > 0.0 || restored.label > Some(0)).then(|| Restore {
        step: restored.label,
        timestamp: restored.at.and_then(|at| known.instant(at)),
        path: restored.path.clone(),
        inferred: restored.proof != Proof::Logged,
    })
}

/// `reported` is the track of the attempt, or of the last one before it that has any.
fn interruption(
    account: &Account<'_>,
    index: usize,
    reported: Option<&Track>,
    known: Known,
) -> Option<Interruption> {
    let (chapter, next) = (&account.chapters[index], account.chapters.get(index + 1));
    let (rollback, cause) = (chapter.rollback.as_ref()?, chapter.cause.as_ref());
    let died = chapter.layout.cursor;
    let waited = next
        .map(|next| next.start)
        .or((!account.status.is_final()).then_some(account.now))
        .map(|until| until - died);
    let resuming = next.and_then(|next| Times::of(&next.layout.segments).get(Category::Resume));
    let resumed = next.and_then(|next| {
        next.layout
            .segments
            .iter()
            .find(|part| part.category == Category::Productive)
            .map(|part| part.start)
    });
    Some(Interruption {
        t_checkpoint: rollback.checkpoint.and_then(|location| {
            known.instant(saved_at(&account.chapters[location.attempt], location.pause))
        }),
        t_interrupt: known.instant(died),
        t_scheduled: next.and_then(|next| known.instant(next.start)),
        t_resumed: resumed.and_then(|at| known.instant(at)),
        t_ch: known.seconds(rollback.lost()),
        t_re: waited.and_then(|seconds| known.seconds(seconds)),
        t_rm: resuming.and_then(|seconds| known.seconds(seconds)),
        cost: known.seconds(rollback.lost() + waited.unwrap_or(0.0) + resuming.unwrap_or(0.0)),
        reason: cause.map_or(Reason::Unknown, |cause| cause.reason),
        checkpoint_step: rollback.to.label,
        last_step: reported.filter(|track| track.numbered).map(|track| track.last().step as u64),
        node: cause.and_then(|cause| cause.node.clone()),
        rank: cause.and_then(|cause| cause.rank),
        evidence: cause.map(|cause| cause.evidence.clone()).filter(|line| !line.is_empty()),
        gpu: cause.and_then(|cause| cause.gpu.clone()),
        gpu_seconds: None,
        gpu_cost: None,
        attempt: index,
    })
}
