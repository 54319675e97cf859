//! `goodput report`: reads logs to their end and accounts for them as of their last line.

pub mod command;
mod files;
mod input;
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
use crate::output::query::{Scope, Selection};
use crate::output::terminal::{report, rollup};
use crate::parse::profile::Library;
use crate::platform::logfile::discover::Log;
use crate::util::text::printable;
use crate::util::{parallel, time};
use input::Outcome;

const STDIN: &str = "-";

pub fn snapshot(
    logs: &[Log],
    library: Library,
    job: Option<&str>,
    setting: AccountingConfig,
) -> Result<Snapshot> {
    let chosen = library.chosen.map(|index| library.profiles[index].clone());
    let (mut read, mut empty) = (Vec::new(), Vec::new());
    for (log, Outcome { sources, warnings }) in logs.iter().zip(input::read_all(logs, library)) {
        warnings.iter().for_each(|warning| eprintln!("goodput: {warning}"));
        match sources {
            Ok(sources) if sources.is_empty() => empty.extend(log.named.then_some(log)),
            Ok(sources) => read.extend(sources.into_iter().map(|(key, own)| (key, log.named, own))),
            Err(error) if log.named => return Err(error),
            Err(error) => eprintln!("goodput: skipped: {error}"),
        }
    }
    // An empty `.err` beside its `.out` is no fault.
    if let Some(log) = empty.first().filter(|_| read.is_empty()) {
        bail!(
            "{} is empty; check that the job has started, and that its output goes there",
            shown(&log.path)
        );
    }

    let namespaces: BTreeSet<_> = read
        .iter()
        .filter(|(.., source)| source.digest.is_training())
        .map(|(key, ..)| &key.namespace)
        .collect();
    let namespace =
        namespaces.first().filter(|_| namespaces.len() == 1).and_then(|only| (*only).clone());
    let mut groups: BTreeMap<JobKey, (bool, Vec<Source>)> = BTreeMap::new();
    for (key, named, source) in read {
        let (is_wanted, sources) = groups.entry(key).or_default();
        *is_wanted |= named || source.digest.is_training();
        sources.push(source);
    }
    let searched = groups.len();
    let wanted = groups
        .into_iter()
        .filter(|(_, (is_wanted, _))| *is_wanted)
        .map(|(key, (_, sources))| (key, sources));
    let workloads: Vec<_> = match job {
        Some(name) => vec![crate::ledger::LedgerInput::new(
            &JobKey::tied(name, namespace),
            wanted.flat_map(|(_, sources)| sources).collect(),
        )],
        None => {
            wanted.map(|(key, sources)| crate::ledger::LedgerInput::new(&key, sources)).collect()
        }
    };
    let setting = Arc::new(setting);
    let account = |(): &mut (), workload| {
        ledger::jobs(&LedgerInput { setting: setting.clone(), ..workload }, View::AsOfLastLine)
    };
    let mut jobs: Vec<_> = parallel::map(workloads, || (), account).into_iter().flatten().collect();
    for job in jobs.iter_mut().filter(|job| job.gpus.is_none() && !setting.prices.is_empty()) {
        job.caveats.push(Caveat::GpuCountUnknown);
    }
    if let Some(traits) = chosen {
        let caveat = Caveat::ProfileMatchedNothing { profile: printable(traits.name.as_bytes()) };
        for job in jobs.iter_mut().filter(|job| job.profile.is_none()) {
            job.caveats = vec![caveat.clone()];
        }
    }
    if jobs.is_empty() {
        eprintln!(
            "goodput: no training job found in {searched} log(s). In a folder, only *.log, *.out, *.err, *.stdout, *.stderr, *.txt and *.jsonl are \
             read, and no links. Name a file to see its failures, or write a profile for it (docs/profiles.md)."
        );
    }
    Ok(Snapshot::of(jobs))
}

/// Says on stderr which jobs a period leaves out, where that may be a surprise.
pub fn select(snapshot: Snapshot, scope: &Scope) -> Selection {
    let times = snapshot.jobs.iter().flat_map(|job| [job.training_start_time, job.last_updated]);
    let times: Vec<f64> = times.flatten().map(|at| at.0).collect();
    let [first, last] = [f64::min, f64::max].map(|end| times.iter().copied().reduce(end));
    let selection = scope.select(snapshot, time::now());
    for name in selection.period.iter().flat_map(|period| &period.undated_jobs) {
        eprintln!("goodput: {name} is left out, since its log has no dates");
    }
    if let Some((first, last)) = first.zip(last).filter(|_| selection.snapshot.jobs.is_empty()) {
        let [first, last] = [first, last].map(report::format_utc);
        eprintln!("goodput: no job ran in that period; the logs go from {first} to {last}");
    }
    selection
}

pub fn print(selection: &Selection, as_json: bool) -> Result<()> {
    let (snapshot, screen) = (&selection.snapshot, console::Term::stdout());
    let mut out = io::BufWriter::new(io::stdout().lock());
    if as_json {
        for job in snapshot.jobs.iter().filter(|job| job.profile.is_none()) {
            eprintln!("goodput: {}: {}", job.name, job.caveats_text());
        }
        serde_json::to_writer_pretty(&mut out, selection).map_err(io::Error::from)?;
        writeln!(out)?;
    } else if let Some(rolled_up) = &selection.rollup {
        rollup::write(&mut out, rolled_up, selection.period.as_ref(), &screen)?;
        report::write_suspect_nodes(&mut out, snapshot, &screen)?;
    } else {
        report::write(&mut out, snapshot, &screen)?;
    }
    Ok(out.flush()?)
}

fn shown(path: &Path) -> String {
    if path == Path::new(STDIN) {
        "standard input".to_owned()
    } else {
        printable(path.as_os_str().as_encoded_bytes())
    }
}

fn unreadable(path: &Path, error: &io::Error) -> anyhow::Error {
    anyhow!(
        "cannot read {}: {error}; check its permissions, or run as a user who may read it",
        shown(path)
    )
}
