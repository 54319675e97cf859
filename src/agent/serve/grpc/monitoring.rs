//! The two calls of `MonitoringService`.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use tokio::sync::{Mutex, Semaphore, mpsc};
use tokio::time::{Instant, MissedTickBehavior, interval};
use tonic::{Request, Response, Status};

use super::messages::{self, Metrics};
use super::proto::monitoring_service_server::MonitoringService;
use super::proto::{GetLiveTrainingMetricsRequest, StreamTrainingMetricsRequest};
use crate::agent::serve::access::Pass;
use crate::export::Feed;
use crate::time;

const DEFAULT_INTERVAL: u32 = 3;
/// Well below the port's limits, so that streams leave room for other requests.
const MOST_STREAMS: usize = 64;
/// Streams share a reading for this long, so that many cost no more than two.
const FRESH: Duration = Duration::from_millis(500);

pub struct Monitoring {
    source: Arc<Source>,
    streams: Arc<Semaphore>,
}

struct Source {
    feed: Arc<Feed>,
    latest: Mutex<Option<(Instant, Metrics)>>,
}

impl Monitoring {
    pub fn new(feed: Arc<Feed>) -> Self {
        let source = Arc::new(Source { feed, latest: Mutex::default() });
        Self { source, streams: Arc::new(Semaphore::new(MOST_STREAMS)) }
    }
}

impl Source {
    async fn read(&self) -> Metrics {
        self.feed.refresh().await;
        let (snapshot, gpus) = (self.feed.snapshot().await, self.feed.hardware.inventory().gpus);
        messages::of_node(&snapshot, &gpus, time::now())
    }

    async fn recent(&self, filter: &str) -> Metrics {
        let mut latest = self.latest.lock().await;
        let (_, metrics) = match latest.take().filter(|(at, _)| at.elapsed() < FRESH) {
            Some(fresh) => latest.insert(fresh),
            None => {
                let metrics = self.read().await;
                latest.insert((Instant::now(), metrics))
            }
        };
        messages::filtered(metrics, filter)
    }

    /// A message is made only once there is room for it, so a slow reader skips some and queues none.
    async fn feed_stream(
        &self,
        request: StreamTrainingMetricsRequest,
        pass: Pass,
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
            room.send(Ok(self.recent(&request.model_filter).await));
        }
    }
}

#[tonic::async_trait]
impl MonitoringService for Monitoring {
    type StreamTrainingMetricsStream = BoxStream<'static, Result<Metrics, Status>>;

    async fn get_live_training_metrics(
        &self,
        request: Request<GetLiveTrainingMetricsRequest>,
    ) -> Result<Response<Metrics>, Status> {
        let metrics = self.source.read().await;
        Ok(Response::new(messages::filtered(&metrics, &request.get_ref().model_filter)))
    }

    async fn stream_training_metrics(
        &self,
        request: Request<StreamTrainingMetricsRequest>,
    ) -> Result<Response<Self::StreamTrainingMetricsStream>, Status> {
        let place = self.streams.clone().try_acquire_owned().map_err(|_| {
            Status::resource_exhausted(format!(
                "{MOST_STREAMS} streams are open; close one, or call GetLiveTrainingMetrics"
            ))
        })?;
        let (_, mut extensions, request) = request.into_parts();
        let pass = extensions.remove().ok_or(Status::internal("the gate gave no pass"))?;
        let (source, (reader, mut messages)) = (self.source.clone(), mpsc::channel(1));
        // The main thread polls the stream, so the work is left here, on a task.
        tokio::spawn(async move {
            tokio::select! {
                () = source.feed_stream(request, pass, &reader) => {}
                () = reader.closed() => {}
            }
            drop(place);
        });
        Ok(Response::new(Box::pin(stream::poll_fn(move |context| messages.poll_recv(context)))))
    }
}
