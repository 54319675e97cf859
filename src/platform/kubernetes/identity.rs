//! Which job a pod belongs to, and its place there. All of it is the pod's own claim, so none of
//! it reaches beyond the pod's namespace.

use kube::ResourceExt;

use super::pod::Pod;
use super::settings::Label;
use crate::model::job_key::JobKey;
use crate::model::origin::{Membership, Owner, Place};
use crate::platform::logfile::discover::without_generated_ending;
use crate::util::text::{printable, stable_hash};

const JOBSET: &str = "jobset.sigs.k8s.io/";
const KUBEFLOW: &str = "training.kubeflow.org/";
const VOLCANO: &str = "volcano.sh/";
const LWS: &str = "leaderworkerset.sigs.k8s.io/";
const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";
const GANGS: [&str; 2] = ["kueue.x-k8s.io/pod-group-name", "scheduling.x-k8s.io/pod-group"];

#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub key: JobKey,
    pub membership: Membership,
    pub group: Option<String>,
    /// The job ends with this pod.
    pub is_alone: bool,
}

/// One of goodput's own.
pub fn annotation(pod: &Pod, name: &str) -> Option<String> {
    let value = pod.annotations().get(&format!("goodput.dev/{name}"))?;
    Some(printable(value.as_bytes())).filter(|value| !value.is_empty())
}

pub fn is_set(pod: &Pod, name: &str) -> bool {
    annotation(pod, name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

pub fn of(pod: &Pod, labels: &[Label]) -> Identity {
    let (namespace, name, uid) =
        (pod.namespace().unwrap_or_default(), pod.name_any(), pod.uid().unwrap_or_default());
    let says = Says(pod);
    // A JobSet's pods are a Job's too, and so are a launcher and a submitter.
    let owners = [jobset, kubeflow, volcano, leader_worker_set, ray, job, gang, app];
    let mut membership = owners.iter().find_map(|owner| owner(&says)).unwrap_or_else(|| {
        let owner = Owner { uid: Some(uid.clone()), ..owner("v1", "Pod", &name, String::new()) };
        Membership {
            owner,
            place: Place { index: Some(0), ..Place::default() },
            ..Membership::default()
        }
    });
    let chosen =
        labels.iter().filter_map(|label| Some((label.name.clone(), says.text(&label.key)?)));
    (membership.labels, membership.gpus, membership.priority) =
        (chosen.collect(), pod.spec.gpus(), pod.spec.priority);
    membership.description = annotation(pod, "description");

    let owner = membership.owner.clone();
    let mut group = annotation(pod, "group").or_else(|| says.text("katib.kubeflow.org/experiment"));
    let mut is_alone = owner.kind == "Pod";
    let key = if let Some(run) = annotation(pod, "job") {
        membership.job_id =
            format!("{:016x}", stable_hash(&[namespace.as_bytes(), run.as_bytes()]) as u64);
        if std::mem::take(&mut is_alone) {
            membership.place.role = Some(name);
        }
        JobKey::of_named_pods(&run, &namespace)
    } else if is_set(pod, "trials") && !is_alone {
        let place = membership.place.ending().zip(owner.uid.as_ref());
        (is_alone, membership.is_trial) = (place.is_none(), true);
        let (name, id) = place.map_or((name, uid), |(ending, uid)| {
            (owner.name.clone() + &ending, format!("{uid}{ending}"))
        });
        (membership.job_id, group) = (id, group.or(Some(owner.name)));
        JobKey::of_pods(&name, &namespace, &membership.job_id)
    } else {
        membership.job_id = owner.uid.clone().unwrap_or_default();
        JobKey::of_pods(&owner.name, &namespace, owner.uid.as_ref().unwrap_or(&owner.kind))
    };
    Identity { key, membership, group, is_alone }
}

struct Says<'a>(&'a Pod);

impl Says<'_> {
    /// A label, or else an annotation.
    fn text(&self, key: &str) -> Option<String> {
        let value = self.0.labels().get(key).or_else(|| self.0.annotations().get(key))?;
        Some(printable(value.as_bytes())).filter(|value| !value.is_empty())
    }

    fn number(&self, key: &str) -> Option<u32> {
        self.text(key)?.parse().ok()
    }

    /// A label's value, and a selector of the pods that share it.
    fn shared(&self, key: &str) -> Option<(String, String)> {
        let value = self.0.labels().get(key).filter(|value| !value.is_empty())?;
        Some((value.clone(), format!("{key}={value}")))
    }

    fn controller(&self) -> Option<Owner> {
        let own = self.0.owner_references().iter().find(|own| own.controller == Some(true))?;
        let [api_version, kind, name, uid] = [&own.api_version, &own.kind, &own.name, &own.uid]
            .map(|text| printable(text.as_bytes()));
        Some(Owner { api_version, kind, name, uid: Some(uid), selector: String::new() })
    }

    fn controller_in(&self, group: &str) -> Option<Owner> {
        self.controller().filter(|own| own.api_version.split('/').next() == Some(group))
    }
}

fn owner(api_version: &str, kind: &str, name: &str, selector: String) -> Owner {
    Owner {
        api_version: api_version.to_owned(),
        kind: kind.to_owned(),
        name: name.to_owned(),
        uid: None,
        selector,
    }
}

fn member(
    owner: Owner,
    role: Option<String>,
    replica: Option<u32>,
    index: Option<u32>,
) -> Membership {
    Membership { owner, place: Place { role, replica, index }, ..Membership::default() }
}

/// A TrainJob is the JobSet of its name.
fn jobset(says: &Says<'_>) -> Option<Membership> {
    let key = |name: &str| format!("{JOBSET}{name}");
    let (name, selector) = says.shared(&key("jobset-name"))?;
    let (uid, exact) = says.shared(&key("jobset-uid")).unzip();
    let owner = Owner {
        uid,
        ..owner("jobset.x-k8s.io/v1alpha2", "JobSet", &name, exact.unwrap_or(selector))
    };
    let member = member(
        owner,
        says.text(&key("replicatedjob-name")),
        says.number(&key("job-index")),
        says.number(COMPLETION_INDEX),
    );
    Some(Membership { attempt: says.number(&key("restart-attempt")), ..member })
}

fn kubeflow(says: &Says<'_>) -> Option<Membership> {
    let text = |name: &str| says.text(&format!("{KUBEFLOW}{name}"));
    let (name, selector) = says.shared(&format!("{KUBEFLOW}job-name"))?;
    let owner = match says.controller_in("kubeflow.org") {
        Some(own) if own.kind != "MPIJob" || own.api_version.ends_with("/v1") => {
            Owner { selector, ..own }
        }
        // A Job stands between this one and its launcher, which so does not know its UID.
        _ if text("operator-name").is_some_and(|own| own.contains("mpi")) => {
            owner("kubeflow.org/v2beta1", "MPIJob", &name, selector)
        }
        _ => return None,
    };
    let index = text("replica-index").and_then(|index| index.parse().ok()).or(Some(0));
    Some(member(owner, text("replica-type").or_else(|| text("job-role")), None, index))
}

fn volcano(says: &Says<'_>) -> Option<Membership> {
    let key = |name: &str| format!("{VOLCANO}{name}");
    let owner = Owner {
        selector: says.shared(&key("job-name"))?.1,
        ..says.controller_in("batch.volcano.sh")?
    };
    let member = member(owner, says.text(&key("task-spec")), None, says.number(&key("task-index")));
    Some(Membership { attempt: says.number(&key("job-version")), ..member })
}

fn leader_worker_set(says: &Says<'_>) -> Option<Membership> {
    let number = |name: &str| says.number(&format!("{LWS}{name}"));
    let (name, selector) = says.shared(&format!("{LWS}name"))?;
    let owner = owner("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", &name, selector);
    Some(member(owner, None, number("group-index"), number("worker-index")))
}

/// A RayJob's driver prints in its submitter, and its GPUs are in a cluster that is named after it.
fn ray(says: &Says<'_>) -> Option<Membership> {
    let Some((cluster, selector)) = says.shared("ray.io/cluster") else {
        let variable = |name: &str| {
            let mut all = says.0.spec.containers.iter().flat_map(|own| &own.env);
            all.find(|own| own.name == name).map(|own| own.value.as_str())
        };
        variable("RAY_JOB_SUBMISSION_ID")?;
        let (cluster, _) = variable("RAY_DASHBOARD_ADDRESS")?.split_once("-head-svc")?;
        let name = says
            .text("ray.io/originated-from-cr-name")
            .or(says.controller_in("batch").map(|job| job.name))?;
        let selector = format!("ray.io/cluster={}", printable(cluster.as_bytes()));
        return Some(member(
            owner("ray.io/v1", "RayJob", &name, selector),
            Some("submitter".to_owned()),
            None,
            Some(0),
        ));
    };
    let job = without_generated_ending(&cluster).map(|name| name.trim_end_matches("-raycluster"));
    let owner = match job {
        Some(name) => owner("ray.io/v1", "RayJob", name, selector),
        None => Owner { selector, ..says.controller_in("ray.io")? },
    };
    let is_head = says.text("ray.io/node-type").is_some_and(|own| own == "head");
    let role = if is_head { Some("head".to_owned()) } else { says.text("ray.io/group") };
    Some(member(owner, role, None, is_head.then_some(0)))
}

fn job(says: &Says<'_>) -> Option<Membership> {
    let selector =
        says.shared("batch.kubernetes.io/controller-uid").or_else(|| says.shared("controller-uid"));
    let owner = Owner { selector: selector.unwrap_or_default().1, ..says.controller_in("batch")? };
    Some(member(owner, None, None, says.number(COMPLETION_INDEX)))
}

/// Pods with no workload, which a scheduler is to start together.
fn gang(says: &Says<'_>) -> Option<Membership> {
    let (name, selector) =
        GANGS.iter().find_map(|key| says.shared(key)).filter(|_| says.controller().is_none())?;
    Some(member(owner("", "PodGroup", &name, selector), Some(says.0.name_any()), None, Some(0)))
}

/// A StatefulSet, a DaemonSet or a Deployment's ReplicaSet.
fn app(says: &Says<'_>) -> Option<Membership> {
    let selector =
        says.shared("controller-revision-hash").or_else(|| says.shared("pod-template-hash"));
    let owner = Owner { selector: selector.unwrap_or_default().1, ..says.controller_in("apps")? };
    Some(member(owner, None, None, says.number("apps.kubernetes.io/pod-index")))
}
