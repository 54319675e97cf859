//! Finds exports from a log store in directories, and identifies the logs inside one.
//!
//! A log in an export gets the key and the origin that its own file would have had, as far as its
//! labels tell. A path in a label is only text, and is never opened.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::{FoundLog, has_log_name, identify_file, pod};
use crate::model::job_key::JobKey;
use crate::model::origin::{Origin, PodId};
use crate::parse::export::{self, Label, Labels};
use crate::platform::logfile::open::contents;
use crate::platform::logfile::rotation::split_rotation;
use crate::util::text::printable;

/// How much of a file is read to decide whether it is an export.
const HEAD_BYTES: u64 = 8192;
/// Stands for a container's name that the labels leave out.
const UNNAMED_CONTAINER: &str = "container";
/// How many digits of a container's id Docker shows.
const SHORT_ID_DIGITS: usize = 12;
/// What the file exporter and `logcli --part-path-prefix` add to the name of each of their files.
/// A `0` stands for any digit.
const PART_SUFFIXES: [&str; 3] = [
    "-0000-00-00T00-00-00.000-size",
    "-0000-00-00T00-00-00.000",
    "_00000000T000000_00000000T000000",
];

/// Returns the exports in `directory` whose names are not those of logs, such as `pods.json`.
pub fn exports_in(directory: &Path) -> Vec<FoundLog> {
    let has_export_name = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_json = [".json", ".ndjson"].iter().any(|extension| name.contains(extension));
        (is_json || name.ends_with(".part")) && !name.starts_with('.') && !has_log_name(path)
    };
    let is_export = |path: &PathBuf| {
        let mut head = Vec::new();
        _ = contents(path, HEAD_BYTES).map(|mut text| text.read_to_end(&mut head));
        export::recognise(&head).is_some() || export::why_unreadable(&head).is_some()
    };
    let paths = directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut paths: Vec<PathBuf> = paths.filter(has_export_name).filter(is_export).collect();
    paths.sort();
    let log = |path: PathBuf| FoundLog { files: vec![path.clone()], path, is_named: false };
    paths.into_iter().map(log).collect()
}

/// Returns the path, without its extension, that all files of one rotated export share.
pub fn export_name(file: &Path) -> PathBuf {
    let current = split_rotation(file).0;
    let stem = current.file_stem().unwrap_or_default().to_string_lossy();
    let without = |suffix: &&str| {
        let (name, ending) = stem.split_at_checked(stem.len().checked_sub(suffix.len())?)?;
        let digits_as_zero =
            ending.bytes().map(|byte| if byte.is_ascii_digit() { b'0' } else { byte });
        digits_as_zero.eq(suffix.bytes()).then_some(name)
    };
    current.with_file_name(PART_SUFFIXES.iter().find_map(without).unwrap_or(&stem))
}

/// Adds what the path of a container's log says, in the layouts of the kubelet and of Docker.
pub fn with_labels_from_path(labels: &Labels) -> Labels {
    let mut all = labels.clone();
    let Some(path) = labels.get(Label::Path) else { return all };
    let path = split_rotation(Path::new(path)).0;
    let from_path = pod_log_labels(&path).or_else(|| container_log_labels(&path));
    for (label, value) in from_path.into_iter().flatten() {
        all.set(label, value);
    }
    all
}

/// Reads `<namespace>_<pod>_<uid>/<container>/<restartCount>.log`.
fn pod_log_labels(path: &Path) -> Option<Vec<(Label, &str)>> {
    pod::identify(path)?;
    let mut parts = path.to_str()?.rsplit('/');
    let (restart_count, container) = (parts.next()?.strip_suffix(".log")?, parts.next()?);
    let PodId { namespace, name, uid } = PodId::parse(parts.next()?)?;
    Some(vec![
        (Label::Namespace, namespace),
        (Label::Pod, name),
        (Label::PodUid, uid),
        (Label::Container, container),
        (Label::RestartCount, restart_count),
    ])
}

/// Reads Docker's `<id>-json.log`, or the kubelet's link `<pod>_<namespace>_<container>-<id>.log`.
fn container_log_labels(path: &Path) -> Option<Vec<(Label, &str)>> {
    let is_id = |id: &str| id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    match path.file_name()?.to_str()?.strip_suffix(".log")?.rsplit_once('-')? {
        (id, "json") if is_id(id) => Some(vec![(Label::ContainerId, id)]),
        (names, id) if is_id(id) => {
            let [pod, namespace, container] = names.split('_').collect::<Vec<_>>()[..] else {
                return None;
            };
            Some(vec![
                (Label::Namespace, namespace),
                (Label::Pod, pod),
                (Label::Container, container),
                (Label::ContainerId, id),
            ])
        }
        _ => None,
    }
}

/// Returns the job key and the origin of the lines with these `labels`, which must include those
/// from their path. `export` is the `export_name`, for a job that the labels do not name.
pub fn identify(labels: &Labels, export: &Path) -> (JobKey, Origin) {
    let text = |label| labels.get(label).map(|value| printable(value.as_bytes()));
    let file = labels.get(Label::Path).or(labels.get(Label::FileName));
    let file = file.map(|path| split_rotation(Path::new(path)).0);
    let container = text(Label::Container);
    if let Some(pod) = text(Label::Pod) {
        let [namespace, uid] = [Label::Namespace, Label::PodUid].map(text);
        let parts = [namespace.clone(), Some(pod.clone()), uid].map(Option::unwrap_or_default);
        let unit = parts.join("_");
        let container = container.as_deref().unwrap_or(UNNAMED_CONTAINER);
        // With none of these, the container's runs are one log, whose own lines show the restarts.
        let run = (text(Label::RestartCount).map(|count| format!("{count}.log")))
            .or(text(Label::ContainerId))
            .or(file.map(|path| path.display().to_string()));
        let id = format!("{unit}/{container}/{}", run.unwrap_or_default());
        let (mut key, origin) = pod::identify_container(&pod, container, id, &unit);
        key.namespace = namespace;
        return (key, Origin { node: text(Label::Node), ..origin });
    }

    let node = text(Label::Host).or(text(Label::Node));
    let (mut key, mut origin) = if let Some(id) = text(Label::ContainerId) {
        let name = container.unwrap_or_else(|| id.chars().take(SHORT_ID_DIGITS).collect());
        (JobKey::new(name.trim_start_matches('/')), Origin::for_docker_container(&id))
    } else if let Some(file) = file {
        // A name alone may recur in another export, as that of another job's file.
        identify_file(&export.join(file))
    } else {
        identify_service(labels, export)
    };
    if let Some(node) = &node {
        origin.id = format!("{node}:{}", origin.id);
    }
    key.namespace = text(Label::Namespace);
    (key, Origin { node, ..origin })
}

/// Identifies lines that name neither a pod nor a file.
fn identify_service(labels: &Labels, export: &Path) -> (JobKey, Origin) {
    let export_stem = export.file_name().unwrap_or_default().to_string_lossy();
    let names = [Label::SystemdUnit, Label::Service, Label::ScrapeJob];
    let service = names.into_iter().find_map(|label| labels.get(label));
    // `logcli` has left out the pod's name if it shows only the containers'.
    let part =
        labels.get(Label::Container).or(labels.get(Label::Host).filter(|_| service.is_none()));
    let (name, scope) = match (part, service) {
        (Some(part), _) => (format!("{export_stem}/{part}"), export.join(part)),
        (None, Some(service)) => (service.to_owned(), PathBuf::from(service)),
        (None, None) => (export_stem.into_owned(), export.to_owned()),
    };
    let run = [Label::Namespace, Label::PodUid, Label::RestartCount, Label::ServiceInstance]
        .map(|label| labels.get(label).unwrap_or_default());
    let id = format!("{}/{}", scope.display(), run.join("/"));
    (JobKey::for_file(&name, scope), Origin { unit: id.clone(), id, ..Origin::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_an_export_share_its_name() {
        for file in [
            "pods.json",
            "pods.jsonl.2.gz",
            "pods-2026-03-01T10-00-05.173.json",
            "pods-2026-03-01T10-00-05.173-size.json.gz",
            "pods_20260301T100000_20260301T110000.part",
        ] {
            assert_eq!(export_name(&Path::new("/logs").join(file)), Path::new("/logs/pods"));
        }
    }
}
