//! Keeps a panic in the accounting of one job from affecting other jobs.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tracing::warn;

use crate::model::job_key::JobKey;

/// Runs `work` for the workload `key`. If it panics, logs a warning and returns the default value.
pub fn catch_job_panic<T: Default>(key: &JobKey, work: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        warn!(job = key.name, "cannot account for this job; this is a bug in goodput, so please report it with the job's log");
        T::default()
    })
}
