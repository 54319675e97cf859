//! The readers of one log: one for a plain log, or one for each pod where `kubectl logs --prefix`
//! has interleaved their lines.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::digest::Loss;
use crate::model::event::MAX_LINE_BYTES;
use crate::parse::frame::{Decoder, Scratch, pod_prefix};
use crate::parse::profile::Library;
use crate::parse::reader::Reader;
use crate::util::text::printable;
use crate::util::time::{self, Spelling, Time};

/// The time to account for a job grows faster than the number of its pods.
const MAX_PODS: usize = 4096;

/// By `POD/CONTAINER`. The key `None` has the files with no such prefixes.
pub type ByPod = BTreeMap<Option<String>, Reader>;

pub struct Readers {
    library: Arc<Library>,
    written: Time,
    by_pod: ByPod,
    /// Set while the current file is one with prefixes.
    sorter: Option<Sorter>,
    lines_without_prefix: u64,
    lines_past_pod_limit: u64,
}

#[derive(Default)]
struct Sorter {
    decoder: Decoder,
    /// The bytes of the current line that no reader has been given yet.
    pending: Vec<u8>,
    /// Whether the start of the current line, an overlong one, has been passed on already.
    is_mid_line: bool,
    /// The prefix, and the timestamp if any, of the latest line that had a prefix.
    latest_header: Vec<u8>,
}

impl Readers {
    /// `written` is about when the log was written, for timestamps that have no year.
    pub fn new(library: Arc<Library>, written: Time) -> Self {
        Self {
            library,
            written,
            by_pod: ByPod::new(),
            sorter: None,
            lines_without_prefix: 0,
            lines_past_pod_limit: 0,
        }
    }

    /// Takes the first bytes of a file, which decide whether its lines are sorted by pod.
    pub fn start_file(&mut self, head: &[u8], scratch: &mut Scratch) {
        let mut decoded = Vec::new();
        let mut lines = Decoder::default().decode(head, &mut decoded).split(|&byte| byte == b'\n');
        self.sorter = lines.find(|line| pod_prefix(line).is_some()).map(|first| Sorter {
            latest_header: first[..header_length(first)].to_vec(),
            ..Sorter::default()
        });
        self.push(head, scratch);
    }

    pub fn push(&mut self, bytes: &[u8], scratch: &mut Scratch) {
        let Some(mut sorter) = self.sorter.take() else {
            return self.reader_of(None).push(bytes, scratch);
        };
        let mut decoded = Vec::new();
        let text = sorter.decoder.decode(bytes, &mut decoded);
        for piece in text.split_inclusive(|&byte| byte == b'\n') {
            sorter.pending.extend_from_slice(piece);
            if piece.ends_with(b"\n") || sorter.pending.len() >= MAX_LINE_BYTES {
                self.pass_on_pending(&mut sorter, scratch);
            }
        }
        self.sorter = Some(sorter);
    }

    /// A line with no prefix, such as the rest of a wrapped one, goes to the pod of the line before.
    fn pass_on_pending(&mut self, sorter: &mut Sorter, scratch: &mut Scratch) {
        let text = &mut sorter.pending;
        let starts_line = !std::mem::replace(&mut sorter.is_mid_line, !text.ends_with(b"\n"));
        let is_counted = starts_line && !text.trim_ascii().is_empty();
        if starts_line && pod_prefix(text).is_some() {
            text[..header_length(text)].clone_into(&mut sorter.latest_header);
        } else if starts_line {
            self.lines_without_prefix += u64::from(is_counted);
            // One line with no timestamp would make the reader distrust all of kubectl's.
            if header_length(text) == 0 {
                text.splice(..0, sorter.latest_header.iter().copied());
            }
        }
        let pod = pod_prefix(&sorter.latest_header).map(printable);
        if self.by_pod.len() < MAX_PODS || self.by_pod.contains_key(&pod) {
            self.reader_of(pod).push(text, scratch);
        } else {
            self.lines_past_pod_limit += u64::from(is_counted);
        }
        text.clear();
    }

    fn reader_of(&mut self, pod: Option<String>) -> &mut Reader {
        self.by_pod.entry(pod).or_insert_with(|| Reader::new(self.library.clone(), self.written))
    }

    /// The rest of the current file cannot be read.
    pub fn break_off(&mut self, scratch: &mut Scratch) {
        self.sorter = None;
        for reader in self.by_pod.values_mut() {
            reader.break_off(scratch);
            reader.gap(Loss::Bytes(0), f64::MIN, f64::MIN);
        }
    }

    pub fn end_file(&mut self, scratch: &mut Scratch) {
        if let Some(mut sorter) = self.sorter.take().filter(|sorter| !sorter.pending.is_empty()) {
            self.pass_on_pending(&mut sorter, scratch);
        }
        self.by_pod.values_mut().for_each(Reader::next_file);
    }

    pub fn is_empty(&self) -> bool {
        self.by_pod.values().all(|reader| reader.position() == 0)
    }

    /// The readers that have read something, and warnings that each complete "LOG has ...".
    pub fn finish(mut self, scratch: &mut Scratch) -> (ByPod, Vec<String>) {
        self.by_pod.values_mut().for_each(|reader| reader.end(scratch));
        self.by_pod.retain(|_, reader| reader.position() > 0);
        let mut warnings = Vec::new();
        if self.lines_without_prefix > 0 {
            warnings.push(format!(
                "{} line(s) without a [pod/NAME/CONTAINER] prefix; each is read as part of the pod of the line before it",
                self.lines_without_prefix
            ));
        }
        if self.lines_past_pod_limit > 0 {
            warnings.push(format!(
                "over {MAX_PODS} pods, and {} line(s) of the later ones are not read; split the file by pod",
                self.lines_past_pod_limit
            ));
        }
        (self.by_pod, warnings)
    }
}

/// The length of what kubectl put before the line: its prefix, its timestamp, both or neither.
fn header_length(line: &[u8]) -> usize {
    let prefix = pod_prefix(line).map_or(0, |pod| pod.len() + "[pod/] ".len());
    let timestamp = time::parse(&line[prefix..]).filter(|(timestamp, length)| {
        timestamp.spelling == Spelling::WithZone && line.get(prefix + length) == Some(&b' ')
    });
    prefix + timestamp.map_or(0, |(_, length)| length + 1)
}
