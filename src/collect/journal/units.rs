//! Gives each entry to the source of its unit's invocation. Each is an attempt, as a new pod is.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::entries::Entry;
use crate::collect::file_source::count;
use crate::model::digest::{Exit, Failure, Loss};
use crate::model::event::{Reason, Role};
use crate::model::job_key::JobKey;
use crate::model::origin::Origin;
use crate::parse::frame::{self, Scratch};
use crate::state::journal_position::Selection;
use crate::state::profiles::ActiveProfiles;
use crate::state::registry::Registry;
use crate::state::source::{SourceHandle, SourceMeta};
use crate::util::sync::lock;
use crate::util::text::printable;
use crate::util::time::{self, Time};

pub const FIELDS: &str = "MESSAGE,MESSAGE_ID,UNIT,INVOCATION_ID,UNIT_RESULT,_PID,_BOOT_ID,_TRANSPORT,\
    _LINE_BREAK,_SYSTEMD_UNIT,_SYSTEMD_USER_UNIT,_SYSTEMD_INVOCATION_ID,OBJECT_SYSTEMD_UNIT,\
    OBJECT_SYSTEMD_INVOCATION_ID,N_DROPPED";
/// From systemd's catalogue of messages.
const STARTING: &str = "7d4958e842da4a758f6c1cdc7b36dcc5";
const STARTED: &str = "39f53479d3a045ac8e11786248231fbf";
const FAILED: &str = "d9b373ed55a64feb8242e02dbe79a49c";

/// Weighing a digest takes a pass over it, which is too slow for every entry.
const EVENTS_BETWEEN_WEIGHINGS: u64 = 256;

pub struct Units {
    selection: Selection,
    registry: Arc<Registry>,
    profiles: Arc<ActiveProfiles>,
    /// By the id of their origin.
    sources: BTreeMap<String, SourceHandle>,
    has_caught_up: bool,
    /// The source that last waited for compaction.
    paused: Option<SourceHandle>,
    scratch: Scratch,
}

#[derive(Clone, Copy, PartialEq)]
enum Speaker {
    Unit,
    Systemd,
    Journald,
}

impl Units {
    pub fn new(
        selection: Selection,
        registry: Arc<Registry>,
        profiles: Arc<ActiveProfiles>,
    ) -> Self {
        let stored = registry.sources().into_iter().filter_map(|(_, source)| {
            let mut own = lock(&source);
            own.meta().position.journal_cursor()?;
            let id = own.meta().origin.id.clone();
            own.mark_half_read();
            drop(own);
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

    /// While the journal cannot be read, its units are not taken to be silent.
    pub fn set_fault(&mut self, fault: Option<&String>) {
        self.has_caught_up = true;
        for mut source in self.sources.values().map(|source| lock(source)) {
            match fault {
                Some(fault) => source.mark_unreadable(fault.clone(), time::now()),
                None => source.mark_caught_up(),
            }
        }
    }

    /// Entries before `until` were removed before they were read, of any unit that was running.
    pub fn lose(&mut self, until: Time) {
        self.registry.health().drops.gaps.fetch_add(1, Relaxed);
        for mut source in self.sources.values().map(|source| lock(source)) {
            if source.meta().exit.is_none() {
                source.record_gap(Loss::Bytes(0), 0.0, until);
            }
        }
    }

    pub fn take(&mut self, entry: &Entry) -> Option<()> {
        // Fields with no underscore are the sender's word, and count only from these two.
        let (speaker, prefix) = match (entry.get("_PID"), entry.get("_TRANSPORT")) {
            (_, Some("driver")) => (Speaker::Journald, "OBJECT_SYSTEMD_"),
            (Some("1"), _) if entry.get("UNIT").is_some() => (Speaker::Systemd, ""),
            _ => (Speaker::Unit, "_SYSTEMD_"),
        };
        let (cursor, at, now) = (entry.cursor()?, entry.time()?, time::now());
        let is_told = match speaker {
            Speaker::Unit => true,
            Speaker::Systemd => [STARTING, STARTED, FAILED].contains(&entry.get("MESSAGE_ID")?),
            Speaker::Journald => entry.get("N_DROPPED").is_some(),
        };
        let shared = self.source_of(is_told.then_some(entry)?, prefix, now)?;
        let mut source = lock(&shared);
        if source.meta().position.journal_cursor().is_some_and(|known| !cursor.is_after(known)) {
            return None;
        }
        source.set_journal_cursor(cursor, now);
        let library = self.profiles.library();
        if source.reader().fingerprint() != library.fingerprint {
            source.change_library(library);
        }
        if speaker == Speaker::Systemd && entry.get("MESSAGE_ID") == Some(FAILED) {
            source.set_exit(Some(exit(entry.get("UNIT_RESULT").unwrap_or_default(), at)));
        }
        if speaker == Speaker::Journald {
            self.registry.health().drops.gaps.fetch_add(1, Relaxed);
            source.record_gap(Loss::Bytes(0), 0.0, at);
            return Some(());
        }
        let mut text = if speaker == Speaker::Unit { entry.message().to_vec() } else { Vec::new() };
        text.extend((entry.get("_LINE_BREAK") != Some("line-max")).then_some(b'\n'));
        let reader = source.reader();
        let (mut records, before) = (Vec::new(), (reader.lines_cut(), reader.names_refused()));
        let stamp = format!("{:.6}", time::to_timestamp(at));
        frame::write_cri(&stamp, speaker != Speaker::Unit, &text, &mut records);
        let batch = reader.lines_taken() / EVENTS_BETWEEN_WEIGHINGS;
        source.push(&records, &mut self.scratch, now);
        let reader = source.reader();
        let ends_batch = reader.lines_taken() / EVENTS_BETWEEN_WEIGHINGS != batch;
        count(self.registry.health(), reader, &text, before);
        source.report_panic(self.registry.health());
        if ends_batch && source.pause_if_over_allowance() {
            self.paused = Some(shared.clone());
            self.registry.request_compaction();
        }
        Some(())
    }

    /// No entry may be taken while a source waits for compaction.
    pub fn is_paused(&mut self) -> bool {
        self.paused.take_if(|source| !lock(source).is_paused());
        self.paused.is_some()
    }

    fn source_of(&mut self, entry: &Entry, prefix: &str, now: Time) -> Option<SourceHandle> {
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

/// It is not final, since the unit may be restarted. Success is not taken at its word at all: a
/// unit that was stopped has succeeded too.
fn exit(result: &str, at: Time) -> Exit {
    let (reason, role) = match result {
        "oom-kill" => (Reason::Oom, Role::Root),
        "timeout" => (Reason::TimeLimit, Role::Scheduler),
        "watchdog" => (Reason::Hang, Role::Scheduler),
        "signal" => (Reason::Killed, Role::Hint),
        _ => (Reason::Unknown, Role::Hint),
    };
    let evidence = format!("systemd says that the unit failed: {}", printable(result.as_bytes()));
    Exit { at, failure: Some(Failure::of_job(reason, role, evidence)), is_final: false, code: None }
}
