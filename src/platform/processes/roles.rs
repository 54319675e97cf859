//! Tells which of the processes around a log do the job's work, and which only pass its text on.

use std::collections::BTreeMap;

use super::{ProcFs, Process, ProcessId, lineage, read_text};
use crate::model::digest::WriterKind;

const SHELLS: &[&str] = &["ash", "bash", "csh", "dash", "fish", "ksh", "sh", "tcsh", "zsh"];
/// Commands that only run another command.
const WRAPPERS: &[&str] = &[
    "conda",
    "flock",
    "make",
    "mamba",
    "micromamba",
    "pixi",
    "poetry",
    "runuser",
    "su",
    "sudo",
    "time",
    "timeout",
    "uv",
    "xargs",
];
/// Programs that never train, and may begin before a job or outlive it: those that copy, filter or
/// edit text, the daemons that keep other programs' logs, and monitors.
const BYSTANDERS: &[&str] = &[
    "awk",
    "cat",
    "conmon",
    "cp",
    "cronolog",
    "curl",
    "cut",
    "date",
    "dcgmi",
    "dd",
    "egrep",
    "emacs",
    "gawk",
    "gpu_stats",
    "grep",
    "gzip",
    "journalctl",
    "logger",
    "logrotate",
    "mawk",
    "multilog",
    "nano",
    "nvidia-smi",
    "nvim",
    "output-relay",
    "pv",
    "rotatelogs",
    "rsync",
    "rsyslogd",
    "scp",
    "screen",
    "script",
    "sed",
    "sftp-server",
    "signal-probe",
    "sleep",
    "slurmstepd",
    "stern",
    "supervisord",
    "svlogd",
    "syslog-ng",
    "systemd",
    "tail",
    "tee",
    "tensorboard",
    "tmux: server",
    "tr",
    "ts",
    "vi",
    "vim",
    "wandb-core",
    "wandb-service",
    "watch",
    "wget",
];
/// Clients whose `logs` command copies the output of a job that runs elsewhere.
const LOG_CLIENTS: &[&str] = &["docker", "kubectl", "nerdctl", "oc", "podman", "ray", "sky"];
/// Other programs that print the output of a job which is not among their descendants.
const REMOTE_LAUNCHERS: &[&str] = &["docker-compose", "mpiexec", "mpirun", "srun", "ssh"];

/// The part that one process plays in writing a log.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Role {
    pub kind: WriterKind,
    /// The process is an interpreter that waits for its user, so its age says nothing about a job.
    pub is_interactive: bool,
}

/// A process that writes a log.
pub struct Candidate {
    pub process: Process,
    /// Its standard output leads to the log. That of a helper whose output its parent reads does not.
    pub writes_stdout: bool,
}

/// Returns the role of each of one log's writers that has one.
pub fn assign(procfs: &ProcFs, candidates: &[Candidate]) -> BTreeMap<ProcessId, Role> {
    let described: BTreeMap<u32, (&Process, Vec<String>)> = (candidates.iter())
        .map(|Candidate { process, .. }| (process.id.pid, (process, arguments(procfs, process))))
        .collect();
    let mut roles = BTreeMap::new();
    for Candidate { process, writes_stdout } in candidates {
        let (_, arguments) = &described[&process.id.pid];
        let Some(kind) = own_kind(&process.command, arguments) else { continue };
        let own = &described[&process.id.pid];
        let mut ancestors = lineage(own, |(child, _)| described.get(&child.parent)).skip(1);
        let launcher = ancestors.find(|(ancestor, arguments)| {
            own_kind(&ancestor.command, arguments) == Some(WriterKind::Program)
        });
        // Data loaders are forks of the trainer, or come from `multiprocessing`. They are replaced
        // with each epoch, which is no restart.
        let is_launched = launcher.is_some_and(|(_, launcher_arguments)| {
            launcher_arguments != arguments
                && !arguments.iter().any(|argument| argument.starts_with("from multiprocessing"))
        });
        let kind = match kind {
            WriterKind::Shell if launcher.is_some() => continue,
            WriterKind::Program if is_launched && *writes_stdout => WriterKind::Worker,
            kind => kind,
        };
        roles.insert(process.id, Role { kind, is_interactive: is_interpreter(arguments) });
    }
    roles
}

/// Whether the process may have a role, going by its name alone.
pub fn may_have_role(process: &Process) -> bool {
    !BYSTANDERS.contains(&process.command.as_str())
}

/// Whether the process runs a program, and is neither a shell nor a bystander.
pub fn is_program(procfs: &ProcFs, process: &Process) -> bool {
    own_kind(&process.command, &arguments(procfs, process)) == Some(WriterKind::Program)
}

/// Whether the process may be printing the output of another, as `docker run` does.
pub fn may_relay_output(process: &Process) -> bool {
    [LOG_CLIENTS, REMOTE_LAUNCHERS].iter().any(|names| names.contains(&process.command.as_str()))
}

/// Returns what the ranks of one job have in common: the script or module that Python runs, or the
/// name of any other program.
pub fn script(procfs: &ProcFs, process: &Process) -> String {
    let arguments = arguments(procfs, process);
    let is_python = arguments.first().is_some_and(|program| program.contains("python"));
    let operand = arguments.into_iter().skip(1).find(|argument| !argument.starts_with('-'));
    operand.filter(|_| is_python).unwrap_or_else(|| process.command.clone())
}

fn arguments(procfs: &ProcFs, process: &Process) -> Vec<String> {
    /// A process controls the length of its command line, and its first words are what matters.
    const MAX_ARGUMENTS: usize = 32;
    let text = read_text(&procfs.directory(process.id.pid).join("cmdline")).unwrap_or_default();
    let shortened = |argument: &str| argument.chars().take(256).collect();
    text.split_terminator('\0').take(MAX_ARGUMENTS).map(shortened).collect()
}

/// Returns what a process is, leaving aside who launched it. `None` for a bystander.
fn own_kind(command: &str, arguments: &[String]) -> Option<WriterKind> {
    // A script's command is its own name, and its first argument is its interpreter.
    let program = arguments.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    let copies_logs = LOG_CLIENTS.contains(&command) && arguments.iter().any(|word| word == "logs");
    if BYSTANDERS.contains(&command) || copies_logs {
        None
    } else if SHELLS.contains(&program.trim_start_matches('-')) {
        // A shell with no script is somebody's terminal, and may have been open for days.
        has_operand(arguments).then_some(WriterKind::Shell)
    } else if WRAPPERS.contains(&command) {
        Some(WriterKind::Shell)
    } else {
        Some(WriterKind::Program)
    }
}

fn has_operand(arguments: &[String]) -> bool {
    arguments.iter().skip(1).any(|argument| !argument.starts_with('-'))
}

/// Whether the arguments are those of a notebook's kernel or of Python's prompt.
fn is_interpreter(arguments: &[String]) -> bool {
    let is_prompt = arguments.len() == 1 && arguments[0].contains("python");
    let names_kernel =
        |argument: &String| argument.contains("ipykernel") || argument.ends_with("bin/ipython");
    is_prompt || arguments.iter().take(4).any(names_kernel)
}

#[cfg(test)]
mod tests {
    use super::WriterKind::*;
    use super::*;

    #[test]
    fn a_process_is_told_by_its_command_and_arguments() {
        for (command, line, kind, is_interactive) in [
            ("python3", "python3 train.py --out logs", Some(Program), false),
            ("run.sh", "/bin/bash ./run.sh", Some(Shell), false),
            ("sh", "sh -c loop", Some(Shell), false),
            ("bash", "-bash", None, false),
            ("zsh", "/usr/bin/zsh -l", None, false),
            ("uv", "uv run train.py", Some(Shell), false),
            ("tee", "tee train.log", None, false),
            ("docker", "docker logs -f train", None, false),
            ("docker", "docker run train", Some(Program), false),
            ("python", "python -m ipykernel_launcher -f k.json", Some(Program), true),
            ("python", "python", Some(Program), true),
        ] {
            let arguments: Vec<String> = line.split(' ').map(str::to_owned).collect();
            let found = (own_kind(command, &arguments), is_interpreter(&arguments));
            assert_eq!(found, (kind, is_interactive), "{line}");
        }
    }
}
