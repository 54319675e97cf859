//! Cuts one source into process spans, at each restart inside it (rule 2).
//!
//! `torchrun` restarts its workers within one container, and a requeued Slurm job may append to its
//! file, so one log can hold many processes. Each start-up line, progress bar, step series and new
//! writer is a candidate for a restart, which the events before it confirm or rule out.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::writers::SourceWriters;
use crate::ledger::normalize::lookup::{MAX_DISORDER_SECS, Positions, between};
use crate::ledger::normalize::source_events::SourceEvents;
use crate::model::digest::{
    EventKind, LifecycleEvent, QuotedLine, StepPoint, StepSeries, WriterLife,
};
use crate::model::origin::Origin;
use crate::model::snapshot::start_reason::StartReason;
use crate::util::time::Time;

/// Ranks that share a log report the start of training within this time of each other. A later
/// report comes from a new process.
const MAX_RANK_START_SPREAD_SECS: f64 = 60.0;
/// The same for the line that each rank prints as it is launched. Nodes come up one by one.
const MAX_LAUNCH_SPREAD_SECS: f64 = 120.0;
/// No process stops, is launched again and trains in less time than this. A launch or restore line
/// between two rising steps that are closer is another rank's buffered output, or routine.
const MIN_RELAUNCH_SECS: f64 = 5.0;
/// Buffered step lines with no numbers may arrive this long after a progress bar showed the same
/// steps. Only a series that starts later than that can be a new process.
const MAX_UNNUMBERED_LAG_SECS: f64 = 60.0;
/// A running job may print a restore line, but not after a silence this long.
const MIN_RELAUNCH_SILENCE_SECS: f64 = 600.0;
/// A series leaps if it begins more than this many strides after the one before it.
const MAX_STRIDES_BETWEEN_SERIES: u64 = 2;
/// Keeps two spans, or two progress bars, in order where their times would be equal.
const MIN_SEPARATION_SECS: f64 = 1e-6;

/// The lines that one training process wrote to one source.
///
/// The spans of a source are in order and do not overlap. The time between two of them is the wait
/// for the new process.
pub struct ProcessSpan<'a> {
    pub source_events: &'a SourceEvents<'a>,
    /// What showed that a new process began here. `None` for the first span of a source.
    pub restart: Option<Restart>,
    /// The line that showed it, if the reader quoted it.
    pub restart_line: Option<&'a Arc<QuotedLine>>,
    pub start: Time,
    pub end: Time,
    /// The source's events from `start` to the start of the next span.
    pub events: &'a [&'a LifecycleEvent],
    pub first_step_at: Option<Time>,
}

impl ProcessSpan<'_> {
    pub fn origin(&self) -> &Origin {
        &self.source_events.source.origin
    }

    /// Whether the span has a start-up, restore or start-of-training line.
    pub fn shows_process_starting(&self) -> bool {
        self.events.iter().any(|event| event.is_startup())
    }

    /// Whether the span's process opened an event file.
    pub fn opens_event_file(&self) -> bool {
        self.events.iter().any(|event| self.source_events.is_event_file_opening(event))
    }

    pub fn begins_training_loop(&self) -> bool {
        self.events.iter().any(|event| event.kind == EventKind::TrainStart)
    }
}

/// What showed that a new process began inside a log. `ledger::tests::start_reasons` has a log for
/// each variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restart {
    /// A start-up, restore or start-of-training line follows a failure:
    ///
    /// ```text
    /// [rank3]: torch.OutOfMemoryError: CUDA out of memory.
    /// using world size: 8
    /// ```
    StartAfterFailure,
    /// A process that had printed no step printed the same start-up line again, after a traceback
    /// that a silence followed. This is a crash loop in start-up.
    StartLineRepeated,
    /// A line that a process prints only once, as it is launched, came again.
    Relaunched,
    /// A restore line names the last printed step or a later one, or follows a long silence. No step
    /// need be repeated then, so the step lines alone would not show the restart.
    Restored,
    /// A restore or start-of-training line came after training had begun, and no higher step
    /// follows it.
    TrainingBeganAgain,
    /// A new progress bar for training appeared after steps had been printed.
    NewProgressBar,
    /// A new step series does not continue above the steps before it.
    StepsWentBack,
    /// A new step series or progress bar follows a failure, with no start-up line between them.
    StepsAfterFailure,
    /// A new step series follows an end-of-training line.
    StepsAfterEnd,
    /// After a long silence, the steps leap ahead or have another total.
    StepsLeapt,
    /// Another process opened an event file, and no line showed that it had started.
    NewEventFile,
    /// The process that wrote the log was gone, and another began to write it.
    NewWriter,
}

impl From<Restart> for StartReason {
    fn from(restart: Restart) -> Self {
        match restart {
            Restart::StartAfterFailure => Self::StartAfterFailure,
            Restart::StartLineRepeated => Self::StartLineRepeated,
            Restart::Relaunched => Self::Relaunched,
            Restart::Restored => Self::CheckpointRestored,
            Restart::TrainingBeganAgain => Self::TrainingBeganAgain,
            Restart::NewProgressBar => Self::NewProgressBar,
            Restart::StepsWentBack => Self::StepsWentBack,
            Restart::StepsAfterFailure => Self::StepsAfterFailure,
            Restart::StepsAfterEnd => Self::StepsAfterEnd,
            Restart::StepsLeapt => Self::StepsLeapt,
            Restart::NewEventFile => Self::NewEventFile,
            Restart::NewWriter => Self::NewWriter,
        }
    }
}

/// Something that a new process would print, but that a running one may print too.
#[derive(Clone, Copy)]
enum RestartSign<'a> {
    /// A start-up, restore or start-of-training line.
    Line(&'a LifecycleEvent),
    ProgressBar(&'a StepSeries),
    /// The first line of a step series.
    StepLines {
        series: &'a StepSeries,
        repeats_a_step: bool,
        /// It is far ahead of the previous series, or has another total.
        leaps: bool,
    },
    /// A process that began to write the log.
    Writer(&'a WriterLife),
}

impl<'a> RestartSign<'a> {
    fn quoted_line(self) -> Option<&'a Arc<QuotedLine>> {
        match self {
            Self::Line(event) => event.quote.as_ref(),
            Self::ProgressBar(series) | Self::StepLines { series, .. } => series.opening_line(),
            Self::Writer(_) => None,
        }
    }
}

/// Returns the source's process spans, oldest first. There is at least one.
pub fn split_at_restarts<'a>(source: &'a SourceEvents<'a>) -> Vec<ProcessSpan<'a>> {
    let all_series = series_that_show_restarts(source);
    let mut points: Vec<&StepPoint> = all_series.iter().flat_map(|series| &series.points).collect();
    points.sort_by(|a, b| a.at.total_cmp(&b.at));
    let index = RestartIndex::new(source);
    let writers = SourceWriters { source, points: &points };

    let events_between = |from: Time, to: Time| {
        let first = source.count_events_before(from);
        first..source.count_events_before(to).max(first)
    };
    let span = |opened_by: Option<(Restart, RestartSign<'a>)>,
                start: Time,
                end: Time,
                next_start: Time| {
        let first_point = points.get(points.partition_point(|point| point.at < start));
        ProcessSpan {
            source_events: source,
            restart: opened_by.map(|(restart, _)| restart),
            restart_line: opened_by.and_then(|(_, sign)| sign.quoted_line()),
            start,
            end,
            events: &source.events[events_between(start, next_start)],
            first_step_at: first_point.map(|point| point.at).filter(|at| *at < next_start),
        }
    };

    let mut spans = Vec::new();
    let mut start = writers.first_start();
    let mut opened_by = None;
    for (at, candidate) in candidates(&writers, &all_series) {
        let (earlier, later) = points.split_at(points.partition_point(|point| point.at < at));
        let last_step = earlier.last().copied().filter(|point| point.at >= start);
        // The events since the current span's last step line, or all of them if it has none.
        let recent_from = last_step.map_or(start, |last| start.max(last.at - MAX_DISORDER_SECS));
        let recent = events_between(recent_from, at);
        let restart = match (candidate, last_step) {
            (RestartSign::Writer(life), _) => {
                writers.is_restart(life, at, start).then_some(Restart::NewWriter)
            }
            (_, Some(last)) => {
                index.restart_after_steps(candidate, &recent, last, later.first().copied())
            }
            (_, None) => index.restart_before_any_step(candidate, &recent),
        };
        if let Some(restart) = restart {
            let wait = index.wait_between(recent, last_step.map_or(start, |last| last.at), at);
            let next_start = if restart == Restart::NewWriter { at } else { wait.end };
            spans.push(span(opened_by, start, wait.start, next_start));
            start = next_start;
            opened_by = Some((restart, candidate));
        }
    }
    spans.push(span(opened_by, start, source.span.1.max(start), f64::MAX));
    spans
}

/// Returns the step series whose starts may be restarts. Beside numbered steps, lines without
/// numbers mostly repeat what a progress bar has shown already, and arrive too late to say
/// anything.
fn series_that_show_restarts<'a>(source: &SourceEvents<'a>) -> Vec<&'a StepSeries> {
    let (mut chosen, unnumbered): (Vec<&StepSeries>, Vec<&StepSeries>) =
        source.series.iter().partition(|series| series.numbered);
    let last_numbered_at =
        chosen.iter().filter_map(|series| Some(series.points.last()?.at)).reduce(f64::max);
    match last_numbered_at {
        None => chosen.extend(unnumbered),
        Some(at) => {
            let is_later =
                |series: &&StepSeries| series.start() > Some(at + MAX_UNNUMBERED_LAG_SECS);
            chosen.extend(unnumbered.into_iter().skip(1).filter(is_later));
        }
    }
    chosen
}

/// Returns the candidates for a restart with their times, sorted.
fn candidates<'a>(
    writers: &SourceWriters<'a, '_>,
    all_series: &[&'a StepSeries],
) -> Vec<(Time, RestartSign<'a>)> {
    // A writer comes first, so that it stays before its own first line if both have the same time.
    let mut candidates: Vec<(Time, RestartSign<'a>)> =
        writers.launches().map(|(at, life)| (at, RestartSign::Writer(life))).collect();
    let start_lines = writers.source.events.iter().filter(|event| event.is_startup());
    candidates.extend(start_lines.map(|event| (event.at, RestartSign::Line(event))));

    let mut previous_bar_end = f64::MIN;
    for bar in all_series.iter().filter(|series| series.bar.is_some()) {
        if let Some(start) = bar.start() {
            // A bar's time is only good to a second, but it did appear after the previous bar.
            let at = start.max(previous_bar_end + MIN_SEPARATION_SECS);
            candidates.push((at, RestartSign::ProgressBar(bar)));
        }
        previous_bar_end = bar.points.last().map_or(previous_bar_end, |point| point.at);
    }

    let mut previous: Option<&StepSeries> = None;
    for lines in all_series.iter().filter(|series| series.bar.is_none()) {
        let before = if lines.numbered { previous.replace(lines) } else { None };
        let Some(at) = lines.start() else { continue };
        let repeats_a_step = Some(lines.first_step) <= before.and_then(StepSeries::last_step);
        let leaps = before.is_some_and(|before| leaps_from(before, lines));
        candidates.push((at, RestartSign::StepLines { series: lines, repeats_a_step, leaps }));
    }
    candidates.sort_by(|a, b| a.0.total_cmp(&b.0));
    candidates
}

/// Whether `series` begins far ahead of the one `before` it, or has another total. A count within
/// epochs may do both with any new epoch.
fn leaps_from(before: &StepSeries, series: &StepSeries) -> bool {
    let reach = MAX_STRIDES_BETWEEN_SERIES * before.stride.max(series.stride);
    let is_far_ahead = before.last_step().is_some_and(|last| series.first_step > last + reach);
    let has_other_total =
        before.total_steps.zip(series.total_steps).is_some_and(|(old, new)| old != new);
    let counts_in_epochs =
        series.epoch_numbering.is_some_and(|epochs| epochs.restarts == Some(true));
    !counts_in_epochs && (is_far_ahead || has_other_total)
}

/// A source's events and silences, indexed for the questions that each candidate raises. A source
/// may hold any number of candidates that are no restart, so no question may scan the events.
struct RestartIndex<'a> {
    source: &'a SourceEvents<'a>,
    events: &'a [&'a LifecycleEvent],
    /// The start and end of each gap between lines, sorted by start.
    silences: Vec<(Time, Time)>,
    /// The source's times are those of a real clock, and so include the waits between processes.
    is_dated: bool,
    failures: Positions,
    fatal_failures: Positions,
    failures_before_silence: Positions,
    loop_starts: Positions,
    event_file_openings: Positions,
    ends: &'a Positions,
    checkpoints_and_ends: Positions,
    /// The start-up lines, by the profile and the rule that matched them.
    start_lines: BTreeMap<(usize, usize), Positions>,
}

impl<'a> RestartIndex<'a> {
    fn new(source: &'a SourceEvents<'a>) -> Self {
        let events = source.events.as_slice();
        let mut silences = source.source.digest.silences.clone();
        silences.sort_by(|a, b| a.0.total_cmp(&b.0));
        let silence_follows = |event: &LifecycleEvent| {
            let around =
                (event.until - MAX_DISORDER_SECS).next_up()..event.until + MAX_DISORDER_SECS;
            !between(&silences, around, |(from, _)| *from).is_empty()
        };
        let mut start_lines: BTreeMap<_, Positions> = BTreeMap::new();
        for (position, event) in events.iter().enumerate() {
            if event.kind == EventKind::Start {
                start_lines.entry((event.profile, event.rule)).or_default().push(position);
            }
        }
        Self {
            source,
            events,
            event_file_openings: Positions::matching(events, |event| {
                source.is_event_file_opening(event)
            }),
            is_dated: source.source.digest.is_dated(),
            failures: Positions::matching(events, |event| event.failure().is_some()),
            fatal_failures: Positions::matching(events, |event| event.is_fatal()),
            failures_before_silence: Positions::matching(events, |event| {
                event.failure().is_some() && silence_follows(event)
            }),
            loop_starts: Positions::matching(events, |event| event.kind == EventKind::TrainStart),
            ends: &source.index.ends,
            checkpoints_and_ends: Positions::matching(events, |event| {
                matches!(event.kind, EventKind::SaveStart | EventKind::SaveDone | EventKind::End)
            }),
            start_lines,
            silences,
        }
    }

    /// Judges a candidate in a span that has printed steps. `last` and `next` are the points of the
    /// step series on either side of it, and `recent` are the events between `last` and it.
    fn restart_after_steps(
        &self,
        candidate: RestartSign<'_>,
        recent: &Range<usize>,
        last: &StepPoint,
        next: Option<&StepPoint>,
    ) -> Option<Restart> {
        let has_failed = self.failures.any_in(recent);
        let steps_continue = next.is_some_and(|next| next.step > last.step);
        let had_no_time =
            steps_continue && next.is_some_and(|next| next.at - last.at < MIN_RELAUNCH_SECS);
        match candidate {
            // A running job prints start-up lines too, as when NCCL sets up another communicator.
            // So it takes a failure or a launch line, and steps that did not keep their pace.
            RestartSign::Line(line) if line.kind == EventKind::Start => {
                let keeps_pace = steps_continue && next.is_some_and(|next| next.intervals > 1);
                if keeps_pace {
                    None
                } else if has_failed {
                    Some(Restart::StartAfterFailure)
                } else if self.source.is_event_file_opening(line) {
                    Some(Restart::NewEventFile)
                } else {
                    (line.is_launch && !had_no_time).then_some(Restart::Relaunched)
                }
            }
            RestartSign::Line(_) if has_failed => Some(Restart::StartAfterFailure),
            RestartSign::Line(line)
                if line.kind == EventKind::Restore && line.step >= Some(last.step) =>
            {
                (!(had_no_time && self.is_dated)).then_some(Restart::Restored)
            }
            RestartSign::Line(line)
                if line.kind == EventKind::Restore
                    && steps_continue
                    && self.has_long_silence(last.at, line.at) =>
            {
                Some(Restart::Restored)
            }
            // If steps do continue, this is another rank's buffered output, arriving late.
            RestartSign::Line(_) => (!steps_continue).then_some(Restart::TrainingBeganAgain),
            RestartSign::ProgressBar(_) => Some(Restart::NewProgressBar),
            RestartSign::Writer(_) => None,
            RestartSign::StepLines { repeats_a_step, leaps, .. } => {
                if repeats_a_step || !steps_continue {
                    Some(Restart::StepsWentBack)
                } else if has_failed {
                    Some(Restart::StepsAfterFailure)
                } else if self.ends.any_in(recent) {
                    Some(Restart::StepsAfterEnd)
                } else {
                    let waited = next.map_or(0.0, |next| next.at - last.at);
                    (leaps && waited >= MIN_RELAUNCH_SILENCE_SECS).then_some(Restart::StepsLeapt)
                }
            }
        }
    }

    /// Whether a silence that has room for a relaunch began in this period.
    fn has_long_silence(&self, from: Time, to: Time) -> bool {
        let silences = between(&self.silences, from - MAX_DISORDER_SECS..to, |(start, _)| *start);
        silences.iter().any(|(start, end)| end - start.max(from) >= MIN_RELAUNCH_SILENCE_SECS)
    }

    /// Judges a candidate in a span with no step lines: a process that is still in start-up, or a
    /// rank that never prints steps. `so_far` are the span's events before the candidate.
    fn restart_before_any_step(
        &self,
        candidate: RestartSign<'_>,
        so_far: &Range<usize>,
    ) -> Option<Restart> {
        let loop_start = self.loop_starts.first_in(so_far);
        // Start-up prints harmless tracebacks, such as those of optional imports. A bare exception
        // counts as a death only once the training loop has begun.
        let has_died = self.fatal_failures.any_in(so_far)
            || loop_start.is_some_and(|start| self.failures.any_in(&(start..so_far.end)));
        match candidate {
            RestartSign::Line(_) if has_died => Some(Restart::StartAfterFailure),
            RestartSign::Line(line) if self.source.is_event_file_opening(line) => {
                self.event_file_openings.any_in(so_far).then_some(Restart::NewEventFile)
            }
            RestartSign::Line(line) if line.kind == EventKind::Start => {
                let same_line =
                    self.start_lines.get(&(line.profile, line.rule))?.first_in(so_far)?;
                let crashed = self.failures_before_silence.any_in(&(same_line..so_far.end));
                let is_much_later = line.at - self.events[same_line].at > MAX_LAUNCH_SPREAD_SECS;
                if crashed {
                    Some(Restart::StartLineRepeated)
                } else {
                    (line.is_launch && is_much_later).then_some(Restart::Relaunched)
                }
            }
            RestartSign::Line(line) => {
                let loop_began_long_ago = loop_start.is_some_and(|start| {
                    line.at - self.events[start].at > MAX_RANK_START_SPREAD_SECS
                });
                let has_trained = self.checkpoints_and_ends.any_in(so_far)
                    && (line.kind == EventKind::Restore || loop_start.is_some());
                (loop_began_long_ago || has_trained).then_some(Restart::TrainingBeganAgain)
            }
            RestartSign::ProgressBar(_) | RestartSign::StepLines { .. } => {
                let last_event = self.events[so_far.clone()].last();
                (has_died && last_event.is_some_and(|event| event.is_fatal()))
                    .then_some(Restart::StepsAfterFailure)
            }
            RestartSign::Writer(_) => None,
        }
    }

    /// Returns the wait from the old process's last line to the new one's first. The old process
    /// was alive at `alive_at`, the new one shows at `restart_at`, and `recent` are the events
    /// between them. Lines that no rule matched may belong to either, so a silence divides them.
    fn wait_between(&self, recent: Range<usize>, alive_at: Time, restart_at: Time) -> Range<Time> {
        let recent = &self.events[recent];
        let old_until = recent
            .iter()
            .filter(|event| !matches!(event.kind, EventKind::Start | EventKind::Restore))
            .map(|event| event.until)
            .fold(alive_at, f64::max)
            .min(restart_at);
        let new_by = recent
            .iter()
            .find(|event| event.is_startup() && event.timed && event.at > old_until)
            .map_or(restart_at, |event| event.at);

        let starts = old_until - MAX_DISORDER_SECS..new_by;
        let mut silences = between(&self.silences, starts, |(from, _)| *from)
            .iter()
            .filter(|(_, to)| *to > old_until + MAX_DISORDER_SECS)
            .map(|&(from, to)| from.max(old_until)..to.min(new_by));
        // After a failure the process is gone, so the first silence is the wait. A later and longer
        // one is the new process at work, loading data or compiling.
        let wait = if recent.iter().any(|event| event.failure().is_some()) {
            silences.next()
        } else {
            silences.max_by(|a, b| (a.end - a.start).total_cmp(&(b.end - b.start)))
        };
        wait.unwrap_or(old_until..new_by.min(old_until + MIN_SEPARATION_SECS))
    }
}
