//! A workload as seen from no node at all: by a command that reads the exchange.

use std::sync::{Arc, Mutex};

use super::{Terms, Workload};
use crate::model::redact::Policy;
use crate::model::settings::AccountingConfig;
use crate::model::snapshot::Job;
use crate::platform::exchange::{JobRecords, Rules, SharedJob};
use crate::state::contain::contained;
use crate::util::time::Time;

impl Terms {
    pub fn rules(&self) -> Rules {
        let has_evidence = self.setting.redaction != Policy::NoEvidence;
        let (deadlines, prices) = (self.setting.deadlines, self.setting.prices.clone());
        Rules { deadlines, prices, timeout: self.timeout, keep: self.keep, has_evidence }
    }
}

/// What an agent that reads none of its logs would list, by the rules of the one that exports it.
pub fn jobs_in(dossier: &JobRecords, now: Time, has_detail: bool) -> Vec<Job> {
    let Some(key) = dossier.job.as_ref().filter(|key| !key.is_sweep()) else { return Vec::new() };
    let mut contents = SharedJob::default();
    contents.update(dossier, &[]);
    let Rules { deadlines, prices, timeout, keep, has_evidence } =
        contents.steward.rules.clone().unwrap_or_default();
    let redaction = Policy::new(has_evidence);
    let setting = Arc::new(AccountingConfig {
        deadlines,
        prices,
        has_detail,
        redaction,
        ..AccountingConfig::default()
    });
    let terms = Terms { setting, timeout, keep, node: None, is_shared: true, is_sums_only: false };
    contained(key, || {
        let mut workload = Workload::default();
        workload.take_in(Arc::new(contents), false);
        Workload::jobs(&Mutex::new(workload), key, now, &terms)
    })
}
