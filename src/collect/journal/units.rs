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
use crate::state::position::Selection;
use crate::state::registry::Registry;
use crate::state::source::SourceMeta;
use crate::state::workload::SourceHandle;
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
    fleet: Arc<Registry>,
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
    pub fn new(selection: Selection, fleet: Arc<Registry>) -> Self {
        let stored = fleet.sources().into_iter().filter_map(|(_, source)| {
            let mut own = lock(&source);
            let id = own.notes.cursor.is_some().then(|| own.notes.origin.id.clone())?;
            (own.is_half_read, own.behind_since) = (true, Some(own.notes.learnt_at));
            drop(own);
            Some((id, source))
        });
        Self {
            sources: stored.collect(),
            selection,
            fleet,
            has_caught_up: false,
            paused: None,
            scratch: Scratch::default(),
        }
    }

    /// While the journal cannot be read, its units are not taken to be silent.
    pub fn set_fault(&mut self, fault: Option<&String>) {
        self.has_caught_up = true;
        for mut source in self.sources.values().map(|source| lock(source)) {
            let since = source.behind_since.unwrap_or_else(time::now);
            source.is_up_to_date();
            (source.behind_since, source.fault) = (fault.map(|_| since), fault.cloned());
        }
    }

    /// Entries before `until` were removed before they were read, of any unit that was running.
    pub fn lose(&mut self, until: Time) {
        self.fleet.health.drops.gaps.fetch_add(1, Relaxed);
        for mut source in self.sources.values().map(|source| lock(source)) {
            if source.notes.exit.is_none() {
                let learnt_at = source.notes.learnt_at;
                source.update(learnt_at).gap(Loss::Bytes(0), 0.0, until);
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
        if source.notes.cursor.as_ref().is_some_and(|known| !cursor.is_after(known)) {
            return None;
        }
        // No file shows whether it goes on, so it is kept for as long as a log that has just gone.
        (source.notes.cursor, source.notes.gone_at) = (Some(cursor), Some(now));
        let library = self.fleet.library();
        if source.reader().fingerprint() != library.fingerprint {
            source.change_library(library);
        }
        if speaker == Speaker::Systemd && entry.get("MESSAGE_ID") == Some(FAILED) {
            source.notes.exit = Some(exit(entry.get("UNIT_RESULT").unwrap_or_default(), at));
        }
        let reader = source.update(now);
        if speaker == Speaker::Journald {
            self.fleet.health.drops.gaps.fetch_add(1, Relaxed);
            reader.gap(Loss::Bytes(0), 0.0, at);
            return Some(());
        }
        let mut text = if speaker == Speaker::Unit { entry.message().to_vec() } else { Vec::new() };
        text.extend((entry.get("_LINE_BREAK") != Some("line-max")).then_some(b'\n'));
        let (mut records, before) = (Vec::new(), (reader.lines_cut(), reader.names_refused()));
        let stamp = format!("{:.6}", time::to_timestamp(at));
        frame::write_cri(&stamp, speaker != Speaker::Unit, &text, &mut records);
        let batch = reader.lines_taken() / EVENTS_BETWEEN_WEIGHINGS;
        reader.push(&records, &mut self.scratch);
        let ends_batch = reader.lines_taken() / EVENTS_BETWEEN_WEIGHINGS != batch;
        count(&self.fleet.health, reader, &text, before);
        source.report_panic(&self.fleet.health);
        if ends_batch && source.pause_if_over_allowance() {
            self.paused = Some(shared.clone());
            self.fleet.to_compact.ring();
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
        let unit = field("UNIT").filter(|unit| self.selection.holds(unit))?;
        let invocation = field("INVOCATION_ID").or(entry.get("_BOOT_ID"))?;
        let name = entry.get("_SYSTEMD_USER_UNIT").unwrap_or(unit);
        let id = printable(format!("journal/{invocation}/{name}").as_bytes());
        if let Some(source) = self.sources.get(&id).filter(|source| Arc::strong_count(source) > 1) {
            return Some(source.clone());
        }
        self.sources.retain(|_, source| Arc::strong_count(source) > 1);
        let key = JobKey::new(name.strip_suffix(".service").unwrap_or(name))
            .within(format!("journal/{unit}"));
        let Some(source) =
            self.fleet.add(key, Origin::of_successor(&id), SourceMeta::default(), now)
        else {
            self.fleet.health.drops.read_errors.fetch_add(1, Relaxed);
            return None;
        };
        if self.has_caught_up {
            lock(&source).is_up_to_date();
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
