//! Converts a job's `Span` to the OpenTelemetry SDK's `SpanData`, which `encode` turns into
//! protobuf.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use opentelemetry::trace::{
    Event, Link, SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState,
};
use opentelemetry::{Array, InstrumentationScope, KeyValue, Value};
use opentelemetry_sdk::trace::{SpanData, SpanEvents, SpanLinks};

use crate::model::snapshot::{AccountedJob, Category, Interruption, PerCategory, Seconds, Times};
use crate::output::attributes::Labels;
use crate::output::metrics::jobs::efficiency;
use crate::output::traces::spans::{Span, SpanLane, cause_attributes};
use crate::util::text::stable_hash;
use crate::util::time::Time;

/// Returns the span with its ids, links and attributes. `identity` is the job's attributes.
///
/// Ids are hashes of the job, the span's name and its start. So every agent gives a span the same
/// id, and a back end can recognise a span that is sent twice.
pub fn to_span_data(span: &Span, job: &AccountedJob, identity: &Labels) -> SpanData {
    let hash = |name: &str, key: &str, start: Time| {
        stable_hash(&[
            job.key().as_bytes(),
            name.as_bytes(),
            key.as_bytes(),
            &((start * 1e3).round() as i64).to_le_bytes(),
        ])
    };
    let context = |root: Time, id: u128| {
        let trace = TraceId::from(hash("trace", "", root));
        SpanContext::new(
            trace,
            SpanId::from(id as u64),
            TraceFlags::SAMPLED,
            false,
            TraceState::NONE,
        )
    };
    let root_context = |root: Time| context(root, hash("attempt", "", root));
    let mut attributes: Vec<KeyValue> =
        identity.iter().map(|(key, value)| KeyValue::new(key.clone(), value.clone())).collect();
    attributes.push(KeyValue::new("goodput.attempt", span.attempt as i64 + 1));
    attributes.extend(span.attributes.iter().cloned());

    let mut status = Status::Unset;
    let mut links = SpanLinks::default();
    let mut parent = root_context(span.root_start).span_id();
    if span.lane == SpanLane::Attempt {
        parent = SpanId::INVALID;
        links
            .links
            .extend(span.previous_root_start.map(|root| Link::with_context(root_context(root))));
        attributes.extend(totals_attributes(job, span.end));
        // Efficiency is known only for the whole job, so an earlier root cannot have it.
        if job.timeline.last().is_some_and(|last| last.end <= span.end) {
            attributes.extend(efficiency_attributes(job));
        }
        let ends_this_trace = |interruption: &&Interruption| {
            interruption.attempt == span.attempt
                && interruption.t_interrupt.is_some_and(|at| at.0 < span.end + 1e-3)
        };
        if let Some(interruption) = job.interruptions.iter().find(ends_this_trace) {
            status = Status::error(interruption.reason.name());
            attributes.extend(cause_attributes(interruption));
        }
    }
    let system_time =
        |at: Time| SystemTime::UNIX_EPOCH + Duration::from_micros((at * 1e6).round() as u64);
    let mut events = SpanEvents::default();
    events.events.extend(span.alerts.iter().map(|(at, firing)| {
        let attributes = vec![
            KeyValue::new("goodput.alert", firing.alert.name()),
            KeyValue::new("goodput.evidence", firing.evidence.clone()),
        ];
        Event::new("alert", system_time(*at), attributes, 0)
    }));
    SpanData {
        span_context: context(span.root_start, hash(&span.name, &span.key, span.start)),
        parent_span_id: parent,
        parent_span_is_remote: false,
        span_kind: SpanKind::Internal,
        name: span.name.clone().into(),
        start_time: system_time(span.start),
        end_time: system_time(span.end),
        attributes,
        dropped_attributes_count: 0,
        events,
        links,
        status,
        instrumentation_scope: scope(),
    }
}

/// Returns the attributes that a root span gets from its job: the totals up to `end`, and the
/// caveats.
fn totals_attributes(job: &AccountedJob, end: Time) -> Vec<KeyValue> {
    let [listed, so_far] = [f64::MAX, end].map(|end| Times::between(&job.timeline, f64::MIN, end));
    // The job's totals also hold compacted history, which is no longer in its timeline.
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

/// Returns the job's efficiency under the names of its metrics and their labels.
fn efficiency_attributes(job: &AccountedJob) -> Vec<KeyValue> {
    let mut attributes = BTreeMap::<String, Value>::new();
    efficiency::list_figures(job, &mut |metric, labels, value| {
        let Some(value) = value else { return };
        attributes.insert(metric.name.to_owned(), value.into());
        attributes.extend(labels.iter().map(|&(key, text)| (key.into(), text.to_owned().into())));
    });
    attributes.into_iter().map(|(key, value)| KeyValue::new(key, value)).collect()
}

/// Returns the instrumentation scope of all spans and points.
pub fn scope() -> InstrumentationScope {
    InstrumentationScope::builder("goodput").with_version(env!("CARGO_PKG_VERSION")).build()
}
