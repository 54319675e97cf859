//! Identifies a log in the kubelet's layout,
//! `<namespace>_<pod>_<uid>/<container>/<restartCount>.log`, and guesses the job from the pod's
//! name.

use std::path::Path;

use crate::model::job_key::JobKey;
use crate::model::origin::Origin;
use crate::util::text::printable;

/// The characters of the random suffixes that Kubernetes generates. There are no vowels, so a word
/// such as `train` is not mistaken for one.
const GENERATED_SUFFIX_ALPHABET: &str = "bcdfghjklmnpqrstvwxz2456789";
const GENERATED_SUFFIX_LENGTH: usize = 5;
/// The roles that training operators put in pod names, as in `llama-worker-3`.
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

/// Returns the job key and origin of a pod's log, or `None` for any other path.
pub fn identify(path: &Path) -> Option<(JobKey, Origin)> {
    let mut parts = path.iter().rev().map(|part| part.to_str());
    let file = parts.next()??;
    let container = parts.next()??;
    let directory = parts.next()??;
    let [namespace, pod, uid] = directory.split('_').collect::<Vec<_>>()[..] else { return None };
    if !is_number(file.strip_suffix(".log")?) || [namespace, pod, uid].contains(&"") {
        return None;
    }
    let (mut key, origin) =
        identify_container(pod, container, format!("{directory}/{container}/{file}"), directory);
    key.namespace = Some(printable(namespace.as_bytes()));
    Some((key, origin))
}

/// Returns the job key and origin of the lines in `file` that start with this `POD/CONTAINER`.
pub fn identify_prefix(prefix: &str, file: &Origin) -> (JobKey, Origin) {
    let (pod, container) = prefix.split_once('/').unwrap_or((prefix, ""));
    identify_container(pod, container, format!("{}/{prefix}", file.id), pod)
}

pub fn identify_container(pod: &str, container: &str, id: String, unit: &str) -> (JobKey, Origin) {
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

/// Splits a pod's name into the job's name and the part that names the replica: `llama` and
/// `-worker-3`. The replica is `None` if only a random suffix tells the pod from its siblings.
fn split_pod_name(pod: &str) -> (&str, Option<&str>) {
    let without_role = |name| {
        strip_last_word(name, is_number)
            .and_then(|name| strip_last_word(name, |last| ROLES.contains(&last)))
    };
    let generated = without_generated_suffix(pod);
    let stable = generated.unwrap_or(pod);
    let indexed = generated.and_then(|name| strip_last_word(name, is_number));
    let name = (without_role(stable).or_else(|| indexed.and_then(without_role)).or(indexed))
        .or_else(|| strip_last_word(stable, |last| last == "launcher"))
        .unwrap_or(stable);
    // A pod with a fixed name is replaced by one of the same name.
    let replica =
        Some(&stable[name.len()..]).filter(|rest| !rest.is_empty() || generated.is_none());
    (name, replica)
}

/// Removes a random suffix such as `-x7k2p`. Returns `None` if the name has none.
pub fn without_generated_suffix(name: &str) -> Option<&str> {
    strip_last_word(name, |last| {
        last.len() == GENERATED_SUFFIX_LENGTH
            && last.chars().all(|character| GENERATED_SUFFIX_ALPHABET.contains(character))
    })
}

/// Removes the last dash-separated word of `name` if it satisfies `matches`.
fn strip_last_word(name: &str, matches: fn(&str) -> bool) -> Option<&str> {
    name.rsplit_once('-')
        .filter(|(rest, last)| !rest.is_empty() && matches(last))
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
