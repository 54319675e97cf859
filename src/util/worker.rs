//! A thread of the agent that is asked to stop, and not waited for for ever: a read may hang.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, thread};

use tokio::sync::watch;

/// How long its last pass may take.
const DRAIN: Duration = Duration::from_secs(5);

pub struct Worker {
    pub name: &'static str,
    stop: Stop,
    wake: Box<dyn Fn()>,
    /// Its sender is dropped when the thread ends, for whatever reason.
    alive: watch::Receiver<()>,
}

#[derive(Clone, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    pub fn is_asked(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}

impl Worker {
    /// `work` is unparked when it should stop.
    pub fn start(name: &'static str, work: impl FnOnce(Stop) + Send + 'static) -> io::Result<Self> {
        let (stop, (sender, alive)) = (Stop::default(), watch::channel(()));
        let own = stop.clone();
        let thread = thread::Builder::new().name(name.to_owned()).spawn(move || {
            let _alive = sender;
            work(own);
        })?;
        Ok(Self { name, stop, wake: Box::new(move || thread.thread().unpark()), alive })
    }

    /// For one that waits for something else.
    pub fn woken_by(self, wake: impl Fn() + 'static) -> Self {
        let unpark = self.wake;
        let both = move || {
            unpark();
            wake();
        };
        Self { wake: Box::new(both), ..self }
    }

    pub fn ended(&self) -> impl Future<Output = &'static str> + use<> {
        let (mut alive, name) = (self.alive.clone(), self.name);
        async move {
            _ = alive.changed().await;
            name
        }
    }
}

pub async fn stop(workers: &[Worker]) {
    for worker in workers {
        worker.stop.0.store(true, Ordering::Release);
        (worker.wake)();
    }
    let all = async {
        for worker in workers {
            worker.ended().await;
        }
    };
    _ = tokio::time::timeout(DRAIN, all).await;
}
