//! `goodput report`: reads logs to their end and accounts for them as of their last line.

mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::ledger::{self, Source, View};
use crate::logs::{self, Buffer, Content, JobKey, Log};
use crate::profile::Library;
use crate::reader::{Reader, Scratch};
use crate::snapshot::Snapshot;
use crate::text::printable;
use crate::time;

/// Shorter reads show no progress bar, which would only flicker.
const PATIENCE: Duration = Duration::from_millis(300);
const STDIN: &str = "-";

pub fn snapshot(paths: &[PathBuf], library: Library, job: Option<&str>) -> Result<Snapshot> {
    let logs = find(paths)?;
    let chosen = library.profiles.iter().find(|traits| library.chosen && !traits.fragment).cloned();
    let mut input = Input::new(library, &logs);
    let mut read = Vec::new();
    let mut empty = Vec::new();
    for log in &logs {
        let (key, origin) = logs::identify(if log.path == Path::new(STDIN) {
            Path::new("stdin")
        } else {
            &log.path
        });
        match input.read(log) {
            Ok(reader) if reader.position() == 0 => empty.extend(log.named.then_some(log)),
            Ok(reader) => read.push((
                key,
                log.named,
                Source { origin: Arc::new(origin), digest: Arc::new(reader.into_digest()) },
            )),
            Err(error) if log.named => return Err(error),
            Err(error) => input.warn(&format!("skipped: {error}")),
        }
    }
    input.progress.finish_and_clear();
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
        Some(name) => vec![
            JobKey::tied(name, namespace).with(wanted.flat_map(|(_, sources)| sources).collect()),
        ],
        None => wanted.map(|(key, sources)| key.with(sources)).collect(),
    };
    let mut jobs: Vec<_> =
        workloads.iter().flat_map(|workload| ledger::jobs(workload, View::AsOfLastLine)).collect();
    if let Some(traits) = chosen {
        let caveat = format!(
            "No rule of the profile {} took a line of this log. Paste a line into a rule's examples, \
             with what it gives, to be told why; or leave out --profile.",
            printable(traits.name.as_bytes())
        );
        for job in jobs.iter_mut().filter(|job| job.profile.is_none()) {
            job.caveats = vec![caveat.clone()];
        }
    }
    if jobs.is_empty() {
        eprintln!(
            "goodput: no training job found in {searched} log(s). In a folder, only *.log, *.out, *.err, *.txt and *.jsonl are \
             read, and no links. Name a file to see its failures, or write a profile for it (docs/profiles.md)."
        );
    }
    Ok(Snapshot { jobs })
}

pub fn print(snapshot: &Snapshot, as_json: bool) -> Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    if as_json {
        for job in snapshot.jobs.iter().filter(|job| job.profile.is_none()) {
            eprintln!("goodput: {}: {}", job.name, job.caveats.join(" "));
        }
        serde_json::to_writer_pretty(&mut out, snapshot).map_err(io::Error::from)?;
        writeln!(out)?;
    } else {
        table::write(&mut out, snapshot)?;
    }
    Ok(out.flush()?)
}

fn find(paths: &[PathBuf]) -> Result<Vec<Log>> {
    let (piped, on_disk): (Vec<PathBuf>, Vec<PathBuf>) =
        paths.iter().cloned().partition(|path| path == Path::new(STDIN));
    let mut found = logs::find(&on_disk);
    for (path, error) in &found.faults {
        if error.kind() == io::ErrorKind::NotFound {
            bail!(
                "{} does not exist; give a log file, a folder or a glob that matches, or - for standard input",
                shown(path)
            );
        } else if paths.contains(path) || found.logs.is_empty() {
            return Err(unreadable(path, error));
        }
        eprintln!("goodput: skipped: {}", unreadable(path, error));
    }
    found.logs.extend(piped.into_iter().take(1).map(|path| Log {
        files: vec![path.clone()],
        path,
        named: true,
    }));
    Ok(found.logs)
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

fn binary(path: &Path) -> anyhow::Error {
    anyhow!("{} is binary, not a log; give the job's text output, plain or gzipped", shown(path))
}

struct Input {
    library: Arc<Library>,
    buffer: Box<Buffer>,
    scratch: Scratch,
    progress: ProgressBar,
    show_progress_at: Option<Instant>,
}

impl Input {
    fn new(library: Library, logs: &[Log]) -> Self {
        let sizes = logs
            .iter()
            .flat_map(|log| &log.files)
            .map(|file| file.metadata().ok().filter(|metadata| metadata.is_file()));
        let total: Option<u64> = sizes.map(|metadata| Some(metadata?.len())).sum();
        let template = if total.is_some() {
            "reading {wide_bar} {bytes}/{total_bytes}, {eta} left"
        } else {
            "reading {spinner} {bytes}"
        };
        let progress = ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden());
        progress.set_style(ProgressStyle::with_template(template).expect("the template is fixed"));
        let (buffer, show_progress_at) = (Buffer::boxed(), Some(Instant::now() + PATIENCE));
        Self {
            library: Arc::new(library),
            buffer,
            scratch: Scratch::default(),
            progress,
            show_progress_at,
        }
    }

    fn warn(&self, message: &str) {
        self.progress.suspend(|| eprintln!("goodput: {message}"));
    }

    fn read(&mut self, log: &Log) -> Result<Reader> {
        let written = log.files.last().and_then(|file| file.metadata().ok()?.modified().ok());
        let mut reader =
            Reader::new(self.library.clone(), written.map_or_else(time::now, time::from_system));
        for file in &log.files {
            let raw: io::Result<Box<dyn Read + Send>> = if file == Path::new(STDIN) {
                Ok(Box::new(io::stdin()))
            } else {
                File::open(file).map(|file| Box::new(file) as _)
            };
            let input = raw.and_then(|raw| logs::decompress(self.progress.wrap_read(raw)));
            self.read_file(file, input.map_err(|error| unreadable(file, &error))?, &mut reader)?;
            reader.end_file(&mut self.scratch);
        }
        Ok(reader)
    }

    fn read_file(&mut self, file: &Path, mut input: impl Read, reader: &mut Reader) -> Result<()> {
        const HEAD: u64 = 8192;
        let mut head = Vec::new();
        let mut outcome = input.by_ref().take(HEAD).read_to_end(&mut head);
        match logs::sniff(&head) {
            Content::Text => {}
            Content::Utf16 => {
                bail!("{} is UTF-16; convert it with: iconv -f UTF-16 -t UTF-8", shown(file))
            }
            Content::Binary => return Err(binary(file)),
        }
        let mut has_text = head.is_empty() || head.iter().any(|&byte| byte != 0);
        reader.push(&head, &mut self.scratch);
        while outcome.as_ref().is_ok_and(|length| *length > 0) {
            outcome = input.read(&mut self.buffer.0);
            let bytes = &self.buffer.0[..*outcome.as_ref().unwrap_or(&0)];
            has_text = has_text || bytes.iter().any(|&byte| byte != 0);
            reader.push(bytes, &mut self.scratch);
            if self.show_progress_at.take_if(|at| *at < Instant::now()).is_some() {
                self.progress.set_draw_target(ProgressDrawTarget::stderr());
            }
        }
        match outcome {
            Err(error) if reader.position() == 0 => {
                bail!("cannot read {}: {error}; if it is compressed, copy it again", shown(file))
            }
            Err(error) => self.warn(&format!(
                "{} is damaged ({error}); only what comes before the damage is counted",
                shown(file)
            )),
            Ok(_) if !has_text => return Err(binary(file)),
            Ok(_) => {}
        }
        Ok(())
    }
}
