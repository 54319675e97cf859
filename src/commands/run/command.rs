//! Starts the command as a shell would, and makes goodput exit the way the command did.

use std::ffi::{CString, OsString};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command, ExitStatus};
use std::{env, io};

use nix::errno::Errno;
use nix::libc::{STDERR_FILENO, STDOUT_FILENO};
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp};
use nix::sys::signal::{SigSet, Signal, raise};
use nix::unistd::Pid;

use super::print_message;
use crate::util::text::printable;

/// The files that the command gets as its stdout and stderr.
pub struct Outputs {
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
}

/// Starts the command with the signal mask `mask`.
///
/// This uses `posix_spawn` because `std::process` cannot give a child a mask other than ours.
pub fn start(argv: &[OsString], outputs: Outputs, mask: &SigSet) -> io::Result<Pid> {
    let mut files = PosixSpawnFileActions::init()?;
    files.add_dup2(outputs.stdout.as_raw_fd(), STDOUT_FILENO)?;
    files.add_dup2(outputs.stderr.as_raw_fd(), STDERR_FILENO)?;
    let mut attributes = PosixSpawnAttr::init()?;
    attributes.set_sigmask(mask)?;
    // Rust ignores SIGPIPE before `main`, and does not record the inherited setting.
    attributes.set_sigdefault(&Signal::SIGPIPE.into())?;
    attributes.set_flags(
        PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF,
    )?;
    let variables = c_strings(environment().map(|(name, value)| [name, value].join("=".as_ref())))?;
    let spawn = |argv: &[CString]| posix_spawnp(&argv[0], &files, &attributes, argv, &variables);
    let argv = c_strings(argv.iter().cloned())?;
    Ok(match spawn(&argv) {
        // A script with no `#!` line needs a shell.
        Err(Errno::ENOEXEC) => {
            let shell = [c"/bin/sh", c"-c", cr#"exec "$@""#, c"sh"].map(CString::from);
            spawn(&[&shell[..], &argv].concat())
        }
        outcome => outcome,
    }?)
}

/// Returns the command's environment: ours, with Python's buffer turned off unless the user has
/// chosen otherwise. Python holds back 8 KiB of lines on a pipe, and steps are timed as they arrive.
fn environment() -> impl Iterator<Item = (OsString, OsString)> {
    const UNBUFFERED: &str = "PYTHONUNBUFFERED";
    let added = env::var_os(UNBUFFERED).is_none().then(|| (UNBUFFERED.into(), "1".into()));
    env::vars_os().chain(added)
}

fn c_strings(texts: impl Iterator<Item = OsString>) -> io::Result<Vec<CString>> {
    texts.map(|text| Ok(CString::new(text.into_vec())?)).collect()
}

/// Replaces this process with the command. This is the fallback when goodput cannot set itself up.
pub fn exec(argv: &[OsString], mask: &SigSet) -> ! {
    _ = mask.thread_set_mask();
    let error = Command::new(&argv[0]).args(&argv[1..]).envs(environment()).exec();
    process::exit(report_start_failure(argv, &error))
}

/// Prints why the command did not start, and returns the exit code that a shell would give.
pub fn report_start_failure(argv: &[OsString], error: &io::Error) -> i32 {
    let program = printable(argv[0].as_encoded_bytes());
    if error.kind() == io::ErrorKind::NotFound {
        print_message(format_args!("{program}: command not found"));
        127
    } else {
        print_message(format_args!("cannot run {program}: {error}"));
        126
    }
}

/// Exits with the exit code in `status`, or dies of the signal in it.
pub fn exit_as(status: ExitStatus) -> ! {
    let Some(number) = status.signal() else { process::exit(status.code().unwrap_or(1)) };
    // Our core dump would overwrite the command's.
    _ = nix::sys::prctl::set_dumpable(false);
    let mut blocked = SigSet::empty();
    if let Ok(signal) = Signal::try_from(number) {
        blocked = SigSet::all();
        blocked.remove(signal);
        // Rust's handler for stack overflows takes the first SIGSEGV or SIGBUS.
        _ = (blocked.thread_set_mask(), raise(signal), raise(signal));
    }
    // Safe Rust cannot die of SIGPIPE or a real-time signal, but a shell can. If even the shell
    // survives, as a container's first process does, it exits with the usual 128 plus the number.
    _ = blocked.thread_set_mask();
    let script = format!("kill -{number} $$; exit {}", 128 + number);
    _ = Command::new("/bin/sh").args(["-c", &script]).exec();
    process::exit(128 + number)
}
