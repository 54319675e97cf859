//! Wakes a thread that sleeps between passes.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::sync::lock;

#[derive(Default)]
pub struct Wakeup {
    has_rung: Mutex<bool>,
    bell: Condvar,
}

impl Wakeup {
    pub fn ring(&self) {
        *lock(&self.has_rung) = true;
        self.bell.notify_all();
    }

    /// Returns whether it has rung since the last call.
    pub fn wait(&self, at_most: Duration) -> bool {
        let waited = self.bell.wait_timeout_while(lock(&self.has_rung), at_most, |rung| !*rung);
        std::mem::take(&mut *waited.unwrap_or_else(PoisonError::into_inner).0)
    }
}
