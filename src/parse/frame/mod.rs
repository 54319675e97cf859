//! Cuts a log's bytes into clean lines, for the reader to match against the rules.
//!
//! A *record* is the bytes up to a newline, with the header that a container runtime may have put
//! in front. A *line* is what the job printed. A runtime splits a long line into several records,
//! and one record may hold many redraws of a progress bar, each of which counts as a line.
//!
//! In a log whose records have timestamps, only the lines that contain one of the profiles'
//! literals are cut out. Of the others, just enough timestamps are parsed to move the clock and
//! find silences.
//!
//! `decode` and `docker` convert a file to UTF-8 records, `record` parses a record's header, and
//! `clean` strips escape sequences and launchers' prefixes from a line.

mod clean;
mod decode;
mod docker;
mod record;
#[cfg(test)]
mod tests;

use memchr::{memchr, memchr_iter, memchr3, memrchr};
use serde::{Deserialize, Serialize};

use super::search::{Hit, Search};
use crate::model::event::MAX_LINE_BYTES;
use crate::util::enum_fallback::enum_fallback;
use crate::util::time::{self, LogTimestamp, Time};
pub use clean::strip_prefixes;
use clean::{ESCAPE, NO_BREAK_SPACE_START, StrippedLine};
pub use decode::Decoder;
pub use docker::write_cri;
use record::Header;
pub use record::{PARTIAL_RECORD_LITERALS, Stream, cri_header, pod_prefix};

/// The shortest time between two lines that counts as a silence, in which a restart could fit.
pub const MIN_SILENCE_SECS: f64 = 2.0;
/// containerd's longest record. `kubectl logs` joins the records of a longer line, and shows only
/// the first one's timestamp.
pub const MAX_RUNTIME_RECORD_BYTES: usize = 16 * 1024;
/// After this many records with a timestamp, one without is taken for a damaged record, and does not
/// show that the job printed the timestamps itself.
const MIN_RECORDS_AROUND_DAMAGE: u8 = 8;
/// A source's buffers shrink to this after a long line, so that many idle sources stay small.
const IDLE_BUFFER_BYTES: usize = 1024;

/// One line or one redraw of a progress bar, without its header, newline and escape sequences.
pub struct Line<'a> {
    /// The line without its launchers' prefixes.
    pub text: &'a [u8],
    /// The line with its launchers' prefixes.
    pub prefixed: &'a [u8],
    /// The profiles' literals that occur in the line.
    pub hits: &'a [Hit],
    pub arrival: Arrival,
    pub stream: Stream,
    /// The rank that a launcher's prefix names.
    pub rank: Option<u32>,
    /// The host that a launcher's prefix names.
    pub node: Option<&'a [u8]>,
    /// The line was drawn beneath another progress bar.
    pub nested: bool,
    /// Where the line begins.
    pub position: LinePosition,
}

impl Line<'_> {
    /// Returns the rank in PyTorch's own prefix, `[rank29]:`. Any other prefix may count the
    /// processes of one node, or the nodes.
    pub fn global_rank(&self) -> Option<u32> {
        let prefixes = self.prefixed.get(..self.prefixed.len().checked_sub(self.text.len())?)?;
        let before_digits = prefixes.trim_ascii_end().strip_suffix(b"]:")?;
        let last_letter = before_digits.iter().rposition(|byte| !byte.is_ascii_digit())?;
        self.rank.filter(|_| before_digits[..=last_letter].ends_with(b"[rank"))
    }
}

/// A line of one of a log's files. The framer does not count lines, since it skips most of them, so
/// this is all 0 unless its caller sets `Framer::position`.
#[derive(Clone, Copy, Default)]
pub struct LinePosition {
    /// An index into the log's files.
    pub file: u32,
    /// From 1.
    pub number: u32,
}

/// What a record's header says about when its line was written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub enum Arrival {
    #[default]
    Unknown,
    /// The runtime received the line at this time, so it was written no later.
    At(Time),
    /// The runtime received an earlier piece of the line at this time, so the rest may be later.
    After(Time),
    /// The job itself printed this timestamp. A runtime would have put one on every line.
    Printed(LogTimestamp),
}
enum_fallback!(Arrival::Unknown);

/// Receives a framer's output.
pub trait Sink {
    fn line(&mut self, line: &Line<'_>);
    /// The runtime received a record at `at`. If a silence preceded it, `silent_since` is the time
    /// of the previous record. Called before `line` for the same record.
    fn tick(&mut self, at: Time, silent_since: Option<Time>);
    /// Whether the framer must also pass on the lines that contain no literal.
    fn wants_every_line(&self) -> bool;
}

/// What the headers so far show about the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self")]
enum LogFormat {
    /// No record has had a header.
    #[default]
    Plain,
    /// Records start with a timestamp, as from `kubectl logs --timestamps`.
    #[serde(rename = "Stamped")]
    Timestamped,
    /// A record with no timestamp followed one that had one, so no runtime wrote them.
    Mixed,
    /// The kubelet's format, with a timestamp, a stream and a flag on each record.
    Cri,
}
enum_fallback!(LogFormat::Plain);

/// Buffers that all sources of a thread share, so that an idle source needs none.
#[derive(Default)]
pub struct Scratch {
    hits: Vec<Hit>,
    line: LineScratch,
}

#[derive(Default)]
struct LineScratch {
    hits: Vec<Hit>,
    /// The line without its escape sequences.
    plain: Vec<u8>,
}

/// A line of one stream that is being assembled from several records or reads.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct PartialLine {
    /// The text since the last carriage return. At most `MAX_LINE_BYTES`.
    text: Vec<u8>,
    /// The arrival of the latest piece of `text`.
    arrival: Arrival,
    /// The bytes since the last newline, including earlier redraws. 0 if no line is in progress.
    #[serde(rename = "seen")]
    total_bytes: usize,
    /// `text` was too long, and has lost its end.
    #[serde(rename = "cut")]
    is_truncated: bool,
    /// `text` follows a carriage return, so it is a redraw.
    follows_return: bool,
    /// Where `text` begins.
    #[serde(skip)]
    position: LinePosition,
}

/// Cuts one source's decoded bytes into lines.
///
/// Call `push` with each read in order. The lines and silences that reach the sink do not depend on
/// where the reads are cut. Call `next_file` between rotations, `break_off` where bytes are
/// missing, and `end` after the last byte of a finished log.
///
/// Between reads, a framer holds only unfinished text, of at most `MAX_LINE_BYTES` for the record
/// and for each stream. All of it is stored with the reader, so field names are part of the stored
/// format.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Framer {
    format: LogFormat,
    /// The timestamp of the latest record whose header was parsed.
    latest: Option<Time>,
    /// How many records in a row have had a timestamp, of those that were cut out.
    timestamped_records: u8,
    /// The start of a record whose newline has not been read. Empty if `open_record` is set.
    #[serde(rename = "carry")]
    partial_record: Vec<u8>,
    /// The header of an unfinished record whose text has already moved to `streams`.
    open_record: Option<Header>,
    /// Indexed by `Stream`.
    streams: [PartialLine; 2],
    /// The next bytes are the first of a rotation.
    #[serde(rename = "is_at_seam")]
    is_at_file_start: bool,
    /// How many lines were longer than `MAX_LINE_BYTES`.
    pub lines_cut: u64,
    /// The line of the file that the next bytes belong to.
    #[serde(skip)]
    pub position: LinePosition,
    /// Set if a log shipper has joined the pieces of the next line, and has kept the first one's
    /// time. Only this many of its bytes had been printed by then.
    #[serde(skip)]
    pub timed_bytes: Option<usize>,
}

/// The unfinished lines of one file, set aside while the framer reads another file. The fields are
/// those of `Framer`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct OpenLines {
    #[serde(rename = "carry")]
    partial_record: Vec<u8>,
    open_record: Option<Header>,
    streams: [PartialLine; 2],
    #[serde(rename = "is_at_seam")]
    is_at_file_start: bool,
}

/// What a framer needs to pass a line on.
struct Output<'a, S> {
    search: &'a Search,
    scratch: &'a mut LineScratch,
    sink: &'a mut S,
}

/// Returns `bytes` without leading NULs, which are left when a file is truncated under its writer.
#[inline]
pub fn after_nuls(bytes: &[u8]) -> &[u8] {
    if bytes.first() != Some(&0) {
        return bytes;
    }
    let rest =
        &bytes[32 * bytes.as_chunks().0.iter().take_while(|block| **block == [0; 32]).count()..];
    &rest[rest.iter().take_while(|&&byte| byte == 0).count()..]
}

impl Framer {
    /// Passes the lines that end in `bytes` to `sink`, and keeps the rest for the next call.
    pub fn push(
        &mut self,
        mut bytes: &[u8],
        search: &Search,
        scratch: &mut Scratch,
        sink: &mut impl Sink,
    ) {
        let out = &mut Output { search, scratch: &mut scratch.line, sink };
        // A rotation may cut a record in two, and the new file then continues it. If the new file
        // starts with a timestamp, the writer died in the middle of that record instead.
        if !bytes.is_empty()
            && std::mem::take(&mut self.is_at_file_start)
            && self.is_mid_record()
            && time::parse(bytes.strip_prefix(b"[").unwrap_or(bytes)).is_some()
        {
            self.end_record(&mut scratch.hits, out);
        }
        if self.is_mid_record() {
            let Some(end) = memchr(b'\n', bytes) else {
                return self.keep_partial_record(bytes, out);
            };
            self.partial_record.extend_from_slice(&bytes[..end]);
            self.end_record(&mut scratch.hits, out);
            bytes = &bytes[end + 1..];
        }
        let (whole, rest) = bytes.split_at(memrchr(b'\n', bytes).map_or(0, |end| end + 1));
        self.frame_records(whole, &mut scratch.hits, out);
        self.keep_partial_record(rest, out);
    }

    fn is_mid_record(&self) -> bool {
        !self.partial_record.is_empty() || self.open_record.is_some()
    }

    /// Notes that the next bytes are the first of the next rotation.
    pub fn next_file(&mut self) {
        self.is_at_file_start = true;
    }

    /// Exchanges the current file's unfinished lines for those of another file.
    pub fn swap_open_lines(&mut self, other: &mut OpenLines) {
        std::mem::swap(&mut self.partial_record, &mut other.partial_record);
        std::mem::swap(&mut self.open_record, &mut other.open_record);
        std::mem::swap(&mut self.streams, &mut other.streams);
        std::mem::swap(&mut self.is_at_file_start, &mut other.is_at_file_start);
    }

    /// Ends the last record, even if it has no newline.
    pub fn end(&mut self, search: &Search, scratch: &mut Scratch, sink: &mut impl Sink) {
        if self.is_mid_record() {
            self.end_record(
                &mut scratch.hits,
                &mut Output { search, scratch: &mut scratch.line, sink },
            );
        }
    }

    /// Drops the unfinished lines, because the next bytes do not continue them and they may end in
    /// half a number. The latest redraw of a bar is still passed on, except in a CRI log.
    pub fn break_off(&mut self, search: &Search, scratch: &mut Scratch, sink: &mut impl Sink) {
        if self.format != LogFormat::Cri {
            self.flush(search, scratch, sink);
        }
        self.partial_record = Vec::new();
        self.open_record = None;
        self.streams = Default::default();
    }

    /// Passes on what the writer has finished without a newline: a partial CRI record, or the
    /// latest redraw of a bar. Any other text may end in half a number, and is kept.
    pub fn flush(&mut self, search: &Search, scratch: &mut Scratch, sink: &mut impl Sink) {
        let out = &mut Output { search, scratch: &mut scratch.line, sink };
        for stream in [Stream::Stdout, Stream::Stderr] {
            let complete = self.format == LogFormat::Cri && self.open_record.is_none();
            if complete || self.streams[stream as usize].follows_return {
                self.emit_partial_line(stream, out);
            }
        }
    }

    /// Frames the unfinished record as if its newline had been read.
    fn end_record(&mut self, hits: &mut Vec<Hit>, out: &mut Output<'_, impl Sink>) {
        let mut record = std::mem::take(&mut self.partial_record);
        match self.open_record.take() {
            Some(header) => self.append_to_line(&header, &record, !header.partial, out),
            None => {
                record.push(b'\n');
                self.frame_records(&record, hits, out);
            }
        }
        record.clear();
        record.shrink_to(IDLE_BUFFER_BYTES);
        self.partial_record = record;
    }

    /// Keeps the start of a record for the next read. If it contains redraws or is too long to
    /// keep, its text goes to its stream's line at once.
    fn keep_partial_record(&mut self, bytes: &[u8], out: &mut Output<'_, impl Sink>) {
        if let Some(header) = self.open_record {
            return self.append_to_line(&header, bytes, false, out);
        }
        self.partial_record.extend_from_slice(if self.partial_record.is_empty() {
            after_nuls(bytes)
        } else {
            bytes
        });
        if self.partial_record.len() > MAX_LINE_BYTES || memchr(b'\r', bytes).is_some() {
            let record = std::mem::take(&mut self.partial_record);
            let header = self.read_header(&record, out.sink);
            self.append_to_line(&header, &record[header.length..], false, out);
            self.open_record = Some(header);
        }
    }

    /// Frames `buffer`, which consists of whole records.
    ///
    /// This is the hot loop. A record that is one plain line goes to the sink without being copied.
    fn frame_records(
        &mut self,
        buffer: &[u8],
        hits: &mut Vec<Hit>,
        out: &mut Output<'_, impl Sink>,
    ) {
        out.search.find_all(buffer, hits);
        // A record with a control character or a no-break space needs cleaning, which may reveal a
        // literal.
        let find_control = |from: usize| {
            memchr3(b'\r', ESCAPE, NO_BREAK_SPACE_START, &buffer[from..])
                .map_or(buffer.len(), |at| from + at)
        };
        let (mut start, mut hits, mut control) = (0, hits.as_slice(), find_control(0));
        while start < buffer.len() {
            let is_mid_line = self.streams.iter().any(|stream| stream.total_bytes > 0);
            if matches!(self.format, LogFormat::Cri | LogFormat::Timestamped)
                && !is_mid_line
                && !out.sink.wants_every_line()
            {
                let next = hits.first().map_or(control, |hit| hit.at.min(control));
                let candidate =
                    memrchr(b'\n', &buffer[start..next]).map_or(start, |end| start + end + 1);
                self.skip_records(&buffer[start..candidate], out.sink);
                start = candidate;
            }
            let Some(end) = memchr(b'\n', &buffer[start..]).map(|length| start + length) else {
                break;
            };
            let (line_hits, later_hits) =
                hits.split_at(hits.iter().take_while(|hit| hit.at < end).count());
            let record = after_nuls(&buffer[start..end]);
            let header = self.read_header(record, out.sink);
            let text = &record[header.length..];
            let continues = header.partial || self.streams[header.stream as usize].total_bytes > 0;
            if continues
                || control < end
                || text.len() > MAX_RUNTIME_RECORD_BYTES
                || text.first() == Some(&0)
                || (!header.is_cri
                    && !line_hits.is_empty()
                    && clean::end_of_bar_times(text).is_some())
            {
                self.append_to_line(&header, text, !header.partial, out);
            } else {
                let prefixed = text;
                let StrippedLine { text, rank, node } = strip_prefixes(prefixed);
                let arrival = self.arrival(&header, 0);
                out.sink.line(&Line {
                    text,
                    prefixed,
                    node,
                    hits: line_hits,
                    arrival,
                    stream: header.stream,
                    rank,
                    nested: false,
                    position: self.position,
                });
            }
            start = end + 1;
            hits = later_hits;
            if control < start {
                control = find_control(start);
            }
        }
    }

    /// Moves the clock over records that contain no literal. Only the last timestamp is parsed,
    /// unless it leaves room for a silence, which is then found by bisection.
    fn skip_records(&mut self, records: &[u8], sink: &mut impl Sink) {
        let Some((_, body)) = records.split_last() else { return };
        let last_start = memrchr(b'\n', body).map_or(0, |end| end + 1);
        let time = Header::parse(&body[last_start..]).timestamp.map(|timestamp| timestamp.time);
        if last_start == 0
            || time.zip(self.latest).is_some_and(|(time, latest)| time - latest < MIN_SILENCE_SECS)
        {
            if let Some(time) = time {
                self.advance_clock(time, last_start == 0, sink);
            }
            return;
        }
        let half = last_start / 2;
        let middle = memchr(b'\n', &records[half..]).map_or(last_start, |end| half + end + 1);
        self.skip_records(&records[..middle], sink);
        self.skip_records(&records[middle..], sink);
    }

    /// Moves the clock to `time`. Only the wait for the very next record can be a silence.
    fn advance_clock(&mut self, time: Time, is_next_record: bool, sink: &mut impl Sink) {
        sink.tick(
            time,
            self.latest.filter(|latest| is_next_record && time - latest >= MIN_SILENCE_SECS),
        );
        self.latest = Some(time);
    }

    /// Parses a record's header, and updates the log's format and the clock from it.
    fn read_header(&mut self, record: &[u8], sink: &mut impl Sink) -> Header {
        let header = Header::parse(record);
        self.format = match (self.format, header.timestamp) {
            _ if header.is_cri => LogFormat::Cri,
            (LogFormat::Plain, Some(_)) => LogFormat::Timestamped,
            (LogFormat::Timestamped, None)
                if self.timestamped_records < MIN_RECORDS_AROUND_DAMAGE =>
            {
                LogFormat::Mixed
            }
            (format, _) => format,
        };
        self.timestamped_records =
            header.timestamp.map_or(0, |_| self.timestamped_records.saturating_add(1));
        if let Some(timestamp) = header.timestamp
            && self.format != LogFormat::Mixed
        {
            self.advance_clock(timestamp.time, true, sink);
        }
        header
    }

    /// The arrival of the byte at `offset` in a line whose latest record has this header.
    fn arrival(&self, header: &Header, offset: usize) -> Arrival {
        match (self.format, header.timestamp) {
            (LogFormat::Mixed, Some(timestamp)) => Arrival::Printed(timestamp),
            (LogFormat::Timestamped, Some(timestamp)) if offset > MAX_RUNTIME_RECORD_BYTES => {
                Arrival::After(timestamp.time)
            }
            (_, Some(timestamp)) if self.timed_bytes.is_some_and(|bytes| offset > bytes) => {
                Arrival::After(timestamp.time)
            }
            (_, Some(timestamp)) => Arrival::At(timestamp.time),
            // One damaged record must not switch a runtime's log to the job's own timestamps.
            (LogFormat::Cri | LogFormat::Timestamped, None) => {
                self.latest.map_or(Arrival::Unknown, Arrival::At)
            }
            (_, None) => Arrival::Unknown,
        }
    }

    /// Adds a piece to its stream's line, passing on each part that a carriage return ends.
    fn append_to_line(
        &mut self,
        header: &Header,
        piece: &[u8],
        ends_line: bool,
        out: &mut Output<'_, impl Sink>,
    ) {
        let stream = header.stream as usize;
        let (ends, mut start) = (memchr_iter(b'\r', piece).chain([piece.len()]), 0);
        for (index, end) in ends.enumerate() {
            let mut part = &piece[std::mem::replace(&mut start, end + 1)..end];
            if index > 0 {
                self.emit_partial_line(header.stream, out);
                self.streams[stream].follows_return = true;
                self.streams[stream].total_bytes += 1;
            }
            if self.streams[stream].text.is_empty() {
                part = after_nuls(part);
                self.streams[stream].position = self.position;
            }
            if part.is_empty() {
                continue;
            }
            let arrival = self.arrival(header, self.streams[stream].total_bytes + part.len());
            let line = &mut self.streams[stream];
            let room = MAX_LINE_BYTES - line.text.len();
            line.text.extend_from_slice(&part[..part.len().min(room)]);
            line.is_truncated |= part.len() > room;
            line.arrival = arrival;
            line.total_bytes += part.len();
        }
        if ends_line {
            self.emit_partial_line(header.stream, out);
            let line = &mut self.streams[stream];
            line.total_bytes = 0;
            line.follows_return = false;
            line.text.shrink_to(IDLE_BUFFER_BYTES);
        }
    }

    /// Cleans the text that a stream has assembled, and passes it on. Text that another writer
    /// appended to a progress bar becomes a separate line.
    fn emit_partial_line(&mut self, stream: Stream, out: &mut Output<'_, impl Sink>) {
        let line = &mut self.streams[stream as usize];
        self.lines_cut += u64::from(std::mem::take(&mut line.is_truncated));
        let bar_end = if line.follows_return { clean::end_of_bar(&line.text) } else { None };
        let bar_end = bar_end.or_else(|| clean::end_of_bar_times(&line.text));
        let (first, second) = line.text.split_at(bar_end.unwrap_or(line.text.len()));
        for part in [first, second].into_iter().filter(|part| !part.is_empty()) {
            let LineScratch { hits, plain } = out.scratch;
            let nested = clean::strip_escapes(part, plain);
            let StrippedLine { text, rank, node } = strip_prefixes(plain);
            out.search.find_all(plain, hits);
            out.sink.line(&Line {
                text,
                prefixed: plain,
                node,
                hits,
                arrival: line.arrival,
                stream,
                rank,
                nested,
                position: line.position,
            });
        }
        line.text.clear();
    }
}
