//! The attributes that identify a job on its points and spans.

use std::collections::BTreeMap;

use crate::model::snapshot::Job;
use crate::util::labels::prometheus_name;

/// Attributes as pairs of name and value. The names are OTLP's, with dots.
pub type Labels = Vec<(String, String)>;

/// Returns the attributes of every point and span of a job. None of them names the exporting node,
/// so a series continues when another agent takes the job over.
pub fn job_attributes(job: &Job, tags: &BTreeMap<String, String>) -> Labels {
    let names = [
        ("goodput.job.id", Some(&job.id)),
        ("goodput.job.name", Some(&job.name)),
        ("k8s.namespace.name", job.namespace.as_ref()),
        ("goodput.group.name", job.group.as_ref()),
    ];
    let names = names.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.clone())));
    names.chain(merge_tags(&job.labels, tags)).collect()
}

/// Merges a pod's labels with the operator's `--tag`s. If both have the same name in Prometheus,
/// the tag wins.
pub fn merge_tags(labels: &BTreeMap<String, String>, tags: &BTreeMap<String, String>) -> Labels {
    let is_free =
        |name: &String| tags.keys().all(|tag| prometheus_name(tag) != prometheus_name(name));
    labels.clone().into_iter().filter(|(name, _)| is_free(name)).chain(tags.clone()).collect()
}
