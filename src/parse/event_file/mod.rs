//! Turns the bytes of one of TensorBoard's event files into a digest. `reader::Reader` hands them
//! over when it finds that its source is such a file.
//!
//! 1. `framing` cuts out the records, and `proto` decodes them. Each scalar becomes an `entry`.
//! 2. The first entries are kept as the file's *opening*. They show which profile says what the
//!    `tags` mean, and `clock_choice` finds in them the one tag whose records are step lines. Until
//!    the opening is complete, each digest makes both choices anew.
//! 3. `recorder` adds each entry to the digest, with `clock` for steps and `values` for charts.
//!
//! `flush_delay` measures how late the records of a followed file arrive.

mod clock;
mod clock_choice;
mod entry;
mod flush_delay;
mod framing;
mod proto;
mod recorder;
mod tags;
#[cfg(test)]
mod tests;
mod values;
#[cfg(test)]
#[path = "../../../tests/it/common/event_writer.rs"]
pub mod writer;

use std::path::Path;
use std::sync::Arc;

use prost::Message;
use serde::{Deserialize, Serialize};

use super::profile::{Library, RuleKind, TagProfile, TagRule};
use crate::model::digest::{Digest, Gap, Missing, Quote, QuotedLine, TimeBasis, newest_to_drop};
use crate::model::event::ProfileFlags;
use crate::model::event_file::{EventFile, EventFileName};
use crate::model::redact::{TextForm, mask_bytes};
use crate::util::text::printable;
use crate::util::time::{SECS_PER_DAY, Time};
use clock::{MAX_LAST_SILENCE_SECS, MAX_SETBACK_SECS};
use entry::{Content, Entry};
use flush_delay::FlushDelay;
#[cfg(any(test, fuzzing))]
pub use framing::repair_checksums;
use framing::{Frame, Framer};
use proto::SessionLog;
use recorder::Recorder;
use tags::Tags;

/// Enough for several steps of a job with a hundred tags, and few enough to store with the reader.
const OPENING_ENTRIES: usize = 512;
/// From 2015, when TensorFlow appeared, to 2100. A loop may pass any number as a record's time, such
/// as the seconds since it began.
const PLAUSIBLE_TIMES: std::ops::Range<Time> = 1.42e9..4.1e9;
/// Steps stay below this, so that an `f64` holds each exactly.
const MAX_STEP: u64 = 1_000_000_000_000_000;
/// A file that was opened longer than this before its first step has times of the writer's choosing.
const MAX_STARTUP_SECS: f64 = SECS_PER_DAY;
/// Bounds the memory of a file that is damaged throughout. Later damage extends the last gap.
const MAX_GAPS: usize = 256;

/// Whether the file at `path`, which starts with `head`, is an event file. The name is enough, so
/// that damage at the start does not cost the rest. So is the content, for a file that was renamed.
pub fn is_event_file(path: &Path, head: &[u8]) -> bool {
    EventFileName::parse(path).is_some() || framing::starts_with_event(head)
}

/// The part of a `Reader` that reads an event file. Its methods are those of `Reader`, and it is
/// stored in the same way.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EventFileReader {
    #[serde(skip)]
    library: Arc<Library>,
    /// The name of the directory that holds the file, if that is known.
    directory: String,
    framer: Framer,
    record_count: u64,
    tags: Tags,
    /// The entries that wait for the choice of a profile and a clock. Empty once that is made.
    opening: Vec<Entry>,
    recorder: Recorder,
    /// The times of the first and the latest record that had one.
    opened_at: Option<Time>,
    last_record_at: Option<Time>,
    /// Something is missing, and no record with a time has followed it yet.
    is_in_gap: bool,
    /// The latest bytes were damaged.
    is_in_damage: bool,
    damaged_records: u64,
    flush_delay: FlushDelay,
    /// The file's name. Set only for `goodput report --explain`.
    #[serde(skip)]
    pub quoted_file: Option<Arc<str>>,
    #[serde(skip)]
    pub scalars_read: u64,
}

/// What one tag of an event file was taken for, as `goodput profile test` shows it.
pub struct TagUse {
    pub tag: String,
    pub rule: Option<Arc<TagRule>>,
    /// The name under which its values are reported.
    pub name: Option<Arc<str>>,
    pub is_clock: bool,
}

impl EventFileReader {
    pub fn new(library: Arc<Library>, path: &Path) -> Self {
        let directory = path.parent().and_then(Path::file_name).unwrap_or_default();
        Self { library, directory: printable(directory.as_encoded_bytes()), ..Self::default() }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let mut framer = std::mem::take(&mut self.framer);
        framer.push(bytes, |frame| match frame {
            Frame::Record(data) => match proto::Event::decode(data) {
                Ok(event) => self.read_event(event),
                Err(_) => self.note_damage(data.len() as u64),
            },
            Frame::Damage(length) => self.note_damage(length),
        });
        self.framer = framer;
    }

    fn read_event(&mut self, event: proto::Event) {
        self.record_count += 1;
        self.is_in_damage = false;
        let at = PLAUSIBLE_TIMES.contains(&event.wall_time).then_some(event.wall_time);
        if let Some(at) = at {
            self.close_gap(at);
            self.opened_at.get_or_insert(at);
            self.last_record_at = Some(at);
        }
        let step = u64::try_from(event.step).ok().filter(|step| *step < MAX_STEP);
        let record = self.record_count;
        let entry = |content| Entry { content, step, at, record };
        if event.file_version.is_some() {
            self.add_entry(entry(Content::Opened));
        }
        if let Some(log) = event.session_log.filter(|log| log.status == SessionLog::CHECKPOINT) {
            let path = mask_bytes(TextForm::Path, &log.checkpoint_path);
            self.add_entry(entry(Content::Checkpoint(path)));
        }
        for value in event.summary.into_iter().flat_map(|summary| summary.values) {
            if let Some(scalar) = value.scalar()
                && let Some(tag) = self.tags.add(&value.tag, &self.library.tag_profiles)
            {
                self.scalars_read += 1;
                at.inspect(|at| self.flush_delay.note_scalar(*at));
                self.add_entry(entry(Content::Scalar(tag, scalar)));
            }
        }
    }

    fn add_entry(&mut self, entry: Entry) {
        if self.recorder.has_begun() {
            self.interpret_new_tags();
            let quote = self.quote(&entry);
            self.recorder.record(&entry, &self.tags, quote);
        } else {
            self.opening.push(entry);
            if self.opening.len() >= OPENING_ENTRIES {
                self.end_opening();
            }
        }
    }

    /// Chooses the profile and the clock tag for good, and records the entries that have waited.
    fn end_opening(&mut self) {
        if self.opening.is_empty() {
            return;
        }
        let library = self.library.clone();
        let texts: Vec<&str> = self.tags.texts().collect();
        let profile = library.tag_profiles.identify(&texts, &self.directory);
        let fallback = || library.tag_profiles.all.last();
        let profile = profile.or_else(fallback);
        self.tags.forget_meanings();
        self.tags.interpret(profile);
        let flags = profile.map_or_else(Arc::default, |profile| profile.flags.clone());
        self.recorder.begin(flags, clock_choice::choose(&self.opening, &self.tags));
        for entry in std::mem::take(&mut self.opening) {
            self.add_entry(entry);
        }
    }

    fn flags(&self) -> Option<&Arc<ProfileFlags>> {
        self.recorder.digest.profiles.first().map(|profile| &profile.traits)
    }

    fn interpret_new_tags(&mut self) {
        if self.tags.needs_interpreting() {
            let library = self.library.clone();
            let profile: Option<&TagProfile> =
                self.flags().and_then(|flags| library.tag_profiles.by_name(&flags.name));
            self.tags.interpret(profile.or(library.tag_profiles.all.last()));
        }
    }

    /// Describes an entry as `--explain` quotes it, with its record's number for a line number.
    fn quote(&self, entry: &Entry) -> Quote {
        let file = self.quoted_file.clone()?;
        let step = entry.step.map_or_else(String::new, |step| format!(" at step {step}"));
        let (text, rule) = match &entry.content {
            &Content::Scalar(tag, value) => (
                format!("{} = {value}{step}", self.tags.text(tag)),
                self.tags.meaning(tag).rule.as_ref(),
            ),
            Content::Checkpoint(path) => (format!("session log: checkpoint {path}{step}"), None),
            Content::Opened | Content::Unknown => ("a writer opened the file".to_owned(), None),
        };
        let own_profile = || self.flags().map_or("", |flags| &flags.name).into();
        Some(Arc::new(QuotedLine {
            file,
            number: entry.record.try_into().unwrap_or(u32::MAX),
            text: text.into_bytes().into(),
            profile: rule.map_or_else(own_profile, |(_, rule)| rule.profile.clone()),
            rule: rule.map_or(0, |(_, rule)| rule.number),
        }))
    }

    fn note_damage(&mut self, length: u64) {
        self.damaged_records += u64::from(!std::mem::replace(&mut self.is_in_damage, true));
        self.add_gap(Missing::Bytes(length));
    }

    /// Records that something is missing between the last record and the next.
    pub fn add_gap(&mut self, missing: Missing) {
        // Records have their own times, however late they are read.
        if missing == Missing::Times {
            return;
        }
        let gaps = &mut self.recorder.digest.gaps;
        let extends_last = std::mem::replace(&mut self.is_in_gap, true) || gaps.len() >= MAX_GAPS;
        match gaps.last_mut().filter(|_| extends_last) {
            Some(last) => last.missing = last.missing.merge(missing),
            None => {
                let from = self.last_record_at.unwrap_or(0.0);
                gaps.push(Gap { from, to: from, missing });
            }
        }
    }

    fn close_gap(&mut self, at: Time) {
        if std::mem::take(&mut self.is_in_gap)
            && let Some(gap) = self.recorder.digest.gaps.last_mut()
        {
            gap.from = if self.last_record_at.is_some() { gap.from.min(at) } else { at };
            gap.to = at;
        }
    }

    /// The time of the latest record that had one.
    pub fn last_record_at(&self) -> Option<Time> {
        self.last_record_at
    }

    /// Drops any unfinished record, because the next bytes do not follow on from the last.
    pub fn break_off(&mut self) {
        self.framer = Framer::default();
    }

    pub fn reading_live(&mut self, now: Time) {
        self.flush_delay.begin_read(now);
    }

    pub fn change_library(&mut self, library: Arc<Library>) {
        self.library = library;
        self.tags.forget_meanings();
        if self.recorder.has_begun() {
            self.interpret_new_tags();
        }
    }

    pub fn drop_before(&mut self, cut: Time, is_alive: bool) {
        let Some(span) = self.clone().into_digest().span.filter(|(first, _)| *first < cut) else {
            return;
        };
        if self.is_training() {
            self.end_opening();
        }
        self.recorder.drop_before(cut, is_alive, span);
        if self.recorder.digest.span.is_none() {
            (self.opened_at, self.last_record_at) = (None, None);
            self.opening.clear();
        }
    }

    pub fn drop_oldest(&mut self, max_weight: usize) {
        if let Some(newest) = newest_to_drop(self.recorder.digest.weighted_events(), max_weight) {
            self.drop_before(newest.next_up(), true);
            self.recorder.digest.has_dropped_events = true;
        }
    }

    /// Whether the invariants hold that later calls rely on.
    pub fn is_valid(&self) -> bool {
        let has_known_tag = |entry: &Entry| match entry.content {
            Content::Scalar(tag, _) => tag < self.tags.len(),
            _ => true,
        };
        self.opening.iter().all(has_known_tag) && self.recorder.is_valid(self.tags.len())
    }

    /// A file with any scalar is taken for a training job's.
    pub fn is_training(&self) -> bool {
        let is_scalar = |entry: &Entry| matches!(entry.content, Content::Scalar(..));
        self.recorder.has_begun() || self.opening.iter().any(is_scalar)
    }

    pub fn weight(&self) -> usize {
        self.recorder.digest.weight()
    }

    pub fn names_refused(&self) -> u64 {
        self.tags.refused
    }

    /// Returns the name of the file's profile, and what it makes of each tag.
    pub fn into_tag_uses(mut self) -> (Option<String>, Vec<TagUse>) {
        self.end_opening();
        let Some(profile) = self.flags().map(|flags| flags.name.clone()) else {
            return (None, Vec::new());
        };
        let uses = self.tags.texts().enumerate().map(|(id, tag)| {
            let meaning = self.tags.meaning(id);
            TagUse {
                tag: tag.to_owned(),
                rule: meaning.rule.as_ref().map(|(_, rule)| rule.clone()),
                name: meaning.name.clone().filter(|_| meaning.kind() != RuleKind::Ignore),
                is_clock: self.recorder.clock_tags().any(|clock| clock == id),
            }
        });
        (Some(profile), uses.collect())
    }

    pub fn into_digest(mut self) -> Digest {
        if self.is_training() {
            self.end_opening();
        }
        let epoch_ends = self.recorder.epoch_ends();
        let mut digest = std::mem::take(&mut self.recorder).finish(&self.tags);
        self.set_span(&mut digest);
        let event_file = EventFile {
            damaged_records: self.damaged_records,
            flush_delay_secs: self.flush_delay.longest_secs(),
            epoch_ends,
            log_began_at: None,
        };
        Digest { basis: TimeBasis::Framework, event_file: Some(event_file), ..digest }
    }

    /// Sets the span to the time from the first record to the last, as far as those are on the same
    /// clock as the steps. A loop that gives its scalars times of its own, as an import from another
    /// tool does, has no say in the times of the other records.
    fn set_span(&self, digest: &mut Digest) {
        let is_trimmed = digest.span.is_some();
        let points = digest.series.iter().flat_map(|series| &series.points).map(|point| point.at);
        let times = points.chain(digest.events.iter().map(|event| event.at));
        let dated = times.filter(|at| PLAUSIBLE_TIMES.contains(at));
        let recorded = dated.map(|at| (at, at)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let records = self.opened_at.zip(self.last_record_at);
        let (mut first, mut last) = match recorded.or(digest.span) {
            Some(recorded) => recorded,
            None => match records {
                Some((opened_at, _)) => (opened_at, opened_at),
                None if digest.profiles.is_empty() => return,
                None => (0.0, 0.0),
            },
        };
        if let Some((opened_at, last_record_at)) = records
            && (-MAX_SETBACK_SECS..MAX_STARTUP_SECS).contains(&(first - opened_at)) | is_trimmed
        {
            first = first.min(opened_at);
            if last_record_at - last < MAX_LAST_SILENCE_SECS {
                last = last.max(last_record_at);
            }
        }
        let first = digest.span.map_or(first, |(cut, _)| cut);
        let last = last.max(first);
        digest.span = Some((first, last));
        // What has no believable time of its own is put at the nearest end.
        let undated_points = (digest.series.iter_mut().flat_map(|series| &mut series.points))
            .map(|point| &mut point.at);
        let events = digest.events.iter_mut().flat_map(|event| [&mut event.at, &mut event.until]);
        let gaps = digest.gaps.iter_mut().flat_map(|gap| [&mut gap.from, &mut gap.to]);
        let values = digest.profiles.iter_mut().flat_map(|profile| {
            let readings = profile.values.values_mut().map(|reading| &mut reading.at);
            readings.chain(profile.samples.iter_mut().map(|sample| &mut sample.at))
        });
        let earliest = digest.original_start.unwrap_or(first).min(first);
        for at in undated_points.chain(events).chain(gaps).chain(values) {
            *at = at.clamp(earliest, last);
        }
    }
}
