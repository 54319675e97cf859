//! Pushes each journal entry to its source. Every invocation (start) of a unit is a separate
//! source, as every start of a container is.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::entries::JournalEntry;
use crate::collect::file_source::{ReaderDrops, count_read};
use crate::model::digest::{Exit, Failure, Missing};
use crate::model::event::{Reason, Role};
use crate::model::job_key::JobKey;
use crate::model::origin::Origin;
use crate::parse::frame::{self, Scratch};
use crate::state::journal_position::JournalSelection;
use crate::state::profiles::ActiveProfiles;
use crate::state::registry::Registry;
use crate::state::source::{SourceHandle, SourceMeta};
use crate::util::sync::lock;
use crate::util::text::printable;
use crate::util::time::{self, Time};

/// The fields to ask `journalctl` for. It always adds the cursor and the timestamp.
pub const FIELDS: &str = "MESSAGE,MESSAGE_ID,UNIT,INVOCATION_ID,UNIT_RESULT,_PID,_BOOT_ID,_TRANSPORT,\
    _LINE_BREAK,_SYSTEMD_UNIT,_SYSTEMD_USER_UNIT,_SYSTEMD_INVOCATION_ID,OBJECT_SYSTEMD_UNIT,\
    OBJECT_SYSTEMD_INVOCATION_ID,N_DROPPED";
/// Values of `MESSAGE_ID`, from systemd's message catalog.
const UNIT_STARTING_ID: &str = "7d4958e842da4a758f6c1cdc7b36dcc5";
const UNIT_STARTED_ID: &str = "39f53479d3a045ac8e11786248231fbf";
const UNIT_FAILED_ID: &str = "d9b373ed55a64feb8242e02dbe79a49c";

/// After how many matched lines a source's weight is checked against its allowance. The check walks
/// the whole digest, which is too slow to do for every entry.
const LINES_PER_WEIGHT_CHECK: u64 = 256;

/// The sources that the journal feeds.
///
/// The journal's thread calls `push_entry` for each entry, and then waits while `is_paused`. Each
/// source skips the entries that it has already read, so it is safe to push an entry twice.
pub struct UnitSources {
    selection: JournalSelection,
    registry: Arc<Registry>,
    profiles: Arc<ActiveProfiles>,
    /// Keyed by `Origin::id`.
    sources: BTreeMap<String, SourceHandle>,
    has_caught_up: bool,
    /// The source that is waiting for compaction, if any.
    paused: Option<SourceHandle>,
    scratch: Scratch,
}

/// Who wrote an entry that concerns a unit.
#[derive(Clone, Copy, PartialEq)]
enum EntryAuthor {
    /// One of the unit's processes.
    Unit,
    /// systemd, on starting the unit or seeing it fail.
    Systemd,
    /// journald, for example on dropping messages that exceed the unit's rate limit.
    Journald,
}

impl UnitSources {
    pub fn new(
        selection: JournalSelection,
        registry: Arc<Registry>,
        profiles: Arc<ActiveProfiles>,
    ) -> Self {
        let stored = registry.sources().into_iter().filter_map(|(_, source)| {
            let mut state = lock(&source);
            state.meta().position.journal_cursor()?;
            let id = state.meta().origin.id.clone();
            state.mark_half_read();
            drop(state);
            Some((id, source))
        });
        Self {
            sources: stored.collect(),
            selection,
            registry,
            profiles,
            has_caught_up: false,
            paused: None,
            scratch: Scratch::default(),
        }
    }

    /// Marks all sources as unreadable, so that their jobs do not count as stalled. With `None`,
    /// marks them as caught up.
    pub fn set_fault(&mut self, fault: Option<&String>) {
        self.has_caught_up = true;
        for mut source in self.sources.values().map(|source| lock(source)) {
            match fault {
                Some(fault) => source.mark_unreadable(fault.clone(), time::now()),
                None => source.mark_caught_up(),
            }
        }
    }

    /// Records that entries before `until` were removed unread. Any running unit may have lost
    /// some.
    pub fn record_lost_entries(&mut self, until: Time) {
        self.registry.health().drops.gaps.fetch_add(1, Relaxed);
        for mut source in self.sources.values().map(|source| lock(source)) {
            if source.meta().exit.is_none() {
                source.record_gap(Missing::Bytes(0), 0.0, until);
            }
        }
    }

    /// Applies one entry to its unit's source. Returns `None` if the entry is skipped.
    pub fn push_entry(&mut self, entry: &JournalEntry) -> Option<()> {
        // Any process can forge a field whose name has no leading underscore. Such fields are
        // trusted only from journald and from PID 1.
        let (author, prefix) = match (entry.get("_PID"), entry.get("_TRANSPORT")) {
            (_, Some("driver")) => (EntryAuthor::Journald, "OBJECT_SYSTEMD_"),
            (Some("1"), _) if entry.get("UNIT").is_some() => (EntryAuthor::Systemd, ""),
            _ => (EntryAuthor::Unit, "_SYSTEMD_"),
        };
        let cursor = entry.cursor()?;
        let at = entry.time()?;
        let now = time::now();
        let is_relevant = match author {
            EntryAuthor::Unit => true,
            EntryAuthor::Systemd => [UNIT_STARTING_ID, UNIT_STARTED_ID, UNIT_FAILED_ID]
                .contains(&entry.get("MESSAGE_ID")?),
            EntryAuthor::Journald => entry.get("N_DROPPED").is_some(),
        };
        if !is_relevant {
            return None;
        }
        let handle = self.find_or_add_source(entry, prefix, now)?;
        let mut source = lock(&handle);
        if source.meta().position.journal_cursor().is_some_and(|known| !cursor.is_after(known)) {
            return None;
        }
        source.set_journal_cursor(cursor, now);
        let library = self.profiles.library();
        if source.reader().fingerprint() != library.fingerprint {
            source.change_library(library);
        }
        if author == EntryAuthor::Systemd && entry.get("MESSAGE_ID") == Some(UNIT_FAILED_ID) {
            source.set_exit(Some(failed_exit(entry.get("UNIT_RESULT").unwrap_or_default(), at)));
        }
        if author == EntryAuthor::Journald {
            self.registry.health().drops.gaps.fetch_add(1, Relaxed);
            source.record_gap(Missing::Bytes(0), 0.0, at);
            return Some(());
        }
        // The entry is pushed as a record in the container runtime's format, which carries its
        // time. A message from systemd becomes an empty line, which only shows that the unit
        // existed then.
        let mut text =
            if author == EntryAuthor::Unit { entry.message().to_vec() } else { Vec::new() };
        // journald splits a long line into several entries, and marks all but the last.
        text.extend((entry.get("_LINE_BREAK") != Some("line-max")).then_some(b'\n'));
        let reader = source.reader();
        let before = ReaderDrops::from_reader(reader);
        let mut records = Vec::new();
        let timestamp = format!("{:.6}", time::to_timestamp(at));
        frame::write_cri(&timestamp, author != EntryAuthor::Unit, &text, &mut records);
        let batch = reader.lines_matched() / LINES_PER_WEIGHT_CHECK;
        source.push(&records, &mut self.scratch, now);
        let reader = source.reader();
        let ends_batch = reader.lines_matched() / LINES_PER_WEIGHT_CHECK != batch;
        count_read(self.registry.health(), reader, &text, before);
        source.report_panic(self.registry.health());
        if ends_batch && source.pause_if_over_allowance() {
            self.paused = Some(handle.clone());
            self.registry.request_compaction();
        }
        Some(())
    }

    /// Whether a source is waiting for compaction. Push no entry while this is true.
    pub fn is_paused(&mut self) -> bool {
        self.paused.take_if(|source| !lock(source).is_paused());
        self.paused.is_some()
    }

    /// Returns the source for `entry`, whose fields that name its unit start with `prefix`. Returns
    /// `None` if the unit is not selected, or if the registry is full.
    fn find_or_add_source(
        &mut self,
        entry: &JournalEntry,
        prefix: &str,
        now: Time,
    ) -> Option<SourceHandle> {
        let field = |name: &str| entry.get(&format!("{prefix}{name}"));
        let unit = field("UNIT").filter(|unit| self.selection.includes(unit))?;
        let invocation = field("INVOCATION_ID").or(entry.get("_BOOT_ID"))?;
        let name = entry.get("_SYSTEMD_USER_UNIT").unwrap_or(unit);
        let origin = Origin::for_journal_unit(invocation, name);
        if let Some(source) =
            self.sources.get(&origin.id).filter(|source| !lock(source).is_removed())
        {
            return Some(source.clone());
        }
        self.sources.retain(|_, source| !lock(source).is_removed());
        let key = JobKey::for_journal_unit(name.strip_suffix(".service").unwrap_or(name), unit);
        let id = origin.id.clone();
        let library = self.profiles.library();
        let Some(source) =
            self.registry.add_source(key, origin, SourceMeta::default(), library, now)
        else {
            self.registry.health().drops.read_errors.fetch_add(1, Relaxed);
            return None;
        };
        if self.has_caught_up {
            lock(&source).mark_caught_up();
        }
        Some(self.sources.entry(id).or_insert(source).clone())
    }
}

/// Returns the exit for a unit that has failed with this `UNIT_RESULT`. The exit is not final,
/// because the unit may be restarted. A success gives no exit at all, because systemd also reports
/// one for a unit that was stopped in the middle of training.
fn failed_exit(result: &str, at: Time) -> Exit {
    let (reason, role) = match result {
        "oom-kill" => (Reason::Oom, Role::Root),
        "timeout" => (Reason::TimeLimit, Role::Scheduler),
        "watchdog" => (Reason::Hang, Role::Scheduler),
        "signal" => (Reason::Killed, Role::Hint),
        _ => (Reason::Unknown, Role::Hint),
    };
    let evidence = format!("systemd says that the unit failed: {}", printable(result.as_bytes()));
    Exit {
        at,
        failure: Some(Failure::for_whole_job(reason, role, evidence)),
        is_final: false,
        code: None,
    }
}
