//! The thread that compacts old history. Paused logs wait for it, so it never touches the disk.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::registry::Registry;
use super::workload::Workload;
use crate::output::progress::ExportTracker;
use crate::util::time;
use crate::util::worker::Worker;

const BETWEEN_PASSES: Duration = Duration::from_secs(2);
/// While a log stays paused for another log, or for the exchange.
const WHILE_PAUSED: Duration = Duration::from_millis(100);

pub fn start(fleet: Arc<Registry>, exported: Arc<ExportTracker>) -> io::Result<Worker> {
    let woken = fleet.clone();
    let worker = Worker::start("compaction", move |stop| {
        let unsent_from = |job: &_| exported.unsent_from(job);
        while !stop.is_asked() {
            let mut is_any_paused = false;
            for (key, workload) in fleet.workloads().iter() {
                is_any_paused |=
                    Workload::compact(workload, key, time::now(), &fleet, &unsent_from);
            }
            fleet.to_compact.wait(if is_any_paused { WHILE_PAUSED } else { BETWEEN_PASSES });
        }
    })?;
    Ok(worker.woken_by(move || woken.to_compact.ring()))
}
