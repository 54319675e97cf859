//! The thread that follows systemd units through `journalctl`, resuming at the stored cursor.
//!
//! This file runs `journalctl`, `entries` parses its output, and `units` pushes each entry to the
//! source of its unit.

mod entries;
mod units;

use std::io::{self, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tracing::{info, warn};

use super::file_source::PAUSE_POLL_INTERVAL;
use crate::platform::health::InputStatus;
use crate::state::journal_position::{
    JournalCursor, JournalPosition, JournalSelection, ResumePoint,
};
use crate::state::profiles::ActiveProfiles;
use crate::state::registry::Registry;
use crate::util::sync::lock;
use crate::util::text::printable;
use crate::util::worker::{Stop, Worker};
use entries::JournalEntry;
use units::UnitSources;

/// The input's name in health reports and messages.
const INPUT_NAME: &str = "the journal";
/// How long to wait before running `journalctl` again after it has exited. No entry is missed
/// meanwhile, because the next run starts at the cursor.
const RETRY_INTERVAL: Duration = Duration::from_secs(3);
/// How much of `journalctl`'s stderr is quoted in a message.
const MAX_ERROR_TEXT_BYTES: u64 = 1024;

struct JournalCollector {
    selection: JournalSelection,
    registry: Arc<Registry>,
    position: Arc<JournalPosition>,
    units: UnitSources,
    /// The running `journalctl`. Shutdown kills it, which unblocks the thread's read.
    child: Arc<Mutex<Option<Child>>>,
}

pub fn start(
    selection: JournalSelection,
    registry: Arc<Registry>,
    profiles: Arc<ActiveProfiles>,
    position: Arc<JournalPosition>,
) -> io::Result<Worker> {
    registry.health().report(INPUT_NAME, InputStatus::default());
    let child = Arc::<Mutex<Option<Child>>>::default();
    let units = UnitSources::new(selection.clone(), registry.clone(), profiles);
    let mut journal =
        JournalCollector { selection, units, registry, position, child: child.clone() };
    let worker = Worker::start("journal", move |stop| journal.run(&stop))?;
    Ok(worker.woken_by(move || _ = lock(&child).as_mut().map(Child::kill)))
}

impl JournalCollector {
    fn run(&mut self, stop: &Stop) {
        let mut fault = None;
        while !stop.is_requested() {
            // Read the backlog without `--follow` first. Only the exit of `journalctl` shows where
            // it ends.
            let outcome = self.read(false, stop).and_then(|()| {
                if fault.take().is_some() {
                    info!("reading the journal again");
                }
                self.report(None);
                self.read(true, stop)
            });
            if let Err(error) = outcome
                && !stop.is_requested()
            {
                let message = format!(
                    "cannot read the journal: {error:#}; check that journalctl is installed, and \
                     that the agent runs as root or in the group systemd-journal"
                );
                if fault.replace(message.clone()).as_ref() != Some(&message) {
                    warn!("{message}");
                }
                self.report(Some(message));
            }
            thread::park_timeout(RETRY_INTERVAL);
        }
    }

    /// Records that the backlog has been read, or else why the journal cannot be read.
    fn report(&mut self, fault: Option<String>) {
        self.units.set_fault(fault.as_ref());
        self.registry.health().report(
            INPUT_NAME,
            InputStatus { has_caught_up: true, fault, ..InputStatus::default() },
        );
        self.registry.request_persist();
    }

    fn command(&self, follow: bool, from: Option<&JournalCursor>) -> Command {
        let mut command = Command::new("journalctl");
        // Otherwise `journalctl` would notify systemd of its exit as if the agent had exited.
        command.env_remove("NOTIFY_SOCKET");
        // Without --merge, --follow would skip the entries of earlier boots.
        command.args(["--output=export", "--all", "--no-tail", "--merge", "--no-pager", "--quiet"]);
        command.arg(format!("--output-fields={}", units::FIELDS));
        if !self.selection.has_patterns() {
            command.args(self.selection.units.iter().map(|unit| format!("--unit={unit}")));
        }
        command.args(
            self.selection.directory.iter().map(|directory| format!("--directory={directory}")),
        );
        // Not --after-cursor, which skips an unread entry if the cursor's entry has been removed.
        command.args(from.map(|cursor| format!("--cursor={}", cursor.0)));
        command.args(follow.then_some("--follow"));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Runs `journalctl` from the stored cursor, and reads its entries until it exits.
    fn read(&mut self, follow: bool, stop: &Stop) -> Result<()> {
        let resume = self.position.get();
        let mut from =
            resume.filter(|point| point.selection == self.selection).map(|point| point.cursor);
        let mut child =
            self.command(follow, from.as_ref()).spawn().context("cannot run journalctl")?;
        let (stdout, stderr) = child
            .stdout
            .take()
            .zip(child.stderr.take())
            .context("cannot capture journalctl's output")?;
        *lock(&self.child) = Some(child);
        let error_text = thread::spawn(|| read_error_text(stderr));
        let mut input = BufReader::new(stdout);
        while !stop.is_requested()
            && let Ok(Some(entry)) = JournalEntry::read(&mut input)
        {
            let Some(cursor) = entry.cursor() else { continue };
            // The first entry should be the cursor's. If it is a later one, the journal has dropped
            // entries.
            if from.take().is_some_and(|from| cursor.is_after(&from)) {
                self.units.record_lost_entries(entry.time().unwrap_or_default());
            }
            self.units.push_entry(&entry);
            self.position.set(Some(ResumePoint { selection: self.selection.clone(), cursor }));
            while self.units.is_paused() && !stop.is_requested() {
                thread::sleep(PAUSE_POLL_INTERVAL);
            }
        }
        drop(input);
        let mut child = lock(&self.child).take().context("the journalctl process is gone")?;
        if stop.is_requested() {
            _ = child.kill();
        }
        let (status, error_text) = (child.wait()?, error_text.join().unwrap_or_default());
        if !status.success() {
            bail!("journalctl ended with {status}: {error_text}");
        }
        Ok(())
    }
}

/// Returns the start of `stream`. The rest is drained, so that the child never blocks on the pipe.
fn read_error_text(mut stream: impl Read) -> String {
    let mut head = Vec::new();
    _ = stream.by_ref().take(MAX_ERROR_TEXT_BYTES).read_to_end(&mut head);
    _ = io::copy(&mut stream, &mut io::sink());
    printable(&head)
}
