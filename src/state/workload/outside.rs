//! A workload as seen from no node at all: by a command that reads the exchange.

use std::sync::{Arc, Mutex};

use super::Workload;
use crate::model::snapshot::AccountedJob;
use crate::platform::exchange::{JobRecords, SharedJob};
use crate::state::contain::contained;
use crate::state::settings::JobSettings;
use crate::util::time::Time;

/// What an agent that reads none of its logs would list, by the rules of the one that exports it.
pub fn jobs_in(dossier: &JobRecords, now: Time, has_detail: bool) -> Vec<AccountedJob> {
    let Some(key) = dossier.job.as_ref().filter(|key| !key.is_sweep()) else { return Vec::new() };
    let mut contents = SharedJob::default();
    contents.update(dossier, &[]);
    let mut settings = JobSettings::from_rules(contents.steward.rules.clone().unwrap_or_default());
    if has_detail {
        settings = settings.with_detail();
    }
    contained(key, || {
        let mut workload = Workload::default();
        workload.set_shared_job(Arc::new(contents), false);
        Workload::jobs(&Mutex::new(workload), key, now, &settings)
    })
}
