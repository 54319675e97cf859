//! Starts the command as a shell would, and ends as it ended.

use std::ffi::{CString, OsString};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command, ExitStatus};
use std::{env, io};

use nix::errno::Errno;
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp};
use nix::sys::signal::{SigSet, Signal, raise};
use nix::unistd::Pid;

use super::say;
use crate::util::text::printable;

/// `outputs` become its stdout and stderr. `std::process` could not give it a `mask` other than ours.
pub fn start(words: &[OsString], outputs: [OwnedFd; 2], mask: &SigSet) -> io::Result<Pid> {
    let mut files = PosixSpawnFileActions::init()?;
    for (number, output) in (1..).zip(&outputs) {
        files.add_dup2(output.as_raw_fd(), number)?;
    }
    let mut attributes = PosixSpawnAttr::init()?;
    attributes.set_sigmask(mask)?;
    // Rust ignores SIGPIPE before `main`, and keeps no record of how it was.
    attributes.set_sigdefault(&Signal::SIGPIPE.into())?;
    attributes.set_flags(
        PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF,
    )?;
    let variables =
        c_strings(env::vars_os().map(|(name, value)| [name, value].join("=".as_ref())))?;
    let spawn = |words: &[CString]| posix_spawnp(&words[0], &files, &attributes, words, &variables);
    let words = c_strings(words.iter().cloned())?;
    Ok(match spawn(&words) {
        // A script with no `#!` line.
        Err(Errno::ENOEXEC) => {
            let shell = [c"/bin/sh", c"-c", cr#"exec "$@""#, c"sh"].map(CString::from);
            spawn(&[&shell[..], &words].concat())
        }
        outcome => outcome,
    }?)
}

fn c_strings(texts: impl Iterator<Item = OsString>) -> io::Result<Vec<CString>> {
    texts.map(|text| Ok(CString::new(text.into_vec())?)).collect()
}

/// For when we can do nothing but get out of the way.
pub fn replace_us(words: &[OsString], mask: &SigSet) -> ! {
    _ = mask.thread_set_mask();
    let error = Command::new(&words[0]).args(&words[1..]).exec();
    process::exit(refused(words, &error))
}

/// Says why the command did not start, and gives a shell's exit code for that.
pub fn refused(words: &[OsString], error: &io::Error) -> i32 {
    let program = printable(words[0].as_encoded_bytes());
    if error.kind() == io::ErrorKind::NotFound {
        say(format_args!("{program}: command not found"));
        127
    } else {
        say(format_args!("cannot run {program}: {error}"));
        126
    }
}

pub fn end_as(status: ExitStatus) -> ! {
    let Some(number) = status.signal() else { process::exit(status.code().unwrap_or(1)) };
    // Our core would overwrite the command's.
    _ = nix::sys::prctl::set_dumpable(false);
    let mut others = SigSet::empty();
    if let Ok(signal) = Signal::try_from(number) {
        others = SigSet::all();
        others.remove(signal);
        // Rust's handler for stack overflows takes the first SIGSEGV or SIGBUS.
        _ = (others.thread_set_mask(), raise(signal), raise(signal));
    }
    // Safe Rust can die neither of SIGPIPE nor of a real-time signal, but a shell can. Where even
    // that survives, as a container's first process does, it gives the usual code.
    _ = others.thread_set_mask();
    let script = format!("kill -{number} $$; exit {}", 128 + number);
    _ = Command::new("/bin/sh").args(["-c", &script]).exec();
    process::exit(128 + number)
}
