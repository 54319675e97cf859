//! Reads each log to its end, with a progress bar for the long ones.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::readers::{ByPod, Readers};
use super::{STDIN, shown, unreadable};
use crate::ledger::Source;
use crate::model::job_key::JobKey;
use crate::parse::profile::Library;
use crate::parse::reader::Reader;
use crate::platform::logfile::discover::{self, Log};
use crate::platform::logfile::open::{self, ReadBuffers};
use crate::util::{parallel, time};

/// Shorter reads show no progress bar, which would only flicker.
const PATIENCE: Duration = Duration::from_millis(300);

fn binary(path: &Path) -> anyhow::Error {
    anyhow!("{} is binary, not a log; give the job's text output, plain or gzipped", shown(path))
}

pub struct Outcome {
    pub sources: Result<Vec<(JobKey, Source)>>,
    pub warnings: Vec<String>,
}

/// One for each log, but none after a named log that cannot be read.
pub fn read_all(logs: &[Log], library: Library) -> impl Iterator<Item = Outcome> {
    let (library, progress) = (Arc::new(library), progress_bar(logs));
    let (show_progress_at, failed_at) = (Instant::now() + PATIENCE, AtomicUsize::new(usize::MAX));
    let input = || Input {
        library: library.clone(),
        desk: ReadBuffers::default(),
        progress: progress.clone(),
        show_progress_at: Some(show_progress_at),
        warnings: Vec::new(),
    };
    let read = |input: &mut Input, (index, log): (usize, &Log)| {
        let sources = (index < failed_at.load(Relaxed)).then(|| input.sources(log))?;
        if sources.is_err() && log.named {
            failed_at.fetch_min(index, Relaxed);
        }
        Some(Outcome { sources, warnings: std::mem::take(&mut input.warnings) })
    };
    let outcomes = parallel::map(logs.iter().enumerate().collect(), input, read);
    progress.finish_and_clear();
    outcomes.into_iter().map_while(|outcome| outcome)
}

fn progress_bar(logs: &[Log]) -> ProgressBar {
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
    ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden())
        .with_style(ProgressStyle::with_template(template).expect("the template is fixed"))
}

/// What one thread reads with.
struct Input {
    library: Arc<Library>,
    desk: ReadBuffers,
    progress: ProgressBar,
    show_progress_at: Option<Instant>,
    warnings: Vec<String>,
}

impl Input {
    fn sources(&mut self, log: &Log) -> Result<Vec<(JobKey, Source)>> {
        let is_piped = log.path == Path::new(STDIN);
        let (key, origin) =
            discover::identify(if is_piped { Path::new("stdin") } else { &log.path });
        let readers = self.read(log)?;
        // Its job says so too, but it may not have shown any training before that line.
        if readers.values().any(Reader::has_panicked) {
            self.warnings.push(format!(
                "the parser failed on a line of {}, and the rest of it is not read; this is a bug in goodput, so please report it with the log",
                shown(&log.path)
            ));
        }
        let pods = discover::identify_pods(&key, &origin, readers.keys());
        let source = |((key, origin), reader): (_, Reader)| {
            (key, Source { origin: Arc::new(origin), digest: Arc::new(reader.into_digest()) })
        };
        Ok(pods.into_iter().zip(readers.into_values()).map(source).collect())
    }

    fn read(&mut self, log: &Log) -> Result<ByPod> {
        let written = log.files.last().and_then(|file| file.metadata().ok()?.modified().ok());
        let written = written.map_or_else(time::now, time::from_system);
        let mut readers = Readers::new(self.library.clone(), written);
        for file in &log.files {
            let raw: io::Result<Box<dyn Read + Send>> = if file == Path::new(STDIN) {
                Ok(Box::new(io::stdin()))
            } else {
                File::open(file).map(|file| Box::new(file) as _)
            };
            let input = raw.and_then(|raw| open::decompress(self.progress.wrap_read(raw)));
            self.read_file(file, input.map_err(|error| unreadable(file, &error))?, &mut readers)?;
            readers.end_file(&mut self.desk.scratch);
        }
        let (readers, warnings) = readers.finish(&mut self.desk.scratch);
        let name = shown(&log.path);
        self.warnings.extend(warnings.iter().map(|warning| format!("{name} has {warning}")));
        Ok(readers)
    }

    fn read_file(
        &mut self,
        file: &Path,
        mut input: impl Read,
        readers: &mut Readers,
    ) -> Result<()> {
        const HEAD: u64 = 8192;
        let mut head = Vec::new();
        let mut outcome = input.by_ref().take(HEAD).read_to_end(&mut head);
        if !open::is_text(&head) {
            return Err(binary(file));
        }
        if let Some(flaw) = open::flaw(&head) {
            self.warnings.push(format!("{} {flaw}", shown(file)));
        }
        let mut has_text = head.is_empty() || head.iter().any(|&byte| byte != 0);
        readers.start_file(&head, &mut self.desk.scratch);
        while outcome.as_ref().is_ok_and(|length| *length > 0) {
            outcome = input.read(&mut self.desk.buffer.0);
            let bytes = &self.desk.buffer.0[..*outcome.as_ref().unwrap_or(&0)];
            has_text = has_text || bytes.iter().any(|&byte| byte != 0);
            readers.push(bytes, &mut self.desk.scratch);
            if self.show_progress_at.take_if(|at| *at < Instant::now()).is_some() {
                self.progress.set_draw_target(ProgressDrawTarget::stderr());
            }
        }
        match outcome {
            Err(error) if readers.is_empty() => {
                bail!("cannot read {}: {error}; if it is compressed, copy it again", shown(file))
            }
            Err(error) => {
                readers.break_off(&mut self.desk.scratch);
                self.warnings.push(format!(
                    "{} is damaged ({error}); the rest of it is not read",
                    shown(file)
                ));
            }
            Ok(_) if !has_text => return Err(binary(file)),
            Ok(_) => {}
        }
        Ok(())
    }
}
