//! Passes the bytes of one log to its readers. A plain log has one reader. The output of
//! `kubectl logs --prefix` interleaves several pods, and gets a reader for each:
//!
//! ```text
//! [pod/llama-worker-0/main] step 10 loss 2.31
//! [pod/llama-worker-1/main] step 10 loss 2.29
//! ```

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::line_cutter::LineCutter;
use crate::model::digest::Missing;
use crate::model::event::MAX_LINE_BYTES;
use crate::parse::frame::{Decoder, LinePosition, Scratch, pod_prefix};
use crate::parse::profile::Library;
use crate::parse::reader::Reader;
use crate::util::text::printable;
use crate::util::time::{self, Time, TimestampStyle};

/// Limits the pods read from one log, since the ledger's time grows faster than their number.
const MAX_PODS: usize = 4096;

/// Readers by `POD/CONTAINER`. The reader under `None` gets the files that have no pod prefixes.
pub type ReadersByPod = BTreeMap<Option<String>, Reader>;

/// The readers of one log, which may consist of several rotated files.
///
/// For each file, call `start_file`, then `push` for the remaining bytes, then `break_off` if
/// reading failed, and then `end_file`. Call `finish` after the last file.
pub struct LogReaders {
    library: Arc<Library>,
    modified_at: Time,
    by_pod: ReadersByPod,
    /// Set while the current file has pod prefixes.
    splitter: Option<PodSplitter>,
    /// Set only for `--explain`.
    numbering: Option<LineNumbering>,
    lines_without_prefix: u64,
    lines_past_pod_limit: u64,
}

/// The state of numbering a log's lines, for readers that quote them.
struct LineNumbering {
    /// The names of the log's files, in the order in which they are read.
    files: Arc<[Arc<str>]>,
    cutter: LineCutter,
    /// The line that the next byte belongs to.
    position: LinePosition,
}

/// The state of splitting one file into lines, to pass each line to its pod's reader.
#[derive(Default)]
struct PodSplitter {
    decoder: Decoder,
    /// The bytes of the current line that no reader has been given yet.
    pending: Vec<u8>,
    /// True if the current line is overlong, and its start has been passed to a reader already.
    is_mid_line: bool,
    /// The prefix, and the timestamp if any, of the latest line that had a prefix.
    latest_header: Vec<u8>,
}

impl LogReaders {
    /// `modified_at` is roughly when the log was written, which dates timestamps that have no year.
    pub fn new(library: Arc<Library>, modified_at: Time) -> Self {
        Self {
            library,
            modified_at,
            by_pod: ReadersByPod::new(),
            splitter: None,
            numbering: None,
            lines_without_prefix: 0,
            lines_past_pod_limit: 0,
        }
    }

    /// Makes the readers quote the lines that they match. `files` names each file that will be read.
    pub fn quote_lines(&mut self, files: Arc<[Arc<str>]>) {
        let position = LinePosition { file: 0, number: 1 };
        self.numbering = Some(LineNumbering { files, cutter: LineCutter::new(&[]), position });
    }

    /// Reads the first bytes of a file, and decides from them whether to split the file by pod.
    pub fn start_file(&mut self, head: &[u8], scratch: &mut Scratch) {
        let mut decoded = Vec::new();
        let mut lines = Decoder::default().decode(head, &mut decoded).split(|&byte| byte == b'\n');
        self.splitter = lines.find(|line| pod_prefix(line).is_some()).map(|first| PodSplitter {
            latest_header: first[..header_length(first)].to_vec(),
            ..PodSplitter::default()
        });
        if let Some(numbering) = &mut self.numbering {
            numbering.cutter = LineCutter::new(head);
        }
        self.push(head, scratch);
    }

    /// Takes the place of `start_file` for one of TensorBoard's event files, which has no lines.
    pub fn start_event_file(&mut self, path: &Path, head: &[u8], scratch: &mut Scratch) {
        self.reader_for(None).read_as_event_file(path);
        self.numbering = None;
        self.push(head, scratch);
    }

    /// Where the reads are cut makes no difference to a reader, so numbering the lines by passing
    /// them on one at a time changes no result.
    pub fn push(&mut self, mut bytes: &[u8], scratch: &mut Scratch) {
        while let Some(length) =
            self.numbering.as_mut().and_then(|numbering| numbering.cutter.line_length(bytes))
        {
            let (line, rest) = bytes.split_at(length);
            self.pass_on(line, scratch);
            if let Some(LineNumbering { position, .. }) = &mut self.numbering {
                position.number = position.number.saturating_add(1);
            }
            bytes = rest;
        }
        self.pass_on(bytes, scratch);
    }

    fn pass_on(&mut self, bytes: &[u8], scratch: &mut Scratch) {
        let Some(mut splitter) = self.splitter.take() else {
            return self.reader_for(None).push(bytes, scratch);
        };
        let mut decoded = Vec::new();
        let text = splitter.decoder.decode(bytes, &mut decoded);
        for piece in text.split_inclusive(|&byte| byte == b'\n') {
            splitter.pending.extend_from_slice(piece);
            if piece.ends_with(b"\n") || splitter.pending.len() >= MAX_LINE_BYTES {
                self.flush_pending(&mut splitter, scratch);
            }
        }
        self.splitter = Some(splitter);
    }

    /// Passes the pending bytes to their pod's reader. A line with no prefix, such as the rest of a
    /// wrapped line, goes to the pod of the previous line.
    fn flush_pending(&mut self, splitter: &mut PodSplitter, scratch: &mut Scratch) {
        let text = &mut splitter.pending;
        let starts_line = !std::mem::replace(&mut splitter.is_mid_line, !text.ends_with(b"\n"));
        let is_counted = starts_line && !text.trim_ascii().is_empty();
        if starts_line && pod_prefix(text).is_some() {
            text[..header_length(text)].clone_into(&mut splitter.latest_header);
        } else if starts_line {
            self.lines_without_prefix += u64::from(is_counted);
            // One line with no timestamp would make the reader distrust all of kubectl's
            // timestamps.
            if header_length(text) == 0 {
                text.splice(..0, splitter.latest_header.iter().copied());
            }
        }
        let pod = pod_prefix(&splitter.latest_header).map(printable);
        if self.by_pod.len() < MAX_PODS || self.by_pod.contains_key(&pod) {
            self.reader_for(pod).push(text, scratch);
        } else {
            self.lines_past_pod_limit += u64::from(is_counted);
        }
        text.clear();
    }

    fn reader_for(&mut self, pod: Option<String>) -> &mut Reader {
        let reader = self.by_pod.entry(pod).or_insert_with(|| {
            let mut reader = Reader::new(self.library.clone(), self.modified_at);
            if let Some(numbering) = &self.numbering {
                reader.quote_lines(numbering.files.clone());
            }
            reader
        });
        if let Some(numbering) = &self.numbering {
            reader.set_position(numbering.position);
        }
        reader
    }

    /// Records a gap, because the rest of the current file cannot be read.
    pub fn break_off(&mut self, scratch: &mut Scratch) {
        self.splitter = None;
        for reader in self.by_pod.values_mut() {
            reader.break_off(scratch);
            reader.add_gap(Missing::Bytes(0), f64::MIN, f64::MIN);
        }
    }

    pub fn end_file(&mut self, scratch: &mut Scratch) {
        if let Some(mut splitter) =
            self.splitter.take().filter(|splitter| !splitter.pending.is_empty())
        {
            self.flush_pending(&mut splitter, scratch);
        }
        self.by_pod.values_mut().for_each(Reader::next_file);
        if let Some(LineNumbering { position, .. }) = &mut self.numbering {
            *position = LinePosition { file: position.file + 1, number: 1 };
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_pod.values().all(|reader| reader.position() == 0)
    }

    /// Returns the readers that have read something, and warnings that complete the sentence "LOG
    /// has …".
    pub fn finish(mut self, scratch: &mut Scratch) -> (ReadersByPod, Vec<String>) {
        self.by_pod.values_mut().for_each(|reader| reader.end(scratch));
        self.by_pod.retain(|_, reader| reader.position() > 0);
        let mut warnings = Vec::new();
        if self.lines_without_prefix > 0 {
            warnings.push(format!(
                "{} line(s) without a [pod/NAME/CONTAINER] prefix; each is attributed to the pod of the previous line",
                self.lines_without_prefix
            ));
        }
        if self.lines_past_pod_limit > 0 {
            warnings.push(format!(
                "over {MAX_PODS} pods, and {} line(s) of the extra pods are not read; split the file by pod",
                self.lines_past_pod_limit
            ));
        }
        (self.by_pod, warnings)
    }
}

/// Returns the length of what kubectl put before the line: a pod prefix, a timestamp, both or
/// neither.
fn header_length(line: &[u8]) -> usize {
    let prefix = pod_prefix(line).map_or(0, |pod| pod.len() + "[pod/] ".len());
    let timestamp = time::parse(&line[prefix..]).filter(|(timestamp, length)| {
        timestamp.style == TimestampStyle::WithZone && line.get(prefix + length) == Some(&b' ')
    });
    prefix + timestamp.map_or(0, |(_, length)| length + 1)
}
