use std::panic::{AssertUnwindSafe, catch_unwind};

use tracing::warn;

use crate::model::job_key::JobKey;

/// A fault in accounting for one job must cost no other job anything.
pub fn contained<T: Default>(key: &JobKey, work: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        warn!(job = key.name, "cannot account for this job; please report that, with its log");
        T::default()
    })
}
