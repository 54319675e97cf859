//! Wakes a thread that sleeps between passes as soon as there is work for it.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::sync::lock;

/// A signal that any thread may send and one thread waits for.
///
/// A notification that arrives while nobody waits is kept for the next `wait`, and several count as
/// one. The internal lock is never held while other code runs, so `notify` may be called under any
/// lock.
#[derive(Default)]
pub struct Wakeup {
    is_notified: Mutex<bool>,
    condvar: Condvar,
}

impl Wakeup {
    pub fn notify(&self) {
        *lock(&self.is_notified) = true;
        self.condvar.notify_all();
    }

    /// Sleeps until notified or until `timeout` has passed. Returns whether there was a
    /// notification since the last call.
    pub fn wait(&self, timeout: Duration) -> bool {
        let waited =
            self.condvar
                .wait_timeout_while(lock(&self.is_notified), timeout, |is_notified| !*is_notified);
        std::mem::take(&mut *waited.unwrap_or_else(PoisonError::into_inner).0)
    }
}
