//! Groups event files by the process that wrote them, and finds the process that each one follows.
//!
//! A restart either adds a file to its run's directory, or gets a new directory with a generated
//! name, as `lightning_logs/version_1` does. The trials of a sweep get such directories too.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ordered_float::OrderedFloat;

use super::Unlinked;
use super::outline::{self, Losses};
use crate::ledger::event_files::steps::Steps;
use crate::ledger::event_files::{process, resumed_count};
use crate::ledger::{DEFAULT_TIMEOUT_SECS, Source};
use crate::model::event_file::{EventFileName, MAX_FLUSH_DELAY_SECS};
use crate::model::event_run::{is_generated_name, run_directory};
use crate::util::time::Time;

/// A restart prints its first step within this many reporting intervals after the last step that
/// ran before it.
const MAX_RESUME_GAP_INTERVALS: f64 = 2.0;
/// How many earlier or later processes in sibling directories are compared with one. The limit
/// keeps a sweep linear.
const MAX_SIBLINGS_COMPARED: usize = 256;

/// The event files that one process, with its replicas, wrote in one run's directory.
pub struct RunProcess {
    pub file_ids: Vec<String>,
    /// The workload that its files are in now.
    pub workload: usize,
    /// It must stay in that workload.
    pub is_kept: bool,
    pub directory: PathBuf,
    pub owner: Option<String>,
    pub opened_at: Time,
    pub last_record_at: Time,
    /// Oldest first. There are several if the steps went back.
    pub series: Vec<Steps>,
    pub losses: Losses,
    /// The index of the process before it in the same run, which is lower than its own.
    pub previous: Option<usize>,
    /// It takes up the steps of the processes before it, and does not begin from scratch.
    pub continues_steps: bool,
    /// The index of the first process of that run.
    pub run: usize,
}

/// An event file, with the index of its workload.
type File<'a> = (&'a Source, usize);

/// Returns the processes that wrote the workloads' event files, oldest first.
pub fn find(workloads: &[Unlinked]) -> Vec<RunProcess> {
    let mut by_directory: BTreeMap<(&Option<String>, &Path), Vec<File<'_>>> = BTreeMap::new();
    for (index, workload) in workloads.iter().enumerate() {
        for file in workload.sources.iter().filter(|source| source.digest.event_file.is_some()) {
            let directory = run_directory(Path::new(&file.origin.id));
            by_directory.entry((&file.origin.owner, directory)).or_default().push((file, index));
        }
    }
    move_up_extra_writers(&mut by_directory);

    let mut processes = Vec::new();
    for ((owner, directory), files) in by_directory {
        let workload_of: BTreeMap<&str, usize> =
            files.iter().map(|(file, workload)| (file.origin.id.as_str(), *workload)).collect();
        let sources: Vec<Source> = files.iter().map(|(file, _)| Source::clone(file)).collect();
        let mut joined = process::join(&sources);
        resumed_count::continue_counts(&mut joined, 0);
        for process::Process { file_ids, digest, .. } in joined {
            let mut homes = file_ids.iter().map(|id| workload_of[id.as_str()]);
            let keeper = homes.find(|workload| workloads[*workload].keeps_event_files);
            let (opened_at, last_record_at) = digest.span.unwrap_or_default();
            processes.push(RunProcess {
                workload: keeper.unwrap_or(workload_of[file_ids[0].as_str()]),
                is_kept: keeper.is_some(),
                file_ids,
                directory: directory.to_owned(),
                owner: owner.clone(),
                opened_at,
                last_record_at,
                series: digest
                    .series
                    .iter()
                    .filter_map(|series| Steps::from_series([series]))
                    .collect(),
                losses: outline::losses(digest.profiles.iter(), f64::MIN..=f64::MAX),
                previous: None,
                continues_steps: false,
                run: 0,
            });
        }
    }
    processes.sort_by_key(|process| OrderedFloat(process.opened_at));
    connect(&mut processes);
    processes
}

/// Moves the files of a sub-directory to their run, if the run's own process wrote them beside
/// others. PyTorch's `add_scalars("loss", {"train": a, "val": b})` writes `loss_train` and
/// `loss_val`. A process that runs trials in turn writes only one sub-directory at a time.
fn move_up_extra_writers<'a>(
    by_directory: &mut BTreeMap<(&'a Option<String>, &'a Path), Vec<File<'a>>>,
) {
    let writer = |file: &'a Source| {
        let name = EventFileName::parse(Path::new(&file.origin.id))?;
        Some((name.host, name.pid?))
    };
    // For each directory and each of its own writers: the periods of that writer's files in the
    // directory and right below it, with the directory of each.
    let mut periods: BTreeMap<_, Vec<((Time, Time), &Path)>> = BTreeMap::new();
    for (&(owner, directory), files) in &*by_directory {
        for (writer, span) in
            files.iter().filter_map(|(file, _)| writer(file).zip(file.digest.span))
        {
            periods.entry((owner, directory, writer)).or_default().push((span, directory));
            // A directory sorts before its children, so its entry is there by now.
            let parent =
                directory.parent().and_then(|parent| periods.get_mut(&(owner, parent, writer)));
            parent.into_iter().for_each(|periods| periods.push((span, directory)));
        }
    }
    let mut moves = BTreeSet::new();
    for ((owner, parent, _), mut periods) in periods {
        periods.sort_by_key(|((opened_at, _), _)| OrderedFloat(*opened_at));
        let mut longest = periods[0];
        for &(span, directory) in &periods[1..] {
            if span.0 < longest.0.1 && directory != longest.1 {
                moves.extend([directory, longest.1].map(|child| (owner, child, parent)));
            }
            if span.1 > longest.0.1 {
                longest = (span, directory);
            }
        }
    }
    for (owner, child, parent) in
        moves.into_iter().rev().filter(|(_, child, parent)| child != parent)
    {
        let files = by_directory.remove(&(owner, child)).unwrap_or_default();
        by_directory.entry((owner, parent)).or_default().extend(files);
    }
}

/// Sets `previous`, `continues_steps` and `run`.
fn connect(processes: &mut [RunProcess]) {
    let mut families: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (index, process) in processes.iter_mut().enumerate() {
        process.run = index;
        families
            .entry((process.owner.clone(), family(&process.directory)))
            .or_default()
            .push(index);
    }
    for members in families.values() {
        let mut latest_in_directory = BTreeMap::new();
        // The latest process with steps of each run, by the run's first process.
        let mut latest_steps: BTreeMap<usize, usize> = BTreeMap::new();
        let mut first_steps: BTreeMap<usize, f64> = BTreeMap::new();
        for (position, &index) in members.iter().enumerate() {
            let process = &processes[index];
            let is_continued = |run: usize, next: &RunProcess| {
                let latest = latest_steps.get(&run).map(|latest| &processes[*latest]);
                latest.is_some_and(|latest| resumes(next, latest, first_steps[&run]))
            };
            let (previous, continues_steps) = match latest_in_directory
                .insert(process.directory.clone(), index)
            {
                Some(before) => {
                    let before_ended_at = processes[before].last_record_at;
                    let continues = is_continued(processes[before].run, process);
                    let is_in_time = process.opened_at - before_ended_at < DEFAULT_TIMEOUT_SECS;
                    ((continues || is_in_time).then_some(before), continues)
                }
                None => {
                    let runs = latest_steps.iter().rev().take(MAX_SIBLINGS_COMPARED);
                    let candidates = runs.filter(|(run, _)| is_continued(**run, process));
                    let near = position.saturating_sub(MAX_SIBLINGS_COMPARED)
                        ..members.len().min(position + MAX_SIBLINGS_COMPARED);
                    let mut rivals = members[near].iter().filter(|other| **other != index);
                    let previous = sole_latest(processes, candidates.map(|(_, latest)| *latest));
                    // Trials that start from one checkpoint at the same time are not its restarts.
                    let previous = previous.filter(|previous| {
                        let earlier = &processes[*previous];
                        !rivals.any(|rival| {
                            let rival = &processes[*rival];
                            overlap(rival, process)
                                && resumes(rival, earlier, first_steps[&earlier.run])
                        })
                    });
                    (previous, previous.is_some())
                }
            };
            let run = previous.map_or(index, |previous| processes[previous].run);
            if let Some(first) = processes[index].series.first() {
                latest_steps.insert(run, index);
                first_steps.entry(run).or_insert(first.track.first_step);
            }
            let process = &mut processes[index];
            (process.previous, process.continues_steps, process.run) =
                (previous, continues_steps, run);
            if let Some(previous) = previous.filter(|_| continues_steps) {
                adopt_failed_starts(processes, &members[..position], previous);
            }
        }
    }
}

/// Returns the path that the directories of one run's restarts share, without the generated names.
fn family(directory: &Path) -> PathBuf {
    let is_generated = |name: &std::ffi::OsStr| name.to_str().is_some_and(is_generated_name);
    directory.iter().map(|name| if is_generated(name) { "*".as_ref() } else { name }).collect()
}

/// Whether `next` began after `earlier`, at a step that the run of `earlier` may have saved. The
/// trials of a sweep may all start from a checkpoint that none of them wrote, so the step must lie
/// beyond the run's first.
fn resumes(next: &RunProcess, earlier: &RunProcess, first_step_of_run: f64) -> bool {
    let Some((old, new)) = earlier.series.last().zip(next.series.first()) else { return false };
    let stride = old.track.stride.max(new.track.stride);
    // A process that is killed loses the steps that it had not flushed.
    let unflushed_secs = MAX_FLUSH_DELAY_SECS.min(next.opened_at - earlier.last_record_at);
    let unflushed = if old.step_secs() > 0.0 { unflushed_secs / old.step_secs() } else { 0.0 };
    let reach = old.last().step + unflushed + MAX_RESUME_GAP_INTERVALS * stride;
    let step = new.track.first_step;
    earlier.last_record_at <= next.opened_at
        && step > first_step_of_run.max(stride)
        && step <= reach
}

fn overlap(one: &RunProcess, other: &RunProcess) -> bool {
    one.opened_at < other.last_record_at && other.opened_at < one.last_record_at
}

/// Returns the candidate that ended last, unless another ran beside it, as in a sweep.
fn sole_latest(processes: &[RunProcess], candidates: impl Iterator<Item = usize>) -> Option<usize> {
    let mut candidates: Vec<usize> = candidates.collect();
    candidates.sort_by_key(|index| OrderedFloat(processes[*index].last_record_at));
    let latest = candidates.pop()?;
    let has_rival = candidates.iter().any(|other| overlap(&processes[*other], &processes[latest]));
    (!has_rival).then_some(latest)
}

/// Adds the processes that wrote no step to the run of `previous`, if they came between it and its
/// continuation. `earlier` are the siblings before that continuation.
fn adopt_failed_starts(processes: &mut [RunProcess], earlier: &[usize], previous: usize) {
    let RunProcess { last_record_at, run, .. } = processes[previous];
    for &index in earlier.iter().rev().take(MAX_SIBLINGS_COMPARED) {
        let process = &mut processes[index];
        if process.opened_at > last_record_at
            && process.series.is_empty()
            && process.previous.is_none()
        {
            (process.previous, process.run) = (Some(previous), run);
        }
    }
}

/// Returns the workload of each process. One that has no log of its own goes with the process
/// before it, or else with the one after it, since a restart may have overwritten its log.
pub fn place(processes: &[RunProcess], logs: &[Option<usize>]) -> Vec<usize> {
    let own = |(process, log): (&RunProcess, &Option<usize>)| {
        if process.is_kept { Some(process.workload) } else { *log }
    };
    let mut places: Vec<Option<usize>> = processes.iter().zip(logs).map(own).collect();
    let links =
        || processes.iter().enumerate().filter_map(|(index, next)| Some((next.previous?, index)));
    for (previous, index) in links() {
        places[index] = places[index].or(places[previous]);
    }
    for (previous, index) in links().rev() {
        places[previous] = places[previous].or(places[index]);
    }
    // A failed start hangs off a process that may only just have got its place.
    for (previous, index) in links() {
        places[index] = places[index].or(places[previous]);
    }
    let place = |(process, place): (&RunProcess, Option<usize>)| {
        place.unwrap_or(processes[process.run].workload)
    };
    processes.iter().zip(places).map(place).collect()
}
