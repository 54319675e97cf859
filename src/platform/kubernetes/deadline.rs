//! Works out when the time limit of a pod or a workload runs out.

use std::collections::BTreeMap;

use kube::ResourceExt;

use super::pod::Pod;
use super::to_time;
use crate::util::time::Time;

/// Kueue also counts the time before an eviction, which only its own `Workload` shows. After one,
/// the deadline from this label is therefore later than the true one.
const KUEUE_LIMIT_LABEL: &str = "kueue.x-k8s.io/max-exec-time-seconds";

pub fn of_pod(pod: &Pod) -> Option<Time> {
    let started = to_time(pod.status.as_ref()?.start_time.as_ref());
    after(started, pod.spec.active_deadline_seconds, pod.labels())
}

/// Returns when an object's `activeDeadlineSeconds`, or Kueue's limit in its labels, runs out.
pub fn after(
    started: Option<Time>,
    active_deadline_secs: Option<f64>,
    labels: &BTreeMap<String, String>,
) -> Option<Time> {
    let of_kueue = labels.get(KUEUE_LIMIT_LABEL).and_then(|seconds| seconds.parse::<u32>().ok());
    let limits = active_deadline_secs.into_iter().chain(of_kueue.map(f64::from));
    Some(started? + limits.filter(|seconds| *seconds > 0.0).reduce(f64::min)?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::tests::api_time;
    use super::super::{identity, verdict};
    use super::*;

    #[test]
    fn a_workloads_deadline_is_its_shortest_limit_after_its_latest_start() {
        let started = json!({"startTime": api_time(200.0)});
        let suspended = |status| json!({"conditions": [{"type": "Suspended", "status": status, "lastTransitionTime": api_time(300.0)}]});
        let limit = json!({"activeDeadlineSeconds": 600});
        for (spec, label, status, want) in [
            (json!({}), "", started.clone(), None),
            (limit.clone(), "", started.clone(), Some(800.0)),
            (json!({"runPolicy": limit}), "", started.clone(), Some(800.0)),
            (limit.clone(), "50", started.clone(), Some(250.0)),
            (limit, "-1", started, Some(800.0)),
            (json!({}), "50", suspended("False"), Some(350.0)),
            (json!({}), "50", suspended("True"), None),
        ] {
            let metadata =
                json!({"creationTimestamp": api_time(100.0), "labels": {KUEUE_LIMIT_LABEL: label}});
            let object = json!({"metadata": metadata, "spec": spec, "status": status});
            let workload = serde_json::from_value(object.clone()).unwrap();
            assert_eq!(verdict::read(&workload, "Job").deadline, want, "{object}");
        }
    }

    #[test]
    fn a_pods_deadline_counts_from_its_start() {
        for (status, want) in
            [(json!({"startTime": api_time(200.0)}), Some(800)), (json!({}), None)]
        {
            let spec = json!({"activeDeadlineSeconds": 600});
            let pod = json!({"metadata": {"name": "p"}, "spec": spec, "status": status});
            let pod: Pod = serde_json::from_value(pod).unwrap();
            assert_eq!(identity::identify(&pod, &[]).membership.deadline, want);
        }
    }
}
