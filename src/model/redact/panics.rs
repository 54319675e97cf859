//! Keeps log text out of the messages of panics, which go to the agent's own log.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, Write};
use std::{panic, thread};

use super::Form;
use super::mask::mask_bytes;

/// A failed slice or `unwrap` quotes its operand, which in the parser is a line of some job's log.
pub fn mask_panic_messages() {
    panic::set_hook(Box::new(|panic| {
        let message = mask_bytes(Form::Line, panic.payload_as_str().unwrap_or_default().as_bytes());
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        let (thread, backtrace) = (thread::current(), Backtrace::capture());
        let thread = thread.name().unwrap_or("<unnamed>");
        let mut stderr = io::stderr().lock();
        _ = writeln!(stderr, "thread '{thread}' panicked at {place}:\n{message}");
        if backtrace.status() == BacktraceStatus::Captured {
            _ = writeln!(stderr, "{backtrace}");
        }
    }));
}
