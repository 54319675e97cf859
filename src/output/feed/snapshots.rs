//! The thread that computes snapshots for all outputs.
//!
//! It computes a snapshot only on request, and keeps none. All requests that are waiting when it
//! starts share that snapshot. So no caller gets figures from before its request, or waits for more
//! than two snapshots.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::{io, iter};

use tokio::sync::oneshot;

use crate::model::snapshot::Snapshot;
use crate::util::worker;

/// How up to date a snapshot must be. The stricter one is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Freshness {
    /// A job whose ledger is slow to compute may be listed with its previous figures.
    Recent,
    /// Every job is as of now, however long that takes.
    Exact,
}

struct SnapshotRequest {
    freshness: Freshness,
    reply: oneshot::Sender<Arc<Snapshot>>,
}

/// A handle to the thread. Dropping it ends the thread.
pub struct SnapshotThread {
    requests: mpsc::Sender<SnapshotRequest>,
}

impl SnapshotThread {
    pub fn start(make: impl Fn(Freshness) -> Snapshot + Send + 'static) -> io::Result<Self> {
        let (requests, inbox) = mpsc::channel();
        worker::spawn_detached("snapshots", move || {
            while let Ok(first) = inbox.recv() {
                answer(iter::once(first).chain(inbox.try_iter()).collect(), &make);
            }
        })?;
        Ok(Self { requests })
    }

    /// Requests a snapshot at once, without waiting for the first poll. The future panics if
    /// computing the snapshot did.
    pub fn get(&self, freshness: Freshness) -> impl Future<Output = Arc<Snapshot>> + use<> {
        let (reply, snapshot) = oneshot::channel();
        _ = self.requests.send(SnapshotRequest { freshness, reply });
        async { snapshot.await.expect("making the snapshot failed") }
    }
}

fn answer(mut requests: Vec<SnapshotRequest>, make: &impl Fn(Freshness) -> Snapshot) {
    requests.retain(|request| !request.reply.is_closed());
    let Some(freshness) = requests.iter().map(|request| request.freshness).max() else { return };
    let Ok(snapshot) = catch_unwind(AssertUnwindSafe(|| make(freshness))) else { return };
    // This thread keeps no reference, so a sole reader can take the snapshot without a copy.
    let references = iter::repeat_n(Arc::new(snapshot), requests.len());
    for (request, snapshot) in requests.into_iter().zip(references) {
        _ = request.reply.send(snapshot);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn requests_that_arrive_during_a_snapshot_share_the_next() {
        let ((started, starts), (finish, may_finish)) = (mpsc::channel(), mpsc::channel::<()>());
        let snapshots = SnapshotThread::start(move |freshness| {
            started.send(freshness).unwrap();
            _ = may_finish.recv();
            Snapshot::default()
        })
        .unwrap();
        let first = snapshots.get(Freshness::Recent);
        assert_eq!(starts.recv(), Ok(Freshness::Recent));
        let (second, third) = (snapshots.get(Freshness::Recent), snapshots.get(Freshness::Exact));
        drop(finish);

        let (first, second, third) = tokio::join!(first, second, third);
        assert!(!Arc::ptr_eq(&first, &second) && Arc::ptr_eq(&second, &third));
        assert_eq!(Vec::from_iter(starts.try_iter()), [Freshness::Exact]);
    }

    #[tokio::test]
    async fn a_panic_fails_only_the_requests_that_it_was_for() {
        let snapshots = SnapshotThread::start(|freshness| {
            assert_eq!(freshness, Freshness::Recent, "as the test intends");
            Snapshot::default()
        })
        .unwrap();
        assert!(tokio::spawn(snapshots.get(Freshness::Exact)).await.is_err());
        assert!(snapshots.get(Freshness::Recent).await.jobs.is_empty());
    }
}
