use std::collections::BTreeMap;

use crate::model::snapshot::Job;
pub use crate::util::labels::name as prometheus_name;

pub type Labels = Vec<(String, String)>;

/// What every point and span of a job carries. None of it names the node that exports it.
pub fn identity(job: &Job, tags: &BTreeMap<String, String>) -> Labels {
    let own = [
        ("goodput.job.id", Some(&job.id)),
        ("goodput.job.name", Some(&job.name)),
        ("k8s.namespace.name", job.namespace.as_ref()),
        ("goodput.group.name", job.group.as_ref()),
    ];
    let own = own.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.clone())));
    own.chain(chosen(&job.labels, tags)).collect()
}

/// The operator's word beats a pod's.
pub fn chosen(labels: &BTreeMap<String, String>, tags: &BTreeMap<String, String>) -> Labels {
    let is_free =
        |name: &String| tags.keys().all(|tag| prometheus_name(tag) != prometheus_name(name));
    labels.clone().into_iter().filter(|(name, _)| is_free(name)).chain(tags.clone()).collect()
}
