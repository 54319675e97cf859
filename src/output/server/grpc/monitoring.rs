//! The two calls of `MonitoringService`.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use tokio::sync::{Mutex, Semaphore, mpsc};
use tokio::time::{Instant, MissedTickBehavior, interval};
use tonic::{Request, Response, Status};

use super::messages::{self, Metrics};
use super::proto::monitoring_service_server::MonitoringService;
use super::proto::{GetLiveTrainingMetricsRequest, StreamTrainingMetricsRequest};
use crate::output::feed::Feed;
use crate::output::server::access::Pass;
use crate::output::server::viewer::Viewer;
use crate::util::time;

const DEFAULT_INTERVAL: u32 = 3;
/// Well below the port's limits, so that streams leave room for other requests.
const MAX_STREAMS: usize = 64;
/// Streams share a reading for this long, so that many cost no more than two.
const FRESH: Duration = Duration::from_millis(500);

pub struct Monitoring {
    source: Arc<Source>,
    streams: Arc<Semaphore>,
}

struct Source {
    feed: Arc<Feed>,
    /// Viewers are shown different texts, so they cannot share a reading.
    latest: Mutex<HashMap<Viewer, (Instant, Metrics)>>,
}

impl Monitoring {
    pub fn new(feed: Arc<Feed>) -> Self {
        let source = Arc::new(Source { feed, latest: Mutex::default() });
        Self { source, streams: Arc::new(Semaphore::new(MAX_STREAMS)) }
    }
}

impl Source {
    async fn read(&self, viewer: Viewer) -> Metrics {
        self.feed.refresh().await;
        let (mut snapshot, gpus) =
            (self.feed.snapshot().await, self.feed.hardware.inventory().gpus);
        if let Some(filter) = viewer.filter(&self.feed) {
            Arc::make_mut(&mut snapshot).jobs.iter_mut().for_each(|job| filter.apply_to_job(job));
        }
        messages::of_node(&snapshot, &gpus, time::now())
    }

    async fn recent(&self, viewer: Viewer, filter: &str) -> Metrics {
        let mut latest = self.latest.lock().await;
        latest.retain(|_, (at, _)| at.elapsed() < FRESH);
        if let Entry::Vacant(stale) = latest.entry(viewer) {
            let metrics = self.read(viewer).await;
            stale.insert((Instant::now(), metrics));
        }
        messages::filtered(&latest[&viewer].1, filter)
    }

    /// A message is made only once there is room for it, so a slow reader skips some and queues none.
    async fn feed_stream(
        &self,
        request: StreamTrainingMetricsRequest,
        pass: Pass,
        viewer: Viewer,
        reader: &mpsc::Sender<Result<Metrics, Status>>,
    ) {
        let seconds = Some(request.interval_seconds).filter(|seconds| *seconds > 0);
        let mut ticks = interval(Duration::from_secs(seconds.unwrap_or(DEFAULT_INTERVAL).into()));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while let Ok(room) = reader.reserve().await {
            ticks.tick().await;
            if !pass.holds() {
                return room.send(Err(Status::unauthenticated("the token has been replaced")));
            }
            room.send(Ok(self.recent(viewer, &request.model_filter).await));
        }
    }
}

fn viewer_of<T>(request: &Request<T>) -> Result<Viewer, Status> {
    request.extensions().get().copied().ok_or(Status::internal("the gate named no viewer"))
}

#[tonic::async_trait]
impl MonitoringService for Monitoring {
    type StreamTrainingMetricsStream = BoxStream<'static, Result<Metrics, Status>>;

    async fn get_live_training_metrics(
        &self,
        request: Request<GetLiveTrainingMetricsRequest>,
    ) -> Result<Response<Metrics>, Status> {
        let metrics = self.source.read(viewer_of(&request)?).await;
        Ok(Response::new(messages::filtered(&metrics, &request.get_ref().model_filter)))
    }

    async fn stream_training_metrics(
        &self,
        request: Request<StreamTrainingMetricsRequest>,
    ) -> Result<Response<Self::StreamTrainingMetricsStream>, Status> {
        let place = self.streams.clone().try_acquire_owned().map_err(|_| {
            Status::resource_exhausted(format!(
                "{MAX_STREAMS} streams are open; close one, or call GetLiveTrainingMetrics"
            ))
        })?;
        let viewer = viewer_of(&request)?;
        let (_, mut extensions, request) = request.into_parts();
        let pass = extensions.remove().ok_or(Status::internal("the gate gave no pass"))?;
        let (source, (reader, mut messages)) = (self.source.clone(), mpsc::channel(1));
        // The main thread polls the stream, so the work is left here, on a task.
        tokio::spawn(async move {
            tokio::select! {
                () = source.feed_stream(request, pass, viewer, &reader) => {}
                () = reader.closed() => {}
            }
            drop(place);
        });
        Ok(Response::new(Box::pin(stream::poll_fn(move |context| messages.poll_recv(context)))))
    }
}
