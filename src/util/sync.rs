use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic while one job was being accounted for must not take all the others with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
