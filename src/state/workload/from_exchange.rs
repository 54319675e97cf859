//! Computes a workload's jobs from its records in the exchange, for commands that run without an
//! agent.

use std::sync::{Arc, Mutex};

use super::Workload;
use crate::model::snapshot::AccountedJob;
use crate::platform::exchange::{JobRecords, SharedJob};
use crate::state::contain::catch_job_panic;
use crate::state::settings::JobSettings;
use crate::util::time::Time;

/// Returns the jobs in `records`, computed with the settings that their leader published. These are
/// the jobs that an agent with none of their logs would list.
pub fn jobs_from_records(records: &JobRecords, now: Time, has_detail: bool) -> Vec<AccountedJob> {
    let Some(key) = records.job.as_ref().filter(|key| !key.is_sweep()) else { return Vec::new() };
    let mut shared_job = SharedJob::default();
    shared_job.update(records, &[]);
    let mut settings =
        JobSettings::from_rules(shared_job.leader_state.settings.clone().unwrap_or_default());
    if has_detail {
        settings = settings.with_detail();
    }
    catch_job_panic(key, || {
        let mut workload = Workload::default();
        workload.set_shared_job(Arc::new(shared_job), false);
        Workload::jobs(&Mutex::new(workload), key, now, &settings)
    })
}
