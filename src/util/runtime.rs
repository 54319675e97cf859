//! Starts extra Tokio runtimes, so that slow async work cannot delay the main thread, which answers
//! probes and renews leases.

use std::{future, io};

use tokio::runtime::{Builder, Handle};

use super::worker;

/// Starts a single-threaded runtime on a new thread, which lasts as long as the process.
///
/// Blocking tasks get up to `max_blocking_threads` more threads, which end when they are idle.
pub fn start_on_new_thread(name: &str, max_blocking_threads: usize) -> io::Result<Handle> {
    let runtime = Builder::new_current_thread()
        // One task can take long, so timers are checked after each.
        .event_interval(1)
        .max_blocking_threads(max_blocking_threads)
        .thread_name(format!("{name}-worker"))
        .enable_all()
        .build()?;
    let handle = runtime.handle().clone();
    worker::spawn_detached(name, move || runtime.block_on(future::pending::<()>()))?;
    Ok(handle)
}
