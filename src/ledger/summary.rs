//! Turns a settled account into the job that users see.

use super::account::Account;
use super::chapter::Chapter;
use super::evidence::Evidence;
use super::restore::Proof;
use super::track::Track;
use super::{Workload, caveats, readings};
use crate::digest::Basis;
use crate::profile::Reason;
use crate::snapshot::{
    Alert, Category, Checkpoint, Instant, Interruption, Job, Restore, Seconds, Status, Times,
};
use crate::text::stable_hash;
use crate::time::Time;

/// Hides what the job's clock cannot tell.
#[derive(Clone, Copy)]
struct Known {
    dates: bool,
    /// Lines with no stamp are kept in order by microseconds that are not in the log.
    exact: bool,
    durations: bool,
}

impl Known {
    fn instant(self, at: Time) -> Option<Instant> {
        self.dates.then(|| Instant(if self.exact { at } else { (at * 1e3).round() / 1e3 }))
    }

    fn seconds(self, seconds: f64) -> Option<Seconds> {
        self.durations.then_some(Seconds(seconds))
    }
}

/// `is_last` says that no later job has written to the same sources.
pub fn of(workload: &Workload, account: &Account<'_>, is_last: bool) -> Job {
    let chapters = &account.chapters;
    let mut sources: Vec<&Evidence<'_>> =
        chapters.iter().flat_map(|chapter| chapter.attempt.sources.iter().copied()).collect();
    sources.sort_by_key(|each| &each.source.origin.id);
    sources.dedup_by_key(|each| &each.source.origin.id);
    let tracks = || chapters.iter().filter_map(|chapter| chapter.track.as_ref());
    let numbered = || tracks().filter(|track| track.numbered);

    let stepping = sources.iter().filter(|each| {
        each.runs.iter().any(|run| run.timed && run.numbered == numbered().next().is_some())
    });
    let best_basis = sources.iter().map(|each| each.source.digest.basis).max().unwrap_or_default();
    let basis = stepping.map(|each| each.source.digest.basis).min().unwrap_or(best_basis);
    let is_timed = basis > Basis::None && tracks().all(|track| track.timed);
    let known = Known {
        dates: best_basis >= Basis::Reading,
        exact: basis == Basis::Runtime,
        durations: is_timed && !account.profiles.is_empty() && !account.hides_steps(),
    };
    let times = if known.durations { Times::of(&account.timeline) } else { Times::default() };
    let start = chapters[0].start;

    let mut metrics = readings::values(account);
    let checkpoints = checkpoints(account, known);
    let interruptions: Vec<_> =
        (0..chapters.len()).filter_map(|index| interruption(account, index, known)).collect();
    let is_pending =
        chapters.iter().rfind(|chapter| chapter.rollback.is_some()).is_some_and(|chapter| {
            !account.status.is_final()
                && chapters[chapter.layout.attempt + 1..]
                    .iter()
                    .all(|later| later.restored.is_none())
        });
    let mean = |(sum, count): (f64, f64)| (count > 0.0).then(|| sum / count);
    let add = |a: (f64, f64), b: (f64, f64)| (a.0 + b.0, a.1 + b.1);
    let paced = || {
        chapters.iter().filter(|chapter| {
            // One report shows no pace, unless it prints one.
            let shows_pace =
                |track: &Track| track.numbered && (track.reports > 1 || track.step_time.is_some());
            known.durations && chapter.track.as_ref().is_some_and(shows_pace)
        })
    };
    let usual_step_time = paced()
        .filter_map(|chapter| chapter.layout.usual)
        .next_back()
        .map(|usual| Seconds(usual.step_time));
    let last_reports = chapters.iter().flat_map(|chapter| {
        [chapter.track.as_ref().map(|track| track.last().at), chapter.attempt.last_unnumbered]
    });
    let last_report =
        last_reports.flatten().reduce(f64::max).filter(|_| !account.status.is_final());
    let mut nodes: Vec<String> =
        sources.iter().filter_map(|each| each.source.origin.node.clone()).collect();
    nodes.sort();
    nodes.dedup();

    let mut job = Job {
        id: id(workload, account),
        name: workload.name.clone(),
        namespace: workload.namespace.clone(),
        profile: account.profiles.first().map(|traits| traits.name.clone()),
        model: readings::model(account),
        nodes,
        time_basis: basis,
        status: account.status,
        first_step: numbered().next().map(|track| track.first_step as u64),
        current_step: numbered().next_back().map(|track| track.last().step as u64),
        highest_step: numbered().map(|track| track.last().step as u64).max(),
        total_steps: (tracks().filter_map(|track| track.total_steps).next_back())
            .or_else(|| sources.iter().find_map(|each| each.declared_total())),
        step_reports: tracks().map(|track| track.reports).sum(),
        avg_step_time: mean(
            paced().map(|chapter| chapter.layout.undisturbed).fold((0.0, 0.0), add),
        )
        .map(Seconds)
        .or(usual_step_time),
        usual_step_time,
        avg_tflops_per_gpu: mean(
            tracks().map(|track| (track.tflops.0, track.tflops.1 as f64)).fold((0.0, 0.0), add),
        ),
        loss: metrics.remove("loss"),
        metrics,
        training_time: times
            .total()
            .or((basis > Basis::None).then_some(account.now - start))
            .map(Seconds),
        times,
        goodput: times.share(Category::Productive),
        runtime_goodput: runtime_goodput(&times),
        scheduling_goodput: times.share(Category::Reschedule).map(|share| 1.0 - share),
        checkpoint_count: checkpoints.len(),
        last_checkpoint_step: checkpoints.last().and_then(|last| last.step),
        last_checkpoint_time: checkpoints.last().and_then(|last| last.timestamp),
        last_checkpoint_duration: checkpoints.last().and_then(|last| last.save_duration),
        avg_checkpoint_duration: mean(
            checkpoints
                .iter()
                .filter_map(|each| Some((each.save_duration?.0, 1.0)))
                .fold((0.0, 0.0), add),
        )
        .map(Seconds),
        checkpoints,
        restores: chapters.iter().filter_map(|chapter| restore(chapter, known)).collect(),
        attempt_count: chapters.len(),
        interruption_count: interruptions.len(),
        pending_interruption: interruptions.last().filter(|_| is_pending).cloned(),
        interruptions,
        phases: readings::phases(
            account,
            !is_last || chapters[0].attempt.is_inner,
            basis > Basis::None,
        ),
        alerts: if account.status == Status::Stalled { vec![Alert::Stalled] } else { Vec::new() },
        caveats: caveats::of(account, basis, is_timed),
        training_start_time: known.instant(start),
        last_updated: known.instant(chapters[chapters.len() - 1].attempt.end),
        progress_age: last_report.and_then(|at| known.seconds((account.now - at).max(0.0))),
        timeline: if known.durations { account.timeline.clone() } else { Vec::new() },
        certain_until: certain_until(account),
        phase_spans: if known.durations { readings::phase_spans(account) } else { Vec::new() },
    };
    readings::add_accounted(&mut job, account);
    job
}

/// From the name and the first source. A later job in the same source adds where in it it starts.
fn id(workload: &Workload, account: &Account<'_>) -> String {
    let first = account.chapters[0].attempt;
    let offset = if first.is_inner {
        (first.start - first.sources[0].span.0).round().to_string()
    } else {
        String::new()
    };
    let ordinal = first.sources[0]
        .runs
        .iter()
        .filter(|run| run.numbered && run.start() < Some(first.start))
        .count()
        .to_string();
    let namespace = workload.namespace.as_deref().unwrap_or_default();
    let parts = [namespace, &workload.name, &first.sources[0].source.origin.id, &offset, &ordinal];
    format!("{:016x}", stable_hash(&parts.map(str::as_bytes)) as u64)
}

fn certain_until(account: &Account<'_>) -> Time {
    let last = &account.chapters[account.chapters.len() - 1];
    match account.status {
        Status::Succeeded | Status::Failed | Status::PendingRestart => last.layout.cursor,
        _ => last.layout.last_step_at.unwrap_or(last.start),
    }
}

/// NVIDIA's formula, which excuses rescheduling and does not charge stalls or evaluation.
fn runtime_goodput(times: &Times) -> Option<f64> {
    let running =
        Some(times.total()? - times.get(Category::Reschedule)?).filter(|running| *running > 0.0)?;
    let charged = [Category::LostWork, Category::Startup, Category::Resume, Category::Checkpoint];
    Some(
        (1.0 - charged.into_iter().map(|category| times.get(category)).sum::<Option<f64>>()?
            / running)
            .max(0.0),
    )
}

fn saved_at(chapter: &Chapter<'_>, pause: usize) -> Time {
    chapter.pauses[pause].done.unwrap_or(chapter.layout.pause_ends[pause])
}

fn checkpoints(account: &Account<'_>, known: Known) -> Vec<Checkpoint> {
    let mut checkpoints = Vec::new();
    for chapter in &account.chapters {
        for (index, save) in chapter.pauses.iter().enumerate().filter(|(_, pause)| pause.complete) {
            let cost = Some(chapter.layout.costs[index]).filter(|cost| save.closed || *cost > 0.0);
            checkpoints.push(Checkpoint {
                step: save.label,
                timestamp: known.instant(saved_at(chapter, index)),
                path: save.path.clone(),
                save_duration: cost.and_then(|cost| known.seconds(cost)),
                inferred: save.inferred,
            });
        }
    }
    checkpoints
}

fn restore(chapter: &Chapter<'_>, known: Known) -> Option<Restore> {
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

fn interruption(account: &Account<'_>, index: usize, known: Known) -> Option<Interruption> {
    let (chapter, next) = (&account.chapters[index], account.chapters.get(index + 1));
    let (rollback, cause) = (chapter.rollback.as_ref()?, chapter.attempt.cause.as_ref());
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
    let reported =
        account.chapters[..=index].iter().rev().find_map(|chapter| chapter.track.as_ref());
    Some(Interruption {
        t_checkpoint: rollback.save.and_then(|(chapter, pause)| {
            known.instant(saved_at(&account.chapters[chapter], pause))
        }),
        t_interrupt: known.instant(died),
        t_scheduled: next.and_then(|next| known.instant(next.start)),
        t_resumed: resumed.and_then(|at| known.instant(at)),
        t_ch: known.seconds(rollback.lost),
        t_re: waited.and_then(|seconds| known.seconds(seconds)),
        t_rm: resuming.and_then(|seconds| known.seconds(seconds)),
        cost: known.seconds(rollback.lost + waited.unwrap_or(0.0) + resuming.unwrap_or(0.0)),
        reason: cause.map_or(Reason::Unknown, |cause| cause.reason),
        checkpoint_step: rollback.to.label,
        last_step: reported.filter(|track| track.numbered).map(|track| track.last().step as u64),
        node: cause.and_then(|cause| cause.node.clone()),
        rank: cause.and_then(|cause| cause.rank),
        evidence: cause.map(|cause| cause.evidence.clone()),
        attempt: index,
    })
}
