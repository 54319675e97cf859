//! One source, as far as it has been read. Its place in its input changes under the same lock as
//! its reader, so whatever is stored of it has counted each line once.
//! Make no file system call under that lock: a hung mount would hold up every output.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};
use tracing::error;

use super::position::{Cursor, Writer};
use crate::ledger::{CompactedHistory, Source};
use crate::model::digest::{Abandoned, Digest, Exit, TimeBasis};
use crate::model::origin::Origin;
use crate::parse::profile::Library;
use crate::parse::reader::{FileState, Reader};
use crate::platform::health::Health;
use crate::platform::logfile::tail::FilePosition;
use crate::util::time::{self, Time};

/// How much a source's digest may grow between two compactions, at the least. It is about a
/// thousand checkpoints.
pub const MIN_ALLOWANCE: usize = 8192;

pub struct SourceState {
    pub notes: SourceMeta,
    reader: Reader,
    digest: Option<Arc<Digest>>,
    /// While the log is read again, what was known before. It is shown until the reader is as far.
    earlier: Option<Arc<Digest>>,
    /// Rises with each change to what is known.
    version: u64,
    /// What the input held when it was found has yet to be read.
    pub is_half_read: bool,
    /// Its log has grown by much more than has been read. It stays set until all of that is read.
    pub has_backlog: bool,
    /// What was written after this has not been read. `None` when all has.
    pub behind_since: Option<Time>,
    /// It, or another source of its workload, trains.
    pub is_of_job: bool,
    /// Why its input cannot be read.
    pub fault: Option<String>,
    /// The reader has panicked, and this agent or an earlier one has logged and counted that.
    is_panic_reported: bool,
    /// Reading pauses once its digest weighs more than this, until compaction resumes it.
    allowance: usize,
    is_paused: bool,
    /// A lookahead has dated its backlog, as far as that can be done.
    has_looked_ahead: bool,
}

/// All that is stored of a source beside its reader.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceMeta {
    pub origin: Arc<Origin>,
    pub file: Option<FileMeta>,
    pub cursor: Option<Cursor>,
    pub slurm: Option<Writer>,
    /// As its scheduler tells them.
    pub started: Option<Time>,
    pub exit: Option<Exit>,
    pub learnt_at: Time,
    pub gone_at: Option<Time>,
    /// What to add to the job's own stamps to get UTC.
    pub zone: Option<f64>,
    /// A base has taken over its past.
    pub is_trimmed: bool,
    pub found_at: Time,
    /// What this node had read of it before it lost its state.
    pub inherited: Option<Arc<Digest>>,
    /// The one that its pod has picked.
    pub profile: Option<String>,
    /// What its file holds from before this is an earlier pod's.
    pub not_before: Option<Time>,
    /// The agent's options no longer cover it, so it is not read though it may still be written.
    pub is_input_off: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FileMeta {
    pub path: OsString,
    pub bookmark: FilePosition,
    /// It has been read to its end once, so what comes next is new.
    pub is_live: bool,
    /// The file being read is no text, and is passed over.
    pub is_binary: bool,
    /// All bytes of such a file so far, while they are so few that it may yet turn out to be text.
    pub binary_head: Vec<u8>,
    /// For each rotated file that the bookmark watches for late writes, by its number.
    pub earlier_files: BTreeMap<u64, FileState>,
}

impl SourceState {
    pub fn new(notes: SourceMeta, reader: Reader, behind_since: Time) -> Self {
        let is_open = notes.gone_at.is_none();
        Self {
            is_panic_reported: reader.has_panicked(),
            notes,
            reader,
            digest: None,
            earlier: None,
            version: 0,
            is_of_job: false,
            fault: None,
            is_half_read: is_open,
            has_backlog: false,
            allowance: MIN_ALLOWANCE,
            is_paused: false,
            has_looked_ahead: false,
            behind_since: is_open.then_some(behind_since),
        }
    }

    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    /// For changing what is known, when that is no news of the job.
    pub fn edit(&mut self) -> &mut SourceMeta {
        (self.digest, self.version) = (None, self.version + 1);
        &mut self.notes
    }

    /// For giving it news, heard at `now`.
    pub fn update(&mut self, now: Time) -> &mut Reader {
        let learnt_at = if self.is_read_again() { self.notes.learnt_at } else { now };
        self.edit().learnt_at = learnt_at;
        &mut self.reader
    }

    /// Runs `read` on the rotated file of this number, if that is one whose text has been read.
    pub fn in_earlier_file(&mut self, number: u64, read: impl FnOnce(&mut Reader)) {
        self.edit();
        let file = self.notes.file.as_mut();
        if let Some(state) = file.and_then(|file| file.earlier_files.get_mut(&number)) {
            self.reader.in_earlier_file(state, read);
        }
    }

    /// All that there is has been read.
    pub fn is_up_to_date(&mut self) {
        (self.is_half_read, self.behind_since, self.fault) = (false, None, None);
        self.has_backlog = false;
    }

    /// Call this after each read, under the same lock, with how much of the log is left.
    pub fn note_unread_bytes(&mut self, unread: u64) {
        /// Less than this is read within moments, such as the first lines after a rotation.
        const MIN_BACKLOG_BYTES: u64 = 64 * 1024;
        self.has_backlog = unread >= MIN_BACKLOG_BYTES || (self.has_backlog && unread > 0);
    }

    /// Call this after giving the reader anything. It logs and counts a panic once.
    pub fn report_panic(&mut self, health: &Health) {
        let has_panicked = self.reader.has_panicked();
        if !std::mem::replace(&mut self.is_panic_reported, has_panicked) && has_panicked {
            health.drops.parser_panics.fetch_add(1, Relaxed);
            error!(
                source = ?self.notes.origin.id,
                "the parser failed on this log, and the rest of it is not read; this is a bug in goodput, so please report it with the log"
            );
        }
    }

    pub fn set_gone(&mut self, is_gone: bool, now: Time) {
        if is_gone != self.notes.gone_at.is_some() {
            self.edit().gone_at = is_gone.then_some(now);
        }
    }

    pub fn change_library(&mut self, library: Arc<Library>) {
        self.update(self.notes.learnt_at).change_library(library);
    }

    pub fn start_over(&mut self, reader: Reader) {
        self.earlier = Some(self.source().digest);
        (self.allowance, self.is_paused, self.has_looked_ahead) = (MIN_ALLOWANCE, false, false);
        *self.update(self.notes.learnt_at) = reader;
    }

    /// It then holds less than what is stored of it.
    pub fn is_read_again(&self) -> bool {
        self.earlier.is_some()
    }

    /// The reader has got to the end of the log for the first time.
    pub fn caught_up(&mut self, written: Time, now: Time) {
        let known = self.earlier.take().map_or(0, |earlier| earlier.position);
        let learnt_at = if self.reader.position() > known { now } else { self.notes.learnt_at };
        self.update(learnt_at).caught_up(written);
    }

    pub fn is_training(&self) -> bool {
        self.earlier.as_ref().map_or(self.reader.is_training(), |earlier| earlier.is_training())
            || self.notes.inherited.as_ref().is_some_and(|digest| digest.is_training())
    }

    /// As `Digest::weight`.
    pub fn weight(&self) -> usize {
        self.reader.weight() + self.notes.inherited.as_ref().map_or(0, |digest| digest.weight())
    }

    /// Call this after reading. If it returns true, ring `Fleet::to_compact`, and read no more
    /// while `is_paused`.
    pub fn pause_if_over_allowance(&mut self) -> bool {
        if self.weight() > self.allowance {
            self.is_paused = true;
            // Compaction needs the new digest, so the complete one from before cannot be shown on.
            if self.earlier.take().is_some() {
                self.is_half_read = true;
                self.edit();
            }
        }
        self.is_paused
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub fn awaits_compaction(&self) -> bool {
        self.is_paused && !self.needs_dating()
    }

    /// Lets it read on, until its digest has grown by `growth`.
    pub fn resume(&mut self, growth: usize) {
        (self.allowance, self.is_paused) = (self.weight() + growth, false);
    }

    pub fn drop_oldest(&mut self, room: usize) {
        self.update(self.notes.learnt_at).drop_oldest(room);
    }

    /// Whether more of it is on its way.
    pub fn is_being_read(&self) -> bool {
        self.is_read_again() || (self.behind_since.is_some() && self.fault.is_none())
    }

    /// It has nothing to add before this time, so history may be compacted up to there.
    pub fn unread_from(&self) -> Time {
        let is_undated =
            self.reader.last_line().is_some() && self.reader.basis() < TimeBasis::Reading;
        // The journal is one stream in order of time, so all that is unread is newer than the rest.
        let can_lag = self.notes.cursor.is_none() && (self.is_half_read || self.is_training());
        match self.behind_since.filter(|_| can_lag) {
            _ if is_undated || self.is_read_again() => f64::MIN,
            Some(_) if self.needs_dating() => f64::MIN,
            Some(since) => {
                self.reader.last_line().map_or(since, |last| last + self.notes.zone.unwrap_or(0.0))
            }
            None => f64::MAX,
        }
    }

    /// Whether its times may still move, when the end of its file shows their date or their zone.
    pub fn needs_dating(&self) -> bool {
        self.notes.file.as_ref().is_some_and(|file| !file.is_live)
            && !(self.has_looked_ahead || self.notes.is_trimmed)
            && !matches!(self.reader.basis(), TimeBasis::Reading | TimeBasis::Runtime)
    }

    /// `finished` is a copy of its reader that has read to the end of the file, `written` then.
    pub fn date_like(&mut self, finished: &Reader, written: Time) {
        self.update(self.notes.learnt_at).date_like(finished);
        self.set_zone(finished.own_clock(), written);
        self.has_looked_ahead = true;
    }

    /// The file has been read to its end, and was last `written` then.
    pub fn learn_zone(&mut self, written: Time) {
        self.set_zone(self.reader.own_clock(), written);
    }

    /// If the log's last timestamp is a whole zone from when it was written, it is in that zone.
    fn set_zone(&mut self, last_timestamp: Option<Time>, written: Time) {
        let Some(ahead) = last_timestamp.map(|timestamp| written - timestamp) else { return };
        let zone = time::nearest_zone(ahead).filter(|zone| (-2.0..60.0).contains(&(ahead - zone)));
        // A change would move its events across the base's cut.
        if zone.is_some() && zone != self.notes.zone && !self.notes.is_trimmed {
            self.edit().zone = zone;
        }
    }

    pub fn trim(&mut self, base: &CompactedHistory) {
        // Until it is dated, nothing says which of its events lie before the cut.
        if self.needs_dating() {
            return;
        }
        let (cut, id) = (base.cut() - self.notes.zone.unwrap_or(0.0), &self.notes.origin.id);
        self.reader.drop_before(cut, base.is_alive(id));
        let is_alive = base.is_alive(id);
        let notes = self.edit();
        if let Some(inherited) = &mut notes.inherited {
            Arc::make_mut(inherited).drop_before(base.cut(), is_alive);
        }
        notes.started = notes.started.filter(|at| *at >= base.cut());
        notes.is_trimmed = true;
    }

    pub fn source(&mut self) -> Source {
        let digest = self.earlier.clone().or(self.digest.clone());
        let digest =
            digest.unwrap_or_else(|| self.digest.insert(self.make_digest().into()).clone());
        Source { origin: self.notes.origin.clone(), digest }
    }

    fn make_digest(&self) -> Digest {
        let mut digest = self.reader.clone().into_digest();
        digest.shift(self.notes.zone.unwrap_or(0.0));
        let abandoned = digest.abandoned.or(self.notes.is_input_off.then_some(Abandoned::InputOff));
        let is_on_wall_clock = match digest.basis {
            TimeBasis::Framework => self.notes.zone.is_some(),
            basis => basis >= TimeBasis::Reading,
        };
        if let Some(at) = self.notes.not_before.filter(|_| is_on_wall_clock) {
            digest.drop_before(at, false);
        }
        if let Some(inherited) = &self.notes.inherited {
            digest = inherited.followed_by(digest);
        }
        if digest.span.is_some() && !digest.has_exited() {
            self.notes.started.filter(|_| is_on_wall_clock).inspect(|at| digest.cover(*at));
            if let Some(exit) = self.notes.exit.clone() {
                digest.add_exit(Exit { at: if is_on_wall_clock { exit.at } else { 0.0 }, ..exit });
            }
        }
        Digest { abandoned, ..digest }
    }
}
