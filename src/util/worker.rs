//! Starts, supervises and stops the agent's threads.
//!
//! Any thread may hang in a read from a file server or in a call into the GPU driver, and a hung
//! thread cannot be killed. So nothing here waits without a limit for a thread that is still
//! working.
//!
//! Use [`Worker::start`] for a thread whose end matters to the caller, and [`spawn_detached`] for
//! one that runs until the process exits or that answers through a channel.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::sync::watch;

/// How long [`stop`] waits for the last pass of its workers. A longer wait gets through more of a
/// backlog, and delays the exit when a read hangs.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// The handle of a named thread.
///
/// The thread's function loops until its [`Stop`] is requested, and sleeps between passes with
/// `thread::park_timeout` or on something that [`Worker::woken_by`] wakes. The owner watches for an
/// early end with [`Worker::ended`] or [`Worker::is_running`], and shuts the thread down with
/// [`stop`].
///
/// Dropping the handle neither stops the thread nor waits for it.
pub struct Worker {
    name: String,
    thread: JoinHandle<()>,
    stop: Stop,
    /// Functions that interrupt the waits that unparking does not.
    wakers: Vec<Box<dyn Fn() + Send>>,
    /// The thread owns the sender, so the channel closes when its function returns or panics.
    alive: watch::Receiver<()>,
}

/// The flag that asks a [`Worker`]'s thread to finish its pass and return.
#[derive(Clone, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    pub fn is_requested(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}

impl Worker {
    /// Runs `work` on a new thread. Linux shows only the first 15 bytes of `name`.
    pub fn start(
        name: impl Into<String>,
        work: impl FnOnce(Stop) + Send + 'static,
    ) -> io::Result<Self> {
        let name = name.into();
        let stop = Stop::default();
        let stop_in_thread = stop.clone();
        let (alive_sender, alive) = watch::channel(());
        let thread = thread::Builder::new().name(name.clone()).spawn(move || {
            let _alive = alive_sender;
            work(stop_in_thread);
        })?;
        Ok(Self { name, thread, stop, wakers: Vec::new(), alive })
    }

    /// Adds a function that [`stop`] calls to wake the thread, for a thread that blocks on
    /// something other than `thread::park_timeout`.
    pub fn woken_by(mut self, wake: impl Fn() + Send + 'static) -> Self {
        self.wakers.push(Box::new(wake));
        self
    }

    /// Returns a future that yields the thread's name once its function has returned or panicked.
    pub fn ended(&self) -> impl Future<Output = String> + use<> {
        let mut alive = self.alive.clone();
        let name = self.name.clone();
        async move {
            _ = alive.changed().await;
            name
        }
    }

    /// Returns false once the thread's function has returned or panicked. Never blocks.
    pub fn is_running(&self) -> bool {
        !self.thread.is_finished()
    }

    /// Waits for a thread whose function has ended to run its thread-local destructors and exit.
    /// A thread that is still running may be hung, so it is detached instead.
    pub fn reap(self) {
        if !self.is_running() {
            _ = self.thread.join();
        }
    }

    fn request_stop(&self) {
        self.stop.0.store(true, Ordering::Release);
        self.thread.thread().unpark();
        self.wakers.iter().for_each(|wake| wake());
    }
}

/// Runs `work` on a new thread that nobody stops or waits for. A panic ends only that thread.
pub fn spawn_detached(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    Worker::start(name, |_| work()).map(drop)
}

/// Asks all `workers` to stop, and waits until they have or until `STOP_TIMEOUT` has passed.
pub async fn stop(workers: &[Worker]) {
    workers.iter().for_each(Worker::request_stop);
    let all_ended = async {
        for worker in workers {
            worker.ended().await;
        }
    };
    _ = tokio::time::timeout(STOP_TIMEOUT, all_ended).await;
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn stopping_wakes_a_parked_thread_and_one_that_waits_on_a_channel() {
        let parked = Worker::start("parked", |stop| {
            while !stop.is_requested() {
                thread::park();
            }
        });
        let (sender, receiver) = mpsc::channel();
        let receiving = Worker::start("receiving", move |_| _ = receiver.recv());
        let workers = [parked.unwrap(), receiving.unwrap().woken_by(move || _ = sender.send(()))];
        stop(&workers).await;
        assert!(workers.iter().all(|worker| worker.alive.has_changed().is_err()));
    }

    #[tokio::test]
    async fn a_thread_that_panics_is_reported_by_name() {
        let worker = Worker::start("gpu3", |_| panic!("on purpose")).unwrap();
        assert_eq!(worker.ended().await, "gpu3");
    }

    #[test]
    fn reaping_does_not_wait_for_a_hung_thread() {
        let (unblock, blocked) = mpsc::channel();
        let hang = move |_| _ = blocked.recv_timeout(Duration::from_secs(60));
        let worker = Worker::start("hung", hang).unwrap();
        assert!(worker.is_running());
        worker.reap();
        assert!(unblock.send(()).is_ok(), "the thread had ended, so it was waited for");
    }
}
