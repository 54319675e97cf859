//! Tests that slow ledgers delay only the routes that need them. It uses the real routes, with jobs
//! that block for as long as the test wants.

use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, RwLock, mpsc};
use std::thread;
use std::time::Duration;

use super::limits::{MAX_DETAILED_LIST_REQUESTS, MAX_SINGLE_JOB_REQUESTS};
use super::tests::{status, wait_until};
use super::*;
use crate::model::snapshot::{Job, Snapshot};
use crate::output::feed::{Freshness, Jobs};
use crate::output::metrics::hardware::GpuFeed;
use crate::output::metrics::holdings::NodeUsage;
use crate::platform::nvml::Simulator;

/// Each computation waits while the test holds the write lock of its kind.
#[derive(Default)]
struct BlockableJobs {
    snapshots: RwLock<()>,
    detail: RwLock<()>,
}

impl Jobs for BlockableJobs {
    fn snapshot(&self, _: Freshness) -> Snapshot {
        drop(self.snapshots.read());
        Snapshot::default()
    }

    fn detailed_snapshot(&self) -> Snapshot {
        drop(self.detail.read());
        Snapshot::default()
    }

    fn detailed_job(&self, _: &dyn Fn(&Job) -> bool) -> Option<Job> {
        drop(self.detail.read());
        Some(Job::default())
    }

    fn export_progress_changed(&self) {}
}

/// Returns the feed, and a function that sends a request.
fn serve(jobs: Arc<BlockableJobs>) -> (Arc<Feed>, impl Fn(&str) -> TcpStream) {
    let holdings = Arc::new(Mutex::new(NodeUsage::new(None)));
    let hardware = GpuFeed::new(Simulator::new(0, "").gpus(), holdings, false);
    let feed = Arc::new(Feed::new(jobs, Arc::default(), hardware, Default::default()).unwrap());
    let served = feed.clone();
    let (sender, address) = mpsc::channel();
    thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let address = ([127, 0, 0, 1], 0).into();
            let access = Access::from_settings(&Settings::default(), address).unwrap();
            let server = Server::bind(address, access, served).unwrap();
            sender.send(server.address().unwrap()).unwrap();
            server.run().await;
        })
    });
    let address = address.recv().unwrap();
    let send_get = move |route: &str| {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.write_all(format!("GET {route} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        stream
    };
    (feed, send_get)
}

#[test]
fn a_flood_of_requests_for_detail_delays_no_other_route_and_is_cut_off() {
    let jobs = Arc::<BlockableJobs>::default();
    let (feed, send_get) = serve(jobs.clone());
    let blocked = jobs.detail.write().unwrap();
    let lists = (0..=MAX_DETAILED_LIST_REQUESTS).map(|_| send_get("/api/v1/jobs?detail=true"));
    let singles = (0..=MAX_SINGLE_JOB_REQUESTS).map(|_| send_get("/api/v1/jobs/some-id"));
    let mut flood: Vec<TcpStream> = lists.chain(singles).collect();
    wait_until(|| feed.health.turned_away.busy.load(Relaxed) == 2);

    for route in ["/metrics", "/api/v1/jobs", "/api/v1/jobs?brief=true", "/api/v1/node", "/"] {
        assert_eq!(status(&mut send_get(route)), 200, "{route}");
    }
    drop(blocked);
    let refusals = flood.iter_mut().map(status).filter(|status| *status != 200);
    assert_eq!(Vec::from_iter(refusals), [503, 503]);
}

#[test]
fn a_snapshot_that_takes_long_delays_only_the_routes_that_need_it() {
    let jobs = Arc::<BlockableJobs>::default();
    let (_, send_get) = serve(jobs.clone());
    let blocked = jobs.snapshots.write().unwrap();
    let mut waiting = ["/metrics", "/api/v1/jobs", "/api/v1/node"].map(&send_get);
    for route in ["/healthz", "/readyz", "/api/v1/gpus", "/"] {
        assert_eq!(status(&mut send_get(route)), 200, "{route}");
    }
    drop(blocked);
    assert_eq!(waiting.each_mut().map(status), [200; 3]);
}
