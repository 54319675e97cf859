//! The thread that compacts old history. Paused logs wait for it, so it never touches the disk.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::cluster_link::ClusterLink;
use super::registry::{Registry, Urgency};
use super::workload::{CompactionContext, Workload};
use crate::output::progress::ExportTracker;
use crate::util::time;
use crate::util::worker::Worker;

/// The time between passes over all workloads. A source that pauses wakes the thread sooner.
const PASS_INTERVAL: Duration = Duration::from_secs(2);
/// The time between passes while a source stays paused, waiting for another source or the exchange.
const PASS_INTERVAL_WHILE_PAUSED: Duration = Duration::from_millis(100);

pub fn start(
    registry: Arc<Registry>,
    cluster_link: Arc<ClusterLink>,
    exported: Arc<ExportTracker>,
) -> io::Result<Worker> {
    let registry_to_wake = registry.clone();
    let worker = Worker::start("compaction", move |stop| {
        let context = CompactionContext {
            settings: registry.settings(),
            health: registry.health(),
            cluster_link: &cluster_link,
            unsent_from: &|job| exported.unsent_from(job),
        };
        while !stop.is_requested() {
            // An event file cannot be moved once it has been compacted.
            registry.place_event_files(Urgency::Background, time::now());
            let mut is_any_paused = false;
            for (key, workload) in registry.workloads().iter() {
                is_any_paused |= Workload::compact(workload, key, time::now(), &context);
            }
            let interval = if is_any_paused { PASS_INTERVAL_WHILE_PAUSED } else { PASS_INTERVAL };
            registry.wait_for_compaction_request(interval);
        }
    })?;
    Ok(worker.woken_by(move || registry_to_wake.request_compaction()))
}
