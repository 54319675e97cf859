//! `goodput report`: reads logs to their end, and computes their jobs as of the last line.
//!
//! The command runs the pipeline once, with no agent and no stored state. [`command`] has the
//! flags, apart from those in [`log_options`] and [`cost`], and calls these steps:
//!
//! 1. [`files`] turns the paths on the command line into logs.
//! 2. [`input`] reads the logs in parallel, and [`readers`] splits a log that mixes several pods.
//!    [`exports`] does that for the exports of a log store. Each source becomes a digest.
//! 3. [`workloads`] groups the sources, and [`snapshot`] runs the ledger on each group.
//! 4. [`select`] applies `--since`, `--until` and `--by`, and [`print()`] writes the result.
//! 5. [`min_goodput`] decides the exit code.

pub mod command;
pub mod cost;
mod exports;
pub mod files;
mod input;
mod line_cutter;
pub mod log_options;
mod min_goodput;
mod readers;
mod workloads;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow, bail};

use crate::ledger::{self, LedgerInput, View};
use crate::model::settings::AccountingConfig;
use crate::model::snapshot::{Caveat, Snapshot};
use crate::output::query::{JobQuery, QueryResult};
use crate::output::terminal::{report, rollup};
use crate::parse::profile::Library;
use crate::platform::logfile::discover::FoundLog;
use crate::util::sync::lock;
use crate::util::text::printable;
use crate::util::{parallel, time};
use exports::Exports;
use input::ReadLog;
use workloads::KeyedSource;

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
    let workloads = workloads::group(sources, job_name);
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
             named *.log, *.out, *.err, *.stdout, *.stderr, *.txt, *.jsonl or *.tfevents.*, and does not follow links. \
             Name a file to get a report on it anyway. If goodput does not know its format, see \
             `goodput profile --help`."
        );
    }
    Ok(Snapshot::from_jobs(jobs))
}

fn read_sources(
    logs: &[FoundLog],
    library: Library,
    quotes_lines: bool,
) -> Result<Vec<KeyedSource>> {
    let library = Arc::new(library);
    let exports = Mutex::new(Exports::default());
    let mut all_sources = Vec::new();
    let mut empty_logs = Vec::new();
    for (log, ReadLog { sources, warnings }) in
        logs.iter().zip(input::read_all(logs, &library, quotes_lines, &exports))
    {
        warnings.iter().for_each(|warning| eprintln!("goodput: {warning}"));
        match sources {
            Ok(sources) if sources.is_empty() => empty_logs.extend(log.is_named.then_some(log)),
            Ok(sources) => {
                for (key, source) in sources {
                    let (is_named, files) = (log.is_named, log.files.clone());
                    all_sources.push(KeyedSource { key, is_named, files, source });
                }
            }
            Err(error) if log.is_named => return Err(error),
            Err(error) => eprintln!("goodput: skipped: {error}"),
        }
    }
    let exports = std::mem::take(&mut *lock(&exports));
    let (exported, warnings) = exports.into_sources(&library, quotes_lines)?;
    warnings.iter().for_each(|warning| eprintln!("goodput: {warning}"));
    add_exported(&mut all_sources, exported);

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

/// Adds the logs from exports. Of one that is also on disk, only the copy that covers more time is
/// kept, since the kubelet removes old rotations and a shipper may have begun late.
fn add_exported(sources: &mut Vec<KeyedSource>, exported: Vec<KeyedSource>) {
    let id = |keyed: &KeyedSource| keyed.source.origin.id.clone();
    let seconds = |keyed: &KeyedSource| keyed.source.digest.span.map(|(first, last)| last - first);
    let on_disk: BTreeMap<String, usize> = sources.iter().map(id).zip(0..).collect();
    for keyed in exported {
        match on_disk.get(&keyed.source.origin.id).map(|index| &mut sources[*index]) {
            Some(file) if seconds(&keyed) > seconds(file) => *file = keyed,
            Some(_) => {}
            None => sources.push(keyed),
        }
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
