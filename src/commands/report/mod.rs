//! `goodput report`: reads logs to their end, and computes their jobs as of the last line.
//!
//! The command runs the pipeline once, with no agent and no stored state. [`command`] has the
//! flags, apart from those in [`cost`], and calls these steps:
//!
//! 1. [`files`] turns the paths on the command line into logs.
//! 2. [`input`] reads the logs in parallel, and [`readers`] splits a log that mixes several pods.
//!    Each source becomes a digest.
//! 3. [`snapshot`] groups the sources into workloads, and runs the ledger on each.
//! 4. [`select`] applies `--since`, `--until` and `--by`, and [`print()`] writes the result.

pub mod command;
pub mod cost;
mod files;
mod input;
mod line_cutter;
mod readers;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};

use crate::ledger::{self, LedgerInput, Source, View};
use crate::model::job_key::JobKey;
use crate::model::settings::AccountingConfig;
use crate::model::snapshot::{Caveat, Snapshot};
use crate::output::query::{JobQuery, QueryResult};
use crate::output::terminal::{report, rollup};
use crate::parse::profile::Library;
use crate::platform::logfile::discover::FoundLog;
use crate::util::text::printable;
use crate::util::{parallel, time};
use input::ReadLog;

/// The path that stands for standard input.
const STDIN: &str = "-";

/// Reads `logs` and returns their jobs. With `job_name`, all logs form one workload of that name.
///
/// A log that the user named must be readable. One that was found in a directory is skipped with a
/// warning.
pub fn snapshot(
    logs: &[FoundLog],
    library: Library,
    job_name: Option<&str>,
    config: AccountingConfig,
) -> Result<Snapshot> {
    let chosen_profile = library.chosen_profile.map(|index| library.profiles[index].clone());
    let sources = read_sources(logs, library, config.lists_decisions)?;
    let searched = sources.iter().map(|source| &source.key).collect::<BTreeSet<_>>().len();
    let workloads = group_into_workloads(sources, job_name);
    let config = Arc::new(config);
    let account = |(): &mut (), workload| {
        ledger::jobs(&LedgerInput { config: config.clone(), ..workload }, View::AsOfLastLine)
    };
    let mut jobs: Vec<_> = parallel::map(workloads, || (), account).into_iter().flatten().collect();
    cost::note_unknown_gpu_counts(&mut jobs, &config);
    if let Some(profile) = chosen_profile {
        let caveat = Caveat::ProfileMatchedNothing { profile: printable(profile.name.as_bytes()) };
        for job in jobs.iter_mut().filter(|job| job.profile.is_none()) {
            job.caveats = vec![caveat.clone()];
        }
    }
    if jobs.is_empty() {
        eprintln!(
            "goodput: no training job found in {searched} log(s). In a directory, goodput reads only files \
             named *.log, *.out, *.err, *.stdout, *.stderr, *.txt or *.jsonl, and does not follow links. \
             Name a file to get a report on it anyway. If goodput does not know its format, see \
             `goodput profile --help`."
        );
    }
    Ok(Snapshot::from_jobs(jobs))
}

/// A source that has been read, with the key of its workload.
struct KeyedSource {
    key: JobKey,
    /// Whether the user named the log, as opposed to a directory that holds it.
    is_named: bool,
    source: Source,
}

fn read_sources(
    logs: &[FoundLog],
    library: Library,
    quotes_lines: bool,
) -> Result<Vec<KeyedSource>> {
    let mut all_sources = Vec::new();
    let mut empty_logs = Vec::new();
    for (log, ReadLog { sources, warnings }) in
        logs.iter().zip(input::read_all(logs, library, quotes_lines))
    {
        warnings.iter().for_each(|warning| eprintln!("goodput: {warning}"));
        match sources {
            Ok(sources) if sources.is_empty() => empty_logs.extend(log.is_named.then_some(log)),
            Ok(sources) => {
                for (key, source) in sources {
                    all_sources.push(KeyedSource { key, is_named: log.is_named, source });
                }
            }
            Err(error) if log.is_named => return Err(error),
            Err(error) => eprintln!("goodput: skipped: {error}"),
        }
    }
    // An empty `.err` beside its `.out` is normal, so this fails only if nothing at all was read.
    if all_sources.is_empty()
        && let Some(log) = empty_logs.first()
    {
        bail!(
            "{} is empty; check that the job has started, and that its output goes there",
            display_name(&log.path)
        );
    }
    Ok(all_sources)
}

/// Groups the sources by key, and keeps the groups that show training or that the user named. With
/// `job_name`, those groups are joined into one workload.
fn group_into_workloads(sources: Vec<KeyedSource>, job_name: Option<&str>) -> Vec<LedgerInput> {
    let training = sources.iter().filter(|keyed| keyed.source.digest.is_training());
    let mut namespaces: BTreeSet<_> = training.map(|keyed| keyed.key.namespace.clone()).collect();
    let common_namespace =
        if namespaces.len() == 1 { namespaces.pop_first().flatten() } else { None };

    let mut groups: BTreeMap<JobKey, (bool, Vec<Source>)> = BTreeMap::new();
    for KeyedSource { key, is_named, source } in sources {
        let (is_wanted, group) = groups.entry(key).or_default();
        *is_wanted |= is_named || source.digest.is_training();
        group.push(source);
    }
    groups.retain(|_, (is_wanted, _)| *is_wanted);
    match job_name {
        Some(name) => {
            let joined = groups.into_values().flat_map(|(_, group)| group).collect();
            vec![LedgerInput::new(&JobKey::tied(name, common_namespace), joined)]
        }
        None => groups.into_iter().map(|(key, (_, group))| LedgerInput::new(&key, group)).collect(),
    }
}

/// Applies the period and the grouping. Warns on stderr of jobs that have no dates, and of a period
/// that has no jobs.
pub fn select(snapshot: Snapshot, scope: &JobQuery) -> QueryResult {
    let times = snapshot.jobs.iter().flat_map(|job| [job.training_start_time, job.last_updated]);
    let times: Vec<f64> = times.flatten().map(|at| at.0).collect();
    let first = times.iter().copied().reduce(f64::min);
    let last = times.iter().copied().reduce(f64::max);
    let selection = scope.select(snapshot, time::now());
    for name in selection.period.iter().flat_map(|period| &period.undated_jobs) {
        eprintln!(
            "goodput: {name} is left out, since its log has no dates; drop --since and --until to see it"
        );
    }
    if selection.snapshot.jobs.is_empty()
        && let Some((first, last)) = first.zip(last)
    {
        let [first, last] = [first, last].map(report::format_utc);
        eprintln!("goodput: no job ran in that period; the logs go from {first} to {last}");
    }
    selection
}

/// Prints the selection as JSON, as a roll-up if it has one, or as a report on each job.
pub fn print(selection: &QueryResult, as_json: bool) -> Result<()> {
    let snapshot = &selection.snapshot;
    let terminal = console::Term::stdout();
    let mut out = io::BufWriter::new(io::stdout().lock());
    if as_json {
        // An unrecognized log gives JSON full of nulls, so say why where a person will see it.
        for job in snapshot.jobs.iter().filter(|job| job.profile.is_none()) {
            eprintln!("goodput: {}: {}", job.name, job.caveats_text());
        }
        serde_json::to_writer_pretty(&mut out, selection).map_err(io::Error::from)?;
        writeln!(out)?;
    } else if let Some(rolled_up) = &selection.rollup {
        rollup::write(&mut out, rolled_up, selection.period.as_ref(), &terminal)?;
        report::write_suspect_nodes(&mut out, snapshot, &terminal)?;
    } else {
        report::write(&mut out, snapshot, &terminal)?;
    }
    Ok(out.flush()?)
}

/// Returns a log's name for a message, safe to print on a terminal.
fn display_name(path: &Path) -> String {
    if path == Path::new(STDIN) {
        "standard input".to_owned()
    } else {
        printable(path.as_os_str().as_encoded_bytes())
    }
}

fn unreadable_error(path: &Path, error: &io::Error) -> anyhow::Error {
    anyhow!(
        "cannot read {}: {error}; check its permissions, or run as a user who may read it",
        display_name(path)
    )
}
