//! Groups the sources into workloads: by their keys, and then by what `ledger::independence` and
//! `ledger::link` find in them.
//! Where logs are only likely to be one job, it prints the command that joins them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::display_name;
use crate::ledger::independence::{self, Verdict};
use crate::ledger::link::{self, Links, Unlinked};
use crate::ledger::{LedgerInput, Source};
use crate::model::event_run::run_directory;
use crate::model::job_key::JobKey;
use crate::model::pod_run::Separation;
use crate::util::text::shell_quoted;

/// More suggestions than this would bury the report.
const MAX_SUGGESTIONS: usize = 5;

/// A source that has been read, with the key of its workload.
pub struct KeyedSource {
    pub key: JobKey,
    /// Whether the user named the log, as opposed to a directory that holds it.
    pub is_named: bool,
    /// The files that hold its lines.
    pub files: Vec<PathBuf>,
    pub source: Source,
}

type Group = Vec<KeyedSource>;

/// Returns the workloads that show training or that the user named. With `job_name`, those are
/// joined into one.
pub fn group(sources: Vec<KeyedSource>, job_name: Option<&str>) -> Vec<LedgerInput> {
    let mut groups: BTreeMap<JobKey, Group> = BTreeMap::new();
    for keyed in sources {
        groups.entry(keyed.key.clone()).or_default().push(keyed);
    }
    if job_name.is_none() {
        groups = separate_runs(groups);
    }
    // An event file with no steps may be an attempt of a run in another directory.
    groups.retain(|_, group| is_wanted(group) || group.iter().any(is_event_file));
    let groups = match job_name {
        Some(name) => vec![tie(name, groups.into_values().flatten().collect())],
        None => {
            let (keys, groups): (Vec<JobKey>, Vec<Group>) = groups.into_iter().unzip();
            let mut linked = join_linked(&keys, groups);
            linked.retain(|(_, group)| is_wanted(group));
            linked
        }
    };
    let workload = |(key, group): (JobKey, Group)| {
        LedgerInput::new(&key, group.into_iter().map(|keyed| keyed.source).collect())
    };
    groups.into_iter().map(workload).collect()
}

/// Gives each run its own key, where the pods of one name are independent runs.
fn separate_runs(groups: BTreeMap<JobKey, Group>) -> BTreeMap<JobKey, Group> {
    let mut separated: BTreeMap<JobKey, Group> = BTreeMap::new();
    for (workload, group) in groups {
        let sources = Vec::from_iter(group.iter().map(|keyed| keyed.source.clone()));
        let separation = match independence::judge_as_read(&sources) {
            Verdict::Separate(basis) => Some(Separation { workload, basis }),
            Verdict::OneModel | Verdict::Undecided => None,
        };
        for mut keyed in group {
            if let Some(separation) = &separation
                && let Some((key, origin)) = keyed.source.origin.for_separate_run(separation, None)
            {
                (keyed.key, keyed.source.origin) = (key, origin.into());
            }
            separated.entry(keyed.key.clone()).or_default().push(keyed);
        }
    }
    separated
}

fn is_wanted(group: &Group) -> bool {
    group.iter().any(|keyed| keyed.is_named || keyed.source.digest.is_training())
}

fn is_event_file(keyed: &KeyedSource) -> bool {
    keyed.source.digest.event_file.is_some()
}

fn tie(name: &str, group: Group) -> (JobKey, Group) {
    let training =
        group.iter().filter(|keyed| keyed.source.digest.is_training() && !is_event_file(keyed));
    let mut namespaces: BTreeSet<_> = training.map(|keyed| keyed.key.namespace.clone()).collect();
    let namespace = if namespaces.len() == 1 { namespaces.pop_first().flatten() } else { None };
    (JobKey::tied(name, namespace), group)
}

/// Moves each source to the group that holds the beginning of its job.
fn join_linked(keys: &[JobKey], groups: Vec<Group>) -> Vec<(JobKey, Group)> {
    let unlinked = |(key, group): (&JobKey, &Group)| Unlinked {
        key: key.clone(),
        sources: group.iter().map(|keyed| keyed.source.clone()).collect(),
        keeps_event_files: !group.iter().all(is_event_file),
        writer_pids: BTreeMap::new(),
    };
    let unlinked: Vec<Unlinked> = keys.iter().zip(&groups).map(unlinked).collect();
    let Links { first_of_job, event_files, likely } = link::link(&unlinked);

    let mut joined: Vec<(JobKey, Group)> =
        keys.iter().map(|key| (key.clone(), Vec::new())).collect();
    for (index, group) in groups.into_iter().enumerate() {
        for keyed in group {
            let place = event_files.get(&keyed.source.origin.id).copied().unwrap_or(index);
            joined[first_of_job[place]].1.push(keyed);
        }
    }
    let suggestions = likely.iter().filter_map(|members| suggestion(&joined, members));
    for suggestion in suggestions.take(MAX_SUGGESTIONS) {
        eprintln!("goodput: {suggestion}");
    }
    joined
}

/// Returns the advice to join the `members` of `groups`. There is none if their files hold other
/// jobs too, which `--job` would join as well.
fn suggestion(groups: &[(JobKey, Group)], members: &[usize]) -> Option<String> {
    let paths_of = |index: usize| groups[index].1.iter().flat_map(paths_to_type);
    let paths: indexmap::IndexSet<&Path> = members.iter().copied().flat_map(paths_of).collect();
    let mut others = (0..groups.len()).filter(|index| !members.contains(index)).flat_map(paths_of);
    if others.any(|path| paths.contains(path)) {
        return None;
    }
    let names: Vec<&str> = members.iter().map(|index| groups[*index].0.name.as_str()).collect();
    let (last, earlier) = names.split_last()?;
    let current = std::env::current_dir().unwrap_or_default();
    let argument = |path: &&Path| match path.strip_prefix(&current) {
        // A shell would not complete an empty path, and goodput would take `-a.log` for a flag.
        Ok(short)
            if short.as_os_str().as_encoded_bytes().first().is_some_and(|byte| *byte != b'-') =>
        {
            shell_quoted(&display_name(short))
        }
        _ if *path == Path::new(super::STDIN) => super::STDIN.to_owned(),
        _ => shell_quoted(&display_name(path)),
    };
    Some(format!(
        "{} and {last} may be one job, but their files do not prove it. If they are, run:\n  goodput report --job {} {}",
        earlier.join(", "),
        shell_quoted(names[0].trim_start_matches('-')),
        paths.iter().map(argument).collect::<Vec<_>>().join(" "),
    ))
}

/// Returns the shortest paths that give `report` this source: a run's or a pod's directory, or else
/// its files.
fn paths_to_type(keyed: &KeyedSource) -> impl Iterator<Item = &Path> {
    let unit = keyed.source.origin.unit.as_str();
    keyed.files.iter().map(move |file| match file.ancestors().nth(2) {
        _ if is_event_file(keyed) => run_directory(file),
        Some(pod) if pod.file_name().is_some_and(|name| name == unit) => pod,
        _ => file.as_path(),
    })
}
