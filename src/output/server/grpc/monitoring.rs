//! Implements the two calls of `MonitoringService`.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use tokio::sync::{Mutex, Semaphore, mpsc};
use tokio::time::{Instant, MissedTickBehavior, interval};
use tonic::{Request, Response, Status};

use super::messages::{self, TrainingMetrics};
use super::proto::monitoring_service_server::MonitoringService;
use super::proto::{GetLiveTrainingMetricsRequest, StreamTrainingMetricsRequest};
use crate::output::feed::Feed;
use crate::output::server::access::Authorization;
use crate::output::server::viewer::Viewer;
use crate::util::time;

/// The time between a stream's messages if the request gives none.
const DEFAULT_INTERVAL_SECS: u32 = 3;
/// Well below the server's limits, so that streams leave room for other requests.
const MAX_METRIC_STREAMS: usize = 64;
/// Streams share a snapshot for this long, so any number of them cost at most two a second for each
/// viewer.
const CACHE_TTL: Duration = Duration::from_millis(500);

pub struct Monitoring {
    source: Arc<MetricsSource>,
    streams: Arc<Semaphore>,
}

struct MetricsSource {
    feed: Arc<Feed>,
    /// Each viewer's latest metrics. Viewers are shown different text, so they cannot share an
    /// entry.
    cache: Mutex<HashMap<Viewer, (Instant, TrainingMetrics)>>,
}

impl Monitoring {
    pub fn new(feed: Arc<Feed>) -> Self {
        let source = Arc::new(MetricsSource { feed, cache: Mutex::default() });
        Self { source, streams: Arc::new(Semaphore::new(MAX_METRIC_STREAMS)) }
    }
}

impl MetricsSource {
    async fn read(&self, viewer: Viewer) -> TrainingMetrics {
        self.feed.sync_with_cluster().await;
        let mut snapshot = self.feed.snapshot().await;
        let gpus = self.feed.gpus.inventory().gpus;
        if let Some(filter) = viewer.filter(&self.feed) {
            Arc::make_mut(&mut snapshot).jobs.iter_mut().for_each(|job| filter.apply_to_job(job));
        }
        messages::from_snapshot(&snapshot, &gpus, time::now())
    }

    async fn read_cached(&self, viewer: Viewer, filter: &str) -> TrainingMetrics {
        let mut cache = self.cache.lock().await;
        cache.retain(|_, (read_at, _)| read_at.elapsed() < CACHE_TTL);
        if let Entry::Vacant(stale) = cache.entry(viewer) {
            let metrics = self.read(viewer).await;
            stale.insert((Instant::now(), metrics));
        }
        messages::filter_by_model(&cache[&viewer].1, filter)
    }

    /// Sends metrics at each interval until the client leaves or its token is replaced. A message
    /// is built only when the channel has room, so a slow reader skips messages and builds up no
    /// queue.
    async fn run_stream(
        &self,
        request: StreamTrainingMetricsRequest,
        authorization: Authorization,
        viewer: Viewer,
        sender: &mpsc::Sender<Result<TrainingMetrics, Status>>,
    ) {
        let seconds = Some(request.interval_seconds).filter(|seconds| *seconds > 0);
        let mut ticks =
            interval(Duration::from_secs(seconds.unwrap_or(DEFAULT_INTERVAL_SECS).into()));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while let Ok(slot) = sender.reserve().await {
            ticks.tick().await;
            if !authorization.is_valid() {
                return slot.send(Err(Status::unauthenticated("the token has been replaced")));
            }
            slot.send(Ok(self.read_cached(viewer, &request.model_filter).await));
        }
    }
}

fn viewer_of<T>(request: &Request<T>) -> Result<Viewer, Status> {
    request.extensions().get().copied().ok_or(Status::internal("the middleware attached no viewer"))
}

#[tonic::async_trait]
impl MonitoringService for Monitoring {
    type StreamTrainingMetricsStream = BoxStream<'static, Result<TrainingMetrics, Status>>;

    async fn get_live_training_metrics(
        &self,
        request: Request<GetLiveTrainingMetricsRequest>,
    ) -> Result<Response<TrainingMetrics>, Status> {
        let metrics = self.source.read(viewer_of(&request)?).await;
        Ok(Response::new(messages::filter_by_model(&metrics, &request.get_ref().model_filter)))
    }

    async fn stream_training_metrics(
        &self,
        request: Request<StreamTrainingMetricsRequest>,
    ) -> Result<Response<Self::StreamTrainingMetricsStream>, Status> {
        let permit = self.streams.clone().try_acquire_owned().map_err(|_| {
            Status::resource_exhausted(format!(
                "{MAX_METRIC_STREAMS} streams are open; close one, or call GetLiveTrainingMetrics"
            ))
        })?;
        let viewer = viewer_of(&request)?;
        let (_, mut extensions, request) = request.into_parts();
        let authorization = extensions
            .remove()
            .ok_or(Status::internal("the middleware attached no authorization"))?;
        let source = self.source.clone();
        let (sender, mut messages) = mpsc::channel(1);
        // The main thread polls the response stream. This task keeps the work on the thread
        // `answers`.
        tokio::spawn(async move {
            tokio::select! {
                () = source.run_stream(request, authorization, viewer, &sender) => {}
                () = sender.closed() => {}
            }
            drop(permit);
        });
        Ok(Response::new(Box::pin(stream::poll_fn(move |context| messages.poll_recv(context)))))
    }
}
