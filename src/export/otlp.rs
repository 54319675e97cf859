//! Pushes metrics and spans to a collector, each on its own timer.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::Result;
use opentelemetry::metrics::{AsyncInstrument, MeterProvider};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_otlp::{MetricExporter, SpanExporter};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use opentelemetry_sdk::metrics::reader::MetricReader;
use opentelemetry_sdk::metrics::{
    Instrument, InstrumentKind, ManualReader, Pipeline, SdkMeterProvider, Stream, Temporality,
};
use opentelemetry_sdk::trace::SpanExporter as _;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::{info, warn};

use super::metrics::{self, Kind, Metric, Point};
use super::outbox::{Outbox, SETTLING};
use super::{Feed, identity, transport};
use crate::{lock, time};

/// Keeps a request well below the 4 MiB that gRPC servers accept.
const SPANS_PER_REQUEST: usize = 512;
/// The SDK would fold series past 2,000 into one.
const MOST_SERIES: usize = 16_000;
/// Kubernetes kills a pod 30 s after asking it to stop.
const FLUSH_LIMIT: Duration = Duration::from_secs(15);

pub fn scope() -> InstrumentationScope {
    InstrumentationScope::builder("goodput").with_version(env!("CARGO_PKG_VERSION")).build()
}

pub struct Otlp {
    metrics: Option<(MetricPush, Duration)>,
    spans: Option<(SpanPush, Duration)>,
}

pub struct Exports {
    stop: watch::Sender<()>,
    tasks: JoinSet<()>,
}

impl Otlp {
    pub fn from_env(feed: Arc<Feed>, node: Option<&str>) -> Result<Self> {
        let (of_jobs, of_agent) = resources(node);
        let metric_interval = transport::milliseconds("OTEL_METRIC_EXPORT_INTERVAL", 60_000)?;
        let span_interval = transport::milliseconds("OTEL_BSP_SCHEDULE_DELAY", 5000)?;
        let metrics = transport::for_metrics()?.map(|exporter| {
            let (jobs, agent) = (
                Instruments::new(metrics::OF_JOBS, of_jobs.clone()),
                Instruments::new(metrics::OF_AGENT, of_agent),
            );
            (
                MetricPush { feed: feed.clone(), exporter, jobs, agent, is_failing: false },
                metric_interval,
            )
        });
        let spans = transport::for_spans()?.map(|mut exporter| {
            exporter.set_resource(&of_jobs);
            (
                SpanPush { feed, exporter, outbox: Outbox::default(), is_failing: false },
                span_interval,
            )
        });
        if metrics.is_none() && spans.is_none() {
            info!("OTLP is off; set OTEL_EXPORTER_OTLP_ENDPOINT to turn it on");
        }
        Ok(Self { metrics, spans })
    }

    pub fn start(self) -> Exports {
        let (stop, mut tasks) = (watch::Sender::new(()), JoinSet::new());
        if let Some((mut push, interval)) = self.metrics {
            let mut stop = stop.subscribe();
            tasks.spawn(async move {
                while is_time_again(&mut stop, interval).await {
                    push.export().await;
                }
                push.export().await;
            });
        }
        if let Some((mut push, interval)) = self.spans {
            let mut stop = stop.subscribe();
            tasks.spawn(async move {
                while is_time_again(&mut stop, interval).await {
                    push.export(SETTLING).await;
                }
                push.export(0.0).await;
            });
        }
        Exports { stop, tasks }
    }
}

impl Exports {
    /// Exports once more, with every span that has ended.
    pub async fn flush(self) {
        self.stop.send_replace(());
        if tokio::time::timeout(FLUSH_LIMIT, self.tasks.join_all()).await.is_err() {
            warn!("the collector did not take the last export in time");
        }
    }
}

/// False once it is time to stop. An export under way is never dropped, or spans could go twice.
async fn is_time_again(stop: &mut watch::Receiver<()>, interval: Duration) -> bool {
    tokio::time::timeout(interval, stop.changed()).await.is_err()
}

/// Jobs get a resource that names no node, so that a series goes on when another agent exports it.
fn resources(node: Option<&str>) -> (Resource, Resource) {
    const OF_THE_NODE: [&str; 7] = [
        "host.",
        "k8s.node.",
        "k8s.pod.",
        "k8s.namespace.",
        "container.",
        "process.",
        "service.instance.",
    ];
    let detected = Resource::builder().build();
    let configured =
        detected.iter().filter(|(_, value)| !value.as_str().starts_with("unknown_service"));
    let defaults = [KeyValue::new("service.name", "goodput")];
    let all: Vec<KeyValue> = defaults
        .into_iter()
        .chain(configured.map(|(key, value)| KeyValue::new(key.clone(), value.clone())))
        .collect();
    let shared = all
        .iter()
        .filter(|each| !OF_THE_NODE.iter().any(|prefix| each.key.as_str().starts_with(prefix)))
        .cloned();
    let named = node.into_iter().flat_map(|node| {
        ["host.name", "service.instance.id"].map(|key| KeyValue::new(key, node.to_owned()))
    });
    let own = named
        .chain([KeyValue::new("service.version", env!("CARGO_PKG_VERSION"))])
        .chain(all.iter().cloned());
    (
        Resource::builder_empty().with_attributes(shared).build(),
        Resource::builder_empty().with_attributes(own).build(),
    )
}

/// Counts a failure, and logs only the first of a row and the recovery.
fn note(outcome: &OTelSdkResult, signal: &str, failures: &AtomicU64, is_failing: &mut bool) {
    failures.fetch_add(outcome.is_err().into(), Relaxed);
    match (outcome, std::mem::replace(is_failing, outcome.is_err())) {
        (Err(error), false) => warn!(
            "cannot export {signal}: {error}; trying again. Check the collector and OTEL_EXPORTER_OTLP_*"
        ),
        (Ok(()), true) => info!("exporting {signal} again"),
        _ => {}
    }
}

struct SpanPush {
    feed: Arc<Feed>,
    exporter: SpanExporter,
    outbox: Outbox,
    is_failing: bool,
}

impl SpanPush {
    async fn export(&mut self, settling: f64) {
        if !self.feed.health.has_caught_up() {
            return;
        }
        let snapshot = self.feed.snapshot();
        for batch in self.outbox.due(&snapshot, time::now(), settling).chunks(SPANS_PER_REQUEST) {
            let spans =
                batch.iter().map(|(job, span)| span.to_otlp(job, &identity(job, &self.feed.tags)));
            let outcome = self.exporter.export(spans.collect()).await;
            note(&outcome, "traces", &self.feed.health.failed_span_exports, &mut self.is_failing);
            if outcome.is_err() {
                return;
            }
            batch.iter().for_each(|(job, span)| self.outbox.mark_sent(job, span));
        }
    }
}

struct MetricPush {
    feed: Arc<Feed>,
    exporter: MetricExporter,
    jobs: Instruments,
    agent: Instruments,
    is_failing: bool,
}

impl MetricPush {
    async fn export(&mut self) {
        let batches = [
            self.jobs.collect(self.feed.job_points()),
            self.agent.collect(self.feed.health.points()),
        ];
        for batch in batches.into_iter().flatten() {
            let outcome = self.exporter.export(&batch).await;
            note(
                &outcome,
                "metrics",
                &self.feed.health.failed_metric_exports,
                &mut self.is_failing,
            );
            if outcome.is_err() {
                return;
            }
        }
    }
}

/// The SDK builds a request only from instruments. Observable ones just show it our points, and
/// a series that is not shown ends.
struct Instruments {
    points: Arc<Mutex<Vec<Point>>>,
    reader: SharedReader,
    _provider: SdkMeterProvider,
}

impl Instruments {
    fn new(metrics: &[&'static Metric], resource: Resource) -> Self {
        let (points, reader) = (Arc::<Mutex<Vec<Point>>>::default(), SharedReader::default());
        let roomy =
            |_: &Instrument| Stream::builder().with_cardinality_limit(MOST_SERIES).build().ok();
        let provider = SdkMeterProvider::builder()
            .with_resource(resource)
            .with_reader(reader.clone())
            .with_view(roomy)
            .build();
        let meter = provider.meter_with_scope(scope());
        for &metric in metrics {
            let points = points.clone();
            let observe = move |instrument: &dyn AsyncInstrument<f64>| {
                for point in lock(&points).iter().filter(|point| point.metric == metric) {
                    let labels: Vec<_> = point
                        .labels
                        .iter()
                        .map(|(key, value)| KeyValue::new(key.clone(), value.clone()))
                        .collect();
                    instrument.observe(point.value, &labels);
                }
            };
            let Metric { name, unit, help, kind } = *metric;
            match kind {
                Kind::Gauge => {
                    _ = meter
                        .f64_observable_gauge(name)
                        .with_unit(unit)
                        .with_description(help)
                        .with_callback(observe)
                        .build()
                }
                Kind::Sum => {
                    _ = meter
                        .f64_observable_up_down_counter(name)
                        .with_unit(unit)
                        .with_description(help)
                        .with_callback(observe)
                        .build()
                }
                Kind::Counter => {
                    _ = meter
                        .f64_observable_counter(name)
                        .with_unit(unit)
                        .with_description(help)
                        .with_callback(observe)
                        .build()
                }
            }
        }
        Self { points, reader, _provider: provider }
    }

    fn collect(&self, points: Vec<Point>) -> Option<ResourceMetrics> {
        *lock(&self.points) = points;
        let mut batch = ResourceMetrics::default();
        self.reader.collect(&mut batch).ok()?;
        let is_empty = batch.scope_metrics().next().is_none();
        (!is_empty).then_some(batch)
    }
}

/// A provider takes its reader, and we need it too.
#[derive(Clone, Debug, Default)]
struct SharedReader(Arc<ManualReader>);

impl MetricReader for SharedReader {
    fn register_pipeline(&self, pipeline: Weak<Pipeline>) {
        self.0.register_pipeline(pipeline);
    }

    fn collect(&self, batch: &mut ResourceMetrics) -> OTelSdkResult {
        self.0.collect(batch)
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.0.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }

    fn temporality(&self, kind: InstrumentKind) -> Temporality {
        self.0.temporality(kind)
    }
}
