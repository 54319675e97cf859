//! Pushes metrics and spans to a collector, each on its own timer, on the thread `exports`.

mod encode;
mod error_reporter;
mod grpc;
mod http;
mod preflight;
mod reply;
mod resource;
mod schedule;
mod sender;
mod settings;
mod transport;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::{debug, info, warn};

use super::feed::{Feed, Freshness};
use super::traces::outbox::SETTLING;
use crate::util::sync::lock;
use crate::util::{runtime, time};
use encode::{Points, Spans};
pub use preflight::{Preflight, Verdict};
pub use resource::AgentIdentity;
use resource::Resources;
use schedule::{FLUSH_LIMIT, Next, Schedule, Turn};
use sender::Sender;

#[derive(Clone, Copy)]
enum Signal {
    Metrics,
    Traces,
}

impl Signal {
    fn name(self) -> &'static str {
        match self {
            Self::Metrics => "metrics",
            Self::Traces => "traces",
        }
    }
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
    pub fn from_env(feed: Arc<Feed>, agent: &AgentIdentity) -> Result<Self> {
        let (metric_interval, span_interval) = intervals()?;
        let metrics = Sender::from_env(Signal::Metrics, &feed.health.metric_exports)?;
        let spans = Sender::from_env(Signal::Traces, &feed.health.span_exports)?;
        if metrics.is_none() && spans.is_none() {
            info!("OTLP is off; set OTEL_EXPORTER_OTLP_ENDPOINT to turn it on");
            return Ok(Self { metrics: None, spans: None });
        }
        lock(&feed.exported.series).are_pushed = metrics.is_some();
        lock(&feed.exported.outbox).is_in_use = spans.is_some();
        let resources = Resources::from_env(agent)?;
        let metrics = metrics.map(|sender| {
            let (feed, resources) = (feed.clone(), resources.clone());
            (MetricPush { feed, resources, sender }, metric_interval)
        });
        let spans = spans.map(|sender| (SpanPush { feed, resources, sender }, span_interval));
        Ok(Self { metrics, spans })
    }

    pub fn start(self) -> Result<Exports> {
        let (stop, mut tasks) = (watch::Sender::new(()), JoinSet::new());
        if self.metrics.is_none() && self.spans.is_none() {
            return Ok(Exports { stop, tasks });
        }
        // Each signal may need a blocking thread, to look up its collector's name.
        let runtime = runtime::start_on_new_thread("exports", 2)?;
        if let Some((push, interval)) = self.metrics {
            let schedule = Schedule::new(Signal::Metrics, interval, stop.subscribe());
            tasks.spawn_on(push.run(schedule), &runtime);
        }
        if let Some((push, interval)) = self.spans {
            let schedule = Schedule::new(Signal::Traces, interval, stop.subscribe());
            tasks.spawn_on(push.run(schedule), &runtime);
        }
        Ok(Exports { stop, tasks })
    }
}

/// Between exports of metrics, and of spans.
fn intervals() -> Result<(Duration, Duration)> {
    let of_metrics = settings::milliseconds("OTEL_METRIC_EXPORT_INTERVAL", 60_000)?;
    Ok((of_metrics, settings::milliseconds("OTEL_BSP_SCHEDULE_DELAY", 5000)?))
}

/// No export follows the last one, so it waits for every ledger.
fn freshness_for(turn: Turn) -> Freshness {
    if turn == Turn::Last { Freshness::Exact } else { Freshness::Recent }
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

struct SpanPush {
    feed: Arc<Feed>,
    resources: Resources,
    sender: Sender,
}

impl SpanPush {
    async fn run(mut self, mut schedule: Schedule) {
        let mut next = Next::Regular;
        while let Some(turn) = schedule.wait(next).await {
            next = self.export(turn).await;
        }
    }

    async fn export(&mut self, turn: Turn) -> Next {
        let snapshot = self.feed.snapshots.get(freshness_for(turn)).await;
        let settling = if turn == Turn::Last { 0.0 } else { SETTLING };
        let due = lock(&self.feed.exported.outbox).due(&snapshot, time::now(), settling);
        let spans = Spans { due: &due, tags: &self.feed.tags, resource: &self.resources.of_spans };
        // These spans were taken, or refused for good.
        let mark_sent = |settled: Range<usize>| {
            let mut outbox = lock(&self.feed.exported.outbox);
            due[settled].iter().for_each(|(job, span)| outbox.mark_sent(job, span));
            self.feed.jobs.marks_moved();
        };
        self.sender.send(&spans, mark_sent).await
    }
}

struct MetricPush {
    feed: Arc<Feed>,
    resources: Resources,
    sender: Sender,
}

impl MetricPush {
    async fn run(mut self, mut schedule: Schedule) {
        let mut next = Next::Regular;
        while let Some(turn) = schedule.wait(next).await {
            next = self.export(turn).await;
        }
    }

    async fn export(&mut self, turn: Turn) -> Next {
        let snapshot = self.feed.snapshots.get(freshness_for(turn)).await;
        let points = Points {
            of_jobs: self.feed.points_of(&snapshot),
            of_agent: self.feed.node_points(),
            resources: &self.resources,
            now: time::now(),
        };
        let mut settled = 0;
        let next = self.sender.send(&points, |range| settled = range.end).await;
        if settled >= points.of_jobs.len() {
            debug!(points = points.of_jobs.len(), "every job point was taken or refused for good");
            if lock(&self.feed.exported.series).taken(&snapshot, points.now) {
                self.feed.jobs.marks_moved();
            }
        }
        next
    }
}
