//! The operations on a source that is a file: rotations, late writes, binary content, and dating
//! its lines by the file's modification time.

use std::borrow::Cow;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use tracing::warn;

use super::{FileMeta, SourceState};
use crate::model::digest::TimeBasis;
use crate::model::event_file::EventFileName;
use crate::parse::export;
use crate::parse::frame::Scratch;
use crate::parse::reader::Reader;
use crate::platform::health::Health;
use crate::platform::logfile::open;
use crate::platform::logfile::tail::{Boundary, FilePosition, LeftFile};
use crate::util::time::{self, Time};

/// Bytes after this many do not change whether a file counts as text.
const TEXT_SAMPLE_BYTES: usize = 8192;

impl SourceState {
    fn file_mut(&mut self) -> Option<&mut FileMeta> {
        self.meta_mut().position.file_mut()
    }

    /// Sets up a new reader for the binary format, if the file is named like an event file.
    pub(super) fn prepare_for_event_file(&mut self) {
        let path = self.meta.position.file().map(|file| Path::new(&file.path));
        if let Some(path) = path.filter(|path| EventFileName::parse(path).is_some()) {
            self.reader.read_as_event_file(path);
            // Its times are UTC, so there is no zone to infer.
            self.meta.zone_offset_secs = Some(0.0);
        }
    }

    /// Records how far the file has been read. Call this under the same lock as the `push` of the
    /// bytes before that position.
    pub fn set_file_position(&mut self, position: &FilePosition) {
        if let Some(file) = self.file_mut() {
            file.read_position.clone_from(position);
        }
    }

    /// Records that the file has been renamed. Its origin stays, and so do its job's name and id.
    pub fn set_file_path(&mut self, path: &Path) {
        if let Some(file) = self.file_mut() {
            file.path = path.into();
        }
    }

    /// Returns the text to `push` for `bytes` of the current file, or `None` while the file looks
    /// binary. The first text includes any bytes that were held back until then.
    pub fn filter_binary<'a>(&mut self, bytes: &'a [u8], health: &Health) -> Option<Cow<'a, [u8]>> {
        let has_known_format = self.reader.position() > 0 || self.reader.reads_event_file();
        let file = self.file_mut()?;
        if has_known_format {
            return Some(bytes.into());
        }
        if file.is_binary && file.binary_head.is_empty() {
            return None;
        }
        let head = match std::mem::take(&mut file.binary_head) {
            held if held.is_empty() => Cow::Borrowed(bytes),
            held => Cow::Owned([&held, bytes].concat()),
        };
        // Read as a log, an export would mix its jobs and lose their times.
        let is_export = export::recognise(&head[..head.len().min(TEXT_SAMPLE_BYTES)]).is_some();
        let was_binary = std::mem::replace(&mut file.is_binary, is_export || !open::is_text(&head));
        if !file.is_binary {
            return Some(head);
        }
        if head.len() < TEXT_SAMPLE_BYTES {
            file.binary_head = head.into_owned();
        }
        if !was_binary {
            health.drops.binary_files.fetch_add(1, Relaxed);
            let cause = if is_export {
                "is an export from a log store, and is not read; use `goodput report` on it"
            } else {
                "is not text, and is not read; if it is a log, have the job write UTF-8"
            };
            warn!("{:?} {cause}", file.path);
        }
        None
    }

    /// Moves on past a rotation or a truncation. `left` is the previous file, if that is watched
    /// for late writes, and `position` is already in the next file.
    ///
    /// Returns the number of bytes known to be lost, if the caller must record a gap.
    pub fn cross_boundary(
        &mut self,
        boundary: Boundary,
        left: Option<LeftFile>,
        position: &FilePosition,
        scratch: &mut Scratch,
    ) -> Option<u64> {
        let reader = self.reader_mut();
        // If no text has been read, the previous file was binary or belonged to another source.
        let has_read_text = reader.position() > 0;
        let left_state = match left {
            Some(left) if has_read_text => {
                Some((left.number, reader.leave_file(left.keeps_last_line)))
            }
            _ => None,
        };
        let mut lost_bytes = None;
        match boundary {
            Boundary::Rotated => reader.next_file(),
            Boundary::Broken { .. } if reader.position() == 0 => {}
            Boundary::Broken { lost } => {
                reader.break_off(scratch);
                lost_bytes = Some(lost);
            }
        }
        if let Some(file) = self.file_mut() {
            file.earlier_files.extend(left_state);
            file.earlier_files.retain(|number, _| position.watches(*number));
            file.is_binary = false;
            file.binary_head = Vec::new();
        }
        lost_bytes
    }

    /// Whether late writes to the rotated file with this number are parsed.
    pub fn reads_earlier_file(&self, number: u64) -> bool {
        self.meta.position.file().is_some_and(|file| file.earlier_files.contains_key(&number))
    }

    /// Like `push`, for bytes that were appended to a file after its rotation.
    pub fn push_to_earlier_file(
        &mut self,
        number: u64,
        bytes: &[u8],
        scratch: &mut Scratch,
        now: Time,
    ) {
        self.record_activity(now);
        self.in_earlier_file(number, |reader| reader.push(bytes, scratch));
    }

    /// Finishes a rotated file. If it `may_be_incomplete`, an unterminated last line is dropped.
    pub fn end_earlier_file(
        &mut self,
        number: u64,
        may_be_incomplete: bool,
        scratch: &mut Scratch,
    ) {
        self.in_earlier_file(number, |reader| {
            if may_be_incomplete { reader.break_off(scratch) } else { reader.end(scratch) }
        });
    }

    fn in_earlier_file(&mut self, number: u64, read: impl FnOnce(&mut Reader)) {
        self.invalidate_digest();
        let file = self.meta.position.file_mut();
        if let Some(state) = file.and_then(|file| file.earlier_files.get_mut(&number)) {
            self.reader.in_earlier_file(state, read);
        }
    }

    /// Sets the file's modification time, from which timestamps with no year get theirs.
    pub fn set_modified_time(&mut self, modified_at: Time) {
        self.reader_mut().set_written(modified_at);
    }

    /// Sets when the next bytes were written. Lines with no timestamp get this time.
    pub fn set_arrival_time(&mut self, arrived_at: Time) {
        self.reader_mut().reading_live(arrived_at);
    }

    /// Starts to read the file again from its first byte, with a new `reader`. The current digest
    /// stays in use until `finish_first_read`.
    pub fn start_reread(&mut self, reader: Reader) {
        self.digest_before_reread = Some(self.digest().clone());
        self.allowance = super::MIN_ALLOWANCE;
        self.is_paused = false;
        self.has_looked_ahead = false;
        *self.reader_mut() = reader;
        self.prepare_for_event_file();
        if let Some(file) = self.file_mut() {
            *file = FileMeta::new(&file.path, FilePosition::default());
        }
    }

    /// Records that the reader has reached the end of the file for the first time.
    pub fn finish_first_read(&mut self, modified_at: Time, now: Time) {
        let known_bytes = self.digest_before_reread.take().map_or(0, |digest| digest.position);
        if self.reader.position() > known_bytes {
            self.record_activity(now);
        }
        self.reader_mut().caught_up(modified_at);
        if let Some(file) = self.file_mut() {
            file.is_live = true;
        }
    }

    /// Whether the log's times may still shift, once the end of the file reveals their date or
    /// their time zone. Such a log cannot be compacted yet.
    pub fn needs_dating(&self) -> bool {
        self.meta.position.file().is_some_and(|file| !file.is_live)
            && !(self.has_looked_ahead || self.meta.is_trimmed || self.reader.reads_event_file())
            && !matches!(self.reader.basis(), TimeBasis::Reading | TimeBasis::Runtime)
    }

    /// Takes the date and the time zone from `lookahead`, a copy of this source's reader that has
    /// read on to the end of the file.
    pub fn date_from_lookahead(&mut self, lookahead: &Reader, modified_at: Time) {
        self.reader_mut().take_dates_from(lookahead);
        self.set_zone(lookahead.framework_time(), modified_at);
        self.has_looked_ahead = true;
    }

    /// Infers the time zone of the log's timestamps. Call this at the end of the file.
    pub fn infer_time_zone(&mut self, modified_at: Time) {
        self.set_zone(self.reader.framework_time(), modified_at);
    }

    /// If the last timestamp differs from the modification time by about a zone's offset, the log
    /// is in that zone. The line may have been written up to a minute after its timestamp.
    fn set_zone(&mut self, last_timestamp: Option<Time>, modified_at: Time) {
        let Some(last_timestamp) = last_timestamp else { return };
        let difference = modified_at - last_timestamp;
        let offset = time::nearest_zone(difference)
            .filter(|offset| (-2.0..60.0).contains(&(difference - offset)));
        // After a compaction, a change would move events across the cut.
        if offset.is_some() && offset != self.meta.zone_offset_secs && !self.meta.is_trimmed {
            self.meta_mut().zone_offset_secs = offset;
        }
    }
}
