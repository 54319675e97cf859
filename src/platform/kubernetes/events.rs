//! Reports stalls and interruptions as Kubernetes Events on the job's workload.

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use tracing::warn;

use super::ApiTime;
use super::workload_watcher::{WatchTarget, WorkloadWatcher};
use crate::model::snapshot::{FiringAlert, Interruption, Job};
use crate::platform::exchange::{NamespaceGone, Unreachable};
use crate::util::text::stable_hash;

impl WorkloadWatcher {
    pub fn announce_stall(&self, subject: &WatchTarget, job: &Job, stall: &FiringAlert) {
        let occurrence = format!("{} {:?}", job.attempt_count, job.current_step);
        self.announce(
            subject,
            job,
            "Stalled",
            &occurrence,
            format!("{} is stalled. {}", job.name, stall.evidence),
        );
    }

    /// Creates the Event for the job's interruption `number`, counted from 1. Returns `false` if
    /// the API server was unreachable, so that it is worth trying again.
    pub fn announce_interruption(
        &self,
        subject: &WatchTarget,
        job: &Job,
        number: usize,
        interruption: &Interruption,
    ) -> bool {
        let message = interruption_message(job, interruption);
        self.announce(subject, job, "Interrupted", &number.to_string(), message)
    }

    /// Creates a warning Event. Its name is a hash of the job, the `reason` and the `occurrence`,
    /// so a new leader cannot create a duplicate.
    fn announce(
        &self,
        subject: &WatchTarget,
        job: &Job,
        reason: &str,
        occurrence: &str,
        message: String,
    ) -> bool {
        let owner = subject.pod.owner.clone();
        let namespace = Some(subject.namespace.clone());
        let name = format!(
            "goodput.{:016x}",
            stable_hash(&[&job.id, reason, occurrence].map(str::as_bytes)) as u64
        );
        let now = Some(ApiTime::from(k8s_openapi::jiff::Timestamp::now()));
        let event = Event {
            metadata: ObjectMeta {
                name: Some(name),
                namespace: namespace.clone(),
                ..ObjectMeta::default()
            },
            involved_object: ObjectReference {
                api_version: Some(owner.api_version),
                kind: Some(owner.kind),
                name: Some(owner.name),
                uid: owner.uid.or_else(|| subject.uid.clone()),
                namespace,
                ..ObjectReference::default()
            },
            type_: Some("Warning".to_owned()),
            reason: Some(reason.to_owned()),
            message: Some(message),
            source: Some(EventSource {
                component: Some("goodput".to_owned()),
                host: Some(self.node.clone()),
            }),
            first_timestamp: now.clone(),
            last_timestamp: now,
            count: Some(1),
            ..Event::default()
        };
        let api = Api::<Event>::namespaced(self.cluster.client.clone(), &subject.namespace);
        match self.cluster.request_blocking(&[409], api.create(&PostParams::default(), &event)) {
            Err(error) if !error.is::<NamespaceGone>() => {
                warn!(job = job.name, "cannot create an Event: {error:#}");
                !error.is::<Unreachable>()
            }
            _ => true,
        }
    }
}

/// Describes an interruption. Anyone who can read the namespace's Events sees this text, so it must
/// quote the log only through the `Job`, whose evidence the ledger has masked.
fn interruption_message(job: &Job, interruption: &Interruption) -> String {
    let mut message = format!("{} was interrupted ({})", job.name, interruption.reason.name());
    message.extend(interruption.node.as_ref().map(|node| format!(" on {node}")));
    message.extend(interruption.last_step.map(|step| format!(" after step {step}")));
    message.extend(interruption.t_ch.map(|lost| format!(", and lost {:.0} s of work", lost.0)));
    message.extend(interruption.evidence.as_ref().map(|line| format!(": {line}")));
    // The lost work may be part of what is estimated.
    if let Some((goodput, reason)) = job.goodput.zip(job.estimate_reason()) {
        message += &format!("\nIts goodput of ~{:.1}% is an estimate. {reason}", 100.0 * goodput);
    }
    message
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::tests::script::{OOM, Rank, Script};
    use crate::model::snapshot::Caveat;

    #[test]
    fn an_event_quotes_the_failure_line_with_its_secrets_masked() {
        let line = "torch.OutOfMemoryError: CUDA out of memory. WANDB_API_KEY=hunter2";
        let mut script = Script::two_pods();
        script.start(20.0, 0).train_to(10).print(Rank::Last, line);
        script.new_pods(40.0).start(20.0, 0).train_to(10);
        let job = script.job();

        let message = interruption_message(&job, &job.interruptions[0]);
        assert!(message.ends_with("CUDA out of memory. WANDB_API_KEY=***"), "{message}");
        assert!(!message.contains("hunter2"), "{message}");
    }

    #[test]
    fn an_event_says_when_the_figures_are_an_estimate_and_why() {
        let mut job = Script::new().start(20.0, 0).train_to(10).print(Rank::Last, OOM).job();
        job.mark_estimate(Caveat::ReadLate);
        let message = interruption_message(&job, &job.interruptions[0]);
        assert!(message.ends_with(&format!("~0.0% is an estimate. {}", Caveat::ReadLate)));
    }
}
