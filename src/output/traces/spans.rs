//! A job's timeline as traces: one for each attempt, and a new one each hour so that roots get sent.

use std::time::{Duration, SystemTime};

use opentelemetry::trace::{
    Event, Link, SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState,
};
use opentelemetry::{Array, InstrumentationScope, KeyValue, Value};
use opentelemetry_sdk::trace::{SpanData, SpanEvents, SpanLinks};

use crate::model::snapshot::{
    Category, Firing, Interruption, Job, PerCategory, Seconds, Segment, Times,
};
use crate::output::attributes::Labels;
use crate::util::text::stable_hash;
use crate::util::time::Time;

const TRACE_LENGTH: f64 = 3600.0;
/// A longer timeline comes of a wrong date in the log, and gets no traces.
const LONGEST: f64 = 3.0 * 365.0 * crate::util::time::DAY;

/// Spans of one lane follow each other in time, so one mark says how far it has been sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Attempt,
    Timeline,
    Phase,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub lane: Lane,
    pub name: String,
    pub start: Time,
    pub end: Time,
    attempt: usize,
    /// The start of its trace's root, and of the root before that.
    root: Time,
    previous_root: Option<Time>,
    /// Tells apart phases that start together.
    key: String,
    attributes: Vec<KeyValue>,
    alerts: Vec<(Time, Firing)>,
}

/// The spans that have ended, each lane in order.
pub fn ended(job: &Job) -> Vec<Span> {
    let is_dated =
        |now: &Time| job.training_start_time.is_some_and(|start| now - start.0 < LONGEST);
    let Some(now) = job.timeline.last().map(|last| last.end).filter(is_dated) else {
        return Vec::new();
    };
    let (mut spans, mut roots) = (Vec::new(), Vec::new());
    for segments in job.timeline.chunk_by(|a, b| a.attempt == b.attempt) {
        let (attempt, start, end) =
            (segments[0].attempt, segments[0].start, segments[segments.len() - 1].end);
        let start = job.cut_attempt_start.filter(|_| roots.is_empty()).unwrap_or(start);
        let (first_root, hours) = (roots.len(), ((end - start) / TRACE_LENGTH).ceil() as usize);
        for hour in 0..hours.max(1) {
            let root = start + hour as f64 * TRACE_LENGTH;
            let previous_root = roots.last().map(|(_, start)| *start);
            let name = "attempt".to_owned();
            let (key, attributes) = Default::default();
            spans.push(Span {
                lane: Lane::Attempt,
                name,
                start: root,
                end: end.clamp(root, root + TRACE_LENGTH),
                attempt,
                root,
                previous_root,
                key,
                attributes,
                alerts: Vec::new(),
            });
            roots.push((attempt, root));
        }
        for stretch in segments.chunk_by(|a, b| name(a.category) == name(b.category)) {
            spans.extend(children(job, stretch, &roots[first_root..]));
        }
    }
    spans.retain(|span| job.status.is_final() || (span.end < now && span.end <= job.certain_until));

    for phase in &job.phase_spans {
        let Some(&(attempt, root)) =
            roots.get(roots.partition_point(|(_, root)| *root <= phase.start).saturating_sub(1))
        else {
            continue;
        };
        let texts = [
            ("goodput.phase", Some(&phase.name)),
            ("goodput.phase.key", phase.key.as_ref()),
            ("goodput.phase.outcome", phase.outcome.as_ref()),
            ("goodput.site", phase.site.as_ref()),
        ];
        let attributes = known(texts.map(|(key, text)| (key, text.cloned())));
        let (name, key) = (
            phase.name.clone(),
            [&phase.site, &phase.key].into_iter().flatten().cloned().collect::<Vec<_>>().join("/"),
        );
        spans.push(Span {
            lane: Lane::Phase,
            name,
            start: phase.start,
            end: phase.end,
            attempt,
            root,
            previous_root: None,
            key,
            attributes,
            alerts: Vec::new(),
        });
    }
    spans.sort_by(|a, b| a.end.total_cmp(&b.end));
    spans
}

/// Whether steps are later thrown away does not change a `train` span.
fn name(category: Category) -> Option<&'static str> {
    match category {
        Category::Productive | Category::LostWork => Some("train"),
        Category::Shutdown => None,
        category => Some(category.name()),
    }
}

/// `stretch` holds segments of one name. Training is cut where a new trace starts.
fn children(job: &Job, stretch: &[Segment], roots: &[(usize, Time)]) -> Vec<Span> {
    let (first, last) = (stretch[0], stretch[stretch.len() - 1]);
    let Some(name) = name(first.category) else { return Vec::new() };
    let own = roots.partition_point(|(_, root)| *root <= first.start).saturating_sub(1);
    let cuts = roots[own + 1..]
        .iter()
        .map(|(_, root)| *root)
        .take_while(|root| name == "train" && *root < last.end);
    let bounds: Vec<Time> = [first.start].into_iter().chain(cuts).chain([last.end]).collect();

    let mut attributes = Vec::new();
    let interruption = || job.interruptions.iter().find(|each| each.attempt + 1 == first.attempt);
    match first.category {
        Category::Reschedule => attributes.extend(interruption().map(cause).unwrap_or_default()),
        Category::Resume => attributes.extend(interruption().map(rollback).unwrap_or_default()),
        Category::Checkpoint | Category::Evaluation | Category::Stall
            if job.current_step.is_some() =>
        {
            attributes.push(KeyValue::new("goodput.step", first.steps.0 as i64));
        }
        _ => {}
    }
    let span = |(&[start, end], &(attempt, root)): (&[Time; 2], &(usize, Time))| {
        let (name, key, attributes) = (name.to_owned(), String::new(), attributes.clone());
        Span {
            lane: Lane::Timeline,
            name,
            start,
            end,
            attempt,
            root,
            previous_root: None,
            key,
            attributes,
            alerts: Vec::new(),
        }
    };
    bounds.array_windows().zip(&roots[own..]).map(span).collect()
}

/// What is unknown gets no attribute.
fn known<V: Into<Value>>(
    pairs: impl IntoIterator<Item = (&'static str, Option<V>)>,
) -> Vec<KeyValue> {
    pairs.into_iter().filter_map(|(key, value)| Some(KeyValue::new(key, value?))).collect()
}

fn cause(interruption: &Interruption) -> Vec<KeyValue> {
    let texts = [
        ("goodput.reason", Some(interruption.reason.name().to_owned())),
        ("goodput.node", interruption.node.clone()),
        ("goodput.gpu.uuid", interruption.gpu.clone()),
        ("goodput.evidence", interruption.evidence.clone()),
    ];
    known(texts)
}

fn rollback(interruption: &Interruption) -> Vec<KeyValue> {
    let steps = [
        ("goodput.checkpoint_step", interruption.checkpoint_step),
        ("goodput.last_step", interruption.last_step),
    ];
    let steps = known(steps.map(|(key, step)| (key, step.map(|step| step as i64))));
    let lost = known([
        ("goodput.lost_work", interruption.t_ch.map(Seconds::rounded)),
        ("goodput.gpu_time", interruption.gpu_seconds.map(Seconds::rounded)),
        ("goodput.cost", interruption.gpu_cost),
    ]);
    [steps, lost, cause(interruption)].concat()
}

/// The job's totals up to `end`, and its caveats.
fn totals(job: &Job, end: Time) -> Vec<KeyValue> {
    let [listed, so_far] = [f64::MAX, end].map(|end| Times::between(&job.timeline, f64::MIN, end));
    // What the timeline lacks of the whole is in the job's base.
    let whole = job.times.0.unwrap_or(listed);
    let times = Times(Some(PerCategory::from_fn(|category| {
        so_far[category] + (whole[category] - listed[category])
    })));
    let seconds = |category: Category| {
        Some(KeyValue::new(
            format!("goodput.time.{}", category.name()),
            Seconds(times.get(category)?).rounded(),
        ))
    };
    let ratio =
        times.share(Category::Productive).map(|ratio| KeyValue::new("goodput.job.ratio", ratio));
    let caveats = Value::Array(Array::String(
        job.caveats.iter().map(|caveat| caveat.to_string().into()).collect(),
    ));
    Category::ALL
        .into_iter()
        .filter_map(seconds)
        .chain(ratio)
        .chain([KeyValue::new("goodput.caveats", caveats)])
        .collect()
}

impl Span {
    /// A root tells of the alerts that were raised by its end.
    pub fn with_alerts(self, raised: &[(Time, Firing)]) -> Self {
        let own = raised
            .iter()
            .filter(|(at, _)| self.lane == Lane::Attempt && (self.start..=self.end).contains(at));
        Self { alerts: own.cloned().collect(), ..self }
    }

    pub fn to_otlp(&self, job: &Job, identity: &Labels) -> SpanData {
        let hash = |name: &str, key: &str, start: Time| {
            stable_hash(&[
                job.key().as_bytes(),
                name.as_bytes(),
                key.as_bytes(),
                &((start * 1e3).round() as i64).to_le_bytes(),
            ])
        };
        let context = |root: Time, span: u128| {
            let trace = TraceId::from(hash("trace", "", root));
            SpanContext::new(
                trace,
                SpanId::from(span as u64),
                TraceFlags::SAMPLED,
                false,
                TraceState::NONE,
            )
        };
        let root_context = |root: Time| context(root, hash("attempt", "", root));
        let mut attributes: Vec<KeyValue> =
            identity.iter().map(|(key, value)| KeyValue::new(key.clone(), value.clone())).collect();
        attributes.push(KeyValue::new("goodput.attempt", self.attempt as i64 + 1));
        attributes.extend(self.attributes.iter().cloned());

        let (mut status, mut links, mut parent) =
            (Status::Unset, SpanLinks::default(), root_context(self.root).span_id());
        if self.lane == Lane::Attempt {
            parent = SpanId::INVALID;
            links
                .links
                .extend(self.previous_root.map(|root| Link::with_context(root_context(root))));
            attributes.extend(totals(job, self.end));
            let died_here = |each: &&Interruption| {
                each.attempt == self.attempt
                    && each.t_interrupt.is_some_and(|at| at.0 < self.end + 1e-3)
            };
            if let Some(interruption) = job.interruptions.iter().find(died_here) {
                status = Status::error(interruption.reason.name());
                attributes.extend(cause(interruption));
            }
        }
        let instant =
            |at: Time| SystemTime::UNIX_EPOCH + Duration::from_micros((at * 1e6).round() as u64);
        let mut events = SpanEvents::default();
        events.events.extend(self.alerts.iter().map(|(at, firing)| {
            let texts =
                [("goodput.alert", firing.alert.name()), ("goodput.evidence", &firing.evidence)];
            Event::new(
                "alert",
                instant(*at),
                known(texts.map(|(key, text)| (key, Some(text.to_owned())))),
                0,
            )
        }));
        SpanData {
            span_context: context(self.root, hash(&self.name, &self.key, self.start)),
            parent_span_id: parent,
            parent_span_is_remote: false,
            span_kind: SpanKind::Internal,
            name: self.name.clone().into(),
            start_time: instant(self.start),
            end_time: instant(self.end),
            attributes,
            dropped_attributes_count: 0,
            events,
            links,
            status,
            instrumentation_scope: scope(),
        }
    }
}

pub fn scope() -> InstrumentationScope {
    InstrumentationScope::builder("goodput").with_version(env!("CARGO_PKG_VERSION")).build()
}
