//! Points and spans as OTLP's messages.

use std::collections::BTreeMap;

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::metrics::v1 as wire;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value;
use opentelemetry_proto::tonic::metrics::v1::{
    AggregationTemporality, NumberDataPoint, ResourceMetrics, ScopeMetrics,
};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1 as trace;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans};
use prost::Message;

use super::resource::{Resources, attribute};
use crate::model::snapshot::Job;
use crate::output::attributes::identity;
use crate::output::metrics::definitions::{Kind, Metric, Point};
use crate::output::traces::spans::{Span, scope};
use crate::util::time::Time;

/// The items of one export. They are encoded a request at a time, to bound memory.
pub trait Items {
    type Item: Message;
    type Request: Message + 'static;

    fn count(&self) -> usize;

    /// The end of the items that may share a request with the one at `index`.
    fn end_of_group(&self, _index: usize) -> usize {
        self.count()
    }

    fn encode(&self, index: usize) -> Self::Item;

    /// `batch` holds at least one item, each with its index.
    fn request(&self, batch: Vec<(usize, Self::Item)>) -> Self::Request;
}

pub struct Spans<'a> {
    pub due: &'a [(&'a Job, Span)],
    pub tags: &'a BTreeMap<String, String>,
    pub resource: &'a Resource,
}

impl Items for Spans<'_> {
    type Item = trace::Span;
    type Request = ExportTraceServiceRequest;

    fn count(&self) -> usize {
        self.due.len()
    }

    fn encode(&self, index: usize) -> Self::Item {
        let (job, span) = &self.due[index];
        span.to_otlp(job, &identity(job, self.tags)).into()
    }

    fn request(&self, batch: Vec<(usize, Self::Item)>) -> Self::Request {
        let spans = batch.into_iter().map(|(_, span)| span).collect();
        let scope = Some((scope(), None).into());
        let resource_spans = vec![ResourceSpans {
            resource: Some(self.resource.clone()),
            scope_spans: vec![ScopeSpans { scope, spans, ..Default::default() }],
            ..Default::default()
        }];
        ExportTraceServiceRequest { resource_spans }
    }
}

/// The jobs' points come first. The agent's go apart, so that they arrive when those are refused.
pub struct Points<'a> {
    pub of_jobs: Vec<Point>,
    pub of_agent: Vec<Point>,
    pub resources: &'a Resources,
    pub now: Time,
}

impl Points<'_> {
    fn get(&self, index: usize) -> (&Point, &Resource) {
        match index.checked_sub(self.of_jobs.len()) {
            None => (&self.of_jobs[index], &self.resources.of_job_metrics),
            Some(index) => (&self.of_agent[index], &self.resources.of_agent),
        }
    }
}

impl Items for Points<'_> {
    type Item = NumberDataPoint;
    type Request = ExportMetricsServiceRequest;

    fn count(&self) -> usize {
        self.of_jobs.len() + self.of_agent.len()
    }

    fn end_of_group(&self, index: usize) -> usize {
        if index < self.of_jobs.len() { self.of_jobs.len() } else { self.count() }
    }

    fn encode(&self, index: usize) -> Self::Item {
        let (point, _) = self.get(index);
        let nanoseconds = |at: Time| ((at * 1e6).round() as u64).saturating_mul(1000);
        let start = point.start.filter(|_| point.metric.kind != Kind::Gauge);
        let own = point.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let labels = own.chain(self.resources.added_labels(point));
        NumberDataPoint {
            attributes: labels.map(|(key, value)| attribute(key, value)).collect(),
            // 0 means unknown. A log's clock may be ahead of ours, and a start must not be.
            start_time_unix_nano: start.map_or(0, |start| nanoseconds(start.min(self.now))),
            time_unix_nano: nanoseconds(self.now),
            value: Some(Value::AsDouble(point.value)),
            ..Default::default()
        }
    }

    fn request(&self, batch: Vec<(usize, Self::Item)>) -> Self::Request {
        let resource = batch.first().map(|(index, _)| self.get(*index).1.clone());
        let mut by_metric = BTreeMap::<_, Vec<_>>::new();
        for (index, point) in batch {
            by_metric.entry(self.get(index).0.metric).or_default().push(point);
        }
        let metrics = by_metric.into_iter().map(metric).collect();
        let scope = Some((scope(), None).into());
        let scope_metrics = vec![ScopeMetrics { scope, metrics, ..Default::default() }];
        let of_resource = ResourceMetrics { resource, scope_metrics, ..Default::default() };
        ExportMetricsServiceRequest { resource_metrics: vec![of_resource] }
    }
}

fn metric((metric, data_points): (&Metric, Vec<NumberDataPoint>)) -> wire::Metric {
    let data = match metric.kind {
        Kind::Gauge => Data::Gauge(wire::Gauge { data_points }),
        Kind::Sum | Kind::Counter => Data::Sum(wire::Sum {
            data_points,
            aggregation_temporality: AggregationTemporality::Cumulative.into(),
            is_monotonic: metric.kind == Kind::Counter,
        }),
    };
    wire::Metric {
        name: metric.name.to_owned(),
        description: metric.help.to_owned(),
        unit: metric.unit.to_owned(),
        data: Some(data),
        ..Default::default()
    }
}
