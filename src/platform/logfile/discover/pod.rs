//! What the kubelet's layout tells: `<namespace>_<pod>_<uid>/<container>/<restartCount>.log`.

use std::path::Path;

use crate::model::job_key::JobKey;
use crate::model::origin::Origin;
use crate::util::text::printable;

/// Kubernetes generates endings from these, so that none spells a word.
const GENERATED: &str = "bcdfghjklmnpqrstvwxz2456789";
const ROLES: [&str; 10] = [
    "master",
    "worker",
    "workers",
    "launcher",
    "chief",
    "ps",
    "evaluator",
    "head",
    "node",
    "leader",
];

pub fn identify(path: &Path) -> Option<(JobKey, Origin)> {
    let mut parts = path.iter().rev().map(|part| part.to_str());
    let (file, container, folder) = (parts.next()??, parts.next()??, parts.next()??);
    let [namespace, pod, uid] = folder.split('_').collect::<Vec<_>>()[..] else { return None };
    if !is_number(file.strip_suffix(".log")?) || [namespace, pod, uid].contains(&"") {
        return None;
    }
    let (mut key, origin) =
        of_container(pod, container, format!("{folder}/{container}/{file}"), folder);
    key.namespace = Some(printable(namespace.as_bytes()));
    Some((key, origin))
}

/// For the lines of `file` that start with this `POD/CONTAINER`.
pub fn identify_prefix(prefix: &str, file: &Origin) -> (JobKey, Origin) {
    let (pod, container) = prefix.split_once('/').unwrap_or((prefix, ""));
    of_container(pod, container, format!("{}/{prefix}", file.id), pod)
}

fn of_container(pod: &str, container: &str, id: String, unit: &str) -> (JobKey, Origin) {
    let (name, replica) = split_pod_name(pod);
    let origin = Origin {
        id,
        unit: unit.to_owned(),
        container: Some(container.to_owned()),
        replica: replica.map(str::to_owned),
        ..Origin::default()
    };
    (JobKey::new(name), origin)
}

/// The job's name, and the part that says which of its replicas this is.
fn split_pod_name(pod: &str) -> (&str, Option<&str>) {
    let without_role =
        |name| strip(name, is_number).and_then(|name| strip(name, |last| ROLES.contains(&last)));
    let generated = without_generated_ending(pod);
    let stable = generated.unwrap_or(pod);
    let indexed = generated.and_then(|name| strip(name, is_number));
    let name = (without_role(stable).or_else(|| indexed.and_then(without_role)).or(indexed))
        .or_else(|| strip(stable, |last| last == "launcher"))
        .unwrap_or(stable);
    // A pod with a fixed name is replaced by one of the same name.
    let replica =
        Some(&stable[name.len()..]).filter(|rest| !rest.is_empty() || generated.is_none());
    (name, replica)
}

pub fn without_generated_ending(name: &str) -> Option<&str> {
    strip(name, |last| last.len() == 5 && last.chars().all(|c| GENERATED.contains(c)))
}

fn strip(name: &str, fits: fn(&str) -> bool) -> Option<&str> {
    name.rsplit_once('-')
        .filter(|(rest, last)| !rest.is_empty() && fits(last))
        .map(|(rest, _)| rest)
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generated_endings_come_off_and_chosen_ones_stay() {
        for (pod, want) in [
            ("llama-x7k2p", ("llama", None)),
            ("llama-3-x7k2p", ("llama", Some("-3"))),
            ("llama-worker-3", ("llama", Some("-worker-3"))),
            ("llama-master-0", ("llama", Some("-master-0"))),
            ("llama-node-0-3-x7k2p", ("llama", Some("-node-0-3"))),
            ("llama-launcher-x7k2p", ("llama", Some("-launcher"))),
            ("llama-train", ("llama-train", Some(""))),
            ("llama-3", ("llama-3", Some(""))),
        ] {
            assert_eq!(split_pod_name(pod), want, "{pod}");
        }
    }
}
