//! Bytes in, clean lines out, however the bytes were cut into reads.
//!
//! Only lines that hold one of the profiles' literals are framed. Of the others just the time is
//! taken, from as few of them as will do.

mod clean;
mod decode;
mod docker;
mod record;
#[cfg(test)]
mod tests;

use memchr::{memchr, memchr_iter, memchr2, memrchr};
use serde::{Deserialize, Serialize};

use super::search::{Hit, Search};
use crate::model::event::MAX_LINE_BYTES;
use crate::util::enum_fallback::enum_fallback;
use crate::util::time::{self, Stamp, Time};
pub use clean::strip_prefixes;
use clean::{Bare, ESCAPE};
pub use decode::Decoder;
pub use docker::write_cri;
use record::Header;
pub use record::{PARTIAL_MARKS, Stream, pod_prefix};

/// The shortest gap between lines that could be a restart.
pub const SILENCE: f64 = 2.0;
/// containerd's longest record. `kubectl logs` joins records under the first one's stamp.
const RECORD_LIMIT: usize = 16 * 1024;

pub struct Line<'a> {
    pub text: &'a [u8],
    /// With its launchers' prefixes.
    pub prefixed: &'a [u8],
    /// The literals in the line.
    pub hits: &'a [Hit],
    pub arrival: Arrival,
    pub stream: Stream,
    pub rank: Option<u32>,
    pub node: Option<&'a [u8]>,
    /// Drawn beneath another progress bar.
    pub nested: bool,
}

/// What a line's framing says about when it was written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub enum Arrival {
    #[default]
    Unknown,
    /// The runtime got it then, so it was written no later.
    At(Time),
    /// The runtime's stamp is that of an earlier piece of the line.
    After(Time),
    /// The stamp is the program's own: other lines of this file have none.
    Printed(Stamp),
}
enum_fallback!(Arrival::Unknown);

pub trait Sink {
    fn line(&mut self, line: &Line<'_>);
    /// The runtime got a line at `at`. `silent_since` is the line before, if that was long ago.
    fn tick(&mut self, at: Time, silent_since: Option<Time>);
    fn wants_every_line(&self) -> bool;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self")]
enum Format {
    #[default]
    Plain,
    Stamped,
    /// Some lines start with a stamp and some do not, so no runtime wrote them.
    Mixed,
    Cri,
}
enum_fallback!(Format::Plain);

/// Buffers that all sources of a thread share, so that an idle source holds none.
#[derive(Default)]
pub struct Scratch {
    hits: Vec<Hit>,
    line: LineScratch,
}

#[derive(Default)]
struct LineScratch {
    hits: Vec<Hit>,
    plain: Vec<u8>,
}

/// The start of a line whose end has not come.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Unfinished {
    text: Vec<u8>,
    arrival: Arrival,
    /// Bytes of the whole line so far, across redraws.
    seen: usize,
    cut: bool,
    follows_return: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Framer {
    format: Format,
    latest: Option<Time>,
    /// The start of a record whose newline has not come.
    carry: Vec<u8>,
    /// Set once the start of such a record has been passed on.
    open_record: Option<Header>,
    streams: [Unfinished; 2],
    /// The next bytes are the first of a rotation.
    is_at_seam: bool,
    pub lines_cut: u64,
}

/// The lines that one file has begun and not ended, while the framer reads another file.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct OpenLines {
    carry: Vec<u8>,
    open_record: Option<Header>,
    streams: [Unfinished; 2],
    is_at_seam: bool,
}

struct Output<'a, S> {
    search: &'a Search,
    scratch: &'a mut LineScratch,
    sink: &'a mut S,
}

/// Truncating a file under its writer leaves a run of NULs before the next line.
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
    pub fn push(
        &mut self,
        mut bytes: &[u8],
        search: &Search,
        scratch: &mut Scratch,
        sink: &mut impl Sink,
    ) {
        let out = &mut Output { search, scratch: &mut scratch.line, sink };
        // Rotation may cut a line in two, or a writer may have died in the middle of one.
        if !bytes.is_empty()
            && std::mem::take(&mut self.is_at_seam)
            && self.is_mid_record()
            && time::parse(bytes.strip_prefix(b"[").unwrap_or(bytes)).is_some()
        {
            self.end_record(&mut scratch.hits, out);
        }
        if self.is_mid_record() {
            let Some(end) = memchr(b'\n', bytes) else { return self.hold(bytes, out) };
            self.carry.extend_from_slice(&bytes[..end]);
            self.end_record(&mut scratch.hits, out);
            bytes = &bytes[end + 1..];
        }
        let (whole, rest) = bytes.split_at(memrchr(b'\n', bytes).map_or(0, |end| end + 1));
        self.records(whole, &mut scratch.hits, out);
        self.hold(rest, out);
    }

    fn is_mid_record(&self) -> bool {
        !self.carry.is_empty() || self.open_record.is_some()
    }

    pub fn next_file(&mut self) {
        self.is_at_seam = true;
    }

    pub fn swap_open_lines(&mut self, other: &mut OpenLines) {
        std::mem::swap(&mut self.carry, &mut other.carry);
        std::mem::swap(&mut self.open_record, &mut other.open_record);
        std::mem::swap(&mut self.streams, &mut other.streams);
        std::mem::swap(&mut self.is_at_seam, &mut other.is_at_seam);
    }

    /// Ends the last record, newline or not.
    pub fn end(&mut self, search: &Search, scratch: &mut Scratch, sink: &mut impl Sink) {
        if self.is_mid_record() {
            self.end_record(
                &mut scratch.hits,
                &mut Output { search, scratch: &mut scratch.line, sink },
            );
        }
    }

    /// Drops what may be half a number.
    pub fn break_off(&mut self, search: &Search, scratch: &mut Scratch, sink: &mut impl Sink) {
        if self.format != Format::Cri {
            self.flush(search, scratch, sink);
        }
        (self.carry, self.open_record, self.streams) = Default::default();
    }

    /// Passes on what the writer has finished without a newline: a partial CRI record, or the
    /// latest redraw of a bar. Any other text may be half a number, and stays.
    pub fn flush(&mut self, search: &Search, scratch: &mut Scratch, sink: &mut impl Sink) {
        let out = &mut Output { search, scratch: &mut scratch.line, sink };
        for stream in [Stream::Stdout, Stream::Stderr] {
            let complete = self.format == Format::Cri && self.open_record.is_none();
            if complete || self.streams[stream as usize].follows_return {
                self.emit_unfinished(stream, out);
            }
        }
    }

    fn end_record(&mut self, hits: &mut Vec<Hit>, out: &mut Output<'_, impl Sink>) {
        let mut carry = std::mem::take(&mut self.carry);
        match self.open_record.take() {
            Some(header) => self.join(&header, &carry, !header.partial, out),
            None => {
                carry.push(b'\n');
                self.records(&carry, hits, out);
            }
        }
        carry.clear();
        carry.shrink_to(1024);
        self.carry = carry;
    }

    /// Keeps the start of a record for the next read, unless it holds redraws or is too long to keep.
    fn hold(&mut self, bytes: &[u8], out: &mut Output<'_, impl Sink>) {
        if let Some(header) = self.open_record {
            return self.join(&header, bytes, false, out);
        }
        self.carry.extend_from_slice(if self.carry.is_empty() { after_nuls(bytes) } else { bytes });
        if self.carry.len() > MAX_LINE_BYTES || memchr(b'\r', bytes).is_some() {
            let carry = std::mem::take(&mut self.carry);
            let header = self.read_header(&carry, out.sink);
            self.join(&header, &carry[header.length..], false, out);
            self.open_record = Some(header);
        }
    }

    /// `buffer` holds whole records.
    fn records(&mut self, buffer: &[u8], hits: &mut Vec<Hit>, out: &mut Output<'_, impl Sink>) {
        out.search.find_all(buffer, hits);
        let find_control = |from: usize| {
            memchr2(b'\r', ESCAPE, &buffer[from..]).map_or(buffer.len(), |at| from + at)
        };
        let (mut start, mut hits, mut control) = (0, hits.as_slice(), find_control(0));
        while start < buffer.len() {
            let joining = self.streams.iter().any(|stream| stream.seen > 0);
            if matches!(self.format, Format::Cri | Format::Stamped)
                && !joining
                && !out.sink.wants_every_line()
            {
                let next = hits.first().map_or(control, |hit| hit.at.min(control));
                let candidate =
                    memrchr(b'\n', &buffer[start..next]).map_or(start, |end| start + end + 1);
                self.pass_over(&buffer[start..candidate], out.sink);
                start = candidate;
            }
            let Some(end) = memchr(b'\n', &buffer[start..]).map(|length| start + length) else {
                break;
            };
            let (own_hits, later) =
                hits.split_at(hits.iter().take_while(|hit| hit.at < end).count());
            let record = after_nuls(&buffer[start..end]);
            let header = self.read_header(record, out.sink);
            let text = &record[header.length..];
            let continues = header.partial || self.streams[header.stream as usize].seen > 0;
            if continues || control < end || text.len() > RECORD_LIMIT || text.first() == Some(&0) {
                self.join(&header, text, !header.partial, out);
            } else {
                let (prefixed, Bare { text, rank, node }) = (text, strip_prefixes(text));
                let arrival = self.arrival(&header, 0);
                out.sink.line(&Line {
                    text,
                    prefixed,
                    node,
                    hits: own_hits,
                    arrival,
                    stream: header.stream,
                    rank,
                    nested: false,
                });
            }
            (start, hits) = (end + 1, later);
            if control < start {
                control = find_control(start);
            }
        }
    }

    /// Moves the clock over records that nobody wants, halving them only where a silence may hide.
    fn pass_over(&mut self, records: &[u8], sink: &mut impl Sink) {
        let Some((_, body)) = records.split_last() else { return };
        let last_start = memrchr(b'\n', body).map_or(0, |end| end + 1);
        let time = Header::parse(&body[last_start..]).stamp.map(|stamp| stamp.time);
        if last_start == 0
            || time.zip(self.latest).is_some_and(|(time, latest)| time - latest < SILENCE)
        {
            if let Some(time) = time {
                self.advance(time, last_start == 0, sink);
            }
            return;
        }
        let half = last_start / 2;
        let middle = memchr(b'\n', &records[half..]).map_or(last_start, |end| half + end + 1);
        self.pass_over(&records[..middle], sink);
        self.pass_over(&records[middle..], sink);
    }

    fn advance(&mut self, time: Time, is_next_line: bool, sink: &mut impl Sink) {
        sink.tick(time, self.latest.filter(|latest| is_next_line && time - latest >= SILENCE));
        self.latest = Some(time);
    }

    fn read_header(&mut self, record: &[u8], sink: &mut impl Sink) -> Header {
        let header = Header::parse(record);
        self.format = match (self.format, header.stamp) {
            _ if header.is_cri => Format::Cri,
            (Format::Plain, Some(_)) => Format::Stamped,
            (Format::Stamped, None) => Format::Mixed,
            (format, _) => format,
        };
        if let Some(stamp) = header.stamp.filter(|_| self.format != Format::Mixed) {
            self.advance(stamp.time, true, sink);
        }
        header
    }

    fn arrival(&self, header: &Header, offset: usize) -> Arrival {
        match (self.format, header.stamp) {
            (Format::Mixed, Some(stamp)) => Arrival::Printed(stamp),
            (Format::Stamped, Some(stamp)) if offset > RECORD_LIMIT => Arrival::After(stamp.time),
            (_, Some(stamp)) => Arrival::At(stamp.time),
            // A damaged record must not throw a runtime's log onto another clock.
            (Format::Cri, None) => self.latest.map_or(Arrival::Unknown, Arrival::At),
            (_, None) => Arrival::Unknown,
        }
    }

    /// Adds a piece to its stream's line, passing on each part that a carriage return ends.
    fn join(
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
                self.emit_unfinished(header.stream, out);
                self.streams[stream].follows_return = true;
                self.streams[stream].seen += 1;
            }
            if self.streams[stream].text.is_empty() {
                part = after_nuls(part);
            }
            if part.is_empty() {
                continue;
            }
            let arrival = self.arrival(header, self.streams[stream].seen + part.len());
            let line = &mut self.streams[stream];
            let room = MAX_LINE_BYTES - line.text.len();
            line.text.extend_from_slice(&part[..part.len().min(room)]);
            line.cut |= part.len() > room;
            (line.arrival, line.seen) = (arrival, line.seen + part.len());
        }
        if ends_line {
            self.emit_unfinished(header.stream, out);
            let line = &mut self.streams[stream];
            (line.seen, line.follows_return) = (0, false);
            line.text.shrink_to(1024);
        }
    }

    fn emit_unfinished(&mut self, stream: Stream, out: &mut Output<'_, impl Sink>) {
        let line = &mut self.streams[stream as usize];
        self.lines_cut += u64::from(std::mem::take(&mut line.cut));
        let glued_at = line.follows_return.then(|| clean::end_of_bar(&line.text)).flatten();
        let (first, second) = line.text.split_at(glued_at.unwrap_or(line.text.len()));
        for part in [first, second].into_iter().filter(|part| !part.is_empty()) {
            let LineScratch { hits, plain } = out.scratch;
            let nested = clean::strip_escapes(part, plain);
            let Bare { text, rank, node } = strip_prefixes(plain);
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
            });
        }
        line.text.clear();
    }
}
