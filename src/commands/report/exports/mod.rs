//! Turns exports from a log store into the sources that the jobs' own logs would have given.
//!
//! An export mixes many logs, in any order and with some lines twice, and one log may continue in
//! another file. No line can therefore be read until all exports have been:
//!
//! 1. [`Exports::read_file`] cuts a file into JSON `documents`, which `parse::export` parses. It
//!    keeps an [`Entry`] for each record, and puts the text in the `text_store`.
//! 2. `missing_labels` restores the labels that `logcli` or a shipper has left out.
//! 3. [`Exports::into_sources`] sorts the entries by log and by time.
//! 4. `replay` drops each log's repeated records, and passes the others to a reader.

mod documents;
mod entries;
mod missing_labels;
mod replay;
mod text_store;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};

use super::workloads::KeyedSource;
use super::{STDIN, display_name};
use crate::ledger::Source;
use crate::model::job_key::JobKey;
use crate::model::origin::Origin;
use crate::parse::export::{self, Format, Label, Record};
use crate::parse::frame::{LinePosition, Scratch};
use crate::parse::profile::Library;
use crate::platform::logfile::discover::exported;
use crate::util::parallel;
use documents::{Documents, MAX_DOCUMENT_BYTES};
use entries::{Entry, ExportFile, LabelSets, MAX_LABEL_SETS};
use replay::Replay;
use text_store::TextStore;

/// `logcli` prints this many lines unless it is given `--limit`.
const LOGCLI_DEFAULT_LIMIT: usize = 30;
/// Any other limit is most likely a multiple of this.
const ROUND_LIMIT: usize = 500;

/// The records of all exports on the command line.
#[derive(Default)]
pub struct Exports {
    files: Vec<ExportFile>,
    /// In the order in which they were read, until `into_sources` sorts them.
    entries: Vec<Entry>,
    label_sets: LabelSets,
    texts: TextStore,
}

impl Exports {
    /// Reads the export in `input`, and returns warnings about it.
    pub fn read_file(
        &mut self,
        path: &Path,
        is_named: bool,
        format: Format,
        input: impl Read,
    ) -> Result<Vec<String>> {
        let name = display_name(path);
        let first_entry = self.entries.len();
        let mut damaged_lines = Vec::new();
        let mut unlabelled_records = 0;
        let mut documents = Documents::new(input);
        let outcome = loop {
            let (line, document) = match documents.next_document() {
                Ok(Some(next)) => next,
                Ok(None) => break Ok(()),
                Err(error) => break Err(error),
            };
            let records = export::parse(format, document).or_else(|| {
                damaged_lines.extend((!export::is_logcli_message(document)).then_some(line));
                export::parse(format, export::document_after_damage(format, document)?)
            });
            for record in records.into_iter().flatten() {
                let is_added =
                    self.add(record, line).inspect_err(|_| self.entries.truncate(first_entry));
                unlabelled_records += u64::from(!is_added.map_err(temporary_file_error)?);
            }
        };

        let mut warnings = Vec::new();
        if let Some(first) = damaged_lines.first() {
            warnings.push(format!(
                "{name} has {} line(s) that are cut off, malformed or over {} MiB, first on line {first}; their records are not read",
                damaged_lines.len(),
                MAX_DOCUMENT_BYTES >> 20,
            ));
        }
        if unlabelled_records > 0 {
            warnings.push(format!(
                "the exports have over {MAX_LABEL_SETS} streams, and {unlabelled_records} record(s) of {name} are not read; export one namespace at a time"
            ));
        }
        if let Err(error) = outcome {
            damaged_lines.push(u32::MAX);
            warnings.push(format!(
                "{name} is damaged ({error}), so only its beginning is read; copy it again if you can"
            ));
        }
        let entries = first_entry..self.entries.len();
        if entries.is_empty() {
            if let Some(warning) = warnings.first() {
                bail!("{warning}, and no record is left");
            }
            bail!(
                "{name} is an export with no log records; export the job's logs, and not only its metrics or traces"
            );
        }
        let is_round =
            entries.len() == LOGCLI_DEFAULT_LIMIT || entries.len().is_multiple_of(ROUND_LIMIT);
        self.files.push(ExportFile {
            path: path.to_owned(),
            export_name: exported::export_name(if path == Path::new(STDIN) {
                "stdin".as_ref()
            } else {
                path
            }),
            format,
            is_named,
            may_be_cut_by_limit: format != Format::Otlp && is_round,
            entries,
            damaged_lines,
        });
        Ok(warnings)
    }

    /// Adds a record of the file that is being read. Returns false if there is no room for its
    /// labels.
    fn add(&mut self, record: Record<'_>, line: u32) -> io::Result<bool> {
        let Record { time, time_source, labels, text, piece } = record;
        let Some(labels) = self.label_sets.add(labels) else { return Ok(false) };
        let position = LinePosition { file: self.files.len() as u32, number: line };
        let text = self.texts.add(&text)?;
        self.entries.push(Entry { time, time_source, piece, text, position, labels, log: 0 });
        Ok(true)
    }

    /// Reads each log in the exports. Also returns warnings.
    pub fn into_sources(
        mut self,
        library: &Arc<Library>,
        quotes_lines: bool,
    ) -> Result<(Vec<KeyedSource>, Vec<String>)> {
        self.sort_files();
        let Self { files, entries, label_sets, texts } = &mut self;
        missing_labels::restore(files, entries, label_sets, texts).map_err(temporary_file_error)?;
        let (logs, warnings) = self.assign_logs();
        self.sort_entries();

        let mut jobs_by_export: BTreeMap<&Path, BTreeSet<&JobKey>> = BTreeMap::new();
        for log in &logs {
            for file in log.files.iter().map(|index| &self.files[*index]) {
                jobs_by_export.entry(&file.export_name).or_default().insert(&log.key);
            }
        }
        let replay = Replay::new(&self.files, &self.label_sets, &self.texts, library, quotes_lines);
        let read = |scratch: &mut Scratch, entries: &mut [Entry]| {
            let Log { key, origin, files } = &logs[entries[0].log as usize];
            let mut digest = replay.read(entries, origin, scratch).map_err(temporary_file_error)?;
            let files = || files.iter().map(|index| &self.files[*index]);
            digest.may_be_cut_by_limit = files().all(|file| file.may_be_cut_by_limit);
            let is_sole_job =
                |file: &ExportFile| jobs_by_export[file.export_name.as_path()].len() == 1;
            Ok(KeyedSource {
                key: key.clone(),
                files: files().map(|file| file.path.clone()).collect(),
                // An export that holds other jobs too is like a directory.
                is_named: files().any(|file| file.is_named && is_sole_job(file)),
                source: Source { origin: Arc::new(origin.clone()), digest: Arc::new(digest) },
            })
        };
        let by_log = self.entries.chunk_by_mut(|one, next| one.log == next.log).collect();
        let sources = parallel::map(by_log, Scratch::default, read).into_iter();
        Ok((sources.collect::<Result<_>>()?, warnings))
    }

    /// Orders the files by path, so that no result depends on which thread came first. The file
    /// exporter's rotations then come oldest first.
    fn sort_files(&mut self) {
        self.files.sort_by(|one, other| one.path.cmp(&other.path));
        for (index, file) in self.files.iter().enumerate() {
            for entry in &mut self.entries[file.entries.clone()] {
                entry.position.file = index as u32;
            }
        }
    }

    /// Sets each entry's `log`, and returns the logs with any warnings about their labels.
    fn assign_logs(&mut self) -> (Vec<Log>, Vec<String>) {
        let mut logs: Vec<Log> = Vec::new();
        let mut log_by_id = HashMap::new();
        let mut warnings = BTreeSet::new();
        for (file_index, file) in self.files.iter().enumerate() {
            let mut log_by_labels = HashMap::new();
            for entry in &mut self.entries[file.entries.clone()] {
                entry.log = *log_by_labels.entry(entry.labels).or_insert_with(|| {
                    let labels = &self.label_sets[entry.labels];
                    let (key, origin) = exported::identify(labels, &file.export_name);
                    let is_of_unknown_container = labels.has(Label::Stream)
                        && ![Label::Pod, Label::ContainerId, Label::Path].iter().any(|label| labels.has(*label));
                    if file.format == Format::Otlp && is_of_unknown_container {
                        warnings.insert(format!(
                            "{} does not say which pod printed each line, so several pods would be mixed; give the Collector's file_log receiver `include_file_path: true`",
                            display_name(&file.path)
                        ));
                    }
                    let index = *log_by_id.entry(origin.id.clone()).or_insert(logs.len());
                    match logs.get_mut(index) {
                        Some(log) => log.origin.node = log.origin.node.take().max(origin.node),
                        None => logs.push(Log { key, origin, files: BTreeSet::new() }),
                    }
                    logs[index].files.insert(file_index);
                    index as u32
                });
            }
        }
        (logs, warnings.into_iter().collect())
    }

    /// Sorts the entries by log and then by time. Those of one time stay in the order in which they
    /// were printed, which is the reverse of a file that has the newest first.
    fn sort_entries(&mut self) {
        let is_newest_first = |file: &ExportFile| {
            let pairs = self.entries[file.entries.clone()].windows(2);
            let rise: i64 = pairs.map(|pair| pair[1].time.cmp(&pair[0].time) as i64).sum();
            file.format == Format::Logcli && rise < 0
        };
        let is_newest_first: Vec<bool> = self.files.iter().map(is_newest_first).collect();
        self.entries.sort_unstable_by_key(|entry| {
            let (file, place) = entry.read_order();
            (
                entry.log,
                entry.time,
                file,
                if is_newest_first[file as usize] { !place } else { place },
            )
        });
    }
}

/// The lines of one container's run, one file or one process.
struct Log {
    key: JobKey,
    origin: Origin,
    /// The files that hold its lines, as indexes into `Exports::files`.
    files: BTreeSet<usize>,
}

fn temporary_file_error(error: io::Error) -> anyhow::Error {
    anyhow!(
        "cannot keep an export's lines in a temporary file: {error}; set TMPDIR to a directory with room for them"
    )
}
