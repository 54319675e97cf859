//! Computes the ledgers that are too slow to wait for, one at a time, on a thread that exists only
//! while there are any. Snapshots list those workloads from their previous ledgers meanwhile.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use tracing::warn;

use super::contain::catch_job_panic;
use super::settings::JobSettings;
use super::workload::Workload;
use crate::model::job_key::JobKey;
use crate::util::sync::lock;
use crate::util::{time, worker};

/// A workload stays at the front while its ledger is computed. So the thread runs exactly while the
/// queue is not empty.
type PendingLedgers = Mutex<VecDeque<(JobKey, Arc<Mutex<Workload>>)>>;

#[derive(Default)]
pub struct SlowLedgers {
    queue: Arc<PendingLedgers>,
}

impl SlowLedgers {
    /// Queues a computation of the workload's ledger, unless one is queued already.
    pub fn refresh(&self, key: &JobKey, workload: &Arc<Mutex<Workload>>, settings: &JobSettings) {
        let mut queue = lock(&self.queue);
        if queue.iter().any(|(_, queued)| Arc::ptr_eq(queued, workload)) {
            return;
        }
        if queue.is_empty() {
            let (queue, settings) = (self.queue.clone(), settings.clone());
            if let Err(error) =
                worker::spawn_detached("slow-ledgers", move || drain(&queue, &settings))
            {
                warn!(job = key.name, "cannot start a thread to update this job: {error}");
                return;
            }
        }
        queue.push_back((key.clone(), workload.clone()));
    }
}

fn drain(queue: &PendingLedgers, settings: &JobSettings) {
    let mut next = lock(queue).front().cloned();
    while let Some((key, workload)) = next {
        catch_job_panic(&key, || Workload::jobs(&workload, &key, time::now(), settings));
        let mut queue = lock(queue);
        queue.pop_front();
        next = queue.front().cloned();
    }
}
