//! Reads logs to their end, in parallel, and shows a progress bar if that takes long.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::exports::Exports;
use super::readers::{LogReaders, ReadersByPod};
use super::{STDIN, display_name, unreadable_error};
use crate::ledger::Source;
use crate::model::job_key::JobKey;
use crate::parse::event_file::is_event_file;
use crate::parse::export;
use crate::parse::profile::Library;
use crate::parse::reader::Reader;
use crate::platform::logfile::discover::{self, FoundLog};
use crate::platform::logfile::open::{self, ReadBuffers};
use crate::util::sync::lock;
use crate::util::{parallel, time};

/// Shorter reads show no progress bar, which would only flicker.
const PROGRESS_BAR_DELAY: Duration = Duration::from_millis(300);
/// How much of a file is examined to decide whether it is text, and whether it has pod prefixes.
const HEAD_BYTES: u64 = 8192;

fn binary_file_error(path: &Path) -> anyhow::Error {
    anyhow!(
        "{} is binary, not a log; give the job's text output or its TensorBoard event files, plain or gzipped",
        display_name(path)
    )
}

/// The result of reading one log, which has a source for each pod in it.
pub struct ReadLog {
    pub sources: Result<Vec<(JobKey, Source)>>,
    pub warnings: Vec<String>,
}

/// Returns an outcome for each log, in order. The outcomes may end after a named log that cannot be
/// read, since that ends the command. With `quotes_lines`, the digests quote the lines behind them.
/// A file that is an export gives no source, and its records go to `exports`.
pub fn read_all(
    logs: &[FoundLog],
    library: &Arc<Library>,
    quotes_lines: bool,
    exports: &Mutex<Exports>,
) -> impl Iterator<Item = ReadLog> {
    let progress = progress_bar(logs);
    let show_progress_at = Instant::now() + PROGRESS_BAR_DELAY;
    let first_failed_index = AtomicUsize::new(usize::MAX);
    let new_thread_state = || ReadingThread {
        library: library.clone(),
        quotes_lines,
        exports,
        buffers: ReadBuffers::default(),
        progress: progress.clone(),
        show_progress_at: Some(show_progress_at),
        warnings: Vec::new(),
    };
    let read = |thread: &mut ReadingThread<'_>, (index, log): (usize, &FoundLog)| {
        let sources =
            (index < first_failed_index.load(Relaxed)).then(|| thread.read_sources(log))?;
        if sources.is_err() && log.is_named {
            first_failed_index.fetch_min(index, Relaxed);
        }
        Some(ReadLog { sources, warnings: std::mem::take(&mut thread.warnings) })
    };
    let outcomes = parallel::map(logs.iter().enumerate().collect(), new_thread_state, read);
    progress.finish_and_clear();
    outcomes.into_iter().map_while(|outcome| outcome)
}

fn progress_bar(logs: &[FoundLog]) -> ProgressBar {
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

/// The state of one reading thread.
struct ReadingThread<'a> {
    library: Arc<Library>,
    quotes_lines: bool,
    exports: &'a Mutex<Exports>,
    buffers: ReadBuffers,
    progress: ProgressBar,
    /// `None` once this thread has made the progress bar visible.
    show_progress_at: Option<Instant>,
    /// The warnings about the log that is being read.
    warnings: Vec<String>,
}

impl ReadingThread<'_> {
    fn read_sources(&mut self, log: &FoundLog) -> Result<Vec<(JobKey, Source)>> {
        let is_piped = log.path == Path::new(STDIN);
        let (key, origin) =
            discover::identify(if is_piped { Path::new("stdin") } else { &log.path });
        let readers = self.read(log)?;
        // The job gets a caveat too, but there is no job if the log showed no training before that
        // line.
        if readers.values().any(Reader::has_panicked) {
            self.warnings.push(format!(
                "the parser failed on a line of {}, and the rest of it is not read; this is a bug in goodput, so please report it with the log",
                display_name(&log.path)
            ));
        }
        let pods = discover::identify_pods(&key, &origin, readers.keys());
        let source = |((key, origin), reader): (_, Reader)| {
            let digest = reader.into_digest();
            if let Some(file) = digest.event_file.as_ref().filter(|file| file.damaged_records > 0) {
                self.warnings.push(format!(
                    "{} has {} damaged record(s), which are skipped; copy it again if you can",
                    display_name(&log.path),
                    file.damaged_records
                ));
            }
            (key, Source { origin: Arc::new(origin), digest: Arc::new(digest) })
        };
        Ok(pods.into_iter().zip(readers.into_values()).map(source).collect())
    }

    fn read(&mut self, log: &FoundLog) -> Result<ReadersByPod> {
        let modified_at = log.files.last().and_then(|file| file.metadata().ok()?.modified().ok());
        let modified_at = modified_at.map_or_else(time::now, time::from_system);
        let mut readers = LogReaders::new(self.library.clone(), modified_at);
        if self.quotes_lines {
            readers.quote_lines(log.files.iter().map(|file| display_name(file).into()).collect());
        }
        for file in &log.files {
            let raw: io::Result<Box<dyn Read + Send>> = if file == Path::new(STDIN) {
                Ok(Box::new(io::stdin()))
            } else {
                File::open(file).map(|file| Box::new(file) as _)
            };
            let input = raw.and_then(|raw| open::decompress(self.progress.wrap_read(raw)));
            self.read_file(
                file,
                log.is_named,
                input.map_err(|error| unreadable_error(file, &error))?,
                &mut readers,
            )?;
            readers.end_file(&mut self.buffers.scratch);
        }
        let (readers, warnings) = readers.finish(&mut self.buffers.scratch);
        let name = display_name(&log.path);
        self.warnings.extend(warnings.iter().map(|warning| format!("{name} has {warning}")));
        Ok(readers)
    }

    fn read_file(
        &mut self,
        file: &Path,
        is_named: bool,
        mut input: impl Read,
        readers: &mut LogReaders,
    ) -> Result<()> {
        let mut head = Vec::new();
        let mut outcome = input.by_ref().take(HEAD_BYTES).read_to_end(&mut head);
        if is_event_file(file, &head) {
            readers.start_event_file(file, &head, &mut self.buffers.scratch);
        } else if let Some(format) = export::recognise(&head) {
            let input = head.chain(input);
            self.warnings.extend(lock(self.exports).read_file(file, is_named, format, input)?);
            return Ok(());
        } else if let Some(cause) = export::why_unreadable(&head) {
            bail!("{} {cause}", display_name(file));
        } else if open::is_text(&head) {
            if let Some(flaw) = open::formatting_warning(&head) {
                self.warnings.push(format!("{} {flaw}", display_name(file)));
            }
            readers.start_file(&head, &mut self.buffers.scratch);
        } else {
            return Err(binary_file_error(file));
        }
        // A file of nothing but NUL bytes passes `is_text`, so look for any other byte.
        let mut has_text = head.is_empty() || head.iter().any(|&byte| byte != 0);
        while outcome.as_ref().is_ok_and(|length| *length > 0) {
            outcome = input.read(&mut self.buffers.buffer.0);
            let bytes = &self.buffers.buffer.0[..*outcome.as_ref().unwrap_or(&0)];
            has_text = has_text || bytes.iter().any(|&byte| byte != 0);
            readers.push(bytes, &mut self.buffers.scratch);
            if self.show_progress_at.take_if(|at| *at < Instant::now()).is_some() {
                self.progress.set_draw_target(ProgressDrawTarget::stderr());
            }
        }
        match outcome {
            Err(error) if readers.is_empty() => {
                bail!(
                    "cannot read {}: {error}; if it is compressed, copy it again",
                    display_name(file)
                )
            }
            Err(error) => {
                readers.break_off(&mut self.buffers.scratch);
                self.warnings.push(format!(
                    "{} is damaged ({error}), so the report covers only its beginning; copy it again if you can",
                    display_name(file)
                ));
            }
            Ok(_) if !has_text => return Err(binary_file_error(file)),
            Ok(_) => {}
        }
        Ok(())
    }
}
