//! The thread that parses the command's output and computes the report.
//!
//! Nothing waits for this thread while the command runs, and afterwards only for `REPORT_TIMEOUT`.

use std::os::unix::process::ExitStatusExt;
use std::process::{self, ExitStatus};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, thread};

use anyhow::{Result, anyhow};
use nix::sys::signal::Signal;

use super::backlog::Backlog;
use super::event_files::EventFiles;
use super::process_tree::ProcessTree;
use super::records::{self, Records};
use super::{Options, name, print_message};
use crate::commands::report::cost;
use crate::ledger::link::{FileWriter, concurrent_runs};
use crate::ledger::{self, LedgerInput, Source, View};
use crate::model::digest::{Digest, Exit, Failure, Missing, TimeBasis};
use crate::model::event::{Reason, Role};
use crate::model::job_key::JobKey;
use crate::model::origin::Origin;
use crate::model::settings::AccountingConfig;
use crate::model::snapshot::{Caveat, JobList};
use crate::parse::frame::Scratch;
use crate::parse::reader::Reader;
use crate::platform::profile_dir;
use crate::util::time::Time;

/// How long the report may delay the exit after the command has ended. When half of this time has
/// passed, all but the end of the unparsed output is skipped.
pub const REPORT_TIMEOUT: Duration = Duration::from_secs(5);

/// When and how the command ended. It is unset while the command runs.
type Ending = OnceLock<(Time, ExitStatus)>;

/// The handle of the accounting thread.
///
/// Call `start` before the command starts, `command_ended` as soon as it ends, and `finish` once
/// all of its output is in the backlog.
pub struct Accountant {
    backlog: Arc<Backlog>,
    ending: Arc<Ending>,
    report: Receiver<Result<JobList>>,
}

impl Accountant {
    pub fn start(options: Options, backlog: Arc<Backlog>, start: Time) -> io::Result<Self> {
        let (sender, report) = mpsc::channel();
        let accountant = Self { backlog: backlog.clone(), ending: Arc::default(), report };
        let ending = accountant.ending.clone();
        thread::Builder::new()
            .name("accountant".to_owned())
            // The size of a main thread's stack, on which `goodput report` runs the same code.
            .stack_size(8 << 20)
            .spawn(move || _ = sender.send(account(&options, &backlog, start, &ending)))?;
        Ok(accountant)
    }

    pub fn command_ended(&self, at: Time, status: ExitStatus) {
        _ = self.ending.set((at, status));
    }

    pub fn finish(self) -> Result<JobList> {
        self.backlog.close();
        let report = self.report.recv_timeout(REPORT_TIMEOUT / 2).or_else(|_| {
            self.backlog.keep_only_the_end();
            self.report.recv_timeout(REPORT_TIMEOUT / 2)
        });
        report.map_err(|error| match error {
            RecvTimeoutError::Timeout => {
                anyhow!("the accounting did not finish in {REPORT_TIMEOUT:?}")
            }
            RecvTimeoutError::Disconnected => anyhow!("the accounting failed"),
        })?
    }
}

fn account(options: &Options, backlog: &Backlog, start: Time, ending: &Ending) -> Result<JobList> {
    let processes = ProcessTree::watch();
    let library = profile_dir::load(options.profiles.as_deref(), options.profile.as_deref())
        .or_else(|error| {
            print_message(format_args!(
                "{error:#}\ngoodput: the command keeps running, and the report will use the built-in profiles"
            ));
            profile_dir::load(None, None)
        })?;
    let library = Arc::new(library);
    let event_files = EventFiles::watch(library.clone());
    let mut reader = Reader::new(library, start);
    let mut records = Records::default();
    let mut scratch = Scratch::default();
    let mut skipped = 0;
    reader.push(&records::tick(start), &mut scratch);
    while let Some(mut chunk) = backlog.pop() {
        if let Some(&(end, _)) = ending.get() {
            chunk.read_at = chunk.read_at.min(end);
        }
        if chunk.skipped > 0 {
            // Without a gap, the skipped output would look like a stall.
            reader.add_gap(Missing::Skipped, 0.0, chunk.read_at);
        }
        skipped += chunk.skipped;
        reader.push(records.format(&chunk), &mut scratch);
    }
    skipped += backlog.skipped();

    let &(end, status) = ending.wait();
    let key = match &options.job {
        Some(name) => JobKey::tied(name, None),
        None => JobKey::new(&name::from_command(&options.command)),
    };
    let config = AccountingConfig {
        has_detail: options.html.is_some(),
        ..options.cost.clone().into_config()
    };
    let event_files = event_files.finish();
    reader.push(&records::tick(end), &mut scratch);
    let mut digest = reader.into_digest();
    processes.add_to(&mut digest, event_files.iter().map(|(file, _)| file));
    let mut snapshot = snapshot(&key, config, digest, event_files, start, end, status);
    if skipped > 0 {
        for job in &mut snapshot.jobs {
            job.mark_estimate(Caveat::OutputSkipped { bytes: skipped });
        }
    }
    Ok(snapshot)
}

/// Computes the jobs of a command that ran from `start` to `end`, from the `digest` of its output.
fn snapshot(
    key: &JobKey,
    config: AccountingConfig,
    mut digest: Digest,
    event_files: Vec<(Source, Option<FileWriter>)>,
    start: Time,
    end: Time,
    status: ExitStatus,
) -> JobList {
    let id = format!("run/{}/{start}", process::id());
    let origin = Origin { unit: id.clone(), id, ..Origin::default() };
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    digest.add_exit(Exit { at: end, failure: failure(status), is_final: true, code });
    let source = Source { origin: Arc::new(origin), digest: Arc::new(digest) };
    let config = Arc::new(config);
    let jobs_of = |(key, sources)| {
        let input = LedgerInput { config: config.clone(), ..LedgerInput::new(&key, sources) };
        ledger::jobs(&input, View::AsOfLastLine)
    };
    let mut jobs: Vec<_> =
        workloads(key, source, event_files).into_iter().flat_map(jobs_of).collect();
    cost::note_unknown_gpu_counts(&mut jobs, &config);
    // The parser saw a container runtime's timestamps, but `records` made them from the read times.
    jobs.iter_mut().for_each(|job| job.time_basis = TimeBasis::Reading);
    JobList::from_iter(jobs)
}

/// Returns the command's own sources, and then those of each run that it trained beside another.
fn workloads(
    key: &JobKey,
    output: Source,
    event_files: Vec<(Source, Option<FileWriter>)>,
) -> Vec<(JobKey, Vec<Source>)> {
    let compared = event_files.iter().filter_map(|(file, writer)| Some((file.clone(), (*writer)?)));
    let runs = concurrent_runs(key, &output, &compared.collect::<Vec<_>>());
    let mut workloads = vec![(key.clone(), vec![output])];
    workloads.extend(runs.iter().map(|run| (key.for_concurrent_run(&run.directory), Vec::new())));
    for (file, _) in event_files {
        let run = runs.iter().position(|run| run.file_ids.contains(&file.origin.id));
        workloads[run.map_or(0, |run| run + 1)].1.push(file);
    }
    workloads
}

/// Returns what the exit status says about why the command failed, or `None` if it succeeded.
fn failure(status: ExitStatus) -> Option<Failure> {
    // A shell whose child died of a signal exits with 128 plus the signal's number.
    let signal = status.signal().or(status.code().map(|code| code - 128));
    let (reason, role) = match signal.and_then(|number| Signal::try_from(number).ok()) {
        _ if status.success() => return None,
        Some(Signal::SIGTERM) => (Reason::Preempted, Role::Signal),
        Some(Signal::SIGKILL | Signal::SIGINT | Signal::SIGHUP) => (Reason::Killed, Role::Signal),
        _ => (Reason::Unknown, Role::Hint),
    };
    Some(Failure::for_whole_job(reason, role, format!("The command ended with {status}")))
}
