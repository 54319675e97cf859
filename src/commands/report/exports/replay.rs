//! Passes the records of one log to a reader, as the log's own file would have had them.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::Arc;

use super::entries::{Entry, ExportFile, LabelSets};
use super::text_store::TextStore;
use crate::commands::report::display_name;
use crate::model::digest::{Digest, Missing};
use crate::model::origin::Origin;
use crate::parse::export::{Label, NANOS_PER_SEC, Nanos, Piece, TimeSource};
use crate::parse::frame::{MAX_RUNTIME_RECORD_BYTES, Scratch, write_cri};
use crate::parse::profile::Library;
use crate::parse::reader::Reader;
use crate::util::time::{self, Time};

/// A shipper reads this many lines of a backlog in less than `MAX_BACKLOG_NANOS`, however busy it
/// is. Few jobs print as fast for long.
const BACKLOG_LINES: usize = 100;
const MAX_BACKLOG_NANOS: Nanos = 2 * NANOS_PER_SEC;
/// A shorter backlog is read at once, and shippers wait longer than this before they look again.
const MIN_POLL_NANOS: Nanos = NANOS_PER_SEC / 10;
/// No job prints a line this often from its start to its end.
const MIN_LINE_NANOS: Nanos = NANOS_PER_SEC / 1000;
/// How much a shipper may trim off a full record of containerd, as spaces at its end.
const MAX_TRIMMED_BYTES: usize = 512;

/// What all logs of the exports share while they are read.
pub struct Replay<'a> {
    label_sets: &'a LabelSets,
    texts: &'a TextStore,
    library: &'a Arc<Library>,
    /// The names of the files, if the digests are to quote lines.
    file_names: Option<Arc<[Arc<str>]>>,
    /// The file and the number of each damaged line, in rising order.
    damaged_lines: Vec<(u32, u32)>,
}

impl<'a> Replay<'a> {
    pub fn new(
        files: &[ExportFile],
        label_sets: &'a LabelSets,
        texts: &'a TextStore,
        library: &'a Arc<Library>,
        quotes_lines: bool,
    ) -> Self {
        let names = || files.iter().map(|file| display_name(&file.path).into()).collect();
        let damaged_lines = (0..).zip(files).flat_map(|(index, file)| {
            file.damaged_lines.iter().map(move |number| (index, *number))
        });
        Self {
            label_sets,
            texts,
            library,
            file_names: quotes_lines.then(names),
            damaged_lines: damaged_lines.collect(),
        }
    }

    /// Returns the digest of one log, whose `entries` are sorted by time.
    pub fn read(
        &self,
        entries: &mut [Entry],
        origin: &Origin,
        scratch: &mut Scratch,
    ) -> io::Result<Digest> {
        let entries = self.without_repeats(entries)?;
        replace_stray_observed_times(entries);
        let last_time = entries.last().map(|entry| entry.time).filter(|time| *time > 0);
        let mut reader =
            Reader::new(self.library.clone(), last_time.map_or_else(time::now, to_secs));
        if let Some(names) = &self.file_names {
            reader.quote_lines(names.clone());
        }
        let backlog = self.backlog_of_read_times(entries, origin);
        let has_small_pieces = self.has_small_pieces(entries);
        let (mut text, mut records) = (Vec::new(), Vec::new());
        for (index, entry) in entries.iter().enumerate() {
            if index > 0 && self.has_damage_between(&entries[index - 1], entry) {
                reader.add_gap(Missing::Bytes(0), f64::MIN, f64::MIN);
            }
            self.texts.read(entry.text, &mut text)?;
            if entry.piece != Piece::Partial {
                text.push(b'\n');
            }
            reader.set_position(entry.position);
            let Some(backlog) = backlog else {
                reader.set_timed_bytes(timed_bytes(entry.piece, &text, has_small_pieces));
                records.clear();
                write_cri(&to_rfc3339(entry.time), self.is_stderr(entry), &text, &mut records);
                reader.push(&records, scratch);
                continue;
            };
            // These are the calls with which the agent follows a plain file.
            if index == backlog {
                reader.caught_up(to_secs(entries[index - 1].time));
            }
            if index >= backlog {
                reader.reading_live(to_secs(entry.time));
            }
            reader.push(&text, scratch);
        }
        reader.end(scratch);
        Ok(reader.into_digest())
    }

    /// Drops the records that a retry or an overlapping export repeats: those with the time and the
    /// text of a record in another batch. Equal records in one batch were printed that often.
    fn without_repeats<'e>(&self, entries: &'e mut [Entry]) -> io::Result<&'e mut [Entry]> {
        #[derive(Default)]
        struct Counts {
            kept: u32,
            batch: (u32, u32),
            in_batch: u32,
        }
        let (hasher, mut text) = (RandomState::new(), Vec::new());
        let (mut kept, mut start) = (0, 0);
        while let Some(time) = entries.get(start).map(|entry| entry.time) {
            let count = entries[start..].iter().take_while(|entry| entry.time == time).count();
            let mut counts_by_text: HashMap<u64, Counts> = HashMap::new();
            for index in start..start + count {
                let entry = entries[index];
                if count > 1 && time > 0 {
                    self.texts.read(entry.text, &mut text)?;
                    let counts = counts_by_text.entry(hasher.hash_one(&text)).or_default();
                    let batch = line_of(&entry);
                    counts.in_batch = if counts.batch == batch { counts.in_batch + 1 } else { 1 };
                    counts.batch = batch;
                    if counts.in_batch <= counts.kept {
                        continue;
                    }
                    counts.kept += 1;
                }
                entries[kept] = entry;
                kept += 1;
            }
            start += count;
        }
        Ok(&mut entries[..kept])
    }

    /// Returns `None` if the times say when the lines were printed. If they may only say when a
    /// shipper read them, returns how many lines were already there when it began.
    fn backlog_of_read_times(&self, entries: &[Entry], origin: &Origin) -> Option<usize> {
        let (first, last) = entries.first().zip(entries.last())?;
        let labels = &self.label_sets[first.labels];
        let backlog = backlog_length(entries);
        let are_read_times = match first.time_source {
            TimeSource::Observed => true,
            TimeSource::Runtime => false,
            TimeSource::Record if origin.container.is_some() || labels.has(Label::Stream) => false,
            // Promtail, Fluent Bit and Vector give a plain file's lines the time of the read.
            TimeSource::Record if labels.has(Label::Path) || labels.has(Label::FileName) => {
                backlog >= BACKLOG_LINES.min(entries.len())
            }
            // With no labels, these may be a container's lines, which can start fast too.
            TimeSource::Record => {
                last.time - first.time < MIN_POLL_NANOS + entries.len() as Nanos * MIN_LINE_NANOS
            }
        };
        are_read_times.then_some(backlog)
    }

    fn is_stderr(&self, entry: &Entry) -> bool {
        self.label_sets[entry.labels].get(Label::Stream) == Some("stderr")
    }

    /// Whether a damaged line of the export may have held lines that were printed between the two.
    fn has_damage_between(&self, one: &Entry, next: &Entry) -> bool {
        let (one, next) = (line_of(one), line_of(next));
        let after_first = self.damaged_lines.partition_point(|line| *line <= one.min(next));
        self.damaged_lines.get(after_first).is_some_and(|line| *line <= one.max(next))
    }

    /// Whether the runtime makes a piece of each write, as CRI-O does. containerd's pieces are full,
    /// except for the last of a stream.
    fn has_small_pieces(&self, entries: &[Entry]) -> bool {
        let mut has_later_record = [false; 2];
        entries.iter().rev().any(|entry| {
            let stream = usize::from(self.is_stderr(entry));
            std::mem::replace(&mut has_later_record[stream], true)
                && entry.piece == Piece::Joined
                && entry.text.length() < MAX_RUNTIME_RECORD_BYTES - MAX_TRIMMED_BYTES
        })
    }
}

fn line_of(entry: &Entry) -> (u32, u32) {
    (entry.position.file, entry.position.number)
}

/// If only some records lack a time of their own, gives each of them that of the record before it.
/// Its observed time may be that of a backlog, and far later than the others.
fn replace_stray_observed_times(entries: &mut [Entry]) {
    let is_observed = |entry: &Entry| entry.time_source == TimeSource::Observed;
    let Some(mut time) = entries.iter().find(|entry| !is_observed(entry)).map(|entry| entry.time)
    else {
        return;
    };
    if !entries.iter().any(is_observed) {
        return;
    }
    entries.sort_unstable_by_key(Entry::read_order);
    for entry in entries.iter_mut() {
        if is_observed(entry) {
            (entry.time, entry.time_source) = (time, TimeSource::Record);
        }
        time = entry.time;
    }
    entries.sort_unstable_by_key(|entry| (entry.time, entry.read_order()));
}

/// Returns how many of the first lines came as fast as a shipper reads a backlog: at least one.
fn backlog_length(entries: &[Entry]) -> usize {
    let first_after = |lines: usize, nanos: Nanos| {
        let is_late = |index: &usize| {
            entries[*index].time - entries[index.saturating_sub(lines)].time > nanos
        };
        (1..entries.len()).find(is_late).unwrap_or(entries.len())
    };
    match first_after(BACKLOG_LINES, MAX_BACKLOG_NANOS) {
        few if few < BACKLOG_LINES => first_after(1, MIN_POLL_NANOS).min(few),
        many => many,
    }
}

/// Returns how many bytes of a record had been printed at its time, or `None` if all had.
fn timed_bytes(piece: Piece, text: &[u8], has_small_pieces: bool) -> Option<usize> {
    match piece {
        Piece::Last | Piece::Partial => None,
        // The first piece is the first redraw of a progress bar.
        Piece::Joined if has_small_pieces => memchr::memchr_iter(b'\r', text).find(|at| *at > 0),
        Piece::Joined | Piece::MaybeJoined => Some(MAX_RUNTIME_RECORD_BYTES),
    }
}

fn to_secs(time: Nanos) -> Time {
    time as f64 / NANOS_PER_SEC as f64
}

fn to_rfc3339(time: Nanos) -> String {
    format!("{:.9}", jiff::Timestamp::from_nanosecond(time.into()).unwrap_or_default())
}
