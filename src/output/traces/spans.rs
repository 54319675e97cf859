//! Derives spans from a job's timeline.
//!
//! Each attempt is one trace. Its root span is called `attempt`, and its children are the stretches
//! of the timeline (`startup`, `train`, `checkpoint`, ...) and the phases that the log names. A
//! span can be sent only after it ends, so a long attempt starts a new trace every hour.

use opentelemetry::{KeyValue, Value};

use crate::model::snapshot::{AccountedJob, Category, FiringAlert, Interruption, Seconds, Segment};
use crate::util::time::{SECS_PER_DAY, Time};

/// An attempt starts a new trace after this long. Until then, back ends hold its trace without a
/// root.
const MAX_TRACE_SECS: f64 = 3600.0;
/// A longer timeline comes from a wrong date in the log, and gets no traces.
const MAX_TIMELINE_SECS: f64 = 3.0 * 365.0 * SECS_PER_DAY;

/// A kind of span. The spans of one lane are sent in the order of their ends, so the last one sent
/// shows how far the lane has been exported. The order of the variants indexes `LastSentSpans`,
/// which is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpanLane {
    /// The root of a trace.
    Attempt,
    /// A stretch of the timeline.
    Timeline,
    /// A phase that the log names.
    Phase,
}

/// One span of a job, before it gets its ids and the job's attributes.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub lane: SpanLane,
    pub name: String,
    pub start: Time,
    pub end: Time,
    /// The attempt's index, from 0.
    pub attempt: usize,
    /// The start of this span's trace, from which the trace id is derived.
    pub root_start: Time,
    /// For a root, the start of the job's previous trace, to which it links.
    pub previous_root_start: Option<Time>,
    /// Distinguishes phases that have the same name and start.
    pub key: String,
    pub attributes: Vec<KeyValue>,
    /// For a root, the alerts that were raised during it, each with its time.
    pub alerts: Vec<(Time, FiringAlert)>,
}

/// Returns the job's spans that have ended, ordered by their ends.
pub fn ended_spans(job: &AccountedJob) -> Vec<Span> {
    let is_plausible = |timeline_end: &Time| {
        job.training_start_time.is_some_and(|start| timeline_end - start.0 < MAX_TIMELINE_SECS)
    };
    let Some(timeline_end) = job.timeline.last().map(|last| last.end).filter(is_plausible) else {
        return Vec::new();
    };
    let mut spans = Vec::new();
    // Each trace's attempt and start.
    let mut roots = Vec::new();
    for segments in job.timeline.chunk_by(|a, b| a.attempt == b.attempt) {
        let attempt = segments[0].attempt;
        let end = segments[segments.len() - 1].end;
        // Compaction may have removed the beginning of the first attempt from the timeline.
        let start = match job.cut_attempt_start {
            Some(start) if roots.is_empty() => start,
            _ => segments[0].start,
        };
        let first_root = roots.len();
        let hours = ((end - start) / MAX_TRACE_SECS).ceil() as usize;
        for hour in 0..hours.max(1) {
            let root_start = start + hour as f64 * MAX_TRACE_SECS;
            let previous_root_start = roots.last().map(|(_, start)| *start);
            spans.push(Span {
                lane: SpanLane::Attempt,
                name: "attempt".to_owned(),
                start: root_start,
                end: end.clamp(root_start, root_start + MAX_TRACE_SECS),
                attempt,
                root_start,
                previous_root_start,
                key: String::new(),
                attributes: Vec::new(),
                alerts: Vec::new(),
            });
            roots.push((attempt, root_start));
        }
        for stretch in segments.chunk_by(|a, b| span_name(a.category) == span_name(b.category)) {
            spans.extend(child_spans(job, stretch, &roots[first_root..]));
        }
    }
    // A running job's last spans are still growing, and its timeline after `certain_until` is a
    // guess.
    spans.retain(|span| {
        job.status.is_final() || (span.end < timeline_end && span.end <= job.certain_until)
    });

    for phase in &job.phase_spans {
        let Some(&(attempt, root_start)) = roots.get(
            roots.partition_point(|(_, root_start)| *root_start <= phase.start).saturating_sub(1),
        ) else {
            continue;
        };
        let texts = [
            ("goodput.phase", Some(&phase.name)),
            ("goodput.phase.key", phase.key.as_ref()),
            ("goodput.phase.outcome", phase.outcome.as_ref()),
            ("goodput.site", phase.site.as_ref()),
        ];
        let attributes = known_attributes(texts.map(|(key, text)| (key, text.cloned())));
        let key =
            [&phase.site, &phase.key].into_iter().flatten().cloned().collect::<Vec<_>>().join("/");
        spans.push(Span {
            lane: SpanLane::Phase,
            name: phase.name.clone(),
            start: phase.start,
            end: phase.end,
            attempt,
            root_start,
            previous_root_start: None,
            key,
            attributes,
            alerts: Vec::new(),
        });
    }
    spans.sort_by(|a, b| a.end.total_cmp(&b.end));
    spans
}

/// Returns the name of a category's spans, or `None` if it gets none. Lost work is also `train`, so
/// that a later rollback does not change a span that has been sent.
fn span_name(category: Category) -> Option<&'static str> {
    match category {
        Category::Productive | Category::LostWork => Some("train"),
        Category::Shutdown => None,
        category => Some(category.name()),
    }
}

/// Returns the spans for `stretch`, a run of segments with the same span name. That is one span,
/// except that `train` is split wherever a new trace starts.
fn child_spans(job: &AccountedJob, stretch: &[Segment], roots: &[(usize, Time)]) -> Vec<Span> {
    let (first, last) = (stretch[0], stretch[stretch.len() - 1]);
    let Some(name) = span_name(first.category) else { return Vec::new() };
    let first_root =
        roots.partition_point(|(_, root_start)| *root_start <= first.start).saturating_sub(1);
    let cuts = roots[first_root + 1..]
        .iter()
        .map(|(_, root_start)| *root_start)
        .take_while(|root_start| name == "train" && *root_start < last.end);
    let bounds: Vec<Time> = [first.start].into_iter().chain(cuts).chain([last.end]).collect();

    let mut attributes = Vec::new();
    let interruption =
        || job.interruptions.iter().find(|interruption| interruption.attempt + 1 == first.attempt);
    match first.category {
        Category::Reschedule => {
            attributes.extend(interruption().map(cause_attributes).unwrap_or_default())
        }
        Category::Resume => {
            attributes.extend(interruption().map(rollback_attributes).unwrap_or_default())
        }
        Category::Checkpoint | Category::Evaluation | Category::Stall
            if job.current_step.is_some() =>
        {
            attributes.push(KeyValue::new("goodput.step", first.steps.0 as i64));
        }
        _ => {}
    }
    let span = |(&[start, end], &(attempt, root_start)): (&[Time; 2], &(usize, Time))| Span {
        lane: SpanLane::Timeline,
        name: name.to_owned(),
        start,
        end,
        attempt,
        root_start,
        previous_root_start: None,
        key: String::new(),
        attributes: attributes.clone(),
        alerts: Vec::new(),
    };
    bounds.array_windows().zip(&roots[first_root..]).map(span).collect()
}

/// Returns an attribute for each value that is known.
fn known_attributes<V: Into<Value>>(
    pairs: impl IntoIterator<Item = (&'static str, Option<V>)>,
) -> Vec<KeyValue> {
    pairs.into_iter().filter_map(|(key, value)| Some(KeyValue::new(key, value?))).collect()
}

/// Returns the attributes that say why an attempt was interrupted.
pub fn cause_attributes(interruption: &Interruption) -> Vec<KeyValue> {
    let texts = [
        ("goodput.reason", Some(interruption.reason.name().to_owned())),
        ("goodput.node", interruption.node.clone()),
        ("goodput.gpu.uuid", interruption.gpu.clone()),
        ("goodput.evidence", interruption.evidence.clone()),
    ];
    known_attributes(texts)
}

/// Returns the attributes that say what an interruption cost, and its cause.
fn rollback_attributes(interruption: &Interruption) -> Vec<KeyValue> {
    let steps = [
        ("goodput.checkpoint_step", interruption.checkpoint_step),
        ("goodput.last_step", interruption.last_step),
    ];
    let steps = known_attributes(steps.map(|(key, step)| (key, step.map(|step| step as i64))));
    let lost = known_attributes([
        ("goodput.lost_work", interruption.t_ch.map(Seconds::rounded)),
        ("goodput.stall", interruption.t_stall.map(Seconds::rounded)),
        ("goodput.gpu_time", interruption.gpu_seconds.map(Seconds::rounded)),
        ("goodput.cost", interruption.gpu_cost),
    ]);
    [steps, lost, cause_attributes(interruption)].concat()
}

impl Span {
    /// Attaches to a root span the alerts that were raised during it.
    pub fn with_alerts(self, raised: &[(Time, FiringAlert)]) -> Self {
        let alerts = raised.iter().filter(|(at, _)| {
            self.lane == SpanLane::Attempt && (self.start..=self.end).contains(at)
        });
        Self { alerts: alerts.cloned().collect(), ..self }
    }
}
