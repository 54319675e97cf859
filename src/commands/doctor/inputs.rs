//! Checks that the agent can read its log files, jobs' event files, the journal and Slurm.

use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};
use rustix::thread::{CapabilitySet, capabilities};

use super::check::{Check, counted};
use crate::collect::slurm;
use crate::commands::agent::config::Config;
use crate::model::event_file::EventFileName;
use crate::platform::logfile::discover::{self, LinkPolicy};
use crate::platform::logfile::open::open_regular;
use crate::state::journal_position::JournalSelection;
use crate::util::fixable::Fixable;
use crate::util::text::printable;

pub async fn logs(config: &Config) -> Vec<Check> {
    if config.inputs.logs.is_empty() {
        return vec![Check::skipped("logs", "--logs is not set")];
    }
    config.inputs.logs.iter().map(|path| logs_under(path)).collect()
}

fn logs_under(path: &Path) -> Check {
    const NAME: &str = "logs";
    let found = discover::find(&[path.to_owned()], LinkPolicy::Safe);
    let mut faults = found.errors;
    let pattern = path.to_str().filter(|text| !path.exists() && text.contains(['*', '?', '[']));
    match pattern.map(glob::glob) {
        Some(Err(error)) => {
            let seen = format!("{path:?} is not a valid glob: {}", error.msg);
            return Check::failed(NAME, seen, "correct --logs");
        }
        // The agent's search silently skips directories that a glob cannot enter, so find them
        // here.
        Some(Ok(matches)) => {
            faults.retain(|(fault_path, _)| fault_path != path);
            let unreadable = matches.filter_map(Result::err);
            faults.extend(
                unreadable.map(|error| (error.path().to_owned(), error.error().kind().into())),
            );
        }
        None => {}
    }
    for file in found.logs.iter().flat_map(|log| &log.files) {
        let read = open_regular(file).and_then(|mut file| file.read(&mut [0]));
        // A file that is gone has just been rotated.
        let error = read.err().filter(|error| error.kind() != ErrorKind::NotFound);
        faults.extend(error.map(|error| (file.clone(), error)));
    }
    if let Some((first, error)) = faults.first() {
        unreadable(first, error, faults.len() - 1)
    } else if let Some(link) = found.refused_links.first() {
        Check::failed(
            NAME,
            format!(
                "{link:?} is a symbolic link to a file outside the given path, or to another user's file"
            ),
            "give --logs the link's target",
        )
    } else if found.logs.is_empty() {
        Check::warning(
            NAME,
            format!("there is no log in {path:?} yet"),
            "if there should be, correct --logs. In a directory, links are not followed, and only *.log, \
             *.out, *.err, *.stdout, *.stderr, *.txt, *.jsonl and TensorBoard's event files are read",
        )
    } else {
        let is_event_file = |log: &&discover::FoundLog| EventFileName::parse(&log.path).is_some();
        let event_file_count = found.logs.iter().filter(is_event_file).count();
        let counts =
            [(found.logs.len() - event_file_count, "log"), (event_file_count, "event file")];
        let counts = counts.into_iter().filter(|(count, _)| *count > 0);
        let counts: Vec<String> = counts.map(|(count, thing)| counted(count, thing)).collect();
        Check::ok(NAME, format!("read {} in {path:?}", counts.join(" and ")))
    }
}

/// Says whose event files the agent can find through their processes. It needs none of them, so
/// this never warns.
pub async fn event_files(config: &Config) -> Vec<Check> {
    const NAME: &str = "event files";
    let needed = CapabilitySet::DAC_READ_SEARCH
        | CapabilitySet::SYS_PTRACE
        | CapabilitySet::SETUID
        | CapabilitySet::SETGID;
    let sees_all = capabilities(None).is_ok_and(|held| held.effective.contains(needed));
    let has_volumes = config.kubernetes.pod_volumes.is_some();
    let in_volumes = "in the directories that pods name in goodput.dev/tensorboard-dir";
    let names = "CAP_SYS_PTRACE, CAP_DAC_READ_SEARCH, CAP_SETUID and CAP_SETGID";
    let more = format!("other jobs' need {names}");
    vec![match (sees_all, has_volumes) {
        (true, true) => Check::ok(NAME, format!("found through jobs' processes, and {in_volumes}")),
        (true, false) => Check::ok(NAME, "found through the processes of every user's jobs"),
        (false, true) => Check::ok(NAME, format!("found {in_volumes}; {more}")),
        (false, false) if super::is_in_a_pod() => {
            Check::skipped(NAME, format!("those of pods need --pod-volumes, or {names}"))
        }
        (false, false) => Check::ok(NAME, format!("found through this user's processes; {more}")),
    }]
}

fn unreadable(path: &Path, error: &io::Error, others: usize) -> Check {
    let fix = match error.kind() {
        ErrorKind::NotFound => {
            "give --logs the files or directories that the jobs write; in a container, mount them"
        }
        ErrorKind::PermissionDenied => {
            "run the agent as a user who may read it: root, or one with CAP_DAC_READ_SEARCH"
        }
        ErrorKind::InvalidInput | ErrorKind::NotADirectory => {
            "give --logs a regular file or a directory; pipes and devices are not read"
        }
        _ => "check the file system that holds it",
    };
    let others = if others > 0 { format!(" and {others} more") } else { String::new() };
    Check::failed("logs", format!("cannot read {path:?}{others}: {error}"), fix)
}

pub async fn journal(config: &Config) -> Vec<Check> {
    const NAME: &str = "journal";
    let Some(selection) = &config.inputs.journal else {
        return vec![Check::skipped(NAME, "--journal is not set")];
    };
    match has_entries(selection, None) {
        Ok(true) => {}
        Ok(false) => {
            return vec![Check::failed(
                NAME,
                "the journal has no entry that this user can see",
                "in a container, mount the host's /var/log/journal and name it with --journal-dir",
            )];
        }
        Err(error) => {
            let fix =
                "run the agent as root or in the group systemd-journal, and check --journal-dir";
            return vec![Check::from_error(NAME, &error, fix)];
        }
    }
    // A pattern that matches no unit is an error to journalctl.
    let check_unit = |unit: &String| match has_entries(selection, Some(unit)) {
        Ok(true) => Check::ok(NAME, format!("read an entry of {unit:?}")),
        _ => Check::warning(
            NAME,
            format!("{unit:?} has no entry yet"),
            "if it has run, correct --journal; `systemctl list-units --all` has the names",
        ),
    };
    selection.units.iter().map(check_unit).collect()
}

/// Returns whether journalctl shows any entry, of `unit` if one is given.
fn has_entries(selection: &JournalSelection, unit: Option<&str>) -> Result<bool> {
    let mut command = Command::new("journalctl");
    command.args(["--output=export", "--merge", "--no-pager", "--lines=1"]);
    command.args(selection.directory.iter().map(|directory| format!("--directory={directory}")));
    command.args(unit.map(|unit| format!("--unit={unit}")));
    let output = command
        .output()
        .context(Fixable::new("cannot run journalctl", "install it, from systemd"))?;
    let complaint = printable(&output.stderr);
    // journalctl succeeds even if it may show only this user's entries.
    if !output.status.success() || complaint.contains("not seeing messages") {
        bail!("journalctl says: {complaint}");
    }
    Ok(output.stdout.starts_with(b"__CURSOR="))
}

pub async fn slurm(config: &Config) -> Vec<Check> {
    const NAME: &str = "Slurm";
    if !config.inputs.slurm {
        return vec![Check::skipped(NAME, "--slurm is not set")];
    }
    vec![match (slurm::survey(), slurm::try_another_user()) {
        (Err(error), _) => Check::failed(
            NAME,
            format!("{error:#}"),
            "run the agent as root on a compute node, where scontrol and squeue reach the controller",
        ),
        (_, Err(error)) => Check::failed(
            NAME,
            format!("cannot switch to a job's owner to read its output: {error}"),
            "run the agent as root, with CAP_SETUID and CAP_SETGID",
        ),
        (Ok((node, spool)), Ok(())) => Check::ok(
            NAME,
            format!("the controller answers, and the spool directory of {node} is {spool:?}"),
        ),
    }]
}
