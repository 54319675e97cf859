//! Stalls and interruptions as Kubernetes Events, on the job's workload.

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use tracing::warn;

use super::Stamp;
use super::workload_watcher::{Subject, WorkloadWatcher};
use crate::model::snapshot::{Firing, Interruption, Job};
use crate::platform::exchange::{NamespaceGone, Unreachable};
use crate::util::text::stable_hash;

impl WorkloadWatcher {
    pub fn announce_stall(&self, subject: &Subject, job: &Job, stall: &Firing) {
        let which = format!("{} {:?}", job.attempt_count, job.current_step);
        self.announce(
            subject,
            job,
            ("Stalled", &which),
            format!("{} is stalled. {}", job.name, stall.evidence),
        );
    }

    /// `number` counts from 1. Returns `false` if it is worth trying again.
    pub fn announce_interruption(
        &self,
        subject: &Subject,
        job: &Job,
        number: usize,
        what: &Interruption,
    ) -> bool {
        let mut message = format!("{} was interrupted ({})", job.name, what.reason.name());
        message.extend(what.node.as_ref().map(|node| format!(" on {node}")));
        message.extend(what.last_step.map(|step| format!(" after step {step}")));
        message.extend(what.t_ch.map(|lost| format!(", and lost {:.0} s of work", lost.0)));
        message.extend(what.evidence.as_ref().map(|line| format!(": {line}")));
        self.announce(subject, job, ("Interrupted", &number.to_string()), message)
    }

    /// Its name rests on `which` it is, so that an agent that takes the job over does not repeat it.
    fn announce(
        &self,
        subject: &Subject,
        job: &Job,
        (reason, which): (&str, &str),
        message: String,
    ) -> bool {
        let (owner, namespace) = (subject.pod.owner.clone(), Some(subject.namespace.clone()));
        let name = format!(
            "goodput.{:016x}",
            stable_hash(&[&job.id, reason, which].map(str::as_bytes)) as u64
        );
        let now = Some(Stamp::from(k8s_openapi::jiff::Timestamp::now()));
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
        match self.cluster.ask(&[409], api.create(&PostParams::default(), &event)) {
            Err(error) if !error.is::<NamespaceGone>() => {
                warn!(job = job.name, "cannot create an Event: {error:#}");
                !error.is::<Unreachable>()
            }
            _ => true,
        }
    }
}
