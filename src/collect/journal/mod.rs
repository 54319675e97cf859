//! The thread that follows systemd units through `journalctl`, from where it last was.

mod entries;
mod units;

use std::io::{self, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tracing::{info, warn};

use super::file_source::PAUSE_POLL;
use crate::platform::health::Input;
use crate::state::journal_position::{JournalCursor, JournalPosition, ResumePoint, Selection};
use crate::state::profiles::ActiveProfiles;
use crate::state::registry::Registry;
use crate::util::sync::lock;
use crate::util::text::printable;
use crate::util::worker::{Stop, Worker};
use entries::Entry;
use units::Units;

const NAME: &str = "the journal";
const RETRY: Duration = Duration::from_secs(3);

struct Journal {
    selection: Selection,
    registry: Arc<Registry>,
    position: Arc<JournalPosition>,
    units: Units,
    child: Arc<Mutex<Option<Child>>>,
}

pub fn start(
    selection: Selection,
    registry: Arc<Registry>,
    profiles: Arc<ActiveProfiles>,
    position: Arc<JournalPosition>,
) -> io::Result<Worker> {
    registry.health().report(NAME, Input::default());
    let child = Arc::<Mutex<Option<Child>>>::default();
    let units = Units::new(selection.clone(), registry.clone(), profiles);
    let mut journal = Journal { selection, units, registry, position, child: child.clone() };
    let worker = Worker::start("journal", move |stop| journal.run(&stop))?;
    Ok(worker.woken_by(move || _ = lock(&child).as_mut().map(Child::kill)))
}

impl Journal {
    fn run(&mut self, stop: &Stop) {
        let mut fault = None;
        while !stop.is_asked() {
            // Only a run that ends shows where the backlog does.
            let outcome = self.read(false, stop).and_then(|()| {
                if fault.take().is_some() {
                    info!("reading the journal again");
                }
                self.report(None);
                self.read(true, stop)
            });
            if let Some(error) = outcome.err().filter(|_| !stop.is_asked()) {
                let message = format!(
                    "cannot read the journal: {error:#}; the agent needs journalctl, and to run as \
                     root or in the group systemd-journal"
                );
                if fault.replace(message.clone()).as_ref() != Some(&message) {
                    warn!("{message}");
                }
                self.report(Some(message));
            }
            thread::park_timeout(RETRY);
        }
    }

    fn report(&mut self, fault: Option<String>) {
        self.units.set_fault(fault.as_ref());
        self.registry
            .health()
            .report(NAME, Input { has_caught_up: true, fault, ..Input::default() });
        self.registry.request_persist();
    }

    fn command(&self, follows: bool, from: Option<&JournalCursor>) -> Command {
        let mut command = Command::new("journalctl");
        // It would report its own exit to systemd as ours.
        command.env_remove("NOTIFY_SOCKET");
        // Without --merge, following would pass over earlier boots.
        command.args(["--output=export", "--all", "--no-tail", "--merge", "--no-pager", "--quiet"]);
        command.arg(format!("--output-fields={}", units::FIELDS));
        if !self.selection.has_patterns() {
            command.args(self.selection.units.iter().map(|unit| format!("--unit={unit}")));
        }
        command.args(self.selection.folder.iter().map(|folder| format!("--directory={folder}")));
        // --after-cursor would skip the next entry if that of the cursor has been removed.
        command.args(from.map(|cursor| format!("--cursor={}", cursor.0)));
        command.args(follows.then_some("--follow"));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn read(&mut self, follows: bool, stop: &Stop) -> Result<()> {
        let resume = self.position.get();
        let mut from = resume.filter(|own| own.selection == self.selection).map(|own| own.cursor);
        let mut child =
            self.command(follows, from.as_ref()).spawn().context("cannot run journalctl")?;
        let (stdout, stderr) =
            child.stdout.take().zip(child.stderr.take()).context("it has no pipes")?;
        *lock(&self.child) = Some(child);
        let complaint = thread::spawn(|| first_words(stderr));
        let mut input = BufReader::new(stdout);
        while !stop.is_asked()
            && let Ok(Some(entry)) = Entry::read(&mut input)
        {
            let Some(cursor) = entry.cursor() else { continue };
            if from.take().is_some_and(|from| cursor.is_after(&from)) {
                self.units.lose(entry.time().unwrap_or_default());
            }
            self.units.take(&entry);
            self.position.set(Some(ResumePoint { selection: self.selection.clone(), cursor }));
            while self.units.is_paused() && !stop.is_asked() {
                thread::sleep(PAUSE_POLL);
            }
        }
        drop(input);
        let mut child = lock(&self.child).take().context("it is gone")?;
        if stop.is_asked() {
            _ = child.kill();
        }
        let (status, complaint) = (child.wait()?, complaint.join().unwrap_or_default());
        if !status.success() {
            bail!("journalctl ended with {status}: {complaint}");
        }
        Ok(())
    }
}

fn first_words(mut stream: impl Read) -> String {
    let mut head = Vec::new();
    _ = stream.by_ref().take(1024).read_to_end(&mut head);
    _ = io::copy(&mut stream, &mut io::sink());
    printable(&head)
}
